"""A fitted model on every cell, block by block. No step holds all the cells."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from scipy import sparse

from standwise.errors import InputError
from standwise.execution import Compute, run_all
from standwise.grid import Cells, Grid
from standwise.inventory.model import Inventory
from standwise.io.arrays import load_arrays
from standwise.io.checkpoints import as_arrays, digest, is_intact, save_checkpoint, table_of
from standwise.models.areas import Land
from standwise.models.areas.cutting import cell_shares
from standwise.models.areas.sample import WHOLE, draws_of, first_draws, sample_sizes
from standwise.models.areas.sums import REACH, parcel_sums
from standwise.notes import Note, counted, listing
from standwise.sources.source import CellReader, Lidar, Source

APPLICABILITY = "applicability"
SUMS = ("value", "weight", "cells")


@dataclass(frozen=True)
class MappedBlock:
    grid: Grid
    path: Path
    """Holds its cells' maps, and the cells that it offers to the samples of its areas."""
    areas: NDArray[np.int64]
    sums: pd.DataFrame
    """By parcel: the ``value`` and ``weight`` of each attribute, and ``cells`` of several kinds."""
    counts: Counter[tuple[str, str]]
    """Cells, by what there is to say of them."""

    @classmethod
    def load(cls, grid: Grid, path: Path, parcels: pd.Index) -> "MappedBlock":
        arrays, counts = load_arrays(path)
        sums = pd.concat({kind: table_of(arrays, kind) for kind in SUMS}, axis=1).set_axis(parcels)
        counted = Counter({(kind, what): count for kind, what, count in counts})
        return cls(grid, path, np.unique(arrays["draw area"]), sums, counted)


@dataclass(frozen=True)
class Mapped:
    grid: Grid
    land: Land
    blocks: list[MappedBlock]
    sums: pd.DataFrame
    notes: list[Note]
    folder: Path

    @property
    def cells(self) -> int:
        return sum(block.counts["all", "mapped"] for block in self.blocks)

    @property
    def files(self) -> list[tuple[Grid, Path]]:
        return [(block.grid, block.path) for block in self.blocks]


def read_maps(
    files: list[tuple[Grid, Path]], names: Sequence[str]
) -> Iterator[tuple[Cells, pd.DataFrame]]:
    """Each block's cells within the mask, in SI units. ``counted`` ones are in the totals."""
    for grid, path in files:
        arrays, _ = load_arrays(path)
        cells = Cells(grid, arrays["row"], arrays["column"])
        yield cells, pd.DataFrame({name: arrays[f"map {name}"] for name in names})


def predict_blocks(
    model: Inventory,
    lidar: Lidar,
    metrics: Sequence[str],
    others: Sequence[Source],
    land: Land,
    clips: shapely.Geometry | None,
    folder: Path,
    compute: Compute,
) -> Mapped:
    """``metrics`` come from the lidar. Cells in ``clips`` are mapped, but are part of no area.

    Blocks that ``folder`` holds are not predicted again, so it must be this model's alone.
    """
    model.unlikeness(model.plots_[:1])  # what is fitted on first use goes to the workers ready
    sizes = sample_sizes(land.areas["area_ha"], lidar.grid)
    calls = []
    for grid, read in lidar.blocks(metrics, REACH):
        near = land.within(grid.padded(REACH))
        calls.append((grid, read, near, sizes[near.areas.index]))
    job = partial(_predict_block, model.without_trees(), others, clips, folder)
    blocks = list(run_all(job, calls, compute, "Mapping"))
    counts = sum((block.counts for block in blocks), Counter())
    notes = _notes(counts)
    blocks = [block for block in blocks if block.counts["all", "mapped"]]
    sums = pd.concat([block.sums for block in blocks]).groupby(level=0).sum()
    sums = sums.reindex(land.parcels.index, fill_value=0)
    return Mapped(lidar.grid, land, blocks, sums, notes, folder)


