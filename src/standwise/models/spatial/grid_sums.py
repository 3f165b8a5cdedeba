"""Sum the correlations between all pairs of an area's cells, without a cell-by-cell matrix.

The variance of a weighted sum over cells needs b'Rb, for the weights b and the correlation matrix
R. On a square grid, a correlation depends only on the *lag*: the offset in rows and columns between
two cells. So b'Rb is the sum over lags of the correlation, times the summed products of the weights
that lie at that lag. Those products are the autocorrelation of the raster of weights, which a fast
Fourier transform (FFT) gives.

A wide area is cut into square *tiles*. Pairs of cells in the same or touching tiles are summed
exactly. For the others, cells are merged into small square *lumps*, which is a close approximation
at such distances.

Throughout, ``cells`` is an array with the row and column of each cell.

For example, two cells of weights 2 and 3 lie side by side. The products are 4 + 9 = 13 at a
distance of 0, and 2 * 6 = 12 at a distance of one cell. So b'Rb is 13 + 12 r, where r is the
correlation at one cell.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.spatial.distance import cdist

from standwise.models.frame import Floats, Indices
from standwise.models.spatial.covariance import Parameters

TILE_CELLS = 1024
"""The side, in cells, of the largest raster that is transformed."""
LUMP_CELLS = TILE_CELLS // 16
"""The side of a lump."""
PAIRS_PER_BATCH = 2**18
"""The pairs of lumps that are held at once, which bounds memory."""


def correlation_sum_on_grid(
    weights: Floats, cells: Indices, cell_size: float, parameters: Parameters
) -> float:
    """Return b'Rb for the cells' positive weights b and their spatial correlation matrix R."""
    total = 0.0
    for distances, products in _weights_by_distance(cells, weights):
        total += float(parameters.correlation(distances * cell_size) @ products)
    return total


def _weights_by_distance(cells: Indices, weights: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Yield distances in cells, with the summed products of the weights that lie so far apart.

    An area wider than a tile is taken a tile at a time, so that empty land in it costs nothing.
    """
    cells = cells - cells.min(axis=0)
    if cells.max() < TILE_CELLS:
        yield _between_tiles(cells, weights, cells, weights)
        return
    order, starts = _group_equal_rows(cells // TILE_CELLS)
    members = np.split(order, starts[1:])
    tiles = cells[order[starts]] // TILE_CELLS
    for tile, rows in enumerate(members):
        touches = np.abs(tiles[: tile + 1] - tiles[tile]).max(axis=1) <= 1
        for other_tile in np.flatnonzero(touches):
            other_rows = members[other_tile]
            distances, products = _between_tiles(
                cells[rows], weights[rows], cells[other_rows], weights[other_rows]
            )
            # Two different tiles are visited once, and stand for both orders of the pair.
            yield distances, products if other_tile == tile else 2 * products
    yield from _between_distant_tiles(cells, weights)


def _between_tiles(
    first: Indices, first_weights: Floats, second: Indices, second_weights: Floats
) -> tuple[Floats, Floats]:
    """Return the distances between two sets of cells, and the products of weights at each."""
    first_corner, second_corner = first.min(axis=0), second.min(axis=0)
    first_span, second_span = first.max(axis=0) - first_corner, second.max(axis=0) - second_corner
    lag_counts = first_span + second_span + 1
    if len(first) * len(second) <= lag_counts.prod():  # there are fewer pairs than lags
        return cdist(first, second).ravel(), np.outer(first_weights, second_weights).ravel()

    # Convolving one raster with the other, turned half a circle, gives the products at each lag.
    padded = [fft.next_fast_len(int(count), real=True) for count in lag_counts]
    spectrum = _spectrum(first - first_corner, first_weights, padded)
    spectrum *= _spectrum(second_corner + second_span - second, second_weights, padded)
    products = fft.irfft2(spectrum, padded)[: lag_counts[0], : lag_counts[1]]
    lowest_lags = first_corner - second_corner - second_span
    row_lags, column_lags = (
        np.arange(count) + lowest for count, lowest in zip(lag_counts, lowest_lags, strict=True)
    )
    if (first_corner == second_corner).all() and first_weights is second_weights:
        # A set with itself is symmetric, so the quadrant of positive lags can hold all four.
        zero_row, zero_column = first_span
        products = products[zero_row:, zero_column:] + products[zero_row:, zero_column::-1]
        products[1:] *= 2  # each positive row lag also stands for the negative one
        products[:, 0] /= 2  # the column lag of zero was added to itself
        row_lags, column_lags = row_lags[zero_row:], column_lags[zero_column:]
    return np.sqrt(row_lags[:, None] ** 2 + column_lags**2).ravel(), products.ravel()


def _spectrum(cells: Indices, weights: Floats, shape: list[int]) -> NDArray[np.complex128]:
    """Return the Fourier transform of a raster of this shape that holds the cells' weights."""
    raster = np.zeros(shape)
    raster[cells[:, 0], cells[:, 1]] = weights
    return fft.rfft2(raster)


def _between_distant_tiles(cells: Indices, weights: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Yield distances and products of weights for the lumps in tiles that do not touch."""
    order, starts = _group_equal_rows(cells // LUMP_CELLS)
    lump_weights, centres, variances = _lump_moments(
        cells[order].astype(np.float64), weights[order], starts
    )
    tiles = cells[order[starts]] // TILE_CELLS
    batch_size = max(1, PAIRS_PER_BATCH // len(lump_weights))
    for start in range(0, len(lump_weights), batch_size):
        rows = slice(start, start + batch_size)
        is_distant = cdist(tiles[rows], tiles, "chebyshev") > 1
        squared_distances = (
            cdist(centres[rows], centres, "sqeuclidean") + variances[rows, None] + variances
        )
        yield (
            np.sqrt(squared_distances[is_distant]),
            np.outer(lump_weights[rows], lump_weights)[is_distant],
        )


def _group_equal_rows(keys: Indices) -> tuple[Indices, Indices]:
    """Return an order that brings equal rows together, and where each group starts in it."""
    keys = keys - keys.min(axis=0)
    flat = np.ravel_multi_index(tuple(keys.T), tuple(keys.max(axis=0) + 1))
    order = np.argsort(flat, kind="stable")
    return order, np.flatnonzero(np.diff(flat[order], prepend=-1))


def _lump_moments(
    points: Floats, weights: Floats, starts: Indices
) -> tuple[Floats, Floats, Floats]:
    """Return each lump's total weight, its centre, and the variance of its points along one axis.

    The points are sorted by lump, and ``starts`` has the first of each. The mean distance from afar
    to a lump is close to the root of the squared distance to its centre plus that variance.
    """
    totals = np.add.reduceat(weights, starts)
    centres = np.add.reduceat(points * weights[:, None], starts) / totals[:, None]
    offsets = points - np.repeat(centres, np.diff(starts, append=len(points)), axis=0)
    mean_squared_offsets = np.add.reduceat(np.vecdot(offsets, offsets) * weights, starts) / totals
    return totals, centres, mean_squared_offsets / 2  # shared between the two axes
