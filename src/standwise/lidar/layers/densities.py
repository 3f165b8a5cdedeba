"""Log densities and their derivatives, as plain loops that are compiled when first used.

Every family is written in the same terms, so that one set of starts and bounds serves them all:
``theta`` is a centre in metres, the log of a spread in metres, and then any shapes. For the
families of positive values, ``sigma`` is the spread over the centre. A kernel fills ``out[0]`` with
the log density at each height ``x``, and ``out[1 + j]`` with its derivative by ``theta[j]``.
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
LARGEST_EXPONENT = 150.0
"""Far tails are flattened here, so that squares of derivatives stay finite."""


@njit(cache=True)
def off_zero(shape: float) -> float:
    """Step over the value at which a formula has only a limit."""
    return shape if abs(shape) > 1e-3 else 1e-3


@njit(cache=True)
def _log_less_digamma(x: float) -> float:
    """log(x) - digamma(x), by recurrence and then Abramowitz and Stegun 6.3.18."""
    shifted, total = x, 0.0
    while shifted < 10:
        total += 1 / shifted
        shifted += 1
    square = 1 / (shifted * shifted)
    series = 0.5 / shifted + square * (1 / 12 - square * (1 / 120 - square / 252))
    return total + log(x / shifted) + series


@njit(cache=True)
def _log_normal_cdf(z: float) -> tuple[float, float]:
    """The log of the normal distribution function, and its derivative."""
    log_density = -0.5 * z * z - LOG_ROOT_TWO_PI
    if z < -30:
        slope = -z - 1 / z + 2 / (z * z * z)
        return log_density - log(slope), slope
    value = log(0.5 * erfc(-z / sqrt(2)))
    return value, exp(log_density - value)


def normal(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    rate = exp(-theta[1])
    for i in range(len(x)):
        z = (x[i] - theta[0]) * rate
        out[0, i] = -0.5 * z * z - LOG_ROOT_TWO_PI - theta[1]
        out[1, i] = z * rate
        out[2, i] = z * z - 1


def logistic(theta: Array, x: Array, log_x: Array, out: Array) -> None:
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
    rate = GUMBEL_SD * exp(-theta[1])
    log_rate = log(rate)
    for i in range(len(x)):
        z = (x[i] - theta[0]) * rate
        hazard = exp(min(z - EULER, LARGEST_EXPONENT))
        out[0, i] = log_rate + z - EULER - hazard
        out[1, i] = (hazard - 1) * rate
        out[2, i] = (hazard - 1) * z - 1


def gumbel_right(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    rate = GUMBEL_SD * exp(-theta[1])
    log_rate = log(rate)
    for i in range(len(x)):
        z = (x[i] - theta[0]) * rate
        hazard = exp(min(-z - EULER, LARGEST_EXPONENT))
        out[0, i] = log_rate - z - EULER - hazard
        out[1, i] = (1 - hazard) * rate
        out[2, i] = (1 - hazard) * z - 1


def lognormal(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    log_centre = log(theta[0])
    log_rate = log_centre - theta[1]
    rate = exp(log_rate)
    for i in range(len(x)):
        z = (log_x[i] - log_centre) * rate
        out[0, i] = log_rate - 0.5 * z * z - LOG_ROOT_TWO_PI - log_x[i]
        out[2, i] = z * z - 1
        out[1, i] = (z * rate - out[2, i]) / theta[0]


def gamma(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    log_mean = log(theta[0])
    shape = exp(2 * (log_mean - theta[1]))
    constant = shape * (log(shape) - 1) - lgamma(shape)
    constant_slope = _log_less_digamma(shape)
    for i in range(len(x)):
        excess = x[i] / theta[0] - 1
        core = log_x[i] - log_mean - excess
        out[0, i] = constant + shape * core - log_x[i]
        out[2, i] = -2 * shape * (constant_slope + core)
        out[1, i] = (shape * excess - out[2, i]) / theta[0]


def weibull(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    log_centre = log(theta[0])
    shape = GUMBEL_SD * exp(log_centre - theta[1])
    log_shape = log(shape)
    for i in range(len(x)):
        z = (log_x[i] - log_centre) * shape
        hazard = exp(min(z - EULER, LARGEST_EXPONENT))
        out[0, i] = log_shape + z - EULER - hazard - log_x[i]
        out[2, i] = (hazard - 1) * z - 1
        out[1, i] = ((hazard - 1) * shape - out[2, i]) / theta[0]


def inverse_gaussian(theta: Array, x: Array, log_x: Array, out: Array) -> None:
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
    log_mean = log(theta[0])
    for i in range(len(x)):
        ratio = x[i] / theta[0]
        out[0, i] = -log_mean - ratio
        out[1, i] = (ratio - 1) / theta[0]


def student_t(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    """The shape is one over the degrees of freedom, which reaches the normal in a short step."""
    rate, freedom = exp(-theta[1]), 1 / theta[2]
    half = 0.5 * freedom
    constant = lgamma(half + 0.5) - lgamma(half) - 0.5 * log(pi * freedom) - theta[1]
    digammas = log(1 + theta[2]) - _log_less_digamma(half + 0.5) + _log_less_digamma(half)
    for i in range(len(x)):
        z = (x[i] - theta[0]) * rate
        spread = log(1 + z * z * theta[2])
        slope = (freedom + 1) * z / (freedom + z * z)
        out[0, i] = constant - (half + 0.5) * spread
        out[1, i] = slope * rate
        out[2, i] = slope * z - 1
        out[3, i] = -half * (freedom * (digammas - spread) + out[2, i])


def power_exponential(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    """Proportional to exp(-|z|^p / p). The shape is log(p)."""
    rate, power = exp(-theta[1]), exp(theta[2])
    argument = 1 + 1 / power
    constant = -log(2) - theta[2] / power - lgamma(argument) - theta[1]
    constant_slope = (theta[2] - 1 + log(argument) - _log_less_digamma(argument)) / power
    for i in range(len(x)):
        z = (x[i] - theta[0]) * rate
        log_size = log(abs(z) + 1e-300)
        raised = exp(power * log_size)
        out[0, i] = constant - raised / power
        out[1, i] = raised / z * rate if z != 0 else 0.0
        out[2, i] = raised - 1
        out[3, i] = constant_slope + raised * (1 / power - log_size)


@njit(cache=True)
def skew_normal_terms(skewness: float) -> tuple[float, float]:
    """How many standard deviations the mean lies above the location, and the slant."""
    size = (2 * abs(skewness) / (4 - pi)) ** (1 / 3)
    shift = off_zero(size if skewness > 0 else -size)
    return shift, sqrt(pi / 2) * shift / sqrt(1 - (pi / 2 - 1) * shift * shift)


def skew_normal(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    """By mean, standard deviation and skewness: by slant, the likelihood is flat at zero."""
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
    """Prentice's form, whose shape Q is 0 for the log-normal and 1 for the Weibull."""
    log_centre, q = log(theta[0]), off_zero(theta[2])
    rate, k = exp(log_centre - theta[1]), 1 / (q * q)
    constant = log(abs(q) * rate) + k * (log(k) - 1) - lgamma(k)
    constant_slope = (1 - 2 * k * _log_less_digamma(k)) / q
    for i in range(len(x)):
        z = (log_x[i] - log_centre) * rate
        excess = exp(min(q * z, LARGEST_EXPONENT)) - 1
        core, slope = k * (q * z - excess), excess / q
        out[0, i] = constant + core - log_x[i]
        out[2, i] = slope * z - 1
        out[1, i] = (slope * rate - out[2, i]) / theta[0]
        out[3, i] = constant_slope - (2 * core + slope * z) / q


