"""The held-out predictions of every model in a comparison."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from standwise.errors import InputError
from standwise.models.comparison.candidates import BASELINE, Candidate
from standwise.models.comparison.held_out import Folds
from standwise.models.comparison.scoring import Judge, Outcome
from standwise.models.inventory import Recipe
from standwise.models.neighbours.pool import Search
from standwise.progress import track
from standwise.workflow.compare_plan import recipe_for
from standwise.workflow.modelling.recipes import modelled_attributes
from standwise.workflow.modelling.training import Training
from standwise.workflow.modelling.validation import try_recipes


def make_judge(training: Training) -> Judge:
    """Live trees come first, in the order that models' tree lists have, and then the snags."""
    project, trees = training.inputs.project, training.inputs.survey.trees
    if trees is None or project.trees is None:
        return Judge(training.attributes)
    snags = trees[~trees["live"] & trees["plot_id"].isin(training.table.index)]
    return Judge(
        training.attributes,
        pd.concat([training.trees, snags], ignore_index=True),
        project.trees.groups,
        project.diameters.bin_cm,
        project.diameters.smoothing,
    )


def neighbour_folds(training: Training, folds: NDArray[np.int64]) -> Folds:
    """The folds, with the open-ground rule that every recipe of the project shares."""
    rule = recipe_for(training, "spatial", list(training.table))
    canopy = training.table[[name for name in dict.fromkeys([rule.height, rule.cover]) if name]]
    attributes = modelled_attributes(training)
    relearn = training.evidence(attributes).relearn
    return Folds(attributes, folds, canopy, rule.height, rule.cover, relearn)


def try_neighbours(
    training: Training,
    candidates: Iterable[Candidate],
    folds: Folds,
    forest_folds: Folds,
) -> tuple[dict[Candidate, Outcome], list[str]]:
    """The outcomes, and a sentence for each search that could not be fitted.

    A search that the user asked for by name is an error if it cannot be fitted.
    """
    project = training.inputs.project
    by_search = defaultdict(list)
    for candidate in dict.fromkeys(candidates):
        if candidate.method == "knn":
            by_search[candidate.search].append(candidate)
    observed = training.observed(dict.fromkeys(n for one in by_search for n in one.responses))
    relearn = training.evidence(observed).relearn
    learned = {
        scheme: [relearn(observed, held) for _, held in scheme.splits]
        for scheme in {folds, forest_folds}
    }
    outcomes, failures = {BASELINE: Outcome()}, []
    for setup, served in track(by_search.items(), "Searching for neighbours", len(by_search)):
        search = Search(
            setup.distance, **project.model.model_dump(include={"axes", "radius", "seed"})
        )
        plots = training.units(setup.predictors, setup.strata or None)
        choices = [(one.k or 1, one.weights) for one in served]
        scheme = forest_folds if setup.distance == "forest" else folds
        responses = [table[list(setup.responses)] for table in learned[scheme]]
        try:
            with threadpool_limits(1):
                results = scheme.impute(search, plots, responses, choices)
        except InputError as error:
            problem = f"{setup.distance} on {', '.join(setup.predictors)} cannot be fitted. {error}"
            if project.compare.is_cross:
                raise InputError(problem) from error
            failures.append(problem)
            continue
        for candidate, result in zip(served, results, strict=True):
            outcomes[candidate] = Outcome(result.prediction, donors=result.donors)
    return outcomes, failures


def try_method(training: Training, name: str, recipe: Recipe, workers: int) -> Outcome:
    """Validate the method as an inventory would, raked tree lists included."""
    attributes = modelled_attributes(training)
    trials = try_recipes(training, attributes, {name: recipe}, workers, f"Validating {name}")
    prediction, weights = trials[name]
    return Outcome(prediction, tree_weights=weights)
