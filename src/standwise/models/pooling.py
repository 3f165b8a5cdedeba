"""Remove the bias from a tree mean, such as Lorey's height, that is averaged with weights.

To *pool* plots or cells is to take their trees together. The Lorey's height of the pooled trees is
the mean of the units' heights, weighted by basal area. A plot with more basal area than predicted
is usually taller than predicted too. So predictions that are right on average, plot by plot, pool
to a height that is too low.
"""

import numpy as np
from numpy.typing import NDArray


def pooling_shift(residuals: NDArray[np.float64], weights: NDArray[np.float64] | None) -> float:
    """Return what to add to predictions: the weighted mean held-out residual less the plain mean.

    >>> pooling_shift(np.array([-1.0, 1.0]), np.array([10.0, 30.0]))
    0.5
    """
    if weights is None:
        return 0.0
    known = np.isfinite(residuals) & (weights > 0)
    if not known.any():
        return 0.0
    return float(np.average(residuals[known], weights=weights[known]) - residuals[known].mean())
