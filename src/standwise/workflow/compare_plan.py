"""Choose the models of a comparison, from the project's settings and from what its data have.

A comparison holds either the user's own combinations from ``[compare]``, called the cross, or the
standard tables. "The paper" is Strunk et al. (2017), from which the standard tables come.

A *donor* is a plot that k-NN may take as a neighbour. *Responses* are the attributes from which
some distances are learned. A *tree set* is the trees whose diameters are scored together: all of
them, a species, a group or the snags. ``find_first_metric`` serves here to find any column by one
of its usual names.
"""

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
    cross_table,
    knn_combinations,
)
from standwise.models.comparison.scoring import PlotScorer
from standwise.models.frame import stratum_column
from standwise.models.mean import PlotMean
from standwise.notes import Note, listing
from standwise.project import Project
from standwise.project.compare import NO_STRATA
from standwise.sources.columns import stands_at
from standwise.sources.names import as_predictor, find_first_metric
from standwise.workflow.fitting import default_predictors, delivered_model
from standwise.workflow.inputs.reading import Inputs, read_inputs
from standwise.workflow.training import Training, prepare_training

MAX_MODELS = 1000
"""The lists in ``[compare]`` may give at most this many combinations."""
MAX_TREE_SETS = 15
"""The standard tables score at most this many tree sets."""
MIN_PLOTS_PER_TREE_SET = 10
"""A tree set other than "all" is scored only if it occurs on this many plots."""

AGE_NAMES = ("age", "age_yr", "age_years", "stand_age")
STRATUM_NAMES = ("stratum", "strata")
SOFTWOOD_NAMES = ("softwood", "softwoods", "conifer", "conifers")
HARDWOOD_NAMES = ("hardwood", "hardwoods", "broadleaf", "broadleaves", "deciduous")
LINEAR_METHODS = {
    "regression": {"method": "spatial", "covariance": "none"},
    "spatial": {"method": "spatial"},
}
"""The ``[model]`` settings of the two methods that are compared with k-NN by default."""


def read_comparison(project: Project, compute: Compute | None) -> Inputs:
    """Read a project's inputs for a comparison.

    If ``[model]`` sets no strata, the standard tables use a column named ``stratum`` or ``strata``.
    """
    project = _with_model(project, folds=project.compare.folds or project.model.folds)
    inputs = read_inputs(project, compute=compute, to_compare=True)
    strata = find_first_metric(STRATUM_NAMES, _sheet_columns(inputs))
    if project.compare.is_cross or project.model.strata or not strata:
        return inputs
    return read_inputs(_with_model(project, strata=strata), compute=compute, to_compare=True)


def prepare_comparison(inputs: Inputs) -> Training:
    """Measure the plots, and keep those that have every predictor of every model.

    The predictors gain a column of strata, and one of age if every plot has an age.
    """
    project = inputs.project
    sets = [project.model.predictors or [], *(project.compare.predictors or [])]
    with_all_predictors = _with_model(
        project, predictors=[name for names in sets for name in names]
    )
    training = prepare_training(replace(inputs, project=with_all_predictors))
    X, attributes = training.X, [attribute.name for attribute in inputs.attributes]
    complete_numbers = _sheet_columns(inputs).loc[X.index].select_dtypes("number").dropna(axis=1)
    # An age that is itself an attribute to predict must not become a predictor.
    age = find_first_metric(
        AGE_NAMES, (name for name in complete_numbers if not find_name(name, attributes))
    )
    extra_columns = {}
    has_age_already = find_first_metric(AGE_NAMES, X)
    if age and not has_age_already:
        extra_columns[age] = complete_numbers[age]
    if project.model.strata:
        extra_columns[stratum_column(project.model.strata)] = X["stratum"]
    return replace(training, inputs=inputs, X=X.assign(**extra_columns))


def count_donors(training: Training, *fold_schemes: NDArray[np.int64]) -> int:
    """Return the largest k that every fold can serve: its smallest number of training plots.

    Plots that the rule for open ground sets aside do not count, as they are not donors.

    Each of the ``fold_schemes`` gives the fold of every plot. With 50 donors in five equal folds,
    the result is 40.
    """
    model = delivered_model(training).without_stock().set_params(estimator=PlotMean())
    open_ground = model.fit(training.X, training.survey).open_ground_
    return min(
        len(open_ground.training_rows(training.X[folds != fold]))
        for folds in fold_schemes
        for fold in np.unique(folds)
    )


