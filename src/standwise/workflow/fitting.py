"""Build the model that a project asks for, and cross-validate it beside three baselines.

The *delivered* model is the one whose results the user gets. The *baselines* are simple models that
show how much it gains. The *stock* is the division of amounts by species and size class.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from standwise.attributes import ATTRIBUTES, Attribute
from standwise.errors import InputError
from standwise.execution import Compute
from standwise.field.attributes import available_attributes
from standwise.field.diameters import score_tree_lists
from standwise.inventory.model import Inventory
from standwise.inventory.validation import (
    DELIVERED,
    HeldOut,
    Validation,
    bootstrap,
    cross_validate,
    listed_plots,
    mean_lists,
    score_stock,
)
from standwise.models.folds import MIN_PLOTS_FOR_SPREAD_FOLDS, describe_folds, spread_folds
from standwise.models.frame import positions
from standwise.models.mean import PlotMean
from standwise.models.methods import METHODS
from standwise.models.neighbours import NeighbourImputer
from standwise.models.scores import score
from standwise.models.spatial import SpatialRegressor
from standwise.models.tree_lists.amounts import SUMS
from standwise.project.model import ModelSettings
from standwise.sources.names import as_predictor
from standwise.units import STANDARD_ATTRIBUTES
from standwise.workflow.inputs.checks import (
    no_predictors_error,
    stock_classes,
)
from standwise.workflow.training import Training, checked_canopy_columns

BASELINE_DONORS = 3
"""The number of neighbours in the baseline k-NN, as in Strunk et al. (2017)."""


def delivered_model(training: Training) -> Inventory:
    """Return the project's model, not yet fitted.

    It predicts the attributes that were asked for, and those that tree lists must agree with.
    """
    inputs, trees = training.inputs, training.survey.live_trees
    settings = inputs.project.model
    attributes = {attribute.name: attribute for attribute in inputs.attributes}
    stock = None
    if trees is not None:
        stock = stock_classes(inputs.project, trees)
        for attribute in _supporting_attributes(inputs.attributes, trees):
            attributes.setdefault(attribute.name, attribute)
        attributes |= {part.name: part for part in stock.parts}
    named = list(dict.fromkeys(map(as_predictor, settings.predictors or [])))
    canopy = checked_canopy_columns(training)
    responses = tuple(inputs.responses[name] for name in settings.responses or [])
    covariates = [raster.covariate for raster in inputs.sources.covariates]
    return Inventory(
        METHODS[settings.method].estimator(settings),
        tuple(attributes.values()),
        named or default_predictors(settings.method, training),
        canopy,
        responses or _default_responses(inputs.attributes, settings),
        is_stratified=True,
        seed=settings.seed,
        stock=stock,
        covariates={covariate.name: covariate.columns for covariate in covariates},
    )


def _supporting_attributes(asked_for: Sequence[Attribute], trees: pd.DataFrame) -> list[Attribute]:
    """Return the attributes that must be predicted so that tree lists and parts agree with them."""
    # A part, such as sawlog volume, is kept within its whole, which must be predicted too.
    wholes = [part.whole for part in asked_for if part.per_tree and part.whole]
    # ``SUMS`` are the amounts to which tree lists are calibrated.
    supporting = [ATTRIBUTES[name] for name in (*SUMS, "qmd", *wholes) if name in ATTRIBUTES]
    return available_attributes(trees, supporting)


def _default_responses(asked_for: Sequence[Attribute], settings: ModelSettings) -> list[Attribute]:
    """Return the attributes from which a k-NN distance is learned if the user names no responses.

    Unless the user listed the attributes, products, biomass and the like are left out: they follow
    from the standard attributes, which would then count several times.
    """
    if settings.attributes:
        return list(asked_for)
    return [
        attribute
        for attribute in asked_for
        if not attribute.per_tree or attribute.name in STANDARD_ATTRIBUTES
    ]


def default_predictors(method: str, training: Training) -> list[str]:
    """Return the predictors that a method takes if the project names none.

    Each method has its choice among Standwise's metrics, as far as the plots have them. Of metrics
    made elsewhere it takes them all, unless that choice finds both ``p90`` and ``cover`` in them.
    """
    metrics = training.metrics
    if not training.inputs.sources.computes_metrics:
        chosen = METHODS[method].predictors(metrics)
        names_are_recognised = "p90" in chosen and "cover" in chosen
        return chosen if names_are_recognised else metrics
    # Lidar without return numbers has no first-return cover, so that of all returns stands in.
    chosen = METHODS[method].predictors([*metrics, "cover"])
    if "cover" not in metrics:
        chosen = ["cover_all" if name == "cover" else name for name in chosen]
    chosen = [name for name in dict.fromkeys(chosen) if name in metrics]
    if not chosen:
        raise InputError(
            "The lidar shows no canopy on any plot. Check the plots' coordinates, and 'heights' "
            "in [lidar]."
        )
    return chosen


def baseline_models(model: Inventory, training: Training) -> dict[str, Inventory]:
    """Return the baselines: the k-NN of Strunk et al. (2017), linear regression and the mean.

    None has the delivered model's rules, such as that for open ground. They take their usual
    metrics if Standwise computes the metrics, and otherwise the delivered model's predictors.
    """
    knn_predictors = regression_predictors = model.predictors
    if training.inputs.sources.computes_metrics:
        knn_predictors = default_predictors("knn", training)
        regression_predictors = default_predictors("spatial", training)
    largest_fold_size = int(np.bincount(training.folds).max())
    fewest_training_plots = len(training.folds) - largest_fold_size
    k = min(BASELINE_DONORS, fewest_training_plots)
    attributes = model.without_stock().attributes
    return {
        "knn": Inventory(NeighbourImputer(k=k), attributes, knn_predictors),
        "regression": Inventory(
            SpatialRegressor("none", amounts=True), attributes, regression_predictors
        ),
        "mean": Inventory(PlotMean(), attributes, ()),
    }


class Scoring(NamedTuple):
    """The settings with which held-out predictions are scored."""

    is_bootstrapped: bool
    groups: Mapping[str, Sequence[str]]
    """The groups of species whose diameter distributions are scored."""
    bin_cm: float
    smoothing: int


@dataclass(frozen=True)
class ValidationPlan:
    """All that a validation depends on. Nothing else of the project may be read in one."""

    models: dict[str, Inventory]
    """The delivered model and the baselines, not yet fitted."""
    training: Training
    """The plots, with the folds and the labels of stands that the validation uses."""
    scoring: Scoring

    @classmethod
    def of(cls, model: Inventory, training: Training) -> Self:
        """Return the plan for a project's model."""
        project = training.inputs.project
        if not model.predictors:
            raise no_predictors_error(training.survey.plots.select_dtypes("number"))
        training = _with_spread_folds(training, model.predictors)
        training = replace(training, X=_with_stands_numbered(training.X, model))
        scoring = Scoring(
            is_bootstrapped=METHODS[project.model.method].is_bootstrapped,
            groups=project.trees.groups if project.trees else {},
            bin_cm=project.diameters.bin_cm,
            smoothing=project.diameters.smoothing,
        )
        return cls({DELIVERED: model} | baseline_models(model, training), training, scoring)


