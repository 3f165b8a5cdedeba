"""Cross-validation: everything is fitted again without the plots that it is tested on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import clone

from standwise.attributes import ATTRIBUTES, Attribute
from standwise.execution import Compute
from standwise.field.diameters import TreeSetDensities, observed_tree_weights
from standwise.field.stock import ALL, part_label
from standwise.inventory.model import Inventory
from standwise.models.bootstrap import bootstrap_632plus
from standwise.models.folds import run_folds
from standwise.models.frame import Indices
from standwise.models.scores import Z90, score
from standwise.models.tree_lists.amounts import tree_amounts
from standwise.models.tree_lists.drawn import list_records
from standwise.survey import Survey

DELIVERED = "delivered"
"""The name, among the validated models, of the one that makes the maps."""
MAX_LISTED_PLOTS = 5000
"""Tree lists are scored on at most about so many plots. That is enough to settle their scores, and
making them takes a third of a validation's time."""

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class HeldOut:
    """A model's predictions of plots that it did not learn from."""

    mean: pd.DataFrame
    se: pd.DataFrame
    trees: sparse.csr_array | None
    """Each plot's predicted tree list, as weights on the survey's live trees."""
    dbh_cm: sparse.csr_array | None = None
    """The diameter of each entry of ``trees``, if the trees were resized."""

    @classmethod
    def of(
        cls, model: Inventory, plots: pd.DataFrame, with_lists: bool | Flags = True
    ) -> "HeldOut":
        """Predict test plots with a fitted model.

        ``with_lists`` may mark the plots that get a tree list. The others' lists are then empty.
        """
        mean, se = model.predict(plots, return_std=True)
        if with_lists is False or model.trees is None:
            return cls(mean, se, None)
        is_listed = np.broadcast_to(with_lists, len(plots))
        lists = model.tree_lists(plots[is_listed], mean[is_listed])
        weights, shape = lists.weights, (len(plots), len(model.trees))
        places = weights.indices, weights.indptr[np.append(0, is_listed.cumsum())]
        trees = sparse.csr_array((weights.data, *places), shape, copy=True)
        if lists.resized is None:
            return cls(mean, se, trees)
        dbh_cm = sparse.csr_array(
            (lists.resized["dbh_cm"].to_numpy(float), *places), shape, copy=True
        )
        return cls(mean, se, trees, dbh_cm)

    @classmethod
    def stacked(cls, folds: Sequence["HeldOut"], order: Indices) -> "HeldOut":
        """Join the predictions of all folds, and put their rows in this order."""

        def stack(matrices: list) -> sparse.csr_array | None:
            return None if matrices[0] is None else sparse.vstack(matrices, "csr")[order]

        return cls(
            mean=pd.concat([fold.mean for fold in folds]).iloc[order],
            se=pd.concat([fold.se for fold in folds]).iloc[order],
            trees=stack([fold.trees for fold in folds]),
            dbh_cm=stack([fold.dbh_cm for fold in folds]),
        )


@dataclass(frozen=True)
class Validation:
    """The evidence for a model, in SI units."""

    plots: pd.DataFrame
    """Every plot by id: ``x``, ``y``, ``area_m2``, ``status``, ``flag``, and its metrics."""
    observed: pd.DataFrame
    """The plots in use by id, with the attributes that are delivered."""
    predicted: pd.DataFrame
    se: pd.DataFrame
    """The held-out predictions of those attributes, and their standard errors."""
    scores: pd.DataFrame
    """A row for each model and attribute."""
    diameters: pd.DataFrame | None
    """The indices H and I, for each model and set of trees."""
    densities: dict[str, TreeSetDensities]
    """The observed and held-out diameter densities of each set of trees."""
    scheme: str
    """How plots were held out, in words to follow "leaving out"."""
    stock: pd.DataFrame | None = None
    """The scores of each species and size."""


def listed_plots(folds: NDArray[np.int64]) -> Flags:
    """Return which plots' tree lists are scored: all, or an even sample of each fold's.

    >>> int(listed_plots(np.arange(20_000) % 5).sum())
    5000
    """
    place_in_fold = pd.Series(folds).groupby(folds).cumcount().to_numpy()
    return place_in_fold % math.ceil(len(folds) / MAX_LISTED_PLOTS) == 0


