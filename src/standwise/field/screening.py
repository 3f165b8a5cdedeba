"""Quality checks of trees and plots, by themselves and against the lidar.

Unusual trees, and plots whose heights disagree with the lidar's, are reported but kept. A plot is
set aside only if it *contradicts* the lidar, which means that its trees cannot be those that were
scanned. The evidence for that is physical. A model's residual is never used, since leaving out the
plots that fit badly would flatter the validation.

Throughout, ``top_m`` is each plot's canopy height in the lidar, which is the 95th percentile
``p95``, and a cover is a share of 1. ``docs/plots.md`` gives the rules in words.
``standwise.inventory.fellings`` goes on to find felled plots whose cover leaves a doubt.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy  # It loads a subpackage on first use.

from standwise.field.attributes import tree_basal_area_m2
from standwise.field.crown_cover import (
    BASAL_AREA_PER_LAYER_M2_HA,
    cover_of,
    crown_layers,
    share_above,
    usual_height_m,
)
from standwise.field.unitless import UnitlessStock, basal_area_bounds
from standwise.units import BREAST_HEIGHT_M

MAX_USUAL_DBH_CM = 200.0
MIN_SLENDERNESS, MAX_SLENDERNESS = 15.0, 250.0
"""The ordinary range of a live tree's height above breast height, divided by its diameter."""
MIN_DBH_FOR_SLENDERNESS_CM = 5.0
"""Thinner trees vary too much in shape to be judged."""

MIN_HEIGHT_GAP_M = 8.0
"""Two heights disagree only if they differ by more than this."""
MEASURED_HEIGHT_GAP_SHARE, MODELLED_HEIGHT_GAP_SHARE = 0.35, 0.5
"""They must also differ by this share of the greater, for a measured or a modelled tree."""

COVER_FACTOR = 3.0
"""Two covers contradict each other when one is this many times the other, and the gap is wide."""
MIN_COVER_GAP = 0.3
"""Neighbours' crowns and a few metres of GPS error can change a plot's cover by this much."""
CHANCE_TREES = 3.0
"""This many canopy trees can fall just inside or outside a plot by chance."""
NEAR_FELLING_M, NEAR_COVER_FACTOR, NEAR_GAP_SHARE = 250.0, 1.75, 2 / 3
"""Fellings take whole stands, so less evidence is enough near a clear contradiction.

These are the distance, the factor that replaces ``COVER_FACTOR``, and the share of the usual gap
that is needed. ``_far_exceeds`` has an example.
"""
MIN_FOREST_HEIGHT_M = 8.0
"""A lower canopy may be all shrubs and saplings."""
DEFAULT_SAPLING_HEIGHT_M = 13.0
"""How tall a tree can be and still be too thin to tally, if the caliper limit is about 10 cm."""
DEFAULT_TREES_PER_HA = 25.0
"""What one tallied tree stands for if the plot's area is unknown, as on a plot of 400 m²."""
MIN_PLOTS_FOR_TYPICAL = 5
"""The fewest plots, or different values, from which anything is concluded about the survey."""
FELLED_BEFORE_FLIGHT = "felled before the flight, or misplaced"


@dataclass(frozen=True)
class _FieldCanopy:
    """The canopy that the field data imply. Each series has a value for each plot."""

    live_cover: pd.Series
    """The cover of the live canopy trees. It is missing where it cannot be judged."""
    crown_base_m: pd.Series
    """The height above which most of that cover lies."""
    upper_cover: pd.Series
    """The cover of all trees, live or dead, that reach the upper half of the lidar's canopy."""
    sapling_height_m: pd.Series
    """A tree can be this tall and still be too thin to tally."""
    is_empty: pd.Series
    """Whether the plot has no trees."""
    prism_factor_m2_ha: pd.Series
    """The basal area that one tree adds, if the plots' sums look like those of a prism cruise."""


