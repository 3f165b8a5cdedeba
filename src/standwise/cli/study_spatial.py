"""``standwise study spatial``."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from standwise.cli.options import listed
from standwise.errors import InputError

_SEVERAL_VALUES = Parameter(consume_multiple=True, negative=())


def spatial(
    *,
    out: Path = Path("study-spatial"),
    data: Annotated[
        list[Literal["gaussian", "count", "binary", "all"]] | None, _SEVERAL_VALUES
    ] = None,
    sample: Annotated[list[Literal["random", "unbalanced", "all"]] | None, _SEVERAL_VALUES] = None,
    repetitions: int = 2000,
    plots: int | None = None,
    table: Path | None = None,
    response: str | None = None,
    predictors: Annotated[list[str] | None, _SEVERAL_VALUES] = None,
    coordinates: Annotated[tuple[str, str] | None, Parameter(negative=())] = None,
    seed: int = 0,
    workers: int | None = None,
) -> None:
    """Compare k-NN, regression and the spatial model by repeated sampling.

    Parameters
    ----------
    out
        The folder for study_spatial.csv and study_spatial.png.
    data
        The kinds of response to simulate. By default gaussian.
    sample
        How plots are drawn: unbalanced favours the east. By default random.
    repetitions
        The number of samples.
    plots
        The size of a sample. By default a quarter of the units, and at most 100.
    table
        Resample this table, which has a row for every unit, instead of simulating.
    response
        The table's column to predict.
    predictors
        The table's columns to predict it from.
    coordinates
        The table's easting and northing, unless they are named x and y or the like.
    seed
        The same seed gives the same numbers.
    workers
        Processes to use. By default one for each core.
    """
    from standwise.workflow.study_spatial import read_population, study_spatial

    population = None
    wants_own_data = table or response or predictors or coordinates
    if wants_own_data:
        if not (table and response and predictors) or data:
            raise InputError(
                "To resample your own data, give --table, --response and --predictors together, "
                "and leave out --data, which chooses a simulation."
            )
        names = listed(",".join(predictors))
        population = read_population(table, response, names, coordinates)
    results = study_spatial(
        out,
        population or data or ["gaussian"],
        sample or ["random"],
        repetitions,
        plots,
        seed,
        workers,
        inputs=[table] if table else [],
    )
    for (kind, design), part in results.groupby(["data", "sample"], sort=False):
        wide = part.pivot(columns="method", index="target", values=["rmspe", "srb", "pic90"])
        # The table gets a row for each target and score, and a column for each method.
        wide = wide.stack(level=0)[part["method"].unique()]
        wide = wide.rename_axis(columns=None, index=[None, None])
        print(f"\n{kind.capitalize()} data, {design} sample")
        print(wide.to_string(float_format=_format_score))
    print(f"\nWrote {out / 'study_spatial.csv'} and {out / 'study_spatial.png'}")


def _format_score(value: float) -> str:
    """Format a score with three decimals, or with one if it is 100 or more."""
    return f"{value:.3f}" if abs(value) < 100 else f"{value:,.1f}"
