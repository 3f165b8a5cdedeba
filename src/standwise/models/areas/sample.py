"""The bounded sample of cells that speaks for an area, in its errors and in its tree list.

Each cell has a fixed rank, so the samples of blocks merge into that of the whole, however the
blocks are cut.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from standwise.grid import Cells, Grid
from standwise.models.frame import Floats, Indices

WHOLE = 0.99
"""A cell with this share in an area does not straddle its boundary."""
LEAST_USED = 1 / 3
"""Straddling cells are used, the purest first, until this share of an area has a say."""
FEWEST_CELLS, CELLS_PER_DRAW, MOST_CELLS = 48, 40, 1000


@dataclass(frozen=True)
class AreaSample:
    areas: pd.Index
    size: Floats
    """The mapped part of each area, in cells."""
    weights: sparse.csr_array
    """Areas by cells; a row sums to one."""
    foreign: Floats
    """The share of each area's cells in use that lies outside it."""
    cells: pd.DataFrame
    """As an estimator takes them."""
    stand: Indices
    """Cells with the same number share a stand, whether or not it has plots."""


def sample_sizes(area_ha: pd.Series, grid: Grid) -> pd.Series:
    """An area's size may be unknown."""
    cells = area_ha * 1e4 / grid.cell_area_m2
    return np.fmin(FEWEST_CELLS + cells // CELLS_PER_DRAW, MOST_CELLS)


def draws_of(cells: Cells, shares: sparse.csr_array, areas: pd.Index) -> pd.DataFrame:
    """A row for each ``area`` and ``cell`` in it, with its ``share`` and its ``rank``."""
    entries, grid = shares.tocoo(), cells.grid
    places = pd.DataFrame({"north": grid.north - cells.row, "east": grid.west + cells.column})
    chance = pd.util.hash_pandas_object(places, index=False).to_numpy()[entries.col] / 2.0**64
    rank = np.where(entries.data >= WHOLE, chance, 2 - entries.data.round(6) + 1e-7 * chance)
    columns = {"area": areas[entries.row], "cell": entries.col, "share": entries.data, "rank": rank}
    return pd.DataFrame(columns)


def first_draws(draws: pd.DataFrame, sizes: pd.Series) -> pd.DataFrame:
    """The lowest ranks of each area, up to its size."""
    ranked = draws.iloc[np.lexsort((draws["rank"], draws["area"]))]
    place = ranked.groupby("area").cumcount().to_numpy()
    return ranked[place < sizes[ranked["area"]].to_numpy()]


def interior_weights(shares: sparse.csr_array, size: Floats) -> sparse.csr_array:
    """Rows that sum to one, without the straddling cells, whose metrics mix in the neighbours'."""
    weights = shares.copy()
    for row in np.flatnonzero(np.diff(weights.indptr)):
        values = weights.data[slice(*weights.indptr[row : row + 2])]
        purest = np.sort(values)[::-1]
        enough = np.searchsorted(np.cumsum(purest)[:-1], LEAST_USED * size[row])
        values[values < min(WHOLE, purest[enough]) - 1e-6] = 0
        values /= values.sum()
    weights.eliminate_zeros()
    return weights
