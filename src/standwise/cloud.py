"""Lidar returns in one system of whole-number coordinates, whatever their file's scale and units.

Coordinates are counted in *ticks* of 0.1 mm, so every comparison is exact and no result depends on
how the lidar was tiled. ``y`` points south, like the rows of a raster, so that a half-open box
includes its west and north edges. All lengths in this module are in ticks, unless their names say
otherwise.

A *patch* is a square of 20 m, by which returns are sorted. A *frame* is a box from whose top left
corner coordinates are counted, so that they fit in 32 bits. A *piece* is a part of a file that is
decoded at one time.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from standwise.dates import DateRange
from standwise.grid import Bounds, Grid

TICKS = 10_000
"""Ticks in a metre."""
PATCH = 20 * TICKS
"""The side of a patch."""

TRIANGLE_RADIUS = 20 * TICKS
"""A triangle of ground returns is used only if its circumradius is at most this."""
NEAREST_GROUND = 20 * TICKS
"""Outside such triangles, the nearest ground return gives the elevation, up to this distance."""
GROUND_REACH = 2 * TRIANGLE_RADIUS + 1
"""No corner of the ground triangle under a return is further from the return than this."""
OUTLIER_REACH = 16 * TICKS
"""The returns within this distance decide whether a return is an outlier."""
REACH = 3 * PATCH
"""No return that is further away can change a height above the delivered ground."""
SQUARE, SQUARE_MARGIN = 5 * PATCH, 4 * PATCH
"""The ground is classified in squares of this side, from the returns up to this far around."""

# The bits of a return's ``kind``.
RETURN_NUMBER = 0x0F
GROUND = 0x10
OPEN = 0x20
"""The return is on a roof or a deck. It has a height of zero, but is no part of the terrain."""
NOT_LAST = 0x40
"""The return's pulse went on to give another return."""

HOUR_S, DAY_S, WEEK_S = 3_600.0, 86_400.0, 604_800.0
LATEST_WEEK_TIME_S = 2 * WEEK_S
"""A scanner may count on when the week ends during a flight."""
STANDARD_TIME_ZERO = date(2011, 9, 14)
"""The day on which the adjusted standard GPS time of LAS files is zero."""
FIRST_LIDAR_DAY = date(1993, 1, 1)
"""No forest was scanned before this, so an earlier GPS time is a faulty one."""
NO_DAY = -(2**15)
"""The ``day`` of a return whose date is unknown."""
MAX_ACQUISITION_GAP_DAYS = 120
"""Flights that are more days apart than this belong to different acquisitions."""

Columns = dict[str, NDArray]


class Box(NamedTuple):
    """A rectangle of the ticks with ``left <= x < right`` and ``top <= y < bottom``."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def of_bounds(cls, bounds: Bounds, unit_m: float) -> Self:
        """Return the box of some bounds, edges included. ``unit_m`` is their unit in metres."""
        west, south, east, north = (round(edge * unit_m * TICKS) for edge in bounds)
        return cls(west, -north, east + 1, -south + 1)

    @classmethod
    def of_grid(cls, grid: Grid) -> Self:
        """Return the box that a grid covers."""
        across, down = cell_edges(grid)
        return cls(int(across[0]), int(down[0]), int(across[-1]), int(down[-1]))

    @classmethod
    def around(cls, boxes: Iterable["Box"]) -> Self:
        """Return the smallest box that contains all the boxes."""
        lefts, tops, rights, bottoms = zip(*boxes, strict=True)
        return cls(min(lefts), min(tops), max(rights), max(bottoms))

    def padded(self, ticks: int) -> "Box":
        """Return the box widened by this many ticks on every side."""
        return Box(self.left - ticks, self.top - ticks, self.right + ticks, self.bottom + ticks)

    def snapped(self, step: int) -> "Box":
        """Return the smallest box around this one whose edges are multiples of the step."""
        # Adding step - 1 makes the right and bottom edges round up.
        edges = (self.left, self.top, self.right + step - 1, self.bottom + step - 1)
        return Box(*(edge // step * step for edge in edges))

    def meets(self, boxes: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Return whether each box, given as a row of its four edges, overlaps this one."""
        left, top, right, bottom = boxes.reshape(-1, 4).T
        return (left < self.right) & (right > self.left) & (top < self.bottom) & (bottom > self.top)

    def holds(self, x: NDArray, y: NDArray) -> NDArray[np.bool_]:
        """Return whether each point lies in the box."""
        return (x >= self.left) & (x < self.right) & (y >= self.top) & (y < self.bottom)

    def seen_from(self, other: "Box") -> "Box":
        """Return the same box, counted from the top left corner of another."""
        x, y = other.left, other.top
        return Box(self.left - x, self.top - y, self.right - x, self.bottom - y)

    def grid(self, cell_m: float, crs: str | None = None, unit_m: float = 1.0) -> Grid:
        """Return the smallest grid that covers the whole box."""
        corners = [self.left, self.top, self.right - 1, self.bottom - 1]
        west, top, east, bottom = cell_of(np.array(corners), cell_m).tolist()
        rows, columns = bottom - top + 1, east - west + 1
        # Ticks count southward, and a grid's north edge counts northward.
        return Grid(crs, cell_m, west, north=-top, rows=rows, columns=columns, unit_m=unit_m)


