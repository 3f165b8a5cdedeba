"""The log density of each distribution family, with its derivatives by the parameters.

Each family has a *kernel*: a plain loop, compiled when first used, with the same four arguments.

- ``theta`` holds the parameters: a centre in metres, the log of a spread in metres, and then any
  shape parameters. All families use this form, so that they can share starting values and bounds.
  For the families of positive values, ``sigma`` means the spread divided by the centre.
- ``x`` and ``log_x`` hold the heights and their logarithms.
- ``out`` has shape (1 + parameters, heights). The kernel fills ``out[0]`` with the log density, and
  ``out[1 + j]`` with its derivative by ``theta[j]``.

In the formulas, ``rate`` is one over the scale, ``z`` and ``u`` are standardised heights, and a
name that holds ``slope`` is a derivative. ``families`` converts ``theta`` to the usual parameters.

So ``theta[0]`` is the centre, ``theta[1]`` the log spread, and ``theta[2]`` and ``theta[3]`` are
shapes. In a family of positive values, ``sigma`` depends on both the centre and the spread. Its
derivative by the centre, ``out[1]``, therefore has a term from that by the spread, ``out[2]``,
which is computed first.
"""

from math import asinh, cosh, erfc, exp, lgamma, log, pi, sinh, sqrt, tanh

import numpy as np
from numba import njit
from numpy.typing import NDArray

Array = NDArray[np.float64]

LOG_ROOT_TWO_PI = 0.5 * log(2 * pi)
EULER = float(np.euler_gamma)
GUMBEL_SD = pi / sqrt(6)
LOGISTIC_SD = pi / sqrt(3)
"""These two are the standard deviations of the Gumbel and logistic distributions at scale 1."""
MAX_EXPONENT = 150.0
"""Exponents are capped here, so that the squares of derivatives stay finite in the far tails."""

MIN_ABS_SHAPE = 1e-3
"""A shape parameter that is nearer to zero than this is replaced by it."""


@njit(cache=True)
def avoid_zero(shape: float) -> float:
    """Move a shape parameter just away from zero, where its formula would divide by zero."""
    return shape if abs(shape) > MIN_ABS_SHAPE else MIN_ABS_SHAPE


@njit(cache=True)
def _log_minus_digamma(x: float) -> float:
    """Return log(x) - digamma(x), by recurrence and then Abramowitz and Stegun 6.3.18."""
    shifted, total = x, 0.0
    while shifted < 10:  # From 10 upwards, the series below is accurate enough.
        total += 1 / shifted
        shifted += 1
    square = 1 / (shifted * shifted)
    series = 0.5 / shifted + square * (1 / 12 - square * (1 / 120 - square / 252))
    return total + log(x / shifted) + series


@njit(cache=True)
def _log_normal_cdf(z: float) -> tuple[float, float]:
    """Return the log of the standard normal distribution function, and its derivative."""
    log_density = -0.5 * z * z - LOG_ROOT_TWO_PI
    if z < -30:  # erfc would soon underflow, so use the asymptotic series of Mills' ratio
        slope = -z - 1 / z + 2 / (z * z * z)
        return log_density - log(slope), slope
    value = log(0.5 * erfc(-z / sqrt(2)))
    return value, exp(log_density - value)


