"""What the files in a folder appear to be."""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import laspy
import numpy as np
import shapely

from standwise.errors import InputError
from standwise.io.files import CLOUD_SUFFIXES, RASTER_SUFFIXES
from standwise.io.las.header import FileHeader, read_header
from standwise.io.manifests import WORK_FOLDER
from standwise.io.sheets.columns import PLOTS, TREES
from standwise.io.sheets.conventions import NEON_TREES
from standwise.io.sheets.diameters import holds_trees
from standwise.io.sheets.headers import find_header
from standwise.io.sheets.ids import as_spelled_in, plot_named
from standwise.io.sheets.joining import has_other_columns
from standwise.io.sheets.layout import SheetLayout
from standwise.io.sheets.names import name_key, unaccented_key
from standwise.io.sheets.records import read_sheet
from standwise.io.sheets.sheet import Sheet, SheetFile
from standwise.io.sheets.stands import STANDS
from standwise.io.sheets.suffixes import DATABASES, MAPS, SHEETS
from standwise.io.sheets.tables import read_tables
from standwise.notes import Findings

MAX_DEPTH = 3
MAX_TABLE_FILES = 40
SMALLEST_CELL = 4
"""Finer rasters are images or surfaces, and not metrics of plot-sized cells."""

_ANY_SHEET = SheetLayout("sheets", {}, required=(), max_rows=TREES.max_rows)
_NAMED = {
    "plots": ("plot", "placette", "parcela", "probe", "koeala"),
    "trees": ("tree", "arbre", "tige", "arbol", "arvore", "baum"),
    "stands": ("stand", "peuplement", "bestand", "rodal", "talh", "compartment"),
    "mask": ("mask", "masque"),
}
_LAND_TYPE = re.compile(r"polytype|land(type|use|cover|class)")
_FOREST = ("for", "forest", "forested", "foret", "wald", "bosque", "floresta")


@dataclass(frozen=True)
class LidarFolder:
    path: Path
    headers: list[FileHeader]
    """Of the files that can be read."""
    heights: str

    @property
    def footprint(self) -> shapely.Geometry:
        return shapely.union_all([shapely.box(*header.bounds) for header in self.headers])


@dataclass(frozen=True)
class FoundRaster:
    path: Path
    bands: tuple[str | None, ...]
    """The name of each, if it has one."""
    has_crs: bool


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
        if path.suffix.lower() in CLOUD_SUFFIXES:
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


def metric_rasters(files: Iterable[Path]) -> list[FoundRaster]:
    """The rasters of that cell size in which there are the most bands, less images and masks."""
    import rasterio

    by_cell: dict[float, list[FoundRaster]] = defaultdict(list)
    for path in files:
        if path.suffix.lower() not in RASTER_SUFFIXES or _is_named(path.stem, "mask"):
            continue
        with (
            suppress(rasterio.errors.RasterioError),
            warnings.catch_warnings(action="ignore"),
            rasterio.open(path) as raster,
        ):
            cell = round(raster.res[0], 3)
            if cell >= SMALLEST_CELL and not (raster.count > 1 and raster.dtypes[0] == "uint8"):
                by_cell[cell].append(FoundRaster(path, raster.descriptions, bool(raster.crs)))
    return max(by_cell.values(), key=lambda found: sum(len(it.bands) for it in found), default=[])


def candidate_sheets(files: Iterable[Path]) -> list[Sheet]:
    """Every readable text file, worksheet and layer, read as the kind that it seems to be."""
    paths = [p for p in files if p.suffix.lower() in {*SHEETS, *MAPS, *DATABASES}]
    sheets: list[Sheet | None] = []
    for path in sorted(paths, key=lambda path: not _is_named(path.stem, *_NAMED))[:MAX_TABLE_FILES]:
        tables = []
        if path.suffix.lower() in DATABASES:
            whole = (_read(SheetFile(path), layout) for layout in (PLOTS, TREES))
            sheets += [sheet for sheet in whole if sheet and sheet.convention]
            continue
        with suppress(InputError):
            tables = read_tables(SheetFile(path), TREES.max_rows)
        for table in tables:
            source = SheetFile(path, part=table.part if len(tables) > 1 else None)
            names = find_header(table, _ANY_SHEET, source).names
            if layout := _likely_layout(source, names, table.has_polygons):
                sheets.append(_read(source, layout))
    return [sheet for sheet in sheets if sheet]


