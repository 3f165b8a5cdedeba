"""Find the row of a table that names its columns, and turn cells into text."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

from python_calamine import CellError

from standwise.io.outputs import unescape_formula
from standwise.io.sheets.layout import Column, SheetLayout
from standwise.io.sheets.sheet import SheetFile
from standwise.io.sheets.tables import RawTable

MAX_ROWS_SEARCHED = 50
"""The header is sought among this many rows at the top of a table."""

_INVISIBLE_CHARACTERS = re.compile("[\x00-\x08\x0e-\x1f\x7f\u200b\ufeff]")
MAX_CELLS_IN_TITLE = 3
"""A row such as "Plot, 7, 2024", with one word among so few cells, is a title and no header."""


@dataclass(frozen=True)
class HeaderRow:
    """The row of a table that names its columns."""

    table: RawTable
    position: int
    """The row's place in the table, counted from 0."""
    names: list[str]
    matches: dict[str, list[Column]]
    """For each expected quantity, the columns that could hold it, with the best first."""


def cell_text(value: Any) -> str:
    """Return a cell as trimmed text. A whole number loses the decimals that its file gave it.

    >>> cell_text(7.0), cell_text(1.1), cell_text(" 007\u00a0")
    ('7', '1.1', '007')
    """
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else repr(value)
    text = value.value if isinstance(value, CellError) else str(value)
    visible = unicodedata.normalize("NFC", _INVISIBLE_CHARACTERS.sub("", text))
    return unescape_formula(" ".join(visible.split()))


def find_header(table: RawTable, layout: SheetLayout, source: SheetFile) -> HeaderRow:
    """Return the row near the top of a table that is most likely to be its header."""
    candidates = [HeaderRow(table, position=0, names=[], matches={})]
    rows_searched = 1 if table.is_layer else MAX_ROWS_SEARCHED
    for position, row in enumerate(table.rows[:rows_searched]):
        names = [cell_text(cell) for cell in row]
        candidates.append(HeaderRow(table, position, names, layout.match(names, source.columns)))
    return max(candidates, key=_header_score)


def _header_score(header: HeaderRow) -> tuple[int, int]:
    """Return a row's number of expected names and, to break ties, its cells that have letters."""
    cells_with_letters = sum(any(map(str.isalpha, name)) for name in header.names)
    filled_cells = sum(map(bool, header.names))
    could_be_title = cells_with_letters <= 1 and filled_cells <= MAX_CELLS_IN_TITLE
    # A cell that says "live" or "dead" is more often a tree's status than a header.
    expected_names = len(header.matches.keys() - {"live", "dead"})
    return (0 if could_be_title else expected_names), cells_with_letters
