"""Estimate the covariance parameters of a spatial linear model, by REML or maximum likelihood.

Both minimise the *deviance*, which is minus twice the log likelihood. The search separates three
things:

- The *shape* of the correlations: the range, the smoothness, and how the correlated variance is
  split between space and stands. It is held as ``Parameters`` with no nugget and a sill of one.
- The *nugget share*: the part of the total variance that is independent from plot to plot. Many
  shares can be tried cheaply for one shape.
- The total variance, whose best value follows from the other two in closed form.

The deviance often has several local minima in the range. So a grid of shapes is tried first, and
each promising local minimum is then refined.

For example, a shape with a partial sill of 2/3 and a stand variance of 1/3, at a nugget share of
0.25 and a total variance of 8, gives a nugget of 2, a partial sill of 4 and a stand variance of
2. ``covariance`` defines these terms.
"""

from dataclasses import dataclass, replace
from functools import cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from standwise.errors import InputError
from standwise.execution import one_blas_thread
from standwise.models.frame import Floats
from standwise.models.limits import MAX_SPATIAL_PLOTS
from standwise.models.patches import sample_in_patches
from standwise.models.spatial.covariance import COVARIANCES, Parameters, Sites
from standwise.models.spatial.likelihood import MIN_NUGGET_SHARE, DevianceTerms, Likelihood

SMOOTHNESS_BOUNDS = (0.2, 5.0)
"""The limits within which the Matérn smoothness is estimated."""

GRID_SMOOTHNESSES = (0.25, 0.5, 1.5, 4.0)
GRID_STAND_SHARES = (0.0, 1 / 3, 2 / 3)
"""The shares of the correlated variance that are tried for the stand effect."""
GRID_NUGGET_LOGITS = np.array([-18.4, -14, -11, -9, -7, *np.arange(-5.5, 4), 5, 8, 18.4])
"""The logits of the nugget shares that are tried first, from 1e-8 to almost 1."""
MAX_DEVIANCE_GAP = 2.0
"""How far above the grid's lowest deviance a local minimum may lie and still be refined."""
MAX_STARTS = 3
"""The number of local minima that are refined at most."""
MAX_GRID_PLOTS = 1500
"""With more plots, the grid is searched on a sample of this many, and refined on all."""
PATCH_PLOTS = 20
"""That sample is drawn in patches of at most this many neighbours."""
CLOSE_NEIGHBOUR_QUANTILE = 0.05
"""The plots' *spacing* is this quantile of the distances to their nearest neighbours."""
LOG_TOLERANCE = 3e-3
"""The range and the smoothness are refined to about this share of their values."""
FIRST_LOG_STEP = 0.4
"""The optimiser's first step in their logarithms, which is a little less than the grid's."""
SHARES_PER_REFINEMENT = 9
"""The number of nugget shares in each finer grid."""


@dataclass(frozen=True)
class FixedParameters:
    """The covariance parameters that the user has given. Those that are None are estimated."""

    partial_sill: float | None = None
    nugget: float | None = None
    range: float | None = None
    smoothness: float | None = None


@dataclass(frozen=True)
class Optimum:
    """The best parameters that a search has found, with their deviance."""

    parameters: Parameters
    deviance: float
    """Minus twice the log likelihood, restricted or not."""


_deviance = attrgetter("deviance")


def check_plot_count(plot_count: int) -> None:
    """Raise an error if there are more plots than a spatial covariance can be fitted to."""
    if plot_count > MAX_SPATIAL_PLOTS:
        raise InputError(
            f"The spatial model was given {plot_count:,} plots, and takes at most "
            f"{MAX_SPATIAL_PLOTS:,}: its memory grows with the square of their number and its time "
            "with the cube. Fit regions separately, or choose a model with no spatial covariance."
        )


