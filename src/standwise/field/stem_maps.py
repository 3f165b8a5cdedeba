"""How well the canopy drawn from a plot's stems matches the lidar's, at every shift.

Rasters are square, with rows running north and the plot's recorded centre on the corner that the
four middle pixels share. Only the pattern counts: a correlation is blind to the canopy's height and
to the amount of timber, and no measured height is used.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from scipy import fft, ndimage

from standwise.field.crown_cover import crown_radius_m, usual_height_m

PIXEL_M = 0.5
"""That of the lidar's canopy surface."""
RIM_M = 1.0
DETAIL_M, TREND_M = 0.4, 4.0
"""Finer detail is branches, and a wider trend is the stand; between them lie the crowns."""
LEAST_OVERLAP = 0.5

Raster = NDArray[np.float64]


@dataclass(frozen=True)
class StemMap:
    """A plot's live stems, and the ground that they were mapped on, in metres from its centre."""

    east_m: Raster
    north_m: Raster
    crown_m: Raster
    height_m: Raster
    mapped: shapely.Geometry

    @classmethod
    def of(cls, stems: pd.DataFrame, outline_m: shapely.Geometry) -> "StemMap":
        """Crews may map only an inner circle, so the map ends just beyond its farthest stem."""
        east, north, dbh = stems["east_m"], stems["north_m"], stems["dbh_cm"]
        reached = shapely.Point(0, 0).buffer(np.hypot(east, north).max() + RIM_M)
        east, north, crown, height = np.array(
            [east, north, crown_radius_m(dbh), usual_height_m(dbh)]
        )
        return cls(east, north, crown, height, outline_m & reached)

    def turned(self, degrees: float) -> "StemMap":
        """With this much added to every azimuth."""
        place = (self.east_m + 1j * self.north_m) * np.exp(-1j * np.radians(degrees))
        return replace(self, east_m=place.real, north_m=place.imag)

    def canopy(self) -> Raster:
        """Each crown as a paraboloid as tall as its tree; missing beyond the mapped ground."""
        axis = pixel_centres(2 * int(np.abs(self.mapped.bounds).max() / PIXEL_M + 1))
        canopy = np.zeros((len(axis), len(axis)))
        stems = zip(self.east_m, self.north_m, self.crown_m, self.height_m, strict=True)
        for east, north, crown, height in stems:
            rows = slice(*axis.searchsorted([north - crown, north + crown]))
            columns = slice(*axis.searchsorted([east - crown, east + crown]))
            out = ((axis[rows, None] - north) ** 2 + (axis[columns] - east) ** 2) / crown**2
            top = height * (1 - out)
            np.maximum(canopy[rows, columns], top, out=canopy[rows, columns])
        return np.where(shapely.contains_xy(self.mapped, axis, axis[:, None]), canopy, np.nan)


def pixel_centres(pixels: int) -> Raster:
    """Metres from the middle of so many pixels."""
    return (np.arange(pixels) - (pixels - 1) / 2) * PIXEL_M


def crown_relief(surface: Raster) -> Raster:
    """A canopy surface at the scale of crowns, missing where it is."""
    known = np.isfinite(surface)
    both = np.stack([np.where(known, surface, 0.0), known])
    fine, coarse = (
        ndimage.gaussian_filter(both, scale / PIXEL_M, mode="constant", truncate=2.5, axes=(1, 2))
        for scale in (DETAIL_M, TREND_M)
    )
    relief = np.full(surface.shape, np.nan)
    relief[known] = fine[0][known] / fine[1][known] - coarse[0][known] / coarse[1][known]
    return relief


def match(stems: StemMap, relief: Raster, steps: int) -> Raster:
    """The correlation at each shift of up to ``steps`` pixels, in standard deviations of chance.

    Each is Pearson's over the pixels known in both (Padfield 2012), with Fisher's transform. Its
    variance by chance is the sum of the products of the two autocorrelations, over the number of
    pixels (Bartlett 1935). It is missing where the lidar holds too little of the plot.
    """
    drawn = crown_relief(stems.canopy())
    side = len(drawn) + 2 * steps
    wide = np.pad(relief, max(side - len(relief), 0) // 2, constant_values=np.nan)
    start = (len(wide) - side) // 2
    scanned = wide[start : start + side, start : start + side]
    shape = (fft.next_fast_len(side, real=True),) * 2
    ours, theirs = (fft.rfft2(_powers(raster), shape) for raster in (drawn, scanned))
    products = ours[[0, 1, 0, 2, 0, 1]].conj() * theirs[[0, 0, 1, 0, 2, 1]]
    count, a, b, aa, bb, ab = fft.irfft2(products, shape)[:, : 2 * steps + 1, : 2 * steps + 1]
    enough = count > LEAST_OVERLAP * np.isfinite(drawn).sum()
    count = count.clip(min=1)
    spread = (aa - a**2 / count) * (bb - b**2 / count)
    enough &= spread > 1e-6 * count**2
    if not enough.any():
        return np.full(count.shape, np.nan)
    correlation = (ab - a * b / count) / np.sqrt(np.where(enough, spread, np.nan))
    own, other = (fft.irfft2(abs(spectra[1]) ** 2, shape) for spectra in (ours, theirs))
    pixels_per_sample = (own * other).sum() / (own[0, 0] * other[0, 0])
    samples = (count / pixels_per_sample - 3).clip(min=0)
    return np.arctanh(correlation.clip(-0.99, 0.99)) * np.sqrt(samples)


def _powers(raster: Raster) -> Raster:
    values = np.nan_to_num(raster)
    return np.stack([np.isfinite(raster), values, values**2])
