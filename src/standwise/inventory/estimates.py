"""From the blocks' sums and samples to the means, errors, tables and tree lists of areas."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from standwise.attributes import TreeSet
from standwise.execution import Compute, run_all
from standwise.field.merging import merge_records
from standwise.field.stand_tables import stand_table
from standwise.grid import Cells, Grid
from standwise.inventory.blocks import Mapped
from standwise.inventory.errors import AreaErrors, with_shared_errors
from standwise.inventory.model import Inventory
from standwise.io.arrays import load_arrays
from standwise.io.fvs import MERGED_RECORDS
from standwise.models.areas.sample import (
    LEAST_USED,
    AreaSample,
    first_draws,
    interior_weights,
    sample_sizes,
)
from standwise.models.areas.sums import REACH
from standwise.models.frame import Indices
from standwise.sources.source import Source

TREES_AT_ONCE = 2_000_000
"""The most records that a batch of stands could draw before they are merged."""
CELLS_AT_ONCE = 20_000
TERRAIN = ("elevation", "slope", "northness", "eastness")


@dataclass(frozen=True)
class Estimates:
    """In SI units. The first three tables have a row for each stand, each group and ``all``."""

    areas: pd.DataFrame
    """``name``, ``kind``, ``area_ha``, ``mapped_ha``, ``extrapolated_pct``; whether it is
    ``listed``, as mapped stands are, or without any, ``all``; and whether it was ``moved``; and its
    mean terrain, where the lidar shows it."""
    mean: pd.DataFrame
    se: pd.DataFrame
    stand_tables: pd.DataFrame | None
    tree_lists: pd.DataFrame | None


def estimate_areas(
    model: Inventory,
    mapped: Mapped,
    others: Sequence[Source],
    class_width_cm: float,
    compute: Compute,
) -> Estimates:
    land, cells = mapped.land, mapped.sums["cells"]
    size = land.members @ cells["mapped"].to_numpy()
    areas = land.table(size * mapped.grid.cell_area_m2 / 1e4).assign(cells=size, moved=False)
    per_cell = 1 / np.where(size > 0, size, np.nan)
    areas["extrapolated_pct"] = (100 * (land.members @ cells["extrapolated"]) * per_cell).round(6)
    areas["listed"] = ((areas["kind"] == "stand") | (len(areas) == 1)) & (size > 0)
    areas["draws"] = sample_sizes(land.areas["area_ha"] * 1e4 / mapped.grid.cell_area_m2)
    summed = _means(model, mapped)
    mean, names = model.agreement_.applied(summed), pd.CategoricalDtype(areas["name"].unique())
    errors = AreaErrors.of(model)
    calls = [
        (errors, blocks, others, areas.loc[rows], mean.loc[rows], class_width_cm)
        for rows, blocks in _batches(model, mapped, areas)
    ]
    results = list(run_all(_estimate_batch, calls, compute, "Estimating stands and totals"))
    se, terrain, reached, tables, lists = (
        pd.concat([pd.DataFrame(), *(it[part] for it in results)]) for part in range(5)
    )
    areas = areas.join(terrain)
    stand_tables = tree_lists = None
    if model.trees is not None and areas["listed"].any():
        areas.loc[reached.index, "moved"] = reached.pop("moved") if len(reached) else False
        mean.loc[reached.index] = reached.reindex(columns=mean.columns)
        stand_tables, tree_lists = (
            _in_order(table, areas["name"].astype(names)) for table in (tables, lists)
        )
    makeup = sparse.diags_array(np.nan_to_num(per_cell)) @ land.members * cells["mapped"].to_numpy()
    stand = land.parcels["stand"].to_numpy()
    mean = _carried_into_totals(model, summed, mean, areas["listed"], makeup, stand)
    se = with_shared_errors(model, mean, se.reindex_like(mean), makeup.tocoo(), stand)
    return Estimates(areas, mean, se.where(mean.notna()), stand_tables, tree_lists)


def _means(model: Inventory, mapped: Mapped) -> pd.DataFrame:
    """What a stand with an empty interior has in its straddling cells is its neighbours'."""
    value, weight, cells = (mapped.sums[part].copy() for part in ("value", "weight", "cells"))
    is_bare = (cells["whole"] > LEAST_USED * cells["mapped"]) & (cells["whole_with_trees"] == 0)
    value[is_bare], weight.loc[is_bare, model.agreement_.sizes] = 0.0, 0.0
    total, say = (mapped.land.members @ table.to_numpy() for table in (value, weight))
    return pd.DataFrame(total / np.where(say > 0, say, np.nan), columns=value.columns)


def _batches(model: Inventory, mapped: Mapped, areas: pd.DataFrame) -> list[tuple[Indices, list]]:
    """Areas that lie together, with the blocks that they touch."""
    touched = pd.DataFrame({"area": [block.areas for block in mapped.blocks]}).explode("area")
    touched = touched.dropna().astype(np.int64).rename_axis("block").reset_index()
    order = touched.groupby("area")["block"].min().sort_values(kind="stable").index
    trees = 0 if model.trees is None else len(model.trees)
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
    width_cm: float,
) -> tuple[pd.DataFrame | None, ...]:
    """The errors and terrain; and of listed areas, the lists' sums, tables and records."""
    sample, mapped = _sample(blocks, others, areas)
    model, se, listed = errors.model, errors.se(sample, mapped), areas["listed"].to_numpy()
    ground = sample.cells.filter(TERRAIN)
    terrain = pd.DataFrame(sample.weights @ ground.to_numpy(), areas.index, ground.columns)
    if model.trees is None or not listed.any():
        return se, terrain, None, None, None
    weights = sample.weights[listed]
    used = np.unique(weights.indices)
    raked = model.tree_lists(sample.cells.iloc[used], mean[listed], weights[:, used])
    drawn, trees = raked.weights.tocoo(), model.trees
    wholes = (it for it in model.attributes if not it.is_size and it.trees == TreeSet())
    amounts = {it.name: it.per_tree for it in wholes if it.per_tree and it.per_tree in trees}
    columns = dict.fromkeys(["species", "dbh_cm", "height_m", "volume_m3", *amounts.values()])
    records = trees[list(columns)].astype({"species": "category"}).iloc[drawn.col]
    records.insert(0, "stand_id", areas.index[listed][drawn.row])
    records.insert(4, "trees_per_ha", drawn.data)
    merged = merge_records(records, MERGED_RECORDS).sort_values(["stand_id", "species", "dbh_cm"])
    return (
        se,
        terrain,
        raked.targets.assign(moved=raked.moved),
        stand_table(records, width_cm, amounts),
        merged,
    )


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


def _in_order(table: pd.DataFrame, names: pd.Series) -> pd.DataFrame:
    """Rows by area number, as rows by name in the order of the areas."""
    if table.empty:
        return table
    table = table.sort_values("stand_id", kind="stable", ignore_index=True)
    return table.assign(stand_id=names.array.take(table["stand_id"].to_numpy()))


def _carried_into_totals(
    model: Inventory,
    summed: pd.DataFrame,
    final: pd.DataFrame,
    listed: pd.Series,
    makeup: sparse.sparray,
    stand: Indices,
) -> pd.DataFrame:
    """Where a stand's values had to be moved, so are those of the areas that it is part of."""
    amounts = summed.columns.difference(model.agreement_.sizes)
    shift = (final[amounts] - summed[amounts]).reindex(stand).fillna(0)
    totals = summed.copy()
    totals[amounts] += makeup @ shift.to_numpy()
    return final.where(listed, model.agreement_.applied(totals), axis=0)
