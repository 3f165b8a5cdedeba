"""Decoded returns on one integer lattice, whatever the scale, offset and units of their file.

Coordinates are ticks of 0.1 mm, so every comparison is exact and no result depends on the tiling.
``y`` points south, like the rows of a raster: a half-open box then owns its west and north edges.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from standwise.grid import Bounds, Grid

TICKS = 10_000
"""Ticks in a metre."""
PATCH = 20 * TICKS
"""The side of the squares that a cloud is sorted by."""

TRIANGLE_RADIUS = 20 * TICKS
"""A ground triangle is trusted up to this circumradius."""
NEAREST_GROUND = 20 * TICKS
"""Outside trusted triangles, the nearest ground return serves up to this distance."""
GROUND_REACH = 2 * TRIANGLE_RADIUS + 1
"""No ground further away than this is in a return's triangle."""
STRAY_REACH = 16 * TICKS
"""The returns within this distance tell whether one is a stray."""
REACH = 3 * PATCH
"""Nothing further away can change a height above the delivered ground."""
SQUARE, SQUARE_MARGIN = 5 * PATCH, 4 * PATCH
"""The ground is classified in squares of this side, from the returns up to this far around."""

RETURN_NUMBER = 0x0F
GROUND = 0x10
OPEN = 0x20
"""A roof or a deck: of height zero, but no part of the terrain."""
NOT_LAST = 0x40
"""Its pulse went on to give another return."""

HOUR_S, DAY_S, WEEK_S = 3_600.0, 86_400.0, 604_800.0
LATEST_WEEK_TIME_S = 2 * WEEK_S
"""A scanner may count on when the week ends during a flight."""
STANDARD_TIME_ZERO = date(2011, 9, 14)
NO_DAY = -(2**15)
SEASON_DAYS = 120
"""Flights further apart than this are of different surveys."""

Columns = dict[str, NDArray]


class Box(NamedTuple):
    """The ticks with ``left <= x < right`` and ``top <= y < bottom``."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def of_bounds(cls, bounds: Bounds, unit_m: float) -> Self:
        west, south, east, north = (round(edge * unit_m * TICKS) for edge in bounds)
        return cls(west, -north, east + 1, -south + 1)

    @classmethod
    def of_grid(cls, grid: Grid) -> Self:
        across, down = cell_edges(grid)
        return cls(int(across[0]), int(down[0]), int(across[-1]), int(down[-1]))

    @classmethod
    def around(cls, boxes: Iterable["Box"]) -> Self:
        lefts, tops, rights, bottoms = zip(*boxes, strict=True)
        return cls(min(lefts), min(tops), max(rights), max(bottoms))

    def padded(self, ticks: int) -> "Box":
        return Box(self.left - ticks, self.top - ticks, self.right + ticks, self.bottom + ticks)

    def snapped(self, step: int) -> "Box":
        """The smallest box around it whose edges are multiples of the step."""
        edges = (self.left, self.top, self.right + step - 1, self.bottom + step - 1)
        return Box(*(edge // step * step for edge in edges))

    def meets(self, boxes: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Which rows of an array of boxes share a tick with this one."""
        left, top, right, bottom = boxes.reshape(-1, 4).T
        return (left < self.right) & (right > self.left) & (top < self.bottom) & (bottom > self.top)

    def holds(self, x: NDArray, y: NDArray) -> NDArray[np.bool_]:
        return (x >= self.left) & (x < self.right) & (y >= self.top) & (y < self.bottom)

    def seen_from(self, other: "Box") -> "Box":
        """The same box, counted from the top left corner of another."""
        x, y = other.left, other.top
        return Box(self.left - x, self.top - y, self.right - x, self.bottom - y)

    def grid(self, cell_m: float, crs: str | None = None, unit_m: float = 1.0) -> Grid:
        """The smallest grid that owns the whole box."""
        corners = [self.left, self.top, self.right - 1, self.bottom - 1]
        west, top, east, bottom = cell_of(np.array(corners), cell_m).tolist()
        return Grid(crs, cell_m, west, -top, bottom - top + 1, east - west + 1, unit_m)


def cell_edges(grid: Grid) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The first tick of each column and of each row, and the tick after the last."""
    across = _first_tick(grid.west + np.arange(grid.columns + 1), grid.cell_m)
    return across, _first_tick(np.arange(grid.rows + 1) - grid.north, grid.cell_m)


def cell_of(ticks: NDArray, cell_m: float) -> NDArray[np.int64]:
    """The cell, counted from the origin, that owns each tick along one axis."""
    cell = np.floor((ticks + 1) / (cell_m * TICKS)).astype(np.int64)
    return cell - (_first_tick(cell, cell_m) > ticks)


def _first_tick(cell: NDArray, cell_m: float) -> NDArray[np.int64]:
    return np.rint(cell * (cell_m * TICKS)).astype(np.int64)


class TerrainSample(NamedTuple):
    """What one terrain raster adds to the bilinear interpolation at the points near it."""

    raster: int
    """Its place among the model's paths."""
    points: NDArray[np.int64]
    total: NDArray[np.float64]
    """The weighted sum of the elevations of the pixels that have one, in ticks."""
    weight: NDArray[np.float64]
    filled: NDArray[np.float64]
    """The weight of the pixels that hold zero in place of an elevation."""


