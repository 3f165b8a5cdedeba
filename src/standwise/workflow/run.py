"""``standwise run``: from lidar, sheets and polygons to all the deliverables, in five stages.

The stages are numbered in ``run``, and the middle three are in ``stages.py``. The results are
*staged*: written to a temporary folder, and moved into place once all are complete.
"""

from dataclasses import replace
from pathlib import Path

from standwise.execution import Compute, shared_pool
from standwise.io.files import fingerprint
from standwise.io.staging import staged
from standwise.project import Project, load_project
from standwise.workflow.change.steps import compare_flights, measure_change
from standwise.workflow.inputs.reading import Inputs, read_inputs
from standwise.workflow.model import SavedModel
from standwise.workflow.publish.deliverables import (
    Destination,
    publish,
    publish_model,
    publish_validation,
)
from standwise.workflow.result_names import run_files
from standwise.workflow.results import Results, write_record
from standwise.workflow.stages import Job, estimate, fit, predict
from standwise.workflow.training import Training, prepare_training


def run(project: str | Path | Project, compute: Compute | None = None) -> Results:
    """Make the whole inventory: maps, stand tables, tree lists, totals and the report.

    The project's output folder changes only once every result is complete. Without ``[lidar]``,
    the job ends with the saved model and its validation.

    Parameters
    ----------
    project
        The path of a project file, or a ``Project`` from ``load_project``.
    compute
        Where the work runs. By default, on all the cores of this machine.

    Returns
    -------
    Results
        The tables that were written, with the notes and cautions.
    """
    project, job = load_project(project), Job(compute or Compute())

    # 1. Read the sheets, polygons and headers, and once those are sound, the lidar itself.
    inputs = read_inputs(project, to_run=True, compute=job.compute)
    job.watch.lap("check")
    with (
        staged(project.output, "run", inputs.files, run_files(inputs)) as folder,
        shared_pool(job.compute),
    ):
        training, destination = _measure_lidar(inputs, job), Destination(folder, project.output)
        sources, boundaries = training.inputs.sources, training.inputs.boundaries
        lidar, change = sources.lidar, None

        # 2. Fit the model, and validate it.
        model, last_model = fit(training, job)
        model_file = publish_model(model, training, destination)
        fingerprints = {file: fingerprint(file) for file in inputs.files}

        if lidar is None:
            results = publish_validation(
                model.validation, model.presentation, training, destination
            )
        else:
            land = boundaries.land(lidar.grid)
            with job.with_checkpoints(project.output, model_file) as job:
                # 3. Predict every cell, and compare the canopy with that of any earlier flight.
                maps = predict(model, sources, land, job)
                flights = compare_flights(training, land, job) if sources.earlier else None
                if flights:
                    maps = replace(maps, cut_land=flights.cut_land)

                # 4. Estimate the stands, their groups and the whole, and their change.
                estimates = estimate(model, maps, land, job, training)
                if flights:
                    change = measure_change(flights, model, training, land, estimates, job)

                # 5. Publish.
                notes = training.notes
                results = publish(
                    model,
                    lidar,
                    boundaries,
                    maps,
                    estimates,
                    notes,
                    destination,
                    job,
                    training,
                    fingerprints=fingerprints,
                    change=change,
                )

        write_record(
            folder / "run.json",
            settings=_settings_used(project, model),
            files=inputs.files,
            fingerprints=fingerprints,
            lidar=lidar,
            earlier=sources.earlier,
            change=change.facts if change else None,
            watch=job.watch,
            dates=results.dates,
            notes=results.notes,
            equations=model.presentation.equations,
            equation_particulars=model.presentation.equation_particulars,
        )
        last_model.remember(model_file)
    return results


def _measure_lidar(inputs: Inputs, job: Job) -> Training:
    """Move the plots to their mapped stems, and measure the lidar in every cell and plot."""
    inputs = inputs.with_plots_shifted()
    if inputs.shifts:
        job.watch.lap("shift_plots")
    inputs = inputs.with_cells_measured()
    job.watch.lap("measure_cells")
    if inputs.sources.earlier:
        inputs = inputs.with_earlier_measured()
        job.watch.lap("measure_earlier")
    training = prepare_training(inputs)
    job.watch.lap("measure_plots")
    return training


def _settings_used(project: Project, model: SavedModel) -> dict:
    """Return the project's settings, with the choices that it left open filled in."""
    settings = project.model_dump(mode="json")
    settings["model"] |= {"attributes": model.attributes, "predictors": model.inventory.predictors}
    if settings["lidar"]:
        settings["lidar"]["cell"] = model.cell_m
    return settings
