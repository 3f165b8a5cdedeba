"""A plot column of growing stock in no known unit, as evidence of the canopy that a plot had.

Such a column says only how a plot stands among the others. So the median plot is taken to hold the
basal area that the median cover suggests, and every other plot its multiple of that.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from standwise.field.crown_cover import BASAL_AREA_PER_LAYER_M2_HA

FEWEST_STOCKED = 5
CLOSED_COVER = 0.7
"""Beyond this, cover no longer tells how much basal area there is."""
CLEARLY_TALLER = 1.15
"""Canopies that differ by this factor are of different heights."""
LEAST_RANK_CORRELATION = 0.5
LEAST_DENSITY = 1 / 3
"""Under large canopies, few plots hold less than this share of the usual stock for their size."""
MOST_ZEROS = 0.25
"""A column that is zero under a tall canopy more often than this is of some trees only."""


@dataclass(frozen=True)
class UnitlessStock:
    """A column that may be the volume, biomass or basal area of each plot."""

    values: pd.Series
    is_whole: bool
    """Whether its name says that it is of all trees. If not, its values must show that."""


def basal_area_bounds(stock: UnitlessStock, top_m: pd.Series, cover: pd.Series) -> pd.DataFrame:
    """Return the ``least`` and the ``most`` basal area, in m²/ha, that each plot's value can mean.

    The column may rise as basal area does, or as volume does, so both readings are taken. Either
    bound is missing where the column cannot tell. ``cover`` is a share of 1.
    """
    values = stock.values.reindex(top_m.index)
    values = values.where(values >= 0)
    bounds = pd.DataFrame(np.nan, top_m.index, ["least", "most"])
    if (values > 0).sum() < FEWEST_STOCKED:
        return bounds
    relative = values / values[values > 0].median()
    if not (stock.is_whole or _follows_the_canopy(relative, top_m, cover)):
        return bounds
    usual_cover = np.fmin(cover[values > 0].median(), CLOSED_COVER)
    usual_m2_ha = -BASAL_AREA_PER_LAYER_M2_HA * np.log(1 - usual_cover)
    bounds["least"] = usual_m2_ha * np.minimum(relative, relative ** (2 / 3))
    bounds["most"] = usual_m2_ha * np.maximum(relative, relative ** (2 / 3))
    if not stock.is_whole:
        # Thin trees hold no timber, so a zero counts only where lower canopies hold plenty.
        is_tall = top_m > _stocked_from_m(relative, top_m, cover)
        bounds["most"] = bounds["most"].where((relative == 0) & is_tall)
    return bounds


def _follows_the_canopy(relative: pd.Series, top_m: pd.Series, cover: pd.Series) -> bool:
    """Return whether the plots rank in a column as in the lidar, as they do not for one species.

    Under the larger canopies, a species also has every share down to none.
    """
    bulk = top_m.fillna(0) * cover.fillna(1)
    is_stocked = relative > 0
    ranks = pd.DataFrame({"field": relative, "lidar": bulk})[is_stocked].rank()
    large = (relative / bulk)[bulk >= bulk[is_stocked].median()].dropna()
    return bool(
        ranks.corr().iloc[0, 1] >= LEAST_RANK_CORRELATION
        and (large == 0).mean() <= MOST_ZEROS
        and large[large > 0].quantile(0.05) >= LEAST_DENSITY * large[large > 0].median()
    )


def _stocked_from_m(relative: pd.Series, top_m: pd.Series, cover: pd.Series) -> float:
    """Return the canopy height above which the plots that hold anything seldom hold little.

    Timber sets in gradually, so slight values mark the heights at which a zero may be true.
    """
    is_stocked = (relative > 0) & (top_m > 0)
    heights = top_m[is_stocked]
    density = relative[is_stocked] / (heights * cover[is_stocked].fillna(1))
    is_slight = density < LEAST_DENSITY * density[heights >= heights.median()].median()
    by_height = is_slight[heights.sort_values(kind="stable").index].astype(float)
    # A lone slight value among full ones is a gap, and says nothing of that height.
    is_usual = by_height.rolling(FEWEST_STOCKED, center=True, min_periods=1).sum() > 1
    return float(np.fmax(heights.min(), CLEARLY_TALLER * heights[is_slight & is_usual].max()))
