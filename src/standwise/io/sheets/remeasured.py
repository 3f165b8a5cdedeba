"""Gather the rows of every visit to the plots in use, whichever visit the inventory takes.

The result is a tree sheet in which each visit is a plot of its own, so that the usual readers can
check it. FIA's tables have their own rules, in ``fia_remeasured``.
"""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from standwise.field.growth.visits import CUT, DEAD, LIVE, LOST, UNSAMPLED
from standwise.io.sheets import neon
from standwise.io.sheets.conventions import FIA_TREES, NEON_PLOTS, NEON_TREES
from standwise.io.sheets.dates import as_decimal_years
from standwise.io.sheets.ids import as_spelled_in, plot_values_for_trees
from standwise.io.sheets.names import find_name, name_key, words_of
from standwise.io.sheets.numerals import without_zero_decimals
from standwise.io.sheets.selection import rows_meeting
from standwise.io.sheets.sheet import Sheet
from standwise.io.sheets.status import live_trees, says_cut, status_quantity
from standwise.io.sheets.status_columns import with_status_column
from standwise.io.sheets.visit_years import ONE_VISIT_YEARS, row_years, tree_tags, visit_years
from standwise.io.sheets.visits import chosen_visit_columns, visit_columns
from standwise.io.sheets.wide_visits import (
    WIDE_YEAR,
    earlier_part,
    headers_by_year,
    previous_headers,
    stack_visits,
)
from standwise.notes import Findings

_LOST_WORDS = {"missing", "missed", "lost", "found", "absent", "gone"}
_INTERVAL = re.compile(
    r"remper|(remeasurement|growth|time)?(interval|period)(yrs?|years)?|yearssince.*"
)
_PREVIOUS_DATE = re.compile(r"(meas\w*|visit|survey|census|inv\w*)?(date|year|yr)|visit")


@dataclass(frozen=True)
class VisitRows:
    """The rows of all visits. ``rows`` and ``sheet`` have the same index."""

    sheet: Sheet
    rows: pd.DataFrame
    """Each row's ``visit``, ``tag`` and ``state``, and its own ``area_m2`` if it has one."""
    visits: pd.DataFrame
    """As in ``Visits``, with the ``area_m2`` and ``baf_m2_ha`` of each in the plot sheet."""


@dataclass(frozen=True)
class StatusCodes:
    """The crew's own codes for the states of trees."""

    live: Collection[str] = ()
    dead: Collection[str] = ()
    cut: Collection[str] = ()


def visit_rows(
    trees: Sheet, plots: Sheet, years_in_use: pd.Series, codes: StatusCodes, findings: Findings
) -> VisitRows | None:
    """Return the rows of all visits, or None if no plot has trees at two dated visits.

    ``years_in_use`` has the decimal year of the visit that each plot takes, by its id.
    """
    assert trees.unselected is not None and plots.unselected is not None
    sheet, plot_rows = trees.unselected, _visits_made(plots.unselected, years_in_use.index)
    ids = as_spelled_in(sheet.text("plot_id"), years_in_use.index)
    sheet, ids = replace(sheet.keep_rows(ids.notna()), left_out=None), ids.dropna()
    is_recalled = pd.Series(False, ids.index)
    years = _years_of_rows(sheet, ids, plots.unselected, plot_rows)
    if years is None:
        unfolded = _with_other_diameters(sheet, plots, ids.map(years_in_use), findings)
        if unfolded is None:
            return None
        sheet, years, is_recalled = unfolded
        ids = as_spelled_in(sheet.text("plot_id"), years_in_use.index)
    rows = pd.DataFrame({"plot_id": ids, "year": visit_years(ids, years), "tag": tree_tags(sheet)})
    sheet = with_status_column(sheet, findings)
    rows["state"] = tree_states(sheet, codes, findings)
    is_wanted = rows_meeting(sheet, ignored=chosen_visit_columns(sheet))
    if sheet.convention is NEON_TREES:
        is_wanted &= ~sheet.column_text("growthForm").str.contains(neon.NOT_TREES, case=False)
    rows.loc[~is_wanted & (rows["state"] == LIVE), "state"] = UNSAMPLED
    has_wanted = is_wanted.groupby([rows["plot_id"], rows["year"]]).transform("any")
    rows = rows.assign(is_recalled=is_recalled)[has_wanted.fillna(False).astype(bool)]

    visits = _all_visits(rows, plot_rows, is_whole_list=plots.convention is NEON_PLOTS)
    numbers = visits[["plot_id", "year"]].assign(visit=visits.index)
    rows["visit"] = rows[["plot_id", "year"]].merge(numbers, how="left")["visit"].to_numpy()
    rows = rows.dropna(subset="visit").astype({"visit": int})
    sheet = replace(sheet, cells=sheet.cells.loc[rows.index])
    is_small = sheet.column_text("growthForm").str.contains("sapling|small", case=False)
    rows["area_m2"] = rows["visit"].map(visits.pop("small_area_m2")).where(is_small)
    return VisitRows(sheet, rows[["visit", "tag", "state", "area_m2"]], visits)


