"""Summarise each mapped block for a set of areas: its sums, and its share of their samples.

These two are all that estimation needs of the cells. The sums of blocks merge by addition, and
their samples by rank, so nothing depends on how the land is cut into blocks.

- An *area* is a stand, a group of stands or the whole inventory.
- A *parcel* is a stand, or what overlaps leave of it. Areas are made of parcels.
- A *block* is a rectangle of cells that was mapped as one task. Its *own* cells are those that it
  counts. The others, such as those of its margin, serve only as their neighbours.
- A *piece* is the saved arrays of one task, in a checkpoint file or in memory.
- A cell's *rank* depends only on its position, and a stand's sample is its cells of lowest rank.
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
from standwise.io.checkpoints import Arrays, as_arrays, columns_of, digest, table_of
from standwise.io.workspace import Piece, Workspace
from standwise.models.areas import Land
from standwise.models.areas.cutting import Geometries, cell_shares
from standwise.models.areas.sample import WHOLE, candidate_cells, lowest_ranks, sample_sizes
from standwise.models.areas.sums import REACH, parcel_sums
from standwise.models.frame import Floats, Indices
from standwise.models.tree_lists.ceiling import ceiling_metric

CELL_KINDS = ["mapped", "extrapolated", "interior", "interior_with_trees", "overhung", "wooded_rim"]
"""The kinds of cell that are counted for each parcel.

- ``mapped``: every predicted cell, by the share of it that lies in the parcel.
- ``extrapolated``: the mapped cells that are unlike the plots, also by their shares.
- ``interior``: the cells that lie wholly in the parcel.
- ``interior_with_trees``: the interior cells where the map is not zero.
- ``overhung``: the interior cells with trees whose canopy may all be the neighbours'.
- ``wooded_rim``: the other cells with trees, whose canopy cannot all be the neighbours'.
"""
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

    The piece holds the block's ``ParcelSums``, and these tables:

    - ``candidate`` has a row for each ``area`` and each ``cell`` offered to it, with the cell's
      ``share`` in the area, its ``rank``, its ``stand`` and ``is_mixed``. ``top`` is the greatest
      height of the lidar in the area's interior cells of this block. ``cell`` is a row of the next
      three tables.
    - ``metrics`` has each offered cell's lidar metrics.
    - ``mean`` has its predictions.
    - ``place`` has its ``row``, ``column`` and ``stand``.
    - ``border`` is the block's part of the table of ``stand_borders``.
    """

    grid: Grid
    """The block with its margin."""
    piece: Piece
    areas: NDArray[np.int64]
    """The areas that have cells in it."""


def summarise_blocks(
    attributes: Sequence[Attribute],
    height_metric: str | None,
    maps: CellMaps,
    land: Land,
    workspace: Workspace,
    compute: Compute | None,
) -> tuple[ParcelSums, Floats, list[BlockSummary]]:
    """Return the sums of all parcels, the areas' straddling cells, and the summaries of blocks.

    An area's boundary cuts some cells in two, and the second is the sum of their smaller parts.

    ``height_metric`` names the metric that the model takes as the canopy's height, such as "p95".
    """
    sizes, calls = sample_sizes(land.areas["area_ha"][land.is_sampled], maps.grid, land.drawn), []
    for block in maps.blocks:
        nearby = land.within(block.grid.padded(REACH))
        if shapely.intersects(nearby.parcels["outline"], shapely.box(*block.grid.bounds)).any():
            calls.append((block, nearby, sizes[nearby.areas.index.intersection(sizes.index)]))
    job = partial(_summarise_block, attributes, height_metric, workspace)
    pieces = list(run_all(job, calls, compute, "Summing the cells of stands"))

    names = [attribute.name for attribute in attributes]
    columns = {"values": names, "weights": names, "cells": CELL_KINDS}
    totals = {key: np.zeros((len(land.parcels), len(columns[key]))) for key in columns}
    straddling, summaries = np.zeros(len(land.areas)), []
    for (block, nearby, _), piece in zip(calls, pieces, strict=True):
        arrays = piece.arrays
        for key, total in totals.items():
            total[nearby.parcels.index] += table_of(arrays, key).to_numpy()
        straddling[nearby.areas.index] += arrays["straddling"]
        areas = np.unique(arrays["candidate area"])
        summaries.append(BlockSummary(block.grid.padded(REACH), piece, areas))
    tables = {key: pd.DataFrame(totals[key], columns=columns[key]) for key in columns}
    return ParcelSums(**tables), straddling, summaries


