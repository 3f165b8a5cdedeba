"""The plots as models learn from them: measured, screened and joined to their attributes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.field.screening import height_disagreements
from standwise.field.tally import Tally, needs_heights
from standwise.io.sheets.columns import find_name
from standwise.lidar.metrics import fields_for
from standwise.models.folds import make_folds
from standwise.models.method import Units
from standwise.notes import Note, listing
from standwise.project import Project
from standwise.returns import Returns
from standwise.workflow.inputs import names
from standwise.workflow.inputs.reading import FEWEST_PLOTS, Inputs, read_inputs
from standwise.workflow.measure import Compute, plot_returns, plot_table
from standwise.workflow.modelling.evidence import Evidence
from standwise.workflow.modelling.predictors import as_predictors, lidar_cache, measured_metrics

FEWEST_KEPT = 2
FLAGS_TOLD = 5


@dataclass(frozen=True)
class Training:
    inputs: Inputs
    returns: Returns | None
    """The point cloud of every plot."""
    measured: pd.DataFrame
    """Every plot, used or not: ``status``, ``flag`` and the metrics."""
    metrics: list[str]
    """The columns of ``table`` that the lidar gives, on cells too."""
    table: pd.DataFrame
    """The plots in use, with everything that could be a predictor."""
    group: NDArray[np.object_] | None
    folds: NDArray[np.int64]
    notes: tuple[Note, ...]

    @property
    def attributes(self) -> pd.DataFrame:
        return self.observed(names.attribute_names(self.inputs))

    @property
    def trees(self) -> pd.DataFrame | None:
        """The live trees of the plots in use."""
        return self._tally and self._tally.live

    def evidence(self, attributes: Iterable[str]) -> Evidence:
        """What folds need in order to learn these attributes or responses afresh."""
        summed = (name for name in attributes if names.attribute_kind(self.inputs, name) != "plot")
        return Evidence(self._tally, frozenset(filter(needs_heights, summed)))

    def observed(self, attributes: Iterable[str]) -> pd.DataFrame:
        """Attributes or responses on the plots in use."""
        return pd.DataFrame({name: self._observed(name) for name in attributes}, self.table.index)

    def units(self, predictors: Iterable[str], strata: str | None = None) -> Units:
        ids = self.table.index
        plots = self.inputs.survey.plots.loc[ids]
        xy_m = plots[["x", "y"]].to_numpy(np.float64) * self.inputs.unit_m
        area_m2 = plots["area_m2"].to_numpy(np.float64)
        has_stands = self.inputs.stands is not None
        return Units(
            self.table[list(predictors)],
            xy_m if np.isfinite(xy_m).all() else None,
            area_m2 if np.isfinite(area_m2).all() else None,
            names.plot_stands(self.inputs)[ids].to_numpy() if has_stands else None,
            names.plot_labels(self.inputs, strata)[ids].to_numpy(object) if strata else None,
            self.group,
        )

    @cached_property
    def _tally(self) -> Tally | None:
        tally, division = self.inputs.tally, self.measured.get("dividing_height")
        return tally and replace(tally, plot_ids=self.table.index, dividing_height=division)

    def _observed(self, name: str) -> pd.Series:
        if self._tally and names.attribute_kind(self.inputs, name) == "layer":
            return self._tally.attribute(name)
        return names.observed_attribute(self.inputs, name)


def prepare_training(
    project: Project | Inputs,
    compute: Compute | None = None,
    predictors: Sequence[str] | None = None,
) -> Training:
    """Measure the plots, and keep those that have the lidar and every named predictor."""
    inputs = project if isinstance(project, Inputs) else read_inputs(project)
    settings = inputs.project
    wanted = [*(settings.model.predictors or []), *(predictors or [])]
    returns, measured = _measure(inputs, compute or Compute())
    table = measured.drop(columns="status").dropna(axis=1, how="all").astype(float)
    table = as_predictors(table, returns is not None, settings.model.canopy_cover)
    notes = [*inputs.notes, *map(Note, measured.attrs.get("notes", []))]
    metrics = list(table)
    is_excluded = measured.index.isin(settings.model.exclude_plots)
    status = measured["status"].mask(is_excluded, "excluded in the project file")
    columns = {name: _predictor(inputs, name, table) for name in wanted if name not in table}
    table = table.join(pd.DataFrame(columns, table.index))
    for name in wanted or metrics:
        status = status.mask((status == "ok") & table[name].isna(), f"no value of {name}")
    _require_enough(status)
    used = status.index[status == "ok"]
    flags = _height_flags(inputs, measured.loc[used])
    notes += _flag_notes(flags)
    measured = measured.assign(status=status)
    measured.insert(1, "flag", flags.reindex(measured.index, fill_value=""))
    table = table.join(_other_columns(inputs).drop(columns=list(table), errors="ignore")).loc[used]
    group = settings.plots.group
    labels = names.plot_labels(inputs, group)[used].to_numpy(object) if group else None
    folds = make_folds(len(used), labels, settings.model.folds, settings.model.seed)
    _require_enough_in_folds(folds, group)
    metrics = [name for name in metrics if table[name].notna().all()]
    return Training(inputs, returns, measured, metrics, table, labels, folds, tuple(notes))


def _measure(inputs: Inputs, compute: Compute) -> tuple[Returns | None, pd.DataFrame]:
    """The plots' returns, and their status and metrics. Those for rasters come from the sheet."""
    plots, lidar = inputs.survey.plots, inputs.project.lidar
    if inputs.catalog is not None and lidar is not None:
        wanted, cache = measured_metrics(lidar.options()), lidar_cache(inputs.project.output)
        returns, status = plot_returns(inputs.catalog, plots, fields_for(wanted), compute, cache)
        return returns, plot_table(returns, status, wanted, lidar.options())
    headers = inputs.plot_sheet.sheet.cells.columns
    attributes = names.attribute_names(inputs) if inputs.rasters else []
    bands = [
        name
        for name in (inputs.rasters.names if inputs.rasters else [])
        if find_name(name, headers) and not find_name(name, attributes)
    ]
    metrics = pd.DataFrame({name: names.plot_numbers(inputs, name) for name in bands}, plots.index)
    return None, pd.concat([pd.Series("ok", plots.index, name="status"), metrics], axis=1)


