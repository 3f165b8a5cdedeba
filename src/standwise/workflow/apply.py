"""``standwise apply``: map other lidar with a saved model.

The stages are those of ``run.py``, with the saved model in place of a fit. The words *source*,
*target*, *findings* and *staged* are defined in this package's ``__init__.py``.
"""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.execution import Compute, shared_pool
from standwise.io.files import Paths, as_locations, as_paths, fingerprint
from standwise.io.las.classes import Classes
from standwise.io.sheets.stands import StandSheet
from standwise.io.staging import protect_run, staged
from standwise.io.within import within_files
from standwise.notes import Findings
from standwise.sources.columns import Columns, host_stands, plots_in, stands_at
from standwise.units import UNIT_SYSTEMS
from standwise.workflow.apply_dates import dated_for_lidar, given_dates
from standwise.workflow.inputs.attributes import mapping_errors
from standwise.workflow.inputs.covariates import covariates_for
from standwise.workflow.inputs.names import stand_numbers, stand_texts
from standwise.workflow.inputs.other_lidar import LidarReading, open_for_model, with_usable_terrain
from standwise.workflow.inputs.peer_metrics import with_peer_metrics
from standwise.workflow.inputs.planning import cut_to_lidar, stand_settings, within_or_stands
from standwise.workflow.inputs.reading import Boundaries, Sources, read_areas
from standwise.workflow.model import OTHER_LIDAR, SavedModel
from standwise.workflow.model_file import load_model
from standwise.workflow.publish.deliverables import Destination, publish
from standwise.workflow.result_names import apply_files
from standwise.workflow.results import Results, write_record
from standwise.workflow.stages import Job, estimate, predict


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
    date: str | int | datetime.date | None = None,
    cutoff: float | str | None = None,
    canopy: bool = False,
    canopy_unit: str | None = None,
    covariates: Paths = (),
    units: str | None = None,
    name: str | None = None,
    within: str | Path | None = None,
    compute: Compute | None = None,
) -> Results:
    """Make the maps, tables and report of a saved model for other lidar.

    Parameters
    ----------
    model
        The path of the ``model.json`` that ``run`` wrote.
    lidar
        Point clouds, canopy rasters or rasters of metrics: files, folders or patterns. Clouds may
        be at addresses.
    out
        The folder for the results.
    stands, mask
        Polygon files of the stands, and of the forest to keep.
    stand_id, stand_group
        The columns of ``stands`` that name each stand and its group.
    stands_where, mask_where
        The features to use of those files, as in ``{"OWNER": [1, 5]}``. Without a ``mask``,
        ``mask_where`` makes one from features of ``stands``.
    crs, heights, ground, classes, bands
        How the lidar is read, as in a project. By default, as in the model's project.
    date
        When the lidar was flown: a day, a year, or text as in a project. By default, it comes from
        the GPS times.
    cutoff
        For point clouds and a model of another tool's metrics: the height in metres above which
        that tool took returns, or ``all``. By default, it is found at the plots.
    canopy
        Whether ``lidar`` is rasters of canopy height, or with terrain rasters as ``ground``, of
        the surface's elevation. It is understood if the model was fitted on such rasters.
    canopy_unit
        The unit of those rasters' values, such as ``cm`` or ``ft``, if they do not record it.
    covariates
        A raster for each of the model's covariates.
    units, name
        The system of units and the title of the report. By default, those of the model.
    within
        A polygon file, ``stands`` or ``all``: the land whose lidar is read. By default, remote
        lidar is limited to the stands or the mask, and local lidar is read whole.
    compute
        Where the work runs. By default, on all the cores of this machine.

    Returns
    -------
    Results
        The tables that were written, with the notes and cautions.
    """
    job, findings, out = Job(compute or Compute()), Findings(), Path(out)

    # Read the model, the polygons and the lidar's headers. The rest is as in a run, with no fit.
    saved, lidar = _with_presentation(load_model(model), units, name), as_locations(lidar)
    areas = stand_settings(stands, stand_id, stand_group, stands_where, mask, mask_where)
    flown = given_dates(date)
    findings.notes.append(OTHER_LIDAR)
    findings.errors += mapping_errors(list(saved.presentation.attributes.values()))
    given = LidarReading(crs, heights, ground, classes, tuple(bands), canopy, canopy_unit)
    limit = within_or_stands(within, crs, areas)
    source, reading = open_for_model(
        saved, Path(model), lidar, given, out, job.compute, findings, limit
    )
    target, covariate_paths = source.info.target.of_command(reading.crs), as_paths(covariates)
    sheet, mask_outline = read_areas(areas, target, findings)
    mask_outline = mask_outline if sheet else cut_to_lidar(mask_outline, source)
    with findings.attempt():
        rasters = covariates_for(
            saved.covariates,
            saved.inventory.plots_,
            covariate_paths,
            replace(target, footprint=source.info.mapped_land),
            source.info.unit_m,
            findings,
        )
    findings.raise_errors()
    columns, boundaries = _stand_columns(saved, sheet), Boundaries.of(sheet, mask_outline)
    job.watch.lap("check")

    files = [
        Path(path) for path in (model, stands, mask, *covariate_paths, *source.info.paths) if path
    ]
    files += within_files(within)
    # The results have the names of a run's, and must not replace a run on other inputs.
    protect_run(out, [*files, *as_locations(source.info.fingerprints)])
    replaces = apply_files(saved, source, boundaries)
    with staged(out, "run", files, replaces) as folder, shared_pool(job.compute):
        source = with_peer_metrics(saved, source, cutoff, findings)
        source = with_usable_terrain(saved, source.measured(saved.cell_m), findings)
        job.watch.lap("measure_cells")
        findings.notes += source.info.notes
        sources, land = Sources(source, columns, rasters), boundaries.land(source.grid)
        destination = Destination(folder, out)
        fingerprints = {file: fingerprint(file) for file in files}
        saved = dated_for_lidar(saved, Path(model), source.info, flown, fingerprints, findings)

        # Predict every cell, estimate the stands and the whole, and publish.
        with job.with_checkpoints(out, Path(model)) as job:
            maps = predict(saved, sources, land, job)
            estimates = estimate(saved, maps, land, job)
            results = publish(
                saved,
                source,
                boundaries,
                maps,
                estimates,
                findings.notes,
                destination,
                job,
                fingerprints=fingerprints,
            )

        # Record how the results were made.
        settings = {
            "model": model,
            "lidar": lidar,
            **vars(reading),
            "date": date,
            "within": within,
            "cutoff": cutoff,
            "covariates": covariate_paths,
            "stands": stands,
            "stand_id": stand_id,
            "stand_group": stand_group,
            "stands_where": stands_where,
            "mask": mask,
            "mask_where": mask_where,
            "units": saved.presentation.units,
        }
        write_record(
            folder / "run.json",
            settings=settings,
            files=files,
            fingerprints=fingerprints,
            lidar=source,
            watch=job.watch,
            dates=results.dates,
            notes=results.notes,
            equations=saved.presentation.equations,
            equation_particulars=saved.presentation.equation_particulars,
        )
    return results


