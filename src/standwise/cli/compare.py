"""``standwise compare``."""

from pathlib import Path

from standwise.cli import options


def compare(
    project: Path, /, *, computing: options.ComputeOptions = options.DEFAULT_COMPUTE_OPTIONS
) -> None:
    """Score many models on the same held-out plots.

    With no [compare] section, this makes the standard tables of k, distance, predictors, responses,
    species and strata.

    Parameters
    ----------
    project
        The project file.
    """
    from standwise.project import load_project
    from standwise.report.compare_text import comparison_text
    from standwise.workflow.compare import compare as compare_models

    settings = load_project(project)
    print(comparison_text(compare_models(settings, computing.compute())))
    print(f"The tables and figures are in {settings.output}, starting with compare.csv.")
