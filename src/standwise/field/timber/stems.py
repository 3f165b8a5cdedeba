"""The shapes of stems: the diameter at any height, and the share of the volume below it.

Every set of equations gives shapes that only stretch with a tree's height and thickness. So each
shape is tabulated once, and cutting any stem is a look-up.
"""

from dataclasses import dataclass
from typing import Protocol, Self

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


@dataclass(frozen=True)
class Stems:
    """Some trees, each as a shape that is stretched to its size."""

    shapes: Shapes
    shape: NDArray[np.intp]
    height_m: NDArray[np.float64]
    thickness_cm: NDArray[np.float64]
    """The diameter over bark for a width of 1."""

    @classmethod
    def through_dbh(cls, shapes: Shapes, shape: NDArray, trees: Values) -> Self:
        height = trees["height_m"]
        # Breast height is all but the tip of a sapling, and would make its butt endlessly thick.
        width = along(shapes.width, shape, np.minimum(BREAST_HEIGHT_M / height, 0.5))
        return cls(shapes, shape, height, trees["dbh_cm"] / width)

    def share_below(self, height_m: NDArray) -> NDArray[np.float64]:
        return along(self.shapes.share, self.shape, height_m / self.height_m)

    def height_to(self, diameter_cm: NDArray) -> NDArray[np.float64]:
        """How far up each stem is at least this thick; 0 if it is nowhere."""
        widths, width = self.shapes.width, diameter_cm / self.thickness_cm
        first = self.shape * len(LEVELS)
        cell, stride = first.copy(), _STEPS // 2
        while stride:
            cell += stride * (widths.take(cell + stride) >= width)
            stride //= 2
        lower = widths.take(cell)
        beyond = (lower - width) / np.maximum(lower - widths.take(cell + 1), 1e-300)
        return self.height_m * ((cell - first + beyond.clip(0, 1)) / _STEPS) ** 2


class Taper(Protocol):
    """What knows the stems of trees."""

    @property
    def reads(self) -> tuple[str, ...]: ...

    def stems(self, trees: Values) -> Stems: ...


@dataclass(frozen=True)
class TaperBySpecies:
    """Stems that pass through each tree's diameter at breast height."""

    shapes: Shapes
    shape: NDArray[np.intp]
    """By species."""
    reads = ("dbh_cm", "height_m")

    def stems(self, trees: Values) -> Stems:
        return Stems.through_dbh(self.shapes, self.shape[trees["species"]], trees)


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
