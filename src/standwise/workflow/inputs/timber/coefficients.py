"""Reading the user's table of coefficients, which has a row for each species or group.

``SheetSpecies`` (see ``species.py``) holds the species of the tree sheet. Its ``choose`` finds the
name in the table that fits each of them best: the species' own, a group's, or ``other``.
"""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from standwise.io.sheets.layout import SheetLayout
from standwise.io.sheets.names import find_name, toml_text
from standwise.io.sheets.records import read_sheet
from standwise.io.sheets.sheet import Sheet, SheetFile
from standwise.notes import Findings, listing
from standwise.workflow.inputs.timber.records import folded
from standwise.workflow.inputs.timber.species import SheetSpecies

MAX_ROWS = 100_000


def read_coefficients(
    path: Path,
    names: Collection[str],
    species: SheetSpecies,
    needed: Collection[str],
    findings: Findings,
) -> pd.DataFrame:
    """Return the coefficients of a file, with a row for each species of the tree sheet.

    The result has a column for each of the ``names`` that the file has. A row of the file is found
    by any of its columns of text or codes, so it may have both a code and a name. It is an error if
    one of the ``needed`` species has no complete row.
    """
    layout = SheetLayout("coefficients", {name: {name: None} for name in names}, (), MAX_ROWS)
    sheet = read_sheet(SheetFile(path), layout, findings)
    headers = {name: header for name in names if (header := find_name(name, sheet.cells.columns))}
    if not headers:
        findings.errors.append(
            f"{sheet.name} has no column {listing(names) or 'that the formula uses'}. Its columns "
            f"are {listing(sheet.cells.columns, 40)}."
        )
    numbers = {name: sheet.column_numbers(header, findings) for name, header in headers.items()}
    table = pd.DataFrame(numbers, index=sheet.cells.index)
    rows_by_name = _rows_by_name(sheet, coefficient_headers=list(headers.values()))
    # For each species of the tree sheet, the name in the file that fits it best, or None.
    row_names = dict(zip(species.names, species.choose(rows_by_name), strict=True))
    _join_namesakes(rows_by_name, row_names, species)
    if absent := [name for name in needed if row_names[name] is None]:
        findings.errors.append(
            f"{sheet.name} has no row for {listing(absent, 40)}. Add them, or a row 'other' for "
            "all the rest. Or in [trees], put them in groups named as rows, or say which row each "
            f'takes: species = {{ {toml_text(absent[0])} = "..." }}.'
        )
    for row_name in dict.fromkeys(row_names[name] for name in needed):
        if row_name:
            _check_rows(sheet, table, row_name, rows_by_name[row_name], findings)
    no_row = -1  # No row has this label, so such a species gets missing values.
    first_rows = [rows_by_name[name][0] if name else no_row for name in row_names.values()]
    return table.reindex(first_rows).set_axis(species.names)


def _check_rows(
    sheet: Sheet, table: pd.DataFrame, name: str, rows: list[int], findings: Findings
) -> None:
    """Add an error if the rows that have one name differ, or lack a coefficient."""
    coefficients, is_named = table.loc[rows], table.index.to_series().isin(rows)
    empty = coefficients.columns[coefficients.isna().any()]
    if len(coefficients.drop_duplicates()) > 1:
        message = f"'{name}' has different rows. Keep one."
        findings.errors += sheet.row_messages(is_named, None, message)
    # After any error, a coefficient may be missing only because it could not be read.
    elif len(empty) and not findings.errors:
        message = f"{listing(empty)} must be filled in."
        findings.errors += sheet.row_messages(is_named, None, message)


def _rows_by_name(sheet: Sheet, coefficient_headers: list[str]) -> dict[str, list[int]]:
    """Return the rows of the file in which each name or code of a species stands."""
    other_columns = sheet.typed(sheet.cells.columns.drop(coefficient_headers))
    rows: dict[str, list[int]] = {}
    for header in _naming_columns(other_columns):
        for row, cell in sheet.cells[header].items():
            rows.setdefault(folded(cell), []).append(row)
    rows.pop("", None)
    return rows


def _join_namesakes(
    rows: dict[str, list[int]], chosen: Mapping[str, str | None], species: SheetSpecies
) -> None:
    """Extend ``rows``, so that a species which no row names exactly gets all rows of its synonyms.

    If the table has different rows for two varieties of that species, the user is then asked which
    to keep.

    ``rows`` has the table's rows for each of its names, and ``chosen`` the name that each of the
    sheet's codes was matched to. For example, the code PSME may be matched to "douglas fir". It
    then gets the rows of "pseudotsuga menziesii" too, as that name means the same species.
    """
    inexact = {
        word
        for record in species.records
        if (word := chosen[record.code]) and word not in record.keys
    }
    # A name's last spelling is the one that all names of its species share.
    taxa = {word: species.reader.spellings(word)[-1] for word in rows} if inexact else {}
    for word in inexact:
        namesakes = [other for other, taxon in taxa.items() if taxon == taxa[word]]
        rows[word] = sorted({row for other in namesakes for row in rows[other]})


def _naming_columns(columns: pd.DataFrame) -> list[str]:
    """Return the headers of the columns that may name species.

    All columns of text may. A column of numbers may only if it is called ``species``, or is the
    first where none is, so that a count cannot pass for a code.
    """
    species_header = find_name("species", columns.columns)
    return [
        header
        for header, column in columns.items()
        if column.dtype != np.float64 or header == (species_header or columns.columns[0])
    ]
