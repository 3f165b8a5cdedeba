"""Read the standard errors and 90% intervals of areas from the joint error.

A *margin* is always a margin of error. It is held as three numbers: the root mean square of the
draws about the estimate, and their 5% and 95% quantiles. An interval is widened to hold its
estimate, which those quantiles may miss if the error lies mostly to one side.

An *area* is a stand, a group of stands or the whole inventory.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from standwise.estimation.area_arrays import AreaArrays
from standwise.estimation.joint_error import JointError
from standwise.estimation.stock import Stock, StockTables, TableCells
from standwise.estimation.stock_draws import stock_draws
from standwise.estimation.true_values import root_mean_square, true_values
from standwise.execution import Compute, run_all
from standwise.inventory.model import Inventory
from standwise.io.checkpoints import Arrays, digest
from standwise.io.workspace import Piece, Workspace
from standwise.models.draws import Draws, limits_90
from standwise.models.frame import Floats, Indices

MARGIN = ("se", "low", "high")
AREAS_PER_TASK = 400
AREAS_PER_STOCK_DRAW = 8
"""The draws of so many stock tables stay in the processor's cache."""
STOCK_TABLES_PER_READ = 2000


@dataclass(frozen=True)
class MarginJob:
    """All that the tasks share, which is sent to each worker once."""

    default: Inventory
    error: JointError
    mean: pd.DataFrame
    stock: Stock | None
    list_weights: sparse.csr_array | None
    """Areas by areas: the weight of each stand's trees in each area's stock table."""
    workspace: Workspace

    def run(self, areas: Indices, compute: Compute | None) -> AreaArrays:
        """Return the margins of some areas, as the arrays that ``MARGIN`` names.

        With a stock table there are also ``stock mean``, ``stock se`` and so on.
        """
        # Stands go in the order in which they are stored, so that a task reads few pieces.
        stands = self.error.stand_arrays.index.index.to_numpy()
        tasks = [
            some[start : start + AREAS_PER_TASK]
            for some in (np.setdiff1d(areas, stands), stands)
            for start in range(0, len(some), AREAS_PER_TASK)
        ]
        calls = [(task,) for task in tasks]
        return AreaArrays.of(list(run_all(self._piece, calls, compute, "Drawing errors")), tasks)

    def _piece(self, areas: Indices) -> Piece:
        """Return the margins of one task's areas."""
        sources = [piece.name for piece in self.error.stand_arrays.pieces]
        key = digest(self.mean.loc[areas], sources)
        return self.workspace.piece(f"margins-{key}", lambda: (self._arrays(areas), None))

    def _arrays(self, areas: Indices) -> Arrays:
        mean = self.mean.loc[areas]
        values = true_values(self.default, mean, self.error.draws(areas))
        arrays = {} if self.stock is None else self._stock_arrays(self.stock, areas, values)
        margins = [margins_of(column.to_numpy(), values[name]) for name, column in mean.items()]
        return arrays | dict(zip(MARGIN, np.stack(margins, axis=-1), strict=True))

    def _stock_arrays(self, stock: Stock, areas: Indices, values: Mapping[str, Draws]) -> Arrays:
        """Return the areas' stock tables with their margins of error.

        An attribute that is a cell of the table, or a sum of cells, takes the table's draws. Its
        ``values`` are changed in place.
        """
        mean = self._stock_tables(stock, areas)
        margins = np.zeros((len(MARGIN), *mean.shape), np.float32)
        cells_by_amount = stock.cells_of(self.default.attributes)
        for start in range(0, len(areas), AREAS_PER_STOCK_DRAW):
            span = slice(start, start + AREAS_PER_STOCK_DRAW)
            some = {name: draws[span].copy() for name, draws in values.items()}
            for amount, table in stock_draws(stock, mean[span], some, self.default.seed):
                column = stock.names.index(amount.name)
                estimate = mean[span, :, :, column].transpose(1, 2, 0)
                margins[:, span, :, :, column] = margins_of(estimate, table).transpose(0, 3, 1, 2)
                for name, cells in cells_by_amount.get(amount.name, {}).items():
                    values[name][span] = _summed_cells(table, estimate, cells, some[name])
        # A part that the table does not hold must still fit within its whole.
        for whole, names in self.default.reconciliation_.partitions:
            for name in names:
                np.minimum(values[name], values[whole], out=values[name])
        named = {f"stock {name}": array for name, array in zip(MARGIN, margins, strict=True)}
        return named | {"stock mean": mean}

    def _stock_tables(self, stock: Stock, areas: Indices) -> Floats:
        """Return the estimated stock tables of some areas, summed from those of their stands."""
        assert self.list_weights is not None
        weights, stored = self.list_weights[areas], self.error.stand_arrays
        stands = np.intersect1d(weights.indices, stored.index.index)
        flat = np.zeros((len(areas), np.prod(stock.shape)))
        for start in range(0, len(stands), STOCK_TABLES_PER_READ):
            some = stands[start : start + STOCK_TABLES_PER_READ]
            flat += weights[:, some] @ stored.take("stock", some).reshape(len(some), -1)
        return flat.reshape(-1, *stock.shape)


def stock_tables(margins: AreaArrays, areas: Indices) -> StockTables:
    """Return the stock tables of some mapped areas, from what ``MarginJob.run`` returned."""
    arrays = (margins.take(f"stock {name}", areas) for name in StockTables._fields)
    return StockTables(*(array.astype(float) for array in arrays))


def _summed_cells(table: Draws, estimate: NDArray, cells: TableCells, own_draws: Draws) -> Draws:
    """Return areas by draws: the sum of some cells of a stock table.

    Only the cells that are estimated as something are summed. If there is none, the result is the
    greatest of the cells' draws. Entries without trees have no draws in the table, so the
    attribute's ``own_draws`` then serve, limited to those of its species.
    """
    chosen, is_estimated = table[cells], estimate[cells][..., None] > 0
    rows, _ = cells
    of_nothing = chosen.max(axis=0)
    of_nothing = np.where(of_nothing.any(axis=1, keepdims=True), of_nothing, own_draws)
    of_nothing = np.minimum(of_nothing, table[rows, -1].max(axis=0))
    return np.where(is_estimated.any(axis=0), (chosen * is_estimated).sum(axis=0), of_nothing)


def margins_of(estimate: NDArray, draws: Draws) -> NDArray:
    """Return the standard errors, the lower limits and the upper limits, along a new first axis."""
    se = root_mean_square(draws - estimate[..., None].astype(np.float32))[..., 0]
    low, high = limits_90(draws)
    return np.stack([se, np.minimum(low, estimate), np.maximum(high, estimate)])
