"""Divide the plots of a large survey into compact blocks, and find the block of any unit."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from standwise.models.frame import Floats, Indices
from standwise.models.gaussian_process.kernel import KernelInputs
from standwise.models.patches import split_compactly

MAX_EXACT_PLOTS = 1000
"""A survey of up to this many plots is one block, in which the model is exact."""
MAX_BLOCK_PLOTS = 500
"""The size of the blocks of a larger survey."""


@dataclass(frozen=True)
class PlotBlocks:
    """The leaves of a k-d tree. Every part is halved across its longest side until all are small.

    The cuts are numbered level by level, so that cut n leads to the parts 2n + 1 and 2n + 2.
    """

    rows: list[Indices]
    """The plots in each block."""
    cut_axes: Indices
    cut_values: Floats
    """For each cut, ``cut_axes`` has the axis that it crosses, and this has its place on that
    axis."""

    @classmethod
    def split(cls, plots: KernelInputs, max_plots: float | None = None) -> Self:
        """Return blocks of at most ``max_plots``. By default, a small survey is one block."""
        if not max_plots:
            max_plots = MAX_EXACT_PLOTS if len(plots) <= MAX_EXACT_PLOTS else MAX_BLOCK_PLOTS
        partition = split_compactly(positions_to_split(plots, plots), max_plots)
        return cls(partition.rows, partition.cut_axes, partition.cut_values)

    def __len__(self) -> int:
        return len(self.rows)

    def locate(self, units: KernelInputs, plots: KernelInputs) -> Indices:
        """Return the number of each unit's block. ``plots`` are those that were split."""
        node, levels = np.zeros(len(units), np.intp), len(self).bit_length() - 1
        for _ in range(levels):
            position = positions_to_split(units, plots)[np.arange(len(units)), self.cut_axes[node]]
            node = 2 * node + 1 + (position > self.cut_values[node])
        return node - len(self.cut_axes)


def positions_to_split(units: KernelInputs, plots: KernelInputs) -> Floats:
    """Return the units' places in the space that is cut.

    That is the map, if the plots have coordinates. Otherwise the plots of one stand belong
    together, or without stands, plots with a like canopy.
    """
    if plots.xy_m is not None:
        return np.zeros((len(units), 2)) if units.xy_m is None else np.nan_to_num(units.xy_m)
    if plots.stand is not None and units.stand is not None:
        return units.stand[:, None].astype(float)
    return units.canopy if units.canopy.size else np.zeros((len(units), 1))
