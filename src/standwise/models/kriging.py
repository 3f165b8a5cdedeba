"""Kriging at a known covariance (Ver Hoef and Temesgen 2013): the one solver of every model."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.linalg import blas, lapack

from standwise.models.frame import Floats, Indices

_BANDS = 6


def whitener(covariance: Floats) -> Floats:
    """The lower triangular W for which W'W is the inverse of the covariance."""
    if not len(covariance):
        return covariance
    factor = linalg.cholesky(covariance.T, lower=True, check_finite=False)
    return lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]


class Kriging:
    """Observations with their covariance S factorised, ready to predict any weighted sum.

    For independent errors, ``covariance`` may be only the diagonal. ``design`` holds the columns X
    of a regression; without it the mean is zero. If it was fitted to more than these observations,
    ``regression`` gives its coefficients and the root of their covariance.
    """

    def __init__(
        self,
        covariance: Floats,
        response: Floats,
        design: Floats | None = None,
        regression: tuple[Floats, Floats] | None = None,
    ) -> None:
        self.response = response
        self.white = whitener(covariance) if covariance.ndim == 2 else covariance**-0.5
        basis, self._root = np.zeros((len(response), 0)), np.zeros((0, 0))
        residuals = self.whiten(response[:, None])[:, 0]
        if design is not None and regression is not None:
            (self.coefficients, self._root), basis = regression, self.whiten(design)
            residuals, basis = residuals - basis @ self.coefficients, basis @ self._root
        else:
            if design is not None:
                basis, triangle = np.linalg.qr(self.whiten(design))
                self._root = linalg.solve_triangular(triangle, np.eye(len(triangle)))
            projected = basis.T @ residuals
            self.coefficients, residuals = self._root @ projected, residuals - basis @ projected
        # S⁻¹ times the residuals, and then S⁻¹X times the root of V.
        self._solved = self.whiten(np.column_stack([residuals, basis]), True)
        self._diagonal = (covariance.diagonal() if covariance.ndim == 2 else covariance).copy()

    @property
    def solved(self) -> Floats:
        """S⁻¹ times the residuals."""
        return self._solved[:, 0]

    @property
    def coefficient_covariance(self) -> Floats:
        return self._root @ self._root.T

    def predict(
        self,
        covariances: Floats | None,
        variances: Floats,
        design: Floats | None = None,
        single: bool = False,
    ) -> tuple[Floats, Floats]:
        """Predictions and error variances of units, or of weighted sums b'y, a row for each.

        The arguments are the covariance c with each observation (None if there is none), the own
        variance b'Sb, and b'X. The error variance is b'Sb - c'S⁻¹c + d'Vd, where d = X'b - X'S⁻¹c.
        ``single`` precision halves the time of c'S⁻¹c, and leaves about five digits of the error
        where the nugget is not tiny.
        """
        design = np.zeros((len(variances), 0)) if design is None else design
        mean, unexplained = design @ self.coefficients, design @ self._root
        if covariances is not None:
            products = covariances @ self._solved
            mean, unexplained = mean + products[:, 0], unexplained - products[:, 1:]
            variances = variances - self._explained(covariances, single)
        return mean, np.maximum(variances + np.vecdot(unexplained, unexplained), 0.0)

    def explain(self, covariances: Floats, design: Floats) -> tuple[Floats, Floats]:
        """The parts of that variance, c'S⁻¹c and d times the root of V, which add up over sets of
        observations that are independent but for the regression."""
        rest = design @ self._root - covariances @ self._solved[:, 1:]
        return self._explained(covariances, False), rest

    def held_out(self, groups: Indices | None = None) -> tuple[Floats, Floats]:
        """Each observation predicted without it or its group, and the variance (Dubrule 1983).

        Both are NaN for an observation that alone determines a coefficient.
        """
        white, fixed = self.white, self._solved[:, 1:]
        precision = np.einsum("ij,ij->j", white, white) if white.ndim == 2 else white**2
        rest = precision - np.vecdot(fixed, fixed)
        variance = 1 / np.where(rest < 1e-10 * precision, np.nan, rest)
        error = variance * self.solved
        for group in () if groups is None else np.flatnonzero(np.bincount(groups) > 1):
            own = np.flatnonzero(groups == group)
            errors = np.linalg.inv(white[:, own].T @ white[:, own] - fixed[own] @ fixed[own].T)
            error[own], variance[own] = errors @ self.solved[own], errors.diagonal()
        return self.response - error, variance

    def whiten(self, columns: Floats, transposed: bool = False) -> Floats:
        """W or its transpose times the columns."""
        if self.white.ndim == 1:
            return columns * self.white[:, None]
        return blas.dtrmm(1.0, self.white, columns, lower=True, trans_a=transposed)

    def _explained(self, covariances: Floats, single: bool) -> Floats:
        """c'S⁻¹c for each row c."""
        if not single:
            whitened = self.whiten(covariances.T).T
            return np.vecdot(whitened, whitened)
        columns = np.empty(covariances.shape, np.float32)
        np.multiply(covariances, 1 / self._sill, out=columns)
        columns, explained = _flushed(columns), np.zeros(len(columns))
        for band in self._bands:
            part = columns[:, : len(band)] @ band
            explained += np.vecdot(part, part)
        return self._sill * explained

    @cached_property
    def _sill(self) -> float:
        return float(np.median(self._diagonal))

    @cached_property
    def _bands(self) -> list[NDArray[np.float32]]:
        """W' for a sill of one, in bands of columns that leave out most of its zeros.

        NumPy multiplies these without holding the interpreter's lock, so threads can share a map.
        """
        upper = _flushed((self.white * np.sqrt(self._sill)).T.astype(np.float32))
        width = 16 * -(-len(upper) // (16 * _BANDS))
        ends = range(width, len(upper) + width, width)
        return [np.ascontiguousarray(upper[:end, end - width : end]) for end in ends]


def _flushed(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Round the tiniest values to zero in place: their products would be slow subnormal numbers."""
    values += 1e-8
    values -= 1e-8
    return values
