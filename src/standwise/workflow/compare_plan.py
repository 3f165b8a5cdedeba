"""Which models a project's comparison holds, given its settings and what its data have."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.execution import Compute
from standwise.inventory.model import Inventory
from standwise.io.sheets.names import find_name
from standwise.models.comparison import paper
from standwise.models.comparison.candidates import (
    ComparedModel,
    Names,
    ScoreTable,
    cross,
    cross_table,
)
from standwise.models.comparison.panel import stratum_column
from standwise.models.comparison.scoring import PlotScorer
from standwise.models.mean import PlotMean
from standwise.notes import listing
from standwise.project import Project
from standwise.project.compare import NO_STRATA
from standwise.sources.columns import stands_at
from standwise.sources.names import as_predictor, first_of
from standwise.workflow.fitting import default_predictors, delivered_model
from standwise.workflow.inputs.reading import Inputs, read_inputs
from standwise.workflow.training import Training, prepare_training

MOST_MODELS = 1000
MOST_TREE_SETS = 15
FEWEST_PLOTS_FOR_A_SPECIES = 10

AGE_NAMES = ("age", "age_yr", "age_years", "stand_age")
STRATUM_NAMES = ("stratum", "strata")
SOFTWOOD_NAMES = ("softwood", "softwoods", "conifer", "conifers")
HARDWOOD_NAMES = ("hardwood", "hardwoods", "broadleaf", "broadleaves", "deciduous")
LINEAR = {
    "regression": {"method": "spatial", "covariance": "none"},
    "spatial": {"method": "spatial"},
}
"""The methods that are scored by default and on each set of predictors, as settings of [model]."""


def read_comparison(project: Project, compute: Compute | None) -> Inputs:
    """With no strata in ``[model]``, the standard tables take a column that is so named."""
    project = _with_model(project, folds=project.compare.folds or project.model.folds)
    inputs = read_inputs(project, compute=compute, to_compare=True)
    strata = first_of(STRATUM_NAMES, _sheet_columns(inputs))
    if project.compare.is_cross or project.model.strata or not strata:
        return inputs
    return read_inputs(_with_model(project, strata=strata), compute=compute, to_compare=True)


def prepare_comparison(inputs: Inputs) -> Training:
    """The plots that have every named predictor, with their strata and any age that all have."""
    project = inputs.project
    sets = [project.model.predictors or [], *(project.compare.predictors or [])]
    needing = _with_model(project, predictors=[name for names in sets for name in names])
    training = prepare_training(replace(inputs, project=needing))
    X, attributes = training.X, [one.name for one in inputs.attributes]
    numbers = _sheet_columns(inputs).loc[X.index].select_dtypes("number").dropna(axis=1)
    age = first_of(AGE_NAMES, (name for name in numbers if not find_name(name, attributes)))
    columns = {age: numbers[age]} if age and not first_of(AGE_NAMES, X) else {}
    if project.model.strata:
        columns[stratum_column(project.model.strata)] = X["stratum"]
    return replace(training, inputs=inputs, X=X.assign(**columns))


def most_donors(training: Training, *schemes: NDArray[np.int64]) -> int:
    """The fewest plots that any fold leaves to learn from, which open ones may not be."""
    model = delivered_model(training).without_stock().set_params(estimator=PlotMean())
    rule = model.fit(training.X, training.survey).open_ground_
    kept = (training.X[folds != fold] for folds in schemes for fold in np.unique(folds))
    return min(len(rule.rows_to_learn_from(plots)) for plots in kept)


def tables(training: Training, scorer: PlotScorer, most: int) -> tuple[list[ScoreTable], list[str]]:
    """The chosen cross; or the paper's tables, and sentences on where they depart from it."""
    project = training.inputs.project
    if project.compare.is_cross:
        return [_chosen_table(training, most)], []
    notes: list[str] = []
    sets = *_predictor_sets(training, notes), *_response_sets(training, scorer, notes)
    if not project.model.strata:
        notes.append("Strata are not compared. To add them, set strata in [model].")
    common = [
        name
        for name, plots in scorer.occurrences().items()
        if name == "all" or plots >= FEWEST_PLOTS_FOR_A_SPECIES
    ]
    tree_sets = tuple(common[:MOST_TREE_SETS]) if scorer.criterion == "H" else ()
    return paper.paper_tables(*sets, tree_sets, project.model.strata or "", most), notes


def other_methods(training: Training) -> dict[ComparedModel, Inventory]:
    """The mean, and the methods that are not k-NN, each as a project would run it.

    The linear models are the paper's, and so have no models of species and sizes.
    """
    project, usual = training.inputs.project, delivered_model(training).without_stock()
    models = {ComparedModel("mean"): Inventory(PlotMean(), usual.attributes, ())}
    for method in LINEAR if project.compare.methods is None else project.compare.methods:
        sets = project.compare.predictors if method in LINEAR or not usual.predictors else None
        for predictors in sets or [project.model.predictors or []]:
            changed = _with_model(
                project, predictors=predictors, **LINEAR.get(method, {"method": method})
            )
            model = delivered_model(
                replace(training, inputs=replace(training.inputs, project=changed))
            )
            model = model.without_stock() if method in LINEAR else model
            if "x" in training.X or not getattr(model.estimator, "needs_positions", False):
                models[ComparedModel(method, predictors=tuple(model.predictors))] = model
            elif project.compare.methods:
                raise InputError(
                    f"The {method} model needs every plot's x and y. Give them, or take '{method}' "
                    "out of methods in [compare]."
                )
    return models


