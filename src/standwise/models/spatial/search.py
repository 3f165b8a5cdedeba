"""The covariance parameters of greatest likelihood.

The likelihood often has several optima in the range, so every range of a grid is tried with every
nugget share, and each promising dip is then followed to its bottom.
"""

from dataclasses import dataclass, replace
from functools import cache
from operator import attrgetter

import numpy as np
from scipy import optimize, special

from standwise.errors import InputError
from standwise.execution import one_blas_thread
from standwise.models.frame import Floats
from standwise.models.patches import sample_in_patches
from standwise.models.spatial.covariance import COVARIANCES, Parameters, Sites
from standwise.models.spatial.likelihood import LEAST_NUGGET_SHARE, DevianceTerms, Likelihood

MAX_PLOTS = 6000
"""A fit holds a few plot-by-plot matrices, and its time grows with the cube of their side."""

SMOOTHNESS_BOUNDS = (0.2, 5.0)

_SMOOTHNESSES = (0.25, 0.5, 1.5, 4.0)
_STAND_SHARES = (0.0, 1 / 3, 2 / 3)
_SHARE_LOGITS = np.array([-18.4, -14, -11, -9, -7, *np.arange(-5.5, 4), 5, 8, 18.4])
_PROMISING = 2.0
"""How far above the grid's lowest deviance a dip may lie and still be followed."""
_MOST_DIPS = 3
_GRID_PLOTS = 1500
"""With more plots, the grid is searched on this many, and its dips are followed on all."""
_PATCH_PLOTS = 20


@dataclass(frozen=True)
class Fixed:
    """The parameters that are given; the others are estimated."""

    partial_sill: float | None = None
    nugget: float | None = None
    range: float | None = None
    smoothness: float | None = None


@dataclass(frozen=True)
class Optimum:
    parameters: Parameters
    deviance: float
    """Minus twice the log likelihood, restricted or not."""


_deviance = attrgetter("deviance")


def check_plot_count(plots: int) -> None:
    if plots > MAX_PLOTS:
        raise InputError(
            f"The spatial model was given {plots:,} plots, and takes at most {MAX_PLOTS:,}: its "
            "memory grows with the square of their number and its time with the cube. Fit regions "
            "separately, or choose a model with no spatial covariance."
        )


@one_blas_thread()
def estimate(
    sites: Sites,
    response: Floats,
    covariance: str,
    fixed: Fixed | None = None,
    restricted: bool = True,
    stand_effect: bool = False,
) -> Optimum:
    """Maximise the likelihood over the parameters that are not fixed."""
    fixed = fixed or Fixed()
    if covariance == "none" or fixed.partial_sill == 0:
        likelihood = Likelihood(sites, response, restricted)
        shape = Parameters(covariance, 0.0, 0.0, fixed.range or np.inf)
        return _best_nugget(likelihood, shape, replace(fixed, partial_sill=0.0))
    check_plot_count(len(sites))
    if fixed.nugget == 0:
        sites, response = _one_to_a_place(sites, response)
    likelihood = Likelihood(sites, response, restricted)
    ranges = np.array([fixed.range]) if fixed.range else _ranges(likelihood.distances, covariance)
    free_smoothness = covariance == "matern" and fixed.smoothness is None
    shapes = [
        Parameters(covariance, 1 - share, 0.0, ranges[0], smoothness, share)
        for smoothness in (_SMOOTHNESSES if free_smoothness else [fixed.smoothness or 1.5])
        for share in (_STAND_SHARES if stand_effect else [0.0])
    ]
    if len(sites) > _GRID_PLOTS:
        some = sample_in_patches(sites.xy, _GRID_PLOTS, _PATCH_PLOTS, seed=0)
        dips = _dips(
            Likelihood(sites.take(some), response[some], restricted), shapes, ranges, fixed
        )
        dips = list(dict.fromkeys(_walk(likelihood, dip, ranges, fixed) for dip in dips))
    else:
        dips = _dips(likelihood, shapes, ranges, fixed)
    found = [_descend(likelihood, dip, ranges, fixed, free_smoothness) for dip in dips]
    if stand_effect:
        found.append(_best_nugget(likelihood, Parameters(covariance, 0, 0, np.inf, 1.5, 1), fixed))
    return min(found, key=_deviance)


def _one_to_a_place(sites: Sites, response: Floats) -> tuple[Sites, Floats]:
    """Without a nugget a place cannot have two values, so coincident sites count as their mean."""
    _, first, place = np.unique(sites.xy, axis=0, return_index=True, return_inverse=True)
    columns = np.column_stack([response, sites.design])
    means = np.column_stack(
        [np.bincount(place, column) / np.bincount(place) for column in columns.T]
    )
    if len(first) <= sites.design.shape[1]:
        raise InputError(
            f"The plots lie at {len(first)} place(s), too few to fit {sites.design.shape[1]} "
            "coefficient(s) when the nugget is fixed at 0. Leave the nugget free."
        )
    return replace(sites.take(first), design=means[:, 1:]), means[:, 0]


def _spacing_and_extent(distances: Floats) -> tuple[float, float]:
    """The distance between close neighbours, and between the farthest two sites."""
    extent = float(distances.max())
    if not extent:
        return 1.0, 1.0
    nearest = distances.min(axis=1, where=distances > 0, initial=extent)
    return max(float(np.quantile(nearest, 0.05)), 1e-6 * extent), extent