def ex_gaussian(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    """A normal plus an exponential. The shape is the exponential's mean over the whole's sd."""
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
    """((x / centre)^nu - 1) / (nu sigma) is normal, truncated so that x is positive.

    The shape is nu sigma. It alone sets the truncation, which must be limited to fix the centre.
    """
    log_centre, bend = log(theta[0]), off_zero(theta[2])
    rate = exp(log_centre - theta[1])
    log_kept, hazard = _log_normal_cdf(1 / abs(bend))
    constant = log(rate) - LOG_ROOT_TWO_PI - log_kept
    for i in range(len(x)):
        u = (log_x[i] - log_centre) * rate
        raised = exp(min(bend * u, LARGEST_EXPONENT / 2))
        z = (raised - 1) / bend
        slope = z * raised - bend
        out[0, i] = constant + bend * u - log_x[i] - 0.5 * z * z
        out[2, i] = slope * u - 1
        out[1, i] = (slope * rate - out[2, i]) / theta[0]
        out[3, i] = u + (hazard / abs(bend) - z * (u * raised - z)) / bend


def johnson_su(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    """By median and the spread there. The shapes are -gamma / delta and 1 / delta."""
    rate, skew, tail = exp(-theta[1]), theta[2], theta[3]
    middle, stretch = sinh(skew), cosh(skew)
    constant = log(stretch) - theta[1] - LOG_ROOT_TWO_PI
    for i in range(len(x)):
        u = (x[i] - theta[0]) * rate
        w = middle + u * tail * stretch
        root = sqrt(1 + w * w)
        z = (asinh(w) - skew) / tail
        slope = (w / root + z / tail) / root
        out[0, i] = constant - log(root) - 0.5 * z * z
        out[1, i] = slope * tail * stretch * rate
        out[2, i] = slope * tail * stretch * u - 1
        out[3, i] = middle / stretch - slope * (stretch + u * tail * middle) + z / tail
        out[4, i] = z * z / tail - slope * u * stretch


def sinh_arcsinh(theta: Array, x: Array, log_x: Array, out: Array) -> None:
    """Jones and Pewsey's, by median and spread. The shapes are epsilon / delta and log(delta)."""
    rate, skew, delta = exp(-theta[1]), theta[2], exp(theta[3])
    middle, stretch = sinh(skew), cosh(skew)
    constant, skew_slope = log(stretch) - theta[1] - LOG_ROOT_TWO_PI, tanh(skew)
    for i in range(len(x)):
        u = (x[i] - theta[0]) * rate
        w = middle + u * stretch / delta
        root = sqrt(1 + w * w)
        angle = delta * (asinh(w) - skew)
        grown = exp(angle)
        z, secant = 0.5 * (grown - 1 / grown), 0.5 * (grown + 1 / grown)
        by_angle = z / secant - z * secant
        slope = (w / root - by_angle * delta) / root
        out[0, i] = constant + log(secant / root) - 0.5 * z * z
        out[1, i] = slope * stretch / delta * rate
        out[2, i] = slope * stretch / delta * u - 1
        out[3, i] = skew_slope - slope * (stretch + u * middle / delta) - by_angle * delta
        out[4, i] = out[2, i] + 1 + by_angle * angle
