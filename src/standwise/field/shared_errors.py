"""The errors that all plots share: those of the height curves, the tree equations and growth.

Such an error is in the field values themselves. No validation can see it, and it does not average
out over a large area. Each is kept as a table of *loadings*, with a row for each independent
component and a column for each attribute. With a standard normal ``z`` for each row, the logarithm
of the true mean over the estimated one is ``z @ loadings``.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.attributes import ATTRIBUTES, Attribute
from standwise.field.attributes import belongs, counted_weights, per_tree
from standwise.field.height_errors import height_covariance
from standwise.field.heights import MODEL_COLUMNS, CurveDesign
from standwise.field.timber.formulas import Equation
from standwise.field.timber.products import Bucking
from standwise.field.timber.quantities import Quantities, Values
from standwise.units import BREAST_HEIGHT_M

STEP = 0.05
"""Derivatives are taken over this step in a logarithm. It is wide enough to smooth the jumps of
bucking, where a slightly longer stem gives one more log."""
MAX_DROPPED_VARIANCE = 0.001
"""The components that are left out hold at most this share of any attribute's variance."""


@dataclass(frozen=True)
class SharedErrors:
    """The loadings of the errors that all plots share. A table has no rows if there is no error."""

    heights: pd.DataFrame
    """The error of the height curves, in a few numbered components."""
    equations: pd.DataFrame
    """A component for each ``error_pct``, under the name of the attribute that has it."""
    published: pd.DataFrame
    """The same for the site errors of built-in equations that were given no ``error_pct``."""
    measured_height_count: int = 0
    """The number of live trees whose height was measured."""
    growth: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The error of bringing the plots to another year, from ``field.growth.errors``."""

    @classmethod
    def none(cls, attributes: Sequence[Attribute]) -> Self:
        """Return the record of a survey that has no shared errors."""
        empty = _loadings({}, attributes)
        return cls(empty, empty, empty)

    @classmethod
    def of(
        cls,
        attributes: Sequence[Attribute],
        trees: pd.DataFrame | None,
        plot_ids: pd.Index,
        quantities: Quantities | None = None,
        dividing_height: pd.Series | None = None,
        error_pcts: Mapping[Attribute, float] | None = None,
    ) -> Self:
        """Work out the shared errors of the attributes' means over some plots.

        ``trees`` are those of a ``Survey``, and may include trees of other plots that served the
        height curves. ``error_pcts`` has the standard error of each equation's bias.
        """
        error_pcts = error_pcts or {}
        sums = _TreeSums(attributes, trees, plot_ids, dividing_height)
        overruled = {attribute.per_tree for attribute in error_pcts if not attribute.is_narrowed}
        site_error_pcts = {
            attribute: error_pct
            for attribute, error_pct in _site_error_pcts(quantities).items()
            if attribute.per_tree not in overruled
        }
        is_measured = [] if trees is None else trees["live"] & trees["height_measured"]
        return cls(
            heights=_height_loadings(sums, quantities),
            equations=_equation_loadings(sums, quantities, error_pcts),
            published=_equation_loadings(sums, quantities, site_error_pcts),
            measured_height_count=int(np.sum(is_measured)),
        )


@dataclass(frozen=True)
class _TreeSums:
    """The attributes of a survey, as weighted sums over the trees of all its plots."""

    attributes: Sequence[Attribute]
    trees: pd.DataFrame | None
    plot_ids: pd.Index
    dividing_height: pd.Series | None

    def relative_changes(self, changed: Values) -> dict[str, NDArray[np.float64]]:
        """Return by attribute the share by which each tree's ``changed`` values move the sum.

        Attributes that do not change are left out.
        """
        assert self.trees is not None
        plot_numbers = self.plot_ids.get_indexer(self.trees["plot_id"])
        shares = {}
        for attribute in self.attributes:
            if attribute.per_tree is None or attribute.per_tree not in changed:
                continue
            weights, is_counted = counted_weights(
                self.trees, plot_numbers, attribute, self.dividing_height
            )
            before = weights * per_tree(self.trees, attribute.per_tree)
            change = np.nan_to_num(weights * changed[attribute.per_tree] - before) * is_counted
            total = np.nansum(before[is_counted])
            # Equations that ignore the change still differ by rounding when they are run again.
            if total and np.abs(change).sum() > 1e-9 * abs(total):
                shares[attribute.name] = change / total
        return shares


def _loadings(rows: Mapping, attributes: Sequence[Attribute]) -> pd.DataFrame:
    """Return a table of loadings from its rows, each of which may leave out its zeros."""
    names = [attribute.name for attribute in attributes]
    values = [[row.get(name, 0.0) for name in names] for row in rows.values()]
    table = np.array(values, float).reshape(len(rows), len(names))
    return pd.DataFrame(table, pd.Index(list(rows), dtype=str), names)


def _height_loadings(sums: _TreeSums, quantities: Quantities | None) -> pd.DataFrame:
    """Return the loadings of the height curves' error."""
    trees, no_error = sums.trees, _loadings({}, sums.attributes)
    if trees is None:
        return no_error
    is_live = trees["live"].to_numpy()
    is_modelled = is_live & (trees["height_m"].notna() & ~trees["height_measured"]).to_numpy()
    if not is_modelled.any():
        return no_error
    live = trees.filter(MODEL_COLUMNS).assign(height_m=trees["height_m"].mask(is_modelled))[is_live]
    design = CurveDesign.of(live)
    changes = sums.relative_changes(_with_taller_trees(trees, is_modelled, quantities))
    if design is None or not changes:
        return no_error
    slopes = np.column_stack([change[is_live] for change in changes.values()]) / np.expm1(STEP)
    components = principal_components(height_covariance(live, design, slopes))
    rows = {
        str(number): dict(zip(changes, component, strict=True))
        for number, component in enumerate(components, start=1)
    }
    return _loadings(rows, sums.attributes)


