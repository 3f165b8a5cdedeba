"""Which predictors are worth a place in a regression or a distance."""

import numpy as np
from scipy.linalg import orth
from scipy.special import fdtrc, stdtrit

from standwise.models.frame import Floats, Indices

COLLINEAR = 3e-3
"""A column is collinear when earlier ones leave less than this share of its spread. What is left
is then mostly rounding, which a whitened distance would make into a whole axis."""
LEAST_NEW_VARIANCE = 1e-3
ROWS_PER_AXIS, LEAST_FREEDOM = 8, 10
DECIMALS = 10
"""Correlations are rounded, so that among copies of a predictor the first column wins."""


def varying_columns(table: Floats) -> np.ndarray:
    """Which columns differ between rows by more than rounding."""
    return np.ptp(table, axis=0) > 1e-12 * np.abs(table).max(axis=0)


def independent_columns(table: Floats, collinear: float = COLLINEAR) -> Indices:
    """The columns that are neither constant nor a combination of earlier ones."""
    residuals = table - table.mean(axis=0)
    lengths = np.linalg.norm(residuals, axis=0)
    kept: list[int] = []
    for column in np.flatnonzero(varying_columns(table)):
        left = np.linalg.norm(residuals[:, column])
        if left > collinear * lengths[column] and len(kept) < len(table) - 1:
            kept.append(int(column))
            direction = residuals[:, column] / left
            residuals -= np.outer(direction, direction @ residuals)
    return np.array(kept, dtype=np.int64)


def screen_predictors(z: Floats, y: Floats, significance: float, redundancy: float) -> Indices:
    """The columns to keep of standardised predictors ``z``, the most telling first.

    They are those of forward selection, and all others that are correlated with ``y``, less any
    that is more than ``redundancy`` correlated with an earlier one. Correlation alone would lose
    a predictor such as cover, which may tell little until height is known.
    """
    if len(y) < 3 or not np.ptp(y):
        return np.empty(0, dtype=np.intp)
    response = (y - y.mean()) / y.std()
    strength = (np.abs(response @ z) / len(y)).round(DECIMALS)
    ranked = np.argsort(-strength, kind="stable")
    correlated = ranked[strength[ranked] > _critical(len(y) - 2, significance)]
    chosen = [*_forward(z, response, significance), *correlated.tolist()]
    order = np.array(list(dict.fromkeys(chosen)), dtype=np.intp)
    alike = (np.abs(z[:, order].T @ z[:, order]) / len(y)).round(DECIMALS) > redundancy
    is_kept = np.ones(len(order), dtype=bool)
    for position in np.flatnonzero(np.triu(alike, 1).any(axis=1)):
        if is_kept[position]:
            is_kept[position + 1 :] &= ~alike[position, position + 1 :]
    return order[is_kept]


def added_predictors_p_value(z: Floats, more: Floats, y: Floats) -> float:
    """How often noise would add as much to standardised ``z`` as the columns ``more`` do.

    It is an F test beside the leading principal axes of z. It is NaN if too few rows can tell.
    """
    axes = np.linalg.svd(z, full_matrices=False)[0][:, : len(y) // ROWS_PER_AXIS]
    base = np.column_stack([np.ones(len(y)), axes])
    bases = orth(base), orth(np.column_stack([base, more]))
    before, after = (np.sum((y - basis @ (basis.T @ y)) ** 2) for basis in bases)
    added, freedom = bases[1].shape[1] - bases[0].shape[1], len(y) - bases[1].shape[1]
    if freedom < LEAST_FREEDOM:
        return np.nan
    if not (added and np.ptp(y)):
        return 1.0
    after = max(after, 1e-12 * before)
    return float(fdtrc(added, freedom, max(before - after, 0) / added / (after / freedom)))


def _forward(z: Floats, residual: Floats, significance: float) -> list[int]:
    """Take the column with the strongest partial correlation, while that is significant."""
    rows, chosen = len(z), []
    for freedom in range(rows - 2, 1, -1):
        left, unexplained = (z * z).sum(axis=0), residual @ residual
        if unexplained < 1e-12 * rows:
            break
        left[left < LEAST_NEW_VARIANCE * rows] = np.inf
        partial = (np.abs(residual @ z) / np.sqrt(left * unexplained)).round(DECIMALS)
        best = int(partial.argmax())
        if partial[best] <= _critical(freedom, significance):
            break
        chosen.append(best)
        direction = z[:, best] / np.sqrt(left[best])
        z = z - np.outer(direction, direction @ z)
        residual = residual - direction * (direction @ residual)
    return chosen


def _critical(freedom: int, significance: float) -> float:
    """The correlation that just passes a two-sided t test."""
    t = stdtrit(freedom, 1 - significance / 2)
    return abs(t) / np.sqrt(freedom + t * t)
