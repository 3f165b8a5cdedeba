"""The ``init`` step, which drafts a project file from the files in a folder.

``inputs/folder.py`` works out what each file appears to be. This module writes the settings for
them, section by section, and marks what the user still has to fill in.

A setting is written in one of three ways. It is *set* if the files tell its value, *offered* as a
comment if it is optional, and *asked* for if the project cannot run without the user's answer.
"""

import json
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import shapely

from standwise.dates import DateRange
from standwise.errors import InputError, StandwiseError
from standwise.io.las.crs import read_reference
from standwise.io.sheets.columns import PLOTS, TREES
from standwise.io.sheets.conventions import FIA_PLOTS
from standwise.io.sheets.names import find_name, name_key, toml_key, toml_text
from standwise.io.sheets.placement import stated_crs
from standwise.io.sheets.selection import LATEST, where_setting
from standwise.io.sheets.sheet import Sheet
from standwise.notes import listing
from standwise.units import STANDARD_ATTRIBUTES
from standwise.workflow.inputs.canopy_files import FoundCanopy, find_canopy, shortest_listing
from standwise.workflow.inputs.column_meanings import explained_columns
from standwise.workflow.inputs.flight_folders import split_flights
from standwise.workflow.inputs.folder import (
    FoundRaster,
    LidarFolder,
    best_sheet,
    candidate_sheets,
    choose_lidar,
    forest_class,
    input_files,
    lidar_folders,
    metric_rasters,
    metric_tables,
    with_more_trees,
)
from standwise.workflow.inputs.timber.suggestion import suggested_equations

PROJECT_FILE = "project.toml"
COMMENT_WIDTH = 98
SETTING_WIDTH = 32
"""Settings are padded to this width, so that the comments after them line up."""


@dataclass
class Draft:
    """A project file, and what its user still has to fill in."""

    path: Path
    lines: list[str] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)

    def section(self, name: str, is_used: bool = True) -> None:
        """Start a section, which is commented out unless it ``is_used``."""
        self.lines += ["", f"{'' if is_used else '# '}[{name}]"]

    def set(self, name: str, value: object, comment: str = "") -> None:
        """Write a setting with its value."""
        self.lines.append(
            _with_comment(f"{name} = {json.dumps(value, ensure_ascii=False)}", comment)
        )

    def offer(self, setting: str, comment: str = "") -> None:
        """Write an optional setting, commented out."""
        self.lines.append(_with_comment(f"# {setting}", comment))

    def ask(self, setting: str, question: str) -> None:
        """Write a setting that the user must fill in, commented out under its question."""
        self.lines += [f"# {line}" for line in textwrap.wrap(f"FILL IN: {question}", COMMENT_WIDTH)]
        self.offer(setting)
        self.questions.append(question)

    def relative(self, path: Path) -> str:
        """Return a path as the project file must give it."""
        return path.relative_to(self.path.parent).as_posix()


def init(folder: str | Path = ".") -> Draft:
    """Write a first ``project.toml`` into a folder, from what the folder's files tell.

    An existing project file is never replaced.

    Parameters
    ----------
    folder
        The folder that holds the lidar, the sheets and the stands, or whose subfolders do.

    Returns
    -------
    Draft
        The ``path`` of the new file, and the ``questions`` that it leaves for the user to answer.
    """
    draft = Draft(Path(folder, PROJECT_FILE))
    if not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder. Give the one that holds the lidar and sheets.")
    if draft.path.exists():
        raise InputError(f"{draft.path} exists and is left as it is. Move it away to start afresh.")
    _write_project(draft, input_files(Path(folder)))
    try:
        with draft.path.open("x", encoding="utf-8") as file:
            file.write("\n".join(draft.lines) + "\n")
    except OSError as error:
        raise StandwiseError(f"Could not write {draft.path}: {error.strerror}.") from error
    return draft