def plan_tables(
    training: Training, scorer: PlotScorer, max_donors: int
) -> tuple[list[ScoreTable], list[Note]]:
    """Return the tables of k-NN models, and notes on where they depart from the paper's."""
    project = training.inputs.project
    if project.compare.is_cross:
        return [_user_table(training, max_donors)], []
    notes: list[Note] = []
    predictor_sets, table_6_predictor_sets = _predictor_sets(training, notes)
    standard_responses, response_sets = _response_sets(training, scorer, notes)
    if not project.model.strata:
        notes.append(Note("Strata are not compared.", "To add them, set strata in [model]."))
    common_sets = [
        name
        for name, plot_count in scorer.occurrences().items()
        if name == "all" or plot_count >= MIN_PLOTS_PER_TREE_SET
    ]
    # Tree sets are scored by the index H of their diameters, which needs a tree sheet.
    tree_sets = tuple(common_sets[:MAX_TREE_SETS]) if scorer.criterion == "H" else ()
    tables = paper.paper_tables(
        predictor_sets=predictor_sets,
        table_6_predictor_sets=table_6_predictor_sets,
        standard_responses=standard_responses,
        response_sets=response_sets,
        tree_sets=tree_sets,
        strata=project.model.strata or "",
        max_donors=max_donors,
    )
    return tables, notes


def other_methods(training: Training) -> dict[ComparedModel, Inventory]:
    """Return the unfitted models other than k-NN, each as a project would run it, the mean first.

    The linear models are used as in the literature, without the further models of species and
    diameter classes.
    """
    project, project_model = training.inputs.project, delivered_model(training).without_stock()
    models = {ComparedModel("mean"): Inventory(PlotMean(), project_model.attributes, ())}
    methods = LINEAR_METHODS if project.compare.methods is None else project.compare.methods
    for method in methods:
        is_linear = method in LINEAR_METHODS
        settings = LINEAR_METHODS.get(method, {"method": method})
        # The linear models try each set of predictors in [compare]. The other methods take the
        # predictors that a run would give them, and try those sets only if a run would have none.
        tries_each_set = is_linear or not project_model.predictors
        if project.compare.predictors and tries_each_set:
            predictor_sets = project.compare.predictors
        else:
            predictor_sets = [project.model.predictors or []]
        for predictors in predictor_sets:
            variant = _with_model(project, predictors=predictors, **settings)
            inputs = replace(training.inputs, project=variant)
            model = delivered_model(replace(training, inputs=inputs))
            if is_linear:
                model = model.without_stock()
            has_positions = "x" in training.X  # It is dropped if any plot has no coordinates.
            if has_positions or not model.full_estimator.needs_positions:
                models[ComparedModel(method, predictors=tuple(model.predictors))] = model
            elif project.compare.methods:  # A method that was not asked for is just left out.
                raise InputError(
                    f"The {method} model needs every plot's x and y. Give them, or take '{method}' "
                    "out of methods in [compare]."
                )
    return models


def _with_model(project: Project, **changes: Any) -> Project:
    """Return a copy of the project with these settings of ``[model]`` changed."""
    return project.model_copy(update={"model": project.model.model_copy(update=changes)})


def _sheet_columns(inputs: Inputs) -> pd.DataFrame:
    """Return the plot sheet, joined to the columns of the stand in which each plot lies."""
    plots, stands = inputs.survey.plots, inputs.boundaries.stands
    if stands is None:
        return plots
    stand_columns = pd.DataFrame(stands).drop(columns=plots.columns, errors="ignore")
    by_position = stand_columns.reset_index(drop=True)
    # A plot outside all stands has the position -1, and so gets missing values.
    of_plots = by_position.reindex(stands_at(stands, plots)).set_axis(plots.index)
    return plots.join(of_plots)


def _project_predictors(training: Training) -> Names:
    """Return the predictors that ``[model]`` names, if any."""
    return tuple(map(as_predictor, training.inputs.project.model.predictors or ()))


def _knn_predictors(training: Training) -> Names:
    """Return the predictors that a run of k-NN would use."""
    return _project_predictors(training) or tuple(default_predictors("knn", training))


def _project_responses(training: Training) -> Names:
    """Return the responses that ``[model]`` names, or else the project's attributes."""
    inputs = training.inputs
    return tuple(
        inputs.project.model.responses or (attribute.name for attribute in inputs.attributes)
    )


def _user_table(training: Training, max_donors: int) -> ScoreTable:
    """Return the table of every combination in ``[compare]``, with ``[model]`` filling the gaps."""
    settings, model = training.inputs.project.compare, training.inputs.project.model
    ks = sorted(settings.k or [model.k])
    if max(ks) > max_donors:
        raise InputError(
            f"k is {max(ks)}, but only {max_donors} plots are left to draw on when others are held "
            "out. Lower k in [compare]."
        )
    if settings.predictors:
        predictor_sets = [tuple(map(as_predictor, names)) for names in settings.predictors]
    else:
        predictor_sets = [_knn_predictors(training)]
    strata = settings.strata or [model.strata or NO_STRATA]
    candidates = knn_combinations(
        distances=settings.distances or [model.distance],
        ks=ks,
        predictors=predictor_sets,
        responses=settings.responses or [_project_responses(training)],
        strata=["" if name == NO_STRATA else name for name in strata],
        weights=settings.weights or [model.weights],
    )
    if len(candidates) > MAX_MODELS:
        raise InputError(
            f"[compare] asks for {len(candidates):,} models, and the limit is {MAX_MODELS:,}. "
            "Shorten its lists."
        )
    return cross_table(candidates)


