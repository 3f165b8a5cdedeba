"""The delivered model: a method, the open-ground rule, attributes that agree, and tree lists."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from standwise.field.attributes import qmd_cm, tree_basal_area_m2
from standwise.field.diameters import own_trees
from standwise.models.method import Method, Prediction, Units
from standwise.models.methods.mean import MeanMethod
from standwise.models.methods.neighbours import NeighbourMethod
from standwise.models.open_ground import OpenGround
from standwise.models.parts import Parts, find_parts, fit_within_wholes
from standwise.models.pooling import pooling_weights
from standwise.models.tree_lists import Raked, TreeLists
from standwise.models.validation import stack_predictions
from standwise.units import is_size

LENDERS = (NeighbourMethod, MeanMethod)
"""Methods whose predictions are means of real plots, and so already agree with their trees."""
REGRESSION_REACH = 0.8
"""The other methods fall by themselves just below the plots, and that must not count twice."""
QMD_ERRORS = 2
"""Stems and basal area may imply a QMD this many standard errors from the predicted one."""


@dataclass(frozen=True)
class Recipe:
    """All that is settled before any fit, so that each fold can start afresh."""

    make_method: Callable[..., Method]
    predictors: tuple[str, ...]
    height: str | None = None
    cover: str | None = None
    """The columns that tell open ground from forest. Without them, the rule is not applied."""
    seed: int = 0
    responses: pd.DataFrame | None = None
    """For k-NN: what steers its distance, by plot id."""


@dataclass(frozen=True)
class InventoryModel:
    method: Method
    predictors: tuple[str, ...]
    plot_ids: tuple[str, ...]
    """The plots that the method learned from."""
    open_ground: OpenGround
    qmd_range: tuple[float, float] | None
    """The plots' least and greatest QMD, if both stems and basal area are predicted."""
    parts: Parts
    trees: pd.DataFrame | None
    lists: TreeLists | None
    """Lends and rakes trees, for a method that has no donors of its own."""

    @classmethod
    def fit(
        cls, recipe: Recipe, plots: Units, attributes: pd.DataFrame, trees: pd.DataFrame | None
    ) -> Self:
        """``trees`` may hold those of other plots too; they are never lent."""
        seen = _only(plots, recipe.predictors)
        steering = {} if recipe.responses is None else {"responses": recipe.responses}
        method = recipe.make_method(**steering)
        is_lender = isinstance(method, LENDERS)
        canopy = recipe.height, recipe.cover, 1.0 if is_lender else REGRESSION_REACH
        open_ground = OpenGround.fit(plots.predictors, attributes, *canopy)
        rows = open_ground.rows_to_learn_from(plots.predictors)
        return cls(
            method.fit(seen.take(rows), attributes.iloc[rows]),
            recipe.predictors,
            tuple(plots.predictors.index[rows]),
            open_ground,
            _qmd_range(attributes),
            [] if is_lender else find_parts(attributes),
            trees,
            None if is_lender or trees is None else TreeLists.fit(trees, seen, recipe.seed),
        )

    @property
    def columns(self) -> list[str]:
        """What every unit must have: the predictors, and the columns that show open ground."""
        return list(dict.fromkeys([*self.predictors, *self.open_ground.lowest]))

    def describe(self) -> list[str]:
        """Sentences for the report on what is done around the method."""
        sentences = self.open_ground.describe()
        if self.lists is not None:
            sentences.append(
                "A stand's tree list is made of real trees from the plots most like its cells, "
                "reweighted as little as possible so that they add up to the stand's estimates."
            )
        return sentences

    def as_seen(self, units: Units) -> Units:
        """The units with the method's predictors alone."""
        return _only(units, self.predictors)

    def predict(self, units: Units) -> Prediction:
        blended = self.open_ground.blend(self.method.predict(self.as_seen(units)), units.predictors)
        mean = with_agreeing_sizes(fit_within_wholes(self._plausible(blended), self.parts))
        return Prediction(mean, blended.se.where(mean.notna()))

    def tree_lists(
        self, units: Units, targets: pd.DataFrame, areas: sparse.csr_array | None = None
    ) -> Raked:
        """Weights on the survey's trees that add up to the targets.

        There is a list for each unit, or for each row of ``areas``, whose weights average units.
        """
        assert self.trees is not None
        share = self.open_ground.forest_share(units.predictors)
        if self.lists is not None:
            raked = self.lists.draw(self.as_seen(units), targets, areas, share)
            return replace(raked, targets=with_agreeing_sizes(raked.targets))
        mix = sparse.eye_array(len(units), format="csr") if areas is None else areas
        donors = mix @ sparse.diags_array(share) @ self._donor_matrix(units)
        weights = sparse.csr_array(donors @ own_trees(self.trees, self.plot_ids))
        if open_plots := self.open_ground.plots:
            evenly = np.outer(mix @ (1 - share), np.full(len(open_plots), 1 / len(open_plots)))
            weights += sparse.csr_array(evenly) @ own_trees(self.trees, open_plots)
        unflagged = np.zeros(len(targets), dtype=bool)
        return Raked(weights, targets, unflagged, unflagged)

    def _plausible(self, prediction: Prediction) -> pd.DataFrame:
        """Separate models can give basal area with hardly any stems, or stems with no basal area.

        Their ratio must be a believable diameter. Stems give way, being the less well known.
        """
        mean = prediction.mean.copy()
        if self.qmd_range is None or isinstance(self.method, LENDERS):
            return mean
        thinnest, thickest = self.qmd_range
        least = mean["stems"] * tree_basal_area_m2(thinnest)
        mean["basal_area"] = np.fmax(mean["basal_area"], least)
        if "qmd" in mean:
            margin = QMD_ERRORS * prediction.se["qmd"]
            thinnest, thickest = (
                (mean["qmd"] + sign * margin).clip(*self.qmd_range) for sign in (-1, 1)
            )
        fewest, most = (mean["basal_area"] / tree_basal_area_m2(d) for d in (thickest, thinnest))
        mean["stems"] = np.fmin(np.fmax(mean["stems"], fewest), most)
        return mean

    def _donor_matrix(self, units: Units) -> sparse.csr_array:
        shape = (len(units), len(self.plot_ids))
        if not isinstance(self.method, NeighbourMethod):
            return sparse.csr_array(np.full(shape, 1 / shape[1]))
        donors = self.method.donors(self.as_seen(units))
        rows = np.repeat(np.arange(len(units)), donors.plots.shape[1])
        return sparse.csr_array((donors.weights.ravel(), (rows, donors.plots.ravel())), shape=shape)


