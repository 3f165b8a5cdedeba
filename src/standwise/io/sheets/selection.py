"""Apply the setting ``where``, which says which rows of a sheet to use.

A condition names a column and the values to keep, or else "latest" for each plot's last visit. So
this module also puts visits in order.
"""

import re
from collections.abc import Sequence

import pandas as pd

from standwise.errors import InputError
from standwise.io.sheets.dates import as_dates
from standwise.io.sheets.names import find_name, name_key, toml_key, toml_text
from standwise.io.sheets.numerals import read_number
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings, listing

LATEST = "latest"
ONE_VISIT = pd.Timedelta(days=200)
"""A crew may need weeks to finish a plot; a second visit comes in another season."""

_WHOLE_VISITS, _LAST_VISIT, _TREES_OF_VISIT = 1, 2, 3
"""The three steps of ``select_rows``, in their order."""


def select_rows(sheet: Sheet, findings: Findings) -> Sheet:
    """Return the rows that meet every condition.

    The conditions are applied in three steps:

    1. Those that keep or drop whole visits.
    2. "latest", which finds each plot's last visit among those that remain.
    3. Those that pick some trees of a visit. If these came earlier, a plot that has lost all such
       trees would get the trees of an earlier visit.
    """
    section, where = sheet.layout.section, sheet.source.where
    others = {"mask": "mask_where in [stands]", "areas": "--where"}
    setting = others.get(section, f"where in [{section}]")
    rows_before = len(sheet.cells)
    # These are the columns that are set to "latest".
    visit_headers = [
        _resolve_header(sheet, name, setting) for name in where if where[name] == LATEST
    ]

    def step(name: str) -> int:
        if where[name] == LATEST:
            return _LAST_VISIT
        header = _resolve_header(sheet, name, setting)
        picks_trees = _varies_within_visits(sheet, header, visit_headers)
        return _TREES_OF_VISIT if picks_trees else _WHOLE_VISITS

    for name in sorted(where, key=step):
        header = _resolve_header(sheet, name, setting)
        if where[name] == LATEST and "plot_id" in sheet.columns:
            sheet = sheet.keep_rows(_is_latest(sheet, header))
        else:
            sheet = sheet.keep_rows(_has_value(sheet, header, _as_values(where[name]), setting))
    if len(sheet.cells) < rows_before:
        rule = " and ".join(f"{name} is {' or '.join(_as_values(where[name]))}" for name in where)
        noun = "rows" if sheet.geometry is None else "features"
        findings.note(
            f"{sheet.name}: {len(sheet.cells):,} of {rows_before:,} {noun} are used for the "
            f"{section}, where {rule}."
        )
    return sheet


def rows_meeting(sheet: Sheet, ignored: Sequence[str]) -> pd.Series:
    """Return which rows meet the conditions on all columns but the ``ignored`` ones."""
    is_met = pd.Series(True, sheet.cells.index)
    for header, values in zip(selecting_columns(sheet), sheet.source.where.values(), strict=True):
        if header not in ignored:
            # A value that only other plots have is no mistake here.
            for_value = (_has_value_if_any(sheet, header, value) for value in _as_values(values))
            is_met &= pd.concat(for_value, axis=1).any(axis=1)
    return is_met


def _has_value_if_any(sheet: Sheet, header: str, value: str) -> pd.Series:
    try:
        return _has_value(sheet, header, [value], "where")
    except InputError:
        return pd.Series(False, sheet.cells.index)


def _varies_within_visits(sheet: Sheet, header: str, visits: list[str]) -> bool:
    """Return whether a column, other than a date, differs among the trees of one plot visit."""
    if not visits or sheet.layout.section != "trees" or as_dates(sheet.cells[header]) is not None:
        return False
    groups = [sheet.text("plot_id"), *(sheet.cells[visit] for visit in visits)]
    return bool(sheet.cells[header].groupby(groups).nunique().max() > 1)


def _as_values(values: str | Sequence[str]) -> Sequence[str]:
    return [values] if isinstance(values, str) else values


