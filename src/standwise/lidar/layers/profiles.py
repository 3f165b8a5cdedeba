"""Height profiles: the canopy returns of each unit (a plot or a cell), counted in thin bins.

Mixtures are fitted to the bins, so the cost of a fit does not grow with the number of returns. High
outliers, such as birds, are left out of the profile. The output files call them strays.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.lidar.layers.densities import Array

BIN_M = 0.25
MIN_HEIGHT_M = 0.01
"""Families of positive values need heights above zero, whatever the cut-off."""
MAX_HEIGHT_M = 150.0
"""No tree is this tall, so higher returns are outliers however many there are."""
OUTLIER_GAP_M = 5.0
"""Outliers lie above an empty gap of more than this height."""
MAX_OUTLIER_SHARE = 0.005
"""At most this share of a unit's returns can be outliers above such a gap."""
MIN_RETURNS_FOR_OUTLIERS = 20
"""A unit with this many returns may have one outlier, even if that is more than the share."""
# The layers of the table that ``_fill_bins`` fills.
_COUNT, _SUM, _LOWEST, _HIGHEST = range(4)
SMOOTHING_WEIGHTS = np.exp(-0.5 * (np.arange(-12, 13) * BIN_M / 0.75) ** 2)
"""The weights of neighbouring bins: a Gaussian curve with a standard deviation of 0.75 m."""


@dataclass(frozen=True)
class Profiles:
    """The binned heights of several units.

    Each array but ``below`` has a row per unit and a column per bin, from the cut-off upwards.
    """

    counts: Array
    """The number of returns in each bin. It is zero in the bins of outliers."""
    means: Array
    """The mean height of each bin's returns, or the middle of the bin if it is empty."""
    lowest: Array
    highest: Array
    """``lowest`` and ``highest`` are the extreme heights in each bin, or zero if it is empty."""
    below: Array
    """Each unit's count of returns at or under the cut-off."""


def bin_heights(starts: NDArray[np.int64], heights: NDArray, cutoff_m: float) -> Profiles:
    """Return the profiles of the units, where unit i has ``heights[starts[i]:starts[i + 1]]``."""
    heights = np.array(heights[starts[0] : starts[-1]], dtype=np.float32)
    # Rounded like the heights, so that a return recorded exactly at the cut-off is not above it.
    floor = float(np.float32(max(cutoff_m, MIN_HEIGHT_M)))
    greatest = float(np.fmax.reduce(heights, initial=floor))  # fmax ignores NaN
    top = min(greatest, MAX_HEIGHT_M)
    bins = int(max(top - floor, 0) / BIN_M) + 1
    table, below = np.zeros((4, len(starts) - 1, bins)), np.zeros(len(starts) - 1)
    _fill_bins(np.asarray(starts - starts[0], dtype=np.int64), heights, floor, table, below)
    counts, sums, lowest, highest = table
    middles = np.broadcast_to(floor + BIN_M * (np.arange(bins) + 0.5), counts.shape)
    means = np.divide(sums, counts, out=middles.copy(), where=counts > 0)
    counts[_outlier_bins(counts, lowest, highest, below, floor)] = 0
    return Profiles(counts, means, lowest, highest, below)


@njit(cache=True)
def _fill_bins(
    starts: NDArray[np.int64], heights: NDArray, floor: float, table: Array, below: Array
) -> None:
    """Fill ``table`` with each bin's count, sum, lowest and highest height.

    ``table`` has shape (4, units, bins). Returns at or under ``floor`` are counted in ``below``.
    """
    # The single-precision heights of one bin add up exactly in double precision, so the order of
    # the returns does not matter.
    for unit in range(len(below)):
        for i in range(starts[unit], starts[unit + 1]):
            height = np.float64(heights[i])
            if height <= floor:
                below[unit] += 1
            elif height <= MAX_HEIGHT_M:
                column = int((height - floor) / BIN_M)
                if table[_COUNT, unit, column] == 0 or height < table[_LOWEST, unit, column]:
                    table[_LOWEST, unit, column] = height
                if height > table[_HIGHEST, unit, column]:
                    table[_HIGHEST, unit, column] = height
                table[_COUNT, unit, column] += 1
                table[_SUM, unit, column] += height


def _outlier_bins(
    counts: Array, lowest: Array, highest: Array, below: Array, floor: float
) -> NDArray[np.bool_]:
    """Return which bins hold outliers: a few returns above a wide empty gap.

    Left in, such returns would take one of the mixture's two components for themselves.

    For example, of 1,000 returns, up to 5 are outliers if a gap of more than 5 m parts them from
    all the others. Six returns together above the gap are kept.
    """
    # The highest return in any lower bin: a running maximum, shifted up by one bin.
    highest_beneath = np.maximum.accumulate(highest, axis=1)
    highest_beneath = np.maximum(np.pad(highest_beneath[:, :-1], ((0, 0), (1, 0))), floor)
    count_from_bin_up = np.cumsum(counts[:, ::-1], axis=1)[:, ::-1]
    returns = count_from_bin_up[:, 0] + below
    always_allowed = np.where(returns >= MIN_RETURNS_FOR_OUTLIERS, 1, 0)
    max_outliers = np.maximum(MAX_OUTLIER_SHARE * returns, always_allowed)
    is_detached = (lowest - highest_beneath > OUTLIER_GAP_M) & (
        count_from_bin_up <= max_outliers[:, None]
    )
    # Every bin above a detached one holds outliers too.
    return np.logical_or.accumulate(is_detached, axis=1)
