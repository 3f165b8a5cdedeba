"""How far predictions are from observations, and whether their standard errors admit it."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from standwise.errors import InputError

Z90 = 1.645
"""Standard errors on either side of a 90% interval."""


def score(
    observed: ArrayLike, predicted: ArrayLike, se: ArrayLike | None = None
) -> dict[str, float]:
    """``n``, ``rmse``, ``rmse_pct``, ``bias``, ``r2``, ``srb`` and ``pic90`` of complete pairs.

    An error is predicted minus observed. ``srb`` is the errors' mean over their standard deviation,
    and ``pic90`` the share of 90% intervals that hold the observation (Ver Hoef and Temesgen 2013).
    A score that the data do not define is NaN.

    >>> scores = score([10, 20, 30], [12, 20, 34], se=[2, 2, 2])
    >>> scores["bias"], round(scores["rmse"], 2), round(scores["pic90"], 2)
    (2.0, 2.58, 0.67)
    """
    _require_pairs(observed, predicted=predicted, se=se)
    truth = np.asarray(observed, dtype=np.float64)
    errors = np.asarray(predicted, dtype=np.float64) - truth
    spread = np.broadcast_to(np.asarray(np.nan if se is None else se, np.float64), errors.shape)
    paired = np.isfinite(errors)
    truth, errors, spread = truth[paired], errors[paired], spread[paired]
    if not len(errors):
        return {"n": 0} | dict.fromkeys(("rmse", "rmse_pct", "bias", "r2", "srb", "pic90"), np.nan)
    rmse, bias = float(np.sqrt(np.mean(errors**2))), float(errors.mean())
    stated = ~np.isnan(spread)
    # An exact prediction with no error, as on open ground, is held by its interval.
    held = np.abs(errors[stated]) <= Z90 * spread[stated]
    return {
        "n": len(errors),
        "rmse": rmse,
        "rmse_pct": _ratio(100 * rmse, abs(truth.mean())),
        "bias": bias,
        "r2": 1 - _ratio(rmse**2, truth.var()) if np.ptp(truth) else np.nan,
        "srb": _ratio(bias, errors.std()) if np.ptp(errors) else np.nan,
        "pic90": _ratio(held.sum(), len(held)),
    }


def _require_pairs(observed: ArrayLike, **others: ArrayLike | None) -> None:
    """Values are paired by position, though one number may stand for all."""
    for name, other in others.items():
        if other is not None and np.shape(other) not in ((), np.shape(observed)):
            raise InputError(
                f"{name} has shape {np.shape(other)}, and observed has {np.shape(observed)}. Give "
                "one value for each observation."
            )
        if isinstance(observed, pd.Series) and isinstance(other, pd.Series):
            ours, theirs = observed.index, other.index
            if not ours.equals(theirs) and set(ours) == set(theirs):
                raise InputError(
                    f"{name} has the rows of observed in another order. "
                    f"Use {name}.loc[observed.index]."
                )


def _ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else np.nan
