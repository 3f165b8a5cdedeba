"""What one tree list is asked to be."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from standwise.models.frame import Floats
from standwise.models.tree_lists.amounts import SUMS


@dataclass(frozen=True)
class ListTargets:
    """The targets of one list. Any of them may be NaN, and is then left to follow the others."""

    amounts: Floats
    """The amounts per hectare, in the order of ``DonorTrees.names``."""
    lorey_height_m: float
    ceiling_m: float
    """No tree may be taller."""

    @cached_property
    def is_exact(self) -> NDArray[np.bool_]:
        """Which of the amounts must be met exactly: stems, basal area and volume, where given."""
        return np.isfinite(self.amounts) & (np.arange(len(self.amounts)) < len(SUMS))

    def density_factor(self, sums: Floats) -> float:
        """Return the factor on a list with these sums that best matches it to the exact targets.

        The factor is the geometric mean of target / sum. If the stems need a factor of 2 and the
        basal area one of 8, and volume has no target, it is 4.
        """
        is_exact = self.is_exact & (sums > 0)
        ratios = self.amounts[is_exact] / sums[is_exact]
        return float(ratios.prod() ** (1 / len(ratios))) if len(ratios) else 1.0