def cross_validate(
    models: Mapping[str, Inventory],
    X: pd.DataFrame,
    survey: Survey,
    folds: NDArray[np.int64],
    compute: Compute | None = None,
) -> dict[str, HeldOut]:
    """Return each model's held-out predictions. ``X`` and ``folds`` have a row for each plot."""
    if survey.trees is not None:
        # Every fold looks up each tree's plot and species many times, which is slow with text.
        labels = dict.fromkeys(("plot_id", "species"), "category")
        survey = replace(survey, trees=survey.trees.astype(labels))
    job = partial(_test_fold, models, X, survey, listed_plots(folds))
    results, order = run_folds(job, folds, compute, "Validating")
    return {name: HeldOut.stacked([fold[name] for fold in results], order) for name in models}


def _test_fold(
    models: Mapping[str, Inventory],
    X: pd.DataFrame,
    survey: Survey,
    is_listed: Flags,
    training: Indices,
    test: Indices,
) -> dict[str, HeldOut]:
    """Fit every model to the training plots of one fold, and predict its test plots."""
    survey, training_plots, test_plots = (
        survey.without(X.index[test]),
        X.iloc[training],
        X.iloc[test],
    )
    predictions = {}
    for name, model in models.items():
        fitted = clone(model).fit(training_plots, survey)
        predictions[name] = HeldOut.of(
            fitted, test_plots, bool(model.predictors) and is_listed[test]
        )
    return predictions


def mean_lists(survey: Survey, folds: NDArray[np.int64]) -> tuple[sparse.csr_array, Indices]:
    """Return the tree lists of the model without predictors, and the row of each plot's list.

    That model gives all test plots of a fold the same list: the mean of the training plots.
    """
    numbers, fold_of_plot = np.unique(folds, return_inverse=True)
    is_training = np.arange(len(numbers))[:, None] != fold_of_plot
    weights = sparse.csr_array(is_training / is_training.sum(axis=1, keepdims=True))
    return weights @ observed_tree_weights(survey.live_trees, survey.plots.index), fold_of_plot


def score_stock(
    model: Inventory, survey: Survey, held_out: HeldOut, folds: NDArray[np.int64]
) -> pd.DataFrame | None:
    """Score the basal area of each species and size class in the held-out tree lists.

    The baseline is the *plain mix*, which splits each plot's predicted basal area in the shares
    that the training plots have. The model helps if it beats that in a one-sided test at 5%.
    """
    parts, trees = model.stock.parts if model.stock else [], survey.live_trees
    if not parts or trees is None or held_out.trees is None:
        return None
    table, rows = survey.observed([*parts, ATTRIBUTES["basal_area"]]), []
    # For each plot, the sums over the plots of all the other folds.
    in_training = (table.sum() - table.groupby(folds).transform("sum")).clip(lower=0)
    resized = None if held_out.dbh_cm is None else pd.DataFrame({"dbh_cm": held_out.dbh_cm.data})
    records = list_records(held_out.trees, trees[["species", "dbh_cm"]], resized)
    listed = listed_plots(folds)
    for part in parts:
        amounts = records["trees_per_ha"] * tree_amounts(records, part)
        observed, predicted = table[part.name], np.bincount(records["list"], amounts, len(table))
        plain_mix = held_out.mean["basal_area"] * in_training[part.name] / in_training["basal_area"]
        observed, predicted, plain_mix = observed[listed], predicted[listed], plain_mix[listed]
        # By fold, how much lower the lists' sum of squared errors is than that of the plain mix.
        gains = (plain_mix - observed) ** 2 - (predicted - observed) ** 2
        gains = gains.groupby(folds[listed]).sum()
        scores = score(observed, predicted)
        rows.append(
            {"species": ALL, "size": ALL, "attribute": "basal_area", part.split: part_label(part)}
            | {"mean": observed.mean()}
            | {name: scores[name] for name in ("n", "rmse", "rmse_pct", "bias")}
            | {"plain_mix_rmse": score(observed, plain_mix)["rmse"]}
            | {"lidar_helps": bool(gains.mean() > Z90 * gains.sem())}
        )
    return pd.DataFrame(rows)


def bootstrap(
    model: Inventory, X: pd.DataFrame, survey: Survey, attributes: Sequence[Attribute]
) -> pd.DataFrame:
    """Return the 0.632+ bootstrap scores of the model's estimator alone."""
    observed = survey.observed(attributes)
    return bootstrap_632plus(
        model.full_estimator,
        model.estimator_input(X),
        observed,
        seed=model.seed,
        relearn=lambda test: survey.without(X.index[test]).observed(attributes),
        pooling=model.pooling_weights(observed),
    )
