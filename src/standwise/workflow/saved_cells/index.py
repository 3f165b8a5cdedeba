"""Write and open ``cells/index.json``, whose keys are declared here as those of a model are."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from standwise import __version__
from standwise.errors import InputError
from standwise.grid import Grid
from standwise.notes import Note
from standwise.workflow.model_file import checksum_of
from standwise.workflow.model_file.estimator_keys import FITTED_ESTIMATOR, NAMES
from standwise.workflow.model_file.keys import NUMBER_TUPLE, OPEN_GROUND, RECONCILIATION
from standwise.workflow.model_file.values import (
    BOOLEAN,
    INTEGER,
    MATRIX,
    NUMBER,
    TABLE,
    TEXT,
    Converted,
    Key,
    Record,
    by_name,
    list_of,
    optional,
)

FORMAT = "standwise-cells"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class CellIndex:
    """All that is saved about a run's cells, apart from their values. ``INDEX`` explains each."""

    model_file: str
    model_checksum: str
    grid: Grid
    blocks: pd.DataFrame
    metrics: Sequence[str]
    metric_rasters: Sequence[str]
    stand_ids: Sequence[str]
    stand_places: NDArray
    id_columns: Sequence[str]
    stand_columns: pd.DataFrame
    mask: shapely.Geometry | None
    faulty_land: dict[str, shapely.Geometry]
    has_measured_terrain: bool
    lidar_credit: str
    notes: list[Note]
    error_model: Mapping[str, Any]
    cut_land: shapely.Geometry | None = None


def _fitted_key(name: str, field: str, value_type: Any, meaning: str) -> Key:
    return Key(name, field, value_type, meaning, get=lambda fitted: fitted[field])


POLYGONS = Converted(
    "polygons", lambda shape: shapely.to_wkb(shape, hex=True, byte_order=1), shapely.from_wkb
)
GRID = Record(
    "Grid",
    "The cells of the maps.",
    Grid,
    [
        Key("crs", "crs", optional(TEXT), "Their coordinate system."),
        Key("crs_unit_m", "unit_m", NUMBER, "The length of its unit."),
        Key("cell_size_m", "cell_m", NUMBER, "The side of a cell."),
        Key("origin", "origin", NUMBER_TUPLE, "The X and Y from which cells are counted."),
        Key("west", "west", INTEGER, "The west edge, in cells from there."),
        Key("north", "north", INTEGER, "The north edge, likewise."),
        Key("rows", "rows", INTEGER, "The number of cells from north to south."),
        Key("columns", "columns", INTEGER, "The number from west to east."),
    ],
)
NOTE = Record(
    "Note",
    "A remark of the run that holds for any part of its land.",
    Note,
    [
        Key("fact", "fact", TEXT, "What the report says."),
        Key("advice", "advice", TEXT, "What the analyst is told besides."),
        Key("caution", "is_caution", BOOLEAN, "Whether it stands above the figures."),
    ],
)
ERROR_MODEL = Record(
    "Model of the errors",
    "The default model, as it was fitted to the plots of `model.json` for the errors of areas.",
    dict,
    [
        _fitted_key("training_plot_ids", "training_ids_", NAMES, "The plots that it was given."),
        _fitted_key("estimator", "estimator_", FITTED_ESTIMATOR, "What it learned from them."),
        _fitted_key("open_ground", "open_ground_", OPEN_GROUND, "Its rule for low canopies."),
        _fitted_key("reconciliation", "reconciliation_", RECONCILIATION, "Its rules of agreement."),
    ],
)
INDEX = Record(
    "Index of the cells",
    "The key `cells` of `cells/index.json`.",
    CellIndex,
    [
        Key("model_file", "model_file", TEXT, "The model that made the maps, within the results."),
        Key("model_sha256", "model_checksum", TEXT, "The checksum of that file."),
        Key("grid", "grid", GRID, "That of the maps."),
        Key(
            "blocks",
            "blocks",
            TABLE,
            "Each block's first `row` and `column` in the grid, its numbers of `rows` and "
            "`columns`, the `seed` of its cells' checksums, and the `stands_sha256` of its stands.",
        ),
        Key("metrics", "metrics", NAMES, "The lidar metrics of each cell."),
        Key("metric_rasters", "metric_rasters", NAMES, "The results that hold some of those."),
        Key("stand_ids", "stand_ids", NAMES, "The stands that the maps were made with."),
        Key(
            "stand_places",
            "stand_places",
            MATRIX,
            "The X and Y of each one's centroid, and the root of its area, in metres.",
        ),
        Key("id_columns", "id_columns", NAMES, "The columns that named them in their file."),
        Key("stand_columns", "stand_columns", TABLE, "What the cells take from each of them."),
        Key("mask", "mask", optional(POLYGONS), "The land that counts; null is all."),
        Key("faulty_land", "faulty_land", by_name(POLYGONS), "Where a covariate is left out."),
        Key("cut_land", "cut_land", optional(POLYGONS), "What was cut since an earlier flight."),
        Key("measured_terrain", "has_measured_terrain", BOOLEAN, "Whether FVS is given terrain."),
        Key("lidar", "lidar_credit", TEXT, "What the report says of the lidar."),
        Key("notes", "notes", list_of(NOTE), "Those that every estimate repeats."),
        Key("errors", "error_model", ERROR_MODEL, "Gives the margins of any areas."),
    ],
)


def places_of(polygons: NDArray, grid: Grid) -> NDArray:
    """Return a row of ``stand_places`` for each polygon, by which a stand is known again."""
    centroids = shapely.get_coordinates(shapely.centroid(polygons))
    return (np.column_stack([centroids, np.sqrt(shapely.area(polygons))]) * grid.unit_m).round(2)


def save_index(path: Path, index: CellIndex) -> None:
    """Write the index as JSON, with a checksum."""
    stored = INDEX.write(index)
    file = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "sha256": checksum_of(stored),
        "cells": stored,
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(file, allow_nan=False), encoding="utf-8")


def read_index(path: Path) -> CellIndex:
    """Open an index. A file that is not as it was written raises a ``ValueError``."""
    file = json.loads(path.read_bytes())
    if not isinstance(file, dict) or file.get("format") != FORMAT:
        raise ValueError("it is no index of cells")
    if file.get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"{path} was written by Standwise {file.get('written_by')}, in a format that "
            f"{__version__} does not know. Upgrade Standwise."
        )
    if file.get("sha256") != checksum_of(file.get("cells")):
        raise ValueError("its checksum is wrong")
    index: CellIndex = INDEX.read(file["cells"])
    return index