@one_blas_thread()
def estimate_parameters(
    sites: Sites,
    response: Floats,
    covariance: str,
    fixed: FixedParameters | None = None,
    restricted: bool = True,
    stand_effect: bool = False,
) -> Optimum:
    """Return the likeliest parameters that the search finds, given those that are fixed.

    ``covariance`` is a key of ``COVARIANCES``. The likelihood is REML's if ``restricted``, and
    ``stand_effect`` lets the plots of one stand share a random effect. That effect's share of the
    correlated variance is not refined: it is one of ``GRID_STAND_SHARES``, or all of it.
    """
    fixed = fixed or FixedParameters()
    if covariance == "none" or fixed.partial_sill == 0:
        likelihood = Likelihood(sites, response, restricted)
        shape = Parameters(covariance, partial_sill=0.0, nugget=0.0, range=fixed.range or np.inf)
        return _fit_variances(likelihood, shape, replace(fixed, partial_sill=0.0))
    check_plot_count(len(sites))
    if fixed.nugget == 0:
        sites, response = _merge_coincident_sites(sites, response)
    likelihood = Likelihood(sites, response, restricted)

    # Lay out the grid: each of these shapes is tried at each of the ranges.
    if fixed.range:
        ranges = np.array([fixed.range])
    else:
        ranges = _grid_of_ranges(likelihood.distances, covariance)
    is_smoothness_free = covariance == "matern" and fixed.smoothness is None
    smoothnesses = GRID_SMOOTHNESSES if is_smoothness_free else [fixed.smoothness or 1.5]
    stand_shares = GRID_STAND_SHARES if stand_effect else [0.0]
    shapes = [
        Parameters(
            covariance,
            partial_sill=1 - stand_share,
            nugget=0.0,
            range=ranges[0],
            smoothness=smoothness,
            stand_variance=stand_share,
        )
        for smoothness in smoothnesses
        for stand_share in stand_shares
    ]

    # Find its local minima. Those of a sample may lie a few steps from those of all the plots.
    if len(sites) > MAX_GRID_PLOTS:
        rows = sample_in_patches(sites.xy, MAX_GRID_PLOTS, PATCH_PLOTS, seed=0)
        sample_likelihood = Likelihood(sites.take(rows), response[rows], restricted)
        sample_minima = _local_minima(sample_likelihood, shapes, ranges, fixed)
        minima = [_walk_downhill(likelihood, shape, ranges, fixed) for shape in sample_minima]
        starts = list(dict.fromkeys(minima))  # two walks may end at the same shape
    else:
        starts = _local_minima(likelihood, shapes, ranges, fixed)

    optima = [_refine(likelihood, start, ranges, fixed, is_smoothness_free) for start in starts]
    if stand_effect and fixed.partial_sill is None:
        # Also try stands with no spatial part, which a fixed partial sill would rule out.
        only_stands = Parameters(
            covariance, partial_sill=0, nugget=0, range=np.inf, stand_variance=1
        )
        optima.append(_fit_variances(likelihood, only_stands, fixed))
    return min(optima, key=_deviance)


def _merge_coincident_sites(sites: Sites, response: Floats) -> tuple[Sites, Floats]:
    """Return the sites and response with all the sites at one place replaced by their mean.

    Without a nugget, the model cannot have two different values at one place.
    """
    _, first_rows, place = np.unique(sites.xy, axis=0, return_index=True, return_inverse=True)
    columns = np.column_stack([response, sites.design])
    means = np.column_stack(
        [np.bincount(place, column) / np.bincount(place) for column in columns.T]
    )
    if len(first_rows) <= sites.design.shape[1]:
        raise InputError(
            f"The plots lie at {len(first_rows)} place(s), too few to fit {sites.design.shape[1]} "
            "coefficient(s) when the nugget is fixed at 0. Leave the nugget free."
        )
    return replace(sites.take(first_rows), design=means[:, 1:]), means[:, 0]


