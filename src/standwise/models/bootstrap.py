"""The 0.632+ bootstrap estimate of prediction error (Efron and Tibshirani 1997).

The *apparent* error, on the plots that a model was fitted to, is too low. The *out-of-bag* error,
on the plots that a bootstrap resample left out, is too high, because a resample holds only about
63.2% of the distinct plots. The estimate is a weighted mean of the two. It gives the out-of-bag
error more weight the closer that comes to the *no-information* error, which is the error if
predictions were paired with observations at random.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from standwise.errors import InputError
from standwise.execution import Compute, run_all
from standwise.models.columnwise import as_inventory_model, fit_on_rows
from standwise.models.folds import make_folds
from standwise.models.frame import Floats, Indices, group_numbers, require_same_order

DEFAULT_RESAMPLES = 100
IN_BAG, OUT_OF_BAG = 0.632, 0.368
"""The shares of the distinct plots that a resample holds and leaves out: 1 - 1/e and 1/e."""


def error_632plus(apparent: float, out_of_bag: float, no_information: float) -> float:
    """Return the 0.632+ estimate from the apparent, out-of-bag and no-information mean losses.

    >>> round(error_632plus(1, 2, 5), 3), round(error_632plus(0, 5, 5), 3)
    (1.696, 5.0)
    """
    capped = min(out_of_bag, no_information)
    # The relative overfitting rate, from 0 for none to 1 for a model that has learned nothing.
    overfitting = (capped - apparent) / (no_information - apparent) if capped > apparent else 0.0
    extra_weight = OUT_OF_BAG * IN_BAG * overfitting / (1 - OUT_OF_BAG * overfitting)
    plain_632_estimate = OUT_OF_BAG * apparent + IN_BAG * out_of_bag
    return plain_632_estimate + (capped - apparent) * extra_weight


def bootstrap_632plus(
    estimator: BaseEstimator,
    X: pd.DataFrame,
    y: pd.DataFrame | pd.Series,
    resamples: int = DEFAULT_RESAMPLES,
    seed: int = 0,
    relearn: Callable[[Indices], pd.DataFrame] | None = None,
    pooling: pd.DataFrame | None = None,
    compute: Compute | None = None,
) -> pd.DataFrame:
    """Estimate a model's prediction error by the 0.632+ bootstrap.

    The whole estimator, including any selection of predictors, is refitted on each resample.

    Parameters
    ----------
    estimator
        A scikit-learn estimator.
    X
        The predictors, with a row per plot. If every plot has a value in a column ``group``, whole
        groups are resampled.
    y
        The observed attributes, with the same rows.
    resamples
        The number of bootstrap resamples.
    seed
        The seed of the random numbers.
    relearn
        A function that takes the positions of the test plots and returns ``y`` without their
        influence, such as with height curves fitted to the other plots only.
    pooling
        Passed on to the estimator's ``fit``, if that accepts it.
    compute
        Where the work runs. The default is this process.

    Returns
    -------
    pandas.DataFrame
        A row per attribute. It has the number of plots ``n``; the estimates ``rmse``, ``rmse_pct``
        and ``r2``; the out-of-bag ``bias``; and the estimate's three ingredients,
        ``apparent_rmse``, ``out_of_bag_rmse`` and ``no_information_rmse``.
    """
    if resamples < 1:
        raise InputError(f"The bootstrap needs at least one resample, not {resamples}.")
    require_same_order(X, y=y, pooling=pooling)
    X, y, rows = pd.DataFrame(X), pd.DataFrame(y), np.arange(len(X))
    is_grouped = "group" in X and X["group"].notna().all()
    groups = X["group"] if is_grouped else group_numbers(X, rows)
    # With a fold for every group, the folds number the groups from zero.
    group_of_plot = make_folds(len(X), groups, folds=len(X))
    observed = y.to_numpy(float)
    fitted = _fit_and_predict(
        estimator, X, y, pooling, relearn=None, training_rows=rows, test_rows=rows
    )
    # Copies of a plot share a group, or an estimator's own folds would test it against itself.
    job = partial(_fit_and_predict, estimator, X.assign(group=group_of_plot), y, pooling, relearn)
    draws = list(_resamples(group_of_plot, resamples, seed))
    results = run_all(job, draws, compute, "Bootstrapping")
    errors = np.full((resamples, *observed.shape), np.nan)
    for resample, predicted in enumerate(results):
        _, test_rows = draws[resample]
        errors[resample, test_rows] = predicted - observed[test_rows]
    scores = [
        _attribute_scores(observed[:, j], fitted[:, j], errors[..., j]) for j in range(y.shape[1])
    ]
    return pd.DataFrame(scores, pd.Index(y.columns, name="attribute"))


def _fit_and_predict(
    estimator: BaseEstimator,
    X: pd.DataFrame,
    y: pd.DataFrame,
    pooling: pd.DataFrame | None,
    relearn: Callable[[Indices], pd.DataFrame] | None,
    training_rows: Indices,
    test_rows: Indices,
) -> Floats:
    """Fit a copy of the estimator to the training rows, and return test rows by attributes."""
    responses = y if relearn is None else relearn(test_rows)[y.columns]
    model = fit_on_rows(as_inventory_model(estimator), X, responses, training_rows, pooling=pooling)
    return np.asarray(model.predict(X.iloc[test_rows]), float).reshape(len(test_rows), -1)


def _resamples(group_of_plot: NDArray, count: int, seed: int) -> Iterator[tuple[NDArray, NDArray]]:
    """Yield the training rows, with repeats, and the test rows of each of ``count`` resamples.

    A resample that happens to leave no plot out is drawn again.
    """
    random, group_count = np.random.default_rng(seed), group_of_plot.max() + 1
    plot_rows, remaining = np.arange(len(group_of_plot)), count
    while remaining:
        drawn_groups = random.integers(group_count, size=group_count)
        copies_of_group = np.bincount(drawn_groups, minlength=group_count)
        copies_of_plot = copies_of_group[group_of_plot]
        test_rows = np.flatnonzero(copies_of_plot == 0)
        if len(test_rows):
            remaining -= 1
            yield np.repeat(plot_rows, copies_of_plot), test_rows


def _attribute_scores(observed: NDArray, fitted: NDArray, errors: NDArray) -> dict[str, float]:
    """Return one attribute's row of scores.

    ``fitted`` holds the predictions of the model that was fitted to all plots. ``errors`` has shape
    (resamples, plots), and is NaN where the plot was in the resample.
    """
    is_complete = np.isfinite(observed + fitted)
    truth, prediction = pd.Series(observed[is_complete]), pd.Series(fitted[is_complete])
    test_errors = pd.DataFrame(errors[:, is_complete])
    variance = truth.var(ddof=0)
    apparent = ((prediction - truth) ** 2).mean()
    loss_by_plot = (test_errors**2).mean()  # over the resamples that left the plot out
    out_of_bag = loss_by_plot.mean()
    # The mean loss over all pairs of an observation and a prediction.
    no_information = variance + prediction.var(ddof=0) + (prediction.mean() - truth.mean()) ** 2
    error = error_632plus(apparent, out_of_bag, no_information)
    return {
        "n": len(truth),
        "rmse": error**0.5,
        "rmse_pct": 100 * error**0.5 / abs(truth.mean()) if truth.mean() else np.nan,
        "bias": test_errors.mean().mean(),
        "r2": 1 - error / variance if truth.nunique() > 1 else np.nan,
        "apparent_rmse": apparent**0.5,
        "out_of_bag_rmse": out_of_bag**0.5,
        "no_information_rmse": no_information**0.5,
    }
