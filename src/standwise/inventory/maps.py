"""Predict every cell with a fitted model, one block at a time, so that no step holds them all."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.execution import Compute, run_all
from standwise.grid import Cells, Grid
from standwise.inventory.model import Inventory
from standwise.io.checkpoints import Arrays, as_arrays, digest
from standwise.io.workspace import IN_MEMORY, Piece, Workspace
from standwise.models.areas import Land
from standwise.models.areas.cutting import cell_shares
from standwise.models.areas.sample import WHOLE
from standwise.models.areas.sums import REACH
from standwise.notes import Note, counted, listing
from standwise.sources.source import AddedSource, CellReader, CellSource

APPLICABILITY = "applicability"
"""The name of the map of the dissimilarity index."""
INVENTORIED = "counted"
"""The name of the map that is 1 where a cell counts in the totals."""


@dataclass(frozen=True)
class MappedBlock:
    """The predictions of one block's cells, and of a margin of ``REACH`` cells around it.

    A ``Piece`` (see ``io.workspace``) holds saved arrays, named by table and column, as in
    ``"cell row"``. This one has four tables, with a row for each cell that could be predicted.
    ``map`` has every attribute, its ``_se``, ``APPLICABILITY`` and ``INVENTORIED``. ``metrics``
    has the lidar's metrics, and ``covariate`` the model's covariates, if any. ``cell`` has:

    - ``row`` and ``column``, in the block with its margin;
    - ``stand``, the position of the stand that holds most of it, or -1;
    - ``is_mixed``, true if it straddles the boundary of a stand;
    - ``cover``, as a share of the greatest on the plots;
    - ``is_own``, false in the margin and in lidar that only surrounds a plot;
    - ``is_shown``, false in the margin and outside the mask.
    """

    grid: Grid
    """The block without its margin."""
    piece: Piece
    parcels: Sequence[shapely.Geometry] = ()
    """The outlines that made up the inventory when it was mapped, within the block's margin. They
    are the neighbours of any polygon that is estimated later."""

    def cells(self) -> Cells:
        """Return the cells of the piece."""
        arrays = self.piece.arrays
        row, column = arrays["cell row"].astype(np.int64), arrays["cell column"].astype(np.int64)
        return Cells(self.grid.padded(REACH), row, column)


@dataclass(frozen=True)
class CellMaps:
    """A model's predictions for all the cells of the lidar, in SI units."""

    grid: Grid
    blocks: list[MappedBlock]
    sources: Sequence[AddedSource]
    """The sources that gave the cells their other predictors."""
    stand_ids: Sequence[str]
    """The stands that the maps were made with. Their effects hold for any polygons drawn later."""
    cell_count: int
    has_clips: bool
    """Whether some of the lidar is there only for the sake of the plots."""
    notes: list[Note]
    metrics: Sequence[str]
    """The columns of the blocks' table ``metrics``."""
    faulty_land: Mapping[str, shapely.Geometry] = field(default_factory=dict)
    """The land on which each covariate was left out for a fault, by the name of its file."""
    cut_land: shapely.Geometry | None = None
    """The land that was cut since an earlier flight, if there was one to show that."""

    def without_sources(self) -> "CellMaps":
        """Return a copy that can only be ``read``, and is far smaller to send to a worker."""
        blocks = [replace(block, parcels=()) for block in self.blocks]
        return replace(self, blocks=blocks, sources=(), faulty_land={}, cut_land=None)

    def has(self, name: str) -> bool:
        """Return whether there is a map of this name. Saved cells have no standard errors."""
        return all(f"map {name}" in block.piece.arrays for block in self.blocks[:1])

    def read(self, names: Sequence[str]) -> Iterator[tuple[Cells, pd.DataFrame]]:
        """Yield each block's cells within the mask, and their values in the named maps."""
        for block in self.blocks:
            arrays = block.piece.arrays
            is_shown = arrays["cell is_shown"]
            values = {name: arrays[f"map {name}"][is_shown] for name in names}
            yield block.cells().take(is_shown).on(self.grid), pd.DataFrame(values, copy=False)


