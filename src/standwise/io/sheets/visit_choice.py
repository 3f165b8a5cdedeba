"""Choose one visit for each plot, where the sheets date several and ``where`` chooses none.

A plot takes its visit nearest to the year that the inventory is to describe, or else its latest.
The sheet is then marked as if ``where`` had chosen by that column, so that the other sheet follows.

Rows of two dates need not be two visits: a plot may have been finished in the next year, or a date
mistyped. So nothing is chosen unless the same trees come again, and ``repeats`` then asks the user.
"""

from dataclasses import replace

import pandas as pd

from standwise.errors import InputError
from standwise.io.sheets.conventions import NEON_TREES
from standwise.io.sheets.ids import plot_values_for_trees
from standwise.io.sheets.names import find_name
from standwise.io.sheets.repeats import has_same_trees
from standwise.io.sheets.selection import LATEST, select_rows, where_setting
from standwise.io.sheets.sheet import Sheet
from standwise.io.sheets.visit_years import row_years, tree_tags, visit_years
from standwise.io.sheets.visits import at_visits_of_plots, chosen_visit_columns, visit_columns
from standwise.notes import Findings, counted

MAX_STRAY_ROWS = 2
"""So few trees under a date of their own, which come under no other, may be slips of the pen."""
MIN_SHARE_VISITED = 0.8
"""A year in which more than this share of the plots were visited is no slip."""
MAX_MOVE_M, MAX_MOVE_DEGREES = 100.0, 0.001
"""Rows that lie further apart than this are not of the same plot."""


def with_one_visit_of_plots(sheet: Sheet, findings: Findings) -> Sheet:
    """Return the plot sheet with one row for each plot, if its repeated rows are dated visits."""
    ids = sheet.text("plot_id")
    if ids.is_unique or chosen_visit_columns(sheet) or not (dated := row_years(sheet, ids)):
        return sheet
    years, is_repeated = visit_years(ids, dated.years), ids.duplicated(keep=False)
    are_visits = (
        years[is_repeated].notna().all()
        and not pd.concat([ids, years], axis=1)[is_repeated].duplicated().any()
    )
    if not are_visits or _are_other_places(sheet, ids):
        return sheet
    is_chosen = ~is_repeated | (years == _nearest_years(ids, years, sheet.source.as_of))
    _note_choice(sheet, ids[~is_chosen].nunique(), findings)
    return _as_if_chosen(sheet.keep_rows(is_chosen), dated.header)


def _are_other_places(sheet: Sheet, ids: pd.Series) -> bool:
    """Return whether a repeated id has moved, as when each year numbers its plots anew."""
    is_moved = pd.Series(False, ids.index)
    for name in ("x", "y", "longitude", "latitude"):
        if name in sheet.columns and not sheet.convention:
            values = sheet.as_numbers(sheet.columns[name].header)
            limit = MAX_MOVE_M if values.abs().max() > 180 else MAX_MOVE_DEGREES
            is_moved |= values - values.groupby(ids).transform("min") > limit
    if sheet.geometry is not None and sheet.geometry.crs is not None:
        corners = sheet.geometry.bounds.set_axis(ids.index)[["minx", "miny"]]
        moves = corners - corners.groupby(ids).transform("min")
        limit = MAX_MOVE_DEGREES if sheet.geometry.crs.is_geographic else MAX_MOVE_M
        is_moved |= moves.max(axis=1) > limit
    return bool(is_moved.any())


def select_trees(sheet: Sheet, plots: Sheet | None, findings: Findings) -> Sheet:
    """Return the rows that ``where`` and the plot sheet ask for, of one visit to each plot."""
    if plots is not None and not sheet.convention:
        _require_visits_in_trees(sheet, plots)
    trial = Findings()
    selected = select_rows(at_visits_of_plots(sheet, plots, trial), trial)
    header = _column_of_remeasurements(selected, plots)
    if header is None:
        findings.errors += trial.errors
        findings.notes += trial.notes
        return selected
    ids = sheet.text("plot_id")
    dated = row_years(sheet, ids)
    assert dated is not None
    years = visit_years(ids, dated.years)
    as_of, is_settled = sheet.source.as_of, pd.Series(False, ids.index)
    if as_of is not None:
        nearest = _nearest_years(ids, years, as_of)
        sheet = sheet.keep_rows(~(years > nearest))
        # The plot sheet may date a later visit that found no trees, which counts only if nearer.
        if plots is not None and (of_plots := row_years(plots)):
            listed = plot_values_for_trees(sheet, plots, of_plots.years).reindex(ids.index)
            is_settled = (nearest - as_of - 0.5).abs() < (listed - as_of - 0.5).abs()
    sheet, steps = _as_if_chosen(sheet, header), Findings()
    is_settled = is_settled[sheet.cells.index]
    if not is_settled.all():
        others = at_visits_of_plots(sheet.keep_rows(~is_settled), plots, steps)
        sheet = sheet.keep_rows(is_settled | sheet.cells.index.isin(others.cells.index))
    findings.errors += steps.errors
    _note_choice(sheet, int((years.groupby(ids).nunique() > 1).sum()), findings)
    return select_rows(sheet, Findings())


