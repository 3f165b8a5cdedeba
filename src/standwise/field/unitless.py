"""Bounds on a plot's basal area, from a plot column of growing stock whose unit is unknown.

The check of plots against the lidar needs to know roughly how much canopy each plot should have. A
column without a unit says only how a plot compares with the others. So the median plot is taken to
hold the basal area that the median lidar cover suggests, and every other plot a multiple of that.

Throughout, ``top_m`` is each plot's canopy height in the lidar, and ``cover`` is its canopy cover
as a share of 1. A plot is *stocked* if its value is above zero, and ``relative`` is each value over
that of the median stocked plot.

The canopy's *bulk* is its height times its cover, and a plot's *density* is its relative value
divided by that bulk. A value is *slight* if its density is far below the usual one.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from standwise.field.crown_cover import BASAL_AREA_PER_LAYER_M2_HA

MIN_STOCKED_PLOTS = 5
CLOSED_COVER = 0.7
"""Above this cover, the canopy is closed and no longer tells how much basal area there is."""
CLEARLY_TALLER = 1.15
"""Canopies that differ by this factor are of different heights."""
MIN_RANK_CORRELATION = 0.5
MIN_RELATIVE_DENSITY = 1 / 3
"""Under large canopies, few plots hold less than this share of the usual stock for their size."""
MAX_ZERO_SHARE = 0.25
"""A column that is zero under large canopies more often than this counts only some trees."""
LOW_DENSITY_QUANTILE = 0.05
"""This share of the plots under large canopies may fall below ``MIN_RELATIVE_DENSITY``."""
BASAL_AREA_POWER = 2 / 3
"""Volume grows as the cube of tree size and basal area as its square."""


@dataclass(frozen=True)
class UnitlessStock:
    """A column that may be the volume, biomass or basal area of each plot."""

    values: pd.Series
    is_whole: bool
    """Whether the column's name says that it counts all trees. If not, its values must show it."""


def basal_area_bounds(stock: UnitlessStock, top_m: pd.Series, cover: pd.Series) -> pd.DataFrame:
    """Return the ``least`` and the ``most`` basal area, in m²/ha, that each plot's value can mean.

    The column may be proportional to basal area. Or it may be proportional to volume, in which case
    basal area goes as its 2/3 power. Both readings are taken. A bound is missing where the column
    cannot tell.

    For example, if the median plot is taken to hold 20 m²/ha, a plot with 8 times its value holds
    from 80 (20 times 8^(2/3)) to 160 m²/ha.
    """
    values = stock.values.reindex(top_m.index)
    values = values.where(values >= 0)
    bounds = pd.DataFrame(np.nan, top_m.index, ["least", "most"])
    if (values > 0).sum() < MIN_STOCKED_PLOTS:
        return bounds
    relative = values / values[values > 0].median()
    if not (stock.is_whole or _follows_the_canopy(relative, top_m, cover)):
        return bounds
    usual_cover = np.fmin(cover[values > 0].median(), CLOSED_COVER)
    # This inverts the cover of crowns that overlap at random.
    usual_m2_ha = -BASAL_AREA_PER_LAYER_M2_HA * np.log(1 - usual_cover)
    if_basal_area, if_volume = relative, relative**BASAL_AREA_POWER
    bounds["least"] = usual_m2_ha * np.minimum(if_basal_area, if_volume)
    bounds["most"] = usual_m2_ha * np.maximum(if_basal_area, if_volume)
    if not stock.is_whole:
        # The column may omit thin trees, so it gives no upper bound. The exception is a zero under
        # a canopy so tall that other plots of that height hold plenty.
        is_tall = top_m > _stocked_from_m(relative, top_m, cover)
        bounds["most"] = bounds["most"].where((relative == 0) & is_tall)
    return bounds


def _follows_the_canopy(relative: pd.Series, top_m: pd.Series, cover: pd.Series) -> bool:
    """Return whether a column follows the lidar closely enough to be a count of all trees.

    The plots must rank in the column much as they do by the canopy's bulk, which is its height
    times its cover. Under the larger canopies, the column must also seldom be small or zero, as a
    column for one species would be.
    """
    bulk = top_m.fillna(0) * cover.fillna(1)
    is_stocked = relative > 0
    ranks = pd.DataFrame({"field": relative, "lidar": bulk})[is_stocked].rank()
    is_large = bulk >= bulk[is_stocked].median()
    density_of_large = (relative / bulk)[is_large].dropna()
    positive = density_of_large[density_of_large > 0]
    return bool(
        ranks.corr().loc["field", "lidar"] >= MIN_RANK_CORRELATION
        and (density_of_large == 0).mean() <= MAX_ZERO_SHARE
        and positive.quantile(LOW_DENSITY_QUANTILE) >= MIN_RELATIVE_DENSITY * positive.median()
    )


def _stocked_from_m(relative: pd.Series, top_m: pd.Series, cover: pd.Series) -> float:
    """Return the canopy height above which stocked plots seldom have only a slight value.

    A young stand gains timber gradually. So a zero may well be true at the heights where other
    plots have slight values.

    For example, if slight values are common under canopies of up to 12 m, the result is 12 m times
    ``CLEARLY_TALLER``, or 13.8 m.
    """
    is_stocked = (relative > 0) & (top_m > 0)
    heights = top_m[is_stocked]
    density = relative[is_stocked] / (heights * cover[is_stocked].fillna(1))
    usual_density = density[heights >= heights.median()].median()
    is_slight = density < MIN_RELATIVE_DENSITY * usual_density
    by_height = is_slight[heights.sort_values(kind="stable").index].astype(float)
    # A lone slight value among full ones is a gap, and says nothing of that height.
    is_usual = by_height.rolling(MIN_STOCKED_PLOTS, center=True, min_periods=1).sum() > 1
    tallest_slight_m = heights[is_slight & is_usual].max()
    # If no plot is slight, that height is NaN, and the lowest stocked canopy is the answer.
    return float(np.fmax(heights.min(), CLEARLY_TALLER * tallest_slight_m))
