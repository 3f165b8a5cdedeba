"""Choose the cells to measure and the returns that they need, when ``within`` limits the land.

A cell is *wanted* if any of it lies on the land. It gets the same metrics as it would from the
whole survey, so the returns around it are read too. Delivered ground needs those within ``REACH``.

Classifying the ground needs a wider margin, but only measuring shows where that is. The further
files and nodes are therefore *spare*: a worker reads them only if its block turns out to need them.

A *block* is a square of cells about 500 m wide. An *area* is an array of boxes in ticks of 0.1 mm.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import REACH, SQUARE, SQUARE_MARGIN, TICKS, Box, cell_edges, cell_of
from standwise.errors import InputError
from standwise.grid import Cells, Grid
from standwise.io.las.catalog import Catalog, LidarFile
from standwise.io.las.selection import (
    Area,
    check_size,
    land_boxes,
    opened_for,
    padded,
    restricted,
    select,
)
from standwise.io.within import in_metres, touch_land
from standwise.sources.clouds.cache_keys import file_identity
from standwise.sources.clouds.job import Block, BlockLayout

if TYPE_CHECKING:
    from standwise.lidar.scene import Scene

CLASSIFIER_EVENTS = ("classified", "reclassified", "unclassifiable")


@dataclass(frozen=True)
class BlockLand:
    """The wanted cells of one block, and the spare files around them."""

    grid: Grid
    """The smallest grid that holds the wanted cells."""
    is_wanted: NDArray[np.bool_]
    """For each cell of that grid."""
    margin: int
    """The work on a cell looks at the heights of the returns this many ticks around it."""
    spare: tuple[LidarFile, ...] = ()

    @property
    def identity(self) -> tuple[object, ...]:
        """All of this that decides the block's checkpoint."""
        return (
            self.grid,
            np.packbits(self.is_wanted).tobytes(),
            list(map(file_identity, self.spare)),
        )

    def area(self) -> Area:
        """Return a box for each run of wanted cells in a row, widened by the margin."""
        across, down = cell_edges(self.grid)
        rows, columns = np.nonzero(np.diff(self.is_wanted, prepend=False, append=False))
        rows, starts, stops = rows[::2], columns[::2], columns[1::2]
        boxes = np.column_stack([across[starts], down[rows], across[stops], down[rows + 1]])
        return padded(boxes, self.margin)

    def holds(self, x: NDArray, y: NDArray) -> NDArray[np.bool_]:
        """Return whether each point, in ticks from the origin, lies in a wanted cell."""
        row = cell_of(y, self.grid.cell_m) + self.grid.north
        column = cell_of(x, self.grid.cell_m) - self.grid.west
        # Points beyond the grid fall on a rim of unwanted cells.
        rows, columns = self.grid.shape
        return np.pad(self.is_wanted, 1)[row.clip(-1, rows) + 1, column.clip(-1, columns) + 1]

    def holds_pixels(self, pixels: Grid) -> NDArray[np.bool_]:
        """Return whether the centre of each pixel lies in a wanted cell."""
        across, down = ((edges[:-1] + edges[1:]) // 2 for edges in cell_edges(pixels))
        return self.holds(across[np.newaxis], down[:, np.newaxis])

    def spare_for(self, scene: "Scene") -> tuple[list[LidarFile], Area]:
        """Return the spare files that a scene's classified ground lacks, and its windows."""
        places = [positions for name, positions in scene.events if name in CLASSIFIER_EVENTS]
        if not (self.spare and places):
            return [], np.empty((0, 4), np.int64)
        x, y = (np.concatenate(axis).astype(np.int64) for axis in zip(*places, strict=True))
        x, y = x + scene.frame.left, y + scene.frame.top
        rim = int(np.ceil(self.margin / TICKS / self.grid.cell_m))
        is_used = self._widened(rim).holds(x, y)
        corners = np.unique(np.column_stack([x[is_used], y[is_used]]) // SQUARE, axis=0) * SQUARE
        windows = padded(np.hstack([corners, corners + SQUARE]), SQUARE_MARGIN)
        return restricted(self.spare, windows), windows

    def _widened(self, cells: int) -> "BlockLand":
        """Return the land with this many more wanted cells all around."""
        if not cells:
            return self
        from scipy.ndimage import maximum_filter

        is_wanted = maximum_filter(np.pad(self.is_wanted, cells), 2 * cells + 1, mode="constant")
        return replace(self, grid=self.grid.padded(cells), is_wanted=is_wanted)


@dataclass(frozen=True)
class CellSelection:
    """What a sweep over the cells reads."""

    whole: Catalog
    """The whole files, which remember the area for which they were read."""
    needed: Catalog
    """The files and parts to decode."""
    blocks: Mapping[Block, BlockLand] | None = None
    """The blocks with wanted cells. With None, every cell is wanted."""
    spare: tuple[LidarFile, ...] = ()

    def limited(self, box: Box) -> Box:
        """Return the part of the returns' box that the wanted cells span."""
        if self.blocks is None:
            return box
        wanted = Box.around(Box.of_grid(land.grid) for land in self.blocks.values())
        inner = Box(*map(max, box[:2], wanted[:2]), *map(min, box[2:], wanted[2:]))
        if inner.left >= inner.right or inner.top >= inner.bottom:
            raise no_returns_error(self.whole)
        return inner


def select_for_cells(catalog: Catalog, layout: BlockLayout, margin: int = 0) -> CellSelection:
    """Return the cells to measure and the files to read. ``margin`` is as in ``BlockLand``."""
    if catalog.land is None:
        check_size(catalog)
        return CellSelection(replace(catalog, earlier_areas=(None,)), select(catalog, None))
    blocks = dict(_wanted_blocks(catalog, layout, margin))
    if not blocks:
        raise no_returns_error(catalog)
    cells = np.concatenate([land.area() for land in blocks.values()])
    # Ground is always classified if that is asked for, and may be to check terrain rasters.
    is_classified = catalog.ground not in ("auto", "delivered")
    area = _for_classifying(cells) if is_classified else padded(cells, REACH)
    whole = replace(opened_for(catalog, cells), earlier_areas=(area,))
    needed = select(whole, area)
    if not needed.files:
        raise no_returns_error(catalog)
    spare: tuple[LidarFile, ...] = ()
    if catalog.ground == "auto" and catalog.rule.normalise:
        spare = select(whole, area, _for_classifying(cells)).files[len(needed.files) :]
        blocks = {
            block: replace(land, spare=tuple(restricted(spare, _for_classifying(land.area()))))
            for block, land in blocks.items()
        }
    return CellSelection(whole, needed, blocks, spare)


def no_returns_error(catalog: Catalog) -> InputError:
    """Return the error for land that lies within the files' bounds, but not on their returns."""
    return InputError(
        f"The lidar has no returns on the land of {catalog.land_name}. Check the polygons, and "
        "that the lidar covers them."
    )


def _for_classifying(area: Area) -> Area:
    """Return all that bears on the classified ground of an area."""
    squares = np.hstack([area[:, :2] // SQUARE, -(-area[:, 2:] // SQUARE)])
    return padded(np.unique(squares, axis=0) * SQUARE, SQUARE_MARGIN)


def _wanted_blocks(
    catalog: Catalog, layout: BlockLayout, margin: int
) -> Iterator[tuple[Block, BlockLand]]:
    """Yield each block that has wanted cells near the lidar."""
    import shapely

    assert catalog.land is not None
    land_m = in_metres(catalog.land, catalog.unit_m)
    # The land may be a whole province, of which the lidar covers a corner.
    rim_m = catalog.rim_cells * layout.cell_m
    rim = np.array([-1, -1, 1, 1]) * (rim_m + layout.cell_m) / catalog.unit_m
    on_lidar = shapely.clip_by_rect(catalog.land, *np.add(catalog.footprint.bounds, rim))
    boxes = land_boxes(on_lidar, catalog.unit_m, margin=round(rim_m * TICKS))
    near: set[Block] = set()
    for left, top, right, bottom in (cell_of(boxes, layout.cell_m) // layout.side).tolist():
        near.update(product(range(top, bottom + 1), range(left, right + 1)))
    for block in sorted(near):
        grid = layout.grid(block)
        cells = Cells(grid, *np.indices(grid.shape).reshape(2, -1))
        is_wanted = touch_land(cells, land_m, catalog.rim_cells).reshape(grid.shape)
        rows, columns = (indices.tolist() for indices in np.nonzero(is_wanted))
        if rows:
            top, left = min(rows), min(columns)
            window = grid.window(top, left, max(rows) - top + 1, max(columns) - left + 1)
            yield block, BlockLand(window, is_wanted[grid.slices(window)], margin)
