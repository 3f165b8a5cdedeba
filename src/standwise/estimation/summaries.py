"""Summarise each mapped block for a set of areas: its sums, and its share of their samples.

These two are all that estimation needs of the cells. The sums of blocks merge by addition, and
their samples by rank, so nothing depends on how the land is cut into blocks.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from scipy import sparse

from standwise.attributes import Attribute
from standwise.execution import Compute, run_all
from standwise.grid import Cells, Grid
from standwise.inventory.maps import APPLICABILITY, CellMaps, MappedBlock
from standwise.io.checkpoints import Arrays, as_arrays, digest, table_of
from standwise.io.workspace import Piece, Workspace
from standwise.models.areas import Land
from standwise.models.areas.cutting import cell_shares
from standwise.models.areas.sample import WHOLE, candidate_cells, lowest_ranks, sample_sizes
from standwise.models.areas.sums import REACH, parcel_sums
from standwise.models.tree_lists.ceiling import ceiling_metric

CELL_KINDS = ["mapped", "extrapolated", "interior", "interior_with_trees", "overhung"]
"""An interior cell lies wholly in its parcel. The others count by the share that lies in it.
The overhung ones are interior cells whose trees may all be the neighbours'."""
CROWN_REACH_M = 6.0
"""The crowns of a neighbour's trees hang up to this far over a boundary."""


@dataclass(frozen=True)
class ParcelSums:
    """Sums over the cells of each parcel. Every table has a row for each parcel."""

    values: pd.DataFrame
    weights: pd.DataFrame
    """Both have a column for each attribute, whose mean is its value over its weight."""
    cells: pd.DataFrame
    """The number of cells of each of the ``CELL_KINDS``."""


@dataclass(frozen=True)
class BlockSummary:
    """The cells that one block offers to the samples of its areas.

    The piece's table ``candidate`` has a row for each ``area`` and ``cell``, with its ``share`` and
    ``rank``, and the area's ``top``: the greatest height of the lidar in its interior cells of this
    block. For each such cell, ``metrics`` has those of the lidar, ``mean`` the predictions, and
    ``place`` its ``row``, ``column`` and ``stand``. The piece also has the block's ``ParcelSums``.
    """

    grid: Grid
    """The block with its margin."""
    piece: Piece
    areas: NDArray[np.int64]
    """The areas that have cells in it."""


def summarise_blocks(
    attributes: Sequence[Attribute],
    canopy_height: str | None,
    maps: CellMaps,
    land: Land,
    workspace: Workspace,
    compute: Compute | None,
) -> tuple[ParcelSums, list[BlockSummary]]:
    """Return the sums of all parcels, and a summary of each block that holds any of them."""
    sizes, calls = sample_sizes(land.areas["area_ha"], maps.grid), []
    for block in maps.blocks:
        nearby = land.within(block.grid.padded(REACH))
        if shapely.intersects(nearby.parcels["outline"], shapely.box(*block.grid.bounds)).any():
            calls.append((block, nearby, sizes[nearby.areas.index]))
    job = partial(_summarise_block, attributes, canopy_height, workspace)
    pieces = list(run_all(job, calls, compute, "Summing the cells of stands"))

    names = [attribute.name for attribute in attributes]
    columns = {"values": names, "weights": names, "cells": CELL_KINDS}
    totals = {key: np.zeros((len(land.parcels), len(columns[key]))) for key in columns}
    summaries = []
    for (block, nearby, _), piece in zip(calls, pieces, strict=True):
        arrays = piece.arrays
        for key, total in totals.items():
            total[nearby.parcels.index] += table_of(arrays, key).to_numpy()
        areas = np.unique(arrays["candidate area"])
        summaries.append(BlockSummary(block.grid.padded(REACH), piece, areas))
    tables = {key: pd.DataFrame(totals[key], columns=columns[key]) for key in columns}
    return ParcelSums(**tables), summaries


