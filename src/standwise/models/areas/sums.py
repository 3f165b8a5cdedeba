"""What a block of cells adds to each parcel. The sums of several blocks merge by addition.

A *parcel* is a stand, or what overlaps leave of it (see ``land``). A *block* is a rectangle of
cells that is summed as one task.

An *interior* cell has at least 99% of its area (``WHOLE``) in one parcel, and counts as it is. A
cell that straddles a boundary holds the trees of both sides, and the part of it in one parcel is a
*fragment*. The cell's amount is shared among its fragments, in proportion to their area times the
mean of their own stand's interior cells nearby. So a clearcut gets none of its neighbour's trees,
and the stands add up to the map however the land is divided.

Parcels can overlap. ``land.in_all`` lists the parcels that make up the whole inventory, which cover
each piece of its land exactly once.

An *amount* is a per-hectare attribute, such as basal area. A *tree mean*, such as Lorey's height,
is averaged with an amount as its weight. A cell's *quantity* is what its fragments share: the value
of an amount, or the weight of a tree mean.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from standwise.attributes import Attribute
from standwise.grid import Cells
from standwise.models.areas.land import Land
from standwise.models.areas.sample import WHOLE
from standwise.models.frame import Floats, Indices

REACH = 4
"""Neighbours are sought up to this many rows and columns away. A block needs this margin."""
STAND_REACHES = (2, REACH)
"""The distances, in cells, that are tried in turn to find interior cells of a fragment's stand."""
EDGE_REACHES = (1, 2, REACH)
"""The distances, in cells, that are tried in turn to find cells on each side of the inventory's
outer edge. Only a narrow corner needs the widest."""
OPEN_RATIO = 0.25
"""On the outer edge of the inventory a cell counts by its area, unless one side has less than this
share of the other side's amount, as where a wood meets a field."""

_OUTSIDE, _INSIDE = 0, 1
_STRADDLING = -2
"""The label of a cell that is not wholly in any one stand, or on one side of the outer edge."""


class _Fragments(NamedTuple):
    """The parts of straddling cells. Each array has an item for each fragment."""

    parcel: Indices
    cell: Indices
    share: Floats
    """The share of the cell that lies in the parcel."""


def weights_of(values: pd.DataFrame, attributes: Sequence[Attribute]) -> pd.DataFrame:
    """Return the weight that each row's value of each attribute has in a mean.

    The weight is 0 where the value is missing. Otherwise it is 1, or the value of the attribute
    that this one is weighted by, as Lorey's height is by basal area.
    """
    weights = values[[attribute.name for attribute in attributes]].notna().astype(float)
    for attribute in attributes:
        if attribute.weight in values:
            weights[attribute.name] *= values[attribute.weight].fillna(0)
    return weights


def parcel_sums(
    land: Land,
    cells: Cells,
    shares: sparse.csr_array,
    mapped: pd.DataFrame,
    attributes: Sequence[Attribute],
    counted: NDArray[np.bool_],
) -> tuple[Floats, Floats]:
    """Return the sums of the weighted values and the sums of the weights, as parcels by attributes.

    The first divided by the second is a parcel's mean. ``shares`` is a matrix of parcels by cells,
    and ``mapped`` has the predictions for the cells. Only the ``counted`` cells are summed. The
    others are the block's margin, and serve as their neighbours.
    """
    values = mapped[[attribute.name for attribute in attributes]].fillna(0).to_numpy(float)
    weights = weights_of(mapped, attributes).to_numpy()
    weighted_values = values * weights
    is_tree_mean = [attribute.is_size for attribute in attributes]
    quantities = np.where(is_tree_mean, weights, values)

    fragments = _fragments(shares, counted)
    neighbours = _interior_neighbours(land, cells, shares, fragments)
    nearby_quantities = neighbours @ quantities

    # Share out the quantities of the straddling cells.
    inventoried_share = shares[land.in_all].sum(axis=0)
    to_share = _inventoried_quantities(cells, inventoried_share, quantities, counted)
    factors = _sharing_factors(
        land, fragments, quantities, nearby_quantities, _has_entries(neighbours)
    )
    fragment_quantities = to_share[fragments.cell] * factors

    # A fragment's quantity is its value of an amount, and its weight for a tree mean.
    tree_means = _fragment_tree_means(
        nearby_weighted_values=neighbours @ weighted_values,
        nearby_weights=nearby_quantities,
        cell_values=values[fragments.cell],
    )
    fragment_values = np.where(is_tree_mean, fragment_quantities * tree_means, fragment_quantities)
    fragment_weights = np.where(is_tree_mean, fragment_quantities, weights[fragments.cell])

    # Add up each parcel's interior cells and its fragments.
    interior_shares = shares.multiply(shares >= WHOLE).multiply(counted).tocsr()
    fragment_shares = _summing_matrix(fragments.parcel, fragments.share, len(land.parcels))
    return (
        interior_shares @ weighted_values + fragment_shares @ fragment_values,
        interior_shares @ weights + fragment_shares @ fragment_weights,
    )


