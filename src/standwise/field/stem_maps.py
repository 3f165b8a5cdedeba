"""Matching a plot's stem map to the lidar's canopy, by masked normalised cross-correlation.

A canopy is drawn from the mapped stems, and correlated with the lidar's at every shift. Only the
pattern of the crowns counts. A correlation is blind to the canopy's height and to the amount of
timber, and no measured height is used.

Rasters are square, with rows running north. The plot's recorded centre is the corner that the four
middle pixels share.

A *stem map* is the positions of a plot's trees about its centre. A *shift* is a trial move of that
centre, and *relief* is a canopy surface with only the crowns left in it.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy  # It loads a subpackage on first use.
import shapely
from numpy.typing import NDArray

from standwise.field.crown_cover import crown_radius_m, usual_height_m

PIXEL_M = 0.5
"""The pixel size, which is also that of the lidar's canopy surface."""
RIM_M = 1.0
"""The mapped ground is taken to reach this far beyond the farthest stem."""
DETAIL_M, TREND_M = 0.4, 4.0
"""Crowns lie between these two scales. Finer detail is branches, and wider trends are stands."""
MIN_OVERLAP = 0.5
"""A shift is scored only if the lidar covers more than this share of the mapped ground."""

Raster = NDArray[np.float64]
"""A square array of pixels. The same type serves for a value of each stem."""
FILTER_REACH_SDS = 2.5
"""The Gaussian filters are cut off at this many standard deviations."""
MAX_CORRELATION = 0.99
"""Fisher's transform is infinite at 1, so correlations are cut to this."""


@dataclass(frozen=True)
class StemMap:
    """A plot's live stems, and the ground that they were mapped on, in metres from its centre."""

    east_m: Raster
    north_m: Raster
    crown_m: Raster
    """The radius of each crown."""
    height_m: Raster
    mapped: shapely.Geometry

    @classmethod
    def of(cls, stems: pd.DataFrame, outline_m: shapely.Geometry) -> "StemMap":
        """Return the stem map of a plot's trees, given its outline in metres from its centre.

        Crews may map only an inner circle, so the map ends just beyond its farthest stem.
        """
        east, north, dbh = stems["east_m"], stems["north_m"], stems["dbh_cm"]
        reached = shapely.Point(0, 0).buffer(np.hypot(east, north).max() + RIM_M)
        east, north, crown, height = np.array(
            [east, north, crown_radius_m(dbh), usual_height_m(dbh)]
        )
        return cls(east, north, crown, height, outline_m & reached)

    def turned(self, degrees: float) -> "StemMap":
        """Return the stem map with this many degrees added to every azimuth."""
        east_m, north_m = turned(self.east_m, self.north_m, degrees)
        return replace(self, east_m=east_m, north_m=north_m)

    def canopy(self) -> Raster:
        """Return a raster of canopy height, with each crown as a paraboloid as tall as its tree.

        Pixels beyond the mapped ground are NaN.
        """
        axis = pixel_centres(2 * int(np.abs(self.mapped.bounds).max() / PIXEL_M + 1))
        canopy = np.zeros((len(axis), len(axis)))
        stems = zip(self.east_m, self.north_m, self.crown_m, self.height_m, strict=True)
        for east, north, crown, height in stems:
            rows = slice(*axis.searchsorted([north - crown, north + crown]))
            columns = slice(*axis.searchsorted([east - crown, east + crown]))
            squared_distance = (axis[rows, None] - north) ** 2 + (axis[columns] - east) ** 2
            top = height * (1 - squared_distance / crown**2)
            np.maximum(canopy[rows, columns], top, out=canopy[rows, columns])
        return np.where(shapely.contains_xy(self.mapped, axis, axis[:, None]), canopy, np.nan)


def turned(east_m: Raster, north_m: Raster, degrees: float) -> tuple[Raster, Raster]:
    """Return positions about a centre with this many degrees added to every azimuth."""
    place = (east_m + 1j * north_m) * np.exp(-1j * np.radians(degrees))
    return place.real, place.imag


def pixel_centres(pixels: int) -> Raster:
    """Return the centres of a row of pixels, in metres from the middle of the row."""
    return (np.arange(pixels) - (pixels - 1) / 2) * PIXEL_M


