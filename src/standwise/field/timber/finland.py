"""Laasasenaho's (1982) volume equations and taper curves for pine, spruce and birch, over bark.

Each species has a mean taper curve. A tree's own curve is that plus a cubic correction, which
follows from the tree's diameter and height. The correction is a weighted sum of two fixed cubics,
so three tabulated curves serve all trees of a species. ``stems`` defines *level* and *width*.

In short, a level is a share of the tree's height, and a width is a relative diameter. A tree's
*kind* is which of the three species it counts as.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import NDArray

from standwise.field.timber.quantities import Values
from standwise.field.timber.stems import LEVELS, breast_level, level_of_width, value_at_level
from standwise.units import BREAST_HEIGHT_M

SPECIES = ("pine", "spruce", "birch")
"""The species, in the order of the rows of the tables below."""

# The columns are a, b, c, e and f of the equation in ``FinnishEquations``.
_VOLUME_COEFFICIENTS = np.array(
    [
        [0.036089, 2.01395, 0.99676, 2.07025, -1.07209],
        [0.022927, 1.91505, 0.99146, 2.82541, -1.53547],
        [0.011197, 2.10253, 0.98600, 3.98519, -2.65900],
    ]
)
# The mean curve is a polynomial with these powers of the share of the height above a level.
_TAPER_POWERS = [1, 2, 3, 5, 8, 13, 21, 34]
_TAPER_COEFFICIENTS = [
    [2.1288, -0.63157, -1.6082, 2.4886, -2.4147, 2.3619, -1.7539, 1.0817],
    [2.3366, -3.2684, 3.6513, -2.2608, 0, 2.1501, -2.7412, 1.8876],
    [0.93838, 4.1060, -7.8517, 7.8993, -7.5018, 6.3863, -4.3918, 2.1604],
]
_CORRECTED_LEVELS = np.array([0.1, 0.4, 0.7])
"""The lower, middle and upper level at which a tree's curve is corrected."""
_MEAN_WIDTHS = np.array(
    [
        [1.100553, 0.8585458, 0.5442665],
        [1.0814409, 0.8409653, 0.4999158],
        [1.084544, 0.8417135, 0.4577622],
    ]
)
"""The mean diameter at each of the corrected levels, over that at a fifth of the height."""
_MAX_CORRECTION = 0.1
"""A tree's widths depart from the mean ones by at most this."""
MIN_STUMP_M = 0.1
_STUMP_CM = np.array([[0.4456, 0.09522], [0.5089, 0.56], [0.4862, 0.497936]])
"""The stump's height for each centimetre of diameter and each metre of height, by species."""
_CURVE_PAIRS = list(combinations_with_replacement(range(3), 2))
"""The pairs of the three curves, whose products make up the square of their weighted sum."""


