"""A first project file for a folder of inputs."""

import json
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import shapely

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
from standwise.workflow.inputs.column_meanings import explained_columns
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


@dataclass
class Draft:
    """A project file, and what its user still has to fill in."""

    path: Path
    lines: list[str] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)

    def section(self, name: str, is_used: bool = True) -> None:
        self.lines += ["", f"{'' if is_used else '# '}[{name}]"]

    def set(self, name: str, value: object, comment: str = "") -> None:
        self.lines.append(_line(f"{name} = {json.dumps(value, ensure_ascii=False)}", comment))

    def offer(self, setting: str, comment: str = "") -> None:
        self.lines.append(_line(f"# {setting}", comment))

    def ask(self, setting: str, question: str) -> None:
        self.lines += [f"# {line}" for line in textwrap.wrap(f"FILL IN: {question}", 98)]
        self.offer(setting)
        self.questions.append(question)

    def relative(self, path: Path) -> str:
        return path.relative_to(self.path.parent).as_posix()


def init(folder: str | Path = ".") -> Draft:
    """Write ``project.toml`` into a folder, from what its files tell. It never replaces one."""
    draft = Draft(Path(folder, PROJECT_FILE))
    if not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder. Give the one that holds the lidar and sheets.")
    if draft.path.exists():
        raise InputError(f"{draft.path} exists and is left as it is. Move it away to start afresh.")
    _compose(draft, input_files(Path(folder)))
    try:
        with draft.path.open("x", encoding="utf-8") as file:
            file.write("\n".join(draft.lines) + "\n")
    except OSError as error:
        raise StandwiseError(f"Could not write {draft.path}: {error.strerror}.") from error
    return draft


def _compose(draft: Draft, files: list[Path]) -> None:
    folders = lidar_folders(files)
    lidar = choose_lidar(folders)
    rasters = [] if lidar else metric_rasters(files)
    sheets = candidate_sheets(files)
    plots, trees, stands, mask = (
        best_sheet(sheets, role) for role in ("plots", "trees", "stands", "mask")
    )
    trees = with_more_trees(trees, plots, files) if trees else None
    # Point clouds give the plots their metrics.
    metrics = metric_tables(plots, sheets) if plots and not lidar else []
    draft.lines.append("# A Standwise project. Paths are relative to this file.")
    _crs(draft, lidar, rasters, sheets)
    draft.set("output", "results")
    draft.set("units", "metric", 'of the deliverables; or "us"')
    if rasters:
        _rasters(draft, rasters, metrics or ([plots] if plots else []))
    else:
        _lidar(draft, lidar, [folder for folder in folders if folder not in lidar])
    _plots(draft, plots, metrics, needs_place=bool(lidar))
    _trees(draft, trees, suggested_equations(lidar, [plots, stands]))
    _stands(draft, stands, mask)
    explained = _explained(plots) if plots and not trees else {}
    _model(draft, plots, bool(trees or explained), has_lidar=bool(lidar or rasters))
    _attributes(draft, explained)


def _line(setting: str, comment: str) -> str:
    return f"{setting:32}  # {comment}" if comment else setting


def _crs(
    draft: Draft, lidar: list[LidarFolder], rasters: list[FoundRaster], sheets: list[Sheet]
) -> None:
    if not all(raster.has_crs for raster in rasters):
        draft.ask('crs = "EPSG:..."', "The CRS of the rasters, which their files do not give.")
        return
    records = {(own.projection, own.prefers_wkt) for folder in lidar for own in folder.headers}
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


def _lidar(draft: Draft, chosen: list[LidarFolder], others: list[LidarFolder]) -> None:
    draft.section("lidar", bool(chosen))
    if not chosen:
        draft.offer('files = ["tiles"]', "none was found; without lidar a run ends at validation")
        draft.offer('rasters = ["metrics.tif"]', "instead of files: metrics made elsewhere")
        return
    draft.set("files", [draft.relative(folder.path) for folder in chosen], "folders or patterns")
    other = "elevation" if chosen[0].heights != "elevation" else "above-ground"
    draft.set("heights", chosen[0].heights, f'what Z holds; or "{other}"')
    if others:
        names = listing(draft.relative(folder.path) for folder in others)
        draft.lines.append(f"# Left out, because a run cannot mix the two kinds of Z: {names}")
    draft.offer("cell = 20", "metres; by default a cell has the median plot's area")


def _rasters(draft: Draft, rasters: list[FoundRaster], tables: list[Sheet]) -> None:
    draft.section("lidar")
    draft.set("rasters", [draft.relative(raster.path) for raster in rasters], "of metrics")
    # Percentiles are too much alike to be told by their values.
    for raster in [it for it in rasters if len(it.bands) > 1 and not all(it.bands)][:1]:
        columns = [header for table in tables for header in table.unread]
        draft.ask(
            f"bands = {json.dumps(['...'] * len(raster.bands))}",
            f"The names of the {len(raster.bands)} bands of {raster.path.name}, in order, as the "
            f"plots have them: {listing(columns, 60)}.",
        )


def _file(
    draft: Draft, sheet: Sheet, setting: str = "file", prefix: str = "", more: Sequence[Sheet] = ()
) -> None:
    paths = [sheet.source.path, *sheet.source.further, *(other.source.path for other in more)]
    names = [draft.relative(path) for path in paths]
    draft.set(setting, names if len(names) > 1 else names[0])
    if sheet.source.part:
        draft.set(prefix + ("sheet" if sheet.geometry is None else "layer"), sheet.source.part)


