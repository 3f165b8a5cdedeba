"""Which records of FVS's tree table are trees of the sample.

``fvs_design`` defines the words *stand*, *point* and *record*. A *site tree* is measured only to
tell the site index, and may stand outside the plot.
"""

from dataclasses import replace

import pandas as pd

from standwise.io.sheets.conventions import FVS_PLOTS
from standwise.io.sheets.fvs_design import (
    ONE_ROW,
    STAND_MATCH,
    with_fvs_design,
    without_working_columns,
)
from standwise.io.sheets.fvs_keys import is_by_stand, is_filled, point_keys
from standwise.io.sheets.ids import as_spelled_in
from standwise.io.sheets.left_out import without_rows
from standwise.io.sheets.names import find_name, name_key
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings, listing
from standwise.units import BREAST_HEIGHT_M, FOOT_M

SEEDLING_CM = 0.26
"""FVS gives a diameter of 0.1 inch to trees that do not reach breast height."""
US_BREAST_HEIGHT_M = 4.5 * FOOT_M
SITE_TREE_DAMAGE, OFF_PLOT_SEVERITIES = 28, (3, 4)
"""The damage code that marks a site tree, and the severities that put it off the plot."""
NONSTOCKABLE_TREE_VALUE = 8
"""A live record with this TreeValue is no tree, but marks a point where none can grow."""
FIRST_DEAD_HISTORY = 6
"""The codes of History from this one up are dead trees."""


def sampled_trees(sheet: Sheet, plots: Sheet | None, findings: Findings) -> Sheet:
    """Return the records that FVS counts on the plots, less seedlings, with their expansion."""
    if plots is not None and plots.convention is FVS_PLOTS:
        is_unlisted = _is_on_unlisted_point(sheet, plots)
        stands = listing(sheet.column_text("Stand_ID")[is_unlisted].unique(), 6)
        reason = f"on points that {plots.name} does not list, in the stands {stands}"
        sheet = without_rows(sheet, is_unlisted, reason, findings)
    sheet = without_rows(sheet, _is_off_plot(sheet), "site trees off the plot", findings)
    is_dead = _codes(sheet, "History") >= FIRST_DEAD_HISTORY
    is_marker = (_codes(sheet, "TreeValue") == NONSTOCKABLE_TREE_VALUE) & ~is_dead
    sheet = without_rows(sheet, is_marker, "marks of nonstockable points", findings)
    sheet = with_fvs_design(_with_either_diameter(sheet), plots, findings)
    has_seedling_dbh = sheet.numbers("dbh_cm", Findings()).between(0, SEEDLING_CM)
    is_above_breast_height = sheet.numbers("height_m", Findings()) > US_BREAST_HEIGHT_M
    is_seedling = (has_seedling_dbh | ~sheet.filled("dbh_cm")) & ~is_above_breast_height
    sheet = without_rows(sheet, is_seedling, "seedlings, or without a diameter", findings)
    return without_working_columns(_without_impossible_heights(sheet, findings))


def _without_impossible_heights(sheet: Sheet, findings: Findings) -> Sheet:
    """Empty the heights below breast height. FVS counts such a tree by its diameter."""
    height = sheet.numbers("height_m", Findings())
    is_short = (height > 0) & (height < BREAST_HEIGHT_M)
    if not is_short.any():
        return sheet
    fact = "is below breast height, but the tree has a diameter. Its height is modelled."
    findings.note(*sheet.row_messages(is_short, "height_m", fact))
    heights = sheet.text("height_m").mask(is_short, "")
    return replace(sheet, cells=sheet.cells.assign(**{str(heights.name): heights}))


def _codes(sheet: Sheet, name: str) -> pd.Series:
    """Return a column of numeric codes, missing where it has none."""
    return pd.to_numeric(sheet.column_text(name), errors="coerce")


