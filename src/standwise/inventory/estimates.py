"""From the blocks' sums and samples to the means, errors, tables and tree lists of areas."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from standwise.execution import Compute, run_all
from standwise.grid import Cells, Grid
from standwise.inventory.blocks import Mapped
from standwise.inventory.drawn import Drawn
from standwise.inventory.errors import AreaErrors, with_boundary_errors, with_shared_errors
from standwise.inventory.model import Inventory
from standwise.inventory.stock import Stock
from standwise.io.arrays import load_arrays
from standwise.models.areas.sample import (
    LEAST_USED,
    AreaSample,
    first_draws,
    interior_weights,
    sample_sizes,
)
from standwise.models.areas.sums import REACH
from standwise.models.frame import Floats, Indices
from standwise.models.tree_lists.lending import is_listed
from standwise.sources.source import Source

TREES_AT_ONCE = 2_000_000
"""The most records that a batch of stands could draw before they are merged."""
MOST_LENT = 25_000
"""About the trees of a district, to which a list in a large survey keeps."""
CELLS_AT_ONCE = 20_000
MOSTLY_PCT = 50
TERRAIN = ("elevation", "slope", "northness", "eastness")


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
    stand_tables: pd.DataFrame | None = None
    tree_lists: pd.DataFrame | None = None
    stock: tuple[Stock, Floats] | None = None
    """With the table of each area."""


class _Batch(NamedTuple):
    se: pd.DataFrame
    facts: pd.DataFrame
    drawn: Drawn | None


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
    areas = areas.assign(moved=False, height_apart=False)
    per_cell = 1 / np.where(size > 0, size, np.nan)
    areas["extrapolated_pct"] = (100 * (land.members @ cells["extrapolated"]) * per_cell).round(6)
    areas["listed"] = ((areas["kind"] == "stand") | (len(areas) == 1)) & (size > 0)
    areas["draws"] = sample_sizes(land.areas["area_ha"] * 1e4 / mapped.grid.cell_area_m2)
    of_parcels, of_areas = _means(model, mapped)
    mean, stock = model.agreement_.applied(of_areas), Stock.of(model)
    errors = AreaErrors.of(model)
    calls = [
        (errors, blocks, others, areas.loc[rows], mean.loc[rows], stock, class_width_cm)
        for rows, blocks in _batches(model, mapped, areas)
    ]
    batches = list(run_all(_estimate_batch, calls, compute, "Estimating stands and totals"))
    se = pd.concat([mean[:0], *(it.se for it in batches)])
    areas = areas.join(pd.concat([pd.DataFrame(), *(it.facts for it in batches)]))
    shares = areas.reindex(columns=["extrapolated_pct", "unlike_pct", "other_density_pct"])
    areas["unlike"] = shares[["extrapolated_pct", "unlike_pct"]].max(axis=1) > MOSTLY_PCT
    areas["other_density"] = shares["other_density_pct"] > MOSTLY_PCT
    makeup = sparse.diags_array(np.nan_to_num(per_cell)) @ land.members * cells["mapped"].to_numpy()
    stand, lists = land.parcels["stand"].to_numpy(), [it.drawn for it in batches if it.drawn]
    found = Estimates(areas, mean, se)
    totals = Totals(sparse.csr_array(makeup), np.maximum(stand, 0), of_parcels.fillna(0))
    if lists:
        found = _with_lists(model, found, Drawn.joined(lists, areas["name"]), stock, totals)
    mean = _added_up(model, found.mean, totals, bool(lists))
    # What one stand gains at a boundary its neighbour loses, so groups are spared this.
    straddling = (size - land.members @ cells["whole"]).clip(0) * (areas["kind"] == "stand")
    se = with_boundary_errors(model, mean, se.reindex_like(mean), size, straddling.to_numpy())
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
        part = self.of_parcels[like].to_numpy()
        whole = part[self.stand]
        ratio = np.divide(part, whole, out=np.ones(len(part)), where=whole != 0)
        own = np.nan_to_num(stands.reshape(len(stands), -1)[self.stand])
        return (self.makeup @ (ratio[:, None] * own)).reshape(stands.shape)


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


def _with_lists(
    model: Inventory, found: Estimates, drawn: Drawn, stock: Stock | None, totals: Totals
) -> Estimates:
    """What the tree lists can say is taken from them, so that no two tables can disagree."""
    areas, mean, rows = found.areas.copy(), found.mean.copy(), drawn.moved.index
    areas.loc[rows, "moved"] = drawn.moved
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
    tables = None
    if stock is not None and drawn.stock is not None:
        tables = np.zeros((len(areas), *drawn.stock.shape[1:]))
        tables[rows] = drawn.stock
        tables = totals.of(tables, "basal_area")
    with_stock = None if stock is None or tables is None else (stock, tables)
    return Estimates(areas, mean, found.se, drawn.stand_tables, drawn.tree_lists, with_stock)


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


def _batches(model: Inventory, mapped: Mapped, areas: pd.DataFrame) -> list[tuple[Indices, list]]:
    """Areas that lie together, with the blocks that they touch."""
    touched = pd.DataFrame({"area": [block.areas for block in mapped.blocks]}).explode("area")
    touched = touched.dropna().astype(np.int64).rename_axis("block").reset_index()
    order = touched.groupby("area")["block"].min().sort_values(kind="stable").index
    trees = 0 if model.trees is None else min(len(model.trees), MOST_LENT)
    load = np.maximum(areas["draws"] / CELLS_AT_ONCE, trees / TREES_AT_ONCE)[order]
    batch = pd.concat([load[areas["listed"][order]], load[~areas["listed"][order]]]).cumsum() // 1
    files = mapped.files
    return [
        (np.unique(some["area"]), [files[block] for block in some["block"].unique()])
        for _, some in touched.groupby(batch[touched["area"]].to_numpy())
    ]


def _estimate_batch(
    errors: AreaErrors,
    blocks: list[tuple[Grid, Path]],
    others: Sequence[Source],
    areas: pd.DataFrame,
    mean: pd.DataFrame,
    stock: Stock | None,
    width_cm: float,
) -> _Batch:
    model, (sample, mapped) = errors.model, _sample(blocks, others, areas)
    ground, listed, drawn = sample.cells.filter(TERRAIN), areas["listed"].to_numpy(), None
    terrain = pd.DataFrame(sample.weights @ ground.to_numpy(), areas.index, ground.columns)
    if model.trees is not None and listed.any():
        used = np.unique(sample.weights[listed].indices)
        cells, weights = sample.cells.iloc[used], sample.weights[listed][:, used]
        raked = model.tree_lists(cells, mean[listed], weights, width_cm)
        drawn = Drawn.of(model, raked, stock, width_cm)
    se, beyond = errors.of_areas(sample, mapped)
    return _Batch(se, terrain.join(beyond), drawn)


def _sample(
    blocks: list, others: Sequence[Source], areas: pd.DataFrame
) -> tuple[AreaSample, pd.DataFrame]:
    """The areas' samples, merged from what each block offers, and the map in those cells."""
    stored = [(grid, load_arrays(path)[0]) for grid, path in blocks]
    draws = pd.DataFrame()
    for number, (_, arrays) in enumerate(stored):
        offered = _table(arrays, "draw", np.isin(arrays["draw area"], areas.index))
        draws = first_draws(pd.concat([draws, offered.assign(block=number)]), areas["draws"])
    drawn, column = np.unique(draws[["block", "cell"]], axis=0, return_inverse=True)
    parts = []
    for number in np.unique(drawn[:, 0]):
        (grid, arrays), rows = stored[number], drawn[drawn[:, 0] == number, 1]
        row, across, stand = _table(arrays, "at", rows).to_numpy().T
        cells = Cells(grid.padded(REACH), row, across)
        tables = [_table(arrays, "cell", rows), *(it.at_cells(cells, stand) for it in others)]
        parts.append((pd.concat(tables, axis=1), _table(arrays, "mean", rows), pd.Series(stand)))
    X, mean, stand = (pd.concat(tables, ignore_index=True) for tables in zip(*parts, strict=True))
    places = areas.index.get_indexer(draws["area"]), column
    shares = sparse.csr_array((draws["share"], places), (len(areas), len(X)))
    size = areas["cells"].to_numpy()
    weights = interior_weights(shares, size)
    foreign = np.maximum(1 - (weights * shares).sum(axis=1), 0)
    return AreaSample(areas.index, size, weights, foreign, X, stand.to_numpy()), mean.astype(float)


def _table(arrays: dict, kind: str, rows: np.ndarray) -> pd.DataFrame:
    names = (name for name in arrays if name.startswith(f"{kind} "))
    return pd.DataFrame({name.removeprefix(f"{kind} "): arrays[name][rows] for name in names})
