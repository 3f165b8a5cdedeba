"""Extremely randomised trees, or extra trees (Geurts, Ernst and Wehenkel 2006).

Each tree splits the plots again and again, at the best of a few cuts that are drawn at random. A
unit's prediction is the mean of the plots in its leaf, averaged over the trees.

One forest serves all attributes. Each tree is grown on a sample of the plots, its *bag*, which
bounds its size. Its leaves are then filled with all the plots. The forest holds only the splits,
as plain arrays, so a saved one does not depend on scikit-learn.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numba import njit
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.tree import ExtraTreeRegressor

from standwise.models.frame import Floats, Indices
from standwise.models.neighbours.compiled import find_leaves
from standwise.models.neighbours.forest import join_trees

TREE_COUNT = 100
BAG_SHARE = 0.7
"""Each tree is grown on this share of the groups of plots, and can be tested on the others."""
MAX_BAG_PLOTS = 3000
MIN_LEAF_PLOTS = 2
MAX_SPLIT_PREDICTORS = 20
"""Each split chooses among at most this many predictors, which are drawn at random."""
MAX_TREE_ATTRIBUTES = 5
"""Each tree is grown for at most this many attributes, which are drawn at random. The time to grow
a tree is in proportion to this number times ``MAX_SPLIT_PREDICTORS``."""
THRESHOLD_DECIMALS = 5
"""A threshold is a random number of standard deviations. More digits would only fill the file."""
UNITS_PER_BATCH = 2048


@dataclass(frozen=True)
class ExtraTrees:
    """The nodes of all trees, end to end. They split on ``(predictors - centre) / sd``."""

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
    def fit(
        cls, predictors: Floats, observed: Floats, groups: Indices, seed: int
    ) -> tuple[Self, NDArray[np.bool_]]:
        """Return the forest, and trees by groups: whether the tree was grown without the group.

        ``observed`` is plots by attributes, and may have gaps. ``groups`` numbers the plots' groups
        from zero, and there must be two or more.
        """
        centre, sd = np.nanmean(predictors, axis=0), np.nanstd(predictors, axis=0)
        sd[sd == 0] = 1
        # scikit-learn splits in single precision, which raw map coordinates would not survive.
        z = np.nan_to_num((predictors - centre) / sd).astype(np.float32)
        # Rounding keeps the last digits of a sum from deciding between equally good splits.
        standardised = (observed - np.nanmean(observed, axis=0)) / np.nanstd(observed, axis=0)
        responses = np.nan_to_num(standardised).round(6)

        random, group_count = np.random.default_rng(seed), groups.max() + 1
        is_out_of_bag, grown = np.ones((TREE_COUNT, group_count), bool), []
        for is_left_out in is_out_of_bag:
            is_drawn = random.permutation(group_count) < int(BAG_SHARE * group_count)
            bag = random.permutation(np.flatnonzero(is_drawn[groups]))[:MAX_BAG_PLOTS]
            is_left_out[groups[bag]] = False
            grown.append(_grow(z[bag], responses[bag], random))
        roots, feature, threshold, children = join_trees(grown)
        forest = cls(centre, sd, roots, feature, threshold.round(THRESHOLD_DECIMALS), children)
        return forest, is_out_of_bag

    def leaf_means(self, predictors: Floats, values: Floats) -> Floats:
        """Return leaves by columns: the mean of the plots' values, or NaN where none has one."""
        sums, counts = _leaf_sums(self._leaves(predictors), values, self._leaf_numbers[-1] + 1)
        return np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0)

    def predict(self, predictors: Floats, leaf_means: Floats) -> Floats:
        """Return units by columns: the mean over the trees of each unit's ``leaf_means``."""
        means = np.empty((len(predictors), leaf_means.shape[1]))
        for start in range(0, len(predictors), UNITS_PER_BATCH):
            span = slice(start, start + UNITS_PER_BATCH)
            means[span] = _mean_over_trees(self._leaves(predictors[span]), leaf_means)
        return means

    def predict_out_of_bag(
        self, predictors: Floats, values: Floats, groups: Indices, is_out_of_bag: NDArray[np.bool_]
    ) -> Floats:
        """Return each plot's prediction from the other groups, or NaN if no tree can give one.

        Only the trees that were grown without the plot's group are used, and that group is also
        taken out of their leaves. The plots must be sorted by group.
        """
        starts = np.append(0, np.bincount(groups).cumsum())
        leaves = self._leaves(predictors)
        sums, counts = _leaf_sums(leaves, values, self._leaf_numbers[-1] + 1)
        return _mean_without_group(leaves, values, sums, counts, starts, is_out_of_bag)

    def _leaves(self, predictors: Floats) -> Indices:
        """Return trees by units: the number of each unit's leaf. A gap counts as the mean."""
        z = np.ascontiguousarray(np.nan_to_num((predictors - self.centre) / self.sd))
        nodes = find_leaves(z, self.roots, self.feature, self.threshold, self.children)
        return self._leaf_numbers[nodes]

    @cached_property
    def _leaf_numbers(self) -> Indices:
        """For each node that is a leaf, its number among the leaves of all trees."""
        # A leaf is stored as its own child.
        is_leaf = self.children[::2] == np.arange(len(self.feature))
        return is_leaf.cumsum() - 1