def _read(source: SheetFile, layout: SheetLayout, plots: Sheet | None = None) -> Sheet | None:
    """None if it cannot be read. A tally that needs a ``class_unit`` is given one."""
    for unit in (None, "cm") if layout is TREES else (None,):
        with suppress(InputError):
            lenient = replace(layout, required=())
            return read_sheet(replace(source, class_unit=unit), lenient, Findings(), plots)
    return None


def with_more_trees(trees: Sheet, plots: Sheet | None, files: list[Path]) -> Sheet:
    """The tree sheet with the worksheets and files that belong to it, if there are any."""
    source = trees.source
    beside = [p for p in files if p.parent == source.path.parent and p != source.path]
    beside = _one_of_each_name(beside, like=source.path)
    if trees.convention is NEON_TREES:
        further = [path for path in beside if "mappingandtagging" in name_key(path.stem)]
    else:
        is_of_plot = plot_named(source.path.stem, plots)
        further = [path for path in beside if is_of_plot and plot_named(path.stem, plots)]
        further = further or _of_other_plots(trees, plots, beside[:MAX_TABLE_FILES])
    whole = _read(replace(source, part=None, further=further), TREES, plots)
    if whole and (further or whole.origins):
        return replace(whole, source=replace(whole.source, part=None))
    return trees


def _one_of_each_name(paths: list[Path], like: Path) -> list[Path]:
    """Return the files of any kind of sheet, less those that are another one saved anew."""
    by_name = {like.stem: like}
    for path in sorted(paths, key=lambda path: path.suffix.lower() != like.suffix.lower()):
        if path.suffix.lower() in (*SHEETS, like.suffix.lower()):
            by_name.setdefault(path.stem, path)
    return sorted(path for path in by_name.values() if path != like)


def _of_other_plots(trees: Sheet, plots: Sheet | None, paths: list[Path]) -> list[Path]:
    """Return the files with the trees of plots that have none so far."""
    if plots is None or trees.convention:
        return []
    known, further = plots.text("plot_id"), []
    seen = set(as_spelled_in(trees.text("plot_id"), known).dropna())
    for path in paths if len(seen) < known.nunique() else []:
        other = _read(SheetFile(path), TREES)
        if other and {"plot_id", "dbh_cm"} <= other.columns.keys():
            ids = set(as_spelled_in(other.text("plot_id"), known).dropna())
            if ids and ids.isdisjoint(seen):
                further.append(path)
                seen |= ids
    return further


def metric_tables(plots: Sheet, sheets: list[Sheet]) -> list[Sheet]:
    """The other files that have more columns for most of these plots."""
    ids = plots.text("plot_id")
    return [
        sheet
        for sheet in sheets
        if sheet.layout.section == "plots"
        and sheet.source.path != plots.source.path
        and not (sheet.source.part or plots.source.part)
        and sheet.text("plot_id").is_unique
        and as_spelled_in(sheet.text("plot_id"), ids).nunique() > len(ids) / 2
        and has_other_columns(plots, sheet)
    ]


def forest_class(stands: Sheet) -> tuple[str, str] | None:
    """The column that tells forest from other land among the stands, and its word for forest."""
    for header, cells in stands.cells.items():
        classes = cells.unique() if _LAND_TYPE.fullmatch(unaccented_key(header)) else []
        forest = [name for name in classes if unaccented_key(name) in _FOREST]
        if len(forest) == 1 and len(classes) > 1:
            return header, forest[0]
    return None


def _likely_layout(source: SheetFile, names: list[str], has_polygons: bool) -> SheetLayout | None:
    title = source.title
    as_trees, as_plots = TREES.match(names, {}), PLOTS.match(names, {})
    if has_polygons:
        is_plots = "plot_id" in as_trees or _is_named(title, "plots")
        return PLOTS if is_plots and not _is_named(title, "stands") else STANDS
    if holds_trees(names) or _is_named(title, "trees"):
        return TREES
    return PLOTS if "plot_id" in as_plots or _is_named(title, "plots") else None


def best_sheet(sheets: list[Sheet], role: str) -> Sheet | None:
    """The likeliest ``plots``, ``trees``, ``stands`` or ``mask``; the first of equals."""

    def merit(sheet: Sheet) -> tuple[bool, bool, bool, int]:
        is_exact = name_key(sheet.source.title) == role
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
    return any(word in name_key(title) for role in roles for word in _NAMED[role])
