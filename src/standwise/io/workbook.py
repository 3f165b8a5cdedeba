"""Write tables as an Excel workbook, in which text stays text and is never run as a formula."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.worksheet import Worksheet

MAX_ROWS = 10_000
"""Leave a longer table to its CSV file: a worksheet takes about a second for 200,000 cells."""
MAX_COLUMN_WIDTH = 80
MIN_GROUPED_NUMBER = 10_000
"""Thousands are set off only in a column that reaches this, so that years stay plain."""
MAX_DECIMALS = 6


def write_workbook(path: str | Path, tables: Mapping[str, pd.DataFrame]) -> None:
    """Write a worksheet for each table, without its index. Missing numbers are empty cells."""
    try:
        with Workbook(path, {"in_memory": True}) as workbook:
            for name, table in tables.items():
                worksheet = _add_worksheet(workbook, name, table)
                for position, (_, column) in enumerate(table.items()):
                    _write_column(worksheet, position, column)
    except FileCreateError as error:
        raise error.args[0] from None  # XlsxWriter wraps the OSError that callers expect.


def _add_worksheet(workbook: Workbook, name: str, table: pd.DataFrame) -> Worksheet:
    """Add a worksheet with a table's headings, column formats and filter, but no values yet."""
    worksheet = workbook.add_worksheet(name)
    heading = workbook.add_format({"bold": True, "bottom": 1, "bg_color": "#E8EFE6"})
    for position, (title, column) in enumerate(table.items()):
        pattern, width = _format_and_width(column)
        # The filter's button covers about three characters.
        width = min(max(width + 1, len(str(title)) + 4), MAX_COLUMN_WIDTH)
        worksheet.set_column(
            position, position, width, workbook.add_format({"num_format": pattern})
        )
        _write_text(worksheet, 0, position, str(title), heading)
    worksheet.freeze_panes(1, 0)
    if len(table.columns):
        worksheet.autofilter(0, 0, len(table), len(table.columns) - 1)
    return worksheet


def _format_and_width(column: pd.Series) -> tuple[str, int]:
    """Return a column's Excel number format, and its width in characters.

    The format shows a typical value to three significant digits or more.
    """
    if column.dtype.kind not in "fiu":
        longest = max((len(str(value)) for value in column.unique()), default=0)
        # "@" is Excel's format for text. A column of mixed types may hold numbers too.
        return ("General" if column.dtype == object else "@"), longest
    values = column.to_numpy(float, na_value=np.nan)
    magnitudes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not len(magnitudes):
        return "0", 1
    is_whole = (magnitudes == magnitudes.round()).all()
    pattern = "#,##0" if magnitudes.max() >= MIN_GROUPED_NUMBER else "0"
    decimals = 0
    if not is_whole:
        # Three significant digits take 2 decimals from 1 to 9.99, and one fewer for each power.
        power_of_ten = math.floor(math.log10(np.median(magnitudes)))
        decimals = int(np.clip(2 - power_of_ten, 1, MAX_DECIMALS))
        pattern += "." + "0" * decimals
    return pattern, len(f"-{magnitudes.max():,.{decimals}f}")


def _write_column(worksheet: Worksheet, position: int, column: pd.Series) -> None:
    """Write a column's values below its heading. Missing and infinite numbers stay empty."""
    rows = np.flatnonzero(column.notna()) + 1
    for row, value in zip(rows.tolist(), column.dropna().tolist(), strict=True):
        if isinstance(value, bool | np.bool_):
            worksheet.write_boolean(row, position, value)
        elif not isinstance(value, float | int | np.number):
            _write_text(worksheet, row, position, str(value))
        elif math.isfinite(value):
            worksheet.write_number(row, position, value)


def _write_text(worksheet: Worksheet, row: int, position: int, text: str, *style: Any) -> None:
    """Write a cell that holds exactly this text."""
    if text.startswith("<r>") and text.endswith("</r>"):
        # XlsxWriter would take this for markup of its own, and copy it into the file unescaped.
        worksheet.write_rich_string(row, position, text[0], text[1], text[2:], *style)
    else:
        worksheet.write_string(row, position, text, *style)
