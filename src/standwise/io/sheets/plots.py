"""Reading the plot sheet: the plots' ids, places and sizes, and the user's own columns."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd
import shapely

from standwise.io.crs import unit_m
from standwise.io.sheets.columns import PLOTS
from standwise.io.sheets.coordinates import has_corner_rows
from standwise.io.sheets.dates import as_dates
from standwise.io.sheets.footprints import placed_footprints
from standwise.io.sheets.ids import explain_unknown_ids
from standwise.io.sheets.names import name_key, toml_text
from standwise.io.sheets.placement import Target, place
from standwise.io.sheets.plot_shapes import check_rounding, from_corner_rows, plot_shapes
from standwise.io.sheets.programme_design import apply_programme_design
from standwise.io.sheets.records import read_sheet
from standwise.io.sheets.selection import visit_setting
from standwise.io.sheets.sheet import Sheet, SheetFile
from standwise.notes import Findings
from standwise.survey import Survey
from standwise.units import STANDARD_ATTRIBUTES

MIN_PLOT_AREA_M2, MAX_PLOT_AREA_M2 = 1.0, 1e6
"""A size beyond these limits is taken for a mistake of units."""
MAX_AREA_MISMATCH = 0.05
"""A plot's stated area and that of its stated radius may differ by this share."""


@dataclass(frozen=True)
class PlotSheet:
    """The plots as ``Survey`` holds them, with the sheet that they came from."""

    sheet: Sheet
    plots: pd.DataFrame
    crs: str | None
    visit_days: pd.DataFrame | None = None
    """The ``first`` and ``last`` day of each plot's visit, once they have been read."""

    def by_plot(self, values: pd.Series) -> pd.Series:
        """Return values of the sheet's rows, indexed by plot and in the order of the plots."""
        return values.loc[self._rows].set_axis(self._rows.index)

    @cached_property
    def _rows(self) -> pd.Series:
        """The sheet's row of each plot."""
        return _by_plot(self.sheet, self.sheet.cells.index.to_series())


def read_plots(
    path: str | Path,
    crs: str | None = None,
    to_crs: str | None = None,
    columns: Mapping[str, str] | None = None,
    footprint: shapely.Geometry | None = None,
    headers_hold: Callable[[], bool] = lambda: True,
) -> Survey:
    """Read plots from a CSV file, a workbook or a layer of points or polygons.

    ``crs`` is for a file that carries none, and ``columns`` maps expected names to the sheet's own.
    With the ``footprint`` of the lidar, in ``to_crs``, every plot needs a place and a size, and
    swapped coordinates are caught. All problems are raised together as one ``InputError``.
    """
    findings = Findings()
    sheet = read_sheet(SheetFile(Path(path), columns or {}), PLOTS, findings)
    sample = apply_programme_design(sheet, None, findings, needs_outlines=footprint is not None)
    target = Target(crs=to_crs, footprint=footprint, headers_hold=headers_hold).of_command(crs)
    plot_sheet = plots_of(sample.plots, target, findings, footprints=sample.footprints)
    findings.raise_errors()
    return Survey(plot_sheet.plots, None, plot_sheet.crs, tuple(findings.notes))


def plots_of(
    sheet: Sheet,
    target: Target,
    findings: Findings,
    default_area_m2: float | None = None,
    footprints: pd.DataFrame | None = None,
) -> PlotSheet:
    """Check a plot sheet, and return its plots with their places and sizes.

    Anything that is wrong is recorded in the findings, and is missing in the result. ``footprints``
    are those of a ``FieldSample``, and overrule the sizes of the plots that have them.
    """
    has_size = bool(default_area_m2 or sheet.columns.keys() & {"radius_m", "area_m2"})
    shapes, stated_crs = plot_shapes(sheet, target, has_size, findings)
    if has_corner_rows(sheet, shapes):
        sheet, shapes = from_corner_rows(sheet, shapes, findings)
    _check_ids(sheet, findings)
    # ``attempt`` records an ``InputError`` among the findings, in place of raising it.
    # If the shapes cannot be placed they stay None, and the rest of the sheet is still checked.
    given = shapes
    shapes, crs = given.map(lambda _: None), target.crs
    with findings.attempt():
        shapes, crs = place(sheet, given, stated_crs, target, findings)
    is_polygon = pd.Series(shapely.get_dimensions(shapes.to_numpy()) == 2, index=shapes.index)
    outlines = shapes.where(is_polygon, None)
    centres = shapely.centroid(shapes.to_numpy())
    area = _areas(sheet, shapely.area(outlines) * unit_m(crs) ** 2, default_area_m2, findings)
    if footprints is not None:
        footprints = footprints.reindex(shapes.index)
        placed = placed_footprints(footprints, shapes, crs, findings)
        outlines = placed.where(placed.notna(), outlines)
        area = footprints["area_m2"].astype(float).fillna(area)
    if target.footprint is not None and area.isna().any():
        findings.errors += missing_sizes(sheet, area.isna(), "to be measured in the lidar")
    check_rounding(sheet, area, stated_crs, target, findings)
    table = _own_columns(sheet).assign(
        x=shapely.get_x(centres), y=shapely.get_y(centres), area_m2=area, outline=outlines
    )
    leading_columns = ["x", "y", "area_m2", "outline"]
    return PlotSheet(
        sheet, _by_plot(sheet, table[[*leading_columns, *table.columns.drop(leading_columns)]]), crs
    )


