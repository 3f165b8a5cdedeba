"""The distribution families that a canopy layer can have."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import cosh, exp, sinh, sqrt
from typing import Any

import numba
import numpy as np

from standwise.lidar.layers import densities
from standwise.lidar.layers.densities import EULER, GUMBEL_SD, LOGISTIC_SD, Array
from standwise.lidar.layers.optimiser import HeldKernel, Kernel, apply_kernel, hold

MIN_SPREAD_M = 0.2
"""Without a floor, the likelihood grows without limit as a component closes on one height."""
MAX_SPREAD_M = 200.0
MAX_CENTRE_M = 1000.0


@dataclass(frozen=True)
class Shape:
    """Where the search for a shape starts, and how far it may go."""

    start: float
    lowest: float
    highest: float


@dataclass(frozen=True)
class Family:
    """A density by centre, spread and shapes, as the module ``densities`` describes."""

    name: str
    gamlss: str | None
    """The code of the same family in R's gamlss.dist, which is accepted as a name."""
    kernel: Kernel
    conventional: Callable[..., tuple[Any, ...]]
    """From centre, spread and shapes to the usual location, scale and shapes: SciPy's, if any."""
    shapes: tuple[Shape, ...] = ()
    positive: bool = False
    has_spread: bool = True
    exact: Callable[[Array, Array], Array] | None = None
    """The log density of a family from SciPy, whose kernel is Python and only guides the search."""

    @property
    def compiled(self) -> bool:
        return self.exact is None

    @property
    def size(self) -> int:
        """The number of parameters."""
        return 1 + self.has_spread + len(self.shapes)

    @property
    def limits(self) -> Array:
        """Rows of starting, lowest and highest values. A profile supplies the first two starts."""
        centre = (0.0, MIN_SPREAD_M if self.positive else -MAX_SPREAD_M, MAX_CENTRE_M)
        spread = (0.0, np.log(MIN_SPREAD_M), np.log(MAX_SPREAD_M))
        shapes = [(shape.start, shape.lowest, shape.highest) for shape in self.shapes]
        return np.array([centre, spread, *shapes][: self.size]).T

    def runnable(self) -> HeldKernel:
        """The kernel in the form that the search calls."""
        return _held(self.kernel) if self.compiled else [self.kernel]

    def log_density(self, theta: Array, heights: Array) -> Array:
        """At heights, which must be above zero for a family of positive values."""
        if self.exact is not None:
            return self.exact(theta, heights)
        out = np.empty((1 + self.size, len(heights)))
        log_heights = np.log(heights) if self.positive else heights
        apply_kernel(self.runnable(), theta, heights, log_heights, out)
        return out[0]

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """A family of positive values has location 0, so its spread counts as a shape."""
        names = ("loc", "scale", "shape", *(f"shape{i}" for i in range(2, self.size)))
        return names[: self.size + self.positive]

    def parameters(self, theta: Array) -> dict[str, float]:
        """The usual location, scale and shapes."""
        spread = exp(theta[1]) if self.has_spread else theta[0]
        values = map(float, self.conventional(theta[0], spread, *theta[2:]))
        return dict(zip(self.parameter_names, values, strict=True))


@cache
def _compile(kernel: Kernel) -> Kernel:
    # As function pointers, all families share one compiled search, and only those in use compile.
    vector, matrix = numba.float64[::1], numba.float64[:, ::1]
    signature = numba.void(vector, vector, vector, matrix)
    return numba.cfunc(signature, cache=True, error_model="numpy")(kernel)


@cache
def _held(kernel: Kernel) -> HeldKernel:
    """The list does not keep its function alive: the cache of ``_compile`` does."""
    return hold(_compile(kernel))


def _weibull(centre: float, spread: float) -> tuple[float, ...]:
    shape = GUMBEL_SD * centre / spread
    return 0, centre * exp(EULER / shape), shape


def _skew_normal(mean: float, sd: float, skewness: float) -> tuple[float, ...]:
    shift, slant = densities.skew_normal_terms(skewness)
    return mean - shift * sd, sd * sqrt(1 + shift**2), slant


def _ex_gaussian(mean: float, sd: float, share: float) -> tuple[float, ...]:
    rest = sqrt(1 - share**2)
    return mean - share * sd, rest * sd, share / rest


def _johnson_su(median: float, spread: float, skew: float, tail: float) -> tuple[float, ...]:
    scale = spread / (tail * cosh(skew))
    return median - scale * sinh(skew), scale, -skew / tail, 1 / tail


def _sinh_arcsinh(median: float, spread: float, skew: float, tail: float) -> tuple[float, ...]:
    delta = exp(tail)
    scale = spread * delta / cosh(skew)
    return median - scale * sinh(skew), scale, skew * delta, delta


def _generalised_gamma(centre: float, spread: float, q: float) -> tuple[float, ...]:
    return 0, centre, spread / centre, densities.off_zero(q)


def _box_cox(centre: float, spread: float, bend: float) -> tuple[float, ...]:
    return 0, centre, spread / centre, densities.off_zero(bend) * centre / spread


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
        (Shape(0.1, 1e-4, 1 / 3),),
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
