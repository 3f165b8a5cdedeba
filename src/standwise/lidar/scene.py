"""Everything known about one box: its returns, once each, with the ground under them."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import (
    GROUND,
    GROUND_REACH,
    OPEN,
    PATCH,
    REACH,
    RETURN_NUMBER,
    TICKS,
    Box,
    Columns,
)
from standwise.lidar.coverage import PIXEL, Coverage, find_coverage
from standwise.lidar.delaunay import triangulate
from standwise.lidar.ground import NO_GROUND, Terrain, ground_under
from standwise.lidar.stack import Part, Stack
from standwise.lidar.strays import find_isolated, find_pits
from standwise.lidar.surveys import Precedence, split_surveys
from standwise.returns import Returns

NEAR_GROUND = 2 * TICKS
FAR_BELOW = -3 * TICKS
HIGH_ABOVE = 6 * TICKS

Places = tuple[NDArray[np.int32], NDArray[np.int32]]


@dataclass(frozen=True)
class Scene:
    """The returns in a box. Coordinates count from the corner of ``frame``, which surrounds it."""

    frame: Box
    columns: Columns
    """As in a cloud, and ``height``; also ``ground`` unless Z was already a height."""
    remarks: list[tuple[str, Places]]
    """Returns to be counted for the notes, by what befell them."""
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
            on_ground = self.columns["z"][(self.columns["kind"] & GROUND > 0) & (keys >= 0)]
            tally["ground"] = len(on_ground)
            tally["low"] = int(np.count_nonzero((self.columns["z"] <= NEAR_GROUND) & (keys >= 0)))
            tally["raised_ground"] = int(np.count_nonzero(abs(on_ground) > NEAR_GROUND))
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
            found["first"] = self.columns["kind"].take(order) & RETURN_NUMBER == 1
        if "intensity" in fields:
            found["intensity"] = self.columns.get("intensity", np.empty(0, "u2")).take(order)
        if "ground" in fields and self.terrain is not None:
            found["ground"] = metres(self.columns["ground"].take(order))
        for axis, centre, sign in zip("xy", centres, (1, -1), strict=True):
            if axis in fields:
                middle = np.repeat(centre.astype(np.int32), np.diff(starts))
                found[axis] = metres(sign * (self.columns[axis].take(order) - middle))
        return Returns(starts, area_m2, metres(self.columns["height"].take(order)), **found)


def metres(ticks: NDArray[np.int32]) -> NDArray[np.float32]:
    return np.divide(ticks, np.float32(TICKS), dtype=np.float32)


def build_scene(parts: Sequence[Part], box: Box, normalise: bool, ceiling_m: float) -> Scene:
    """``parts`` must hold every return within reach of the box."""
    frame = box.padded(REACH).snapped(PATCH)
    ceiling = round(min(ceiling_m, 1e4) * TICKS)
    stack = Stack.gather(parts, frame)
    surveys, rulings = split_surveys(stack, not normalise)
    if len(surveys) == 1:
        return _one_survey(stack, frame, box, normalise, ceiling)[0]
    del stack
    scene = None
    for sources in surveys:
        stack = Stack.gather([part for part in parts if part[0] in sources], frame)
        older, files = _one_survey(stack, frame, box, normalise, ceiling)
        scene = older if scene is None else _filled_in(scene, older, files, rulings)
    assert scene is not None
    return scene


def _one_survey(
    stack: Stack, frame: Box, box: Box, normalise: bool, ceiling: int
) -> tuple[Scene, Stack]:
    """Also gives the scene's returns by file."""
    shape, box = (frame.bottom - frame.top, frame.right - frame.left), box.seen_from(frame)
    x, y, z = (stack.columns[axis] for axis in "xyz")
    coverage = find_coverage(x, y, shape[1], shape[0])
    kept, remarks = np.ones(len(x), np.bool_), []

    def drop(name: str, chosen: NDArray[np.int64]) -> None:
        chosen = chosen[kept[chosen]]
        kept[chosen] = False
        remarks.append((name, (x[chosen], y[chosen])))

    drop("copies", stack.copies())
    ground = stack.ground
    is_pit, is_spike = (
        find_pits(x[ground], y[ground], sign * z[ground], shape) for sign in (1, -1)
    )
    drop("low_strays", ground[is_pit])
    terrain = (
        _delivered(stack.take(ground[~is_pit & ~is_spike]), box, max(shape)) if normalise else None
    )
    isolated, is_aloft = find_isolated(stack.columns, kept, shape)
    inside = box.holds(x[isolated], y[isolated])
    isolated, is_aloft = isolated[inside], is_aloft[inside]
    heights = z[isolated] - (terrain(x[isolated], y[isolated]) if terrain else 0)
    drop("high_strays", isolated[is_aloft & (heights > HIGH_ABOVE)])
    drop("low_strays", isolated[heights < FAR_BELOW])
    files = stack.take(np.flatnonzero(kept & box.holds(x, y)))
    return Scene(
        frame, _with_heights(files.columns, terrain), remarks, coverage, terrain, ceiling
    ), files


def _delivered(ground: Stack, box: Box, span: int) -> Terrain:
    # An exact copy merges with its original in the triangulation. One that another file has
    # rounded differently would stand beside it, and change the triangles around.
    chosen = box.padded(GROUND_REACH).holds(ground.columns["x"], ground.columns["y"])
    if any(max(ground.sources[0].tolerance(other)) > 1 for other in ground.sources[1:]):
        chosen[ground.copies()] = False
    x, y, z = (ground.columns[axis][chosen] for axis in "xyz")
    return partial(ground_under, triangulate(x, y, z, span))


def _with_heights(columns: Columns, terrain: Terrain | None) -> Columns:
    z, roofs = columns["z"], np.flatnonzero(columns["kind"] >= OPEN)
    if terrain is None:
        z[roofs] = 0
        return columns | {"height": z}
    ground = terrain(columns["x"], columns["y"])
    ground[roofs] = np.where(ground[roofs] == NO_GROUND, z[roofs], ground[roofs])
    height = z - ground
    height[roofs] = 0
    return columns | {"ground": ground, "height": height}


def _filled_in(scene: Scene, older: Scene, files: Stack, rulings: list[Precedence]) -> Scene:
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
