"""The full description of one plot's fitted mixture: components, parameters, deviance and AIC.

Maps need only the layer indices, which come from a fit to binned heights. Here that fit is
continued on the unbinned heights, so that its deviance can be compared with other software's.

A ``Pair`` is two distribution families. A fit's ``theta`` holds the log odds of the first family's
weight, and then each family's parameters: its centre, the log of its spread, and any shapes.
*Strays* are high outliers, such as birds.
"""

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
from standwise.lidar.layers.profiles import MIN_HEIGHT_M, bin_heights
from standwise.returns import Returns
from standwise.units import LAYERS

COMPONENT_COLUMNS = ("family", "weight", "mean", "sd", "median")
MAX_INTEGRATION_M = 1e4
"""Moments are integrated only this far, since some heavy-tailed families have no finite ones."""
_INTEGRATION_GRID = np.sinh(np.linspace(-11, 11, 4001))
"""Distances from a component's centre, in spreads. They are dense near it and sparse in the
tails."""

MIN_LOG_RATIO = -60
"""For a family of positive values, the grid goes down to e⁻⁶⁰ times the centre: in effect, zero."""


@dataclass(frozen=True)
class Sample:
    """The canopy heights of one unit (a plot or a cell), both unbinned and binned."""

    heights: Array
    """The distinct heights above the cut-off, in ascending order and without outliers."""
    counts: Array
    """The number of returns at each of those heights."""
    bin_means: Array
    bin_counts: Array
    """``bin_means`` and ``bin_counts`` describe the bins that hold returns."""
    strays: Array
    """The heights of the high outliers, which take no part in the fit."""

    @classmethod
    def of(cls, heights: ArrayLike, cutoff_m: float) -> Self:
        """Return the sample of those heights that are above the cut-off."""
        heights = np.asarray(heights, dtype=np.float32).ravel()
        # bin_heights takes many units, so this one is passed as a batch of one, and is row 0.
        profile = bin_heights(np.array([0, len(heights)]), heights, cutoff_m)
        filled = profile.counts[0] > 0
        is_canopy = np.isfinite(heights) & (heights > np.float32(max(cutoff_m, MIN_HEIGHT_M)))
        canopy = np.sort(heights[is_canopy]).astype(np.float64)
        # The profile leaves out the outliers, which are the highest returns.
        fitted, strays = np.split(canopy, [int(profile.counts.sum())])
        distinct, counts = np.unique(fitted, return_counts=True)
        return cls(
            heights=distinct,
            counts=counts.astype(np.float64),
            bin_means=profile.means[0, filled],
            bin_counts=profile.counts[0, filled],
            strays=strays,
        )

    @property
    def returns(self) -> int:
        """The number of canopy returns, outliers included."""
        return int(self.counts.sum()) + len(self.strays)

    def fit(self, pair: Pair) -> Fit | None:
        """Fit the pair to the binned heights, as is done for the layer indices."""
        means = self.bin_means
        uses_scipy_family = not pair.compiled
        if uses_scipy_family and len(means) > 1:
            # Some of SciPy's densities are zero beyond an edge. The outer bins are moved to the
            # extreme heights, so that the fit cannot leave any return beyond such an edge.
            means = np.concatenate([self.heights[:1], means[1:-1], self.heights[-1:]])
        return pair.fit(means, self.bin_counts)

    def deviance(self, pair: Pair, fit: Fit) -> float:
        """Return minus twice the log likelihood of the unbinned heights, without the outliers."""
        return -2 * self.counts @ np.logaddexp(*pair.log_components(fit.theta, self.heights))


def unit_samples(returns: Returns, cutoff_m: float) -> list[Sample]:
    """Return the sample of canopy heights of each unit."""
    return [
        Sample.of(returns.height[start:stop], cutoff_m) for start, stop in pairwise(returns.starts)
    ]


@dataclass(frozen=True)
class Component:
    """One of a mixture's two distributions. Lengths are metres."""

    family: str
    weight: float
    mean: float
    sd: float
    median: float
    parameters: dict[str, float]
    """``loc``, ``scale``, ``shape``, ``shape2`` and so on, defined as in SciPy where possible."""
    _family: Family = field(repr=False, compare=False)
    _theta: Array = field(repr=False, compare=False)

    def density(self, heights: ArrayLike) -> Array:
        """Return the weighted density. The two components' densities add up to the mixture's."""
        heights = np.array(heights, dtype=np.float64, ndmin=1)
        inside = heights > (0 if self._family.positive else -np.inf)
        density = np.zeros_like(heights)
        density[inside] = np.exp(self._family.log_density(self._theta, heights[inside]))
        return self.weight * density


