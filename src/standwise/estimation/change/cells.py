"""Map the change in each cell, and sum what each parcel and each disturbance lost.

A cell's earlier stock is divided among its *squares* of a few metres, by the weights of their tree
tops (``sources.change.blocks``). A square then counts in the parcel where it lies, so neither a cut
nor a young stand's growth reaches over a boundary through a shared cell.

A *parcel* is a stand, or what its overlaps leave of it (``models.areas.land``). A *patch* is the
part of one disturbance in one block. An *amount* is a per-hectare attribute.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from standwise.execution import Compute, run_all
from standwise.grid import Cells
from standwise.inventory.maps import INVENTORIED, CellMaps, MappedBlock
from standwise.io.checkpoints import Arrays, as_arrays, digest, table_of
from standwise.io.workspace import Piece, Workspace
from standwise.lidar.change.disturbances import PARTIAL, UNDISTURBED
from standwise.models.areas import Land
from standwise.models.areas.sums import REACH
from standwise.models.change import CANOPY, FALLEN, SHIFT, ChangeModel, SeenChange, reference_of
from standwise.models.frame import Floats
from standwise.sources.change.blocks import CANOPIES, points_within, unit_sums
from standwise.sources.change.source import FlightComparison


@dataclass(frozen=True)
class Losses:
    """What each parcel held and lost between the flights, summed over its squares.

    A stock is summed as its amount times the number of cells that it covers.
    """

    stock: pd.DataFrame
    """Parcels by amounts: the earlier stock of all tops."""
    removed: pd.DataFrame
    """The stock of the tops that are gone. Its index is ``disturbance``, ``kind`` and
    ``parcel``, and its columns are the amounts."""
    removed_variance: pd.DataFrame
    """The variance by which each of those sums may differ from the rest of its parcel. The cells of
    one cut are alike, and are taken to err together."""
    opened: pd.DataFrame
    """Parcels by amounts: the stock that would seem lost because one flight sees deeper."""
    bulk: pd.DataFrame
    """Each parcel's ``earlier_bulk`` and ``uncut_bulk``, weighted by the stock that they bear."""
    scan_variance: Floats
    """The variance of a cell's seen growth for each unit of its stock, by amount."""

    def share(self, kind: int) -> pd.DataFrame:
        """Return parcels by amounts: the share of the stock that went in one kind of cut."""
        of_kind = self.removed[self.removed.index.get_level_values("kind") == kind]
        removed = of_kind.groupby("parcel").sum().reindex(self.stock.index)
        return (removed / self.stock.where(self.stock > 0)).fillna(0).clip(0, 1)


class _BlockChange(NamedTuple):
    """The piece of one block's maps, and its part of the ``Losses``."""

    piece: Piece
    sums: pd.DataFrame
    """The table of ``_sum_squares``, indexed by ``patch``, ``kind`` and ``parcel``."""
    scatter: Floats
    """The two sums whose ratio is ``Losses.scan_variance``."""


def change_map(amount: str) -> str:
    """Return the name of the map of an amount's change."""
    return f"change_{amount}"