def _write_project(draft: Draft, files: list[Path]) -> None:
    """Choose among the files, and write every section of the draft."""
    folders, earlier = split_flights(lidar_folders(files))
    lidar = choose_lidar(folders)
    rasters = [] if lidar else metric_rasters(files)
    canopy = None if lidar else find_canopy(Path(draft.path.parent), files, rasters)
    if canopy:
        rasters = []
    sheets = candidate_sheets(files)
    plots, trees, stands, mask = (
        best_sheet(sheets, role) for role in ("plots", "trees", "stands", "mask")
    )
    trees = with_more_trees(trees, plots, files) if trees else None
    # Point clouds and canopy rasters give the plots their metrics.
    measures_plots = bool(lidar or canopy)
    metrics = metric_tables(plots, sheets) if plots and not measures_plots else []
    draft.lines.append("# A Standwise project. Paths are relative to this file.")
    _write_crs(draft, lidar, canopy.files if canopy else rasters, sheets)
    draft.set("output", "results")
    draft.set("units", "metric", 'of the deliverables; or "us"')
    draft.offer('currency = "EUR"', "of any prices")
    if canopy:
        _write_canopy(draft, canopy, files)
    elif rasters:
        # The plots' values of the metrics are in tables of their own, or else in the plot sheet.
        plot_sheets = [plots] if plots else []
        _write_rasters(draft, rasters, tables=metrics or plot_sheets)
    else:
        _write_lidar(draft, lidar, [folder for folder in folders if folder not in lidar])
        _offer_earlier(draft, earlier, lidar)
    _write_plots(draft, plots, metrics, needs_place=measures_plots)
    _write_trees(draft, trees, suggested_equations(lidar, [plots, stands]))
    _write_stands(draft, stands, mask)
    explained = _recognised_attributes(plots) if plots and not trees else {}
    _write_model(
        draft,
        plots,
        has_attributes=bool(trees or explained),
        has_lidar=measures_plots or bool(rasters),
    )
    _write_attributes(draft, explained)


def _with_comment(setting: str, comment: str) -> str:
    """Return a setting's line, with any comment at its end."""
    return f"{setting:{SETTING_WIDTH}}  # {comment}" if comment else setting


def _write_crs(
    draft: Draft, lidar: list[LidarFolder], rasters: list[FoundRaster], sheets: list[Sheet]
) -> None:
    """Offer ``crs`` if the lidar has one. Otherwise take it from a map layer, or ask for it."""
    if not all(raster.has_crs for raster in rasters):
        draft.ask('crs = "EPSG:..."', "The CRS of the rasters, which their files do not give.")
        return
    # Tiles mostly share their CRS records, so each distinct set of records is parsed only once.
    records = {
        (header.projection, header.prefers_wkt) for folder in lidar for header in folder.headers
    }
    if all(read_reference(dict(projection), wkt).crs for projection, wkt in records):
        draft.offer('crs = "EPSG:..."', "for inputs that carry none")
        return
    footprint = shapely.union_all([folder.footprint for folder in lidar])
    for sheet in sheets:
        crs = stated_crs(sheet)
        # A layer whose bare coordinates fall on the lidar is in the lidar's CRS.
        if crs and sheet.geometry is not None and sheet.geometry.intersects(footprint).any():
            draft.set("crs", crs.to_string(), f"that of {sheet.source.path.name}; check it")
            return
    draft.ask('crs = "EPSG:..."', "The CRS of the lidar, which its files do not give.")


def _write_lidar(draft: Draft, chosen: list[LidarFolder], others: list[LidarFolder]) -> None:
    """Write ``[lidar]`` for the chosen folders of point clouds, and name the others."""
    draft.section("lidar", bool(chosen))
    if not chosen:
        draft.offer('files = ["tiles"]', "none was found; without lidar a run ends at validation")
        draft.offer('canopy = ["chm/*.tif"]', "instead of files: rasters of canopy height")
        draft.offer('rasters = ["metrics.tif"]', "instead of files: metrics made elsewhere")
        return
    draft.set("files", [draft.relative(folder.path) for folder in chosen], "folders or patterns")
    other = "elevation" if chosen[0].heights != "elevation" else "above-ground"
    draft.set("heights", chosen[0].heights, f'what Z holds; or "{other}"')
    if others:
        names = listing(draft.relative(folder.path) for folder in others)
        draft.lines.append(f"# Left out, because a run cannot mix the two kinds of Z: {names}")
    draft.offer("cell = 20", "metres; by default a cell has the median plot's area")


