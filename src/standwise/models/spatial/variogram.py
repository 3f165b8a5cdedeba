"""The residuals' semivariogram, to set against the fitted curve."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist

from standwise.models.spatial.covariance import Array, Parameters


def semivariance(parameters: Parameters, distances: Array) -> Array:
    """Half the expected squared difference of two sites' errors, in different stands."""
    return parameters.sill - parameters.partial_sill * parameters.correlation(distances)


def residual_variogram(
    xy: Array, residuals: Array, parameters: Parameters, bins: int, max_distance: float | None
) -> pd.DataFrame:
    """Matheron's estimator in bins of equal width; bins with no pairs are left out."""
    distances = pdist(xy)
    halves = pdist(residuals[:, None], "sqeuclidean") / 2
    limits = (0.0, max_distance or distances.max() / 2 or 1.0)
    pairs, distance, observed, fitted = (
        np.histogram(distances, bins, limits, weights=values)[0]
        for values in (None, distances, halves, semivariance(parameters, distances))
    )
    sums = pd.DataFrame({"distance": distance, "semivariance": observed, "fitted": fitted})
    filled = pairs > 0
    table = sums[filled].div(pairs[filled], axis=0).assign(pairs=pairs[filled])
    return table.reset_index(drop=True)
