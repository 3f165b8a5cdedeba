"""Keep one first return in each small pixel, as a record of the canopy for comparing flights.

The highest return of a pixel rises with the number of pulses. A single pulse does not, so two such
records can later be thinned to the very same density (see ``lidar.change.pairing``).

Lengths are ticks of 0.1 mm, counted east and south from the corner of the scene's frame.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.cloud import RETURN_NUMBER, TICKS, Box
from standwise.grid import Grid
from standwise.lidar.scene import Scene

NO_PULSE = np.iinfo(np.int16).min
_TICKS_PER_CM = TICKS // 100
_MAX_HEIGHT = np.iinfo(np.int16).max * _TICKS_PER_CM


def pulse_heights_cm(scene: Scene, pixels: Grid) -> NDArray[np.int16]:
    """Return the height of the first return nearest to each pixel's centre, or ``NO_PULSE``."""
    heights_cm = np.full(pixels.shape, NO_PULSE, np.int16)
    box, columns = Box.of_grid(pixels).seen_from(scene.frame), scene.columns
    _keep_nearest(
        columns["x"],
        columns["y"],
        columns["height"],
        columns["kind"],
        box.left,
        box.top,
        round(pixels.cell_m * TICKS),
        min(scene.ceiling, _MAX_HEIGHT),
        heights_cm,
    )
    return heights_cm


@njit(cache=True, nogil=True)
def _keep_nearest(
    x: NDArray,
    y: NDArray,
    height: NDArray,
    kind: NDArray,
    left: int,
    top: int,
    side: int,
    max_height: int,
    heights_cm: NDArray,
) -> None:
    """Fill ``heights_cm``. The higher of two equally near returns is kept, whatever their order."""
    rows, columns = heights_cm.shape
    nearest = np.full((rows, columns), side * side, np.int32)
    for index in range(len(x)):
        # Lidar without return numbers has zeros, and every return of it then counts as a first.
        if kind[index] & RETURN_NUMBER > 1 or abs(height[index]) > max_height:
            continue
        row, down = divmod(y[index] - top, side)
        column, across = divmod(x[index] - left, side)
        if not (0 <= row < rows and 0 <= column < columns):
            continue
        squared = (down - side // 2) ** 2 + (across - side // 2) ** 2
        height_cm = (height[index] + _TICKS_PER_CM // 2) // _TICKS_PER_CM
        is_tied = squared == nearest[row, column]
        if squared < nearest[row, column] or (is_tied and height_cm > heights_cm[row, column]):
            nearest[row, column], heights_cm[row, column] = squared, height_cm
