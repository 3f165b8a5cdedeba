"""Check a terrain raster against the lidar's own ground, in one square of the map.

The evidence is the lowest return of each square metre, and its *residual*: its height above the
raster. The square is checked in cells of 4 m. A raster that is off by a constant gets an offset.
Where it is wrong in any other way, the lidar's ground takes its place.

Points are rows of x, y and z. Their coordinates are ticks from the corner of the square's margin.

A tick is 0.1 mm. A *square* is one of the fixed 100 m squares in which the ground is classified,
and its margin is 80 m wide.

A cell's *error* is how far its residual is from its offset. A return is *buried* if it lies more
than ``GROSS_ERROR`` under the raster after the offset is added.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter, minimum_filter
from scipy.spatial import KDTree

from standwise.cloud import PATCH, SQUARE, SQUARE_MARGIN, TICKS
from standwise.lidar.classify.mesh import WINDOW_SIDE, lowest_points
from standwise.lidar.grouping import window_sum

CELL = 4 * TICKS
"""Each cell of this side has one result, and gives at most one ground return as evidence."""
RIM_CELLS = 2
"""Where the result changes, the true border may lie this many cells away."""
FIRST_CELL, CELLS_PER_SIDE = SQUARE_MARGIN // CELL - RIM_CELLS, SQUARE // CELL + 2 * RIM_CELLS
"""The cells that are checked are those of the square and of a rim around it."""
NEIGHBOURS = 9
"""A place's residual is the median over this many of the nearest ground returns."""
MIN_GROUND_POINTS = 5
"""Fewer ground returns than this can neither check a raster nor show an offset."""
AGREEMENT = TICKS // 4
"""Two elevations agree if they differ by no more than this."""
MAX_ERROR = TICKS
"""A raster that is further off than this, after its offset, is wrong."""
GROSS_ERROR = 2 * TICKS
"""A raster that is further off than this is not used even where the lidar has no ground."""
OFFSET_TOLERANCE = 15 * TICKS // 100
"""Residuals within this distance of an offset count as having that offset."""
MIN_OFFSET_SHARE = 0.1
"""An offset applies only if about this share of the ground has it."""
MAX_BURIED_SHARE, MAX_BURIED_COUNT = 0.12, 10
"""Noise may put this share of the square metres around a cell under the terrain, or this many."""

UNDERGROWTH_HEIGHT_FACTOR = 3
"""Supposed ground is undergrowth if its height above the raster is less than this many times that
of the nearest undergrowth that was seen."""
UNDERGROWTH_REACH = 3 * PATCH
"""Undergrowth that was seen is evidence only within this distance."""

MAX_SHARE_OVER_CANOPY_TOP = 0.02
"""A surface with more than this share of the returns well above it is not the top of a canopy."""

BURIED_RADIUS_CELLS = 2
"""Returns under the terrain are counted over this many cells on each side of a cell."""