def stand_borders(blocks: Sequence[BlockSummary], area_count: int) -> sparse.csr_array:
    """Return areas by areas: how many straddling cells two stands lose by being joined.

    Each pair is entered once.
    """
    borders = sparse.csr_array((area_count, area_count))
    if blocks:
        table = pd.concat(table_of(block.piece.arrays, "border") for block in blocks)
        pairs = table[["stand", "neighbour"]].to_numpy(np.intp).T
        borders = sparse.csr_array((table["cells"], tuple(pairs)), borders.shape)
    return borders


def _summarise_block(
    attributes: Sequence[Attribute],
    height_metric: str | None,
    workspace: Workspace,
    block: MappedBlock,
    land: Land,
    sizes: pd.Series,
) -> Piece:
    """Return the piece of a ``BlockSummary``. ``sizes`` is each area's number of sampled cells."""

    def summarise() -> tuple[Arrays, None]:
        arrays, cells = block.piece.arrays, block.cells()
        names = [attribute.name for attribute in attributes]
        mean = pd.DataFrame({name: arrays[f"map {name}"] for name in names})
        reach = (REACH + 1) * np.sqrt(2) * cells.grid.cell_m / cells.grid.unit_m
        surrounded, own = land.with_neighbours(block.parcels, reach), slice(len(land.parcels))
        shares = surrounded.shares(cells)
        with_neighbours = _sum_cells(attributes, surrounded, cells, shares, mean, arrays)
        shares, sums = (
            shares[own],
            {key: table[own] for key, table in vars(with_neighbours).items()},
        )

        area_shares = sparse.csr_array(land.members @ shares.multiply(arrays["cell is_own"]))
        area_shares.eliminate_zeros()
        smaller_parts = area_shares.minimum(area_shares.sign() - area_shares)
        straddling = smaller_parts.sum(axis=1).clip(0).round(9)
        stand_shares = area_shares[np.flatnonzero(land.areas.index.isin(sizes.index))]
        candidates = candidate_cells(cells, stand_shares, sizes.index)
        candidates["top"] = _interior_tops(candidates, height_metric, arrays, land.drawn)
        sample = _sample_tables(lowest_ranks(candidates, sizes), mean, arrays)
        tables = sample | sums | {"border": _borders(stand_shares, sizes.index)}
        return as_arrays(tables) | {"straddling": straddling}, None

    # The key covers all that the summary depends on, so that a saved one is reused only if valid.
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


def _borders(stand_shares: sparse.csr_array, stands: pd.Index) -> pd.DataFrame:
    """Return the ``cells`` of each ``stand`` and ``neighbour``, given stands by cells."""
    entries = stand_shares.tocoo()
    parts = pd.DataFrame({"stand": stands[entries.row], "cell": entries.col, "share": entries.data})
    parts = parts[np.bincount(entries.col)[entries.col] > 1]
    pairs = parts.merge(parts.set_axis(["neighbour", "cell", "other"], axis=1))
    pairs = pairs[pairs["stand"] < pairs["neighbour"]]
    shares = np.array([pairs["share"], pairs["other"], pairs["share"] + pairs["other"]])
    own, other, joined = np.minimum(shares, 1 - shares).clip(0)
    pairs = pairs.assign(cells=own + other - joined)
    return pairs.groupby(["stand", "neighbour"], as_index=False)[["cells"]].sum()


