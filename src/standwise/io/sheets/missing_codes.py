"""A crew's own codes for a missing value, such as -9."""

import re
from dataclasses import replace

import pandas as pd

from standwise.io.sheets.ids import id_columns
from standwise.io.sheets.numerals import read_number
from standwise.io.sheets.sheet import Sheet

_NINES = re.compile(r"-?9+(\.9+)?")


def without_missing_codes(sheet: Sheet) -> Sheet:
    """Return the sheet with the cells emptied that hold a code of the setting ``missing``.

    Ids and statuses keep their codes, and a count of 0 still counts no tree.
    """
    codes = {_folded(code) for code in sheet.source.missing}
    if not codes:
        return sheet

    def headers(*quantities: str) -> list[str]:
        return [sheet.columns[name].header for name in quantities if name in sheet.columns]

    kept = {*id_columns(sheet), *headers("status", "live", "dead")}
    counts = headers("count", "trees_per_ha")
    cells = sheet.cells.copy()
    for header in cells.columns.difference(list(kept)):
        own_codes = codes - {0.0} if header in counts else codes
        found = [cell for cell in cells[header].unique() if _folded(cell) in own_codes]
        cells[header] = cells[header].mask(cells[header].isin(found), "")
    return replace(sheet, cells=cells)


def _folded(text: str) -> str | float:
    """Return a code as a number in any notation, or else as text in any case."""
    number = read_number(text.strip().replace(",", "."), ".")
    return text.strip().casefold() if pd.isna(number) else number


def ask_about_nines(sheet: Sheet, header: str) -> list[str]:
    """Ask about a number such as -9999 or 999 that lies far outside the rest of its column."""
    values = sheet.as_numbers(header)
    is_code = pd.Series(False, index=values.index)
    for extreme in (values.min(), values.max()):
        rows, others = values == extreme, values[values != extreme].dropna()
        if abs(extreme) < 9 or others.empty or not _NINES.fullmatch(f"{extreme:.12g}"):
            continue
        if extreme < 0:
            is_code |= rows & (others.min() >= 0 or extreme < 10 * others.min())
        elif extreme >= 999 or (extreme >= 99 and rows.sum() > 1):
            is_code |= rows & (len(others) >= 5 and extreme > 2 * others.max() > 0)
    advice = sheet.missing_advice(is_code, header)
    return sheet.row_messages(is_code, header, f"looks like a code and not a measurement.{advice}")
