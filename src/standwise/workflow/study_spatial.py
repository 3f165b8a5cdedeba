"""The ``study spatial`` command: compare k-NN, regression and the spatial model by resampling.

The population is simulated, or is a user's table in which every unit's response is known. A unit is
one row of the population, which a sample may take as a plot.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.execution import Compute, run_all
from standwise.io.outputs import write_tables
from standwise.io.sheets.columns import PLOTS
from standwise.io.sheets.layout import SheetLayout
from standwise.io.sheets.names import did_you_mean, find_name
from standwise.io.sheets.records import read_sheet
from standwise.io.sheets.sheet import Sheet, SheetFile
from standwise.io.staging import staged
from standwise.models.spatial.search import check_plot_count
from standwise.notes import Findings
from standwise.progress import announce
from standwise.report.spatial_figures import study_figure
from standwise.report.style import save_figure
from standwise.simulate.spatial_populations import (
    DATA_KINDS,
    GRID_SIDE,
    MODEL_COVARIATES,
    SAMPLE_DESIGNS,
    Population,
)
from standwise.simulate.spatial_study import Trial

MAX_UNITS = 20_000
"""A table's size is limited because each repetition sums a covariance over every pair of its
rows."""

MAX_DEFAULT_PLOTS = 100
"""By default a sample has at most this many plots."""
UNITS_PER_DEFAULT_PLOT = 4
"""By default a sample takes one unit in so many, up to ``MAX_DEFAULT_PLOTS``."""

_REPETITIONS_PER_TASK = 20
_SPARE_PLOTS = 5
"""A sample needs this many more plots than there are predictors."""
_LAYOUT = SheetLayout("table", {axis: PLOTS.quantities[axis] for axis in "xy"}, (), MAX_UNITS)


def study_spatial(
    out: str | Path | None = None,
    data: Sequence[str] | Population = ("gaussian",),
    sample: Sequence[str] = ("random",),
    repetitions: int = 2000,
    plots: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    inputs: Sequence[Path] = (),
) -> pd.DataFrame:
    """Score seven methods of prediction over repeated samples of a known population.

    Parameters
    ----------
    out
        A folder to write ``study_spatial.csv`` and ``study_spatial.png`` to. With None, nothing is
        written.
    data
        The kinds of population to simulate (``gaussian``, ``count``, ``binary`` or ``all``), or a
        population from ``read_population``.
    sample
        The sampling designs: ``random``, ``unbalanced`` or ``all``.
    repetitions
        The number of samples to draw for each kind of data and design.
    plots
        The size of each sample. The default is a quarter of the units, and at most 100.
    seed
        The seed of the random numbers.
    workers
        The number of worker processes, which does not affect the results.
    inputs
        Files that must not be overwritten.

    Returns
    -------
    pandas.DataFrame
        The root mean squared prediction error (``rmspe``), signed relative bias (``srb``) and
        coverage of 90% intervals (``pic90``) of each method, for points and for the total.
    """
    for name, value, minimum in (
        ("repetitions", repetitions, 2),
        ("seed", seed, 0),
        ("workers", workers, 1),
    ):
        if value is not None and value < minimum:
            raise InputError(f"{name} is {value}, but it must be at least {minimum}.")
    population = data if isinstance(data, Population) else None
    kinds = ["table"] if isinstance(data, Population) else _expand_choices("data", data, DATA_KINDS)
    sample_size = _sample_size(plots, population)
    if population and population.response.min() == population.response.max():
        raise InputError(
            f"The response is {population.response[0]:g} in every row, so no method can do better "
            "than another. Choose a response that varies."
        )
    trials = [
        Trial(kind, design, sample_size, seed, population)
        for kind in kinds
        for design in _expand_choices("sample", sample, SAMPLE_DESIGNS)
    ]
    if out is None:
        return _run_trials(trials, repetitions, workers)
    replaces = ["study_spatial.csv", "study_spatial.png"]
    with staged(Path(out), "study-spatial", inputs, replaces) as folder:
        table = _run_trials(trials, repetitions, workers)
        write_tables(folder, {"study_spatial": table})
        save_figure(study_figure(table), folder / "study_spatial.png")
    return table


def read_population(
    path: str | Path,
    response: str,
    predictors: Sequence[str],
    coordinates: Sequence[str] | None = None,
) -> Population:
    """Read a population from a table that has a row for every unit.

    Parameters
    ----------
    path
        The table's file.
    response
        The name of the column to predict.
    predictors
        The names of the predictors' columns.
    coordinates
        The names of the columns of x and y. By default they are recognised as in a plot sheet.

    Returns
    -------
    Population
        The value to give to ``study_spatial`` as ``data``.
    """
    findings = Findings()
    sheet = read_sheet(SheetFile(Path(path)), _LAYOUT, findings)
    if coordinates is None:
        coordinates = [
            sheet.columns[axis].header if axis in sheet.columns else axis for axis in "xy"
        ]
    headers = [_header_of(name, sheet) for name in (*coordinates, response, *predictors)]
    x_header, y_header, response_header, *predictor_headers = headers
    if not predictors or response_header in predictor_headers:
        raise InputError(f"Name at least one predictor, and not the response '{response}' itself.")
    columns = {header: sheet.column_numbers(header, findings) for header in headers}
    findings.raise_errors()  # An unreadable cell would otherwise be reported as empty too.
    for header, values in columns.items():
        rule = "is empty. Resampling needs every value: fill it in, or remove the row."
        findings.errors += sheet.row_messages(values.isna(), header, rule)
    findings.raise_errors()
    for note in findings.notes:
        announce(str(note))
    return Population(
        xy=np.column_stack([columns[x_header], columns[y_header]]),
        predictors=np.column_stack([columns[header] for header in predictor_headers]),
        response=columns[response_header].to_numpy(float),
    )


def _header_of(name: str, sheet: Sheet) -> str:
    """Return the header of the column that the user names, or refuse if there is none."""
    if (header := find_name(name, sheet.cells)) is None:
        raise InputError(
            f"{sheet.name} has no column '{name}'.{did_you_mean(name, sheet.cells)} Name the "
            "coordinates, the response and the predictors as the table does."
        )
    return header


def _expand_choices(setting: str, names: Sequence[str], known: Sequence[str]) -> list[str]:
    """Check the names that a setting was given, and return them with ``all`` expanded."""
    names = [names] if isinstance(names, str) else list(names)
    if not names or set(names) - {*known, "all"}:
        raise InputError(f"{setting} is {names}. Choose from {', '.join(known)} and all.")
    return [name for name in known if name in names or "all" in names]


def _sample_size(plots: int | None, population: Population | None) -> int:
    """Return the number of plots to sample, after checking that the population allows it."""
    if population:
        unit_count, predictor_count = population.predictors.shape
    else:
        unit_count, predictor_count = GRID_SIDE**2, len(MODEL_COVARIATES)
    minimum = predictor_count + _SPARE_PLOTS
    if plots is None:
        usual_size = min(unit_count // UNITS_PER_DEFAULT_PLOT, MAX_DEFAULT_PLOTS)
        plots = max(usual_size, minimum)
    if not minimum <= plots < unit_count:
        raise InputError(
            f"Cannot sample {plots} plots from {unit_count} units with {predictor_count} "
            f"predictor(s). The sample needs at least {minimum} plots, and must leave some units "
            "to predict."
        )
    check_plot_count(plots)
    return plots


def _run_trials(trials: list[Trial], repetitions: int, workers: int | None) -> pd.DataFrame:
    """Run each trial's repetitions in batches on the workers, and return the table of scores."""
    batches = [
        (range(start, min(start + _REPETITIONS_PER_TASK, repetitions)),)
        for start in range(0, repetitions, _REPETITIONS_PER_TASK)
    ]
    tables = []
    for trial in trials:
        title = f"Drawing {repetitions:,} {trial.sample} samples of {trial.data} data"
        results = run_all(trial.repeat, batches, Compute(workers), title)
        tables.append(trial.summarise(np.concatenate(list(results))))
    return pd.concat(tables, ignore_index=True)
