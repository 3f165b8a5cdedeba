"""Metrics of every cell, measured in blocks that wait in the cache."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import Box
from standwise.errors import InputError, StandwiseError
from standwise.execution import Compute, WorkerPool
from standwise.grid import Cells, Grid
from standwise.io.cache_claims import claiming
from standwise.io.checkpoints import load_checkpoint
from standwise.io.files import file_names
from standwise.io.las.catalog import Catalog
from standwise.io.raster import block_of, cell_table, write_raster
from standwise.lidar.metrics import MetricOptions, find_metric
from standwise.progress import announce, track
from standwise.sources.clouds.cache_keys import code_version
from standwise.sources.clouds.job import (
    RETURNS_PER_WORKER,
    Block,
    BlockLayout,
    CellJob,
    Excerpts,
    Footprint,
    Surfaces,
)
from standwise.sources.clouds.notes import review
from standwise.sources.clouds.schedule import Sweep
from standwise.sources.clouds.tasks import pixel_grid

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_COMPUTE, NO_SURFACES = Compute(), Surfaces()


@dataclass(frozen=True)
class MeasuredCells:
    """Read it before the same cache is used again."""

    grid: Grid
    names: tuple[str, ...]
    notes: tuple[str, ...]
    measured_blocks: int
    """The blocks that this call had to measure; the others were in the cache."""
    job: CellJob
    box: Box
    entries: Mapping[Block, Path]

    def blocks(self) -> Iterator[tuple[Grid, NDArray[np.float32]]]:
        """Parts of the grid with their ``[bands, rows, columns]``. NaN is no data."""
        for row, column, values in self._read(self.names):
            yield block_of(self.grid, row, column, values)

    def table(self, names: Sequence[str] | None = None) -> tuple[Cells, "pd.DataFrame"]:
        """The cells that have data, row after row, and their metrics."""
        names = self.names if names is None else names
        return cell_table(self.grid, names, self._read(names))

    def write(self, path: Path, names: Sequence[str] | None = None) -> None:
        """Write some or all of the metrics as a cloud-optimised GeoTIFF."""
        chosen = self if names is None else replace(self, names=tuple(names))
        units = [find_metric(name, self.job.options).unit for name in chosen.names]
        write_raster(path, self.grid, chosen.names, chosen.blocks(), units)

    def write_surfaces(self, folder: Path) -> list[Path]:
        """Write ``terrain.tif`` and ``canopy_height.tif``, if they were asked for."""
        surfaces = self.job.surfaces
        grid = self.box.grid(surfaces.pixel_m, self.grid.crs, self.grid.unit_m)
        for name in surfaces.names:
            blocks = (
                (pixel_grid(block, surfaces.pixel_m), arrays[surfaces.key(name)][np.newaxis])
                for block, arrays, _ in self._entries()
            )
            write_raster(folder / f"{name}.tif", grid, [name], blocks, ["m"])
        return [folder / f"{name}.tif" for name in surfaces.names]

    def _read(self, names: Sequence[str]) -> Iterator[tuple[NDArray, NDArray, NDArray]]:
        if unknown := [name for name in names if name not in self.job.names]:
            raise InputError(f"These metrics were not measured: {', '.join(unknown)}.")
        for block, arrays, stored in self._entries():
            if len(arrays["cells"]):
                row, column = np.divmod(arrays["cells"], block.columns)
                values = arrays["values"][[stored.index(name) for name in names]]
                yield (
                    row + self.grid.north - block.north,
                    column + block.west - self.grid.west,
                    values,
                )

    def _entries(self) -> Iterator[tuple[Grid, dict[str, NDArray], list[str]]]:
        for block, path in sorted(self.entries.items()):
            entry = load_checkpoint(path)
            if entry is None or not self.job.products <= {*entry[1]["names"], *entry[0]}:
                raise StandwiseError(
                    f"A finished block in {path.parent} was changed or removed during the run. "
                    "Run again, and it will be measured anew."
                )
            yield self.job.layout.grid(block), entry[0], entry[1]["names"]


def measure_cells(
    catalog: Catalog,
    cell_m: float,
    names: Sequence[str],
    options: MetricOptions,
    cache: Path,
    compute: Compute = DEFAULT_COMPUTE,
    *,
    surfaces: Surfaces = NO_SURFACES,
    plots: "pd.DataFrame | None" = None,
) -> MeasuredCells:
    """Measure every cell, except in blocks that the ``cache`` folder already has.

    With ``plots``, their returns are set aside on the way, so that ``measure_plots`` with the same
    plots and cache need not decode anything again.
    """
    names = tuple(dict.fromkeys(names))
    for name in names:
        find_metric(name, options)
    if surfaces.terrain and not catalog.rule.normalise:
        raise InputError('A terrain raster needs elevations, but heights is "above-ground".')
    layout, cache = BlockLayout.for_cells(cell_m), Path(cache).absolute()
    job = CellJob(
        layout=layout,
        names=names,
        options=options,
        rule=catalog.rule,
        surfaces=surfaces,
        excerpts=_excerpts(catalog, plots, cache),
        memory_gb=0,
        version=code_version(),
    )
    with claiming(cache / "cells", (file.path for file in catalog.files)) as used:
        sweep, measured = _sweep(catalog, job, cache, compute)
        used.update(sweep.entries.values(), map(sweep.footprint_path, sweep.footprints))
    tallies = {file: footprint.tally for file, footprint in sweep.footprints.items()}
    notes = review(catalog, tallies, sweep.tally)
    boxes = [footprint.box for footprint in sweep.footprints.values() if footprint.box]
    if not boxes:
        raise InputError(
            f"Every return in {file_names(file.path for file in catalog.files)} is classed as "
            "noise or flagged as withheld. Check how the files were classified."
        )
    if not sweep.tally["cells"]:
        notes.append(
            f"No cell of {cell_m:g} m has data. Use smaller cells, or plots for small clouds."
        )
    if reused := max(0, len(sweep.entries) - measured):
        announce(f"Reused {reused:,} of {len(sweep.entries):,} blocks from an earlier run")
    box = Box.around(boxes)
    grid = box.grid(layout.cell_m, catalog.crs, catalog.unit_m)
    return MeasuredCells(grid, names, tuple(notes), measured, job, box, sweep.entries)


def _excerpts(catalog: Catalog, plots: "pd.DataFrame | None", cache: Path) -> Excerpts | None:
    if plots is None:
        return None
    from standwise.sources.clouds.plots import plan_excerpts

    return plan_excerpts(catalog, plots, cache)[1]


def _sweep(catalog: Catalog, job: CellJob, cache: Path, compute: Compute) -> tuple[Sweep, int]:
    """Also returns the number of blocks that were measured."""
    for abandoned in cache.glob("pieces-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    measured = 0
    known: dict[int, Footprint] = {}
    while True:
        with tempfile.TemporaryDirectory(
            "", "pieces-", cache, ignore_cleanup_errors=True
        ) as scratch:
            Path(scratch).chmod(cache.stat().st_mode)  # a cluster's workers may be other users
            sweep = Sweep(catalog, job, cache / "cells", Path(scratch))
            sweep.plan(known)
            if pending := sweep.pending_returns():
                with WorkerPool(compute, pending // RETURNS_PER_WORKER) as workers:
                    sweep.job = replace(job, memory_gb=workers.memory_gb)
                    for _ in track(_percent(sweep.run(workers)), "Measuring cells", 100):
                        pass
        measured, known = measured + sweep.tally["measured"], sweep.footprints
        if sweep.complete:
            return sweep, measured


def _percent(shares: Iterable[float]) -> Iterator[int]:
    """One item for each per cent of progress."""
    done = 0
    for share in shares:
        yield from range(done, int(100 * share))
        done = max(done, int(100 * share))
    yield from range(done, 100)
