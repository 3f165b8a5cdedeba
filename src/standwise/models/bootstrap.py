"""The 0.632+ bootstrap estimate of prediction error (Efron and Tibshirani 1997)."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from standwise.errors import InputError
from standwise.execution import Compute, run_all
from standwise.models.columnwise import fit_with, for_tables
from standwise.models.folds import make_folds
from standwise.models.frame import Floats, Indices, group_numbers, require_same_order

RESAMPLES = 100


def error_632plus(apparent: float, out_of_bag: float, no_information: float) -> float:
    """Blend three mean losses, leaning on the out-of-bag one as far as the model overfits.

    >>> round(error_632plus(1, 2, 5), 3), round(error_632plus(0, 5, 5), 3)
    (1.696, 5.0)
    """
    capped = min(out_of_bag, no_information)
    overfitting = (capped - apparent) / (no_information - apparent) if capped > apparent else 0.0
    extra = 0.368 * 0.632 * overfitting / (1 - 0.368 * overfitting)
    return 0.368 * apparent + 0.632 * out_of_bag + (capped - apparent) * extra


def bootstrap_632plus(
    estimator: BaseEstimator,
    X: pd.DataFrame,
    y: pd.DataFrame | pd.Series,
    resamples: int = RESAMPLES,
    seed: int = 0,
    relearn: Callable[[Indices], pd.DataFrame] | None = None,
    pooling: pd.DataFrame | None = None,
    compute: Compute | None = None,
) -> pd.DataFrame:
    """Score an estimator by refitting all of it on resamples of the plots, or of their groups.

    A row per column of ``y`` has ``n``, the estimates ``rmse``, ``rmse_pct`` and ``r2``, the
    out-of-bag ``bias``, and the parts: ``apparent_rmse``, ``out_of_bag_rmse`` and
    ``no_information_rmse``. ``relearn(held rows)`` is ``y`` without the influence of those plots.
    """
    if resamples < 1:
        raise InputError(f"The bootstrap needs at least one resample, not {resamples}.")
    require_same_order(X, y=y, pooling=pooling)
    X, y, rows = pd.DataFrame(X), pd.DataFrame(y), np.arange(len(X))
    is_grouped = "group" in X and X["group"].notna().all()
    member = make_folds(len(X), X["group"] if is_grouped else group_numbers(X, rows), len(X))
    observed, fitted = y.to_numpy(float), _predict(estimator, X, y, pooling, None, rows, rows)
    # Copies of a plot share a group, or an estimator's own folds would test it against itself.
    job = partial(_predict, estimator, X.assign(group=member), y, pooling, relearn)
    draws = list(_resamples(member, resamples, seed))
    results = run_all(job, draws, compute, "Bootstrapping")
    errors = np.full((resamples, *observed.shape), np.nan)
    for resample, predicted in enumerate(results):
        held = draws[resample][1]
        errors[resample, held] = predicted - observed[held]
    scores = [_scores(observed[:, j], fitted[:, j], errors[..., j]) for j in range(y.shape[1])]
    return pd.DataFrame(scores, pd.Index(y.columns, name="attribute"))


def _predict(
    estimator: BaseEstimator,
    X: pd.DataFrame,
    y: pd.DataFrame,
    pooling: pd.DataFrame | None,
    relearn: Callable[[Indices], pd.DataFrame] | None,
    drawn: Indices,
    held: Indices,
) -> Floats:
    known = y if relearn is None else relearn(held)[y.columns]
    model = fit_with(for_tables(estimator), X, known, drawn, pooling=pooling)
    return np.asarray(model.predict(X.iloc[held]), float).reshape(len(held), -1)


def _resamples(member: NDArray, count: int, seed: int) -> Iterator[tuple[NDArray, NDArray]]:
    """The rows drawn, with repeats, and the rows left out, of which there are always some."""
    random, groups = np.random.default_rng(seed), member.max() + 1
    while count:
        times = np.bincount(random.integers(groups, size=groups), minlength=groups)[member]
        if not times.all():
            count -= 1
            yield np.repeat(np.arange(len(member)), times), np.flatnonzero(times == 0)


def _scores(observed: NDArray, fitted: NDArray, errors: NDArray) -> dict[str, float]:
    """``errors`` has a row per resample, and is NaN where the plot was drawn."""
    known = np.isfinite(observed + fitted)
    truth, prediction = pd.Series(observed[known]), pd.Series(fitted[known])
    held_out = pd.DataFrame(errors[:, known])
    variance = truth.var(ddof=0)
    apparent = ((prediction - truth) ** 2).mean()
    out_of_bag = (held_out**2).mean().mean()
    # The mean loss over all pairs of an observation and a prediction.
    no_information = variance + prediction.var(ddof=0) + (prediction.mean() - truth.mean()) ** 2
    error = error_632plus(apparent, out_of_bag, no_information)
    return {
        "n": len(truth),
        "rmse": error**0.5,
        "rmse_pct": 100 * error**0.5 / abs(truth.mean()) if truth.mean() else np.nan,
        "bias": held_out.mean().mean(),
        "r2": 1 - error / variance if truth.nunique() > 1 else np.nan,
        "apparent_rmse": apparent**0.5,
        "out_of_bag_rmse": out_of_bag**0.5,
        "no_information_rmse": no_information**0.5,
    }
