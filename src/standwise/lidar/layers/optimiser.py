"""Climb a two-component likelihood to its nearest maximum within bounds.

The method is BFGS, projected onto the bounds. Its curvature starts, and after trouble restarts, as
the outer product of the scores (Berndt, Hall, Hall and Hausman), which needs no second
derivatives. ``theta`` is the log odds of the first component, then each component's parameters.

``climb`` takes compiled kernels. ``climb.py_func`` is the same code for kernels written in Python.
"""

from collections.abc import Callable, Sequence
from math import exp, isfinite, log

import numpy as np
from numba import njit
from numba.typed import List
from numpy.typing import NDArray

from standwise.lidar.layers.densities import Array

Kernel = Callable[[Array, Array, Array, Array], None]
HeldKernel = Sequence[Kernel]
"""A list of one: numba takes far longer to accept a bare function than a small fit takes."""

MAX_EVALUATIONS = 400
SMALLEST_STEP = 1e-4
SUFFICIENT_GAIN = 1e-4
"""Armijo's constant: the least share of the promised gain that a step must deliver."""
DECISIVE_LEAD = 37.0
"""Beyond this gap in log density, the lesser component is lost in rounding."""


@njit(cache=True)
def hold(kernel: Kernel) -> HeldKernel:
    return List([kernel])


@njit(cache=True)
def apply_kernel(kernel: HeldKernel, theta: Array, x: Array, log_x: Array, out: Array) -> None:
    kernel[0](theta, x, log_x, out)


@njit(cache=True, error_model="numpy")
def _mix(log_odds: float, first: Array, second: Array, share: Array, scores: Array) -> float:
    """The mean log likelihood of the mixture. Fills in each height's scores."""
    weight = 1 / (1 + exp(-log_odds))
    total = log(1 - weight)
    for i in range(len(share)):
        lead = first[0, i] + log_odds - second[0, i]
        ratio = both = 0.0
        if not abs(lead) > DECISIVE_LEAD:
            ratio = exp(-abs(lead))
            both = log(1 + ratio)
        if lead > 0:
            total += share[i] * (first[0, i] + log_odds + both)
            scores[0, i] = 1 / (1 + ratio)
        else:
            total += share[i] * (second[0, i] + both)
            scores[0, i] = ratio / (1 + ratio)
    for j in range(1, len(first)):
        for i in range(len(share)):
            scores[j, i] = scores[0, i] * first[j, i]
    for j in range(1, len(second)):
        for i in range(len(share)):
            scores[len(first) - 1 + j, i] = (1 - scores[0, i]) * second[j, i]
    for i in range(len(share)):
        scores[0, i] -= weight
    return total


@njit(cache=True, error_model="numpy", fastmath={"reassoc"})  # lets the sums be vectorised
def _update(
    scores: Array, share: Array, moved: Array, restart: bool, gradient: Array, curvature: Array
) -> None:
    """Replace the gradient, and bring the curvature up to date after a move."""
    size = len(gradient)
    change, pushed = np.empty(size), np.empty(size)
    observed = expected = 0.0
    for j in range(size):
        slope = push = 0.0
        for i in range(len(share)):
            slope += share[i] * scores[j, i]
        for k in range(size):
            push += curvature[j, k] * moved[k]
        change[j], pushed[j] = gradient[j] - slope, push
        gradient[j] = slope
        observed += change[j] * moved[j]
        expected += push * moved[j]
    for j in range(size):
        for k in range(j + 1):
            value = curvature[j, k]
            if restart:
                value = 0.0
                for i in range(len(share)):
                    value += share[i] * scores[j, i] * scores[k, i]
            elif observed > 1e-3 * expected > 0:
                value += change[j] * change[k] / observed - pushed[j] * pushed[k] / expected
            curvature[j, k] = curvature[k, j] = value


@njit(cache=True, error_model="numpy")
def _direct(theta: Array, limits: Array, gradient: Array, curvature: Array, step: Array) -> float:
    """Fill in the Newton step of the parameters that no bound holds; return its promised gain."""
    size = len(theta)
    system = np.empty((size, size + 1))
    for j in range(size):
        for k in range(size):
            system[j, k] = curvature[j, k]
        system[j, j] += 1e-7 * (curvature[j, j] + 1e-3)
        system[j, size] = gradient[j]
        if theta[j] <= limits[1, j] if gradient[j] < 0 else theta[j] >= limits[2, j]:
            system[j, j] = 1e30
    for j in range(size):
        for row in range(size):
            if row != j:
                factor = system[row, j] / system[j, j]
                for k in range(j, size + 1):
                    system[row, k] -= factor * system[j, k]
    gain, longest = 0.0, 1.0
    for j in range(size):
        step[j] = system[j, size] / system[j, j]
        gain += 0.5 * step[j] * gradient[j]
        longest = max(longest, abs(step[j]) / limits[3, j])
    for j in range(size):
        step[j] /= longest
    return gain


@njit(cache=True, error_model="numpy")
def climb(
    first: HeldKernel,
    second: HeldKernel,
    split: int,
    points: Array,
    limits: Array,
    tolerance: float,
    thetas: Array,
    likelihoods: Array,
    converged: NDArray[np.bool_],
) -> None:
    """Move each row of ``thetas`` to its maximum, and fill in its mean log likelihood there.

    ``points`` has rows of heights, their logs, and shares that sum to one. The second component's
    parameters begin at ``split``. Rows 1 to 3 of ``limits`` are each parameter's bounds and longest
    step. A climb has converged when a Newton step promises less than ``tolerance``.
    """
    size, x, log_x, share = thetas.shape[1], points[0], points[1], points[2]
    lower, upper = np.empty((split, len(x))), np.empty((size - split + 1, len(x)))
    scores, curvature = np.empty((size, len(x))), np.empty((size, size))
    trial, moved, step, gradient = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    for start in range(len(thetas)):
        theta, best, length, age = thetas[start], -np.inf, 0.0, 0
        for j in range(size):
            step[j] = gradient[j] = 0.0
        for _ in range(MAX_EVALUATIONS):
            promised = 0.0
            for j in range(size):
                trial[j] = min(max(theta[j] + length * step[j], limits[1, j]), limits[2, j])
                moved[j] = trial[j] - theta[j]
                promised += moved[j] * gradient[j]
            first[0](trial[1:split], x, log_x, lower)
            second[0](trial[split:], x, log_x, upper)
            value = _mix(trial[0], lower, upper, share, scores)
            if length > 0 and not value > best + SUFFICIENT_GAIN * max(promised, 0.0):
                length *= 0.3
                if length < SMALLEST_STEP:
                    if age == 1:
                        break
                    length = 0.0
                continue
            if not isfinite(value):
                break
            age = 1 if length == 0 else age + 1
            best = value
            for j in range(size):
                theta[j] = trial[j]
            _update(scores, share, moved, age <= 2, gradient, curvature)
            gain = _direct(theta, limits, gradient, curvature, step)
            if gain < tolerance and age > 2:
                _update(scores, share, moved, age > 2, gradient, curvature)
                gain, age = _direct(theta, limits, gradient, curvature, step), 1
            if gain < tolerance:
                converged[start] = True
                break
            length = 1.0
        likelihoods[start] = best
