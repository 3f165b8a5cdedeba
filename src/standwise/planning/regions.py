"""Cells merged into regions that are even inside and compact.

Merging and the moves after it lower one sum: the squared differences of cells from their region's
mean, in structure and in position, plus a price for each cell edge between two regions.
"""

import numpy as np
import pandas as pd
from numba import njit
from numpy.typing import NDArray

from standwise.grid import Cells
from standwise.planning.structure import StructureAxes

EDGE_PRICE = 0.18
"""As a share of the metrics' variance. A higher price gives plainer, less even stands."""
POSITION_WEIGHT = 0.15
"""The side of a mean stand counts as this many standard deviations, which divides even land."""
_CAREFUL_FROM = 16
_MERGED_SHARE = 0.3
"""Once a stand is only that many regions, a round merges only this cheapest share of the pairs."""
_SWEEPS = 20
RING = ((0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1))
"""Rows and columns to the neighbours, clockwise from the east; even ones share an edge."""


def neighbours_of(cells: Cells) -> NDArray[np.int32]:
    """Each cell's ``RING``, with -1 for none. The cells come row after row."""
    width = cells.grid.columns + 2
    keys = cells.row * width + cells.column
    ring = np.empty((len(cells), len(RING)), np.int32)
    for side, (down, right) in enumerate(RING):
        wanted = keys + down * width + right
        found = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        ring[:, side] = np.where(keys[found] == wanted, found, -1)
    return ring


def find_regions(
    cells: Cells, metrics: NDArray, is_cut: NDArray, is_gap: NDArray, count: int, least_cells: float
) -> NDArray[np.int64]:
    """A region for each cell.

    ``is_cut`` says if a line parts it from the next cell east, and south; no region lies on both
    sides of that. ``is_gap`` says the same of other land, which a region may go around.
    """
    ring = neighbours_of(cells)
    first, side = np.nonzero((ring[:, [0, 2]] >= 0) & is_gap)
    ring[ring[first, 2 * side], 2 * side + 4] = -1
    ring[first, 2 * side] = -1
    first, side = np.nonzero(ring[:, [0, 2]] >= 0)
    first = first.astype(np.int32)
    second, cut = ring[first, 2 * side], is_cut[first, side]
    is_barred = np.zeros((len(cells), 4), bool)
    is_barred[first[cut], side[cut]] = is_barred[second[cut], side[cut] + 2] = True
    scores = StructureAxes.fit(metrics, _coherence(metrics, first, second)).scores(metrics)
    position = np.column_stack([cells.row, cells.column]) * np.sqrt(count / len(cells))
    values = np.hstack([scores, POSITION_WEIGHT * position])
    region = _merge(values, first, second, np.where(cut, -np.inf, EDGE_PRICE), count, least_cells)
    sizes = np.bincount(region).astype(float)
    sums = np.column_stack([np.bincount(region, column) for column in values.T])
    for _ in range(_SWEEPS):
        _move_cells(region, values, ring, is_barred, sums, sizes, max(least_cells, 1))
    return region


def _coherence(metrics: NDArray, first: NDArray, second: NDArray) -> NDArray[np.float64]:
    """A weight for each metric: one that jumps from cell to cell says little about stands."""
    step = len(first) // 200_000 + 1
    here, there = pd.DataFrame(metrics[first[::step]]), pd.DataFrame(metrics[second[::step]])
    with np.errstate(invalid="ignore"):
        return here.rank().corrwith(there.rank()).fillna(0).clip(lower=0.1).to_numpy() ** 4


