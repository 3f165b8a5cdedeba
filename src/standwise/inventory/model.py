"""The model of a forest: an estimator, with open ground, reconciled attributes and tree lists.

- A *unit* is a row of ``X``: a plot or a cell.
- An *amount* is a per-hectare attribute, and a *tree mean* (``is_size``) is a height or a diameter.
- An *imputer*, such as k-NN, predicts a unit as a weighted mean of plots, which are its *donors*.
- The *reserved* columns (``models.frame.RESERVED``) describe a unit, but are not predictors.
- An amount's *baseline* is the default model's power law of canopy cover and height.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, clone

from standwise.attributes import Attribute, fixed_multiples
from standwise.field.diameters import observed_tree_weights
from standwise.field.shared_errors import SharedErrors
from standwise.field.stock import StockClasses
from standwise.inventory.open_ground import OpenGround
from standwise.inventory.reconciliation import Reconciliation
from standwise.models.columnwise import as_inventory_model, fit_on_rows
from standwise.models.covariate_gaps import WithCovariates
from standwise.models.dissimilarity import DissimilarityIndex
from standwise.models.frame import CANOPY_COLUMNS, RESERVED, Floats, Indices
from standwise.models.protocol import AttributeRoles, InventoryModel
from standwise.models.tree_lists import DrawnLists, TreeLists
from standwise.models.tree_lists.amounts import SUMS, is_listed
from standwise.models.tree_lists.ceiling import GREATEST_HEIGHT, ceiling_metric, ceilings_m
from standwise.models.tree_lists.lists import CEILING
from standwise.survey import Survey

PULSE_DENSITY = "pulse_density"
MAX_PLOTS_FOR_BIAS_FACTORS = 500
"""The bias factors of ``Reconciliation`` are learned from at most this many plots."""
REGRESSION_REACH = 0.8
"""A regression is trusted down to this share of the plots' lowest canopy: to 8 m if that is 10 m.
Its predictions already fall just below the plots, so blending in open ground there would lower
them twice."""


class Inventory(BaseEstimator):
    """Makes any regressor into a model of a forest.

    The regressor predicts each attribute. Around it, this class gives open ground no trees,
    reconciles the attributes with each other, and makes tree lists that add up to them. A
    validation fold is a ``clone`` of it, so all of that is learned inside the fold.

    Parameters
    ----------
    estimator
        An ``InventoryModel``, or any regressor whose ``predict`` takes ``return_std``.
    attributes
        What to predict.
    predictors
        The columns that the estimator is given, beside the reserved ones.
    canopy
        The columns of height and of cover that tell open ground from forest, if there are any.
    responses
        The attributes from which an estimator learns a distance. By default, all of them.
    is_stratified
        Whether the estimator is given the column ``stratum``.
    seed
        Seeds the random choices around the estimator.
    stock
        The species and sizes of the stock table, whose parts are among the attributes.
    covariates
        The further columns that the estimator is given, by their raster. They may have gaps.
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
        """Learn from the survey's plots that are in ``X``, which is indexed by plot id."""
        responses = survey.observed(self.responses).loc[X.index] if self.responses else None
        observed = survey.observed(self.attributes).loc[X.index]
        return self.fit_values(X, observed, survey.live_trees, responses)

    def fit_values(
        self,
        X: pd.DataFrame,
        observed: pd.DataFrame,
        trees: pd.DataFrame | None = None,
        responses: pd.DataFrame | None = None,
    ) -> Self:
        """Learn from plots whose attributes, and any responses, are already summed."""
        is_imputer = self.full_estimator.is_imputer
        further = [
            *filter(None, self.canopy),
            *X.columns.intersection([PULSE_DENSITY, GREATEST_HEIGHT]),
        ]
        self.plots_ = X[self._estimator_columns(X, further)]
        self.observed_, self.responses_ = observed, responses
        height, cover = self.canopy
        reach = 1.0 if is_imputer else REGRESSION_REACH
        self.open_ground_ = OpenGround.fit(X, observed, self.attributes, height, cover, reach)
        rows = self.open_ground_.training_rows(X)
        self.training_ids_ = X.index[rows].tolist()
        self.estimator_ = self.fit_estimator()
        with_baseline = tuple(self.estimator_.amounts_with_baseline)
        with_baseline += tuple(
            name for name, (source, _) in self.multiples.items() if source in with_baseline
        )
        self.open_ground_ = replace(self.open_ground_, with_baseline=with_baseline)
        self.reconciliation_ = Reconciliation.fit(observed, self.attributes, is_imputer)
        if self.reconciliation_.complete_partitions:
            sample = X.iloc[rows[:: 1 + len(rows) // MAX_PLOTS_FOR_BIAS_FACTORS]]
            predicted = self.with_multiples(self.estimator_.predict(self.estimator_input(sample)))
            self.reconciliation_ = self.reconciliation_.with_bias_factors(predicted)
        self.tree_lists_ = None if trees is None else self.fit_tree_lists(trees)
        # Validation has no use for these errors, so only the delivered model is given any.
        self.shared_errors_ = SharedErrors.none(self.attributes)
        return self

    def fit_estimator(self) -> Any:
        """Return the estimator, fitted to the plots that have a canopy."""
        # A plot column that open plots hold much of, such as seedlings, gets no baseline.
        under_canopy = [
            attribute
            for attribute in self.attributes
            if attribute.per_tree
            or attribute.is_stock
            or not self.open_ground_.is_found_in_the_open(self.observed_[attribute.name])
        ]
        return fit_on_rows(
            self._estimator_with_baselines_for(under_canopy),
            self.estimator_input(self.plots_),
            self.observed_.drop(columns=list(self.multiples)),
            self.open_ground_.training_rows(self.plots_),
            pooling=self.pooling_weights(self.observed_),
            responses=self.responses_,
        )

    def fit_tree_lists(self, trees: pd.DataFrame) -> TreeLists:
        """Return the maker of tree lists. An imputer has its own donors, and needs no search."""
        if self.estimator_.is_imputer:
            return TreeLists(trees, self.plots_.index.tolist())
        plots = self.estimator_input(self.plots_)
        return TreeLists.fit(trees, plots, self.seed, self.covariate_columns)

    def predict(self, X: pd.DataFrame, return_std: bool = False) -> Any:
        """Return a data frame of the attributes, and if asked, another of their standard errors."""
        reconciliation = self.reconciliation_
        mean, se = self._predict_with_estimator(X)
        mean = reconciliation.without_bias(mean)
        mean, se = self.open_ground_.blend(mean, se, X, reconciliation.tree_means)
        mean = reconciliation.reconcile(reconciliation.with_plausible_stems(mean, se))
        mean = self.with_multiples(mean)
        return (mean, se.where(mean.notna())) if return_std else mean

    def _predict_with_estimator(self, X: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        mean, se = self.estimator_.predict(self.estimator_input(X), return_std=True)
        return self.with_multiples(mean), self.with_multiples(se)

    @property
    def multiples(self) -> dict[str, tuple[str, float]]:
        """The attributes that need no model, each with the one that it is a multiple of."""
        return fixed_multiples(self.attributes)

    def with_multiples(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return means or standard errors by attribute, with the columns of the ``multiples``."""
        if not (multiples := self.multiples):
            return table
        columns = {name: factor * table[source] for name, (source, factor) in multiples.items()}
        return table.assign(**columns)[[attribute.name for attribute in self.attributes]]

    def tree_lists(
        self,
        X: pd.DataFrame,
        targets: pd.DataFrame,
        areas: sparse.csr_array | None = None,
        tops: Floats | None = None,
    ) -> DrawnLists:
        """Return tree lists that add up to the targets, made from the plots' ``trees``.

        There is a list for each unit of ``X``. If ``areas`` is given, there is one for each of its
        rows instead, which hold the weights of the units in an area. ``tops`` then has each area's
        greatest value of the ``ceiling_metric``, which limits the heights of its trees.
        """
        assert self.tree_lists_ is not None
        lists, is_imputer = self.tree_lists_, self.estimator_.is_imputer
        if is_imputer and areas is None:  # a single unit's donors add up to its values as they are
            weights = self._donor_weights(X) @ observed_tree_weights(lists.trees, lists.plot_ids)
            return DrawnLists(weights, targets, np.zeros(len(X), bool))

        # ``limited`` is the targets, with each list's limit on tree heights if the lidar gives one.
        metric, limited = ceiling_metric(self.canopy[0], X.columns), targets
        if metric and areas is None:
            tops = X[metric].to_numpy(float)
        if metric and tops is not None:
            limited = targets.assign(
                **{CEILING: ceilings_m(tops, metric, self.plots_, lists.trees)}
            )
        # The amounts that a list gives besides the standard ones in ``SUMS``.
        others = [
            attribute
            for attribute in self.attributes
            if is_listed(attribute) and attribute.name not in SUMS
        ]
        # These follow from the trees' biomass. As targets, they would only count it again.
        following = targets.columns.intersection([*self.multiples, *self._roots_beside_biomass])
        limited = limited.assign(**dict.fromkeys(following, np.nan))
        if is_imputer:
            drawn = lists.draw_from((areas @ self._donor_weights(X)).toarray(), limited, others)
        else:
            share = self.open_ground_.forest_share(X)
            drawn = lists.draw(self.estimator_input(X), limited, areas, share, others, resize=True)
        # A list may fall short of its targets, so reconcile the values that it did reach.
        reached = drawn.targets[targets.columns].assign(**targets[following])
        return replace(drawn, targets=self.reconciliation_.reconcile(reached))

    @property
    def _roots_beside_biomass(self) -> list[str]:
        """The names of the roots' attributes, if the biomass above ground is an attribute too."""
        if not any(attribute.name == "biomass" for attribute in self.attributes):
            return []
        return [roots.name for roots in self.attributes if roots.per_tree == "root_biomass_t"]

    def _donor_weights(self, X: pd.DataFrame) -> sparse.csr_array:
        """Return units by all plots: an imputer's donors, blended with the plots on open ground."""
        share, open_plots = self.open_ground_.forest_share(X), self.open_ground_.plot_ids
        forest = sparse.diags_array(share) @ self.estimator_.donor_weights(self.estimator_input(X))
        open_share = (1 - share)[:, None] / max(len(open_plots), 1)
        open_ground = sparse.csr_array(np.repeat(open_share, len(open_plots), axis=1))
        # Side by side, the columns are the training plots and then the open ones. Reorder them.
        columns = self.plots_.index.get_indexer([*self.training_ids_, *open_plots])
        to_all_plots = sparse.eye_array(len(self.plots_), format="csr")[columns]
        return sparse.hstack([forest, open_ground], "csr") @ to_all_plots

    @cached_property
    def applicability_(self) -> DissimilarityIndex:
        """The dissimilarity index, which is fitted on first use as validation has no need of it."""
        plots = self.estimator_input(self.plots_)
        return DissimilarityIndex.fit(plots.drop(columns=self.covariate_columns))

    def dissimilarity(self, X: pd.DataFrame) -> Floats:
        """Return each unit's dissimilarity index, which is above 1 where the model extrapolates.

        Open ground is not predicted from the forested plots, so its index is 0.
        """
        has_canopy = self.open_ground_.forest_share(X) > 0
        return self.applicability_.score(self.estimator_input(X)) * has_canopy

    def fits_for(self, X: pd.DataFrame) -> Iterable[tuple[Any, Indices, pd.DataFrame]]:
        """Return each fitted estimator that some units need, with their rows and its input.

        There is more than one only if some of the units have gaps in covariates.
        """
        units = self.estimator_input(X)
        if isinstance(self.estimator_, WithCovariates):
            return self.estimator_.by_pattern(units)
        return [(self.estimator_, np.arange(len(X)), units)]

    def relative_cover(self, X: pd.DataFrame) -> Floats:
        """Return each unit's cover as a share of the greatest on the plots, or 1 if unknown."""
        column = self.open_ground_.cover_column
        if column is None:
            return np.ones(len(X))
        return X[column].to_numpy(float) / self.plots_[column].max()

    def diagnostics(self, X: pd.DataFrame) -> dict[str, NDArray[np.bool_]]:
        """Flag the units that the estimator could not predict as intended, by the reason."""
        return self.estimator_.diagnostics(self.estimator_input(X))

    def describe(self) -> tuple[list[str], list[str]]:
        """Return plain sentences for a client, and technical ones on what the estimator chose."""
        plain = self.open_ground_.describe()
        if self.tree_lists_ is not None:
            plain.append(
                "A stand's tree list is made from the trees of the plots most like its cells. "
                "Their sizes and numbers are changed modestly, so that they add up to the stand's "
                "estimates and stay under its canopy."
            )
        attributes = (*self.attributes, *self.responses)
        labels = {attribute.name: attribute.label for attribute in attributes}
        return plain, self.estimator_.describe(labels)

    @property
    def required_columns(self) -> list[str]:
        """What every unit must have: the predictors, and the columns that show open ground."""
        return list(dict.fromkeys([*self.predictors, *self.open_ground_.trusted_from]))

    @property
    def covariate_columns(self) -> list[str]:
        """The columns of all the covariate rasters."""
        return [name for names in (self.covariates or {}).values() for name in names]

    @property
    def full_estimator(self) -> InventoryModel:
        """The unfitted estimator, told what its attributes are, and able to take covariates."""
        return self._estimator_with_baselines_for(self.attributes)

    def _estimator_with_baselines_for(self, attributes: Sequence[Attribute]) -> InventoryModel:
        estimator = self.estimator
        if isinstance(estimator, InventoryModel):
            # Snags cast little shade, so the canopy sets no limit to them. The species of the stock
            # table need none, as they are scaled to add up to their whole.
            amounts = [
                attribute
                for attribute in attributes
                if attribute.trees.live
                and not attribute.is_size
                and attribute.split != "species"
                and attribute.name not in self.multiples
            ]
            parts = self.stock.parts if self.stock else []
            roles = AttributeRoles(
                parts=[part.name for part in parts],
                species=[part.name for part in parts if part.split == "species"],
                amounts=[amount.name for amount in amounts],
                timber=[amount.name for amount in amounts if amount.needs_tall_trees],
                canopy=CANOPY_COLUMNS if all(self.canopy) else None,
            )
            estimator = estimator.with_roles(roles)
        if self.covariates:
            return WithCovariates(estimator, self.covariates)
        return as_inventory_model(estimator)

    @property
    def tree_sums(self) -> list[Attribute]:
        """The amounts that are sums over all the trees of a list."""
        return [
            attribute
            for attribute in self.attributes
            if is_listed(attribute) and not attribute.is_narrowed
        ]

    @property
    def trees(self) -> pd.DataFrame | None:
        """The plots' live trees, if there is a tree sheet."""
        return None if self.tree_lists_ is None else self.tree_lists_.trees

    def without_trees(self) -> Self:
        """Return a fitted copy that gives the same maps, and is far smaller to send to a worker."""
        light = copy(self)
        light.tree_lists_ = None
        return light

    def without_stock(self) -> "Inventory":
        """Return an unfitted copy that does not model the species and sizes of the stock table."""
        parts = self.stock.parts if self.stock else []
        attributes = [attribute for attribute in self.attributes if attribute not in parts]
        return clone(self).set_params(attributes=attributes, stock=None)

    def estimator_input(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return the columns of ``X`` that the estimator is given."""
        if not all(self.canopy):
            return X[self._estimator_columns(X)]
        names = self._estimator_columns(X)
        return X[[*names, *self.canopy]].set_axis([*names, *CANOPY_COLUMNS], axis=1)

    def pooling_weights(self, observed: pd.DataFrame) -> pd.DataFrame:
        """Return the plots' weights for each attribute whose mean over plots is a weighted one."""
        weighted_by = {
            attribute.name: attribute.weight
            for attribute in self.attributes
            if attribute.weight in observed
        }
        return observed[list(weighted_by.values())].set_axis(list(weighted_by), axis=1)

    def _estimator_columns(self, X: pd.DataFrame, further: Sequence[str] = ()) -> list[str]:
        reserved = [name for name in RESERVED if name in X]
        if not self.is_stratified and "stratum" in reserved:
            reserved.remove("stratum")
        return list(dict.fromkeys([*self.predictors, *self.covariate_columns, *further, *reserved]))