def validate_model(model: Inventory, training: Training, compute: Compute) -> Validation:
    """Cross-validate the model and the baselines on the same folds, and score them."""
    return validate_as_planned(ValidationPlan.of(model, training), compute)


def validate_as_planned(plan: ValidationPlan, compute: Compute) -> Validation:
    """Cross-validate a plan's models, and score them."""
    training, model = plan.training, plan.models[DELIVERED]
    survey, X = training.survey, training.X
    trials = cross_validate(plan.models, X, survey, training.folds, compute)
    observed = survey.observed(training.inputs.attributes)
    scores = pd.DataFrame(
        {"model": model_name, "attribute": name}
        | score(observed[name], trial.mean[name], trial.se[name])
        for model_name, trial in trials.items()
        for name in observed
    )
    if plan.scoring.is_bootstrapped:
        # The .632+ bootstrap (Efron and Tibshirani 1997) is a second estimate of the error.
        resampled = bootstrap(model, X, survey, training.inputs.attributes)
        resampled = resampled.assign(model=f"{DELIVERED}_632plus", attribute=list(observed))
        scores = pd.concat([scores, resampled.reindex(columns=scores.columns)], ignore_index=True)
    diameters, densities = _score_diameters(trials, training, plan.scoring)
    delivered = trials[DELIVERED]
    return Validation(
        plots=training.plots,
        observed=observed,
        predicted=delivered.mean[observed.columns],
        se=delivered.se[observed.columns],
        scores=scores,
        diameters=diameters,
        densities=densities,
        scheme=describe_folds(training.folds, X.get("group")),
        stock=score_stock(model, survey, delivered, training.folds),
    )