def _fragments(shares: sparse.csr_array, counted: NDArray[np.bool_]) -> _Fragments:
    """Return the fragments of the counted cells."""
    entries = shares.tocoo()
    straddles = (entries.data < WHOLE) & counted[entries.col]
    return _Fragments(entries.row[straddles], entries.col[straddles], entries.data[straddles])


def _interior_neighbours(
    land: Land, cells: Cells, shares: sparse.csr_array, fragments: _Fragments
) -> sparse.csr_array:
    """Return fragments by cells: weights that average the nearby interior cells of its stand."""
    is_interior = (shares[land.in_all] >= WHOLE).sum(axis=0) > 0
    stand_of_cell = np.where(is_interior, land.stand_of(shares), _STRADDLING)
    stand_of_fragment = land.parcels["stand"].to_numpy()[fragments.parcel]
    return _neighbour_weights(
        cells, fragments.cell, stand_of_fragment, stand_of_cell, STAND_REACHES
    )


def _fragment_tree_means(
    nearby_weighted_values: Floats, nearby_weights: Floats, cell_values: Floats
) -> Floats:
    """Return each fragment's tree means: its stand's nearby, or its cell's if there are none.

    All the arrays are fragments by attributes. The columns of amounts have no meaning here.
    """
    nearby_means = nearby_weighted_values / np.where(nearby_weights > 0, nearby_weights, np.nan)
    return np.where(np.isnan(nearby_means), cell_values, nearby_means)


def _sharing_factors(
    land: Land,
    fragments: _Fragments,
    quantities: Floats,
    nearby_quantities: Floats,
    has_neighbours: NDArray[np.bool_],
) -> Floats:
    """Return fragments by attributes: the fragment's quantity as a multiple of its cell's.

    The factor is the quantity of the fragment's stand nearby, divided by the area-weighted mean of
    those quantities over the cell's fragments. The cell's total is therefore kept. A fragment with
    no interior cell nearby takes the cell's quantity as it is, and the others share the rest.

    For example, a cell of 200 m³/ha lies half in a stand with 300 nearby, and half in one with
    100. The factors are 1.5 and 0.5, so the fragments get 300 and 100 m³/ha.
    """
    cell = fragments.cell
    # Only the parcels of the whole area enter the mean, because the others repeat their land.
    sharing_area = fragments.share * has_neighbours * np.isin(fragments.parcel, land.in_all)
    sum_by_cell = _summing_matrix(cell, sharing_area, len(quantities))
    expected_total = (sum_by_cell @ nearby_quantities)[cell]
    shared_area = sum_by_cell.sum(axis=1)[cell, None]
    # Proportions have no meaning if any of the values is negative.
    negative_area = (sum_by_cell @ (nearby_quantities < 0))[cell]
    none_is_negative = (negative_area == 0) & (quantities[cell] >= 0)
    is_shared = (expected_total > 0) & has_neighbours[:, None] & none_is_negative
    divisor = np.where(is_shared, expected_total, 1)
    return np.where(is_shared, nearby_quantities * shared_area / divisor, 1)


