"""Read the canopies of two flights on the same pixels, so that only the forest differs.

Every *window* here is a grid in the later flight's CRS. The earlier flight may have another CRS,
another unit and other pixels, and is read at the places that correspond.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from standwise.grid import Grid
from standwise.io.crs import move_points
from standwise.lidar.change.pairing import SQUARE_PIXELS, Raster, pair_pulses
from standwise.lidar.change.registration import ground_relief
from standwise.sources.canopy.cleaning import cleaned, cleaning_margin
from standwise.sources.canopy.tiles import window_over
from standwise.sources.clouds.job import GROUND_PIXEL_M
from standwise.sources.source import CanopySurface

OFFSET_SPAN_M = 50.0
"""The offset in Z between two flights' grounds is averaged over squares of this side."""
ZERO_GROUND_M = 1.0
"""Ground that lies this near to zero in only one flight shows that flight to be normalised."""
READING_MARGIN_M = 40.0
"""Pixels further than this from a window have no bearing on it."""


@dataclass(frozen=True)
class FlightCanopy:
    """One flight's canopy, and how far it lies from where it should."""

    surface: CanopySurface
    shift_m: tuple[float, float] = (0.0, 0.0)
    """The distances east and north."""
    rise_m: float = 0.0
    """The height that its canopy gives to open ground, beyond what the later flight gives."""

    def near(self, window: Grid) -> Self:
        """Return the flight with only what a window needs, so that it is cheap to send."""
        wider = window.padded(int(READING_MARGIN_M / window.cell_m) + 1)
        return replace(self, surface=self.surface.near(self._cover(wider, self.surface.grid)))

    def may_cover(self, window: Grid) -> bool:
        """Return whether the flight has files near a window."""
        return not self.surface.near(self._cover(window, self.surface.grid)).is_empty

    def heights(self, window: Grid) -> Raster:
        """Return the height that lies under the centre of each pixel of a window."""
        own = self._cover(window, self.surface.grid)
        heights = self.surface.heights(own)[own.locate(*self._places(window))]
        return heights - np.float32(self.rise_m)

    def ground(self, window: Grid) -> Raster | None:
        """Return the flight's own ground at the centres of a window, or None if it has none."""
        own = self._cover(window, replace(self.surface.grid, cell_m=GROUND_PIXEL_M))
        if (ground := self.surface.ground(own)) is None:
            return None
        (x, y), (first_x, first_y) = self._places(window), own.centres(0, 0)
        places = np.broadcast_arrays((first_y - y) / own.cell, (x - first_x) / own.cell)
        return ndimage.map_coordinates(ground, places, order=1)

    def _cover(self, window: Grid, lattice: Grid) -> Grid:
        """Return the pixels of one of the flight's own lattices that cover a window."""
        x, y = self._places(window, corners_only=True)
        return window_over(lattice, (x.min(), y.min(), x.max(), y.max())).padded(2)

    def _places(self, window: Grid, corners_only: bool = False) -> tuple[NDArray, NDArray]:
        """Return x and y in the flight's own CRS, which broadcast to the shape of a window."""
        row, column = np.arange(window.rows)[:, None], np.arange(window.columns)[None]
        if corners_only:
            row, column = row[[0, -1]], column[:, [0, -1]]
        x, y = window.centres(row, column)
        # The small addition keeps a centre off the edge between two of the flight's own pixels.
        x, y = (
            place + (shift_m + 1e-4) / window.unit_m
            for place, shift_m in zip((x, y), self.shift_m, strict=True)
        )
        if self.surface.grid.crs == window.crs:
            return x, y
        # Over one window, a change of projection is linear to within centimetres.
        x0, y0, step = x[0, 0], y[0, 0], window.cell * max(window.shape)
        corners = np.array([x0, x0 + step, x0]), np.array([y0, y0, y0 - step])
        moved = move_points(*corners, window.crs, self.surface.grid.crs)
        across, down = (x - x0) / step, (y0 - y) / step
        own_x, own_y = (
            at + (east - at) * across + (south - at) * down for at, east, south in moved
        )
        return own_x, own_y