def _summarise_block(
    attributes: Sequence[Attribute],
    canopy_height: str | None,
    workspace: Workspace,
    block: MappedBlock,
    land: Land,
    sizes: pd.Series,
) -> Piece:
    """Return the piece of a ``BlockSummary``. ``sizes`` are those of the areas' samples."""

    def summarise() -> tuple[Arrays, None]:
        arrays, cells = block.piece.arrays, block.cells()
        names = [attribute.name for attribute in attributes]
        mean = pd.DataFrame({name: arrays[f"map {name}"] for name in names})
        shares, is_own = land.shares(cells), arrays["cell is_own"]
        sums = _sum_cells(attributes, land, cells, shares, mean, arrays)

        in_areas = sparse.csr_array(land.members @ shares.multiply(is_own))
        in_areas.eliminate_zeros()
        assert block.read_metrics is not None
        _, metrics = block.read_metrics()
        candidates = candidate_cells(cells, in_areas, land.areas.index).assign(top=np.nan)
        if metric := ceiling_metric(canopy_height, metrics.columns):
            heights = metrics[metric].to_numpy(float)[arrays["cell source_row"][candidates["cell"]]]
            interior_heights = pd.Series(heights).where(candidates["share"] >= WHOLE)
            candidates["top"] = interior_heights.groupby(candidates["area"]).transform("max")
        candidates = lowest_ranks(candidates, sizes)
        offered, candidates["cell"] = np.unique(candidates["cell"], return_inverse=True)
        places = table_of(arrays, "cell", offered)
        sample = {
            "candidate": candidates,
            "metrics": metrics.iloc[places["source_row"]],
            "mean": mean.iloc[offered],
            "place": places[["row", "column", "stand"]],
        }
        return as_arrays(sample | vars(sums)), None

    members, outlines = land.members, shapely.to_wkb(land.parcels["outline"].to_numpy())
    key = digest(
        block.piece.name,
        np.frombuffer(b"".join(outlines), np.uint8),
        land.parcels[["stand"]],
        sizes.to_frame(),
        members.indices,
        members.indptr,
    )
    return workspace.piece(f"summary-{key}", summarise)


def _sum_cells(
    attributes: Sequence[Attribute],
    land: Land,
    cells: Cells,
    shares: sparse.csr_array,
    mean: pd.DataFrame,
    arrays: Arrays,
) -> ParcelSums:
    """Return one block's sums. ``arrays`` are those of its ``MappedBlock``."""
    is_own, is_extrapolated = arrays["cell is_own"], arrays[f"map {APPLICABILITY}"] > 1
    values, weights = parcel_sums(land, cells, shares, mean, attributes, is_own)
    interior, has_trees = (shares >= WHOLE).astype(float), mean.fillna(0).to_numpy().any(axis=1)
    overhung = _count_overhung(land, cells, interior, has_trees, arrays["cell cover"], is_own)
    counts = {
        "mapped": shares @ is_own,
        "extrapolated": shares @ (is_own & is_extrapolated),
        "interior": interior @ is_own,
        "interior_with_trees": interior @ (is_own & has_trees),
        "overhung": overhung,
    }
    return ParcelSums(
        values=pd.DataFrame(values, columns=mean.columns),
        weights=pd.DataFrame(weights, columns=mean.columns),
        cells=pd.DataFrame(counts),
    )


def _count_overhung(
    land: Land,
    cells: Cells,
    interior: sparse.csr_array,
    has_trees: NDArray[np.bool_],
    cover: NDArray,
    is_own: NDArray[np.bool_],
) -> NDArray:
    """Count each parcel's interior cells whose canopy may all hang over from the neighbours.

    Such a cell has no more cover than its share of land within a crown's reach of the boundary.
    The count matters only for bare parcels, so those without a treeless cell are passed over.
    """
    counts, rows = np.zeros(len(land.parcels)), np.flatnonzero(interior @ ~has_trees)
    if len(rows):
        outlines = land.parcels["outline"].to_numpy()[rows]
        cores = shapely.buffer(outlines, -CROWN_REACH_M / cells.grid.unit_m)
        entries = interior[rows].tocoo()
        near_boundary = 1 - cell_shares(cells, cores)[entries.row, entries.col]
        is_overhung = (is_own & has_trees)[entries.col] & (cover[entries.col] <= near_boundary)
        counts[rows] = np.bincount(entries.row, is_overhung, len(rows))
    return counts
