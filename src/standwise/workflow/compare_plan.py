"""Which models a project's comparison holds, given its settings and what its data have."""

from dataclasses import replace
from functools import partial

import pandas as pd

from standwise.errors import InputError
from standwise.io.sheets.columns import find_name
from standwise.models.comparison import paper
from standwise.models.comparison.candidates import Candidate, Names, Table, cross, cross_table
from standwise.models.comparison.scoring import Judge
from standwise.models.inventory import Recipe
from standwise.models.methods.mean import MeanMethod
from standwise.models.methods.spatial import SpatialMethod
from standwise.notes import listing
from standwise.project.compare import NO_STRATA
from standwise.workflow.inputs import names
from standwise.workflow.inputs.reading import Inputs
from standwise.workflow.modelling.predictors import default_predictors, first_of
from standwise.workflow.modelling.recipes import delivered_recipe
from standwise.workflow.modelling.training import Training

MOST_MODELS = 1000
MOST_TREE_SETS = 15
FEWEST_PLOTS_FOR_A_SPECIES = 10

AGE_NAMES = ("age", "age_yr", "age_years", "stand_age")
STRATUM_NAMES = ("stratum", "strata")
SOFTWOOD_NAMES = ("softwood", "softwoods", "conifer", "conifers")
HARDWOOD_NAMES = ("hardwood", "hardwoods", "broadleaf", "broadleaves", "deciduous")


def check_comparison(inputs: Inputs) -> None:
    """Refuse names in ``[compare]`` that cannot serve, before any lidar is read."""
    settings = inputs.project.compare
    responses = [name for chosen in settings.responses or [] for name in chosen]
    for name in responses:
        names.attribute_kind(inputs, name)
    for name in set(settings.strata or []) - {NO_STRATA}:
        names.plot_labels(inputs, name)
    attributes = names.attribute_names(inputs)
    for name in (name for chosen in settings.predictors or [] for name in chosen):
        if names.predictor_kind(inputs, name) != "metric" and find_name(name, attributes):
            raise InputError(
                f"'{name}' is both an attribute and a predictor, so it would predict itself. Take "
                "it out of predictors in [compare]."
            )


def chosen_table(training: Training, most_donors: int) -> Table:
    """The cross that ``[compare]`` asks for."""
    project = training.inputs.project
    settings, model = project.compare, project.model
    ks = sorted(settings.k or [model.k])
    if ks[-1] > most_donors:
        raise InputError(
            f"k is {ks[-1]}, but only {most_donors} plots are left to draw on when others are held "
            "out. Lower k in [compare]."
        )
    candidates = cross(
        settings.distances or [model.distance],
        ks,
        settings.predictors or [model.predictors or _usual_predictors(training)],
        settings.responses or [model.responses or names.attribute_names(training.inputs)],
        ["" if name == NO_STRATA else name for name in settings.strata or [model.strata or ""]],
        settings.weights or [model.weights],
    )
    if len(candidates) > MOST_MODELS:
        raise InputError(
            f"[compare] asks for {len(candidates):,} models, and the limit is {MOST_MODELS:,}. "
            "Shorten its lists."
        )
    return cross_table(candidates)


def standard_tables(
    training: Training, judge: Judge, most_donors: int
) -> tuple[list[Table], list[str]]:
    """The paper's tables, and sentences on where they depart from it."""
    notes: list[str] = []
    predictor_sets, steered_sets = _predictor_sets(training, notes)
    responses, response_sets = _response_sets(training, judge, notes)
    inputs = training.inputs
    columns = [*inputs.plot_sheet.sheet.cells, *([] if inputs.stands is None else inputs.stands)]
    strata = inputs.project.model.strata or first_of(STRATUM_NAMES, columns) or ""
    if not strata:
        notes.append("Strata are not compared. To add them, set strata in [model].")
    common = [
        name
        for name, plots in judge.occurrences().items()
        if name == "all" or plots >= FEWEST_PLOTS_FOR_A_SPECIES
    ]
    material = paper.Material(
        predictor_sets,
        steered_sets,
        responses,
        response_sets,
        tuple(common[:MOST_TREE_SETS]) if judge.criterion == "H" else (),
        strata,
        most_donors,
    )
    return paper.paper_tables(material), notes


