"""Laasasenaho's (1982) volumes and taper curves for pine, spruce and birch, over bark."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import NDArray

from standwise.field.timber.quantities import Values
from standwise.field.timber.stems import LEVELS, Shapes, TaperBySpecies
from standwise.units import BREAST_HEIGHT_M

SPECIES = {
    "pine": "Pinus sylvestris, Scots pine, Scotch pine, PISY, 130, mänty, tall, furu",
    "spruce": "Picea abies, Norway spruce, PIAB, 91, kuusi, gran",
    "birch": "Betula, Betula sp, Betula spp, Betula pendula, Betula pubescens, silver birch, "
    "downy birch, BEPE, BEPE3, BEPU, BEPU5, koivu, rauduskoivu, hieskoivu, björk, bjørk",
}
"""The species in the order of the coefficients, with their other names."""

_VOLUME = np.array(
    [
        [0.036089, 2.01395, 0.99676, 2.07025, -1.07209],
        [0.022927, 1.91505, 0.99146, 2.82541, -1.53547],
        [0.011197, 2.10253, 0.98600, 3.98519, -2.65900],
    ]
)
_POWERS = [1, 2, 3, 5, 8, 13, 21, 34]
_TAPER = [
    [2.1288, -0.63157, -1.6082, 2.4886, -2.4147, 2.3619, -1.7539, 1.0817],
    [2.3366, -3.2684, 3.6513, -2.2608, 0, 2.1501, -2.7412, 1.8876],
    [0.93838, 4.1060, -7.8517, 7.8993, -7.5018, 6.3863, -4.3918, 2.1604],
]


@dataclass(frozen=True)
class FinnishEquations:
    kind: NDArray[np.intp]
    """By species: its position in ``SPECIES``, or -1 if it is none of them."""
    reads = ("dbh_cm", "height_m")
    gives = ("volume_m3",)

    def __call__(self, trees: Values) -> Values:
        """dm³ = a d^b c^d h^e (h - 1.3)^f."""
        kind, dbh, height = self.kind[trees["species"]], trees["dbh_cm"], trees["height_m"]
        a, b, c, e, f = _VOLUME[kind].T
        # Under 3 to 4 m the equation grows without bound as trees get shorter, so these keep the
        # form that it has at its lowest point.
        tall = np.maximum(height, BREAST_HEIGHT_M * e / (e + f))
        dm3 = a * dbh**b * c**dbh * tall**e * (tall - BREAST_HEIGHT_M) ** f * height / tall
        return {"volume_m3": np.where(kind < 0, np.nan, dm3 / 1000)}

    def taper(self) -> TaperBySpecies:
        """The diameter is a polynomial in the share of the height that lies above it."""
        coefficients = np.zeros((len(_TAPER), _POWERS[-1] + 1))
        coefficients[:, _POWERS] = _TAPER
        curves = [Polynomial(row) for row in coefficients]
        width = np.array([curve(1 - LEVELS) for curve in curves])
        above = np.array([(curve**2).integ()(1 - LEVELS) for curve in curves])
        return TaperBySpecies(Shapes.of(width, 1 - above / above[:, :1]), self.kind.clip(min=0))
