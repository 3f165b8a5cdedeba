"""From the blocks' sums and samples to the means, errors, tables and tree lists of areas."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from standwise.execution import Compute
from standwise.inventory.batches import BatchJob
from standwise.inventory.blocks import Mapped
from standwise.inventory.drawn import Drawn
from standwise.inventory.errors import (
    AreaErrors,
    with_boundary_errors,
    with_distance,
    with_shared_errors,
)
from standwise.inventory.model import Inventory
from standwise.inventory.stock import Stock
from standwise.models.areas.sample import LEAST_USED, sample_sizes
from standwise.models.frame import Floats, Indices
from standwise.models.tree_lists.lending import is_listed
from standwise.sources.source import Source

STOCKS_AT_ONCE = 2000
MOSTLY_PCT = 50


@dataclass(frozen=True)
class Estimates:
    """In SI units. The first three tables have a row for each stand, each group and ``all``."""

    areas: pd.DataFrame
    """``name``, ``kind``, ``area_ha``, ``mapped_ha``, ``extrapolated_pct``; whether it is
    ``listed``, as mapped stands are, or without any, ``all``; whether it was ``moved``; whether
    it is mostly ``unlike`` the plots or of an ``other_density``; the shares of ``Beyond``; and its
    mean terrain, where the lidar shows it."""
    mean: pd.DataFrame
    se: pd.DataFrame
    lists: Drawn | None = None
    """It can be read as long as the folder of the blocks stands."""
    stock: Stock | None = None
    of_lists: sparse.csr_array | None = None
    """Areas by areas: how much each listed one's trees count in each."""

    def stock_of(self, areas: Indices) -> Floats:
        """The stock tables of some areas."""
        assert self.lists is not None and self.stock is not None and self.of_lists is not None
        shares, shape = self.of_lists[areas], self.stock.dispersion.shape
        used = np.intersect1d(shares.indices, self.lists.listed.index)
        tables = np.zeros((len(areas), np.prod(shape)))
        for start in range(0, len(used), STOCKS_AT_ONCE):
            some = used[start : start + STOCKS_AT_ONCE]
            tables += shares[:, some] @ self.lists.stock(some).reshape(len(some), -1)
        return tables.reshape(-1, *shape)


def estimate_areas(
    model: Inventory,
    mapped: Mapped,
    others: Sequence[Source],
    class_width_cm: float,
    compute: Compute,
) -> Estimates:
    land, cells = mapped.land, mapped.sums["cells"]
    size = land.members @ cells["mapped"].to_numpy()
    areas = land.table(size * mapped.grid.cell_area_m2 / 1e4).assign(cells=size)
    areas = areas.assign(moved=False, height_apart=False, without_covariate=False)
    per_cell = 1 / np.where(size > 0, size, np.nan)
    areas["extrapolated_pct"] = (100 * (land.members @ cells["extrapolated"]) * per_cell).round(6)
    areas["listed"] = ((areas["kind"] == "stand") | (len(areas) == 1)) & (size > 0)
    areas["draws"] = sample_sizes(land.areas["area_ha"], mapped.grid)
    of_parcels, of_areas = _means(model, mapped)
    of_map, stock = model.agreement_.applied(of_areas), Stock.of(model)
    job = BatchJob(AreaErrors.of(model), others, stock, class_width_cm)
    tables, list_files = job.run(mapped, areas, of_map, compute)
    areas = _flagged(areas.join(tables["terrain"]).join(tables["beyond"]))
    makeup = sparse.diags_array(np.nan_to_num(per_cell)) @ land.members * cells["mapped"].to_numpy()
    stand = land.parcels["stand"].to_numpy()
    totals = Totals(sparse.csr_array(makeup), np.maximum(stand, 0), of_parcels.fillna(0))
    found = Estimates(areas, of_map, tables["se"].reindex_like(of_map))
    if list_files:
        drawn = Drawn.load(list_files, areas["name"], model.trees)
        found = _with_lists(model, found, drawn, stock, totals)
    mean = _added_up(model, found.mean, totals, bool(list_files))
    se = with_distance(found.se, tables["distance"].reindex_like(mean) + mean - of_map)
    # What one stand gains at a boundary its neighbour loses, so groups are spared this.
    straddling = (size - land.members @ cells["whole"]).clip(0) * (areas["kind"] == "stand")
    se = with_boundary_errors(model, mean, se, size, straddling.to_numpy())
    se = with_shared_errors(model, mean, se, makeup.tocoo(), stand)
    return replace(found, mean=mean, se=se.where(mean.notna()))


