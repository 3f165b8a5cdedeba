"""``standwise run``: from lidar, sheets and polygons to all the deliverables."""

from dataclasses import replace
from pathlib import Path

from standwise.execution import Compute, one_blas_thread, shared_pool
from standwise.io.staging import staged
from standwise.project import Project, load_project
from standwise.workflow.delivery.deliver import deliver, deliver_plots
from standwise.workflow.fitting import delivered_model, validate_model
from standwise.workflow.inputs.reading import read_inputs
from standwise.workflow.model import SavedModel
from standwise.workflow.model_file import save_model
from standwise.workflow.result_names import run_files
from standwise.workflow.results import Results, Stopwatch, write_record
from standwise.workflow.training import prepare_training


def run(project: str | Path | Project, compute: Compute | None = None) -> Results:
    """Make the whole inventory. Without ``[lidar]``, the job ends with the saved model.

    The project's output folder changes only once every result is complete.
    """
    watch, project, compute = Stopwatch(), load_project(project), compute or Compute()
    inputs = read_inputs(project, to_run=True, compute=compute)
    watch.lap("check")
    replaces = run_files(inputs)
    with staged(project.output, "run", inputs.files, replaces) as folder, shared_pool(compute):
        inputs = inputs.with_plots_shifted()
        if inputs.shifts:
            inputs.shifts.write(folder)
            watch.lap("shift_plots")
        inputs = inputs.with_cells_measured()
        watch.lap("measure_cells")
        training = prepare_training(inputs)
        watch.lap("measure_plots")
        inventory = delivered_model(training)
        validation = validate_model(inventory, training, compute)
        watch.lap("validate")
        with one_blas_thread():
            model = SavedModel.fit(inventory, training, validation)
        save_model(model, saved := folder / "model.json")
        watch.lap("fit")
        if inputs.estate.lidar is None:
            results = deliver_plots(folder, validation, model.presentation, training.notes)
        else:
            how = project.output, compute, watch
            results = deliver(folder, model, saved, inputs.estate, training.notes, *how, training)
        settings = project.model_dump(mode="json")
        settings["model"] |= {"attributes": model.attributes, "predictors": inventory.predictors}
        settings["lidar"] = settings["lidar"] and settings["lidar"] | {"cell": model.cell_m}
        record, told = folder / "run.json", (results.notes, model.presentation.equations)
        write_record(record, settings, inputs.files, inputs.estate.lidar, watch, *told)
    return replace(results, folder=project.output)
