"""Whether a fitted mixture describes two layers, and where they meet. The rule is ours.

With thousands of returns AIC nearly always prefers two components, so it cannot decide. A canopy
has two layers when both components carry weight and there is a valley between them.
"""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from standwise.lidar.layers.densities import Array
from standwise.lidar.layers.profiles import SMOOTHER

MIN_SEPARATION = 0.25
MIN_WEIGHT = 0.03
MIN_LAYER_RETURNS = 8
STANDARD_ERRORS = 2.0
"""How clearly the counts must show the valley."""
BAND = 0.3
"""The valley and each peak take in the bins that are within this part of the way to the other."""


@dataclass(frozen=True)
class Division:
    """``separation`` is 0 with no valley or too light a layer, and 1 with an empty valley."""

    separation: float
    height: float = 0.0
    upper: Array | float = 1.0
    """The overstorey's part of each bin's returns."""


def divide(log_components: Array, heights: Array, counts: Array) -> Division:
    """Divide a profile, given the log of each component's weighted density at its bins."""
    low, high = log_components.argmax(axis=1)
    if low > high:
        log_components, low = log_components[::-1], high
    log_density = np.logaddexp(*log_components)
    upper = np.exp(log_components[1] - log_density)
    # A long tail must not hand the tree tops to the understorey, or the shrubs to the overstorey.
    upper[:low] = np.minimum.accumulate(upper[low::-1])[:0:-1]
    upper[low:] = np.maximum.accumulate(upper[low:])
    over, total = counts @ upper, counts.sum()
    if min(over, total - over) < max(MIN_WEIGHT * total, MIN_LAYER_RETURNS):
        return Division(0.0)
    separation = _separation(np.exp(log_density), counts)
    if separation < MIN_SEPARATION:
        return Division(separation)
    return Division(separation, float(np.interp(0.5, upper, heights)), upper)


def _separation(density: Array, counts: Array) -> float:
    """The valley's depth below the lesser peak, as far as the counts bear the fit out."""
    # Smoothed, because a thin sheet of branches within one crown layer also makes a valley.
    reach = len(SMOOTHER) // 2
    smooth = np.convolve(density, SMOOTHER)[reach:-reach] + 1e-12
    peaks = np.minimum(np.maximum.accumulate(smooth), np.maximum.accumulate(smooth[::-1])[::-1])
    valley = int((smooth / peaks).argmin())
    fitted = 1 - smooth[valley] / peaks[valley]
    if fitted < 1e-6:
        return 0.0
    # Two bells fitted to a flat profile leave a valley that the returns do not have.
    floor = smooth[valley]
    in_valley = (smooth < peaks) & (smooth <= floor + BAND * (peaks[valley] - floor))
    confirmed = 1.0
    for side in (np.arange(valley), np.arange(valley, len(smooth))):
        top = smooth[side].max()
        in_peak = side[smooth[side] >= top - BAND * (top - floor)]
        expected = 1 - smooth[in_valley].mean() / smooth[in_peak].mean()
        confirmed = min(confirmed, _depth(counts[in_valley], counts[in_peak]) / expected)
    return float(fitted * confirmed)


def _depth(valley: Array, peak: Array) -> float:
    """How far the valley's mean count is below the peak's; 0 if that could well be chance."""
    low, high = valley.sum() / len(valley), peak.sum() / len(peak)
    variance = low / len(peak) + high / len(valley)  # of their difference, were both at one rate
    return 1 - low / high if high - low > STANDARD_ERRORS * sqrt(variance) else 0.0
