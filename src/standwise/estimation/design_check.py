"""The estimates that rely on how the plots were chosen, and not on the model.

For the whole forest and for each group of stands with enough plots, there are two:

- The estimate from the *plots alone*. Where nothing is mapped it is all there is, and is called a
  *cruise*. It then comes with a stock table.
- The *model-assisted* estimate, which is the map's mean plus the mean residual of the plots.

An *amount* is a per-hectare attribute, and a *tree mean* is a height or a diameter.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from scipy import stats

from standwise.attributes import Attribute
from standwise.estimation.stock import sum_stock_tables
from standwise.field.attributes import counted_weights
from standwise.field.diameters import observed_tree_weights
from standwise.field.stock import ALL, StockClasses
from standwise.inventory.model import Inventory
from standwise.models.areas.assisted import SampleDesign, SampleMeans
from standwise.models.frame import Floats
from standwise.models.tree_lists.amounts import tree_amounts

MIN_CLUSTERS_IN_GROUP = 5
"""A group of stands with fewer clusters, or fewer single plots, gets no estimate of its own."""
TAIL = 0.05
"""The chance that the truth lies beyond one limit of a 90% interval."""
FIGURES = ("mean", "mean_se", "mean_low", "mean_high")


@dataclass(frozen=True)
class PlotEstimates:
    """The design-based estimates of the whole forest, and then of groups, in SI units.

    In both tables, ``area`` is the label of a row of ``Estimates.areas``.
    """

    totals: pd.DataFrame
    """A row for each ``area`` and ``attribute``, with the ``FIGURES`` of the plots alone and the
    number of ``plots``. With a map, amounts also have ``assisted_mean``, ``assisted_mean_se`` and
    ``lidar_worth_plots``: how many plots would alone be as precise as the assisted estimate."""
    stock: pd.DataFrame | None = None
    """The stock table of a cruise with trees. It has the ``FIGURES`` by ``area``, ``species``,
    ``size`` and ``attribute``. A size is the position of its class, and the last one is all
    sizes."""
    classes: StockClasses | None = None
    is_cruise: bool = False


def sampled_areas(design: SampleDesign, members: pd.DataFrame) -> dict[int, SampleDesign]:
    """Return the design of the whole forest, and of each group that has enough plots.

    ``members`` is plots by areas, with the whole forest first, and marks the plots in each area.
    """
    whole, *groups = members.columns
    designs = {area: design.within(members[area]) for area in members}
    enough = [area for area in groups if designs[area].cluster_count >= MIN_CLUSTERS_IN_GROUP]
    return {area: designs[area] for area in (whole, *enough)}


def check_design(
    model: Inventory,
    designs: Mapping[int, SampleDesign],
    area_ha: pd.Series,
    map_means: pd.DataFrame,
    held_out: pd.DataFrame,
) -> PlotEstimates:
    """Return the estimates of the plots alone, beside the model-assisted ones.

    ``map_means`` is areas by attributes. ``held_out`` has each plot's prediction by a model that
    did not learn from that plot.
    """
    amounts = held_out.columns.difference(model.reconciliation_.tree_means, sort=False)
    observed = model.observed_[amounts].to_numpy()
    residuals = observed - held_out[amounts].to_numpy()
    tables = {}
    for area, design in designs.items():
        alone, bias = design.means(observed), design.means(residuals)
        variance_ratio = (alone.se / np.where(bias.se > 0, bias.se, np.nan)) ** 2
        assisted = {
            "assisted_mean": map_means.loc[area, amounts].to_numpy(float) + bias.mean,
            "assisted_mean_se": bias.se,
            "lidar_worth_plots": alone.plot_count * variance_ratio,
        }
        tables[area] = plots_alone(model, design).join(pd.DataFrame(assisted, amounts))
    return PlotEstimates(_within_forest(tables, area_ha, ["attribute"]))


def cruise(
    model: Inventory, designs: Mapping[int, SampleDesign], area_ha: pd.Series
) -> PlotEstimates:
    """Return the totals and the stock table of the plots alone."""
    totals = {area: plots_alone(model, design) for area, design in designs.items()}
    totals_table = _within_forest(totals, area_ha, ["attribute"])
    if model.stock is None or model.trees is None:
        return PlotEstimates(totals_table, is_cruise=True)
    of_plots = _plot_stock(model)
    stock = {area: _stock_table(model, design, of_plots) for area, design in designs.items()}
    stock_table = _within_forest(stock, area_ha, ["species", "size", "attribute"])
    return PlotEstimates(totals_table, stock_table, model.stock, is_cruise=True)


def plots_alone(model: Inventory, design: SampleDesign) -> pd.DataFrame:
    """Return the ``FIGURES`` of each of the model's attributes, and the number of ``plots``.

    The errors include those that all plots share.
    """
    observed = model.observed_[[attribute.name for attribute in model.attributes]]
    pooling, powers = _pooling(model)
    of_powers = design.means(observed.to_numpy() ** powers, pooling)
    mean = of_powers.mean ** (1 / powers)
    means = of_powers._replace(mean=mean, se=of_powers.se / (powers * mean ** (powers - 1)))
    shared_sd = _shared_sd(model)[observed.columns].to_numpy()
    figures = with_limits(means, shared_sd, is_signed=(observed < 0).any().to_numpy())
    table = pd.DataFrame(figures, observed.columns)
    high = _within_wholes(figures["mean_high"], model.attributes, design.cluster_count)
    return table.assign(mean_high=high, plots=means.plot_count)


def with_limits(
    means: SampleMeans, shared_sd: Floats | float = 0.0, is_signed: Floats | bool = False
) -> dict[str, Floats]:
    """Return the ``FIGURES``, whose 90% limits are by Student's t on a log scale.

    Amounts are skewed, and symmetric limits would more often be too low than too high. Only a
    variable that ``is_signed`` gets those. ``shared_sd`` is a further, relative, error. A mean of
    zero has no upper limit, since the plots cannot tell how much they missed.

    >>> means = SampleMeans(*np.array([[100.0], [30.0], [9], [10]]))
    >>> [round(float(figure[0])) for figure in with_limits(means).values()]
    [100, 30, 58, 173]
    """
    mean, se = means.mean, np.hypot(means.se, shared_sd * means.mean)
    with np.errstate(all="ignore"):
        # The degrees of freedom are Satterthwaite's, with the shared error taken as known.
        freedom = np.where(means.se > 0, means.freedom * (se / means.se) ** 4, np.inf)
        margin = stats.t.isf(TAIL, freedom) * se
        factor = np.exp(margin / mean)
        low = np.where(is_signed, mean - margin, np.where(mean == 0, 0, mean / factor))
        high = np.where(is_signed, mean + margin, mean * factor)
    return dict(zip(FIGURES, (mean, se, low, high), strict=True))


def _shared_sd(model: Inventory) -> pd.Series:
    """Return each attribute's relative error from the height curves, equations and growth."""
    errors = model.shared_errors_
    return np.sqrt((pd.concat([errors.heights, errors.equations, errors.growth]) ** 2).sum())


