"""The ceiling of a tree list: the height that the lidar allows the tallest of its trees."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from standwise.field.attributes import per_tree
from standwise.models.frame import Floats

GREATEST_HEIGHT = "height_max"
MARGIN_M = 1.0
"""Pulses seldom hit the very tip of a tree."""
MIN_CANOPY_M = 2.0
"""The height metrics show nothing of a lower canopy."""


def ceiling_metric(canopy_height: str | None, metrics: Collection[str]) -> str | None:
    """Return the metric that ceilings come from: the highest return, or else the canopy height."""
    return next((name for name in (GREATEST_HEIGHT, canopy_height) if name in metrics), None)


def ceilings_m(tops: Floats, metric: str, plots: pd.DataFrame, trees: pd.DataFrame) -> Floats:
    """Return the ceilings of some areas, from the greatest value of a metric in each.

    The plots show how tall the tallest tree typically is for a value of that metric. That allows
    for a metric below the treetops, and for growth between the flight and the fieldwork. Where the
    plots cannot show it, the highest return is taken as it is, and any other metric sets no limit.

    For example, if the plots' tallest trees are typically 1.1 times the metric, an area where
    the metric reaches 20 m has a ceiling of 1.1 * 20 + 1 = 23 m.
    """
    ratio = 1.0 if metric == GREATEST_HEIGHT else np.nan
    if metric in plots:
        # The last place takes the trees of other plots, whose position is -1.
        tallest_m = np.full(len(plots) + 1, np.nan)
        np.fmax.at(
            tallest_m, plots.index.get_indexer(trees["plot_id"]), per_tree(trees, "height_m")
        )
        tops_of_plots = plots[metric].to_numpy(float)
        is_known = (tops_of_plots > 0) & ~np.isnan(tallest_m[:-1])
        ratios = tallest_m[:-1][is_known] / tops_of_plots[is_known]
        ratio = np.fmax(ratio, np.median(ratios) if len(ratios) else np.nan)
    return np.nan_to_num(np.maximum(ratio * tops, MIN_CANOPY_M) + MARGIN_M, nan=np.inf)
