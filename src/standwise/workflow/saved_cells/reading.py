"""Open the results of a run, and read the cells under some land as ``CellMaps``.

Nothing here writes to the results.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame
from scipy.spatial import KDTree

from standwise.errors import InputError
from standwise.estimation.stand_errors import StandErrors
from standwise.execution import Compute, run_all
from standwise.inventory.maps import INVENTORIED, CellMaps, MappedBlock
from standwise.io.checkpoints import Arrays, as_arrays, table_of
from standwise.io.manifests import RUN_RECORD, checksum
from standwise.io.workspace import Piece, Workspace
from standwise.models.areas import Land
from standwise.models.areas.sums import REACH
from standwise.sources.columns import Columns
from standwise.workflow.model import SavedModel
from standwise.workflow.model_file import load_checked_model
from standwise.workflow.saved_cells import BLOCK_FILE, INDEX_FILE, STANDS_FILE
from standwise.workflow.saved_cells.blocks import BlockFile
from standwise.workflow.saved_cells.index import CellIndex, places_of, read_index

SAME_STAND_M = 0.1
"""A polygon is a stand if its place and size are this near, as they stay in any format and CRS."""
_CURE = "Copy the results again, whole and unchanged, or repeat the run."


@dataclass(frozen=True)
class SavedResults:
    """The results of ``run`` or ``apply``, of which only the index and the model are read."""

    folder: Path
    index: CellIndex
    model: SavedModel
    errors: StandErrors

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Open a folder of results, or raise an error that says why it cannot serve."""
        if not (folder / INDEX_FILE).is_file():
            raise InputError(_why_no_cells(folder))
        with _reading([folder / INDEX_FILE]):
            index = read_index(folder / INDEX_FILE)
        model_file = folder / index.model_file
        with _reading([model_file]):
            if checksum(model_file) != index.model_checksum:
                raise ValueError("it is not the model that made the maps")
        model = load_checked_model(model_file)
        return cls(folder, index, model, StandErrors.restored(model.inventory, index.error_model))

    def land_of(self, areas: GeoDataFrame) -> Land:
        """Return the land of some polygons, of which those that are no stand count as drawn."""
        index = self.index
        places = places_of(areas.geometry.to_numpy(), index.grid)
        distances_m, _ = KDTree(index.stand_places).query(places)
        drawn = frozenset(np.flatnonzero(distances_m > SAME_STAND_M).tolist())
        return replace(Land.of(areas, index.mask, index.grid), drawn=drawn)

    def maps_under(self, land: Land, workspace: Workspace, compute: Compute | None) -> CellMaps:
        """Return the maps of the cells under some land, and of as many around it as it needs."""
        index, model = self.index, self.model
        calls, parcels = [], []
        for number in self._blocks_near(land):
            file = block_file(self.folder, index, number)
            outlines = land.within(file.grid).parcels["outline"].to_numpy()
            if not shapely.is_empty(outlines).all():
                calls.append((file, shapely.total_bounds(outlines)))
                parcels.append(self._parcels_in(number))
        pieces = run_all(partial(_read_block, workspace), calls, compute, "Reading the cells")
        blocks, cell_count = [], 0
        for (file, _), piece, mapped in zip(calls, pieces, parcels, strict=True):
            if own_count := int(piece.arrays["cell is_own"].sum()):
                blocks.append(MappedBlock(file.grid.padded(-REACH), piece, mapped))
                cell_count += own_count
        columns = Columns(model.crs, model.unit_m, pd.DataFrame(), index.stand_columns)
        return CellMaps(
            index.grid,
            blocks,
            sources=[columns],
            stand_ids=index.stand_ids,
            cell_count=cell_count,
            has_clips=False,
            notes=[],
            metrics=[*index.metrics, *model.inventory.covariate_columns],
            faulty_land=index.faulty_land,
            cut_land=index.cut_land,
        )

    def _parcels_in(self, position: int) -> list[shapely.Geometry]:
        """Read the outlines that the run had in the block with this position in the index."""
        path = self.folder / STANDS_FILE.format(position + 1)
        with _reading([path]):
            if checksum(path) != self.index.blocks["stands_sha256"].iloc[position]:
                raise ValueError("its checksum is wrong")
        return list(shapely.from_wkb(path.read_bytes()).geoms)

    def _blocks_near(self, land: Land) -> list[int]:
        """Return the positions in the index of the blocks that some land touches."""
        grid, blocks = self.index.grid, self.index.blocks
        # The centre of the row and column before a cell's, by a half, is its north-west corner.
        top, left = blocks["row"] - 0.5, blocks["column"] - 0.5
        west, north = grid.centres(top, left)
        east, south = grid.centres(top + blocks["rows"], left + blocks["columns"])
        boxes = shapely.STRtree(shapely.box(west, south, east, north))
        _, touched = boxes.query(land.parcels["outline"].to_numpy(), predicate="intersects")
        return np.unique(touched).tolist()


