"""Maximise the likelihood of a two-component mixture, within bounds on its parameters.

The method is BFGS, a quasi-Newton method, with a backtracking line search and with each step
projected onto the bounds. The *curvature* approximates minus the Hessian of the log likelihood. It
starts as the outer product of the scores (Berndt, Hall, Hall and Hausman, or BHHH), which needs no
second derivatives, and is reset to that when a line search fails. A *score* is the derivative of
one height's log likelihood by one parameter.

The arrays are laid out as follows.

- ``theta`` holds the log odds of the first component's weight, and then each component's parameters
  in the form that ``densities`` describes.
- ``points`` has shape (3, heights). Its rows are the heights, their logarithms, and each height's
  share of the returns. The shares sum to one.
- ``limits`` has shape (4, parameters). Its rows are the starting values, the lower bounds, the
  upper bounds and the longest steps allowed.

``maximise_likelihood`` takes compiled kernels. Its attribute ``py_func`` is the same code
uncompiled, for kernels that are written in Python.
"""

from collections.abc import Callable, Sequence
from math import exp, isfinite, log

import numpy as np
from numba import njit
from numba.typed import List
from numpy.typing import NDArray

from standwise.lidar.layers.densities import Array

Kernel = Callable[[Array, Array, Array, Array], None]
WrappedKernel = Sequence[Kernel]
"""A list that holds one kernel. Passing numba a bare function takes longer than a small fit."""

# The rows of ``points``, and the rows of ``limits``.
HEIGHT, LOG_HEIGHT, SHARE = range(3)
START, LOWER_BOUND, UPPER_BOUND, MAX_STEP = range(4)

BACKTRACKING_FACTOR = 0.3
"""A step that gains too little is shortened by this factor."""
MAX_EVALUATIONS = 400
MIN_STEP_LENGTH = 1e-4
"""A line search fails when it has shortened the step to less than this share of its length."""
SUFFICIENT_GAIN = 1e-4
"""Armijo's constant: the least share of the predicted gain that a step must deliver."""
MAX_LOG_DENSITY_GAP = 37.0
"""Beyond this gap in log density, the lesser component is lost in rounding."""

MIN_CURVATURE_RATIO = 1e-3
"""A BFGS update needs an observed curvature of at least this share of the expected one."""

RIDGE, RIDGE_FLOOR = 1e-7, 1e-3
"""Each diagonal term grows by ``RIDGE`` times itself plus the floor, to keep the system
solvable."""


@njit(cache=True)
def wrap_kernel(kernel: Kernel) -> WrappedKernel:
    """Put a compiled kernel into a typed list, which numba accepts quickly as an argument."""
    return List([kernel])


@njit(cache=True)
def apply_kernel(kernel: WrappedKernel, theta: Array, x: Array, log_x: Array, out: Array) -> None:
    """Call a wrapped kernel, which fills ``out`` with log densities and their derivatives."""
    kernel[0](theta, x, log_x, out)


@njit(cache=True, error_model="numpy")
def _mixture_log_likelihood(
    log_odds: float, first: Array, second: Array, share: Array, scores: Array
) -> float:
    """Return the mixture's mean log likelihood, and fill ``scores`` (parameters by heights).

    ``first`` and ``second`` are the outputs of the two components' kernels.
    """
    weight = 1 / (1 + exp(-log_odds))
    total = log(1 - weight)
    # Until the last loop, scores[0] holds the probability that each height belongs to the first
    # component. The larger density is factored out of the sum, so that nothing overflows.
    for i in range(len(share)):
        log_ratio = first[0, i] + log_odds - second[0, i]
        ratio = log_sum_term = 0.0
        # Written with "not", so that a NaN passes and spoils the total.
        if not abs(log_ratio) > MAX_LOG_DENSITY_GAP:
            ratio = exp(-abs(log_ratio))
            log_sum_term = log(1 + ratio)
        if log_ratio > 0:
            total += share[i] * (first[0, i] + log_odds + log_sum_term)
            scores[0, i] = 1 / (1 + ratio)
        else:
            total += share[i] * (second[0, i] + log_sum_term)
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
def _update_gradient_and_curvature(
    scores: Array, share: Array, move: Array, restart: bool, gradient: Array, curvature: Array
) -> None:
    """Overwrite ``gradient`` and ``curvature`` after the parameters have changed by ``move``.

    The curvature gets a BFGS update or, with ``restart``, becomes the outer product of the scores.
    The update is skipped if the curvature observed along the move is not clearly positive.
    """
    size = len(gradient)
    gradient_change, expected_change = np.empty(size), np.empty(size)
    observed = expected = 0.0
    for j in range(size):
        slope = expected_fall = 0.0
        for i in range(len(share)):
            slope += share[i] * scores[j, i]
        for k in range(size):
            expected_fall += curvature[j, k] * move[k]
        gradient_change[j], expected_change[j] = gradient[j] - slope, expected_fall
        gradient[j] = slope
        observed += gradient_change[j] * move[j]
        expected += expected_fall * move[j]
    for j in range(size):
        for k in range(j + 1):
            value = curvature[j, k]
            if restart:
                value = 0.0
                for i in range(len(share)):
                    value += share[i] * scores[j, i] * scores[k, i]
            elif observed > MIN_CURVATURE_RATIO * expected > 0:
                value += (
                    gradient_change[j] * gradient_change[k] / observed
                    - expected_change[j] * expected_change[k] / expected
                )
            curvature[j, k] = curvature[k, j] = value