@dataclass(frozen=True)
class Totals:
    """Groups and the whole as sums of their stands' final values."""

    makeup: sparse.csr_array
    """Areas by parcels: each parcel's share of the area's mapped land."""
    stand: Indices
    of_parcels: pd.DataFrame
    """The map's means, which show how what an overlap leaves of a stand differs from all of it."""

    def of(self, stands: Floats, like: str) -> Floats:
        """Every area's values from those of the stands, which vary as the attribute does."""
        return self.shares(like) @ np.nan_to_num(stands)

    def shares(self, like: str) -> sparse.csr_array:
        """Areas by areas: how much each stand counts in each."""
        part = self.of_parcels[like].to_numpy()
        whole, places = part[self.stand], (np.arange(len(part)), self.stand)
        ratio = np.divide(part, whole, out=np.ones(len(part)), where=whole != 0)
        return self.makeup @ sparse.csr_array((ratio, places), self.makeup.shape[::-1])


def _means(model: Inventory, mapped: Mapped) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Those of the map, in each parcel and in each area.

    What a stand with an empty interior has in its straddling cells is its neighbours'.
    """
    value, weight, cells = (mapped.sums[part].copy() for part in ("value", "weight", "cells"))
    is_bare = (cells["whole"] > LEAST_USED * cells["mapped"]) & (cells["whole_with_trees"] == 0)
    value[is_bare], weight.loc[is_bare, model.agreement_.sizes] = 0.0, 0.0
    total, say = (mapped.land.members @ table.to_numpy() for table in (value, weight))
    of_areas = pd.DataFrame(total / np.where(say > 0, say, np.nan), columns=value.columns)
    return value / weight.where(weight > 0), of_areas


def _flagged(areas: pd.DataFrame) -> pd.DataFrame:
    shares = areas.reindex(columns=["extrapolated_pct", "unlike_pct", "other_density_pct"])
    return areas.assign(
        unlike=shares[["extrapolated_pct", "unlike_pct"]].max(axis=1) > MOSTLY_PCT,
        other_density=shares["other_density_pct"] > MOSTLY_PCT,
    )


def _with_lists(
    model: Inventory, found: Estimates, drawn: Drawn, stock: Stock | None, totals: Totals
) -> Estimates:
    """What the tree lists can say is taken from them, so that no two tables can disagree."""
    areas, mean, rows = found.areas.copy(), found.mean.copy(), drawn.listed.index
    areas.loc[rows, "moved"] = drawn.listed["moved"]
    drawn, areas.loc[rows, "height_apart"] = drawn.with_heights_of(model, mean.loc[rows])
    sums, weights = (
        pd.DataFrame(
            totals.of(it.reindex(areas.index).to_numpy(), "basal_area"), columns=it.columns
        )
        for it in (drawn.sums, drawn.weights)
    )
    for one in (one for one in model.attributes if one.name in sums):
        values = sums[one.name].where(areas["cells"] > 0)
        if one.is_size:
            values = (values / weights[one.name].where(weights[one.name] > 0)) ** (1 / one.power)
        mean[one.name] = values
    return Estimates(areas, mean, found.se, drawn, stock, totals.shares("basal_area"))


def _added_up(
    model: Inventory, mean: pd.DataFrame, totals: Totals, has_lists: bool
) -> pd.DataFrame:
    """The other amounts, such as layers, are fitted into each stand's wholes and then summed."""
    mean = model.agreement_.applied(mean)
    for one in model.attributes:
        if one.whole and not (has_lists and is_listed(one)):
            summed = totals.of(mean[one.name].to_numpy(), one.name)
            mean[one.name] = mean[one.name].mask(mean[one.name].notna(), summed)
    return mean