def _pooling(model: Inventory) -> tuple[Floats, Floats]:
    """Return plots by attributes of the weights in a mean over plots, and each mean's power.

    These make a tree mean that of all the sampled trees. Top height and amounts go by area alone.
    """
    observed, trees = model.observed_, model.trees
    stems_of = {trio.qmd: trio.stems for trio in model.reconciliation_.trios_among(observed)}
    weights, powers = np.ones((len(observed), len(model.attributes))), []
    for column, attribute in enumerate(model.attributes):
        is_of_trees = attribute.is_size and attribute.per_tree and not attribute.trees.layer
        if (weight := stems_of.get(attribute.name, attribute.weight)) in observed:
            weights[:, column] = observed[weight]
        elif is_of_trees and trees is not None and not attribute.thickest:
            plot = observed.index.get_indexer(trees["plot_id"])
            of_tree, is_counted = counted_weights(trees, plot, attribute)
            # Snags are not among the model's trees, so their plots keep equal weights.
            if is_counted.any():
                sums = np.bincount(plot[is_counted], of_tree[is_counted], len(observed))
                weights[:, column] = sums
        powers.append(2 if attribute.name in stems_of else attribute.power)
    return weights, np.array(powers, float)


def _within_wholes(high: Floats, attributes: Sequence[Attribute], cluster_count: int) -> Floats:
    """Return upper limits, along the last axis, of which none exceeds that of its whole.

    A part that no plot has can be on at most a small share of the land, and is limited to that
    share of its whole.
    """
    high, position = high.copy(), {part.name: column for column, part in enumerate(attributes)}
    unseen_share = 1 - TAIL ** (1 / max(cluster_count, 1))

    def limit_parts_of(whole: str) -> None:
        for part in (attribute for attribute in attributes if attribute.whole == whole):
            own, of_whole = high[..., position[part.name]], high[..., position[whole]]
            limited = np.where(np.isnan(own), unseen_share * of_whole, np.fmin(own, of_whole))
            high[..., position[part.name]] = limited
            limit_parts_of(part.name)

    for attribute in attributes:
        if attribute.whole not in position:
            limit_parts_of(attribute.name)
    return high


