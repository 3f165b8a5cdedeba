"""Scores of predictions: their errors, and the coverage of their intervals."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from standwise.errors import InputError

Z90 = 1.645
"""A 90% interval reaches this many standard errors to either side of the estimate."""


def score(
    observed: ArrayLike, predicted: ArrayLike, se: ArrayLike | None = None
) -> dict[str, float]:
    """Score predictions against observations.

    Pairs in which either value is missing are left out. An error is the prediction minus the
    observation.

    Parameters
    ----------
    observed
        The observed values.
    predicted
        A prediction for each observation, in the same order, or one number for all.
    se
        The predictions' standard errors, which only ``pic90`` needs.

    Returns
    -------
    dict
        - ``n``: the number of complete pairs.
        - ``rmse``: the root mean squared error.
        - ``rmse_pct``: the RMSE as a percentage of the observed mean.
        - ``bias``: the mean error.
        - ``r2``: one minus the mean squared error divided by the observations' variance.
        - ``srb``: the signed relative bias, or the errors' mean over their standard deviation.
        - ``pic90``: the coverage, or the share of 90% intervals that contain the observation.

        The last two follow Ver Hoef and Temesgen (2013). A score that the data do not define is
        NaN.

    Examples
    --------
    >>> scores = score([10, 20, 30], [12, 20, 34], se=[2, 2, 2])
    >>> scores["bias"], round(scores["rmse"], 2), round(scores["pic90"], 2)
    (2.0, 2.58, 0.67)
    """
    _require_pairs(observed, predicted=predicted, se=se)
    truth = np.asarray(observed, dtype=np.float64)
    errors = np.asarray(predicted, dtype=np.float64) - truth
    given_se = np.asarray(np.nan if se is None else se, np.float64)
    is_complete = np.isfinite(errors)
    standard_errors = np.broadcast_to(given_se, errors.shape)[is_complete]
    truth, errors = truth[is_complete], errors[is_complete]
    if not len(errors):
        return {"n": 0} | dict.fromkeys(("rmse", "rmse_pct", "bias", "r2", "srb", "pic90"), np.nan)
    rmse, bias = float(np.sqrt(np.mean(errors**2))), float(errors.mean())
    has_se = ~np.isnan(standard_errors)
    # An exact prediction with a standard error of zero, as on open ground, counts as covered.
    is_covered = np.abs(errors[has_se]) <= Z90 * standard_errors[has_se]
    return {
        "n": len(errors),
        "rmse": rmse,
        "rmse_pct": _ratio(100 * rmse, abs(truth.mean())),
        "bias": bias,
        "r2": 1 - _ratio(rmse**2, truth.var()) if np.ptp(truth) else np.nan,
        "srb": _ratio(bias, errors.std()) if np.ptp(errors) else np.nan,
        "pic90": _ratio(is_covered.sum(), len(is_covered)),
    }


def _require_pairs(observed: ArrayLike, **others: ArrayLike | None) -> None:
    """Raise an error unless each of ``others`` pairs with ``observed`` by position.

    A single number pairs with every observation.
    """
    for name, other in others.items():
        if other is not None and np.shape(other) not in ((), np.shape(observed)):
            raise InputError(
                f"{name} has shape {np.shape(other)}, and observed has {np.shape(observed)}. Give "
                "one value for each observation."
            )
        if isinstance(observed, pd.Series) and isinstance(other, pd.Series):
            observed_index, other_index = observed.index, other.index
            if not observed_index.equals(other_index) and set(observed_index) == set(other_index):
                raise InputError(
                    f"{name} has the rows of observed in another order. "
                    f"Use {name}.loc[observed.index]."
                )


def _ratio(numerator: float, denominator: float) -> float:
    """Return the ratio, or NaN if the denominator is zero."""
    return float(numerator / denominator) if denominator else np.nan
