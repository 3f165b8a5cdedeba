"""Reconcile attributes that were modelled separately, so that they describe one set of trees.

Three things must hold. A part, such as the basal area of spruce, fits within its whole, and the
parts of a complete partition add up to it. The quadratic mean diameter (QMD) follows from stems and
basal area. And where there are no trees, there is no mean height or diameter.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from standwise.attributes import Attribute
from standwise.field.attributes import qmd_cm
from standwise.inventory.trios import Trio, column_trios

Partition = tuple[str, list[str]]
"""A whole, with either one part that it contains, or several parts that add up to it."""

ROUNDING = 1e-3
"""Parts may miss their whole by this share on a plot, since plot columns are rounded."""
BIAS_ITERATIONS = 20
"""The rounds of iterative proportional fitting in ``with_bias_factors``."""
TINY = 1e-12
QMD_STANDARD_ERRORS = 2
"""Stems and basal area may imply a QMD this many standard errors from the predicted one."""
STANDARD_TRIO = ("stems", "basal_area", "qmd")
"""A *trio* is the stems, basal area and QMD of one set of trees (see ``inventory.trios``)."""


@dataclass(frozen=True)
class Reconciliation:
    """The relations between attributes that hold on every plot, and so must hold everywhere."""

    tree_means: list[str]
    """The attributes that are means of the trees, and so are missing without any."""
    partitions: list[Partition]
    """The wholes with their parts, from the top down. If a part is itself divided, its own
    partition comes later."""
    qmd_range: tuple[float, float] | None
    """The plots' least and greatest QMD, if stems and basal area are modelled separately."""
    bias_factors: dict[str, float] | None = None
    """Factors on the parts of complete partitions, applied before they are scaled to the whole."""
    trios: tuple[Trio, ...] = ()
    """Plot columns of QMD, each with its stems and basal area, under any names and units."""
    is_metric: bool = True
    """False if a plot column called ``stems``, ``basal_area`` or ``qmd`` has a unit of its own."""

    @classmethod
    def fit(
        cls, observed: pd.DataFrame, attributes: Sequence[Attribute], is_imputer: bool = False
    ) -> Self:
        """Find the relations. An imputer's means of real plots already add up, and need few."""
        standard = [attribute for attribute in attributes if attribute.name in STANDARD_TRIO]
        is_metric = all(attribute.is_converted for attribute in standard)
        qmd_range = None
        if not is_imputer and is_metric and {"stems", "basal_area"} <= set(observed):
            qmd = qmd_cm(observed[observed["basal_area"] > 0]).dropna()
            qmd_range = (float(qmd.min()), float(qmd.max())) if len(qmd) else None
        # Trios are sought among these attributes. The standard QMD already has its trio.
        unexplained = list(attributes)
        if is_metric and len(standard) == len(STANDARD_TRIO):
            unexplained = [attribute for attribute in attributes if attribute.name != "qmd"]
        return cls(
            tree_means=[attribute.name for attribute in attributes if attribute.is_size],
            partitions=[] if is_imputer else _find_partitions(observed, attributes),
            qmd_range=qmd_range,
            trios=tuple(column_trios(observed, unexplained, not is_imputer)),
            is_metric=is_metric,
        )

    @property
    def complete_partitions(self) -> list[Partition]:
        """The partitions whose parts add up to their whole."""
        return [(whole, parts) for whole, parts in self.partitions if len(parts) > 1]

    def trios_among(self, names: Iterable[str]) -> list[Trio]:
        """Return the trios whose stems and basal area are among these attributes."""
        known, trios = set(names), list(self.trios)
        pairs = [(trio.stems, trio.basal_area) for trio in trios]
        if self.is_metric and ("qmd" in known or ("stems", "basal_area") not in pairs):
            trios.insert(0, Trio(*STANDARD_TRIO, qmd_range=self.qmd_range))
        return [trio for trio in trios if {trio.stems, trio.basal_area} <= known]

    def with_bias_factors(self, predicted: pd.DataFrame) -> Self:
        """Learn the bias factors from the estimator's predictions of the plots.

        Parts overshoot their whole most where it is small, so scaling them to it takes most from
        the species of young stands. Iterative proportional fitting finds the factors that leave
        each part the share of the plots' total that it had before scaling. The full factors
        overcorrect away from the plots, so each is kept within 0.5 to 2 and its square root used.
        """
        bias_factors: dict[str, float] = {}
        for whole, names in self.complete_partitions:
            parts, total = (
                predicted[names].fillna(0).to_numpy(),
                predicted[whole].fillna(0).to_numpy(),
            )
            factors, shares = np.ones(len(names)), parts.sum(axis=0) / max(parts.sum(), TINY)
            for _ in range(BIAS_ITERATIONS):
                # Each part's sum over the plots, once every plot's parts are scaled to its whole.
                after_scaling = total / np.maximum(parts @ factors, TINY) @ parts * factors
                factors *= (shares * total.sum() + TINY) / (after_scaling + TINY)
            bias_factors |= dict(zip(names, np.sqrt(factors.clip(0.5, 2)).tolist(), strict=True))
        return replace(self, bias_factors=bias_factors)

    def without_bias(self, mean: pd.DataFrame) -> pd.DataFrame:
        """Multiply the estimator's predictions by the bias factors."""
        if not self.bias_factors:
            return mean
        return mean * [self.bias_factors.get(name, 1.0) for name in mean]

    def with_plausible_stems(self, mean: pd.DataFrame, se: pd.DataFrame) -> pd.DataFrame:
        """Adjust stems so that, with the basal area, they imply a believable diameter.

        Separate models can give basal area with hardly any stems, or stems with no basal area.
        Stems give way, as lidar predicts them less well.
        """
        for trio in self.trios_among(mean):
            mean = _with_plausible_stems(trio, mean, se)
        return mean

    def summing_to_wholes(self, changes: pd.DataFrame) -> pd.DataFrame:
        """Return changes of amounts, with the parts of each whole made to add up to it.

        Changes have either sign, and cannot be scaled. So the parts share the difference in
        proportion to their sizes.
        """
        changes = changes.copy()
        for whole, names in self.complete_partitions:
            sizes = changes[names].abs()
            shares = sizes.div(sizes.sum(axis=1), axis=0).fillna(1 / len(names))
            changes[names] += shares.mul(changes[whole] - changes[names].sum(axis=1), axis=0)
        return changes

    def reconcile(self, values: pd.DataFrame) -> pd.DataFrame:
        """Return the values with parts scaled to their wholes, and tree means made to follow.

        If the whole is 30, a complete partition of 10 and 30 becomes 7.5 and 22.5. A lone part is
        only ever lowered: 40 becomes 30, and 10 stays.
        """
        table, place = values.to_numpy(float, copy=True), values.columns.get_loc
        for whole, names in self.partitions:
            total, columns = table[:, place(whole)], list(map(place, names))
            summed = np.nansum(table[:, columns], axis=1)
            factor = total / np.where(summed > 0, summed, np.nan)
            is_complete = len(names) > 1
            factor = np.nan_to_num(factor if is_complete else np.minimum(factor, 1), nan=1.0)
            parts = table[:, columns] * factor[:, None]
            if is_complete:  # if every part is zero, the last takes the whole
                parts[:, -1] = np.where(parts.sum(axis=1) == 0, total, parts[:, -1])
            table[:, columns] = parts
        for trio in self.trios_among(values):
            if trio.qmd in values:
                stems, basal_area = table[:, place(trio.stems)], table[:, place(trio.basal_area)]
                table[:, place(trio.qmd)] = trio.diameter(stems, basal_area)
        if "basal_area" in values and (is_bare := table[:, place("basal_area")] <= 0).any():
            table[np.ix_(is_bare, values.columns.isin(self.tree_means))] = np.nan
        return pd.DataFrame(table, values.index, values.columns, copy=False)


