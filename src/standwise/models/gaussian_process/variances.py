"""Estimate the variance of each kernel component, by restricted maximum likelihood (REML).

Each variance has a weak log-normal prior, so one that the plots cannot support shrinks away.

A *stack* is an array of components by units by units: one matrix for each component of the
kernel (see ``kernel``).
"""

import numpy as np
from scipy.linalg import lapack

from standwise.models.frame import Floats, Indices
from standwise.models.gaussian_process.blocks import PlotBlocks, positions_to_split
from standwise.models.gaussian_process.kernel import (
    ALL_COMPONENTS,
    MEAN_VARIANCE,
    KernelInputs,
)
from standwise.models.kriging import whitener
from standwise.models.patches import sample_in_patches

PRIORS = {
    "linear": (0.5, 2.0),
    "terrain": (0.01, 1.5),
    "matern": (0.1, 2.0),
    "short_range": (0.02, 1.5),
    "long_range": (0.01, 1.5),
    "stand": (0.02, 1.5),
    "noise": (0.2, 3.0),
    "covariates": (0.003, 2.5),
    "interaction": (0.002, 2.5),
}
"""The median of each variance, as a share of the attribute's, and the sd of its logarithm."""
MAX_SAMPLE_PLOTS = 400
"""So many plots settle the variances well enough, and the cost grows with the cube of them."""
PATCH_PLOTS = 16
"""The size of each patch of neighbours, when a large survey is sampled."""

# Newton's method on the log variances.
LOG_BOUNDS = (np.log(1e-6), np.log(1e3))
MAX_STEP_LENGTH = 2.0
MAX_STEPS = 30
MIN_GAIN = 0.02
"""The search ends when a step promises less than this gain in the log probability."""


def sample_of_plots(plots: KernelInputs, seed: int) -> Indices:
    """Return the rows of the plots from which variances are estimated.

    A large survey is sampled in patches of neighbours, which can show a short-range pattern.
    """
    if len(PlotBlocks.split(plots)) == 1:
        return np.sort(np.random.default_rng(seed).permutation(len(plots))[:MAX_SAMPLE_PLOTS])
    return sample_in_patches(positions_to_split(plots, plots), MAX_SAMPLE_PLOTS, PATCH_PLOTS, seed)


def fit_variances(
    components: list[str], stack: Floats, values: Floats, start: dict[str, float] | None = None
) -> tuple[dict[str, float], float]:
    """Return the most probable variance of each component, and the deviance at those variances.

    ``stack`` is that of the plots. ``search_variances`` explains the other arguments.
    """
    return search_variances(component_matrices(components, stack), values, PRIORS, start)


def component_matrices(components: list[str], stack: Floats) -> dict[str, Floats]:
    """Return the matrices of some components in a stack, by their names."""
    return {name: stack[ALL_COMPONENTS.index(name)] for name in components}


def search_variances(
    components: dict[str, Floats],
    values: Floats,
    priors: dict[str, tuple[float, float]],
    start: dict[str, float] | None = None,
) -> tuple[dict[str, float], float]:
    """Return the most probable variance of each named matrix, and the deviance at those variances.

    The deviance is -2 log of the likelihood times the prior. ``values`` is the plots' standardised
    attribute. It may have several columns, which then share the variances; the columns' own
    variances must add up to 1. A variance that has no ``start`` begins at its prior's median.

    The search is Newton's method with the average information matrix (Gilmour, Thompson and Cullis
    1995) in place of the Hessian, and with steps halved until they gain.
    """
    prior_median, prior_sd = np.transpose([priors[name] for name in components])
    prior_mean, prior_precision = np.log(prior_median), 1 / prior_sd**2
    values = values.reshape(len(values), -1)
    matrices = np.array(list(components.values()))
    flat = matrices.reshape(len(components), -1)
    diagonals = matrices.diagonal(axis1=1, axis2=2)

    def evaluate(logs: Floats) -> tuple[float, Floats]:
        """Return the deviance at these log variances, and the covariance's whitening matrix."""
        white = whitener((np.exp(logs) @ flat).reshape(matrices.shape[1:]) + MEAN_VARIANCE)
        deviance = np.sum((white @ values) ** 2) - 2 * np.log(white.diagonal()).sum()
        return deviance + prior_precision @ (logs - prior_mean) ** 2, white

    def newton_step(logs: Floats, white: Floats) -> tuple[Floats, Floats]:
        """Return the gradient of the log probability, and the step toward its maximum."""
        variances = np.exp(logs)
        solved = white.T @ (white @ values)
        fitted = variances[:, None, None] * (matrices @ solved)  # each component's part of values
        # The lower triangle of the inverse covariance is enough, as all the matrices are symmetric.
        inverse, _ = lapack.dlauum(white, lower=True)
        traces = variances * (2 * (flat @ inverse.ravel("K")) - diagonals @ inverse.diagonal())
        gradient = ((fitted * solved).sum(axis=(1, 2)) - traces) / 2
        gradient -= prior_precision * (logs - prior_mean)
        whitened = (white @ fitted).reshape(len(components), -1)
        information = whitened @ whitened.T / 2 + np.diag(prior_precision)
        step = np.linalg.solve(information, gradient)
        return gradient, step * (MAX_STEP_LENGTH / max(MAX_STEP_LENGTH, np.abs(step).max()))

    first_guess = dict(zip(components, prior_median, strict=True)) | (start or {})
    logs = np.log([first_guess[name] for name in components])
    deviance, white = evaluate(logs)
    for _ in range(MAX_STEPS):
        gradient, step = newton_step(logs, white)
        has_gained = False
        while not has_gained and gradient @ step > MIN_GAIN:
            trial = np.clip(logs + step, *LOG_BOUNDS)
            trial_deviance, trial_white = evaluate(trial)
            has_gained = trial_deviance < deviance
            step /= 2
        if not has_gained:
            break
        logs, deviance, white = trial, trial_deviance, trial_white
    return dict(zip(components, np.exp(logs).tolist(), strict=True)), float(deviance)
