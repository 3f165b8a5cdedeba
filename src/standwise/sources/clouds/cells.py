"""Measure the metrics of every cell, block by block, and read them back from the cache.

A *block* is a square of cells about 500 m wide, and its *checkpoint* is the file in the cache that
holds its metrics. A *sweep* is one pass over the lidar files (see ``schedule``). A file's
*footprint* says where its returns really are. A *tally* counts what happened to the returns, and
becomes the notes. An *excerpt* is the part of a file that lies around the plots.
"""

import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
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
from standwise.notes import Note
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
from standwise.sources.clouds.land import CellSelection, no_returns_error, select_for_cells
from standwise.sources.clouds.notes import review_tallies
from standwise.sources.clouds.schedule import Sweep
from standwise.sources.clouds.tasks import pixel_grid

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_COMPUTE, NO_SURFACES = Compute(), Surfaces()


@dataclass(frozen=True)
class MeasuredCells:
    """The metrics of a survey's cells.

    The values stay in the cache until they are asked for. Read them before the same cache is used
    for the same lidar with other settings, because that removes them.
    """

    grid: Grid
    names: tuple[str, ...]
    """The names of the metrics."""
    notes: tuple[str, ...]
    """Sentences on what was dropped or lacking in the lidar."""
    measured_blocks: int
    """The number of blocks that had to be measured. The others were already in the cache."""
    job: CellJob
    box: Box
    """The extent of the returns, in ticks of 0.1 mm."""
    entries: Mapping[Block, Path]
    """The checkpoint of each block."""
    catalog: Catalog | None = field(default=None, repr=False, compare=False)
    """The lidar as it was read. Plots that are measured from it find their returns in the cache."""

    def blocks(self) -> Iterator[tuple[Grid, NDArray[np.float32]]]:
        """Yield parts of the grid, each with an array of metrics by rows by columns.

        NaN means no data.
        """
        for row, column, values in self._read_metrics(self.names):
            yield block_of(self.grid, row, column, values)

    def table(self, names: Sequence[str] | None = None) -> tuple[Cells, "pd.DataFrame"]:
        """Return the cells that have data, row after row, and some or all of their metrics."""
        names = self.names if names is None else names
        return cell_table(self.grid, names, self._read_metrics(names))

    def write(self, path: Path, names: Sequence[str] | None = None) -> None:
        """Write some or all of the metrics as a cloud-optimised GeoTIFF."""
        chosen = self if names is None else replace(self, names=tuple(names))
        units = [find_metric(name, self.job.options).unit for name in chosen.names]
        write_raster(path, self.grid, chosen.names, chosen.blocks(), units)

    def write_surfaces(self, folder: Path) -> list[Path]:
        """Write ``terrain.tif`` and ``canopy_height.tif`` if asked for, and return their paths."""
        surfaces = self.job.surfaces
        grid = self.box.grid(surfaces.pixel_m, self.grid.crs, self.grid.unit_m)
        for name in surfaces.names:
            blocks = (
                (pixel_grid(block, surfaces.pixel_m), arrays[surfaces.key(name)][np.newaxis])
                for block, arrays, _ in self._load_blocks()
            )
            write_raster(folder / f"{name}.tif", grid, [name], blocks, ["m"])
        return [folder / f"{name}.tif" for name in surfaces.names]

    def _read_metrics(self, names: Sequence[str]) -> Iterator[tuple[NDArray, NDArray, NDArray]]:
        """Yield each block's cells with data: their rows, their columns, and metrics by cells."""
        if unknown := [name for name in names if name not in self.job.names]:
            raise InputError(f"These metrics were not measured: {', '.join(unknown)}.")
        for block, arrays, stored_names in self._load_blocks():
            if len(arrays["cells"]):
                # ``cells`` numbers the block's cells with data, row after row.
                row_in_block, column_in_block = np.divmod(arrays["cells"], block.columns)
                row = row_in_block + self.grid.north - block.north
                column = column_in_block + block.west - self.grid.west
                wanted_metrics = [stored_names.index(name) for name in names]
                yield row, column, arrays["values"][wanted_metrics]

    def _load_blocks(self) -> Iterator[tuple[Grid, dict[str, NDArray], list[str]]]:
        """Yield each block's grid, the arrays of its checkpoint, and the names of its metrics."""
        for block, path in sorted(self.entries.items()):
            checkpoint = load_checkpoint(path)
            if checkpoint is None or not self.job.is_served_by(*checkpoint):
                raise StandwiseError(
                    f"A finished block in {path.parent} was changed or removed during the run. "
                    "Run again, and it will be measured anew."
                )
            arrays, facts = checkpoint
            yield self.job.layout.grid(block), arrays, facts["names"]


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
    keeps_pulses: bool = False,
) -> MeasuredCells:
    """Measure lidar metrics on every cell of a survey.

    Parameters
    ----------
    catalog
        The lidar, from ``open_lidar``.
    cell_m
        The side of a cell, from 1 to 500 m.
    names
        The metrics to compute.
    options
        The cutoffs and other settings of the metrics.
    cache
        The folder for finished blocks of cells. Those that it already has are not measured again.
    compute
        Where the work runs.
    surfaces
        The fine rasters to make in the same pass.
    plots
        Plots whose returns are to be set aside on the way. ``measure_plots`` then need not decode
        the files again, if it is given the same plots and cache.
    keeps_pulses
        Whether to keep a sample of the pulses in the cache, for comparing two flights.

    Returns
    -------
    MeasuredCells
        Its ``table`` method returns the metrics, and its ``write`` method saves them as a raster.
    """
    names = tuple(dict.fromkeys(names))
    for name in names:
        find_metric(name, options)  # This refuses an unknown name before any work is done.
    if surfaces.terrain and not catalog.rule.normalise:
        raise InputError('A terrain raster needs elevations, but heights is "above-ground".')
    layout, cache = BlockLayout.for_cells(cell_m), Path(cache).absolute()
    job = CellJob(
        layout=layout,
        names=names,
        options=options,
        rule=catalog.rule,
        surfaces=surfaces,
        excerpts=_excerpts_for(catalog, plots, cache),
        memory_gb=0,  # This is set once the number of workers is known.
        version=code_version(),
        keeps_pulses=keeps_pulses,
    )
    sweep, measured_blocks, notes = sweep_lidar(catalog, job, cache, compute)
    if not sweep.tally["cells"]:
        advice = "Use smaller cells, or plots for small clouds."
        notes.append(Note(f"No cell of {cell_m:g} m has data.", advice))
    box = Box.around(footprint.box for footprint in sweep.footprints.values() if footprint.box)
    box = sweep.selection.limited(box)
    return MeasuredCells(
        grid=box.grid(layout.cell_m, catalog.crs, catalog.unit_m),
        names=names,
        notes=tuple(map(str, notes)),
        measured_blocks=measured_blocks,
        job=job,
        box=box,
        entries=sweep.entries,
        catalog=sweep.selection.whole,
    )


