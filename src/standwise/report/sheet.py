"""Lay out a map: convert coordinates to positions on a sheet.

A *sheet* is the area of an SVG drawing, measured in drawing units from its top left. It has one or
more *frames*, each of which shows a rectangle of land.

Land that lies in blocks far apart would be specks on one true map. Such blocks get a frame each,
and are laid side by side at one scale. All bounds here are (west, south, east, north).

The land's *side* is that of a square with the same area. For 900 ha it is 3 km, so a block has a
margin of about 100 m, and pieces of land less than 1.5 km apart belong to one block.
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
_SIMPLIFY_TOLERANCE = 4
"""Outlines lose any detail that is smaller than this many drawing units."""
_MIN_HEIGHT_TO_WIDTH = 0.6
"""A flatter sheet is padded above and below."""
_MARGINS_PER_SIDE = 30
"""The blank margin around a block is the land's side divided by this."""
_REACHES_PER_SIDE = 4
"""The *reach* is the land's side over this. Boxes under two reaches apart form one block."""
_PATCHES_PER_SIDE = 16
"""Cells are arranged in square patches, of which this many span the land's side."""
_ROW_WIDTH_FACTOR = 1.3
"""Blocks are laid in rows this much wider than a square of their area, to suit a page."""
_MIN_ENLARGEMENT = 2.5
"""Blocks are cut out only if that draws them this many times larger."""
_MILE_M = 5280 * FOOT_M


class ScaleBar(NamedTuple):
    """A scale bar's length as a percentage of the map's width, and its label."""

    percent: float
    label: str


@dataclass(frozen=True)
class MapSheet:
    """The layout of a map. All lengths are in the unit of the CRS, which is ``unit_m`` metres.

    ``frames`` has a row of bounds for each frame. ``offsets`` has a row with how far right and down
    the frame's north-west corner lies on the sheet.
    """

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
        """The ``viewBox`` attribute of the SVG drawing."""
        return f"0 0 {WIDTH} {self.height * self.scale:.0f}"

    @property
    def boxes(self) -> list[list[int]]:
        """The x, y, width and height of each frame, in drawing units."""
        sizes = self.frames[:, 2:] - self.frames[:, :2]
        return np.rint(np.hstack([self.offsets, sizes]) * self.scale).astype(int).tolist()

    def place(self, x: NDArray, y: NDArray) -> NDArray[np.float64]:
        """Return a row of x and y in drawing units for each point, or NaN if it is in no frame."""
        placed = np.full((len(x), 2), np.nan)
        order = np.argsort(x)
        west, south, east, north = self.frames.T
        # Once the points are sorted by x, those between a frame's west and east are one run.
        firsts, ends = np.searchsorted(x[order], [west, east])
        for frame, (first, end) in enumerate(zip(firsts, ends, strict=True)):
            rows = order[first:end]
            rows = rows[(y[rows] > south[frame]) & (y[rows] < north[frame])]
            placed[rows] = self._to_drawing_units(np.column_stack([x[rows], y[rows]]), frame)
        return placed

    def paths(self, polygons: NDArray[np.object_]) -> list[str]:
        """Return each polygon as SVG path data, clipped to the frames and simplified."""
        frames = shapely.box(*self.frames.T)
        # A piece is what one polygon has in one frame. A piece has parts, and a part has rings.
        frame_of_piece, polygon_of_piece = shapely.STRtree(polygons).query(frames)
        simplified = shapely.simplify(polygons[polygon_of_piece], _SIMPLIFY_TOLERANCE / self.scale)
        pieces = shapely.intersection(shapely.make_valid(simplified), frames[frame_of_piece])
        parts, piece_of_part = shapely.get_parts(pieces, return_index=True)
        rings, part_of_ring = shapely.get_rings(shapely.orient_polygons(parts), return_index=True)
        paths = [""] * len(polygons)
        for ring, piece in zip(rings, piece_of_part[part_of_ring], strict=True):
            corners = shapely.get_coordinates(ring)[:-1]  # the last point repeats the first
            points = np.rint(self._to_drawing_units(corners, frame_of_piece[piece])).astype(int)
            # Steps from each point to the next take fewer digits than the points themselves.
            start_x, start_y, *steps = np.diff(points, axis=0, prepend=0).ravel().tolist()
            moves = " ".join(map(str, steps)).replace(" -", "-")
            paths[polygon_of_piece[piece]] += f"M{start_x} {start_y}l{moves}z"
        return paths

    def scale_bar(self, feet: bool, zoom: float = 1) -> ScaleBar:
        """Return a scale bar of a round length, at most a quarter of the width in view."""
        view_m = self.width * self.unit_m / zoom
        unit, unit_m = ("mi", _MILE_M) if feet else ("km", 1000.0)
        if view_m / 4 < unit_m:
            unit, unit_m = ("ft", FOOT_M) if feet else ("m", 1.0)
        max_length = view_m / 4 / unit_m
        power = 10 ** math.floor(math.log10(max_length))
        length = max(step * power for step in (1, 2, 5) if step * power <= max_length)
        return ScaleBar(round(100 * length * unit_m / view_m, 2), f"{length:,g} {unit}")

    def _to_drawing_units(self, points: NDArray[np.float64], frame: int) -> NDArray[np.float64]:
        """Return the positions on the sheet of points that lie in one frame."""
        west, _, _, north = self.frames[frame]
        right_and_down = (points - [west, north]) * [1, -1]
        return (right_and_down + self.offsets[frame]) * self.scale