@dataclass(frozen=True)
class _CellCounts:
    """How many of the cells of one block, or of several, were mapped or left out."""

    cells: Counter[str]
    """The cells that were ``scanned``, ``mapped``, ``incomplete`` or in ``clips`` around plots."""
    lacking: Counter[str]
    """The predictors that some cells have no value of."""
    flagged: Counter[str]
    """The cells that the model could not predict as intended, by the reason."""

    def __add__(self, other: "_CellCounts") -> "_CellCounts":
        return _CellCounts(
            self.cells + other.cells, self.lacking + other.lacking, self.flagged + other.flagged
        )


def predict_cells(
    model: Inventory,
    lidar: CellSource,
    metrics: Sequence[str],
    sources: Sequence[AddedSource],
    land: Land,
    *,
    clips: shapely.Geometry | None = None,
    workspace: Workspace = IN_MEMORY,
    compute: Compute | None = None,
) -> CellMaps:
    """Map every attribute and its standard error.

    Parameters
    ----------
    model
        The fitted model.
    lidar, metrics
        The source that decides which cells there are, and the columns to take from it.
    sources
        The sources that give the cells any further predictors.
    land
        The stands, whose ids and columns may be predictors, and the mask.
    clips
        Where there is lidar only around plots. Cells there are mapped, but are part of no area.
    workspace
        Where the blocks are kept. A folder must serve this model alone.
    compute
        Where the blocks are predicted. By default, in this process.
    """
    # The dissimilarity index is fitted on first use. Use it here, so that no worker has to fit it.
    model.dissimilarity(model.plots_[:1])
    calls = [
        (grid, read_metrics, land.within(grid.padded(REACH)))
        for grid, read_metrics in lidar.blocks(metrics, REACH)
    ]
    job = partial(_predict_block, model.without_trees(), sources, clips, workspace)
    blocks, counts = [], _CellCounts(Counter(), Counter(), Counter())
    results = run_all(job, calls, compute, "Mapping")
    for (grid, _, nearby), (piece, block_counts) in zip(calls, results, strict=True):
        counts += block_counts
        if piece is not None:
            parcels = nearby.parcels["outline"].iloc[nearby.in_all].tolist()
            blocks.append(MappedBlock(grid, piece, parcels))
    _require_mapped_cells(counts)
    cell_count, has_clips = counts.cells["mapped"], clips is not None
    stand_ids = land.areas.loc[land.areas["kind"] == "stand", "name"].tolist()
    notes = _notes(counts)
    return CellMaps(lidar.grid, blocks, sources, stand_ids, cell_count, has_clips, notes, metrics)


def _predict_block(
    model: Inventory,
    sources: Sequence[AddedSource],
    clips: shapely.Geometry | None,
    workspace: Workspace,
    grid: Grid,
    read_metrics: CellReader,
    land: Land,
) -> tuple[Piece | None, _CellCounts]:
    """Return the piece of a ``MappedBlock``, or None if no cell of the block can be predicted."""
    read_cells, metrics = read_metrics()
    cells = read_cells.on(grid.padded(REACH))
    shares = land.shares(cells)  # parcels by cells: the share of each cell in each parcel
    in_block = cells.on(grid).within_grid()  # false in the margin
    stand = land.stand_of(shares)
    X = pd.concat([metrics, *(source.at_cells(cells, stand) for source in sources)], axis=1)
    gaps = X[model.required_columns].isna()
    is_complete = ~gaps.any(axis=1).to_numpy()
    is_clipped = _is_in_clips(clips, cells)
    cell_counts = Counter(
        scanned=int(in_block.sum()),
        mapped=int((in_block & is_complete).sum()),
        incomplete=int((in_block & ~is_complete & (shares.sum(axis=0) > 0)).sum()),
        clips=int((in_block & is_complete & is_clipped).sum()),
    )
    lacking = Counter(name for name in gaps if gaps[name][in_block].any())
    if not cell_counts["mapped"]:
        return None, _CellCounts(cell_counts, lacking, Counter())

    columns = {
        "row": cells.row.astype(np.int32),
        "column": cells.column.astype(np.int32),
        "stand": stand.astype(np.int32),
        "is_mixed": (stand >= 0) & ((shares[land.in_all] >= WHOLE).sum(axis=0) == 0),
        "is_own": in_block & ~is_clipped,
        "is_shown": in_block & _is_in_mask(land, cells),
    }
    is_inventoried = columns["is_own"] & (shares[land.in_all].sum(axis=0) > 0)
    piece = _predicted_piece(
        model,
        workspace,
        grid,
        X=X[is_complete].reset_index(drop=True),
        metrics=list(metrics),
        table=pd.DataFrame(columns)[is_complete],
        is_inventoried=is_inventoried[is_complete],
        in_block=in_block[is_complete],
    )
    _, flagged = piece.load()
    return piece, _CellCounts(cell_counts, lacking, Counter(flagged))


