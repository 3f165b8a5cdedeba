"""Calibration: the least change of some weights, within bounds, that makes them meet given sums.

This is the logit distance of Deville and Särndal (1992), "Calibration estimators in survey
sampling". Each sum has a Lagrange multiplier. A record's *pull* is the sum of its values times the
multipliers, and its weight is a logistic function of that pull, which runs from the lower bound to
the upper. Newton's method finds the multipliers. A small pull multiplies a weight by about
exp(pull), as in raking, but no pull can take a weight beyond its bounds.
"""

import numpy as np
from numba import njit

from standwise.models.frame import Floats

MAX_NEWTON_STEPS = 40
MAX_STEP_HALVINGS = 30
TOLERANCE = 1e-9
"""The search ends when the equation of every sum holds to within this."""


def calibrate(
    weights: Floats, lower: Floats, upper: Floats, values: Floats, targets: Floats, slack: Floats
) -> Floats:
    """Return the calibrated weights, with which ``values @ weights`` is near the ``targets``.

    Parameters
    ----------
    weights, lower, upper
        Each record's starting weight, and its bounds, between which it must strictly lie.
    values
        Sums by records: what a weight of one adds to each sum.
    targets, slack
        Each sum misses its target by its slack times its multiplier. So a slack near zero meets
        the target if the bounds allow it, and a larger one trades the target against the change in
        the weights.

    Examples
    --------
    >>> ones, values = np.ones(3), np.array([[1.0, 1, 1], [0, 1, 2]])
    >>> calibrate(ones, 0 * ones, 2 * ones, values, np.array([3, 4.0]), np.full(2, 1e-12)).round(6)
    array([0.5, 1. , 1.5])
    """
    arrays = (weights, lower, upper, values, targets, slack)
    return _newton(*(np.array(array, np.float64, order="C") for array in arrays))


@njit(cache=True, nogil=True, error_model="numpy")
def _newton(
    start: Floats, lower: Floats, upper: Floats, values: Floats, targets: Floats, slack: Floats
) -> Floats:
    """Minimise the convex dual of the calibration problem, and return its weights."""
    sums, records = values.shape
    multipliers, missing, trial = np.zeros(sums), np.zeros(sums), np.zeros(sums)
    weights, slopes = np.zeros(records), np.zeros(records)
    scaled = np.zeros((sums, records))
    cost = _evaluate(multipliers, start, lower, upper, values, targets, slack, weights, slopes)
    for _ in range(MAX_NEWTON_STEPS):
        reached, largest_miss = np.dot(values, weights), 0.0
        for row in range(sums):
            missing[row] = targets[row] - reached[row] - slack[row] * multipliers[row]
            largest_miss = max(largest_miss, abs(missing[row]))
        if largest_miss < TOLERANCE:
            break
        for row in range(sums):
            for record in range(records):
                scaled[row, record] = values[row, record] * slopes[record]
        curvature = np.dot(scaled, values.T)
        for row in range(sums):
            # The last term keeps the equations solvable where the sums are collinear.
            curvature[row, row] += slack[row] + 1e-12 * curvature[row, row]
        step, length, has_improved = _solve(curvature, missing), 1.0, False
        for _ in range(MAX_STEP_HALVINGS):
            for row in range(sums):
                trial[row] = multipliers[row] + length * step[row]
            new_cost = _evaluate(
                trial, start, lower, upper, values, targets, slack, weights, slopes
            )
            if new_cost <= cost + 1e-13 * (1 + abs(cost)):
                cost, has_improved = new_cost, True
                break
            length /= 2
        if not has_improved:
            _evaluate(multipliers, start, lower, upper, values, targets, slack, weights, slopes)
            break
        multipliers, trial = trial, multipliers
    return weights


@njit(cache=True, nogil=True, error_model="numpy")
def _evaluate(
    multipliers: Floats,
    start: Floats,
    lower: Floats,
    upper: Floats,
    values: Floats,
    targets: Floats,
    slack: Floats,
    weights: Floats,
    slopes: Floats,
) -> float:
    """Return the dual's cost, and fill in the weights and their derivatives by their pulls."""
    pulls, cost = np.dot(multipliers, values), 0.0
    for record in range(len(start)):
        below, above = start[record] - lower[record], upper[record] - start[record]
        span = below + above
        steepness = start[record] * span / (below * above)
        exponent = steepness * pulls[record]
        # The odds of the upper bound against the lower, written so that nothing overflows.
        decay = np.exp(-abs(exponent))
        up, down = (below, above * decay) if exponent > 0 else (below * decay, above)
        position = up / (up + down)
        weights[record] = lower[record] + span * position
        slopes[record] = span * steepness * position * (1 - position)
        softplus = max(exponent, 0.0) + np.log((up + down) / span)
        cost += lower[record] * pulls[record] + span / steepness * softplus
    for row in range(len(targets)):
        cost += multipliers[row] * (slack[row] * multipliers[row] / 2 - targets[row])
    return cost


@njit(cache=True, nogil=True, error_model="numpy")
def _solve(matrix: Floats, right_side: Floats) -> Floats:
    """Solve a small positive definite system by Gaussian elimination, overwriting both arguments.

    Numba's ``np.linalg.solve`` would take several times as long to compile as the whole module.
    """
    size = len(right_side)
    for pivot in range(size):
        for row in range(pivot + 1, size):
            factor = matrix[row, pivot] / matrix[pivot, pivot]
            for column in range(pivot, size):
                matrix[row, column] -= factor * matrix[pivot, column]
            right_side[row] -= factor * right_side[pivot]
    for row in range(size - 1, -1, -1):
        for column in range(row + 1, size):
            right_side[row] -= matrix[row, column] * right_side[column]
        right_side[row] /= matrix[row, row]
    return right_side
