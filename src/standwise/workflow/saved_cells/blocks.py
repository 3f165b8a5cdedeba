"""Write one block of cells as a Parquet file, and read any window of it back.

The file has a row for each cell of the block and of its margin, with the columns named as the
arrays of a ``MappedBlock`` are. Metrics that the results' own rasters hold are left to those.

A raster is too large to check whole for the sake of a few cells. So each cell has a checksum of all
its values, wherever they are kept, and every cell that is read is checked.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import rasterio
from numpy.typing import NDArray
from rasterio.windows import Window

from standwise.grid import Cells, Grid
from standwise.io.checkpoints import Arrays, as_arrays
from standwise.sources.names import without_canopy_gaps

ROW, COLUMN, CHECKSUM = "cell row", "cell column", "checksum"
CELLS_PER_GROUP = 8192
"""The file is read in groups of this many cells, which are strips of some 30 rows of the block."""


@dataclass(frozen=True)
class BlockFile:
    """The file of one block, and the rasters that may hold some of its metrics."""

    path: Path
    grid: Grid
    """The block with its margin, in which its cells' rows and columns are counted."""
    seed: int
    """A number that enters every checksum, so that a block of other results is not taken for this
    one."""
    metrics: Sequence[str]
    metric_rasters: Sequence[Path]

    def write(self, arrays: Arrays) -> None:
        """Write the cells. The arrays must include the table ``metrics``."""
        in_rasters = self._read_rasters(arrays, self.metrics)
        own = {
            name: values
            for name, values in arrays.items()
            if name not in in_rasters or not _are_identical(values, in_rasters[name])
        }
        table = pl.DataFrame(own | {CHECKSUM: _checksums(arrays, self.seed)})
        self.path.parent.mkdir(exist_ok=True)
        with self.path.open("wb") as file:
            table.write_parquet(file, compression_level=1, row_group_size=CELLS_PER_GROUP)

    def read(self, rows: tuple[int, int], columns: tuple[int, int]) -> Arrays:
        """Return the arrays of the cells from a first to a last row and column.

        A ``ValueError`` says that they are not as they were written.
        """
        in_window = pl.col(ROW).is_between(*rows) & pl.col(COLUMN).is_between(*columns)
        try:
            with self.path.open("rb") as file:
                table = pl.scan_parquet(file).filter(in_window).collect()
            arrays = {column.name: column.to_numpy() for column in table}
            checksums = arrays.pop(CHECKSUM)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, KeyError) as error:
            raise ValueError(error) from error
        absent = [name for name in self.metrics if f"metrics {name}" not in arrays]
        arrays |= self._read_rasters(arrays, absent)
        if not np.array_equal(checksums, _checksums(arrays, self.seed)):
            raise ValueError("the cells' checksums are wrong")
        return arrays

    def _read_rasters(self, arrays: Arrays, names: Sequence[str]) -> Arrays:
        """Return those of the named metrics that the rasters have, in the cells of the arrays."""
        cells = Cells(self.grid, arrays[ROW].astype(np.int64), arrays[COLUMN].astype(np.int64))
        if not len(cells) or not names:
            return {}
        found: Arrays = {}
        for path in self.metric_rasters:
            found |= _bands_at(path, cells, names)
        return as_arrays({"metrics": without_canopy_gaps(pd.DataFrame(found))})


def _bands_at(path: Path, cells: Cells, names: Sequence[str]) -> Arrays:
    """Return the cells' values in those of the named bands that a raster has, if it covers them."""
    with rasterio.open(path) as raster:
        present = [name for name in names if name in raster.descriptions]
        x, y = cells.grid.centres(cells.row, cells.column)
        row, column = (
            (raster.bounds.top - y) // raster.res[1],
            (x - raster.bounds.left) // raster.res[0],
        )
        top, left, bottom, right = row.min(), column.min(), row.max() + 1, column.max() + 1
        if not present or min(top, left) < 0 or bottom > raster.height or right > raster.width:
            return {}
        numbers = [raster.descriptions.index(name) + 1 for name in present]
        bands = raster.read(numbers, window=Window(left, top, right - left, bottom - top))
    values = bands[:, (row - top).astype(np.intp), (column - left).astype(np.intp)]
    return dict(zip(present, values, strict=True))


def _are_identical(first: NDArray, second: NDArray) -> bool:
    return first.dtype == second.dtype and np.array_equal(first, second, equal_nan=True)


def _checksums(arrays: Arrays, seed: int) -> NDArray[np.uint32]:
    """Return for each cell the seed plus a weighted sum of the bits of its values, modulo 2³².

    The values are taken as 32-bit floats, in the order of their names, and have the weights 1, 3,
    5 and so on. An odd weight lets no change of a single value go unnoticed.
    """
    total = np.full(len(arrays[ROW]), seed, np.uint32)
    for position, name in enumerate(sorted(arrays)):
        values = arrays[name].astype(np.float32) + np.float32(0)  # This turns -0 into 0.
        values[np.isnan(values)] = np.inf  # The bits of NaN differ between machines.
        total += values.view(np.uint32) * np.uint32(2 * position + 1)
    return total
