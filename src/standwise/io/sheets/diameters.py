"""Diameters that do not come as one column: two caliper readings, or a tally by classes."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.io.sheets.columns import DIAMETER_UNITS, TREES
from standwise.io.sheets.names import name_key, toml_text
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings, listing

_WORD = "dbh|diameter|diam|dia|bhd|dhp|dap|d"
_UNIT = "|".join(DIAMETER_UNITS)
_NUMBER = r"\d{1,3}(?:[.,]\d+)?"
_CLASS = re.compile(
    rf"(?P<word>{_WORD}|class|cl|x|n)?[ _.]*(?P<open>[<>≤≥]=?)? ?(?P<low>{_NUMBER})"
    rf"(?: ?(?:[-–_]|to) ?(?P<high>{_NUMBER}))?(?P<plus>\+)?[ _(]*(?P<unit>{_UNIT}|\")?\)?",
    re.IGNORECASE,
)
_READING = re.compile(
    rf"(?P<word>{_WORD})(?P<before>{_UNIT})?(?P<mark>[12ab]|ns|ew|max|min)(?P<after>{_UNIT})?"
)
_MARKS = ({"1", "2"}, {"a", "b"}, {"ns", "ew"}, {"max", "min"})


def has_diameters(headers: Iterable[str]) -> bool:
    """Whether these are the headers of a tally, or of two caliper readings."""
    names = list(headers)
    return bool(_classes(names)) or len(_readings(names)) == 2


def holds_trees(headers: list[str]) -> bool:
    """Whether a table that may be of any kind is one of trees."""
    matches = TREES.match(headers, {})
    return "dbh_cm" in matches or ("species" in matches and has_diameters(headers))


def with_diameters(sheet: Sheet, findings: Findings) -> Sheet:
    """The sheet with one diameter, and at most one count, on each row."""
    counts = [column.header for column in sheet.declared.get("count", [])]
    if len(counts) > 1:
        return _long(sheet, "species", {header: header for header in counts})
    if "dbh_cm" not in sheet.columns and (classes := _classes(sheet.cells.columns)):
        return _tally(sheet, classes, findings)
    return _with_mean_of_calipers(sheet, findings)


def _classes(headers: Iterable[str]) -> dict[str, re.Match[str]]:
    classes = {header: match for header in headers if (match := _CLASS.fullmatch(header))}
    numbers = {match["low"] for match in classes.values() if match["word"] and not match["high"]}
    # dbh1, dbh2 and dbh3 are a tree's stems or visits.
    return classes if len(classes) >= 3 and not numbers >= {"1", "2", "3"} else {}


def _tally(sheet: Sheet, classes: dict[str, re.Match[str]], findings: Findings) -> Sheet:
    units = {
        match["unit"].lower().replace('"', "in") for match in classes.values() if match["unit"]
    }
    unit = sheet.source.class_unit or (units.pop() if len(units) == 1 else None)
    if unit is None:
        raise InputError(
            f"{sheet.name} counts trees under the diameter classes {listing(classes, 6)}, which "
            'do not state their unit. Set class_unit = "cm" in [trees], or "in" or "mm".'
        )
    middles = _middles(classes)
    headers = list(sheet.cells.columns)
    start = headers.index(next(iter(classes)))
    # Such as "50 and more", or a class that is misspelt.
    odd = [
        own for own in headers[max(start - 1, 0) :] if re.search(r"\d", own) and own in sheet.unread
    ]
    unknown = [
        own for own in odd if own not in middles and not (sheet.as_numbers(own) % 1 > 0).any()
    ]
    for header in unknown:
        findings.errors += sheet.row_messages(
            sheet.as_numbers(header) > 0,
            header,
            "counts trees of an open class, or of one that is not clear. Head it with their mean "
            "diameter; or with no number, if it is not a class.",
        )
    findings.note(
        f"{sheet.name} is a tally, whose trees are given the diameters "
        f"{listing(middles.values(), 30)} {unit}."
    )
    cells = sheet.cells.drop(columns=unknown)
    sheet = _long(replace(sheet, cells=cells), "dbh_cm", middles)
    sheet = replace(sheet, stored=sheet.stored | set(middles.values()))
    return sheet.with_quantity("dbh_cm", sheet.columns["dbh_cm"].header, DIAMETER_UNITS[unit])


def _middles(classes: dict[str, re.Match[str]]) -> dict[str, str]:
    """The diameter of each closed class. One that ends at 14.9 reaches 15."""
    middles = {}
    for header, match in classes.items():
        low, high = (float(end.replace(",", ".")) for end in (match["low"], match["high"] or "0"))
        high = np.ceil(high) if high % 1 > 0.85 else high
        if not (match["open"] or match["plus"]):
            middles[header] = f"{(low + high) / 2 if high else low:g}"
    return middles


def _long(sheet: Sheet, quantity: str, values: dict[str, str]) -> Sheet:
    """A row for each cell of these columns that counts trees, with the column's value."""
    counts = sheet.cells[list(values)].stack()
    counts = counts[~counts.str.fullmatch(r"0*([.,]0*)?|[-–—]")]
    rows, headers = (counts.index.get_level_values(level) for level in (0, 1))
    label = f"tallied {quantity.removesuffix('_cm')}"
    cells = sheet.cells.drop(columns=list(values)).loc[rows].reset_index(drop=True)
    cells = cells.assign(**{label: headers.map(values).astype(str), "tallied": counts.to_numpy()})
    origin = sheet.origin().loc[rows].reset_index(drop=True)
    columns = {name: column for name, column in sheet.columns.items() if column.header in cells}
    names = {name: own for name, own in sheet.source.columns.items() if name_key(name) != "count"}
    source = replace(sheet.source, columns=names)
    sheet = replace(sheet, source=source, cells=cells, columns=columns, origins={None: origin})
    return sheet.with_quantity(quantity, label).with_quantity("count", "tallied")


