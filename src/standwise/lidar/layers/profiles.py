"""Canopy heights counted in thin bins, so that the cost of a fit does not grow with the returns."""

from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.lidar.layers.densities import Array

BIN_M = 0.25
LOWEST_M = 0.01
"""Families of positive values need heights above zero, whatever the cut-off."""
HIGHEST_M = 150.0
"""No tree is this tall, so returns above it are strays however many they are."""
STRAY_GAP_M = 5.0
STRAY_SHARE = 0.005
MIN_RETURNS_FOR_STRAYS = 20
SMOOTHER = np.exp(-0.5 * (np.arange(-12, 13) * BIN_M / 0.75) ** 2)
"""Weights of neighbouring bins: a bell with a standard deviation of 0.75 m."""


@dataclass(frozen=True)
class Profiles:
    """A row per unit and a column per bin, from the cut-off up. Strays are left out."""

    counts: Array
    means: Array
    """The mean height of each bin's returns, or its middle if it has none."""
    lowest: Array
    highest: Array
    below: Array
    """Each unit's count of returns at or under the cut-off."""


def bin_heights(starts: NDArray[np.int64], heights: NDArray, cutoff_m: float) -> Profiles:
    """Bin the units whose returns are ``starts[i]:starts[i + 1]`` of the heights."""
    heights = np.array(heights[starts[0] : starts[-1]], dtype=np.float32)
    # Rounded like the heights, so that a return recorded exactly at the cut-off is not above it.
    floor = float(np.float32(max(cutoff_m, LOWEST_M)))
    top = min(float(np.fmax.reduce(heights, initial=floor)), HIGHEST_M)
    bins = int(max(top - floor, 0) / BIN_M) + 1
    table, below = np.zeros((4, len(starts) - 1, bins)), np.zeros(len(starts) - 1)
    _count(np.asarray(starts - starts[0], dtype=np.int64), heights, floor, table, below)
    counts, sums, lowest, highest = table
    middles = np.broadcast_to(floor + BIN_M * (np.arange(bins) + 0.5), counts.shape)
    means = np.divide(sums, counts, out=middles.copy(), where=counts > 0)
    counts[_strays(counts, lowest, highest, below, floor)] = 0
    return Profiles(counts, means, lowest, highest, below)


@njit(cache=True)
def _count(
    starts: NDArray[np.int64], heights: NDArray, floor: float, table: Array, below: Array
) -> None:
    # Single-precision heights of one bin add up exactly in double precision, so in any order.
    for unit in range(len(below)):
        for i in range(starts[unit], starts[unit + 1]):
            height = np.float64(heights[i])
            if height <= floor:
                below[unit] += 1
            elif height <= HIGHEST_M:
                place = int((height - floor) / BIN_M)
                if table[0, unit, place] == 0 or height < table[2, unit, place]:
                    table[2, unit, place] = height
                if height > table[3, unit, place]:
                    table[3, unit, place] = height
                table[0, unit, place] += 1
                table[1, unit, place] += height


def _strays(
    counts: Array, lowest: Array, highest: Array, below: Array, floor: float
) -> NDArray[np.bool_]:
    """The bins of a few returns far above all others, which would capture a component."""
    beneath = np.maximum.accumulate(highest, axis=1)
    beneath = np.maximum(np.pad(beneath[:, :-1], ((0, 0), (1, 0))), floor)
    upward = np.cumsum(counts[:, ::-1], axis=1)[:, ::-1]
    returns = upward[:, 0] + below
    few = np.maximum(STRAY_SHARE * returns, returns >= MIN_RETURNS_FOR_STRAYS)
    detached = (lowest - beneath > STRAY_GAP_M) & (upward <= few[:, None])
    return np.logical_or.accumulate(detached, axis=1)