def _columns(draft: Draft, sheet: Sheet, needed: list[str], with_units: list[str]) -> None:
    """Ask for the columns that were not recognised, or that state no unit."""
    unknown = {name: "..." for name in needed if name not in sheet.columns}
    for name in with_units:
        if name in sheet.columns and sheet.columns[name].factor is None:
            unknown[name] = sheet.columns[name].header
    if unknown:
        pairs = (f"{name} = {toml_text(own)}" for name, own in unknown.items())
        draft.ask(
            f"columns = {{ {', '.join(pairs)} }}",
            f"Which columns of {sheet.source.path.name} are {listing(unknown)}; change the unit in "
            f"a name if need be. It has {listing(sheet.cells.columns, 20)}.",
        )


def _plots(draft: Draft, sheet: Sheet | None, metrics: list[Sheet], needs_place: bool) -> None:
    draft.section("plots")
    if sheet is None:
        draft.ask('file = "plots.csv"', "The plot sheet, with plot_id, x, y and radius_m.")
        return
    _file(draft, sheet, more=metrics)
    needed = list(PLOTS.required)
    if needs_place and sheet.geometry is None and "longitude" not in sheet.columns:
        needed += ["x", "y"]
    sizes: list[str] = [name for name in ("radius_m", "area_m2") if name in sheet.columns]
    is_drawn = sheet.geometry is not None and sheet.geometry.area.gt(0).any()
    is_sized = (
        is_drawn
        or sheet.convention is FIA_PLOTS
        or any(sheet.columns[name].factor for name in sizes)
    )
    _columns(draft, sheet, needed, [] if is_sized else sizes)
    if needs_place and not (is_sized or sizes):
        draft.ask("radius_m = 12", "The plots' radius, unless a column that you name gives it.")
    visit = find_name("INVYR", sheet.cells) or find_name("eventID", sheet.cells)
    if visit and not sheet.text("plot_id").is_unique:
        draft.ask(
            where_setting(visit, LATEST), "Which visit to the plots is nearest to the flight."
        )
    clusters = [
        own for own in sheet.cells if re.fullmatch("(cluster|tract)(id|no)?", name_key(own))
    ]
    if (
        clusters
        and sheet.cells[clusters[0]].nunique() > 1
        and sheet.cells[clusters[0]].ne("").all()
    ):
        draft.set("group", clusters[0], "these plots are held out together in validation")
    else:
        draft.offer('group = "cluster_id"', "plots to hold out together in validation")
    draft.offer('sample = "random"', "if it is one; adds a design-based check of the totals")


def _trees(draft: Draft, sheet: Sheet | None, equations: dict[str, str]) -> None:
    draft.section("trees", sheet is not None)
    if sheet is None:
        draft.offer('file = "trees.csv"', "none was found; it needs plot_id and dbh_cm")
        return
    _file(draft, sheet)
    _columns(draft, sheet, list(TREES.required), list(sheet.columns))
    if sheet.source.class_unit:
        draft.ask('class_unit = "cm"', 'The unit of the diameter classes: "cm", "in" or "mm".')
    draft.offer("subplots = [{ below_cm = 7.5, area_m2 = 40 }]", "if small trees had a subplot")
    for line, comment in equations.items():
        draft.offer(line, comment)
    if "volume_m3" not in sheet.columns:
        example = 'volume_m3 = { other = "0.45 * basal_area_m2 * height_m" }'
        draft.offer(example, "your own equations, by species")


def _stands(draft: Draft, sheet: Sheet | None, mask: Sheet | None) -> None:
    draft.section("stands", bool(sheet or mask))
    if sheet is None:
        draft.offer('file = "stands.gpkg"', "none was found; totals are then for the whole map")
    else:
        _file(draft, sheet)
        draft.set("id", _stand_id(sheet), f"its columns: {listing(sheet.cells.columns, 10)}")
        draft.offer('group = "owner"', "a column by which to total the stands")
        if mask is None and (forest := forest_class(sheet)):
            line = f"mask_{where_setting(*forest)}"
            draft.lines.append(_line(line, "only this land is mapped and summed; check it"))
    if mask is not None:
        _file(draft, mask, "mask", "mask_")


def _stand_id(sheet: Sheet) -> str:
    """``stand_id``, or else the column with the most distinct codes; names before numbers."""
    typed = sheet.typed(sheet.cells.columns)

    def merit(header: str) -> tuple[bool, int, bool, bool]:
        column = typed[header]
        is_text = column.dtype != float
        is_code = is_text or (column.dropna() % 1 == 0).all()
        return is_code, column.nunique(), "stand" in name_key(header), is_text

    return find_name("stand_id", typed) or max(typed, key=merit, default="stand_id")


def _model(draft: Draft, plots: Sheet | None, has_attributes: bool, has_lidar: bool) -> None:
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


def _explained(plots: Sheet) -> dict[str, dict[str, str]]:
    """The plot columns that are surely attributes, beside the standard ones."""
    standard = {plots.columns[name].header for name in STANDARD_ATTRIBUTES if name in plots.columns}
    own = [header for header in plots.cells.columns if header not in standard]
    return explained_columns(plots.typed(own).select_dtypes("number"), list(plots.cells.columns))


def _attributes(draft: Draft, explained: dict[str, dict[str, str]]) -> None:
    if explained:
        draft.lines += ["", "# These plot columns are mapped too, as what their names suggest."]
    for name, settings in explained.items():
        draft.section(f"attributes.{toml_key(name)}")
        for setting, value in settings.items():
            draft.set(setting, value)
