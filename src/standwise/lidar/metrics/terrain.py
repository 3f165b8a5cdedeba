"""Terrain metrics, from the plane that best fits the ground under each unit (a plot or a cell)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from standwise.lidar.metrics.samples import Floats, unit_sums

# Rounding alone tilts the plane of level ground by less than this.
LEVEL_GRADIENT = 1e-6

MIN_SPREAD_RATIO = 1e-4
"""Returns lie nearly on one line if their variance across it is about this share of that along
it."""


@dataclass(frozen=True)
class Planes:
    """A ground plane for each unit: ground = elevation + rise_east * x + rise_north * y.

    x and y are metres east and north of the unit's centre.
    """

    elevation: Floats
    rise_east: Floats
    rise_north: Floats

    @property
    def gradient(self) -> Floats:
        """The rise per metre in the steepest direction."""
        return np.hypot(self.rise_east, self.rise_north)

    @property
    def slope(self) -> Floats:
        """The slope in degrees."""
        return np.degrees(np.arctan(self.gradient))

    @property
    def aspect(self) -> Floats:
        """The downhill direction in degrees clockwise from grid north, or NaN on level ground."""
        downhill = np.degrees(np.arctan2(-self.rise_east, -self.rise_north)) % 360
        # The second modulo is needed because a tiny negative angle rounds to exactly 360.
        return np.where(self.gradient > LEVEL_GRADIENT, downhill % 360, np.nan)

    @property
    def northness(self) -> Floats:
        """The product sin(slope) cos(aspect)."""
        return -self.rise_north / np.hypot(1, self.gradient)

    @property
    def eastness(self) -> Floats:
        """The product sin(slope) sin(aspect)."""
        return -self.rise_east / np.hypot(1, self.gradient)


def fit_planes(x: NDArray, y: NDArray, ground: NDArray, starts: NDArray[np.int64]) -> Planes:
    """Fit a plane to each unit's ground elevations by least squares.

    A unit whose returns lie along one line gets their mean elevation, and a slope of NaN.
    """
    counts = np.diff(starts)

    def average(values: NDArray) -> Floats:
        return unit_sums(values, starts) / counts

    mean_x, mean_y, mean_ground = average(x), average(y), average(ground)
    east, north = x - np.repeat(mean_x, counts), y - np.repeat(mean_y, counts)
    up = ground - np.repeat(mean_ground, counts)
    # Solve the two normal equations, whose terms are the covariances of x, y and the ground.
    xx, xy, yy = average(east * east), average(east * north), average(north * north)
    xz, yz = average(east * up), average(north * up)
    determinant = xx * yy - xy**2
    defines_plane = determinant > MIN_SPREAD_RATIO * (xx + yy) ** 2
    determinant[~defines_plane] = np.nan
    rise_east, rise_north = (xz * yy - yz * xy) / determinant, (yz * xx - xz * xy) / determinant
    # The plane passes through the returns' mean position, which may be off the unit's centre.
    rise_from_centre = np.nan_to_num(rise_east * mean_x + rise_north * mean_y)
    return Planes(mean_ground - rise_from_centre, rise_east, rise_north)