def _predictor(inputs: Inputs, name: str, metrics: pd.DataFrame) -> pd.Series:
    if names.predictor_kind(inputs, name) != "metric":
        return names.plot_numbers(inputs, name)
    if metrics.empty:
        return pd.Series(np.nan, metrics.index)
    raise InputError(
        f"The predictor '{name}' cannot be had from this lidar on any plot. First-return metrics "
        "need return numbers, and terrain metrics need elevations. Choose another in [model]."
    )


def _other_columns(inputs: Inputs) -> pd.DataFrame:
    """The numeric columns of the plots, and of the stands in which they lie."""
    columns = inputs.survey.plots.select_dtypes("number")
    if inputs.stands is None:
        return columns
    at_plots = names.at_plots(inputs, inputs.stands.select_dtypes("number"))
    return columns.join(at_plots.drop(columns=list(columns), errors="ignore"))


def _require_enough(status: pd.Series) -> None:
    usable = int((status == "ok").sum())
    if usable >= FEWEST_PLOTS:
        return
    reasons = status[status != "ok"].groupby(status).groups
    why = "".join(f" Left out ({reason}): {listing(ids, 5)}." for reason, ids in reasons.items())
    raise InputError(
        f"A model needs at least {FEWEST_PLOTS} plots, and {usable} of {len(status)} "
        f"can be used.{why} Add plots, or check their coordinates and CRS."
    )


def _require_enough_in_folds(folds: NDArray[np.int64], group: str | None) -> None:
    largest = int(np.bincount(folds).max())
    if len(folds) - largest < FEWEST_KEPT:
        raise InputError(
            f"{largest} of the {len(folds)} plots are held out together by '{group}', and a model "
            f"needs at least {FEWEST_KEPT} left to learn from. Choose another group in [plots], or "
            "none."
        )


def _flag_notes(flags: pd.Series) -> list[Note]:
    notes = [
        Note(f"Plot {plot} is used, but {flag}.") for plot, flag in flags.iloc[:FLAGS_TOLD].items()
    ]
    if len(others := flags.index[FLAGS_TOLD:]):
        fact = f"Field and lidar heights also disagree on {listing(others, 30)}."
        notes.append(Note(fact, "Check the plots' coordinates and the tree sheet."))
    return notes


def _height_flags(inputs: Inputs, measured: pd.DataFrame) -> pd.Series:
    if inputs.catalog is None or inputs.survey.trees is None:
        return pd.Series(dtype=str)
    odd = height_disagreements(inputs.survey.trees, measured)
    flags = [
        f"{plot.reason} (lidar {plot.lidar_height_m:.0f} m"
        + ("" if pd.isna(plot.field_height_m) else f", trees {plot.field_height_m:.0f} m")
        + ")"
        for plot in odd.itertuples()
    ]
    return pd.Series(flags, odd.index, dtype=str)
