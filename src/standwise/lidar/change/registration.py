"""Find how far one flight lies beside and above another.

The shift in X and Y is the peak of the cross-correlation of the two canopies. Crowns stay in place
as they grow, and they show a shift on flat land too, where the ground cannot. The offset in Z is
measured on the ground.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, signal

Raster = NDArray[np.float32]

CROWN_PIXELS = 7
"""Relief that is wider than this is removed, so that crowns are matched and not whole stands."""
MIN_PEAK_SDS = 6.0
"""A true peak stands this many standard deviations above the correlations at other shifts."""
OPEN_M = 1.5
"""A pixel that is lower than this at both dates is open ground."""


def correlations(earlier: Raster, later: Raster, reach: int) -> NDArray[np.float64]:
    """Return the correlation of two canopies at every shift of up to ``reach`` pixels.

    The middle of the result is no shift. A peak below and right of it means that the earlier flight
    lies to the south-east.
    """
    moved, fixed = _crown_relief(earlier), _crown_relief(later)[reach:-reach, reach:-reach]
    scale = np.sqrt(np.mean(moved**2) * np.mean(fixed**2)) * fixed.size
    return signal.correlate(moved, fixed, "valid", "fft") / max(float(scale), 1e-9)


def _crown_relief(heights: Raster) -> Raster:
    """Return the heights less their local mean, with zero where there are none."""
    return np.nan_to_num(heights - local_mean(heights, ~np.isnan(heights), CROWN_PIXELS))


def local_mean(values: NDArray, weights: NDArray, side: int) -> Raster:
    """Return the weighted mean in a square around each pixel, or NaN where nothing has weight."""
    weights = weights.astype(np.float32)
    weighted = np.where(weights > 0, values * weights, np.float32(0))
    sums, totals = (
        ndimage.uniform_filter(part, side, mode="constant") for part in (weighted, weights)
    )
    # The filter's running sums leave rounding errors where the true sum is zero.
    return sums / np.where(totals > 1e-3 / side**2, totals, np.float32(np.nan))


def peak_shift(correlation: NDArray[np.float64]) -> tuple[float, float] | None:
    """Return the pixels east and north at which ``correlations`` peak, or None if they do not.

    A parabola through the peak and its neighbours gives the fractions of a pixel.
    """
    row, column = map(int, np.unravel_index(correlation.argmax(), correlation.shape))
    reach = len(correlation) // 2
    is_on_rim = max(abs(row - reach), abs(column - reach)) == reach
    if is_on_rim or not correlation[row, column] > MIN_PEAK_SDS * correlation.std():
        return None

    def vertex(before: float, peak: float, after: float) -> float:
        return float((before - after) / (2 * (before - 2 * peak + after)))

    east = column - reach + vertex(*correlation[row, column - 1 : column + 2])
    south = row - reach + vertex(*correlation[row - 1 : row + 2, column])
    return east, -south


def open_ground_differences(earlier: Raster, later: Raster) -> Raster:
    """Return the earlier less the later height of the pixels that are well within open ground."""
    is_open = ndimage.binary_erosion((earlier < OPEN_M) & (later < OPEN_M))
    return (earlier - later)[is_open]


def ground_relief(differences: Raster, side: int) -> Raster:
    """Return the difference of two flights' grounds, less its local mean. Unknown parts are zero.

    The local mean is the offset between the flights, which may vary with the flight line or the
    geoid model. What remains is relief that only one flight resolved. Adding it to the earlier
    heights puts both canopies on the later ground.
    """
    return np.nan_to_num(differences - local_mean(differences, ~np.isnan(differences), side))
