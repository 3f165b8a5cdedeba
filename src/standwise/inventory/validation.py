"""Held-out accuracy: everything is refitted without the plots that it is judged on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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
from standwise.models.tree_lists.lending import tree_amounts
from standwise.survey import Survey

DELIVERED = "delivered"


@dataclass(frozen=True)
class HeldOut:
    """A model's predictions of plots that it did not learn from."""

    mean: pd.DataFrame
    se: pd.DataFrame
    trees: sparse.csr_array | None
    """Each plot's predicted tree list, as weights on the survey's live trees."""

    @classmethod
    def of(cls, model: Inventory, plots: pd.DataFrame, with_lists: bool = True) -> "HeldOut":
        mean, se = model.predict(plots, return_std=True)
        with_lists &= model.trees is not None
        return cls(mean, se, model.tree_lists(plots, mean).weights if with_lists else None)

    @classmethod
    def stacked(cls, folds: Sequence["HeldOut"], order: Indices) -> "HeldOut":
        mean, se, trees = zip(*((it.mean, it.se, it.trees) for it in folds), strict=True)
        lists = None if trees[0] is None else sparse.vstack(trees, "csr")[order]
        return cls(pd.concat(mean).iloc[order], pd.concat(se).iloc[order], lists)


@dataclass(frozen=True)
class Validation:
    """The evidence for a model, in SI units."""

    plots: pd.DataFrame
    """Every plot by id: ``x``, ``y``, ``area_m2``, ``status``, ``flag``, and its metrics."""
    observed: pd.DataFrame
    """The plots in use by id, with the attributes that are delivered."""
    predicted: pd.DataFrame
    se: pd.DataFrame
    scores: pd.DataFrame
    diameters: pd.DataFrame | None
    densities: dict[str, TreeSetDensities]
    scheme: str
    """How plots were held out, to follow "leaving out"."""
    stock: pd.DataFrame | None = None
    """The scores of each species and size."""


def cross_validate(
    models: Mapping[str, Inventory],
    X: pd.DataFrame,
    survey: Survey,
    folds: NDArray[np.int64],
    compute: Compute | None = None,
) -> dict[str, HeldOut]:
    """Each model on the same folds. ``X`` has a row for each of the survey's plots."""
    results, order = run_folds(partial(_try_fold, models, X, survey), folds, compute, "Validating")
    return {name: HeldOut.stacked([fold[name] for fold in results], order) for name in models}


def _try_fold(
    models: Mapping[str, Inventory], X: pd.DataFrame, survey: Survey, kept: Indices, held: Indices
) -> dict[str, HeldOut]:
    known, plots, tested = survey.without(X.index[held]), X.iloc[kept], X.iloc[held]
    return {
        name: HeldOut.of(clone(it).fit(plots, known), tested, with_lists=bool(it.predictors))
        for name, it in models.items()
    }


def mean_lists(survey: Survey, folds: NDArray[np.int64]) -> tuple[sparse.csr_array, Indices]:
    """The tree lists of a model without predictors: one for each fold, and which each plot has."""
    numbers, own = np.unique(folds, return_inverse=True)
    others = np.arange(len(numbers))[:, None] != own
    weights = sparse.csr_array(others / others.sum(axis=1, keepdims=True))
    return weights @ observed_tree_weights(survey.live_trees, survey.plots.index), own


def score_stock(
    model: Inventory, survey: Survey, held_out: HeldOut, folds: NDArray[np.int64]
) -> pd.DataFrame | None:
    """The basal area of each species and size in the held-out tree lists, beside the plain mix.

    That gives every plot its predicted basal area in the shares that the other plots have.
    """
    parts, trees = model.stock.parts if model.stock else [], survey.live_trees
    if not parts or trees is None or held_out.trees is None:
        return None
    observed, rows = survey.observed([*parts, ATTRIBUTES["basal_area"]]), []
    others = (observed.sum() - observed.groupby(folds).transform("sum")).clip(lower=0)
    for one in parts:
        seen, predicted = observed[one.name], held_out.trees @ tree_amounts(trees, one)
        plain = held_out.mean["basal_area"] * others[one.name] / others["basal_area"]
        gain = (plain - seen) ** 2 - (predicted - seen) ** 2
        gains = gain.groupby(folds).sum()
        scores = {name: score(seen, predicted)[name] for name in ("n", "rmse", "rmse_pct", "bias")}
        rows.append(
            {"species": ALL, "size": ALL, "attribute": "basal_area", one.split: part_label(one)}
            | {"mean": seen.mean(), **scores}
            | {"plain_mix_rmse": score(seen, plain)["rmse"]}
            | {"lidar_helps": bool(gains.mean() > Z90 * gains.sem())}
        )
    return pd.DataFrame(rows)


def bootstrap(
    model: Inventory, X: pd.DataFrame, survey: Survey, attributes: Sequence[Attribute]
) -> pd.DataFrame:
    """The 0.632+ scores of the model's estimator alone."""
    observed = survey.observed(attributes)
    return bootstrap_632plus(
        model.full_estimator,
        model.as_seen(X),
        observed,
        seed=model.seed,
        relearn=lambda held: survey.without(X.index[held]).observed(attributes),
        pooling=model.pooling(observed),
    )
