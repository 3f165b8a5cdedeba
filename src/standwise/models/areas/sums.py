"""What a block of cells adds to each parcel. The sums of blocks merge by addition.

A cell that straddles a boundary holds the trees of both sides. Its amount is shared among the
stands that meet in it, by their area in the cell times the mean of their whole cells nearby. So a
clearcut gets nothing, and stands add up to the map however the land is cut.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from standwise.attributes import Attribute
from standwise.grid import Cells
from standwise.models.areas.land import Land
from standwise.models.areas.sample import WHOLE
from standwise.models.frame import Floats, Indices

REACH = 2
"""How many cells away is nearby. A block needs this margin."""
OPEN_RATIO = 0.25
"""At the outer edge a cell counts by its area, unless one side has under this share of the other's
amount, as where a wood meets a field."""

_NOBODY = -2


def weights_of(values: pd.DataFrame, attributes: Sequence[Attribute]) -> pd.DataFrame:
    """What each place's value counts for in a mean: nothing where there is none."""
    weights = values[[one.name for one in attributes]].notna().astype(float)
    for one in attributes:
        if one.weight in values:
            weights[one.name] *= values[one.weight].fillna(0)
    return weights


def parcel_sums(
    land: Land,
    cells: Cells,
    shares: sparse.csr_array,
    mapped: pd.DataFrame,
    attributes: Sequence[Attribute],
    counted: NDArray[np.bool_],
) -> tuple[Floats, Floats]:
    """Parcels by attributes: weighted sums over the ``counted`` cells, and those of the weights."""
    values = mapped[[one.name for one in attributes]].fillna(0).to_numpy(float)
    weights, is_size = weights_of(mapped, attributes).to_numpy(), [it.is_size for it in attributes]
    amounts = np.where(is_size, weights, values)
    entries = shares.tocoo()
    straddles = (entries.data < WHOLE) & counted[entries.col]
    whole = shares.multiply(shares >= WHOLE).multiply(counted).tocsr()
    parcel, cell, share = (part[straddles] for part in (entries.row, entries.col, entries.data))
    stand, owned = land.parcels["stand"].to_numpy(), shares[land.in_all]
    is_in_one_stand = (owned >= WHOLE).sum(axis=0) > 0
    owner = np.where(is_in_one_stand, land.stand_of(shares), _NOBODY)
    near = _nearby(cells, cell, stand[parcel], owner)
    typical = near @ amounts
    # A stand with no whole cell nearby takes the cell as it is, and the others share the rest.
    claims = share * (np.diff(near.indptr) > 0) * np.isin(parcel, land.in_all)
    by_cell = sparse.csr_array((claims, (cell, np.arange(len(cell)))), (len(cells), len(cell)))
    claimed, area = (by_cell @ typical)[cell], by_cell.sum(axis=1)[cell, None]
    is_shared = (claimed > 0) & (np.diff(near.indptr) > 0)[:, None]
    is_shared &= ((by_cell @ (typical < 0))[cell] == 0) & (amounts[cell] >= 0)
    ratio = np.where(is_shared, typical * area / np.where(is_shared, claimed, 1), 1)
    own = _inside(cells, owned.sum(axis=0), amounts, counted)[cell] * ratio
    # A size is that of the stand's own side of the boundary.
    sizes = (near @ (values * weights)) / np.where(typical > 0, typical, np.nan)
    sizes = np.where(np.isnan(sizes), values[cell], sizes)
    by_parcel = sparse.csr_array((share, (parcel, np.arange(len(cell)))), (len(stand), len(cell)))
    return (
        whole @ (values * weights) + by_parcel @ np.where(is_size, own * sizes, own),
        whole @ weights + by_parcel @ np.where(is_size, own, weights[cell]),
    )


def _inside(cells: Cells, covered: Floats, amounts: Floats, counted: NDArray[np.bool_]) -> Floats:
    """The amounts per hectare in the part of each cell that is inventoried."""
    rim = np.flatnonzero((covered > 0) & (covered < WHOLE) & counted)
    side = np.select([covered >= WHOLE, covered <= 1 - WHOLE], [1, 0], _NOBODY)
    near = [_nearby(cells, rim, np.full(len(rim), own), side) for own in (1, 0)]
    inner, outer = (weights @ amounts for weights in near)
    least, most = np.minimum(inner, outer), np.maximum(inner, outer)
    has_both = np.all([np.diff(weights.indptr) > 0 for weights in near], axis=0)[:, None]
    is_edge = has_both & (least >= 0) & (least < OPEN_RATIO * most)
    mixed = covered[rim, None] * inner + (1 - covered[rim, None]) * outer
    inside = amounts.copy()
    inside[rim] *= np.where(is_edge, inner / np.where(is_edge, mixed, 1), 1)
    return inside


def _nearby(cells: Cells, centres: Indices, wanted: Indices, owner: Indices) -> sparse.csr_array:
    """For each centre, even weights on the nearby cells of the wanted owner, if there are any."""
    index = np.full(np.add(cells.grid.shape, 2 * REACH), -1)
    index[cells.row + REACH, cells.column + REACH] = np.arange(len(cells))
    down, across = np.divmod(np.arange((2 * REACH + 1) ** 2), 2 * REACH + 1)
    found = index[cells.row[centres, None] + down, cells.column[centres, None] + across]
    centre, place = np.nonzero((found >= 0) & (owner[found] == wanted[:, None]))
    weights = 1 / np.bincount(centre)[centre]
    return sparse.csr_array((weights, (centre, found[centre, place])), (len(centres), len(cells)))
