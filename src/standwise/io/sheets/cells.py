"""From one table to a sheet: the rows under its header that hold records, as text."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, repeat, zip_longest
from typing import Any

import pandas as pd

from standwise.io.sheets.headers import HeaderRow, cell_text
from standwise.io.sheets.layout import SheetLayout
from standwise.io.sheets.missing_codes import without_missing_codes
from standwise.io.sheets.names import name_key
from standwise.io.sheets.sheet import Sheet, SheetFile
from standwise.io.sheets.tables import too_many_rows
from standwise.notes import Findings, listing

_WITH_UNIT = re.compile(r"(?P<number>[\d.,]*\d) ?(?P<unit>[a-zA-Z][a-zA-Z²³23/ ]*\.?)")
_SUMMARIES = {
    "total", "totals", "grandtotal", "sum", "mean", "average", "somme", "moyenne", "summe",
}  # fmt: skip


def sheet_below_header(
    header: HeaderRow, name: str, source: SheetFile, layout: SheetLayout, findings: Findings
) -> Sheet:
    """The records of one table, indexed by the row numbers that the user sees."""
    table = header.table
    first = 1 if table.is_layer else header.position + 2
    body = table.rows[header.position + 1 :]
    if len(body) > 2 * layout.max_rows:
        raise too_many_rows(source, layout.max_rows)
    cells = _cells(body, header.names, first)
    geometry = None if table.geometry is None else table.geometry.set_axis(cells.index)
    columns = {quantity: found[0] for quantity, found in header.matches.items()}
    typed = () if table.separator else body
    fractions = {cell for row in typed for cell in row if isinstance(cell, float) and cell % 1}
    stored = frozenset(map(cell_text, fractions))
    sheet = Sheet(source, layout, name, cells, columns, table.separator, geometry, stored)
    if not table.is_layer:
        is_record = _is_record(sheet, body, len(header.names), findings)
        sheet = _without_unit_row(replace(sheet, cells=cells[is_record]))
    _check_rivals(sheet, header, findings)
    return _without_units_in_cells(without_missing_codes(sheet))


def _check_rivals(sheet: Sheet, header: HeaderRow, findings: Findings) -> None:
    """Of several columns for one quantity the first is read, unless they have the same name."""
    for quantity, (used, *others) in header.matches.items():
        is_doubled = header.names.count(used.header) > 1
        if is_doubled or any(name_key(other.header) == name_key(used.header) for other in others):
            findings.errors.append(
                f"{sheet.name} has more than one column '{used.header}'. Rename or remove the "
                "others."
            )
        elif others and others[0].factor and quantity not in sheet.declared:
            rivals = listing(other.header for other in others)
            findings.note(f"{sheet.name}: '{used.header}' is read, and not {rivals}.")


def _cells(body: Sequence[Sequence[Any]], names: list[str], first_row: int) -> pd.DataFrame:
    columns: dict[str, list[str]] = {}
    by_column = chain(zip_longest(*body, fillvalue=""), repeat(("",) * len(body)))
    for position, (name, values) in enumerate(zip(names, by_column, strict=False)):
        known = cache(cell_text)
        column = [known(value) if type(value) is str else cell_text(value) for value in values]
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


def _without_units_in_cells(sheet: Sheet) -> Sheet:
    """A unit typed after the numbers must be the header's, or be in every cell if it has none."""
    for quantity, column in sheet.columns.items():
        if None not in sheet.layout.quantities[quantity].values():
            continue
        cells = sheet.cells[column.header]
        found = [_WITH_UNIT.fullmatch(cell) for cell in cells[sheet.filled(quantity)].unique()]
        units = {name_key(match["unit"]) for match in found if match}
        if len(units) != 1 or not (column.factor or all(found)):
            continue
        if read := sheet.layout.with_unit_row({quantity: column}, {column.header: units.pop()}):
            bare = cells.map({match[0]: match["number"] for match in found if match}).fillna(cells)
            cells = sheet.cells.assign(**{column.header: bare})
            sheet = replace(sheet, cells=cells, columns=sheet.columns | read)
    return sheet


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
        if name_key(label) not in _SUMMARIES:
            break
        summary[row] = True
    findings.note(*sheet.row_messages(summary, None, "left out, as a summary of the rows above."))
    record &= ~summary
    if sheet.separator is None or not record.any():
        return record
    lengths = pd.Series([len(row) for row in body], index=cells.index)
    spills = pd.Series([any(map(str.strip, row[width:])) for row in body], index=cells.index)
    long = record & (spills | (lengths > max(width, lengths[record].mode()[0])))
    findings.errors += sheet.row_messages(
        long,
        None,
        f"more cells than the header's {width}. Put quotes around any decimal number or text "
        f"that contains {sheet.separator!r}.",
    )
    findings.note(
        *sheet.row_messages(
            record & (lengths < min(width, len(cells.columns))),
            None,
            "fewer cells than the header, so the last ones are read as empty. Is the file whole?",
        )
    )
    return record