class TerrainModel(Protocol):
    @property
    def paths(self) -> list[Path]: ...

    def sample(self, frame: Box, x: NDArray, y: NDArray) -> Iterator[TerrainSample]:
        """Sample each raster at ticks from the corner of a frame of patches."""


class HeightRule(NamedTuple):
    """How returns get their heights. Its ``repr`` keys the cache."""

    normalise: bool
    """Z is an elevation."""
    ground: str | TerrainModel
    """Or ``auto``, ``delivered`` or ``classify``."""
    ceiling_m: float


class Flight(NamedTuple):
    """When a file's returns were made, as far as a few of them show."""

    last_time_s: float
    days: tuple[date, ...]
    """In order. None are known from a file that has times of the week, or no times."""
    created: date | None
    """The day in its header."""

    @classmethod
    def of(cls, times: Sequence[float], created: date | None, is_standard: bool = True) -> Self:
        """Make it from rising GPS times, and the header's flag for their kind.

        Writers often leave the flag unset, so times that no week can hold are standard in any case.
        """
        dated = [time for time in times if is_standard or not 0 < time < LATEST_WEEK_TIME_S]
        days = [STANDARD_TIME_ZERO + timedelta(seconds=time) for time in dated]
        return cls(max(dated or times, default=0), tuple(days), created)

    @property
    def may_lack_year(self) -> bool:
        """Whether its times, if any, could all be of the week, as LAS 1.4 forces the flag on."""
        first_s = (self.days[0] - STANDARD_TIME_ZERO).days * DAY_S if self.days else 0
        return first_s >= 0 and self.last_time_s < LATEST_WEEK_TIME_S


@dataclass(frozen=True)
class Provenance:
    """What is needed of a file to recognise its returns in another, and its survey."""

    rank: int
    """Equal for pieces of one file. Of a return's copies, the one of lowest rank is kept."""
    step: tuple[float, float, float]
    """The resolution of x, y and z, in ticks."""
    offset: tuple[float, float, float]
    fingerprint: str
    flight: Flight

    def tolerance(self, other: "Provenance") -> list[int]:
        """How far apart the two files may put one return, on each axis."""
        ticks = []
        for mine, theirs, start, other_start in zip(
            self.step, other.step, self.offset, other.offset, strict=True
        ):
            same = math.isclose(mine, theirs) and abs(math.remainder(start - other_start, mine)) < 1
            ticks.append(1 if same else math.ceil((mine + theirs) / 2) + 1)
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
    columns: Columns

    @property
    def extent(self) -> Box:
        """The box of its patches."""
        if not len(self.patch_row):
            return Box(0, 0, 0, 0)
        rows, columns = self.patch_row * PATCH, self.patch_column * PATCH
        return Box(columns.min(), rows.min(), columns.max() + PATCH, rows.max() + PATCH)

    def runs(self, box: Box) -> list[slice]:
        """The returns of the patches that meet a box."""
        first, last = np.searchsorted(
            self.patch_row, [box.top // PATCH, (box.bottom - 1) // PATCH + 1]
        )
        column = self.patch_column[first:last]
        inside = (column >= box.left // PATCH) & (column <= (box.right - 1) // PATCH)
        turns = first + np.flatnonzero(np.diff(inside, prepend=False, append=False))
        return [slice(*run) for run in self.starts[turns].reshape(-1, 2).tolist()]

    def columns_of(self, run: slice, frame: Box) -> Columns:
        """A run of returns, counted from the corner of a frame."""
        columns = {name: values[run] for name, values in self.columns.items()}
        x, y = columns["x"] - low_bits(frame.left), columns["y"] - low_bits(frame.top)
        return columns | {"x": x, "y": y}

    def count(self, box: Box) -> int:
        return sum(run.stop - run.start for run in self.runs(box))

    def subset(self, chosen: NDArray[np.bool_]) -> "SortedCloud":
        kept = np.flatnonzero(chosen)
        starts = np.searchsorted(kept, self.starts)
        filled = np.diff(starts) > 0
        return SortedCloud(
            self.patch_row[filled],
            self.patch_column[filled],
            np.append(starts[:-1][filled], len(kept)),
            {name: column[kept] for name, column in self.columns.items()},
        )


def low_bits(tick: int) -> np.int32:
    """What to subtract from a cloud's ``x`` or ``y`` to count from this tick."""
    return np.int64(tick).astype(np.int32)