def other_methods(training: Training) -> dict[Candidate, Recipe]:
    """The mean, and the methods that are not k-NN, each as a project would run it."""
    settings = training.inputs.project.compare
    has_coordinates = training.units([]).xy_m is not None
    usual = ["regression", "spatial"] if has_coordinates else ["regression"]
    methods = usual if settings.methods is None else settings.methods
    if "spatial" in methods and not has_coordinates:
        raise InputError(
            "The spatial model needs every plot's x and y. Give them, or take 'spatial' out of "
            "methods in [compare]."
        )
    recipes = {Candidate("mean"): Recipe(MeanMethod, ())}
    for method in methods:
        is_linear = method in ("regression", "spatial")
        as_needed = is_linear or not (training.metrics or training.inputs.project.model.predictors)
        for predictors in (settings.predictors if as_needed else None) or [[]]:
            recipe = recipe_for(training, "spatial" if is_linear else method, predictors)
            if method == "regression":
                recipe = replace(recipe, make_method=partial(SpatialMethod, "none"))
            recipes[Candidate(method, predictors=recipe.predictors)] = recipe
    return recipes


def recipe_for(training: Training, method: str, predictors: list[str]) -> Recipe:
    """What the project would deliver with this method, and these predictors if any are given."""
    project = training.inputs.project
    changes = {"method": method, "predictors": predictors or project.model.predictors}
    changed = project.model_copy(update={"model": project.model.model_copy(update=changes)})
    return delivered_recipe(replace(training, inputs=replace(training.inputs, project=changed)))


def _usual_predictors(training: Training) -> list[str]:
    if not training.metrics:
        raise InputError(
            "There is nothing to predict from. Add [lidar], or name plot columns in [model], as "
            f'in predictors = ["..."]. The plots have {listing(training.table, 40)}.'
        )
    return default_predictors("knn", training.metrics, training.inputs.catalog is not None)


def _predictor_sets(training: Training, notes: list[str]) -> tuple[list[Names], list[Names]]:
    """The sets of Tables 5 and 6."""
    named = tuple(training.inputs.project.model.predictors or ())
    usable = [*training.metrics, *named]
    if not {"p30", "p90"} <= set(usable):
        own = named or tuple(_usual_predictors(training))
        notes.append("The project's own predictors stand in for the paper's p30, p90 and cover.")
        return paper.without_each(own), [own]
    attributes = names.attribute_names(training.inputs)
    complete = [name for name in training.table.dropna(axis=1) if not find_name(name, attributes)]
    found = {
        "age": first_of(AGE_NAMES, complete),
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


def _response_sets(training: Training, judge: Judge, notes: list[str]) -> tuple[Names, list[Names]]:
    """The standard responses, and the sets of Table 6."""
    named = tuple(training.inputs.project.model.responses or ())
    trees = training.trees
    if trees is None or trees.empty:
        own = named or tuple(names.attribute_names(training.inputs))
        return own, [own, *((name,) for name in own[: paper.MOST_SETS])]
    has_volume = trees["volume_m3"].notna().any()
    if not has_volume:
        notes.append("The trees have no volume, so basal area takes its place as a response.")
    softwood, hardwood = _softwood_and_hardwood(training, judge, notes)
    sets = paper.paper_responses(softwood, hardwood, trees["height_m"].notna().any())
    return ("stems", "volume" if has_volume else "basal_area"), [*sets, named] if named else sets


def _softwood_and_hardwood(
    training: Training, judge: Judge, notes: list[str]
) -> tuple[str, str | None]:
    settings, trees = training.inputs.project.trees, training.trees
    assert settings is not None and trees is not None
    groups = [name for name in settings.groups if name in judge.stems and ":" not in name]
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
