"""Cross-validate every model of a comparison on the same folds.

The k-NN models are fitted together as one *panel*, because many share a *search*: the distance,
predictors, responses and strata by which the nearest plots are found. Each search is then fitted
only once in a fold.

A ``HeldOut`` (``inventory/validation.py``) holds the predictions for test plots: their means,
standard errors and tree lists.
"""

from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone

from standwise.attributes import ATTRIBUTES, Attribute, part_named, root_of
from standwise.execution import Compute
from standwise.inventory.model import Inventory
from standwise.inventory.validation import HeldOut
from standwise.models.comparison.candidates import ComparedModel
from standwise.models.comparison.panel import NeighbourPanel
from standwise.models.folds import run_folds
from standwise.models.frame import Indices, stratum_column
from standwise.notes import Note
from standwise.survey import Survey
from standwise.workflow.fitting import delivered_model
from standwise.workflow.training import Training


class _FoldResult(NamedTuple):
    """The predictions of one fold's test plots."""

    panel: HeldOut
    """The k-NN models' predictions: each plot has a row for every model in turn."""
    others: dict[ComparedModel, HeldOut]
    failures: dict[ComparedModel, str]
    """The reason why each search that failed could not be fitted."""


def donor_trees(survey: Survey) -> pd.DataFrame | None:
    """Return the tree records that k-NN can impute: the live trees, and then the snags.

    The live trees come first, in their usual order, so that other methods' tree lists, which hold
    no snags, refer to the same rows.
    """
    if (trees := survey.trees) is None:
        return None
    snags = trees[~trees["live"] & trees["plot_id"].isin(survey.plots.index)]
    return pd.concat([survey.live_trees, snags], ignore_index=True)


def cross_validate_models(
    training: Training,
    knn_models: Sequence[ComparedModel],
    other_models: dict[ComparedModel, Inventory],
    folds: NDArray[np.int64],
    compute: Compute | None,
) -> tuple[dict[ComparedModel, HeldOut], list[Note]]:
    """Return each model's cross-validated predictions, and notes on the failures.

    A k-NN model is left out, with a note, if its search could not be fitted in some fold.
    """
    panel = _panel_inventory(training, knn_models)
    job = partial(_predict_fold, panel, other_models, training.X, training.survey)
    results, order = run_folds(job, folds, compute, "Comparing models")
    predictions = {
        model: HeldOut.stacked([result.others[model] for result in results], order)
        for model in other_models
    }
    failures = {search: reason for result in results for search, reason in result.failures.items()}

    # The panel's rows are interleaved: with m models, the test plot at position p has the rows from
    # p * m to p * m + m - 1. ``order`` gives that position for each plot of the survey.
    all_rows = np.arange(len(order) * len(knn_models))
    interleaved = HeldOut.stacked([result.panel for result in results], all_rows)
    observed = training.survey.observed(panel.attributes)
    for position, model in enumerate(knn_models):
        if model.search not in failures:
            rows = order * len(knn_models) + position
            mean = interleaved.mean.iloc[rows]
            se = rmse_of_other_folds(mean - observed, folds)
            trees = None if interleaved.trees is None else interleaved.trees[rows]
            predictions[model] = HeldOut(mean, se, trees)
    return predictions, [Note(reason) for reason in failures.values()]


def rmse_of_other_folds(errors: pd.DataFrame, folds: NDArray[np.int64]) -> pd.DataFrame:
    """Return, for each plot and attribute, the RMSE of the plots in all the other folds.

    This serves as a standard error that needs no further search, and that leaves out the plot's
    own error.
    """
    squares = errors**2
    by_fold = squares.groupby(folds)
    other_count = squares.count() - by_fold.transform("count")
    other_squares = squares.sum() - by_fold.transform("sum")
    other_squares = other_squares.clip(lower=0)  # Rounding can take the difference below zero.
    return np.sqrt(other_squares / other_count.where(other_count > 0))


def _panel_inventory(training: Training, models: Sequence[ComparedModel]) -> Inventory:
    """Return the project's inventory model, with a panel of the k-NN models as its estimator."""
    settings = training.inputs.project.model
    shared = {"axes": settings.axes, "radius": settings.radius, "random_state": settings.seed}
    strata = [stratum_column(model.strata) for model in models if model.strata]
    responses = dict.fromkeys(name for model in models for name in model.responses)
    return (
        delivered_model(training)
        .without_stock()
        .set_params(
            estimator=NeighbourPanel(tuple(models), shared),
            predictors=[*(name for model in models for name in model.predictors), *strata],
            covariates=None,
            responses=[_response_attribute(training, name) for name in responses],
        )
    )


def _response_attribute(training: Training, name: str) -> Attribute:
    """Return the attribute of a response's name.

    It is one of the project's, or else a subset of the trees, such as ``stems:pine:>36``.
    """
    inputs, trees = training.inputs, training.survey.trees
    in_project = {attribute.name: attribute for attribute in inputs.attributes} | inputs.responses
    if name in in_project:
        return in_project[name]
    root = root_of(name, ATTRIBUTES)
    assert root and trees is not None and inputs.project.trees
    return part_named(name, root, trees["species"].unique().tolist(), inputs.project.trees.groups)


def _predict_fold(
    panel: Inventory,
    other_models: dict[ComparedModel, Inventory],
    X: pd.DataFrame,
    survey: Survey,
    training_rows: Indices,
    test_rows: Indices,
) -> _FoldResult:
    """Fit every model to one fold's training plots, and predict its test plots."""
    # Whatever the survey learns from trees, such as height curves, must exclude the test plots.
    training_survey = survey.without(X.index[test_rows])
    training_plots, test_plots = X.iloc[training_rows], X.iloc[test_rows]
    observed = training_survey.observed(panel.attributes).iloc[training_rows]
    responses = training_survey.observed(panel.responses).iloc[training_rows]
    panel = copy(panel).fit_values(training_plots, observed, donor_trees(survey), responses)
    others = {
        model: HeldOut.of(clone(inventory).fit(training_plots, training_survey), test_plots)
        for model, inventory in other_models.items()
    }
    # The panel answers consecutive rows with its models in turn, so each plot is repeated.
    once_per_model = np.repeat(np.arange(len(test_rows)), len(panel.estimator.models))
    panel_predictions = HeldOut.of(panel, test_plots.iloc[once_per_model])
    return _FoldResult(panel_predictions, others, panel.estimator_.failures_)
