"""Give each plot the date of its visit, from the setting ``date`` or from the two sheets.

A fault in a column of dates never stops a run. The date is then unknown, and a note says why.
"""

from datetime import date

import pandas as pd

from standwise.dates import middle_years
from standwise.errors import InputError
from standwise.io.date_text import read_date
from standwise.io.sheets.date_headers import DateColumn, Evidence, date_columns, dated_by
from standwise.io.sheets.ids import as_spelled_in
from standwise.io.sheets.names import did_you_mean, find_name, name_key, toml_text
from standwise.io.sheets.numerals import MISSING
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings, counted, listing

UNKNOWN = "unknown"
"""The value of ``date`` which says that no column dates the field work."""
FIRST_VISIT_YEAR = 1950
"""An earlier date is taken for a fault."""
COMPUTER_ZERO = pd.Timestamp(1970, 1, 1)
"""Many programs write this for a missing date."""
MAX_DISAGREEMENT_YEARS = 1.0
"""Two columns that date a plot further apart than this are reported."""


def plot_dates(
    plot_ids: pd.Index, plots: Sheet, trees: Sheet | None, setting: str | None, findings: Findings
) -> pd.DataFrame:
    """Return the ``first`` and ``last`` day of each plot's visit, which are NaT if unknown.

    Each plot takes its date from the surest column that has one for it. Of two that are as sure,
    that of the trees comes first, since it dates the measurements themselves. A less sure column
    still narrows a bare year down to a day within it.
    """
    days = pd.DataFrame(index=plot_ids, columns=["first", "last"], dtype="datetime64[s]")
    sheets = [sheet for sheet in (trees, plots) if sheet and "plot_id" in sheet.columns]
    if setting is None:
        columns = [column for sheet in sheets for column in date_columns(sheet)]
    elif setting.casefold() == UNKNOWN:
        return days
    elif stated := read_date(setting):
        if stated.first > date.today():
            raise InputError(f"date in [plots] is '{setting}', which is in the future. Correct it.")
        return days.assign(first=pd.Timestamp(stated.first), last=pd.Timestamp(stated.last))
    else:
        columns = _named_columns(sheets, setting)
    columns.sort(key=lambda column: column.evidence)

    read_from = pd.Series("", index=plot_ids)
    for column in columns:
        offered = _by_plot(column, plot_ids)
        _note_disagreement(days, read_from, offered, column, findings)
        is_new = days["first"].isna() & offered["first"].notna()
        is_narrower = (offered["first"] > days["first"]) & (offered["last"] <= days["last"])
        days.loc[is_new | is_narrower] = offered
        read_from[is_new] = _title(column)
        column.sheet.consulted.add(column.header)
        if is_new.any() and setting is None and name_key(column.header) not in ("date", "year"):
            findings.advise(f"The field work is dated by {_title(column)}.")
    _note_undated(plot_ids[days["first"].isna()], plot_ids, columns, findings)
    return days


def _named_columns(sheets: list[Sheet], name: str) -> list[DateColumn]:
    """Return the column of each sheet that the setting names, or raise an error if none has it."""
    columns = [
        dated_by(sheet, header) for sheet in sheets if (header := find_name(name, sheet.cells))
    ]
    if not columns:
        headers = [header for sheet in sheets for header in sheet.cells]
        raise InputError(
            f"date in [plots] is '{name}', which is neither a date nor a column of the plots or "
            f"trees.{did_you_mean(name, headers)} Write a year, a day such as 2024-07-15, or a "
            "column's name."
        )
    return columns


def _title(column: DateColumn) -> str:
    return f"'{column.header}' in {column.sheet.name}"


def _faults(column: DateColumn) -> dict[str, pd.Series]:
    """Return the rows whose dates cannot be used, under the words for each fault."""
    first, last = column.days["first"], column.days["last"]
    cells = column.sheet.cells[column.header]
    unreadable = [text for text in cells[first.isna()].unique() if text.lower() not in MISSING]
    return {
        "is not a date that the calendar has": cells.isin(unreadable),
        "is in the future": first > pd.Timestamp(date.today()),
        # A spreadsheet shows the number 2021 as 13 July 1905.
        "is a year that a spreadsheet has formatted as a day": first.dt.year == 1905,
        "is too early for a visit": (first.dt.year < FIRST_VISIT_YEAR) & (first.dt.year != 1905),
        "is what programs write for a missing date": last == COMPUTER_ZERO,
    }


def _plots_of_rows(sheet: Sheet, plot_ids: pd.Index) -> pd.Series:
    return as_spelled_in(sheet.text("plot_id"), plot_ids.to_series())


def _by_plot(column: DateColumn, plot_ids: pd.Index) -> pd.DataFrame:
    """Return each plot's days. Of several rows the median is taken, so that a slip does no harm."""
    is_faulty = pd.concat(_faults(column), axis=1).any(axis=1)
    rows = column.days.assign(plot=_plots_of_rows(column.sheet, plot_ids))[~is_faulty].dropna()
    by_plot = rows.sort_values(["first", "last"]).groupby("plot")
    is_median = by_plot.cumcount() == by_plot["first"].transform("size") // 2
    return by_plot.obj[is_median].set_index("plot").reindex(plot_ids)


def _note_disagreement(
    days: pd.DataFrame,
    read_from: pd.Series,
    offered: pd.DataFrame,
    column: DateColumn,
    findings: Findings,
) -> None:
    """Note the plots to which a less sure column gives another year than they have."""
    gap = middle_years(offered["first"], offered["last"]) - middle_years(
        days["first"], days["last"]
    )
    used = read_from[abs(gap) > MAX_DISAGREEMENT_YEARS]
    if len(used) and column.evidence is not Evidence.SCHEDULED:
        findings.advise(
            f"{_title(column)} differs by over a year from {used.iloc[0]}, which is used, for "
            f"{counted(len(used), 'plot')}: {listing(used.index)}. If the former dates the field "
            f"work, set date = {toml_text(column.header)} in [plots]."
        )


def _note_undated(
    undated: pd.Index, plot_ids: pd.Index, columns: list[DateColumn], findings: Findings
) -> None:
    """Note the plots that have no date although a column should give one, and say why."""
    if undated.empty:
        return
    for column in columns:
        is_undated = _plots_of_rows(column.sheet, plot_ids).isin(undated)
        for fault, rows in _faults(column).items():
            cure = "Correct it, or set date in [plots]."
            text = f"{fault}, so the date of the visit is unknown. {cure}"
            findings.advise(*column.sheet.row_messages(rows & is_undated, column.header, text))
    if len(undated) < len(plot_ids):
        findings.note(
            f"The date of the visit is unknown for {counted(len(undated), 'plot')}: "
            f"{listing(undated)}."
        )