def _with_taller_trees(
    trees: pd.DataFrame, is_modelled: NDArray[np.bool_], quantities: Quantities | None
) -> Values:
    """Return all trees' heights and quantities, with the modelled heights raised by ``STEP``."""
    modelled = trees[is_modelled]
    height_m = BREAST_HEIGHT_M + (modelled["height_m"] - BREAST_HEIGHT_M) * np.exp(STEP)
    taller = height_m.to_frame()
    if quantities is not None:
        taller = taller.assign(**quantities(modelled.assign(height_m=height_m)))
    changed = {column: trees[column].to_numpy(float, copy=True) for column in taller}
    for column, values in changed.items():
        values[is_modelled] = taller[column]
    return changed


def principal_components(covariance: NDArray) -> NDArray:
    """Return as few rows as it takes for their cross product to be nearly the covariance matrix."""
    sd = np.sqrt(np.diag(covariance))
    eigenvalues, vectors = np.linalg.eigh(covariance / np.outer(sd, sd))
    smallest_first = (vectors * np.sqrt(eigenvalues.clip(min=0))).T
    is_kept = (smallest_first**2).cumsum(axis=0).max(axis=1) > MAX_DROPPED_VARIANCE
    components = smallest_first[is_kept][::-1]
    # The sign of an eigenvector is arbitrary, and seeded draws must not depend on the machine.
    return components * np.where(components[:, :1] < 0, -1, 1) * sd


def _site_error_pcts(quantities: Quantities | None) -> dict[Attribute, float]:
    """Return the site errors of the built-in equations that no later step overrules."""
    steps = quantities.steps if quantities else ()
    last_steps = {column: step for step in steps for column in step.gives}
    return {
        attribute: step.site_error_pct
        for attribute in ATTRIBUTES.values()
        if isinstance(step := last_steps.get(attribute.per_tree or ""), Equation)
        and step.site_error_pct
    }


def _equation_loadings(
    sums: _TreeSums, quantities: Quantities | None, error_pcts: Mapping[Attribute, float]
) -> pd.DataFrame:
    """Return a component for each equation that has an error and bears on any attribute."""
    rows = {}
    for source, error_pct in error_pcts.items():
        if source.per_tree is None:
            elasticities = dict.fromkeys(_with_parts(source, sums.attributes), 1.0)
        else:
            assert sums.trees is not None and quantities is not None
            changes = sums.relative_changes(_with_larger(source, sums.trees, quantities))
            elasticities = {name: np.log1p(part.sum()) / STEP for name, part in changes.items()}
        rows[source.name] = {name: error_pct / 100 * slope for name, slope in elasticities.items()}
    loadings = _loadings(rows, sums.attributes)
    return loadings[(loadings != 0).any(axis=1)]


def _with_parts(whole: Attribute, attributes: Sequence[Attribute]) -> list[str]:
    """Return the name of an attribute, and those of its parts and of their parts."""
    parts = [attribute for attribute in attributes if attribute.whole == whole.name]
    return [whole.name, *(name for part in parts for name in _with_parts(part, attributes))]


def _with_larger(source: Attribute, trees: pd.DataFrame, quantities: Quantities) -> Values:
    """Return the trees' quantities that change if those of ``source`` are larger by ``STEP``.

    A formula that reads a changed quantity is worked out again. Stems are not cut again: their
    products keep their shares.
    """
    assert source.per_tree is not None
    before = {name: trees[name].to_numpy() for name in [*quantities.reads, *quantities.columns]}
    before["species"] = quantities.species.get_indexer(trees["species"])
    # The equation of the live trees is that of the snags too.
    is_affected = belongs(trees, source.trees) if source.is_narrowed else True
    changed = {source.per_tree: before[source.per_tree] * np.exp(STEP * is_affected)}

    def ratio_of(columns: Sequence[str]) -> NDArray:
        """Return by how much the sum of some columns has grown, for each tree."""
        old = np.sum([before[name] for name in columns], axis=0)
        new = np.sum([changed.get(name, before[name]) for name in columns], axis=0)
        return np.where(old > 0, new / old, 1.0)

    last_steps = {column: step for step in quantities.steps for column in step.gives}
    with np.errstate(all="ignore"):
        for step in quantities.steps:
            columns = [
                column
                for column in step.gives
                if last_steps[column] is step and column != source.per_tree
            ]
            for column in columns:
                if isinstance(step, Equation):
                    if changed.keys() & step.variables.values():
                        changed[column] = step(before | changed)[column]
                elif isinstance(step, Bucking):
                    changed[column] = before[column] * _bucking_ratio(
                        step, column, source, ratio_of
                    )
                elif column == "carbon_t":  # A set of equations gives it together with biomass.
                    changed[column] = before[column] * ratio_of(["biomass_t"])
    return changed


def _bucking_ratio(
    bucking: Bucking, column: str, source: Attribute, ratio_of: Callable[[Sequence[str]], NDArray]
) -> NDArray | float:
    """Return the factor by which a column of bucking follows the error of ``source``."""
    products = [product.column for product in bucking.products]
    if source.per_tree in products:
        return 1.0 if column in products else ratio_of(products)
    if source.per_tree == "merchantable_volume_m3":
        return ratio_of([source.per_tree])
    if source.per_tree == "net_volume_m3" and column == "value":
        return ratio_of([source.per_tree])
    return ratio_of(["volume_m3"])
