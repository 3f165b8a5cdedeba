"""Group cells into regions that are compact, and uniform in structure. They become the stands.

Neighbouring cells and regions are first merged by Ward's method (Ward 1963), and cells on the
borders are then moved between regions. Both steps lower one cost. It is the sum of the squared
differences of cells from their region's mean, in structure and in position, plus a price for each
cell edge between two regions.

An *edge* joins two neighbouring cells or regions. Edges are held as the arrays ``first`` and
``second``, which have the numbers of their two ends.

A cell's *structure* is its scores on the principal components of its metrics (see ``structure``). A
cell's *ring* is its eight neighbours, and a *place* is a position in the ring, from 0 to 7. A
cell's *sides* are numbered 0 to 3: east, south, west and north. The neighbour across a side is at
place ``2 * side``.
"""

import numpy as np
import pandas as pd
from numba import njit
from numpy.typing import NDArray

from standwise.grid import Cells
from standwise.planning.structure import StructureAxes

EDGE_PRICE = 0.18
"""The cost of a cell edge on a border, as a share of the metrics' variance. A higher price gives
simpler outlines and less uniform stands."""
POSITION_WEIGHT = 0.15
"""The side of an average stand counts as this many standard deviations of structure, so that
uniform land is divided into compact stands."""
CAREFUL_REGIONS_PER_STAND = 16
"""Merging slows down once there are fewer than this many regions for each stand that is wanted."""
CAREFUL_MERGE_SHARE = 0.3
"""A slowed round merges only this share of the pairs that it could, the cheapest first."""
BORDER_SWEEPS = 20
"""The number of times that each cell is offered to the regions beside it."""
MAX_CORRELATED_EDGES = 200_000
"""The metrics' weights come from an even sample of at most so many edges."""
RING = ((0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1))
"""The rows and columns from a cell to its eight neighbours, clockwise from the east. Those at even
places share an edge with it."""
EAST, SOUTH = 0, 2
"""Places in ``RING``."""

CORRELATION_POWER = 4
"""A metric's weight is its correlation to this power, which strongly favours steady metrics."""
MIN_CORRELATION = 0.1
"""A lower correlation is raised to this value, which keeps every weight above zero."""

TIE_BREAKING_COST = 1e-6
"""Each cost gets a random addition of up to this much, so that every region has one cheapest
edge."""


def neighbours_of(cells: Cells) -> NDArray[np.int32]:
    """Return cells by ``RING``: the number of each neighbour, or -1 where there is none.

    The cells must be sorted row after row.
    """
    # Spare columns keep a neighbour beyond the grid's edge from falling into another row.
    width = cells.grid.columns + 2
    keys = cells.row * width + cells.column
    ring = np.empty((len(cells), len(RING)), np.int32)
    for place, (down, right) in enumerate(RING):
        wanted = keys + down * width + right
        found = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        ring[:, place] = np.where(keys[found] == wanted, found, -1)
    return ring


def find_regions(
    cells: Cells, metrics: NDArray, is_cut: NDArray, is_gap: NDArray, count: int, min_cells: float
) -> NDArray[np.int64]:
    """Return the number of each cell's region, aiming at ``count`` of at least ``min_cells``.

    ``is_cut`` and ``is_gap`` have two columns, for each cell's east and south side. ``is_cut``
    says that a line, such as a road, runs along that side: no region lies on both sides of it.
    ``is_gap`` says that land outside the forest does, which a region may go around.
    """
    ring = _neighbours_without_gaps(cells, is_gap)
    # Each edge is listed once, as the east or south side of its first cell.
    first, side = np.nonzero(ring[:, [EAST, SOUTH]] >= 0)
    first = first.astype(np.int32)
    second, is_edge_cut = ring[first, 2 * side], is_cut[first, side]
    is_barred = _barred_sides(
        len(cells), first[is_edge_cut], second[is_edge_cut], side[is_edge_cut]
    )

    weights = _metric_weights(metrics, first, second)
    scores = StructureAxes.fit(metrics, weights).scores(metrics)
    # Position is measured in sides of an average stand.
    position = np.column_stack([cells.row, cells.column]) * np.sqrt(count / len(cells))
    values = np.hstack([scores, POSITION_WEIGHT * position])
    saving = np.where(is_edge_cut, -np.inf, EDGE_PRICE)
    region = _merge_regions(values, first, second, saving, count, min_cells)

    sizes = np.bincount(region).astype(float)
    sums = np.column_stack([np.bincount(region, column) for column in values.T])
    for _ in range(BORDER_SWEEPS):
        _move_cells(region, values, ring, is_barred, sums, sizes, max(min_cells, 1))
    return region


