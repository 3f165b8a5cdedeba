"""Prepare the plots for a model: measure them with every source, and screen them.

Each plot gets a status, which is ``ok`` or the reason why it is not used. A plot is set aside if
its trees cannot be those that the lidar saw. A lesser disagreement only gives it a flag.

A *source* gives predictors: it is the lidar, the named columns of the sheets, or a covariate
raster.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.estimation.inventory_dates import InventoryDates
from standwise.field.screening import height_disagreements, height_ratio
from standwise.inventory.fellings import plots_to_set_aside
from standwise.notes import Note, counted, listing
from standwise.project.model import ModelSettings
from standwise.returns import Returns
from standwise.sources.columns import plot_outlines
from standwise.sources.names import COVER_METRICS, HEIGHT_METRICS, as_predictor, find_first_metric
from standwise.survey import Survey
from standwise.workflow.inputs.checks import EXCLUDED, checked_folds, unknown_canopy_error
from standwise.workflow.inputs.column_meanings import unitless_stock, whole_amounts
from standwise.workflow.inputs.reading import Inputs

MAX_FLAG_NOTES = 5
"""So many flagged plots get a note each, and the rest share one."""
MAX_HEIGHT_RATIO = 2.2
"""Lidar and field heights that differ by more than this factor are in different units."""
SET_ASIDE = "set aside"


@dataclass(frozen=True)
class Training:
    """The plots that a model learns from, with their predictors and validation folds."""

    inputs: Inputs
    survey: Survey
    """The survey with only the plots in use."""
    X: pd.DataFrame
    """The plots in use as an estimator takes them, with everything that could be a predictor."""
    metrics: list[str]
    """The columns of ``X`` that the lidar gives, on cells too."""
    plots: pd.DataFrame
    """Every plot, used or not: ``x``, ``y``, ``area_m2``, ``status``, ``flag`` and the metrics."""
    folds: NDArray[np.int64]
    """The validation fold of each plot in use."""
    returns: Returns | None
    """The point cloud of every plot."""
    notes: tuple[Note, ...]

    @property
    def dates(self) -> InventoryDates:
        """The year that a model of these plots describes, and the dates of its inputs."""
        return self.inputs.dates_of(self.X.index)


def prepare_training(inputs: Inputs) -> Training:
    """Keep the plots that have every predictor, and whose trees the lidar could have seen."""
    project, survey, sources = inputs.project, inputs.survey, inputs.sources

    # Measure the plots with every source.
    lidar_values = sources.lidar.at_plots(survey.plots) if sources.lidar else None
    values = [source.at_plots(survey.plots) for source in sources.added]
    if lidar_values is not None:
        values.insert(0, lidar_values)
    predictors = pd.concat([source_values.predictors for source_values in values], axis=1)
    # The status comes from the lidar, or without lidar from the columns, which accept every plot.
    main_source = values[0]
    measured, returns = main_source.measured, main_source.returns
    metrics = list(lidar_values.predictors) if lidar_values else []

    # Decide which plots are used, and flag the doubtful ones among them.
    status = _status_by_predictors(inputs, measured["status"], predictors, metrics)
    # Trees that were grown to another year are compared with the lidar as they were at its flight.
    scanned = survey.at_flight(sources.lidar.info.dates if sources.lidar else None)
    set_aside = contradicted_plots(
        replace(inputs, survey=scanned), predictors.loc[status == "ok", metrics]
    )
    status[set_aside.index] = SET_ASIDE
    folds = checked_folds(project, status, predictors.get("group"))
    used = status.index[status == "ok"]
    no_flags = set_aside.iloc[:0]  # This is an empty series of texts by plot id.
    flags = _height_flags(scanned, measured.loc[used]) if sources.computes_metrics else no_flags

    # Tabulate all plots for the user, and then keep those in use for the model.
    covariate_columns = [name for raster in sources.covariates for name in raster.covariate.columns]
    plots = (
        survey.plots[["x", "y", "area_m2"]]
        .assign(status=status, flag=pd.concat([set_aside, flags]))
        .fillna({"flag": ""})
        .join(measured.drop(columns="status"))
        .join(predictors[covariate_columns])
    )
    X, covariate_notes = _model_predictors(inputs, predictors.loc[used])
    notes = (
        *(sources.lidar.info.notes if sources.lidar else ()),
        *(note for source_values in values for note in source_values.notes),
        *inputs.notes,
        *covariate_notes,
        *_screening_notes(set_aside, flags),
        *inputs.dates_of(used).cautions,
    )
    return Training(
        inputs=inputs,
        survey=replace(
            survey.dated_by(used),
            plots=survey.plots.loc[used],
            dividing_height=measured.get("dividing_height"),
        ),
        X=X,
        metrics=[name for name in metrics if X[name].notna().all()],
        plots=plots,
        folds=folds,
        returns=returns,
        notes=notes,
    )


def _model_predictors(
    inputs: Inputs, of_used_plots: pd.DataFrame
) -> tuple[pd.DataFrame, Sequence[Note]]:
    """Return the predictors that the model is fitted to, and the notes on faulty covariates."""
    screened, notes = of_used_plots, list[Note]()
    if covariates := inputs.sources.covariates:
        # This loads scikit-learn, which a check of other inputs does without.
        from standwise.workflow.covariate_faults import without_shifted_plots

        screened, notes = without_shifted_plots(of_used_plots, covariates)
    # A model can use positions or plot sizes only if every plot has them.
    incomplete = [name for name in ("x", "y", "area_m2") if screened[name].isna().any()]
    # A copy lies in one piece of memory, which every fold slices faster.
    return screened.copy().drop(columns=incomplete), notes


def canopy_columns(model: ModelSettings, metrics: Sequence[str]) -> tuple[str | None, str | None]:
    """Return the metrics of canopy height and cover, which tell open ground from forest."""
    height = model.canopy_height or find_first_metric(HEIGHT_METRICS, metrics)
    cover = model.canopy_cover or find_first_metric(COVER_METRICS, metrics)
    return height, cover


def checked_canopy_columns(training: Training) -> tuple[str | None, str | None]:
    """Return the names of the canopy's height and cover, and refuse any that is not a metric."""
    settings = training.inputs.project.model
    metrics = training.metrics or list(dict.fromkeys(map(as_predictor, settings.predictors or [])))
    canopy = canopy_columns(settings, metrics)
    for name in canopy:
        if name and name not in metrics:
            raise unknown_canopy_error(name, metrics)
    return canopy