def tree_states(sheet: Sheet, codes: StatusCodes, findings: Findings) -> pd.Series:
    """Return whether each row's tree is live, dead, cut, lost or unsampled."""
    quantity = status_quantity(sheet)
    texts = sheet.text(quantity or "status")
    cut_codes = {without_zero_decimals(code).casefold() for code in codes.cut}
    is_fia = sheet.convention is FIA_TREES and name_key(str(texts.name)) == "statuscd"

    def other_state(text: str) -> str | None:
        code, words = without_zero_decimals(text).casefold(), set(words_of(text))
        if code in cut_codes or says_cut(text) or (is_fia and code == "3"):
            return CUT
        if (is_fia and code == "0") or words & {"qualifies", "tag", "fate"}:
            return UNSAMPLED
        if words & _LOST_WORDS and not words & {"live", "alive", "top"}:
            return DEAD if words & {"dead", "burned", "herbivory"} else LOST
        return None

    states = texts.map({text: other_state(text) for text in texts.unique()}).astype(object)
    has_dbh = sheet.filled("dbh_cm") & (sheet.as_numbers(sheet.columns["dbh_cm"].header) != 0)
    # A row with neither a status nor a diameter marks an empty plot, or a tree that is gone.
    states = states.mask(states.isna() & ~has_dbh & ~sheet.filled(quantity or "status"), LOST)
    others = sheet.keep_rows(states.isna())
    is_live = live_trees(others, codes.live, codes.dead, findings)
    states = states.fillna(is_live.map({True: LIVE, False: DEAD}))
    if is_fia:  # The cause of death 80 is silviculture or land clearing.
        is_killed = sheet.column_text("AGENTCD").map(without_zero_decimals) == "80"
        states = states.mask(is_killed & (states == DEAD), CUT)
    return states.mask((states == LIVE) & ~has_dbh, UNSAMPLED).astype(str)


def _visits_made(plots: Sheet, plot_ids: pd.Index) -> pd.DataFrame:
    """Return the plot sheet's rows of these plots: ``plot_id``, ``year``, and the plot's size."""
    is_made = rows_meeting(plots, ignored=chosen_visit_columns(plots))
    if plots.convention is NEON_PLOTS:
        is_made &= plots.cells.index.isin(neon.sampled_plots(plots, Findings()).cells.index)
    ids, quiet = plots.text("plot_id"), Findings()
    dated = row_years(plots, ids)
    small_header = find_name("totalSampledAreaShrubSapling", plots.cells)
    area_m2 = plots.positive("area_m2", quiet)
    rows = pd.DataFrame(
        {
            "plot_id": ids,
            "year": dated.years if dated else math.nan,
            "area_m2": area_m2.fillna(math.pi * plots.positive("radius_m", quiet) ** 2),
            "baf_m2_ha": plots.positive("baf_m2_ha", quiet),
            "small_area_m2": plots.as_numbers(small_header) if small_header else math.nan,
            "is_made": is_made,
        }
    )
    if dated is None:  # With one row for each plot, the sizes are those of the visit in use.
        rows[["area_m2", "baf_m2_ha"]] = math.nan
    return rows[ids.isin(plot_ids)]


def _years_of_rows(
    sheet: Sheet, ids: pd.Series, plots: Sheet, plot_rows: pd.DataFrame
) -> pd.Series | None:
    """Return the year of each row of a long table, from its own dates or its visit's plot row."""
    if sheet.declared.get("visit") == []:
        return None
    if dated := row_years(sheet, ids):
        return dated.years
    if plot_rows["year"].isna().all():
        return None
    for header in visit_columns(sheet, like=[]):
        if plot_header := find_name(header, plots.cells):
            visits = plots.cells.loc[plot_rows.index, plot_header].map(without_zero_decimals)
            by_visit = plot_rows["year"].groupby([plot_rows["plot_id"], visits]).first()
            keys = pd.MultiIndex.from_arrays([ids, sheet.cells[header].map(without_zero_decimals)])
            years = by_visit.reindex(keys).set_axis(ids.index)
            if (years.groupby(ids).nunique() > 1).any():
                return years
    return None


