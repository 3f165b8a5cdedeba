"""``standwise compare``."""

from pathlib import Path


def compare(project: Path, /, *, workers: int | None = None, scheduler: str | None = None) -> None:
    """Score many models on the same held-out plots.

    With no [compare] section, this makes the standard tables of k, distance, predictors, responses,
    species and strata.

    Parameters
    ----------
    project
        The project file.
    workers
        Processes to use. By default, the cores that memory allows.
    scheduler
        The address of a Dask scheduler that reads the lidar instead.
    """
    from standwise.project import load_project
    from standwise.report.compare_text import comparison_text
    from standwise.workflow.compare import compare as compare_models
    from standwise.workflow.measure import Compute

    settings = load_project(project)
    print(comparison_text(compare_models(settings, Compute(workers, scheduler))))
    print(f"The tables and figures are in {settings.output}, starting with compare.csv.")
