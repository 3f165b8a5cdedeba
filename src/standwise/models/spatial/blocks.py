"""Sums of correlations over the cells of areas, without a cell-by-cell matrix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import fft, sparse
from scipy.spatial.distance import cdist

from standwise.models.spatial.covariance import Array, Parameters

Indices = NDArray[np.int64]

TILE = 1024
"""The side, in cells, of the largest raster that is transformed."""
_EXACT_PAIRS = 5_000_000
"""Up to this many pairs of a cell and a plot, nothing is lumped."""
_LARGEST_LUMP = 8
_CHUNK_VALUES = 2**18


def runs(starts: Indices, lengths: Indices) -> tuple[Indices, Indices]:
    """Every integer of each run, and the run that it belongs to.

    >>> [part.tolist() for part in runs(np.array([5, 9]), np.array([2, 1]))]
    [[5, 6, 9], [0, 0, 1]]
    """
    owner = np.repeat(np.arange(len(starts)), lengths)
    return np.arange(len(owner)) + (starts - np.cumsum(lengths) + lengths)[owner], owner


def within_areas(
    weights: sparse.csr_array, lattice: Indices, cell: float, shapes: Sequence[Parameters]
) -> Array:
    """b'Rb for the weights b of each area (rows) and the correlation R of each shape (columns).

    ``lattice`` holds each cell's row and column. The sum is that of the correlation at each lag
    times the autocorrelation of the weights, which an FFT gives.
    """
    sums = np.zeros((weights.shape[0], len(shapes)))
    for area in np.flatnonzero(np.diff(weights.indptr)):
        entries = slice(*weights.indptr[area : area + 2])
        for lags, masses in _pairs(lattice[weights.indices[entries]], weights.data[entries]):
            distances = lags * cell
            sums[area] += [shape.correlation(distances) @ masses for shape in shapes]
    return sums


def _pairs(places: Indices, weights: Array) -> Iterator[tuple[Array, Array]]:
    """Distances in cells, with the summed products of the weights that lie so far apart.

    An area wider than a tile is taken a tile at a time, so that its bounding box costs nothing.
    """
    places = places - places.min(axis=0)
    if places.max() < TILE:
        yield _tile_pairs(places, weights, places, weights)
        return
    order, starts = _group(places // TILE)
    members = np.split(order, starts[1:])
    tiles = places[order[starts]] // TILE
    for position, own in enumerate(members):
        adjacent = np.abs(tiles[: position + 1] - tiles[position]).max(axis=1) <= 1
        for other in (members[index] for index in np.flatnonzero(adjacent)):
            lags, masses = _tile_pairs(places[own], weights[own], places[other], weights[other])
            yield lags, masses if other is own else 2 * masses
    yield from _distant_pairs(places, weights)


def _tile_pairs(
    first: Indices, first_weights: Array, second: Indices, second_weights: Array
) -> tuple[Array, Array]:
    corners = first.min(axis=0), second.min(axis=0)
    spans = first.max(axis=0) - corners[0], second.max(axis=0) - corners[1]
    size = spans[0] + spans[1] + 1
    if len(first) * len(second) <= size.prod():
        return cdist(first, second).ravel(), np.outer(first_weights, second_weights).ravel()
    padded = [fft.next_fast_len(int(side), real=True) for side in size]
    spectrum = _spectrum(first - corners[0], first_weights, padded)
    spectrum *= _spectrum(corners[1] + spans[1] - second, second_weights, padded)
    masses = fft.irfft2(spectrum, padded)[: size[0], : size[1]]
    least = corners[0] - corners[1] - spans[1]
    rows, columns = (np.arange(side) + lag for side, lag in zip(size, least, strict=True))
    if (corners[0] == corners[1]).all() and first_weights is second_weights:
        # Lags of either sign are equally far, so one quadrant can hold them all.
        row, column = spans[0]
        masses = masses[row:, column:] + masses[row:, column::-1]
        masses[1:] *= 2
        masses[:, 0] /= 2
        rows, columns = rows[row:], columns[column:]
    return np.sqrt(rows[:, None] ** 2 + columns**2).ravel(), masses.ravel()


def _spectrum(places: Indices, weights: Array, shape: list[int]) -> NDArray[np.complex128]:
    raster = np.zeros(shape)
    raster[places[:, 0], places[:, 1]] = weights
    return fft.rfft2(raster)


def _distant_pairs(places: Indices, weights: Array) -> Iterator[tuple[Array, Array]]:
    """The pairs in tiles that do not touch, as lumps a sixteenth of a tile wide."""
    order, starts = _group(places // (TILE // 16))
    mass, centre, spread = _moments(places[order].astype(np.float64), weights[order], starts)
    tiles = places[order[starts]] // TILE
    step = max(1, _CHUNK_VALUES // len(mass))
    for rows in (slice(start, start + step) for start in range(0, len(mass), step)):
        apart = cdist(tiles[rows], tiles, "chebyshev") > 1
        squares = cdist(centre[rows], centre, "sqeuclidean") + spread[rows, None] + spread
        yield np.sqrt(squares[apart]), np.outer(mass[rows], mass)[apart]


def _group(keys: Indices) -> tuple[Indices, Indices]:
    """An order that brings equal rows together, and where each set of them starts in it."""
    keys = keys - keys.min(axis=0)
    flat = np.ravel_multi_index(tuple(keys.T), tuple(keys.max(axis=0) + 1))
    order = np.argsort(flat, kind="stable")
    return order, np.flatnonzero(np.diff(flat[order], prepend=-1))


def _moments(points: Array, weights: Array, starts: Indices) -> tuple[Array, Array, Array]:
    """The weight, centre and variance along one axis of each run of points.

    The mean distance from afar to a lump is close to the root of the squared distance to its
    centre plus that variance.
    """
    mass = np.add.reduceat(weights, starts)
    centre = np.add.reduceat(points * weights[:, None], starts) / mass[:, None]
    offsets = points - np.repeat(centre, np.diff(starts, append=len(points)), axis=0)
    return mass, centre, np.add.reduceat(np.vecdot(offsets, offsets) * weights, starts) / mass / 2


@dataclass(frozen=True)
class Lumps:
    """The cells of each area in small squares, which count as one point to a distant plot."""

    areas: sparse.csc_array
    """Areas by lumps: each lump's weight in its area."""
    centre: Array
    spread: Array
    reach: float
    """Within this distance of a plot, a lump is taken cell by cell."""
    starts: Indices
    xy: Array
    shares: Array
    """``starts`` divides ``xy`` and ``shares``, the cells' places and parts of their lump."""

    @classmethod
    def of(
        cls, weights: sparse.csr_array, lattice: Indices, xy: Array, cell: float, plots: int
    ) -> Self:
        """Lump positive weights, no more coarsely than their number calls for."""
        side = min(int(np.ceil(np.sqrt(weights.nnz * plots / _EXACT_PAIRS))), _LARGEST_LUMP)
        area = np.repeat(np.arange(weights.shape[0]), np.diff(weights.indptr))
        order, starts = _group(np.column_stack([area, lattice[weights.indices] // side]))
        places, values = xy[weights.indices[order]], weights.data[order]
        mass, centre, spread = _moments(places, values, starts)
        entries = (area[order[starts]], np.arange(len(mass)))
        areas = sparse.csc_array((mass, entries), shape=(weights.shape[0], len(mass)))
        starts = np.append(starts, len(values))
        shares = values / np.repeat(mass, np.diff(starts))
        return cls(areas, centre, spread, 2 * (side - 1) * cell, starts, places, shares)

    def with_plots(self, plots_xy: Array, shape: Parameters) -> Array:
        """Rb: the weighted sum of each area's correlations (rows) with each plot (columns)."""
        sums = np.zeros((self.areas.shape[0], len(plots_xy)))
        step = max(1, _CHUNK_VALUES // len(plots_xy))
        for start in range(0, len(self.centre), step):
            rows = slice(start, start + step)
            distances = cdist(self.centre[rows], plots_xy, "sqeuclidean")
            distances += self.spread[rows, None]
            np.sqrt(distances, out=distances)
            # A lump has depth as well as width: Gauss's two-point rule along the line of sight.
            depth = np.sqrt(self.spread[rows, None])
            correlations = shape.correlation(distances - depth)
            correlations += shape.correlation(distances + depth)
            correlations /= 2
            lump, plot = np.divmod(np.flatnonzero(distances < self.reach), len(plots_xy))
            correlations[lump, plot] = self._exactly(lump + start, plots_xy[plot], shape)
            # Lumps are in the order of their areas, so these are consecutive.
            first, last = self.areas.indices[rows][[0, -1]]
            sums[first : last + 1] += self.areas[first : last + 1, rows] @ correlations
        return sums

    def _exactly(self, lumps: Indices, plots_xy: Array, shape: Parameters) -> Array:
        cells, pair = runs(self.starts[lumps], self.starts[lumps + 1] - self.starts[lumps])
        offsets = self.xy[cells] - plots_xy[pair]
        correlations = shape.correlation(np.sqrt(np.vecdot(offsets, offsets)))
        return np.bincount(pair, correlations * self.shares[cells]).astype(np.float64)
