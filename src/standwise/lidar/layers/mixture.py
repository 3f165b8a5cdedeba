"""Fit a mixture of two distribution families to a height profile by maximum likelihood.

The likelihood can have several maxima, so the fit has two stages. Several fixed starting values are
first optimised roughly on a coarse profile. The best results are then optimised precisely on the
full profile, and the best of those is kept.

``theta`` holds the log odds of the first family's weight, and then each family's parameters: its
centre, the log of its spread, and any shapes. ``points`` is a profile as three rows: the heights,
their logarithms, and each height's share of the returns.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from standwise.lidar.layers import starts
from standwise.lidar.layers.densities import Array
from standwise.lidar.layers.families import Family
from standwise.lidar.layers.optimiser import START, maximise_likelihood

MIN_RETURNS = 20
MIN_BINS = 4
"""A profile with fewer returns or fewer occupied bins than these is not fitted."""
MIN_COMPONENT_RETURNS = 5
"""A component with fewer returns than this is too small to be a layer."""
MAX_LOG_ODDS = 10.0
"""The bound on the log odds of a component's weight."""
MAX_CENTRE_STEP_M = 4.0
"""The furthest that one step of the optimiser moves a centre. Other parameters move by at most
1."""
COARSE_TOLERANCE = 1e-5
FINE_TOLERANCE = 1e-8
"""Tolerances are in log likelihood per return, so that point density does not change a fit."""
CLOSE_TO_BEST = 0.003
"""A coarse maximum within this much of the best may turn out to be the best on the full profile."""
SAME_MAXIMUM = 1e-4
"""Two fits whose log likelihoods per return differ by less than this count as the same maximum."""
LOG_NEGLIGIBLE = -50.0
"""A height whose log density is below this counts as outside a component's support."""
WIDENING = 0.3
"""Each widening of a starting value adds this much to the log spreads."""
MAX_WIDENINGS = 15


@dataclass(frozen=True)
class Fit:
    """The optimiser's result for one mixture."""

    theta: Array
    """The log odds of the first family's weight, and then each family's parameters."""
    log_likelihood: float
    """The mean log likelihood per return."""
    converged: bool

    @property
    def log_odds(self) -> float:
        """The log odds of the first family's weight."""
        return self.theta[0]


