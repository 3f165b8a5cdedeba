"""Standard errors of the default model's means over areas.

Held-out residuals cannot give these: the spatial and stand terms have taken out of them the very
correlation that makes a stand's error large. The model's own covariance of errors is used instead.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import dtrmm
from scipy.sparse import csr_array

from standwise.models.auto.attribute import Kriging
from standwise.models.auto.terms import TERMS, Floats, Places, Terms, covariance
from standwise.models.auto.variances import curvature
from standwise.models.method import Units

CELLS_SAMPLED = (100, 1500)
"""An area is represented by at least, and at most, this many of its cells."""


def area_variances(
    krigings: list[Kriging],
    terms: Terms,
    plots: Places,
    cells: Units,
    stand: NDArray[np.int64],
    weights: csr_array,
    predicted: Floats,
) -> Floats:
    """One row per row of ``weights``, and a column per attribute; NaN for an area without cells."""
    among = terms.among(plots)
    errors = [_Errors(kriging, among) for kriging in krigings]
    result = np.full((weights.shape[0], len(krigings)), np.nan)
    for area in np.flatnonzero(np.diff(weights.indptr)):
        span = slice(weights.indptr[area], weights.indptr[area + 1])
        members, shares = weights.indices[span], weights.data[span]
        chosen = _sample(len(members))
        some = terms.places(cells.take(members[chosen]))
        with_plots = terms.between(some, plots)
        within = terms.among(replace(some, stand=stand[members[chosen]]))
        for column, error in enumerate(errors):
            slopes = error.slopes(predicted[members, column], shares)
            result[area, column] = error.variance(within, with_plots, slopes, chosen)
    return result


def _sample(cells: int) -> NDArray[np.intp]:
    size = min(CELLS_SAMPLED[0] + cells // 20, CELLS_SAMPLED[1])
    return np.random.default_rng(0).choice(cells, min(size, cells), replace=False)


class _Errors:
    """The errors of one attribute's map."""

    def __init__(self, kriging: Kriging, among_plots: Floats) -> None:
        self.kriging, self.model = kriging, kriging.model
        self.layers = [TERMS.index(name) for name in self.model.variances]
        self.variances = np.array(list(self.model.variances.values()))
        fitted = self._by_term(among_plots[:, :, kriging.rows] @ kriging.solved)[:, kriging.rows]
        self.whitened = fitted @ kriging.white.T
        self.doubt = np.linalg.inv(curvature(list(self.model.variances), self.whitened))
        """The covariance of the logarithms of the variances."""

    def slopes(self, predicted: Floats, shares: Floats) -> Floats:
        """How an area's mean moves with each cell's error on the power scale."""
        known = np.isfinite(predicted)
        if not known.any():
            return np.full(len(predicted), np.nan)
        is_forest = known & (predicted != 0)
        slopes = self.model.scale.slope(np.where(known, predicted, 0))
        return slopes * is_forest * shares / (known @ shares)

    def variance(
        self, within: Floats, with_plots: Floats, slopes: Floats, chosen: NDArray[np.intp]
    ) -> float:
        """b'Cb, with the sample's single cells and its pairs each scaled up to the area's."""
        sampled = slopes[chosen]
        if not sampled.any():
            # Any cells with trees were missed by the sample, so take the few of them to err as one.
            return float(slopes.sum() ** 2 * self.model.variances["noise"])
        explained = dtrmm(1.0, self.kriging.white, self.kriging.with_plots(with_plots).T, lower=1)
        prior = covariance(self.model.variances, within)
        singles = sampled**2 @ (prior.diagonal() - (explained**2).sum(axis=0))
        pairs = sampled @ prior @ sampled - np.sum((explained @ sampled) ** 2) - singles
        squares, sampled_squares = slopes @ slopes, sampled @ sampled
        products = slopes.sum() ** 2 - squares
        sampled_products = sampled.sum() ** 2 - sampled_squares
        variance = singles * squares / sampled_squares
        if sampled_products > 1e-9 * sampled_squares:
            variance += max(pairs, 0) * products / sampled_products
        whole = sampled * slopes.sum() / sampled.sum()
        variance += self._of_estimating(whole @ with_plots, explained @ whole)
        return float(variance * self.model.se_factor**2)

    def _of_estimating(self, with_plots: Floats, explained: Floats) -> float:
        """What it adds that the variances are only estimates (Prasad and Rao 1990)."""
        direct = self._by_term(with_plots)[:, self.kriging.rows] @ self.kriging.solved
        gradient = direct - self.whitened @ explained
        return float(2 * gradient @ self.doubt @ gradient)

    def _by_term(self, likenesses: Floats) -> Floats:
        return self.variances[:, None] * likenesses[self.layers]