def where_setting(header: str, value: str | Sequence[str]) -> str:
    """Return the line of the project file that keeps the rows with this value, or these values.

    >>> where_setting("Survey date", "latest")
    'where = { "Survey date" = "latest" }'
    """
    written = (
        toml_text(value) if isinstance(value, str) else f"[{', '.join(map(toml_text, value))}]"
    )
    return f"where = {{ {toml_key(header)} = {written} }}"


def visit_setting(cells: pd.Series) -> str:
    """Return a ``where`` line that keeps one of the visits in a column: the latest, if possible."""
    has_order = visit_order(cells) is not None
    return where_setting(str(cells.name), LATEST if has_order else cells.iloc[-1])


def selecting_columns(sheet: Sheet) -> list[str]:
    """Return the headers of the columns that ``where`` names, in the order of its conditions."""
    return [_resolve_header(sheet, name, "where") for name in sheet.source.where]


def _resolve_header(sheet: Sheet, name: str, setting: str) -> str:
    """Return the header of the column that a condition names.

    The name may be the header itself, or a spelling of an expected column. ``year`` also stands
    for the sheet's column of dates, if it has only one.
    """
    if header := find_name(name, sheet.cells.columns):
        return header
    quantity = next(iter(sheet.layout.match([name], {})), None)
    if quantity in sheet.columns:
        return sheet.columns[quantity].header
    date_headers = [header for header in sheet.cells.columns if "date" in name_key(header)]
    if name_key(name) == "year" and len(date_headers) == 1:
        return date_headers[0]
    return sheet.header(name, setting)


def _has_value(sheet: Sheet, header: str, values: Sequence[str], setting: str) -> pd.Series:
    """Return which rows have one of the values. A year or month matches every date within it.

    A value that no row has is probably mistyped, and raises an error.
    """
    cells = sheet.cells[header]
    is_id = "plot_id" in sheet.columns and header == sheet.columns["plot_id"].header
    keys = cells.map({cell: _value_key(cell, is_id) for cell in cells.unique()})
    dates = None if is_id else as_dates(cells)
    is_kept = pd.Series(False, index=cells.index)
    for value in values:
        is_match = keys == _value_key(value, is_id)
        if dates is not None and re.fullmatch(r"\d{4}(-\d\d){0,2}", value):
            is_match |= dates.dt.strftime("%Y-%m-%d").str.startswith(value)
        if not is_match.any():
            raise InputError(
                f"{sheet.name}: no row has '{value}' as its {header}. Set {setting} to what it "
                f"has: {listing(cells.value_counts().index, 20)}."
            )
        is_kept |= is_match
    return is_kept


def _value_key(text: str, is_id: bool) -> str:
    """Return a value in a form that ignores the case of text and the notation of a number.

    Plot ids and numbers with a leading zero stay text, so 007 is not 7 and the id 1.10 is not 1.1.
    """
    number = read_number(text.replace(",", "."), ".")
    is_text = is_id or pd.isna(number) or re.match(r"0\d", text)
    return text.casefold() if is_text else repr(number)


def visit_order(cells: pd.Series) -> pd.Series | None:
    """Return a column of visits as numbers that grow with time, or None if it has no numbers.

    The rows of one visit differ by less than 1. A label such as "visit 2" gives its only number,
    and a label with several numbers gives its year.
    """
    if (dates := as_dates(cells)) is not None:
        return (dates - dates.min()) / ONE_VISIT
    only_numbers = cells.str.extract(r"^\D*(\d+)\D*$", expand=False)
    years = cells.str.extract(r"((?:19|20)\d\d)", expand=False)
    numbers = only_numbers.fillna(years).astype(float)
    return numbers if numbers.notna().any() else None


def _is_latest(sheet: Sheet, header: str) -> pd.Series:
    """Return which rows belong to the last visit to their plot."""
    order = visit_order(sheet.cells[header])
    plots = sheet.text("plot_id")
    if order is None:
        order = pd.Series(float("nan"), index=plots.index)
    latest = order.groupby(plots).transform("max")
    has_several_visits = sheet.cells[header].groupby(plots).transform("nunique") > 1
    sheet.refuse(
        order.isna() & has_several_visits,
        header,
        "is not a date, year or number, so the latest visit is not known. Correct it, or name "
        "the visit in where.",
    )
    # The negation keeps the rows without a date, whose plots have only one visit.
    return ~(latest - order >= 1)
