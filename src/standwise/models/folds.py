"""Cross-validation: divide the plots into folds, and run a job with each fold held out."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from standwise.errors import InputError
from standwise.execution import Compute, Result, run_all
from standwise.models.frame import Indices

MAX_PLOTS_FOR_LEAVE_ONE_OUT = 300
DEFAULT_FOLDS = 10


def make_folds(
    n: int, groups: ArrayLike | None = None, folds: int | None = None, seed: int = 0
) -> NDArray[np.int64]:
    """Return the fold of each of ``n`` plots, numbered from zero. A group is never split.

    By default each plot or group is a fold by itself, but above 300 plots there are ten folds.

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
        folds = DEFAULT_FOLDS
    if folds is None or folds >= count:
        return group_of_plot.astype(np.int64)
    fold_of_group = np.random.default_rng(seed).permutation(count) % folds
    return fold_of_group[group_of_plot]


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