def _interior_tops(
    candidates: pd.DataFrame,
    height_metric: str | None,
    arrays: Arrays,
    drawn: frozenset[int],
) -> pd.Series:
    """Return for each candidate the greatest height in its area's interior cells, or else NaN.

    The boundary of a ``drawn`` area may cut through tall trees, so all of its cells count.
    """
    metric = ceiling_metric(height_metric, columns_of(arrays, "metrics", slice(0)))
    if not metric:
        return pd.Series(np.nan, candidates.index)
    heights = pd.Series(arrays[f"metrics {metric}"][candidates["cell"]], dtype=float)
    interior_heights = heights.where(
        (candidates["share"] >= WHOLE) | candidates["area"].isin(drawn)
    )
    return interior_heights.groupby(candidates["area"]).transform("max")


def _sample_tables(
    candidates: pd.DataFrame, mean: pd.DataFrame, arrays: Arrays
) -> dict[str, pd.DataFrame]:
    """Return the tables that ``BlockSummary`` describes, with only the candidates' cells."""
    of_cells = table_of(arrays, "cell", candidates["cell"].to_numpy())[["stand", "is_mixed"]]
    candidates = candidates.join(of_cells.set_axis(candidates.index))
    offered, row_among_offered = np.unique(candidates["cell"], return_inverse=True)
    places = table_of(arrays, "cell", offered)
    return {
        "candidate": candidates.assign(cell=row_among_offered),
        "metrics": table_of(arrays, "metrics", offered),
        "mean": mean.iloc[offered],
        "place": places[["row", "column", "stand"]],
    }


def _sum_cells(
    attributes: Sequence[Attribute],
    land: Land,
    cells: Cells,
    shares: sparse.csr_array,
    mean: pd.DataFrame,
    arrays: Arrays,
) -> ParcelSums:
    """Return one block's sums. ``arrays`` are those of its ``MappedBlock``."""
    is_own = arrays["cell is_own"]
    is_extrapolated = arrays[f"map {APPLICABILITY}"] > 1  # the index is 1 at the edge of the plots
    values, weights = parcel_sums(land, cells, shares, mean, attributes, is_own)
    interior = (shares >= WHOLE).astype(float)  # parcels by cells
    has_trees = mean.fillna(0).to_numpy().any(axis=1)  # open ground is mapped as exactly zero
    # Cover is judged only in parcels with a treeless interior cell, since no other can be bare.
    judged = np.flatnonzero(interior @ ~has_trees)
    overhung = _overhung(land, cells, shares, judged, arrays["cell cover"])
    on_rim = (shares > 0).astype(float) - interior
    counts = {
        "mapped": shares @ is_own,
        "extrapolated": shares @ (is_own & is_extrapolated),
        "interior": interior @ is_own,
        "interior_with_trees": interior @ (is_own & has_trees),
        "overhung": interior.multiply(overhung) @ (is_own & has_trees),
        "wooded_rim": (on_rim - on_rim.multiply(overhung)) @ (is_own & has_trees),
    }
    return ParcelSums(
        values=pd.DataFrame(values, columns=mean.columns),
        weights=pd.DataFrame(weights, columns=mean.columns),
        cells=pd.DataFrame(counts),
    )


def _overhung(
    land: Land, cells: Cells, shares: sparse.csr_array, parcels: Indices, relative_cover: NDArray
) -> sparse.csr_array:
    """Return parcels by cells: 1 where a cell's canopy may all be that of the parcel's neighbours.

    Such a cell has no more cover than its share of land that is outside the parcel, or within a
    crown's reach of the boundary. ``relative_cover`` is each cell's cover as a share of the
    greatest on the plots. Only the rows of the given ``parcels`` are filled.
    """
    if not len(parcels):
        return sparse.csr_array(shares.shape)
    cores = cores_of(land.parcels["outline"].to_numpy()[parcels], cells.grid)
    entries = shares[parcels].tocoo()
    parcel, cell = entries.row, entries.col
    is_overhung = relative_cover[cell] <= 1 - cell_shares(cells, cores)[parcel, cell]
    return sparse.csr_array((is_overhung.astype(float), (parcels[parcel], cell)), shares.shape)


def cores_of(outlines: Geometries, grid: Grid) -> Geometries:
    """Return the part of each outline that no neighbour's crown can reach."""
    return shapely.buffer(outlines, -CROWN_REACH_M / grid.unit_m)
