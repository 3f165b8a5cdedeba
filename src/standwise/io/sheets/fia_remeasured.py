"""Gather FIA's remeasurements, from the previous diameter that it notes for each tree.

A visit with a remeasurement period, REMPER, lists every tree of the visit before it: with PREVDIA
and PREV_STATUS_CD, and with what became of it. So each such visit gives a period by itself, on the
land that was tallied both times, whether or not the tables hold the earlier visit.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from standwise.field.growth.visits import LIVE, UNSAMPLED
from standwise.io.sheets import fia
from standwise.io.sheets.conventions import FIA_PLOTS, FIA_TREES
from standwise.io.sheets.fia_design import ROUNDING, SHARE_COLUMNS, apply_fia_design
from standwise.io.sheets.footprints import FieldSample
from standwise.io.sheets.ids import as_spelled_in, joined_ids, plot_values_for_trees, with_id_of
from standwise.io.sheets.names import find_name
from standwise.io.sheets.numerals import without_zero_decimals
from standwise.io.sheets.remeasured import StatusCodes, VisitRows, tree_states
from standwise.io.sheets.selection import rows_meeting
from standwise.io.sheets.sheet import Sheet
from standwise.io.sheets.visit_years import row_years
from standwise.io.sheets.visits import chosen_visit_columns
from standwise.notes import Findings

MIN_SUBPLOT_DIA_IN = 5.0
"""Thinner trees are tallied on the microplots."""


def has_previous_diameters(trees: Sheet, plots: Sheet) -> bool:
    """Return whether these are FIA's trees, with all that it takes to recall the previous visit."""
    needed = ("PREVDIA", "PREV_STATUS_CD", "TPA_UNADJ", "DIA", "STATUSCD", "PLT_CN")
    has_period = any(find_name("REMPER", sheet.cells) for sheet in (trees, plots))
    has_columns = all(find_name(name, trees.cells) for name in needed)
    return trees.convention is FIA_TREES and has_columns and has_period


def fia_visit_rows(
    trees: Sheet, plots: Sheet, years_in_use: pd.Series, findings: Findings
) -> VisitRows | None:
    """Return the rows of all visits to the plots in use, with those that are recalled."""
    sheet, plot_rows, visits = _all_visits(trees, plots, years_in_use)
    plot_row = plot_values_for_trees(sheet, plot_rows, plot_rows.cells.index.to_series())
    is_wanted = plot_row.notna() & rows_meeting(sheet, [*chosen_visit_columns(sheet), "STATUSCD"])
    heights = (
        sheet.text("height_m").groupby(sheet.column_text("CN")).first().drop("", errors="ignore")
    )
    sheet, plot_row = replace(sheet, cells=sheet.cells[is_wanted]), plot_row[is_wanted].astype(int)
    periods = fia.optional_numbers(sheet, "REMPER").groupby(plot_row).first()
    visits["period"] = fia.optional_numbers(plot_rows, "REMPER").fillna(periods)
    # After a change of design, a visit has a period but no previous trees.
    is_recalled = fia.optional_numbers(sheet, "PREV_STATUS_CD").isin((1, 2))
    is_recalled &= (fia.optional_numbers(sheet, "PREVDIA") > 0) & (
        plot_row.map(visits["period"]) > 0
    )
    if not is_recalled.any():
        return None

    parts = [sheet.cells, _previous_cells(sheet, plot_rows, heights)[is_recalled]]
    cells = pd.concat(parts)
    origins: dict[str | None, pd.DataFrame] = {
        None: sheet.origin().loc[cells.index].reset_index(drop=True)
    }
    rows = pd.DataFrame({"plot_row": plot_row[cells.index].to_numpy()})
    rows["is_recalled"] = rows.index >= len(sheet.cells)
    sheet = replace(sheet, cells=cells.reset_index(drop=True), origins=origins, left_out=None)
    sample = apply_fia_design(FieldSample(plot_rows, sheet), False, findings)
    assert sample.trees is not None
    sheet, visits = sample.trees, visits.loc[sample.plots.cells.index].dropna(subset="year")
    rows = rows.loc[sheet.cells.index]
    rows["state"] = tree_states(sheet, StatusCodes(), findings)
    is_unweighted = fia.optional_numbers(sheet, "TPA_UNADJ").isna() & (rows["state"] == LIVE)
    rows.loc[is_unweighted, "state"] = UNSAMPLED
    rows["tag"] = rows.index.map(dict(enumerate(cells.index.astype(str))))

    recalled = visits[visits.index.isin(rows.loc[rows["is_recalled"], "plot_row"])]
    recalled = recalled.assign(year=recalled["year"] - recalled["period"], is_recalled=True)
    visits = pd.concat([recalled, visits.assign(is_recalled=False)]).rename_axis("plot_row")
    visits = visits.reset_index().sort_values(["plot_id", "year"], ignore_index=True)
    numbers = pd.Series(visits.index, pd.MultiIndex.from_frame(visits[["plot_row", "is_recalled"]]))

    def number_of(table: pd.DataFrame, is_recalled: pd.Series) -> np.ndarray:
        keys = pd.MultiIndex.from_arrays([table["plot_row"], is_recalled])
        return numbers.reindex(keys, fill_value=-1).to_numpy()

    rows["visit"] = number_of(rows, rows["is_recalled"])
    previous = number_of(visits, pd.Series(True, visits.index))
    visits["previous"] = np.where(visits["is_recalled"], -1, previous)
    rows = rows.loc[rows["visit"] >= 0, ["visit", "tag", "state"]].assign(area_m2=np.nan)
    visits = visits.drop(columns=["plot_row", "period"]).assign(area_m2=np.nan, baf_m2_ha=np.nan)
    return VisitRows(replace(sheet, cells=sheet.cells.loc[rows.index]), rows, visits)


