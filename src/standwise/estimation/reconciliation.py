"""Reconcile the means of stands, so that parts add up to wholes and to the tree list.

The map gives each stand a mean of every attribute. Those are the targets of its tree list, whose
bounded calibration (``models.tree_lists``) is the one adjustment that a stand gets: every attribute
that the list gives is then its sum. Parts that no list gives, such as canopy layers, keep their
shares of their wholes. Groups and the whole inventory are sums of the reconciled stands.

An *area* is a stand, a group of stands or the whole inventory. A *parcel* is a stand, or what its
overlaps leave of it, and areas are made of parcels (``models.areas.land``).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from standwise.estimation.stand_lists import StandLists
from standwise.inventory.model import Inventory
from standwise.models.areas import Land
from standwise.models.frame import Floats, Indices


@dataclass(frozen=True)
class Aggregation:
    """Works out the means of groups, and of the whole, from those of their stands."""

    parcel_shares: sparse.csr_array
    """Areas by parcels: each parcel's share of the area's mapped land."""
    stand_of_parcel: Indices
    """The row of each parcel's stand, which is the same among parcels and among areas."""
    parcel_means: pd.DataFrame
    """The map's means, which show how what an overlap leaves of a stand differs from all of it."""

    @classmethod
    def of(cls, land: Land, mapped_cells: Floats, parcel_means: pd.DataFrame) -> Self:
        """Return the aggregation of some land, whose parcels have so many mapped cells."""
        # ``land.members`` is areas by parcels, and is 1 where the parcel belongs to the area.
        size = land.members @ mapped_cells
        per_cell = sparse.diags_array(1 / np.where(size > 0, size, np.inf))
        shares = sparse.csr_array(per_cell @ land.members * mapped_cells)
        # Without stands, the one parcel is the one area.
        return cls(shares, land.parcels["stand"].to_numpy().clip(0), parcel_means.fillna(0))

    def weights(self, like: str | None = None) -> sparse.csr_array:
        """Return areas by areas: each stand's weight in each area's mean.

        It is its parcel's share of the area. For values that vary ``like`` an attribute, it is
        multiplied by the ratio of the parcel's mapped mean to the stand's. If an overlap leaves a
        parcel of 90 m³/ha from a stand of 100, and that parcel is half of a group, the stand's
        weight in the group is 0.5 × 0.9. Without overlaps it is 0.5.
        """
        ratio = np.ones(len(self.stand_of_parcel))
        if like is not None:
            of_parcel = self.parcel_means[like].to_numpy()
            of_stand = of_parcel[self.stand_of_parcel]
            np.divide(of_parcel, of_stand, out=ratio, where=of_stand != 0)
        entries = np.arange(len(ratio)), self.stand_of_parcel
        weights = self.parcel_shares @ sparse.csr_array(
            (ratio, entries), self.parcel_shares.T.shape
        )
        weights.eliminate_zeros()
        return sparse.csr_array(weights)

    def of_stands(self, table: pd.DataFrame, like: str | None = None) -> pd.DataFrame:
        """Return every area's means of a table that has rows for some stands."""
        weights = self.weights(like)
        values = table.reindex(range(weights.shape[1])).fillna(0).to_numpy(float)
        means = pd.DataFrame(weights @ values, columns=table.columns)
        return means[np.diff(weights.indptr) > 0].reindex(means.index)


def reconciled_means(
    model: Inventory, of_map: pd.DataFrame, lists: StandLists | None, aggregation: Aggregation
) -> pd.DataFrame:
    """Return the published means of all areas, from the map's means and the stands' tree lists."""
    of_lists = pd.DataFrame() if lists is None else _means_of_lists(model, lists, aggregation)
    mean = model.reconciliation_.reconcile(of_map.assign(**of_lists))
    for attribute in model.attributes:
        # Scaling a group's part to its whole need not give the sum of its stands' scaled parts.
        if attribute.whole and (name := attribute.name) not in of_lists:
            summed = aggregation.of_stands(mean[[name]], like=name)[name].fillna(0)
            mean[name] = mean[name].mask(mean[name].notna(), summed)
    return mean


def _means_of_lists(model: Inventory, lists: StandLists, aggregation: Aggregation) -> pd.DataFrame:
    """Return every area's means of the attributes that tree lists give."""
    means, weights = (
        aggregation.of_stands(table, like="basal_area") for table in (lists.sums, lists.weights)
    )
    is_mapped = np.diff(aggregation.weights().indptr) > 0
    means[is_mapped] = means[is_mapped].fillna(0)
    for attribute in model.attributes:
        # The power of a tree mean is 2 if it is a quadratic mean.
        if attribute.is_size and (name := attribute.name) in means:
            weight = weights[name].where(weights[name] > 0)
            means[name] = (means[name] / weight) ** (1 / attribute.power)
    return means