@dataclass(frozen=True)
class RasterCheck:
    """How to use one raster in one square. Each array has a value for each checked cell."""

    offset: NDArray[np.float64]
    """The ticks to add to the raster."""
    is_suspect: NDArray[np.bool_]
    """Here the lidar's ground is used wherever it differs from the corrected raster."""
    is_unusable: NDArray[np.bool_]
    """Here the raster is not used, even where the lidar has no ground."""
    is_checked: bool
    """Whether there was enough ground to check the raster."""

    @classmethod
    def of(cls, points: NDArray, residuals: NDArray, is_ground: NDArray[np.bool_]) -> Self:
        """Check a raster by the lowest return of each square metre, and its residual."""
        ground, ground_residuals = points[is_ground], residuals[is_ground]
        lowest = lowest_points(ground, CELL)
        is_checked = len(lowest) >= MIN_GROUND_POINTS
        shape = (CELLS_PER_SIDE, CELLS_PER_SIDE)
        offset, error, spread = np.zeros((3, *shape))
        if is_checked:
            # Each cell's own residual is the median at the ground returns nearest to it.
            local, spread = _local_medians(
                ground[lowest], ground_residuals[lowest], _cell_centres()
            )
            local, spread = local.reshape(shape), spread.reshape(shape)
            # The offsets that the raster may have are found from the whole square.
            typical = _median_point_per_cell(ground, ground_residuals)
            smoothed, _ = _local_medians(
                ground[typical], ground_residuals[typical], places=ground[typical, :2]
            )
            # Each cell takes the candidate offset that is nearest to its own residual.
            candidates = _candidate_offsets(smoothed)
            nearest_candidate = abs(local[..., np.newaxis] - candidates).argmin(axis=-1)
            offset = candidates[nearest_candidate]
            error = abs(local - offset)
        # Half the error is enough if the ground returns agree on it closely, which shrubs do not.
        is_wrong = (error > MAX_ERROR) | ((error > MAX_ERROR / 2) & (spread < OFFSET_TOLERANCE / 2))
        is_buried = _buried_cells(points, residuals, offset)
        # The cells near a wrong cell, or near a change of offset, are suspect too.
        window = 2 * RIM_CELLS + 1
        is_offset_border = maximum_filter(offset, window) != minimum_filter(offset, window)
        return cls(
            offset=offset,
            is_suspect=maximum_filter(is_wrong | is_buried, window) | is_offset_border,
            is_unusable=(error > GROSS_ERROR) | is_buried,
            is_checked=is_checked,
        )

    @classmethod
    def unchecked(cls) -> Self:
        """Return the result for a square without evidence, where the raster is used as it is."""
        return cls.of(np.empty((0, 3), np.int32), np.empty(0), np.empty(0, np.bool_))

    @property
    def has_passed(self) -> bool:
        """Whether the raster was checked, and needs no correction anywhere in the square."""
        return self.is_checked and not self.is_suspect.any() and not self.offset.any()


def cells_of(x: NDArray, y: NDArray) -> tuple[NDArray, NDArray]:
    """Return the row and column of each point in the arrays of a ``RasterCheck``."""
    return y // CELL - FIRST_CELL, x // CELL - FIRST_CELL


def correct_for_undergrowth(
    points: NDArray, residuals: NDArray, is_ground: NDArray[np.bool_], height: NDArray
) -> NDArray[np.bool_]:
    """Return ``is_ground``, corrected where undergrowth over a sound raster was taken for ground.

    ``height`` is above the classified ground, or NaN. Under dense vegetation, the few pulses that
    reach the ground look like low noise. But noise does not lie on the raster, so if most returns
    beneath the classified ground do, they are the true ground.
    """
    is_beneath = (height < -AGREEMENT) & ~is_ground
    is_missed = is_beneath & (abs(residuals) <= AGREEMENT)
    most_lie_on_raster = 2 * is_missed.sum() > is_beneath.sum()
    if not most_lie_on_raster:
        return is_ground
    distance, nearest = KDTree(points[is_missed, :2]).query(points[:, :2])
    undergrowth_height = -height[is_missed][nearest]
    # Ground far higher than that undergrowth is kept, as this part of the raster may be wrong.
    is_undergrowth = (residuals > AGREEMENT) & (
        residuals < UNDERGROWTH_HEIGHT_FACTOR * undergrowth_height
    )
    is_undergrowth &= distance < UNDERGROWTH_REACH
    return (is_ground & ~is_undergrowth) | is_missed


def may_be_canopy_top(residuals: NDArray, height: NDArray) -> bool:
    """Return whether a surface with next to nothing over it rises unevenly above the raster.

    The canopy of a photogrammetric cloud does that, and can pass for ground. ``height`` is above
    the classified ground, or NaN.
    """
    is_above = (residuals > GROSS_ERROR) & ~np.isnan(height)
    if not is_above.any():
        return False
    vegetated_share = np.mean(height[is_above] > GROSS_ERROR)
    if vegetated_share > MAX_SHARE_OVER_CANOPY_TOP:
        return False
    unevenness = np.median(abs(residuals[is_above] - np.median(residuals[is_above])))
    return bool(unevenness > OFFSET_TOLERANCE)


