"""Work out the errors and tree lists of stands from samples of their cells, a batch at a time.

A *batch* is a set of stands that one task estimates. If there are no stands, the whole inventory
counts as one. A *block* is a rectangle of mapped cells, which offers some of them to the stands'
samples (see ``summaries``). A *piece* is the saved arrays of one task.

``areas`` is always the table ``Estimates.areas``, or some of its rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from standwise.estimation.area_arrays import AreaArrays
from standwise.estimation.extrapolation import Extrapolation
from standwise.estimation.stand_errors import StandErrors
from standwise.estimation.stand_lists import stand_list_arrays
from standwise.estimation.stock import Stock
from standwise.estimation.summaries import BlockSummary
from standwise.execution import Compute, run_all
from standwise.grid import Cells
from standwise.inventory.model import Inventory
from standwise.io.checkpoints import Arrays, as_arrays, digest, table_of
from standwise.io.workspace import Piece, Workspace
from standwise.models.areas.sample import AreaSample, drawn_weights, interior_weights, lowest_ranks
from standwise.models.frame import Floats, Indices
from standwise.models.tree_lists.ceiling import ceiling_metric
from standwise.sources.source import AddedSource

CELLS_PER_BATCH = 20_000
"""A batch's areas have about this many sampled cells, which bounds the memory of a task."""
_KEYS_PER_BLOCK = 2**32
"""More than any block has cells, so that a block and a row in it can be packed into one number."""
AVERAGED_TERRAIN = ("elevation", "slope", "northness", "eastness")
"""The terrain metrics whose means are given for each area."""


@dataclass(frozen=True)
class BatchJob:
    """All that the batches share, which is sent to each worker once."""

    errors: StandErrors
    sources: Sequence[AddedSource]
    stand_ids: Sequence[str]
    """The ids of the stands that the maps were made with."""
    stock: Stock | None
    class_width_cm: float
    workspace: Workspace

    def run(
        self,
        blocks: list[BlockSummary],
        areas: pd.DataFrame,
        mean: pd.DataFrame,
        compute: Compute | None,
    ) -> tuple[AreaArrays, pd.DataFrame]:
        """Return the arrays of all mapped stands, and a table that describes their cells.

        The arrays are those of ``StandErrors``, and any tree lists, which add up to ``mean``. The
        table has the mean of each terrain metric, and the percentages of ``Extrapolation.shares``.
        """
        batches = _plan_batches(blocks, areas)
        calls = [(touched, areas.loc[rows], mean.loc[rows]) for rows, touched in batches]
        pieces = list(run_all(self._estimate, calls, compute, "Estimating stands and totals"))
        arrays = AreaArrays.of(pieces, [rows for rows, _ in batches])
        tables = [pd.DataFrame(), *(table_of(piece.arrays, "described") for piece in pieces)]
        return arrays, pd.concat(tables).set_axis(arrays.index.index)

    def _estimate(
        self, blocks: list[BlockSummary], areas: pd.DataFrame, mean: pd.DataFrame
    ) -> Piece:
        """Return one batch's piece."""

        def estimate() -> tuple[Arrays, None]:
            model = self.errors.model
            sample, mapped = _merge_samples(blocks, self.sources, self.stand_ids, areas)
            beyond, terrain = (
                Extrapolation.of(model, sample.cells),
                sample.cells.filter(AVERAGED_TERRAIN),
            )
            described = pd.DataFrame(sample.weights @ terrain.to_numpy(), columns=terrain.columns)
            arrays = as_arrays({"described": described.assign(**beyond.shares(sample.weights))})
            arrays |= self.errors.arrays(sample, mapped, beyond)
            if model.trees is not None:
                tops = _tops(model, blocks, sample)
                lists = model.tree_lists(sample.cells, mean, sample.weights, tops)
                arrays |= stand_list_arrays(model, lists, self.stock, self.class_width_cm)
            return arrays, None

        key = digest(areas, mean, [block.piece.name for block in blocks], self.class_width_cm)
        return self.workspace.piece(f"batch-{key}", estimate)


def _plan_batches(
    blocks: list[BlockSummary], areas: pd.DataFrame
) -> list[tuple[Indices, list[BlockSummary]]]:
    """Return batches of areas that lie together, each with the blocks that it touches."""
    # A row for each block and each area in it. A block with no areas explodes to a missing value.
    pairs = pd.DataFrame({"area": [block.areas for block in blocks]}).explode("area").dropna()
    pairs = pairs.astype(np.int64).rename_axis("block").reset_index()

    # In the order of their first blocks, neighbouring areas come together.
    first_block = pairs.groupby("area")["block"].min()
    ordered_areas = first_block.sort_values(kind="stable").index
    batch_of_area = areas["sample_size"][ordered_areas].cumsum() // CELLS_PER_BATCH
    batch_of_pair = batch_of_area[pairs["area"]].to_numpy()
    return [
        (np.unique(batch["area"]), [blocks[number] for number in batch["block"].unique()])
        for _, batch in pairs.groupby(batch_of_pair)
    ]


