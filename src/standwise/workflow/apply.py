"""``standwise apply``: a saved model on other lidar."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.execution import Compute, shared_pool
from standwise.io.files import Paths, as_paths
from standwise.io.las.classes import Classes
from standwise.io.sheets.stands import StandSheet
from standwise.io.staging import staged
from standwise.notes import Findings
from standwise.sources.columns import Columns, host_stands, plots_in, stands_at
from standwise.units import UNIT_SYSTEMS
from standwise.workflow.inputs.attributes import mapping_errors
from standwise.workflow.inputs.covariates import covariates_for
from standwise.workflow.inputs.names import stand_numbers, stand_texts
from standwise.workflow.inputs.other_lidar import LidarReading, open_for_model, with_usable_terrain
from standwise.workflow.inputs.planning import stand_settings
from standwise.workflow.inputs.reading import Boundaries, Sources, read_areas
from standwise.workflow.model import SavedModel
from standwise.workflow.model_file import load_model
from standwise.workflow.publish.deliverables import Destination, publish
from standwise.workflow.result_names import apply_files
from standwise.workflow.results import Results, write_record
from standwise.workflow.stages import Job, estimate, predict

ELSEWHERE = (
    "This is a saved model applied to other lidar. Its accuracy and errors were measured on its "
    "own plots and flight, and do not cover any difference in forest, sensor or season."
)


def apply(
    model: str | Path,
    lidar: Paths,
    out: str | Path,
    *,
    stands: str | Path | None = None,
    stand_id: str = "stand_id",
    stand_group: str | None = None,
    stands_where: Mapping[str, Any] | None = None,
    mask: str | Path | None = None,
    mask_where: Mapping[str, Any] | None = None,
    crs: str | None = None,
    heights: str | None = None,
    ground: Paths | None = None,
    classes: Classes | None = None,
    bands: Sequence[str] = (),
    covariates: Paths = (),
    units: str | None = None,
    name: str | None = None,
    compute: Compute | None = None,
) -> Results:
    """Make the maps, tables and report of a ``model.json`` for point clouds or metric rasters.

    ``crs``, ``heights``, ``ground``, ``classes`` and ``bands`` default to the model's project's.
    ``bands`` names those of rasters that have no names, and ``name`` is the report's title.
    ``covariates`` has a raster for each of the model's. ``stands_where`` and ``mask_where`` choose
    features, as in ``{"OWNER": [1, 5]}``; without a ``mask``, the latter are those of ``stands``.
    """
    job, findings, out = Job(compute or Compute()), Findings(), Path(out)
    saved, lidar = _shown_as(load_model(model), units, name), as_paths(lidar)
    areas = stand_settings(stands, stand_id, stand_group, stands_where, mask, mask_where)
    findings.note(ELSEWHERE)
    findings.errors += mapping_errors(list(saved.presentation.attributes.values()))
    given = LidarReading(crs, heights, ground, classes, tuple(bands))
    source, reading = open_for_model(saved, Path(model), lidar, given, out, job.compute, findings)
    target, paths = source.info.target.of_command(reading.crs), as_paths(covariates)
    sheet, outline = read_areas(areas, target, findings)
    with findings.attempt():
        rasters = covariates_for(
            saved.covariates, saved.inventory.plots_, paths, target, source.info.unit_m, findings
        )
    findings.raise_errors()
    columns, boundaries = _columns(saved, sheet), Boundaries.of(sheet, outline)
    job.watch.lap("check")
    files = [Path(path) for path in (model, stands, mask, *paths, *source.info.paths) if path]
    replaces = apply_files(saved, source, boundaries)
    with staged(out, "run", files, replaces) as folder, shared_pool(job.compute):
        source = with_usable_terrain(saved, source.measured(saved.cell_m), findings)
        job.watch.lap("measure_cells")
        findings.notes += source.info.notes
        sources, land = Sources(source, columns, rasters), boundaries.land(source.grid)
        destination = Destination(folder, out)
        with job.with_checkpoints(out, Path(model)) as job:
            maps = predict(saved, sources, land, job)
            estimates = estimate(saved, maps, land, job)
            results = publish(
                saved, source, boundaries, maps, estimates, findings.notes, destination, job
            )
        settings = {"model": model, "lidar": lidar, **vars(reading), "covariates": paths}
        settings |= {"stands": stands, "stand_id": stand_id, "stand_group": stand_group}
        settings |= {"stands_where": stands_where, "mask": mask, "mask_where": mask_where}
        settings |= {"units": saved.presentation.units}
        write_record(
            folder / "run.json",
            settings=settings,
            files=files,
            lidar=source,
            watch=job.watch,
            notes=results.notes,
            equations=saved.presentation.equations,
        )
    return results


def _shown_as(model: SavedModel, units: str | None, title: str | None) -> SavedModel:
    shown = replace(model.presentation, title=title or model.presentation.title)
    if units and units not in UNIT_SYSTEMS:
        raise InputError(f"The units are '{units}', but must be {' or '.join(UNIT_SYSTEMS)}.")
    if units and units != shown.units:
        shown = replace(shown, units=units, given_class_width=None)
    return replace(model, presentation=shown)


def _columns(model: SavedModel, sheet: StandSheet | None) -> Columns:
    columns = {name: stand_numbers(sheet, name).to_numpy() for name in model.stand_columns}
    if model.strata:
        texts = stand_texts(sheet, model.strata)
        columns["stratum"] = sheet and sheet.by_stand(texts).to_numpy()
    plots = model.inventory.plots_
    if sheet and "stand" in plots:
        columns["stand"] = _known_stands(model, plots["stand"], sheet)
    return Columns(model.crs, model.unit_m, pd.DataFrame(), pd.DataFrame(columns))


def _known_stands(model: SavedModel, then: pd.Series, sheet: StandSheet) -> np.ndarray:
    """A stand that holds just the plots of one of the model's takes its label; others have none."""
    plots = plots_in(sheet.stands.crs, model.validation.plots.loc[then.index], model.crs)
    hosts = host_stands(sheet.stands)
    now = stands_at(sheet.stands, plots).map(dict(enumerate(hosts)) | {-1: -1})
    pairs = pd.DataFrame({"then": then, "now": now}).drop_duplicates()
    is_one_to_one = ~pairs["then"].duplicated(keep=False) & ~pairs["now"].duplicated(keep=False)
    return pairs[is_one_to_one].set_index("now")["then"].reindex(hosts).to_numpy()
