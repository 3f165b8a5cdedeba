"""Many models, scored on the same held-out plots."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.execution import Compute
from standwise.inventory.validation import HeldOut
from standwise.io.outputs import write_tables
from standwise.io.staging import staged
from standwise.models.comparison.candidates import BASELINE, ComparedModel, Comparison, ScoreTable
from standwise.models.comparison.paper import FOREST_FOLDS
from standwise.models.comparison.scoring import PlotScorer, within_noise
from standwise.models.folds import describe_folds, make_folds
from standwise.progress import tell_notes
from standwise.project import Project, load_project
from standwise.report.compare_figures import comparison_figures
from standwise.report.compare_text import comparison_text
from standwise.report.style import save_figure
from standwise.sources.names import TAKEN, as_predictor
from standwise.units import Measure
from standwise.workflow import compare_plan as plan
from standwise.workflow.compare_trials import lent_trees, try_models
from standwise.workflow.inputs.checks import left_out
from standwise.workflow.training import Training

Trials = dict[ComparedModel, HeldOut | None]


def compare(project: str | Path | Project, compute: Compute | None = None) -> Comparison:
    """Score the models of ``[compare]``, or else those of Tables 4 to 8 of Strunk et al. (2017).

    Writes ``compare.csv``, ``compare.txt`` and a ``compare_*.png`` for each table into the
    project's output folder.
    """
    inputs = plan.read_comparison(load_project(project), compute)
    with staged(inputs.project.output, "compare", inputs.files) as folder:
        training = plan.prepare_comparison(inputs.with_plots_shifted())
        tell_notes(training.notes)
        comparison = compare_training(training, compute or Compute())
        sets = {
            name: comparison.scores[name].map(", ".join) for name in ("predictors", "responses")
        }
        write_tables(folder, {"compare": comparison.scores.assign(**sets)})
        (folder / "compare.txt").write_text(comparison_text(comparison), encoding="utf-8")
        for name, figure in comparison_figures(comparison):
            save_figure(figure, folder / f"compare_{name}.png")
    return comparison


def compare_training(training: Training, compute: Compute | None = None) -> Comparison:
    """The comparison, for plots that are already measured."""
    project, survey, folds = training.inputs.project, training.survey, training.folds
    groups, attributes = training.X.get("group"), training.inputs.attributes
    species = project.trees.groups if project.trees else None
    bins = project.diameters.bin_cm, project.diameters.smoothing
    scorer = PlotScorer(survey.observed(attributes), lent_trees(survey), species, *bins)
    others, forest_folds = plan.other_methods(training), folds
    if not (project.compare.is_cross or project.compare.folds) and folds.max() >= FOREST_FOLDS:
        forest_folds = make_folds(len(folds), groups, FOREST_FOLDS, project.model.seed)
    tables, notes = plan.tables(training, scorer, plan.most_donors(training, folds, forest_folds))
    models = dict.fromkeys(one for it in tables for one in it.candidates if one != BASELINE)
    slow = [one for one in models if one.distance == "forest" and forest_folds is not folds]
    quick = [one for one in models if one not in slow]
    found, failures = try_models(training, quick, others, folds, compute)
    if failures and project.compare.is_cross:  # it was asked for by name
        raise InputError(failures[0])
    forests, more = try_models(training, slow, {}, forest_folds, compute) if slow else ({}, [])
    trials: Trials = {BASELINE: None, **found, **forests}
    tables.append(_methods_table(tables[-1], list(others), trials, scorer))
    scores = pd.concat([_ranked(it, trials, scorer, training) for it in tables], ignore_index=True)
    counts = np.where(scores["distance"] == "forest", forest_folds.max(), folds.max()) + 1
    scores.insert(scores.columns.get_loc("trees"), "folds", counts)
    typed = {as_predictor(name): name for name in TAKEN}
    scores["predictors"] = [tuple(typed.get(n, n) for n in it) for it in scores["predictors"]]
    measures = {one.name: one.measure(project.units) for one in attributes}
    return Comparison(
        _in_units(scores, measures),
        tables,
        scorer.criterion,
        measures,
        len(folds),
        describe_folds(folds, groups),
        [*left_out(training.plots["status"]), *notes, *failures, *more],
    )


def _methods_table(
    last: ScoreTable, others: list[ComparedModel], trials: Trials, scorer: PlotScorer
) -> ScoreTable:
    """The other methods beside one k-NN: the paper's, or the best of a cross."""
    tried = [one for one in last.candidates if one != BASELINE and one in trials]
    shown, remarks = [one for one in tried if one.distance == "mahalanobis"], []
    if last.name == "cross":
        shown = [min(tried, key=lambda one: scorer.scores(trials[one])[1].sum())]
        remark = "The knn row is the best above, picked on these plots, so a little optimistic."
        remarks = [remark] if len(tried) > 1 else []
    candidates = [others[0], *shown, *others[1:]]
    return ScoreTable(
        "methods", "k-NN beside other methods", candidates, ("method",), remarks=remarks
    )


def _ranked(
    table: ScoreTable, trials: Trials, scorer: PlotScorer, training: Training
) -> pd.DataFrame:
    """A row for each candidate and set of trees, each judged against the best for those trees."""
    candidates = [one for one in table.candidates if one in trials]
    parts = []
    for trees in table.trees if candidates else ():
        scored = [scorer.scores(trials[one], trees, table.name == "8") for one in candidates]
        losses = np.array([loss for _, loss in scored])
        rows = pd.DataFrame([scores for scores, _ in scored])
        rows.insert(0, "best", losses.sum(axis=1) <= losses.sum(axis=1).min() * (1 + 1e-9))
        seed = training.inputs.project.model.seed
        rows.insert(1, "within_noise", within_noise(losses, training.X.get("group"), seed))
        settings = pd.DataFrame([{"table": table.name} | asdict(one) for one in candidates])
        parts.append(pd.concat([settings.astype({"k": "Int64"}).assign(trees=trees), rows], axis=1))
    return pd.concat(parts) if parts else pd.DataFrame()


def _in_units(scores: pd.DataFrame, attributes: dict[str, Measure]) -> pd.DataFrame:
    """Errors in the deliverables' units, after the scores that do not belong to one attribute."""
    kinds = ("rmse", "rmse_pct", "bias", "r2", "srb", "pic90")
    own = [f"{name}_{kind}" for name in attributes for kind in kinds]
    for name, measure in attributes.items():
        scores[[f"{name}_rmse", f"{name}_bias"]] *= measure.factor
    return scores[[*scores.columns.drop(own), *own]]