def _neighbours_without_gaps(cells: Cells, is_gap: NDArray) -> NDArray[np.int32]:
    """Return ``neighbours_of`` the cells, with -1 in both directions where a gap parts two."""
    ring = neighbours_of(cells)
    first, side = np.nonzero((ring[:, [EAST, SOUTH]] >= 0) & is_gap)
    place = 2 * side
    opposite_place = place + 4
    second = ring[first, place]
    ring[second, opposite_place] = -1
    ring[first, place] = -1
    return ring


def _barred_sides(cell_count: int, first: NDArray, second: NDArray, side: NDArray) -> NDArray:
    """Return cells by their four sides: whether a line runs along the side.

    The arrays list the edges that lines run along. ``side`` is the first cell's east or south side.
    """
    is_barred = np.zeros((cell_count, 4), bool)
    is_barred[first, side] = True
    is_barred[second, side + 2] = True  # the opposite side: west or north
    return is_barred


def _metric_weights(metrics: NDArray, first: NDArray, second: NDArray) -> NDArray[np.float64]:
    """Return a weight for each metric, from its rank correlation between neighbouring cells.

    A metric that jumps from cell to cell says little about stands, and gets little weight.
    """
    step = len(first) // MAX_CORRELATED_EDGES + 1
    here, there = pd.DataFrame(metrics[first[::step]]), pd.DataFrame(metrics[second[::step]])
    with np.errstate(invalid="ignore"):
        correlation = here.rank().corrwith(there.rank()).fillna(0)  # NaN for a constant metric
    return correlation.clip(lower=MIN_CORRELATION).to_numpy() ** CORRELATION_POWER


def _merge_regions(
    values: NDArray, first: NDArray, second: NDArray, saving: NDArray, count: int, min_cells: float
) -> NDArray[np.int64]:
    """Merge neighbours in rounds by Ward's method, and return the number of each cell's region.

    ``values`` is cells by axes. ``saving`` is what the removal of each edge takes off the cost, and
    is minus infinity for an edge that must stay. Merging ends when ``count`` regions are large
    enough, and no small one has a neighbour to join.
    """
    means, sizes, renumberings = values.copy(), np.ones(len(values)), []
    tie_breaker = np.random.default_rng(0)
    while True:
        cost = _ward_costs(means, sizes, first, second) - saving
        cost += tie_breaker.random(len(cost)) * TIE_BREAKING_COST
        # The number of large enough regions beyond the number that is wanted.
        excess = (sizes >= min_cells).sum() - count
        if excess <= 0:  # from here on, only regions that are too small are merged
            cost[np.minimum(sizes[first], sizes[second]) >= min_cells] = np.inf
        pairs = _best_pairs(first, second, cost, len(sizes))
        if not len(pairs):
            break
        if len(sizes) < CAREFUL_REGIONS_PER_STAND * count:
            merge_count = int(len(pairs) * CAREFUL_MERGE_SHARE) + 1
            pairs = pairs[np.argsort(cost[pairs])[:merge_count]]
        if excess > 0:
            pairs = pairs[:excess]
        new_numbers = _merge_pairs(means, sizes, kept=first[pairs], absorbed=second[pairs])
        renumberings.append(new_numbers)
        means, sizes = means[sizes > 0], sizes[sizes > 0]
        first, second, saving = join_edges(new_numbers[first], new_numbers[second], saving)
    # Trace the final regions back through the rounds to the cells.
    region = np.arange(len(sizes))
    for new_numbers in reversed(renumberings):
        region = region[new_numbers]
    return region


def _merge_pairs(means: NDArray, sizes: NDArray, kept: NDArray, absorbed: NDArray) -> NDArray:
    """Merge each absorbed region into its kept one, and return the new number of every region.

    ``means`` and ``sizes`` are changed in place, and the absorbed regions get the size 0.
    """
    share = sizes[absorbed] / (sizes[kept] + sizes[absorbed])
    means[kept] += (means[absorbed] - means[kept]) * share[:, None]
    sizes[kept] += sizes[absorbed]
    sizes[absorbed] = 0
    new_numbers = np.cumsum(sizes > 0, dtype=np.int32) - 1
    new_numbers[absorbed] = new_numbers[kept]
    return new_numbers