def _with_model(project: Project, **changes: Any) -> Project:
    return project.model_copy(update={"model": project.model.model_copy(update=changes)})


def _sheet_columns(inputs: Inputs) -> pd.DataFrame:
    """The columns of the plots, and of the stands in which they lie."""
    plots, stands = inputs.survey.plots, inputs.estate.stands
    if stands is None:
        return plots
    own = pd.DataFrame(stands).drop(columns=plots.columns, errors="ignore").reset_index(drop=True)
    return plots.join(own.reindex(stands_at(stands, plots)).set_axis(plots.index))


def _own_predictors(training: Training) -> Names:
    return tuple(map(as_predictor, training.inputs.project.model.predictors or ()))


def _own_responses(training: Training) -> Names:
    inputs = training.inputs
    return tuple(inputs.project.model.responses or (one.name for one in inputs.attributes))


def _chosen_table(training: Training, most_donors: int) -> ScoreTable:
    settings, model = training.inputs.project.compare, training.inputs.project.model
    ks = sorted(settings.k or [model.k])
    if ks[-1] > most_donors:
        raise InputError(
            f"k is {ks[-1]}, but only {most_donors} plots are left to draw on when others are held "
            "out. Lower k in [compare]."
        )
    candidates = cross(
        settings.distances or [model.distance],
        ks,
        [tuple(map(as_predictor, names)) for names in settings.predictors or []]
        or [_own_predictors(training) or default_predictors("knn", training)],
        settings.responses or [_own_responses(training)],
        ["" if name == NO_STRATA else name for name in settings.strata or [model.strata or ""]],
        settings.weights or [model.weights],
    )
    if len(candidates) > MOST_MODELS:
        raise InputError(
            f"[compare] asks for {len(candidates):,} models, and the limit is {MOST_MODELS:,}. "
            "Shorten its lists."
        )
    return cross_table(candidates)


def _predictor_sets(training: Training, notes: list[str]) -> tuple[list[Names], list[Names]]:
    """The sets of Tables 5 and 6."""
    named = _own_predictors(training)
    usable = [*training.metrics, *named]
    if not {"p30", "p90"} <= set(usable):
        own = named or tuple(default_predictors("knn", training))
        notes.append("The project's own predictors stand in for the paper's p30, p90 and cover.")
        return paper.without_each(own), [own]
    found = {
        "age": first_of(AGE_NAMES, training.X),
        "foliage": first_of(["no_foliage"], usable),
        "cover": first_of(["cover", "cover_all"], usable),
    } | {name: first_of([name], usable) for name in ("p30", "p50", "p90")}
    columns = {role: name for role, name in found.items() if name}
    if absent := [role for role in found if role not in columns]:
        notes.append(
            f"Left out of the paper's predictors, as not on every plot: {listing(absent)}."
        )
    sets = paper.paper_predictors(["p30 p90 cover", *paper.PREDICTOR_SETS], columns)
    if named and set(named) not in map(set, sets):
        sets.append(named)
    return sets, paper.paper_predictors(paper.STEERED_SETS, columns)


def _response_sets(
    training: Training, scorer: PlotScorer, notes: list[str]
) -> tuple[Names, list[Names]]:
    """The standard responses, and the sets of Table 6."""
    named = tuple(training.inputs.project.model.responses or ())
    trees = training.survey.live_trees
    if trees is None or trees.empty:
        own = _own_responses(training)
        return own, [own, *((name,) for name in own[: paper.MOST_SETS])]
    has_volume = trees["volume_m3"].notna().any()
    if not has_volume:
        notes.append("The trees have no volume, so basal area takes its place as a response.")
    softwood, hardwood = _softwood_and_hardwood(training, scorer, notes)
    sets = paper.paper_responses(softwood, hardwood, trees["height_m"].notna().any())
    return ("stems", "volume" if has_volume else "basal_area"), [*sets, named] if named else sets


def _softwood_and_hardwood(
    training: Training, scorer: PlotScorer, notes: list[str]
) -> tuple[str, str | None]:
    settings, trees = training.inputs.project.trees, training.survey.live_trees
    assert settings is not None and trees is not None
    groups = [name for name in settings.groups if name in scorer.stems and ":" not in name]
    softwood, hardwood = first_of(SOFTWOOD_NAMES, groups), first_of(HARDWOOD_NAMES, groups)
    if softwood and hardwood:
        return softwood, hardwood
    basal_area: pd.Series = (
        (trees["trees_per_ha"] * trees["dbh_cm"] ** 2).groupby(trees["species"]).sum()
    )
    species = [code for code in basal_area.nlargest(2).index if code and ":" not in code]
    parts = (groups if len(groups) > 1 else species)[:2]
    if len(parts) < 2:
        return "all", None
    notes.append(
        f"In Table 6, {parts[0]} and {parts[1]} stand in for softwood and hardwood. To use those, "
        "name them in [trees.groups]."
    )
    return parts[0], parts[1]
