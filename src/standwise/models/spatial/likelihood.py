"""The likelihood of a spatial linear model, for many nugget shares at the price of one.

The *nugget share* is the part of the error variance that is independent from plot to plot. The
*deviance* is minus twice the log likelihood.

The covariance is v ((1 - s) K + s I), for a total variance v, a nugget share s and a correlation
matrix K. One rotation (Householder's reduction) makes K tridiagonal and leaves I alone. After that,
each share costs time in proportion to the number of plots, not to its cube.

Plots of different areas have different nuggets. Each plot is first weighted so that its nugget is
that of the others, which gives the I above.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack
from scipy.spatial.distance import cdist

from standwise.models.frame import Floats
from standwise.models.spatial.covariance import Parameters, Sites

MIN_NUGGET_SHARE = 1e-8
"""Keeps the covariance invertible when plots coincide or the correlation is very smooth."""


@dataclass(frozen=True)
class DevianceTerms:
    """The parts of the deviance at a total variance of one, for each nugget share."""

    log_determinant: Floats
    sum_of_squares: Floats
    """The generalised sum of squared residuals."""
    degrees_of_freedom: int

    def deviance(self, variance: Floats) -> Floats:
        """Return minus twice the log likelihood at these total variances (Harville 1977)."""
        scale = self.degrees_of_freedom * np.log(2 * np.pi * variance)
        return self.log_determinant + scale + self.sum_of_squares / variance

    @property
    def best_variance(self) -> Floats:
        """The total variance that minimises the deviance, for each nugget share."""
        return self.sum_of_squares / self.degrees_of_freedom


class Likelihood:
    """One data set, prepared for evaluation under many covariances."""

    def __init__(self, sites: Sites, response: Floats, restricted: bool = True) -> None:
        self.sites = sites
        self._restricted = restricted
        # REML spends a degree of freedom on each coefficient.
        self._degrees_of_freedom = len(sites) - (sites.design.shape[1] if restricted else 0)
        self._weight = sites.noise**-0.5
        # An orthonormal design and its least-squares residuals give the same fit as the design and
        # the response do, and lose no digits to cancellation.
        basis, triangle = np.linalg.qr(sites.design * self._weight[:, None])
        weighted = response * self._weight
        self._columns = np.column_stack([basis, weighted - basis @ (basis.T @ weighted)])
        # This keeps the deviance finite when the regression fits every plot exactly.
        self._min_sum_of_squares = 1e-24 * float(weighted @ weighted) + 1e-100
        # The weighting and the change of basis both alter the determinants. This undoes that.
        self._log_determinant_offset = np.log(sites.noise).sum()
        if restricted:
            self._log_determinant_offset += 2 * np.log(np.abs(np.diag(triangle))).sum()

    @cached_property
    def distances(self) -> Floats:
        """The matrix of distances between the sites."""
        return cdist(self.sites.xy, self.sites.xy)

    def profile(self, shape: Parameters) -> Callable[[Floats], DevianceTerms]:
        """Return a function that gives the deviance's terms for an array of nugget shares.

        ``shape`` gives the correlations. It has no nugget, and a sill of one.
        """
        diagonal, off_diagonal, columns = self._tridiagonalise(shape)
        site_count, column_count = columns.shape

        def terms(shares: Floats) -> DevianceTerms:
            # The shares' systems are laid end to end, so that one call of LAPACK's tridiagonal
            # solver does them all. The pivots of each system multiply to its determinant.
            correlated_shares = 1 - shares[:, None]
            pivots, _, solved, _ = lapack.dptsv(
                (correlated_shares * diagonal + shares[:, None]).ravel(),
                (correlated_shares * off_diagonal).ravel()[:-1],
                np.tile(columns.T, len(shares)).T,
                overwrite_b=True,
            )
            # Take the systems apart again, into an array of shares by columns by sites.
            by_share = solved.T.reshape(column_count, len(shares), site_count).transpose(1, 0, 2)
            products = by_share @ columns
            return self._terms(np.log(pivots).reshape(-1, site_count).sum(axis=1), products)

        return terms

    def _terms(self, log_determinant: Floats, products: Floats) -> DevianceTerms:
        """Return the deviance's terms from log|S| and [X y]' S⁻¹ [X y], for each nugget share.

        S is the covariance, X the design and y the response. In the Cholesky factor of those
        products, the last squared pivot is the generalised sum of squared residuals. The others
        multiply to |X' S⁻¹ X|, which REML needs.
        """
        products[:, -1, -1] += self._min_sum_of_squares
        pivots = np.diagonal(np.linalg.cholesky(products), axis1=1, axis2=2) ** 2
        if self._restricted:
            log_determinant += np.log(pivots[:, :-1]).sum(axis=1)
        return DevianceTerms(
            log_determinant + self._log_determinant_offset, pivots[:, -1], self._degrees_of_freedom
        )

    def _tridiagonalise(self, shape: Parameters) -> tuple[Floats, Floats, Floats]:
        """Return the diagonal and off-diagonal of the rotated correlations, and the rotated data.

        The off-diagonal ends with an extra zero, which separates systems that are laid end to end.
        """
        site_count = len(self.sites)
        if not (shape.partial_sill or shape.stand_variance):
            return np.zeros(site_count), np.zeros(site_count), self._columns
        matrix = shape.correlation(self.distances)
        if shape.stand_variance:
            matrix *= shape.partial_sill
            same_stand = self.sites.share_stand(self.sites)
            np.add(matrix, shape.stand_variance, out=matrix, where=same_stand)
        np.fill_diagonal(matrix, 1.0)
        matrix *= self._weight
        matrix *= self._weight[:, None]
        # LAPACK is faster with room to work on 32 columns at a time.
        reflectors, diagonal, off_diagonal, scalars, _ = lapack.dsytrd(
            matrix.T, lower=True, lwork=32 * site_count, overwrite_a=True
        )
        # Apply the same rotation to the data. It leaves the first row as it is.
        rotated, *_ = lapack.dormqr(
            "L", "T", reflectors[1:, :-1], scalars, self._columns[1:], self._columns.shape[1]
        )
        return diagonal, np.append(off_diagonal, 0.0), np.vstack([self._columns[:1], rotated])
