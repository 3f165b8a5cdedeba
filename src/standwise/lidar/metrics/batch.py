"""Some units' returns, with the work that their metrics share, done once and only on demand."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from standwise.lidar.metrics.options import MetricOptions
from standwise.lidar.metrics.samples import Floats, Samples, sort_units, starts_of, unit_sums
from standwise.lidar.metrics.terrain import Planes, fit_planes
from standwise.returns import Returns


class Batch:
    """Heights meet thresholds in single precision, so a return at 1.37 m is not above 1.37 m."""

    def __init__(self, returns: Returns, options: MetricOptions) -> None:
        self.returns = returns
        self.options = options
        self.counts = np.diff(returns.starts)
        self._from_height: dict[float, Floats] = {}

    def field(self, name: str) -> NDArray:
        return getattr(self.returns, name)

    def count(self, chosen: NDArray[np.bool_]) -> Floats:
        return unit_sums(chosen, self.returns.starts)

    @cached_property
    def in_canopy(self) -> NDArray[np.bool_]:
        return self.returns.height > np.float32(self.options.cutoff_m)

    @cached_property
    def canopy_counts(self) -> Floats:
        return self.count(self.in_canopy)

    @cached_property
    def first_counts(self) -> Floats:
        """Returns of which none is first have lost their numbers: that is no data, not zero."""
        counts = self.count(self.field("first"))
        return np.where(counts > 0, counts, np.nan)

    @cached_property
    def height(self) -> Samples:
        # Sorting first is faster: the canopy is then copied in one run for each unit.
        rising = sort_units(self.returns.height, self.returns.starts)
        canopy = rising[rising > np.float32(self.options.cutoff_m)]
        return Samples(canopy, starts_of(self.canopy_counts))

    @cached_property
    def intensity(self) -> Samples:
        canopy = self.field("intensity").compress(self.in_canopy)
        return Samples.of(canopy, starts_of(self.canopy_counts))

    def above(self, level: str) -> NDArray[np.bool_]:
        """Which returns are above the cover ``cutoff``, or their unit's ``mean`` or ``mode``."""
        if level == "cutoff":
            return self.returns.height > np.float32(self.options.cover_cutoff_m)
        # A canopy too slight to have a mean has nothing above it: NaN compares as false.
        heights = getattr(self.height, level).astype(np.float32)
        return self.returns.height > np.repeat(heights, self.counts)

    def share_from(self, height_m: float) -> Floats:
        """The share of all returns at or above a height."""
        if height_m not in self._from_height:
            self._from_height[height_m] = self.count(self.returns.height >= np.float32(height_m))
        return self._from_height[height_m] / self.counts

    @cached_property
    def terrain(self) -> Planes:
        x, y, ground = (self.field(name) for name in ("x", "y", "ground"))
        return fit_planes(x, y, ground, self.returns.starts)

    @cached_property
    def crowns(self) -> dict[str, Floats]:
        from standwise.lidar.metrics.crowns import crown_metrics

        x, y, height = (self.field(name) for name in ("x", "y", "height"))
        return crown_metrics(x, y, height, self.returns.starts, self.options.cutoff_m)

    @cached_property
    def layers(self) -> dict[str, Floats]:
        from standwise.lidar.layers import layer_indices  # late, as it loads numba

        return layer_indices(self.returns, self.options.cutoff_m, self.options.families)
