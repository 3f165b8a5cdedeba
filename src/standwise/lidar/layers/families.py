"""The distribution families that can describe the heights in a canopy layer.

The optimiser sees every family through the same parameters, ``theta``: a centre, a log spread and
any shapes (see ``densities``). A ``Family`` joins a density to the bounds of those parameters, and
converts them to the usual location, scale and shapes for reporting.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import cosh, exp, sinh, sqrt
from typing import Any

import numba
import numpy as np

from standwise.lidar.layers import densities
from standwise.lidar.layers.densities import EULER, GUMBEL_SD, LOGISTIC_SD, Array
from standwise.lidar.layers.optimiser import Kernel, WrappedKernel, apply_kernel, wrap_kernel

MIN_SPREAD_M = 0.2
"""Without a floor, the likelihood grows without limit as a component closes on one height."""
MAX_SPREAD_M = 200.0
MAX_CENTRE_M = 1000.0


@dataclass(frozen=True)
class Shape:
    """The starting value and the bounds of one shape parameter."""

    start: float
    lowest: float
    highest: float


@dataclass(frozen=True)
class Family:
    """A family of distributions, such as the normal or the Weibull."""

    name: str
    gamlss: str | None
    """The code of the same family in R's gamlss.dist, which is accepted as a name."""
    kernel: Kernel
    to_usual_parameters: Callable[..., tuple[Any, ...]]
    """Converts centre, spread and shapes to location, scale and shapes (SciPy's, if it has
    them)."""
    shapes: tuple[Shape, ...] = ()
    positive: bool = False
    """Whether the distribution covers positive values only."""
    has_spread: bool = True
    """False for the exponential distribution, whose centre also sets its spread."""
    exact_log_density: Callable[[Array, Array], Array] | None = None
    """Set only for a family from SciPy, whose kernel is an approximation that guides the search."""

    @property
    def compiled(self) -> bool:
        """Whether the family has a compiled kernel, rather than a slow one that calls SciPy."""
        return self.exact_log_density is None

    @property
    def size(self) -> int:
        """The number of parameters."""
        return 1 + self.has_spread + len(self.shapes)

    @property
    def limits(self) -> Array:
        """The starting values, lower bounds and upper bounds, with shape (3, parameters).

        The starts of the centre and the spread are placeholders, which are filled from the data.
        """
        centre = (0.0, MIN_SPREAD_M if self.positive else -MAX_SPREAD_M, MAX_CENTRE_M)
        spread = (0.0, np.log(MIN_SPREAD_M), np.log(MAX_SPREAD_M))
        shapes = [(shape.start, shape.lowest, shape.highest) for shape in self.shapes]
        # The slice drops the spread of the exponential distribution, which has only a centre.
        return np.array([centre, spread, *shapes][: self.size]).T

    def wrapped_kernel(self) -> WrappedKernel:
        """Return the kernel in the form that the optimiser calls."""
        return _wrap_compiled(self.kernel) if self.compiled else [self.kernel]

    def log_density(self, theta: Array, heights: Array) -> Array:
        """Return the log density at heights, which must be above zero for a ``positive`` family."""
        if self.exact_log_density is not None:
            return self.exact_log_density(theta, heights)
        out = np.empty((1 + self.size, len(heights)))
        log_heights = np.log(heights) if self.positive else heights
        apply_kernel(self.wrapped_kernel(), theta, heights, log_heights, out)
        return out[0]  # The other rows are derivatives.

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """The names of the usual parameters: ``loc``, ``scale``, ``shape``, ``shape2`` and so on.

        A family of positive values has one name more than it has parameters, because its location
        is fixed at 0. Its centre then gives the scale, and its spread gives a shape.
        """
        names = ("loc", "scale", "shape", *(f"shape{i}" for i in range(2, self.size)))
        return names[: self.size + self.positive]

    def parameters(self, theta: Array) -> dict[str, float]:
        """Convert ``theta`` to the usual location, scale and shapes, by name."""
        centre, shapes = theta[0], theta[2:]
        spread = exp(theta[1]) if self.has_spread else centre
        values = map(float, self.to_usual_parameters(centre, spread, *shapes))
        return dict(zip(self.parameter_names, values, strict=True))


@cache
def _compile(kernel: Kernel) -> Kernel:
    """Compile a kernel to a function pointer.

    All families then share one compiled optimiser, and only the families in use are compiled.
    """
    vector, matrix = numba.float64[::1], numba.float64[:, ::1]
    signature = numba.void(vector, vector, vector, matrix)
    return numba.cfunc(signature, cache=True, error_model="numpy")(kernel)


@cache
def _wrap_compiled(kernel: Kernel) -> WrappedKernel:
    """Return a kernel, compiled and wrapped for the optimiser.

    The wrapper does not keep the compiled function alive. The cache of ``_compile`` does.
    """
    return wrap_kernel(_compile(kernel))


def _weibull(centre: float, spread: float) -> tuple[float, ...]:
    """Return the Weibull's location, scale and shape."""
    shape = GUMBEL_SD * centre / spread
    return 0, centre * exp(EULER / shape), shape