def sheet_for_polygons(polygons: NDArray[np.object_], unit_m: float) -> MapSheet:
    """Return a sheet that shows all these polygons."""
    parts = shapely.get_parts(polygons)
    side = math.sqrt(shapely.area(parts).sum())
    return _arrange(shapely.bounds(parts), side=side, step=side / 1000, unit_m=unit_m)


def sheet_for_cells(cells: Cells) -> MapSheet:
    """Return a sheet that shows all these cells.

    Cell edges in all its frames keep to one lattice, so that one image can hold them all.
    """
    grid, side = cells.grid, math.sqrt(len(cells))
    # There are too many cells to arrange one by one, so take the bounds of square patches of them.
    patch_side = math.ceil(side / _PATCHES_PER_SIDE)
    patch_row, patch_column = cells.row // patch_side, cells.column // patch_side
    patch = patch_row * (cells.column.max() + 1) + patch_column  # one number for each patch
    order = np.argsort(patch)
    starts = np.flatnonzero(np.diff(patch[order], prepend=-1))  # where each patch's cells begin
    centres = np.column_stack(grid.centres(cells.row[order], cells.column[order]))
    lowest, highest = np.minimum.reduceat(centres, starts), np.maximum.reduceat(centres, starts)
    bounds = np.hstack([lowest - grid.cell / 2, highest + grid.cell / 2])
    return _arrange(bounds, side=side * grid.cell, step=grid.cell, unit_m=grid.unit_m)


def _arrange(bounds: NDArray[np.float64], side: float, step: float, unit_m: float) -> MapSheet:
    """Return a sheet that shows these boxes, in one frame or in a frame for each distant block.

    ``side`` is the side of a square with the area of the land. Margins and padding are whole
    multiples of ``step``.
    """
    outward = np.array([-1, -1, 1, 1])  # adding this to bounds widens them on every side
    margin = step * math.ceil(side / _MARGINS_PER_SIDE / step)
    reach = max(side / _REACHES_PER_SIDE, margin) * outward
    # Boxes that touch when widened by the reach form one block, which then keeps only the margin.
    blocks = _merge_touching(bounds + reach) - reach + margin * outward
    true_bounds = np.hstack([blocks[:, :2].min(axis=0), blocks[:, 2:].max(axis=0)])
    offsets, packed_size = _pack_in_rows(blocks[:, 2:] - blocks[:, :2], margin)
    true_size = true_bounds[2:] - true_bounds[:2]
    if true_size.max() > _MIN_ENLARGEMENT * packed_size.max():
        padding = _padding(packed_size, step)
        width, height = packed_size + 2 * padding
        return MapSheet(blocks, offsets + padding, width, height, unit_m)
    # Cutting out the blocks would gain little, so draw one true map.
    padding = _padding(true_size, step)
    frame = true_bounds + np.tile(padding, 2) * outward
    width, height = true_size + 2 * padding
    return MapSheet(frame[None], np.zeros((1, 2)), width, height, unit_m)


def _merge_touching(bounds: NDArray[np.float64]) -> NDArray[np.float64]:
    """Join boxes that touch into their common bounds, until none do."""
    while True:
        merged = shapely.bounds(shapely.get_parts(shapely.union_all(shapely.box(*bounds.T))))
        if len(merged) == len(bounds):
            return merged
        bounds = merged


def _pack_in_rows(sizes: NDArray[np.float64], gap: float) -> tuple[NDArray, NDArray]:
    """Lay boxes in rows, tallest first. Return their offsets and the size that they take."""
    widths, heights = sizes.T
    total_area = (sizes + gap).prod(axis=1).sum()
    row_width = max(_ROW_WIDTH_FACTOR * math.sqrt(total_area), widths.max())
    offsets = np.zeros_like(sizes)
    left = top = bottom = 0.0
    for box in np.argsort(-heights, kind="stable"):
        if left + widths[box] > row_width:  # start a new row
            left, top = 0.0, bottom + gap
        offsets[box] = left, top
        left, bottom = left + widths[box] + gap, max(bottom, top + heights[box])
    return offsets, (offsets + sizes).max(axis=0)


def _padding(size: NDArray[np.float64], step: float) -> NDArray[np.float64]:
    """Return what to add on each side, so that a sheet is neither taller than wide nor a strip."""
    width, height = size
    padded_size = np.maximum(size, [height, _MIN_HEIGHT_TO_WIDTH * width])
    return step * np.round((padded_size - size) / 2 / step)
