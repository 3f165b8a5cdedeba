"""Lidar returns grouped by unit. A unit is a plot or a cell, and both get the same metrics."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Returns:
    """The lidar returns of some units, in arrays that hold one unit after another.

    The optional arrays are filled only when a metric needs them.

    Parameters
    ----------
    starts
        The returns of unit ``i`` are ``starts[i]:starts[i + 1]`` of each array, in any order.
    area_m2
        The scanned area of each unit.
    height
        The height of each return above the ground, in metres.
    first
        Whether each return is the first of its pulse.
    intensity
        The intensity of each return.
    x, y
        The metres east and north from the unit's centre to each return.
    ground
        The elevation of the ground under each return, in metres.

    Examples
    --------
    >>> heights = np.array([0.0, 12.5, 18.0], np.float32)
    >>> Returns(starts=np.array([0, 2, 3]), area_m2=np.array([400.0, 400.0]), height=heights).units
    2
    """

    starts: NDArray[np.int64]
    area_m2: NDArray[np.float64]
    height: NDArray[np.float32]
    first: NDArray[np.bool_] | None = None
    intensity: NDArray[np.uint16] | None = None
    x: NDArray[np.float32] | None = None
    y: NDArray[np.float32] | None = None
    ground: NDArray[np.float32] | None = None

    @property
    def units(self) -> int:
        """The number of units."""
        return len(self.starts) - 1
