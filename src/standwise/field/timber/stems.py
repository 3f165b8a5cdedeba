"""The shapes of stems: the diameter at any height, and the share of the volume below it.

Most taper curves only stretch with a tree's height and thickness. So each shape is tabulated once,
and cutting any stem is a look-up.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from standwise.field.timber.quantities import Values
from standwise.units import BREAST_HEIGHT_M

STUMP_M = 0.3
"""Unless a set of equations has its own."""
LEVELS = np.linspace(0, 1, 513) ** 2
"""Shares of a tree's height. They lie closest near the ground, where stems curve most."""
_STEPS = len(LEVELS) - 1


@dataclass(frozen=True)
class Shapes:
    """A row for each shape, and a column for each of the ``LEVELS``."""

    width: NDArray[np.float64]
    """Proportional to the diameter over bark, and never rising."""
    share: NDArray[np.float64]
    """Of the volume, from 0 at the ground to 1 at the tip."""

    @classmethod
    def of(cls, width: NDArray, share: NDArray) -> Self:
        """Where a fitted curve narrows towards the ground, the stem is taken not to."""
        return cls(np.maximum.accumulate(width[:, ::-1], axis=1)[:, ::-1].copy(), share)


def along(table: NDArray, shape: NDArray, level: NDArray) -> NDArray[np.float64]:
    """Each tree's row of a table, at a share of its height."""
    position = np.sqrt(level.clip(0, 1)) * _STEPS
    below = np.fmin(position, _STEPS - 1).astype(np.intp)
    cell = shape * len(LEVELS) + below
    lower = table.take(cell)
    return lower + (position - below) * (table.take(cell + 1) - lower)


def level_of_width(width_at: Callable[[NDArray], NDArray], width: NDArray) -> NDArray[np.float64]:
    """Return the share of each stem's height up to which it has at least the given width.

    ``width_at`` takes a position in ``LEVELS`` for each stem, and returns the widths there.
    """
    position, stride = np.zeros(len(width), dtype=np.intp), _STEPS // 2
    while stride:
        position += stride * (width_at(position + stride) >= width)
        stride //= 2
    lower = width_at(position)
    beyond = (lower - width) / np.maximum(lower - width_at(position + 1), 1e-300)
    return ((position + beyond.clip(0, 1)) / _STEPS) ** 2


def breast_level(height_m: NDArray) -> NDArray[np.float64]:
    """Return the share of the height at which a stem has its diameter at breast height."""
    # Breast height is all but the tip of a sapling, and would make its butt endlessly thick.
    return np.minimum(BREAST_HEIGHT_M / height_m, 0.5)


class Stems(Protocol):
    """The stems of some trees, ready to be cut."""

    @property
    def height_m(self) -> NDArray[np.float64]: ...

    @property
    def thickness_cm(self) -> NDArray[np.float64]: ...

    def share_below(self, height_m: NDArray) -> NDArray[np.float64]:
        """Return the share of each stem's volume that lies below a height."""

    def height_to(self, diameter_cm: NDArray) -> NDArray[np.float64]:
        """Return how far up each stem is at least this thick; 0 if it is nowhere."""


@dataclass(frozen=True)
class StretchedStems:
    """Some trees, each as a shape that is stretched to its size."""

    shapes: Shapes
    shape: NDArray[np.intp]
    height_m: NDArray[np.float64]
    thickness_cm: NDArray[np.float64]
    """The diameter over bark for a width of 1."""

    @classmethod
    def through_dbh(cls, shapes: Shapes, shape: NDArray, trees: Values) -> Self:
        height = trees["height_m"]
        width = along(shapes.width, shape, breast_level(height))
        return cls(shapes, shape, height, trees["dbh_cm"] / width)

    def share_below(self, height_m: NDArray) -> NDArray[np.float64]:
        return along(self.shapes.share, self.shape, height_m / self.height_m)

    def height_to(self, diameter_cm: NDArray) -> NDArray[np.float64]:
        widths, first = self.shapes.width, self.shape * len(LEVELS)
        width = diameter_cm / self.thickness_cm
        return self.height_m * level_of_width(lambda position: widths.take(first + position), width)


class Taper(Protocol):
    """What knows the stems of trees."""

    @property
    def reads(self) -> tuple[str, ...]: ...

    def stems(self, trees: Values) -> Stems: ...


@runtime_checkable
class BoardFootTaper(Taper, Protocol):
    """A taper that knows the diameter inside the bark, and so can give board feet."""

    def board_feet(self, trees: Values, start_m: NDArray, end_m: NDArray) -> Values:
        """Return the board feet between two heights, by each log rule."""


@dataclass(frozen=True)
class TaperBySpecies:
    """Stems that pass through each tree's diameter at breast height."""

    shapes: Shapes
    shape: NDArray[np.intp]
    """By species."""
    reads = ("dbh_cm", "height_m")

    def stems(self, trees: Values) -> Stems:
        return StretchedStems.through_dbh(self.shapes, self.shape[trees["species"]], trees)


def ratio_share(alpha: NDArray, beta: NDArray) -> NDArray[np.float64]:
    """Shapes whose share of the volume below a level t is (1 - (1 - t)^alpha)^beta.

    Westfall et al. 2024, equation 6.
    """
    return (1 - (1 - LEVELS) ** alpha[:, None]) ** beta[:, None]


def ratio_width(alpha: NDArray, beta: NDArray) -> NDArray[np.float64]:
    """The root of that share's slope: the diameter, in that of a cylinder of the same volume."""
    above, alpha, beta = 1 - LEVELS.clip(min=LEVELS[1]), alpha[:, None], beta[:, None]
    return np.sqrt(alpha * beta * above ** (alpha - 1) * (1 - above**alpha) ** (beta - 1))


def generic_taper(species: int) -> TaperBySpecies:
    """One shape for all: the middle of the US national equations' species groups."""
    alpha, beta = np.array([2.3]), np.array([0.89])
    shapes = Shapes.of(ratio_width(alpha, beta), ratio_share(alpha, beta))
    return TaperBySpecies(shapes, np.zeros(species, dtype=np.intp))