@dataclass(frozen=True)
class FlightPair:
    """Two flights, and the pixels on which they are compared."""

    earlier: FlightCanopy
    later: FlightCanopy
    pixel_m: float
    years: float
    """The time between the flights."""
    are_alike: bool = True
    """Whether the flights see equally deep into the crowns, once their pulses are paired."""

    @property
    def has_pulses(self) -> bool:
        """Whether both flights have single pulses, and so can be thinned to the same density."""
        return self.earlier.surface.has_pulses and self.later.surface.has_pulses

    @property
    def pixels(self) -> Grid:
        """The pixels over the later flight."""
        later = self.later.surface.grid
        return window_over(replace(later, cell_m=self.pixel_m), later.bounds)

    def may_cover(self, window: Grid) -> bool:
        """Return whether both flights have files near a window."""
        return self.earlier.may_cover(window) and self.later.may_cover(window)

    def near(self, window: Grid) -> Self:
        """Return the flights with only what a window needs."""
        return replace(self, earlier=self.earlier.near(window), later=self.later.near(window))

    def canopies(self, window: Grid, are_paired: bool = True) -> tuple[Raster, Raster]:
        """Return the earlier and the later canopy in a window of ``pixels``.

        Each pixel has the highest of its pulses or finer pixels, with pits and small holes filled.
        Where either flight has no data, both have NaN.
        """
        wider = on_whole_squares(window.padded(cleaning_margin(self.pixel_m)), SQUARE_PIXELS)
        earlier, later = self.uncleaned(wider, are_paired)
        if (differences := self.ground_differences(wider)) is not None:
            relief = ground_relief(differences, round(OFFSET_SPAN_M / GROUND_PIXEL_M))
            # The ground's pixels may be wider than the canopy's.
            repeats = round(GROUND_PIXEL_M / self.pixel_m)
            earlier += relief.repeat(repeats, axis=0).repeat(repeats, axis=1)
        inner = wider.padded(-cleaning_margin(self.pixel_m)).slices(window)
        earlier, later = (cleaned(heights, self.pixel_m)[inner] for heights in (earlier, later))
        is_missing = np.isnan(earlier + later)
        earlier[is_missing] = later[is_missing] = np.nan
        return earlier, later

    def uncleaned(self, window: Grid, are_paired: bool = True) -> tuple[Raster, Raster]:
        """Return the highest of each pixel's pulses or finer pixels, for both flights."""
        earlier, later = (
            flight.heights(_divided(window, flight.surface.grid.cell_m))
            for flight in (self.earlier, self.later)
        )
        if self.has_pulses and are_paired:
            earlier, later = pair_pulses(earlier, later)
        return _highest(earlier, window), _highest(later, window)

    def ground_differences(self, window: Grid) -> Raster | None:
        """Return the earlier less the later ground under a window, or None if either has none.

        It is NaN where only one flight is normalised, as its ground has lost the land's relief.
        """
        pixels = window_over(replace(window, cell_m=GROUND_PIXEL_M), window.bounds)
        earlier, later = self.earlier.ground(pixels), self.later.ground(pixels)
        if earlier is None or later is None:
            return None
        # The filter reaches over stray ground returns, and over the seam to a file of elevations.
        was_zero, is_zero = (
            ndimage.maximum_filter(np.abs(ground) < ZERO_GROUND_M, 5) for ground in (earlier, later)
        )
        return np.where(was_zero == is_zero, earlier - later, np.float32(np.nan))


def on_whole_squares(window: Grid, side: int) -> Grid:
    """Return a window widened to whole squares of so many pixels, which are fixed to the CRS."""
    squares = window_over(replace(window, cell_m=window.cell_m * side), window.bounds)
    return replace(_divided(squares, window.cell_m), cell_m=window.cell_m)


def _divided(window: Grid, pixel_m: float) -> Grid:
    """Return the same land, with each pixel divided evenly into pixels of about this size."""
    parts = max(1, round(window.cell_m / pixel_m))
    counts = {name: getattr(window, name) * parts for name in ("west", "north", "rows", "columns")}
    return replace(window, cell_m=window.cell_m / parts, **counts)


def _highest(heights: Raster, window: Grid) -> Raster:
    """Return the greatest height in each pixel of a window, from heights on a ``_divided`` one."""
    parts = len(heights) // window.rows
    rows = np.fmax.reduce([heights[part::parts] for part in range(parts)])
    return np.fmax.reduce([rows[:, part::parts] for part in range(parts)])
