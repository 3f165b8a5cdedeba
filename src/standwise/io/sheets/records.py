"""From a file to a sheet: the right table, its header row, and the rows that hold records."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from python_calamine import CellError

from standwise.errors import InputError
from standwise.io.sheets.columns import TREES, Column, Layout, find_name, key, nearest
from standwise.io.sheets.sheet import Sheet, SheetFile
from standwise.io.sheets.tables import Table, read_tables, too_many_rows
from standwise.notes import Findings, listing

HEADER_WITHIN_ROWS = 50

_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1f\x7f\u200b\ufeff]")
_SUMMARIES = {
    "total",
    "totals",
    "grandtotal",
    "sum",
    "mean",
    "average",
    "somme",
    "moyenne",
    "summe",
}


@dataclass(frozen=True)
class Header:
    """The row of a table that names its columns."""

    table: Table
    position: int
    names: list[str]
    matches: dict[str, list[Column]]


def read_sheet(source: SheetFile, layout: Layout, findings: Findings) -> Sheet:
    """The table in a file that has the layout's columns. Raises if it cannot be read at all."""
    tables = read_tables(source, layout.max_rows)
    header = choose_table(source, layout, [find_header(t, layout, source) for t in tables])
    table = header.table
    name = source.path.name + (f" ({table.part})" if len(tables) > 1 or source.part else "")
    _check_header(name, header, layout, source)
    first = 1 if table.is_layer else header.position + 2
    body = table.rows[header.position + 1 :]
    if len(body) > 2 * layout.max_rows:
        raise too_many_rows(source, layout.max_rows)
    cells = _cells(body, header.names, first)
    geometry = None if table.geometry is None else table.geometry.set_axis(cells.index)
    columns = {quantity: found[0] for quantity, found in header.matches.items()}
    fractions = {cell for row in body for cell in row if isinstance(cell, float) and cell % 1}
    stored = frozenset(map(cell_text, fractions))
    sheet = Sheet(source, layout, name, cells, columns, table.separator, geometry, stored)
    if not table.is_layer:
        is_record = _is_record(sheet, body, len(header.names), findings)
        sheet = _without_unit_row(replace(sheet, cells=cells[is_record]))
    if len(sheet.cells) > layout.max_rows:
        raise too_many_rows(source, layout.max_rows)
    if not len(sheet.cells):
        raise InputError(f"{name} has column names but no rows. Export it again with its records.")
    for used, *others in header.matches.values():
        if others and others[0].factor:
            findings.note(
                f"{name}: '{used.header}' is read, and not {listing(c.header for c in others)}."
            )
    return sheet


def cell_text(value: Any) -> str:
    """A cell as trimmed text. A whole number loses the decimals that its file type gave it.

    >>> cell_text(7.0), cell_text(1.1), cell_text(" 007\u00a0")
    ('7', '1.1', '007')
    """
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else repr(value)
    text = value.value if isinstance(value, CellError) else str(value)
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def find_header(table: Table, layout: Layout, source: SheetFile) -> Header:
    """The row near the top with the most expected names, and then with the most cells."""
    headers = [Header(table, 0, [], {})]
    for position, row in enumerate(table.rows[: 1 if table.is_layer else HEADER_WITHIN_ROWS]):
        names = [cell_text(cell) for cell in row]
        headers.append(Header(table, position, names, layout.match(names, source.columns)))

    def merit(header: Header) -> tuple[int, int]:
        words = sum(any(sign.isalpha() for sign in name) for name in header.names)
        # A lone word is a title, and a cell such as "live" or "dead" is a record's status.
        return len(header.matches.keys() - {"live", "dead"}) * (words > 1), words

    return max(headers, key=merit)


def choose_table(source: SheetFile, layout: Layout, headers: list[Header]) -> Header:
    """The only worksheet or layer that fits, or the one that is named for the layout."""
    if not headers:
        raise InputError(f"{source.path} holds no table. Export it again.")
    fitting = [header for header in headers if set(layout.required) <= header.matches.keys()]
    if not fitting:
        return max(headers, key=lambda header: (len(header.matches), len(header.names)))
    if not layout.required:
        fitting = [header for header in fitting if header.table.has_polygons] or fitting[:1]
    elif layout is not TREES:
        fitting = [h for h in fitting if "dbh_cm" not in TREES.match(h.names, {})] or fitting
    named = [
        h for h in fitting if key(h.table.part or "").rstrip("s") == layout.section.rstrip("s")
    ]
    fitting = named or fitting
    if len(fitting) > 1:
        parts = [header.table.part for header in fitting]
        setting = "layer" if fitting[0].table.is_layer else "sheet"
        setting = f"mask_{setting}" if layout.section == "mask" else setting
        raise InputError(
            f"{source.path} has several tables that could be the {layout.section}: "
            f'{listing(parts)}. Name one in the project file, as in {setting} = "{parts[0]}".'
        )
    return fitting[0]


