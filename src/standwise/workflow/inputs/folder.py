"""What the files in a folder appear to be."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import laspy
import numpy as np
import shapely

from standwise.errors import InputError
from standwise.io.las.header import FileHeader, read_header
from standwise.io.sheets.columns import PLOTS, TREES, SheetLayout, key
from standwise.io.sheets.headers import find_header
from standwise.io.sheets.records import read_sheet
from standwise.io.sheets.sheet import Sheet, SheetFile
from standwise.io.sheets.stands import STANDS
from standwise.io.sheets.tables import MAPS, TEXTS, WORKBOOKS, read_tables
from standwise.io.staging import WORK_FOLDER
from standwise.notes import Findings

MAX_DEPTH = 3
MAX_TABLE_FILES = 40

_ANY_SHEET = SheetLayout("sheets", {}, required=(), max_rows=TREES.max_rows)
_NAMED = {
    "plots": ("plot", "placette", "parcela", "probe", "koeala"),
    "trees": ("tree", "arbre", "tige", "arbol", "arvore", "baum"),
    "stands": ("stand", "peuplement", "bestand", "rodal", "talh", "compartment"),
    "mask": ("mask", "masque"),
}


@dataclass(frozen=True)
class LidarFolder:
    path: Path
    headers: list[FileHeader]
    """Of the files that can be read."""
    heights: str

    @property
    def footprint(self) -> shapely.Geometry:
        return shapely.union_all([shapely.box(*header.bounds) for header in self.headers])


def input_files(folder: Path) -> list[Path]:
    """The files a few levels down, less hidden ones, lock files and earlier results."""
    files: list[Path] = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        place = Path(parent)
        is_output = place != folder and WORK_FOLDER in folders
        is_deep = len(place.relative_to(folder).parts) >= MAX_DEPTH
        folders[:] = [] if is_output or is_deep else [own for own in folders if own[0] not in "._"]
        files += [] if is_output else [place / name for name in names if name[0] not in ".~"]
    return sorted(files, key=lambda path: (len(path.parts), path))


def lidar_folders(files: Iterable[Path]) -> list[LidarFolder]:
    """The folders with LAS or LAZ files, and whether their Z is elevation or height."""
    found: dict[Path, list[FileHeader]] = defaultdict(list)
    for path in files:
        if path.suffix.lower() in (".las", ".laz"):
            headers = found[path.parent]
            # `check` names a damaged file.
            with suppress(InputError):
                headers += [header for header in [read_header(path)] if header.count]
    return [LidarFolder(path, headers, _heights(headers)) for path, headers in found.items()]


def _heights(headers: list[FileHeader]) -> str:
    """``above-ground`` only on evidence, because normalising heights again does no harm."""
    if not headers or np.median([abs(header.z_range[0]) for header in headers]) > 10:
        return "elevation"
    try:
        with laspy.open(max(headers, key=lambda header: header.count).path) as reader:
            points = reader.read_points(200_000)
    except (laspy.LaspyException, RuntimeError, ValueError):
        return "elevation"
    z = np.asarray(points.z)
    ground = z[np.asarray(points.classification) == 2]
    is_level = (
        np.percentile(np.abs(ground), 95) < 0.2 if len(ground) else np.mean(abs(z) < 0.2) > 0.01
    )
    return "above-ground" if is_level else "elevation"


def choose_lidar(folders: list[LidarFolder]) -> list[LidarFolder]:
    """Those of one kind of Z: elevations, unless only the heights cover much of the ground."""
    raw = [folder for folder in folders if folder.heights == "elevation"]
    normalised = [folder for folder in folders if folder.heights != "elevation"]
    covered = shapely.union_all([folder.footprint for folder in raw])
    centres = [shapely.box(*h.bounds).centroid for folder in normalised for h in folder.headers]
    if not centres or (raw and shapely.intersects(covered, centres).mean() >= 0.9):
        return raw
    rival = shapely.union_all([folder.footprint for folder in normalised])
    return raw if covered.area > rival.area else normalised


def candidate_sheets(files: Iterable[Path]) -> list[Sheet]:
    """Every readable text file, worksheet and layer, read as the kind that it seems to be."""
    paths = [
        path for path in files if path.suffix.lower() in {*TEXTS, *WORKBOOKS, *MAPS} - {".zip"}
    ]
    sheets = []
    for path in sorted(paths, key=lambda path: not _is_named(path.stem, *_NAMED))[:MAX_TABLE_FILES]:
        tables = []
        with suppress(InputError):
            tables = read_tables(SheetFile(path), TREES.max_rows)
        for table in tables:
            source = SheetFile(path, part=table.part if len(tables) > 1 else None)
            names = find_header(table, _ANY_SHEET, source).names
            layout = _likely_layout(source, names, table.has_polygons)
            with suppress(InputError):
                if layout is not None:
                    sheets.append(read_sheet(source, replace(layout, required=()), Findings()))
    return sheets


def _likely_layout(source: SheetFile, names: list[str], has_polygons: bool) -> SheetLayout | None:
    title = source.title
    as_trees, as_plots = TREES.match(names, {}), PLOTS.match(names, {})
    if has_polygons:
        is_plots = "plot_id" in as_trees or _is_named(title, "plots")
        return PLOTS if is_plots and not _is_named(title, "stands") else STANDS
    if "dbh_cm" in as_trees or _is_named(title, "trees"):
        return TREES
    return PLOTS if "plot_id" in as_plots or _is_named(title, "plots") else None


def best_sheet(sheets: list[Sheet], role: str) -> Sheet | None:
    """The likeliest ``plots``, ``trees``, ``stands`` or ``mask``; the first of equals."""

    def merit(sheet: Sheet) -> tuple[bool, bool, bool, int]:
        is_exact = key(sheet.source.title) == role
        return (
            "plot_id" in sheet.columns,
            is_exact,
            _is_named(sheet.source.title, role),
            len(sheet.columns),
        )

    fitting = [
        sheet
        for sheet in sheets
        if sheet.layout.section == role.replace("mask", "stands")
        and _is_named(sheet.source.title, "mask") == (role == "mask")
    ]
    return max(fitting, key=merit, default=None)


def _is_named(title: str, *roles: str) -> bool:
    return any(word in key(title) for role in roles for word in _NAMED[role])