def map_change(
    model: ChangeModel,
    amounts: Sequence[str],
    comparison: FlightComparison,
    patches: pd.Series,
    stocks: Mapping[str, CellMaps],
    land: Land,
    workspace: Workspace,
    compute: Compute | None,
) -> tuple[CellMaps, Losses]:
    """Return the maps of change and the losses, from the maps of the stock under each canopy.

    ``patches`` lists those of each disturbance, as ``outline_disturbances`` does.
    """
    earlier, later, uncut = (stocks[canopy].without_sources() for canopy in CANOPIES)
    calls = [
        (block, *others, comparison.pieces[block.grid], land.within(block.grid).parcels["outline"])
        for block, *others in zip(earlier.blocks, later.blocks, uncut.blocks, strict=True)
    ]
    work = partial(_block_change, model, list(amounts), workspace)
    results = list(run_all(work, calls, compute, "Mapping the change"))
    blocks = [
        replace(block, piece=result.piece)
        for block, result in zip(earlier.blocks, results, strict=True)
    ]
    numbers = {block: number for number, block in enumerate(comparison.pieces)}
    by_block = {numbers[block.grid]: part.sums for block, part in zip(blocks, results, strict=True)}
    sums = pd.concat(by_block, names=["block"])
    sets = sums.index.to_frame(index=False)
    disturbance_of = {patch: row for row, of_row in patches.items() for patch in of_row}
    sets["disturbance"] = [
        disturbance_of.get(patch, -1) for patch in zip(sets["block"], sets["patch"], strict=True)
    ]
    keys = [sets[name] for name in ("disturbance", "kind", "parcel")]
    removed = sums.reset_index(drop=True).groupby(keys).sum()
    removed = removed[removed.index.get_level_values("kind") != UNDISTURBED]
    of_parcels = sums.groupby("parcel").sum().reindex(land.parcels.index, fill_value=0)
    of_own_parcel = of_parcels["stock"].loc[removed.index.get_level_values("parcel")]
    uncut_share = 1 - removed["stock"] / of_own_parcel.where(of_own_parcel > 0).to_numpy()
    squares, of_stock = np.sum([result.scatter for result in results], axis=0)
    losses = Losses(
        stock=of_parcels["stock"],
        removed=_lost_by_tops_and_maps(removed, model),
        removed_variance=removed["lost_se"] ** 2 * uncut_share.fillna(0).clip(0),
        opened=of_parcels["opened"],
        bulk=of_parcels["bulk"],
        scan_variance=squares / np.where(of_stock > 0, of_stock, np.inf),
    )
    return replace(earlier, blocks=blocks, notes=[]), losses


def _lost_by_tops_and_maps(removed: pd.DataFrame, model: ChangeModel) -> pd.DataFrame:
    """Return the stock that each cut lost in each parcel, by its tops and by the two maps.

    The tops overstate a thinning from above and understate one from below, and the difference of
    the maps does the opposite. But that understates all thinnings together. So the tops give the
    sum of the partial cuts, and both have an equal say in how it is divided among them.
    """
    is_partial = removed.index.get_level_values("kind") == PARTIAL
    lost, stock, excess = (removed.loc[is_partial, name] for name in ("lost", "stock", "excess"))
    excess = excess - stock * (excess.sum() / stock.sum()).fillna(0)
    by_both = (lost + excess / 2 / model.coefficients[:, FALLEN].clip(1)).clip(0, stock)
    return pd.concat([by_both, removed.loc[~is_partial, "lost"]]).loc[removed.index]


def _block_change(
    model: ChangeModel,
    amounts: list[str],
    workspace: Workspace,
    earlier: MappedBlock,
    later: MappedBlock,
    uncut: MappedBlock,
    compared: Piece,
    parcels: pd.Series,
) -> _BlockChange:
    """Return one block's maps and sums. ``parcels`` has the outlines of those that touch it."""
    cells, before = earlier.cells(), earlier.piece.arrays

    def mapped(block: MappedBlock, ending: str = "") -> pd.DataFrame:
        arrays = block.piece.arrays
        return pd.DataFrame({name: arrays[f"map {name}{ending}"] for name in amounts}, dtype=float)

    squares = _squares_in_cells(compared.arrays, earlier)
    of_cells = unit_sums(squares, squares["cell"].to_numpy(), len(cells))
    seen = SeenChange.of(mapped(earlier), mapped(uncut), of_cells)
    change = np.subtract(*model.growth_and_removal(seen))
    excess = change - (mapped(later).to_numpy() - seen.earlier)

    def draw() -> tuple[Arrays, None]:
        maps = pd.DataFrame(change, columns=list(map(change_map, amounts)))
        maps = maps.assign(**{INVENTORIED: before[f"map {INVENTORIED}"]}).astype(np.float32)
        return as_arrays({"map": maps, "cell": table_of(before, "cell")}), None

    key = digest(earlier.piece.name, uncut.piece.name, compared.name, model.coefficients)
    is_calm = before["cell is_own"] & ~of_cells[["in_partial", "clearcut"]].any(axis=1).to_numpy()
    seen_growth = seen.terms[is_calm][..., [CANOPY, SHIFT]].sum(axis=-1)
    return _BlockChange(
        workspace.piece(f"change-{key}", draw),
        _sum_squares(squares, parcels, of_cells, seen, mapped(earlier, "_se").to_numpy(), excess),
        _scatter(cells.take(is_calm), seen_growth, seen.earlier[is_calm]),
    )