@njit(cache=True, error_model="numpy")
def _newton_step(
    theta: Array, limits: Array, gradient: Array, curvature: Array, step: Array
) -> float:
    """Fill ``step`` with the Newton step, and return the gain in log likelihood that it predicts.

    A parameter that is pressing against its bound does not move. The whole step is shortened if any
    parameter would move further than its limit allows.
    """
    size = len(theta)
    system = np.empty((size, size + 1))
    for j in range(size):
        for k in range(size):
            system[j, k] = curvature[j, k]
        system[j, j] += RIDGE * (curvature[j, j] + RIDGE_FLOOR)
        system[j, size] = gradient[j]
        if gradient[j] < 0:
            is_at_bound = theta[j] <= limits[LOWER_BOUND, j]
        else:
            is_at_bound = theta[j] >= limits[UPPER_BOUND, j]
        if is_at_bound:
            system[j, j] = 1e30  # so great a curvature makes this parameter's step vanish
    # Solve curvature @ step = gradient by Gauss-Jordan elimination.
    for j in range(size):
        for row in range(size):
            if row != j:
                factor = system[row, j] / system[j, j]
                for k in range(j, size + 1):
                    system[row, k] -= factor * system[j, k]
    gain, excess_length = 0.0, 1.0
    for j in range(size):
        step[j] = system[j, size] / system[j, j]
        gain += 0.5 * step[j] * gradient[j]
        excess_length = max(excess_length, abs(step[j]) / limits[MAX_STEP, j])
    for j in range(size):
        step[j] /= excess_length
    return gain


@njit(cache=True, error_model="numpy")
def maximise_likelihood(
    first: WrappedKernel,
    second: WrappedKernel,
    split: int,
    points: Array,
    limits: Array,
    tolerance: float,
    thetas: Array,
    likelihoods: Array,
    converged: NDArray[np.bool_],
) -> None:
    """Move each row of ``thetas``, in place, to the nearest maximum of the likelihood.

    ``first`` and ``second`` are the components' kernels, and the second component's parameters
    begin at ``theta[split]``. For each row, ``likelihoods`` receives the mean log likelihood
    reached, and ``converged`` whether a further Newton step would gain less than ``tolerance``.

    ``points_since_restart`` counts the values of ``theta`` that have been accepted since the
    curvature was last restarted, including the one at which it was.
    """
    size = thetas.shape[1]
    x, log_x, share = points[HEIGHT], points[LOG_HEIGHT], points[SHARE]
    first_out, second_out = np.empty((split, len(x))), np.empty((size - split + 1, len(x)))
    scores, curvature = np.empty((size, len(x))), np.empty((size, size))
    trial, move, step, gradient = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    for start in range(len(thetas)):
        theta, best = thetas[start], -np.inf
        # A step length of zero evaluates theta itself, and restarts the curvature there.
        step_length, points_since_restart = 0.0, 0
        for j in range(size):
            step[j] = gradient[j] = 0.0
        for _ in range(MAX_EVALUATIONS):
            # Take a trial step, projected onto the bounds.
            predicted_gain = 0.0
            for j in range(size):
                unbounded = theta[j] + step_length * step[j]
                trial[j] = min(max(unbounded, limits[LOWER_BOUND, j]), limits[UPPER_BOUND, j])
                move[j] = trial[j] - theta[j]
                predicted_gain += move[j] * gradient[j]
            # Each wrapped kernel is a list of one function. trial[0] is the log odds.
            first[0](trial[1:split], x, log_x, first_out)
            second[0](trial[split:], x, log_x, second_out)
            value = _mixture_log_likelihood(trial[0], first_out, second_out, share, scores)

            # Backtrack if the step gained too little. If no step length works, restart the
            # curvature, or give up if it has only just been restarted.
            if step_length > 0 and not value > best + SUFFICIENT_GAIN * max(predicted_gain, 0.0):
                step_length *= BACKTRACKING_FACTOR
                if step_length < MIN_STEP_LENGTH:
                    if points_since_restart == 1:
                        break
                    step_length = 0.0
                continue
            if not isfinite(value):
                break

            # Accept the trial, and find the next step. BFGS updates begin at the third point.
            points_since_restart = 1 if step_length == 0 else points_since_restart + 1
            best = value
            for j in range(size):
                theta[j] = trial[j]
            restart = points_since_restart <= 2
            _update_gradient_and_curvature(scores, share, move, restart, gradient, curvature)
            gain = _newton_step(theta, limits, gradient, curvature, step)
            if gain < tolerance and not restart:
                # Old BFGS updates can feign convergence, so confirm it with a fresh curvature.
                # (A literal True would make numba compile the update a second time.)
                restart, points_since_restart = not restart, 1
                _update_gradient_and_curvature(scores, share, move, restart, gradient, curvature)
                gain = _newton_step(theta, limits, gradient, curvature, step)
            if gain < tolerance:
                converged[start] = True
                break
            step_length = 1.0
        likelihoods[start] = best
