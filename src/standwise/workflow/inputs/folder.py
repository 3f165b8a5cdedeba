"""Guessing what the files in a folder are, so that ``init`` can draft a project.

Nothing here reports an error. A file that cannot be read is passed over, and ``check`` names it
later if the project uses it.

A sheet's *role* is what it holds: plots, trees, stands or the mask. Lidar is *normalised* if its Z
is the height above the ground, and *raw* if Z is the elevation.

A *layout* lists the columns that one kind of sheet may have, such as ``PLOTS`` or ``TREES``. A
sheet's *convention* is that of FIA, FVS or NEON if it has their columns. A *part* of a file is one
worksheet, layer or database table.
"""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import shapely

from standwise.cloud import Flight
from standwise.dates import DateRange
from standwise.errors import InputError
from standwise.io.files import CLOUD_SUFFIXES, RASTER_SUFFIXES
from standwise.io.las.header import FileHeader, read_header
from standwise.io.las.kind_of_z import kind_of_z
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
"""Files are sought this many levels of folders down."""
MAX_TABLE_FILES = 40
"""No more tables than this are opened, so that a crowded folder does not take long."""
MIN_METRIC_CELL = 4
"""Finer rasters are images or surfaces, and not metrics of plot-sized cells."""
MIN_RAW_COVER = 0.9
"""Raw lidar is preferred if it lies under this share of the normalised files."""

_ANY_SHEET = SheetLayout("sheets", {}, required=(), max_rows=TREES.max_rows)
"""A layout with no known columns, for finding the headers of a table of unknown role."""
_WORDS_FOR_ROLE = {
    "plots": ("plot", "placette", "parcela", "probe", "koeala"),
    "trees": ("tree", "arbre", "tige", "arbol", "arvore", "baum"),
    "stands": ("stand", "peuplement", "bestand", "rodal", "talh", "compartment"),
    "mask": ("mask", "masque"),
}
_LAND_TYPE = re.compile(r"polytype|land(type|use|cover|class)")
"""The headers of a stand column that tells the type of land."""
_FOREST = ("for", "forest", "forested", "foret", "wald", "bosque", "floresta")
"""The values that mean forest in a column of land types."""


@dataclass(frozen=True)
class LidarFolder:
    """A folder of point clouds."""

    path: Path
    headers: list[FileHeader]
    """The headers of the files that can be read."""
    heights: str
    """What Z holds: ``"elevation"`` or ``"above-ground"``."""

    @property
    def footprint(self) -> shapely.Geometry:
        """The union of the files' bounding boxes."""
        return shapely.union_all([shapely.box(*header.bounds) for header in self.headers])

    @property
    def dates(self) -> DateRange | None:
        """The days of the flight, by the GPS times that were read with the headers."""
        return DateRange.spanning(
            Flight.of(header.times, header.created, header.has_standard_time).dates
            for header in self.headers
        )


@dataclass(frozen=True)
class FoundRaster:
    """A raster that may hold lidar metrics."""

    path: Path
    bands: tuple[str | None, ...]
    """The name of each band, or None for a band without one."""
    has_crs: bool


def input_files(folder: Path) -> list[Path]:
    """Return the files a few levels down, without hidden files, lock files and earlier results."""
    files: list[Path] = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        place = Path(parent)
        is_output = place != folder and WORK_FOLDER in folders
        is_deep = len(place.relative_to(folder).parts) >= MAX_DEPTH
        # Changing the list in place tells os.walk which folders to enter.
        if is_output or is_deep:
            folders.clear()
        folders[:] = [name for name in folders if not name.startswith((".", "_"))]
        if not is_output:
            files += [place / name for name in names if not name.startswith((".", "~"))]
    return sorted(files, key=lambda path: (len(path.parts), path))


def lidar_folders(files: Iterable[Path]) -> list[LidarFolder]:
    """Return the folders with LAS or LAZ files, and whether their Z is elevation or height."""
    by_folder: dict[Path, list[FileHeader]] = defaultdict(list)
    for path in files:
        if path.suffix.lower() in CLOUD_SUFFIXES:
            headers = by_folder[path.parent]
            # `check` names a damaged file.
            with suppress(InputError):
                header = read_header(path)
                if header.count:
                    headers.append(header)
    return [LidarFolder(path, headers, kind_of_z(headers)) for path, headers in by_folder.items()]