def _is_off_plot(sheet: Sheet) -> pd.Series:
    """Return which records are site trees that were measured outside the plot."""
    marks = [
        (_codes(sheet, f"Damage{number}") == SITE_TREE_DAMAGE)
        & _codes(sheet, f"Severity{number}").isin(OFF_PLOT_SEVERITIES)
        for number in (1, 2, 3)
    ]
    return pd.concat(marks, axis=1).any(axis=1)


def _with_either_diameter(sheet: Sheet) -> Sheet:
    """Return the trees with ``Diameter`` in place of a ``DBH`` that is empty or 0, as FVS does."""
    header, other = sheet.columns["dbh_cm"].header, find_name("Diameter", sheet.cells)
    if name_key(header) != "dbh" or other is None or "dbh_cm" in sheet.declared:
        return sheet
    is_lacking = ~is_filled(sheet, header) | (sheet.as_numbers(header) == 0)
    diameters = sheet.cells[header].mask(is_lacking, sheet.cells[other])
    return replace(sheet, cells=sheet.cells.assign(**{header: diameters}))


def _is_on_unlisted_point(sheet: Sheet, plots: Sheet) -> pd.Series:
    """Return which trees are of points that the plot table omits.

    A database often has points for only some of its stands, and FVS passes over the other trees.
    But a tree with a mistyped id must not be lost from its plot. So the database has to show that
    the point is a further one. Otherwise the tree stays, and is reported as of an unknown plot.

    For example, a stand has a ``Num_Plots`` of 4 and three listed points. Trees on a fourth point
    are then of an omitted point. With a ``Num_Plots`` of 3, their id is taken to be mistyped.
    """
    plot_ids = as_spelled_in(sheet.text("plot_id"), plots.text("plot_id"))
    is_unlisted = plot_ids.isna()
    stands, points = sheet.column_text("Stand_ID"), point_keys(sheet).id
    listed_stands = plots.with_left_out_rows().column_text("Stand_ID")
    # For each tree, count the points of its stand that the plot table lists, and those it omits.
    listed_points = as_spelled_in(stands, listed_stands.unique()).map(listed_stands.value_counts())
    unlisted_points = points.where(is_unlisted).groupby(stands).transform("nunique")

    # The plot table may omit the whole stand. It is then a real stand if FVS_StandInit describes
    # it, or if it has several points and its id cannot be a slip for that of an empty plot.
    is_described = sheet.column_text(STAND_MATCH) == ONE_ROW
    treeless_stands = plots.column_text("Stand_ID")[~plots.text("plot_id").isin(plot_ids)]
    # ``with_listed_plot_ids`` has put a control number in brackets after the ids of other visits.
    is_other_visit = stands.str.replace(r" \(.*\)$", "", regex=True).isin(listed_stands)
    is_doubtful = is_other_visit | _could_be_mistyped(stands, treeless_stands)
    is_whole_stand = (unlisted_points > 1) & ~is_doubtful
    is_other_stand = listed_points.isna() & (is_described | is_whole_stand)
    if is_by_stand(plots):
        return is_unlisted & is_other_stand
    # Or the stand's Num_Plots may leave room for points that are not listed.
    has_room = (points != "") & (listed_points + unlisted_points <= _codes(sheet, "Num_Plots"))
    # A plot that names no stand could belong to any, so then no stand is known to be omitted.
    all_plots_name_stands = (listed_stands != "").all()
    return is_unlisted & (has_room | (is_other_stand & all_plots_name_stands))


def _could_be_mistyped(ids: pd.Series, intended_ids: pd.Series) -> pd.Series:
    """Return which ids could be a slip for one of the intended ids.

    Such an id is as long as an intended one to within a character, or has only lost or gained
    leading zeros.
    """
    lengths = {len(intended) + change for intended in intended_ids for change in (-1, 0, 1)}
    return ids.str.len().isin(lengths) | ids.str.lstrip("0").isin(intended_ids.str.lstrip("0"))
