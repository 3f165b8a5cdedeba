"""Which cells speak for each stand, each group of stands and the whole area."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from scipy import sparse

from standwise.grid import Cells
from standwise.models.areas.cutting import Geometries, cell_shares, polygons_of
from standwise.models.areas.overlay import overlaps, remainders, within_mask
from standwise.models.spatial.blocks import Indices
from standwise.models.spatial.covariance import Array

if TYPE_CHECKING:
    import geopandas as gpd

WHOLE = 0.99
"""A cell with this share in a stand does not straddle its boundary."""
LEAST_USED = 1 / 3
"""Straddling cells are used, the purest first, until this share of a stand has a say."""


@dataclass(frozen=True)
class Parcels:
    """The land that areas are made of: stands, what overlaps leave of them, or parts of a mask."""

    weights: sparse.csr_array
    """Parcels by cells; a row sums to one, or is empty."""
    stand: Indices
    """The stand that each parcel is or is part of, or -1."""
    mapped: Array
    """The mapped area, in cells."""
    foreign: Array
    """The share of the cells in use that lies outside the parcel."""

    @classmethod
    def of(cls, shares: sparse.csr_array, stand: Indices) -> Self:
        """Leave out straddling cells, whose metrics mix the parcel with its neighbours."""
        weights = shares.copy()
        for row in np.flatnonzero(np.diff(weights.indptr)):
            values = weights.data[slice(*weights.indptr[row : row + 2])]
            purest = np.sort(values)[::-1]
            enough = np.searchsorted(np.cumsum(purest), LEAST_USED * purest.sum())
            values[values < min(WHOLE, purest[enough]) - 1e-6] = 0
        weights.eliminate_zeros()
        weights = unit_rows(weights)
        foreign = weights.sum(axis=1) - (weights * shares).sum(axis=1)
        return cls(weights, stand, shares.sum(axis=1), np.maximum(foreign, 0))


@dataclass(frozen=True)
class Areas:
    """Stands, then groups, then ``all``. An area's mean is its row of ``weights`` times the map."""

    table: pd.DataFrame
    """``name``, ``kind`` (stand, group or all), ``area_ha`` within the mask, and ``mapped_ha``."""
    weights: sparse.csr_array
    """Areas by cells; a row sums to one, or is empty when nothing of the area is mapped."""
    stand: Indices
    """For each cell, the position of the stand with the most of it, or -1."""
    in_mask: NDArray[np.bool_]
    """For each cell, whether half of it lies in the mask, or an area needs it."""
    parcels: Parcels
    makeup: sparse.csr_array
    """Areas by parcels: each parcel's share of the area's mapped land."""


def unit_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    """The matrix with each row divided by its sum."""
    sums = matrix.sum(axis=1)
    return sparse.diags_array(1 / np.where(sums > 0, sums, 1)).tocsr() @ matrix


def cut_areas(
    cells: Cells,
    stands: "gpd.GeoDataFrame | None",
    mask: shapely.Geometry | None = None,
    excluded: NDArray[np.bool_] | None = None,
) -> Areas:
    """Cut the mapped cells by stands (``stand_id`` and perhaps ``group``) and a mask, in their CRS.

    Land in two stands counts for both, but once in a group or in ``all``, as part of the smaller.
    With no stands, ``all`` is the mapped land in the mask, less the ``excluded`` cells.
    """
    masked = None if mask is None else cell_shares(cells, polygons_of(np.array([mask]))[0])
    if stands is None:
        shares = sparse.csr_array(np.ones((1, len(cells)))) if masked is None else masked
        if excluded is not None:
            shares = shares @ sparse.diags_array(np.where(excluded, 0.0, 1.0)).tocsr()
        parcels = Parcels.of(shares, np.full(shares.shape[0], -1))
        members = sparse.csr_array(np.ones((1, shares.shape[0])))
        area_ha = np.nan if mask is None else mask.area * cells.grid.unit_m**2 / 1e4
        table = pd.DataFrame({"name": ["all"], "kind": "all", "area_ha": area_ha})
        stand = np.full(len(cells), -1)
    else:
        table, members, outlines, owner = _stand_parcels(stands, mask)
        table["area_ha"] = members @ shapely.area(outlines) * cells.grid.unit_m**2 / 1e4
        shares = cell_shares(cells, outlines)
        parcels = Parcels.of(shares, owner)
        in_all = members[[-1]].indices
        stand = _largest_share(shares[in_all], owner[in_all])
    mapped_ha = members @ parcels.mapped * cells.grid.cell_area_m2 / 1e4
    table["area_ha"] = table["area_ha"].fillna(pd.Series(mapped_ha))
    # Rounding must not make a wholly mapped area look partly mapped, or more than mapped.
    table["mapped_ha"] = table["area_ha"].where(
        mapped_ha > (1 - 1e-6) * table["area_ha"], mapped_ha
    )
    makeup = unit_rows(members @ sparse.diags_array(parcels.mapped).tocsr())
    weights = makeup @ parcels.weights
    weights.sort_indices()
    in_mask = np.ones(len(cells), dtype=bool) if masked is None else masked.sum(axis=0) >= 0.5
    in_mask[weights.indices] = True
    return Areas(table, weights, stand, in_mask, parcels, makeup)


def _stand_parcels(
    stands: "gpd.GeoDataFrame", mask: shapely.Geometry | None
) -> tuple[pd.DataFrame, sparse.csr_array, Geometries, Indices]:
    """The areas' names, the parcels in each area, and each parcel's outline and stand."""
    geometries = stands.geometry.to_numpy()
    if mask is not None:
        geometries = within_mask(geometries, mask)
    count = len(geometries)
    group, names = pd.factorize(stands.get("group", pd.Series([None] * count)), sort=True)
    pairs = overlaps(geometries)
    in_one_group = pairs[(group[pairs[:, 0]] == group[pairs[:, 1]]) & (group[pairs[:, 0]] >= 0)]
    outlines, owner, parcel = (
        list(geometries),
        list(range(count)),
        np.tile(np.arange(count), (3, 1)),
    )
    for level, shared in ((1, in_one_group), (2, pairs)):
        for position, remainder in remainders(geometries, shared).items():
            parcel[level, position] = len(outlines)
            outlines.append(remainder)
            owner.append(position)
    area = np.array([np.arange(count), count + group, np.full(count, count + len(names))])
    listed = np.ones(area.shape, dtype=bool)
    listed[1] = group >= 0
    table = pd.DataFrame(
        {
            "name": [*stands["stand_id"], *names, "all"],
            "kind": ["stand"] * count + ["group"] * len(names) + ["all"],
        }
    )
    members = sparse.csr_array(
        (np.ones(listed.sum()), (area[listed], parcel[listed])), shape=(len(table), len(outlines))
    )
    return table, members, np.array(outlines, dtype=object), np.array(owner, dtype=np.int64)


def _largest_share(shares: sparse.csr_array, owner: Indices) -> Indices:
    """For each cell, the owner of the row with the largest share of it, or -1."""
    entries = shares.tocoo()
    order = np.lexsort((-entries.data, entries.col))
    first = order[np.diff(entries.col[order], prepend=-1) > 0]
    stand = np.full(shares.shape[1], -1)
    stand[entries.col[first]] = owner[entries.row[first]]
    return stand