def _median_point_per_cell(points: NDArray, residuals: NDArray) -> NDArray[np.int64]:
    """Return the point with the median residual in each cell. The lowest would bias an offset."""
    cell = points[:, 1] // CELL * (WINDOW_SIDE // CELL) + points[:, 0] // CELL
    # Sort by cell and then by residual, and take the middle of each cell's run.
    order = np.lexsort((residuals, cell))
    _, starts, counts = np.unique(cell[order], return_index=True, return_counts=True)
    return order[starts + (counts - 1) // 2]


def _cell_centres() -> NDArray[np.int64]:
    """Return a row of x and y for the centre of each checked cell."""
    row, column = np.indices((CELLS_PER_SIDE, CELLS_PER_SIDE)).reshape(2, -1) + FIRST_CELL
    return np.column_stack([column, row]) * CELL + CELL // 2


def _local_medians(ground: NDArray, residuals: NDArray, places: NDArray) -> tuple[NDArray, NDArray]:
    """Return the median residual of the ground nearest each place, and its median deviation."""
    _, nearest = KDTree(ground[:, :2]).query(places, min(NEIGHBOURS, len(residuals)))
    nearby = residuals[nearest]
    median = np.median(nearby, axis=1)
    return median, np.median(abs(nearby - median[:, np.newaxis]), axis=1)


def _candidate_offsets(residuals: NDArray) -> NDArray[np.float64]:
    """Return the offsets that parts of the raster may have: zero, one constant, or both.

    The constant is the mode of the residuals that disagree with the raster, in whole centimetres.

    For example:

    - Residuals that are all near 0 give [0], and the raster is not moved.
    - Residuals that are all near 0.6 m give [0.6 m], and the whole raster is moved.
    - If half are near 0 and half near 0.6 m, the result is [0, 0.6 m], and each cell chooses one.
    """
    disagreeing = np.sort(residuals[abs(residuals) > AGREEMENT])
    if len(disagreeing) < MIN_GROUND_POINTS:
        return np.zeros(1)
    # Find the interval, twice the tolerance wide, that holds the most disagreeing residuals.
    ends = np.searchsorted(disagreeing, disagreeing + 2 * OFFSET_TOLERANCE)
    start = int(np.argmax(ends - np.arange(len(disagreeing))))
    mode = np.median(disagreeing[start : ends[start]])
    has_offset = abs(residuals - mode) <= OFFSET_TOLERANCE
    offset = np.round(np.median(residuals[has_offset]), -2)  # A centimetre is 100 ticks.

    share, share_at_zero = has_offset.mean(), np.mean(abs(residuals) <= OFFSET_TOLERANCE)
    # The offset must explain at least half of the disagreement.
    is_common = share >= MIN_OFFSET_SHARE and 2 * has_offset.sum() >= len(disagreeing)
    # A small offset may be low vegetation, so it must then be commoner than no offset at all.
    is_distinct = abs(offset) > MAX_ERROR / 2 or share > share_at_zero
    if abs(offset) <= AGREEMENT or not is_common or not is_distinct:
        return np.zeros(1)
    # A mosaic may be shifted only in part, so zero stays a candidate if some ground agrees with the
    # raster, or if the offset is too large to be confused with zero.
    may_be_partial = share_at_zero > MIN_OFFSET_SHARE or abs(offset) > MAX_ERROR
    return np.array([0, offset] if may_be_partial else [offset])


def _buried_cells(points: NDArray, residuals: NDArray, offset: NDArray) -> NDArray[np.bool_]:
    """Return the cells where more returns lie far under the corrected raster than noise would."""
    row, column = cells_of(points[:, 0], points[:, 1])
    is_inside = (np.minimum(row, column) >= 0) & (np.maximum(row, column) < CELLS_PER_SIDE)
    cell = (row * CELLS_PER_SIDE + column)[is_inside]
    is_buried = residuals[is_inside] - offset.ravel()[cell] < -GROSS_ERROR
    total = np.bincount(cell, minlength=offset.size).reshape(offset.shape)
    buried = np.bincount(cell[is_buried], minlength=offset.size).reshape(offset.shape)
    limit = np.maximum(MAX_BURIED_SHARE * window_sum(total, BURIED_RADIUS_CELLS), MAX_BURIED_COUNT)
    return (window_sum(buried, BURIED_RADIUS_CELLS) > limit) & (buried > 0)