def _predicted_piece(
    model: Inventory,
    workspace: Workspace,
    grid: Grid,
    *,
    X: pd.DataFrame,
    metrics: list[str],
    table: pd.DataFrame,
    is_inventoried: NDArray[np.bool_],
    in_block: NDArray[np.bool_],
) -> Piece:
    """Return the piece of a ``MappedBlock``, which is predicted unless the workspace has it.

    ``metrics`` names the lidar's columns of ``X``. The other keyword arguments have a row for each
    cell that can be predicted, and ``table`` becomes the piece's table ``cell``. The piece also
    counts the block's flagged cells, by the reason.
    """

    def predict() -> tuple[Arrays, dict[str, int]]:
        mean, se = model.predict(X, return_std=True)
        further = {APPLICABILITY: model.dissimilarity(X), INVENTORIED: is_inventoried}
        maps = mean.join(se.add_suffix("_se")).assign(**further).astype(np.float32)
        flagged = {
            reason: int(is_flagged[in_block].sum())
            for reason, is_flagged in model.diagnostics(X).items()
        }
        cover = model.relative_cover(X).astype(np.float32)
        covariates, cell = X[model.covariate_columns], table.assign(cover=cover)
        tables = {"map": maps, "metrics": X[metrics], "covariate": covariates, "cell": cell}
        return as_arrays(tables), flagged

    return workspace.piece(f"block-{digest(repr(grid), X, table, is_inventoried)}", predict)


def _is_in_clips(clips: shapely.Geometry | None, cells: Cells) -> NDArray[np.bool_]:
    """Return whether each cell's centre lies in lidar that only surrounds a plot."""
    if clips is None:
        return np.zeros(len(cells), bool)
    return shapely.intersects_xy(clips, *cells.grid.centres(cells.row, cells.column))


def _is_in_mask(land: Land, cells: Cells) -> NDArray[np.bool_]:
    """Return whether at least half of each cell lies in the mask."""
    if land.mask is None:
        return np.ones(len(cells), dtype=bool)
    return cell_shares(cells, np.array([land.mask])).sum(axis=0) >= 0.5 - 1e-9


def _require_mapped_cells(counts: _CellCounts) -> None:
    if not counts.cells["scanned"]:
        raise InputError(
            "No cell is scanned over at least half its area, so there is nothing to map. Add the "
            "lidar of the forest or choose a smaller 'cell'; `standwise validate` needs neither."
        )
    if not counts.cells["mapped"]:
        raise InputError(
            f"No cell can be mapped, as each lacks a value of {listing(counts.lacking)}. Give "
            "lidar and stands that have them, or fit a model with other predictors."
        )


def _notes(counts: _CellCounts) -> list[Note]:
    """Return a note on each kind of cell that was left out, or not predicted as intended."""
    facts = []
    if count := counts.cells["incomplete"]:
        facts.append(
            f"Left unmapped for want of {listing(counts.lacking)}: {counted(count, 'cell')}."
        )
    if count := counts.cells["clips"]:
        facts.append(f"Left out of the totals as clips around plots: {counted(count, 'cell')}.")
    for reason, count in counts.flagged.items():
        facts.append(f"{count:,} of {counts.cells['mapped']:,} cells {reason.rstrip('.')}.")
    return [Note(fact) for fact in facts]
