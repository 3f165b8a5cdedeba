"""``standwise validate``: score a project's model on its plots, and make no maps."""

from dataclasses import replace
from pathlib import Path

from standwise.execution import Compute
from standwise.io.staging import is_as_written_by, staged
from standwise.project import Project, load_project
from standwise.workflow.fitting import delivered_model, validate_model
from standwise.workflow.inputs.reading import read_inputs
from standwise.workflow.presentation import Presentation
from standwise.workflow.publish.deliverables import Destination, publish_shifts, publish_validation
from standwise.workflow.result_names import validate_files
from standwise.workflow.results import Results
from standwise.workflow.training import prepare_training


def validate(project: str | Path | Project, compute: Compute | None = None) -> Results:
    """Score the project's model and its baselines on held-out plots.

    It writes ``plot_*.csv`` and ``validation*.csv`` to the project's output folder.

    Parameters
    ----------
    project
        The path of a project file, or a ``Project`` from ``load_project``.
    compute
        Where the work runs. By default, on all the cores of this machine.

    Returns
    -------
    Results
        Its ``validation`` has a row for each model and attribute.
    """
    project, compute = load_project(project), compute or Compute()
    output, inputs = project.output, read_inputs(project, compute=compute)
    with staged(output, "validate", inputs.files, validate_files(inputs)) as folder:
        training = prepare_training(inputs.with_plots_shifted())
        validation = validate_model(delivered_model(training), training, compute)
        destination = Destination(folder, output)
        presentation = Presentation.of(project, inputs.attributes)
        publish_shifts(training, destination)
        results = publish_validation(validation, presentation, training, destination)
        # If the scores are those that the last run wrote, its maps are still of this model.
        is_model_of_run = is_as_written_by("run", output, folder / "validation.csv")
    if (output / "report.html").is_file() and not is_model_of_run:
        note = (
            f"The maps, stands and report in {output} are those of an earlier model, whose own "
            "validation stays in its report and workbook. `standwise run` brings them up to date."
        )
        results = replace(results, notes=(*results.notes, note))
    return results
