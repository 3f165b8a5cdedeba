"""Find the pixels of an image that mean no data, although the file does not say so.

Such pixels are *gaps*, and the value that they hold is *fill*. The hard case is zero, which is fill
around a satellite scene but a true value in a map of a species' share. An *alpha* band says which
pixels are transparent.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import scipy  # It loads a subpackage on first use.
from numpy.typing import NDArray

if TYPE_CHECKING:
    from rasterio.windows import Window

SAMPLE_SIDE = 600
"""An image is judged on at most so many pixels along each side."""
MIN_DISTINCT_VALUES = 20
"""A band with fewer values may hold codes or steps, of which zero is one."""
MASK_VALUES = (1, 100, 255)
"""A band with only zero and one of these is a map of presence."""
MIN_CLEARANCE = 0.1
"""Zero lies far below the data if the lowest of them is above this share of their range."""
MIN_SHARE_AT_EDGE = 0.95
"""Zeros form a border only if this share of them are connected to the image's edge."""
MIN_SHARE_OPAQUE = 0.5
"""In a true alpha band, more than this share of the visible pixels are fully opaque."""


@dataclass(frozen=True)
class ImageGaps:
    """What marks the gaps of an image, besides its declared no-data value."""

    alpha_bands: tuple[int, ...] = ()
    zero_in_all_bands: bool = False
    """A pixel that is zero in every band is a gap."""
    zero_bands: tuple[int, ...] = ()
    """In these bands every zero is a gap, as in a stack of dates with a border each."""

    def with_zero_fill(self, raster: Any, bands: list[int], window: "Window | None" = None) -> Self:
        """Add the zeros of these bands of an open raster, if they are fill within the window."""
        stored = np.abs([sampled(raster, band, window) for band in bands])
        is_zero = stored == 0
        is_blank = is_zero.all(axis=0)
        # Sentinel-2 and Landsat fill with zero, and no pixel of theirs is black in every band.
        is_satellite = len(bands) > 2 and set(raster.dtypes) == {"uint16"}
        brightest = np.fmax.reduce(stored, axis=0)
        in_all_bands = is_satellite or _zero_is_fill(brightest, has_several_bands=len(bands) > 1)
        # A band has fill of its own if it has zeros where other bands have data.
        filled_bands = (
            band
            for band, values, zeros in zip(bands, stored, is_zero, strict=True)
            if (zeros & ~is_blank).any() and _zero_is_fill(values, has_several_bands=False)
        )
        return replace(self, zero_in_all_bands=in_all_bands, zero_bands=tuple(filled_bands))


def _zero_is_fill(values: NDArray, has_several_bands: bool) -> bool:
    """Return whether the zeros among a grid of magnitudes are fill rather than true zeros.

    Fill is a border around the data, or a value far below all the others. True zeros, as in a map
    of a species' share, lie anywhere, and other values come down to meet them.

    For example, zeros at the edge of a band whose other values run from 800 to 3,000 are fill.
    Zeros scattered among shares that run from 1 to 100 are true.
    """
    is_zero, data = values == 0, values[values > 0]
    if not len(data):  # Nothing but zeros is a blank picture, but may be a true map of one band.
        return has_several_bands and bool(is_zero.any())
    distinct_values = np.unique(data)
    if len(distinct_values) == 1 and distinct_values[0] in MASK_VALUES:
        return False
    patches, _ = scipy.ndimage.label(is_zero, np.ones((3, 3)))
    rim = np.concatenate([patches[0], patches[-1], patches[:, 0], patches[:, -1]])
    at_edge = is_zero & np.isin(patches, rim)
    # Quantiles stand in for the extremes, so that a few stray pixels do not decide.
    lowest, lowest_tenth, highest = np.quantile(data, [0.01, 0.1, 0.99])

    # The first sign of fill is that zero lies far below all other values.
    is_zero_far_below = lowest > MIN_CLEARANCE * (highest - lowest)
    if len(distinct_values) >= MIN_DISTINCT_VALUES and is_zero_far_below:
        return has_several_bands or bool(at_edge.any())

    # The second is that the zeros form a border, at which the data stop abruptly.
    corner_rows, corner_columns = [0, 0, -1, -1], [0, -1, 0, -1]
    holds_corner = is_zero[corner_rows, corner_columns].any()
    if not holds_corner or at_edge.sum() < MIN_SHARE_AT_EDGE * is_zero.sum():
        return False
    beside_border = values[scipy.ndimage.binary_dilation(at_edge) & (values > 0)]
    return bool(len(beside_border) and np.median(beside_border) >= lowest_tenth)


def is_alpha(raster: Any, band: int) -> bool:
    """Return whether a band that is labelled or named alpha holds opacity.

    GDAL gives that label to the last of four 8-bit bands unasked, so it is often near infrared.
    """
    name = (raster.descriptions[band - 1] or "").strip().casefold()
    if raster.colorinterp[band - 1].name != "alpha" and name != "alpha":
        return False
    values = sampled(raster, band)
    visible = values[values > 0]
    return not len(visible) or bool(np.mean(visible == visible.max()) > MIN_SHARE_OPAQUE)


def sampled(raster: Any, band: int, window: "Window | None" = None) -> NDArray[np.float64]:
    """Read evenly spaced pixels of a band as they are stored, with NaN for declared no data."""
    size = (window.height, window.width) if window else raster.shape
    values = raster.read(band, window=window, out_shape=tuple(np.minimum(size, SAMPLE_SIDE)))
    return np.where(values == raster.nodatavals[band - 1], np.nan, values.astype(float))