def _offer_earlier(draft: Draft, earlier: list[LidarFolder], lidar: list[LidarFolder]) -> None:
    """Offer ``[earlier]`` for any folders of an older flight. It doubles the work, so it is off."""
    dates = DateRange.spanning(folder.dates for folder in earlier)
    if dates is None:
        return
    explanation = (
        f"An older flight ({dates.label}) covers the same land. To measure the change since then, "
        "remove the # before the next three lines."
    )
    if any(folder in lidar for folder in earlier):
        explanation += (
            " Also take it out of [lidar], where it serves the land that it alone covers."
        )
    draft.lines += ["", *(f"# {line}" for line in textwrap.wrap(explanation, COMMENT_WIDTH))]
    paths = [draft.relative(folder.path) for folder in earlier]
    draft.offer("[earlier]")
    draft.offer(f"files = {json.dumps(paths, ensure_ascii=False)}")
    draft.offer(f'heights = "{earlier[0].heights}"')


def _write_canopy(draft: Draft, canopy: FoundCanopy, files: list[Path]) -> None:
    """Write ``[lidar]`` for canopy rasters. ``files`` are all the files that were found."""
    draft.section("lidar")
    paths = shortest_listing([raster.path for raster in canopy.files], files)
    holds = "the surface's elevation" if canopy.are_elevations else "canopy height"
    draft.set("canopy", list(map(draft.relative, paths)), f"rasters of {holds}")
    terrain = shortest_listing(canopy.terrain, files)
    if canopy.are_elevations and len(terrain) == 1:
        draft.set("ground", draft.relative(terrain[0]), "the terrain to subtract")
    elif canopy.are_elevations:
        draft.ask('ground = "terrain.tif"', "The terrain rasters to subtract from the surface.")
    draft.offer('canopy_unit = "m"', 'if the files record none; or "dm", "cm" or "ft"')
    draft.offer("cell = 20", "metres; by default a cell has the median plot's area")


def _write_rasters(draft: Draft, rasters: list[FoundRaster], tables: list[Sheet]) -> None:
    """Write ``[lidar]`` for rasters of metrics, which ``tables`` hold for the plots."""
    draft.section("lidar")
    draft.set("rasters", [draft.relative(raster.path) for raster in rasters], "of metrics")
    # Bands without names must be asked about, as percentiles are too alike to be told by value.
    unnamed = [raster for raster in rasters if len(raster.bands) > 1 and not all(raster.bands)]
    if unnamed:
        raster = unnamed[0]
        columns = [header for table in tables for header in table.unread]
        draft.ask(
            f"bands = {json.dumps(['...'] * len(raster.bands))}",
            f"The names of the {len(raster.bands)} bands of {raster.path.name}, in order, as the "
            f"plots have them: {listing(columns, 60)}.",
        )


def _write_file(
    draft: Draft, sheet: Sheet, setting: str = "file", prefix: str = "", more: Sequence[Sheet] = ()
) -> None:
    """Write the files of a sheet and of ``more`` sheets, and the worksheet or layer to read.

    ``setting`` is the key for the files, and ``prefix`` goes before the key ``sheet`` or ``layer``.
    A mask, for example, is written with the keys ``mask`` and ``mask_layer``.
    """
    paths = [sheet.source.path, *sheet.source.further, *(other.source.path for other in more)]
    names = [draft.relative(path) for path in paths]
    draft.set(setting, names if len(names) > 1 else names[0])
    if sheet.source.part:
        draft.set(prefix + ("sheet" if sheet.geometry is None else "layer"), sheet.source.part)