def _check_header(name: str, header: Header, layout: Layout, source: SheetFile) -> None:
    names = [own for own in header.names if own]
    if not names and not header.table.is_layer:
        raise InputError(f"{name} is empty. Export it again with its column names and records.")
    problems = [
        f"has no column '{own}', which the project file names.{nearest(own, names)}"
        for own in source.columns.values()
        if own and find_name(own, names) is None
    ]
    missing = [quantity for quantity in layout.required if quantity not in header.matches]
    if missing and not problems:
        example = ", ".join(f'{quantity} = "..."' for quantity in missing)
        problems.append(
            f"has no column {' or '.join(missing)}. Rename the column that holds it, or name it "
            f"in [{layout.section}] with columns = {{ {example} }}."
        )
    used = [key(columns[0].header) for columns in header.matches.values()]
    counts = Counter(key(own) for own in names)
    problems += [
        f"has more than one column '{columns[0].header}'. Rename or remove the others."
        for columns, word in zip(header.matches.values(), used, strict=True)
        if counts[word] > 1 and (len(columns) > 1 or names.count(columns[0].header) > 1)
    ]
    if problems:
        raise InputError(f"{name} {' It '.join(problems)} Its columns are {listing(names, 40)}.")


def _cells(body: Sequence[Sequence[Any]], names: list[str], first_row: int) -> pd.DataFrame:
    columns: dict[str, list[str]] = {}
    for position, name in enumerate(names):
        values = [row[position] if position < len(row) else "" for row in body]
        texts = {value: cell_text(value) for value in {v for v in values if isinstance(v, str)}}
        column = [texts[value] if isinstance(value, str) else cell_text(value) for value in values]
        if name in columns or (not name and any(column)):
            name = f"{name} (column {position + 1})".strip()
        if name:
            columns[name] = column
    return pd.DataFrame(columns, index=range(first_row, first_row + len(body)), dtype=str)


def _without_unit_row(sheet: Sheet) -> Sheet:
    """A first row with units, but no plot and no number, belongs to the header."""
    if sheet.cells.empty or sheet.filled("plot_id").iloc[0]:
        return sheet
    units = sheet.cells.iloc[0].to_dict()
    columns = sheet.layout.with_unit_row(sheet.columns, units)
    if columns is None or any(unit[:1].isdigit() for unit in units.values()):
        return sheet
    return replace(sheet, cells=sheet.cells.iloc[1:], columns=columns)


def _is_record(
    sheet: Sheet, body: Sequence[Sequence[Any]], width: int, findings: Findings
) -> pd.Series:
    """False for empty and ruled rows, repeats of the header, and totals at the end."""
    cells = sheet.cells
    record = pd.Series(False, index=cells.index)
    for _, column in cells.items():
        record[~record] = column[~record].str.contains(r"[^\W_]")
    headers = [column.header for column in sheet.columns.values()]
    if headers:
        record &= ~(cells[headers] == headers).all(axis=1)
    ids, summary = sheet.text("plot_id"), pd.Series(False, index=cells.index)
    for row in reversed(cells.index[record]):
        label = ids[row] or next(cell for cell in cells.loc[row] if cell)
        if key(label) not in _SUMMARIES:
            break
        summary[row] = True
    findings.note(*sheet.about(summary, None, "left out, as a summary of the rows above."))
    record &= ~summary
    if sheet.separator is None or not record.any():
        return record
    lengths = pd.Series([len(row) for row in body], index=cells.index)
    spills = pd.Series([any(map(str.strip, row[width:])) for row in body], index=cells.index)
    long = record & (spills | (lengths > max(width, lengths[record].mode()[0])))
    findings.errors += sheet.about(
        long,
        None,
        f"more cells than the header's {width}. Put quotes around any decimal number or text "
        f"that contains {sheet.separator!r}.",
    )
    findings.note(
        *sheet.about(
            record & (lengths < min(width, len(cells.columns))),
            None,
            "fewer cells than the header, so the last ones are read as empty. Is the file whole?",
        )
    )
    return record
