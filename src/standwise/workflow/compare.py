"""The ``compare`` command: cross-validate many models on the same plots, and rank them.

``compare_plan`` chooses the models, and ``compare_trials`` cross-validates them.

"The paper" is Strunk et al. (2017), whose Tables 4 to 8 are the standard tables. The *cross* is the
table of every combination that ``[compare]`` lists, which takes their place. A k-NN model's
*search* is its way of finding the nearest plots, which models that differ only in k and weights
share. The *forest* distance is that of a random forest.
"""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.execution import Compute
from standwise.inventory.model import Inventory
from standwise.inventory.validation import HeldOut
from standwise.io.outputs import write_tables
from standwise.io.staging import staged
from standwise.models.comparison.candidates import (
    BASELINE,
    ComparedModel,
    Comparison,
    Names,
    ScoreTable,
)
from standwise.models.comparison.paper import FOREST_FOLDS
from standwise.models.comparison.scoring import PlotScorer, within_noise
from standwise.models.folds import describe_folds, make_folds
from standwise.notes import Note
from standwise.progress import tell_notes
from standwise.project import Project, load_project
from standwise.report.compare_figures import comparison_figures
from standwise.report.compare_text import comparison_text
from standwise.report.style import save_figure
from standwise.sources.names import RESERVED_NAMES, as_predictor
from standwise.units import Measure
from standwise.workflow import compare_plan as plan
from standwise.workflow.compare_trials import cross_validate_models, donor_trees
from standwise.workflow.inputs.checks import describe_unused_plots
from standwise.workflow.training import Training

Predictions = dict[ComparedModel, HeldOut | None]
"""The cross-validated predictions of each model that could be fitted. The baseline has None."""

TIE_TOLERANCE = 1e-9
"""Models whose losses differ by less than this share are tied, and all count as the best."""

FILES = (
    *("compare.csv", "compare.txt"),
    *("compare_table[4-8].png", "compare_cross.png", "compare_methods.png"),
)
"""The names and patterns of the files that the command writes."""


def compare(project: str | Path | Project, compute: Compute | None = None) -> Comparison:
    """Cross-validate many models on a project's plots, and rank them.

    The models are those that the project's ``[compare]`` section lists, or else those of Tables 4
    to 8 of Strunk et al. (2017). The files ``compare.csv``, ``compare.txt`` and a ``compare_*.png``
    for each table are written to the project's output folder.

    Parameters
    ----------
    project
        The project, or the path of its file.
    compute
        Where the work runs.

    Returns
    -------
    Comparison
        The result, whose ``scores`` are the rows of ``compare.csv``.
    """
    inputs = plan.read_comparison(load_project(project), compute)
    with staged(inputs.project.output, "compare", inputs.files, FILES) as folder:
        training = plan.prepare_comparison(inputs.with_plots_shifted())
        tell_notes(training.notes)
        comparison = compare_training(training, compute or Compute())
        sets_as_text = {
            name: comparison.scores[name].map(", ".join) for name in ("predictors", "responses")
        }
        write_tables(folder, {"compare": comparison.scores.assign(**sets_as_text)})
        (folder / "compare.txt").write_text(comparison_text(comparison), encoding="utf-8")
        for name, figure in comparison_figures(comparison):
            save_figure(figure, folder / f"compare_{name}.png")
    return comparison


def compare_training(training: Training, compute: Compute | None = None) -> Comparison:
    """Run the comparison on plots whose predictors have already been measured."""
    project, survey, folds = training.inputs.project, training.survey, training.folds
    attributes = training.inputs.attributes
    scorer = PlotScorer(
        survey.observed(attributes),
        donor_trees(survey),
        groups=project.trees.groups if project.trees else None,
        bin_cm=project.diameters.bin_cm,
        smoothing=project.diameters.smoothing,
    )
    other_models = plan.other_methods(training)
    forest_folds = _forest_folds(training)
    tables, notes = plan.plan_tables(
        training, scorer, max_donors=plan.count_donors(training, folds, forest_folds)
    )

    predictions, failures = _cross_validate(training, tables, other_models, forest_folds, compute)
    tables.append(_methods_table(tables[-1], list(other_models), predictions, scorer))

    ranked_tables = [_rank_table(table, predictions, scorer, training) for table in tables]
    scores = pd.concat(ranked_tables, ignore_index=True)
    fold_count, forest_fold_count = folds.max() + 1, forest_folds.max() + 1  # Folds count from 0.
    fold_counts = np.where(scores["distance"] == "forest", forest_fold_count, fold_count)
    scores.insert(scores.columns.get_loc("trees"), "folds", fold_counts)
    scores["predictors"] = [_original_names(names) for names in scores["predictors"]]
    measures = {attribute.name: attribute.measure(project.units) for attribute in attributes}
    return Comparison(
        scores=_convert_units(scores, measures),
        tables=tables,
        criterion=scorer.criterion,
        attributes=measures,
        plots=len(folds),
        scheme=describe_folds(folds, training.X.get("group")),
        notes=[
            str(note)
            for note in (*describe_unused_plots(training.plots["status"]), *notes, *failures)
        ],
    )