def _ask_about_columns(
    draft: Draft, sheet: Sheet, needed: list[str], with_units: list[str]
) -> None:
    """Ask for the ``needed`` columns that are missing, and those ``with_units`` that lack one.

    If the sheet has no plot ids, and its diameters are under the header ``DBH`` with no unit, the
    line to fill in is ``columns = { plot_id = "...", dbh_cm = "DBH" }``.
    """
    unknown = {name: "..." for name in needed if name not in sheet.columns}
    for name in with_units:
        # A column has no conversion factor if its header does not tell the unit.
        if name in sheet.columns and sheet.columns[name].factor is None:
            unknown[name] = sheet.columns[name].header
    if unknown:
        pairs = (f"{name} = {toml_text(header)}" for name, header in unknown.items())
        draft.ask(
            f"columns = {{ {', '.join(pairs)} }}",
            f"Which columns of {sheet.source.path.name} are {listing(unknown)}; change the unit in "
            f"a name if need be. It has {listing(sheet.cells.columns, 20)}.",
        )


def _write_plots(
    draft: Draft, sheet: Sheet | None, metrics: list[Sheet], needs_place: bool
) -> None:
    """Write ``[plots]``. With ``needs_place``, the plots must have coordinates and a size."""
    draft.section("plots")
    if sheet is None:
        draft.ask('file = "plots.csv"', "The plot sheet, with plot_id, x, y and radius_m.")
        return
    _write_file(draft, sheet, more=metrics)
    needed = list(PLOTS.required)
    if needs_place and sheet.geometry is None and "longitude" not in sheet.columns:
        needed += ["x", "y"]
    sizes: list[str] = [name for name in ("radius_m", "area_m2") if name in sheet.columns]
    # Plots that are drawn as polygons take their size from those.
    is_drawn = sheet.geometry is not None and sheet.geometry.area.gt(0).any()
    has_size_with_unit = any(sheet.columns[name].factor for name in sizes)
    is_sized = is_drawn or has_size_with_unit or sheet.convention is FIA_PLOTS  # FIA's is fixed.
    _ask_about_columns(draft, sheet, needed, with_units=[] if is_sized else sizes)
    if needs_place and not (is_sized or sizes):
        draft.ask("radius_m = 12", "The plots' radius, unless a column that you name gives it.")
    # FIA and NEON have a row for each visit to a plot, which these columns tell apart.
    visit = find_name("INVYR", sheet.cells) or find_name("eventID", sheet.cells)
    if visit and not sheet.text("plot_id").is_unique:
        draft.ask(
            where_setting(visit, LATEST), "Which visit to the plots is nearest to the flight."
        )
    if cluster_header := _cluster_column(sheet):
        draft.set("group", cluster_header, "these plots are held out together in validation")
    else:
        draft.offer('group = "cluster_id"', "plots to hold out together in validation")
    draft.offer('sample = "random"', "if it is one; adds a design-based check of the totals")


def _cluster_column(sheet: Sheet) -> str | None:
    """Return the column that is named for clusters, if it is filled and has several of them."""
    for header, cells in sheet.cells.items():
        if re.fullmatch("(cluster|tract)(id|no)?", name_key(header)):
            return header if cells.nunique() > 1 and cells.ne("").all() else None
    return None


