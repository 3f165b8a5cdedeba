"""Held-out accuracy of the delivered model and its baselines, on the same folds."""

from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from standwise.field.diameters import TreeSetDensities, score_tree_lists
from standwise.models.bootstrap import bootstrap_632plus
from standwise.models.folds import describe_folds
from standwise.models.inventory import HeldOut, Recipe, hold_out, stack_held_out
from standwise.models.method import Prediction, Units
from standwise.models.scores import score
from standwise.models.validation import Rows, by_fold
from standwise.workflow.inputs.names import attribute_names
from standwise.workflow.modelling.evidence import Evidence
from standwise.workflow.modelling.recipes import (
    baseline_recipes,
    delivered_recipe,
    modelled_attributes,
)
from standwise.workflow.modelling.training import Training

DELIVERED = "delivered"


@dataclass(frozen=True)
class Validation:
    """The evidence for a model, in SI units."""

    predictors: tuple[str, ...]
    plots: pd.DataFrame
    """Every plot by id: ``x``, ``y``, ``area_m2``, ``status``, ``flag``, and its metrics."""
    observed: pd.DataFrame
    """The plots in use by id, with their attributes."""
    held_out: Prediction
    scores: pd.DataFrame
    diameters: pd.DataFrame | None
    densities: dict[str, TreeSetDensities]
    scheme: str
    """How plots were held out, to follow "leaving out"."""
    notes: tuple[str, ...]


def training_units(training: Training, recipes: list[Recipe]) -> Units:
    """The plots, with every column that the recipes read."""
    read = [name for one in recipes for name in (*one.predictors, one.height, one.cover) if name]
    settings = training.inputs.project.model
    return training.units(
        dict.fromkeys(read), settings.strata if settings.method == "knn" else None
    )


def validate_training(training: Training, workers: int | None = None) -> Validation:
    recipes = {DELIVERED: delivered_recipe(training)} | baseline_recipes(training)
    attributes, published = modelled_attributes(training), attribute_names(training.inputs)
    trials = try_recipes(training, attributes, recipes, workers or -1)
    held_out = {model: prediction for model, (prediction, _) in trials.items()}
    rows = [
        {"model": model, "attribute": name} | score(attributes[name], it.mean[name], it.se[name])
        for model, it in held_out.items()
        for name in published
    ]
    scores, settings = pd.DataFrame(rows), training.inputs.project.model
    if settings.method == "ridge":
        ridge = recipes[DELIVERED]
        resampled = bootstrap_632plus(
            ridge.make_method,
            training.units(ridge.predictors),
            attributes[published],
            seed=settings.seed,
            relearn=training.evidence(published).relearn,
        )
        resampled = resampled.assign(model=f"{DELIVERED}_632plus", attribute=published)
        scores = pd.concat([scores, resampled.reindex(columns=scores.columns)], ignore_index=True)
    diameters, densities = _score_diameters(training, trials)
    return Validation(
        recipes[DELIVERED].predictors,
        training.inputs.survey.plots[["x", "y", "area_m2"]].join(training.measured),
        attributes[published],
        Prediction(held_out[DELIVERED].mean[published], held_out[DELIVERED].se[published]),
        scores,
        diameters,
        densities,
        describe_folds(training.folds, training.group),
        tuple(map(str, training.notes)),
    )


def try_recipes(
    training: Training,
    attributes: pd.DataFrame,
    recipes: dict[str, Recipe],
    workers: int,
    description: str = "Validating",
) -> dict[str, HeldOut]:
    """Each recipe's held-out predictions and tree lists, in the order of the plots."""
    plots = training_units(training, list(recipes.values()))
    tables = [attributes, *(one.responses for one in recipes.values() if one.responses is not None)]
    evidence = training.evidence(name for table in tables for name in table)
    job = partial(_try_fold, recipes, plots, attributes, evidence)
    folds, order = by_fold(job, training.folds, workers, description)
    return {name: stack_held_out([fold[name] for fold in folds], order) for name in recipes}


def _try_fold(
    recipes: dict[str, Recipe],
    plots: Units,
    attributes: pd.DataFrame,
    evidence: Evidence,
    kept: Rows,
    held: Rows,
) -> dict[str, HeldOut]:
    trials, evidence = {}, evidence.without(held)
    attributes = evidence.revise(attributes)
    for name, recipe in recipes.items():
        if recipe.responses is not None:
            recipe = replace(recipe, responses=evidence.revise(recipe.responses))
        known = plots if name == DELIVERED else replace(plots, stratum=None)
        trials[name] = hold_out(recipe, known, attributes, evidence.trees, kept, held)
    return trials


def _score_diameters(
    training: Training, trials: dict[str, HeldOut]
) -> tuple[pd.DataFrame | None, dict[str, TreeSetDensities]]:
    project, trees = training.inputs.project, training.trees
    if trees is None or project.trees is None or trees.empty:
        return None, {}
    tables, densities = {}, {}
    for model, (_, weights) in trials.items():
        tables[model], densities[model] = score_tree_lists(
            trees,
            training.table.index,
            weights,
            project.trees.groups,
            project.diameters.bin_cm,
            project.diameters.smoothing,
        )
    table = pd.concat(tables, names=["model"]).reset_index("model").reset_index(drop=True)
    return table[["model", "trees", "H", "I", "n"]], densities[DELIVERED]
