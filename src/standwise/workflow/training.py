"""The plots as models learn from them: measured by every source, and screened."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.field.screening import contradictions, height_disagreements, height_ratio
from standwise.notes import Note, counted, listing
from standwise.project.model import ModelSettings
from standwise.returns import Returns
from standwise.sources.names import COVER_METRICS, HEIGHT_METRICS, as_predictor, find_first_metric
from standwise.sources.source import PlotValues
from standwise.survey import Survey
from standwise.workflow.covariate_faults import without_shifted_plots
from standwise.workflow.inputs.checks import checked_folds
from standwise.workflow.inputs.column_meanings import unitless_stock, whole_amounts
from standwise.workflow.inputs.reading import Inputs

FLAGS_TOLD = 5
OTHER_UNIT = 2.2
"""Lidar and field heights that differ by this factor are in different units."""
EXCLUDED, SET_ASIDE = "excluded in the project file", "set aside"


@dataclass(frozen=True)
class Training:
    inputs: Inputs
    survey: Survey
    """With only the plots in use."""
    X: pd.DataFrame
    """Those plots as an estimator takes them, with everything that could be a predictor."""
    metrics: list[str]
    """The columns of ``X`` that the lidar gives, on cells too."""
    plots: pd.DataFrame
    """Every plot, used or not: ``x``, ``y``, ``area_m2``, ``status``, ``flag`` and the metrics."""
    folds: NDArray[np.int64]
    returns: Returns | None
    """The point cloud of every plot."""
    notes: tuple[Note, ...]


def prepare_training(inputs: Inputs) -> Training:
    """Keep the plots that have every predictor, and whose trees the lidar could have seen."""
    project, survey, sources = inputs.project, inputs.survey, inputs.sources
    in_order: list = [sources.lidar, *sources.added] if sources.lidar else sources.added
    found: list[PlotValues] = [source.at_plots(survey.plots) for source in in_order]
    X, measured = pd.concat([it.predictors for it in found], axis=1), found[0].measured
    metrics = list(found[0].predictors) if sources.lidar else []
    status = measured["status"].mask(measured.index.isin(project.model.exclude_plots), EXCLUDED)
    named = [as_predictor(name) for name in project.model.predictors or []]
    if metrics and (absent := [name for name in named if name not in X]):
        raise InputError(
            f"The predictor '{absent[0]}' cannot be had from this lidar on any plot. First-return "
            "metrics need return numbers, and terrain metrics need elevations. Choose another."
        )
    for name in [*(named or metrics), *sources.columns.of_plots.select_dtypes("number")]:
        status = status.mask(
            (status == "ok") & X.reindex(columns=[name])[name].isna(), f"no value of {name}"
        )
    canopy = _canopy(inputs, X.loc[status == "ok", metrics])
    judged, unit_m = survey.plots.loc[canopy.index], sources.columns.unit_m
    judged = judged.assign(**whole_amounts(judged, inputs.attributes))
    unitless = unitless_stock(judged, inputs.attributes) if survey.trees is None else None
    aside = contradictions(survey.trees, judged, canopy, unit_m, unitless)
    aside = aside.drop(project.model.include_plots, errors="ignore")
    status[aside.index] = SET_ASIDE
    folds, used = checked_folds(project, status, X.get("group")), status.index[status == "ok"]
    flags = _height_flags(survey, measured.loc[used]) if found[0].returns else aside[:0]
    plots = survey.plots[["x", "y", "area_m2"]].assign(
        status=status, flag=pd.concat([aside, flags])
    )
    plots = plots.fillna({"flag": ""}).join(measured.drop(columns="status"))
    plots = plots.join(X[[name for it in sources.covariates for name in it.covariate.columns]])
    X, shifted = without_shifted_plots(X.loc[used], sources.covariates)
    X = X.copy()  # in one piece, which every fold slices faster
    X = X.drop(columns=[name for name in ("x", "y", "area_m2") if X[name].isna().any()])
    told = [
        *(sources.lidar.info.notes if sources.lidar else ()),
        *(it for one in found for it in one.notes),
    ]
    return Training(
        inputs,
        replace(
            survey, plots=survey.plots.loc[used], dividing_height=measured.get("dividing_height")
        ),
        X,
        [name for name in metrics if X[name].notna().all()],
        plots,
        folds,
        found[0].returns,
        (*told, *inputs.notes, *shifted, *_screening_notes(aside, flags)),
    )


def canopy_columns(model: ModelSettings, metrics: Iterable[str]) -> tuple[str | None, str | None]:
    """Those of height and of cover, which tell open ground from forest."""
    return model.canopy_height or find_first_metric(
        HEIGHT_METRICS, metrics
    ), model.canopy_cover or find_first_metric(COVER_METRICS, metrics)


def _canopy(inputs: Inputs, metrics: pd.DataFrame) -> pd.DataFrame:
    """The lidar's evidence of the canopy, once its heights are seen to be in the trees' unit."""
    model = inputs.project.model
    if not inputs.sources.computes_metrics:
        columns = dict(zip(("p95", "cover"), canopy_columns(model, metrics), strict=True))
        known = {ours: metrics[name] for ours, name in columns.items() if name in metrics}
        return pd.DataFrame(known, metrics.index)
    ratio = height_ratio(inputs.survey.trees, metrics)
    if ratio and not 1 / OTHER_UNIT < ratio < OTHER_UNIT:
        raise InputError(
            f"The lidar's canopy is {ratio:.2g} times as tall as the plots' trees, so feet are "
            "taken for metres on one side. Check the unit of the tree heights, or give the unit "
            'of Z with a vertical CRS in crs: "EPSG:26910+6360" is feet, and "+5703" metres.'
        )
    return metrics


def _height_flags(survey: Survey, measured: pd.DataFrame) -> pd.Series:
    if survey.trees is None:
        return pd.Series(dtype=str)
    odd = height_disagreements(survey.trees, measured)
    flags = [
        f"{plot.reason} (lidar {plot.lidar_height_m:.0f} m"
        + ("" if pd.isna(plot.field_height_m) else f", trees {plot.field_height_m:.0f} m")
        + ")"
        for plot in odd.itertuples()
    ]
    return pd.Series(flags, odd.index, dtype=str)


def _screening_notes(aside: pd.Series, flags: pd.Series) -> list[Note]:
    notes = [Note(f"Plot {plot} is used, but {it}.") for plot, it in flags[:FLAGS_TOLD].items()]
    if len(others := flags.index[FLAGS_TOLD:]):
        fact = f"Field and lidar heights also disagree on {listing(others, 30)}."
        notes.append(Note(fact, "Check the plots' coordinates and the tree sheet."))
    if len(aside):
        fact = (
            f"Set aside, as the trees in the sheet cannot be those that the lidar saw: "
            f"{counted(len(aside), 'plot')} ({listing(aside.index, 30)})."
        )
        advice = (
            "plot_metrics.csv gives the reasons. To keep one, list it in include_plots in [model]."
        )
        notes.append(Note(fact, advice, is_caution=True))
    return notes
