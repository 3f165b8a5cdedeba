"""The land to inventory, as areas that are made of parcels.

An *area* is anything that gets an estimate: a stand, a group of stands, or ``all``, the whole. Only
the land within the *mask* counts, if there is a mask.

Stands may overlap. The land that two stands share counts for both of them, but in a group or in
``all`` it counts once, as part of the smaller stand. Areas are therefore made of *parcels*. Each
stand is a parcel, and a stand that overlaps smaller ones has further parcels for what is left of it
in its group and in ``all``. With no stands, there is a single parcel.

For example, stand A of 10 ha and stand B of 4 ha share 1 ha, and are in no group. There are
three parcels: A, B, and the 9 ha of A outside B. The area ``all`` is made of the last two, and
has 13 ha.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple, Self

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

_M2_PER_HA = 1e4


@dataclass(frozen=True)
class Land:
    """The areas to estimate, their parcels, and the mask."""

    areas: pd.DataFrame
    """A row for each stand, then for each group, and last for ``all``. The columns are ``name``,
    ``kind``, and ``area_ha`` within the mask, which is NaN with neither stands nor a mask."""
    parcels: pd.DataFrame
    """A row for each parcel, with its ``outline`` and its ``stand``. The stand is given as its row
    among the areas, or as -1 if there are no stands."""
    members: sparse.csr_array
    """A matrix of areas by parcels, which is 1 where the parcel is part of the area."""
    mask: shapely.Geometry | None
    drawn: frozenset[int] = frozenset()
    """The rows of any polygons that were drawn after the maps were made, and are none of the
    stands. Such a polygon need not be uniform, nor end where the forest changes."""

    @classmethod
    def of(
        cls, stands: "gpd.GeoDataFrame | None", mask: shapely.Geometry | None, grid: Grid
    ) -> Self:
        """Return the land of some stands within a mask. Both are in the grid's CRS.

        ``stands`` has the column ``stand_id``, and may have ``group``.
        """
        if stands is None:
            areas = pd.DataFrame({"name": ["all"], "kind": "all"})
            members, stand = sparse.csr_array([[1.0]]), np.array([-1])
            outlines = np.array([shapely.box(*grid.bounds) if mask is None else mask])
        else:
            areas, members, outlines, stand = _stand_parcels(stands, mask)
        hectares = members @ shapely.area(outlines) * grid.unit_m**2 / _M2_PER_HA
        areas["area_ha"] = np.nan if stands is None and mask is None else hectares
        return cls(areas, pd.DataFrame({"outline": outlines, "stand": stand}), members, mask)

    def within(self, block: Grid) -> Self:
        """Return the land clipped to a block of cells, with a margin of one cell.

        The areas and parcels that remain keep their index labels, and ``all`` always remains.
        """
        bounds = block.padded(1).bounds
        parcel_rows = np.sort(self._parcel_index.query(shapely.box(*bounds)))
        members = self.members[:, parcel_rows]
        parcel_counts = np.diff(members.indptr)
        row_of_all = len(self.areas) - 1
        area_rows = np.union1d(np.flatnonzero(parcel_counts), [row_of_all])
        parcels = self.parcels.iloc[parcel_rows]
        return replace(
            self,
            areas=self.areas.iloc[area_rows],
            parcels=parcels.assign(outline=shapely.clip_by_rect(parcels["outline"], *bounds)),
            members=members[area_rows],
            mask=None if self.mask is None else shapely.clip_by_rect(self.mask, *bounds),
        )

    def with_neighbours(self, others: Sequence[shapely.Geometry], reach: float) -> Self:
        """Return the land with further parcels: what it leaves of the others that are within reach.

        These come last, and each is a stand of its own within ``all``. A cell on the edge of this
        land is then shared with them, as it would be if they were estimated too.
        """
        own = self.parcels["outline"].to_numpy()[self.in_all]
        known, candidates = set(shapely.to_wkb(own)), np.array(others, object)
        candidates = candidates[[outline not in known for outline in shapely.to_wkb(candidates)]]
        near, _ = shapely.STRtree(own).query(candidates, "dwithin", reach)
        if not len(near):
            return self
        # Clipping to a block can leave an outline that touches itself.
        repaired = partial(shapely.make_valid, method="structure", keep_collapsed=False)
        covered = shapely.union_all(repaired(own))
        rest = shapely.difference(repaired(candidates[np.unique(near)]), covered)
        rest = rest[shapely.area(rest) > 0]
        stands = self.parcels["stand"].max() + 2 + np.arange(len(rest))
        in_all = np.zeros((len(self.areas), len(rest)))
        in_all[-1] = 1
        return replace(
            self,
            parcels=pd.concat([self.parcels, pd.DataFrame({"outline": rest, "stand": stands})]),
            members=sparse.hstack([self.members, sparse.csr_array(in_all)], "csr"),
        )

    def shares(self, cells: Cells) -> sparse.csr_array:
        """Return a matrix of parcels by cells: the share of the cell that lies in the parcel."""
        return cell_shares(cells, self.parcels["outline"].to_numpy())

    @property
    def stand_outlines(self) -> Geometries:
        """The part of each stand within the mask. These are the first parcels."""
        stand_count = (self.areas["kind"] == "stand").sum()
        return self.parcels["outline"].to_numpy()[:stand_count]

    @property
    def is_sampled(self) -> pd.Series:
        """Which areas are estimated from their own cells: the stands, or else the whole."""
        return (self.areas["kind"] == "stand") | (len(self.areas) == 1)

    @property
    def in_all(self) -> Indices:
        """The positions of the parcels that make up ``all``. These parcels do not overlap."""
        return np.sort(self.members[[-1]].indices)  # ``all`` is the last area

    def stand_of(self, shares: sparse.csr_array) -> Indices:
        """Return the stand that covers most of each cell, or -1 if none covers any of it.

        ``shares`` is parcels by cells, from ``Land.shares``.
        """
        entries = shares[self.in_all].tocoo()
        # Sort by cell and then by falling share. Rounding lets the earlier parcel win a tie.
        order = np.lexsort((-entries.data.round(9), entries.col))
        is_first_of_cell = np.diff(entries.col[order], prepend=-1) > 0
        largest = order[is_first_of_cell]
        stand_of_parcel = self.parcels["stand"].to_numpy()[self.in_all]
        stand_of_cell = np.full(shares.shape[1], -1)
        stand_of_cell[entries.col[largest]] = stand_of_parcel[entries.row[largest]]
        return stand_of_cell

    def table(self, mapped_ha: Floats) -> pd.DataFrame:
        """Return the table of areas, with the hectares that the map covers as ``mapped_ha``."""
        area_ha = self.areas["area_ha"].fillna(pd.Series(mapped_ha))
        # Rounding must not make a wholly mapped area look partly mapped, or more than mapped.
        is_wholly_mapped = mapped_ha > (1 - 1e-6) * area_ha
        return self.areas.assign(
            area_ha=area_ha, mapped_ha=area_ha.where(is_wholly_mapped, mapped_ha)
        )

    @cached_property
    def _parcel_index(self) -> shapely.STRtree:
        return shapely.STRtree(self.parcels["outline"].to_numpy())


@dataclass(frozen=True)
class Areas:
    """Stands, groups and the whole, with the weights that average a map over each of them."""

    table: pd.DataFrame
    """A row for each area: its ``name``, its ``kind`` (stand, group or all), its ``area_ha`` within
    the mask, and the ``mapped_ha`` that the cells cover."""
    weights: sparse.csr_array
    """A matrix of areas by cells. A row sums to one, or is empty if the area has no cells."""


def cut_areas(
    cells: Cells, stands: "gpd.GeoDataFrame | None", mask: shapely.Geometry | None = None
) -> Areas:
    """Return the weights that average any map over each stand, each group and the whole.

    A stand's mean is that of its interior cells. Cells on its boundary are used only if it has too
    little interior. Groups and the whole weight their stands by mapped area.

    Parameters
    ----------
    cells
        The cells of the map that have values.
    stands
        Polygons in the CRS of the cells, with the column ``stand_id`` and optionally ``group``.
        With None, the only area is the whole.
    mask
        The land that counts, in the same CRS. By default, all land counts.

    Returns
    -------
    Areas
        Its ``table`` lists the areas, and ``weights @ values`` gives their means of a map.

    Examples
    --------
    >>> grid = Grid(crs=None, cell_m=20, west=0, north=1, rows=1, columns=3)
    >>> cells = Cells(grid, np.array([0, 0, 0]), np.array([0, 1, 2]))
    >>> areas = cut_areas(cells, stands=None, mask=shapely.box(0, 0, 40, 20))
    >>> areas.weights @ np.array([10, 30, 80])
    array([20.])
    """
    land = Land.of(stands, mask, cells.grid)
    shares = land.shares(cells)
    cells_in_parcel = shares.sum(axis=1)
    cells_in_area = land.members @ cells_in_parcel
    divide_by_area = sparse.diags_array(1 / np.where(cells_in_area > 0, cells_in_area, 1))
    # This is a matrix of areas by parcels: the parcel's share of the area's mapped land.
    parcel_weights = divide_by_area @ land.members * cells_in_parcel
    weights = sparse.csr_array(parcel_weights @ interior_weights(shares, cells_in_parcel))
    return Areas(land.table(cells_in_area * cells.grid.cell_area_m2 / _M2_PER_HA), weights)


class _StandParcels(NamedTuple):
    """The areas and parcels of some stands, as ``Land`` describes them."""

    areas: pd.DataFrame
    members: sparse.csr_array
    outlines: Geometries
    stand_of_parcel: Indices


def _stand_parcels(stands: "gpd.GeoDataFrame", mask: shapely.Geometry | None) -> _StandParcels:
    """Clip the stands to the mask, and make the parcels of the stands, the groups and ``all``."""
    geometries = stands.geometry.to_numpy()
    if mask is not None:
        geometries = within_mask(geometries, mask)
    stand_count = len(geometries)
    stand_rows = np.arange(stand_count)
    group_labels = stands.get("group", pd.Series([None] * stand_count))
    group, group_names = pd.factorize(group_labels, sort=True)
    has_group = group >= 0  # factorize gives -1 for a missing label
    parcels = _cut_overlaps(geometries, group)

    areas = pd.DataFrame(
        {
            "name": [*stands["stand_id"], *group_names, "all"],
            "kind": ["stand"] * stand_count + ["group"] * len(group_names) + ["all"],
        }
    )
    # Each stand gives a parcel to three areas: itself, its group if it has one, and ``all``.
    group_rows, all_rows = stand_count + group[has_group], np.full(stand_count, len(areas) - 1)
    rows = np.concatenate([stand_rows, group_rows, all_rows])
    columns = np.concatenate([stand_rows, parcels.in_group[has_group], parcels.in_all])
    shape = len(areas), len(parcels.outlines)
    members = sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape)
    return _StandParcels(areas, members, parcels.outlines, parcels.stand)


class _Parcels(NamedTuple):
    """The parcels of some stands. The stands' own parcels come first, in the stands' order."""

    outlines: Geometries
    stand: Indices
    """For each parcel, the stand that it is a part of."""
    in_group: Indices
    """For each stand, the parcel that it gives to its group."""
    in_all: Indices
    """For each stand, the parcel that it gives to ``all``."""


def _cut_overlaps(geometries: Geometries, group: Indices) -> _Parcels:
    """Return the stands' parcels. ``group`` has the number of each stand's group, or -1."""
    pairs = overlaps(geometries)
    larger, smaller = pairs.T
    pairs_in_one_group = pairs[(group[larger] == group[smaller]) & (group[larger] >= 0)]

    # A stand's own parcel also serves its group and ``all``, unless it loses land there.
    stand_count = len(geometries)
    outlines, stand_of_parcel = list(geometries), list(range(stand_count))
    in_group, in_all = np.arange(stand_count), np.arange(stand_count)
    for parcel_of_stand, overlapping in ((in_group, pairs_in_one_group), (in_all, pairs)):
        for stand, remainder in remainders(geometries, overlapping).items():
            parcel_of_stand[stand] = len(outlines)
            outlines.append(remainder)
            stand_of_parcel.append(stand)
    return _Parcels(
        outlines=np.array(outlines, dtype=object),
        stand=np.array(stand_of_parcel, dtype=np.int64),
        in_group=in_group,
        in_all=in_all,
    )