@dataclass(frozen=True)
class FinnishEquations:
    """The step that gives volumes by these equations, and also their taper model."""

    kind: NDArray[np.intp]
    """For each species of the sheet, its position in ``SPECIES``, or -1 if it is none of them."""
    reads = ("dbh_cm", "height_m")
    gives = ("volume_m3",)

    def __call__(self, trees: Values) -> Values:
        """Return each tree's volume, which in dm³ is a dbh^b c^dbh h^e (h - 1.3)^f."""
        kind, dbh, height = self.kind[trees["species"]], trees["dbh_cm"], trees["height_m"]
        a, b, c, e, f = _VOLUME_COEFFICIENTS[kind].T
        # Under 3 to 4 m the equation grows without bound as trees get shorter, so these keep the
        # form that it has at its lowest point.
        usable_height = np.maximum(height, BREAST_HEIGHT_M * e / (e + f))
        volume_dm3 = a * dbh**b * c**dbh * usable_height**e * (usable_height - BREAST_HEIGHT_M) ** f
        volume_dm3 = volume_dm3 * height / usable_height
        return {"volume_m3": np.where(kind < 0, np.nan, volume_dm3 / 1000)}

    def coefficients(self) -> dict[str, tuple[str, Values]]:
        """Return the formulas of volume and of the mean taper, with coefficients by species."""
        is_known = self.kind[:, None] >= 0
        volume = np.where(is_known, _VOLUME_COEFFICIENTS[self.kind], np.nan)
        taper = np.where(is_known, np.array(_TAPER_COEFFICIENTS)[self.kind], np.nan)
        names = [f"b{power}" for power in _TAPER_POWERS]
        curve = " + ".join(f"b{power} * x^{power}" for power in _TAPER_POWERS)
        return {
            "volume_m3": (
                "a * dbh_cm^b * c^dbh_cm * height_m^e * (height_m - 1.3)^f / 1000",
                dict(zip("abcef", volume.T, strict=True)),
            ),
            "taper": (
                f"{curve}, where x is the share of the height above a level. This mean diameter, "
                "over that at a fifth of the height, is then corrected for the tree's size",
                dict(zip(names, taper.T, strict=True)),
            ),
        }

    def stems(self, trees: Values) -> "FinnishStems":
        """Return each tree's stem: its species' mean curve, corrected by diameter and height."""
        # Other species, of kind -1, borrow the first curve. This step gives them no volume.
        kind = self.kind[trees["species"]].clip(min=0)
        dbh, height = trees["dbh_cm"], trees["height_m"]
        mean = _MEAN_WIDTHS[kind].T
        corrected = mean + _corrections(kind, dbh, height)
        # The corrected curve is scaled to meet the mean one at a tenth of the height.
        # Its departures at 0.4 and 0.7 of the height are the weights of the two cubics.
        _, middle, upper = corrected * mean[0] / corrected[0] - mean
        weights = np.array([np.ones(len(kind)), middle, upper])
        at_breast = [
            value_at_level(table, kind, breast_level(height)) for table in _tables().widths
        ]
        thickness = dbh / (weights * at_breast).sum(axis=0)
        stump_m = (_STUMP_CM[kind].T * [dbh, height]).sum(axis=0) / 100
        stump_m = stump_m.clip(MIN_STUMP_M, height / 2)
        return FinnishStems(kind, weights, height, thickness, stump_m)


@dataclass(frozen=True)
class FinnishStems:
    """Stems whose curve is a weighted sum of their species' mean curve and two cubics."""

    kind: NDArray[np.intp]
    weights: NDArray[np.float64]
    """A row for each of the three curves, and a column for each tree."""
    height_m: NDArray[np.float64]
    thickness_cm: NDArray[np.float64]
    """The diameter over bark for a width of 1."""
    stump_m: NDArray[np.float64]
    """The height from which the volume equations measure a stem."""

    def share_below(self, height_m: NDArray) -> NDArray[np.float64]:
        """Return the share of the volume, which leaves out the stump, that lies below a height."""
        stump, whole = self._stump_and_whole
        return ((self._integral_to(height_m) - stump) / (whole - stump)).clip(0, 1)

    @cached_property
    def _stump_and_whole(self) -> tuple[NDArray, NDArray]:
        """The integrals of the squared width up to the stump, and up to the tip."""
        return self._integral_to(self.stump_m), self._integral_to(self.height_m)

    def _integral_to(self, height_m: NDArray) -> NDArray[np.float64]:
        """Return the integral of the squared width from the ground to a height."""
        total, level = np.zeros(len(self.kind)), height_m / self.height_m
        for (first, second), table in zip(_CURVE_PAIRS, _tables().integrals, strict=True):
            # In the square of a sum, the product of two different curves comes twice.
            weight = self.weights[first] * self.weights[second] * (1 if first == second else 2)
            total += weight * value_at_level(table, self.kind, level)
        return total

    def height_to(self, diameter_cm: NDArray) -> NDArray[np.float64]:
        """Return how far up each stem is at least this thick; 0 if it is nowhere."""
        mean, middle, upper = _tables().widths
        _, middle_weight, upper_weight = self.weights
        row_start = self.kind * len(LEVELS)

        def width_at(position: NDArray) -> NDArray:
            flat_index = row_start + position
            middle_part = middle_weight * middle.take(flat_index)
            correction = middle_part + upper_weight * upper.take(flat_index)
            return mean.take(flat_index) + correction

        return self.height_m * level_of_width(width_at, diameter_cm / self.thickness_cm)