def _require_visits_in_trees(trees: Sheet, plots: Sheet) -> None:
    """Raise an error if a visit was chosen for the plots, though the trees may be of another."""
    given = plots.unselected.source.where if plots.unselected else plots.source.where
    chosen = [header for header in plots.source.where if header not in given]
    if not chosen:
        return
    ids = trees.text("plot_id")
    for header in visit_columns(trees, like=chosen):
        if trees.cells[header].groupby(ids).nunique().max() > 1:
            return
    raise InputError(
        f"{plots.name} lists several visits to a plot, but {trees.name} has the trees of only "
        f"one. Name their visit in [plots], as in {where_setting(chosen[0], LATEST)}."
    )


def _column_of_remeasurements(sheet: Sheet, plots: Sheet | None) -> str | None:
    """Return the column of dates under which the same trees come again, if there surely is one."""
    follows_events = plots is not None and find_name("eventID", plots.cells)
    is_programmes = sheet.convention and (sheet.convention is not NEON_TREES or follows_events)
    if is_programmes or sheet.declared.get("visit") == [] or chosen_visit_columns(sheet):
        return None
    ids = sheet.text("plot_id")
    if not (dated := row_years(sheet, ids)):
        return None
    rows = pd.DataFrame({"plot_id": ids, "year": visit_years(ids, dated.years)})
    rows = rows.assign(tag=tree_tags(sheet), has_tree=sheet.filled("dbh_cm"))
    share_visited = rows.groupby(rows["year"] // 1)["plot_id"].nunique() / ids.nunique()
    rows = rows[rows.groupby("plot_id")["year"].transform("nunique") > 1]
    if rows["year"].isna().any():
        return None
    rows["comes_again"] = (rows["tag"] != "") & (
        rows.groupby(["plot_id", "tag"])["year"].transform("nunique") > 1
    )
    visits = rows.groupby(["plot_id", "year"]).agg(
        rows=("tag", "size"), trees=("has_tree", "sum"), again=("comes_again", "sum")
    )
    earlier_trees = visits["trees"].groupby("plot_id").shift()
    most_trees = visits["trees"].groupby("plot_id").transform("max")
    # Where most later visits lack most of the trees, only a subsample was measured again.
    is_subsample = (visits["rows"] <= earlier_trees / 2)[earlier_trees > 0].mean() > 0.5
    is_stray = visits["trees"].between(1, MAX_STRAY_ROWS) & (visits["again"] == 0)
    is_stray &= (visits.index.to_frame()["year"] // 1).map(share_visited) <= MIN_SHARE_VISITED
    if is_subsample or (is_stray & (visits["trees"] < most_trees / 4)).any():
        return None
    if rows["comes_again"].mean() > 0.5:
        # On a plot whose numbers only run on, the later rows may be the rest of one visit.
        is_continued = (visits["again"] == 0) & (visits["trees"] > 0) & (earlier_trees > 0)
        is_near = visits.index.to_frame()["year"].groupby(level=0).diff() < 1.5
        return None if (is_continued & is_near).any() else dated.header
    trees = rows.assign(
        species=sheet.text("species"), dbh_cm=sheet.as_numbers(sheet.columns["dbh_cm"].header)
    )
    order = rows.groupby("plot_id")["year"].rank(method="dense")
    return dated.header if has_same_trees(order, trees) else None


def _nearest_years(ids: pd.Series, years: pd.Series, as_of: int | None) -> pd.Series:
    """Return for each row the year of its plot's chosen visit. Of two as near, the earlier wins."""
    if as_of is None:
        return years.groupby(ids).transform("max")
    distance = (years - as_of - 0.5).abs()
    is_nearest = distance == distance.groupby(ids).transform("min")
    return years.where(is_nearest).groupby(ids).transform("min")


def _as_if_chosen(sheet: Sheet, header: str) -> Sheet:
    """Return the sheet with a condition that keeps the latest of the visits that it still has."""
    return replace(
        sheet, source=replace(sheet.source, where={**sheet.source.where, header: LATEST})
    )


def _note_choice(sheet: Sheet, plot_count: int, findings: Findings) -> None:
    as_of = sheet.source.as_of
    visit = "latest visit" if as_of is None else f"visit nearest to {as_of}"
    findings.note(
        f"{sheet.name} has several visits to {counted(plot_count, 'plot')}, and each plot's "
        f"{visit} is used."
    )
