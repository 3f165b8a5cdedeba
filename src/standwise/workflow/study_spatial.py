"""The comparison of k-NN, regression and the spatial model, on simulated or fully known data."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.execution import Compute, run_all
from standwise.io.outputs import write_tables
from standwise.io.sheets.columns import PLOTS
from standwise.io.sheets.layout import SheetLayout
from standwise.io.sheets.names import find_name, nearest
from standwise.io.sheets.records import read_sheet
from standwise.io.sheets.sheet import SheetFile
from standwise.io.staging import staged
from standwise.models.spatial.search import check_size
from standwise.notes import Findings
from standwise.progress import announce
from standwise.report.spatial_figures import study_figure
from standwise.report.style import save_figure
from standwise.simulate.spatial_populations import DATA, SAMPLES, SIDE, Population
from standwise.simulate.spatial_study import Trial

MOST_UNITS = 20_000
"""Each repetition sums a covariance over every pair of a table's rows."""

_BATCH = 20
_SPARE_PLOTS = 5
_LAYOUT = SheetLayout("table", {axis: PLOTS.quantities[axis] for axis in "xy"}, (), MOST_UNITS)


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
    """RMSPE, SRB and PIC90 of seven methods, for points and totals, over repeated samples.

    ``data`` names the kinds of population to simulate, or is one from ``read_population``.
    ``plots`` is by default a quarter of the units, and at most 100. With ``out``, the table and a
    figure are written there as ``study_spatial.csv`` and ``study_spatial.png``, but never over
    one of the ``inputs``.
    """
    for name, value, least in (
        ("repetitions", repetitions, 2),
        ("seed", seed, 0),
        ("workers", workers, 1),
    ):
        if value is not None and value < least:
            raise InputError(f"{name} is {value}, but it must be at least {least}.")
    population = data if isinstance(data, Population) else None
    kinds = ["table"] if isinstance(data, Population) else _chosen("data", data, DATA)
    size = _sample_size(plots, population)
    if population and not np.ptp(population.response):
        raise InputError(
            f"The response is {population.response[0]:g} in every row, so no method can do better "
            "than another. Choose a response that varies."
        )
    trials = [
        Trial(kind, design, size, seed, population)
        for kind in kinds
        for design in _chosen("sample", sample, SAMPLES)
    ]
    if out is None:
        return _run(trials, repetitions, workers)
    with staged(Path(out), "study-spatial", inputs) as folder:
        table = _run(trials, repetitions, workers)
        write_tables(folder, {"study_spatial": table})
        save_figure(study_figure(table), folder / "study_spatial.png")
    return table


def read_population(
    path: str | Path,
    response: str,
    predictors: Sequence[str],
    coordinates: Sequence[str] | None = None,
) -> Population:
    """A table with a row for every unit. Its coordinates are by default found as a plot sheet's."""
    findings = Findings()
    sheet = read_sheet(SheetFile(Path(path)), _LAYOUT, findings)
    if coordinates is None:
        coordinates = [
            sheet.columns[axis].header if axis in sheet.columns else axis for axis in "xy"
        ]
    headers = []
    for name in (*coordinates, response, *predictors):
        if (header := find_name(name, sheet.cells)) is None:
            raise InputError(
                f"{sheet.name} has no column '{name}'.{nearest(name, sheet.cells)} Name the "
                "coordinates, the response and the predictors as the table does."
            )
        headers.append(header)
    if not predictors or headers[2] in headers[3:]:
        raise InputError(f"Name at least one predictor, and not the response '{response}' itself.")
    columns = {header: sheet.own_numbers(header, findings) for header in headers}
    findings.raise_errors()
    for header, values in columns.items():
        rule = "is empty. Resampling needs every value: fill it in, or remove the row."
        findings.errors += sheet.about(values.isna(), header, rule)
    findings.raise_errors()
    for note in findings.notes:
        announce(str(note))
    table = np.column_stack([columns[header] for header in headers])
    return Population(table[:, :2], table[:, 3:], table[:, 2])


def _chosen(setting: str, names: Sequence[str], known: Sequence[str]) -> list[str]:
    names = [names] if isinstance(names, str) else list(names)
    if not names or set(names) - {*known, "all"}:
        raise InputError(f"{setting} is {names}. Choose from {', '.join(known)} and all.")
    return [name for name in known if name in names or "all" in names]


def _sample_size(plots: int | None, population: Population | None) -> int:
    units, predictors = population.predictors.shape if population else (SIDE**2, 6)
    least = predictors + _SPARE_PLOTS
    plots = max(min(units // 4, 100), least) if plots is None else plots
    if not least <= plots < units:
        raise InputError(
            f"Cannot sample {plots} plots from {units} units with {predictors} predictor(s). The "
            f"sample needs at least {least} plots, and must leave some units to predict."
        )
    check_size(plots)
    return plots


def _run(trials: list[Trial], repetitions: int, workers: int | None) -> pd.DataFrame:
    batches = [(range(repetitions)[at : at + _BATCH],) for at in range(0, repetitions, _BATCH)]
    tables = []
    for trial in trials:
        title = f"Drawing {repetitions:,} {trial.sample} samples of {trial.data} data"
        results = run_all(trial.repeat, batches, Compute(workers), title)
        tables.append(trial.summarise(np.concatenate(list(results))))
    return pd.concat(tables, ignore_index=True)
