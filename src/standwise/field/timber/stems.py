"""Taper curves: a stem's diameter at any height, and the share of its volume below that height.

Most taper curves only stretch with a tree's height and thickness. So each *shape* is tabulated
once, and bucking any stem is a look-up. A *level* is a height as a share of the tree's height. A
*width* is a diameter in the shape's own scale, which a stem's ``thickness_cm`` turns into
centimetres.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from standwise.field.timber.quantities import Values
from standwise.units import BREAST_HEIGHT_M

STUMP_M = 0.3
"""The height of the stump, unless a set of equations has its own."""
LEVELS = np.linspace(0, 1, 513) ** 2
"""The tabulated levels. They lie closest near the ground, where stems curve most."""
_STEPS = len(LEVELS) - 1


@dataclass(frozen=True)
class Shapes:
    """Tables of stem shapes, with a row for each shape and a column for each of the ``LEVELS``."""

    width: NDArray[np.float64]
    """The width, which is proportional to the diameter over bark and never rises upward."""
    share: NDArray[np.float64]
    """The share of the volume below each level, from 0 at the ground to 1 at the tip."""

    @classmethod
    def of(cls, width: NDArray, share: NDArray) -> Self:
        """Return the shapes, made cylindrical where a fitted curve narrows towards the ground."""
        widest_from_tip_down = np.maximum.accumulate(width[:, ::-1], axis=1)
        return cls(widest_from_tip_down[:, ::-1].copy(), share)


def value_at_level(table: NDArray, shape: NDArray, level: NDArray) -> NDArray[np.float64]:
    """Return a table's value for each tree, by linear interpolation between the ``LEVELS``.

    ``shape`` is each tree's row of the table, and ``level`` is the share of its height to read at.
    """
    # The levels are the squares of evenly spaced numbers, so a square root finds the column.
    position = np.sqrt(level.clip(0, 1)) * _STEPS
    column_below = np.fmin(position, _STEPS - 1).astype(np.intp)
    flat_index = shape * len(LEVELS) + column_below
    lower = table.take(flat_index)
    return lower + (position - column_below) * (table.take(flat_index + 1) - lower)


def level_of_width(width_at: Callable[[NDArray], NDArray], width: NDArray) -> NDArray[np.float64]:
    """Return the share of each stem's height up to which it has at least the given width.

    ``width_at`` takes a position in ``LEVELS`` for each stem, and returns the widths there.
    """
    # A binary search finds the last level that is wide enough, for all stems at once.
    position, stride = np.zeros(len(width), dtype=np.intp), _STEPS // 2
    while stride:
        position += stride * (width_at(position + stride) >= width)
        stride //= 2
    lower = width_at(position)
    # Interpolate to the next level. The tiny number avoids dividing by zero on a cylinder.
    fraction_of_step = (lower - width) / np.maximum(lower - width_at(position + 1), 1e-300)
    return ((position + fraction_of_step.clip(0, 1)) / _STEPS) ** 2


def breast_level(height_m: NDArray) -> NDArray[np.float64]:
    """Return the share of the height at which a stem has its diameter at breast height."""
    # Breast height is all but the tip of a sapling, and would make its butt endlessly thick.
    return np.minimum(BREAST_HEIGHT_M / height_m, 0.5)


class Stems(Protocol):
    """The stems of some trees, ready for bucking. Each array has a value for each tree."""

    @property
    def height_m(self) -> NDArray[np.float64]:
        """The total height of each stem."""

    @property
    def thickness_cm(self) -> NDArray[np.float64]:
        """The diameter over bark for a width of 1."""

    def share_below(self, height_m: NDArray) -> NDArray[np.float64]:
        """Return the share of each stem's volume that lies below a height."""

    def height_to(self, diameter_cm: NDArray) -> NDArray[np.float64]:
        """Return how far up each stem is at least this thick; 0 if it is nowhere."""


