"""The trend of a process: the part of an amount that its power law gives before any kriging.

With tens of plots and as many predictors, the regression in the kernel is shrunk toward no slope at
all. For volume that is a poor guess, since volume is known to grow with cover and height. So a
share of the amount's ``power_law`` is first taken off on the transformed scale, and the process
models what is left. It is then shrunk toward the law, and follows the law beyond the plots.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from standwise.models.frame import Floats
from standwise.models.gaussian_process.transform import PowerTransform
from standwise.models.power_law import Canopy, PowerLaw


@dataclass(frozen=True)
class Trend:
    """A share of a power law, on the transformed scale of one attribute."""

    law: PowerLaw
    share: float
    """The share of the attribute's variance that the law explains, so a poor law counts little."""
    values: Floats
    """The trend on each plot that has the attribute."""

    @classmethod
    def fit(
        cls, law: PowerLaw, plots: Canopy, observed: Floats, transform: PowerTransform
    ) -> Self | None:
        """Return the trend, or None if the law explains nothing or grows more slowly than height.

        Stems, and often basal area, follow the canopy's height only loosely. On real surveys their
        laws misled the process under canopies lower or taller than those of the plots.
        """
        if law.exponent < 1 or transform.minimum < 0:
            return None
        of_law = transform.forward(law.predict(plots))
        # The transformed observations have a variance of 1.
        share = 1 - float(np.var(transform.forward(observed) - of_law))
        return cls(law, share, share * of_law) if share > 0 else None

    def predict(self, units: Canopy, transform: PowerTransform) -> Floats:
        """Return the trend of each unit."""
        return self.share * transform.forward(self.law.predict(units))
