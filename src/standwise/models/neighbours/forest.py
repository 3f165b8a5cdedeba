"""The forest distance: one minus the share of trees in which two rows fall in the same leaf."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import config_context
from sklearn.tree import DecisionTreeRegressor

from standwise.models.frame import Floats, Indices
from standwise.models.neighbours.compiled import find_leaves, squared_unshared
from standwise.models.neighbours.projections import Ruler

LEAF_PLOTS = 5
PREDICTOR_SHARE = 0.5
"""The share of the predictors, rounded up, that each split chooses among."""


@dataclass(frozen=True)
class ForestDistance:
    """The nodes of all trees, end to end. Trees see predictors less ``centre``, over ``spread``."""

    centre: Floats
    spread: Floats
    roots: Indices
    feature: Indices
    threshold: Floats
    children: Indices
    """Node n leads to ``children[2n]`` up to its threshold, and ``children[2n + 1]`` above."""

    @classmethod
    def fit(cls, predictors: Floats, responses: Sequence[Floats], trees: int, seed: int) -> Self:
        """Grow ``trees`` trees for each response, on the plots that have it.

        A category comes as indicator columns, on which least squares splits as Gini's index does.
        """
        # scikit-learn splits in single precision, which raw map coordinates would not survive.
        centre, spread = predictors.mean(axis=0), predictors.std(axis=0)
        spread[spread == 0] = 1
        z = ((predictors - centre) / spread).astype(np.float32)
        random = np.random.RandomState(np.random.MT19937(seed))
        grown = [tree for response in responses for tree in _grow(z, response, trees, random)]
        sizes = [tree.node_count for tree in grown]
        roots = np.cumsum([0, *sizes[:-1]], dtype=np.int64)
        children = np.column_stack(
            [
                np.concatenate([tree.children_left for tree in grown]),
                np.concatenate([tree.children_right for tree in grown]),
            ]
        )
        itself = np.arange(len(children))[:, None]
        children = np.where(children < 0, itself, children + np.repeat(roots, sizes)[:, None])
        feature = np.concatenate([tree.feature for tree in grown]).clip(0).astype(np.int64)
        threshold = np.concatenate([tree.threshold for tree in grown])
        return cls(centre, spread, roots, feature, threshold, children.ravel())

    def leaves(self, predictors: Floats) -> Indices:
        """Trees by rows."""
        z = np.ascontiguousarray((predictors - self.centre) / self.spread)
        return find_leaves(z, self.roots, self.feature, self.threshold, self.children)

    def ruler(self, donors: Floats) -> Ruler:
        leaves = self.leaves(donors).ravel()
        members = np.argsort(leaves, kind="stable") % len(donors)
        starts = np.append(0, np.bincount(leaves, minlength=len(self.feature)).cumsum())
        return partial(self._squared_distances, starts, members)

    def _squared_distances(
        self, starts: np.ndarray, members: np.ndarray, targets: Floats, out: Floats
    ) -> None:
        squared_unshared(self.leaves(targets), starts, members, out)


def _grow(z: np.ndarray, response: Floats, trees: int, random: np.random.RandomState) -> list[Any]:
    """Bagged trees, grown one by one: on a few hundred plots, the checks that
    ``RandomForestRegressor`` repeats for every tree cost several times the growing."""
    known = ~np.isnan(response).any(axis=1)
    z, response = z[known], response[known] - response[known].mean(axis=0)
    # Equal splits are told apart by the last digits, which follow the order of a sum of trees.
    response = (response / np.abs(response).max()).round(9)
    model = DecisionTreeRegressor(
        # A small survey needs smaller leaves, or its trees could not split at all.
        min_samples_leaf=int(np.clip(len(z) // 10, 1, LEAF_PLOTS)),
        max_features=int(np.ceil(PREDICTOR_SHARE * z.shape[1])),
        random_state=random,
    )
    with config_context(skip_parameter_validation=True, assume_finite=True):
        return [
            model.fit(z[bag], response[bag], check_input=False).tree_
            for bag in random.randint(len(z), size=(trees, len(z)))
        ]