@dataclass(frozen=True)
class CoverComparison:
    """The canopy in the field data and in the lidar. Each series has a value for each plot."""

    field: _FieldCanopy
    top_m: pd.Series
    cover: pd.Series
    """The lidar's whole cover, as a share of 1."""
    expected: pd.Series
    """The cover that the lidar should show at the height of the trees' crowns."""
    seen: pd.Series
    """The cover that it does show there."""
    scale: float
    """The survey's typical ratio of the lidar's cover to the trees'."""
    min_gap: pd.Series
    """The difference between the two covers that chance alone can make."""

    def describe(self, plot: Hashable) -> str:
        """Return a plot's two covers in words."""
        return (
            f"its trees should cover {self.field.live_cover[plot]:.0%} of it, but the lidar shows "
            f"{self.seen[plot]:.0%} at their height"
        )


def has_odd_height(trees: pd.DataFrame) -> pd.Series:
    """Return which live trees are very short or very tall for their diameter."""
    slenderness = 100 * (trees["height_m"] - BREAST_HEIGHT_M) / trees["dbh_cm"]
    is_odd = (slenderness < MIN_SLENDERNESS) | (slenderness > MAX_SLENDERNESS)
    return trees["live"] & (trees["dbh_cm"] >= MIN_DBH_FOR_SLENDERNESS_CM) & is_odd


def has_odd_diameter(trees: pd.DataFrame) -> pd.Series:
    """Return which trees are huge, or three times as thick as nearly all the others.

    The usual cause is a slipped decimal point.
    """
    dbh_cm = trees["dbh_cm"]
    return dbh_cm > min(MAX_USUAL_DBH_CM, 3 * dbh_cm.quantile(0.99, interpolation="lower"))


def height_disagreements(trees: pd.DataFrame, metrics: pd.DataFrame) -> pd.DataFrame:
    """Return the plots whose tallest live tree is far from the lidar's height.

    ``metrics`` has ``height_max`` and ``p95`` by plot, and may have ``cover`` in percent. The
    result has ``field_height_m``, ``lidar_height_m`` and a ``reason`` for each such plot.

    The lidar is too low if even its highest return is far below the tree. It is too high if its
    95th percentile is far above the tree, which one stray return or a neighbour's branch does not
    cause. If the sheet has no heights, only plots that are bare on one side can be found.
    """
    live_by_plot = trees[trees["live"]].sort_values("height_m").groupby("plot_id")
    tallest = live_by_plot[["height_m", "height_measured"]].last().reindex(metrics.index)
    is_treeless = ~metrics.index.isin(live_by_plot.size().index)
    field_m = tallest["height_m"].mask(is_treeless, 0.0)
    gap_share = np.where(
        tallest["height_measured"].eq(True), MEASURED_HEIGHT_GAP_SHARE, MODELLED_HEIGHT_GAP_SHARE
    )

    def is_far_above(greater_m: pd.Series, lesser_m: pd.Series) -> pd.Series:
        return greater_m - lesser_m > np.maximum(MIN_HEIGHT_GAP_M, gap_share * greater_m)

    # Height metrics are missing where there is no canopy.
    highest_m, top_m = metrics["height_max"].fillna(0.0), metrics["p95"].fillna(0.0)
    # A tree of 20 cm cannot stand under 3 m, whether or not its height is known.
    has_big_trees = live_by_plot["dbh_cm"].max().reindex(metrics.index) >= 20
    is_too_low = is_far_above(field_m, highest_m) | (has_big_trees & (highest_m < 3))
    # A sparse canopy may be only the neighbours' branches.
    is_too_high = is_far_above(top_m, field_m) & (metrics.get("cover", 100.0) >= 25)
    reasons = np.where(
        is_too_low,
        "the lidar is much lower than the trees: felled before the flight, or misplaced",
        "the lidar is much higher than the trees: felled before the visit, or misplaced",
    )
    lidar_m = highest_m.where(is_too_low, top_m)
    table = pd.DataFrame({"field_height_m": field_m, "lidar_height_m": lidar_m, "reason": reasons})
    return table[is_too_low | is_too_high]


