"""The random-forest distance (Crookston and Finley 2008).

Regression trees are grown for each response. The distance between two rows of predictors is the
share of those trees in which the rows fall in different leaves.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import config_context
from sklearn.tree import DecisionTreeRegressor

from standwise.models.frame import Floats, Indices
from standwise.models.neighbours.compiled import find_leaves, squared_forest_distances
from standwise.models.neighbours.projections import DistanceFiller

MIN_LEAF_PLOTS = 5
MIN_POSSIBLE_LEAVES = 10
"""A small survey gets smaller leaves, so that a tree could still have this many."""
PREDICTOR_SHARE = 0.5
"""The share of the predictors, rounded up, that each split chooses among."""


@dataclass(frozen=True)
class ForestDistance:
    """A fitted forest, as arrays that hold the nodes of all its trees end to end.

    The trees split on standardised predictors: ``(predictors - centre) / sd``.
    """

    centre: Floats
    sd: Floats
    roots: Indices
    """The first node of each tree."""
    feature: Indices
    """The predictor that each node compares with its threshold."""
    threshold: Floats
    children: Indices
    """Node n leads to ``children[2n]`` up to its threshold, and ``children[2n + 1]`` above."""

    @classmethod
    def fit(cls, predictors: Floats, responses: Sequence[Floats], trees: int, seed: int) -> Self:
        """Grow ``trees`` trees for each response, on the plots that have it.

        A category comes as indicator columns, on which least squares splits as Gini's index does.
        """
        # scikit-learn splits in single precision, which raw map coordinates would not survive.
        centre, sd = predictors.mean(axis=0), predictors.std(axis=0)
        sd[sd == 0] = 1
        z = ((predictors - centre) / sd).astype(np.float32)
        random = np.random.RandomState(np.random.MT19937(seed))
        grown = [tree for response in responses for tree in _grow(z, response, trees, random)]
        return cls(centre, sd, *join_trees(grown))

    def leaves(self, predictors: Floats) -> Indices:
        """Return trees by rows: the leaf in which each row of predictors falls in each tree."""
        z = np.ascontiguousarray((predictors - self.centre) / self.sd)
        return find_leaves(z, self.roots, self.feature, self.threshold, self.children)

    def to_donors(self, donors: Floats) -> DistanceFiller:
        """Return a function that fills in the squared distances from targets to these donors."""
        leaves = self.leaves(donors).ravel()
        # List the donors leaf by leaf, with the place in that list where each node's donors start.
        # ``leaves`` runs through all donors for each tree in turn, so the remainder is the donor.
        members = np.argsort(leaves, kind="stable") % len(donors)
        starts = np.append(0, np.bincount(leaves, minlength=len(self.feature)).cumsum())
        return partial(self._squared_distances, starts, members)

    def _squared_distances(
        self, starts: np.ndarray, members: np.ndarray, targets: Floats, out: Floats
    ) -> None:
        squared_forest_distances(self.leaves(targets), starts, members, out)


def join_trees(grown: Sequence[Any]) -> tuple[Indices, Indices, Floats, Indices]:
    """Return scikit-learn's trees as the roots, features, thresholds and children of one forest."""
    sizes = [tree.node_count for tree in grown]
    roots = np.cumsum([0, *sizes[:-1]], dtype=np.int64)
    children = np.column_stack(
        [
            np.concatenate([tree.children_left for tree in grown]),
            np.concatenate([tree.children_right for tree in grown]),
        ]
    )
    # Number the children across all trees. A leaf, which has -1, becomes its own child.
    itself = np.arange(len(children))[:, None]
    children = np.where(children < 0, itself, children + np.repeat(roots, sizes)[:, None])
    # A leaf's feature is negative. Any valid one will do, as both its children are the same.
    feature = np.concatenate([tree.feature for tree in grown]).clip(0).astype(np.int64)
    threshold = np.concatenate([tree.threshold for tree in grown])
    return roots, feature, threshold, children.ravel()


def _grow(z: np.ndarray, response: Floats, trees: int, random: np.random.RandomState) -> list[Any]:
    """Return scikit-learn's trees for one response, each grown on a bootstrap sample of plots.

    ``z`` holds the standardised predictors. The trees are grown one by one because, on a few
    hundred plots, the checks that ``RandomForestRegressor`` repeats for every tree cost several
    times as much as the growing.
    """
    known = ~np.isnan(response).any(axis=1)
    z, response = z[known], response[known] - response[known].mean(axis=0)
    # A response's last digits depend on the order in which a plot's trees were summed. Rounding
    # keeps them from deciding between equally good splits.
    response = (response / np.abs(response).max()).round(9)
    model = DecisionTreeRegressor(
        min_samples_leaf=int(np.clip(len(z) // MIN_POSSIBLE_LEAVES, 1, MIN_LEAF_PLOTS)),
        max_features=int(np.ceil(PREDICTOR_SHARE * z.shape[1])),
        random_state=random,
    )
    with config_context(skip_parameter_validation=True, assume_finite=True):
        return [
            model.fit(z[bag], response[bag], check_input=False).tree_
            for bag in random.randint(len(z), size=(trees, len(z)))
        ]