def _spacing_and_extent(distances: Floats) -> tuple[float, float]:
    """Return the distance between close neighbours, and that between the farthest two sites."""
    extent = float(distances.max())
    if not extent:
        return 1.0, 1.0
    nearest = distances.min(axis=1, where=distances > 0, initial=extent)
    spacing = float(np.quantile(nearest, CLOSE_NEIGHBOUR_QUANTILE))
    # The floor keeps the grid of ranges short when some plots almost coincide.
    return max(spacing, 1e-6 * extent), extent


def _grid_of_ranges(distances: Floats, covariance: str) -> Floats:
    """Return the ranges to try, in a geometric series.

    At the shortest, neighbouring plots are all but independent. At the longest, the variogram is a
    straight line over the whole survey.
    """
    spacing, extent = _spacing_and_extent(distances)
    shortest, longest = spacing / 3, 2 * extent
    steps = np.log(longest / shortest) / np.log(COVARIANCES[covariance].range_step)
    return np.append(np.geomspace(shortest, longest, int(steps) + 2), 10 * extent)


def _local_minima(
    likelihood: Likelihood, shapes: list[Parameters], ranges: Floats, fixed: FixedParameters
) -> list[Parameters]:
    """Return the shapes at the lowest local minima of the deviance along the grid of ranges."""
    grid = [[replace(shape, range=float(value)) for shape in shapes] for value in ranges]
    deviances = np.empty((len(ranges), len(shapes)))
    for row, shapes_at_range in enumerate(grid):
        for column, shape in enumerate(shapes_at_range):
            optimum = _fit_variances(likelihood, shape, fixed, refinements=0)
            deviances[row, column] = optimum.deviance
    lowest = deviances.min(axis=1)
    padded = np.pad(lowest, 1, constant_values=np.inf)
    at_shorter_range, at_longer_range = padded[:-2], padded[2:]
    is_minimum = (lowest < at_shorter_range) & (lowest <= at_longer_range)
    is_promising = is_minimum & (lowest < lowest.min() + MAX_DEVIANCE_GAP)
    rows = sorted(np.flatnonzero(is_promising), key=lambda row: lowest[row])[:MAX_STARTS]
    return [grid[row][deviances[row].argmin()] for row in rows]


def _walk_downhill(
    likelihood: Likelihood, start: Parameters, ranges: Floats, fixed: FixedParameters
) -> Parameters:
    """Step along the grid of ranges until neither neighbour is better, and return that shape."""

    @cache
    def deviance(position: int) -> float:
        shape = replace(start, range=float(ranges[position]))
        return _fit_variances(likelihood, shape, fixed).deviance

    current, best = -1, int(np.searchsorted(ranges, start.range))
    while best != current:
        current = best
        shorter, longer = max(current - 1, 0), min(current + 1, len(ranges) - 1)
        best = min((current, shorter, longer), key=deviance)
    return replace(start, range=float(ranges[current]))


def _refine(
    likelihood: Likelihood,
    start: Parameters,
    ranges: Floats,
    fixed: FixedParameters,
    is_smoothness_free: bool,
) -> Optimum:
    """Return the best parameters near a shape of the grid, by optimising range and smoothness."""
    tried = [_fit_variances(likelihood, start, fixed)]

    def deviance(log_range: float, log_smoothness: float | None = None) -> float:
        shape = replace(start, range=fixed.range or float(np.exp(log_range)))
        if log_smoothness is not None:
            shape = replace(shape, smoothness=float(np.exp(log_smoothness)))
        tried.append(_fit_variances(likelihood, shape, fixed))
        return tried[-1].deviance

    if is_smoothness_free:
        point = np.log([start.range, start.smoothness])
        optimize.minimize(
            lambda logs: deviance(*logs),
            point,
            method="COBYQA",
            bounds=np.log([(ranges[0], ranges[-1]), SMOOTHNESS_BOUNDS]),
            options={"initial_tr_radius": FIRST_LOG_STEP, "final_tr_radius": LOG_TOLERANCE},
        )
    elif len(ranges) > 1:
        position = int(np.searchsorted(ranges, start.range))
        bounds = np.log(ranges.take([position - 1, position + 1], mode="clip"))
        optimize.minimize_scalar(deviance, bounds=bounds, options={"xatol": LOG_TOLERANCE})
    return min(tried, key=_deviance)