def block_file(folder: Path, index: CellIndex, position: int) -> BlockFile:
    """Return the file of the block that has this position in the index of some results."""
    block = index.blocks.iloc[position].to_dict()
    grid = index.grid.window(block["row"], block["column"], block["rows"], block["columns"])
    return BlockFile(
        path=folder / BLOCK_FILE.format(position + 1),
        grid=grid.padded(REACH),
        seed=block["seed"],
        metrics=index.metrics,
        metric_rasters=[folder / name for name in index.metric_rasters],
    )


def _read_block(workspace: Workspace, file: BlockFile, bounds: np.ndarray) -> Piece:
    """Return the piece of a ``MappedBlock`` that has only the cells within reach of some bounds."""

    def read() -> tuple[Arrays, None]:
        west, south, east, north = bounds
        (top, bottom), (left, right) = file.grid.locate([west, east], [north, south])
        margin = REACH + 1  # A point on a cell's edge may be taken to lie in either cell.
        with _reading([file.path, *file.metric_rasters]):
            arrays = file.read((top - margin, bottom + margin), (left - margin, right + margin))
        # No raster is at hand to read the covariates from, so they count among the metrics.
        covariates = as_arrays({"metrics": table_of(arrays, "covariate")})
        return arrays | covariates | {f"map {INVENTORIED}": arrays["cell is_own"]}, None

    return workspace.piece(file.path.stem, read)


@contextmanager
def _reading(paths: Sequence[Path]) -> Iterator[None]:
    """Turn a failure to read these files of the results into a message that names them."""
    if missing := [str(path) for path in paths if not path.is_file()]:
        raise InputError(f"The results lack {' and '.join(missing)}. {_CURE}")
    try:
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    except (OSError, ValueError, TypeError) as error:
        names = " or ".join(map(str, paths))
        raise InputError(
            f"{names} has been changed or damaged since the run, or is from another. {_CURE}"
        ) from error


def _why_no_cells(folder: Path) -> str:
    """Return the message for a path that has no index of cells."""
    wanted = "Give the folder that `standwise run` or `standwise apply` wrote its results to"
    if not folder.is_dir():
        return f"{folder} {'is not a folder' if folder.exists() else 'does not exist'}. {wanted}."
    if within := sorted(folder.glob(f"*/{INDEX_FILE}")):
        return f"{folder} holds no results itself. {wanted}, such as {within[0].parents[1]}."
    try:
        record = json.loads((folder / RUN_RECORD).read_bytes())
        written = set(record.get("outputs", ()))
    except (OSError, ValueError, AttributeError, TypeError):
        written = set()
    if INDEX_FILE in written or (folder / INDEX_FILE).parent.is_dir():
        return f"The results lack {folder / INDEX_FILE}. {_CURE}"
    if (folder / "maps").is_dir():
        return (
            f"{folder} has no folder 'cells', which estimate needs. Standwise 0.2.0 and earlier "
            "did not write it: repeat the run with this version. To keep its maps exactly as they "
            "are, give its model.json and the lidar to `standwise apply` instead."
        )
    return f"{folder} holds no maps of an inventory. {wanted}, from a project that has [lidar]."
