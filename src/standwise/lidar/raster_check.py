"""Judging a terrain raster by the cloud's own ground, in one square of the map and its margin.

Coordinates are ticks from the corner of the margin, and points are rows of x, y and z.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter, minimum_filter
from scipy.spatial import KDTree

from standwise.cloud import PATCH, SQUARE, SQUARE_MARGIN, TICKS
from standwise.lidar.classify.mesh import SPAN
from standwise.lidar.classify.seeds import lowest_of
from standwise.lidar.grouping import pooled

CELL = 4 * TICKS
"""Each cell of this side has one verdict, and gives at most one ground return as evidence."""
RIM_CELLS = 2
"""Where the verdict changes, the true border may lie this many cells away."""
FIRST_JUDGED, SIDE = SQUARE_MARGIN // CELL - RIM_CELLS, SQUARE // CELL + 2 * RIM_CELLS
NEIGHBOURS, FEWEST_POINTS = 9, 5
AGREES, WRONG, FAR_OFF = TICKS // 4, TICKS, 2 * TICKS
SAME_OFFSET = 15 * TICKS // 100
MOST_BURIED, FEWEST_BURIED = 0.12, 10
"""The share of a patch's square metres that noise may put under the terrain, and a least count."""


@dataclass(frozen=True)
class Verdict:
    """What to do with one raster in the cells of one square. The arrays include a rim."""

    offset: NDArray[np.float64]
    """The ticks to add to the raster."""
    is_doubted: NDArray[np.bool_]
    """The cloud's ground serves wherever it differs from the corrected raster."""
    is_far_off: NDArray[np.bool_]
    """The raster cannot serve, even where the cloud has no ground."""
    is_checked: bool
    """Whether there was enough ground to judge by."""

    @classmethod
    def of(cls, lowest: NDArray, rise: NDArray, is_ground: NDArray[np.bool_]) -> Self:
        """Judge by the lowest return of each square metre, and its ``rise`` above the raster."""
        ground, rises = lowest[is_ground], rise[is_ground]
        floor, middle = lowest_of(ground, CELL), _middle_of_each_cell(ground, rises)
        offset, misfit, spread = np.zeros((3, SIDE, SIDE))
        if is_checked := len(floor) >= FEWEST_POINTS:
            level, spread = _local_rise(ground[floor], rises[floor], _cell_centres())
            level, spread = level.reshape(SIDE, SIDE), spread.reshape(SIDE, SIDE)
            usual, _ = _local_rise(ground[middle], rises[middle], ground[middle, :2])
            offsets = _constant_offsets(usual)
            offset = offsets[abs(level[..., np.newaxis] - offsets).argmin(axis=-1)]
            misfit = abs(level - offset)
        # A smaller misfit counts if the ground returns agree on it, which shrubs do not.
        is_wrong = (misfit > WRONG) | ((misfit > WRONG / 2) & (spread < SAME_OFFSET / 2))
        is_buried = _buried_cells(lowest, rise, offset)
        window = 2 * RIM_CELLS + 1
        is_border = maximum_filter(offset, window) != minimum_filter(offset, window)
        is_doubted = maximum_filter(is_wrong | is_buried, window) | is_border
        return cls(offset, is_doubted, (misfit > FAR_OFF) | is_buried, is_checked)

    @property
    def is_sound(self) -> bool:
        return self.is_checked and not self.is_doubted.any() and not self.offset.any()


def cells_of(x: NDArray, y: NDArray) -> tuple[NDArray, NDArray]:
    """Return the row and column of points in the arrays of a verdict."""
    return y // CELL - FIRST_JUDGED, x // CELL - FIRST_JUDGED