def _find_partitions(observed: pd.DataFrame, attributes: Sequence[Attribute]) -> list[Partition]:
    """Return the declared relations of parts to wholes that really hold on every plot."""
    parts = [attribute for attribute in attributes if attribute.whole in observed]
    whole_of = {part.name: part.whole for part in parts}
    candidates: dict[tuple, list[str]] = {}
    # A whole that is itself a part must be settled before its own parts.
    for part in sorted(parts, key=lambda part: _depth(part.name, whole_of)):
        candidates.setdefault((part.whole, part.split or part.name), []).append(part.name)
    partitions, columns = [], dict(zip(observed, observed.to_numpy(float).T, strict=True))
    for (whole, _), names in candidates.items():
        total, slack = columns[whole], ROUNDING * columns[whole]
        misses_total = abs(sum(columns[name] for name in names) - total) > slack
        if len(names) > 1 and not misses_total.any():
            partitions.append((whole, names))
        else:
            within = [name for name in names if not (columns[name] > total + slack).any()]
            partitions += [(whole, [name]) for name in within]
    return partitions


def _depth(name: str | None, whole_of: Mapping[str, str | None]) -> int:
    """Return the number of wholes that an attribute lies within."""
    return 1 + _depth(whole_of[name], whole_of) if name and name in whole_of else 0


def _with_plausible_stems(trio: Trio, mean: pd.DataFrame, se: pd.DataFrame) -> pd.DataFrame:
    """Return the means, with one trio's stems clipped so that its implied QMD is believable.

    Basal area is first raised to what the stems would have at the plots' least QMD. The implied QMD
    must then be in the plots' range, and near the predicted QMD if there is one.
    """
    if trio.qmd_range is None:
        return mean
    thinnest, thickest = trio.qmd_range
    stems = mean[trio.stems].to_numpy()
    basal_area = np.fmax(mean[trio.basal_area].to_numpy(), stems * trio.basal_area_of_one(thinnest))
    if trio.qmd in mean:
        qmd, margin = mean[trio.qmd].to_numpy(), QMD_STANDARD_ERRORS * se[trio.qmd].to_numpy()
        thinnest, thickest = (np.clip(qmd + sign * margin, *trio.qmd_range) for sign in (-1, 1))
    fewest, most = (basal_area / trio.basal_area_of_one(size) for size in (thickest, thinnest))
    stems = np.fmin(np.fmax(stems, fewest), most)
    return mean.assign(**{trio.basal_area: basal_area, trio.stems: stems})
