"""Crown cover of plots, as estimated from their trees and as seen by the lidar.

The equations for crown radius and height are our own, and are rough. They only have to tell a
standing forest from a felled one, and to show where a crown is.

A *layer* here is a summed crown area equal to the area of the ground, and not a storey of the
canopy.
"""

import re

import numpy as np
import pandas as pd

from standwise.units import BREAST_HEIGHT_M

BASAL_AREA_PER_LAYER_M2_HA = 25.0
"""The basal area whose crowns add up to the area of the ground."""


def crown_radius_m(dbh_cm: pd.Series) -> pd.Series:
    """Return the typical crown radius: 2.2 m at a diameter of 20 cm, and at most 7.8 m."""
    return 0.8 + 0.07 * dbh_cm.clip(upper=100)


def usual_height_m(dbh_cm: pd.Series) -> pd.Series:
    """Return a typical height for each diameter: 9 m at 7.5 cm, and 28 m at 50 cm."""
    return BREAST_HEIGHT_M + 48 * dbh_cm / (dbh_cm + 40)


def crown_layers(dbh_cm: pd.Series, trees_per_ha: pd.Series) -> pd.Series:
    """Return the crown area of each record per unit of ground area, ignoring overlap."""
    return trees_per_ha * np.pi * crown_radius_m(dbh_cm) ** 2 / 1e4


def cover_of(layers: pd.Series) -> pd.Series:
    """Return the share of the ground under crowns that overlap at random.

    ``layers`` is the summed crown area per unit of ground area (Crookston and Stage 1999).
    """
    return 1 - np.exp(-layers)


def share_above(metrics: pd.DataFrame, threshold_m: pd.Series) -> pd.Series:
    """Return the share of each plot's canopy returns above a height, from its percentiles.

    Returns grow denser upward, so ranks are interpolated on squared heights. None lie above the
    highest percentile, and all lie above any threshold where the plot has no percentile.

    >>> share_above(pd.DataFrame({"p50": [10.0], "p95": 20.0}), pd.Series([10.0])).tolist()
    [0.5]
    """
    ranks = sorted(int(name[1:]) for name in metrics if re.fullmatch(r"p[1-9]\d?", str(name)))
    heights = metrics[[f"p{rank}" for rank in ranks]].to_numpy(float).clip(min=0)
    squares = np.column_stack([np.zeros(len(heights)), heights**2])
    threshold, percent_below = threshold_m.to_numpy(float) ** 2, np.zeros(len(heights))
    # Each step between two percentiles adds its ranks, as far as it lies below the threshold.
    for step, low, high in zip(np.diff([0, *ranks]), squares.T, squares.T[1:], strict=False):
        is_within = (low < threshold) & (threshold < high)
        percent_below += step * (threshold >= high)
        percent_below[is_within] += step * (threshold - low)[is_within] / (high - low)[is_within]
    percent_below[threshold > squares[:, -1]] = 100
    percent_below[np.isnan(threshold)] = np.nan
    has_percentiles = np.isfinite(heights).all(axis=1) & bool(ranks)
    return pd.Series(1 - np.where(has_percentiles, percent_below, 0) / 100, metrics.index)