def cell_edges(grid: Grid) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the edges of a grid's columns and those of its rows, in ticks.

    Each array has the first tick of every column or row, and then the tick after the last one.
    """
    across = _first_tick(grid.west + np.arange(grid.columns + 1), grid.cell_m)
    return across, _first_tick(np.arange(grid.rows + 1) - grid.north, grid.cell_m)


def cell_of(ticks: NDArray, cell_m: float) -> NDArray[np.int64]:
    """Return the cell of each tick along one axis, counted from the origin."""
    # Cell edges are rounded to whole ticks, so plain division could be off by one. Take the cell of
    # the next tick, which is never too low, and step back if that cell starts after this tick.
    cell = np.floor((ticks + 1) / (cell_m * TICKS)).astype(np.int64)
    return cell - (_first_tick(cell, cell_m) > ticks)


def _first_tick(cell: NDArray, cell_m: float) -> NDArray[np.int64]:
    """Return the first tick of each cell along one axis."""
    return np.rint(cell * (cell_m * TICKS)).astype(np.int64)


class TerrainSample(NamedTuple):
    """What one terrain raster adds to the bilinear interpolation at the points near it."""

    raster: int
    """The raster's position among the terrain model's paths."""
    points: NDArray[np.int64]
    """The positions of those points among all that were sampled."""
    total: NDArray[np.float64]
    """The weighted sum of the elevations of the pixels that have one, in ticks."""
    weight: NDArray[np.float64]
    """The summed weight of the same pixels."""
    filled: NDArray[np.float64]
    """The weight of the pixels that hold zero in place of an elevation."""


class TerrainModel(Protocol):
    """Rasters of the ground's elevation, which the user supplies."""

    @property
    def paths(self) -> list[Path]:
        """The files that the terrain is read from."""

    def sample(self, frame: Box, x: NDArray, y: NDArray) -> Iterator[TerrainSample]:
        """Yield each raster's sample at some points, counted from the corner of a frame."""


class HeightRule(NamedTuple):
    """How returns get their heights above the ground. Its ``repr`` is part of the cache's key."""

    normalise: bool
    """Whether Z is an elevation, from which the ground must be subtracted."""
    ground: str | TerrainModel
    """The source of the ground: ``auto``, ``delivered``, ``classify`` or a terrain model."""
    ceiling_m: float
    """Returns that are higher above the ground than this are noise."""
    is_surface_only: bool = False
    """Whether the points show nothing under the canopy, so that no ground is sought among them."""


class Flight(NamedTuple):
    """When a file's returns were recorded, as far as a small sample of them shows."""

    last_time_s: float
    days: tuple[date, ...]
    """The sampled dates, in order. There are none if the file has only times of the week."""
    created: date | None
    """The creation date in the file's header."""

    @classmethod
    def of(cls, times: Sequence[float], created: date | None, is_standard: bool = True) -> Self:
        """Return the flight of a file, from a sample of its GPS times in rising order.

        A time is either seconds of the week or a standard time, which gives a date. The header's
        flag for this, ``is_standard``, is often wrongly off. Even then, a time that is too large or
        too small for seconds of the week is taken as standard.
        """
        standard_times = [
            time for time in times if is_standard or not 0 < time < LATEST_WEEK_TIME_S
        ]
        days = [STANDARD_TIME_ZERO + timedelta(seconds=time) for time in standard_times]
        return cls(max(standard_times or times, default=0), tuple(days), created)

    @property
    def may_lack_year(self) -> bool:
        """Whether the file's times, if it has any, could all be seconds of the week.

        LAS 1.4 requires the flag for standard time, so writers set it even on times of the week.
        Those then read as dates in the fortnight after ``STANDARD_TIME_ZERO``.
        """
        first_s = (self.days[0] - STANDARD_TIME_ZERO).days * DAY_S if self.days else 0
        return first_s >= 0 and self.last_time_s < LATEST_WEEK_TIME_S

    @property
    def dates(self) -> DateRange | None:
        """The first and last of the sampled days that can be real, or None if there is none.

        A day near ``STANDARD_TIME_ZERO`` is taken for a time of the week that is wrongly flagged.
        """
        days = [
            day
            for day in self.days
            if FIRST_LIDAR_DAY <= day <= date.today()
            and abs(day - STANDARD_TIME_ZERO).total_seconds() > LATEST_WEEK_TIME_S
        ]
        return DateRange(days[0], days[-1]) if days else None