HeldOut = tuple[Prediction, sparse.csr_array | None]


def hold_out(
    recipe: Recipe,
    plots: Units,
    attributes: pd.DataFrame,
    trees: pd.DataFrame | None,
    kept: NDArray[np.intp],
    held: NDArray[np.intp],
) -> HeldOut:
    """The predictions and tree lists of the held rows, from a model of the kept rows alone."""
    model = InventoryModel.fit(recipe, plots.take(kept), attributes.iloc[kept], trees)
    prediction = model.predict(plots.take(held))
    if trees is None:
        return prediction, None
    return prediction, model.tree_lists(plots.take(held), prediction.mean).weights


def stack_held_out(folds: list[HeldOut], order: NDArray[np.intp]) -> HeldOut:
    """The results of ``hold_out`` for every fold, as one in the order of the plots."""
    prediction = stack_predictions([prediction for prediction, _ in folds], order)
    if folds[0][1] is None:
        return prediction, None
    return prediction, sparse.vstack([weights for _, weights in folds], "csr")[order]


def with_agreeing_sizes(values: pd.DataFrame) -> pd.DataFrame:
    """QMD follows from stems and basal area, and where there are no trees they have no size."""
    values = values.copy()
    if {"qmd", "stems", "basal_area"} <= set(values):
        values["qmd"] = qmd_cm(values)
    if "basal_area" in values:
        sizes = [name for name in values if is_size(name)]
        values.loc[values["basal_area"] <= 0, sizes] = np.nan
    return values


def area_means(weights: sparse.csr_array, cells: pd.DataFrame) -> pd.DataFrame:
    """Each area's mean of the cells that have a value. Lorey's height is weighted by basal area."""
    means = {}
    for name, column in cells.items():
        values = column.to_numpy(np.float64)
        sizes = pooling_weights(name, cells)
        say = np.isfinite(values) * (1.0 if sizes is None else sizes)
        total = weights @ say
        means[name] = weights @ (np.nan_to_num(values) * say) / np.where(total > 0, total, np.nan)
    return with_agreeing_sizes(pd.DataFrame(means))


def _only(units: Units, predictors: tuple[str, ...]) -> Units:
    return replace(units, predictors=units.predictors[list(predictors)])


def _qmd_range(attributes: pd.DataFrame) -> tuple[float, float] | None:
    if not {"stems", "basal_area"} <= set(attributes):
        return None
    qmd = qmd_cm(attributes[attributes["basal_area"] > 0]).dropna()
    return (float(qmd.min()), float(qmd.max())) if len(qmd) else None