def normal(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    """Evaluate the normal distribution, given its mean and log standard deviation."""
    rate = exp(-theta[1])
    for i in range(len(x)):
        z = (x[i] - theta[0]) * rate
        out[0, i] = -0.5 * z * z - LOG_ROOT_TWO_PI - theta[1]
        out[1, i] = z * rate
        out[2, i] = z * z - 1


def logistic(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    """Evaluate the logistic distribution, given its mean and log standard deviation."""
    rate = LOGISTIC_SD * exp(-theta[1])
    log_rate = log(rate)
    for i in range(len(x)):
        z = (x[i] - theta[0]) * rate
        tail = exp(-abs(z))
        slope = (1 - tail if z > 0 else tail - 1) / (1 + tail)
        out[0, i] = log_rate - abs(z) - 2 * log(1 + tail)
        out[1, i] = slope * rate
        out[2, i] = slope * z - 1


def gumbel_left(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    """Evaluate the left-skewed Gumbel distribution, given its mean and log standard deviation."""
    rate = GUMBEL_SD * exp(-theta[1])
    log_rate = log(rate)
    for i in range(len(x)):
        z = (x[i] - theta[0]) * rate
        hazard = exp(min(z - EULER, MAX_EXPONENT))
        out[0, i] = log_rate + z - EULER - hazard
        out[1, i] = (hazard - 1) * rate
        out[2, i] = (hazard - 1) * z - 1


def gumbel_right(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    """Evaluate the right-skewed Gumbel distribution, given its mean and log standard deviation."""
    rate = GUMBEL_SD * exp(-theta[1])
    log_rate = log(rate)
    for i in range(len(x)):
        z = (x[i] - theta[0]) * rate
        hazard = exp(min(-z - EULER, MAX_EXPONENT))
        out[0, i] = log_rate - z - EULER - hazard
        out[1, i] = (1 - hazard) * rate
        out[2, i] = (1 - hazard) * z - 1


def lognormal(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    """Evaluate the log-normal distribution with median ``centre`` and log-scale ``sigma``."""
    log_centre = log(theta[0])
    log_rate = log_centre - theta[1]
    rate = exp(log_rate)
    for i in range(len(x)):
        z = (log_x[i] - log_centre) * rate
        out[0, i] = log_rate - 0.5 * z * z - LOG_ROOT_TWO_PI - log_x[i]
        out[2, i] = z * z - 1
        out[1, i] = (z * rate - out[2, i]) / theta[0]


def gamma(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    """Evaluate the gamma distribution, given its mean and log standard deviation."""
    log_mean = log(theta[0])
    shape = exp(2 * (log_mean - theta[1]))
    constant = shape * (log(shape) - 1) - lgamma(shape)
    constant_slope = _log_minus_digamma(shape)
    for i in range(len(x)):
        excess = x[i] / theta[0] - 1
        shape_term = log_x[i] - log_mean - excess
        out[0, i] = constant + shape * shape_term - log_x[i]
        out[2, i] = -2 * shape * (constant_slope + shape_term)
        out[1, i] = (shape * excess - out[2, i]) / theta[0]


def weibull(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    """Evaluate the Weibull distribution.

    The centre is the geometric mean, and ``sigma`` is the standard deviation of the log heights.
    """
    log_centre = log(theta[0])
    shape = GUMBEL_SD * exp(log_centre - theta[1])
    log_shape = log(shape)
    for i in range(len(x)):
        z = (log_x[i] - log_centre) * shape
        hazard = exp(min(z - EULER, MAX_EXPONENT))
        out[0, i] = log_shape + z - EULER - hazard - log_x[i]
        out[2, i] = (hazard - 1) * z - 1
        out[1, i] = ((hazard - 1) * shape - out[2, i]) / theta[0]


def inverse_gaussian(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    """Evaluate the inverse Gaussian distribution, given its mean and log standard deviation."""
    log_mean = log(theta[0])
    precision = exp(2 * (log_mean - theta[1]))
    constant = 1.5 * log_mean - theta[1] - LOG_ROOT_TWO_PI
    for i in range(len(x)):
        ratio = x[i] / theta[0]
        square = precision * (ratio - 1) * (ratio - 1) / ratio
        out[0, i] = constant - 1.5 * log_x[i] - 0.5 * square
        out[2, i] = square - 1
        out[1, i] = (0.5 + 0.5 * precision * (ratio - 1 / ratio) - out[2, i]) / theta[0]


def exponential(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    """Evaluate the exponential distribution, whose only parameter is its mean."""
    log_mean = log(theta[0])
    for i in range(len(x)):
        ratio = x[i] / theta[0]
        out[0, i] = -log_mean - ratio
        out[1, i] = (ratio - 1) / theta[0]


def student_t(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    """Evaluate Student's t distribution, given its centre, log scale and shape.

    The shape is one over the degrees of freedom, so that the normal distribution lies a short step
    away, at zero, rather than at infinity.
    """
    rate, freedom = exp(-theta[1]), 1 / theta[2]
    half_freedom = 0.5 * freedom
    constant = (
        lgamma(half_freedom + 0.5) - lgamma(half_freedom) - 0.5 * log(pi * freedom) - theta[1]
    )
    digamma_difference = (
        log(1 + theta[2])
        - _log_minus_digamma(half_freedom + 0.5)
        + _log_minus_digamma(half_freedom)
    )
    for i in range(len(x)):
        z = (x[i] - theta[0]) * rate
        log_term = log(1 + z * z * theta[2])
        slope = (freedom + 1) * z / (freedom + z * z)
        out[0, i] = constant - (half_freedom + 0.5) * log_term
        out[1, i] = slope * rate
        out[2, i] = slope * z - 1
        out[3, i] = -half_freedom * (freedom * (digamma_difference - log_term) + out[2, i])


def power_exponential(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    """Evaluate the power exponential distribution, which is proportional to exp(-|z|^p / p).

    The shape parameter is log(p).
    """
    rate, power = exp(-theta[1]), exp(theta[2])
    gamma_argument = 1 + 1 / power
    constant = -log(2) - theta[2] / power - lgamma(gamma_argument) - theta[1]
    constant_slope = (
        theta[2] - 1 + log(gamma_argument) - _log_minus_digamma(gamma_argument)
    ) / power
    for i in range(len(x)):
        z = (x[i] - theta[0]) * rate
        log_abs_z = log(abs(z) + 1e-300)  # The tiny addition avoids the log of zero.
        raised = exp(power * log_abs_z)
        out[0, i] = constant - raised / power
        out[1, i] = raised / z * rate if z != 0 else 0.0
        out[2, i] = raised - 1
        out[3, i] = constant_slope + raised * (1 / power - log_abs_z)


@njit(cache=True)
def skew_normal_terms(skewness: float) -> tuple[float, float]:
    """Convert a skewness to the skew-normal distribution's shift and slant.

    The shift is the number of standard deviations by which the mean lies above the location. The
    slant is the usual shape parameter, alpha.
    """
    magnitude = (2 * abs(skewness) / (4 - pi)) ** (1 / 3)
    shift = avoid_zero(magnitude if skewness > 0 else -magnitude)
    return shift, sqrt(pi / 2) * shift / sqrt(1 - (pi / 2 - 1) * shift * shift)


def skew_normal(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    """Evaluate the skew-normal distribution, given its mean, log standard deviation and skewness.

    Skewness replaces the usual slant parameter, in which the likelihood is flat at zero.
    """
    rate = exp(-theta[1])
    shift, slant = skew_normal_terms(theta[2])
    shrink = 1 / sqrt(1 + shift * shift)
    slant_slope = slant / shift / (1 - (pi / 2 - 1) * shift * shift)
    shift_slope = 2 / (3 * (4 - pi) * shift * shift)
    constant = log(2 * shrink) - theta[1] - LOG_ROOT_TWO_PI
    for i in range(len(x)):
        u = (x[i] - theta[0]) * rate
        z = (u + shift) * shrink
        log_cdf, hazard = _log_normal_cdf(slant * z)
        slope = (z - slant * hazard) * shrink
        out[0, i] = constant - 0.5 * z * z + log_cdf
        out[1, i] = slope * rate
        out[2, i] = slope * u - 1
        by_shift = hazard * z * slant_slope - slope * (1 - z * shift * shrink)
        out[3, i] = (by_shift - shift * shrink * shrink) * shift_slope


def generalised_gamma(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    """Evaluate the generalised gamma distribution in Prentice's form.

    Its shape Q is 0 for the log-normal distribution and 1 for the Weibull.
    """
    log_centre, q = log(theta[0]), avoid_zero(theta[2])
    rate, k = exp(log_centre - theta[1]), 1 / (q * q)
    constant = log(abs(q) * rate) + k * (log(k) - 1) - lgamma(k)
    constant_slope = (1 - 2 * k * _log_minus_digamma(k)) / q
    for i in range(len(x)):
        z = (log_x[i] - log_centre) * rate
        excess = exp(min(q * z, MAX_EXPONENT)) - 1
        shape_term, slope = k * (q * z - excess), excess / q
        out[0, i] = constant + shape_term - log_x[i]
        out[2, i] = slope * z - 1
        out[1, i] = (slope * rate - out[2, i]) / theta[0]
        out[3, i] = constant_slope - (2 * shape_term + slope * z) / q


def ex_gaussian(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    """Evaluate the ex-Gaussian distribution: the sum of a normal and an exponential variable.

    The parameters are the sum's mean and log standard deviation, and a shape ``p``, which is the
    exponential's mean divided by the sum's standard deviation.
    """
    rate, p = exp(-theta[1]), theta[2]
    q = sqrt(1 - p * p)
    constant = 0.5 / (p * p) - 1.5 - log(p) - theta[1]
    for i in range(len(x)):
        u = (x[i] - theta[0]) * rate
        log_cdf, hazard = _log_normal_cdf((u + p) / q - q / p)
        slope = 1 / p - hazard / q
        out[0, i] = constant - u / p + log_cdf
        out[1, i] = slope * rate
        out[2, i] = slope * u - 1
        by_cdf = hazard / q * (1 + (u + p) * p / (q * q) + 1 / (p * p))
        out[3, i] = by_cdf + (u - p - 1 / p) / (p * p)


def box_cox_cole_green(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    """Evaluate the Box-Cox Cole and Green distribution.

    ((x / centre)^nu - 1) / (nu sigma) is normal, truncated so that x is positive. The shape
    parameter is the product nu sigma, because that alone sets how much is truncated. Bounding it
    keeps the centre close to the median.
    """
    log_centre, nu_sigma = log(theta[0]), avoid_zero(theta[2])
    rate = exp(log_centre - theta[1])
    log_untruncated_share, hazard = _log_normal_cdf(1 / abs(nu_sigma))
    constant = log(rate) - LOG_ROOT_TWO_PI - log_untruncated_share
    for i in range(len(x)):
        u = (log_x[i] - log_centre) * rate
        # The cap is halved because the density squares this power.
        raised = exp(min(nu_sigma * u, MAX_EXPONENT / 2))
        z = (raised - 1) / nu_sigma
        slope = z * raised - nu_sigma
        out[0, i] = constant + nu_sigma * u - log_x[i] - 0.5 * z * z
        out[2, i] = slope * u - 1
        out[1, i] = (slope * rate - out[2, i]) / theta[0]
        out[3, i] = u + (hazard / abs(nu_sigma) - z * (u * raised - z)) / nu_sigma


def johnson_su(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    """Evaluate Johnson's SU distribution, given its median and the log of its spread there.

    In terms of the usual gamma and delta, the two shapes are -gamma / delta and 1 / delta.
    """
    rate, skew, tail = exp(-theta[1]), theta[2], theta[3]
    sinh_skew, cosh_skew = sinh(skew), cosh(skew)
    constant = log(cosh_skew) - theta[1] - LOG_ROOT_TWO_PI
    for i in range(len(x)):
        u = (x[i] - theta[0]) * rate
        w = sinh_skew + u * tail * cosh_skew
        root = sqrt(1 + w * w)
        z = (asinh(w) - skew) / tail
        slope = (w / root + z / tail) / root
        out[0, i] = constant - log(root) - 0.5 * z * z
        out[1, i] = slope * tail * cosh_skew * rate
        out[2, i] = slope * tail * cosh_skew * u - 1
        out[3, i] = sinh_skew / cosh_skew - slope * (cosh_skew + u * tail * sinh_skew) + z / tail
        out[4, i] = z * z / tail - slope * u * cosh_skew


def sinh_arcsinh(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    """Evaluate Jones and Pewsey's sinh-arcsinh distribution, given its median and log spread.

    In terms of the usual epsilon and delta, the two shapes are epsilon / delta and log(delta).
    """
    rate, skew, delta = exp(-theta[1]), theta[2], exp(theta[3])
    sinh_skew, cosh_skew = sinh(skew), cosh(skew)
    constant, skew_slope = log(cosh_skew) - theta[1] - LOG_ROOT_TWO_PI, tanh(skew)
    for i in range(len(x)):
        u = (x[i] - theta[0]) * rate
        w = sinh_skew + u * cosh_skew / delta
        root = sqrt(1 + w * w)
        angle = delta * (asinh(w) - skew)
        exp_angle = exp(angle)
        z, cosh_angle = 0.5 * (exp_angle - 1 / exp_angle), 0.5 * (exp_angle + 1 / exp_angle)
        by_angle = z / cosh_angle - z * cosh_angle
        slope = (w / root - by_angle * delta) / root
        out[0, i] = constant + log(cosh_angle / root) - 0.5 * z * z
        out[1, i] = slope * cosh_skew / delta * rate
        out[2, i] = slope * cosh_skew / delta * u - 1
        out[3, i] = skew_slope - slope * (cosh_skew + u * sinh_skew / delta) - by_angle * delta
        out[4, i] = out[2, i] + 1 + by_angle * angle
