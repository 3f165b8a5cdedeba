"""Held-out k-NN predictions for many settings, from one search in each fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from standwise.models.inventory import with_agreeing_sizes
from standwise.models.method import Prediction, Units
from standwise.models.methods.neighbours import attribute_offers
from standwise.models.neighbours.pool import DonorPool, Search, id_order
from standwise.models.neighbours.weights import weigh
from standwise.models.open_ground import OpenGround
from standwise.models.validation import Relearn, Rows, as_observed


@dataclass(frozen=True)
class Imputed:
    prediction: Prediction
    donors: sparse.csr_array
    """Plots by plots: the weight of each donor."""


class Folds:
    """The plots' attributes and folds, with all that every search in those folds has in common.

    ``canopy`` has the columns ``height`` and ``cover``, by which the open-ground rule is applied
    as in an inventory, so that scores here are those that validation gives.
    """

    def __init__(
        self,
        attributes: pd.DataFrame,
        folds: NDArray[np.int64],
        canopy: pd.DataFrame | None = None,
        height: str | None = None,
        cover: str | None = None,
        relearn: Relearn = as_observed,
    ) -> None:
        self.attributes, self.folds = attributes, folds
        self.splits: list[tuple[Rows, Rows]] = []
        self.openings: list[tuple[Rows, OpenGround, pd.DataFrame]] = []
        self.offers = []
        # Kept plots are listed by id, so that no fold has to sort them again.
        order = id_order(attributes.index)
        for fold in np.unique(folds):
            kept, held = order[folds[order] != fold], np.flatnonzero(folds == fold)
            known = relearn(attributes, held)
            if canopy is not None and (height or cover):
                rule = OpenGround.fit(canopy.iloc[kept], known.iloc[kept], height, cover)
                kept = kept[rule.rows_to_learn_from(canopy.iloc[kept])]
                if (rule.forest_share(canopy.iloc[held]) < 1).any():
                    self.openings.append((held, rule, canopy.iloc[held]))
            self.splits.append((kept, held))
            self.offers.append(attribute_offers(known.iloc[kept]))

    @property
    def most_donors(self) -> int:
        return min(len(kept) for kept, _ in self.splits)

    def impute(
        self,
        search: Search,
        plots: Units,
        responses: Sequence[pd.DataFrame],
        choices: Sequence[tuple[int, str]],
    ) -> list[Imputed]:
        """The predictions for each choice of k and weighting.

        The distance is refitted by fold, and ``responses`` has a table for each.
        """
        search = replace(search, k=max(k for k, _ in choices))
        means = np.empty((len(choices), *self.attributes.shape))
        donors = np.empty((len(plots), search.k), np.int64)
        distances = np.empty(donors.shape)
        for (kept, held), offers, steering in zip(self.splits, self.offers, responses, strict=True):
            pool = DonorPool.fit(
                search, plots.take(kept), steering.iloc[kept], np.arange(len(kept))
            )
            targets = plots.take(held)
            found = pool.neighbours(targets)
            donors[held], distances[held] = kept[found.donors], found.distances
            for mean, (k, weights) in zip(means, choices, strict=True):
                fewer = weigh(found.donors[:, :k], found.distances[:, :k], weights)
                narrow = replace(pool, search=replace(search, k=k, weights=weights))
                for column, offer in enumerate(offers.values()):
                    mean[held, column] = offer.impute(narrow, targets, fewer)
        return [
            self._finished(mean, weigh(donors[:, :k], distances[:, :k], weights).matrix(len(plots)))
            for mean, (k, weights) in zip(means, choices, strict=True)
        ]

    def _finished(self, values: NDArray[np.float64], donors: sparse.csr_array) -> Imputed:
        mean = pd.DataFrame(values, self.attributes.index, self.attributes.columns)
        share, from_open = np.ones(len(mean)), sparse.lil_array(donors.shape)
        for held, rule, canopy in self.openings:
            mean.iloc[held] = rule.blend(Prediction(mean.iloc[held], mean.iloc[held]), canopy).mean
            share[held] = rule.forest_share(canopy)
            for plot in mean.index.get_indexer(rule.plots):
                from_open[held, np.full(len(held), plot)] = (1 - share[held]) / len(rule.plots)
        mean = with_agreeing_sizes(mean)
        donors = sparse.csr_array(sparse.diags_array(share) @ donors + from_open)
        return Imputed(Prediction(mean, self._standard_errors(mean)), donors)

    def _standard_errors(self, mean: pd.DataFrame) -> pd.DataFrame:
        """The root mean squared held-out error of the plots in the other folds."""
        squares = (mean - self.attributes) ** 2
        by_fold = squares.groupby(self.folds)
        others = squares.count() - by_fold.transform("count")
        total = (squares.sum() - by_fold.transform("sum")).clip(lower=0)
        return np.sqrt(total / others.where(others > 0))