def height_ratio(trees: pd.DataFrame | None, metrics: pd.DataFrame) -> float | None:
    """Return the median ratio of the lidar's ``p95`` to Lorey's height.

    It is near 1 if both are in the same unit. It is None if fewer than five plots have both a
    canopy and a measured height.
    """
    if trees is None:
        return None
    plots_with_heights = trees.loc[trees["height_measured"] & trees["live"], "plot_id"]
    return _median_height_ratio(metrics, trees[trees["plot_id"].isin(plots_with_heights)])


def contradictions(
    trees: pd.DataFrame | None,
    plots: pd.DataFrame,
    metrics: pd.DataFrame,
    unit_m: float = 1.0,
    unitless: UnitlessStock | None = None,
    covers: CoverComparison | None = None,
) -> pd.Series:
    """Return the reason for setting aside each plot whose trees cannot be those that were scanned.

    The cover that the trees' crowns should give is compared with the lidar's. Both are taken in the
    upper canopy, so that neither seed trees nor undergrowth hide a felling.

    ``trees`` and ``plots`` are those of a survey, and ``unit_m`` is the unit of their coordinates.
    Without trees, ``plots`` is searched for ``basal_area``, ``volume``, ``biomass`` or ``stems`` in
    metric units, and a plot that has none of them is judged by its ``unitless`` stock.

    ``metrics`` has ``cover``, ``p95`` and any other percentiles in metres, by plot. If it lacks
    either of the first two, only a felling before the flight can be found. ``covers`` is the result
    of ``compare_covers``, if that has been called already.
    """
    metrics = metrics.reindex(plots.index)
    covers = covers or compare_covers(trees, plots, metrics, unitless)
    field, top_m, cover, min_gap = covers.field, covers.top_m, covers.cover, covers.min_gap
    xy_m = plots.reindex(columns=["x", "y"]) * unit_m

    def cover_above(level_m: pd.Series) -> pd.Series:
        return cover * share_above(metrics, level_m)

    # Felled before the flight: the sheet has a canopy that the lidar lacks.
    lidar_lacks_trees = _far_exceeds(covers.expected, covers.seen, min_gap, xy_m)

    # Felled before the visit: the lidar has a canopy, too tall for saplings, that the sheet lacks.
    share_above_saplings = share_above(metrics, field.sapling_height_m)
    is_tall = top_m.notna() & (share_above_saplings > 1 / 3)
    upper_cover = cover_above(top_m / 2).where(is_tall & ~field.is_empty)
    # Where the lidar mostly shows more cover than the trees give, the sheet's is raised to match.
    sheet_cover = field.upper_cover * max(covers.scale, 1)
    sheet_lacks_trees = _far_exceeds(upper_cover, sheet_cover, min_gap, xy_m)

    # Not visited: the sheet is empty, which even one tree above the caliper limit contradicts.
    has_canopy = cover_above(np.minimum(top_m / 2, MIN_FOREST_HEIGHT_M)) > min_gap
    is_empty_under_canopy = field.is_empty & has_canopy
    is_unvisited = is_empty_under_canopy & top_m.notna() & (share_above_saplings > 0.1)
    if is_unvisited.sum() > 1:
        # Once the crew is known to have skipped plots, a thicket is likelier skipped than empty.
        is_unvisited |= is_empty_under_canopy & (top_m > MIN_FOREST_HEIGHT_M)

    reasons = {}
    for plot in plots.index[lidar_lacks_trees]:
        reasons[plot] = f"{covers.describe(plot)}: {FELLED_BEFORE_FLIGHT}"
    for plot in plots.index[(sheet_lacks_trees | is_unvisited) & ~lidar_lacks_trees]:
        canopy = f"the lidar shows {cover[plot]:.0%} cover, {top_m[plot]:.0f} m tall"
        reasons[plot] = (
            f"it has no trees, but {canopy}: not visited, felled before the visit, or misplaced"
            if field.is_empty[plot]
            else f"its tall trees should cover {field.upper_cover[plot]:.0%} of it, but {canopy}: "
            "felled before the visit, or misplaced"
        )
    return pd.Series(reasons, dtype=str, name="reason").rename_axis("plot_id").sort_index()