def _corrections(kind: NDArray, d: NDArray, h: NDArray) -> NDArray[np.float64]:
    """Return how far trees of d cm and h m depart from the mean widths, a row for each level."""
    # These are Laasasenaho's regressions. r is the diameter over the height above breast height.
    r, ln_d, ln_h = d / np.maximum(h - BREAST_HEIGHT_M, 0.01), np.log(d), np.log(h)
    # fmt: off
    pine = [
        0.26222 - 0.0016245 * d + 0.010074 * h + 0.06273 * r - 0.011971 * r**2 - 0.15496 * ln_h
        - 0.45333 / h,
        -0.38383 - 0.0055445 * h - 0.014121 * ln_d + 0.17496 * ln_h + 0.62221 / h,
        -0.179 + 0.037116 * r - 0.12667 * ln_d + 0.18974 * ln_h,
    ]
    spruce = [
        -0.003133 * d + 0.01172 * h + 0.48952 * r - 0.078688 * r**2 - 0.31296 * ln_d
        + 0.13242 * ln_h - 1.2967 / h,
        -0.0065534 * d + 0.011587 * h - 0.054213 * r + 0.011557 * r**2 + 0.12598 / h,
        0.084893 - 0.0064871 * d + 0.012711 * h - 0.10287 * r + 0.026841 * r**2 - 0.01932 * ln_d,
    ]
    birch = [
        0.59848 + 0.011356 * d - 0.00019947 * d**2 - 0.49612 * ln_d + 0.46137 * ln_h
        - 0.92116 / r + 0.25182 / r**2,
        -0.96443 + 0.011401 * d - 0.00026 * d**2 + 0.1387 * ln_d + 1.5003 / h
        + 0.57278 / r - 0.18735 / r**2,
        -2.1147 - 0.00011148 * d**2 + 0.79368 * ln_d - 0.5181 * ln_h + 2.9061 / h
        + 1.6811 / r - 0.40778 / r**2,
    ]
    # fmt: on
    by_species = [np.array(rows) for rows in (pine, spruce, birch)]
    return np.choose(kind, by_species).clip(-_MAX_CORRECTION, _MAX_CORRECTION)


class _CurveTables(NamedTuple):
    """The taper curves and their integrals, tabulated at fixed levels along the stem."""

    widths: NDArray[np.float64]
    """The three curves, by curve, species and level."""
    integrals: NDArray[np.float64]
    """The integral of each of the ``_CURVE_PAIRS`` from the ground, by pair, species and level."""


@cache
def _tables() -> _CurveTables:
    """Tabulate the three curves of each species, and the integrals of their products.

    The curves are polynomials in the share of the height that lies above a level. The first is the
    species' mean. The others are cubics that are 0 at the tip, and 1 at the middle or the upper of
    the corrected levels and 0 at the other two.
    """
    lower, middle, upper = 1 - _CORRECTED_LEVELS
    cubics = []
    for peak, zero in ((middle, upper), (upper, middle)):
        cubic = Polynomial.fromroots([0, lower, zero])
        cubics.append(cubic / cubic(peak))
    coefficients = np.zeros((len(_TAPER_COEFFICIENTS), _TAPER_POWERS[-1] + 1))
    coefficients[:, _TAPER_POWERS] = _TAPER_COEFFICIENTS
    curves_by_species = [[Polynomial(row), *cubics] for row in coefficients]
    widths = [[curves[part](1 - LEVELS) for curves in curves_by_species] for part in range(3)]
    integrals = [
        [
            -(curves[first] * curves[second]).integ(lbnd=1)(1 - LEVELS)
            for curves in curves_by_species
        ]
        for first, second in _CURVE_PAIRS
    ]
    return _CurveTables(np.array(widths), np.array(integrals))
