"""What the coordinator and the workers tell each other."""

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
from standwise.sources.clouds.cache_keys import entry_name, identity

BLOCK_M = 500.0
MAX_BLOCK_CELLS = 256
CELL_RANGE_M = (1.0, 500.0)
PIXEL_RANGE_M = (0.25, 5.0)
BLOCK_REACH = SQUARE + SQUARE_MARGIN + round(2 * PIXEL_RANGE_M[1] * TICKS)
"""A patch this near can change a block. A surface looks two pixels beyond its block."""
RETURNS_PER_WORKER = 2_000_000
"""Starting a process takes about as long as measuring this many returns."""

Block = tuple[int, int]
"""The row and column of a block, counted from the origin of the CRS."""


@dataclass(frozen=True)
class Surfaces:
    """Fine rasters to make in the same pass as the metrics."""

    terrain: bool = False
    canopy_height: bool = False
    pixel_m: float = 1.0

    def __post_init__(self) -> None:
        check_size("pixel", self.pixel_m, PIXEL_RANGE_M)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name in ("terrain", "canopy_height") if getattr(self, name))

    def key(self, name: str) -> str:
        return f"{name} at {float(self.pixel_m)} m"


def check_size(what: str, size_m: float, limits: tuple[float, float]) -> None:
    if not limits[0] <= size_m <= limits[1]:
        raise InputError(
            f"The {what} size is {size_m} m, but it must be from {limits[0]:g} to {limits[1]:g} m."
        )


@dataclass(frozen=True)
class BlockLayout:
    """Blocks of cells. They are fixed to the CRS, so adding or changing a file moves none."""

    cell_m: float
    side: int

    @classmethod
    def for_cells(cls, cell_m: float) -> Self:
        check_size("cell", cell_m, CELL_RANGE_M)
        return cls(float(cell_m), max(1, min(round(BLOCK_M / cell_m), MAX_BLOCK_CELLS)))

    def grid(self, block: Block) -> Grid:
        side = self.side
        return Grid(None, self.cell_m, block[1] * side, -block[0] * side, side, side)

    def box(self, block: Block) -> Box:
        return Box.of_grid(self.grid(block))


@dataclass(frozen=True)
class Footprint:
    """What decoding found out about a piece or a whole file."""

    box: Box | None
    own: frozenset[Block]
    """The blocks that it may have returns in."""
    near: frozenset[Block]
    """The blocks that it is within reach of, its own among them."""
    tally: Counter[str]

    def __or__(self, other: "Footprint") -> "Footprint":
        boxes = [box for box in (self.box, other.box) if box]
        box = Box.around(boxes) if boxes else None
        return Footprint(
            box, self.own | other.own, self.near | other.near, self.tally + other.tally
        )


@dataclass(frozen=True)
class Excerpts:
    """The boxes of plots, whose returns are to be set aside whenever a piece is decoded."""

    boxes: NDArray[np.int64]
    folder: Path | None
    to_classify: bool
    """With all that classification needs. A piece without ground has that in any case."""

    def path(self, file: LidarFile, piece: int) -> Path | None:
        if self.folder is None:
            return None
        return self.folder / entry_name(identity(file), piece, self.boxes.tobytes())


@dataclass(frozen=True)
class CellJob:
    layout: BlockLayout
    names: tuple[str, ...]
    options: MetricOptions
    rule: HeightRule
    surfaces: Surfaces
    excerpts: Excerpts | None
    memory_gb: float
    version: str

    @property
    def causes(self) -> tuple[object, ...]:
        """What decides a metric's value, besides the files. Which others are asked for does not."""
        return self.layout, self.options, self.rule

    @property
    def products(self) -> set[str]:
        return {*self.names, *map(self.surfaces.key, self.surfaces.names)}
