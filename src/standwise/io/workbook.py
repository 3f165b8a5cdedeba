"""Write tables as an Excel workbook, in which text stays text and is never run as a formula.

XlsxWriter makes the workbook with its headings, formats and filters. It takes five microseconds for
each cell, so the rows below the headings are made a column at a time, and put into its worksheets.
They are SpreadsheetML, as part 1 of ECMA-376 defines it.
"""

import io
import math
import re
from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd
import polars as pl
from xlsxwriter import Workbook
from xlsxwriter.utility import xl_col_to_name, xl_rowcol_to_cell
from xlsxwriter.worksheet import Worksheet

MAX_ROWS = 10_000
"""A longer table is left to its CSV file."""
MAX_COLUMN_WIDTH = 80
MIN_GROUPED_NUMBER = 10_000
"""Thousands are set off only in a column that reaches this, so that years stay plain."""
MAX_DECIMALS = 6
MAX_CELL_CHARACTERS = 32_767
"""Excel holds no longer text in a cell."""
_UNWRITABLE = re.compile(r"_(?=x[0-9A-Fa-f]{4}_)|[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
"""What is written as a code such as ``_x000D_``: a character that XML cannot keep, and the start of
text that looks like such a code."""


def write_workbook(path: str | Path, tables: Mapping[str, pd.DataFrame]) -> None:
    """Write a worksheet for each table, without its index. Missing numbers are empty cells."""
    headings = io.BytesIO()
    with Workbook(headings, {"in_memory": True}) as workbook:
        for name, table in tables.items():
            _add_worksheet(workbook, name, table)
    by_part = {
        f"xl/worksheets/sheet{number}.xml": table
        for number, table in enumerate(tables.values(), 1)
        if table.size
    }
    with ZipFile(headings) as source, ZipFile(path, "w") as target:
        for part in source.infolist():
            content = source.read(part)
            if part.filename in by_part:
                content = _with_rows(content.decode(), by_part[part.filename]).encode()
            target.writestr(part, content, ZIP_DEFLATED, compresslevel=1)


def _add_worksheet(workbook: Workbook, name: str, table: pd.DataFrame) -> None:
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


def _with_rows(worksheet: str, table: pd.DataFrame) -> str:
    """Return the XML of a worksheet that has only its headings, with the table's rows added."""
    styles: dict[int, str] = {}
    for first, last, attributes in re.findall(r'<col min="(\d+)" max="(\d+)"([^>]*)>', worksheet):
        style = re.search(r'style="(\d+)"', attributes)
        styles |= dict.fromkeys(range(int(first) - 1, int(last)), style[1] if style else "0")
    row = pl.lit(pl.Series(np.arange(2, len(table) + 2)).cast(pl.String))
    # A cell without a value is null as a whole, and is left out of its row.
    cells = [
        pl.concat_str(
            pl.lit(f'<c s="{styles[position]}" r="{xl_col_to_name(position)}'),
            row,
            *_cell_endings(column),
        )
        for position, (_, column) in enumerate(table.items())
    ]
    start, end = [pl.lit('<row r="'), row, pl.lit('">')], pl.lit("</row>")
    rows = pl.select(pl.concat_str(*start, *cells, end, ignore_nulls=True).str.join()).item()
    extent = f'<dimension ref="A1:{xl_rowcol_to_cell(len(table), len(cells) - 1)}"/>'
    worksheet = re.sub("<dimension [^>]*>", extent, worksheet, count=1)
    return worksheet.replace("</sheetData>", f"{rows}</sheetData>")


def _cell_endings(column: pd.Series) -> list[pl.Expr]:
    """Return the pieces of XML that follow each cell's address, with null where it has no value."""
    if column.dtype.kind in "fiu":
        values = column.to_numpy(float, na_value=np.nan)
        numbers = pl.Series(np.where(np.isfinite(values), values, np.nan), nan_to_null=True)
        digits = numbers.cast(pl.String).str.strip_suffix(".0")
        return [pl.lit('"><v>'), pl.lit(digits), pl.lit("</v></c>")]
    if column.dtype == object:  # Among mixed types, True and 1 would count as one value.
        return [pl.lit(pl.Series([_cell_ending(value) for value in column], dtype=pl.String))]
    codes, distinct = pd.factorize(column)
    # A missing value has the code -1, and so picks the None at the end.
    return [pl.lit(pl.Series([*map(_cell_ending, distinct), None], dtype=pl.String).gather(codes))]


def _cell_ending(value: Any) -> str | None:
    """Return the XML that follows a cell's address, or None for a missing or infinite value."""
    if isinstance(value, bool | np.bool_):
        return f'" t="b"><v>{int(value)}</v></c>'
    if isinstance(value, float | int | np.number):
        return f'"><v>{value:.16G}</v></c>' if math.isfinite(value) else None
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    text = _UNWRITABLE.sub(lambda sign: f"_x{ord(sign[0]):04X}_", str(value)[:MAX_CELL_CHARACTERS])
    return f'" t="inlineStr"><is><t xml:space="preserve">{escape(text, quote=False)}</t></is></c>'


def _write_text(worksheet: Worksheet, row: int, position: int, text: str, *style: Any) -> None:
    """Write a cell that holds exactly this text."""
    if text.startswith("<r>") and text.endswith("</r>"):
        # XlsxWriter would take this for markup of its own, and copy it into the file unescaped.
        worksheet.write_rich_string(row, position, text[0], text[1], text[2:], *style)
    else:
        worksheet.write_string(row, position, text, *style)
