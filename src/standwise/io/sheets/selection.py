"""The setting ``where``: which rows of a sheet to use."""

import re
from collections.abc import Sequence

import pandas as pd

from standwise.errors import InputError
from standwise.io.sheets.names import find_name, name_key, toml_key, toml_text
from standwise.io.sheets.numerals import read_number
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings, listing

LATEST = "latest"
ONE_VISIT = pd.Timedelta(days=200)
"""A crew may need weeks to finish a plot; a second visit comes in another season."""

_DATE_FORMATS = (
    "%Y", "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%Y-%m", "%d.%m.%Y", "%d.%m.%y",
    "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y", "%d-%b-%Y", "%d-%b-%y",
    "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%B %Y", "%b %Y",
)  # fmt: skip


def select_rows(sheet: Sheet, findings: Findings) -> Sheet:
    """Return the rows that meet every condition.

    A plot's latest visit is found among those that the other conditions leave. A condition that
    picks some trees of a visit comes after that, or a plot that has lost them would get those of
    an earlier visit.
    """
    setting = "mask_where" if sheet.layout.section == "mask" else "where"
    place = f"{setting} in [{sheet.layout.section.replace('mask', 'stands')}]"
    before, where = len(sheet.cells), sheet.source.where
    visits = [_header(sheet, name, place) for name in where if where[name] == LATEST]

    def turn(name: str) -> int:
        if where[name] == LATEST:
            return 1
        return 2 if _varies_within_visits(sheet, _header(sheet, name, place), visits) else 0

    for name in sorted(where, key=turn):
        header = _header(sheet, name, place)
        if where[name] == LATEST and "plot_id" in sheet.columns:
            sheet = sheet.keep_rows(_is_latest(sheet, header))
        else:
            sheet = sheet.keep_rows(_has_value(sheet, header, _listed(where[name]), place))
    if len(sheet.cells) < before:
        rule = " and ".join(f"{name} is {' or '.join(_listed(where[name]))}" for name in where)
        rows = "rows" if sheet.geometry is None else "features"
        findings.note(
            f"{sheet.name}: {len(sheet.cells):,} of {before:,} {rows} are used for the "
            f"{sheet.layout.section}, where {rule}."
        )
    return sheet


def _varies_within_visits(sheet: Sheet, header: str, visits: list[str]) -> bool:
    if not visits or sheet.layout.section != "trees" or as_dates(sheet.cells[header]) is not None:
        return False
    groups = [sheet.text("plot_id"), *(sheet.cells[visit] for visit in visits)]
    return bool(sheet.cells[header].groupby(groups).nunique().max() > 1)


def _listed(values: str | Sequence[str]) -> Sequence[str]:
    return [values] if isinstance(values, str) else values


def where_setting(header: str, value: str | Sequence[str]) -> str:
    """The setting, as it is to be written.

    >>> where_setting("Survey date", "latest")
    'where = { "Survey date" = "latest" }'
    """
    written = (
        toml_text(value) if isinstance(value, str) else f"[{', '.join(map(toml_text, value))}]"
    )
    return f"where = {{ {toml_key(header)} = {written} }}"


def visit_setting(cells: pd.Series) -> str:
    """The setting that keeps one of the visits which a column tells apart."""
    has_order = visit_order(cells) is not None
    return where_setting(str(cells.name), LATEST if has_order else cells.iloc[-1])


def selecting_columns(sheet: Sheet) -> list[str]:
    return [_header(sheet, name, "where") for name in sheet.source.where]


def as_dates(cells: pd.Series) -> pd.Series | None:
    """A column of dates or years as times. Day and month are read so that they lie closest."""
    texts = pd.Series([text for text in cells.unique() if re.search(r"\d", text)], dtype=str)
    if (
        "dat" in name_key(str(cells.name))
        and len(texts)
        and texts.str.fullmatch(r"[34]\d{4}").all()
    ):
        # A spreadsheet's count of days.
        return pd.to_datetime(pd.to_numeric(cells, errors="coerce"), unit="D", origin="1899-12-30")
    days = texts.str.replace(r"[T ]\d\d?:\d\d.*|(?<=^\d{4})[.,]0$", "", regex=True)
    if (
        texts.empty
        or not days.str.fullmatch(r"\d{4}|\d{8}|\d{4}-\d\d|\w+(\W+\w+){2}|\w+ \d{4}").any()
    ):
        return None
    readings = [pd.to_datetime(days, format=form, errors="coerce") for form in _DATE_FORMATS]
    readings = [times.where(times.dt.year.between(1900, 2100)) for times in readings]
    readings = [times for times in readings if times.notna().mean() > 0.9]
    if not readings:
        return None
    best = min(readings, key=lambda times: (times.isna().sum(), (times - times.min()).mean()))
    return best.set_axis(texts).reindex(cells).set_axis(cells.index)


def _header(sheet: Sheet, name: str, place: str) -> str:
    """A column by its own name or its expected one; ``year`` is also that of a lone date."""
    if header := find_name(name, sheet.cells.columns):
        return header
    quantity = next(iter(sheet.layout.match([name], {})), None)
    if quantity in sheet.columns:
        return sheet.columns[quantity].header
    dates = [header for header in sheet.cells.columns if "date" in name_key(header)]
    return dates[0] if name_key(name) == "year" and len(dates) == 1 else sheet.header(name, place)


def _has_value(sheet: Sheet, header: str, values: Sequence[str], place: str) -> pd.Series:
    cells = sheet.cells[header]
    is_id = header == getattr(sheet.columns.get("plot_id"), "header", None)
    folded = cells.map({cell: _folded(cell, is_id) for cell in cells.unique()})
    dates = None if is_id else as_dates(cells)
    kept = pd.Series(False, index=cells.index)
    for value in values:
        found = folded == _folded(value, is_id)
        if dates is not None and re.fullmatch(r"\d{4}(-\d\d){0,2}", value):
            found |= dates.dt.strftime("%Y-%m-%d").str.startswith(value)
        if not found.any():
            raise InputError(
                f"{sheet.name}: no row has '{value}' as its {header}. Set {place} to what it "
                f"has: {listing(cells.value_counts().index, 20)}."
            )
        kept |= found
    return kept


def _folded(text: str, is_id: bool) -> str:
    """Text in any case, and a number in any notation; but 007 is not 7, nor the id 1.10 1.1."""
    number = read_number(text.replace(",", "."), ".")
    is_text = is_id or pd.isna(number) or re.match(r"0\d", text)
    return text.casefold() if is_text else repr(number)


def visit_order(cells: pd.Series) -> pd.Series | None:
    """Visits in units of which those of one visit differ by less than 1."""
    if (dates := as_dates(cells)) is not None:
        return (dates - dates.min()) / ONE_VISIT
    years, alone = (cells.str.extract(form)[0] for form in (r"((?:19|20)\d\d)", r"^\D*(\d+)\D*$"))
    numbers = alone.fillna(years).astype(float)
    return numbers if numbers.notna().any() else None


def _is_latest(sheet: Sheet, header: str) -> pd.Series:
    order = visit_order(sheet.cells[header])
    plots = sheet.text("plot_id")
    if order is None:
        order = pd.Series(float("nan"), index=plots.index)
    latest = order.groupby(plots).transform("max")
    several = sheet.cells[header].groupby(plots).transform("nunique") > 1
    sheet.refuse(
        order.isna() & several,
        header,
        "is not a date, year or number, so the latest visit is not known. Correct it, or name "
        "the visit in where.",
    )
    return ~(latest - order >= 1)
