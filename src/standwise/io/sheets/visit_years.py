"""Tell from a sheet's dates which of its rows belong to the same visit to a plot."""

from typing import NamedTuple

import pandas as pd

from standwise.dates import middle_years
from standwise.io.sheets.date_headers import date_columns
from standwise.io.sheets.names import unaccented_key
from standwise.io.sheets.repeats import subplot_headers
from standwise.io.sheets.selection import ONE_VISIT
from standwise.io.sheets.sheet import Sheet
from standwise.io.sheets.wide_visits import WIDE_ROW

ONE_VISIT_YEARS = ONE_VISIT / pd.Timedelta(days=365.25)


class RowYears(NamedTuple):
    """The column that dates a sheet's rows, and their decimal years."""

    header: str
    years: pd.Series


def row_years(sheet: Sheet, plot_ids: pd.Series | None = None) -> RowYears | None:
    """Return the years of the rows, from the surest column that has any.

    With the rows' ``plot_ids``, a column counts only if it gives some plot several visits.
    """
    columns = date_columns(sheet)
    for column in columns:
        days = column.days
        for other in columns:  # A column of days may narrow down one of years.
            is_within = (other.days["first"] > days["first"]) & (other.days["last"] <= days["last"])
            days = days.mask(is_within, other.days, axis=0)
        years = pd.Series(middle_years(days["first"], days["last"]), days.index)
        if plot_ids is None:
            is_usable = years.notna().any()
        else:
            is_usable = (years - years.groupby(plot_ids).transform("min") >= ONE_VISIT_YEARS).any()
        if is_usable:
            return RowYears(column.header, years)
    return None


def visit_years(plot_ids: pd.Series, years: pd.Series) -> pd.Series:
    """Return for each row the year of its visit, which is the median of that visit's rows.

    >>> visit_years(pd.Series(["a"] * 4), pd.Series([2019.4, 2019.5, 2019.5, 2024.5])).tolist()
    [2019.5, 2019.5, 2019.5, 2024.5]
    """
    rows = pd.DataFrame({"plot": plot_ids, "year": years}).dropna().sort_values(["plot", "year"])
    starts_visit = ~(rows.groupby("plot")["year"].diff() < ONE_VISIT_YEARS)
    return rows["year"].groupby(starts_visit.cumsum()).transform("median").reindex(years.index)


def tree_tags(sheet: Sheet) -> pd.Series:
    """Return the text by which each row's tree is known within its plot, or empty text."""
    if WIDE_ROW in sheet.cells:
        return sheet.cells[WIDE_ROW]
    if "tree_id" not in sheet.columns:
        return _stem_numbers(sheet)
    tags = sheet.text("tree_id").str.casefold().str.replace(r"^0+(?=\d)|[.,]0$", "", regex=True)
    for header in subplot_headers(sheet):
        tags = tags + " " + sheet.cells[header].str.replace(r"[.,]0$", "", regex=True)
    return tags.where(sheet.filled("tree_id"), "")


def _stem_numbers(sheet: Sheet) -> pd.Series:
    """Return a column such as ``stem_id``, which serves where there is no number of the tree."""
    for header in sheet.unread:
        if unaccented_key(header) in ("stemid", "stemtag", "stemno", "stemnumber", "stem"):
            return sheet.cells[header]
    return sheet.text("tree_id")
