"""``standwise validate``: plots only, with no maps."""

from pathlib import Path

from standwise.io.outputs import write_tables
from standwise.io.staging import staged
from standwise.project import Project, load_project
from standwise.workflow.delivery.tables import plot_tables
from standwise.workflow.measure import Compute
from standwise.workflow.modelling.training import prepare_training
from standwise.workflow.modelling.validation import validate_training
from standwise.workflow.presentation import Presentation
from standwise.workflow.results import Results


def validate(project: str | Path | Project, compute: Compute | None = None) -> Results:
    """Score the project's model and its baselines on held-out plots.

    Writes ``plot_*.csv`` and ``validation*.csv`` to the project's output folder.
    """
    project, compute = load_project(project), compute or Compute()
    with staged(project.output, "validate", project.sheets) as folder:
        validation = validate_training(prepare_training(project, compute), compute.workers)
        tables = plot_tables(validation, Presentation.of(project))
        write_tables(folder, tables)
        notes = [*validation.notes, *_beside_a_run(project.output, folder)]
    return Results(project.output, tables, tuple(notes))


def _beside_a_run(output: Path, new: Path) -> list[str]:
    earlier = output / "validation.csv"
    if not (earlier.is_file() and (output / "report.html").is_file()):
        return []
    if earlier.read_bytes() == (new / earlier.name).read_bytes():
        return []
    return [
        f"The maps, stands and report in {output} are those of an earlier model, whose own "
        "validation stays in its report and workbook. `standwise run` brings them up to date."
    ]