def choose_lidar(folders: list[LidarFolder]) -> list[LidarFolder]:
    """Return the folders to use, which must all have the same kind of Z.

    Raw lidar shows the terrain too, and is preferred if it covers nearly all the normalised files.
    Otherwise the kind that covers more ground is taken.
    """
    raw = [folder for folder in folders if folder.heights == "elevation"]
    normalised = [folder for folder in folders if folder.heights != "elevation"]
    covered = shapely.union_all([folder.footprint for folder in raw])
    centres = [
        shapely.box(*header.bounds).centroid for folder in normalised for header in folder.headers
    ]
    if not centres:
        return raw
    if raw and shapely.intersects(covered, centres).mean() >= MIN_RAW_COVER:
        return raw
    covered_by_heights = shapely.union_all([folder.footprint for folder in normalised])
    return raw if covered.area > covered_by_heights.area else normalised


def metric_rasters(files: Iterable[Path]) -> list[FoundRaster]:
    """Return the rasters of the cell size that has the most bands, without images and masks."""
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
            is_image = raster.count > 1 and raster.dtypes[0] == "uint8"
            if cell >= MIN_METRIC_CELL and not is_image:
                by_cell[cell].append(FoundRaster(path, raster.descriptions, bool(raster.crs)))
    return max(
        by_cell.values(),
        key=lambda rasters: sum(len(raster.bands) for raster in rasters),
        default=[],
    )


def candidate_sheets(files: Iterable[Path]) -> list[Sheet]:
    """Read every text file, worksheet and layer as the kind of sheet that it seems to be."""
    paths = [path for path in files if path.suffix.lower() in {*SHEETS, *MAPS, *DATABASES}]
    sheets: list[Sheet | None] = []
    # If there are too many files, those that are named for a role are read first.
    paths.sort(key=lambda path: not _is_named(path.stem, *_WORDS_FOR_ROLE))
    for path in paths[:MAX_TABLE_FILES]:
        tables = []
        if path.suffix.lower() in DATABASES:
            sheets += _programme_sheets(path)
            continue
        with suppress(InputError):
            tables = read_tables(SheetFile(path), TREES.max_rows)
        for table in tables:
            source = SheetFile(path, part=table.part if len(tables) > 1 else None)
            names = find_header(table, _ANY_SHEET, source).names
            if layout := _likely_layout(source, names, table.has_polygons):
                sheets.append(_try_reading(source, layout))
    return [sheet for sheet in sheets if sheet]


def _programme_sheets(database: Path) -> list[Sheet]:
    """Return the plots and trees of a database, if they are those of FIA, FVS or NEON."""
    source = SheetFile(database)
    plots, trees = _try_reading(source, PLOTS), _try_reading(source, TREES)
    # FVS's trees may not fit their stands. They still belong in the draft, so that `check` says so.
    trees = trees or _try_reading(replace(source, part="FVS_TreeInit"), TREES)
    if trees:
        trees = replace(trees, source=source)  # The draft names only the database, and no table.
    # A sheet has a convention only if its columns are those of one of the three.
    return [sheet for sheet in (plots, trees) if sheet and sheet.convention]


def _try_reading(
    source: SheetFile, layout: SheetLayout, plots: Sheet | None = None
) -> Sheet | None:
    """Read a sheet leniently, or return None if it cannot be read.

    No column is required. A tree sheet that has counts by diameter class cannot be read without a
    ``class_unit``, so it is tried again in centimetres.
    """
    class_units = (None, "cm") if layout is TREES else (None,)
    for unit in class_units:
        with suppress(InputError):
            lenient = replace(layout, required=())
            return read_sheet(replace(source, class_unit=unit), lenient, Findings(), plots)
    return None


def with_more_trees(trees: Sheet, plots: Sheet | None, files: list[Path]) -> Sheet:
    """Return the tree sheet with any further worksheets and files that belong to it.

    The further files are sought in the tree sheet's own folder, and are one of these:

    - for NEON, its table of mapping and tagging;
    - if the tree sheet is named after a plot, the files that are named after other plots;
    - otherwise, tree sheets whose plots have no trees in the files found so far.
    """
    source = trees.source
    beside = [path for path in files if path.parent == source.path.parent and path != source.path]
    beside = _one_of_each_name(beside, like=source.path)
    if trees.convention is NEON_TREES:
        further = [path for path in beside if "mappingandtagging" in name_key(path.stem)]
    else:
        # There may be a file for each plot, named after it, or files with different plots in each.
        is_of_plot = plot_named(source.path.stem, plots)
        further = [path for path in beside if is_of_plot and plot_named(path.stem, plots)]
        further = further or _files_of_other_plots(trees, plots, beside[:MAX_TABLE_FILES])
    whole = _try_reading(replace(source, part=None, further=further), TREES, plots)
    # A sheet has ``origins`` if it was put together from several tables, such as worksheets.
    if whole and (further or whole.origins):
        return replace(whole, source=replace(whole.source, part=None))
    return trees


