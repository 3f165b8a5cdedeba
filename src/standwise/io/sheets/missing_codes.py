"""Handle a crew's own codes for a missing value, such as -9."""

import re
from dataclasses import replace

import pandas as pd

from standwise.io.sheets.ids import id_columns
from standwise.io.sheets.numerals import read_number
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings, counted, listing

_NINES = re.compile(r"-?9+(\.9+)?")
"""A number that is written only with nines, such as -9 or 99.9."""
MIN_FACTOR_BELOW = 10
"""Among other negative values, a code is over this many times the lowest, as -999 is beside -5."""
MIN_FACTOR_ABOVE = 2
"""A positive code is over this many times the largest other value, as 999 is beside 80."""
MIN_OTHER_VALUES = 5
"""Fewer other values do not show how large a true measurement can be."""


def without_missing_codes(sheet: Sheet) -> Sheet:
    """Return the sheet with the cells emptied that hold a code of the setting ``missing``.

    Ids and statuses keep their codes, and a count of 0 still counts no tree.
    """
    codes = {_code_key(code) for code in sheet.source.missing}
    if not codes:
        return sheet

    def headers(*quantities: str) -> list[str]:
        return [sheet.columns[name].header for name in quantities if name in sheet.columns]

    exempt_headers = {*id_columns(sheet), *headers("status", "live", "dead")}
    count_headers = headers("count", "trees_per_ha")
    cells = sheet.cells.copy()
    for header in cells.columns.difference(list(exempt_headers)):
        column_codes = codes - {0.0} if header in count_headers else codes
        coded_cells = [cell for cell in cells[header].unique() if _code_key(cell) in column_codes]
        cells[header] = cells[header].mask(cells[header].isin(coded_cells), "")
    return replace(sheet, cells=cells)


def _code_key(text: str) -> str | float:
    """Return a code as a number in any notation, or else as text in any case."""
    number = read_number(text.strip().replace(",", "."), ".")
    return text.strip().casefold() if pd.isna(number) else number


def without_negative_nines(sheet: Sheet, quantity: str, findings: Findings) -> Sheet:
    """Return the sheet with the codes -9, -99, -999 and so on emptied in one column.

    This is for a quantity that cannot be negative and is modelled where it is missing, so that the
    meaning of such a code is certain.
    """
    if quantity not in sheet.columns:
        return sheet
    header = sheet.columns[quantity].header
    values = sheet.as_numbers(header)
    codes = [value for value in values[values <= -9].unique() if _NINES.fullmatch(f"{value:.12g}")]
    is_code = values.isin(codes)
    if not is_code.any():
        return sheet
    written = listing(sheet.cells.loc[is_code, header].unique())
    findings.note(
        f"{sheet.name}: {written} in '{header}' is read as not measured, on "
        f"{counted(int(is_code.sum()), 'row')}."
    )
    cells = sheet.cells.assign(**{header: sheet.cells[header].mask(is_code, "")})
    return replace(sheet, cells=cells)


def ask_about_nines(sheet: Sheet, header: str) -> list[str]:
    """Ask about a number such as -9999 or 999 that lies far outside the rest of its column.

    Only the smallest and the largest value are examined, and only if they are written with nines.
    """
    values = sheet.as_numbers(header)
    is_code = pd.Series(False, index=values.index)
    for extreme in (values.min(), values.max()):
        is_extreme, others = values == extreme, values[values != extreme].dropna()
        if abs(extreme) < 9 or others.empty or not _NINES.fullmatch(f"{extreme:.12g}"):
            continue
        if extreme < 0:
            is_far_below = others.min() >= 0 or extreme < MIN_FACTOR_BELOW * others.min()
            is_code |= is_extreme & is_far_below
        elif extreme >= 999 or (extreme >= 99 and is_extreme.sum() > 1):
            # A single 99 may well be a measurement, so it has to occur more than once.
            has_known_range = len(others) >= MIN_OTHER_VALUES and others.max() > 0
            is_far_above = has_known_range and extreme > MIN_FACTOR_ABOVE * others.max()
            is_code |= is_extreme & is_far_above
    advice = sheet.missing_advice(is_code, header)
    return sheet.row_messages(is_code, header, f"looks like a code and not a measurement.{advice}")
