"""From the blocks' sums and samples to the means, errors, tables and tree lists of areas."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from standwise.execution import Compute, run_all
from standwise.grid import Cells, Grid
from standwise.inventory.blocks import Mapped
from standwise.inventory.drawn import Drawn, drawn_arrays
from standwise.inventory.errors import (
    AreaErrors,
    with_boundary_errors,
    with_distance,
    with_shared_errors,
)
from standwise.inventory.kept import as_arrays, digest, is_kept, table_of
from standwise.inventory.model import Inventory
from standwise.inventory.stock import Stock
from standwise.io.arrays import load_arrays, save_arrays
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
STOCKS_AT_ONCE = 2000
MOSTLY_PCT = 50
TERRAIN = ("elevation", "slope", "northness", "eastness")
TABLES = ("se", "distance", "terrain", "beyond")
"""What a batch gives of its areas."""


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
    areas = areas.assign(moved=False, height_apart=False)
    per_cell = 1 / np.where(size > 0, size, np.nan)
    areas["extrapolated_pct"] = (100 * (land.members @ cells["extrapolated"]) * per_cell).round(6)
    areas["listed"] = ((areas["kind"] == "stand") | (len(areas) == 1)) & (size > 0)
    areas["draws"] = sample_sizes(land.areas["area_ha"] * 1e4 / mapped.grid.cell_area_m2)
    of_parcels, of_areas = _means(model, mapped)
    mean, stock = model.agreement_.applied(of_areas), Stock.of(model)
    job = partial(_estimate_batch, AreaErrors.of(model), others, stock, class_width_cm)
    calls, with_lists = [], []
    for rows, blocks in _batches(model, mapped, areas):
        some = areas.loc[rows], mean.loc[rows]
        key = digest(*some, [path.name for _, path in blocks], class_width_cm)
        calls.append((blocks, *some, path := mapped.folder / f"batch-{key}"))
        if model.trees is not None and some[0]["listed"].any():
            with_lists.append(path)
    batches = list(run_all(job, calls, compute, "Estimating stands and totals"))
    se, distance, *facts = (pd.concat([pd.DataFrame(), *(it[k] for it in batches)]) for k in TABLES)
    areas, se = areas.join(facts), se.reindex_like(mean)
    shares = areas.reindex(columns=["extrapolated_pct", "unlike_pct", "other_density_pct"])
    areas["unlike"] = shares[["extrapolated_pct", "unlike_pct"]].max(axis=1) > MOSTLY_PCT
    areas["other_density"] = shares["other_density_pct"] > MOSTLY_PCT
    makeup = sparse.diags_array(np.nan_to_num(per_cell)) @ land.members * cells["mapped"].to_numpy()
    stand, found = land.parcels["stand"].to_numpy(), Estimates(areas, mean, se)
    totals = Totals(sparse.csr_array(makeup), np.maximum(stand, 0), of_parcels.fillna(0))
    if with_lists:
        drawn = Drawn.load(with_lists, areas["name"], model.trees)
        found = _with_lists(model, found, drawn, stock, totals)
    of_map, mean = mean, _added_up(model, found.mean, totals, bool(with_lists))
    se = with_distance(se, distance.reindex_like(mean) + mean - of_map)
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
    others: Sequence[Source],
    stock: Stock | None,
    width_cm: float,
    blocks: list[tuple[Grid, Path]],
    areas: pd.DataFrame,
    mean: pd.DataFrame,
    path: Path,
) -> dict[str, pd.DataFrame]:
    """The areas' ``TABLES``. Their lists are left in the file."""
    if not is_kept(path):
        model, (sample, mapped) = errors.model, _sample(blocks, others, areas)
        ground, listed, arrays = sample.cells.filter(TERRAIN), areas["listed"].to_numpy(), {}
        terrain = pd.DataFrame(sample.weights @ ground.to_numpy(), areas.index, ground.columns)
        if model.trees is not None and listed.any():
            used = np.unique(sample.weights[listed].indices)
            cells, weights = sample.cells.iloc[used], sample.weights[listed][:, used]
            raked = model.tree_lists(cells, mean[listed], weights, width_cm)
            arrays = drawn_arrays(model, raked, stock, width_cm)
        save_arrays(
            path, arrays | as_arrays(errors.of_areas(sample, mapped) | {"terrain": terrain})
        )
    arrays, _ = load_arrays(path)
    rows = range(len(areas))
    return {it: table_of(arrays, it).reindex(rows).set_axis(areas.index) for it in TABLES}


def _sample(
    blocks: list, others: Sequence[Source], areas: pd.DataFrame
) -> tuple[AreaSample, pd.DataFrame]:
    """The areas' samples, merged from what each block offers, and the map in those cells."""
    draws = pd.DataFrame()
    for number, (_, path) in enumerate(blocks):
        arrays, _ = load_arrays(path)
        offered = table_of(arrays, "draw", np.isin(arrays["draw area"], areas.index))
        draws = first_draws(pd.concat([draws, offered.assign(block=number)]), areas["draws"])
    drawn, column = np.unique(draws["block"] * 2**32 + draws["cell"], return_inverse=True)
    block, cell = np.divmod(drawn, 2**32)
    parts = []
    for number in np.unique(block):
        (grid, path), rows = blocks[number], cell[block == number]
        arrays, _ = load_arrays(path)
        row, across, stand = table_of(arrays, "at", rows).to_numpy().T
        cells = Cells(grid.padded(REACH), row, across)
        tables = [table_of(arrays, "cell", rows), *(it.at_cells(cells, stand) for it in others)]
        parts.append((pd.concat(tables, axis=1), table_of(arrays, "mean", rows), pd.Series(stand)))
    X, mean, stand = (pd.concat(tables, ignore_index=True) for tables in zip(*parts, strict=True))
    places = areas.index.get_indexer(draws["area"]), column
    shares = sparse.csr_array((draws["share"], places), (len(areas), len(X)))
    size = areas["cells"].to_numpy()
    weights = interior_weights(shares, size)
    foreign = np.maximum(1 - (weights * shares).sum(axis=1), 0)
    return AreaSample(areas.index, size, weights, foreign, X, stand.to_numpy()), mean.astype(float)
