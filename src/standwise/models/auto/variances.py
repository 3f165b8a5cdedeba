"""How much variance each term carries: restricted maximum likelihood, with a weak prior."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaincinv

from standwise.models.auto.districts import Districts
from standwise.models.auto.terms import ALL_TERMS, MEAN_VARIANCE, Places, covariance
from standwise.models.frame import Floats
from standwise.models.kriging import whitener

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
LOG_BOUNDS = (np.log(1e-6), np.log(1e3))
MOST_PLOTS = 400
PATCH_PLOTS = 16
LONGEST_STEP = 2.0
MOST_STEPS = 30
CLOSE_ENOUGH = 0.02
SPLIT_PRIOR = {"short_range": 1.0, "long_range": 0.5, "stand": 1.25, "noise": 3.0}
"""Dirichlet's parameters for how the variance that the predictors leave is split."""
SPLITS = 61
LATTICE = (1, 11, 25, 37)
"""The steps of a lattice of that many points, which fills the unit cube more evenly than chance."""


def sample_of_plots(plots: Places, seed: int) -> NDArray[np.intp]:
    """A few hundred plots settle the variances, and the cost grows with the cube of their count.

    Of a large survey they are drawn in patches, or hardly any would be neighbours.
    """
    random = np.random.default_rng(seed)
    if len(Districts.of(plots)) == 1:
        return np.sort(random.permutation(len(plots))[:MOST_PLOTS])
    patches = Districts.of(plots, PATCH_PLOTS).rows
    return np.sort(
        np.concatenate([patches[it] for it in random.permutation(len(patches))])[:MOST_PLOTS]
    )


def _curvature(names: list[str], whitened: Floats) -> Floats:
    """The information on the log variances, from each term's whitened part of the plots' values.

    It is the average information (Gilmour, Thompson and Cullis 1995), plus the prior's.
    """
    return whitened @ whitened.T / 2 + np.diag([PRIORS[name][1] ** -2 for name in names])


def fit_variances(
    names: list[str], stack: Floats, values: Floats, start: dict[str, float] | None = None
) -> tuple[dict[str, float], float]:
    """The most probable variances for standardised values, and -2 log of their probability.

    Several columns of values share the variances, and their own must add up to 1.
    """
    median, sd = np.transpose([PRIORS[name] for name in names])
    centre, precision = np.log(median), 1 / sd**2
    values = values.reshape(len(values), -1)
    likenesses = stack[[ALL_TERMS.index(name) for name in names]]
    flat = likenesses.reshape(len(names), -1)

    def evaluate(logs: Floats) -> tuple[float, Floats]:
        white = whitener((np.exp(logs) @ flat).reshape(likenesses.shape[1:]) + MEAN_VARIANCE)
        deviance = np.sum((white @ values) ** 2) - 2 * np.log(white.diagonal()).sum()
        return deviance + precision @ (logs - centre) ** 2, white

    logs = centre if start is None else np.log([start[name] for name in names])
    score, white = evaluate(logs)
    for _ in range(MOST_STEPS):
        variances = np.exp(logs)
        solved = white.T @ (white @ values)
        fitted = variances[:, None, None] * (likenesses @ solved)
        traces = variances * (flat @ (white.T @ white).ravel())
        slope = ((fitted * solved).sum(axis=(1, 2)) - traces) / 2 - precision * (logs - centre)
        whitened = (white @ fitted).reshape(len(names), -1)
        step = np.linalg.solve(_curvature(names, whitened), slope)
        step *= LONGEST_STEP / max(LONGEST_STEP, np.abs(step).max())
        while slope @ step > CLOSE_ENOUGH:
            trial = np.clip(logs + step, *LOG_BOUNDS)
            trial_score, trial_white = evaluate(trial)
            if trial_score < score:
                logs, score, white = trial, trial_score, trial_white
                break
            step /= 2
        else:
            break
    return dict(zip(names, np.exp(logs).tolist(), strict=True)), float(score)


def averaged_variances(
    variances: dict[str, float], stack: Floats, values: Floats
) -> dict[str, float]:
    """The mean of the variances over the plausible splits of what the predictors leave.

    Plots can seldom tell noise, which averages out over a stand, from a pattern that does not. The
    most probable split then makes some inventories far too sure. Here splits from the prior are
    weighted by their likelihood, each at its own best overall level.
    """
    names = [name for name in SPLIT_PRIOR if name in variances]
    points = (np.outer(np.arange(SPLITS), LATTICE[: len(names)]) + SPLITS // 2 + 0.5) / SPLITS % 1
    splits = gammaincinv([SPLIT_PRIOR[name] for name in names], points)
    splits *= sum(variances[name] for name in names) / splits.sum(axis=1, keepdims=True)
    trials, scores, freedom = [], [], len(values) - 1
    for split in splits:
        trial = variances | dict(zip(names, split, strict=True))
        white = whitener(covariance(trial, stack))
        level = np.sum((white @ values) ** 2) / freedom
        trials.append(level * np.array(list(trial.values())))
        scores.append(np.log(white.diagonal()).sum() - freedom / 2 * np.log(level))
    mean = np.average(trials, axis=0, weights=np.exp(scores - np.max(scores)))
    return dict(zip(variances, mean.tolist(), strict=True))