@dataclass(frozen=True)
class Pair:
    """The two families of a mixture.

    Either family may end up as the lower component. With ``ordered``, fits in which the first
    family is the lower one are preferred.
    """

    first: Family
    second: Family
    ordered: bool = False

    @property
    def names(self) -> tuple[str, str]:
        """The names of the first family and of the second."""
        return self.first.name, self.second.name

    @property
    def size(self) -> int:
        """The number of parameters, with the mixing weight."""
        return 1 + self.first.size + self.second.size

    @property
    def compiled(self) -> bool:
        """Whether both families have compiled code."""
        return self.first.compiled and self.second.compiled

    def split_parameters(self, theta: Array) -> tuple[Array, Array]:
        """Return the first family's parameters and the second's, as views of ``theta``."""
        return theta[1 : 1 + self.first.size], theta[1 + self.first.size :]

    def log_components(self, theta: Array, heights: Array) -> Array:
        """Return the log of each component's weight times its density, with shape (2, heights)."""
        first, second = self.split_parameters(theta)
        rows = np.array(
            [self.first.log_density(first, heights), self.second.log_density(second, heights)]
        )
        # The weights are odds / (1 + odds) and 1 / (1 + odds).
        log_odds = theta[0]
        rows[0] += log_odds
        return rows - np.logaddexp(0, log_odds)

    def fit(self, heights: Array, counts: Array) -> Fit | None:
        """Return the best fit to ``counts`` of returns at ascending ``heights``.

        The result is None if the returns are too few or too alike to support two components.
        """
        returns = counts.sum()
        if returns < MIN_RETURNS or len(heights) < MIN_BINS:
            return None
        points = np.array([heights, np.log(heights), counts / returns])
        thetas = self._starting_values(points)
        if self.compiled:
            coarse = starts.coarsen(points, starts.COARSE_BINS).copy()
        else:
            # SciPy's cost lies in the calls, so a coarse profile would save nothing.
            coarse = points
            thetas = np.array([self._widen_to_cover(theta, heights) for theta in thetas])
        rough_fits = _valid_fits(self._maximise(coarse, thetas, COARSE_TOLERANCE), returns)
        if not rough_fits:
            return None
        if self.ordered:
            in_order = [fit for fit in rough_fits if self._is_first_lower(fit.theta)]
            rough_fits = in_order or rough_fits
        precise_fits = self._maximise(points, _leading_maxima(rough_fits), FINE_TOLERANCE)
        fits = _valid_fits(precise_fits, returns)
        return fits[0] if fits else None

    def refine(self, fit: Fit, heights: Array, counts: Array) -> Fit:
        """Continue a fit on other heights, such as the unbinned ones, to the nearest maximum."""
        points = np.array([heights, np.log(heights), counts / counts.sum()])
        refined = _valid_fits(
            self._maximise(points, np.array([fit.theta]), FINE_TOLERANCE), counts.sum()
        )
        return refined[0] if refined else replace(fit, converged=False)

    def _is_first_lower(self, theta: Array) -> bool:
        """Return whether the first family's centre is no higher than the second's."""
        first, second = self.split_parameters(theta)
        return first[0] <= second[0]

    @cached_property
    def _limits(self) -> Array:
        """The starting values, lower bounds, upper bounds and longest steps, as four rows."""
        odds = [[0.0], [-MAX_LOG_ODDS], [MAX_LOG_ODDS]]
        steps = np.ones(self.size)
        centre_columns = [1, 1 + self.first.size]
        steps[centre_columns] = MAX_CENTRE_STEP_M
        limits = np.hstack([odds, self.first.limits, self.second.limits])
        return np.ascontiguousarray(np.vstack([limits, steps]))

    def _starting_values(self, points: Array) -> Array:
        """Return a row of ``theta`` for each start of the optimiser."""
        moments = starts.split_moments(points, starts.QUANTILE_RANGES)
        log_odds, first_moments, second_moments = moments[:, 0], moments[:, 1:3], moments[:, 3:5]
        if self.first != self.second and not self.ordered:
            # Either family may suit either part of the returns, so also try them exchanged.
            log_odds = np.concatenate([log_odds, -log_odds])
            first_moments, second_moments = (
                np.vstack([first_moments, second_moments]),
                np.vstack([second_moments, first_moments]),
            )
        thetas = np.empty((len(log_odds), self.size))
        thetas[:] = self._limits[START]
        thetas[:, 0] = log_odds
        for family, column, family_moments in (
            (self.first, 1, first_moments),
            (self.second, 1 + self.first.size, second_moments),
        ):
            # The mean and log standard deviation become the centre and the log spread.
            count = 2 if family.has_spread else 1
            thetas[:, column : column + count] = family_moments[:, :count]
        return thetas

    def _widen_to_cover(self, theta: Array, heights: Array) -> Array:
        """Widen a start's spreads until every height lies within a component's support.

        Outside both supports the likelihood is flat, and would give the optimiser no direction.
        """
        for _ in range(MAX_WIDENINGS):
            if self.log_components(theta, heights).max(axis=0).min() > LOG_NEGLIGIBLE:
                break
            for parameters in self.split_parameters(theta):
                parameters[1:2] += WIDENING  # the log spread, if the family has one
        return theta

    def _maximise(self, points: Array, thetas: Array, tolerance: float) -> list[Fit]:
        """Optimise each row of ``thetas``, and return the fits in the same order."""
        likelihoods, converged = np.empty(len(thetas)), np.zeros(len(thetas), dtype=bool)
        # SciPy's families are Python functions, which only the uncompiled optimiser can call.
        search = maximise_likelihood if self.compiled else maximise_likelihood.py_func
        kernels = self.first.wrapped_kernel(), self.second.wrapped_kernel()
        split = 1 + self.first.size
        search(*kernels, split, points, self._limits, tolerance, thetas, likelihoods, converged)
        return list(map(Fit, thetas, likelihoods.tolist(), converged.tolist()))


def _valid_fits(fits: list[Fit], returns: float) -> list[Fit]:
    """Return the fits in which both components hold enough returns, best first."""
    # These are the log odds at which the smaller component has just enough returns.
    max_log_odds = np.log(returns / MIN_COMPONENT_RETURNS - 1)
    valid = [
        fit for fit in fits if abs(fit.log_odds) <= max_log_odds and fit.log_likelihood > -np.inf
    ]
    return sorted(valid, key=lambda fit: -fit.log_likelihood)


def _leading_maxima(fits: list[Fit]) -> Array:
    """Return the parameters of the best fit, and of other distinct maxima that are nearly as good.

    ``fits`` must be sorted with the best first.
    """
    leading = fits[:1]
    for fit in fits[1:]:
        is_close = fit.log_likelihood > fits[0].log_likelihood - CLOSE_TO_BEST
        if is_close and fit.log_likelihood < leading[-1].log_likelihood - SAME_MAXIMUM:
            leading.append(fit)
    return np.array([fit.theta for fit in leading])
