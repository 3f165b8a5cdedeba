"""The held-out predictions of every model in a comparison."""

from collections.abc import Sequence
from copy import copy
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone

from standwise.attributes import ATTRIBUTES, Attribute, part_named, root_of
from standwise.execution import Compute
from standwise.inventory.model import Inventory
from standwise.inventory.validation import HeldOut
from standwise.models.comparison.candidates import ComparedModel
from standwise.models.comparison.panel import NeighbourPanel, stratum_column
from standwise.models.folds import run_folds
from standwise.models.frame import Indices
from standwise.survey import Survey
from standwise.workflow.fitting import delivered_model
from standwise.workflow.training import Training


def lent_trees(survey: Survey) -> pd.DataFrame | None:
    """The live trees in the order of tree lists, and then the snags, which k-NN lends too."""
    if (trees := survey.trees) is None:
        return None
    snags = trees[~trees["live"] & trees["plot_id"].isin(survey.plots.index)]
    return pd.concat([survey.live_trees, snags], ignore_index=True)


def try_models(
    training: Training,
    neighbours: Sequence[ComparedModel],
    others: dict[ComparedModel, Inventory],
    folds: NDArray[np.int64],
    compute: Compute | None,
) -> tuple[dict[ComparedModel, HeldOut], list[str]]:
    """The results, and a sentence for each search that could not be fitted in some fold."""
    panel = _panel(training, neighbours)
    job = partial(_try_fold, panel, others, training.X, training.survey)
    results, order = run_folds(job, folds, compute, "Comparing models")
    panels, singles, failed = zip(*results, strict=True)
    trials = {one: HeldOut.stacked([fold[one] for fold in singles], order) for one in others}
    failures = {search: why for fold in failed for search, why in fold.items()}
    together = HeldOut.stacked(panels, np.arange(len(order) * len(neighbours)))
    observed = training.survey.observed(panel.attributes)
    for place, one in enumerate(neighbours):
        if one.search not in failures:
            rows = order * len(neighbours) + place
            mean, trees = together.mean.iloc[rows], together.trees
            se = rmse_of_other_folds(mean - observed, folds)
            trials[one] = HeldOut(mean, se, None if trees is None else trees[rows])
    return trials, list(failures.values())


def rmse_of_other_folds(errors: pd.DataFrame, folds: NDArray[np.int64]) -> pd.DataFrame:
    """A standard error for each plot that costs no further search, and owes nothing to its own."""
    squares = errors**2
    own = squares.groupby(folds)
    others = squares.count() - own.transform("count")
    return np.sqrt((squares.sum() - own.transform("sum")).clip(lower=0) / others.where(others > 0))


def _panel(training: Training, models: Sequence[ComparedModel]) -> Inventory:
    """The project's model, with all the k-NN models for its estimator."""
    settings = training.inputs.project.model
    shared = {"axes": settings.axes, "radius": settings.radius, "random_state": settings.seed}
    strata = [stratum_column(one.strata) for one in models if one.strata]
    responses = dict.fromkeys(name for one in models for name in one.responses)
    return (
        delivered_model(training)
        .without_stock()
        .set_params(
            estimator=NeighbourPanel(tuple(models), shared),
            predictors=[*(name for one in models for name in one.predictors), *strata],
            covariates=None,
            responses=[_response(training, name) for name in responses],
        )
    )


def _response(training: Training, name: str) -> Attribute:
    """One that the project names, or a part of the trees from the paper's tables."""
    inputs, trees = training.inputs, training.survey.trees
    if known := ({one.name: one for one in inputs.attributes} | inputs.responses).get(name):
        return known
    root = root_of(name, ATTRIBUTES)
    assert root and trees is not None and inputs.project.trees
    return part_named(name, root, trees["species"].unique().tolist(), inputs.project.trees.groups)


def _try_fold(
    panel: Inventory,
    others: dict[ComparedModel, Inventory],
    X: pd.DataFrame,
    survey: Survey,
    kept: Indices,
    held: Indices,
) -> tuple[HeldOut, dict[ComparedModel, HeldOut], dict[ComparedModel, str]]:
    known, plots, tested = survey.without(X.index[held]), X.iloc[kept], X.iloc[held]
    observed, steering = (
        known.observed(it).iloc[kept] for it in (panel.attributes, panel.responses)
    )
    panel = copy(panel).fit_values(plots, observed, lent_trees(survey), steering)
    in_turn = tested.iloc[np.repeat(np.arange(len(held)), len(panel.estimator.models))]
    singles = {one: HeldOut.of(clone(it).fit(plots, known), tested) for one, it in others.items()}
    return HeldOut.of(panel, in_turn), singles, panel.estimator_.failures_