def _with_other_diameters(
    sheet: Sheet, plots: Sheet, own_years: pd.Series, findings: Findings
) -> tuple[Sheet, pd.Series, pd.Series] | None:
    """Return the sheet with rows added for its further columns of diameters, if it has any.

    The other results are each row's year, and whether it comes from a previous diameter.
    """
    dbh_header = sheet.columns["dbh_cm"].header
    others: list[tuple[dict[str, str], pd.Series]] = [
        (stems, pd.Series(year + 0.5, own_years.index))
        for year, stems in headers_by_year(sheet.cells.columns).items()
        if dbh_header not in stems.values()
    ]
    is_recalled = not others
    if is_recalled:
        stems = previous_headers(sheet.unread)
        if earlier_part(sheet, stems) is None:
            return None
        others = [(stems, _previous_years(sheet, plots, own_years))]
    parts = [sheet.cells.assign(**{WIDE_YEAR: own_years.astype(str)})]
    for stems, years in others:
        if found := earlier_part(sheet, stems):
            sheet, part = found
            parts.append(part.assign(**{WIDE_YEAR: years.astype(str)})[years.notna()])
    if own_years.isna().all() or not sum(map(len, parts[1:])):
        findings.errors.append(
            f"{sheet.name} has earlier diameters, but not the dates of both visits. Give the "
            "columns date and prev_date, or years between the visits as interval_years."
        )
        return None
    stacked = stack_visits(sheet, parts)
    years = stacked.cells[WIDE_YEAR].astype(float)
    is_earlier = years < years.groupby(stacked.text("plot_id")).transform("max") - ONE_VISIT_YEARS
    return stacked, years, is_earlier & is_recalled


def _previous_years(sheet: Sheet, plots: Sheet, own_years: pd.Series) -> pd.Series:
    """Return the year of each previous diameter, from a date or an interval in either sheet."""
    years = pd.Series(np.nan, own_years.index)
    for table in (sheet, plots):
        dates = [
            as_decimal_years(table.cells[header])
            for stem, header in previous_headers(table.cells.columns).items()
            if _PREVIOUS_DATE.fullmatch(stem)
        ]
        intervals = [
            table.as_numbers(header)
            for header in table.cells
            if _INTERVAL.fullmatch(name_key(header))
        ]
        for position, values in enumerate([*dates, *intervals]):
            of_trees = values if table is sheet else plot_values_for_trees(sheet, plots, values)
            years = years.fillna(of_trees if position < len(dates) else own_years - of_trees)
    return years.where(years < own_years)


def _all_visits(rows: pd.DataFrame, plot_rows: pd.DataFrame, is_whole_list: bool) -> pd.DataFrame:
    """Return the visits that have rows, and those that only the plot sheet lists, in order.

    With ``is_whole_list``, a visit counts only if the plot sheet has it.
    """
    visits = rows.groupby(["plot_id", "year"], as_index=False)["is_recalled"].all()
    listed = plot_rows.rename(columns={"year": "listed_year"}).assign(row=plot_rows.index)
    pairs = visits.merge(listed, on="plot_id")
    pairs["gap"] = (pairs["year"] - pairs["listed_year"]).abs()
    # A bare year may be compared with a day of that year or the next.
    pairs = pairs[~(pairs["gap"] >= 1)].sort_values("gap").drop_duplicates(["plot_id", "year"])
    visits = visits.merge(pairs.drop(columns=["is_recalled", "listed_year", "gap"]), how="left")
    # A visit without rows found no trees, unless the tree sheet has nothing at all from that time.
    empty = plot_rows.drop(index=pairs["row"]).dropna(subset="year")
    gaps = np.abs(empty["year"].to_numpy()[:, None] - visits["year"].round(1).unique())
    empty = empty[(gaps < 1).any(axis=1)].assign(is_recalled=False)
    visits = pd.concat([visits.drop(columns="row"), empty])
    visits = visits[visits["is_made"].astype("boolean").fillna(not is_whole_list)]
    visits = visits.drop(columns="is_made").sort_values(["plot_id", "year"], ignore_index=True)
    is_first = ~visits["plot_id"].duplicated()
    return visits.assign(previous=np.where(is_first, -1, visits.index - 1))