def _merge(
    values: NDArray, first: NDArray, second: NDArray, saving: NDArray, count: int, least: float
) -> NDArray[np.int64]:
    """Ward's merging of neighbours, less the ``saving`` of their shared edges, in rounds.

    It ends when ``count`` regions are large enough, and no small one has a neighbour to join.
    """
    means, sizes, steps = values.copy(), np.ones(len(values)), []
    tie_breaker = np.random.default_rng(0)
    while True:
        cost = _ward_costs(means, sizes, first, second) - saving
        cost += tie_breaker.random(len(cost)) * 1e-6
        excess = (sizes >= least).sum() - count
        if excess <= 0:
            cost[np.minimum(sizes[first], sizes[second]) >= least] = np.inf
        pairs = _best_pairs(first, second, cost, len(sizes))
        if not len(pairs):
            break
        if len(sizes) < _CAREFUL_FROM * count:
            pairs = pairs[np.argsort(cost[pairs])[: int(len(pairs) * _MERGED_SHARE) + 1]]
        pairs = pairs[: excess if excess > 0 else None]
        kept, gone = first[pairs], second[pairs]
        share = sizes[gone] / (sizes[kept] + sizes[gone])
        means[kept] += (means[gone] - means[kept]) * share[:, None]
        sizes[kept] += sizes[gone]
        sizes[gone] = 0
        number = np.cumsum(sizes > 0, dtype=np.int32) - 1
        number[gone] = number[kept]
        steps.append(number)
        means, sizes = means[sizes > 0], sizes[sizes > 0]
        first, second, saving = join_edges(number[first], number[second], saving)
    region = np.arange(len(sizes))
    for number in reversed(steps):
        region = region[number]
    return region


def _best_pairs(first: NDArray, second: NDArray, cost: NDArray, regions: int) -> NDArray:
    """The edges that are the cheapest of both their regions."""
    best = np.full(regions, np.inf)
    np.minimum.at(best, first, cost)
    np.minimum.at(best, second, cost)
    return np.flatnonzero((cost == best[first]) & (cost == best[second]) & np.isfinite(cost))


def join_edges(
    first: NDArray, second: NDArray, weight: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """One edge for each two different regions, with the sum of the weights."""
    between = first != second
    low, high = np.minimum(first, second)[between], np.maximum(first, second)[between]
    keys = low.astype(np.int64) << 32 | high
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    return low[order[starts]], high[order[starts]], np.add.reduceat(weight[between][order], starts)


@njit(cache=True, nogil=True)
def _ward_costs(means: NDArray, sizes: NDArray, first: NDArray, second: NDArray) -> NDArray:
    """What merging each two regions would add to the squared differences (Ward 1963)."""
    costs = np.zeros(len(first))
    for edge in range(len(first)):
        one, other = first[edge], second[edge]
        for axis in range(means.shape[1]):
            costs[edge] += (means[one, axis] - means[other, axis]) ** 2
        costs[edge] /= 1 / sizes[one] + 1 / sizes[other]
    return costs


@njit(cache=True, nogil=True)
def _move_cells(
    region: NDArray,
    values: NDArray,
    ring: NDArray,
    is_barred: NDArray,
    sums: NDArray,
    sizes: NDArray,
    least: float,
) -> None:
    """Give each cell on a border to the region beside it that lowers the sum most."""
    around = np.empty(8, np.int64)
    for cell in range(len(region)):
        own = region[cell]
        for side in range(8):
            around[side] = region[ring[cell, side]] if ring[cell, side] >= 0 else -1
        if sizes[own] - 1 < least or not _can_leave(around, own):
            continue
        best, lowest = own, np.inf
        for side in range(-1, 4):
            other = own if side < 0 else around[2 * side]
            if other < 0 or (side >= 0 and other == own):
                continue
            cost = 0.0
            for edge in range(4):
                if around[2 * edge] == other:
                    cost += np.inf if is_barred[cell, edge] else -EDGE_PRICE
            for axis in range(values.shape[1]):
                cost += (values[cell, axis] - sums[other, axis] / sizes[other]) ** 2
            if cost < lowest:
                best, lowest = other, cost
        if best != own:
            region[cell] = best
            sizes[own] -= 1
            sizes[best] += 1
            sums[own] -= values[cell]
            sums[best] += values[cell]


@njit(cache=True, nogil=True)
def _can_leave(around: NDArray, own: int) -> bool:
    """Whether a cell is on its region's edge, and the region stays in one piece without it."""
    pieces = 0
    for side in range(0, 8, 2):
        if around[side] == own and not (around[side - 1] == own and around[side - 2] == own):
            pieces += 1
    return pieces == 1