def _status_by_predictors(
    inputs: Inputs, status: pd.Series, X: pd.DataFrame, metrics: list[str]
) -> pd.Series:
    """Return the plots' status, changed for those that are excluded or lack a predictor.

    A plot needs every predictor that the project names, or every metric if it names none. It also
    needs every numeric column that is read from the sheets as a predictor.
    """
    model = inputs.project.model
    status = status.mask(status.index.isin(model.exclude_plots), EXCLUDED)
    named = [as_predictor(name) for name in model.predictors or []]
    absent = [name for name in named if name not in X]
    if metrics and absent:
        raise InputError(
            f"The predictor '{absent[0]}' cannot be had from this lidar on any plot. First-return "
            "metrics need return numbers, and terrain metrics need elevations. Choose another."
        )
    sheet_predictors = inputs.sources.columns.of_plots.select_dtypes("number").columns
    for name in [*(named or metrics), *sheet_predictors]:
        is_missing = X[name].isna() if name in X else True
        status = status.mask((status == "ok") & is_missing, f"no value of {name}")
    return status


def contradicted_plots(inputs: Inputs, metrics: pd.DataFrame) -> pd.Series:
    """Return, by plot id, why the lidar contradicts the field data of some of these plots.

    Plots that the project lists in ``include_plots`` are never returned.
    """
    survey, canopy = inputs.survey, _canopy_metrics(inputs, metrics)
    plots = survey.plots.loc[canopy.index]
    # Without trees, the plot sheet's columns must show how much stock there is: under a standard
    # name if one is recognised, and otherwise as a column whose unit is unknown.
    plots = plots.assign(**whole_amounts(plots, inputs.attributes))
    unitless = unitless_stock(plots, inputs.attributes) if survey.trees is None else None
    stands, unit_m = inputs.boundaries.stands, inputs.sources.columns.unit_m
    overlaps = None if stands is None else _stand_overlaps(plots, stands, unit_m)
    reasons = plots_to_set_aside(survey.trees, plots, canopy, unit_m, unitless, overlaps)
    return reasons.drop(inputs.project.model.include_plots, errors="ignore")


