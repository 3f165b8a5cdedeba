"""Lorey's height of several units is their mean weighted by basal area, and is fitted as such.

A plot with more basal area than predicted is usually taller than predicted too. So predictions that
are right on average, plot by plot, pool to a height that is too low.
"""

import numpy as np
from numpy.typing import NDArray


def pooling_shift(residuals: NDArray[np.float64], weights: NDArray[np.float64] | None) -> float:
    """How much more held-out residuals amount to when weighted than when not.

    >>> pooling_shift(np.array([-1.0, 1.0]), np.array([10.0, 30.0]))
    0.5
    """
    if weights is None:
        return 0.0
    known = np.isfinite(residuals) & (weights > 0)
    if not known.any():
        return 0.0
    return float(np.average(residuals[known], weights=weights[known]) - residuals[known].mean())
