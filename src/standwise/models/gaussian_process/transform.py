"""The power transform of an attribute (Box and Cox 1964), and its unbiased back-transform."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from standwise.models.frame import Floats
from standwise.models.power_law import HEADROOM

POWERS = {0.5: "square roots", 1.0: "its own scale", 0.25: "fourth roots"}
"""The powers that are tried, with the report's words for each."""
SHIFT_SHARE = 0.05
"""This share of the mean is added before a root is taken, as a root's slope at zero is infinite."""

# Gauss-Hermite quadrature, for the expectation of a function of a standard normal variable.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(9)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()


@dataclass(frozen=True)
class PowerTransform:
    """The transform t = ((y + shift) ** power - mean) / sd, which standardises the plots' y."""

    power: float
    shift: float
    mean: float
    sd: float
    minimum: float
    maximum: float
    """The least and greatest y on the plots."""

    @classmethod
    def fit(cls, values: Floats, power: float) -> Self:
        """Return the transform with this power that standardises the values."""
        shift = 0.0 if power == 1 else SHIFT_SHARE * float(values.mean())
        raised = (values + shift) ** power
        mean, sd = float(raised.mean()), float(raised.std())
        return cls(power, shift, mean, sd, float(values.min()), float(values.max()))

    def forward(self, values: Floats) -> Floats:
        """Return t at these values of y."""
        return ((values + self.shift) ** self.power - self.mean) / self.sd

    def slope(self, values: Floats) -> Floats:
        """Return dy/dt at these values of y."""
        return self.sd / self.power * np.maximum(values + self.shift, 0) ** (1 - self.power)

    def back(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """Return the mean and standard deviation of y, for a normal t with this mean and variance.

        Simply undoing the root would give the median of y, which is lower than its mean.
        """
        headroom = HEADROOM * (self.maximum - self.minimum)
        floor = 0 if self.minimum >= 0 else -np.inf
        limits = np.array([max(self.minimum - headroom, floor), self.maximum + headroom])
        # Rows are the nodes of the quadrature, and columns the units.
        transformed = np.clip(mean, *self.forward(limits)) + _NODES[:, None] * np.sqrt(variance)
        shifted = self.mean + self.sd * transformed
        if self.power != 1:
            shifted = np.maximum(shifted, 0) ** round(1 / self.power)
        values = np.maximum(shifted - self.shift, floor)
        expected = _WEIGHTS @ values
        return expected, np.sqrt(_WEIGHTS @ (values - expected) ** 2)


IDENTITY = PowerTransform(power=1.0, shift=0.0, mean=0.0, sd=1.0, minimum=-np.inf, maximum=np.inf)
"""The transform of values that are on a transformed scale already."""
