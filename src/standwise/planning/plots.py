"""A probability sample of cells, spread over the forest's structure and extent.

It is drawn in phases, each with known probabilities: a simple random pool of the cells that can be
chosen, so that memory does not grow with the forest; one lattice of them, so that plots keep apart;
and the local pivotal method within that lattice.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial import KDTree

from standwise.errors import InputError
from standwise.notes import counted
from standwise.planning.lattice import Lattices
from standwise.planning.pivotal import local_pivotal
from standwise.planning.structure import StructureAxes

POSITION_WEIGHT = 0.2
"""The spread of the land's extent against that of its structure."""
COVERED_WEIGHT = 0.1
"""The chance of a cell that an existing plot stands for, against that of a cell in a gap."""
ALIKE = 0.4
"""A plot represents the cells whose metrics differ from its own by less, in standard deviations."""
SIZE_FACTORS = (0.25, 0.5, 1, 2, 4)
MOST_PASSED_OVER = 0.05
"""The share of the cells that may be on lattices too small to hold all the plots."""


class CellPool:
    """A simple random sample of the cells that are added, each a row, a column and its metrics."""

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self.size, self.seen, self._rng = size, 0, rng
        self._keys, self._parts, self._highest = [np.empty(0)], list[NDArray](), 1.0

    def add(self, cells: NDArray) -> None:
        keys = self._rng.random(len(cells))
        self.seen += len(cells)
        self._parts.append(cells[keys < self._highest])
        self._keys.append(keys[keys < self._highest])
        if sum(map(len, self._keys)) > 2 * self.size:
            self._trim()

    @property
    def cells(self) -> NDArray:
        """In random order, so that the first of them are a random sample too."""
        self._trim()
        return self._parts[0]

    def _trim(self) -> None:
        keys = np.concatenate(self._keys)
        kept = np.argsort(keys)[: self.size]
        self._keys, self._parts = [keys[kept]], [np.vstack(self._parts)[kept]]
        if len(kept) == self.size:
            self._highest = keys[kept[-1]]


@dataclass(frozen=True)
class PlotSample:
    cells: NDArray
    """Rows as in a ``CellPool``, from north to south."""
    probability: NDArray
    represented: pd.Series
    """By number of new plots, the per cent of the forest that is like one of all the plots."""
    passed_over: float = 0.0
    """The share of the eligible cells that had no chance, as their lattices are too small."""


def pool_size(plots: int) -> int:
    """A pool so large that drawing it adds at most a twentieth of a random sample's variance."""
    return 20_000 + 20 * plots


def place_plots(
    forest: CellPool,
    eligible: CellPool,
    existing: NDArray,
    plots: int,
    rng: np.random.Generator,
    spacing: float = 0.0,
) -> PlotSample:
    """Choose among the eligible cells, away from the ``existing`` ones in structure and place.

    The chosen cells' centres are at least ``spacing`` cells apart.
    """
    if plots > eligible.seen:
        raise InputError(
            f"{counted(plots, 'plot')} cannot be placed on the {counted(eligible.seen, 'cell')} "
            "that can be chosen. Ask for fewer plots, or allow more land."
        )
    lattice, usable = _one_lattice(eligible.cells, Lattices.with_spacing(spacing), plots)
    land, pool = forest.cells, lattice[: pool_size(plots)]
    structure = StructureAxes.fit(land[:, 2:])
    scale = POSITION_WEIGHT / (np.sqrt(pool[:, :2].var(axis=0).sum()) or 1)
    points, taken = (
        np.hstack([structure.scores(cells[:, 2:]), scale * cells[:, :2]])
        for cells in (pool, existing)
    )
    probability = _probabilities(points, taken, plots)
    chosen = local_pivotal(points, probability, rng)
    chosen = chosen[np.lexsort((pool[chosen, 1], pool[chosen, 0]))]
    judged, shares = structure.scores(land[:20_000, 2:]), {}
    for size in sorted({min(max(round(plots * it), 1), len(pool)) for it in SIZE_FACTORS}):
        some = points[: 2_000 + 5 * size]
        if size == plots:
            sample = points[chosen]
        else:
            sample = some[local_pivotal(some, _probabilities(some, taken, size), rng)]
        distance, _ = KDTree(np.vstack([sample, taken])[:, :-2]).query(judged)
        shares[size] = 100 * np.mean(distance < ALIKE)
    overall = probability[chosen] * len(pool) / (usable * eligible.seen)
    return PlotSample(pool[chosen], overall, pd.Series(shares), 1 - usable)


def _one_lattice(cells: NDArray, lattices: Lattices, plots: int) -> tuple[NDArray, float]:
    """Return the cells of a random lattice, and the share of all that are on ones large enough.

    The cells come in random order, so the first draws a lattice with a chance in proportion to its
    size. That leaves every cell with the same chance, whatever the sizes of the lattices.
    """
    number = lattices.number_of(cells[:, 0], cells[:, 1])
    _, place, counts = np.unique(number, return_inverse=True, return_counts=True)
    is_usable = counts[place] >= plots
    if is_usable.mean() < 1 - MOST_PASSED_OVER:
        most = int(np.quantile(counts[place], MOST_PASSED_OVER, method="lower"))
        raise InputError(
            f"{counted(plots, 'plot')} cannot be placed at random so far apart: there is room for "
            f"{most:,}. Ask for fewer plots or a smaller --spacing, or allow more land."
        )
    return cells[number == number[is_usable.argmax()]], float(is_usable.mean())


def _probabilities(points: NDArray, taken: NDArray, plots: int) -> NDArray[np.float64]:
    """They add up to the number of plots. An existing plot covers its even share of the points."""
    weight = np.ones(len(points))
    if len(taken):
        share = max(len(points) // (plots + len(taken)), 1)
        weight[KDTree(points).query(taken, share)[1]] = COVERED_WEIGHT
    probability = plots * weight / weight.sum()
    if (is_certain := probability > 1).any():
        probability = np.where(is_certain, 1, (plots - is_certain.sum()) / (~is_certain).sum())
    return probability
