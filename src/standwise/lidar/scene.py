"""Everything known about one box: its returns, once each, with the ground under them."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import (
    GROUND,
    PATCH,
    REACH,
    RETURN_NUMBER,
    TICKS,
    Box,
    Columns,
    Provenance,
    SortedCloud,
    low_bits,
)
from standwise.lidar.coverage import Coverage, find_coverage
from standwise.lidar.delaunay import Triangulation, triangulate
from standwise.lidar.duplicates import find_copies
from standwise.lidar.ground import NO_GROUND, ground_under
from standwise.returns import Returns

Part = tuple[Provenance, Callable[[], SortedCloud]]
"""A piece of a file, and how to open it. Pieces are opened one at a time, as there may be many."""

NEAR_GROUND = 2 * TICKS


@dataclass(frozen=True)
class Scene:
    """The returns in a box. Coordinates count from the corner of ``frame``, which surrounds it."""

    frame: Box
    columns: Columns
    """As in a cloud, and ``height``; also ``ground`` unless Z was already a height."""
    copies: NDArray[np.int64]
    coverage: Coverage
    surface: Triangulation | None
    ceiling: int

    def screen(self, keys: NDArray[np.int32], units: int) -> tuple[NDArray, Counter[str]]:
        """Set the unit of each unusable return to -1. Gives the number without ground by unit."""
        tally = Counter(copies=int(np.count_nonzero(keys[self.copies] >= 0)))
        keys[self.copies] = -1
        tally["seen"] = int(np.count_nonzero(keys >= 0))
        # A return without ground has a height far beyond any ceiling.
        odd = np.flatnonzero(self.columns["height"] > self.ceiling)
        odd = odd[keys[odd] >= 0]
        if self.surface is None:
            groundless = odd[:0]
            on_ground = self.columns["z"][(self.columns["kind"] >= GROUND) & (keys >= 0)]
            tally["ground"] = len(on_ground)
            tally["low"] = int(np.count_nonzero((self.columns["z"] <= NEAR_GROUND) & (keys >= 0)))
            tally["raised_ground"] = int(np.count_nonzero(abs(on_ground) > NEAR_GROUND))
        else:
            groundless = odd[self.columns["ground"][odd] == NO_GROUND]
        tally.update(groundless=len(groundless), high=len(odd) - len(groundless))
        by_unit = np.bincount(keys[groundless], minlength=units)
        keys[odd] = -1
        return by_unit, tally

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
        if "ground" in fields and self.surface is not None:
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
    left, top, right, bottom = box.padded(REACH - 1)
    frame = Box(
        *(edge // PATCH * PATCH for edge in (left, top, right + PATCH - 1, bottom + PATCH - 1))
    )
    width, height = frame.right - frame.left, frame.bottom - frame.top
    around, sources, starts = _gather(parts, frame)
    coverage = find_coverage(around["x"], around["y"], width, height)
    # A copy of a return in the box may have been rounded to just outside it.
    inside = np.flatnonzero(box.seen_from(frame).padded(TICKS).holds(around["x"], around["y"]))
    columns = {name: values.take(inside) for name, values in around.items()}
    surface = None
    if normalise:
        ground = _ground_within(around, sources, starts, box.seen_from(frame).padded(REACH + TICKS))
        del around
        surface = triangulate(ground["x"], ground["y"], ground["z"], max(width, height))
        columns["ground"] = ground_under(surface, columns["x"], columns["y"])
    columns["height"] = columns["z"] - columns["ground"] if normalise else columns["z"]
    copies = find_copies(columns, sources, np.searchsorted(inside, starts))
    return Scene(frame, columns, copies, coverage, surface, round(min(ceiling_m, 1e4) * TICKS))


def _ground_within(
    columns: Columns, sources: Sequence[Provenance], starts: NDArray[np.int64], box: Box
) -> Columns:
    chosen = np.flatnonzero(columns["kind"] >= GROUND)
    chosen = chosen[box.holds(columns["x"].take(chosen), columns["y"].take(chosen))]
    # An exact copy merges with its original in the triangulation. One that another file has
    # rounded differently would stand beside it, and change the triangles around.
    if any(max(sources[0].tolerance(other)) > 1 for other in sources[1:]):
        ground = {name: values.take(chosen) for name, values in columns.items()}
        chosen = np.delete(chosen, find_copies(ground, sources, np.searchsorted(chosen, starts)))
    return {axis: columns[axis].take(chosen) for axis in "xyz"}


def _gather(
    parts: Sequence[Part], frame: Box
) -> tuple[Columns, list[Provenance], NDArray[np.int64]]:
    """The returns in the frame, file after file, and where each file starts."""
    parts = sorted(parts, key=lambda part: part[0].rank)
    counts: Counter[Provenance] = Counter()
    types = {"x": np.dtype("i4"), "y": np.dtype("i4"), "z": np.dtype("i4"), "kind": np.dtype("u1")}
    for source, load in parts:
        cloud = load()
        counts[source] += cloud.count(frame)
        types |= {name: values.dtype for name, values in cloud.columns.items()}
    columns = {name: np.zeros(counts.total(), kind) for name, kind in types.items()}
    filled = 0
    for _, load in parts:
        cloud = load()
        for run in cloud.runs(frame):
            for name, values in cloud.columns.items():
                columns[name][filled : filled + run.stop - run.start] = values[run]
            filled += run.stop - run.start
    columns["x"] -= low_bits(frame.left)
    columns["y"] -= low_bits(frame.top)
    return columns, list(counts), np.cumsum([0, *counts.values()])
