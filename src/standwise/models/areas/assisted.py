"""The model-assisted estimate of an area's mean, which is a design-based check of a map.

This is the difference estimator of Särndal, Swensson and Wretman (1992). If the plots are a random
sample of the area, their mean residual estimates the bias of the map, even if the model is wrong.
"""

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
    """Return the model-assisted mean of an area, and its standard error.

    The estimate is the map's mean plus the mean held-out residual of the plots, which must be a
    random sample of the area. A plot that lacks a value or a probability is left out.

    Parameters
    ----------
    map_mean
        The mean of the map over the area.
    observed
        The value that was measured on each plot.
    held_out
        The prediction for each plot, from a model that was fitted without that plot.
    group
        The cluster of each plot, if plots were sampled in clusters. Clusters may differ in size. A
        plot without a label is a cluster of its own.
    probability
        Each plot's probability of being chosen. The plot is weighted by its inverse. By default,
        all plots have the same weight.

    Returns
    -------
    mean : float
        The estimate, which is NaN if no plot can be used.
    standard_error : float
        Its standard error, which is NaN if there are fewer than two clusters.

    Examples
    --------
    >>> model_assisted(30.0, observed=[21, 33], held_out=[20, 30])
    (32.0, 1.0)
    """
    residuals = np.asarray(observed, np.float64) - np.asarray(held_out, np.float64)
    plot_count = len(residuals)
    cluster = np.arange(plot_count)
    if group is not None:
        group_codes, _ = pd.factorize(np.asarray(group))
        # A plot without a label gets a number that no group has.
        cluster = np.where(group_codes < 0, cluster + plot_count, group_codes)
    weights = np.ones(plot_count) if probability is None else 1 / np.asarray(probability, float)
    is_usable = np.isfinite(residuals * weights)
    if not is_usable.any():
        return np.nan, np.nan
    residuals, weights = residuals[is_usable], weights[is_usable] / weights[is_usable].sum()
    mean_residual = weights @ residuals
    # The variance of a weighted mean, linearised, with clusters taken as drawn with replacement.
    cluster_codes, _ = pd.factorize(cluster[is_usable])
    deviations = np.bincount(cluster_codes, weights * (residuals - mean_residual))
    cluster_count = len(deviations)
    mean = float(map_mean + mean_residual)
    if cluster_count < 2:
        return mean, np.nan
    variance = cluster_count / (cluster_count - 1) * (deviations @ deviations)
    return mean, float(np.sqrt(variance))
