"""Everything known about one box: its returns, once each, with the ground under them."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import (
    PATCH,
    REACH,
    RETURN_NUMBER,
    STRAY_REACH,
    TICKS,
    Box,
    Columns,
    HeightRule,
)
from standwise.lidar.acquisitions import split_seasons
from standwise.lidar.coverage import PIXEL, Coverage, find_coverage
from standwise.lidar.flights import split_flights
from standwise.lidar.ground import NO_GROUND, Terrain
from standwise.lidar.grouping import taken
from standwise.lidar.heights import Heights, Places, Remark
from standwise.lidar.merged_cloud import MergedCloud, Piece
from standwise.lidar.surveys import Precedence, split_surveys
from standwise.returns import Returns

NEAR_GROUND = 2 * TICKS


@dataclass(frozen=True)
class Scene:
    """The returns in a box. Coordinates count from the corner of ``frame``, which surrounds it."""

    frame: Box
    columns: Columns
    """As in a cloud, and ``height``; also ``ground`` unless Z was already a height."""
    remarks: list[Remark]
    coverage: Coverage
    terrain: Terrain | None
    ceiling: int

    def screen(
        self, unit_of: Callable[[NDArray, NDArray], NDArray], units: int
    ) -> tuple[NDArray[np.int32], NDArray, Counter[str]]:
        """The unit of each return, or -1 if it is unusable; the number without ground by unit."""
        keys = unit_of(self.columns["x"], self.columns["y"])
        tally = Counter(seen=int(np.count_nonzero(keys >= 0)))
        for name, places in self.remarks:
            if count := int(np.count_nonzero(unit_of(*places) >= 0)):
                tally[name] += count
        # A return without ground has a height far beyond any ceiling.
        odd = np.flatnonzero(self.columns["height"] > self.ceiling)
        odd = odd[keys[odd] >= 0]
        if self.terrain is None:
            groundless = odd[:0]
            tally["low"] = int(np.count_nonzero((self.columns["z"] <= NEAR_GROUND) & (keys >= 0)))
        else:
            groundless = odd[self.columns["ground"][odd] == NO_GROUND]
        tally.update(groundless=len(groundless), high=len(odd) - len(groundless))
        by_unit = np.bincount(keys[groundless], minlength=units)
        keys[odd] = -1
        return keys, by_unit, tally

    def returns(
        self,
        order: NDArray[np.int64],
        starts: NDArray[np.int64],
        area_m2: NDArray[np.float64],
        centres: tuple[NDArray, NDArray],
        fields: Collection[str],
    ) -> Returns:
        """The returns in this order as units, whose centres are in the frame's ticks."""
        found: Columns = {}
        if "first" in fields:
            found["first"] = taken(self.columns["kind"], order) & RETURN_NUMBER == 1
        if "intensity" in fields:
            found["intensity"] = self.columns.get("intensity", np.empty(0, "u2")).take(order)
        if "ground" in fields and self.terrain is not None:
            found["ground"] = metres(taken(self.columns["ground"], order))
        for axis, centre, sign in zip("xy", centres, (1, -1), strict=True):
            if axis in fields:
                middle = np.repeat(centre.astype(np.int32), np.diff(starts))
                found[axis] = metres(sign * (taken(self.columns[axis], order) - middle))
        return Returns(starts, area_m2, metres(taken(self.columns["height"], order)), **found)


def metres(ticks: NDArray[np.int32]) -> NDArray[np.float32]:
    return np.divide(ticks, np.float32(TICKS), dtype=np.float32)


def build_scene(parts: Sequence[Piece], box: Box, rule: HeightRule) -> Scene:
    """``parts`` must hold every return within reach of the box, and of its squares' margins."""
    parts, frame = split_seasons(parts), box.padded(REACH).snapped(PATCH)

    def of_survey(stack: MergedCloud) -> tuple[Scene, MergedCloud]:
        x, y = stack.columns["x"], stack.columns["y"]
        coverage = find_coverage(x, y, frame.right - frame.left, frame.bottom - frame.top)
        heights = Heights(parts, stack, frame, box, rule)
        ceiling = round(min(rule.ceiling_m, 1e4) * TICKS)
        scene = Scene(
            frame, heights.returns.columns, heights.remarks, coverage, heights.terrain, ceiling
        )
        return scene, heights.returns

    stack = MergedCloud.gather(parts, frame)
    rulings: list[Precedence] = []
    if flights := split_flights(parts, stack, box.padded(STRAY_REACH).seen_from(frame)):
        parts, rulings = flights
        stack = MergedCloud.gather(parts, frame)
    surveys, rulings = split_surveys(stack, not rule.normalise, rulings)
    if len(surveys) == 1:
        return of_survey(stack)[0]
    del stack
    stacks = (
        MergedCloud.gather([part for part in parts if part[0] in files], frame) for files in surveys
    )
    scene, _ = of_survey(next(stacks))
    for stack in stacks:
        scene = _filled_in(scene, *of_survey(stack), rulings)
    return scene


def _filled_in(scene: Scene, older: Scene, files: MergedCloud, rulings: list[Precedence]) -> Scene:
    """The scene, with the older survey's returns where it has not looked."""
    left = older.coverage.beyond(scene.coverage)

    def is_left(x: NDArray, y: NDArray) -> NDArray[np.bool_]:
        return left[y // PIXEL, x // PIXEL]

    def only(places: Places, wanted: bool) -> Places:
        chosen = is_left(*places) == wanted
        return places[0][chosen], places[1][chosen]

    def terrain(x: NDArray, y: NDArray) -> NDArray[np.int32]:
        assert scene.terrain and older.terrain
        return np.where(is_left(x, y), older.terrain(x, y), scene.terrain(x, y))

    remarks = [*scene.remarks, *((name, only(places, True)) for name, places in older.remarks)]
    for index, source in enumerate(files.sources):
        lost = [ruling for ruling in rulings if ruling.left == source]
        lost += [ruling for ruling in rulings if {ruling.left, ruling.taken} & set(files.sources)]
        name = f"superseded {lost[0].reason} {source.fingerprint} {lost[0].taken.fingerprint}"
        remarks.append((name, only((files.file(index)["x"], files.file(index)["y"]), False)))
    chosen = is_left(older.columns["x"], older.columns["y"])
    columns = {
        name: np.concatenate([values, older.columns[name][chosen]])
        for name, values in scene.columns.items()
        if name in older.columns
    }
    coverage = Coverage(
        scene.coverage.occupied | (older.coverage.occupied & left),
        scene.coverage.scanned | older.coverage.scanned,
    )
    return Scene(scene.frame, columns, remarks, coverage, scene.terrain and terrain, scene.ceiling)