def _readings(headers: Iterable[str]) -> dict[str, re.Match[str]]:
    """The columns of a first and a second diameter, or of a second alone."""
    found = {header: match for header in headers if (match := _READING.fullmatch(name_key(header)))}
    marks = {match["mark"] for match in found.values()}
    # Beside a diameter, a lone d2 may be anything.
    is_second = marks == {"2"} and all(match["word"] != "d" for match in found.values())
    return found if len(marks) == len(found) and (is_second or marks in _MARKS) else {}


def _with_mean_of_calipers(sheet: Sheet, findings: Findings) -> Sheet:
    if "dbh_cm" in sheet.declared:
        declared = {column.header: column.factor for column in sheet.declared["dbh_cm"]}
        return _with_mean(sheet, declared, findings) if len(declared) > 1 else sheet
    readings = _readings(sheet.cells.columns)
    main = sheet.columns.get("dbh_cm")
    factors = {main.header: main.factor} if main else {}
    for header, match in readings.items():
        unit = match["before"] or match["after"]
        factors[header] = DIAMETER_UNITS[unit] if unit else getattr(main, "factor", None)
    if len(factors) != 2:
        return sheet
    first, second = (sheet.as_numbers(header) * (factors[header] or 1) for header in factors)
    if main and not (second > 0).any():
        return sheet
    is_named = {match["mark"] for match in readings.values()} in _MARKS[2:]
    if not all(factors.values()) or not (is_named or _agree(first, second)):
        one, other = map(toml_text, factors)
        findings.errors.append(
            f"{sheet.name} has two diameters, {one} and {other}. If they are caliper readings of "
            f"one stem, set columns = {{ dbh_cm = [{one}, {other}] }} in [trees], with the right "
            f"unit; to use one alone, set columns = {{ dbh_cm = {one} }}. A second stem needs a "
            "row of its own."
        )
        return sheet.with_quantity("dbh_cm", first.name, factors[first.name] or 1.0)
    return _with_mean(sheet, factors, findings)


def _agree(first: pd.Series, second: pd.Series) -> bool:
    """Readings across one stem differ a little either way; visits and stems differ one way."""
    ratio = np.log((first / second)[(first > 0) & (second > 0)])
    wider, narrower = (ratio > 0).sum(), (ratio < 0).sum()
    return bool(ratio.abs().median() < 0.12 and min(wider, narrower) >= 0.2 * (wider + narrower))


def _with_mean(sheet: Sheet, factors: dict[str, float | None], findings: Findings) -> Sheet:
    if not all(factors.values()):
        raise InputError(f"In [trees] columns, give {listing(factors)} a unit, as in dbh_cm.")
    both = pd.DataFrame(
        {own: sheet.column_numbers(own, findings) * factors[own] for own in factors}
    )
    # A second reading of 0 was not taken, and a negative one is to be refused as a diameter.
    mean = both.where(both > 0).mean(axis=1).mask((both < 0).any(axis=1), both.min(axis=1))
    findings.note(f"{sheet.name}: a diameter is the mean of {' and '.join(factors)}.")
    return sheet.with_numbers("dbh_cm", f"mean of {' and '.join(factors)}", mean)
