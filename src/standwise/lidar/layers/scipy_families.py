"""Any continuous distribution of ``scipy.stats`` as a family, for plots.

Its location and scale are free, and are set through its median and its interquartile range. So it
has a centre and a spread in metres like a compiled family, and shares their starts and bounds.
"""

import itertools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial

import numpy as np
from scipy import stats

from standwise.errors import InputError
from standwise.lidar.layers.densities import Array
from standwise.lidar.layers.families import MIN_SPREAD_M, Family, Shape

QUARTILES = np.array([0.25, 0.5, 0.75])
NORMAL_IQR = 1.349
NUDGE = 1e-6
LARGEST_SHAPE = 200.0
TRIAL_SHAPES = (4.0, 1.5, 0.6, 0.2, -0.3, 12.0, -4.0)
MOST_TRIALS = 50
EDGE_M = 0.03
"""In the search, a density fades over this distance from an edge of its support. A sheer edge
would stop a climb at the first height that it met."""
LOG_PEAK = -np.log(MIN_SPREAD_M)
"""Some densities are infinite at a point. Capped, they gain nothing by putting it on a height."""
LOG_OUTSIDE = -1e4
"""Stands for the log of zero outside a distribution's support, and keeps sums finite."""


@cache
def scipy_family(name: str) -> Family | None:
    """The family of that name, or None if SciPy has no such continuous distribution."""
    distribution = getattr(stats, name, None)
    if not isinstance(distribution, stats.rv_continuous):
        return None
    # Shapes are searched as their inverse sinh, which is like a log but passes through zero.
    limit = float(np.arcsinh(LARGEST_SHAPE))
    shapes = [Shape(np.arcsinh(value), -limit, limit) for value in _bell_shapes(distribution)]
    return Family(
        name=f"scipy.{name}",
        gamlss=None,
        kernel=partial(_kernel, distribution),
        conventional=partial(_conventional, distribution),
        shapes=tuple(shapes),
        exact=partial(_exact, distribution),
    )


@contextmanager
def _quiet() -> Iterator[None]:
    """A search tries impossible shapes, and learns so from NaN."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


def _bell_shapes(distribution: stats.rv_continuous) -> Array:
    """Of a few trial shapes, the valid ones that best fit a normal sample."""
    if not distribution.numargs:
        return np.empty(0)
    trials = np.array(list(itertools.product(TRIAL_SHAPES, repeat=distribution.numargs)))
    with _quiet():
        trials = trials[~np.isnan(distribution.support(*trials.T)[0] + trials[:, 0])]
        trials = trials[:: len(trials) // MOST_TRIALS + 1]
        thetas = np.column_stack([np.zeros((len(trials), 2)), np.arcsinh(trials)])
        sample = stats.norm.ppf(np.linspace(0.005, 0.995, 25))
        fit = np.array([_log_densities(distribution, row, sample).sum() for row in thetas[:, None]])
    if not np.isfinite(fit).any():
        raise InputError(
            f"No starting shapes were found for scipy.stats.{distribution.name}, so it cannot "
            "describe a canopy layer. Choose another family."
        )
    return trials[np.nanargmax(fit)]


def _conventional(
    distribution: stats.rv_continuous, median: Array, spread: Array, *searched: Array
) -> tuple[Array, ...]:
    shapes = [np.sinh(shape) for shape in searched]
    with _quiet():
        levels = QUARTILES.reshape(-1, *[1] * np.ndim(median))
        low, middle, high = distribution.ppf(levels, *shapes)
        scale = spread * NORMAL_IQR / (high - low)
        return median - scale * middle, scale, *shapes


def _log_densities(
    distribution: stats.rv_continuous, thetas: Array, x: Array, faded: bool = True
) -> Array:
    """A row for each row of parameters, in one call, because a call costs more than its values."""
    centre, log_spread, *searched = thetas.T[:, :, None]
    try:
        location, scale, *shapes = _conventional(
            distribution, centre, np.exp(log_spread), *searched
        )
        values = distribution.logpdf(x, *shapes, location, scale)
        if faded:
            low, high = distribution.support(*shapes, location, scale)
            values += np.log(np.tanh(np.maximum(np.minimum(x - low, high - x), 0) / EDGE_M))
        return np.clip(values, LOG_OUTSIDE, LOG_PEAK)
    except (ArithmeticError, RuntimeError, ValueError):
        # SciPy's numerical quantiles raise, instead of returning NaN, at extreme shapes.
        return np.full((len(thetas), len(x)), np.nan)


def _exact(distribution: stats.rv_continuous, theta: Array, x: Array) -> Array:
    with _quiet():
        return _log_densities(distribution, theta[None], x, faded=False)[0]


def _kernel(
    distribution: stats.rv_continuous, theta: Array, x: Array, log_x: Array, out: Array
) -> None:
    with _quiet():
        nudged = theta + NUDGE * np.eye(len(theta) + 1, len(theta), k=-1)
        values = _log_densities(distribution, nudged, x)
        is_inside = (values[1:] > LOG_OUTSIDE) & (values[0] > LOG_OUTSIDE)
        out[0], out[1:] = values[0], np.where(is_inside, (values[1:] - values[0]) / NUDGE, 0)
