"""``standwise run``: from lidar, sheets and polygons to all the deliverables."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from standwise.errors import InputError
from standwise.io.outputs import write_tables
from standwise.io.staging import staged
from standwise.notes import Note, counted
from standwise.project import Project, load_project
from standwise.workflow.delivery.deliver import Context, check_output_names, deliver
from standwise.workflow.delivery.sites import site_of_clouds, site_of_rasters, write_metrics
from standwise.workflow.delivery.tables import plot_tables
from standwise.workflow.inputs.names import attribute_names, stand_labels, stand_numbers
from standwise.workflow.inputs.reading import Inputs, read_inputs
from standwise.workflow.layers_tables import plot_fits, plot_profiles
from standwise.workflow.measure import Compute, MeasuredCells, Surfaces, measure_cells
from standwise.workflow.modelling.fitting import FittedModel
from standwise.workflow.modelling.predictors import lidar_cache, measured_metrics
from standwise.workflow.modelling.saving import save_model
from standwise.workflow.modelling.training import Training, prepare_training
from standwise.workflow.modelling.validation import validate_training
from standwise.workflow.presentation import Presentation
from standwise.workflow.results import Results, Stopwatch, input_fingerprints, write_record

CELL_STEP_M = 0.5


def run(project: str | Path | Project, compute: Compute | None = None) -> Results:
    """Make the whole inventory. Without ``[lidar]``, the job ends at validation.

    The project's output folder changes only once every result is complete.
    """
    watch, project, compute = Stopwatch(), load_project(project), compute or Compute()
    inputs = read_inputs(project, to_run=True)
    check_output_names(attribute_names(inputs))
    watch.lap("check")
    files = _sheets_and_rasters(inputs)
    with staged(project.output, "run", files) as folder:
        measured = _measure_cells(inputs, compute)
        watch.lap("measure_cells")
        training = prepare_training(inputs, compute)
        watch.lap("measure_plots")
        validation = validate_training(training, compute.workers)
        watch.lap("validate")
        settings = project.model_dump(mode="json")
        if project.lidar is None:
            tables = plot_tables(validation, Presentation.of(project))
            write_tables(folder, tables)
            results = Results(folder, tables, validation.notes)
        else:
            fitted = FittedModel.fit(training, validation, _cell_m(inputs))
            save_model(fitted, folder / "model.json")
            watch.lap("fit")
            results = _map_project(folder, training, fitted, measured, watch)
            settings["lidar"]["cell"] = fitted.cell_m
        settings["model"] |= {"attributes": list(validation.observed)}
        settings["model"] |= {"predictors": list(validation.predictors)}
        fingerprints = input_fingerprints(files, inputs.catalog)
        write_record(folder / "run.json", settings, fingerprints, watch, results.notes)
    return replace(results, folder=project.output)


def _measure_cells(inputs: Inputs, compute: Compute) -> MeasuredCells | None:
    """The plots' returns are set aside on the way, so that each file is decoded once."""
    catalog, lidar = inputs.catalog, inputs.project.lidar
    if catalog is None or lidar is None:
        return None
    return measure_cells(
        catalog,
        _cell_m(inputs),
        measured_metrics(lidar.options()),
        lidar.options(),
        lidar_cache(inputs.project.output),
        compute,
        surfaces=Surfaces(lidar.terrain, lidar.canopy_height, lidar.pixel),
        plots=inputs.survey.plots,
    )


def _map_project(
    folder: Path,
    training: Training,
    fitted: FittedModel,
    measured: MeasuredCells | None,
    watch: Stopwatch,
) -> Results:
    inputs, lidar = training.inputs, training.inputs.project.lidar
    if inputs.rasters is not None:
        site, notes = site_of_rasters(inputs.rasters, fitted), []
    else:
        assert lidar and inputs.catalog and measured
        write_metrics(folder, measured, fitted, lidar.set)
        site, notes = site_of_clouds(inputs.catalog, measured, fitted), list(measured.notes)
    site = replace(
        site,
        stands=inputs.stands,
        mask=inputs.mask,
        stand_values={
            name: stand_numbers(inputs, name).to_numpy() for name in fitted.stand_columns
        },
        stand_strata=stand_labels(inputs, fitted.strata).to_numpy(object)
        if fitted.strata
        else None,
    )
    # The cells' counts of dropped returns include those around the plots.
    of_plots = training.measured.attrs.get("notes", ())
    noted = [note for note in training.notes if note.fact not in of_plots]
    noted += map(Note, notes)
    context = Context(noted, _facts(inputs), [], _random_sample(training))
    if training.returns is not None and fitted.options is not None:
        ids, how = training.measured.index, (fitted.options.cutoff_m, fitted.options.families)
        fits = plot_fits(training.returns, ids, *how, training.measured["status"])
        write_tables(folder, {"plot_fits": fits.reset_index()})
        profiles = plot_profiles(training.returns, ids, *how)
        context.profiles.extend(one for one in profiles if one.plot_id in training.table.index)
    watch.lap("write_metrics")
    return deliver(folder, fitted, site, context, watch)


def _cell_m(inputs: Inputs) -> float:
    """Metrics and errors depend on the size of a unit, so by default cells match the plots.

    Rounding lets the measured cells outlast small changes to the plots.
    """
    if inputs.rasters is not None:
        return inputs.rasters.grid.cell_m
    if inputs.project.lidar and inputs.project.lidar.cell:
        return inputs.project.lidar.cell
    side = np.sqrt(inputs.survey.plots["area_m2"].median())
    if np.isnan(side):
        raise InputError("The plots have no size to give the cells. Set 'cell' in [lidar].")
    return max(round(side / CELL_STEP_M), 1) * CELL_STEP_M


def _random_sample(training: Training) -> pd.Series | None:
    """Plots outside the stands or the mask are no sample of the area that the totals describe."""
    inputs = training.inputs
    if inputs.project.plots.sample != "random":
        return None
    plots, units = inputs.survey.plots.loc[training.table.index], training.units([])
    inside = np.ones(len(plots), dtype=bool) if units.stand is None else units.stand >= 0
    if inputs.mask is not None:
        inside &= shapely.intersects_xy(inputs.mask, plots["x"], plots["y"])
    groups = np.arange(len(plots)) if training.group is None else training.group
    return pd.Series(groups, plots.index)[inside]


def _facts(inputs: Inputs) -> dict[str, str]:
    if inputs.catalog is None:
        return {"Lidar": "metrics made elsewhere"}
    files = inputs.catalog.files
    returns = counted(sum(file.count for file in files), "return")
    return {"Lidar": f"{returns} in {counted(len(files), 'file')}"}


def _sheets_and_rasters(inputs: Inputs) -> list[Path]:
    rasters = inputs.rasters.files if inputs.rasters else ()
    return [*inputs.project.sheets, *(file.path for file in rasters)]
