"""Universal kriging at known covariance parameters (Ver Hoef and Temesgen 2013)."""

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from standwise.models.spatial.covariance import Array, Parameters, Sites

_CHUNK_VALUES = 2**17
"""Covariances held at once: few enough to stay in the processor's cache."""


class Kriging:
    """Observations with their covariance factorised, ready to predict any weighted sum."""

    def __init__(self, sites: Sites, response: Array, parameters: Parameters) -> None:
        self.sites, self.response, self.parameters = sites, response, parameters
        self._whitener = None
        if parameters.partial_sill or parameters.stand_variance:
            matrix = parameters.among(sites).T
            factor = linalg.cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)
            self._whitener, _ = lapack.dtrtri(factor, lower=True, overwrite_c=True)
        self._basis, triangle = np.linalg.qr(self._whiten(sites.design))
        self._root = linalg.solve_triangular(triangle, np.eye(len(triangle)))
        whitened = self._whiten(response[:, None])[:, 0]
        projected = self._basis.T @ whitened
        self.coefficients = self._root @ projected
        self._innovations = whitened - self._basis @ projected

    @property
    def coefficient_covariance(self) -> Array:
        return self._root @ self._root.T

    @property
    def residuals(self) -> Array:
        """The observations less the regression."""
        return self.response - self.sites.design @ self.coefficients

    def predict(self, targets: Sites) -> tuple[Array, Array]:
        """The prediction and its error variance for a new observation at each target."""
        mean, variance = np.empty(len(targets)), self.parameters.variances(targets)
        if self._whitener is None:
            spread = np.square(targets.design @ self._root).sum(axis=1)
            return targets.design @ self.coefficients, variance + spread
        step = max(256, _CHUNK_VALUES // len(self.sites))
        for start in range(0, len(targets), step):
            rows = slice(start, start + step)
            chunk = targets.take(rows)
            covariances = self.parameters.between(chunk, self.sites)
            mean[rows], variance[rows] = self.predict_sums(
                chunk.design, covariances, variance[rows]
            )
        return mean, variance

    def predict_sums(
        self, design: Array, covariances: Array, variances: Array
    ) -> tuple[Array, Array]:
        """Predictions and error variances of weighted sums b'y, a row for each.

        The arguments are b'X, the sum's covariance c with each observation, and its own variance
        b'Sb. The error variance is b'Sb - c'S⁻¹c + d'Vd, where d = X'b - X'S⁻¹c.
        """
        whitened = self._whiten(covariances.T).T
        mean = design @ self.coefficients + whitened @ self._innovations
        unexplained = design @ self._root - whitened @ self._basis
        variance = variances - np.vecdot(whitened, whitened) + np.vecdot(unexplained, unexplained)
        return mean, np.maximum(variance, 0.0)

    def leave_one_out(self) -> tuple[Array, Array]:
        """Each observation predicted from the others, and the error variance (Dubrule 1983).

        Both are NaN for an observation that alone determines a coefficient.
        """
        if self._whitener is None:
            precision = 1 / self.parameters.variances(self.sites)
            leverage = precision * np.square(self._basis).sum(axis=1)
            weighted = np.sqrt(precision) * self._innovations
        else:
            precision = np.einsum("ij,ij->j", self._whitener, self._whitener)
            leverage = np.square(self._whitener.T @ self._basis).sum(axis=1)
            weighted = self._whitener.T @ self._innovations
        rest = np.where(leverage < (1 - 1e-10) * precision, precision - leverage, np.nan)
        return self.response - weighted / rest, 1 / rest

    def _whiten(self, columns: Array) -> Array:
        if self._whitener is None:
            return columns / np.sqrt(self.parameters.variances(self.sites))[:, None]
        return blas.dtrmm(1.0, self._whitener, columns, lower=True)