def sweep_lidar(
    catalog: Catalog, job: CellJob, cache: Path, compute: Compute
) -> tuple[Sweep, int, list[Note]]:
    """Do a job on every block that the cache lacks.

    Return the finished sweep, the number of blocks that were measured, and notes on the lidar.
    """
    selection = select_for_cells(catalog, job.layout, job.margin)
    job = replace(job, rule=selection.whole.rule)
    with claiming(cache / "cells", (file.path for file in catalog.files)) as checkpoints:
        sweep, measured_blocks = _sweep_until_complete(selection, job, cache, compute)
        # List the checkpoints that this run uses, so that they stay in the cache.
        checkpoints.update(sweep.entries.values(), map(sweep.footprint_path, sweep.footprints))

    file_tallies = {file: footprint.tally for file, footprint in sweep.footprints.items()}
    with_spare = replace(selection.needed, files=selection.needed.files + selection.spare)
    notes = review_tallies(with_spare, file_tallies, sweep.tally)
    if not any(footprint.box for footprint in sweep.footprints.values()):
        raise InputError(
            f"Every return in {file_names(file.path for file in catalog.files)} is classed as "
            "noise or flagged as withheld. Check how the files were classified."
        )
    if not sweep.entries and selection.blocks is not None:
        raise no_returns_error(catalog)
    reused_blocks = len(sweep.entries) - measured_blocks
    if reused_blocks > 0:
        announce(f"Reused {reused_blocks:,} of {len(sweep.entries):,} blocks from an earlier run")
    return sweep, measured_blocks, notes


def _excerpts_for(catalog: Catalog, plots: "pd.DataFrame | None", cache: Path) -> Excerpts | None:
    """Return what to set aside for the plots, if there are any."""
    if plots is None:
        return None
    from standwise.sources.clouds.plots import plan_excerpts

    _, excerpts = plan_excerpts(catalog, plots, cache)
    return excerpts


def _sweep_until_complete(
    selection: CellSelection, job: CellJob, cache: Path, compute: Compute
) -> tuple[Sweep, int]:
    """Measure the blocks that the cache lacks. Return the last sweep and the number measured.

    One sweep is enough, unless the bounds in a file's header are wrong.
    """
    for abandoned in cache.glob("pieces-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    measured_blocks = 0
    known_footprints: dict[int, Footprint] = {}
    while True:
        with tempfile.TemporaryDirectory(
            prefix="pieces-", dir=cache, ignore_cleanup_errors=True
        ) as scratch:
            Path(scratch).chmod(cache.stat().st_mode)  # A cluster's workers may be other users.
            sweep = Sweep(selection, job, cache / "cells", Path(scratch))
            sweep.plan(known_footprints)
            if pending_returns := sweep.pending_returns():
                useful_workers = pending_returns // RETURNS_PER_WORKER
                with WorkerPool(compute, useful_workers) as workers:
                    sweep.job = replace(job, memory_gb=workers.memory_gb)
                    title = "Finding trees" if job.trees else "Measuring cells"
                    # Iterating is what runs the sweep, and moves the progress bar.
                    for _ in track(_percent_steps(sweep.run(workers)), title, 100):
                        pass
        measured_blocks += sweep.tally["measured"]
        known_footprints = sweep.footprints
        if sweep.is_complete:
            return sweep, measured_blocks


def _percent_steps(shares_done: Iterable[float]) -> Iterator[int]:
    """Yield 0 to 99, each as soon as the share of the work that is done has passed it."""
    percent = 0
    for share in shares_done:
        yield from range(percent, int(100 * share))
        percent = max(percent, int(100 * share))
    yield from range(percent, 100)