@dataclass(frozen=True)
class StretchedStems:
    """The stems of some trees, each as a tabulated shape that is stretched to the tree's size."""

    shapes: Shapes
    shape: NDArray[np.intp]
    """Each tree's row in ``shapes``."""
    height_m: NDArray[np.float64]
    thickness_cm: NDArray[np.float64]
    """The diameter over bark for a width of 1."""

    @classmethod
    def through_dbh(cls, shapes: Shapes, shape: NDArray, trees: Values) -> Self:
        """Return stems that pass through each tree's diameter at breast height."""
        height = trees["height_m"]
        width = value_at_level(shapes.width, shape, breast_level(height))
        return cls(shapes, shape, height, trees["dbh_cm"] / width)

    def share_below(self, height_m: NDArray) -> NDArray[np.float64]:
        """Return the share of each stem's volume that lies below a height."""
        return value_at_level(self.shapes.share, self.shape, height_m / self.height_m)

    def height_to(self, diameter_cm: NDArray) -> NDArray[np.float64]:
        """Return how far up each stem is at least this thick; 0 if it is nowhere."""
        widths, row_start = self.shapes.width, self.shape * len(LEVELS)
        width = diameter_cm / self.thickness_cm
        return self.height_m * level_of_width(
            lambda position: widths.take(row_start + position), width
        )


class Taper(Protocol):
    """A taper model, which gives the stems of trees from the columns that it ``reads``."""

    @property
    def reads(self) -> tuple[str, ...]:
        """The columns of the tree table that the model needs."""

    def stems(self, trees: Values) -> Stems:
        """Return the stems of these trees."""


@runtime_checkable
class BoardFootTaper(Taper, Protocol):
    """A taper that knows the diameter inside the bark, and so can give board feet."""

    def board_feet(self, trees: Values, start_m: NDArray, end_m: NDArray) -> Values:
        """Return the board feet between two heights, by each log rule."""


@dataclass(frozen=True)
class TaperBySpecies:
    """A taper model with one shape for each species."""

    shapes: Shapes
    shape: NDArray[np.intp]
    """Each species' row in ``shapes``."""
    reads = ("dbh_cm", "height_m")

    def stems(self, trees: Values) -> Stems:
        """Return stems that have their species' shape, and pass through each tree's DBH."""
        return StretchedStems.through_dbh(self.shapes, self.shape[trees["species"]], trees)


def ratio_share(alpha: NDArray, beta: NDArray) -> NDArray[np.float64]:
    """Return the share of the volume below each of the ``LEVELS``, by the volume ratio model.

    The share below a level t is (1 - (1 - t)^alpha)^beta (Westfall et al. 2024, equation 6). The
    result has a row for each pair of coefficients.
    """
    return (1 - (1 - LEVELS) ** alpha[:, None]) ** beta[:, None]


def ratio_width(alpha: NDArray, beta: NDArray) -> NDArray[np.float64]:
    """Return the width at each of the ``LEVELS`` that the volume ratio model implies.

    The slope of ``ratio_share`` is proportional to the cross-section. Its square root is the
    diameter, as a multiple of that of a cylinder with the stem's height and volume.
    """
    # The slope may be infinite at the ground, so the first level above it stands in there.
    above, alpha, beta = 1 - LEVELS.clip(min=LEVELS[1]), alpha[:, None], beta[:, None]
    return np.sqrt(alpha * beta * above ** (alpha - 1) * (1 - above**alpha) ** (beta - 1))


def generic_taper(species: int) -> TaperBySpecies:
    """Return a taper model that gives the same shape to this number of species.

    The shape is in the middle of those of the species groups in the US national equations.
    """
    alpha, beta = np.array([2.3]), np.array([0.89])
    shapes = Shapes.of(ratio_width(alpha, beta), ratio_share(alpha, beta))
    return TaperBySpecies(shapes, np.zeros(species, dtype=np.intp))