def _best_pairs(first: NDArray, second: NDArray, cost: NDArray, region_count: int) -> NDArray:
    """Return the edges that are the cheapest of both their regions. No two share a region."""
    best = np.full(region_count, np.inf)
    np.minimum.at(best, first, cost)
    np.minimum.at(best, second, cost)
    return np.flatnonzero((cost == best[first]) & (cost == best[second]) & np.isfinite(cost))


def join_edges(
    first: NDArray, second: NDArray, weight: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """Return one edge for each pair of different regions: its two ends, and its summed weight.

    For example, the edges (1, 2), (2, 1) and (2, 2), each of weight 1, give the one edge (1, 2) of
    weight 2.
    """
    is_between = first != second
    low, high = np.minimum(first, second)[is_between], np.maximum(first, second)[is_between]
    keys = (low.astype(np.int64) << 32) | high  # one number for each pair of regions
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    return (
        low[order[starts]],
        high[order[starts]],
        np.add.reduceat(weight[is_between][order], starts),
    )


@njit(cache=True, nogil=True)
def _ward_costs(means: NDArray, sizes: NDArray, first: NDArray, second: NDArray) -> NDArray:
    """Return what merging the two regions of each edge would add to the squared differences."""
    costs = np.zeros(len(first))
    for edge in range(len(first)):
        region, neighbour = first[edge], second[edge]
        for axis in range(means.shape[1]):
            costs[edge] += (means[region, axis] - means[neighbour, axis]) ** 2
        costs[edge] /= 1 / sizes[region] + 1 / sizes[neighbour]
    return costs


@njit(cache=True, nogil=True)
def _move_cells(
    region: NDArray,
    values: NDArray,
    ring: NDArray,
    is_barred: NDArray,
    sums: NDArray,
    sizes: NDArray,
    min_cells: float,
) -> None:
    """Move each cell on a border to the region beside it that lowers the cost most.

    ``region`` is changed in place, as are each region's ``sums`` of values and ``sizes`` in cells.
    """
    around = np.empty(8, np.int64)
    for cell in range(len(region)):
        current = region[cell]
        for place in range(8):
            around[place] = region[ring[cell, place]] if ring[cell, place] >= 0 else -1
        if sizes[current] - 1 < min_cells or not _can_leave(around, current):
            continue
        best, lowest = current, np.inf
        for side in range(-1, 4):  # -1 stands for staying in the current region
            candidate = current if side < 0 else around[2 * side]
            if candidate < 0 or (side >= 0 and candidate == current):
                continue
            # Each edge shared with the candidate saves its price, unless a line runs along it.
            cost = 0.0
            for shared_side in range(4):
                if around[2 * shared_side] == candidate:
                    cost += np.inf if is_barred[cell, shared_side] else -EDGE_PRICE
            for axis in range(values.shape[1]):
                cost += (values[cell, axis] - sums[candidate, axis] / sizes[candidate]) ** 2
            if cost < lowest:
                best, lowest = candidate, cost
        if best != current:
            region[cell] = best
            sizes[current] -= 1
            sizes[best] += 1
            sums[current] -= values[cell]
            sums[best] += values[cell]


@njit(cache=True, nogil=True)
def _can_leave(around: NDArray, current: int) -> bool:
    """Return whether a cell is on its region's edge, and the region stays connected without it.

    ``around`` has the regions of the cell's ``RING``. The neighbours in the cell's own region must
    form exactly one unbroken run around it.

    For example, a cell whose region lies only to its east and west is a bridge: it has two runs,
    and must stay. If the region lies only to its east, south-east and south, it has one run, and
    may leave.
    """
    runs = 0
    for place in range(0, 8, 2):
        # A neighbour continues a run if the two places before it are in the region too. At place 0,
        # the negative indices wrap round the ring.
        continues_run = around[place - 1] == current and around[place - 2] == current
        if around[place] == current and not continues_run:
            runs += 1
    return runs == 1
