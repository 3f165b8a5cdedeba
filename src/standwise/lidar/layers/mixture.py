"""The maximum-likelihood mixture of two families, found from several deterministic starts."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from standwise.lidar.layers import starts
from standwise.lidar.layers.densities import Array
from standwise.lidar.layers.families import Family
from standwise.lidar.layers.optimiser import climb

MIN_RETURNS = 20
MIN_BINS = 4
MIN_COMPONENT_RETURNS = 5
"""A component of fewer returns describes those returns, not a layer."""
MAX_LOG_ODDS = 10.0
LONGEST_STEP_M = 4.0
COARSE_TOLERANCE = 1e-5
FINE_TOLERANCE = 1e-8
"""Tolerances are log likelihood per return, so that point density does not change a fit."""
RIVAL = 0.003
"""A coarse maximum within this of the best, per return, may be the best on the thin bins."""
SAME_MAXIMUM = 1e-4
LOG_NEGLIGIBLE = -50.0
WIDENING, MAX_WIDENINGS = 0.3, 15


@dataclass(frozen=True)
class Fit:
    """``theta`` is the log odds of the pair's first family, then each family's parameters."""

    theta: Array
    log_likelihood: float
    """The mean over returns."""
    converged: bool


@dataclass(frozen=True)
class Pair:
    """Two families to mix. Either may end up lower; ``ordered`` seeks fits with the first below."""

    first: Family
    second: Family
    ordered: bool = False

    @property
    def names(self) -> tuple[str, str]:
        return self.first.name, self.second.name

    @property
    def size(self) -> int:
        """The number of parameters, with the mixing weight."""
        return 1 + self.first.size + self.second.size

    @property
    def compiled(self) -> bool:
        return self.first.compiled and self.second.compiled

    def parts(self, theta: Array) -> tuple[Array, Array]:
        """The parameters of each family."""
        return theta[1 : 1 + self.first.size], theta[1 + self.first.size :]

    def log_components(self, theta: Array, heights: Array) -> Array:
        """A row for each family: the log of its weight times its density."""
        first, second = self.parts(theta)
        rows = np.array(
            [self.first.log_density(first, heights), self.second.log_density(second, heights)]
        )
        rows[0] += theta[0]
        return rows - np.logaddexp(0, theta[0])

    def fit(self, heights: Array, counts: Array) -> Fit | None:
        """The best fit to rising heights, or None if they cannot support two components."""
        returns = counts.sum()
        if returns < MIN_RETURNS or len(heights) < MIN_BINS:
            return None
        points = np.array([heights, np.log(heights), counts / returns])
        thetas = self._starts(points)
        if self.compiled:
            coarse = starts.coarsen(points, starts.GROUPS).copy()
        else:
            coarse, thetas = points, np.array([self._covering(theta, heights) for theta in thetas])
        rough = _sound(self._climb(coarse, thetas, COARSE_TOLERANCE), returns)
        if not rough:
            return None
        if self.ordered:
            in_order = [fit for fit in rough if fit.theta[1] <= fit.theta[1 + self.first.size]]
            rough = in_order or rough
        fits = _sound(self._climb(points, _rivals(rough), FINE_TOLERANCE), returns)
        return fits[0] if fits else None

    def refine(self, fit: Fit, heights: Array, counts: Array) -> Fit:
        """The maximum nearest to a fit, on other heights."""
        points = np.array([heights, np.log(heights), counts / counts.sum()])
        refined = _sound(self._climb(points, np.array([fit.theta]), FINE_TOLERANCE), counts.sum())
        return refined[0] if refined else replace(fit, converged=False)

    @cached_property
    def _limits(self) -> Array:
        """Rows of starting values, lower bounds, upper bounds and longest steps."""
        odds = [[0.0], [-MAX_LOG_ODDS], [MAX_LOG_ODDS]]
        steps = np.ones(self.size)
        steps[[1, 1 + self.first.size]] = LONGEST_STEP_M
        limits = np.hstack([odds, self.first.limits, self.second.limits])
        return np.ascontiguousarray(np.vstack([limits, steps]))

    def _starts(self, points: Array) -> Array:
        moments = starts.split_moments(points, starts.CUTS)
        if self.first != self.second and not self.ordered:
            moments = np.vstack([moments, moments[:, [0, 3, 4, 1, 2]] * [-1, 1, 1, 1, 1]])
        thetas = np.empty((len(moments), self.size))
        thetas[:] = self._limits[0]
        thetas[:, 0] = moments[:, 0]
        for family, place, column in ((self.first, 1, 1), (self.second, 1 + self.first.size, 3)):
            known = 1 + family.has_spread
            thetas[:, place : place + known] = moments[:, column : column + known]
        return thetas

    def _covering(self, theta: Array, heights: Array) -> Array:
        """Widen a start until no height is outside both supports, where no slope would lead in."""
        for _ in range(MAX_WIDENINGS):
            if self.log_components(theta, heights).max(axis=0).min() > LOG_NEGLIGIBLE:
                break
            for part in self.parts(theta):
                part[1:2] += WIDENING
        return theta

    def _climb(self, points: Array, thetas: Array, tolerance: float) -> list[Fit]:
        likelihoods, converged = np.empty(len(thetas)), np.zeros(len(thetas), dtype=bool)
        search = climb if self.compiled else climb.py_func
        kernels = self.first.runnable(), self.second.runnable()
        split = 1 + self.first.size
        search(*kernels, split, points, self._limits, tolerance, thetas, likelihoods, converged)
        return list(map(Fit, thetas, likelihoods.tolist(), converged.tolist()))


def _sound(fits: list[Fit], returns: float) -> list[Fit]:
    """The fits in which both components hold some returns, best first."""
    most = np.log(returns / MIN_COMPONENT_RETURNS - 1)
    sound = [fit for fit in fits if abs(fit.theta[0]) <= most and fit.log_likelihood > -np.inf]
    return sorted(sound, key=lambda fit: -fit.log_likelihood)


def _rivals(fits: list[Fit]) -> Array:
    """The parameters of the best fit, and of the other maxima that come close to it."""
    kept = fits[:1]
    for fit in fits[1:]:
        is_close = fit.log_likelihood > fits[0].log_likelihood - RIVAL
        if is_close and fit.log_likelihood < kept[-1].log_likelihood - SAME_MAXIMUM:
            kept.append(fit)
    return np.array([fit.theta for fit in kept])