def _ranges(distances: Floats, covariance: str) -> Floats:
    """From where neighbours are all but independent to where the variogram is a straight line."""
    spacing, extent = _spacing_and_extent(distances)
    shortest, longest = spacing / 3, 2 * extent
    steps = np.log(longest / shortest) / np.log(COVARIANCES[covariance].range_step)
    return np.append(np.geomspace(shortest, longest, int(steps) + 2), 10 * extent)


def _dips(
    likelihood: Likelihood, shapes: list[Parameters], ranges: Floats, fixed: Fixed
) -> list[Parameters]:
    """The shapes at the lowest local minima along the ranges."""
    grid = [[replace(shape, range=float(value)) for shape in shapes] for value in ranges]
    deviances = np.array(
        [[_best_nugget(likelihood, shape, fixed, 0).deviance for shape in row] for row in grid]
    )
    lowest = deviances.min(axis=1)
    padded = np.pad(lowest, 1, constant_values=np.inf)
    is_dip = (lowest < padded[:-2]) & (lowest <= padded[2:]) & (lowest < lowest.min() + _PROMISING)
    rows = sorted(np.flatnonzero(is_dip), key=lowest.__getitem__)[:_MOST_DIPS]
    return [grid[row][deviances[row].argmin()] for row in rows]


def _walk(likelihood: Likelihood, start: Parameters, ranges: Floats, fixed: Fixed) -> Parameters:
    """Step along the grid of ranges until neither neighbour is better."""

    @cache
    def deviance(position: int) -> float:
        shape = replace(start, range=float(ranges[position]))
        return _best_nugget(likelihood, shape, fixed).deviance

    here, best = -1, int(np.searchsorted(ranges, start.range))
    while best != here:
        here = best
        best = min((here, max(here - 1, 0), min(here + 1, len(ranges) - 1)), key=deviance)
    return replace(start, range=float(ranges[here]))


def _descend(
    likelihood: Likelihood, start: Parameters, ranges: Floats, fixed: Fixed, free_smoothness: bool
) -> Optimum:
    """The best parameters near a point of the grid."""
    tried = [_best_nugget(likelihood, start, fixed)]

    def deviance(log_range: float, log_smoothness: float | None = None) -> float:
        shape = replace(start, range=fixed.range or float(np.exp(log_range)))
        if log_smoothness is not None:
            shape = replace(shape, smoothness=float(np.exp(log_smoothness)))
        tried.append(_best_nugget(likelihood, shape, fixed))
        return tried[-1].deviance

    if free_smoothness:
        point = np.log([start.range, start.smoothness])
        optimize.minimize(
            lambda logs: deviance(*logs),
            point,
            method="COBYQA",
            bounds=np.log([(ranges[0], ranges[-1]), SMOOTHNESS_BOUNDS]),
            options={"initial_tr_radius": 0.4, "final_tr_radius": 3e-3},
        )
    elif len(ranges) > 1:
        position = int(np.searchsorted(ranges, start.range))
        bounds = np.log(ranges.take([position - 1, position + 1], mode="clip"))
        optimize.minimize_scalar(deviance, bounds=bounds, options={"xatol": 3e-3})
    return min(tried, key=_deviance)


def _best_nugget(
    likelihood: Likelihood, shape: Parameters, fixed: Fixed, zooms: int = 2
) -> Optimum:
    """The best variances for one shape of the correlations, on ever finer grids of shares."""
    profile = likelihood.profile(shape)

    def evaluate(shares: Floats) -> tuple[int, Floats, Optimum]:
        terms = profile(shares)
        variances = _variances(terms, shares, fixed)
        deviances = terms.deviance(variances)
        best = int(deviances.argmin())
        share, variance = float(shares[best]), float(variances[best])
        parameters = replace(shape.times((1 - share) * variance), nugget=share * variance)
        return best, deviances, Optimum(parameters, float(deviances[best]))

    if (share := _fixed_share(fixed)) is not None:
        return evaluate(np.array([max(share, LEAST_NUGGET_SHARE)]))[2]
    logits = _SHARE_LOGITS
    best, deviances, optimum = evaluate(special.expit(logits))
    for _ in range(zooms):
        low, high = logits.take([best - 1, best + 1], mode="clip")
        logits = np.linspace(low, high, 9)
        best, deviances, finer = evaluate(special.expit(logits))
        optimum = min(optimum, finer, key=_deviance)
    if 0 < best < len(logits) - 1:
        vertex = _vertex(logits[best - 1 : best + 2], deviances[best - 1 : best + 2])
        optimum = min(optimum, evaluate(special.expit([vertex]))[2], key=_deviance)
    return optimum


def _vertex(x: Floats, y: Floats) -> float:
    """Where the parabola through three points is lowest, given that the middle one is."""
    left, right = (x[1] - x[0]) * (y[2] - y[1]), (x[2] - x[1]) * (y[0] - y[1])
    return x[1] + ((x[2] - x[1]) * right - (x[1] - x[0]) * left) / (2 * (left + right))


def _fixed_share(fixed: Fixed) -> float | None:
    if fixed.partial_sill == 0:
        return 1.0
    if fixed.nugget == 0:
        return 0.0
    if fixed.nugget and fixed.partial_sill:
        return fixed.nugget / (fixed.nugget + fixed.partial_sill)
    return None


def _variances(terms: DevianceTerms, shares: Floats, fixed: Fixed) -> Floats:
    """The total variance at each nugget share: what a fixed part implies, or else the best."""
    if fixed.partial_sill:
        return fixed.partial_sill / (1 - shares)
    if fixed.nugget:
        return fixed.nugget / shares
    return terms.best_variance
