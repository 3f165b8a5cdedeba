"""The maps as files, and as the report draws them."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from standwise.attributes import Attribute
from standwise.field.stock import part_label
from standwise.grid import Cells, Grid
from standwise.inventory.blocks import APPLICABILITY, Mapped, read_maps
from standwise.io.outputs import file_stem
from standwise.io.raster import cell_blocks, write_raster
from standwise.workflow.presentation import Presentation

DRAWN_CELLS_ACROSS = 700


def map_jobs(
    folder: Path, mapped: Mapped, shown: Presentation, species: list[Attribute]
) -> list[Callable[[], None]]:
    """``species`` are parts of a whole, and are mapped as their shares of it."""
    units = shown.column_units
    maps = [(name, [name], factor, units.get(name, "")) for name, factor in _factors(shown).items()]
    for part in species:
        name, taken = f"share_{part_label(part)}", {file_stem(it[0]).casefold() for it in maps}
        while file_stem(name).casefold() in taken:
            name += "_"
        maps.append((name, [part.name, str(part.whole)], 100, "%"))
    return [partial(_write_map, folder, mapped.grid, mapped.files, *one) for one in maps]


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
    folder: Path,
    grid: Grid,
    files: list[tuple[Grid, Path]],
    name: str,
    columns: list[str],
    factor: float,
    unit: str,
) -> None:
    """The map is the first column, over the second if there is one."""

    def blocks() -> Iterator[tuple[Grid, np.ndarray]]:
        for cells, table in read_maps(files, columns):
            values = table[columns[0]] * np.float32(factor)
            values = values / table[columns[1]].replace(0, np.nan) if columns[1:] else values
            yield from cell_blocks(cells.on(grid), values.to_numpy()[:, None])

    write_raster(folder / f"{file_stem(name)}.tif", grid, [name], blocks(), [unit])
