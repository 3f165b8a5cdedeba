"""Sums of correlations over the cells of an area, without a cell-by-cell matrix."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.spatial.distance import cdist

from standwise.models.frame import Floats, Indices
from standwise.models.spatial.covariance import Parameters

TILE = 1024
"""The side, in cells, of the largest raster that is transformed."""
_CHUNK_VALUES = 2**18


def within_area(weights: Floats, lattice: Indices, cell: float, shape: Parameters) -> float:
    """b'Rb for positive weights b, and the correlation R.

    ``lattice`` holds each cell's row and column. The sum is that of the correlation at each lag
    times the autocorrelation of the weights, which an FFT gives.
    """
    pairs = _pairs(lattice, weights)
    return float(sum(shape.correlation(lags * cell) @ masses for lags, masses in pairs))


def _pairs(places: Indices, weights: Floats) -> Iterator[tuple[Floats, Floats]]:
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
    first: Indices, first_weights: Floats, second: Indices, second_weights: Floats
) -> tuple[Floats, Floats]:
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


def _spectrum(places: Indices, weights: Floats, shape: list[int]) -> NDArray[np.complex128]:
    raster = np.zeros(shape)
    raster[places[:, 0], places[:, 1]] = weights
    return fft.rfft2(raster)


def _distant_pairs(places: Indices, weights: Floats) -> Iterator[tuple[Floats, Floats]]:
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


def _moments(points: Floats, weights: Floats, starts: Indices) -> tuple[Floats, Floats, Floats]:
    """The weight, centre and variance along one axis of each run of points.

    The mean distance from afar to a lump is close to the root of the squared distance to its
    centre plus that variance.
    """
    mass = np.add.reduceat(weights, starts)
    centre = np.add.reduceat(points * weights[:, None], starts) / mass[:, None]
    offsets = points - np.repeat(centre, np.diff(starts, append=len(points)), axis=0)
    return mass, centre, np.add.reduceat(np.vecdot(offsets, offsets) * weights, starts) / mass / 2
