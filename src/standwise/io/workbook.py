"""Tables as an Excel workbook in which text stays text."""

import math
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.worksheet import Worksheet

MAX_ROWS = 1_048_575
"""Excel's limit, less the header."""
MAX_NAME_LENGTH = 31
_BATCH_ROWS = 10_000


def write_workbook(
    path: str | Path, tables: Mapping[str, pd.DataFrame], max_rows: int = MAX_ROWS
) -> None:
    """Write a worksheet for each table, without its index, a row at a time.

    A table with more than ``max_rows`` rows continues on further worksheets, named ``NAME (2)`` and
    so on. Missing numbers are empty cells.
    """
    # Rows wait in files beside the workbook, as the system's temporary folder may be in memory.
    with tempfile.TemporaryDirectory(dir=Path(path).parent) as scratch:
        options = {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
        workbook = Workbook(path, options)
        for name, table in _pages(tables, max_rows):
            worksheet = workbook.add_worksheet(name)
            _write_header(workbook, worksheet, table)
            _write_rows(worksheet, table)
        try:
            workbook.close()
        except FileCreateError as error:
            raise error.args[0] from None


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


def _write_header(workbook: Workbook, worksheet: Worksheet, table: pd.DataFrame) -> None:
    heading = {"bold": True, "bottom": 1, "bg_color": "#E8EFE6"}
    for position, (name, column) in enumerate(table.items()):
        pattern, width = _appearance(column)
        # The filter's button covers about three characters.
        width = min(max(width + 1, len(str(name)) + 4), 80)
        worksheet.set_column(
            position, position, width, workbook.add_format({"num_format": pattern})
        )
        worksheet.write_string(0, position, str(name), workbook.add_format(heading))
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


def _write_rows(worksheet: Worksheet, table: pd.DataFrame) -> None:
    for start in range(0, len(table), _BATCH_ROWS):
        batch = table.iloc[start : start + _BATCH_ROWS]
        columns = [column.to_numpy(object, na_value=None).tolist() for _, column in batch.items()]
        for row, values in enumerate(zip(*columns, strict=True), start + 1):
            for position, value in enumerate(values):
                if isinstance(value, bool):
                    worksheet.write_boolean(row, position, value)
                elif isinstance(value, float | int | np.number):
                    if math.isfinite(value):
                        worksheet.write_number(row, position, value)
                elif value is not None and value != "":
                    worksheet.write_string(row, position, str(value))
