"""Where things go on a map.

Land that lies in blocks far apart would be specks on one true map. Such blocks are cut out and laid
side by side on one sheet, at one scale.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from standwise.grid import Cells
from standwise.units import FOOT_M

WIDTH = 20_000
"""The width of every sheet in drawing units, enough for whole numbers to survive zooming in."""
_DETAIL = 4
_LOWEST_SHAPE = 0.6
_WORTH_CUTTING = 2.5
"""Blocks are cut out only if that draws them this many times larger."""
_MILE_M = 5280 * FOOT_M


class ScaleBar(NamedTuple):
    percent: float
    label: str


@dataclass(frozen=True)
class MapSheet:
    """Frames of land, as bounds in the CRS, and how far right and down each lies on the sheet."""

    frames: NDArray[np.float64]
    offsets: NDArray[np.float64]
    width: float
    height: float
    unit_m: float

    @property
    def scale(self) -> float:
        """Drawing units in one unit of the CRS."""
        return WIDTH / self.width

    @property
    def view_box(self) -> str:
        return f"0 0 {WIDTH} {self.height * self.scale:.0f}"

    @property
    def boxes(self) -> list[list[int]]:
        """The x, y, width and height of each frame, in drawing units."""
        sizes = self.frames[:, 2:] - self.frames[:, :2]
        return np.rint(np.hstack([self.offsets, sizes]) * self.scale).astype(int).tolist()

    def place(self, x: NDArray, y: NDArray) -> NDArray[np.float64]:
        """Points in drawing units; NaN for those in no frame."""
        placed = np.full((len(x), 2), np.nan)
        order = np.argsort(x)
        spans = np.searchsorted(x[order], self.frames[:, [0, 2]])
        for block, (first, last) in enumerate(spans):
            rows = order[first:last]
            rows = rows[(y[rows] > self.frames[block, 1]) & (y[rows] < self.frames[block, 3])]
            placed[rows] = self._shift(np.column_stack([x[rows], y[rows]]), block)
        return placed

    def paths(self, polygons: NDArray[np.object_]) -> list[str]:
        """Each polygon as SVG path data: what lies in the frames, without invisible detail."""
        frames = shapely.box(*self.frames.T)
        block, owner = shapely.STRtree(polygons).query(frames)
        simple = shapely.simplify(polygons[owner], _DETAIL / self.scale)
        pieces = shapely.intersection(shapely.make_valid(simple), frames[block])
        parts, piece = shapely.get_parts(pieces, return_index=True)
        rings, part = shapely.get_rings(shapely.orient_polygons(parts), return_index=True)
        paths = [""] * len(polygons)
        for ring, pair in zip(rings, piece[part], strict=True):
            points = np.rint(self._shift(shapely.get_coordinates(ring)[:-1], block[pair]))
            steps = np.diff(points.astype(int), axis=0, prepend=0).ravel().tolist()
            moves = " ".join(map(str, steps[2:])).replace(" -", "-")
            paths[owner[pair]] += f"M{steps[0]} {steps[1]}l{moves}z"
        return paths

    def scale_bar(self, feet: bool, zoom: float = 1) -> ScaleBar:
        """A round length of at most a quarter of the width in view."""
        view_m = self.width * self.unit_m / zoom
        small, large = (("ft", FOOT_M), ("mi", _MILE_M)) if feet else (("m", 1.0), ("km", 1000.0))
        unit, unit_m = large if view_m / 4 >= large[1] else small
        most = view_m / 4 / unit_m
        power = 10 ** math.floor(math.log10(most))
        length = max(step * power for step in (1, 2, 5) if step * power <= most)
        return ScaleBar(round(100 * length * unit_m / view_m, 2), f"{length:,g} {unit}")

    def _shift(self, points: NDArray[np.float64], block: int) -> NDArray[np.float64]:
        north_west = self.frames[block, [0, 3]]
        return ((points - north_west) * [1, -1] + self.offsets[block]) * self.scale


def sheet_for_polygons(polygons: NDArray[np.object_], unit_m: float) -> MapSheet:
    parts = shapely.get_parts(polygons)
    side = math.sqrt(shapely.area(parts).sum())
    return _arrange(shapely.bounds(parts), side, side / 1000, unit_m)


def sheet_for_cells(cells: Cells) -> MapSheet:
    """A sheet on which cell edges keep to one lattice, so that one image can hold them all."""
    grid, side = cells.grid, math.sqrt(len(cells))
    patch = math.ceil(side / 16)
    key = cells.row // patch * (cells.column.max() + 1) + cells.column // patch
    order = np.argsort(key)
    starts = np.flatnonzero(np.diff(key[order], prepend=-1))
    centres = np.column_stack(grid.centres(cells.row[order], cells.column[order]))
    lowest, highest = np.minimum.reduceat(centres, starts), np.maximum.reduceat(centres, starts)
    bounds = np.hstack([lowest - grid.cell / 2, highest + grid.cell / 2])
    return _arrange(bounds, side * grid.cell, grid.cell, grid.unit_m)


def _arrange(bounds: NDArray[np.float64], side: float, step: float, unit_m: float) -> MapSheet:
    """Frame these bounds, whose land would fill a square of this side, in whole steps."""
    outward = np.array([-1, -1, 1, 1])
    margin = step * math.ceil(side / 30 / step)
    reach = max(side / 4, margin) * outward
    blocks = _merge(bounds + reach) - reach + margin * outward
    whole = np.hstack([blocks[:, :2].min(axis=0), blocks[:, 2:].max(axis=0)])
    offsets, packed = _pack(blocks[:, 2:] - blocks[:, :2], margin)
    size = whole[2:] - whole[:2]
    if size.max() > _WORTH_CUTTING * packed.max():
        padding = _padding(packed, step)
        width, height = packed + 2 * padding
        return MapSheet(blocks, offsets + padding, width, height, unit_m)
    padding = _padding(size, step)
    frame = whole + np.tile(padding, 2) * outward
    width, height = size + 2 * padding
    return MapSheet(frame[None], np.zeros((1, 2)), width, height, unit_m)


def _merge(bounds: NDArray[np.float64]) -> NDArray[np.float64]:
    """Join boxes that touch into their common bounds, until none do."""
    while True:
        merged = shapely.bounds(shapely.get_parts(shapely.union_all(shapely.box(*bounds.T))))
        if len(merged) == len(bounds):
            return merged
        bounds = merged


def _pack(sizes: NDArray[np.float64], gap: float) -> tuple[NDArray, NDArray]:
    """Offsets that lay boxes in rows, tallest first, and the size that they then take."""
    limit = max(1.3 * math.sqrt((sizes + gap).prod(axis=1).sum()), sizes[:, 0].max())
    offsets = np.zeros_like(sizes)
    left = top = bottom = 0.0
    for box in np.argsort(-sizes[:, 1], kind="stable"):
        if left + sizes[box, 0] > limit:
            left, top = 0.0, bottom + gap
        offsets[box] = left, top
        left, bottom = left + sizes[box, 0] + gap, max(bottom, top + sizes[box, 1])
    return offsets, (offsets + sizes).max(axis=0)


def _padding(size: NDArray[np.float64], step: float) -> NDArray[np.float64]:
    """What to add on each side so that the sheet is neither taller than wide nor a thin strip."""
    wanted = np.maximum(size, [size[1], _LOWEST_SHAPE * size[0]])
    return step * np.round((wanted - size) / 2 / step)
