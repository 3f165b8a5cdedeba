"""A first project file for a folder of inputs."""

import json
import re
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

import shapely

from standwise.errors import InputError, StandwiseError
from standwise.io.las.crs import read_reference
from standwise.io.sheets.columns import PLOTS, TREES, find_name, key
from standwise.io.sheets.placement import stated_crs
from standwise.io.sheets.sheet import Sheet
from standwise.notes import listing
from standwise.units import STANDARD_ATTRIBUTES
from standwise.workflow.inputs.folder import (
    LidarFolder,
    best_sheet,
    candidate_sheets,
    choose_lidar,
    input_files,
    lidar_folders,
)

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
    sheets = candidate_sheets(files)
    plots, trees, stands, mask = (
        best_sheet(sheets, role) for role in ("plots", "trees", "stands", "mask")
    )
    draft.lines.append("# A Standwise project. Paths are relative to this file.")
    _crs(draft, lidar, sheets)
    draft.set("output", "results")
    draft.set("units", "metric", 'of the deliverables; or "us"')
    _lidar(draft, lidar, [folder for folder in folders if folder not in lidar])
    _plots(draft, plots, needs_place=bool(lidar))
    _trees(draft, trees)
    _stands(draft, stands, mask)
    _model(draft, plots, has_trees=trees is not None, has_lidar=bool(lidar))


def _line(setting: str, comment: str) -> str:
    return f"{setting:32}  # {comment}" if comment else setting


def _crs(draft: Draft, lidar: list[LidarFolder], sheets: list[Sheet]) -> None:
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


def _file(draft: Draft, sheet: Sheet, setting: str = "file", prefix: str = "") -> None:
    draft.set(setting, draft.relative(sheet.source.path))
    if sheet.source.part:
        draft.set(prefix + ("sheet" if sheet.geometry is None else "layer"), sheet.source.part)


def _columns(draft: Draft, sheet: Sheet, needed: list[str], with_units: list[str]) -> None:
    """Ask for the columns that were not recognised, or that state no unit."""
    unknown = {name: "..." for name in needed if name not in sheet.columns}
    for name in with_units:
        if name in sheet.columns and sheet.columns[name].factor is None:
            unknown[name] = sheet.columns[name].header
    if unknown:
        pairs = (f"{name} = {json.dumps(own, ensure_ascii=False)}" for name, own in unknown.items())
        draft.ask(
            f"columns = {{ {', '.join(pairs)} }}",
            f"Which columns of {sheet.source.path.name} are {listing(unknown)}; change the unit in "
            f"a name if need be. It has {listing(sheet.cells.columns, 20)}.",
        )


def _plots(draft: Draft, sheet: Sheet | None, needs_place: bool) -> None:
    draft.section("plots")
    if sheet is None:
        draft.ask('file = "plots.csv"', "The plot sheet, with plot_id, x, y and radius_m.")
        return
    _file(draft, sheet)
    needed = list(PLOTS.required)
    if needs_place and sheet.geometry is None and "longitude" not in sheet.columns:
        needed += ["x", "y"]
    sizes: list[str] = [name for name in ("radius_m", "area_m2") if name in sheet.columns]
    is_drawn = sheet.geometry is not None and sheet.geometry.area.gt(0).any()
    is_sized = is_drawn or any(sheet.columns[name].factor for name in sizes)
    _columns(draft, sheet, needed, [] if is_sized else sizes)
    if needs_place and not (is_sized or sizes):
        draft.ask("radius_m = 12", "The plots' radius, unless a column that you name gives it.")
    clusters = [own for own in sheet.cells if re.fullmatch("(cluster|tract)(id|no)?", key(own))]
    if (
        clusters
        and sheet.cells[clusters[0]].nunique() > 1
        and sheet.cells[clusters[0]].ne("").all()
    ):
        draft.set("group", clusters[0], "these plots are held out together in validation")
    else:
        draft.offer('group = "cluster_id"', "plots to hold out together in validation")
    draft.offer('sample = "random"', "if it is one; adds a design-based check of the totals")


def _trees(draft: Draft, sheet: Sheet | None) -> None:
    draft.section("trees", sheet is not None)
    if sheet is None:
        draft.offer('file = "trees.csv"', "none was found; it needs plot_id and dbh_cm")
        return
    _file(draft, sheet)
    _columns(draft, sheet, list(TREES.required), list(sheet.columns))
    draft.offer("subplots = [{ below_cm = 7.5, area_m2 = 40 }]", "if small trees had a subplot")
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
    if mask is not None:
        _file(draft, mask, "mask", "mask_")


def _stand_id(sheet: Sheet) -> str:
    """``stand_id``, or else the column with the most distinct codes; names before numbers."""
    typed = sheet.typed(sheet.cells.columns)

    def merit(header: str) -> tuple[bool, int, bool, bool]:
        column = typed[header]
        is_text = column.dtype != float
        is_code = is_text or (column.dropna() % 1 == 0).all()
        return is_code, column.nunique(), "stand" in key(header), is_text

    return find_name("stand_id", typed) or max(typed, key=merit, default="stand_id")


def _model(draft: Draft, plots: Sheet | None, has_trees: bool, has_lidar: bool) -> None:
    draft.section("model")
    draft.set("method", "auto", 'or "knn", "spatial", "ridge"')
    if plots is None:
        return
    known = [column.header for column in plots.columns.values()]
    numeric = plots.typed(plots.cells.columns.drop(known)).select_dtypes("number").columns
    if has_trees or plots.columns.keys() & set(STANDARD_ATTRIBUTES):
        draft.offer('attributes = ["basal_area"]', "by default, all that the sheets give")
    else:
        draft.ask('attributes = ["..."]', f"What to predict, from {listing(numeric, 100)}.")
    if not has_lidar:
        draft.ask('predictors = ["..."]', "The plot columns to predict from, as there is no lidar.")
