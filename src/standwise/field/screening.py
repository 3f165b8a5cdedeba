"""Trees and plots that are odd, and plots that cannot be what the lidar saw.

The odd are kept and listed. A plot is set aside only on physical evidence, never for a model's
residual, which would flatter the validation.
"""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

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

HUGE_DBH_CM = 200.0
SLENDERNESS = (15.0, 250.0)
"""The ordinary range of a live tree's height above breast height over its diameter."""

HEIGHT_GAP_M = 8.0
HEIGHT_GAP_SHARE = 0.35

COVER_FACTOR = 3.0
"""Two covers contradict each other when one is this many times the other, and the gap is wide."""
LEAST_COVER_GAP = 0.3
"""What neighbours' crowns and a few metres of GPS error can add to a plot's cover, or take."""
CHANCE_TREES = 3.0
"""So many canopy trees can fall just inside or outside a tally by chance."""
FELLING_M, NEAR_FACTOR, NEAR_GAP_SHARE = 250.0, 1.75, 2 / 3
"""This near a plot that is clearly felled, less is enough: fellings take whole stands."""
LOWEST_FOREST_M = 8.0
"""A lower canopy may be all shrubs and saplings."""
FEWEST_FOR_TYPICAL = 5


def has_odd_height(trees: pd.DataFrame) -> pd.Series:
    """Live trees that are very stubby or very slender; saplings are too variable to judge."""
    slenderness = 100 * (trees["height_m"] - BREAST_HEIGHT_M) / trees["dbh_cm"]
    odd = (slenderness < SLENDERNESS[0]) | (slenderness > SLENDERNESS[1])
    return trees["live"] & (trees["dbh_cm"] >= 5) & odd


def has_odd_diameter(trees: pd.DataFrame) -> pd.Series:
    """Huge trees, and those three times as thick as nearly all others, as by a slipped decimal."""
    dbh = trees["dbh_cm"]
    return dbh > min(HUGE_DBH_CM, 3 * dbh.quantile(0.99, interpolation="lower"))


def height_disagreements(trees: pd.DataFrame, metrics: pd.DataFrame) -> pd.DataFrame:
    """The plots whose heights are at odds with the lidar's: a doubt, short of a contradiction.

    ``metrics`` has ``height_max`` and ``p95`` by plot, and may have ``cover``. The result has
    ``field_height_m`` (the tallest live tree), ``lidar_height_m`` and a ``reason`` for each flagged
    plot. The lidar is too low if its highest return is far below the tallest tree, and too high if
    its 95th percentile is far above it, which one stray return or a neighbour's branch is not.
    Far is over 8 m and 35% of the greater height, or 50% where the tallest tree's height is
    modelled. A sheet with no heights shows only plots that are bare on one side.
    """
    live = trees[trees["live"]].sort_values("height_m").groupby("plot_id")
    tallest = live[["height_m", "height_measured"]].last().reindex(metrics.index)
    is_treeless = ~metrics.index.isin(live.size().index)
    field = tallest["height_m"].mask(is_treeless, 0.0)
    share = np.where(tallest["height_measured"].eq(True), HEIGHT_GAP_SHARE, 0.5)
    # Height metrics are missing where there is no canopy.
    top, upper = metrics["height_max"].fillna(0.0), metrics["p95"].fillna(0.0)
    is_closed = metrics.get("cover", 100.0) >= 25
    has_big_trees = live["dbh_cm"].max().reindex(metrics.index) >= 20
    too_low = (field - top > np.maximum(HEIGHT_GAP_M, share * field)) | (has_big_trees & (top < 3))
    too_high = (upper - field > np.maximum(HEIGHT_GAP_M, share * upper)) & is_closed
    reasons = np.where(
        too_low,
        "the lidar is much lower than the trees: felled before the flight, or misplaced",
        "the lidar is much higher than the trees: felled before the visit, or misplaced",
    )
    table = pd.DataFrame(
        {"field_height_m": field, "lidar_height_m": top.where(too_low, upper), "reason": reasons}
    )
    return table[too_low | too_high]


def height_ratio(trees: pd.DataFrame | None, metrics: pd.DataFrame) -> float | None:
    """The median of the lidar's ``p95`` over Lorey's height, which is near 1 if units are right.

    None with fewer than five plots that have both a canopy and a measured height.
    """
    if trees is None:
        return None
    measured = trees["plot_id"].isin(trees.loc[trees["height_measured"] & trees["live"], "plot_id"])
    return _typical_ratio(metrics, trees[measured])