def crown_relief(surface: Raster) -> Raster:
    """Return a canopy surface filtered to the scale of crowns, by a difference of Gaussians.

    Missing pixels stay missing, and do not affect their neighbours.
    """
    is_known = np.isfinite(surface)
    heights_and_weights = np.stack([np.where(is_known, surface, 0.0), is_known])

    def smooth(scale_m: float) -> Raster:
        heights, weights = scipy.ndimage.gaussian_filter(
            heights_and_weights,
            scale_m / PIXEL_M,
            mode="constant",
            truncate=FILTER_REACH_SDS,
            axes=(1, 2),
        )
        return heights[is_known] / weights[is_known]

    relief = np.full(surface.shape, np.nan)
    relief[is_known] = smooth(DETAIL_M) - smooth(TREND_M)
    return relief


def match(stems: StemMap, relief: Raster, steps: int) -> Raster:
    """Return a z-score of how well a stem map matches the lidar's ``relief``, at every shift.

    The result has ``2 * steps + 1`` rows and columns, with no shift in the middle. Each score is
    Pearson's correlation over the pixels known in both rasters (Padfield 2012), after Fisher's
    transform and divided by its standard deviation under chance. It is NaN where the lidar covers
    too little of the plot.
    """
    drawn = crown_relief(stems.canopy())
    side = len(drawn) + 2 * steps
    scanned = _centred_square(relief, side)
    shape = (scipy.fft.next_fast_len(side, real=True),) * 2
    drawn_spectra = scipy.fft.rfft2(_powers(drawn), shape)
    scanned_spectra = scipy.fft.rfft2(_powers(scanned), shape)

    # A correlation needs six sums over the overlap, of the drawn values x and the scanned values y.
    # Each is the cross-correlation of a power of x with a power of y, which FFTs give at once.
    powers_of_x, powers_of_y = [0, 1, 0, 2, 0, 1], [0, 0, 1, 0, 2, 1]
    products = drawn_spectra[powers_of_x].conj() * scanned_spectra[powers_of_y]
    sums = scipy.fft.irfft2(products, shape)[:, : 2 * steps + 1, : 2 * steps + 1]
    count, sum_x, sum_y, sum_xx, sum_yy, sum_xy = sums
    is_scored = count > MIN_OVERLAP * np.isfinite(drawn).sum()
    count = count.clip(min=1)
    spread = (sum_xx - sum_x**2 / count) * (sum_yy - sum_y**2 / count)
    is_scored &= spread > 1e-6 * count**2  # A flat surface has no correlation.
    if not is_scored.any():
        return np.full(count.shape, np.nan)
    correlation = (sum_xy - sum_x * sum_y / count) / np.sqrt(np.where(is_scored, spread, np.nan))

    # Neighbouring pixels are alike, so it takes several to make one independent sample. Their
    # number is the sum of the products of the two autocorrelations (Bartlett 1935).
    # Index 1 of a stack of spectra is the first power, which is the raster itself.
    autocovariance_x = scipy.fft.irfft2(abs(drawn_spectra[1]) ** 2, shape)
    autocovariance_y = scipy.fft.irfft2(abs(scanned_spectra[1]) ** 2, shape)
    at_no_lag = autocovariance_x[0, 0] * autocovariance_y[0, 0]
    pixels_per_sample = (autocovariance_x * autocovariance_y).sum() / at_no_lag
    # Fisher's transform of a correlation among n samples has a variance of 1 / (n - 3).
    precision = (count / pixels_per_sample - 3).clip(min=0)
    return np.arctanh(correlation.clip(-MAX_CORRELATION, MAX_CORRELATION)) * np.sqrt(precision)


def _centred_square(raster: Raster, side: int) -> Raster:
    """Return the middle ``side`` rows and columns of a raster, padded with NaN if it is smaller."""
    padded = np.pad(raster, max(side - len(raster), 0) // 2, constant_values=np.nan)
    start = (len(padded) - side) // 2
    return padded[start : start + side, start : start + side]


def _powers(raster: Raster) -> Raster:
    """Return a stack of the raster to the powers 0, 1 and 2, with 0 in its missing pixels."""
    values = np.nan_to_num(raster)
    return np.stack([np.isfinite(raster), values, values**2])
