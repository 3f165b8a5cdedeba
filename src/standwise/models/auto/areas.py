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
from standwise.models.auto.terms import Floats, Places, Terms, covariance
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
    result = np.full((weights.shape[0], len(krigings)), np.nan)
    for area in np.flatnonzero(np.diff(weights.indptr)):
        span = slice(weights.indptr[area], weights.indptr[area + 1])
        members, shares = weights.indices[span], weights.data[span]
        chosen = _sample(len(members))
        some = terms.places(cells.take(members[chosen]))
        with_plots = terms.between(some, plots)
        within = terms.among(replace(some, stand=stand[members[chosen]]))
        for column, kriging in enumerate(krigings):
            slopes = _slopes(kriging, predicted[members, column], shares)
            result[area, column] = _variance(kriging, within, with_plots, slopes, chosen)
    return result


def _sample(cells: int) -> NDArray[np.intp]:
    size = min(CELLS_SAMPLED[0] + cells // 20, CELLS_SAMPLED[1])
    return np.random.default_rng(0).choice(cells, min(size, cells), replace=False)


def _slopes(kriging: Kriging, predicted: Floats, shares: Floats) -> Floats:
    """How the area's mean moves with each cell's error on the power scale. Open ground is still."""
    known = np.isfinite(predicted)
    slopes = kriging.model.scale.slope(np.where(known, predicted, 0)) * (predicted != 0)
    if not known.any():
        return np.full(len(predicted), np.nan)
    return slopes * known * shares / (known @ shares)


def _variance(
    kriging: Kriging,
    within: Floats,
    with_plots: Floats,
    slopes: Floats,
    chosen: NDArray[np.intp],
) -> float:
    """b'Cb, with the sample's single cells and its pairs each scaled up to those of the area."""
    explained = dtrmm(1.0, kriging.white, kriging.with_plots(with_plots).T, lower=1)
    prior = covariance(kriging.model.variances, within)
    sampled = slopes[chosen]
    if not sampled.any():
        # Any cells with trees were missed by the sample, so take the few of them to err as one.
        return float(slopes.sum() ** 2 * kriging.model.variances["noise"])
    singles = sampled**2 @ (prior.diagonal() - (explained**2).sum(axis=0))
    pairs = sampled @ prior @ sampled - np.sum((explained @ sampled) ** 2) - singles
    squares, sampled_squares = slopes @ slopes, sampled @ sampled
    products, sampled_products = slopes.sum() ** 2 - squares, sampled.sum() ** 2 - sampled_squares
    variance = singles * squares / sampled_squares
    if sampled_products > 1e-9 * sampled_squares:
        variance += max(pairs, 0) * products / sampled_products
    return float(variance * kriging.model.se_factor**2)