def _inventoried_quantities(
    cells: Cells, inventoried_share: Floats, quantities: Floats, counted: NDArray[np.bool_]
) -> Floats:
    """Return cells by attributes: the quantities in the inventoried part of each cell.

    They differ from the cell's own quantities only on the outer edge of the inventory, and only
    where the land on one side is open (see ``OPEN_RATIO``).
    """
    edge_cells = np.flatnonzero((inventoried_share > 0) & (inventoried_share < WHOLE) & counted)
    side = np.select(
        [inventoried_share >= WHOLE, inventoried_share <= 1 - WHOLE],
        [_INSIDE, _OUTSIDE],
        default=_STRADDLING,
    )
    # The adjoining cells come first, as those farther along the edge may be of another stand.
    inner_cells, outer_cells = (
        _neighbour_weights(cells, edge_cells, np.full(len(edge_cells), wanted), side, EDGE_REACHES)
        for wanted in (_INSIDE, _OUTSIDE)
    )
    inner_mean, outer_mean = inner_cells @ quantities, outer_cells @ quantities
    lower, higher = np.minimum(inner_mean, outer_mean), np.maximum(inner_mean, outer_mean)
    has_both_sides = _has_entries(inner_cells) & _has_entries(outer_cells)
    has_open_side = has_both_sides[:, None] & (lower >= 0) & (lower < OPEN_RATIO * higher)
    # With s as the share of the cell that is inside the inventory:
    #   inner part = cell * inner_mean / (s * inner_mean + (1 - s) * outer_mean)
    inner_share = inventoried_share[edge_cells, None]
    mixed_mean = inner_share * inner_mean + (1 - inner_share) * outer_mean
    divisor = np.where(has_open_side, mixed_mean, 1)
    inventoried = quantities.copy()
    inventoried[edge_cells] *= np.where(has_open_side, inner_mean / divisor, 1)
    return inventoried


def _neighbour_weights(
    cells: Cells,
    centres: Indices,
    wanted_labels: Indices,
    cell_labels: Indices,
    reaches: Sequence[int],
) -> sparse.csr_array:
    """Return centres by cells: equal weights on the nearby cells that have the wanted label.

    ``centres`` are positions among the cells, and each has its own wanted label. It takes the first
    of the ``reaches`` within which there is such a cell. A row sums to one, or else is empty.
    """
    weights = sparse.csr_array((len(centres), len(cells)))
    for reach in reaches:
        unserved = np.flatnonzero(~_has_entries(weights))
        new_rows = _weights_within(
            reach, cells, centres[unserved], wanted_labels[unserved], cell_labels
        )
        put_in_place = _summing_matrix(unserved, np.ones(len(unserved)), len(centres))
        weights += put_in_place @ new_rows
    return weights


def _weights_within(
    reach: int, cells: Cells, centres: Indices, wanted_labels: Indices, cell_labels: Indices
) -> sparse.csr_array:
    """Return the weights of ``_neighbour_weights`` for cells up to so many rows or columns away."""
    # This raster has a margin, and holds the position of each cell, or -1 where there is no cell.
    cell_at = np.full(np.add(cells.grid.shape, 2 * reach), -1)
    cell_at[cells.row + reach, cells.column + reach] = np.arange(len(cells))
    window_side = 2 * reach + 1
    down, across = np.divmod(np.arange(window_side**2), window_side)
    # A row for each centre, with the cells of its window. The margin shifts the window onto it.
    windows = cell_at[cells.row[centres, None] + down, cells.column[centres, None] + across]
    is_wanted = (windows >= 0) & (cell_labels[windows] == wanted_labels[:, None])
    centre, place = np.nonzero(is_wanted)
    weights = 1 / np.bincount(centre)[centre]
    return sparse.csr_array((weights, (centre, windows[centre, place])), (len(centres), len(cells)))


def _summing_matrix(rows: Indices, weights: Floats, row_count: int) -> sparse.csr_array:
    """Return the matrix that adds each item, times its weight, to the row that is given for it."""
    return sparse.csr_array((weights, (rows, np.arange(len(rows)))), (row_count, len(rows)))


def _has_entries(matrix: sparse.csr_array) -> NDArray[np.bool_]:
    """Return whether each row of a sparse matrix holds anything."""
    return np.diff(matrix.indptr) > 0
