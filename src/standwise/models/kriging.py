"""Kriging at a known covariance: the one solver that every model uses.

Kriging is best linear unbiased prediction (see Ver Hoef and Temesgen 2013). It predicts by a
regression, plus the part of the observations' residuals that their covariance carries over to the
target. The docstrings here use this notation:

- S is the covariance matrix of the observations, and X is their design matrix.
- W is the *whitening* matrix, with W'W = S⁻¹. Multiplying by W makes the errors independent with
  variance 1, so that generalised least squares becomes ordinary least squares.
- V is the covariance of the estimated coefficients, and R is its *root*: R R' = V.
- For a target, c is its covariance with each observation and x is its row of the design. Then
  d = x - X'S⁻¹c is the part of x that the observations' kriging weights do not reproduce.

A target is a plot or a cell, or a weighted sum of them.
"""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.linalg import blas, lapack

from standwise.models.frame import Floats, Indices

BAND_COUNT = 6
"""In single precision, the triangular W is multiplied in this many bands of columns."""
BAND_ALIGNMENT = 16
"""A band's width is a multiple of this, which suits the processor's vector instructions."""
MIN_PRECISION_SHARE = 1e-10
"""If the regression leaves less than this share of an observation's precision, then that
observation alone determines a coefficient."""


def whitener(covariance: Floats) -> Floats:
    """Return the lower triangular W for which W'W is the inverse of the covariance."""
    if not len(covariance):
        return covariance
    factor, failed_at = lapack.dpotrf(covariance.T, lower=True)
    if failed_at:
        raise linalg.LinAlgError("The covariance matrix is not positive definite.")
    inverse_factor, _ = lapack.dtrtri(factor, lower=True, overwrite_c=True)
    return inverse_factor


