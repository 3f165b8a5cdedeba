"""Find the cells on which there is room for a whole plot."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from standwise.grid import Cells
from standwise.planning.cover import centres_within

HALF_ROAD_M = 5.0
"""A road is a line in its file, and is taken to be cleared this far to each side."""
SLIVER_M = 0.5
"""Gaps between polygons of up to twice this width are slips in drawing, and no edge of forest."""
BUFFER_MARGIN = 1.01
"""A buffer's curves are drawn as chords, which cut inside the true distance."""


@dataclass(frozen=True)
class Room:
    """Where plots of one radius lie wholly in the forest, and clear of roads and other plots."""

    radius_m: float
    interior: shapely.STRtree | None
    """The forest less a plot's radius along its edge; None if the lidar alone bounds it."""
    obstacles: shapely.STRtree
    """The zones around roads and existing plots in which no plot may be centred."""

    @classmethod
    def of(
        cls,
        forest: shapely.Geometry | None,
        roads: NDArray,
        plots: NDArray,
        plot_distances_m: NDArray,
        radius_m: float,
        unit_m: float,
    ) -> Self:
        """Return the room for plots of ``radius_m`` in a forest, among its roads and plots.

        ``plots`` are the centres of existing plots, each with the distance to keep from it. The
        shapes are in map units, of which one is ``unit_m`` metres.
        """
        sliver = SLIVER_M / unit_m
        scale = BUFFER_MARGIN / unit_m  # from metres to the map units of a buffer
        interior = None
        if forest is not None and radius_m:
            # Growing the forest first closes the slivers between its polygons.
            inner = forest.buffer(sliver, join_style="mitre").buffer(-sliver - radius_m * scale)
            interior = shapely.STRtree(shapely.get_parts(inner))
        road_distance = (radius_m + HALF_ROAD_M) * scale if radius_m else 0
        verges = shapely.buffer(roads, road_distance)
        around_plots = shapely.buffer(plots, plot_distances_m * scale)
        return cls(radius_m, interior, shapely.STRtree([*verges, *around_plots]))

    def margin(self, cell_m: float) -> int:
        """Return how many cells a plot reaches beyond its own."""
        return math.ceil(self.radius_m / cell_m - 0.5)

    def holds(self, cells: Cells) -> NDArray[np.bool_]:
        """Return whether a plot fits on each cell, given all the cells with lidar in a block.

        The answer is not valid within the ``margin`` of the block's edge, so pad the block by that.
        """
        cell_m, margin = cells.grid.cell_m, self.margin(cells.grid.cell_m)
        # The distance along one axis from a plot's centre to the near edge of each cell around it.
        gaps_m = np.maximum(np.abs(np.arange(-margin, margin + 1)) - 0.5, 0) * cell_m
        # The tiny floor keeps the plot's own cell under a plot that has no radius.
        under_plot = np.hypot(*np.meshgrid(gaps_m, gaps_m)) < max(self.radius_m, 1e-9)
        has_lidar = np.zeros(cells.grid.shape, bool)
        has_lidar[cells.row, cells.column] = True
        # Erosion keeps the cells for which every cell under the plot has lidar.
        on_lidar = ndimage.binary_erosion(has_lidar, under_plot)[cells.row, cells.column]
        is_blocked = centres_within(self.obstacles, cells)
        return on_lidar & centres_within(self.interior, cells) & ~is_blocked