def _all_visits(
    trees: Sheet, plots: Sheet, years_in_use: pd.Series
) -> tuple[Sheet, Sheet, pd.DataFrame]:
    """Return the sheets with each visit as a plot, and the ``plot_id`` and ``year`` of each visit.

    Only FIA's own table of plots tells which other visits are to the same plot.
    """
    assert trees.unselected is not None and plots.unselected is not None
    sheet, ids = trees.unselected, plots.text("plot_id")
    if plots.convention is not FIA_PLOTS or "plot_id" in trees.declared:
        is_in_use = sheet.column_text("PLT_CN").isin(trees.column_text("PLT_CN"))
        visits = pd.DataFrame({"plot_id": ids, "year": ids.map(years_in_use)})
        return sheet.keep_rows(is_in_use), plots, visits
    rows = fia.sampled_plots(plots.unselected, Findings())
    headers = [
        header for name in fia.PLOT_NUMBER_HEADERS if (header := find_name(name, rows.cells))
    ]
    plot_ids = joined_ids(rows, headers).map(
        dict(zip(joined_ids(plots, headers), ids, strict=True))
    )
    rows = with_id_of(rows, [rows.header("CN", "plot_id")])
    sheet = with_id_of(sheet, [sheet.header("PLT_CN", "plot_id")])
    # A table of trees may have been cut down to the visits in use.
    has_trees = rows.text("plot_id").isin(
        as_spelled_in(sheet.text("plot_id"), rows.text("plot_id"))
    )
    rows = rows.keep_rows(plot_ids.notna() & (has_trees | rows.cells.index.isin(ids.index)))
    dated = row_years(rows)
    years = dated.years if dated else np.nan
    return sheet, rows, pd.DataFrame({"plot_id": plot_ids[rows.cells.index], "year": years})


def _previous_cells(sheet: Sheet, plots: Sheet, heights: pd.Series) -> pd.DataFrame:
    """Return the rows as they were at the previous visit. ``heights`` has each record's, by CN.

    A tree's previous diameter tells on which frame it was tallied, and so gives its TPA_UNADJ.
    """
    dia_in = fia.optional_numbers(sheet, "PREVDIA")
    subplot, microplot, macroplot = SHARE_COLUMNS.values()
    is_on_macroplot = (fia.optional_numbers(sheet, "TPA_UNADJ") / macroplot - 1).abs() < ROUNDING
    least_macro_in = fia.optional_numbers(sheet, "DIA").where(is_on_macroplot)
    break_in = plot_values_for_trees(
        sheet, plots, fia.optional_numbers(plots, "MACRO_BREAKPOINT_DIA")
    )
    break_in = break_in.where(break_in > 0).fillna(
        least_macro_in.groupby(sheet.text("plot_id")).transform("min")
    )
    factors = np.select(
        [dia_in < MIN_SUBPLOT_DIA_IN, dia_in >= break_in], [microplot, macroplot], subplot
    )
    previous_record = sheet.column_text("PREV_TRE_CN").map(without_zero_decimals)
    changes = {
        "DIA": sheet.column_text("PREVDIA"),
        "STATUSCD": sheet.column_text("PREV_STATUS_CD"),
        "TPA_UNADJ": pd.Series(factors, dia_in.index).map("{:.6f}".format),
        "HT": previous_record.map(heights.rename(without_zero_decimals)).fillna(""),
        "AGENTCD": "",
        "ACTUALHT": "",
    }
    cells = sheet.cells.assign(
        **{
            header: texts
            for name, texts in changes.items()
            if (header := find_name(name, sheet.cells))
        }
    )
    if "volume_m3" in sheet.columns:
        cells[sheet.columns["volume_m3"].header] = ""
    return cells
