"""Check that the model which a project asks for can be fitted to its plots."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.field.stock import StockClasses
from standwise.models.folds import make_folds
from standwise.models.methods import METHODS
from standwise.notes import Findings, listing
from standwise.project import Project
from standwise.sources.source import Lidar
from standwise.survey import Survey
from standwise.workflow.presentation import Presentation

EXCLUDED = "excluded in the project file"
"""The status of a plot that ``exclude_plots`` names."""
MIN_PLOTS = 4
MIN_TRAINING_PLOTS = 2
"""Every fold of the validation must leave at least this many plots to learn from."""


def check_model(
    project: Project,
    survey: Survey,
    lidar: Lidar | None,
    findings: Findings,
    unused_plots: Collection[str] = (),
) -> None:
    """Check ``[model]`` against the inputs.

    ``unused_plots`` are in the plot sheet but not in the survey. ``exclude_plots`` may name them.
    """
    model, ids = project.model, survey.plots.index
    for key, known in (("exclude_plots", {*ids, *unused_plots}), ("include_plots", set(ids))):
        if unknown := [plot for plot in getattr(model, key) if plot not in known]:
            findings.errors.append(
                f"{key} in [model] lists {listing(unknown)}, which the plot sheet does not have. "
                f"Its plots are {listing(ids)}."
            )
    unplaced = ids[survey.plots["x"].isna()]
    # Where metrics are computed on the plots, those without coordinates are simply not used.
    uses_unplaced = len(unplaced) and not (lidar and lidar.info.computes_metrics)
    if uses_unplaced and getattr(METHODS[model.method].estimator(model), "needs_positions", False):
        findings.errors.append(
            f"This {model.method} model needs the plots' coordinates, and the plot sheet has none "
            f"for {listing(unplaced, 6)}. Give columns x and y, or name them in [plots] columns."
        )
    for name in filter(None, (model.canopy_height, model.canopy_cover)):
        if lidar and not lidar.info.offers(name):
            findings.errors.append(str(unknown_canopy_error(name, lidar.info.names)))
    if survey.trees is not None and project.trees:
        with findings.attempt():
            is_used = survey.trees["live"] & ~survey.trees["plot_id"].isin(model.exclude_plots)
            stock_classes(project, survey.trees[is_used])  # This raises any error in [stock].


def stock_classes(project: Project, live_trees: pd.DataFrame) -> StockClasses:
    """Return the species and diameter classes into which the project divides its stock."""
    width_cm, stock = Presentation.of(project, ()).class_width_cm, project.stock
    groups = project.trees.groups if project.trees else None
    return StockClasses.of(live_trees, width_cm, stock.species, stock.sizes_cm, groups)


def no_predictors_error(columns: Iterable[str]) -> InputError:
    """Return the error for a project with neither lidar nor named predictors."""
    return InputError(
        "There is nothing to predict from. Add [lidar], or name plot columns in [model], as in "
        f'predictors = ["..."]. There are {listing(columns, 40)}.'
    )


def unknown_canopy_error(name: str, metrics: Sequence[str]) -> InputError:
    """Return the error for a ``canopy_height`` or ``canopy_cover`` that is not a metric."""
    return InputError(
        f"'{name}' in [model] must be a metric that every plot and the lidar have. There are "
        f"{listing(metrics, 40) or 'none'}."
    )


def describe_unused_plots(status: pd.Series, limit: int = 12) -> list[str]:
    """Return a sentence for each reason why plots are not used, with the ids of those plots."""
    reasons = status[status != "ok"].groupby(status).groups
    return [f"Plots left out ({why}): {listing(ids, limit)}." for why, ids in reasons.items()]


def checked_folds(
    project: Project, status: pd.Series, groups: pd.Series | None
) -> NDArray[np.int64]:
    """Return the validation fold of each plot whose status is ``ok``.

    Raise an error if those plots are too few or too many for the method.

    ``status`` has ``ok``, or the reason for leaving the plot out, by plot id. Plots with the same
    label in ``groups`` are held out together.
    """
    model, used = project.model, status.index[status == "ok"]
    if len(used) < MIN_PLOTS:
        why = "".join(f" {sentence}" for sentence in describe_unused_plots(status, 5))
        raise InputError(
            f"A model needs at least {MIN_PLOTS} plots, and {len(used)} of {len(status)} can be "
            f"used.{why} Add plots, or check their coordinates and CRS."
        )
    method = METHODS[model.method]
    max_plots = method.max_plots(model)
    if max_plots is not None and len(used) > max_plots:
        raise InputError(
            f"There are {len(used):,} plots, but the method '{model.method}' takes at most "
            f"{max_plots:,}. Split the project by region, or choose another method."
        )
    labels = None if groups is None else groups[used].to_numpy(object)
    folds = make_folds(len(used), labels, model.folds, model.seed)
    largest_fold_size = int(np.bincount(folds).max())
    needed = max(MIN_TRAINING_PLOTS, method.min_training_plots(model))
    if len(folds) - largest_fold_size < needed:
        raise InputError(
            f"{largest_fold_size} of the {len(folds)} plots are held out together, and this model "
            f"needs at least {needed} left to learn from. Choose another group in [plots], more "
            "folds, or a lower k."
        )
    return folds
