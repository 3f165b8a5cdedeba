"""Many models, scored on the same held-out plots."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import cpu_count

from standwise.io.staging import staged
from standwise.models.comparison.candidates import Candidate, Comparison, Table
from standwise.models.comparison.paper import FOREST_FOLDS
from standwise.models.comparison.scoring import Judge, Outcome, within_noise
from standwise.models.folds import describe_folds, make_folds
from standwise.notes import listing
from standwise.project import Project, load_project
from standwise.report.compare_figures import comparison_figures
from standwise.report.compare_text import comparison_text
from standwise.report.style import save_figure
from standwise.units import measure_of
from standwise.workflow import compare_plan as plan
from standwise.workflow import compare_trials as trials
from standwise.workflow.inputs.reading import read_inputs
from standwise.workflow.measure import Compute, tell_notes
from standwise.workflow.modelling.training import Training, prepare_training


def compare(project: str | Path | Project, compute: Compute | None = None) -> Comparison:
    """Score the models of ``[compare]``, or else those of Tables 4 to 8 of Strunk et al. (2017).

    Writes ``compare.csv``, ``compare.txt`` and a ``compare_*.png`` for each table into the
    project's output folder.
    """
    settings, compute = load_project(project), compute or Compute()
    inputs = read_inputs(settings)
    plan.check_comparison(inputs)
    named = dict.fromkeys(name for names in settings.compare.predictors or [] for name in names)
    with staged(settings.output, "compare", settings.sheets) as folder:
        training = prepare_training(inputs, compute, list(named))
        tell_notes(training.notes)
        comparison = compare_training(training, compute.workers or cpu_count())
        _with_text_sets(comparison.scores).to_csv(
            folder / "compare.csv", index=False, float_format="%.6g"
        )
        (folder / "compare.txt").write_text(comparison_text(comparison), encoding="utf-8")
        for name, figure in comparison_figures(comparison):
            save_figure(figure, folder / f"compare_{name}.png")
    return comparison


def compare_training(training: Training, workers: int = 1) -> Comparison:
    """The comparison, for plots that are already measured."""
    project, plots = training.inputs.project, len(training.table)
    if project.compare.folds:
        chosen = make_folds(plots, training.group, project.compare.folds, project.model.seed)
        training = replace(training, folds=chosen)
    judge, recipes = trials.make_judge(training), plan.other_methods(training)
    folds = forest_folds = trials.neighbour_folds(training, training.folds)
    notes: list[str] = []
    if project.compare.is_cross:
        tables = [plan.chosen_table(training, folds.most_donors)]
    else:
        if len(folds.splits) > FOREST_FOLDS and not project.compare.folds:
            fewer = make_folds(plots, training.group, FOREST_FOLDS, project.model.seed)
            forest_folds = trials.neighbour_folds(training, fewer)
        most_donors = min(folds.most_donors, forest_folds.most_donors)
        tables, notes = plan.standard_tables(training, judge, most_donors)
    candidates = [candidate for table in tables for candidate in table.candidates]
    outcomes, failures = trials.try_neighbours(training, candidates, folds, forest_folds)
    for candidate, recipe in recipes.items():
        outcomes[candidate] = trials.try_method(training, candidate.method, recipe, workers)
    tables.append(_methods_table(tables[-1], list(recipes), outcomes, judge))
    scores = pd.concat([_ranked(table, outcomes, judge, training) for table in tables])
    counts = np.where(scores["distance"] == "forest", len(forest_folds.splits), len(folds.splits))
    scores.insert(scores.columns.get_loc("trees"), "folds", counts)
    return Comparison(
        _in_units(scores.reset_index(drop=True), list(judge.attributes), project.units),
        tables,
        judge.criterion,
        {name: measure_of(name, project.units) for name in judge.attributes},
        plots,
        describe_folds(training.folds, training.group),
        [*_left_out(training), *notes, *failures],
    )


def _methods_table(
    last: Table, others: list[Candidate], outcomes: Mapping[Candidate, Outcome], judge: Judge
) -> Table:
    """The other methods beside one k-NN: the paper's, or the best of a cross."""
    tried = [one for one in last.candidates if one.method == "knn" and one in outcomes]
    if last.name == "cross":
        shown = [min(tried, key=lambda one: judge.scores(outcomes[one])[1].sum())]
    else:
        shown = [one for one in tried if one.distance == "mahalanobis"]
    remarks = []
    if last.name == "cross" and len(tried) > 1:
        remarks = ["The knn row is the best above, picked on these plots, so a little optimistic."]
    candidates = [others[0], *shown, *others[1:]]
    return Table("methods", "k-NN beside other methods", candidates, ("method",), remarks=remarks)


def _ranked(
    table: Table, outcomes: Mapping[Candidate, Outcome], judge: Judge, training: Training
) -> pd.DataFrame:
    """A row for each candidate and set of trees, each judged against the best for those trees."""
    candidates = [one for one in table.candidates if one in outcomes]
    parts = []
    for trees in table.trees if candidates else ():
        scored = [judge.scores(outcomes[one], trees, table.name == "8") for one in candidates]
        losses = np.array([loss for _, loss in scored])
        rows = pd.DataFrame([scores for scores, _ in scored])
        rows.insert(0, "best", losses.sum(axis=1) <= losses.sum(axis=1).min() * (1 + 1e-9))
        seed = training.inputs.project.model.seed
        rows.insert(1, "within_noise", within_noise(losses, training.group, seed))
        settings = pd.DataFrame([{"table": table.name} | asdict(one) for one in candidates])
        parts.append(pd.concat([settings.astype({"k": "Int64"}).assign(trees=trees), rows], axis=1))
    return pd.concat(parts) if parts else pd.DataFrame()


def _in_units(scores: pd.DataFrame, attributes: list[str], units: str) -> pd.DataFrame:
    """Errors in the deliverables' units, after the scores that do not belong to one attribute."""
    kinds = ("rmse", "rmse_pct", "bias", "r2", "srb", "pic90")
    own = [f"{name}_{kind}" for name in attributes for kind in kinds]
    for name in attributes:
        scores[[f"{name}_rmse", f"{name}_bias"]] *= measure_of(name, units).factor
    return scores[[*scores.columns.drop(own), *own]]


def _with_text_sets(scores: pd.DataFrame) -> pd.DataFrame:
    return scores.assign(
        **{name: scores[name].map(", ".join) for name in ("predictors", "responses")}
    )


def _left_out(training: Training) -> list[str]:
    status = training.measured["status"]
    reasons = status[status != "ok"].groupby(status).groups
    return [f"Left out of every model ({why}): {listing(ids)}." for why, ids in reasons.items()]