def _grow(z: NDArray[np.float32], responses: Floats, random: np.random.Generator) -> Any:
    """Return one of scikit-learn's trees, grown for a few of the columns of ``responses``."""
    chosen = random.permutation(responses.shape[1])[:MAX_TREE_ATTRIBUTES]
    model = ExtraTreeRegressor(
        min_samples_leaf=MIN_LEAF_PLOTS,
        max_features=min(z.shape[1], MAX_SPLIT_PREDICTORS),
        random_state=int(random.integers(2**31)),
    )
    with config_context(skip_parameter_validation=True, assume_finite=True):
        return model.fit(z, responses[:, chosen], check_input=False).tree_


@njit(cache=True, nogil=True)
def _add(values: Floats, sign: int, sums: Floats, counts: NDArray[np.int32]) -> None:
    """Add a row of values to the running sums and counts, or take it away. Gaps are skipped."""
    for column in range(len(values)):
        is_known = not np.isnan(values[column])
        sums[column] += sign * values[column] if is_known else 0.0
        counts[column] += sign * is_known


@njit(cache=True, nogil=True)
def _leaf_sums(
    leaves: Indices, values: Floats, leaf_count: int
) -> tuple[Floats, NDArray[np.int32]]:
    """Return leaves by columns, twice: the sum of the plots' known values, and their number."""
    sums = np.zeros((leaf_count, values.shape[1]))
    counts = np.zeros(sums.shape, np.int32)
    for tree in range(leaves.shape[0]):
        for plot in range(leaves.shape[1]):
            leaf = leaves[tree, plot]
            _add(values[plot], 1, sums[leaf], counts[leaf])
    return sums, counts


@njit(cache=True, nogil=True)
def _mean_over_trees(leaves: Indices, leaf_means: Floats) -> Floats:
    """Return units by columns: the mean of those of each unit's leaves that have a value."""
    totals = np.zeros((leaves.shape[1], leaf_means.shape[1]))
    tree_counts = np.zeros(totals.shape, np.int32)
    for tree in range(leaves.shape[0]):
        for unit in range(leaves.shape[1]):
            _add(leaf_means[leaves[tree, unit]], 1, totals[unit], tree_counts[unit])
    return totals / tree_counts


@njit(cache=True, nogil=True)
def _mean_without_group(
    leaves: Indices,
    values: Floats,
    sums: Floats,
    counts: NDArray[np.int32],
    starts: Indices,
    is_out_of_bag: NDArray[np.bool_],
) -> Floats:
    """Return plots by columns, as ``predict_out_of_bag``. Group g begins at plot ``starts[g]``."""
    totals, tree_counts = np.zeros(values.shape), np.zeros(values.shape, np.int32)
    for tree in range(leaves.shape[0]):
        leaf_of = leaves[tree]
        for group in np.flatnonzero(is_out_of_bag[tree]):
            first, end = starts[group], starts[group + 1]
            for plot in range(first, end):
                _add(values[plot], -1, sums[leaf_of[plot]], counts[leaf_of[plot]])
            for plot in range(first, end):
                leaf = leaf_of[plot]
                for column in range(values.shape[1]):
                    if counts[leaf, column] > 0:
                        totals[plot, column] += sums[leaf, column] / counts[leaf, column]
                        tree_counts[plot, column] += 1
            for plot in range(first, end):
                _add(values[plot], 1, sums[leaf_of[plot]], counts[leaf_of[plot]])
    return totals / tree_counts
