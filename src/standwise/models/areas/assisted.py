"""Design-based estimates of an area's mean, from plots that are a random sample of it.

They rely on how the plots were chosen, and not on a model. ``SampleDesign`` gives the mean of the
plots alone. ``model_assisted`` is the difference estimator of Särndal, Swensson and Wretman (1992),
in which the plots' mean residual estimates the bias of a map, even if the model is wrong.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from standwise.models.frame import Floats, Indices


class SampleMeans(NamedTuple):
    """The design-based estimates of some variables. Each array has a value for each of them."""

    mean: Floats
    se: Floats
    """The standard error, which is NaN with fewer than two clusters."""
    freedom: Floats
    """The degrees of freedom of ``se``: the number of clusters less that of strata."""
    plot_count: Indices


@dataclass(frozen=True)
class SampleDesign:
    """How some plots were drawn. Each array has a value for each plot."""

    weights: Floats
    """The plots' weights, in proportion to the land that the plot stands for. A plot of weight zero
    is left out."""
    clusters: Indices
    strata: Indices

    @classmethod
    def of(
        cls,
        plot_count: int,
        group: ArrayLike | None = None,
        probability: ArrayLike | None = None,
        stratum: ArrayLike | None = None,
    ) -> Self:
        """Return the design of plots with these clusters, chances of being chosen, and strata.

        A plot without a group is a cluster of its own, and one without a probability is left out.
        """
        clusters = np.arange(plot_count)
        if group is not None:
            group_codes, _ = pd.factorize(np.asarray(group))
            # A plot without a label gets a number that no group has.
            clusters = np.where(group_codes < 0, clusters + plot_count, group_codes)
        weights = np.ones(plot_count) if probability is None else 1 / np.asarray(probability, float)
        strata = np.zeros(plot_count, np.intp)
        if stratum is not None:
            strata, _ = pd.factorize(np.asarray(stratum), use_na_sentinel=False)
        return cls(np.nan_to_num(weights), pd.factorize(clusters)[0], strata)

    def within(self, is_inside: ArrayLike) -> Self:
        """Return the design of a part of the area, which leaves out the plots outside it."""
        return type(self)(self.weights * np.asarray(is_inside), self.clusters, self.strata)

    @property
    def cluster_count(self) -> int:
        """The number of clusters that have a plot in the sample."""
        return len(np.unique(self.clusters[self.weights > 0]))

    def means(self, values: Floats, pooling: Floats | float = 1.0) -> SampleMeans:
        """Return the weighted means of a matrix of plots by variables, leaving out what is missing.

        ``pooling`` gives further weights, as basal area weights Lorey's height, which makes each
        mean a ratio estimator. Its variance is linearised, with clusters taken as drawn with
        replacement within strata. A cluster that spans strata belongs to that of its first plot.
        """
        weights = np.where(np.isfinite(values * pooling), self.weights[:, None] * pooling, 0)
        values, is_used = np.nan_to_num(values), weights > 0
        _, first_plots = np.unique(self.clusters, return_index=True)
        cluster_strata = self.strata[first_plots]
        by_cluster, by_stratum = _summing_matrix(self.clusters), _summing_matrix(cluster_strata)
        with np.errstate(divide="ignore", invalid="ignore"):
            shares = weights / weights.sum(axis=0)
            mean = np.where(is_used.any(axis=0), (shares * values).sum(axis=0), np.nan)
            deviations = by_cluster @ (shares * (values - mean))
            counts = by_stratum @ (by_cluster @ is_used.astype(float) > 0).astype(float)
            squares, sums = by_stratum @ deviations**2, by_stratum @ deviations
            # A stratum's only cluster has to be compared with the mean of all, which errs high.
            variances = np.where(counts > 1, (counts * squares - sums**2) / (counts - 1), squares)
        se = np.where(counts.sum(axis=0) > 1, np.sqrt(variances.clip(min=0).sum(axis=0)), np.nan)
        freedom = np.maximum(counts - 1, counts > 0).sum(axis=0)
        return SampleMeans(mean, se, freedom, is_used.sum(axis=0))


def _summing_matrix(groups: Indices) -> sparse.csr_array:
    """Return the matrix that adds up the rows of each group."""
    shape = groups.max(initial=0) + 1, len(groups)
    return sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))), shape)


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
    bias = SampleDesign.of(len(residuals), group, probability).means(residuals[:, None])
    return float(map_mean + bias.mean[0]), float(bias.se[0])
