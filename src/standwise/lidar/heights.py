"""The returns of one survey, without their noise and with their heights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import (
    GROUND_REACH,
    OPEN,
    PATCH,
    STRAY_REACH,
    TICKS,
    Box,
    HeightRule,
)
from standwise.lidar.classify.classifier import GroundClassifier
from standwise.lidar.delaunay import triangulate
from standwise.lidar.ground import NO_GROUND, Terrain, ground_under
from standwise.lidar.grouping import kept_within
from standwise.lidar.merged_cloud import MergedCloud, Piece
from standwise.lidar.outliers import find_isolated, find_pits
from standwise.lidar.planes import RAISED, on_raised_planes
from standwise.lidar.quality_checks import doubted_patches, is_off_zero
from standwise.lidar.raster_ground import RasterGround

FAR_BELOW, HIGH_ABOVE = -3 * TICKS, 6 * TICKS
HEIGHTS_OFF = TICKS // 2
"""How far from zero the ground may be in normalised files."""
SAMPLED = 16
DELIVERED, LACKING, WRONG = range(3)

Places = tuple[NDArray[np.int32], NDArray[np.int32]]
Remark = tuple[str, Places]
"""What befell some returns, and where they are, to be counted for the notes."""


class Heights:
    """``returns`` are those in the box, with ``height``, and ``ground`` unless Z is a height."""

    def __init__(
        self, parts: Sequence[Piece], stack: MergedCloud, frame: Box, box: Box, rule: HeightRule
    ) -> None:
        self.remarks: list[Remark] = []
        self.found = GroundClassifier(parts, stack.sources, frame, box, rule.ground != "classify")
        self._rasters: RasterGround | None = None
        shape, box = (frame.bottom - frame.top, frame.right - frame.left), box.seen_from(frame)
        cleaner = _Cleaner(stack, shape, np.ones(len(stack.columns["x"]), np.bool_), self.remarks)
        cleaner.drop("copies", stack.copies(box.padded(STRAY_REACH)))
        self.terrain: Terrain | None = None
        state = np.full([side // PATCH for side in shape], DELIVERED, np.uint8)
        if not isinstance(rule.ground, str):
            # The rasters may or may not need the cloud's ground, so finding it must drop nothing.
            spare = _Cleaner(stack, shape, cleaner.kept.copy(), [])
            own_ground = partial(_own_ground, spare, box, self.found)
            self._rasters = RasterGround(rule.ground, frame, self.found, own_ground)
            self.terrain = self._rasters.under
        elif rule.ground == "classify":
            self.terrain, state[:] = self.found.under, LACKING
        else:
            ground, doubts = cleaner.sound_ground()
            if rule.normalise:
                state = doubts if rule.ground == "auto" else state
                delivered = _delivered(ground, box, max(shape))
                self.terrain = partial(_mixed, delivered, self.found.under, state)
        counted = cleaner.kept.copy()  # isolated returns are dropped only within the box
        cleaner.drop_isolated(box, self.terrain)
        chosen = kept_within(stack.columns, cleaner.kept, box)
        self.returns = stack.take(chosen)
        self._measure(state)
        height = self.returns.columns["height"]
        is_raised = (height > RAISED) & (height < -NO_GROUND // 2)
        if len(roofs := on_raised_planes(stack.columns, counted, chosen, is_raised, shape)):
            height[roofs] = 0
            x, y = (self.returns.columns[axis][roofs] for axis in "xy")
            self.remarks.append(("roofs", (x, y)))
        if not rule.normalise:
            self._check_zero(rule)

    def _measure(self, state: NDArray) -> None:
        columns = self.returns.columns
        x, y, z = (columns[axis] for axis in "xyz")
        is_open = columns["kind"] & OPEN > 0
        if self.terrain is None:
            columns["height"] = np.where(is_open, 0, z)
            return
        if self._rasters:
            levels = self._rasters.levels(x, y)
            ground = levels.ground
            self.remarks += self._rasters.remarks(x, y, levels)
        else:
            ground = self.terrain(x, y)
        if self.found.was_used and not self._rasters:
            own = state[y // PATCH, x // PATCH]
            found, on_roof = np.flatnonzero(own != DELIVERED), np.zeros(len(x), np.bool_)
            on_roof[found], ledge = self.found.raised_surfaces(x[found], y[found], z[found])
            on_roof &= ~is_open
            is_open |= on_roof
            is_lifted = (ground[found] != NO_GROUND) & ~is_open[found] & (ledge > ground[found])
            ground[found[is_lifted]] = ledge[is_lifted]
            has_ground = (ground != NO_GROUND) | is_open
            for name, chosen in (
                ("classified", (own == LACKING) & has_ground),
                ("reclassified", (own == WRONG) & has_ground),
                ("unclassifiable", (own != DELIVERED) & ~has_ground),
                ("roofs", on_roof),
            ):
                self.remarks.append((name, (x[chosen], y[chosen])))
        roofs = np.flatnonzero(is_open)
        ground[roofs] = np.where(ground[roofs] == NO_GROUND, z[roofs], ground[roofs])
        columns["ground"], columns["height"] = ground, z - ground
        columns["height"][roofs] = 0

    def _check_zero(self, rule: HeightRule) -> None:
        """Remark, file by file, whether the ground of given heights is at zero."""
        found = None if rule.ground == "delivered" else self.found.under
        for index, source in enumerate(self.returns.sources):
            columns = self.returns.file(index)
            verdict = "off_zero" if is_off_zero(columns, HEIGHTS_OFF, found) else "on_zero"
            places = columns["x"][::SAMPLED], columns["y"][::SAMPLED]
            self.remarks.append((f"{verdict} {source.fingerprint}", places))


@dataclass(frozen=True)
class _Cleaner:
    stack: MergedCloud
    shape: tuple[int, int]
    kept: NDArray[np.bool_]
    remarks: list[Remark]

    def drop(self, name: str, chosen: NDArray[np.int64]) -> None:
        chosen = chosen[self.kept[chosen]]
        self.kept[chosen] = False
        self.remarks.append(
            (name, (self.stack.columns["x"][chosen], self.stack.columns["y"][chosen]))
        )

    def sound_ground(self) -> tuple[MergedCloud, NDArray[np.uint8]]:
        """The ground less its strays, and by patch whether it is wrong or lacking."""
        ground = self.stack.ground
        is_wrong, is_lacking = doubted_patches(self.stack.columns, ground, self.shape)
        x, y, z = (self.stack.columns[axis][ground] for axis in "xyz")
        # Under a wrong ground, the pits are the true one.
        is_judged = ~is_wrong[y // PATCH, x // PATCH]
        is_pit, is_spike = (find_pits(x, y, sign * z, self.shape) & is_judged for sign in (1, -1))
        self.drop("low_strays", ground[is_pit])
        doubts = np.select([is_wrong, is_lacking], [WRONG, LACKING], DELIVERED).astype(np.uint8)
        return self.stack.take(ground[~is_pit & ~is_spike]), doubts

    def drop_isolated(self, box: Box, terrain: Terrain | None) -> None:
        x, y, z = (self.stack.columns[axis] for axis in "xyz")
        isolated, is_aloft = find_isolated(self.stack.columns, self.kept, self.shape)
        inside = box.holds(x[isolated], y[isolated])
        isolated, is_aloft = isolated[inside], is_aloft[inside]
        heights = z[isolated] - (terrain(x[isolated], y[isolated]) if terrain else 0)
        self.drop("high_strays", isolated[is_aloft & (heights > HIGH_ABOVE)])
        self.drop("low_strays", isolated[heights < FAR_BELOW])


def _delivered(ground: MergedCloud, box: Box, span: int) -> Terrain:
    # An exact copy merges with its original in the triangulation. One that another file has
    # rounded differently would stand beside it, and change the triangles around.
    chosen = box.padded(GROUND_REACH).holds(ground.columns["x"], ground.columns["y"])
    if any(max(ground.sources[0].tolerance(other)) > 1 for other in ground.sources[1:]):
        chosen[ground.copies()] = False
    x, y, z = (ground.columns[axis][chosen] for axis in "xyz")
    return partial(ground_under, triangulate(x, y, z, span))


def _mixed(
    delivered: Terrain, found: Terrain, state: NDArray, x: NDArray, y: NDArray
) -> NDArray[np.int32]:
    """Where no ground is found, that of the neighbours serves as far as it reaches."""
    ground = delivered(x, y)
    # The patches on the rim of a frame are beyond the box, and judged on too little.
    if state[2:-2, 2:-2].any():
        own = state[y // PATCH, x // PATCH]
        ground[own == WRONG] = NO_GROUND
        doubted = np.flatnonzero(own)
        level = found(x[doubted], y[doubted])
        ground[doubted] = np.where(level == NO_GROUND, ground[doubted], level)
    return ground


def _own_ground(cleaner: _Cleaner, box: Box, found: GroundClassifier) -> Terrain:
    """Return the delivered ground, or the classified one where that is lacking or wrong."""
    ground, state = cleaner.sound_ground()
    return partial(_mixed, _delivered(ground, box, max(cleaner.shape)), found.under, state)