def _predict_block(
    model: Inventory,
    others: Sequence[Source],
    clips: shapely.Geometry | None,
    folder: Path,
    grid: Grid,
    read: CellReader,
    land: Land,
    sizes: pd.Series,
) -> MappedBlock:
    cells, metrics = read()
    shares, own = land.shares(cells), cells.on(grid).within_grid()
    stand = land.stand_of(shares)
    X = pd.concat([metrics, *(source.at_cells(cells, stand) for source in others)], axis=1)
    gaps, is_wanted = X[model.columns].isna(), own & (shares.sum(axis=0) > 0)
    complete = ~gaps.any(axis=1).to_numpy()
    counts = Counter({("lacking", name): 1 for name in gaps if gaps[name][own].any()})
    counts["all", "scanned"], counts["all", "mapped"] = int(own.sum()), int((own & complete).sum())
    counts["all", "gaps"] = int((is_wanted & ~complete).sum())
    if not counts["all", "mapped"]:
        return MappedBlock(grid, folder, np.zeros(0, np.int64), pd.DataFrame(), counts)
    cells, shares, X = cells.take(complete), shares[:, complete], X[complete].reset_index(drop=True)
    own, stand = own[complete], stand[complete]
    is_counted = own.copy()
    if clips is not None:
        is_counted &= ~shapely.intersects_xy(clips, *cells.grid.centres(cells.row, cells.column))
        counts["all", "clipped"] = int((own & ~is_counted).sum())
    shown, parcels = own & _in_mask(land, cells), land.parcels[["stand"]]
    places = repr(grid), cells.row, cells.column, is_counted, shown, sizes.to_frame(), parcels
    parts = (part for it in (shares, land.members) for part in (it.data, it.indices, it.indptr))
    path = folder / f"block-{digest(X, repr(counts), *places, *parts)}"
    if is_intact(path):
        return MappedBlock.load(grid, path, parcels.index)
    counts.update(
        {("doubt", why): int(rows[own].sum()) for why, rows in model.diagnostics(X).items()}
    )
    mean, se = model.predict(X, return_std=True)
    maps = mean.join(se.add_suffix("_se")).assign(**{APPLICABILITY: model.unlikeness(X)})
    sums = _sums(model, land, cells, shares, maps, is_counted)
    in_areas = sparse.csr_array(land.members @ shares.multiply(is_counted))
    in_areas.eliminate_zeros()
    maps["counted"] = in_areas[[-1]].sum(axis=0) > 0
    arrays = {f"map {name}": maps[name].to_numpy(np.float32)[shown] for name in maps}
    arrays |= {name: getattr(cells.on(grid), name)[shown] for name in ("row", "column")}
    draws = first_draws(draws_of(cells, in_areas, land.areas.index), sizes)
    drawn, draws["cell"] = np.unique(draws["cell"], return_inverse=True)
    offered = {
        "draw": draws,
        "cell": metrics.iloc[np.flatnonzero(complete)[drawn]],
        "mean": mean.iloc[drawn].astype(np.float32),
        "at": pd.DataFrame({"row": cells.row, "column": cells.column, "stand": stand}).iloc[drawn],
    }
    save_checkpoint(
        path, arrays | as_arrays(offered | sums), [(*key, n) for key, n in counts.items()]
    )
    return MappedBlock.load(grid, path, parcels.index)


def _sums(
    model: Inventory,
    land: Land,
    cells: Cells,
    shares: sparse.csr_array,
    maps: pd.DataFrame,
    is_counted: NDArray[np.bool_],
) -> dict[str, pd.DataFrame]:
    names = [one.name for one in model.attributes]
    value, weight = parcel_sums(land, cells, shares, maps, model.attributes, is_counted)
    whole, has_trees = (shares >= WHOLE).astype(float), maps[names].fillna(0).to_numpy().any(axis=1)
    kinds = {
        "mapped": shares @ is_counted,
        "extrapolated": shares @ (is_counted & (maps[APPLICABILITY] > 1).to_numpy()),
        "whole": whole @ is_counted,
        "whole_with_trees": whole @ (is_counted & has_trees),
    }
    return {
        "value": pd.DataFrame(value, columns=names),
        "weight": pd.DataFrame(weight, columns=names),
        "cells": pd.DataFrame(kinds),
    }


def _in_mask(land: Land, cells: Cells) -> NDArray[np.bool_]:
    """The cells that lie half in the mask."""
    if land.mask is None:
        return np.ones(len(cells), dtype=bool)
    return cell_shares(cells, np.array([land.mask])).sum(axis=0) >= 0.5 - 1e-9


def _notes(counts: Counter[tuple[str, str]]) -> list[Note]:
    lacking = listing(name for kind, name in counts if kind == "lacking")
    if not counts["all", "scanned"]:
        raise InputError(
            "No cell is scanned over at least half its area, so there is nothing to map. Add the "
            "lidar of the forest or choose a smaller 'cell'; `standwise validate` needs neither."
        )
    if not counts["all", "mapped"]:
        raise InputError(
            f"No cell can be mapped, as each lacks a value of {lacking}. Give lidar and stands "
            "that have them, or fit a model with other predictors."
        )
    facts = {
        "gaps": f"Left unmapped for want of {lacking}",
        "clipped": "Left out of the totals as clips around plots",
    }
    notes = [
        f"{fact}: {counted(n, 'cell')}."
        for kind, fact in facts.items()
        if (n := counts["all", kind])
    ]
    notes += [
        f"{count:,} of {counts['all', 'mapped']:,} cells {why.rstrip('.')}."
        for (kind, why), count in counts.items()
        if kind == "doubt"
    ]
    return list(map(Note, notes))
