"""Measure how much a canopy has grown, apart from what was cut.

The measure is the *bulk* of the canopy, which is its squared height summed over the pixels. It
rises as the crowns grow higher and wider, as the basal area of their trees does, and it falls where
a tree dies.

The metrics of a thinned canopy understate what was taken. So a partial cut is measured apart, by
its tops, and its growth is read from the tops that still stand.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from standwise.lidar.change.disturbances import THINNING_SPAN_M, odd_pixels
from standwise.lidar.change.pairing import Raster
from standwise.lidar.change.tops import MIN_TOP_M, FollowedTops

ENVELOPE_M = 5.0
"""The highest point in a square of this side depends far less on the sensor than one pixel does."""


def uncut_canopy(
    earlier: Raster,
    later: Raster,
    tops: FollowedTops,
    is_partial: NDArray[np.bool_],
    pixel_m: float,
) -> Raster:
    """Return the later canopy, with the earlier one in the partial cuts, grown as its tops grew."""
    if not is_partial.any():
        return later
    is_counted = tops.is_standing & is_partial[tops.row, tops.column]
    span = odd_pixels(THINNING_SPAN_M, pixel_m)
    rises_m, counts = (
        span**2 * ndimage.uniform_filter(tops.as_raster(values, earlier.shape), span)
        for values in (tops.rise_m * is_counted, is_counted)
    )
    rise_m = rises_m / counts.clip(1)
    # A whole crown rises as far as its top does, but the ground between the crowns does not.
    grown = earlier + rise_m * (earlier / MIN_TOP_M).clip(0, 1)
    return np.where(is_partial, grown, later).astype(np.float32)


def bulk(heights: Raster, pixel_m: float, of_envelope: bool) -> Raster:
    """Return each pixel's bulk, which is zero where there is no data.

    The envelope is for flights that see differently deep into the crowns.
    """
    known = np.nan_to_num(heights)
    if of_envelope:
        known = ndimage.maximum_filter(known, odd_pixels(ENVELOPE_M, pixel_m)) * ~np.isnan(heights)
    return known**2
