"""The maps as GeoTIFF files, and thinned out for the report to draw."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from standwise.attributes import Attribute
from standwise.field.stock import part_label
from standwise.grid import Cells, Grid
from standwise.inventory.maps import APPLICABILITY, INVENTORIED, CellMaps
from standwise.io.outputs import file_stem
from standwise.io.raster import cell_blocks, write_raster
from standwise.workflow.presentation import Presentation

DRAWN_CELLS_ACROSS = 700
"""A map in the report is thinned to no fewer than about this many cells on a side."""


@dataclass(frozen=True)
class MapFile:
    """One raster: a map of the cells times a factor, and perhaps divided by another map."""

    name: str
    source: str
    factor: float
    unit: str
    divided_by: str | None = None
    species: str | None = None
    """The species whose share this is."""

    @property
    def file_name(self) -> str:
        """The name of the file in the folder of maps."""
        return f"{file_stem(self.name)}.tif"


def map_files(presentation: Presentation, attributes: Sequence[Attribute]) -> list[MapFile]:
    """Return each delivered map, and the share of each modelled species."""
    units = presentation.column_units
    files = [
        MapFile(name, name, factor, units.get(name, ""))
        for name, factor in _unit_factors(presentation).items()
    ]
    for part in (attribute for attribute in attributes if attribute.split == "species"):
        name = f"share_{part_label(part)}"
        # Windows takes names that differ only in case for the same file.
        taken = {file_stem(file.name).casefold() for file in files}
        while file_stem(name).casefold() in taken:
            name += "_"
        share = MapFile(
            name, part.name, factor=100, unit="%", divided_by=part.whole, species=part_label(part)
        )
        files.append(share)
    return files


def map_writers(
    folder: Path, maps: CellMaps, files: Sequence[MapFile], tags: Mapping[str, str]
) -> list[Callable[[], None]]:
    """Return a function to write each of the maps, with these tags as its metadata."""
    # Each function is sent to a worker, which needs the maps but not the sources of predictors.
    bare_maps = maps.without_sources()
    return [partial(_write_map, folder, bare_maps, file, tags) for file in files]


def overview(maps: CellMaps, presentation: Presentation) -> tuple[Cells, pd.DataFrame]:
    """Return the cells that the report draws, with the delivered maps in the report's units."""
    return drawn_cells(maps, _unit_factors(presentation) | {INVENTORIED: 1.0})


def drawn_cells(maps: CellMaps, factors: Mapping[str, float]) -> tuple[Cells, pd.DataFrame]:
    """Return the cells that the report draws, with each named map times its factor.

    Of a large map these are only every so many rows and columns, which still fill a page.
    """
    step = max(1, int(math.sqrt(maps.cell_count) / DRAWN_CELLS_ACROSS))
    factors = {name: factor for name, factor in factors.items() if maps.has(name)}
    tables, rows, columns = [], [], []
    for cells, values in maps.read(list(factors)):
        is_drawn = (cells.row % step == 0) & (cells.column % step == 0)
        tables.append(values[is_drawn] * np.array(list(factors.values()), np.float32))
        rows.append(cells.row[is_drawn])
        columns.append(cells.column[is_drawn])
    cells = Cells(maps.grid, np.concatenate(rows), np.concatenate(columns))
    return cells, pd.concat(tables, ignore_index=True)


def _unit_factors(presentation: Presentation) -> dict[str, float]:
    """Return the factor that takes each delivered map from SI units to the project's."""
    factors = {name: presentation.measure(name).factor for name in presentation.attributes}
    of_errors = {f"{name}_se": factor for name, factor in factors.items()}
    return factors | of_errors | {APPLICABILITY: 1.0}


def _write_map(folder: Path, maps: CellMaps, file: MapFile, tags: Mapping[str, str]) -> None:
    """Write one map block by block. A share is missing where its whole is zero."""

    def blocks() -> Iterator[tuple[Grid, np.ndarray]]:
        for cells, table in maps.read(list(filter(None, [file.source, file.divided_by]))):
            values = table[file.source] * np.float32(file.factor)
            if file.divided_by:
                values = values / table[file.divided_by].replace(0, np.nan)
            yield from cell_blocks(cells, values.to_numpy()[:, None])

    write_raster(folder / file.file_name, maps.grid, [file.name], blocks(), [file.unit], tags)