def contradictions(
    trees: pd.DataFrame | None,
    plots: pd.DataFrame,
    metrics: pd.DataFrame,
    unit_m: float = 1.0,
    unitless: UnitlessStock | None = None,
) -> pd.Series:
    """Why to set a plot aside, for only those whose trees cannot be the ones that were scanned.

    ``trees`` and ``plots`` are a survey's. ``metrics`` has, by plot, ``cover``, ``p95`` and any
    other percentiles in metres; with only one of the two, only felling before the flight shows.
    Without trees, ``basal_area``, ``volume``, ``biomass`` or ``stems``, in SI units, are looked for
    in ``plots``, and a plot that has none is judged by its ``unitless`` stock. ``unit_m`` is the
    unit of their coordinates.

    The cover that the trees' crowns should give is set against the lidar's, both in the upper
    canopy, so that neither seed trees nor undergrowth hide a felling.
    """
    metrics = metrics.reindex(plots.index)
    lidar = metrics.reindex(columns=["cover", "p95"]).astype(float)
    top = lidar["p95"]
    cover = lidar["cover"] / (100 if lidar["cover"].max() > 1 else 1)
    if trees is None:
        field = _canopy_of_amounts(plots, top)
        if unitless is not None:
            field = _with_unitless(field, unitless, top, cover)
    else:
        # p95 alone may be a tall neighbour's, so it cannot tell that the sheet's trees are too low.
        field = _canopy_of_trees(trees, top, top / 2 if "p50" in metrics else top * 0)

    def cover_above(level_m: pd.Series) -> pd.Series:
        return cover * share_above(metrics, level_m)

    seen = cover_above(field["level_m"])
    # Species, leaf-off flights and sensors move all plots alike.
    usual = (seen / field["standing"])[field["standing"] > LEAST_COVER_GAP].dropna()
    scale = np.clip(usual.median(), 0.5, 2) if len(usual) >= FEWEST_FOR_TYPICAL else 1.0
    gap = min(scale, 1) * _chance_cover(trees, field.join(plots["area_m2"]), top)
    seen = seen.mask(cover.isna() & (top < field["level_m"]), 0.0)
    xy_m = plots.reindex(columns=["x", "y"]) * unit_m
    felled = _far_exceeds(field["standing"] * min(scale, 1), seen, gap, xy_m)

    is_tall = top.notna() & (share_above(metrics, field["sapling_m"]) > 1 / 3)
    high = cover_above(top / 2).where(is_tall & ~field["is_empty"])
    untallied = _far_exceeds(high, field["high"] * max(scale, 1), gap, xy_m)
    # One tree above the caliper limit belies an empty sheet.
    closed = field["is_empty"] & (cover_above(np.minimum(top / 2, LOWEST_FOREST_M)) > gap)
    unvisited = closed & top.notna() & (share_above(metrics, field["sapling_m"]) > 0.1)
    if unvisited.sum() > 1:  # where plots were skipped, a thicket is likelier skipped than empty
        unvisited |= closed & (top > LOWEST_FOREST_M)
    untallied |= unvisited

    reasons = {}
    for plot in plots.index[felled]:
        reasons[plot] = (
            f"its trees should cover {field['standing'][plot]:.0%} of it, but the lidar shows "
            f"{seen[plot]:.0%} at their height: felled before the flight, or misplaced"
        )
    for plot in plots.index[untallied & ~felled]:
        canopy = f"the lidar shows {cover[plot]:.0%} cover, {top[plot]:.0f} m tall"
        reasons[plot] = (
            f"it has no trees, but {canopy}: not visited, felled before the visit, or misplaced"
            if field["is_empty"][plot]
            else f"its tall trees should cover {field['high'][plot]:.0%} of it, but {canopy}: "
            "felled before the visit, or misplaced"
        )
    return pd.Series(reasons, dtype=str, name="reason").rename_axis("plot_id").sort_index()


def _far_exceeds(
    greater: pd.Series, lesser: pd.Series, gap: pd.Series, xy_m: pd.DataFrame
) -> pd.Series:
    clear = (greater > COVER_FACTOR * lesser) & (greater - lesser > gap)
    likely = (greater > NEAR_FACTOR * lesser) & (greater - lesser > NEAR_GAP_SHARE * gap)
    likely[likely] = (cdist(xy_m[likely], xy_m[clear]) < FELLING_M).any(axis=1)
    return clear | likely


def _lorey_height(trees: pd.DataFrame) -> pd.Series:
    live = trees[trees["live"] & trees["height_m"].notna()]
    weight = live["trees_per_ha"] * live["dbh_cm"] ** 2
    plot = live["plot_id"]
    return (weight * live["height_m"]).groupby(plot).sum() / weight.groupby(plot).sum()


def _typical_ratio(metrics: pd.DataFrame, trees: pd.DataFrame) -> float | None:
    if "p95" not in metrics:
        return None
    ratios = metrics["p95"] / _lorey_height(trees)
    ratios = ratios[np.isfinite(ratios) & (ratios > 0)]
    return float(ratios.median()) if len(ratios) >= FEWEST_FOR_TYPICAL else None