def _with_spread_folds(training: Training, predictors: Sequence[str]) -> Training:
    """Return the training with fewer folds, if a slow model would be fitted once for every plot."""
    settings, X = training.inputs.project.model, training.X
    is_by_plot = settings.folds is None and len(np.unique(training.folds)) == len(X)
    are_many = len(X) >= MIN_PLOTS_FOR_SPREAD_FOLDS
    if not (is_by_plot and are_many and METHODS[settings.method].has_spread_folds):
        return training
    folds = spread_folds(X[list(predictors)].to_numpy(float), positions(X))
    return replace(training, folds=folds)


def _with_stands_numbered(X: pd.DataFrame, model: Inventory) -> pd.DataFrame:
    """Return the plots with labels that tell only which of them share a stand.

    That is all that a validation needs, so it still holds when stands are renamed or redrawn.
    """
    if "stand" not in X:
        return X
    numbers, _ = pd.factorize(X["stand"])
    is_outside = numbers < 0
    numbers[is_outside] = len(X) + np.arange(is_outside.sum())
    labels = pd.Series(pd.factorize(numbers)[0], X.index).astype(str)
    # Only the spatial model tells a plot in no stand from one that is alone in its stand.
    tells_apart = isinstance(model.estimator, SpatialRegressor)
    return X.assign(stand=labels.mask(is_outside) if tells_apart else labels)


def _score_diameters(
    trials: Mapping[str, HeldOut], training: Training, scoring: Scoring
) -> tuple[pd.DataFrame | None, dict]:
    """Score the diameter distributions of each model's held-out tree lists.

    Return the table of the indices H and I, and the delivered model's densities by set of trees.
    Without live trees there is no table, and there are no densities.

    ``trials`` has each model's held-out predictions, by the model's name.
    """
    survey, trees = training.survey, training.survey.live_trees
    if trees is None or trees.empty:
        return None, {}
    tables, delivered_densities = [], {}
    listed = np.flatnonzero(listed_plots(training.folds))
    for name, trial in trials.items():
        # A tree list is a set of weights on the survey's trees. Each plot has a list of its own,
        # except with the mean, whose one list for a fold is shared by all the plots of that fold.
        weights, list_of_plot = trial.trees, np.arange(len(training.X))
        if name == "mean":
            weights, list_of_plot = mean_lists(survey, training.folds)
        table, densities = score_tree_lists(
            trees,
            training.X.index[listed],
            weights,
            groups=scoring.groups,
            bin_cm=scoring.bin_cm,
            smoothing=scoring.smoothing,
            list_of=list_of_plot[listed],
            dbh_cm=trial.dbh_cm,
        )
        tables.append(table.assign(model=name))
        if name == DELIVERED:
            delivered_densities = densities
    scores = pd.concat(tables, ignore_index=True)[["model", "trees", "H", "I", "n"]]
    return scores, delivered_densities