def _with_presentation(model: SavedModel, units: str | None, title: str | None) -> SavedModel:
    """Return the model with other units or another title for its results, if they are given."""
    shown = replace(model.presentation, title=title or model.presentation.title)
    if units and units not in UNIT_SYSTEMS:
        raise InputError(f"The units are '{units}', but must be {' or '.join(UNIT_SYSTEMS)}.")
    if units and units != shown.units:
        # A class width is in centimetres or inches, and so does not carry over to other units.
        shown = replace(shown, units=units, given_class_width=None)
    return replace(model, presentation=shown)


def _stand_columns(model: SavedModel, sheet: StandSheet | None) -> Columns:
    """Return the source of the predictors and labels that cells take from the new stands."""
    columns = {name: stand_numbers(sheet, name).to_numpy() for name in model.stand_columns}
    if model.strata:
        texts = stand_texts(sheet, model.strata)  # This raises an error if there are no stands.
        assert sheet is not None
        columns["stratum"] = sheet.by_stand(texts).to_numpy()
    plots = model.inventory.plots_
    if sheet and "stand" in plots:
        columns["stand"] = _known_stands(model, plots["stand"], sheet)
    return Columns(model.crs, model.unit_m, pd.DataFrame(), pd.DataFrame(columns))


def _known_stands(model: SavedModel, model_labels: pd.Series, sheet: StandSheet) -> np.ndarray:
    """Return the label by which the model knows each new stand, or NaN if it does not know it.

    A new stand is one of the model's if it holds exactly the same plots. ``model_labels`` has the
    label of each plot's stand in the model.

    For example, the model had plots 1 and 2 in stand A, and plots 3 and 4 in stand B. A new stand
    that holds just plots 1 and 2 gets the label A. If plots 3 and 4 now lie in two different
    stands, B was split, and neither of those stands gets a label.
    """
    plots = plots_in(sheet.stands.crs, model.validation.plots.loc[model_labels.index], model.crs)
    # A stand's host is the stand itself, or for a narrow strip, the wider stand that it goes with.
    hosts = host_stands(sheet.stands)
    no_stand = -1  # as ``stands_at`` marks a plot outside all stands
    host_by_position = dict(enumerate(hosts)) | {no_stand: no_stand}
    new_stands = stands_at(sheet.stands, plots).map(host_by_position)
    pairs = pd.DataFrame({"old": model_labels, "new": new_stands}).drop_duplicates()
    is_split, is_merged = pairs["old"].duplicated(keep=False), pairs["new"].duplicated(keep=False)
    label_by_host = pairs[~is_split & ~is_merged].set_index("new")["old"]
    return label_by_host.reindex(hosts).to_numpy()
