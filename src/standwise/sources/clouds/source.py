"""Point clouds as the source of an inventory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import shapely

from standwise.errors import InputError
from standwise.execution import Compute
from standwise.grid import Cells, Grid
from standwise.io.las.catalog import Catalog
from standwise.io.las.points import headers_hold
from standwise.io.sheets.placement import Target
from standwise.lidar.metrics import MetricOptions, fields_for, is_metric, metric_names
from standwise.notes import Findings, counted
from standwise.sources.clouds.cells import MeasuredCells, measure_cells
from standwise.sources.clouds.clips import clipped_land
from standwise.sources.clouds.job import Surfaces
from standwise.sources.clouds.plots import plot_returns, plot_table
from standwise.sources.names import without_canopy_gaps
from standwise.sources.source import BLOCK_CELLS, CellReader, PlotValues

CELL_STEP_M = 0.5


@dataclass(frozen=True)
class Clouds:
    catalog: Catalog
    options: MetricOptions
    cache: Path
    """Cells and plots share it, so that a file decoded for one serves the other."""
    compute: Compute = field(default_factory=Compute)
    surfaces: Surfaces = field(default_factory=Surfaces)
    metric_set: str = "core"
    """The metrics to write, besides those that the model needs."""
    assumed: Mapping[str, float] = field(default_factory=dict)
    """Metrics that these files cannot give, and what every cell takes instead."""
    cells: MeasuredCells | None = None
    only: tuple[str, ...] = ()
    """The metrics to measure, where no model will follow."""

    @property
    def names(self) -> tuple[str, ...]:
        """All that any model can ask for, so that a change of model measures nothing again."""
        sets = metric_names("all", self.options), metric_names("layers", self.options)
        return self.only or tuple(dict.fromkeys([*sets[0], *sets[1]]))

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self.catalog.notes, *(self.cells.notes if self.cells else ()))

    @property
    def target(self) -> Target:
        catalog = self.catalog
        return Target(catalog.crs, None, catalog.footprint, partial(headers_hold, catalog.files))

    @property
    def unit_m(self) -> float:
        return self.catalog.unit_m

    @property
    def grid(self) -> Grid:
        assert self.cells is not None
        return self.cells.grid

    def offers(self, name: str) -> bool:
        return is_metric(name, self.options)

    def facts(self) -> dict[str, Any]:
        files = self.catalog.files
        return {
            "files": len(files),
            "returns": sum(int(file.count) for file in files),
            "z_unit_m": sorted({float(file.z_unit_m) for file in files}),
            "heights": self.catalog.heights,
        }

    def credits(self) -> dict[str, str]:
        facts = self.facts()
        return {
            "Lidar": f"{counted(facts['returns'], 'return')} in {counted(facts['files'], 'file')}"
        }

    @property
    def paths(self) -> list[Path]:
        return []

    def fingerprints(self) -> dict[str, str]:
        return {str(file.path): file.fingerprint for file in self.catalog.files}

    def at_plots(self, plots: pd.DataFrame) -> PlotValues:
        fields, findings = fields_for(self.names), Findings()
        returns, status = plot_returns(
            self.catalog, plots, fields, self.compute, self.cache, findings=findings
        )
        table = plot_table(returns, status, self.names, self.options)
        metrics = table.drop(columns="status").dropna(axis=1, how="all").astype(float)
        # The cells' counts of dropped returns include those around the plots.
        notes = () if self.cells else tuple(map(str, findings.notes))
        return PlotValues(table, without_canopy_gaps(metrics), notes, returns)

    def measured(self, cell_m: float | None, plots: pd.DataFrame | None = None) -> Self:
        """Metrics and errors depend on the size of a unit, so by default cells match the plots.

        Rounding lets the measured cells outlast small changes to the plots.
        """
        side = np.nan if plots is None else np.sqrt(plots["area_m2"].median())
        if not cell_m and np.isnan(side):
            raise InputError("The plots have no size to give the cells. Set 'cell' in [lidar].")
        cell_m = cell_m or max(round(side / CELL_STEP_M), 1) * CELL_STEP_M
        how = self.names, self.options, self.cache, self.compute
        cells = measure_cells(self.catalog, cell_m, *how, surfaces=self.surfaces, plots=plots)
        return replace(self, cells=cells)

    def blocks(self, names: Sequence[str], margin: int = 0) -> Iterator[tuple[Grid, CellReader]]:
        """Measured blocks are small, so a square of them makes one."""
        assert self.cells is not None
        entries, side = self.cells.entries, self.cells.job.layout.side
        keys = pd.DataFrame(list(entries), columns=["row", "column"])
        span, reach = max(1, BLOCK_CELLS // side), -(-margin // side)
        for _, some in keys.groupby(list((keys - keys.min()).to_numpy().T // span)):
            (top, left), (bottom, right) = some.min().tolist(), (some.max() + 1).tolist()
            corner = {"west": left * side, "north": -top * side}
            shape = {"rows": (bottom - top) * side, "columns": (right - left) * side}
            block = replace(self.grid, **corner, **shape)
            near = product(range(top - reach, bottom + reach), range(left - reach, right + reach))
            part = replace(self.cells, entries={it: entries[it] for it in near if it in entries})
            yield block, partial(_read, part, block.padded(margin), names, self.assumed)

    def clips(self, plots: pd.DataFrame) -> shapely.Geometry | None:
        bounds = np.array([file.bounds for file in self.catalog.files])
        return clipped_land(bounds, plots, self.grid)

    @property
    def result_names(self) -> list[str]:
        return [f"{name}.tif" for name in ("metrics", "layers", *self.surfaces.names)]

    def write(self, folder: Path, needed: Sequence[str]) -> None:
        """``metrics.tif`` holds all that the model needs, so that it can be applied to that."""
        assert self.cells is not None
        shown = dict.fromkeys([*metric_names(self.metric_set, self.options), *needed])
        self.cells.write(folder / "metrics.tif", list(shown))
        self.cells.write(folder / "layers.tif", metric_names("layers", self.options))
        self.cells.write_surfaces(folder)


def _read(
    measured: MeasuredCells, window: Grid, names: Sequence[str], assumed: Mapping[str, float]
) -> tuple[Cells, pd.DataFrame]:
    cells, metrics = measured.table(names)
    inside = (cells := cells.on(window)).within_grid()
    metrics = metrics[inside].reset_index(drop=True).assign(**assumed)
    return cells.take(inside), without_canopy_gaps(metrics)
