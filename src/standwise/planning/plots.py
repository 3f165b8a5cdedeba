"""Place plots as a probability sample of cells, spread over the forest's structure and extent.

The sample is drawn in three phases, each with known probabilities:

1. A simple random *pool* of the eligible cells, so that memory does not grow with the forest.
2. One lattice of those cells, so that plots keep apart.
3. The local pivotal method within that lattice.

Here an array of cells has a row for each cell: its row in the grid, its column, and its metrics.

A cell's *structure* is its scores on the principal components of its metrics (see ``structure``). A
*lattice* is a regular subset of the cells that lie far enough apart (see ``lattice``).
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

POSITION, METRICS = slice(0, 2), slice(2, None)
"""The columns of an array of cells."""

POSITION_WEIGHT = 0.2
"""The standard deviation that position is scaled to, where that of structure is about 1."""
COVERED_WEIGHT = 0.1
"""The chance of a cell that is like an existing plot, relative to that of any other cell."""
MAX_REPRESENTED_DISTANCE = 0.4
"""A plot represents the cells whose structure is this close to its own, in standard deviations."""
MAX_JUDGED_CELLS = 20_000
"""The share of the forest that is represented is measured on so many cells."""
SIZE_FACTORS = (0.25, 0.5, 1, 2, 4)
"""The multiples of the number of plots for which the represented share is also given."""
MAX_PASSED_OVER_SHARE = 0.05
"""The share of the cells that may be on lattices too small to hold all the plots."""

BASE_POOL_CELLS = 20_000
"""The size of a pool before cells are added for its plots."""
POOL_CELLS_PER_PLOT = 20
"""A pool grows by this many cells for each plot."""

BASE_TRIAL_CELLS, TRIAL_CELLS_PER_PLOT = 2_000, 5
"""The base size and the cells per plot of the smaller pool of a *trial sample*, which only shows
what another number of plots would represent."""


class CellPool:
    """A simple random sample of at most ``size`` of all the cells that are added to it.

    This is reservoir sampling: each cell gets a random key, and those with the lowest keys are
    kept. ``seen`` counts all the cells that were added.
    """

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self.size, self.seen, self._rng = size, 0, rng
        self._keys = [np.empty(0)]
        self._parts: list[NDArray] = []
        self._max_key = 1.0  # A cell with a higher key can no longer get into the sample.

    def add(self, cells: NDArray) -> None:
        """Offer an array of cells to the sample."""
        keys = self._rng.random(len(cells))
        self.seen += len(cells)
        self._parts.append(cells[keys < self._max_key])
        self._keys.append(keys[keys < self._max_key])
        if sum(map(len, self._keys)) > 2 * self.size:  # Trimming sorts, so it is done seldom.
            self._trim()

    @property
    def cells(self) -> NDArray:
        """The sample, in random order, so that its first cells are a random sample too."""
        self._trim()
        return self._parts[0]

    def _trim(self) -> None:
        """Keep only the cells with the lowest keys, sorted by key."""
        keys = np.concatenate(self._keys)
        kept = np.argsort(keys)[: self.size]
        self._keys, self._parts = [keys[kept]], [np.vstack(self._parts)[kept]]
        if len(kept) == self.size:
            self._max_key = keys[kept[-1]]


@dataclass(frozen=True)
class PlotSample:
    """The cells that were chosen for plots, and how well they represent the forest."""

    cells: NDArray
    """The array of the chosen cells, from north to south."""
    probability: NDArray
    """The inclusion probability of each, over all three phases."""
    represented: pd.Series
    """The per cent of the forest that a new or existing plot represents, by the number of new
    plots."""
    passed_over: float = 0.0
    """The share of the eligible cells that had no chance, as their lattices are too small."""


def pool_size(plots: int) -> int:
    """Return a size at which pooling adds at most a twentieth of a random sample's variance."""
    return BASE_POOL_CELLS + POOL_CELLS_PER_PLOT * plots


