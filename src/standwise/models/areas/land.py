"""The land to inventory: stands, groups of stands and the whole, made of parcels."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import shapely
from scipy import sparse

from standwise.grid import Cells, Grid
from standwise.models.areas.cutting import Geometries, cell_shares
from standwise.models.areas.overlay import overlaps, remainders, within_mask
from standwise.models.areas.sample import interior_weights
from standwise.models.frame import Floats, Indices

if TYPE_CHECKING:
    import geopandas as gpd


@dataclass(frozen=True)
class Land:
    """A parcel is a stand within the mask, or what its overlaps leave of it for a group or for all.

    Land in two stands counts for both, but once in a group or in ``all``, as part of the smaller.
    With no stands there is one parcel.
    """

    areas: pd.DataFrame
    """Stands, then groups, then ``all``: ``name``, ``kind``, and ``area_ha`` within the mask."""
    parcels: pd.DataFrame
    """``outline``, and the row of its ``stand`` among the areas, or -1."""
    members: sparse.csr_array
    """Areas by parcels."""
    mask: shapely.Geometry | None

    @classmethod
    def of(
        cls, stands: "gpd.GeoDataFrame | None", mask: shapely.Geometry | None, grid: Grid
    ) -> Self:
        """``stands`` has ``stand_id`` and perhaps ``group``. All are in the grid's CRS."""
        if stands is None:
            areas = pd.DataFrame({"name": ["all"], "kind": "all"})
            members, owner = sparse.csr_array([[1.0]]), np.array([-1])
            outlines = np.array([shapely.box(*grid.bounds) if mask is None else mask])
        else:
            areas, members, outlines, owner = _stand_parcels(stands, mask)
        hectares = members @ shapely.area(outlines) * grid.unit_m**2 / 1e4
        areas["area_ha"] = np.nan if stands is None and mask is None else hectares
        return cls(areas, pd.DataFrame({"outline": outlines, "stand": owner}), members, mask)

    def within(self, block: Grid) -> Self:
        """Only what bears on the block. Areas and parcels keep their labels."""
        bounds = block.padded(1).bounds
        near = np.sort(self._index.query(shapely.box(*bounds)))
        members = self.members[:, near]
        rows = np.union1d(np.flatnonzero(np.diff(members.indptr)), [len(self.areas) - 1])
        parcels = self.parcels.iloc[near]
        return replace(
            self,
            areas=self.areas.iloc[rows],
            parcels=parcels.assign(outline=shapely.clip_by_rect(parcels["outline"], *bounds)),
            members=members[rows],
            mask=None if self.mask is None else shapely.clip_by_rect(self.mask, *bounds),
        )

    def shares(self, cells: Cells) -> sparse.csr_array:
        """Parcels by cells: the share of the cell that lies in the parcel."""
        return cell_shares(cells, self.parcels["outline"].to_numpy())

    @property
    def stand_outlines(self) -> Geometries:
        """The part of each stand within the mask. These are the first parcels."""
        return self.parcels["outline"].to_numpy()[: (self.areas["kind"] == "stand").sum()]

    @property
    def in_all(self) -> Indices:
        """The parcels of the whole area, which do not overlap."""
        return np.sort(self.members[[-1]].indices)

    def stand_of(self, shares: sparse.csr_array) -> Indices:
        """For each cell, the stand with the most of it, or -1."""
        entries = shares[self.in_all].tocoo()
        order = np.lexsort((-entries.data.round(9), entries.col))
        first = order[np.diff(entries.col[order], prepend=-1) > 0]
        stand = np.full(shares.shape[1], -1)
        owner = self.parcels["stand"].to_numpy()[self.in_all]
        stand[entries.col[first]] = owner[entries.row[first]]
        return stand

    def table(self, mapped_ha: Floats) -> pd.DataFrame:
        """The areas, with the hectares that are mapped of each."""
        area_ha = self.areas["area_ha"].fillna(pd.Series(mapped_ha))
        # Rounding must not make a wholly mapped area look partly mapped, or more than mapped.
        mapped = area_ha.where(mapped_ha > (1 - 1e-6) * area_ha, mapped_ha)
        return self.areas.assign(area_ha=area_ha, mapped_ha=mapped)

    @cached_property
    def _index(self) -> shapely.STRtree:
        return shapely.STRtree(self.parcels["outline"].to_numpy())


@dataclass(frozen=True)
class Areas:
    table: pd.DataFrame
    """``name``, ``kind`` (stand, group or all), ``area_ha`` within the mask, and ``mapped_ha``."""
    weights: sparse.csr_array
    """Areas by cells; a row sums to one, or is empty when nothing of the area is mapped."""


def cut_areas(
    cells: Cells, stands: "gpd.GeoDataFrame | None", mask: shapely.Geometry | None = None
) -> Areas:
    """Weights that average any map over the interior cells of each stand, group and the whole."""
    land = Land.of(stands, mask, cells.grid)
    shares = land.shares(cells)
    mapped = shares.sum(axis=1)
    size = land.members @ mapped
    makeup = sparse.diags_array(1 / np.where(size > 0, size, 1)) @ land.members * mapped
    weights = sparse.csr_array(makeup @ interior_weights(shares, mapped))
    return Areas(land.table(size * cells.grid.cell_area_m2 / 1e4), weights)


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
