"""``standwise estimate``: the tables and sheets of any polygons, from the results of a run.

It is the last two stages of ``run.py``, with the saved cells in place of new predictions. The
polygons are treated as a run's stands are, within the same mask.
"""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import shapely

from standwise.errors import InputError
from standwise.execution import Compute, shared_pool
from standwise.io.sheets.placement import Target
from standwise.io.staging import staged
from standwise.io.workspace import Workspace
from standwise.models.areas import Land
from standwise.notes import Findings
from standwise.workflow import stages
from standwise.workflow.area_coverage import AreaCoverage
from standwise.workflow.inputs.areas import Polygons, area_source, read_area_sheet
from standwise.workflow.inputs.reading import Boundaries
from standwise.workflow.presentation import Presentation
from standwise.workflow.publish.areas import publish_areas, unpublished_results
from standwise.workflow.publish.deliverables import Destination
from standwise.workflow.publish.tables import figure_columns
from standwise.workflow.result_names import estimate_files
from standwise.workflow.results import Results, Stopwatch, write_record
from standwise.workflow.saved_cells import INDEX_FILE
from standwise.workflow.saved_cells.reading import SavedResults
from standwise.workflow.stages import Job

MAX_CELLS_IN_MEMORY = 200_000
MAX_AREAS_IN_MEMORY = 500
"""A job with more cells or areas than these is worth starting workers for, and uses the disk."""


@contextmanager
def _collecting_only_new_garbage() -> Iterator[None]:
    """Keep the garbage collector from searching all the objects of the imported libraries.

    It would otherwise take a fifth of the time for one polygon.
    """
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@_collecting_only_new_garbage()
def estimate(
    results: str | Path | Results,
    areas: Polygons,
    out: str | Path | None = None,
    *,
    id: str | Sequence[str] | None = None,
    group: str | None = None,
    where: Mapping[str, Any] | None = None,
    layer: str | None = None,
    crs: str | None = None,
    name: str | None = None,
    compute: Compute | None = None,
) -> Results:
    """Estimate any polygons, such as a sale area, from the results of ``run`` or ``apply``.

    Parameters
    ----------
    results
        The folder of results, or what ``run`` or ``apply`` returned. It is only read.
    areas
        A polygon file, a GeoDataFrame, a GeoSeries or a Shapely polygon, in any CRS. Polygons
        without one are taken to be in that of the maps.
    out
        A folder for the tables, the FVS database and the report. Without one, nothing is written.
    id
        The column that names each area, or several that do so together. Features of one name are
        joined. By default it is the run's, or else ``stand_id``, ``name`` or ``id``, or else the
        features are numbered.
    group
        A column by which areas are totalled.
    where
        The features to use, as in ``{"year": [2027, 2028]}``.
    layer
        The layer of the file, if it has several.
    crs
        The CRS of the polygons, if they carry none or a wrong one.
    name
        The title of the report. By default, that of the run.
    compute
        Where the work on a large part of a forest runs. By default, on all the cores of this
        machine. A few polygons are always estimated in this process.

    Returns
    -------
    Results
        Its ``stands`` has a row for each area, and its ``totals`` are of all of them together.
    """
    watch, findings = Stopwatch(), Findings()
    saved = SavedResults.open(_folder_of(results))
    if name:
        presentation = replace(saved.model.presentation, title=name)
        saved = replace(saved, model=replace(saved.model, presentation=presentation))
    index, model = saved.index, saved.model
    if out is not None:
        _refuse_output_in_results(Path(out), saved.folder)

    source = area_source(areas, layer, crs, where)
    target = Target(index.grid.crs, footprint=shapely.box(*index.grid.bounds), has_project=False)
    sheet = read_area_sheet(source, id, group, index.id_columns, target, findings)
    findings.raise_errors()
    boundaries = _without_old_figures(Boundaries.of(sheet, index.mask), model.presentation)
    land = saved.land_of(sheet.stands)
    watch.lap("check")

    with ExitStack() as stack:
        files = [saved.folder / INDEX_FILE, *([source.path] if source.frame is None else [])]
        if out is not None:
            folder = stack.enter_context(
                staged(Path(out), "estimate", files, estimate_files(model))
            )
        job = stack.enter_context(_job_for(land, index.grid.cell_area_m2, compute, watch))
        maps = saved.maps_under(land, job.workspace, job.compute)
        coverage = AreaCoverage.of(sheet, land, maps)
        coverage.require_mapped_land()
        watch.lap("read_cells")
        estimates = stages.estimate(model, maps, land, job, errors=saved.errors)
        notes = [*index.notes, *findings.notes]
        if out is None:
            notes += coverage.notes(model.presentation)
            return unpublished_results(model, boundaries, estimates, notes)

        destination = Destination(folder, Path(out))
        published = publish_areas(
            saved, boundaries, coverage, maps, estimates, notes, destination, job
        )
        settings = {
            "results": saved.folder,
            "areas": source.path,
            "id": list(sheet.id_columns),
            "group": group,
            "where": source.where,
            "layer": layer,
            "crs": crs,
            "units": model.presentation.units,
        }
        write_record(
            folder / "run.json",
            settings=settings,
            files=files,
            lidar=None,
            watch=watch,
            dates=published.dates,
            notes=published.notes,
            equations=model.presentation.equations,
            equation_particulars=model.presentation.equation_particulars,
        )
    return published


def _folder_of(results: str | Path | Results) -> Path:
    """Return the folder of some results."""
    folder = results.folder if isinstance(results, Results) else results
    if folder is None:
        raise InputError("These results have no folder. Give those of `run` or `apply`.")
    return Path(folder)


def _refuse_output_in_results(out: Path, results: Path) -> None:
    """Refuse an output folder that is the run's own or lies within it, however it is spelled."""
    out = out.resolve()
    if any(folder.exists() and folder.samefile(results) for folder in (out, *out.parents)):
        beside = results.resolve().parent / "sale"
        raise InputError(
            f"The output folder {out} is the folder of the run's results or lies within it, and "
            f"estimate never writes there. Choose another, such as {beside}."
        )


def _without_old_figures(boundaries: Boundaries, presentation: Presentation) -> Boundaries:
    """Drop the estimates from the areas' own columns, if they come from a ``stands.gpkg``."""
    columns = boundaries.client_columns
    if columns is None or not {"mapped_pct", "extrapolated_pct"} <= set(columns):
        return boundaries
    return replace(
        boundaries,
        client_columns=columns.drop(columns=figure_columns(presentation), errors="ignore"),
    )


@contextmanager
def _job_for(
    land: Land, cell_area_m2: float, compute: Compute | None, watch: Stopwatch
) -> Iterator[Job]:
    """Yield a job in this process and its memory, or one with workers and a temporary folder."""
    cell_count = land.areas["area_ha"].iloc[-1] * 1e4 / cell_area_m2
    if cell_count <= MAX_CELLS_IN_MEMORY and len(land.areas) <= MAX_AREAS_IN_MEMORY:
        yield Job(Compute(workers=1), watch=watch)
        return
    compute = compute or Compute()
    if compute.scheduler:  # A cluster's workers cannot see this machine's temporary folder.
        compute = Compute()
    # Windows cannot remove a file while its arrays are mapped.
    scratch = TemporaryDirectory(prefix="standwise-", ignore_cleanup_errors=True)
    with scratch as folder, shared_pool(compute):
        yield Job(compute, Workspace(Path(folder)), watch)
