"""``standwise validate``: plots only, with no maps."""

from dataclasses import replace
from pathlib import Path

from standwise.execution import Compute
from standwise.io.staging import is_as_written_by, staged
from standwise.project import Project, load_project
from standwise.workflow.delivery.deliver import deliver_plots
from standwise.workflow.fitting import delivered_model, validate_model
from standwise.workflow.inputs.reading import read_inputs
from standwise.workflow.presentation import Presentation
from standwise.workflow.result_names import validate_files
from standwise.workflow.results import Results
from standwise.workflow.training import prepare_training


def validate(project: str | Path | Project, compute: Compute | None = None) -> Results:
    """Score the project's model and its baselines on held-out plots.

    Writes ``plot_*.csv`` and ``validation*.csv`` to the project's output folder.
    """
    project, compute = load_project(project), compute or Compute()
    output, inputs = project.output, read_inputs(project, compute=compute)
    with staged(output, "validate", inputs.files, validate_files(inputs)) as folder:
        inputs = inputs.with_plots_shifted()
        if inputs.shifts:
            inputs.shifts.write(folder)
        training = prepare_training(inputs)
        validation = validate_model(delivered_model(training), training, compute)
        shown = Presentation.of(project, inputs.attributes)
        results = deliver_plots(folder, validation, shown, training.notes)
        is_same = is_as_written_by("run", output, folder / "validation.csv")
    if (output / "report.html").is_file() and not is_same:
        note = (
            f"The maps, stands and report in {output} are those of an earlier model, whose own "
            "validation stays in its report and workbook. `standwise run` brings them up to date."
        )
        results = replace(results, notes=(*results.notes, note))
    return replace(results, folder=output)
