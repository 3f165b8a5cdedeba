"""Lidar returns grouped by unit. A unit is a plot or a cell, so both share one metric path."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Returns:
    """The returns of unit ``i`` are ``starts[i]:starts[i + 1]`` of each array, in any order.

    The optional fields are filled only when a metric asks for them.
    """

    starts: NDArray[np.int64]
    area_m2: NDArray[np.float64]
    """The scanned area of each unit."""
    height: NDArray[np.float32]
    """Metres above the ground."""
    first: NDArray[np.bool_] | None = None
    intensity: NDArray[np.uint16] | None = None
    x: NDArray[np.float32] | None = None
    """Metres east of the unit's centre."""
    y: NDArray[np.float32] | None = None
    """Metres north of the unit's centre."""
    ground: NDArray[np.float32] | None = None
    """Elevation of the ground under each return, in metres."""

    @property
    def units(self) -> int:
        return len(self.starts) - 1
