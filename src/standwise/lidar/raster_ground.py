"""Take the ground from terrain rasters, and correct or replace it where the lidar shows it wrong.

``raster_check`` compares a raster with the lidar's ground. This module chooses the ground returns
for that check, and applies its results. Rasters are checked in the fixed squares that ``classify``
uses, so the tiling cannot change the result.

Lengths are ticks of 0.1 mm. A square has a side of 100 m, its *window* adds a margin, and a *patch*
is a square of 20 m. A raster is read by bilinear interpolation, and its *weight* at a point is the
sum of the weights of those of the four pixels that have data. *Delivered* ground is the files' own
ground class. A *residual* is a return's height above a raster.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import GROUND, PATCH, SQUARE, SQUARE_MARGIN, Box, TerrainModel, TerrainSample
from standwise.lidar.classify.canopy_check import ON_GROUND
from standwise.lidar.classify.classifier import GroundClassifier
from standwise.lidar.classify.mesh import WINDOW_SIDE
from standwise.lidar.classify.square import DENSIFIED_BOX, SquareGround
from standwise.lidar.ground import NO_GROUND, ROUNDING_HALF, Terrain, ground_under
from standwise.lidar.grouping import window_sum
from standwise.lidar.raster_check import (
    AGREEMENT,
    GROSS_ERROR,
    RasterCheck,
    cells_of,
    correct_for_undergrowth,
    may_be_canopy_top,
)

MIN_WEIGHT = 0.2
"""The bilinear weight of a point's four pixels that must have data. At a raster's corner it is a
quarter."""
FULL_WEIGHT = 0.99
"""A return is evidence about a raster only if that raster has more than this weight there."""
MIN_GROUND_SHARE = 0.8
"""If less of a square is classified as ground, only the part that is surely ground is trusted."""
MIN_SURE_GROUND_SHARE = 0.25
"""If less of a square is surely ground, it may all be canopy, and none of it is trusted."""

UNCHECKED, SOUND, SHIFTED, REPLACED, LOST = range(5)
"""The *outcome* at a point. The raster is used unchecked, used as checked, or moved by an offset;
or it is wrong, and the lidar's ground replaces it or the point is left without ground."""
OUTCOME_NAMES = ("unchecked", "sound", "shifted", "replaced", "lost")


@dataclass(frozen=True)
class RasterLevels:
    """The ground under some points, and where it came from. Each array has a value per point."""

    ground: NDArray[np.int32]
    raster: NDArray[np.int64]
    """The number of the raster with the most weight, or -1 if none has data."""
    outcome: NDArray[np.int64]
    offset: NDArray[np.float64]
    """The ticks that were added to that raster."""