def _by_plot(sheet: Sheet, values: pd.Series) -> pd.Series:
    """Index values by sorted plot id, leaving out the rows whose id is empty or repeated."""
    ids = sheet.text("plot_id")
    usable = (ids != "") & ~ids.duplicated()
    return values[usable].set_axis(pd.Index(ids[usable], name="plot_id")).sort_index()


def _check_ids(sheet: Sheet, findings: Findings) -> None:
    """Record an error for plot ids that are empty or repeated."""
    ids = sheet.text("plot_id")
    findings.errors += sheet.row_messages(
        ids == "", "plot_id", "is empty. Name the plot or remove the row."
    )
    repeated = ids.duplicated(keep=False) & (ids != "")
    if repeated.any():
        cause = explain_unknown_ids([], ids[repeated].unique())
        findings.errors += sheet.row_messages(
            repeated, "plot_id", f"is repeated.{cause} {_cure_for_repeats(sheet, repeated)}"
        )


def _cure_for_repeats(sheet: Sheet, repeated: pd.Series) -> str:
    """Return advice on repeated ids.

    If a column of dates or codes tells the rows of one id apart, the advice gives the setting that
    uses that column.
    """
    cells, id_header = sheet.cells[repeated], sheet.columns["plot_id"].header
    distinguishing = [
        header for header in sheet.unread if not cells[[id_header, header]].duplicated().any()
    ]
    for header in distinguishing:
        if as_dates(cells[header]) is not None or name_key(header) in ("visit", "eventid"):
            return (
                "Of several visits, keep the one nearest to the flight in [plots], as in "
                f"{visit_setting(cells[header])}."
            )
    # A column of codes, such as the stand, repeats its values. A measurement seldom does.
    codes = [header for header in distinguishing if cells[header].nunique() <= len(cells) / 2]
    if codes:
        both = f"[{toml_text(codes[0])}, {toml_text(id_header)}]"
        return (
            f"If a plot is known by two columns, set columns = {{ plot_id = {both} }} in [plots]."
        )
    return (
        "Give each plot one row and an id of its own; of several visits, keep the one nearest to "
        "the flight."
    )


def _areas(sheet: Sheet, drawn: pd.Series, default: float | None, findings: Findings) -> pd.Series:
    """Return each plot's area in m², from a column, or else its polygon, or else the setting.

    A column that does not state its unit is not used.
    """
    area, radius = (
        sheet.positive(name, findings)
        if name in sheet.columns and sheet.columns[name].factor
        else pd.Series(math.nan, index=drawn.index)
        for name in ("area_m2", "radius_m")
    )
    circle = math.pi * radius**2
    findings.errors += sheet.row_messages(
        (circle / area - 1).abs() > MAX_AREA_MISMATCH,
        "radius_m",
        f"does not give the area that stands beside it. Correct one, or "
        f"{sheet.how_to_ignore('radius_m')}.",
    )
    for fallback in (circle, drawn, default or math.nan):
        area = area.fillna(fallback)
    findings.errors += sheet.row_messages(
        area.notna() & ~area.between(MIN_PLOT_AREA_M2, MAX_PLOT_AREA_M2),
        "plot_id",
        "is smaller than 1 m² or larger than 100 ha. Check the unit of its radius or area.",
    )
    return area


def missing_sizes(sheet: Sheet, rows: pd.Series, purpose: str) -> list[str]:
    """Return the errors for these rows, which have no size.

    A row whose size is filled in but wrong is skipped, since it has an error already. ``purpose``
    completes the sentence "Plots need a size ...".
    """
    sizes = [name for name in ("radius_m", "area_m2") if name in sheet.columns]
    for name in sizes:
        if sheet.columns[name].factor is None:
            return [sheet.unit_question(name)]
        rows = rows & ~sheet.filled(name)
    cure = f"Plots need a size {purpose}: give a column radius_m or area_m2, or set it in [plots]."
    if not sizes and rows.all():
        return [f"{sheet.name} has no radius or area. {cure}"]
    return sheet.row_messages(rows, "plot_id", f"has no radius or area. {cure}")


def _own_columns(sheet: Sheet) -> pd.DataFrame:
    """Return the sheet's other columns, and its standard attributes again in metric units."""
    id_and_place = [
        sheet.columns[name].header for name in ("plot_id", "x", "y") if name in sheet.columns
    ]
    table = sheet.typed(sheet.cells.columns.drop([*id_and_place, "plot_id"], errors="ignore"))
    standard = {
        name: table[column.header] * (column.factor or 1.0)
        for name, column in sheet.columns.items()
        if name in STANDARD_ATTRIBUTES and table[column.header].dtype == float
    }
    return table.assign(**standard)
