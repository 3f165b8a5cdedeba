"""The maps as files, and as the report draws them."""

import math
from pathlib import Path

import numpy as np
import pandas as pd

from standwise.execution import Compute, run_all
from standwise.grid import Cells, Grid
from standwise.inventory.blocks import APPLICABILITY, Mapped, read_maps
from standwise.io.outputs import file_stem
from standwise.io.raster import cell_blocks, write_raster
from standwise.workflow.presentation import Presentation

DRAWN_CELLS_ACROSS = 700


def write_maps(folder: Path, mapped: Mapped, shown: Presentation, compute: Compute) -> None:
    folder.mkdir()
    calls = [
        (folder, mapped.grid, mapped.files, name, factor, shown.column_units.get(name, ""))
        for name, factor in _factors(shown).items()
    ]
    list(run_all(_write_map, calls, compute, "Writing the maps"))


def overview(mapped: Mapped, shown: Presentation) -> tuple[Cells, pd.DataFrame]:
    """Of a large map, only cells in every so many rows and columns, which still fill a page."""
    step = max(1, int(math.sqrt(mapped.cells) / DRAWN_CELLS_ACROSS))
    factors, parts = _factors(shown) | {"counted": 1.0}, []
    for cells, values in read_maps(mapped.files, list(factors)):
        cells = cells.on(mapped.grid)
        kept = (cells.row % step == 0) & (cells.column % step == 0)
        table = values[kept] * np.array(list(factors.values()), np.float32)
        parts.append(table.assign(_row=cells.row[kept], _column=cells.column[kept]))
    table = pd.concat(parts, ignore_index=True)
    return Cells(mapped.grid, table.pop("_row").to_numpy(), table.pop("_column").to_numpy()), table


def _factors(shown: Presentation) -> dict[str, float]:
    factors = {name: shown.measure(name).factor for name in shown.attributes}
    return factors | {f"{name}_se": it for name, it in factors.items()} | {APPLICABILITY: 1.0}


def _write_map(
    folder: Path, grid: Grid, files: list[tuple[Grid, Path]], name: str, factor: float, unit: str
) -> None:
    blocks = (
        block
        for cells, values in read_maps(files, [name])
        for block in cell_blocks(cells.on(grid), values.to_numpy() * np.float32(factor))
    )
    write_raster(folder / f"{file_stem(name)}.tif", grid, [name], blocks, [unit])
