"""Tables as an Excel workbook in which text stays text.

XlsxWriter lays out the workbook: sheets, headers, widths and formats. The rows are then streamed
into its sheets a column at a time, which is several times faster than its call for each cell.
"""

import io
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any
from xml.sax.saxutils import escape
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd
from xlsxwriter import Workbook
from xlsxwriter.utility import xl_range

MAX_ROWS = 1_048_575
"""Excel's limit, less the header."""
MAX_NAME_LENGTH = 31
_BATCH_ROWS = 10_000
_ZIP64_CELLS = 10_000_000
"""A sheet with more may pass the 2 GB that a plain zip entry holds."""
_UNWRITABLE = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
"""What the format writes as _xHHHH_: characters that XML lacks, and text that looks like that."""


def write_workbook(
    path: str | Path, tables: Mapping[str, pd.DataFrame], max_rows: int = MAX_ROWS
) -> None:
    """Write a worksheet for each table, without its index, in constant memory.

    A table with more than ``max_rows`` rows continues on further worksheets, named ``NAME (2)`` and
    so on. Missing numbers are empty cells.
    """
    layout, sheets = io.BytesIO(), {}
    with Workbook(layout, {"in_memory": True}) as workbook:
        for number, (name, table) in enumerate(_pages(tables, max_rows), 1):
            _lay_out(workbook, name, table)
            sheets[f"xl/worksheets/sheet{number}.xml"] = table
    with ZipFile(layout) as parts, ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for part in parts.namelist():
            if part not in sheets:
                archive.writestr(part, parts.read(part))
                continue
            with archive.open(part, "w", force_zip64=sheets[part].size > _ZIP64_CELLS) as stream:
                _write_sheet(stream, parts.read(part).decode(), sheets[part])


def _pages(tables: Mapping[str, pd.DataFrame], max_rows: int) -> Iterator[tuple[str, pd.DataFrame]]:
    """Worksheets under names that Excel accepts and can tell apart."""
    taken: set[str] = set()
    for title, table in tables.items():
        base = re.sub(r"[\[\]:*?/\\']", "_", title) or "Sheet"
        number = 1
        for start in range(0, max(len(table), 1), max_rows):
            name = base[:MAX_NAME_LENGTH]
            while name.casefold() in taken:
                number += 1
                name = f"{base[: MAX_NAME_LENGTH - 6]} ({number})"
            taken.add(name.casefold())
            yield name, table.iloc[start : start + max_rows]


def _lay_out(workbook: Workbook, name: str, table: pd.DataFrame) -> None:
    worksheet = workbook.add_worksheet(name)
    heading = workbook.add_format({"bold": True, "bottom": 1, "bg_color": "#E8EFE6"})
    for position, (title, column) in enumerate(table.items()):
        pattern, width = _appearance(column)
        # The filter's button covers about three characters.
        width = min(max(width + 1, len(str(title)) + 4), 80)
        worksheet.set_column(
            position, position, width, workbook.add_format({"num_format": pattern})
        )
        worksheet.write_string(0, position, str(title), heading)
    worksheet.freeze_panes(1, 0)
    if len(table.columns):
        worksheet.autofilter(0, 0, len(table), len(table.columns) - 1)


def _appearance(column: pd.Series) -> tuple[str, int]:
    """A number format that shows a typical value to three digits or more, and the width for it."""
    if column.dtype.kind not in "fiu":
        longest = max((len(str(value)) for value in column.unique()), default=0)
        return "General" if column.dtype == object else "@", longest
    values = column.to_numpy(float, na_value=np.nan)
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not len(sizes):
        return "0", 1
    is_whole = (sizes == sizes.round()).all()
    decimals = 0 if is_whole else int(np.clip(2 - math.floor(math.log10(np.median(sizes))), 1, 6))
    pattern = ("#,##0" if sizes.max() >= 10_000 else "0") + ("." + "0" * decimals) * (decimals > 0)
    return pattern, len(f"-{sizes.max():,.{decimals}f}")


def _write_sheet(stream: IO[bytes], xml: str, table: pd.DataFrame) -> None:
    if table.empty:
        stream.write(xml.encode())
        return
    extent = xl_range(0, 0, len(table), len(table.columns) - 1)
    xml = re.sub('<dimension ref="[^"]*"', f'<dimension ref="{extent}"', xml, count=1)
    head, closing, tail = xml.partition("</sheetData>")
    styles = re.findall(r'<col min="(\d+)" max="(\d+)"(?:[^>]* style="(\d+)")?', head)
    by_column = [
        style or "0" for low, high, style in styles for _ in range(int(low), int(high) + 1)
    ]
    stream.write(head.encode())
    for start in range(0, len(table), _BATCH_ROWS):
        batch = table.iloc[start : start + _BATCH_ROWS]
        columns = map(_cells, (column for _, column in batch.items()), by_column)
        rows = enumerate(map("".join, zip(*columns, strict=True)), start + 2)
        stream.write("".join(f'<row r="{row}">{cells}</row>' for row, cells in rows).encode())
    stream.write((closing + tail).encode())


def _cells(column: pd.Series, style: str) -> list[str]:
    if column.dtype.kind == "f":
        values = column.to_numpy(float, na_value=np.nan).tolist()
        return [
            f'<c s="{style}"><v>{value:.15g}</v></c>' if math.isfinite(value) else "<c/>"
            for value in values
        ]
    codes, distinct = pd.factorize(column)
    # A missing value has the code -1.
    cells = [*(_cell(value, style) for value in distinct.tolist()), "<c/>"]
    return [cells[code] for code in codes.tolist()]


def _cell(value: Any, style: str) -> str:
    if isinstance(value, bool | np.bool_):
        return f'<c t="b"><v>{int(value)}</v></c>'
    if isinstance(value, int | float | np.number):
        return f'<c s="{style}"><v>{value}</v></c>' if math.isfinite(value) else "<c/>"
    text = escape(_UNWRITABLE.sub(lambda match: f"_x{ord(match[0]):04X}_", str(value)))
    return f'<c s="{style}" t="inlineStr"><is><t xml:space="preserve">{text}</t></is></c>'