class Kriging:
    """Observations with their covariance factorised, ready to predict any target.

    Parameters
    ----------
    covariance
        S, or for independent errors only its diagonal.
    response
        The observed values.
    design
        X. Without it the mean is zero, which is simple kriging.
    regression
        The coefficients and an upper triangular R, if the regression was fitted to more than these
        observations. By default it is fitted here, by generalised least squares.
    white
        W, if it has been computed already.
    """

    def __init__(
        self,
        covariance: Floats,
        response: Floats,
        design: Floats | None = None,
        regression: tuple[Floats, Floats] | None = None,
        white: Floats | None = None,
    ) -> None:
        self.response = response
        if white is None:
            white = whitener(covariance) if covariance.ndim == 2 else covariance**-0.5
        self.white = white
        basis, self._covariance_root = np.zeros((len(response), 0)), np.zeros((0, 0))
        residuals = self.whiten(response[:, None])[:, 0]
        if design is not None and regression is not None:
            # The regression is given, so only take its residuals.
            self.coefficients, self._covariance_root = regression
            whitened_design = self.whiten(design)
            residuals = residuals - whitened_design @ self.coefficients
            basis = blas.dtrmm(1.0, self._covariance_root, whitened_design, side=1)
        else:
            # Fit the regression by QR decomposition. With no design, all these arrays are empty.
            if design is not None:
                basis, triangle = np.linalg.qr(self.whiten(design))
                self._covariance_root = linalg.solve_triangular(triangle, np.eye(len(triangle)))
            projected = basis.T @ residuals
            self.coefficients = self._covariance_root @ projected
            residuals = residuals - basis @ projected
        # Either way, the residuals are whitened and the basis is W X R. So the first column here
        # is S⁻¹ times the residuals, and the other columns are S⁻¹ X R.
        self._solved = self.whiten(np.column_stack([residuals, basis]), transposed=True)
        self._diagonal = (covariance.diagonal() if covariance.ndim == 2 else covariance).copy()

    @property
    def solved(self) -> Floats:
        """S⁻¹ times the regression's residuals. Times c, it is what kriging adds to a target."""
        return self._solved[:, 0]

    @property
    def coefficient_covariance(self) -> Floats:
        """V, the covariance matrix of the regression's coefficients."""
        return self._covariance_root @ self._covariance_root.T

    def predict(
        self,
        covariances: Floats | None,
        variances: Floats,
        design: Floats | None = None,
        single_precision: bool = False,
    ) -> tuple[Floats, Floats]:
        """Return each target's prediction and its error variance.

        ``covariances`` has c as a row for each target, or is None if all are zero. ``variances``
        has each target's own variance v, and ``design`` has its x. The error variance is
        v - c'S⁻¹c + d'Vd.

        ``single_precision`` halves the time of c'S⁻¹c. It leaves about five digits of the error,
        where the nugget is not tiny.
        """
        design = np.zeros((len(variances), 0)) if design is None else design
        mean, regression_error = design @ self.coefficients, design @ self._covariance_root
        if covariances is not None:
            # Column 0 is what kriging adds to the mean. The others turn x'R into d'R.
            products = covariances @ self._solved
            mean, regression_error = mean + products[:, 0], regression_error - products[:, 1:]
            variances = variances - self._explained_variance(covariances, single_precision)
        return mean, np.maximum(variances + np.vecdot(regression_error, regression_error), 0.0)

    def weights(self, covariances: Floats, design: Floats) -> tuple[Floats, Floats]:
        """Return the two rows c'S⁻¹ and d'R of each target, with which it is kriged from any y.

        The arguments are those of ``predict``. The prediction is the first row times y, plus the
        second times ``whitened_coefficients(y)``.
        """
        of_observations = self.whiten(self.whiten(covariances.T), transposed=True).T
        return of_observations, design @ self._covariance_root - covariances @ self._solved[:, 1:]

    def whitened_coefficients(self, responses: NDArray) -> Floats:
        """Return R'X'S⁻¹y for each column y. R times that is the regression's coefficients.

        It adds up over blocks of observations that are independent but for the regression.
        """
        return self._solved[:, 1:].T @ responses

    def held_out(self, groups: Indices | None = None) -> tuple[Floats, Floats]:
        """Return each observation's prediction from the others, and its error variance.

        ``groups`` numbers the observations that are held out together. Both results are NaN for
        an observation that alone determines a coefficient.

        Nothing is fitted again (Dubrule 1983). Let P = S⁻¹ - S⁻¹XVX'S⁻¹. For a group g, the
        errors have the covariance P[g, g]⁻¹, and are equal to P[g, g]⁻¹ (Py)[g].
        """
        white, solved_design = self.white, self._solved[:, 1:]
        # First hold out each observation alone. ``precision`` is the diagonal of S⁻¹.
        precision = np.einsum("ij,ij->j", white, white) if white.ndim == 2 else white**2
        p_diagonal = precision - np.vecdot(solved_design, solved_design)
        determines_coefficient = p_diagonal < MIN_PRECISION_SHARE * precision
        variance = 1 / np.where(determines_coefficient, np.nan, p_diagonal)
        error = variance * self.solved
        groups_of_several = () if groups is None else np.flatnonzero(np.bincount(groups) > 1)
        for group in groups_of_several:
            rows = np.flatnonzero(groups == group)
            p_block = white[:, rows].T @ white[:, rows]
            p_block -= solved_design[rows] @ solved_design[rows].T
            covariance = np.linalg.inv(p_block)
            error[rows], variance[rows] = covariance @ self.solved[rows], covariance.diagonal()
        return self.response - error, variance

    def whiten(self, columns: Floats, transposed: bool = False) -> Floats:
        """Return W, or its transpose, times a matrix with a row for each observation."""
        if self.white.ndim == 1:
            return columns * self.white[:, None]
        return blas.dtrmm(1.0, self.white, columns, lower=True, trans_a=transposed)

    def _explained_variance(self, covariances: Floats, single_precision: bool) -> Floats:
        """Return c'S⁻¹c for each row c: the variance that the observations explain of a target."""
        if not single_precision:
            whitened = self.whiten(covariances.T).T
            return np.vecdot(whitened, whitened)
        columns = np.empty(covariances.shape, np.float32)
        np.multiply(covariances, 1 / self._sill, out=columns)
        columns, explained = _flush_tiny_values(columns), np.zeros(len(columns))
        for band in self._bands:
            part = columns[:, : len(band)] @ band
            explained += np.vecdot(part, part)
        return self._sill * explained

    @cached_property
    def _sill(self) -> float:
        """A typical variance, by which values are divided to suit single precision."""
        return float(np.median(self._diagonal))

    @cached_property
    def _bands(self) -> list[NDArray[np.float32]]:
        """W' in single precision for a sill of one, in bands of columns that omit most zeros.

        NumPy multiplies these without holding the interpreter's lock, so threads can share a map.
        """
        upper = _flush_tiny_values((self.white * np.sqrt(self._sill)).T.astype(np.float32))
        width = BAND_ALIGNMENT * math.ceil(len(upper) / (BAND_ALIGNMENT * BAND_COUNT))
        ends = range(width, len(upper) + width, width)
        return [np.ascontiguousarray(upper[:end, end - width : end]) for end in ends]


def _flush_tiny_values(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Round the tiniest values to zero in place: their products would be slow subnormal numbers."""
    # Single precision has seven digits, so adding this number rounds away all below about 1e-15.
    values += 1e-8
    values -= 1e-8
    return values