def believable_ground(
    lowest: NDArray, rise: NDArray, is_ground: NDArray[np.bool_], height: NDArray
) -> NDArray[np.bool_]:
    """Return the ground returns, less those that are really vegetation over a sound raster.

    ``height`` is above the cloud's ground, or NaN. Under dense vegetation the few pulses that
    reach the ground look like noise, but noise does not lie on the raster.
    """
    is_beneath = (height < -AGREES) & ~is_ground
    is_missed = is_beneath & (abs(rise) <= AGREES)
    if 2 * is_missed.sum() <= is_beneath.sum():
        return is_ground
    distance, nearest = KDTree(lowest[is_missed, :2]).query(lowest[:, :2])
    # What is far higher above the raster than that vegetation is, may be on another raster's part.
    is_vegetation = (rise > AGREES) & (rise < -3 * height[is_missed][nearest])
    return (is_ground & ~(is_vegetation & (distance < 3 * PATCH))) | is_missed


def may_be_canopy_top(rise: NDArray, height: NDArray) -> bool:
    """Return whether a surface with nothing over it rises unevenly above the raster.

    That is what the canopy of a photogrammetric cloud does, which can pass for ground.
    """
    is_above = (rise > FAR_OFF) & ~np.isnan(height)
    if not is_above.any() or np.mean(height[is_above] > FAR_OFF) > 0.02:
        return False
    return bool(np.median(abs(rise[is_above] - np.median(rise[is_above]))) > SAME_OFFSET)


def _middle_of_each_cell(points: NDArray, rise: NDArray) -> NDArray[np.int64]:
    """Return the point with the median rise in each cell. The lowest would bias an offset."""
    cell = points[:, 1] // CELL * (SPAN // CELL) + points[:, 0] // CELL
    order = np.lexsort((rise, cell))
    _, first, counts = np.unique(cell[order], return_index=True, return_counts=True)
    return order[first + (counts - 1) // 2]


def _cell_centres() -> NDArray[np.int64]:
    row, column = np.indices((SIDE, SIDE)).reshape(2, -1) + FIRST_JUDGED
    return np.column_stack([column, row]) * CELL + CELL // 2


def _local_rise(ground: NDArray, rises: NDArray, places: NDArray) -> tuple[NDArray, NDArray]:
    """Return the median rise of the ground returns nearest each place, and their deviation."""
    nearest = rises[KDTree(ground[:, :2]).query(places, min(NEIGHBOURS, len(rises)))[1]]
    level = np.median(nearest, axis=1)
    return level, np.median(abs(nearest - level[:, np.newaxis]), axis=1)


def _constant_offsets(levels: NDArray) -> NDArray[np.float64]:
    """Return the offsets, in whole centimetres, that parts of the raster have: 0, one, or both."""
    off = np.sort(levels[abs(levels) > AGREES])
    if len(off) < FEWEST_POINTS:
        return np.zeros(1)
    ends = np.searchsorted(off, off + 2 * SAME_OFFSET)
    start = int(np.argmax(ends - np.arange(len(off))))
    is_alike = abs(levels - np.median(off[start : ends[start]])) <= SAME_OFFSET
    offset = np.round(np.median(levels[is_alike]), -2)
    share, share_at_zero = is_alike.mean(), np.mean(abs(levels) <= SAME_OFFSET)
    is_distinct = abs(offset) > WRONG / 2 or share > share_at_zero
    if abs(offset) <= AGREES or share < 0.1 or 2 * is_alike.sum() < len(off) or not is_distinct:
        return np.zeros(1)
    return np.array([0, offset] if share_at_zero > 0.1 or abs(offset) > WRONG else [offset])


def _buried_cells(lowest: NDArray, rise: NDArray, offset: NDArray) -> NDArray[np.bool_]:
    """Return the cells in which more returns lie far under the corrected raster than noise does."""
    row, column = cells_of(lowest[:, 0], lowest[:, 1])
    inside = (np.minimum(row, column) >= 0) & (np.maximum(row, column) < SIDE)
    cell = (row * SIDE + column)[inside]
    is_under = rise[inside] - offset.ravel()[cell] < -FAR_OFF
    filled, under = (
        np.bincount(chosen, minlength=SIDE**2).reshape(SIDE, SIDE)
        for chosen in (cell, cell[is_under])
    )
    most = np.maximum(MOST_BURIED * pooled(filled, 2), FEWEST_BURIED)
    return (pooled(under, 2) > most) & (under > 0)
