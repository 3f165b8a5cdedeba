"""Outline the land that was clearcut or partly cut between two flights.

The lidar shows that trees are gone, and not why. A blowdown or a burn is outlined like a cut.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from standwise.lidar.change.pairing import Raster
from standwise.lidar.change.registration import local_mean
from standwise.lidar.change.tops import MIN_TOP_M, FollowedTops

Mask = NDArray[np.bool_]

UNDISTURBED, PARTIAL, CLEARCUT = range(3)
KIND_NAMES = {PARTIAL: "partial", CLEARCUT: "clearcut"}

MIN_AREA_M2 = 1000.0
"""A smaller disturbance is not outlined, and a smaller hole in one is filled."""
CLEARING_SPAN_M = 25.0
MIN_CLEARED_SHARE = 0.8
"""A clearcut holds a square of this side in which this share of the canopy is down."""
EDGE_SPAN_M = 7.0
"""Its edge runs where half of the canopy is down in a square of this side."""
THINNING_SPAN_M = 35.0
MIN_GONE_SHARE = 0.15
"""A partial cut has lost this share of its tops, by weight, within about this distance."""
MAX_NATURAL_LOSS_PER_YEAR = 0.02
"""Between flights that are many years apart, it must also have lost more than this for each."""
MIN_LOSS_SDS = 4.0
"""Its whole loss is so many standard deviations above what chance gives. That takes at least 16
tops, so the fall of a few giants is no cut."""


def classify(
    earlier: Raster, later: Raster, tops: FollowedTops, pixel_m: float, years: float
) -> NDArray[np.uint8]:
    """Return for each pixel whether it is ``UNDISTURBED``, ``PARTIAL`` or ``CLEARCUT``."""
    has_canopy = earlier >= MIN_TOP_M
    is_forest = _closed(has_canopy, odd_pixels(CLEARING_SPAN_M, pixel_m)) & ~np.isnan(earlier)
    is_clearcut = _clearcuts(later < earlier / 2, has_canopy, is_forest, pixel_m)
    min_share = max(MIN_GONE_SHARE, MAX_NATURAL_LOSS_PER_YEAR * years)
    is_partial = _partial_cuts(tops, is_forest & ~is_clearcut, is_clearcut, min_share, pixel_m)
    return np.select([is_clearcut, is_partial], [CLEARCUT, PARTIAL], UNDISTURBED).astype(np.uint8)


def _clearcuts(is_down: Mask, has_canopy: Mask, is_forest: Mask, pixel_m: float) -> Mask:
    """Return the clearcuts. ``is_down`` marks the pixels that lost over half of their height."""
    span = odd_pixels(CLEARING_SPAN_M, pixel_m)
    share_down = local_mean(is_down, has_canopy, span)
    is_core = is_forest & (share_down >= MIN_CLEARED_SHARE)
    if not is_core.any():
        return is_core
    nearby_share_down = local_mean(is_down, has_canopy, odd_pixels(EDGE_SPAN_M, pixel_m))
    # In a gap of the earlier canopy, the wider square decides.
    is_cleared = np.where(np.isnan(nearby_share_down), share_down, nearby_share_down) >= 0.5
    is_cleared &= is_forest & ndimage.maximum_filter(is_core, span)
    return _tidied(is_cleared, pixel_m) & is_forest


def _partial_cuts(
    tops: FollowedTops, is_forest: Mask, is_clearcut: Mask, min_share: float, pixel_m: float
) -> Mask:
    """Return the partial cuts within the forest that was not cleared."""
    is_beside_clearcut = ndimage.maximum_filter(is_clearcut, odd_pixels(EDGE_SPAN_M, pixel_m))
    is_counted = ~is_beside_clearcut[tops.row, tops.column]
    span = odd_pixels(THINNING_SPAN_M, pixel_m)
    gone, total = (
        _smoothed(tops.as_raster(values * is_counted, is_forest.shape), span)
        for values in (tops.lost_weight, tops.weight)
    )
    is_cut = _tidied(is_forest & (gone > min_share * total + 1e-3), pixel_m) & is_forest
    labels, count = ndimage.label(is_cut)
    # By chance, each top that vanished or appeared could as well have done the opposite.
    label, lost = labels[tops.row, tops.column], (tops.lost_weight * is_counted).astype(float)
    losses, variances = (np.bincount(label, values, count + 1) for values in (lost, lost**2))
    return is_cut & (losses > MIN_LOSS_SDS * np.sqrt(variances))[labels]


def _smoothed(values: Raster, span: int) -> Raster:
    """Return a mean whose weights fall evenly to zero at ``span`` pixels from the middle."""
    return ndimage.uniform_filter(ndimage.uniform_filter(values, span), span)


def _closed(mask: Mask, span: int) -> Mask:
    """Return a mask with its gaps filled, up to a width of ``span`` pixels."""
    return ndimage.minimum_filter(ndimage.maximum_filter(mask, span), span)


def _tidied(mask: Mask, pixel_m: float) -> Mask:
    """Return a mask without the patches and the holes that are smaller than ``MIN_AREA_M2``."""

    def large_patches(pixels: Mask) -> Mask:
        labels, _ = ndimage.label(pixels)
        return pixels & (np.bincount(labels.ravel()) * pixel_m**2 >= MIN_AREA_M2)[labels]

    return ~large_patches(~large_patches(mask))


def odd_pixels(span_m: float, pixel_m: float) -> int:
    """Return the odd number of pixels that is nearest to a length."""
    return 2 * int(span_m / pixel_m / 2) + 1