def _canopy_of_trees(trees: pd.DataFrame, top_m: pd.Series, high_m: pd.Series) -> pd.DataFrame:
    """What the sheet says of each plot's canopy, in heights as the lidar gives them.

    ``standing`` is the cover of the live canopy trees, most of which lies above ``level_m``.
    ``high`` is that of all trees, dead ones too, above ``high_m``.
    A tree as tall as ``sapling_m`` can be too thin to tally.
    """
    trees = trees.assign(height_m=trees["height_m"].fillna(usual_height_m(trees["dbh_cm"])))
    trees["height_m"] *= _typical_ratio(top_m.to_frame("p95"), trees) or 1.0
    plot, height = trees["plot_id"], trees["height_m"]
    layers = crown_layers(trees["dbh_cm"], trees["trees_per_ha"])

    def cover(counted: pd.Series) -> pd.Series:
        return cover_of(layers[counted].groupby(plot).sum().reindex(top_m.index, fill_value=0.0))

    lorey = _lorey_height(trees).reindex(top_m.index, fill_value=0.0)
    thinnest = trees[trees["dbh_cm"] <= trees["dbh_cm"].quantile(0.02)]
    at_limit = np.fmax(usual_height_m(thinnest["dbh_cm"]).median(), thinnest["height_m"].median())
    standing = cover(trees["live"] & (height > plot.map(lorey) / 2))
    return pd.DataFrame(
        {
            "standing": standing.where(lorey >= LOWEST_FOREST_M),
            "level_m": lorey / 3,
            "high": cover(height > plot.map(high_m)),
            "sapling_m": np.fmax(LOWEST_FOREST_M, 1.2 * at_limit),
            "is_empty": ~top_m.index.isin(plot),
        }
    )


def _canopy_of_amounts(amounts: pd.DataFrame, top_m: pd.Series) -> pd.DataFrame:
    """The same from a plot's sums, for a caliper limit of about 10 cm."""
    known = amounts.reindex(top_m.index, columns=["basal_area", "volume", "biomass", "stems"])
    known = known.apply(pd.to_numeric, errors="coerce")
    volume = known["volume"].fillna(2 * known["biomass"])
    # 50 m³/ha stand on about 9 m²/ha, and 300 on 29, or on less if the trees are tall.
    implied = np.fmin(0.65 * volume ** (2 / 3), volume / (0.45 * top_m))
    basal_area = known["basal_area"].fillna(implied)
    basal_area = basal_area.fillna(known["stems"].where(known["stems"] == 0))
    cover = cover_of(basal_area / BASAL_AREA_PER_LAYER_M2_HA)
    return pd.DataFrame(
        {
            "standing": cover,
            "level_m": LOWEST_FOREST_M / 3,
            "high": cover,
            "sapling_m": 13.0,
            "is_empty": basal_area == 0,
            "prism_m2_ha": _prism_factor(known["basal_area"]),
        }
    )


def _with_unitless(
    field: pd.DataFrame, stock: UnitlessStock, top_m: pd.Series, cover: pd.Series
) -> pd.DataFrame:
    """Return the canopies, with those that are unknown read from a column that has no unit.

    Each test gets the reading that is kinder to the plot.
    """
    bounds = basal_area_bounds(stock, top_m, cover).where(field["standing"].isna(), axis=0)
    least, most = (cover_of(bounds[end] / BASAL_AREA_PER_LAYER_M2_HA) for end in ("least", "most"))
    usual_m2_ha = (
        BASAL_AREA_PER_LAYER_M2_HA * stock.values / stock.values[stock.values > 0].median()
    )
    step = _prism_factor(usual_m2_ha) * np.fmax((bounds["most"] / usual_m2_ha).max(), 1)
    return field.assign(
        standing=field["standing"].fillna(least),
        high=field["high"].fillna(most),
        is_empty=field["is_empty"] | (bounds["most"] == 0),
        prism_m2_ha=field["prism_m2_ha"].fillna(step),
    )


def _prism_factor(basal_area: pd.Series) -> float:
    """The step in which a prism's basal areas rise; missing if they are not so."""
    values = np.unique(basal_area.dropna().round(1))
    if len(values) < FEWEST_FOR_TYPICAL:
        return np.nan
    steps = np.diff(values)
    counts = steps / steps.min()
    return steps.min() if np.allclose(counts, counts.round(), atol=0.15) else np.nan


def _chance_cover(trees: pd.DataFrame | None, field: pd.DataFrame, top_m: pd.Series) -> pd.Series:
    """The gap in cover that chance can make: wider for tall trees, small plots and big prisms."""
    dbh_cm = 1.4 * np.fmax(top_m, 3 * field["level_m"])
    per_ha = (1e4 / field["area_m2"].astype(float)).fillna(25.0)
    if trees is None:
        per_ha = np.fmax(per_ha, field["prism_m2_ha"] / tree_basal_area_m2(dbh_cm))
    elif len(trees):
        # The least among trees of about that size, since a record may count several.
        size = np.log2(trees["dbh_cm"].clip(lower=1)).mul(4).round() / 4
        least = trees["trees_per_ha"].groupby(size).min().dropna()
        tallied = np.interp(np.log2(dbh_cm.clip(lower=1)), least.index, least)
        per_ha = np.fmax(per_ha, tallied)
    return np.fmax(LEAST_COVER_GAP, CHANCE_TREES * crown_layers(dbh_cm, per_ha))
