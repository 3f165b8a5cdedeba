"""Variable selection: decide which predictors to use in a regression or a distance.

Every table has a row per plot and a column per predictor. ``z`` is a table whose columns have been
standardised to a mean of 0 and a standard deviation of 1.
"""

import numpy as np
from scipy.linalg import orth
from scipy.special import fdtrc, stdtrit

from standwise.models.frame import Floats, Indices

COLLINEARITY_TOLERANCE = 3e-3
"""A column is collinear if the earlier columns leave less than this share of its standard deviation
unexplained. What is left is then mostly rounding error, which a Mahalanobis distance would magnify
into a whole axis."""
MIN_NEW_VARIANCE = 1e-3
"""Forward selection skips a column if those already chosen leave less than this share of its
variance unexplained."""
ROWS_PER_AXIS = 8
"""The F test's base model has one principal component for this many rows."""
MIN_DEGREES_OF_FREEDOM = 10
"""The F test is not made with fewer residual degrees of freedom than this."""
NEGLIGIBLE_SHARE = 1e-12
"""A smaller share of a value, or of a sum of squares, is only rounding error."""
CORRELATION_DECIMALS = 10
"""Correlations are rounded, so that among copies of a predictor the first column wins."""


def varying_columns(table: Floats) -> np.ndarray:
    """Return a mask of the columns that differ between rows by more than rounding error."""
    return np.ptp(table, axis=0) > NEGLIGIBLE_SHARE * np.abs(table).max(axis=0)


def independent_columns(table: Floats, tolerance: float = COLLINEARITY_TOLERANCE) -> Indices:
    """Return the positions of the columns that are neither constant nor collinear.

    The columns are taken from left to right, by Gram-Schmidt orthogonalisation.
    """
    residuals = table - table.mean(axis=0)
    lengths = np.linalg.norm(residuals, axis=0)
    independent: list[int] = []
    for column in np.flatnonzero(varying_columns(table)):
        residual_length = np.linalg.norm(residuals[:, column])
        adds_something = residual_length > tolerance * lengths[column]
        has_room = len(independent) < len(table) - 1  # n centred rows span n - 1 dimensions
        if adds_something and has_room:
            independent.append(int(column))
            direction = residuals[:, column] / residual_length
            residuals -= np.outer(direction, direction @ residuals)
    return np.array(independent, dtype=np.int64)


def screen_predictors(z: Floats, y: Floats, significance: float, redundancy: float) -> Indices:
    """Return the positions of the columns of ``z`` that are worth using to predict ``y``.

    The columns that forward selection chooses come first. All others that are correlated with ``y``
    at the level ``significance`` follow, the strongest first. A column is then dropped if its
    correlation with an earlier one exceeds ``redundancy``.

    Forward selection is needed because correlation alone would lose a predictor such as cover,
    which may explain little until height is known.
    """
    if len(y) < 3 or not np.ptp(y):  # no correlation can be tested
        return np.empty(0, dtype=np.intp)
    response = (y - y.mean()) / y.std()
    correlation = (np.abs(response @ z) / len(y)).round(CORRELATION_DECIMALS)
    ranked = np.argsort(-correlation, kind="stable")
    is_significant = correlation > _critical_correlation(len(y) - 2, significance)
    correlated = ranked[is_significant[ranked]]
    chosen = [*_forward_selection(z, response, significance), *correlated.tolist()]
    order = np.array(list(dict.fromkeys(chosen)), dtype=np.intp)  # without repeats

    # Each column that is still kept drops the later ones that are too like it.
    mutual_correlations = np.abs(z[:, order].T @ z[:, order]) / len(y)
    is_redundant = mutual_correlations.round(CORRELATION_DECIMALS) > redundancy
    has_later_copy = np.triu(is_redundant, 1).any(axis=1)
    is_kept = np.ones(len(order), dtype=bool)
    for position in np.flatnonzero(has_later_copy):
        if is_kept[position]:
            is_kept[position + 1 :] &= ~is_redundant[position, position + 1 :]
    return order[is_kept]


def added_predictors_p_value(z: Floats, added: Floats, y: Floats) -> float:
    """Return the p-value of an F test of whether the ``added`` columns help to predict ``y``.

    The base model is a regression on the leading principal components of ``z``. The result is NaN
    if there are too few rows for the test.
    """
    left_vectors, _, _ = np.linalg.svd(z, full_matrices=False)
    base = np.column_stack([np.ones(len(y)), left_vectors[:, : len(y) // ROWS_PER_AXIS]])
    base_basis, full_basis = orth(base), orth(np.column_stack([base, added]))
    added_rank = full_basis.shape[1] - base_basis.shape[1]
    degrees_of_freedom = len(y) - full_basis.shape[1]
    if degrees_of_freedom < MIN_DEGREES_OF_FREEDOM:
        return np.nan
    if added_rank == 0 or np.ptp(y) == 0:  # nothing new is added, or there is nothing to explain
        return 1.0
    base_squares = _residual_squares(base_basis, y)
    # The floor keeps the ratio finite if the full model fits exactly.
    full_squares = max(_residual_squares(full_basis, y), NEGLIGIBLE_SHARE * base_squares)
    f_ratio = max(base_squares - full_squares, 0) / added_rank / (full_squares / degrees_of_freedom)
    return float(fdtrc(added_rank, degrees_of_freedom, f_ratio))


def _residual_squares(basis: Floats, y: Floats) -> float:
    """Return the residual sum of squares of a regression of ``y`` on orthonormal columns."""
    return np.sum((y - basis @ (basis.T @ y)) ** 2)


def _forward_selection(z: Floats, residual: Floats, significance: float) -> list[int]:
    """Choose columns one at a time by partial correlation, while the strongest is significant.

    ``residual`` starts as the standardised response. Each chosen column is regressed out of both
    the response and the other columns.
    """
    rows, chosen = len(z), []
    for degrees_of_freedom in range(rows - 2, 1, -1):
        column_squares, unexplained = (z * z).sum(axis=0), residual @ residual
        if unexplained < NEGLIGIBLE_SHARE * rows:
            break
        # An infinite sum of squares gives a correlation of zero, so that the column is skipped.
        column_squares[column_squares < MIN_NEW_VARIANCE * rows] = np.inf
        partial_correlation = np.abs(residual @ z) / np.sqrt(column_squares * unexplained)
        partial_correlation = partial_correlation.round(CORRELATION_DECIMALS)
        best = int(partial_correlation.argmax())
        if partial_correlation[best] <= _critical_correlation(degrees_of_freedom, significance):
            break
        chosen.append(best)
        direction = z[:, best] / np.sqrt(column_squares[best])
        z = z - np.outer(direction, direction @ z)
        residual = residual - direction * (direction @ residual)
    return chosen


def _critical_correlation(degrees_of_freedom: int, significance: float) -> float:
    """Return the correlation that is just significant in a two-sided t test."""
    t = stdtrit(degrees_of_freedom, 1 - significance / 2)
    return abs(t) / np.sqrt(degrees_of_freedom + t * t)
