"""The row of a table that names its columns."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

from python_calamine import CellError

from standwise.io.outputs import unescape_formula
from standwise.io.sheets.layout import Column, SheetLayout
from standwise.io.sheets.sheet import SheetFile
from standwise.io.sheets.tables import RawTable

HEADER_WITHIN_ROWS = 50

_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1f\x7f\u200b\ufeff]")


@dataclass(frozen=True)
class HeaderRow:
    """The row of a table that names its columns."""

    table: RawTable
    position: int
    names: list[str]
    matches: dict[str, list[Column]]


def cell_text(value: Any) -> str:
    """A cell as trimmed text. A whole number loses the decimals that its file type gave it.

    >>> cell_text(7.0), cell_text(1.1), cell_text(" 007\u00a0")
    ('7', '1.1', '007')
    """
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else repr(value)
    text = value.value if isinstance(value, CellError) else str(value)
    return unescape_formula(
        " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())
    )


def find_header(table: RawTable, layout: SheetLayout, source: SheetFile) -> HeaderRow:
    """The row near the top with the most expected names, and then with the most cells."""
    headers = [HeaderRow(table, 0, [], {})]
    for position, row in enumerate(table.rows[: 1 if table.is_layer else HEADER_WITHIN_ROWS]):
        names = [cell_text(cell) for cell in row]
        headers.append(HeaderRow(table, position, names, layout.match(names, source.columns)))

    def merit(header: HeaderRow) -> tuple[int, int]:
        words = sum(any(sign.isalpha() for sign in name) for name in header.names)
        is_several = words > 1 or sum(map(bool, header.names)) > 3
        # A lone word is a title, and a cell such as "live" or "dead" is a record's status.
        return len(header.matches.keys() - {"live", "dead"}) * is_several, words

    return max(headers, key=merit)
