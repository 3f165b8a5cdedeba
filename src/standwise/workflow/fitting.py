"""From a project's settings to its model, and the evidence for it beside the baselines."""

import numpy as np
import pandas as pd

from standwise.attributes import ATTRIBUTES
from standwise.errors import InputError
from standwise.execution import Compute
from standwise.field.attributes import available_attributes
from standwise.field.diameters import score_tree_lists
from standwise.inventory.model import Inventory
from standwise.inventory.validation import (
    DELIVERED,
    Validation,
    bootstrap,
    cross_validate,
    mean_lists,
    score_stock,
)
from standwise.models.folds import describe_folds
from standwise.models.mean import PlotMean
from standwise.models.methods import METHODS
from standwise.models.neighbours import NeighbourImputer
from standwise.models.scores import score
from standwise.models.spatial import SpatialRegressor
from standwise.models.tree_lists.lending import SUMS
from standwise.sources.names import as_predictor
from standwise.units import STANDARD_ATTRIBUTES
from standwise.workflow.inputs.checks import (
    no_predictors_error,
    stock_classes,
    unknown_canopy_error,
)
from standwise.workflow.training import Training, canopy_columns

PAPER_DONORS = 3


def delivered_model(training: Training) -> Inventory:
    """It predicts the attributes asked for, and those that tree lists must agree with."""
    inputs, trees = training.inputs, training.survey.live_trees
    settings, attributes = inputs.project.model, {it.name: it for it in inputs.attributes}
    stock = None
    if trees is not None:
        stock = stock_classes(inputs.project, trees)
        wholes = [one.whole for one in inputs.attributes if one.per_tree and one.whole]
        names = [name for name in (*SUMS, "qmd", *wholes) if name in ATTRIBUTES]
        needed = available_attributes(trees, (ATTRIBUTES[name] for name in names))
        attributes |= {one.name: one for one in needed if one.name not in attributes}
        attributes |= {one.name: one for one in stock.parts}
    named = list(dict.fromkeys(map(as_predictor, settings.predictors or [])))
    metrics = training.metrics or named
    canopy = canopy_columns(settings, metrics)
    for name in canopy:
        if name and name not in metrics:
            raise unknown_canopy_error(name, metrics)
    # What follows from the standard attributes would only count them several times in a distance.
    steering = [
        one
        for one in inputs.attributes
        if settings.attributes or not one.per_tree or one.name in STANDARD_ATTRIBUTES
    ]
    return Inventory(
        METHODS[settings.method].estimator(settings),
        tuple(attributes.values()),
        named or default_predictors(settings.method, training),
        canopy,
        tuple(inputs.responses[name] for name in settings.responses or []) or steering,
        is_stratified=True,
        seed=settings.seed,
        stock=stock,
        covariates={it.covariate.name: it.covariate.columns for it in inputs.sources.covariates},
    )


def default_predictors(method: str, training: Training) -> list[str]:
    """The method's own choice among our metrics; of metrics made elsewhere, it takes them all."""
    metrics = training.metrics
    if not training.inputs.sources.computes_metrics:
        chosen = METHODS[method].predictors(metrics)
        return chosen if "p90" in chosen and "cover" in chosen else metrics
    chosen = METHODS[method].predictors([*metrics, "cover"])
    if "cover" not in metrics:
        chosen = ["cover_all" if name == "cover" else name for name in chosen]
    if not (chosen := [name for name in dict.fromkeys(chosen) if name in metrics]):
        raise InputError(
            "The lidar shows no canopy on any plot. Check the plots' coordinates, and 'heights' "
            "in [lidar]."
        )
    return chosen


def baseline_models(model: Inventory, training: Training) -> dict[str, Inventory]:
    """The k-NN of Strunk et al. (2017), plain regression and the mean, none with any other rule.

    They have their usual metrics, or where there is no point cloud, the delivered model's.
    """
    computes_metrics, folds = training.inputs.sources.computes_metrics, training.folds
    knn, regression = (
        default_predictors(method, training) if computes_metrics else model.predictors
        for method in ("knn", "spatial")
    )
    k = min(PAPER_DONORS, int(len(folds) - np.bincount(folds).max()))
    attributes = model.without_stock().attributes
    return {
        "knn": Inventory(NeighbourImputer(k=k), attributes, knn),
        "regression": Inventory(SpatialRegressor("none", amounts=True), attributes, regression),
        "mean": Inventory(PlotMean(), attributes, ()),
    }


def validate_model(model: Inventory, training: Training, compute: Compute) -> Validation:
    project, survey, X = training.inputs.project, training.survey, training.X
    if not model.predictors:
        raise no_predictors_error(survey.plots.select_dtypes("number"))
    models = {DELIVERED: model} | baseline_models(model, training)
    trials = cross_validate(models, X, survey, training.folds, compute)
    observed = survey.observed(training.inputs.attributes)
    scores = pd.DataFrame(
        {"model": model, "attribute": name} | score(observed[name], it.mean[name], it.se[name])
        for model, it in trials.items()
        for name in observed
    )
    if METHODS[project.model.method].is_bootstrapped:
        resampled = bootstrap(model, X, survey, training.inputs.attributes)
        resampled = resampled.assign(model=f"{DELIVERED}_632plus", attribute=list(observed))
        scores = pd.concat([scores, resampled.reindex(columns=scores.columns)], ignore_index=True)
    diameters, densities, trees = None, {}, survey.live_trees
    if project.trees and trees is not None and len(trees):
        how = project.trees.groups, project.diameters.bin_cm, project.diameters.smoothing
        lists = {name: (it.trees, None) for name, it in trials.items() if name != "mean"}
        scored = {
            name: score_tree_lists(trees, X.index, weights, *how, list_of)
            for name, (weights, list_of) in (
                lists | {"mean": mean_lists(survey, training.folds)}
            ).items()
        }
        tables = [table.assign(model=name) for name, (table, _) in scored.items()]
        diameters = pd.concat(tables, ignore_index=True)[["model", "trees", "H", "I", "n"]]
        densities = scored[DELIVERED][1]
    mean, se = (it[observed.columns] for it in (trials[DELIVERED].mean, trials[DELIVERED].se))
    scheme = describe_folds(training.folds, X.get("group"))
    stock = score_stock(model, survey, trials[DELIVERED], training.folds)
    return Validation(
        training.plots, observed, mean, se, scores, diameters, densities, scheme, stock
    )