def compare_covers(
    trees: pd.DataFrame | None,
    plots: pd.DataFrame,
    metrics: pd.DataFrame,
    unitless: UnitlessStock | None = None,
) -> CoverComparison:
    """Return the cover that each plot's trees should give, beside the cover that the lidar shows.

    The arguments are those of ``contradictions``.

    The survey's ``scale`` only ever makes a contradiction harder to find. If the lidar typically
    shows 0.8 times the trees' cover, a plot whose trees give 0.5 is expected to show 0.4. If it
    shows 1.2 times as much, the plot is still expected to show 0.5.
    """
    metrics = metrics.reindex(plots.index)
    lidar = metrics.reindex(columns=["cover", "p95"]).astype(float)
    top_m = lidar["p95"]
    cover = lidar["cover"] / (100 if lidar["cover"].max() > 1 else 1)
    if trees is None:
        field = _canopy_from_amounts(plots, top_m)
        if unitless is not None:
            field = _fill_from_unitless_stock(field, unitless, top_m, cover)
    else:
        # p95 alone may be a tall neighbour's, so it cannot tell that the sheet's trees are too low.
        upper_level_m = top_m / 2 if "p50" in metrics else top_m * 0
        field = _canopy_from_trees(trees, top_m, upper_level_m)
    seen = cover * share_above(metrics, field.crown_base_m)
    scale = _median_cover_ratio(seen, field.live_cover)
    return CoverComparison(
        field=field,
        top_m=top_m,
        cover=cover,
        expected=field.live_cover * min(scale, 1),
        # Without a cover metric, a canopy below the crowns still shows that none is seen there.
        seen=seen.mask(cover.isna() & (top_m < field.crown_base_m), 0.0),
        scale=scale,
        min_gap=min(scale, 1) * _chance_cover_gap(trees, field, plots["area_m2"], top_m),
    )


def _median_cover_ratio(lidar_cover: pd.Series, field_cover: pd.Series) -> float:
    """Return the survey's typical ratio of the lidar's cover to the trees', from 0.5 to 2.

    Species, leaf-off flights and sensors change the cover of all plots alike.
    """
    ratios = (lidar_cover / field_cover)[field_cover > MIN_COVER_GAP].dropna()
    return np.clip(ratios.median(), 0.5, 2) if len(ratios) >= MIN_PLOTS_FOR_TYPICAL else 1.0


def _far_exceeds(
    greater: pd.Series, lesser: pd.Series, min_gap: pd.Series, xy_m: pd.DataFrame
) -> pd.Series:
    """Return where one cover clearly exceeds another, or probably does so near a clear case.

    For example, with a ``min_gap`` of 0.3, a cover of 0.8 against 0.2 is a clear case: it is over
    three times as much, and the gap is over 0.3. A cover of 0.8 against 0.4 passes only the lower
    limits of 1.75 times and 0.2, so it counts only within 250 m of a clear case.
    """
    gap = greater - lesser
    is_clear = (greater > COVER_FACTOR * lesser) & (gap > min_gap)
    is_likely = (greater > NEAR_COVER_FACTOR * lesser) & (gap > NEAR_GAP_SHARE * min_gap)
    distances_m = scipy.spatial.distance.cdist(xy_m[is_likely], xy_m[is_clear])
    is_likely[is_likely] = (distances_m < NEAR_FELLING_M).any(axis=1)
    return is_clear | is_likely


def _lorey_height(trees: pd.DataFrame) -> pd.Series:
    """Return each plot's mean height of live trees, weighted by their basal area."""
    is_counted = trees["live"] & trees["height_m"].notna()
    weight = (trees["trees_per_ha"] * trees["dbh_cm"] ** 2)[is_counted]
    terms = pd.DataFrame({"weight": weight, "height": weight * trees["height_m"][is_counted]})
    sums = terms.groupby(trees["plot_id"][is_counted]).sum()
    return (sums["height"] / sums["weight"]).set_axis(pd.Index(sums.index.to_numpy()))


