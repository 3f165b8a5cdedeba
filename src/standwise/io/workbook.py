"""Tables as an Excel workbook in which text stays text."""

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


def write_workbook(path: str | Path, tables: Mapping[str, pd.DataFrame]) -> None:
    """Write a worksheet for each table, without its index. Missing numbers are empty cells."""
    try:
        with Workbook(path, {"in_memory": True}) as workbook:
            for name, table in tables.items():
                worksheet = _lay_out(workbook, name, table)
                for position, (_, column) in enumerate(table.items()):
                    _write_column(worksheet, position, column)
    except FileCreateError as error:
        raise error.args[0] from None


def _lay_out(workbook: Workbook, name: str, table: pd.DataFrame) -> Worksheet:
    worksheet = workbook.add_worksheet(name)
    heading = workbook.add_format({"bold": True, "bottom": 1, "bg_color": "#E8EFE6"})
    for position, (title, column) in enumerate(table.items()):
        pattern, width = _appearance(column)
        # The filter's button covers about three characters.
        width = min(max(width + 1, len(str(title)) + 4), 80)
        worksheet.set_column(
            position, position, width, workbook.add_format({"num_format": pattern})
        )
        _write_text(worksheet, 0, position, str(title), heading)
    worksheet.freeze_panes(1, 0)
    if len(table.columns):
        worksheet.autofilter(0, 0, len(table), len(table.columns) - 1)
    return worksheet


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


def _write_column(worksheet: Worksheet, position: int, column: pd.Series) -> None:
    rows = np.flatnonzero(column.notna()) + 1
    for row, value in zip(rows.tolist(), column.dropna().tolist(), strict=True):
        if isinstance(value, bool | np.bool_):
            worksheet.write_boolean(row, position, value)
        elif not isinstance(value, float | int | np.number):
            _write_text(worksheet, row, position, str(value))
        elif math.isfinite(value):
            worksheet.write_number(row, position, value)


def _write_text(worksheet: Worksheet, row: int, position: int, text: str, *style: Any) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):
        # XlsxWriter would take this for markup of its own, and copy it into the file unescaped.
        worksheet.write_rich_string(row, position, text[0], text[1], text[2:], *style)
    else:
        worksheet.write_string(row, position, text, *style)
