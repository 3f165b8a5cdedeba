"""Adapt any continuous distribution of ``scipy.stats`` to serve as a canopy layer's family.

The distribution's location and scale are set through its median and its interquartile range. It
therefore has a centre and a spread in metres, like a compiled family, and shares the compiled
families' starting values and bounds. These fits are slow, and so are offered for plots only.

``theta`` holds the centre, the log of the spread, and the inverse sinh of each of SciPy's shapes. A
distribution's *support* is the range of heights in which its density is above zero.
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
"""The interquartile range of a normal distribution, in standard deviations."""
DIFFERENCE_STEP = 1e-6
"""The change of a parameter from which a derivative is estimated."""
MAX_SHAPE = 200.0
TRIAL_SHAPES = (4.0, 1.5, 0.6, 0.2, -0.3, 12.0, -4.0)
MAX_TRIALS = 50
"""The starting shapes are the best of at most this many combinations of ``TRIAL_SHAPES``."""
EDGE_M = 0.03
"""During the search, a density fades to zero over this distance from an edge of its support. A
sheer edge would stop the optimiser at the first height that the edge met."""
MAX_LOG_DENSITY = -np.log(MIN_SPREAD_M)
"""Some densities are infinite at a point. The cap stops a fit from gaining by putting that point on
an observed height."""
LOG_OUTSIDE = -1e4
"""This stands for the log of zero outside a distribution's support, and keeps sums finite."""


@cache
def scipy_family(name: str) -> Family | None:
    """Return the family of this name, or None if SciPy has no such continuous distribution."""
    distribution = getattr(stats, name, None)
    if not isinstance(distribution, stats.rv_continuous):
        return None
    # Shapes are searched as their inverse sinh, which is like a log but passes through zero.
    limit = float(np.arcsinh(MAX_SHAPE))
    shapes = [Shape(np.arcsinh(value), -limit, limit) for value in _starting_shapes(distribution)]
    return Family(
        name=f"scipy.{name}",
        gamlss=None,
        kernel=partial(_kernel, distribution),
        to_usual_parameters=partial(_usual_parameters, distribution),
        shapes=tuple(shapes),
        exact_log_density=partial(_exact_log_density, distribution),
    )


@contextmanager
def _suppress_warnings() -> Iterator[None]:
    """Silence the warnings about impossible shapes, which the search tries and rejects as NaN."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


def _starting_shapes(distribution: stats.rv_continuous) -> Array:
    """Return the valid combination of trial shapes that best fits a normal sample."""
    if not distribution.numargs:
        return np.empty(0)
    trials = np.array(list(itertools.product(TRIAL_SHAPES, repeat=distribution.numargs)))
    with _suppress_warnings():
        # SciPy gives a support of NaN for invalid shapes. The sum has a value for every trial,
        # even if the support is a single number.
        lower_edge, _ = distribution.support(*trials.T)
        trials = trials[~np.isnan(lower_edge + trials[:, 0])]
        trials = trials[:: len(trials) // MAX_TRIALS + 1]
        # Score each trial at a centre of 0 and a spread of 1, on 25 standard normal quantiles.
        thetas = np.column_stack([np.zeros((len(trials), 2)), np.arcsinh(trials)])
        sample = stats.norm.ppf(np.linspace(0.005, 0.995, 25))
        log_likelihoods = np.array(
            [_log_densities(distribution, row, sample).sum() for row in thetas[:, None]]
        )
    if not np.isfinite(log_likelihoods).any():
        raise InputError(
            f"No starting shapes were found for scipy.stats.{distribution.name}, so it cannot "
            "describe a canopy layer. Choose another family."
        )
    return trials[np.nanargmax(log_likelihoods)]


def _usual_parameters(
    distribution: stats.rv_continuous, median: Array, spread: Array, *arcsinh_shapes: Array
) -> tuple[Array, ...]:
    """Return SciPy's location, scale and shapes for a median, a spread and searched shapes."""
    shapes = [np.sinh(shape) for shape in arcsinh_shapes]
    with _suppress_warnings():
        # The quartiles get an axis of their own, in front of any axes of the parameters.
        levels = QUARTILES.reshape(-1, *[1] * np.ndim(median))
        low, middle, high = distribution.ppf(levels, *shapes)
        scale = spread * NORMAL_IQR / (high - low)
        return median - scale * middle, scale, *shapes


def _log_densities(
    distribution: stats.rv_continuous, thetas: Array, x: Array, fade_edges: bool = True
) -> Array:
    """Return the log density for each row of ``thetas`` (rows) at each height ``x`` (columns).

    All rows go to SciPy at once, because the overhead of a call exceeds the cost of its values.
    """
    centre, log_spread, *arcsinh_shapes = thetas.T[:, :, None]
    try:
        location, scale, *shapes = _usual_parameters(
            distribution, centre, np.exp(log_spread), *arcsinh_shapes
        )
        values = distribution.logpdf(x, *shapes, location, scale)
        if fade_edges:
            low, high = distribution.support(*shapes, location, scale)
            distance_inside = np.maximum(np.minimum(x - low, high - x), 0)
            values += np.log(np.tanh(distance_inside / EDGE_M))
        return np.clip(values, LOG_OUTSIDE, MAX_LOG_DENSITY)
    except (ArithmeticError, RuntimeError, ValueError):
        # SciPy's numerical quantiles raise, instead of returning NaN, at extreme shapes.
        return np.full((len(thetas), len(x)), np.nan)


def _exact_log_density(distribution: stats.rv_continuous, theta: Array, x: Array) -> Array:
    """Return the log density without the fading at the edges of the support."""
    with _suppress_warnings():
        return _log_densities(distribution, theta[None], x, fade_edges=False)[0]


def _kernel(
    distribution: stats.rv_continuous, theta: Array, x: Array, log_x: Array, out: Array
) -> None:
    """Fill ``out`` as a compiled kernel does, with derivatives by forward differences."""
    with _suppress_warnings():
        # The first row is theta itself, and each later row shifts one parameter.
        shifted_thetas = theta + DIFFERENCE_STEP * np.eye(len(theta) + 1, len(theta), k=-1)
        values = _log_densities(distribution, shifted_thetas, x)
        is_inside = (values[1:] > LOG_OUTSIDE) & (values[0] > LOG_OUTSIDE)
        out[0] = values[0]
        out[1:] = np.where(is_inside, (values[1:] - values[0]) / DIFFERENCE_STEP, 0)
