"""The returns of a batch of units (plots or cells), with the work that their metrics share."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from standwise.lidar.metrics.options import MetricOptions
from standwise.lidar.metrics.samples import (
    Floats,
    Samples,
    sort_units,
    starts_from_counts,
    unit_sums,
)
from standwise.lidar.metrics.terrain import Planes, fit_planes
from standwise.returns import Returns


class Batch:
    """The input of every metric's formula.

    Work that several metrics need, such as sorting the heights, is done once, when it is first
    asked for. Results have a value per unit, and masks have a value per return.

    Heights are compared with thresholds in single precision, as they are stored. A return at 1.37 m
    is therefore not above a threshold of 1.37 m.
    """

    def __init__(self, returns: Returns, options: MetricOptions) -> None:
        self.returns = returns
        self.options = options
        self.counts = np.diff(returns.starts)
        self.selections: dict[Any, Any] = {}
        """What ``peers.py`` has worked out for each selection of these returns."""
        self._counts_from_height: dict[float, Floats] = {}

    def field(self, name: str) -> NDArray:
        """Return one of the optional arrays of ``Returns``, which must be present."""
        return getattr(self.returns, name)

    def count(self, mask: NDArray[np.bool_]) -> Floats:
        """Return the number of each unit's returns for which the mask is true."""
        return unit_sums(mask, self.returns.starts)

    @cached_property
    def in_canopy(self) -> NDArray[np.bool_]:
        """Which returns are above the cut-off."""
        return self.returns.height > np.float32(self.options.cutoff_m)

    @cached_property
    def canopy_counts(self) -> Floats:
        """The number of canopy returns in each unit."""
        return self.count(self.in_canopy)

    @cached_property
    def first_counts(self) -> Floats:
        """The number of first returns in each unit.

        It is NaN rather than zero where there is none, as the return numbers must then be missing.
        """
        counts = self.count(self.field("first"))
        return np.where(counts > 0, counts, np.nan)

    @cached_property
    def height(self) -> Samples:
        """The statistics of each unit's canopy heights."""
        # Sorting first is faster: the canopy is then copied in one run for each unit.
        sorted_heights = sort_units(self.returns.height, self.returns.starts)
        canopy = sorted_heights[sorted_heights > np.float32(self.options.cutoff_m)]
        return Samples(canopy, starts_from_counts(self.canopy_counts))

    @cached_property
    def intensity(self) -> Samples:
        """The statistics of the intensities of each unit's canopy returns."""
        canopy = self.field("intensity").compress(self.in_canopy)
        return Samples.of(canopy, starts_from_counts(self.canopy_counts))

    def above(self, level: str) -> NDArray[np.bool_]:
        """Return which returns are above a level: ``cutoff``, ``mean`` or ``mode``.

        ``cutoff`` is the cover cut-off. The others are those of the unit's canopy heights.
        """
        if level == "cutoff":
            return self.returns.height > np.float32(self.options.cover_cutoff_m)
        # With too few canopy returns the level is NaN, and so no return counts as above it.
        # ``mean`` and ``mode`` are attributes of ``Samples``.
        heights = getattr(self.height, level).astype(np.float32)
        return self.returns.height > np.repeat(heights, self.counts)

    def share_from(self, height_m: float) -> Floats:
        """Return the share of each unit's returns that are at or above a height."""
        if height_m not in self._counts_from_height:
            self._counts_from_height[height_m] = self.count(
                self.returns.height >= np.float32(height_m)
            )
        return self._counts_from_height[height_m] / self.counts

    @cached_property
    def terrain(self) -> Planes:
        """The plane that best fits the ground in each unit."""
        x, y, ground = (self.field(name) for name in ("x", "y", "ground"))
        return fit_planes(x, y, ground, self.returns.starts)

    @cached_property
    def crowns(self) -> dict[str, Floats]:
        """The metrics of tree tops and crowns, by name."""
        from standwise.lidar.metrics.crowns import crown_metrics

        x, y, height = (self.field(name) for name in ("x", "y", "height"))
        return crown_metrics(x, y, height, self.returns.starts, self.options.cutoff_m)

    @cached_property
    def layers(self) -> dict[str, Floats]:
        """The canopy layer indices, by name."""
        from standwise.lidar.layers import layer_indices  # late, as it loads numba

        return layer_indices(self.returns, self.options.cutoff_m, self.options.families)
