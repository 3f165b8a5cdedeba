"""Work out the errors and tree lists of areas from samples of their cells, a batch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from standwise.estimation.errors import AreaErrors
from standwise.estimation.stand_lists import stand_list_arrays
from standwise.estimation.stock import Stock
from standwise.estimation.summaries import BlockSummary
from standwise.execution import Compute, run_all
from standwise.grid import Cells
from standwise.inventory.model import Inventory
from standwise.io.checkpoints import Arrays, as_arrays, digest, table_of
from standwise.io.workspace import Piece, Workspace
from standwise.models.areas.sample import AreaSample, interior_weights, lowest_ranks
from standwise.models.frame import Floats, Indices
from standwise.models.tree_lists.ceiling import ceiling_metric
from standwise.sources.source import AddedSource

CELLS_PER_BATCH = 20_000
AVERAGED_TERRAIN = ("elevation", "slope", "northness", "eastness")


@dataclass(frozen=True)
class SampleResults:
    """What the samples of their cells say of the mapped areas. Each table has a row for each."""

    se: pd.DataFrame
    distance: pd.DataFrame
    extrapolation: pd.DataFrame
    """These three are those of ``AreaErrors.of_areas``."""
    terrain: pd.DataFrame
    """The mean of each terrain metric."""
    list_pieces: list[Piece]
    """The batches that hold tree lists, for ``StandLists``."""


_TABLES = ("se", "distance", "extrapolation", "terrain")


@dataclass(frozen=True)
class BatchJob:
    """All that the batches share, which is sent to each worker once."""

    errors: AreaErrors
    sources: Sequence[AddedSource]
    stock: Stock | None
    class_width_cm: float
    workspace: Workspace

    def run(
        self,
        blocks: list[BlockSummary],
        areas: pd.DataFrame,
        mean: pd.DataFrame,
        compute: Compute | None,
    ) -> SampleResults:
        """Return the results of all batches. Tree lists are made to add up to ``mean``."""
        model = self.errors.model
        batches = _plan_batches(blocks, areas)
        calls = [(touched, areas.loc[rows], mean.loc[rows]) for rows, touched in batches]
        pieces = list(run_all(self._estimate, calls, compute, "Estimating stands and totals"))
        tables: dict[str, list[pd.DataFrame]] = {name: [pd.DataFrame()] for name in _TABLES}
        list_pieces = []
        for (rows, _), piece in zip(batches, pieces, strict=True):
            arrays = piece.arrays
            for name, parts in tables.items():
                parts.append(table_of(arrays, name).reindex(range(len(rows))).set_axis(rows))
            if model.trees is not None and areas.loc[rows, "listed"].any():
                list_pieces.append(piece)
        joined = {name: pd.concat(parts) for name, parts in tables.items()}
        return SampleResults(**joined, list_pieces=list_pieces)

    def _estimate(
        self, blocks: list[BlockSummary], areas: pd.DataFrame, mean: pd.DataFrame
    ) -> Piece:
        """Return one batch's piece, with the tables of ``SampleResults`` and any tree lists."""

        def estimate() -> tuple[Arrays, None]:
            model = self.errors.model
            sample, mapped = _merge_samples(blocks, self.sources, areas)
            tables = self.errors.of_areas(sample, mapped)
            terrain = sample.cells.filter(AVERAGED_TERRAIN)
            means = sample.weights @ terrain.to_numpy()
            arrays = as_arrays(tables | {"terrain": pd.DataFrame(means, columns=terrain.columns)})
            is_listed = areas["listed"].to_numpy()
            if model.trees is not None and is_listed.any():
                used = np.unique(sample.weights[is_listed].indices)
                cells, weights = sample.cells.iloc[used], sample.weights[is_listed][:, used]
                tops = _tops(model, blocks, sample)[is_listed]
                lists = model.tree_lists(cells, mean[is_listed], weights, tops)
                arrays |= stand_list_arrays(model, lists, self.stock, self.class_width_cm)
            return arrays, None

        key = digest(areas, mean, [block.piece.name for block in blocks], self.class_width_cm)
        return self.workspace.piece(f"batch-{key}", estimate)