def place_plots(
    forest: CellPool,
    eligible: CellPool,
    existing: NDArray,
    plots: int,
    rng: np.random.Generator,
    spacing: float = 0.0,
) -> PlotSample:
    """Choose cells for new plots, favouring those unlike the ``existing`` in structure and place.

    The cells are chosen from ``eligible``, while ``forest`` defines the axes of structure and is
    what the plots should represent. The chosen cells' centres are at least ``spacing`` cells apart.
    """
    if plots > eligible.seen:
        raise InputError(
            f"{counted(plots, 'plot')} cannot be placed on the {counted(eligible.seen, 'cell')} "
            "that can be chosen. Ask for fewer plots, or allow more land."
        )
    lattice, usable_share = _draw_lattice(eligible.cells, Lattices.with_spacing(spacing), plots)
    # The lattice's cells are in random order, so its first cells are a random subsample of it.
    candidates = lattice[: pool_size(plots)]
    forest_metrics = forest.cells[:, METRICS]
    structure = StructureAxes.fit(forest_metrics)
    position_sd = np.sqrt(candidates[:, POSITION].var(axis=0).sum())
    scale = POSITION_WEIGHT / (position_sd or 1)

    def as_points(cells: NDArray) -> NDArray:
        """Return the cells in the space that plots are spread over: structure, then position."""
        return np.hstack([structure.scores(cells[:, METRICS]), scale * cells[:, POSITION]])

    points, existing_points = as_points(candidates), as_points(existing)
    probability = _inclusion_probabilities(points, existing_points, plots)
    chosen = local_pivotal(points, probability, rng)
    row, column = candidates[chosen, POSITION].T
    chosen = chosen[np.lexsort((column, row))]  # from north to south, and then west to east

    # Measure how much of the forest this sample represents, and how much other sizes would.
    forest_scores, represented = structure.scores(forest_metrics[:MAX_JUDGED_CELLS]), {}
    sizes = {min(max(round(plots * factor), 1), len(candidates)) for factor in SIZE_FACTORS}
    for size in sorted(sizes):
        sample = (
            points[chosen] if size == plots else _trial_sample(points, existing_points, size, rng)
        )
        represented[size] = _represented_pct(forest_scores, np.vstack([sample, existing_points]))

    # Phases 1 and 2 and the subsample give every cell on a usable lattice the same chance of
    # becoming a candidate: the number of candidates over the number of such cells. That is
    # multiplied by the candidate's chance in phase 3.
    usable_cells = usable_share * eligible.seen
    overall_probability = probability[chosen] * len(candidates) / usable_cells
    return PlotSample(
        cells=candidates[chosen],
        probability=overall_probability,
        represented=pd.Series(represented),
        passed_over=1 - usable_share,
    )


def _trial_sample(
    points: NDArray, existing_points: NDArray, size: int, rng: np.random.Generator
) -> NDArray:
    """Return the points of a sample of another size, drawn from a smaller pool to save time."""
    pool = points[: BASE_TRIAL_CELLS + TRIAL_CELLS_PER_PLOT * size]
    return pool[local_pivotal(pool, _inclusion_probabilities(pool, existing_points, size), rng)]


def _represented_pct(forest_scores: NDArray, plot_points: NDArray) -> float:
    """Return the per cent of the forest's cells whose structure is close to that of a plot."""
    plot_scores = plot_points[:, : forest_scores.shape[1]]  # position plays no part here
    distance, _ = KDTree(plot_scores).query(forest_scores)
    return 100 * np.mean(distance < MAX_REPRESENTED_DISTANCE)


def _draw_lattice(cells: NDArray, lattices: Lattices, plots: int) -> tuple[NDArray, float]:
    """Return the cells of a random lattice, and the share of all that are on ones large enough.

    A lattice is large enough if it has at least ``plots`` cells. The cells come in random order, so
    taking the lattice of the first usable cell draws each with a chance in proportion to its size.
    That leaves every cell with the same chance, whatever the sizes of the lattices.
    """
    lattice_numbers = lattices.number_of(*cells[:, POSITION].T)
    _, place, counts = np.unique(lattice_numbers, return_inverse=True, return_counts=True)
    lattice_size = counts[place]  # for each cell, the size of its lattice
    is_usable = lattice_size >= plots
    if is_usable.mean() < 1 - MAX_PASSED_OVER_SHARE:
        max_plots = int(np.quantile(lattice_size, MAX_PASSED_OVER_SHARE, method="lower"))
        raise InputError(
            f"{counted(plots, 'plot')} cannot be placed at random so far apart: there is room for "
            f"{max_plots:,}. Ask for fewer plots or a smaller --spacing, or allow more land."
        )
    first_usable_cell = is_usable.argmax()
    drawn_lattice = lattice_numbers[first_usable_cell]
    return cells[lattice_numbers == drawn_lattice], float(is_usable.mean())


def _inclusion_probabilities(
    points: NDArray, existing_points: NDArray, plots: int
) -> NDArray[np.float64]:
    """Return each point's probability of being chosen. They add up to the number of new plots.

    Each existing plot covers the points nearest to it, as many as it would stand for if all the
    plots shared them equally. Covered points get a lower probability.

    For example, with 1,000 points, 8 new plots and 2 existing ones far apart, each existing plot
    covers 100 points. The weights sum to 800 + 200 * 0.1 = 820, so an uncovered point has a
    probability of 8 / 820, and a covered one a tenth of that.
    """
    weight = np.ones(len(points))
    if len(existing_points):
        points_per_plot = max(len(points) // (plots + len(existing_points)), 1)
        _, covered = KDTree(points).query(existing_points, points_per_plot)
        weight[covered] = COVERED_WEIGHT
    probability = plots * weight / weight.sum()
    is_certain = probability > 1
    if is_certain.any():  # all uncovered points are taken, and the covered ones share the rest
        probability = np.where(is_certain, 1, (plots - is_certain.sum()) / (~is_certain).sum())
    return probability
