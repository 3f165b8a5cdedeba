"""A table of the user's, with a row for each species."""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from standwise.io.sheets.layout import SheetLayout
from standwise.io.sheets.names import find_name, toml_text
from standwise.io.sheets.records import read_sheet
from standwise.io.sheets.sheet import SheetFile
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
    """Those of the names that are columns of the file, for each of the sheet's species.

    A row is known by any of its columns that hold text or codes, so a table may have both a code
    and a name. The ``needed`` species must have a whole row.
    """
    layout = SheetLayout("coefficients", {name: {name: None} for name in names}, (), MAX_ROWS)
    sheet = read_sheet(SheetFile(path), layout, findings)
    headers = {name: own for name in names if (own := find_name(name, sheet.cells.columns))}
    if not headers:
        findings.errors.append(
            f"{sheet.name} has no column {listing(names) or 'that the formula uses'}. Its columns "
            f"are {listing(sheet.cells.columns, 40)}."
        )
    numbers = {name: sheet.own_numbers(own, findings) for name, own in headers.items()}
    table = pd.DataFrame(numbers, index=sheet.cells.index)
    others = sheet.typed(sheet.cells.columns.drop(list(headers.values())))
    rows: dict[str, list[int]] = {}
    for header in _naming_columns(others):
        for row, cell in sheet.cells[header].items():
            rows.setdefault(folded(cell), []).append(row)
    rows.pop("", None)
    chosen = dict(zip(species.names, species.choose(rows), strict=True))
    _join_namesakes(rows, chosen, species)
    if absent := [name for name in needed if chosen[name] is None]:
        findings.errors.append(
            f"{sheet.name} has no row for {listing(absent, 40)}. Add them, or a row 'other' for "
            "all the rest. Or in [trees], put them in groups named as rows, or say which row each "
            f'takes: species = {{ {toml_text(absent[0])} = "..." }}.'
        )
    for word in dict.fromkeys(word for name in needed if (word := chosen[name])):
        own, is_own = table.loc[rows[word]], table.index.to_series().isin(rows[word])
        if len(own.drop_duplicates()) > 1:
            findings.errors += sheet.about(is_own, None, f"'{word}' has different rows. Keep one.")
        elif len(empty := own.columns[own.isna().any()]) and not findings.errors:
            findings.errors += sheet.about(is_own, None, f"{listing(empty)} must be filled in.")
    first = [rows[word][0] if word else -1 for word in chosen.values()]
    return table.reindex(first).set_axis(species.names)


def _join_namesakes(
    rows: dict[str, list[int]], chosen: Mapping[str, str | None], species: SheetSpecies
) -> None:
    """Give a species that no row names exactly all the rows of its other names.

    A table with different rows for two of its varieties is then asked about.
    """
    inexact = {
        word
        for record in species.records
        if (word := chosen[record.code]) and word not in record.keys
    }
    taxa = {word: species.reader.spellings(word)[-1] for word in rows} if inexact else {}
    for word in inexact:
        namesakes = [other for other, taxon in taxa.items() if taxon == taxa[word]]
        rows[word] = sorted({row for other in namesakes for row in rows[other]})


def _naming_columns(others: pd.DataFrame) -> list[str]:
    """Columns of text; of numbers only the first or ``species``, lest a count pass for a code."""
    named = find_name("species", others.columns)
    return [
        header
        for header, column in others.items()
        if column.dtype != np.float64 or header == (named or others.columns[0])
    ]
