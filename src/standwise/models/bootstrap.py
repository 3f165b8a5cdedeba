"""The 0.632+ bootstrap estimate of prediction error (Efron and Tibshirani 1997)."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from standwise.errors import InputError
from standwise.models.folds import make_folds
from standwise.models.method import Method, Units
from standwise.models.validation import Relearn, as_observed
from standwise.progress import track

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
    make_method: Callable[[], Method],
    plots: Units,
    attributes: pd.DataFrame,
    resamples: int = RESAMPLES,
    seed: int = 0,
    relearn: Relearn = as_observed,
) -> pd.DataFrame:
    """Score a method by refitting all of it on resamples of the plots, or of their groups.

    A row per attribute has ``n``, the estimates ``rmse``, ``rmse_pct`` and ``r2``, the out-of-bag
    ``bias``, and the parts: ``apparent_rmse``, ``out_of_bag_rmse`` and ``no_information_rmse``.
    """
    if resamples < 1:
        raise InputError(f"The bootstrap needs at least one resample, not {resamples}.")
    observed = attributes.to_numpy(float)

    def predict(fitted_on: Units, values: pd.DataFrame, units: Units) -> NDArray:
        method = make_method().fit(fitted_on, values)
        return method.predict(units).mean[attributes.columns].to_numpy(float)

    member = make_folds(len(plots), plots.group, folds=len(plots))
    # Copies of a plot share a group, or a method's own folds would test it against itself.
    grouped = replace(plots, group=member.astype(object))
    errors = np.full((resamples, *observed.shape), np.nan)
    with threadpool_limits(1):
        fitted = predict(plots, attributes, plots)
        draws = track(_resamples(member, resamples, seed), "Bootstrapping", resamples)
        for resample, (drawn, held) in enumerate(draws):
            known = relearn(attributes, held)
            predicted = predict(grouped.take(drawn), known.iloc[drawn], plots.take(held))
            errors[resample, held] = predicted - observed[held]
    rows = [_scores(observed[:, j], fitted[:, j], errors[..., j]) for j in range(fitted.shape[1])]
    return pd.DataFrame(rows, pd.Index(attributes.columns, name="attribute"))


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
