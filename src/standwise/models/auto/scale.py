"""The power scale on which an attribute is modelled, and the unbiased way back."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from standwise.models.frame import Floats

POWERS = {0.5: "square roots", 1.0: "its own scale", 0.25: "fourth roots"}
SHIFT = 0.05
"""This share of the mean is added before a root is taken, whose slope at zero is infinite."""
HEADROOM = 0.25
"""How far a prediction may pass the range of the plots, as a share of that range."""

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(9)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()


@dataclass(frozen=True)
class Scale:
    """t = ((y + shift) ** power - centre) / spread, which is standardised over the plots."""

    power: float
    shift: float
    centre: float
    spread: float
    least: float
    most: float

    @classmethod
    def fit(cls, values: Floats, power: float) -> Self:
        shift = 0.0 if power == 1 else SHIFT * float(values.mean())
        raised = (values + shift) ** power
        centre, spread = float(raised.mean()), float(raised.std())
        return cls(power, shift, centre, spread, float(values.min()), float(values.max()))

    def forward(self, values: Floats) -> Floats:
        return ((values + self.shift) ** self.power - self.centre) / self.spread

    def slope(self, values: Floats) -> Floats:
        """dy/dt at these values of the attribute."""
        return self.spread / self.power * np.maximum(values + self.shift, 0) ** (1 - self.power)

    def back(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """The attribute's mean and standard deviation when t is normal, by Gauss-Hermite's rule."""
        room = HEADROOM * (self.most - self.least)
        floor = 0 if self.least >= 0 else -np.inf
        bounds = self.forward(np.array([max(self.least - room, floor), self.most + room]))
        raised = self.centre + self.spread * (
            np.clip(mean, *bounds) + _NODES[:, None] * np.sqrt(variance)
        )
        if self.power != 1:
            raised = np.maximum(raised, 0) ** round(1 / self.power)
        values = np.maximum(raised - self.shift, floor)
        expected = _WEIGHTS @ values
        return expected, np.sqrt(_WEIGHTS @ (values - expected) ** 2)
