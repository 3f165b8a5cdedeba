"""Choosing the rows of FIA's tables of plots and trees, and linking the trees to their plots.

FIA is the US Forest Inventory and Analysis programme. Its table PLOT has a row for each *visit* to
a plot, identified by the control number CN. The tables TREE and COND (the conditions, or kinds of
land, on a plot) name their visit in PLT_CN.
"""

from dataclasses import replace

import pandas as pd

from standwise.io.sheets.conventions import FIA_PLOTS
from standwise.io.sheets.ids import as_spelled_in, with_id_of
from standwise.io.sheets.left_out import without_rows
from standwise.io.sheets.names import as_list, find_name
from standwise.io.sheets.numerals import MISSING
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings, counted

OFF_SCHEDULE = "9999"
"""The INVYR of a visit outside the inventory's panels, which FIA keeps out of its estimates."""
CONDITION_HEADERS = ("PLT_CN", "COND_STATUS_CD")
PLOT_NUMBER_HEADERS = ("STATECD", "UNITCD", "COUNTYCD", "PLOT")
"""Together these identify a plot, whatever the visit."""
NOT_FOREST_OR_NOT_SAMPLED = (2, 3)
"""The values of PLOT_STATUS_CD at which no trees are tallied."""


def optional_numbers(sheet: Sheet, name: str) -> pd.Series:
    """Return a column of numbers, which are all missing if the sheet lacks the column."""
    header = find_name(name, sheet.cells)
    return sheet.as_numbers(header) if header else pd.Series(float("nan"), sheet.cells.index)


def has_national_design(plots: Sheet) -> pd.Series:
    """Return which rows state the four-subplot design, which all have since field guide 1.0."""
    return (optional_numbers(plots, "DESIGNCD") == 1) | (optional_numbers(plots, "MANUAL") >= 1)


def without_condition_tables(parts: list[Sheet]) -> list[Sheet]:
    """Return the tables of a plot sheet without COND, whose rows are conditions and not plots."""

    def is_of_conditions(table: Sheet) -> bool:
        # A table with coordinates is the user's own join of PLOT and COND, and is kept.
        has_coordinates = "x" in table.columns or "longitude" in table.columns
        has_headers = all(find_name(name, table.cells) for name in CONDITION_HEADERS)
        return has_headers and not has_coordinates

    others = [part for part in parts if not is_of_conditions(part)]
    return others or parts


def sampled_plots(sheet: Sheet, findings: Findings) -> Sheet:
    """Return the scheduled visits that were made.

    Those that found no forest stay until a visit is chosen, or else a cleared plot would get the
    trees of its earlier visit.
    """
    number_headers = [
        header for name in PLOT_NUMBER_HEADERS if (header := find_name(name, sheet.cells))
    ]
    # A further column of ids may name each visit, and so hide that a plot has several.
    is_repeated = sheet.text("plot_id").duplicated() | sheet.cells.duplicated(number_headers)
    if "plot_id" not in sheet.declared and is_repeated.any():
        sheet = with_id_of(sheet, number_headers)
    # PLOT_STATUS_CD 3 is a visit at which the plot was not sampled.
    is_skipped = sheet.column_text("PLOT_STATUS_CD").str.startswith("3")
    return _without_off_schedule(without_rows(sheet, is_skipped, "not sampled", findings), findings)


def _without_off_schedule(sheet: Sheet, findings: Findings) -> Sheet:
    """Leave out the visits off the schedule, unless the user chose them or there are no others."""
    is_off = sheet.column_text("INVYR").str.startswith(OFF_SCHEDULE)
    chosen = [value for values in sheet.source.where.values() for value in as_list(values)]
    if OFF_SCHEDULE in chosen or is_off.all():
        return sheet
    return without_rows(sheet, is_off, f"off the schedule (INVYR {OFF_SCHEDULE})", findings)


def published_plots(sheet: Sheet, findings: Findings) -> Sheet:
    """Return the plots under the id of their visit, CN, or a PLOT_ID that serves as one."""
    if {"latitude", "longitude"} <= sheet.columns.keys() and "x" not in sheet.columns:
        findings.advise(
            f"{sheet.name}: the coordinates that FIA publishes are moved by up to a mile. Only "
            "the true ones can be used with lidar."
        )
    # Only an id that ``sampled_plots`` joined from state, county and plot is replaced. If that id
    # still repeats, it stays, so that the user is asked to choose a visit.
    is_joined_id = bool(sheet.id_parts) and "plot_id" not in sheet.declared
    if not is_joined_id or not sheet.text("plot_id").is_unique:
        return sheet
    id_header = find_name("PLOT_ID", sheet.cells)
    if id_header and sheet.with_left_out_rows().cells[id_header].is_unique:
        return with_id_of(sheet, [id_header])
    return with_id_of(sheet, [sheet.header("CN", "plot_id")])


def trees_of_visits(sheet: Sheet, plots: Sheet | None, findings: Findings) -> Sheet:
    """Return the trees of the plot table's visits, which they name by PLT_CN whatever the id.

    The trees of visits that the plot table leaves out are left out too. The others get the id that
    the plot table gives to their visit, unless the user has named the trees' column of ids.
    """
    if plots is None or plots.convention is not FIA_PLOTS:
        return _without_off_schedule(sheet, findings)
    all_visits = pd.concat([plots.cells, plots.left_out])[plots.column_text("CN").name]
    visits = as_spelled_in(sheet.column_text("PLT_CN"), all_visits)
    if visits.isna().all() or not all_visits.is_unique:  # CN cannot link the two tables.
        return _without_off_schedule(sheet, findings)
    # ``visits`` is missing for a tree of an unknown visit, and ``ids`` also for an unused one.
    ids = visits.map(dict(zip(plots.column_text("CN"), plots.text("plot_id"), strict=True)))
    is_unused = visits.notna() & ids.isna()
    if is_unused.any():
        findings.advise(
            f"{sheet.name}: {counted(is_unused.sum(), 'row')} left out with their plots' visits."
        )
    if "plot_id" not in sheet.declared:
        header = sheet.column_text("PLT_CN").name
        # If the plots are known by something other than CN, the trees get a column of those ids.
        if plots.text("plot_id").name != plots.column_text("CN").name:
            header, ids = f"plot of {header}", ids.fillna(sheet.cells[header]).astype(str)
            sheet = replace(sheet, cells=sheet.cells.assign(**{header: ids}))
        sheet = with_id_of(sheet, [header])
    return sheet.keep_rows(~is_unused)


def sampled_trees(sheet: Sheet, findings: Findings) -> Sheet:
    """Return the standing trees of the sample."""
    # STATUSCD 0 is a tree that is not in the sample, and 3 is one that was removed.
    is_gone = sheet.column_text("STATUSCD").str.fullmatch(r"[03](\.0)?")
    is_unweighted = sheet.column_text("TPA_UNADJ").str.lower().isin(MISSING)
    # A tree without TPA_UNADJ is not in the sample, unless the whole table lacks that column.
    if not is_unweighted.all():
        is_gone |= is_unweighted
    if find_name("SUBP", sheet.cells):
        # Stems are mapped from a subplot's or microplot's centre, and so cannot place the plot.
        stem_positions = {"azimuth_deg", "distance_m"} - sheet.declared.keys()
        columns = {
            name: column for name, column in sheet.columns.items() if name not in stem_positions
        }
        sheet = replace(sheet, columns=columns)
    return without_rows(sheet, is_gone, "removed, fallen or not in the sample", findings)