def _plot_stock(model: Inventory) -> Floats:
    """Return plots by species by sizes by amounts. The last species and size are the sums."""
    classes, trees, plot_ids = model.stock, model.trees, model.observed_.index
    assert classes is not None and trees is not None
    weights = observed_tree_weights(trees, plot_ids)
    tables = sum_stock_tables(classes, model.tree_sums, trees, weights)
    # A plot that lacks an amount is left out of all its entries, so that these still add up.
    totals = weights @ np.column_stack([tree_amounts(trees, amount) for amount in model.tree_sums])
    return np.where(np.isnan(totals)[:, None, None], np.nan, tables)


def _stock_table(model: Inventory, design: SampleDesign, of_plots: Floats) -> pd.DataFrame:
    """Return the ``FIGURES`` of each species, size and amount of which the plots have a tree.

    An entry takes the relative shared error of its whole amount.
    """
    assert model.stock is not None
    shape, names = of_plots.shape[1:], [amount.name for amount in model.tree_sums]
    shared_sd = np.broadcast_to(_shared_sd(model)[names], shape).ravel()
    figures = with_limits(design.means(of_plots.reshape(len(of_plots), -1)), shared_sd)
    mean, high = figures["mean"].reshape(shape), figures["mean_high"].reshape(shape)
    high = _within_subtotals(_within_wholes(high, model.tree_sums, design.cluster_count), mean)
    labels = product([*model.stock.species, ALL], range(shape[1]), names)
    table = pd.DataFrame(figures | {"mean_high": high.ravel()}, pd.MultiIndex.from_tuples(labels))
    has_trees = mean[..., names.index("stems")] > 0
    has_trees[-1, -1] = True  # Even a bare area has rows for its whole.
    return table[np.repeat(has_trees.ravel(), len(names))]


def _within_subtotals(high: Floats, mean: Floats) -> Floats:
    """Return the upper limits of a stock table, with none above that of its species or size."""
    high = np.where(high > high[-1:, -1:], high[-1:, -1:], high)
    for subtotal in (high[-1:], high[:, -1:]):
        high = np.where(high > subtotal, subtotal, high)
    # A species that is all in one size class has the limit of that entry, and so has such a class.
    is_all_of_species, is_all_of_size = mean == mean[:, -1:], mean == mean[-1:]
    high[:-1, -1] = np.where(is_all_of_species & (mean > 0), high, high[:, -1:]).min(axis=1)[:-1]
    high[-1, :-1] = np.where(is_all_of_size & (mean > 0), high, high[-1:]).min(axis=0)[:-1]
    return high


def _within_forest(
    tables: Mapping[int, pd.DataFrame], area_ha: pd.Series, keys: Sequence[str]
) -> pd.DataFrame:
    """Return the areas' tables as one, with no group's total limited above the whole forest's."""
    whole, *groups = tables
    limited = {whole: tables[whole]}
    for group in groups:
        table = tables[group]
        of_forest = (
            tables[whole]["mean_high"].reindex(table.index) * area_ha[whole] / area_ha[group]
        )
        limit = np.fmax(of_forest, table["mean"])
        limited[group] = table.assign(mean_high=table["mean_high"].clip(upper=limit))
    return pd.concat(limited, names=["area", *keys]).reset_index()