def _median_height_ratio(metrics: pd.DataFrame, trees: pd.DataFrame) -> float | None:
    """Return the median of ``p95`` over Lorey's height, or None if too few plots have both."""
    if "p95" not in metrics:
        return None
    ratios = metrics["p95"] / _lorey_height(trees)
    ratios = ratios[np.isfinite(ratios) & (ratios > 0)]
    return float(ratios.median()) if len(ratios) >= MIN_PLOTS_FOR_TYPICAL else None


def _canopy_from_trees(
    trees: pd.DataFrame, top_m: pd.Series, upper_level_m: pd.Series
) -> _FieldCanopy:
    """Return the canopy that each plot's trees imply, with their heights scaled to the lidar's.

    The trees that are taller than ``upper_level_m`` make up the upper cover.
    """
    plots = top_m.index
    trees = trees.assign(height_m=trees["height_m"].fillna(usual_height_m(trees["dbh_cm"])))
    # Categories spare every sum by plot the search among the plots' ids.
    numbers, ids = pd.factorize(trees["plot_id"])
    trees["plot_id"] = pd.Categorical.from_codes(numbers, ids)
    trees["height_m"] *= _median_height_ratio(top_m.to_frame("p95"), trees) or 1.0
    height_m = trees["height_m"]
    layers = crown_layers(trees["dbh_cm"], trees["trees_per_ha"])

    def cover_of_trees(is_counted: pd.Series) -> pd.Series:
        sums = pd.Series(np.bincount(numbers, layers.where(is_counted).fillna(0), len(ids)), ids)
        return cover_of(sums.reindex(plots, fill_value=0.0))

    def of_plot(values: pd.Series) -> np.ndarray:
        return values.reindex(ids).to_numpy()[numbers]

    lorey_m = _lorey_height(trees).reindex(plots, fill_value=0.0)
    # The thinnest trees of the survey show the caliper limit.
    thinnest = trees[trees["dbh_cm"] <= trees["dbh_cm"].quantile(0.02)]
    height_at_limit_m = np.fmax(
        usual_height_m(thinnest["dbh_cm"]).median(), thinnest["height_m"].median()
    )
    live_cover = cover_of_trees(trees["live"] & (height_m > of_plot(lorey_m) / 2))
    return _FieldCanopy(
        live_cover=live_cover.where(lorey_m >= MIN_FOREST_HEIGHT_M),
        crown_base_m=lorey_m / 3,
        upper_cover=cover_of_trees(height_m > of_plot(upper_level_m)),
        sapling_height_m=pd.Series(np.fmax(MIN_FOREST_HEIGHT_M, 1.2 * height_at_limit_m), plots),
        is_empty=pd.Series(~plots.isin(ids), plots),
        prism_factor_m2_ha=pd.Series(np.nan, plots),
    )


def _canopy_from_amounts(amounts: pd.DataFrame, top_m: pd.Series) -> _FieldCanopy:
    """Return the canopy that each plot's basal area implies, or else its volume or biomass."""
    plots = top_m.index
    known = amounts.reindex(plots, columns=["basal_area", "volume", "biomass", "stems"])
    known = known.apply(pd.to_numeric, errors="coerce")
    # A tonne of biomass is about two cubic metres.
    volume = known["volume"].fillna(2 * known["biomass"])
    # 50 m³/ha stand on about 9 m²/ha, and 300 on 29. Tall trees (form factor 0.45) need less.
    implied_by_volume = np.fmin(0.65 * volume ** (2 / 3), volume / (0.45 * top_m))
    basal_area = known["basal_area"].fillna(implied_by_volume)
    # The number of stems tells the basal area only if it is zero.
    basal_area = basal_area.fillna(known["stems"].where(known["stems"] == 0))
    cover = cover_of(basal_area / BASAL_AREA_PER_LAYER_M2_HA)
    return _FieldCanopy(
        live_cover=cover,
        crown_base_m=pd.Series(MIN_FOREST_HEIGHT_M / 3, plots),
        upper_cover=cover,
        sapling_height_m=pd.Series(DEFAULT_SAPLING_HEIGHT_M, plots),
        is_empty=basal_area == 0,
        prism_factor_m2_ha=pd.Series(_prism_factor(known["basal_area"]), plots),
    )