def _tops(model: Inventory, blocks: list[BlockSummary], sample: AreaSample) -> Floats:
    """Return each area's greatest height of the lidar, or NaN if the lidar has no height.

    It is that of the area's interior cells, since those on its boundary may hold a neighbour's
    trees. Boundary cells count only where the sample has to use them too.
    """
    tops = np.full(len(sample.areas), np.nan)
    height_metric, _ = model.canopy
    if metric := ceiling_metric(height_metric, sample.cells.columns):
        used = sample.weights.tocoo()
        np.fmax.at(tops, used.row, sample.cells[metric].to_numpy(float)[used.col])
        for block in blocks:
            arrays = block.piece.arrays
            area = sample.areas.get_indexer(arrays["candidate area"])
            is_in_batch = area >= 0  # get_indexer gives -1 for the block's other areas
            np.fmax.at(tops, area[is_in_batch], arrays["candidate top"][is_in_batch])
    return tops


def _merge_samples(
    blocks: list[BlockSummary],
    sources: Sequence[AddedSource],
    stand_ids: Sequence[str],
    areas: pd.DataFrame,
) -> tuple[AreaSample, pd.DataFrame]:
    """Return the areas' samples, merged from what each block offers, and the map in those cells."""
    chosen = _choose_cells(blocks, areas)
    # A cell may be in the samples of several areas. It is known by its block and its row there.
    key_of_entry = chosen["block"] * _KEYS_PER_BLOCK + chosen["cell"]
    keys, cell_of_entry = np.unique(key_of_entry, return_inverse=True)
    entries = areas.index.get_indexer(chosen["area"]), cell_of_entry
    shares = sparse.csr_array((chosen["share"], entries), (len(areas), len(keys)))
    size = areas["cells"].to_numpy()
    weights = interior_weights(shares, size)
    inside_share = (weights * shares).sum(axis=1)  # the mean share of the cells that are in use
    is_drawn = areas["is_drawn"].to_numpy()
    if is_drawn.any():
        of_drawn, inside_drawn = (
            sparse.csr_array((values, entries), shares.shape) for values in drawn_weights(chosen)
        )
        weights = sparse.csr_array(weights * ~is_drawn[:, None] + of_drawn * is_drawn[:, None])
        weights.eliminate_zeros()
        inside_share = np.where(is_drawn, (of_drawn * inside_drawn).sum(axis=1), inside_share)

    # The cells go in the order of their places, so that not even rounding depends on the blocks.
    used = np.unique(weights.indices)
    block_of_cell, row_in_block = np.divmod(keys[used], _KEYS_PER_BLOCK)
    predictors, predictions, places = _read_cells(blocks, sources, block_of_cell, row_in_block)
    order = np.lexsort((places["east"], places["north"]))
    predictors, predictions, places = (
        table.iloc[order].reset_index(drop=True) for table in (predictors, predictions, places)
    )
    # A cell has the effect of the stand that the model knows it by. Any other mapped stand has an
    # effect of its own, under a name that cannot be mistaken for one of those.
    names = pd.Series(stand_ids, dtype=str).radd("\n").reindex(places["stand"], fill_value="")
    names = names.reset_index(drop=True)
    if "stand" in predictors:
        names = names.mask(predictors["stand"].notna(), predictors["stand"].astype(str))
    sample = AreaSample(
        areas=areas.index,
        size=size,
        weights=weights[:, used[order]].sorted_indices(),
        outside_share=np.maximum(1 - inside_share, 0),
        cells=predictors,
        stand=names.to_numpy(object),
    )
    return sample, predictions


def _choose_cells(blocks: list[BlockSummary], areas: pd.DataFrame) -> pd.DataFrame:
    """Return an *entry* for each cell in each area's sample: the lowest ranked of those offered."""
    chosen = pd.DataFrame()
    for number, block in enumerate(blocks):
        arrays = block.piece.arrays
        is_in_batch = np.isin(arrays["candidate area"], areas.index)
        offered = table_of(arrays, "candidate", is_in_batch).assign(block=number)
        chosen = lowest_ranks(pd.concat([chosen, offered]), areas["sample_size"])
    return chosen


def _read_cells(
    blocks: list[BlockSummary],
    sources: Sequence[AddedSource],
    block_of_cell: Indices,
    row_in_block: Indices,
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the predictors, mapped values and places of some cells, which are sorted by block."""
    predictors, predictions, places = [], [], []
    for number in np.unique(block_of_cell):
        block, rows = blocks[number], row_in_block[block_of_cell == number]
        arrays = block.piece.arrays
        place = table_of(arrays, "place", rows).astype(np.int64)
        cells = Cells(block.grid, place["row"].to_numpy(), place["column"].to_numpy())
        # Predictors that do not come from the lidar were not saved, and are read again.
        further = [source.at_cells(cells, place["stand"].to_numpy()) for source in sources]
        predictors.append(pd.concat([table_of(arrays, "metrics", rows), *further], axis=1))
        predictions.append(table_of(arrays, "mean", rows))
        north, east = block.grid.north - place["row"], block.grid.west + place["column"]
        places.append(place.assign(north=north, east=east))
    return (
        pd.concat(predictors, ignore_index=True),
        pd.concat(predictions, ignore_index=True).astype(float),
        pd.concat(places, ignore_index=True),
    )
