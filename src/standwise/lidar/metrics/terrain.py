"""The plane that best fits the ground under each unit's returns."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from standwise.lidar.metrics.samples import Floats, unit_sums

# Rounding alone tilts the plane of level ground by less than this.
LEVEL_GRADIENT = 1e-6


@dataclass(frozen=True)
class Planes:
    """ground = elevation + rise_east * x + rise_north * y, about each unit's centre."""

    elevation: Floats
    rise_east: Floats
    rise_north: Floats

    @property
    def gradient(self) -> Floats:
        return np.hypot(self.rise_east, self.rise_north)

    @property
    def slope(self) -> Floats:
        return np.degrees(np.arctan(self.gradient))

    @property
    def aspect(self) -> Floats:
        downhill = np.degrees(np.arctan2(-self.rise_east, -self.rise_north)) % 360
        return np.where(self.gradient > LEVEL_GRADIENT, downhill % 360, np.nan)

    @property
    def northness(self) -> Floats:
        return -self.rise_north / np.hypot(1, self.gradient)

    @property
    def eastness(self) -> Floats:
        return -self.rise_east / np.hypot(1, self.gradient)


def fit_planes(x: NDArray, y: NDArray, ground: NDArray, starts: NDArray[np.int64]) -> Planes:
    """Least squares. Returns along one line give their mean elevation and no slope."""
    counts = np.diff(starts)

    def average(values: NDArray) -> Floats:
        return unit_sums(values, starts) / counts

    mean_x, mean_y, mean_ground = average(x), average(y), average(ground)
    east, north = x - np.repeat(mean_x, counts), y - np.repeat(mean_y, counts)
    up = ground - np.repeat(mean_ground, counts)
    xx, xy, yy = average(east * east), average(east * north), average(north * north)
    xz, yz = average(east * up), average(north * up)
    determinant = xx * yy - xy**2
    determinant[~(determinant > 1e-4 * (xx + yy) ** 2)] = np.nan
    rise_east, rise_north = (xz * yy - yz * xy) / determinant, (yz * xx - xz * xy) / determinant
    to_centre = np.nan_to_num(rise_east * mean_x + rise_north * mean_y)
    return Planes(mean_ground - to_centre, rise_east, rise_north)
