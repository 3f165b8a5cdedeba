"""The covariance of a spatial linear model's errors, and the sites that it applies to.

The terms are those of geostatistics. The *partial sill* is the variance that is spatially
correlated, and the *range* is the distance by which that correlation is scaled. The *nugget* is the
variance that no two sites share. The *sill* is the total variance.

Each correlation function takes h, the distance divided by the range, and a smoothness that only the
Matérn function uses.
"""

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

MAX_EXPONENT = 100.0
"""exp(-100) is as good as zero, and smaller numbers slow the processor down many times."""


def _exponential(h: Floats, smoothness: float) -> Floats:
    """Return exp(-h)."""
    decay = np.minimum(h, MAX_EXPONENT)
    return np.exp(np.negative(decay, out=decay), out=decay)


def _spherical(h: Floats, smoothness: float) -> Floats:
    """Return 1 - 1.5 h + 0.5 h³ up to h = 1, and zero beyond."""
    h = np.minimum(h, 1.0)
    return 1 - h * (1.5 - 0.5 * h * h)


def _gaussian(h: Floats, smoothness: float) -> Floats:
    """Return exp(-h²)."""
    return _exponential(h * h, smoothness)


def _matern(h: Floats, smoothness: float) -> Floats:
    """Return 2^(1 - v) u^v K_v(u) / Γ(v), for the smoothness v and u = h √(2v)."""
    u = np.sqrt(2 * smoothness) * h
    if smoothness == 1.5:  # the usual smoothness has a closed form
        return (1 + u) * _exponential(u, smoothness)
    spline = _matern_spline(smoothness)
    smallest_u = np.exp(spline.x[0])
    log_u = np.log(np.clip(u, smallest_u, MAX_EXPONENT))  # kept within the spline's knots
    return np.where(u > 0, spline(log_u), 1.0)


@lru_cache(maxsize=8)
def _matern_spline(smoothness: float) -> CubicSpline:
    """Return the Matérn correlation as a spline in log u, far cheaper than the Bessel function."""
    u = np.geomspace(1e-10, MAX_EXPONENT, 3000)
    scale = 2 ** (1 - smoothness) / special.gamma(smoothness)
    return CubicSpline(np.log(u), scale * u**smoothness * special.kv(smoothness, u))


def _uncorrelated(h: Floats, smoothness: float) -> Floats:
    return np.zeros_like(h)


@dataclass(frozen=True)
class CovarianceFamily:
    """A correlation function, and how finely its range must be searched."""

    correlation: Callable[[Floats, float], Floats]
    range_step: float = 2.0
    """The ratio of neighbouring ranges in the search: small where local optima lie close."""


COVARIANCES: dict[str, CovarianceFamily] = {
    "exponential": CovarianceFamily(_exponential),
    "spherical": CovarianceFamily(_spherical, range_step=1.2),
    "gaussian": CovarianceFamily(_gaussian, range_step=1.4),
    "matern": CovarianceFamily(_matern, range_step=1.7),
    "none": CovarianceFamily(_uncorrelated),
}


@dataclass(frozen=True)
class Sites:
    """Plots or cells as the spatial model takes them. Every field has one row per site."""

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
        """Return some of the sites."""
        return type(self)(*(field[rows] for field in vars(self).values()))

    def share_stand(self, other: "Sites") -> NDArray[np.bool_]:
        """Return whether each of these sites (rows) is in one stand with each other (columns)."""
        return (self.stand[:, None] == other.stand) & (other.stand >= 0)


@dataclass(frozen=True)
class Parameters:
    """The parameters of a covariance. ``covariance`` names its family in ``COVARIANCES``.

    Two sites have the covariance ``partial_sill`` times the correlation at their distance, plus
    ``stand_variance`` if they are in one stand. A site's own variance also includes the ``nugget``.
    """

    covariance: str
    partial_sill: float
    nugget: float
    range: float
    smoothness: float = 1.5
    stand_variance: float = 0.0

    @property
    def sill(self) -> float:
        """The total variance of a site of the typical area."""
        return self.partial_sill + self.stand_variance + self.nugget

    def times(self, factor: float) -> Self:
        """Return the same correlations with all variances multiplied by a factor."""
        return replace(
            self,
            partial_sill=self.partial_sill * factor,
            nugget=self.nugget * factor,
            stand_variance=self.stand_variance * factor,
        )

    def correlation(self, distance: Floats) -> Floats:
        """Return the correlation of the spatial part alone, at these distances."""
        return COVARIANCES[self.covariance].correlation(
            distance * (1 / self.range), self.smoothness
        )

    def between(self, first: Sites, second: Sites) -> Floats:
        """Return the covariances of two sets of different sites, with a row for each first site."""
        matrix = self.correlation(cdist(first.xy, second.xy))
        matrix *= self.partial_sill
        if self.stand_variance:
            np.add(matrix, self.stand_variance, out=matrix, where=first.share_stand(second))
        return matrix

    def variances(self, sites: Sites) -> Floats:
        """Return each site's variance, with its nugget."""
        return self.partial_sill + self.stand_variance + self.nugget * sites.noise

    def among(self, sites: Sites) -> Floats:
        """Return the covariance matrix of one set of sites."""
        matrix = self.between(sites, sites)
        np.fill_diagonal(matrix, self.variances(sites))
        return matrix
