"""Turn one raw table into a sheet: the rows below its header that hold records, as text.

Empty rows, repeated headers, a row of units and closing totals are not records, and are dropped.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, repeat, zip_longest
from typing import Any

import numpy as np
import pandas as pd

from standwise.io.sheets.headers import HeaderRow, cell_text
from standwise.io.sheets.layout import SheetLayout
from standwise.io.sheets.missing_codes import without_missing_codes
from standwise.io.sheets.names import name_key
from standwise.io.sheets.numerals import MISSING
from standwise.io.sheets.sheet import Sheet, SheetFile
from standwise.io.sheets.tables import too_many_rows
from standwise.notes import Findings, listing

_NUMBER_WITH_UNIT = re.compile(r"(?P<number>[\d.,]*\d) ?(?P<unit>[a-zA-Z][a-zA-Z²³23/ ]*\.?)")
_SUMMARY_LABELS = {
    "total", "totals", "grandtotal", "sum", "mean", "average", "somme", "moyenne", "summe",
}  # fmt: skip
ROW_LIMIT_SLACK = 2
"""Many raw rows may turn out to be empty, so at first this many times the limit are allowed."""


def sheet_below_header(
    header: HeaderRow, name: str, source: SheetFile, layout: SheetLayout, findings: Findings
) -> Sheet:
    """Return the records of one table, indexed by the row numbers that the user sees."""
    table = header.table
    body = table.rows[header.position + 1 :]
    if len(body) > ROW_LIMIT_SLACK * layout.max_rows:
        raise too_many_rows(source, layout.max_rows)
    # The user counts rows from 1. A layer numbers only its features, and a sheet its header too.
    first_row = 1 if table.is_layer else header.position + 2
    cells = _text_frame(body, header.names, first_row)
    sheet = Sheet(
        source=source,
        layout=layout,
        name=name,
        cells=cells,
        columns={quantity: candidates[0] for quantity, candidates in header.matches.items()},
        separator=table.separator,
        geometry=None if table.geometry is None else table.geometry.set_axis(cells.index),
        stored=frozenset() if table.separator else _stored_fractions(body),
    )
    if not table.is_layer:
        is_record = _is_record(sheet, findings)
        if sheet.separator is not None and is_record.any():
            _check_row_lengths(sheet, body, is_record, len(header.names), findings)
        sheet = _without_unit_row(replace(sheet, cells=cells[is_record]))
    _check_competing_columns(sheet, header, findings)
    return _without_units_in_cells(without_missing_codes(sheet))


def _stored_fractions(body: Sequence[Sequence[Any]]) -> frozenset[str]:
    """Return the text of the cells that the file stores as numbers with decimals."""
    fractions = {cell for row in body for cell in row if isinstance(cell, float) and cell % 1}
    return frozenset(map(cell_text, fractions))


def _check_competing_columns(sheet: Sheet, header: HeaderRow, findings: Findings) -> None:
    """Note which of several columns for one quantity is read, or refuse two of the same name."""
    for quantity, (used, *others) in header.matches.items():
        is_doubled = header.names.count(used.header) > 1
        if is_doubled or any(name_key(other.header) == name_key(used.header) for other in others):
            findings.errors.append(
                f"{sheet.name} has more than one column '{used.header}'. Rename or remove the "
                "others."
            )
        elif others and others[0].factor and quantity not in sheet.declared:
            # A rival without a unit could not have been read, and is not worth a note.
            not_read = listing(other.header for other in others)
            findings.note(f"{sheet.name}: '{used.header}' is read, and not {not_read}.")


def _text_frame(body: Sequence[Sequence[Any]], names: list[str], first_row: int) -> pd.DataFrame:
    """Return rows of any length as a data frame of text, with a unique name for each column.

    A column that has neither a name nor any content is dropped.
    """
    columns: dict[str, list[str]] = {}
    # The header may be longer than every row, so empty columns follow those of the rows.
    transposed = body.T if isinstance(body, np.ndarray) else zip_longest(*body, fillvalue="")
    raw_columns = chain(transposed, repeat(("",) * len(body)))
    for position, (name, values) in enumerate(zip(names, raw_columns, strict=False)):
        column = _column_texts(values)
        if name in columns or (not name and any(column)):
            name = f"{name} (column {position + 1})".strip()
        if name:
            columns[name] = column
    return pd.DataFrame(columns, index=range(first_row, first_row + len(body)), dtype=str)


def _column_texts(values: Sequence[Any]) -> list[str]:
    """Return the text of each cell of a column. Each distinct string is cleaned only once."""
    # Only strings are cached, because a cache would take 1 and True for the same value.
    cached_text = cache(cell_text)
    if set(map(type, values)) == {str}:
        return list(map(cached_text, values))
    return [cached_text(cell) if type(cell) is str else cell_text(cell) for cell in values]


def _without_unit_row(sheet: Sheet) -> Sheet:
    """Treat the first row as part of the header if it has units, but no plot id and no number."""
    if sheet.cells.empty or replace(sheet, cells=sheet.cells[:1]).filled("plot_id").iloc[0]:
        return sheet
    units = sheet.cells.iloc[0].to_dict()
    columns = sheet.layout.with_unit_row(sheet.columns, units)
    if columns is None or any(unit[:1].isdigit() for unit in units.values()):
        return sheet
    return replace(sheet, cells=sheet.cells.iloc[1:], columns=columns)


def _without_units_in_cells(sheet: Sheet) -> Sheet:
    """Remove a unit that was typed after the numbers of a column, as in "23 cm".

    The unit must be the one that the header states. If the header states none, every filled cell
    must have the same unit. Other cells are left as they are, and are refused later.
    """
    for quantity, column in sheet.columns.items():
        needs_unit = None in sheet.layout.quantities[quantity].values()
        if not needs_unit:
            continue
        cells = sheet.cells[column.header]
        texts = [text for text in cells.unique().tolist() if text.lower() not in MISSING]
        matches = [match for text in texts if (match := _NUMBER_WITH_UNIT.fullmatch(text))]
        units = {name_key(match["unit"]) for match in matches}
        header_states_unit, all_cells_state_unit = bool(column.factor), len(matches) == len(texts)
        if len(units) != 1 or not (header_states_unit or all_cells_state_unit):
            continue
        with_unit = sheet.layout.with_unit_row({quantity: column}, {column.header: units.pop()})
        if with_unit:
            numbers = cells.map({match.group(): match["number"] for match in matches}).fillna(cells)
            all_cells = sheet.cells.assign(**{column.header: numbers})
            sheet = replace(sheet, cells=all_cells, columns=sheet.columns | with_unit)
    return sheet


def _is_record(sheet: Sheet, findings: Findings) -> pd.Series:
    """Return False for empty and ruled rows, repeats of the header, and totals at the end."""
    cells = sheet.cells
    is_record = pd.Series(False, index=cells.index)
    for _, column in cells.items():
        # A record has a letter or a digit in some cell.
        undecided = column[~is_record]
        signs = [text for text in set(undecided.to_numpy()) if not re.search(r"[^\W_]", text)]
        is_record[~is_record] = ~undecided.isin(signs)
    headers = [column.header for column in sheet.columns.values()]
    if headers:
        is_record &= ~np.all([cells[header].to_numpy() == header for header in headers], axis=0)
    plot_ids, is_summary = sheet.text("plot_id"), pd.Series(False, index=cells.index)
    for row in reversed(cells.index[is_record]):
        label = plot_ids[row] or next(cell for cell in cells.loc[row] if cell)
        if name_key(label) not in _SUMMARY_LABELS:
            break
        is_summary[row] = True
    findings.note(
        *sheet.row_messages(is_summary, None, "left out, as a summary of the rows above.")
    )
    return is_record & ~is_summary


def _check_row_lengths(
    sheet: Sheet,
    body: Sequence[Sequence[Any]],
    is_record: pd.Series,
    width: int,
    findings: Findings,
) -> None:
    """Refuse the rows of a text file that are longer than its header, and note shorter ones.

    ``width`` is the number of cells in the header. Empty cells beyond it are accepted if the row
    is no longer than the commonest length, as when every row ends with a separator.
    """
    index = sheet.cells.index
    lengths = pd.Series(np.fromiter(map(len, body), int, len(body)), index=index)
    has_extra_text = np.zeros(len(body), bool)
    for position in np.flatnonzero(lengths > width).tolist():
        has_extra_text[position] = any(map(str.strip, body[position][width:]))
    usual_length = lengths[is_record].mode()[0]
    findings.errors += sheet.row_messages(
        is_record & (has_extra_text | (lengths > max(width, usual_length))),
        None,
        f"more cells than the header's {width}. Put quotes around any decimal number or text "
        f"that contains {sheet.separator!r}.",
    )
    findings.note(
        *sheet.row_messages(
            is_record & (lengths < min(width, len(sheet.cells.columns))),
            None,
            "fewer cells than the header, so the last ones are read as empty. Is the file whole?",
        )
    )