@dataclass(frozen=True)
class Provenance:
    """The facts of a file that tell when it was flown, and which of its returns are copies.

    Overlapping tiles may hold the same return, each rounded to its own file's resolution.
    """

    rank: int
    """The file's precedence: of the copies of a return, the one of lowest rank is kept.
    A file's pieces share a rank."""
    step: tuple[float, float, float]
    """The resolution of x, y and z, in ticks."""
    offset: tuple[float, float, float]
    """A value of x, y and z that the file can store. All others are whole steps from it."""
    fingerprint: str
    flight: Flight
    is_part: bool = False
    """Whether its pieces are nodes of an octree. Those near the root span much other land."""

    def tolerance(self, other: "Provenance") -> list[int]:
        """Return how many ticks apart two files may put the same return, in x, y and z."""
        ticks = []
        for step, other_step, offset, other_offset in zip(
            self.step, other.step, self.offset, other.offset, strict=True
        ):
            round_alike = (
                math.isclose(step, other_step)
                and abs(math.remainder(offset - other_offset, step)) < 1
            )
            if round_alike:
                ticks.append(1)  # The steps are equal, and the offsets are whole steps apart.
            else:
                # Each file may be off by half its step, and conversion to ticks adds one.
                ticks.append(math.ceil((step + other_step) / 2) + 1)
        return ticks


@dataclass(frozen=True)
class SortedCloud:
    """Returns sorted by patch, row after row, so that a box is a few slices.

    The columns are ``x``, ``y``, ``z``, ``kind`` (return number and flags) and, when decoded,
    ``intensity`` and ``time`` (microseconds of the GPS week; 0 if none). ``x``, ``y`` and ``time``
    keep only their low 32 bits, which is enough to tell the distance from a value nearby. A piece
    whose times span more than a season also has ``day``, counted from the zero of standard time.
    One with times of the week that span hours has ``hour``, from 1 to 168, or 0 for no time.
    """

    patch_row: NDArray[np.int64]
    patch_column: NDArray[np.int64]
    starts: NDArray[np.int64]
    """The returns of patch ``i`` are ``starts[i]:starts[i + 1]`` of each column."""
    columns: Columns

    @property
    def extent(self) -> Box:
        """The smallest box around the patches."""
        if not len(self.patch_row):
            return Box(0, 0, 0, 0)
        rows, columns = self.patch_row * PATCH, self.patch_column * PATCH
        return Box(columns.min(), rows.min(), columns.max() + PATCH, rows.max() + PATCH)

    def runs(self, box: Box) -> list[slice]:
        """Return the slices of the columns that hold the patches which overlap a box."""
        top_row, bottom_row = box.top // PATCH, (box.bottom - 1) // PATCH
        first, end = np.searchsorted(self.patch_row, [top_row, bottom_row + 1])
        column = self.patch_column[first:end]
        is_inside = (column >= box.left // PATCH) & (column <= (box.right - 1) // PATCH)
        # A run is a stretch of consecutive patches that are inside. The places where ``is_inside``
        # changes are, in turn, the first patch of a run and the patch after its last.
        run_edges = first + np.flatnonzero(np.diff(is_inside, prepend=False, append=False))
        starts_and_stops = self.starts[run_edges].reshape(-1, 2).tolist()
        return [slice(start, stop) for start, stop in starts_and_stops]

    def columns_of(self, run: slice, frame: Box) -> Columns:
        """Return the columns of a run of returns, with x and y counted from a frame's corner."""
        columns = {name: values[run] for name, values in self.columns.items()}
        x, y = columns["x"] - low_bits(frame.left), columns["y"] - low_bits(frame.top)
        return columns | {"x": x, "y": y}

    def count(self, box: Box) -> int:
        """Return the number of returns in the patches that overlap a box."""
        return sum(run.stop - run.start for run in self.runs(box))

    def subset(self, chosen: NDArray[np.bool_]) -> "SortedCloud":
        """Return the cloud of the chosen returns, without the patches that are left empty."""
        kept = np.flatnonzero(chosen)
        # A patch's new start is the number of kept returns before its old start.
        starts = np.searchsorted(kept, self.starts)
        has_returns = np.diff(starts) > 0
        return SortedCloud(
            self.patch_row[has_returns],
            self.patch_column[has_returns],
            np.append(starts[:-1][has_returns], len(kept)),
            {name: column[kept] for name, column in self.columns.items()},
        )


def low_bits(tick: int) -> np.int32:
    """Return a tick's low 32 bits. Subtracted from ``x`` or ``y``, they count from that tick."""
    return np.int64(tick).astype(np.int32)