def _skew_normal(mean: float, sd: float, skewness: float) -> tuple[float, ...]:
    """Return the skew-normal's location, scale and slant."""
    shift, slant = densities.skew_normal_terms(skewness)
    return mean - shift * sd, sd * sqrt(1 + shift**2), slant


def _ex_gaussian(mean: float, sd: float, exponential_part: float) -> tuple[float, ...]:
    """Return the ex-Gaussian's location, scale and SciPy's shape K."""
    normal_part = sqrt(1 - exponential_part**2)
    return mean - exponential_part * sd, normal_part * sd, exponential_part / normal_part


def _johnson_su(median: float, spread: float, skew: float, tail: float) -> tuple[float, ...]:
    """Return Johnson SU's location, scale, gamma and delta."""
    scale = spread / (tail * cosh(skew))
    return median - scale * sinh(skew), scale, -skew / tail, 1 / tail


def _sinh_arcsinh(median: float, spread: float, skew: float, tail: float) -> tuple[float, ...]:
    """Return the sinh-arcsinh's location, scale, epsilon and delta."""
    delta = exp(tail)
    scale = spread * delta / cosh(skew)
    return median - scale * sinh(skew), scale, skew * delta, delta


def _generalised_gamma(centre: float, spread: float, q: float) -> tuple[float, ...]:
    """Return the generalised gamma's location, scale, sigma and Q."""
    return 0, centre, spread / centre, densities.avoid_zero(q)


def _box_cox(centre: float, spread: float, nu_sigma: float) -> tuple[float, ...]:
    """Return the Box-Cox Cole and Green's location, scale, sigma and nu."""
    return 0, centre, spread / centre, densities.avoid_zero(nu_sigma) * centre / spread


# Each Shape is its start, its lowest and its highest value, in the form that ``densities`` gives.
_FAMILIES = (
    Family("normal", "NO", densities.normal, lambda mean, sd: (mean, sd)),
    Family("logistic", "LO", densities.logistic, lambda mean, sd: (mean, sd / LOGISTIC_SD)),
    Family(
        "gumbel_left",
        "GU",
        densities.gumbel_left,
        lambda mean, sd: (mean + EULER * sd / GUMBEL_SD, sd / GUMBEL_SD),
    ),
    Family(
        "gumbel_right",
        "RG",
        densities.gumbel_right,
        lambda mean, sd: (mean - EULER * sd / GUMBEL_SD, sd / GUMBEL_SD),
    ),
    Family(
        "lognormal",
        "LOGNO",
        densities.lognormal,
        lambda median, spread: (0, median, spread / median),
        positive=True,
    ),
    Family(
        "gamma",
        "GA",
        densities.gamma,
        lambda mean, sd: (0, sd**2 / mean, (mean / sd) ** 2),
        positive=True,
    ),
    Family("weibull", "WEI", densities.weibull, _weibull, positive=True),
    Family(
        "inverse_gaussian",
        "IG",
        densities.inverse_gaussian,
        lambda mean, sd: (0, mean**3 / sd**2, (sd / mean) ** 2),
        positive=True,
    ),
    Family(
        "exponential",
        "EXP",
        densities.exponential,
        lambda mean, sd: (0, mean),
        positive=True,
        has_spread=False,
    ),
    Family(
        "student_t",
        "TF",
        densities.student_t,
        lambda centre, scale, tail: (centre, scale, 1 / tail),
        (Shape(start=0.1, lowest=1e-4, highest=1 / 3),),
    ),
    Family(
        "power_exponential",
        "PE",
        densities.power_exponential,
        lambda centre, spread, shape: (centre, spread * exp(shape * exp(-shape)), exp(shape)),
        (Shape(0.7, 0.1, 2.3),),
    ),
    Family("skew_normal", "SN1", densities.skew_normal, _skew_normal, (Shape(-0.1, -0.95, 0.95),)),
    Family(
        "generalised_gamma",
        "GG",
        densities.generalised_gamma,
        _generalised_gamma,
        (Shape(0.4, -1.0, 4.0),),
        positive=True,
    ),
    Family("ex_gaussian", "exGAUS", densities.ex_gaussian, _ex_gaussian, (Shape(0.5, 0.05, 0.99),)),
    Family(
        "box_cox_cole_green",
        "BCCG",
        densities.box_cox_cole_green,
        _box_cox,
        (Shape(0.2, -0.4, 1.5),),
        positive=True,
    ),
    Family(
        "johnson_su",
        "JSU",
        densities.johnson_su,
        _johnson_su,
        (Shape(0.0, -3.0, 3.0), Shape(0.4, 0.02, 1.2)),
    ),
    Family(
        "sinh_arcsinh",
        "SHASHo",
        densities.sinh_arcsinh,
        _sinh_arcsinh,
        (Shape(0.0, -2.0, 2.0), Shape(0.0, -0.9, 1.1)),
    ),
)

FAMILIES: dict[str, Family] = {family.name: family for family in _FAMILIES}
"""The compiled families, which are fast enough for maps."""
