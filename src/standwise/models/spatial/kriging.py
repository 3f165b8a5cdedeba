"""Universal kriging at known covariance parameters (Ver Hoef and Temesgen 2013)."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray
from scipy import linalg
from scipy.linalg import blas, lapack

from standwise.models.spatial.covariance import Array, Parameters, Sites
from standwise.models.spatial.threads import one_blas_thread

_CHUNK_VALUES = 2**17
"""Covariances held at once: few enough to stay in the processor's cache."""
_MOST_THREADS = 8
_BANDS = 6
_MAP_TARGETS = 10_000
_SAFE_NUGGET_SHARE = 0.01
"""For so many targets and with such a nugget, the costliest term of the variance is computed in
single precision. That halves its time and leaves about five digits of the standard error."""


class Kriging:
    """Observations with their covariance factorised, ready to predict any weighted sum."""

    @one_blas_thread()
    def __init__(self, sites: Sites, response: Array, parameters: Parameters) -> None:
        self.sites, self.response, self.parameters = sites, response, parameters
        self._whitener = None
        if parameters.partial_sill or parameters.stand_variance:
            matrix = parameters.among(sites).T
            factor = linalg.cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)
            self._whitener, _ = lapack.dtrtri(factor, lower=True, overwrite_c=True)
        basis, triangle = np.linalg.qr(self._whiten(sites.design))
        self._root = linalg.solve_triangular(triangle, np.eye(len(triangle)))
        whitened = self._whiten(response[:, None])[:, 0]
        projected = basis.T @ whitened
        self.coefficients = self._root @ projected
        # S⁻¹ times the residuals, and then S⁻¹X times the root of V.
        self._solved = self._whiten(np.column_stack([whitened - basis @ projected, basis]), True)

    @property
    def coefficient_covariance(self) -> Array:
        return self._root @ self._root.T

    @property
    def residuals(self) -> Array:
        """The observations less the regression."""
        return self.response - self.sites.design @ self.coefficients

    @one_blas_thread()
    def predict(self, targets: Sites) -> tuple[Array, Array]:
        """The prediction and its error variance for a new observation at each target."""
        parameters = self.parameters
        mean, variance = np.empty(len(targets)), parameters.variances(targets)
        if self._whitener is None:
            spread = np.square(targets.design @ self._root).sum(axis=1)
            return targets.design @ self.coefficients, variance + spread
        safe = parameters.nugget > _SAFE_NUGGET_SHARE * parameters.sill
        single = safe and len(targets) >= _MAP_TARGETS
        step = max(256, _CHUNK_VALUES // len(self.sites))

        def predict_chunk(start: int) -> None:
            rows = slice(start, start + step)
            chunk = targets.take(rows)
            mean[rows], variance[rows] = self.predict_sums(
                chunk.design, parameters.between(chunk, self.sites), variance[rows], single
            )

        with ThreadPoolExecutor(min(cpu_count(), _MOST_THREADS) if single else 1) as pool:
            list(pool.map(predict_chunk, range(0, len(targets), step)))
        return mean, variance

    def predict_sums(
        self, design: Array, covariances: Array, variances: Array, single: bool = False
    ) -> tuple[Array, Array]:
        """Predictions and error variances of weighted sums b'y, a row for each.

        The arguments are b'X, the sum's covariance c with each observation, and its own variance
        b'Sb. The error variance is b'Sb - c'S⁻¹c + d'Vd, where d = X'b - X'S⁻¹c.
        """
        products = covariances @ self._solved
        unexplained = design @ self._root - products[:, 1:]
        variance = variances + np.vecdot(unexplained, unexplained)
        variance -= self._explained(covariances, single)
        return design @ self.coefficients + products[:, 0], np.maximum(variance, 0.0)

    def leave_one_out(self) -> tuple[Array, Array]:
        """Each observation predicted from the others, and the error variance (Dubrule 1983).

        Both are NaN for an observation that alone determines a coefficient.
        """
        if self._whitener is None:
            precision = 1 / self.parameters.variances(self.sites)
        else:
            precision = np.einsum("ij,ij->j", self._whitener, self._whitener)
        rest = precision - np.square(self._solved[:, 1:]).sum(axis=1)
        rest[rest < 1e-10 * precision] = np.nan
        return self.response - self._solved[:, 0] / rest, 1 / rest

    def _whiten(self, columns: Array, transposed: bool = False) -> Array:
        """W or its transpose times the columns, where W is lower triangular and W'W = S⁻¹."""
        if self._whitener is None:
            return columns / np.sqrt(self.parameters.variances(self.sites))[:, None]
        return blas.dtrmm(1.0, self._whitener, columns, lower=True, trans_a=transposed)

    def _explained(self, covariances: Array, single: bool) -> Array:
        """c'S⁻¹c for each row c."""
        if not single:
            whitened = self._whiten(covariances.T).T
            return np.vecdot(whitened, whitened)
        sill, columns = self.parameters.sill, np.empty(covariances.shape, np.float32)
        np.multiply(covariances, 1 / sill, out=columns)
        columns, explained = _flushed(columns), np.zeros(len(columns))
        for band in self._bands:
            part = columns[:, : len(band)] @ band
            explained += np.vecdot(part, part)
        return sill * explained

    @cached_property
    def _bands(self) -> list[NDArray[np.float32]]:
        """W' for a sill of one, in bands of columns that leave out most of its zeros.

        NumPy multiplies these without holding the interpreter's lock, so threads can share a map.
        """
        upper = _flushed((self._whitener * np.sqrt(self.parameters.sill)).T.astype(np.float32))
        width = 16 * -(-len(upper) // (16 * _BANDS))
        ends = range(width, len(upper) + width, width)
        return [np.ascontiguousarray(upper[:end, end - width : end]) for end in ends]


def _flushed(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Round the tiniest values to zero in place: their products would be slow subnormal numbers."""
    values += 1e-8
    values -= 1e-8
    return values
