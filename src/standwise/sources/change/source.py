"""The comparison of two flights over all their land, and either canopy of it as a source."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Self

import numpy as np
import pandas as pd

from standwise.execution import Compute, run_all
from standwise.grid import Cells, Grid
from standwise.io.checkpoints import table_of
from standwise.io.raster import cell_table
from standwise.io.workspace import Piece, Workspace
from standwise.sources.canopy.blocks import CanopyJob
from standwise.sources.change.blocks import compare_block, surroundings
from standwise.sources.change.flights import FlightPair
from standwise.sources.clouds.cache_keys import code_version
from standwise.sources.names import without_canopy_gaps
from standwise.sources.source import BLOCK_CELLS, CellReader

BLOCK_PIXELS = 1000
"""The side of the blocks that are compared. Their margins then add about a third to the work."""


@dataclass(frozen=True)
class FlightComparison:
    """The pieces of ``compare_block`` for all the blocks that both flights cover."""

    grid: Grid
    """The cells."""
    pixels: Grid
    names: tuple[str, ...]
    """The metrics."""
    pieces: Mapping[Grid, Piece]
    plot_ids: Mapping[Grid, pd.Index]
    """The plots whose centres lie in each block."""

    @classmethod
    def of(
        cls,
        pair: FlightPair,
        grid: Grid,
        plots: pd.DataFrame,
        job: CanopyJob,
        workspace: Workspace,
        compute: Compute | None = None,
    ) -> Self:
        """Compare two aligned flights in the cells of a grid, and on some plots."""
        # Blocks are fixed to the CRS, so adding a file moves none of them.
        side = min(max(1, round(BLOCK_PIXELS * pair.pixel_m / grid.cell_m)), BLOCK_CELLS)
        located = plots.dropna(subset=["x", "y"])
        row, column = grid.locate(located["x"], located["y"])
        corners = zip((grid.north - row - 1) // side, (grid.west + column) // side, strict=True)
        plots_at = defaultdict(list)
        for plot_id, corner in zip(located.index, corners, strict=True):
            plots_at[corner].append(plot_id)

        calls = []
        souths = range((grid.north - grid.rows) // side, math.ceil(grid.north / side))
        wests = range(grid.west // side, math.ceil((grid.west + grid.columns) / side))
        for south, west in product(souths, wests):
            square = replace(grid, west=west * side, north=(south + 1) * side)
            block = grid.intersection(square.window(0, 0, side, side))
            assert block is not None
            if pair.may_cover(block):
                own_plots = located.loc[plots_at[south, west], ["x", "y", "area_m2", "outline"]]
                near = pair.near(surroundings(block, own_plots, pair.pixels))
                calls.append((near, block, own_plots))
        work = partial(compare_block, job, workspace, code_version())
        pieces = run_all(work, calls, compute, "Comparing the flights")
        blocks = [block for _, block, _ in calls]
        plot_ids = {block: own_plots.index for _, block, own_plots in calls}
        return cls(grid, pair.pixels, job.names, dict(zip(blocks, pieces, strict=True)), plot_ids)

    def of_plots(self, table: str) -> pd.DataFrame:
        """Return one of the pieces' tables of plots, with the plots of all blocks."""
        return pd.concat(
            table_of(piece.arrays, table).set_axis(self.plot_ids[block])
            for block, piece in self.pieces.items()
        )

    def canopy(self, name: str) -> "ComparedCanopy":
        """Return the cells' metrics of one of the ``CANOPIES``."""
        return ComparedCanopy(self, name)


@dataclass(frozen=True)
class ComparedCanopy:
    """The ``CellSource`` of one canopy. Its blocks are those of the comparison."""

    comparison: FlightComparison
    name: str

    @property
    def grid(self) -> Grid:
        """The grid of the cells."""
        return self.comparison.grid

    def blocks(self, names: Sequence[str], margin: int = 0) -> Iterator[tuple[Grid, CellReader]]:
        """Yield each block, and a reader of it with a margin of so many cells."""
        pieces, wanted = self.comparison.pieces, list(map(self.comparison.names.index, names))
        blocks = list(pieces)
        edges = np.array([block.bounds for block in blocks])
        for block in blocks:
            window = block.padded(margin)
            is_near = (edges[:, :2] < window.bounds[2:]) & (edges[:, 2:] > window.bounds[:2])
            near = {blocks[at]: pieces[blocks[at]] for at in np.flatnonzero(is_near.all(axis=1))}
            yield block, partial(_read_cells, near, self.name, window, names, wanted)


def _read_cells(
    pieces: Mapping[Grid, Piece], canopy: str, window: Grid, names: Sequence[str], rows: list[int]
) -> tuple[Cells, pd.DataFrame]:
    """Read the cells in a window. ``rows`` are those of the named metrics in the pieces."""
    parts = []
    for block, piece in pieces.items():
        arrays = piece.arrays
        cells = Cells(block, *np.divmod(arrays["cells"], block.columns)).on(window)
        inside = cells.within_grid()
        parts.append((cells.row[inside], cells.column[inside], arrays[canopy][rows][:, inside]))
    cells, metrics = cell_table(window, names, parts)
    return cells, without_canopy_gaps(metrics)
