"""The ground from terrain rasters, corrected or replaced where the cloud shows them to be wrong.

Rasters are judged in the fixed squares of the classification, so tiling cannot change the result.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import GROUND, PATCH, SQUARE, SQUARE_MARGIN, Box, TerrainModel, TerrainSample
from standwise.lidar.classify.classifier import GroundClassifier
from standwise.lidar.classify.mesh import SPAN
from standwise.lidar.classify.square import DENSIFIED, ON_GROUND, SquareGround
from standwise.lidar.ground import HALF, NO_GROUND, Terrain, ground_under
from standwise.lidar.grouping import pooled
from standwise.lidar.raster_check import (
    AGREES,
    FAR_OFF,
    Verdict,
    believable_ground,
    cells_of,
    may_be_canopy_top,
)

LEAST_WEIGHT = 0.2
"""The share of a point's four pixels that must have data: at a raster's corner it is a quarter."""
LEAST_GROUND_SHARE, LEAST_SURE_SHARE = 0.8, 0.25
"""With less of a square classified as ground, only that beyond doubt counts; with less of that,
it may all be canopy."""
UNCHECKED, SOUND, SHIFTED, REPLACED, LOST = range(5)
OUTCOMES = ("unchecked", "sound", "shifted", "replaced", "lost")


@dataclass(frozen=True)
class RasterLevels:
    """The ground under some points, and how each came by it."""

    ground: NDArray[np.int32]
    raster: NDArray[np.int64]
    """The number of the raster with most weight, or -1 if none has data."""
    outcome: NDArray[np.int64]
    offset: NDArray[np.float64]


class RasterGround:
    """Terrain under the points of a frame. ``own_ground`` makes the cloud's, if it is needed."""

    def __init__(
        self,
        model: TerrainModel,
        frame: Box,
        found: GroundClassifier,
        own_ground: Callable[[], Terrain],
    ) -> None:
        self._model, self._frame, self._found = model, frame, found
        self._own_ground = cache(own_ground)
        self._verdicts: dict[int, dict[int, Verdict]] = {}

    def under(self, x: NDArray[np.int32], y: NDArray[np.int32]) -> NDArray[np.int32]:
        return self.levels(x, y).ground

    def levels(self, x: NDArray[np.int32], y: NDArray[np.int32]) -> RasterLevels:
        total, weight, filled, greatest, offset = np.zeros((5, len(x)))
        raster, outcome = np.full(len(x), -1), np.full(len(x), UNCHECKED)
        is_doubted, is_far_off = np.zeros((2, len(x)), np.bool_)
        for sample in self._model.sample(self._frame, x, y):
            for verdict, own, cells in self._verdicts_at(sample, x, y):
                chosen, share = sample.points[own], sample.weight[own]
                shift = verdict.offset[cells]
                # Each raster is corrected before they blend along their common edge.
                total[chosen] += sample.total[own] + share * shift
                weight[chosen] += share
                filled[chosen] += sample.filled[own]
                is_doubted[chosen] |= verdict.is_doubted[cells] & (share > 0)
                is_far_off[chosen] |= verdict.is_far_off[cells] & (share > 0)
                share = share + sample.filled[own]
                leads = share > greatest[chosen]
                chosen = chosen[leads]
                greatest[chosen], offset[chosen] = share[leads], shift[leads]
                raster[chosen], outcome[chosen] = sample.raster, verdict.is_checked
        outcome[offset != 0] = SHIFTED
        has_data = weight >= LEAST_WEIGHT
        level = np.floor(total / np.maximum(weight, LEAST_WEIGHT) + HALF)
        ground = np.where(has_data, level, NO_GROUND).astype(np.int32)
        is_filled = ~has_data & (weight + filled >= LEAST_WEIGHT)
        raster[~has_data & ~is_filled] = -1
        if len(doubted := np.flatnonzero(is_filled | (is_doubted & has_data))):
            own = self._own_ground()(x[doubted], y[doubted])
            differs = abs(own.astype(np.int64) - ground[doubted]) > AGREES
            is_wrong = np.where(own == NO_GROUND, (is_far_off | is_filled)[doubted], differs)
            wrong, own = doubted[is_wrong], own[is_wrong]
            ground[wrong], outcome[wrong] = own, np.where(own == NO_GROUND, LOST, REPLACED)
        return RasterLevels(ground, raster, outcome, offset)

    def remarks(self, x: NDArray, y: NDArray, levels: RasterLevels) -> Iterator[tuple[str, tuple]]:
        """Group the points by outcome, raster, offset in ticks, and column and row of square."""
        for key, chosen, _, _ in self._found.by_square(x, y):
            left, top, _, _ = self._found.window(key).padded(-SQUARE_MARGIN)
            while len(chosen):
                outcome, raster, offset = (
                    values[chosen] for values in (levels.outcome, levels.raster, levels.offset)
                )
                is_alike = (outcome == outcome[0]) & (raster == raster[0]) & (offset == offset[0])
                alike, chosen = chosen[is_alike], chosen[~is_alike]
                if raster[0] >= 0:
                    name = f"terrain {OUTCOMES[outcome[0]]} {raster[0]}"
                    if outcome[0] >= SHIFTED:
                        name += f" {offset[0]:.0f} {left // SQUARE} {top // SQUARE}"
                    yield name, (x[alike], y[alike])

    def _verdicts_at(
        self, sample: TerrainSample, x: NDArray, y: NDArray
    ) -> Iterator[tuple[Verdict, NDArray, tuple[NDArray, NDArray]]]:
        """Yield each square's verdict, which of the sample's points are there, and their cells."""
        for key, chosen, east, south in self._found.by_square(x[sample.points], y[sample.points]):
            if key not in self._verdicts:
                self._verdicts[key] = self._judge(key)
            verdict = self._verdicts[key].get(sample.raster)
            yield verdict or _no_verdict(), chosen, cells_of(east, south)

    def _judge(self, key: int) -> dict[int, Verdict]:
        """Judge each raster in a square. Delivered ground can confirm one without classifying."""
        lowest, kind = self._found.lowest_around(key)
        verdicts = {}
        for sample in self._model.sample(self._found.window(key), lowest[:, 0], lowest[:, 1]):
            is_whole = sample.weight > 0.99
            chosen = sample.points[is_whole]
            points, is_delivered = lowest[chosen], kind[chosen] & GROUND > 0
            rise = points[:, 2] - sample.total[is_whole] / sample.weight[is_whole]
            verdict = Verdict.of(points, rise, is_delivered)
            is_remote = ~_near_delivered(points, is_delivered) & _in_densified(points)
            if not verdict.is_sound or is_remote.any():
                is_ground = self._ground_among(key, points, rise, is_delivered)
                verdict = Verdict.of(points, rise, is_ground)
            verdicts[sample.raster] = verdict
        return verdicts

    def _ground_among(
        self, key: int, points: NDArray, rise: NDArray, is_delivered: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        """Return which of the lowest returns are ground, by their class or else as classified."""
        square, (x, y, z) = self._found.square(key), np.ascontiguousarray(points.T)
        level, is_inside = ground_under(square.surface, x, y), _in_densified(points)
        height = np.where((level != NO_GROUND) & is_inside, z - level, np.nan)
        is_sure = _surely_ground(square, points) & (not may_be_canopy_top(rise, height))
        is_found = is_sure & (abs(height) <= ON_GROUND) & ~_near_delivered(points, is_delivered)
        is_ground = is_found | (is_delivered & is_inside & ~(is_sure & (height > FAR_OFF)))
        return believable_ground(points, rise, is_ground, height)


def _no_verdict() -> Verdict:
    return Verdict.of(np.empty((0, 3), np.int32), np.empty(0), np.empty(0, np.bool_))


def _surely_ground(square: SquareGround, points: NDArray) -> NDArray[np.bool_]:
    """Return the points under which the classified ground is sure enough to overrule a raster."""
    patches, is_inside = (points[:, 1] // PATCH, points[:, 0] // PATCH), _in_densified(points)
    for doubted, least_share in (
        (square.is_canopy, LEAST_GROUND_SHARE),
        (square.may_be_canopy, LEAST_SURE_SHARE),
    ):
        is_sure = is_inside & ~doubted[patches]
        if is_sure.sum() >= least_share * is_inside.sum():
            return is_sure
    return np.zeros(len(points), np.bool_)


def _in_densified(points: NDArray) -> NDArray[np.bool_]:
    return DENSIFIED.holds(points[:, 0], points[:, 1])


def _near_delivered(points: NDArray, is_delivered: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return which points have delivered ground in their patch or in one beside it."""
    row, column = points[:, 1] // PATCH, points[:, 0] // PATCH
    has_ground = np.zeros((SPAN // PATCH,) * 2, np.bool_)
    has_ground[row[is_delivered], column[is_delivered]] = True
    return pooled(has_ground, 1)[row, column] > 0
