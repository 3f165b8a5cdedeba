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
from standwise.lidar.change.registration import local_mean
from standwise.lidar.change.tops import FollowedTops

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
    weight = tops.height_m * (tops.is_standing & is_partial[tops.row, tops.column])
    rises, heights = (
        local_mean(
            tops.as_raster(weight * values, earlier.shape),
            is_partial,
            odd_pixels(THINNING_SPAN_M, pixel_m),
        )
        for values in (tops.rise_m, tops.height_m)
    )
    # Where no top stands, the filter leaves only rounding errors.
    relative_rise = np.where(heights > 1e-2, rises / heights.clip(1e-2), 0)
    return np.where(is_partial, earlier * (1 + relative_rise), later).astype(np.float32)


def bulk(heights: Raster, pixel_m: float, of_envelope: bool) -> Raster:
    """Return each pixel's bulk, which is zero where there is no data.

    The envelope is for flights that see differently deep into the crowns.
    """
    known = np.nan_to_num(heights)
    if of_envelope:
        known = ndimage.maximum_filter(known, odd_pixels(ENVELOPE_M, pixel_m)) * ~np.isnan(heights)
    return known**2
