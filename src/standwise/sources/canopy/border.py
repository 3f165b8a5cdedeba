"""Tell a border of zeros around a survey from open ground.

A raster that was warped or clipped without a no-data value holds zeros beyond the survey. Seen from
one side, a row or column then begins with zeros, and its *rim* is the first pixel that holds
anything else. Its *inset* is the number of pixels before that one. At the edge of a real opening
the crowns rise from the rim inwards. The edge of a survey cuts through them, so that they fall as
often as they rise, and it may be straighter than any row of crowns.

A *patch* is a group of tiles that touch. The *sides* are always west, east, north and south.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
import shapely
from numpy.typing import NDArray

from standwise.grid import Grid
from standwise.sources.canopy.tiles import CanopyTile, Heights, read_tiles, window_over

CORNER_M, MAX_CORNERS = 10.0, 16
"""A border is sought only if a line of zeros this long lies in one of so many corners."""
BLOCK_SIDE = 1024
MAX_NOTCH_M = 30.0
"""A notch in the survey's outline is a gap between crowns, if it is no wider than this."""
INWARD_M = 1.5
"""A rim is compared with the pixel that lies this far inwards."""
MIN_CROWN_M = 2.0
MIN_RIMS, MIN_FALLING_SHARE = 40, 0.37
"""The crowns are cut if so many rims are on crowns, and this share of those fall inwards."""
MIN_WALL_SHARE, MAX_WALL_PIXEL_M = 0.4, 1.25
"""The crowns are also cut if this share of a side's rims are crowns in one line of such fine
pixels."""


@dataclass(frozen=True)
class ZeroBorder:
    """The pixels around one patch that were not surveyed."""

    window: Grid
    insets: tuple[tuple[int, ...], ...]
    """For each side, the number of such pixels in each row or column of the window."""

    def within(self, window: Grid) -> Self | None:
        """Return the part that lies in a window of the same grid, or None if there is none."""
        own = self.window
        top, left = max(own.north - window.north, 0), max(window.west - own.west, 0)
        bottom = min(own.north - window.north + window.rows, own.rows)
        right = min(window.west - own.west + window.columns, own.columns)
        if top >= bottom or left >= right:
            return None
        part = own.window(top, left, bottom - top, right - left)
        insets = tuple(
            tuple(np.clip(np.array(inset[lines]) - before, 0, length).tolist())
            for inset, (lines, before, length) in zip(self.insets, _sides(own, part), strict=True)
        )
        return type(self)(part, insets) if any(map(any, insets)) else None

    def remove_from(self, values: Heights, window: Grid) -> None:
        """Turn the border into no data, among the values of a window of the same grid."""
        if (part := self.within(window)) is None:
            return
        (rows, _, _), _, (columns, _, _), _ = _sides(window, part.window)
        for lines, inset in zip(_from_each_side(values[rows, columns]), part.insets, strict=True):
            lines[np.arange(lines.shape[1]) < np.array(inset)[:, None]] = np.nan


def find_zero_borders(tiles: Sequence[CanopyTile], grid: Grid) -> tuple[ZeroBorder, ...]:
    """Return the border of each patch, or none if the zeros there may be open ground."""
    boxes = shapely.box(*np.array([window_over(grid, tile.bounds).bounds for tile in tiles]).T)
    patches = shapely.get_parts(shapely.union_all(boxes))
    if not _has_zeros_in_a_corner(tiles, grid, patches):
        return ()
    borders, rises, has_wall = [], [], False
    for patch, members in zip(patches, _members(patches, boxes), strict=True):
        window = window_over(grid, patch.bounds)
        insets = []
        for rims in _find_rims([tiles[member] for member in members], window):
            outline = _without_notches(rims, grid.cell_m)
            is_on_crown = np.minimum(rims["height"], rims["inward"]) >= MIN_CROWN_M
            telling = rims[(rims["inset"] == outline) & (rims["outward"] == 0) & is_on_crown]
            rises.append(np.sign(telling["inward"] - telling["height"]))
            in_line = np.count_nonzero(telling["inset"] == rims["inset"].min())
            rim_count = np.count_nonzero(rims["height"])
            has_wall |= bool(in_line >= max(MIN_RIMS, MIN_WALL_SHARE * rim_count))
            insets.append(tuple(outline.tolist()))
        borders.append(ZeroBorder(window, tuple(insets)))
    rise = np.concatenate(rises)
    # A level pair, as in a raster of whole metres, counts as half a fall.
    is_cut = len(rise) >= MIN_RIMS and (1 - rise.mean()) / 2 >= MIN_FALLING_SHARE
    return tuple(borders) if is_cut or (has_wall and grid.cell_m <= MAX_WALL_PIXEL_M) else ()


