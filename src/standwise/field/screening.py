"""Trees and plots that are possible but odd. They are kept, and listed for the analyst."""

import numpy as np
import pandas as pd

from standwise.units import BREAST_HEIGHT_M

HUGE_DBH_CM = 200.0
SLENDERNESS = (15.0, 250.0)
"""The ordinary range of a live tree's height above breast height over its diameter."""

HEIGHT_GAP_M = 8.0
HEIGHT_GAP_SHARE = 0.35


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
    """The plots whose trees cannot be those that the lidar saw, as after a harvest.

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
