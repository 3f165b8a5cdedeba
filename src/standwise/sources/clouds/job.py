"""The records that the coordinating process and the workers exchange.

Cells are measured in *blocks*, which are squares of about 500 m. A file is decoded in *pieces* of
about a million returns, and an *excerpt* is the part of a piece that lies around the plots. A
*checkpoint* is a file in the cache that holds finished work. A *tally* counts what happened to the
returns, such as how many were noise. Boxes are in *ticks* of 0.1 mm.
"""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import SQUARE, SQUARE_MARGIN, TICKS, Box, HeightRule
from standwise.errors import InputError
from standwise.grid import Grid
from standwise.io.las.catalog import LidarFile
from standwise.lidar.metrics import MetricOptions
from standwise.lidar.trees.search import TreeSearch
from standwise.sources.clouds.cache_keys import checkpoint_name, file_identity

BLOCK_M = 500.0
"""The side of a block, before it is rounded to whole cells."""
MAX_BLOCK_SIDE_CELLS = 256
"""Small cells make a narrower block: with cells of 1 m, it is 256 m wide."""
MIN_CELL_M, MAX_CELL_M = 1.0, 500.0
MIN_PIXEL_M, MAX_PIXEL_M = 0.25, 5.0
PULSE_PIXEL_M, GROUND_PIXEL_M = 0.5, 2.0
"""The pixels of the pulses and of the ground that are kept for comparing two flights."""
SURFACE_MARGIN_PIXELS = 2
"""A surface is made from the returns up to this far outside its block."""
BLOCK_REACH = SQUARE + SQUARE_MARGIN + round(SURFACE_MARGIN_PIXELS * MAX_PIXEL_M * TICKS)
"""Returns within this many ticks of a block can change it, through the ground's classification."""
RETURNS_PER_WORKER = 2_000_000
"""Starting a process takes about as long as measuring this many returns."""

Block = tuple[int, int]
"""The row and column of a block, counted south and east from the origin of the CRS."""


@dataclass(frozen=True)
class Surfaces:
    """The fine rasters to make in the same pass as the metrics.

    Parameters
    ----------
    terrain
        Whether to make ``terrain.tif``, the elevation of the ground.
    canopy_height
        Whether to make ``canopy_height.tif``, the height of the highest return in each pixel.
    pixel_m
        The side of their pixels, from 0.25 to 5 m.

    Examples
    --------
    >>> Surfaces(canopy_height=True, pixel_m=0.5).names
    ('canopy_height',)
    """

    terrain: bool = False
    canopy_height: bool = False
    pixel_m: float = 1.0

    def __post_init__(self) -> None:
        _check_size("pixel", self.pixel_m, MIN_PIXEL_M, MAX_PIXEL_M)

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the surfaces that are asked for."""
        return tuple(name for name in ("terrain", "canopy_height") if getattr(self, name))

    def key(self, name: str) -> str:
        """Return the name of a surface's array in a block's checkpoint."""
        return f"{name} at {float(self.pixel_m)} m"


def _check_size(noun: str, size_m: float, min_m: float, max_m: float) -> None:
    if not min_m <= size_m <= max_m:
        raise InputError(
            f"The {noun} size is {size_m} m, but it must be from {min_m:g} to {max_m:g} m."
        )


@dataclass(frozen=True)
class BlockLayout:
    """How cells form blocks. Blocks are fixed to the CRS, so adding a file moves none of them."""

    cell_m: float
    side: int
    """The number of cells along each side of a block."""

    @classmethod
    def for_cells(cls, cell_m: float) -> Self:
        """Return the layout for cells of this size."""
        _check_size("cell", cell_m, MIN_CELL_M, MAX_CELL_M)
        return cls(float(cell_m), side=max(1, min(round(BLOCK_M / cell_m), MAX_BLOCK_SIDE_CELLS)))

    def grid(self, block: Block) -> Grid:
        """Return the grid of a block's cells. It is in metres, and has no CRS."""
        (row, column), side = block, self.side
        return Grid(
            None, self.cell_m, west=column * side, north=-row * side, rows=side, columns=side
        )

    def box(self, block: Block) -> Box:
        """Return the box that a block covers, in ticks."""
        return Box.of_grid(self.grid(block))


@dataclass(frozen=True)
class Footprint:
    """Where the returns of a piece or a whole file really are, as found by decoding them."""

    box: Box | None
    """The extent of the returns, or None if all were dropped."""
    occupied: frozenset[Block]
    """The blocks that may hold some of the returns."""
    reached: frozenset[Block]
    """The blocks within ``BLOCK_REACH`` of the returns, which include the occupied ones."""
    tally: Counter[str]

    def union(self, other: "Footprint") -> "Footprint":
        """Return the footprint of both sets of returns together."""
        boxes = [box for box in (self.box, other.box) if box]
        return Footprint(
            box=Box.around(boxes) if boxes else None,
            occupied=self.occupied | other.occupied,
            reached=self.reached | other.reached,
            tally=self.tally + other.tally,
        )


@dataclass(frozen=True)
class Excerpts:
    """Which returns to set aside for the plots whenever a piece is decoded, and where."""

    boxes: NDArray[np.int64]
    """A row for each plot, with the four edges of its box in ticks."""
    folder: Path | None
    """The folder for the checkpoints, or None if there is no cache."""
    to_classify: bool
    """Whether to keep the wider surroundings that are needed to classify the ground. They are kept
    in any case from a piece that is remote or has no ground returns."""

    def path(self, file: LidarFile, piece: int) -> Path | None:
        """Return the checkpoint of one piece's excerpt, or None if there is no cache."""
        if self.folder is None:
            return None
        return self.folder / checkpoint_name(file_identity(file), piece, self.boxes.tobytes())


@dataclass(frozen=True)
class CellJob:
    """All that a worker must know to decode pieces and to measure blocks."""

    layout: BlockLayout
    names: tuple[str, ...]
    """The metrics to compute."""
    options: MetricOptions
    rule: HeightRule
    surfaces: Surfaces
    excerpts: Excerpts | None
    memory_gb: float
    """The memory that each worker may use."""
    version: str
    """The coordinator's ``code_version``, which the workers must share."""
    trees: TreeSearch | None = None
    """If it is given, each block is searched for single trees, and no metric is computed."""
    keeps_pulses: bool = False
    """Whether each block also keeps its pulses and ground, for comparing two flights."""

    @property
    def margin(self) -> int:
        """The width in ticks of the land around a window whose heights bear on its results."""
        if self.trees:
            from standwise.lidar.trees.detection import CLOUD_PIXEL, margin_pixels

            return margin_pixels(CLOUD_PIXEL) * CLOUD_PIXEL
        surfaces = self.surfaces
        return round(SURFACE_MARGIN_PIXELS * surfaces.pixel_m * TICKS) if surfaces.names else 0

    @property
    def key_settings(self) -> tuple[object, ...]:
        """The settings that decide a metric's value, and so are part of a checkpoint's name.

        The list of metrics is not among them, so a checkpoint also serves a job that needs fewer.
        """
        return self.layout, self.options, self.rule, self.trees

    def is_served_by(self, arrays: dict[str, NDArray], facts: dict) -> bool:
        """Return whether a block's checkpoint holds every metric and surface of this job."""
        wanted = {*self.names, *map(self.surfaces.key, self.surfaces.names)}
        if self.keeps_pulses:
            wanted.add("pulses")
        # The metrics are listed in the facts, and each surface is an array of its own.
        return wanted <= {*facts["names"], *arrays}