def _without_notches(rims: NDArray[np.void], pixel_m: float) -> NDArray[np.int64]:
    """Return the insets of one side, as if the gaps between the crowns on it were filled."""
    from scipy.ndimage import grey_opening

    insets, filled = rims["inset"].copy(), np.flatnonzero(rims["height"])
    if len(filled):
        survey = slice(filled[0], filled[-1] + 1)
        side = round(MAX_NOTCH_M / pixel_m) + 1
        # Zeros beyond the two ends make a notch of a gap in a corner too.
        insets[survey] = grey_opening(np.pad(insets[survey], side), side)[side:-side]
    return insets


def _members(patches: NDArray, boxes: NDArray) -> list[NDArray[np.intp]]:
    """Return the numbers of the tiles in each patch."""
    centres = shapely.STRtree(shapely.centroid(boxes))
    return [np.sort(centres.query(patch, "contains")) for patch in patches]


def _has_zeros_in_a_corner(tiles: Sequence[CanopyTile], grid: Grid, patches: NDArray) -> bool:
    """Return whether some corner of the patches has a row or column of nothing but zeros."""
    outlines = shapely.simplify(shapely.get_exterior_ring(patches), grid.cell / 2)
    corners = np.unique(shapely.get_coordinates(outlines), axis=0)
    for x, y in corners[:: -(-len(corners) // MAX_CORNERS)]:
        square = window_over(grid, (x, y, x, y)).padded(round(CORNER_M / grid.cell_m))
        values = abs(read_tiles(tiles, square))
        if any((np.fmax.reduce(values, axis) == 0).any() for axis in (0, 1)):
            return True
    return False


def _find_rims(tiles: Sequence[CanopyTile], window: Grid) -> list[NDArray[np.void]]:
    """Return, for each side of a patch, each line's inset and its heights at and around the rim."""
    step = max(1, round(INWARD_M / window.cell_m))
    fields = [("inset", "i8"), ("height", "f4"), ("inward", "f4"), ("outward", "f4")]
    sides = [
        np.full(lines.stop, np.array((length, 0, 0, 0), fields))
        for lines, _, length in _sides(window, window)
    ]
    for block in _blocks_from_outside(tiles, window):
        places = list(zip(sides, _sides(window, block), strict=True))
        if all((rims["inset"][lines] <= before).all() for rims, (lines, before, _) in places):
            continue
        views = _from_each_side(read_tiles(tiles, block.padded(step)))
        for values, (rims, (lines, before, _)) in zip(views, places, strict=True):
            values, rims = values[step:-step], rims[lines]
            is_filled = abs(values[:, step:-step]) > 0
            first = is_filled.argmax(axis=1)
            nearer = np.flatnonzero(is_filled.any(axis=1) & (before + first < rims["inset"]))
            rims["inset"][nearer] = before + first[nearer]
            for name, offset in (("outward", -1), ("height", 0), ("inward", step)):
                rims[name][nearer] = values[nearer, step + first[nearer] + offset]
    return sides


def _blocks_from_outside(tiles: Sequence[CanopyTile], window: Grid) -> Iterator[Grid]:
    """Yield the blocks of a window, the outermost first. They are as wide as the files' strips."""
    columns = max(BLOCK_SIDE, *(round(tile.strip_width / window.cell) for tile in tiles))
    rows = max(1, BLOCK_SIDE**2 // columns)
    blocks = [
        window.window(top, left, min(rows, window.rows - top), min(columns, window.columns - left))
        for top, left in product(range(0, window.rows, rows), range(0, window.columns, columns))
    ]
    yield from sorted(blocks, key=lambda block: min(side[1] for side in _sides(window, block)))


def _sides(whole: Grid, part: Grid) -> list[tuple[slice, int, int]]:
    """Return, for each side of a window, a part's lines, the pixels before it, and its length."""
    top, left = whole.north - part.north, part.west - whole.west
    rows, columns = slice(top, top + part.rows), slice(left, left + part.columns)
    return [
        (rows, left, part.columns),
        (rows, whole.columns - columns.stop, part.columns),
        (columns, top, part.rows),
        (columns, whole.rows - rows.stop, part.rows),
    ]


def _from_each_side(values: Heights) -> list[Heights]:
    """Return four views of some pixels, whose rows run inwards from each side."""
    return [values, values[:, ::-1], values.T, values.T[:, ::-1]]