def _write_trees(draft: Draft, sheet: Sheet | None, equations: dict[str, str]) -> None:
    """Write ``[trees]``. ``equations`` holds settings to offer, each with its comment."""
    draft.section("trees", sheet is not None)
    if sheet is None:
        draft.offer('file = "trees.csv"', "none was found; it needs plot_id and dbh_cm")
        return
    _write_file(draft, sheet)
    _ask_about_columns(draft, sheet, needed=list(TREES.required), with_units=list(sheet.columns))
    if sheet.source.class_unit:  # The sheet counts trees by class, and its unit was only guessed.
        draft.ask('class_unit = "cm"', 'The unit of the diameter classes: "cm", "in" or "mm".')
    draft.offer("subplots = [{ below_cm = 7.5, area_m2 = 40 }]", "if small trees had a subplot")
    for line, comment in equations.items():
        draft.offer(line, comment)
    if "volume_m3" not in sheet.columns:
        example = 'volume_m3 = { other = "0.45 * basal_area_m2 * height_m" }'
        draft.offer(example, "your own equations, by species")


def _write_stands(draft: Draft, sheet: Sheet | None, mask: Sheet | None) -> None:
    """Write ``[stands]``, with the mask if there is one."""
    draft.section("stands", bool(sheet or mask))
    if sheet is None:
        draft.offer('file = "stands.gpkg"', "none was found; totals are then for the whole map")
    else:
        _write_file(draft, sheet)
        draft.set(
            "id", _likeliest_stand_id(sheet), f"its columns: {listing(sheet.cells.columns, 10)}"
        )
        draft.offer('group = "owner"', "a column by which to total the stands")
        if mask is None and (forest := forest_class(sheet)):
            column, word_for_forest = forest
            line = f"mask_{where_setting(column, word_for_forest)}"
            draft.lines.append(_with_comment(line, "only this land is mapped and summed; check it"))
    if mask is not None:
        _write_file(draft, mask, setting="mask", prefix="mask_")


def _likeliest_stand_id(sheet: Sheet) -> str:
    """Return ``stand_id`` if there is such a column, or else the one with the most distinct codes.

    Among equals, a header with "stand" in it comes first, and then text comes before numbers.
    """
    typed = sheet.typed(sheet.cells.columns)

    def merit(header: str) -> tuple[bool, int, bool, bool]:
        """Return the signs that a column holds ids, the weightiest first."""
        column = typed[header]
        is_text = column.dtype != float
        is_code = is_text or (column.dropna() % 1 == 0).all()
        return is_code, column.nunique(), "stand" in name_key(header), is_text

    return find_name("stand_id", typed) or max(typed, key=merit, default="stand_id")


def _write_model(draft: Draft, plots: Sheet | None, has_attributes: bool, has_lidar: bool) -> None:
    """Write ``[model]``, and ask what to predict and from what if the files do not tell."""
    draft.section("model")
    draft.set("method", "auto", 'or "knn", "spatial", "ridge"')
    if plots is None:
        return
    known = [column.header for column in plots.columns.values()]
    numeric = plots.typed(plots.cells.columns.drop(known)).select_dtypes("number").columns
    if has_attributes or plots.columns.keys() & set(STANDARD_ATTRIBUTES):
        draft.offer('attributes = ["basal_area"]', "by default, all that the sheets give")
    else:
        draft.ask('attributes = ["..."]', f"What to predict, from {listing(numeric, 100)}.")
    if not has_lidar:
        draft.ask('predictors = ["..."]', "The plot columns to predict from, as there is no lidar.")


def _recognised_attributes(plots: Sheet) -> dict[str, dict[str, str]]:
    """Return the settings of the plot columns that are clearly attributes, if not standard ones."""
    standard = {plots.columns[name].header for name in STANDARD_ATTRIBUTES if name in plots.columns}
    other_headers = [header for header in plots.cells.columns if header not in standard]
    return explained_columns(
        plots.typed(other_headers).select_dtypes("number"), list(plots.cells.columns)
    )


def _write_attributes(draft: Draft, explained: dict[str, dict[str, str]]) -> None:
    """Write an ``[attributes]`` section for each plot column that was recognised."""
    if explained:
        draft.lines += ["", "# These plot columns are mapped too, as what their names suggest."]
    for name, settings in explained.items():
        draft.section(f"attributes.{toml_key(name)}")
        for setting, value in settings.items():
            draft.set(setting, value)
