"""How the errors of two places go together."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import special
from scipy.interpolate import CubicSpline
from scipy.spatial.distance import cdist

from standwise.models.frame import Floats, Indices

_NEGLIGIBLE = 100.0
"""exp(-100) is as good as zero, and smaller numbers slow the processor down many times."""


def _exponential(h: Floats, smoothness: float) -> Floats:
    decay = np.minimum(h, _NEGLIGIBLE)
    return np.exp(np.negative(decay, out=decay), out=decay)


def _spherical(h: Floats, smoothness: float) -> Floats:
    h = np.minimum(h, 1.0)
    return 1 - h * (1.5 - 0.5 * h * h)


def _gaussian(h: Floats, smoothness: float) -> Floats:
    return _exponential(h * h, smoothness)


def _matern(h: Floats, smoothness: float) -> Floats:
    u = np.sqrt(2 * smoothness) * h
    if smoothness == 1.5:
        return (1 + u) * _exponential(u, smoothness)
    curve = _matern_curve(smoothness)
    return np.where(u > 0, curve(np.log(np.clip(u, np.exp(curve.x[0]), _NEGLIGIBLE))), 1.0)


@lru_cache(maxsize=8)
def _matern_curve(smoothness: float) -> CubicSpline:
    """The Matérn correlation against log u; a spline is far cheaper than the Bessel function."""
    u = np.geomspace(1e-10, _NEGLIGIBLE, 3000)
    scale = 2 ** (1 - smoothness) / special.gamma(smoothness)
    return CubicSpline(np.log(u), scale * u**smoothness * special.kv(smoothness, u))


def _uncorrelated(h: Floats, smoothness: float) -> Floats:
    return np.zeros_like(h)


@dataclass(frozen=True)
class Covariance:
    """A correlation as a function of h, the distance over the range."""

    correlation: Callable[[Floats, float], Floats]
    range_step: float = 2.0
    """The ratio of neighbouring ranges in the search: small where local optima lie close."""


COVARIANCES: dict[str, Covariance] = {
    "exponential": Covariance(_exponential),
    "spherical": Covariance(_spherical, 1.2),
    "gaussian": Covariance(_gaussian, 1.4),
    "matern": Covariance(_matern, 1.7),
    "none": Covariance(_uncorrelated),
}


@dataclass(frozen=True)
class Sites:
    """Places with or without an observation. Every field has one row per site."""

    xy: Floats
    design: Floats
    """The regression's columns, the intercept among them."""
    noise: Floats
    """Each site's nugget as a multiple of the model's: above one for a small plot."""
    stand: Indices
    """Sites with the same number share a stand effect. A site with -1 has its own."""

    def __len__(self) -> int:
        return len(self.xy)

    def take(self, rows: NDArray | slice) -> Self:
        return type(self)(*(field[rows] for field in vars(self).values()))

    def share_stand(self, other: "Sites") -> NDArray[np.bool_]:
        return (self.stand[:, None] == other.stand) & (other.stand >= 0)


@dataclass(frozen=True)
class Parameters:
    """cov = partial_sill r(distance / range) + stand_variance [same stand] + nugget [same site]."""

    covariance: str
    partial_sill: float
    nugget: float
    range: float
    smoothness: float = 1.5
    stand_variance: float = 0.0

    @property
    def sill(self) -> float:
        return self.partial_sill + self.stand_variance + self.nugget

    def times(self, factor: float) -> Self:
        """The same correlations with all variances multiplied."""
        return replace(
            self,
            partial_sill=self.partial_sill * factor,
            nugget=self.nugget * factor,
            stand_variance=self.stand_variance * factor,
        )

    def correlation(self, distance: Floats) -> Floats:
        """The correlation of the spatial part alone."""
        return COVARIANCES[self.covariance].correlation(
            distance * (1 / self.range), self.smoothness
        )

    def between(self, first: Sites, second: Sites) -> Floats:
        """The covariances of two sets of different sites."""
        matrix = self.correlation(cdist(first.xy, second.xy))
        matrix *= self.partial_sill
        if self.stand_variance:
            np.add(matrix, self.stand_variance, out=matrix, where=first.share_stand(second))
        return matrix

    def variances(self, sites: Sites) -> Floats:
        return self.partial_sill + self.stand_variance + self.nugget * sites.noise

    def among(self, sites: Sites) -> Floats:
        """The covariance matrix of one set of sites."""
        matrix = self.between(sites, sites)
        np.fill_diagonal(matrix, self.variances(sites))
        return matrix