def _forest_folds(training: Training) -> NDArray[np.int64]:
    """Return the folds for the slow random forest distance.

    The standard tables use at most ``FOREST_FOLDS`` for it. Otherwise the result is the very array
    ``training.folds``, by which ``_cross_validate`` knows that one pass serves all models.
    """
    project, folds = training.inputs.project, training.folds
    is_chosen_by_user = project.compare.is_cross or project.compare.folds
    fold_count = folds.max() + 1
    if is_chosen_by_user or fold_count <= FOREST_FOLDS:
        return folds
    return make_folds(len(folds), training.X.get("group"), FOREST_FOLDS, project.model.seed)


def _cross_validate(
    training: Training,
    tables: list[ScoreTable],
    other_models: dict[ComparedModel, Inventory],
    forest_folds: NDArray[np.int64],
    compute: Compute | None,
) -> tuple[Predictions, list[Note]]:
    """Return the predictions of every model, and a note on each search that cannot be fitted."""
    candidates = dict.fromkeys(model for table in tables for model in table.candidates)
    knn_models = [model for model in candidates if model != BASELINE]
    forest_models = []
    forest_has_own_folds = forest_folds is not training.folds
    if forest_has_own_folds:
        forest_models = [model for model in knn_models if model.distance == "forest"]
        knn_models = [model for model in knn_models if model.distance != "forest"]

    results, failures = cross_validate_models(
        training, knn_models, other_models, training.folds, compute
    )
    if failures and training.inputs.project.compare.is_cross:  # the user asked for that model
        raise InputError(str(failures[0]))
    if forest_models:
        forest_results, forest_failures = cross_validate_models(
            training, forest_models, {}, forest_folds, compute
        )
        results |= forest_results
        failures += forest_failures
    return {BASELINE: None, **results}, failures


def _original_names(predictors: Names) -> Names:
    """Undo the renaming of predictors whose names are reserved, such as ``x`` to ``x_``."""
    originals = {as_predictor(name): name for name in RESERVED_NAMES}
    return tuple(originals.get(name, name) for name in predictors)


def _methods_table(
    last_table: ScoreTable,
    other_models: list[ComparedModel],
    predictions: Predictions,
    scorer: PlotScorer,
) -> ScoreTable:
    """Return the table that sets the other methods beside one k-NN model.

    That model is the paper's, with the Mahalanobis distance, or else the best of the user's own
    combinations. ``other_models`` begins with the mean.

    ``last_table`` is the last of the k-NN tables, from which that one model is taken.
    """
    fitted = [
        model for model in last_table.candidates if model != BASELINE and model in predictions
    ]
    remarks = []
    if last_table.name == "cross":
        knn_models = [min(fitted, key=lambda model: scorer.scores(predictions[model]).losses.sum())]
        if len(fitted) > 1:
            remarks = [
                "The knn row is the best above, picked on these plots, so a little optimistic."
            ]
    else:
        knn_models = [model for model in fitted if model.distance == "mahalanobis"]
    mean_model, *other_methods = other_models
    candidates = [mean_model, *knn_models, *other_methods]
    return ScoreTable(
        "methods", "k-NN beside other methods", candidates, ("method",), remarks=remarks
    )


def _rank_table(
    table: ScoreTable, predictions: Predictions, scorer: PlotScorer, training: Training
) -> pd.DataFrame:
    """Return a row of settings and scores for each of a table's models and sets of trees.

    The columns ``best`` and ``within_noise`` compare the models on the same set of trees.
    """
    models = [model for model in table.candidates if model in predictions]
    if not models:
        return pd.DataFrame()
    settings = pd.DataFrame([{"table": table.name} | asdict(model) for model in models])
    settings = settings.astype({"k": "Int64"})
    groups, seed = training.X.get("group"), training.inputs.project.model.seed
    with_p_value = table.name == "8"  # Of the paper's tables, only Table 8 has p-values.
    parts = []
    for trees in table.trees:
        results = [
            scorer.scores(predictions[model], trees, with_p_value=with_p_value) for model in models
        ]
        losses = np.array([result.losses for result in results])
        total_losses = losses.sum(axis=1)
        rows = pd.DataFrame([result.scores for result in results])
        rows.insert(0, "best", total_losses <= total_losses.min() * (1 + TIE_TOLERANCE))
        rows.insert(1, "within_noise", within_noise(losses, groups, seed))
        parts.append(pd.concat([settings.assign(trees=trees), rows], axis=1))
    return pd.concat(parts)


def _convert_units(scores: pd.DataFrame, attributes: dict[str, Measure]) -> pd.DataFrame:
    """Convert the errors to the project's units, and move the attributes' columns to the end."""
    kinds = ("rmse", "rmse_pct", "bias", "r2", "srb", "pic90")
    attribute_columns = [f"{name}_{kind}" for name in attributes for kind in kinds]
    for name, measure in attributes.items():
        scores[[f"{name}_rmse", f"{name}_bias"]] *= measure.factor
    return scores[[*scores.columns.drop(attribute_columns), *attribute_columns]]