@dataclass(frozen=True)
class Mixture:
    """A fitted mixture of two distributions of canopy heights.

    The component with the lower median is called the understorey, even if the canopy has only one
    layer.
    """

    understorey: Component
    overstorey: Component
    returns: int
    """The number of returns above the cut-off."""
    strays: int
    """How many of those returns were high outliers, and so took no part in the fit."""
    deviance: float
    """Minus twice the log likelihood of the untruncated mixture at all those returns' heights."""
    aic: float
    converged: bool

    def record(self) -> dict[str, Any]:
        """Return the mixture as one row of ``plot_fits.csv``."""
        row = {name: getattr(self, name) for name in ("deviance", "aic", "converged")}
        for layer, component in zip(LAYERS, (self.understorey, self.overstorey), strict=True):
            summary = {name: getattr(component, name) for name in COMPONENT_COLUMNS}
            row |= {
                f"{layer}_{name}": value for name, value in (summary | component.parameters).items()
            }
        return row


def fit_mixture(
    heights: ArrayLike, families: Sequence[str] = DEFAULT_PAIR, cutoff_m: float = 1.5
) -> Mixture | None:
    """Fit a mixture of two distributions to canopy heights by maximum likelihood.

    Parameters
    ----------
    heights
        The heights of one plot's returns, in metres above the ground.
    families
        The names of two distribution families. Either may end up as the understorey.
    cutoff_m
        Only the returns above this height are fitted.

    Returns
    -------
    Mixture or None
        The fit, or None if the heights are too few or too alike to support two components.

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> heights = np.append(random.normal(6, 1, 600), random.normal(24, 3, 1400))
    >>> mixture = fit_mixture(heights, ["normal", "normal"])
    >>> round(mixture.understorey.weight, 2), round(mixture.overstorey.mean)
    (0.3, 24)
    """
    return fit_sample(Sample.of(heights, cutoff_m), find_pair(families))


def fit_sample(sample: Sample, pair: Pair) -> Mixture | None:
    """Fit the binned heights, and then continue the fit on the unbinned ones."""
    fit = sample.fit(pair)
    if fit is None:
        return None
    fit = pair.refine(fit, sample.heights, sample.counts)
    deviance = sample.deviance(pair, fit)
    if len(sample.strays):
        deviance -= 2 * np.logaddexp(*pair.log_components(fit.theta, sample.strays)).sum()
    lower, upper = sorted(_components(pair, fit), key=lambda component: component.median)
    return Mixture(
        understorey=lower,
        overstorey=upper,
        returns=sample.returns,
        strays=len(sample.strays),
        deviance=float(deviance),
        aic=float(deviance) + 2 * pair.size,
        converged=fit.converged,
    )


def _components(pair: Pair, fit: Fit) -> tuple[Component, Component]:
    """Return the two fitted components, in the order of the pair's families."""
    weight = float(1 / (1 + np.exp(-fit.log_odds)))
    first, second = pair.split_parameters(fit.theta)
    return _component(pair.first, first, weight), _component(pair.second, second, 1 - weight)


def _component(family: Family, theta: Array, weight: float) -> Component:
    """Return a component, with its mean, standard deviation and median integrated numerically."""
    centre = theta[0]
    spread = np.exp(theta[1]) if family.has_spread else centre
    offsets = _INTEGRATION_GRID * spread
    if family.positive:  # lay the grid out on a log scale, so that it stays above zero
        log_ratios = np.clip(offsets / centre, MIN_LOG_RATIO, np.log(MAX_INTEGRATION_M / centre))
        edges = centre * np.exp(log_ratios)
    else:
        edges = centre + np.clip(offsets, -MAX_INTEGRATION_M, MAX_INTEGRATION_M)
    heights = (edges[1:] + edges[:-1]) / 2
    mass = np.exp(family.log_density(theta, heights)) * np.diff(edges)
    mass /= mass.sum()
    mean = float(mass @ heights)
    sd = float(np.sqrt(mass @ (heights - mean) ** 2))
    median = float(np.interp(0.5, np.cumsum(mass), edges[1:]))
    return Component(family.name, weight, mean, sd, median, family.parameters(theta), family, theta)