def _fill_from_unitless_stock(
    field: _FieldCanopy, stock: UnitlessStock, top_m: pd.Series, cover: pd.Series
) -> _FieldCanopy:
    """Return the canopy, with its unknown plots filled in from a column that has no unit.

    Such a column only gives bounds. Each test gets the bound that is likelier to keep the plot.
    """
    bounds = basal_area_bounds(stock, top_m, cover).where(field.live_cover.isna(), axis=0)
    least_cover = cover_of(bounds["least"] / BASAL_AREA_PER_LAYER_M2_HA)
    most_cover = cover_of(bounds["most"] / BASAL_AREA_PER_LAYER_M2_HA)
    # A prism's steps are looked for once the values are scaled to the size of basal areas.
    median_stock = stock.values[stock.values > 0].median()
    scaled_m2_ha = BASAL_AREA_PER_LAYER_M2_HA * stock.values / median_stock
    # The step is then enlarged by the greatest ratio of an upper bound to its scaled value.
    prism_factor = _prism_factor(scaled_m2_ha) * np.fmax((bounds["most"] / scaled_m2_ha).max(), 1)
    return replace(
        field,
        live_cover=field.live_cover.fillna(least_cover),
        upper_cover=field.upper_cover.fillna(most_cover),
        is_empty=field.is_empty | (bounds["most"] == 0),
        prism_factor_m2_ha=field.prism_factor_m2_ha.fillna(prism_factor),
    )


def _prism_factor(basal_area: pd.Series) -> float:
    """Return the step by which the basal areas rise, as a prism's do, or NaN if they have none.

    For example, plots of 8, 12, 20, 24 and 32 m²/ha give a step of 4.
    """
    values = np.unique(basal_area.dropna().round(1))
    if len(values) < MIN_PLOTS_FOR_TYPICAL:
        return np.nan
    steps = np.diff(values)
    multiples = steps / steps.min()
    return steps.min() if np.allclose(multiples, multiples.round(), atol=0.15) else np.nan


def _chance_cover_gap(
    trees: pd.DataFrame | None, field: _FieldCanopy, area_m2: pd.Series, top_m: pd.Series
) -> pd.Series:
    """Return the gap between the two covers that chance alone can make on each plot.

    It is the cover of a few canopy trees, so it grows with tall trees, small plots and big prisms.
    """
    # A canopy tree has about 1.4 cm of diameter for each metre of height.
    dbh_cm = 1.4 * np.fmax(top_m, 3 * field.crown_base_m)
    trees_per_ha = (1e4 / area_m2.astype(float)).fillna(DEFAULT_TREES_PER_HA)
    if trees is None:
        trees_per_ha = np.fmax(trees_per_ha, field.prism_factor_m2_ha / tree_basal_area_m2(dbh_cm))
    elif len(trees):
        # A record may count several trees, so the least factor in each class is that of one tree.
        # There are four diameter classes to each doubling.
        log_dbh_class = np.log2(trees["dbh_cm"].clip(lower=1)).mul(4).round() / 4
        least_factors = trees["trees_per_ha"].groupby(log_dbh_class).min().dropna()
        factor = np.interp(np.log2(dbh_cm.clip(lower=1)), least_factors.index, least_factors)
        trees_per_ha = np.fmax(trees_per_ha, factor)
    return np.fmax(MIN_COVER_GAP, CHANCE_TREES * crown_layers(dbh_cm, trees_per_ha))