def _stand_overlaps(plots: pd.DataFrame, stands: GeoDataFrame, unit_m: float) -> pd.DataFrame:
    """Return a row for each ``plot_id`` and ``stand_id`` that meet, with the plot's ``share``."""
    located = plots.dropna(subset=["x", "y"])
    outlines, polygons = plot_outlines(located, unit_m), stands.geometry.to_numpy()
    plot, stand = shapely.STRtree(polygons).query(outlines, predicate="intersects")
    common_area = shapely.area(shapely.intersection(outlines[plot], polygons[stand]))
    return pd.DataFrame(
        {
            "plot_id": located.index[plot],
            "stand_id": stands["stand_id"].to_numpy()[stand],
            "share": common_area / shapely.area(outlines[plot]),
        }
    )


def _canopy_metrics(inputs: Inputs, metrics: pd.DataFrame) -> pd.DataFrame:
    """Return the metrics by which plots are screened, under Standwise's names.

    Raise an error if the heights of the lidar and the trees are in different units.
    """
    model = inputs.project.model
    if not inputs.sources.computes_metrics:
        # Of metrics made elsewhere, only a height and a cover can be recognised.
        height, cover = canopy_columns(model, list(metrics))
        columns = {"p95": height, "cover": cover}
        known = {standard: metrics[name] for standard, name in columns.items() if name in metrics}
        return pd.DataFrame(known, metrics.index)
    ratio = height_ratio(inputs.survey.trees, metrics)
    if ratio and not 1 / MAX_HEIGHT_RATIO < ratio < MAX_HEIGHT_RATIO:
        cure = (
            'the unit of Z with a vertical CRS in crs: "EPSG:26910+6360" is feet, and "+5703" '
            "metres."
        )
        if inputs.sources.lidar and "canopy_unit" in inputs.sources.lidar.info.settings:
            cure = "that of the rasters as canopy_unit in [lidar]. Elevations need a ground too."
        raise InputError(
            f"The lidar's canopy is {ratio:.2g} times as tall as the plots' trees, so feet are "
            f"taken for metres on one side. Check the unit of the tree heights, or give {cure}"
        )
    return metrics


def _height_flags(survey: Survey, measured: pd.DataFrame) -> pd.Series:
    """Return, by plot id, a remark on each plot whose tree heights disagree with the lidar."""
    if survey.trees is None:
        return pd.Series(dtype=str)
    disagreements, flags = height_disagreements(survey.trees, measured), []
    for plot in disagreements.itertuples():
        trees = "" if pd.isna(plot.field_height_m) else f", trees {plot.field_height_m:.0f} m"
        flags.append(f"{plot.reason} (lidar {plot.lidar_height_m:.0f} m{trees})")
    return pd.Series(flags, disagreements.index, dtype=str)


def _screening_notes(set_aside: pd.Series, flags: pd.Series) -> list[Note]:
    """Return notes on the flagged plots, and a caution if any were set aside."""
    first, others = flags.iloc[:MAX_FLAG_NOTES], flags.index[MAX_FLAG_NOTES:]
    notes = [Note(f"Plot {plot} is used, but {flag}.") for plot, flag in first.items()]
    if len(others):
        fact = f"Field and lidar heights also disagree on {listing(others, 30)}."
        notes.append(Note(fact, "Check the plots' coordinates and the tree sheet."))
    if len(set_aside):
        fact = (
            f"Set aside, as the trees in the sheet cannot be those that the lidar saw: "
            f"{counted(len(set_aside), 'plot')} ({listing(set_aside.index, 30)})."
        )
        advice = (
            "plot_metrics.csv gives the reasons. To keep one, list it in include_plots in [model]."
        )
        notes.append(Note(fact, advice, is_caution=True))
    return notes
