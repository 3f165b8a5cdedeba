"""The delivered model: an estimator with open ground, agreeing attributes and tree lists."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, clone

from standwise.attributes import Attribute
from standwise.field.diameters import observed_tree_weights
from standwise.field.stock import StockClasses
from standwise.inventory.agreement import Agreement
from standwise.inventory.open_ground import OpenGround
from standwise.models.columnwise import as_inventory_model, fit_on_rows
from standwise.models.covariate_gaps import WithCovariates
from standwise.models.dissimilarity import DissimilarityIndex
from standwise.models.frame import RESERVED, Floats
from standwise.models.protocol import InventoryModel
from standwise.models.tree_lists import Raked, TreeLists
from standwise.models.tree_lists.lending import SUMS, is_listed
from standwise.survey import Survey

PLOTS_FOR_GAINS = 500
DENSITY = "pulse_density"
REGRESSION_REACH = 0.8
"""A regression falls by itself just below the plots, and that must not count twice."""


class Inventory(BaseEstimator):
    """Any regressor whose ``predict`` takes ``return_std``, as a model of a forest.

    Parameters
    ----------
    estimator
        If it has ``donor_weights``, it predicts means of real plots, which lend their trees.
    predictors
        The columns that it is given, with the reserved ones.
    canopy
        The columns of height and cover that tell open ground from forest, where there are any.
    responses
        For an estimator that takes any: what steers it. By default the attributes.
    is_stratified
        Whether it is given the ``stratum``.
    stock
        The species and sizes of its stock table, whose parts are among the attributes.
    covariates
        The further columns that it is given, by the raster that they are of. They may have gaps.
    """

    def __init__(
        self,
        estimator: BaseEstimator,
        attributes: Sequence[Attribute],
        predictors: Sequence[str],
        canopy: tuple[str | None, str | None] = (None, None),
        responses: Sequence[Attribute] = (),
        is_stratified: bool = False,
        seed: int = 0,
        stock: StockClasses | None = None,
        covariates: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.estimator = estimator
        self.attributes = attributes
        self.predictors = predictors
        self.canopy = canopy
        self.responses = responses
        self.is_stratified = is_stratified
        self.seed = seed
        self.stock = stock
        self.covariates = covariates

    def fit(self, X: pd.DataFrame, survey: Survey) -> Self:
        """Learn from the plots of ``X`` alone, which is indexed by id."""
        steering = survey.observed(self.responses).loc[X.index] if self.responses else None
        observed = survey.observed(self.attributes).loc[X.index]
        return self.fit_values(X, observed, survey.live_trees, steering)

    def fit_values(
        self,
        X: pd.DataFrame,
        observed: pd.DataFrame,
        trees: pd.DataFrame | None = None,
        steering: pd.DataFrame | None = None,
    ) -> Self:
        """The same from attributes that are already summed."""
        lends = self.full_estimator.is_imputer
        kept = self._given(X, *filter(None, self.canopy), *X.columns.intersection([DENSITY]))
        self.plots_, self.observed_, self.responses_ = X[kept], observed, steering
        reach = 1.0 if lends else REGRESSION_REACH
        self.open_ground_ = OpenGround.fit(X, observed, self.attributes, *self.canopy, reach)
        self.agreement_ = Agreement.fit(observed, self.attributes, apart=not lends)
        rows, seen = self.open_ground_.rows_to_learn_from(X), self.as_seen(X)
        self.estimator_ = self.fit_estimator()
        if self.agreement_.splits:
            some = seen.iloc[rows[:: 1 + len(rows) // PLOTS_FOR_GAINS]]
            self.agreement_ = self.agreement_.with_gains(self.estimator_.predict(some))
        self.donors_ = X.index[rows].tolist()
        self.lists_ = None if trees is None else self.fit_lists(trees)
        return self

    def fit_estimator(self) -> Any:
        """Return the estimator, fitted to the plots that have a canopy."""
        rows = self.open_ground_.rows_to_learn_from(self.plots_)
        return fit_on_rows(
            self.full_estimator,
            self.as_seen(self.plots_),
            self.observed_,
            rows,
            pooling=self.pooling(self.observed_),
            responses=self.responses_,
        )

    def fit_lists(self, trees: pd.DataFrame) -> TreeLists:
        """Return the source of tree lists. An imputer has its own donors, and needs no search."""
        if self.estimator_.is_imputer:
            return TreeLists(trees, self.plots_.index.tolist())
        return TreeLists.fit(trees, self.as_seen(self.plots_), self.seed, self.covariate_columns)

    def predict(self, X: pd.DataFrame, return_std: bool = False) -> Any:
        """A data frame with a column for each attribute, and if asked, another of their errors."""
        mean, se = self.estimator_.predict(self.as_seen(X), return_std=True)
        mean, se = self.open_ground_.blend(
            self.agreement_.gained(mean), se, X, self.agreement_.sizes
        )
        mean = self.agreement_.applied(self.agreement_.plausible(mean, se))
        return (mean, se.where(mean.notna())) if return_std else mean

    def predict_apart(self, X: pd.DataFrame) -> pd.DataFrame:
        """Each attribute as its own model gives it, before they are made to agree."""
        mean, se = self.estimator_.predict(self.as_seen(X), return_std=True)
        return self.open_ground_.blend(mean, se, X, self.agreement_.sizes)[0]

    @property
    def columns(self) -> list[str]:
        """What every unit must have: the predictors, and the columns that show open ground."""
        return list(dict.fromkeys([*self.predictors, *self.open_ground_.lowest]))

    @property
    def covariate_columns(self) -> list[str]:
        return [name for names in (self.covariates or {}).values() for name in names]

    @property
    def full_estimator(self) -> InventoryModel:
        """The unfitted estimator, told of the stock table's parts and able to take covariates."""
        parts = [part.name for part in self.stock.parts] if self.stock else []
        if self.covariates:
            return WithCovariates(self.estimator, self.covariates, parts)
        return as_inventory_model(self.estimator).with_columns(parts, covariates=())

    @property
    def wholes(self) -> list[Attribute]:
        """The amounts that are sums over all the trees of a list."""
        return [one for one in self.attributes if is_listed(one) and not one.is_narrowed]

    @property
    def trees(self) -> pd.DataFrame | None:
        return None if self.lists_ is None else self.lists_.trees

    def without_trees(self) -> Self:
        """A fitted copy that maps alike, and is far smaller to send to a worker."""
        light = copy(self)
        light.lists_ = None
        return light

    def without_stock(self) -> "Inventory":
        """An unfitted copy that leaves species and sizes to the tree lists, as the baselines do."""
        parts = self.stock.parts if self.stock else []
        attributes = [one for one in self.attributes if one not in parts]
        return clone(self).set_params(attributes=attributes, stock=None)

    def as_seen(self, X: pd.DataFrame) -> pd.DataFrame:
        """The columns that the estimator is given."""
        return X[self._given(X)]

    def pooling(self, observed: pd.DataFrame) -> pd.DataFrame:
        """The weights by which plots pool, for each attribute that has any."""
        weighted = {one.name: one.weight for one in self.attributes if one.weight in observed}
        return observed[list(weighted.values())].set_axis(list(weighted), axis=1)

    @cached_property
    def applicability_(self) -> DissimilarityIndex:
        return DissimilarityIndex.fit(
            self.as_seen(self.plots_).drop(columns=self.covariate_columns)
        )

    def unlikeness(self, X: pd.DataFrame) -> Floats:
        """Above 1, a unit is beyond the plots. Open ground is not predicted from them, so is 0."""
        return self.applicability_.score(self.as_seen(X)) * (self.open_ground_.forest_share(X) > 0)

    def diagnostics(self, X: pd.DataFrame) -> dict[str, np.ndarray]:
        """The units that the estimator could not treat as it was told to, by what was amiss."""
        return self.estimator_.diagnostics(self.as_seen(X))

    def tree_lists(
        self,
        X: pd.DataFrame,
        targets: pd.DataFrame,
        areas: sparse.csr_array | None = None,
        class_width_cm: float | None = None,
    ) -> Raked:
        """Weights on ``trees`` that add up to the targets.

        There is a list for each unit, or for each row of ``areas``, whose weights average units.
        """
        assert self.lists_ is not None
        lists, share = self.lists_, self.open_ground_.forest_share(X)
        others = [one for one in self.attributes if is_listed(one) and one.name not in SUMS]
        if not self.estimator_.is_imputer:
            raked = lists.draw(self.as_seen(X), targets, areas, share, others, class_width_cm)
        else:
            mix = sparse.eye_array(len(X), format="csr") if areas is None else areas
            ids, bare = pd.Index(lists.plot_ids), self.open_ground_.plots
            rows = ids.get_indexer([*self.donors_, *bare])
            donors = sparse.diags_array(share) @ self.estimator_.donor_weights(self.as_seen(X))
            of_bare = np.repeat((1 - share)[:, None] / max(len(bare), 1), len(bare), axis=1)
            lent = mix @ sparse.hstack([donors, sparse.csr_array(of_bare)], "csr")
            lent = lent @ sparse.eye_array(len(ids), format="csr")[rows]
            if areas is None:  # a single unit's donors add up to its values as they are
                return Raked(
                    lent @ observed_tree_weights(lists.trees, ids), targets, np.zeros(len(X), bool)
                )
            raked = lists.rake(lent.toarray(), targets, others, class_width_cm)
        return replace(raked, targets=self.agreement_.applied(raked.targets))

    def describe(self) -> tuple[list[str], list[str]]:
        """What is done around the estimator, in plain words, and what the estimator chose."""
        plain = self.open_ground_.describe()
        if self.lists_ is not None:
            plain.append(
                "A stand's tree list is made of real trees from the plots most like its cells, "
                "reweighted as little as possible so that they add up to the stand's estimates."
            )
        labels = {one.name: one.label for one in (*self.attributes, *self.responses)}
        return plain, self.estimator_.describe(labels)

    def _given(self, X: pd.DataFrame, *others: str) -> list[str]:
        reserved = (it for it in RESERVED if it in X and (self.is_stratified or it != "stratum"))
        return list(dict.fromkeys([*self.predictors, *self.covariate_columns, *others, *reserved]))
