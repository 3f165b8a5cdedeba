"""The design-based check of a map's mean."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


def model_assisted(
    map_mean: float,
    observed: ArrayLike,
    held_out: ArrayLike,
    group: ArrayLike | None = None,
    probability: ArrayLike | None = None,
) -> tuple[float, float]:
    """The mean of an area whose plots are a random sample of it, and its standard error.

    It is the map's mean plus the mean held-out residual: the difference estimator of Särndal,
    Swensson and Wretman (1992). Groups are the sampling units, and may differ in size. A plot
    counts by the inverse of its ``probability`` of being chosen, and not at all without one.

    >>> model_assisted(30.0, observed=[21, 33], held_out=[20, 30])
    (32.0, 1.0)
    """
    residuals = np.asarray(observed, np.float64) - np.asarray(held_out, np.float64)
    cluster = np.arange(len(residuals))
    if group is not None:
        numbers, _ = pd.factorize(np.asarray(group))
        cluster = np.where(numbers < 0, cluster + len(cluster), numbers)
    weights = np.ones(len(residuals)) if probability is None else 1 / np.asarray(probability, float)
    known = np.isfinite(residuals * weights)
    if not known.any():
        return np.nan, np.nan
    residuals, shares = residuals[known], weights[known] / weights[known].sum()
    mean = shares @ residuals
    sums = np.bincount(pd.factorize(cluster[known])[0], shares * (residuals - mean))
    variance = len(sums) / (len(sums) - 1) * (sums @ sums) if len(sums) > 1 else np.nan
    return float(map_mean + mean), float(np.sqrt(variance))
