"""One unit's mixture in full: components, parameters and the deviance on the raw heights."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from standwise.lidar.layers.definitions import DEFAULT_PAIR
from standwise.lidar.layers.densities import Array
from standwise.lidar.layers.families import Family
from standwise.lidar.layers.mixture import Fit, Pair
from standwise.lidar.layers.names import find_pair
from standwise.lidar.layers.profiles import LOWEST_M, bin_heights
from standwise.returns import Returns
from standwise.units import LAYERS

SUMMARY = ("family", "weight", "mean", "sd", "median")
FARTHEST_M = 1e4
"""Moments are integrated this far, since some heavy-tailed families have none that are finite."""
_SPREADS = np.sinh(np.linspace(-11, 11, 4001))


@dataclass(frozen=True)
class Sample:
    """A unit's heights above the cut-off: those that are fitted, their bins, and the strays."""

    heights: Array
    """Distinct and rising."""
    counts: Array
    bin_means: Array
    bin_counts: Array
    strays: Array

    @classmethod
    def of(cls, heights: ArrayLike, cutoff_m: float) -> Self:
        heights = np.asarray(heights, dtype=np.float32).ravel()
        profile = bin_heights(np.array([0, len(heights)]), heights, cutoff_m)
        filled = profile.counts[0] > 0
        is_canopy = np.isfinite(heights) & (heights > np.float32(max(cutoff_m, LOWEST_M)))
        canopy = np.sort(heights[is_canopy]).astype(np.float64)
        kept, strays = np.split(canopy, [int(profile.counts.sum())])
        distinct, counts = np.unique(kept, return_counts=True)
        bins = profile.means[0, filled], profile.counts[0, filled]
        return cls(distinct, counts.astype(np.float64), *bins, strays)

    @property
    def returns(self) -> int:
        return int(self.counts.sum()) + len(self.strays)

    def fit(self, pair: Pair) -> Fit | None:
        """The fit to the bins, from which the layer indices come."""
        means = self.bin_means
        if not pair.compiled and len(means) > 1:
            # A support with an edge must reach the extreme heights, and not only their bins' means.
            means = np.concatenate([self.heights[:1], means[1:-1], self.heights[-1:]])
        return pair.fit(means, self.bin_counts)

    def deviance(self, pair: Pair, fit: Fit) -> float:
        """Minus twice the log likelihood of the raw heights, without the strays."""
        return -2 * self.counts @ np.logaddexp(*pair.log_components(fit.theta, self.heights))


def unit_samples(returns: Returns, cutoff_m: float) -> list[Sample]:
    return [Sample.of(returns.height[a:b], cutoff_m) for a, b in pairwise(returns.starts)]


@dataclass(frozen=True)
class Component:
    """One of a mixture's two distributions. Lengths are metres."""

    family: str
    weight: float
    mean: float
    sd: float
    median: float
    parameters: dict[str, float]
    """``loc``, ``scale``, and then ``shape``, ``shape2`` and so on: SciPy's, where it has them."""
    _family: Family = field(repr=False, compare=False)
    _theta: Array = field(repr=False, compare=False)

    def density(self, heights: ArrayLike) -> Array:
        """The weight times the family's density, so that two components add up to the mixture."""
        heights = np.array(heights, dtype=np.float64, ndmin=1)
        inside = heights > (0 if self._family.positive else -np.inf)
        density = np.zeros_like(heights)
        density[inside] = np.exp(self._family.log_density(self._theta, heights[inside]))
        return self.weight * density


@dataclass(frozen=True)
class Mixture:
    """The component with the lower median is the understorey, even if the canopy has one layer."""

    understorey: Component
    overstorey: Component
    returns: int
    """All above the cut-off."""
    strays: int
    """Those of the returns that were too far above the rest to take part in the fit."""
    deviance: float
    """Minus twice the log likelihood of the untruncated mixture at all those returns' heights."""
    aic: float
    converged: bool

    def record(self) -> dict[str, Any]:
        """The mixture as one row of a table."""
        row = {name: getattr(self, name) for name in ("deviance", "aic", "converged")}
        for layer, part in zip(LAYERS, (self.understorey, self.overstorey), strict=True):
            summary = {name: getattr(part, name) for name in SUMMARY}
            row |= {f"{layer}_{name}": value for name, value in (summary | part.parameters).items()}
        return row


def fit_mixture(
    heights: ArrayLike, families: Sequence[str] = DEFAULT_PAIR, cutoff_m: float = 1.5
) -> Mixture | None:
    """The maximum-likelihood mixture of the heights above the cut-off, in metres.

    Either family may end up as the understorey. The result is None if the heights are too few or
    too alike to support two components.

    >>> random = np.random.default_rng(0)
    >>> heights = np.append(random.normal(6, 1, 600), random.normal(24, 3, 1400))
    >>> mixture = fit_mixture(heights, ["normal", "normal"])
    >>> round(mixture.understorey.weight, 2), round(mixture.overstorey.mean)
    (0.3, 24)
    """
    return fit_sample(Sample.of(heights, cutoff_m), find_pair(families))


def fit_sample(sample: Sample, pair: Pair) -> Mixture | None:
    """Fit the bins, and then finish on the raw heights."""
    fit = sample.fit(pair)
    if fit is None:
        return None
    fit = pair.refine(fit, sample.heights, sample.counts)
    deviance = sample.deviance(pair, fit)
    if len(sample.strays):
        deviance -= 2 * np.logaddexp(*pair.log_components(fit.theta, sample.strays)).sum()
    lower, upper = sorted(_components(pair, fit), key=lambda part: part.median)
    counts, aic = (sample.returns, len(sample.strays)), float(deviance) + 2 * pair.size
    return Mixture(lower, upper, *counts, float(deviance), aic, fit.converged)


def _components(pair: Pair, fit: Fit) -> tuple[Component, Component]:
    """In the order of the pair's families."""
    weight = float(1 / (1 + np.exp(-fit.theta[0])))
    first, second = pair.parts(fit.theta)
    return _component(pair.first, first, weight), _component(pair.second, second, 1 - weight)


def _component(family: Family, theta: Array, weight: float) -> Component:
    centre = theta[0]
    offsets = _SPREADS * (np.exp(theta[1]) if family.has_spread else centre)
    if family.positive:
        edges = centre * np.exp(np.clip(offsets / centre, -60, np.log(FARTHEST_M / centre)))
    else:
        edges = centre + np.clip(offsets, -FARTHEST_M, FARTHEST_M)
    heights = (edges[1:] + edges[:-1]) / 2
    mass = np.exp(family.log_density(theta, heights)) * np.diff(edges)
    mass /= mass.sum()
    mean = float(mass @ heights)
    sd = float(np.sqrt(mass @ (heights - mean) ** 2))
    median = float(np.interp(0.5, np.cumsum(mass), edges[1:]))
    return Component(family.name, weight, mean, sd, median, family.parameters(theta), family, theta)
