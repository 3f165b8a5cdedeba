"""Cross-validation: divide the plots into folds, and run a job with each fold held out."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from standwise.errors import InputError
from standwise.execution import Compute, Result, run_all
from standwise.models.frame import Floats, Indices

MAX_PLOTS_FOR_LEAVE_ONE_OUT = 300
DEFAULT_FOLDS = 10
MAX_PLOTS_FOR_DEFAULT_FOLDS = 10_000
FOLDS_OF_LARGE_SURVEY = 4
"""This takes a third of the time of ten folds, and overstates the RMSEs by up to 3% more."""
PLOTS_PER_SPREAD_FOLD = 3
"""Leaving out so many unlike plots scores a model within about 1% of leaving out single ones."""
MIN_PLOTS_FOR_SPREAD_FOLDS = 90
"""Fewer plots are held out one at a time, and not in the folds of ``spread_folds``."""


def make_folds(
    n: int, groups: ArrayLike | None = None, folds: int | None = None, seed: int = 0
) -> NDArray[np.int64]:
    """Return the fold of each of ``n`` plots, numbered from zero. A group is never split.

    By default each plot or group is a fold by itself, but above 300 plots there are ten folds, and
    above 10,000 there are four.

    >>> make_folds(4, groups=["b", "a", "b", "c"]).tolist()
    [1, 0, 1, 2]
    """
    group_of_plot = np.arange(n)
    if groups is not None:
        _, group_of_plot = np.unique(groups, return_inverse=True)
    count = len(np.unique(group_of_plot))
    if count < 2:
        raise InputError(
            f"Validation needs at least two {'plots' if groups is None else 'groups of plots'}, "
            f"and there {'is one' if count else 'are none'}. Add plots, or choose another 'group'."
        )
    if folds is None and n > MAX_PLOTS_FOR_LEAVE_ONE_OUT:
        folds = DEFAULT_FOLDS if n <= MAX_PLOTS_FOR_DEFAULT_FOLDS else FOLDS_OF_LARGE_SURVEY
    if folds is None or folds >= count:
        return group_of_plot.astype(np.int64)
    fold_of_group = np.random.default_rng(seed).permutation(count) % folds
    return fold_of_group[group_of_plot]


def spread_folds(predictors: Floats, xy: Floats | None) -> NDArray[np.int64]:
    """Return folds of a few plots each, which are unlike each other and far apart.

    A plot is predicted mostly from those that are like it or near it. Such folds leave those in its
    training plots, so its prediction is nearly what it would be if it were held out alone.
    What was measured in the field plays no part.

    >>> spread_folds(np.array([[1.0], [20], [2], [21], [40], [41]]), None).tolist()
    [0, 1, 1, 0, 1, 0]
    """
    from scipy.optimize import linear_sum_assignment

    # Ranks put all predictors on one scale, whatever their outliers.
    nearness = _nearness(pd.DataFrame(predictors).rank().to_numpy())
    if xy is not None:
        nearness += _nearness(xy)
    count = math.ceil(len(nearness) / PLOTS_PER_SPREAD_FOLD)
    folds, nearness_to_folds = np.zeros(len(nearness), np.int64), np.zeros((count, len(nearness)))
    # In each round every fold takes one plot, so that the plots' summed nearness is least.
    for start in range(0, len(folds), count):
        plots, chosen = linear_sum_assignment(nearness_to_folds[:, start : start + count].T)
        folds[start + plots] = chosen
        nearness_to_folds[chosen] += nearness[start + plots]
    return folds


def _nearness(points: Floats) -> Floats:
    """Return 1 / (1 + k) for each pair of points, where either is the other's k-th nearest."""
    from scipy.spatial.distance import cdist

    ranks = cdist(points, points).argsort(axis=1, kind="stable").argsort(axis=1)
    return 1 / (1 + np.minimum(ranks, ranks.T))


def describe_folds(folds: NDArray[np.int64], groups: ArrayLike | None = None) -> str:
    """Describe the folds in words that can follow "leaving out"."""
    count = len(np.unique(folds))
    if groups is None:
        return "one plot at a time" if count == len(folds) else f"each of {count} folds of plots"
    if count == len(np.unique(groups)):
        return "one group of plots at a time"
    return f"each of {count} folds of whole groups of plots"


def run_folds(
    job: Callable[[Indices, Indices], Result],
    folds: NDArray[np.int64],
    compute: Compute | None = None,
    description: str | None = None,
) -> tuple[list[Result], Indices]:
    """Call ``job(training_rows, test_rows)`` for each fold.

    Returns the list of results, and the order that puts the results' rows back in plot order once
    they have been stacked.
    """
    splits = [
        (np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)
    ]
    results = list(run_all(job, splits, compute, description))
    return results, np.argsort(np.concatenate([test_rows for _, test_rows in splits]))
