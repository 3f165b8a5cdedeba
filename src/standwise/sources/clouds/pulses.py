"""Read back the pulses and the ground that were kept while the cells were measured.

A *block* is a square of cells about 500 m wide, and its *checkpoint* is the file in the cache that
holds them (see ``lidar.pulses``).
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import Box
from standwise.grid import Grid
from standwise.io.arrays import load_arrays
from standwise.io.checkpoints import digest
from standwise.sources.clouds.cells import MeasuredCells
from standwise.sources.clouds.job import GROUND_PIXEL_M, PULSE_PIXEL_M, Block, BlockLayout
from standwise.sources.clouds.tasks import pixel_grid


@dataclass(frozen=True)
class KeptPulses:
    """The ``CanopySurface`` of point clouds. It holds no pixels, so it is cheap to send."""

    grid: Grid
    has_pulses: bool
    has_ground: bool
    layout: BlockLayout
    entries: Mapping[Block, Path]
    """The checkpoint of each block."""

    @classmethod
    def of(cls, cells: MeasuredCells, has_pulses: bool) -> Self:
        """Return what was kept with some measured cells."""
        grid = cells.box.grid(PULSE_PIXEL_M, cells.grid.crs, cells.grid.unit_m)
        return cls(grid, has_pulses, cells.job.rule.normalise, cells.job.layout, cells.entries)

    @property
    def fingerprint(self) -> str:
        """A digest of all that decides the heights."""
        return digest(sorted(path.name for path in self.entries.values()))

    @property
    def is_empty(self) -> bool:
        """Whether there are no blocks."""
        return not self.entries

    def near(self, window: Grid) -> Self:
        """Return the surface with only the blocks that a window touches."""
        blocks = self._blocks_under(window.padded(round(2 * GROUND_PIXEL_M / window.cell_m)))
        return replace(self, entries={block: self.entries[block] for block in blocks})

    def heights(self, window: Grid) -> NDArray[np.float32]:
        """Return the height in metres of one pulse in each pixel, or NaN where none fell."""
        from standwise.lidar.pulses import NO_PULSE

        heights_cm = self._read("pulses", window, np.full(window.shape, NO_PULSE, np.int16))
        return np.where(heights_cm == NO_PULSE, np.float32(np.nan), heights_cm / np.float32(100))

    def ground(self, window: Grid) -> NDArray[np.float32] | None:
        """Return the ground's elevations in a window with pixels of ``GROUND_PIXEL_M``."""
        if not self.has_ground:
            return None
        return self._read("ground", window, np.full(window.shape, np.nan, np.float32))

    def _blocks_under(self, window: Grid) -> list[Block]:
        blocks = Box.of_grid(window).grid(self.layout.cell_m * self.layout.side)
        rows = range(-blocks.north, -blocks.north + blocks.rows)
        columns = range(blocks.west, blocks.west + blocks.columns)
        return [block for block in product(rows, columns) if block in self.entries]

    def _read(self, name: str, window: Grid, values: NDArray) -> NDArray:
        """Copy one array of each block into the ``values`` of a window, and return those."""
        for block in self._blocks_under(window.padded(1)):
            pixels = pixel_grid(self.layout.grid(block), window.cell_m)
            if common := window.intersection(pixels):
                arrays, _ = load_arrays(self.entries[block])
                values[window.slices(common)] = arrays[name][pixels.slices(common)]
        return values
