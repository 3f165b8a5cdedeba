"""Write the folder ``cells``, which ``workflow.saved_cells`` describes."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from standwise.estimation.estimates import Estimates
from standwise.inventory.maps import APPLICABILITY, CellMaps, MappedBlock
from standwise.io.checkpoints import digest
from standwise.io.manifests import checksum
from standwise.notes import Note, listing
from standwise.report.content import Content
from standwise.sources.columns import Columns
from standwise.sources.source import Lidar
from standwise.workflow.inputs.reading import Boundaries
from standwise.workflow.model import OTHER_LIDAR, SavedModel
from standwise.workflow.model_file import save_model
from standwise.workflow.publish.fvs import has_measured_terrain
from standwise.workflow.saved_cells import COPIED_MODEL_FILE, INDEX_FILE, STANDS_FILE
from standwise.workflow.saved_cells.blocks import BlockFile
from standwise.workflow.saved_cells.index import CellIndex, places_of, save_index
from standwise.workflow.saved_cells.reading import block_file

METRIC_RASTERS = ("metrics.tif", "layers.tif")
CELL_COLUMNS = ("row", "column", "stand", "is_mixed", "cover", "is_own", "is_shown")


def cell_writers(
    folder: Path,
    model: SavedModel,
    lidar: Lidar,
    boundaries: Boundaries,
    maps: CellMaps,
    estimates: Estimates,
    notes: list[Note],
) -> list[Callable[[], None]]:
    """Write the index of the cells, and return a writer for each block.

    The lidar's own rasters, and any model that is among the results, must be in the folder already.
    """
    (folder / INDEX_FILE).parent.mkdir()
    model_file = "model.json"
    if not (folder / model_file).is_file():
        model_file = COPIED_MODEL_FILE
        save_model(model, folder / model_file)
    model_checksum = checksum(folder / model_file)
    (columns,) = (source for source in maps.sources if isinstance(source, Columns))
    outlines = (
        np.empty(0, object) if boundaries.stands is None else boundaries.stands.geometry.to_numpy()
    )
    index = CellIndex(
        model_file=model_file,
        model_checksum=model_checksum,
        grid=maps.grid,
        blocks=_block_table(maps, model_checksum).assign(stands_sha256=_write_stands(folder, maps)),
        metrics=maps.metrics,
        metric_rasters=[name for name in METRIC_RASTERS if (folder / name).is_file()],
        stand_ids=maps.stand_ids,
        stand_places=places_of(outlines, maps.grid),
        id_columns=boundaries.id_columns,
        stand_columns=columns.of_stands.reset_index(drop=True),
        mask=boundaries.mask,
        faulty_land=dict(maps.faulty_land),
        cut_land=maps.cut_land,
        has_measured_terrain=has_measured_terrain(model, lidar),
        lidar_credit=lidar.info.description.credit,
        notes=notes,
        error_model=vars(estimates.summing.default),
    )
    save_index(folder / INDEX_FILE, index)
    map_names = [*(attribute.name for attribute in model.inventory.attributes), APPLICABILITY]
    return [
        partial(_write_block, block_file(folder, index, position), block, map_names)
        for position, block in enumerate(maps.blocks)
    ]


def lasting_notes(input_notes: Sequence[Note], content: Content) -> list[Note]:
    """Return the notes of a run that hold for any part of its land, for ``estimate`` to repeat."""
    notes = [note for note in input_notes if note.is_caution or note == OTHER_LIDAR]
    if disputed := [
        measure.label
        for name, measure in content.attributes.items()
        if name in content.diagnostics.design_disagreements
    ]:
        fact = (
            "Over the whole inventory, the random sample of plots differs from the maps by more "
            f"than chance, so these figures are in doubt: {listing(disputed)}."
        )
        notes.append(Note(fact, is_caution=True))
    return notes


def _block_table(maps: CellMaps, model_checksum: str) -> pd.DataFrame:
    """Return the index's table of blocks. A seed depends on all that the block was made from."""
    return pd.DataFrame(
        {
            "row": maps.grid.north - block.grid.north,
            "column": block.grid.west - maps.grid.west,
            "rows": block.grid.rows,
            "columns": block.grid.columns,
            "seed": int(digest(model_checksum, block.piece.name)[:8], 16),
        }
        for block in maps.blocks
    )


def _write_stands(folder: Path, maps: CellMaps) -> list[str]:
    """Write the outlines in each block, and return the files' checksums."""
    checksums = []
    for number, block in enumerate(maps.blocks, 1):
        path = folder / STANDS_FILE.format(number)
        path.write_bytes(shapely.to_wkb(shapely.GeometryCollection(block.parcels), byte_order=1))
        checksums.append(checksum(path))
    return checksums


def _write_block(file: BlockFile, block: MappedBlock, map_names: Sequence[str]) -> None:
    """Write a block's cells with their maps and covariates, and their metrics from the lidar."""
    arrays = block.piece.arrays
    names = [f"cell {name}" for name in CELL_COLUMNS] + [f"map {name}" for name in map_names]
    names += [name for name in arrays if name.startswith("covariate ")]
    names += [f"metrics {name}" for name in file.metrics]
    file.write({name: arrays[name] for name in names})
