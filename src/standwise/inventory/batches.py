"""The errors and tree lists of areas, a batch at a time, from the samples of their cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from standwise.execution import Compute, run_all
from standwise.grid import Cells, Grid
from standwise.inventory.blocks import Mapped
from standwise.inventory.drawn import drawn_arrays
from standwise.inventory.errors import AreaErrors
from standwise.inventory.model import Inventory
from standwise.inventory.stock import Stock
from standwise.io.arrays import load_arrays
from standwise.io.checkpoints import as_arrays, digest, is_intact, save_checkpoint, table_of
from standwise.models.areas.sample import AreaSample, first_draws, interior_weights
from standwise.models.areas.sums import REACH
from standwise.models.frame import Indices
from standwise.sources.source import Source

TREES_AT_ONCE = 2_000_000
"""The most records that a batch of stands could draw before they are merged."""
MOST_LENT = 25_000
"""About the trees of a district, to which a list in a large survey keeps."""
CELLS_AT_ONCE = 20_000
AVERAGED_TERRAIN = ("elevation", "slope", "northness", "eastness")
TABLES = ("se", "distance", "beyond", "terrain")
"""Those of ``AreaErrors``, and the areas' mean terrain."""


@dataclass(frozen=True)
class BatchJob:
    errors: AreaErrors
    others: Sequence[Source]
    stock: Stock | None
    class_width_cm: float

    def run(
        self, mapped: Mapped, areas: pd.DataFrame, mean: pd.DataFrame, compute: Compute
    ) -> tuple[dict[str, pd.DataFrame], list[Path]]:
        """The ``TABLES`` of the mapped areas, and the files that hold their tree lists."""
        model, calls, list_files = self.errors.model, [], []
        for rows, blocks in _batches(model, mapped, areas):
            some = areas.loc[rows], mean.loc[rows]
            key = digest(*some, [path.name for _, path in blocks], self.class_width_cm)
            calls.append((blocks, *some, path := mapped.folder / f"batch-{key}"))
            if model.trees is not None and some[0]["listed"].any():
                list_files.append(path)
        found = list(run_all(self._estimate, calls, compute, "Estimating stands and totals"))
        tables = {name: pd.concat([pd.DataFrame(), *(it[name] for it in found)]) for name in TABLES}
        return tables, list_files

    def _estimate(
        self, blocks: list[tuple[Grid, Path]], areas: pd.DataFrame, mean: pd.DataFrame, path: Path
    ) -> dict[str, pd.DataFrame]:
        if not is_intact(path):
            model, (sample, mapped) = self.errors.model, _sample(blocks, self.others, areas)
            ground, listed, arrays = (
                sample.cells.filter(AVERAGED_TERRAIN),
                areas["listed"].to_numpy(),
                {},
            )
            terrain = pd.DataFrame(sample.weights @ ground.to_numpy(), areas.index, ground.columns)
            if model.trees is not None and listed.any():
                used = np.unique(sample.weights[listed].indices)
                cells, weights = sample.cells.iloc[used], sample.weights[listed][:, used]
                raked = model.tree_lists(cells, mean[listed], weights, self.class_width_cm)
                arrays = drawn_arrays(model, raked, self.stock, self.class_width_cm)
            tables = self.errors.of_areas(sample, mapped) | {"terrain": terrain}
            save_checkpoint(path, arrays | as_arrays(tables))
        arrays, rows = load_arrays(path)[0], range(len(areas))
        return {it: table_of(arrays, it).reindex(rows).set_axis(areas.index) for it in TABLES}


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