def _squares_in_cells(compared: Arrays, block: MappedBlock) -> pd.DataFrame:
    """Return a block's squares, with ``cell`` as a position among the cells of its maps."""
    squares, cells = table_of(compared, "square"), block.cells()
    row, column = np.divmod(compared["cells"][squares["cell"]], block.grid.columns)
    width = cells.grid.columns
    mapped = pd.Index(cells.row * width + cells.column)
    squares["cell"] = mapped.get_indexer((row + REACH) * width + column + REACH)
    return squares[squares["cell"] >= 0]


def _sum_squares(
    squares: pd.DataFrame,
    parcels: pd.Series,
    of_cells: pd.DataFrame,
    seen: SeenChange,
    se: Floats,
    excess: Floats,
) -> pd.DataFrame:
    """Return the sums of each set of squares that have one patch, kind and parcel.

    The columns are the two under ``bulk``, and for each amount the ``stock``, what was ``opened``
    and ``lost``, the ``lost_se``, and the ``excess`` of the change over the difference of the maps.
    ``of_cells`` has the ``unit_sums`` of the cells, and ``se`` the error of their earlier stock.
    """
    x, y = squares["x"].to_numpy(), squares["y"].to_numpy()
    parcel, square = points_within(parcels.to_numpy(), x, y)
    squares = squares.iloc[square].assign(parcel=parcels.index[parcel])
    squares["opened_weight"] *= squares["kind"] == UNDISTURBED  # A cut opens the crowns too.
    sets = squares.groupby(["patch", "kind", "parcel"])
    index, entries = sets.size().index, (sets.ngroup().to_numpy(), squares["cell"].to_numpy())

    def shares(name: str, of_cell: pd.Series) -> sparse.csr_array:
        """Return sets by cells: the set's sum of one column, over a sum of the whole cell."""
        sums = sparse.csr_array((squares[name].to_numpy(float), entries), (len(index), len(se)))
        return sparse.csr_array(sums / of_cell.where(of_cell > 0, np.inf).to_numpy())

    whole, lost = (shares(name, of_cells["weight"]) for name in ("weight", "lost_weight"))
    tables = {
        "stock": whole @ seen.earlier,
        "excess": whole @ excess,
        "opened": shares("opened_weight", of_cells["weight"]) @ seen.earlier,
        "lost": lost @ seen.earlier,
        "lost_se": lost @ se,
    }
    column = seen.amounts.index(reference_of(seen.amounts) or seen.amounts[0])
    borne = (seen.uncleared + seen.uncut)[:, column]
    names = ["earlier_bulk", "uncut_bulk"]
    bulk = {name: shares(name, of_cells[names].sum(axis=1)) @ borne for name in names}
    sums = {name: pd.DataFrame(table, index, seen.amounts) for name, table in tables.items()}
    return pd.concat(sums | {"bulk": pd.DataFrame(bulk, index)}, axis=1)


def _scatter(cells: Cells, growth: Floats, stock: Floats) -> Floats:
    """Return by amount the semivariance of growth and the stock, summed over cells side by side.

    Two scans of one forest differ by chance, and independently in each cell. True growth is much
    the same in the next cell. So the semivariance of neighbours is that of the scans.
    """
    west = np.flatnonzero((np.diff(cells.row) == 0) & (np.diff(cells.column) == 1))
    squares = (growth[west] - growth[west + 1]) ** 2 / 2
    return np.array([squares.sum(axis=0), np.abs(stock[west]).sum(axis=0)])