class RasterGround:
    """The ground that terrain rasters give to the points of a frame.

    ``make_lidar_terrain`` returns the lidar's own terrain. It is called only if that is needed.
    It is None if the lidar shows no ground, and the rasters are then used unchecked.
    """

    def __init__(
        self,
        model: TerrainModel,
        frame: Box,
        classifier: GroundClassifier,
        make_lidar_terrain: Callable[[], Terrain] | None,
    ) -> None:
        self._model, self._frame, self._classifier = model, frame, classifier
        self._make_lidar_terrain = None if make_lidar_terrain is None else cache(make_lidar_terrain)
        self._checks: dict[int, dict[int, RasterCheck]] = {}  # by square, and then by raster

    def ground_under(self, x: NDArray[np.int32], y: NDArray[np.int32]) -> NDArray[np.int32]:
        """Return the ground's elevation under each point in ticks, or ``NO_GROUND``."""
        return self.levels(x, y).ground

    def levels(self, x: NDArray[np.int32], y: NDArray[np.int32]) -> RasterLevels:
        """Return the ground under each point, with its raster, outcome and offset."""
        levels, is_suspect, is_surely_wrong = self._blend_rasters(x, y)
        # Where the raster is suspect, the lidar's own ground replaces it if they differ.
        suspects = np.flatnonzero(is_suspect)
        if len(suspects):
            lidar_ground = np.full(len(suspects), NO_GROUND, np.int32)
            if self._make_lidar_terrain is not None:
                lidar_ground = self._make_lidar_terrain()(x[suspects], y[suspects])
            differs = abs(lidar_ground.astype(np.int64) - levels.ground[suspects]) > AGREEMENT
            # Where the lidar has no ground either, only a raster that is surely wrong is dropped.
            is_wrong = np.where(lidar_ground == NO_GROUND, is_surely_wrong[suspects], differs)
            wrong, replacement = suspects[is_wrong], lidar_ground[is_wrong]
            levels.ground[wrong] = replacement
            levels.outcome[wrong] = np.where(replacement == NO_GROUND, LOST, REPLACED)
        return levels

    def _blend_rasters(
        self, x: NDArray[np.int32], y: NDArray[np.int32]
    ) -> tuple[RasterLevels, NDArray[np.bool_], NDArray[np.bool_]]:
        """Return the rasters' blended ground, where it is suspect, and where it is surely wrong.

        A ``TerrainSample`` holds one raster's weighted elevations (``total``), and the weight of
        its pixels that are zeros in place of data (``filled``).

        Its ``points`` are the indices of the points that the raster reaches. Near a seam, a point
        may have a weight of 0.75 in one raster and 0.25 in another. Its ground is then the weighted
        mean of the two corrected elevations, and its raster, outcome and offset are those of the
        first.
        """
        weighted_sum, weight, zeros_weight, leading_weight, offset = np.zeros((5, len(x)))
        raster, outcome = np.full(len(x), -1), np.full(len(x), UNCHECKED)
        is_suspect, is_unusable = np.zeros((2, len(x)), np.bool_)
        for sample in self._model.sample(self._frame, x, y):
            for check, in_square, cells in self._checks_at(sample, x, y):
                points, sample_weight = sample.points[in_square], sample.weight[in_square]
                sample_offset = check.offset[cells]
                # Each raster is corrected before rasters blend along their common edge.
                weighted_sum[points] += sample.total[in_square] + sample_weight * sample_offset
                weight[points] += sample_weight
                zeros_weight[points] += sample.filled[in_square]
                is_suspect[points] |= check.is_suspect[cells] & (sample_weight > 0)
                is_unusable[points] |= check.is_unusable[cells] & (sample_weight > 0)
                # A point is reported under the raster that has the most weight there.
                whole_weight = sample_weight + sample.filled[in_square]
                leads = whole_weight > leading_weight[points]
                led = points[leads]
                leading_weight[led], offset[led] = whole_weight[leads], sample_offset[leads]
                raster[led] = sample.raster
                outcome[led] = SOUND if check.is_checked else UNCHECKED
        outcome[offset != 0] = SHIFTED
        has_data = weight >= MIN_WEIGHT
        level = np.floor(weighted_sum / np.maximum(weight, MIN_WEIGHT) + ROUNDING_HALF)
        ground = np.where(has_data, level, NO_GROUND).astype(np.int32)
        # Some rasters hold zeros in place of missing elevations.
        is_zero_filled = ~has_data & (weight + zeros_weight >= MIN_WEIGHT)
        raster[~has_data & ~is_zero_filled] = -1
        return (
            RasterLevels(ground, raster, outcome, offset),
            is_zero_filled | (is_suspect & has_data),
            is_zero_filled | is_unusable,
        )

    def events(self, x: NDArray, y: NDArray, levels: RasterLevels) -> Iterator[tuple[str, tuple]]:
        """Yield a name and the positions of each group of points that fared alike, for the notes.

        The name is ``terrain``, the outcome and the raster's number. If the raster was changed, the
        offset in ticks and the column and row of the square follow.

        For example, ``terrain shifted 0 6000 12 34`` says that raster 0 was raised by 0.6 m in the
        square at column 12 and row 34.
        """
        for square, remaining, _, _ in self._classifier.by_square(x, y):
            left, top, _, _ = self._classifier.window(square).padded(-SQUARE_MARGIN)
            while len(remaining):
                # Take out all the points that fared like the first of those that remain.
                first = remaining[0]
                outcome, raster = levels.outcome[first], levels.raster[first]
                offset = levels.offset[first]
                is_alike = (
                    (levels.outcome[remaining] == outcome)
                    & (levels.raster[remaining] == raster)
                    & (levels.offset[remaining] == offset)
                )
                alike, remaining = remaining[is_alike], remaining[~is_alike]
                if raster >= 0:
                    name = f"terrain {OUTCOME_NAMES[outcome]} {raster}"
                    if outcome in (SHIFTED, REPLACED, LOST):
                        name += f" {offset:.0f} {left // SQUARE} {top // SQUARE}"
                    yield name, (x[alike], y[alike])

    def _checks_at(
        self, sample: TerrainSample, x: NDArray, y: NDArray
    ) -> Iterator[tuple[RasterCheck, NDArray, tuple[NDArray, NDArray]]]:
        """Yield each square's check, the sample's points in that square, and their cells."""
        squares = self._classifier.by_square(x[sample.points], y[sample.points])
        for square, in_square, window_x, window_y in squares:
            if square not in self._checks:
                self._checks[square] = self._check_square(square)
            # A raster has no check if no lowest return of the window lies on it.
            check = self._checks[square].get(sample.raster) or RasterCheck.unchecked()
            yield check, in_square, cells_of(window_x, window_y)

    def _check_square(self, square: int) -> dict[int, RasterCheck]:
        """Check each raster in a square.

        If delivered ground covers the square and confirms a raster, nothing needs classifying.
        """
        if self._make_lidar_terrain is None:
            return {}
        lowest, kind = self._classifier.lowest_in_window(square)
        window = self._classifier.window(square)
        checks = {}
        for sample in self._model.sample(window, lowest[:, 0], lowest[:, 1]):
            is_covered = sample.weight > FULL_WEIGHT
            covered = sample.points[is_covered]
            points, is_delivered = lowest[covered], (kind[covered] & GROUND) > 0
            residuals = points[:, 2] - sample.total[is_covered] / sample.weight[is_covered]
            check = RasterCheck.of(points, residuals, is_delivered)
            lacks_delivered = ~_near_delivered(points, is_delivered) & _in_densified_box(points)
            if not check.has_passed or lacks_delivered.any():
                is_ground = self._ground_among(square, points, residuals, is_delivered)
                check = RasterCheck.of(points, residuals, is_ground)
            checks[sample.raster] = check
        return checks

    def _ground_among(
        self, square: int, points: NDArray, residuals: NDArray, is_delivered: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        """Return which of the lowest returns are ground, by their class or else as classified."""
        classified = self._classifier.square_ground(square)
        x, y, z = np.ascontiguousarray(points.T)
        level, is_inside = ground_under(classified.surface, x, y), _in_densified_box(points)
        height = np.where((level != NO_GROUND) & is_inside, z - level, np.nan)
        is_trusted = _is_trusted(classified, points) & (not may_be_canopy_top(residuals, height))
        is_classified = is_trusted & (abs(height) <= ON_GROUND)
        is_classified &= ~_near_delivered(points, is_delivered)
        # Delivered ground that lies far above trusted classified ground is not ground.
        is_refuted = is_trusted & (height > GROSS_ERROR)
        is_ground = is_classified | (is_delivered & is_inside & ~is_refuted)
        return correct_for_undergrowth(points, residuals, is_ground, height)


def _is_trusted(classified: SquareGround, points: NDArray) -> NDArray[np.bool_]:
    """Return whether the classified ground under each point is sure enough to overrule a raster.

    If most of the square is not canopy, all of that part is trusted. Failing that, the part that is
    surely ground is trusted, if there is enough of it.
    """
    patches = (points[:, 1] // PATCH, points[:, 0] // PATCH)
    is_inside = _in_densified_box(points)
    for is_excluded, min_share in (
        (classified.is_canopy, MIN_GROUND_SHARE),
        (classified.may_be_canopy, MIN_SURE_GROUND_SHARE),
    ):
        is_trusted = is_inside & ~is_excluded[patches]
        if is_trusted.sum() >= min_share * is_inside.sum():
            return is_trusted
    return np.zeros(len(points), np.bool_)


def _in_densified_box(points: NDArray) -> NDArray[np.bool_]:
    """Return whether each point is in the part of the window in which ground is classified."""
    return DENSIFIED_BOX.holds(points[:, 0], points[:, 1])


def _near_delivered(points: NDArray, is_delivered: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return whether each point has delivered ground in its patch or in one beside it."""
    row, column = points[:, 1] // PATCH, points[:, 0] // PATCH
    has_ground = np.zeros((WINDOW_SIDE // PATCH, WINDOW_SIDE // PATCH), np.bool_)
    has_ground[row[is_delivered], column[is_delivered]] = True
    return window_sum(has_ground, 1)[row, column] > 0