def _one_of_each_name(paths: list[Path], like: Path) -> list[Path]:
    """Return one sheet file for each name, so that a copy in another format is not read twice.

    The format of ``like`` is preferred, and ``like`` itself is left out.
    """
    by_name = {like.stem: like}
    for path in sorted(paths, key=lambda path: path.suffix.lower() != like.suffix.lower()):
        if path.suffix.lower() in (*SHEETS, like.suffix.lower()):
            by_name.setdefault(path.stem, path)
    return sorted(path for path in by_name.values() if path != like)


def _files_of_other_plots(trees: Sheet, plots: Sheet | None, paths: list[Path]) -> list[Path]:
    """Return the files with the trees of plots that have none so far."""
    if plots is None or trees.convention:
        return []
    known, further = plots.text("plot_id"), []
    seen = set(as_spelled_in(trees.text("plot_id"), known).dropna())
    if len(seen) >= known.nunique():
        return []
    for path in paths:
        other = _try_reading(SheetFile(path), TREES)
        if other and {"plot_id", "dbh_cm"} <= other.columns.keys():
            ids = set(as_spelled_in(other.text("plot_id"), known).dropna())
            if ids and ids.isdisjoint(seen):
                further.append(path)
                seen |= ids
    return further


def metric_tables(plots: Sheet, sheets: list[Sheet]) -> list[Sheet]:
    """Return the other files that have further columns for most of these plots."""
    ids = plots.text("plot_id")

    def adds_columns(sheet: Sheet) -> bool:
        is_other_file = sheet.layout.section == "plots" and sheet.source.path != plots.source.path
        # The draft has one setting for the worksheet or layer, which would apply to every file.
        needs_a_part_named = sheet.source.part or plots.source.part
        if not is_other_file or needs_a_part_named or not sheet.text("plot_id").is_unique:
            return False
        shared_plot_count = as_spelled_in(sheet.text("plot_id"), ids).nunique()
        return shared_plot_count > len(ids) / 2 and has_other_columns(plots, sheet)

    return list(filter(adds_columns, sheets))


def forest_class(stands: Sheet) -> tuple[str, str] | None:
    """Return the stands' column that tells forest from other land, and its word for forest."""
    for header, cells in stands.cells.items():
        classes = cells.unique() if _LAND_TYPE.fullmatch(unaccented_key(header)) else []
        forest = [name for name in classes if unaccented_key(name) in _FOREST]
        if len(forest) == 1 and len(classes) > 1:
            return header, forest[0]
    return None


def _likely_layout(source: SheetFile, names: list[str], has_polygons: bool) -> SheetLayout | None:
    """Return whether a table seems to hold plots, trees or stands, by its title and headers."""
    title = source.title
    as_trees, as_plots = TREES.match(names, {}), PLOTS.match(names, {})
    if has_polygons:
        # The plots' layout would take any "id" for a plot's. That of the trees is stricter.
        is_plots = "plot_id" in as_trees or _is_named(title, "plots")
        return PLOTS if is_plots and not _is_named(title, "stands") else STANDS
    if holds_trees(names) or _is_named(title, "trees"):
        return TREES
    return PLOTS if "plot_id" in as_plots or _is_named(title, "plots") else None


def best_sheet(sheets: list[Sheet], role: str) -> Sheet | None:
    """Return the likeliest sheet for a role: ``plots``, ``trees``, ``stands`` or ``mask``.

    Among equally likely sheets, the first is taken.
    """

    def merit(sheet: Sheet) -> tuple[bool, bool, bool, int]:
        """Return the signs that a sheet has the role, the weightiest first."""
        is_exact = name_key(sheet.source.title) == role
        return (
            "plot_id" in sheet.columns,
            is_exact,
            _is_named(sheet.source.title, role),
            len(sheet.columns),
        )

    # A mask is read as a layer of stands, and is told from them only by its name.
    wants_mask = role == "mask"
    section = "stands" if wants_mask else role
    fitting = [
        sheet
        for sheet in sheets
        if sheet.layout.section == section and _is_named(sheet.source.title, "mask") == wants_mask
    ]
    return max(fitting, key=merit, default=None)


def _is_named(title: str, *roles: str) -> bool:
    """Return whether a title has a word, in any known language, for one of these roles."""
    return any(word in name_key(title) for role in roles for word in _WORDS_FOR_ROLE[role])