def _predictor_sets(training: Training, notes: list[Note]) -> tuple[list[Names], list[Names]]:
    """Return the sets of predictors of Table 5 and of Table 6, and add to ``notes``.

    Table 5 compares sets of predictors, and Table 6 compares sets of responses on a few of those. A
    *role* is a predictor of the paper, which some column of this project may play.
    """
    named = _project_predictors(training)
    usable = [*training.metrics, *named]
    if not {"p30", "p90"} <= set(usable):
        predictors = _knn_predictors(training)
        notes.append(
            Note("The project's own predictors stand in for the paper's p30, p90 and cover.")
        )
        return paper.leave_one_out_sets(predictors), [predictors]
    column_by_role = {
        "age": find_first_metric(AGE_NAMES, training.X),
        "foliage": find_first_metric(["no_foliage"], usable),
        "cover": find_first_metric(["cover", "cover_all"], usable),
    } | {name: find_first_metric([name], usable) for name in ("p30", "p50", "p90")}
    columns = {role: name for role, name in column_by_role.items() if name}
    if absent := [role for role in column_by_role if role not in columns]:
        notes.append(
            Note(f"Left out of the paper's predictors, as not on every plot: {listing(absent)}.")
        )
    # Each text lists the roles of one set, which ``columns`` turns into this project's names.
    sets = paper.paper_predictors(["p30 p90 cover", *paper.PREDICTOR_SETS], columns)
    is_among_papers_sets = set(named) in map(set, sets)
    if named and not is_among_papers_sets:
        sets.append(named)
    return sets, paper.paper_predictors(paper.TABLE_6_PREDICTOR_SETS, columns)


def _response_sets(
    training: Training, scorer: PlotScorer, notes: list[Note]
) -> tuple[Names, list[Names]]:
    """Return the standard responses and the sets of Table 6, and add to ``notes``.

    The standard responses are stems and volume, or stems and basal area if the trees have no
    volume. Without trees they are the project's own responses, and Table 6 then compares all of
    those together with single ones.
    """
    trees = training.survey.live_trees
    if trees is None or trees.empty:
        responses = _project_responses(training)
        singles = [(name,) for name in responses[: paper.MAX_SETS]]
        return responses, [responses, *singles]
    has_volume = trees["volume_m3"].notna().any()
    if not has_volume:
        notes.append(Note("The trees have no volume, so basal area takes its place as a response."))
    softwood, hardwood = _softwood_and_hardwood(training, scorer, notes)
    sets = paper.paper_responses(softwood, hardwood, has_heights=trees["height_m"].notna().any())
    if named := training.inputs.project.model.responses:
        sets.append(tuple(named))
    return ("stems", "volume" if has_volume else "basal_area"), sets


def _softwood_and_hardwood(
    training: Training, scorer: PlotScorer, notes: list[Note]
) -> tuple[str, str | None]:
    """Return the groups or species that take the roles of softwood and hardwood in Table 6.

    Groups of those names are preferred, then the first two groups, and then the two species with
    the most basal area. Failing those, all trees count as softwood.
    """
    settings, trees = training.inputs.project.trees, training.survey.live_trees
    assert settings is not None and trees is not None
    # A colon separates the parts of a response's name, so names that hold one cannot be used.
    groups = [name for name in settings.groups if name in scorer.tree_sets and ":" not in name]
    softwood, hardwood = (
        find_first_metric(SOFTWOOD_NAMES, groups),
        find_first_metric(HARDWOOD_NAMES, groups),
    )
    if softwood and hardwood:
        return softwood, hardwood
    relative_basal_area = trees["trees_per_ha"] * trees["dbh_cm"] ** 2
    main_species = relative_basal_area.groupby(trees["species"]).sum().nlargest(2).index
    species = [code for code in main_species if code and ":" not in code]
    stand_ins = (groups if len(groups) > 1 else species)[:2]
    if len(stand_ins) < 2:
        return "all", None
    first, second = stand_ins
    notes.append(
        Note(
            f"In Table 6, {first} and {second} stand in for softwood and hardwood.",
            "To use those, name them in [trees.groups].",
        )
    )
    return first, second
