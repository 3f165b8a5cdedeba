"""A bounded sample of each area's cells, from which its errors and its tree list are worked out.

An *area* is a stand, a group of stands or the whole inventory.

Every cell has a *rank* that depends only on its position, and an area's sample is its cells of
lowest rank. The samples of blocks therefore merge into that of the whole area, however the land is
cut into blocks. The ranks are a low-discrepancy sequence, so a sample is spread evenly.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from standwise.grid import Cells, Grid
from standwise.models.frame import Floats

WHOLE = 0.99
"""A cell with this share in an area is interior. One with less straddles the boundary."""
MIN_USED_SHARE = 1 / 3
"""Straddling cells are used, those most inside first, until they make up this share of an area."""
BASE_SAMPLE = 48
"""An area's sample has at least this many cells, if the area has as many."""
DRAWN_BASE_SAMPLE = 1000
"""The same for a polygon that was drawn across the stands, and so may hold many kinds of forest."""
CELLS_PER_FURTHER_DRAW = 10
"""The sample gains one cell for every 10 of the area. So an area of 400 cells is sampled by 88."""
MAX_SAMPLE = 10_000
"""The most cells in an area's sample."""
_PLASTIC_NUMBER = 1.324717957244746
"""Steps of its inverse and of the square of that spread a sequence most evenly over a plane."""
_SHARE_DECIMALS = 6
"""Shares that agree to this many decimals count as equal."""


@dataclass(frozen=True)
class AreaSample:
    """The sampled cells of several areas."""

    areas: pd.Index
    size: Floats
    """The mapped part of each area, in cells."""
    weights: sparse.csr_array
    """Areas by cells. Each row sums to one."""
    outside_share: Floats
    """The share of each area's cells in use that lies outside it."""
    cells: pd.DataFrame
    """The cells' predictors, as an estimator takes them."""
    stand: NDArray[np.object_]
    """The name of the stand whose effect each cell has, or "" if it is in none."""


def sample_sizes(area_ha: pd.Series, grid: Grid, drawn: Collection[int] = ()) -> pd.Series:
    """Return the number of cells to sample in each area. One of unknown size gets the most.

    ``drawn`` is that of ``Land``.
    """
    base = np.where(area_ha.index.isin(drawn), DRAWN_BASE_SAMPLE, BASE_SAMPLE)
    cells = area_ha * 1e4 / grid.cell_area_m2
    return np.fmin(base + cells // CELLS_PER_FURTHER_DRAW, MAX_SAMPLE)


def candidate_cells(cells: Cells, shares: sparse.csr_array, areas: pd.Index) -> pd.DataFrame:
    """Return a row for each ``area`` and each ``cell`` in it, with its ``share`` and its ``rank``.

    Interior cells have ranks from 0 to 1. Straddling ones follow, those most inside first.
    """
    entries, grid = shares.tocoo(), cells.grid
    north, east = grid.north - cells.row[entries.col], grid.west + cells.column[entries.col]
    uniform = (north / _PLASTIC_NUMBER + east / _PLASTIC_NUMBER**2) % 1
    # These lie from 1 to 2. The last term is too small to do more than break ties of share.
    straddling_rank = 2 - entries.data.round(_SHARE_DECIMALS) + 1e-7 * uniform
    rank = np.where(entries.data >= WHOLE, uniform, straddling_rank)
    columns = {"area": areas[entries.row], "cell": entries.col, "share": entries.data, "rank": rank}
    return pd.DataFrame(columns)


def lowest_ranks(candidates: pd.DataFrame, sizes: pd.Series) -> pd.DataFrame:
    """Return each area's candidates of lowest rank, up to the size of its sample."""
    by_area_then_rank = np.lexsort((candidates["rank"], candidates["area"]))
    ranked = candidates.iloc[by_area_then_rank]
    place_in_area = ranked.groupby("area").cumcount().to_numpy()
    sample_size = sizes[ranked["area"]].to_numpy()
    return ranked[place_in_area < sample_size]


def interior_weights(shares: sparse.csr_array, size: Floats) -> sparse.csr_array:
    """Return areas by cells: weights that sum to one over each area's interior cells.

    The metrics of a straddling cell mix in the neighbours' trees. Such cells are used only in an
    area that has too little interior. ``size`` is each area's size in cells.

    For example, an area covers 1, 0.9, 0.8, 0.7 and 0.6 of five cells, and so has a size of 4.
    The interior cell is less than a third of that, so the cell of 0.9 is used too, and the
    weights are 1 / 1.9 and 0.9 / 1.9.
    """
    weights = shares.copy()
    rows_with_cells = np.flatnonzero(np.diff(weights.indptr))
    for row in rows_with_cells:
        # This is a view of the row's shares, so changing it changes the matrix.
        values = weights.data[weights.indptr[row] : weights.indptr[row + 1]]
        # Take cells from the most inside down, until they cover enough of the area or run out.
        descending = np.sort(values)[::-1]
        covered_before_last = np.cumsum(descending)[:-1]
        last_needed = np.searchsorted(covered_before_last, MIN_USED_SHARE * size[row])
        min_share = min(WHOLE, descending[last_needed])  # interior cells are always used
        values[values < min_share - 10.0**-_SHARE_DECIMALS] = 0
        values /= values.sum()
    weights.eliminate_zeros()
    return weights


def drawn_weights(entries: pd.DataFrame) -> tuple[Floats, Floats]:
    """Return the weight of each cell in a drawn area's sample, and the share of it that is inside.

    ``entries`` has a row for each ``area`` and cell, with the cell's ``share`` in the area, its
    ``stand`` and whether it ``is_mixed``, which it is if it straddles the boundary of a stand.

    The forest changes at the boundaries of stands, and not where a line is drawn over them. So a
    cell within a stand counts by its share, and is as good as wholly inside. Mixed cells give their
    weight to the others of their stand, if those are enough, as they do in the stand's own sample.
    The same land then has the same error however it is cut. Outside the stands, the drawn boundary
    is the only one that is known, and the cells on it count as mixed.
    """
    share, area = entries["share"].to_numpy(), entries["area"].to_numpy()
    is_mixed = (entries["is_mixed"] | ((entries["stand"] < 0) & (share < WHOLE))).to_numpy()
    shares = pd.DataFrame({"all": share, "unmixed": share * ~is_mixed})
    of_stand = shares.groupby([area, entries["stand"].to_numpy()]).transform("sum")
    has_enough = of_stand["unmixed"] >= MIN_USED_SHARE * of_stand["all"]
    weights = (shares["unmixed"] * of_stand["all"] / of_stand["unmixed"]).where(has_enough, share)
    weights /= weights.groupby(area).transform("sum")
    return weights.to_numpy(), np.where(is_mixed, share, 1.0)
