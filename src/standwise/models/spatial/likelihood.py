"""The likelihood of a spatial linear model, for many nugget shares at the price of one.

The covariance is v ((1 - s) K + s I) for a total variance v, a nugget share s and a correlation
matrix K. One orthogonal reduction makes K tridiagonal and leaves I alone, so after it each share
costs time in proportion to the number of plots, not to its cube.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack
from scipy.spatial.distance import cdist

from standwise.models.frame import Floats
from standwise.models.spatial.covariance import Parameters, Sites

LEAST_NUGGET_SHARE = 1e-8
"""Keeps the covariance invertible when plots coincide or the correlation is very smooth."""


@dataclass(frozen=True)
class DevianceTerms:
    """The parts of the deviance at a total variance of one, for each nugget share."""

    log_determinant: Floats
    squares: Floats
    """The generalised sum of squared residuals."""
    freedom: int

    def deviance(self, variance: Floats) -> Floats:
        """Minus twice the log likelihood (Harville 1977 for the restricted one)."""
        scale = self.freedom * np.log(2 * np.pi * variance)
        return self.log_determinant + scale + self.squares / variance

    @property
    def best_variance(self) -> Floats:
        return self.squares / self.freedom


class Likelihood:
    """One data set, prepared for evaluation under many covariances."""

    def __init__(self, sites: Sites, response: Floats, restricted: bool = True) -> None:
        self.sites = sites
        self._restricted = restricted
        self._freedom = len(sites) - restricted * sites.design.shape[1]
        self._weight = sites.noise**-0.5
        # An orthonormal design and its residuals give the same fit without cancellation.
        basis, triangle = np.linalg.qr(sites.design * self._weight[:, None])
        weighted = response * self._weight
        self._columns = np.column_stack([basis, weighted - basis @ (basis.T @ weighted)])
        self._least_squares = 1e-24 * float(weighted @ weighted) + 1e-100
        self._constant = np.log(sites.noise).sum()
        self._constant += restricted * 2 * np.log(np.abs(np.diag(triangle))).sum()

    @cached_property
    def distances(self) -> Floats:
        return cdist(self.sites.xy, self.sites.xy)

    def profile(self, shape: Parameters) -> Callable[[Floats], DevianceTerms]:
        """The terms as a function of nugget shares. ``shape`` has no nugget and a sill of one."""
        diagonal, beside, columns = self._reduce(shape)
        size, width = columns.shape

        def terms(shares: Floats) -> DevianceTerms:
            # The shares' systems are laid end to end, so that one call solves them all.
            rest = 1 - shares[:, None]
            pivots, _, solved, _ = lapack.dptsv(
                (rest * diagonal + shares[:, None]).ravel(),
                (rest * beside).ravel()[:-1],
                np.tile(columns.T, len(shares)).T,
                overwrite_b=True,
            )
            products = solved.T.reshape(width, len(shares), size).transpose(1, 0, 2) @ columns
            return self._terms(np.log(pivots).reshape(-1, size).sum(axis=1), products)

        return terms

    def _terms(self, log_determinant: Floats, products: Floats) -> DevianceTerms:
        products[:, -1, -1] += self._least_squares
        pivots = np.diagonal(np.linalg.cholesky(products), axis1=1, axis2=2) ** 2
        if self._restricted:
            log_determinant += np.log(pivots[:, :-1]).sum(axis=1)
        return DevianceTerms(log_determinant + self._constant, pivots[:, -1], self._freedom)

    def _reduce(self, shape: Parameters) -> tuple[Floats, Floats, Floats]:
        """The tridiagonal form of the correlations, and the data in its basis."""
        size = len(self.sites)
        if not (shape.partial_sill or shape.stand_variance):
            return np.zeros(size), np.zeros(size), self._columns
        matrix = shape.correlation(self.distances)
        if shape.stand_variance:
            matrix *= shape.partial_sill
            same = self.sites.share_stand(self.sites)
            np.add(matrix, shape.stand_variance, out=matrix, where=same)
        np.fill_diagonal(matrix, 1.0)
        matrix *= self._weight
        matrix *= self._weight[:, None]
        reflectors, diagonal, beside, scalars, _ = lapack.dsytrd(
            matrix.T, lower=True, lwork=32 * size, overwrite_a=True
        )
        rotated, *_ = lapack.dormqr(
            "L", "T", reflectors[1:, :-1], scalars, self._columns[1:], self._columns.shape[1]
        )
        return diagonal, np.append(beside, 0.0), np.vstack([self._columns[:1], rotated])
