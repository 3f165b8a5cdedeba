"""Decide whether a fitted mixture describes two canopy layers, and find where they meet.

With thousands of returns, AIC nearly always prefers two components to one, so it cannot decide
this. Standwise uses a rule of its own: a canopy has two layers when both components hold enough
returns and the height profile has a clear valley between them.
"""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from standwise.lidar.layers.densities import Array
from standwise.lidar.layers.profiles import SMOOTHING_WEIGHTS

MIN_SEPARATION = 0.25
"""Between two layers, the density must fall by this share of the lesser peak."""
MIN_WEIGHT = 0.03
"""Each layer must hold this share of all the returns."""
MIN_LAYER_RETURNS = 8
"""Each layer must also hold this many returns."""
MIN_VALLEY_STANDARD_ERRORS = 2.0
"""The valley's mean count must lie this many standard errors below that of each peak."""
BAND_FRACTION = 0.3
"""A bin counts as part of the valley, or of a peak, if its density is within this fraction of the
way from the one to the other."""

DENSITY_FLOOR = 1e-12
"""Added to every density, so that none is divided by zero."""

MIN_FITTED_DEPTH = 1e-6
"""A shallower valley is rounding error."""


@dataclass(frozen=True)
class Division:
    """The division of one height profile into layers. The defaults describe a single layer."""

    separation: float
    """The valley's depth: 0 with no valley or too small a layer, and 1 if the valley is empty."""
    height: float = 0.0
    """The height in metres at which the layers meet, or 0 if there is only one."""
    overstorey_share: Array | float = 1.0
    """The share of each bin's returns that belongs to the overstorey."""


def divide(log_components: Array, heights: Array, counts: Array) -> Division:
    """Divide a height profile into one layer or two.

    ``log_components`` has shape (2, bins), and holds the log of each component's weighted density.
    ``heights`` and ``counts`` are the bins' mean heights and numbers of returns.
    """
    first_peak, second_peak = log_components.argmax(axis=1)
    log_lower, log_upper = log_components if first_peak <= second_peak else log_components[::-1]
    log_density = np.logaddexp(log_lower, log_upper)
    overstorey_share = _rising_with_height(
        np.exp(log_upper - log_density), lower_peak=min(first_peak, second_peak)
    )
    overstorey_returns, total = counts @ overstorey_share, counts.sum()
    smaller_layer_returns = min(overstorey_returns, total - overstorey_returns)
    if smaller_layer_returns < max(MIN_WEIGHT * total, MIN_LAYER_RETURNS):
        return Division(0.0)
    separation = _separation(np.exp(log_density), counts)
    if separation < MIN_SEPARATION:
        return Division(separation)
    # The layers meet where half of the returns belong to each.
    dividing_height = float(np.interp(0.5, overstorey_share, heights))
    return Division(separation, dividing_height, overstorey_share)


def _rising_with_height(share: Array, lower_peak: int) -> Array:
    """Return the overstorey's share of each bin, changed so that it never falls with height.

    The change works outwards from the bin of the lower peak. Without it, a long tail could give the
    tree tops to the understorey, or the shrubs to the overstorey.

    For example, the shares [0.4, 0.1, 0.9, 0.7], with the lower peak in the second bin, become
    [0.1, 0.1, 0.9, 0.9].
    """
    up_to_peak, from_peak = slice(0, lower_peak + 1), slice(lower_peak, None)
    rising = np.empty_like(share)
    rising[up_to_peak] = _accumulate_downwards(np.minimum, share[up_to_peak])
    rising[from_peak] = np.maximum.accumulate(share[from_peak])
    return rising


def _accumulate_downwards(extreme: np.ufunc, values: Array) -> Array:
    """Return, for each bin, the minimum or maximum of its value and those of all higher bins."""
    from_the_top = extreme.accumulate(values[::-1])
    return from_the_top[::-1]


def _separation(density: Array, counts: Array) -> float:
    """Return the depth of the fitted density's valley, as a share of the lower of its two peaks.

    The depth is scaled by how far the observed counts confirm it, because two bell curves that are
    fitted to a flat profile leave a valley that the returns do not have.

    For example, peaks of density 10 and 20 with a valley of 4 give a fitted depth of 1 - 4 / 10 =
    0.6. If the counts show only half of the expected depth against either peak, the result is 0.3.
    """
    # Smooth first, because a thin sheet of branches within one crown layer also makes a valley.
    margin = len(SMOOTHING_WEIGHTS) // 2
    smooth = np.convolve(density, SMOOTHING_WEIGHTS)[margin:-margin] + DENSITY_FLOOR
    # The valley is the bin that is lowest in relation to the lesser of the peaks on its two sides.
    highest_below = np.maximum.accumulate(smooth)
    highest_above = _accumulate_downwards(np.maximum, smooth)
    lesser_peak = np.minimum(highest_below, highest_above)
    valley = int((smooth / lesser_peak).argmin())
    fitted_depth = 1 - smooth[valley] / lesser_peak[valley]
    if fitted_depth < MIN_FITTED_DEPTH:
        return 0.0

    # Compare the observed depth with the fitted one, against the peak on each side in turn.
    floor = smooth[valley]
    valley_limit = floor + BAND_FRACTION * (lesser_peak[valley] - floor)
    is_between_peaks = smooth < lesser_peak
    in_valley = is_between_peaks & (smooth <= valley_limit)
    confirmed_share = 1.0
    for side in (np.arange(valley), np.arange(valley, len(smooth))):
        top = smooth[side].max()
        in_peak = side[smooth[side] >= top - BAND_FRACTION * (top - floor)]
        expected_depth = 1 - smooth[in_valley].mean() / smooth[in_peak].mean()
        observed_depth = _observed_depth(counts[in_valley], counts[in_peak])
        confirmed_share = min(confirmed_share, observed_depth / expected_depth)
    return float(fitted_depth * confirmed_share)


def _observed_depth(valley: Array, peak: Array) -> float:
    """Return the share by which the valley's mean count is below the peak's, or 0 if by chance."""
    valley_mean, peak_mean = valley.sum() / len(valley), peak.sum() / len(peak)
    # If all the bins have the same Poisson rate, the difference of the two means has the variance
    #   pooled rate * (1 / valley bins + 1 / peak bins),
    # where the pooled rate is all their returns over all their bins. Multiplied out, that is:
    variance = valley_mean / len(peak) + peak_mean / len(valley)
    is_significant = peak_mean - valley_mean > MIN_VALLEY_STANDARD_ERRORS * sqrt(variance)
    return 1 - valley_mean / peak_mean if is_significant else 0.0