class _Trial(NamedTuple):
    """The outcome of trying several nugget shares with one shape."""

    deviances: Floats
    best: int
    """The position of the share with the lowest deviance."""
    optimum: Optimum


def _fit_variances(
    likelihood: Likelihood, shape: Parameters, fixed: FixedParameters, refinements: int = 2
) -> Optimum:
    """Return the best nugget and sill for one shape of the correlations.

    A coarse grid of nugget shares is tried first. Each refinement lays a finer grid between the
    neighbours of the best share, and a parabola through the last three gives one more to try.
    """
    terms_at = likelihood.profile(shape)
    # The correlated variance is the partial sill plus the stand variance. The shape gives the
    # partial sill's share of it, so a fixed partial sill fixes their sum too.
    fixed_correlated = fixed.partial_sill
    if fixed.partial_sill:
        fixed_correlated = fixed.partial_sill / shape.partial_sill

    def try_shares(shares: Floats) -> _Trial:
        terms = terms_at(shares)
        variances = _total_variances(terms, shares, fixed_correlated, fixed.nugget)
        deviances = terms.deviance(variances)
        best = int(deviances.argmin())
        share, variance = float(shares[best]), float(variances[best])
        parameters = replace(shape.times((1 - share) * variance), nugget=share * variance)
        return _Trial(deviances, best, Optimum(parameters, float(deviances[best])))

    fixed_share = _fixed_nugget_share(fixed_correlated, fixed.nugget)
    if fixed_share is not None:
        return try_shares(np.array([max(fixed_share, MIN_NUGGET_SHARE)])).optimum
    logits = GRID_NUGGET_LOGITS
    trial = try_shares(special.expit(logits))
    optimum = trial.optimum
    for _ in range(refinements):
        low, high = logits.take([trial.best - 1, trial.best + 1], mode="clip")
        logits = np.linspace(low, high, SHARES_PER_REFINEMENT)
        trial = try_shares(special.expit(logits))
        optimum = min(optimum, trial.optimum, key=_deviance)
    if 0 < trial.best < len(logits) - 1:
        around_best = slice(trial.best - 1, trial.best + 2)
        logit = _parabola_minimum(logits[around_best], trial.deviances[around_best])
        optimum = min(optimum, try_shares(special.expit([logit])).optimum, key=_deviance)
    return optimum


def _parabola_minimum(x: Floats, y: Floats) -> float:
    """Return the x at which a parabola through three points is lowest. The middle y is least."""
    left, right = (x[1] - x[0]) * (y[2] - y[1]), (x[2] - x[1]) * (y[0] - y[1])
    return x[1] + ((x[2] - x[1]) * right - (x[1] - x[0]) * left) / (2 * (left + right))


def _fixed_nugget_share(correlated: float | None, nugget: float | None) -> float | None:
    """Return the nugget share that fixed variances imply, or None if they leave it free.

    The correlated variance and the nugget are each None unless they are fixed.
    """
    if correlated == 0:
        return 1.0
    if nugget == 0:
        return 0.0
    if nugget and correlated:
        return nugget / (nugget + correlated)
    return None


def _total_variances(
    terms: DevianceTerms, shares: Floats, correlated: float | None, nugget: float | None
) -> Floats:
    """Return the total variance at each nugget share.

    It follows from the correlated variance or the nugget if either is fixed. Otherwise it is the
    likeliest.
    """
    if correlated:
        return correlated / (1 - shares)
    if nugget:
        return nugget / shares
    return terms.best_variance