def _plan_batches(
    blocks: list[BlockSummary], areas: pd.DataFrame
) -> list[tuple[Indices, list[BlockSummary]]]:
    """Return batches of areas that lie together, each with the blocks that it touches."""
    pairs = pd.DataFrame({"area": [block.areas for block in blocks]}).explode("area")
    pairs = pairs.dropna().astype(np.int64).rename_axis("block").reset_index()
    by_place = pairs.groupby("area")["block"].min().sort_values(kind="stable").index
    load = areas["sample_size"][by_place] / CELLS_PER_BATCH
    is_listed = areas["listed"][by_place]
    batch_of_area = pd.concat([load[is_listed], load[~is_listed]]).cumsum() // 1
    return [
        (np.unique(batch["area"]), [blocks[number] for number in batch["block"].unique()])
        for _, batch in pairs.groupby(batch_of_area[pairs["area"]].to_numpy())
    ]


def _tops(model: Inventory, blocks: list[BlockSummary], sample: AreaSample) -> Floats:
    """Return each area's greatest height of the lidar, or NaN if the lidar has no height.

    It is that of the area's interior cells, since those on its boundary may hold a neighbour's
    trees. Boundary cells count only where the sample has to use them too.
    """
    tops = np.full(len(sample.areas), np.nan)
    if metric := ceiling_metric(model.canopy[0], sample.cells.columns):
        used = sample.weights.tocoo()
        np.fmax.at(tops, used.row, sample.cells[metric].to_numpy(float)[used.col])
        for block in blocks:
            arrays = block.piece.arrays
            area = sample.areas.get_indexer(arrays["candidate area"])
            np.fmax.at(tops, area[area >= 0], arrays["candidate top"][area >= 0])
    return tops


def _merge_samples(
    blocks: list[BlockSummary], sources: Sequence[AddedSource], areas: pd.DataFrame
) -> tuple[AreaSample, pd.DataFrame]:
    """Return the areas' samples, merged from what each block offers, and the map in those cells."""
    chosen = pd.DataFrame()
    for number, block in enumerate(blocks):
        arrays = block.piece.arrays
        offered = table_of(arrays, "candidate", np.isin(arrays["candidate area"], areas.index))
        chosen = lowest_ranks(
            pd.concat([chosen, offered.assign(block=number)]), areas["sample_size"]
        )
    # A cell may be in the samples of several areas. It is known by its block and its row there.
    keys, cell_of_entry = np.unique(chosen["block"] * 2**32 + chosen["cell"], return_inverse=True)
    block_of_cell, row_in_block = np.divmod(keys, 2**32)

    predictors, predictions, stands = [], [], []
    for number in np.unique(block_of_cell):
        block, rows = blocks[number], row_in_block[block_of_cell == number]
        arrays = block.piece.arrays
        place = table_of(arrays, "place", rows).astype(np.int64)
        cells = Cells(block.grid, place["row"].to_numpy(), place["column"].to_numpy())
        further = [source.at_cells(cells, place["stand"].to_numpy()) for source in sources]
        predictors.append(pd.concat([table_of(arrays, "metrics", rows), *further], axis=1))
        predictions.append(table_of(arrays, "mean", rows))
        stands.append(place["stand"].to_numpy())

    entries = areas.index.get_indexer(chosen["area"]), cell_of_entry
    shares = sparse.csr_array((chosen["share"], entries), (len(areas), len(keys)))
    size = areas["cells"].to_numpy()
    weights = interior_weights(shares, size)
    sample = AreaSample(
        areas=areas.index,
        size=size,
        weights=weights,
        outside_share=np.maximum(1 - (weights * shares).sum(axis=1), 0),
        cells=pd.concat(predictors, ignore_index=True),
        stand=np.concatenate(stands),
    )
    return sample, pd.concat(predictions, ignore_index=True).astype(float)
