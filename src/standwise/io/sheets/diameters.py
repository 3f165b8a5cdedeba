"""Read diameters that do not come as one column.

- A *class tally*, or just *tally* in this module, has a column for each diameter class, whose cells
  count trees. It is unfolded into a row for each plot and class, with the middle of the class as
  the diameter.
- Two *caliper readings*, taken across one stem at right angles, are averaged.
"""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.io.sheets.columns import DIAMETER_UNITS, TREES
from standwise.io.sheets.names import name_key, toml_text
from standwise.io.sheets.sheet import Sheet
from standwise.io.sheets.wide_visits import headers_by_year
from standwise.notes import Findings, listing

MIN_CLASSES = 3
"""Fewer headers that are numbers do not make a table a tally."""
MIN_FRACTION_OF_CLOSED_END = 0.85
"""A class whose end has a larger fraction than this, such as 14.9, reaches up to 15."""
MAX_CALIPER_LOG_RATIO = 0.12
"""The median difference between two readings of one stem is below about 12%."""
MIN_SHARE_EITHER_WAY = 0.2
"""Each of the two readings is the larger on at least this share of the stems where they differ."""

_DIAMETER_WORD = "dbh|diameter|diam|dia|bhd|dhp|dap|d"
_UNIT = "|".join(DIAMETER_UNITS)
_NUMBER = r"\d{1,3}(?:[.,]\d+)?"
_CLASS_HEADER = re.compile(
    rf"(?P<word>{_DIAMETER_WORD}|class|cl|x|n)?[ _.]*(?P<open>[<>≤≥]=?)? ?(?P<low>{_NUMBER})"
    rf"(?: ?(?:[-–_]|to) ?(?P<high>{_NUMBER}))?(?P<plus>\+)?[ _(]*(?P<unit>{_UNIT}|\")?\)?",
    re.IGNORECASE,
)
"""The header of a diameter class, such as "16", "dbh 14-18 cm", ">50" or "50+"."""
_READING_HEADER = re.compile(
    rf"(?P<word>{_DIAMETER_WORD})(?P<before>{_UNIT})?(?P<mark>[12ab]|ns|ew|max|min)(?P<after>{_UNIT})?"
)
"""The key of a header such as ``dbh1_cm`` or ``dia_cm_ns``. Its mark tells the readings apart."""
_CALIPER_MARKS = ({"ns", "ew"}, {"max", "min"})
"""These pairs can only be two readings of one stem. The other pairs may be two stems or visits."""
_MARK_PAIRS = ({"1", "2"}, {"a", "b"}, *_CALIPER_MARKS)


def has_diameters(headers: Iterable[str]) -> bool:
    """Return whether these are the headers of a tally, of two calipers or of several years."""
    names = list(headers)
    are_several = len(_reading_headers(names)) == 2 or len(headers_by_year(names)) > 1
    return bool(_class_headers(names)) or are_several


def holds_trees(headers: list[str]) -> bool:
    """Return whether a table of unknown kind lists trees."""
    matches = TREES.match(headers, {})
    return "dbh_cm" in matches or ("species" in matches and has_diameters(headers))


def with_diameters(sheet: Sheet, findings: Findings) -> Sheet:
    """Return the sheet with one diameter, and at most one count, on each row."""
    counts = [column.header for column in sheet.declared.get("count", [])]
    if len(counts) > 1:
        # The user has named a column of counts for each species.
        return _unfold_counts(sheet, "species", {header: header for header in counts})
    if "dbh_cm" not in sheet.columns and (classes := _class_headers(sheet.cells.columns)):
        return _unfold_tally(sheet, classes, findings)
    return _with_mean_of_calipers(sheet, findings)


def _class_headers(headers: Iterable[str]) -> dict[str, re.Match[str]]:
    """Return the parsed headers of the diameter classes, or none if the table is no tally."""
    classes = {header: match for header in headers if (match := _CLASS_HEADER.fullmatch(header))}
    numbers = {match["low"] for match in classes.values() if match["word"] and not match["high"]}
    # dbh1, dbh2 and dbh3 are a tree's stems or visits.
    are_numbered_diameters = numbers.issuperset({"1", "2", "3"})
    return classes if len(classes) >= MIN_CLASSES and not are_numbered_diameters else {}


def _unfold_tally(sheet: Sheet, classes: dict[str, re.Match[str]], findings: Findings) -> Sheet:
    """Turn a tally into a sheet with a row for each count, and a column of diameters."""
    units = {
        match["unit"].lower().replace('"', "in") for match in classes.values() if match["unit"]
    }
    unit = sheet.source.class_unit or (units.pop() if len(units) == 1 else None)
    if unit is None:
        raise InputError(
            f"{sheet.name} counts trees under the diameter classes {listing(classes, 6)}, which "
            'do not state their unit. Set class_unit = "cm" in [trees], or "in" or "mm".'
        )
    midpoints = _class_midpoints(classes)
    unclear = _unclear_classes(sheet, first_class=next(iter(classes)), midpoints=midpoints)
    for header in unclear:
        findings.errors += sheet.row_messages(
            sheet.as_numbers(header) > 0,
            header,
            "counts trees of an open class, or of one that is not clear. Head it with their mean "
            "diameter; or with no number, if it is not a class.",
        )
    findings.note(
        f"{sheet.name} is a tally, whose trees are given the diameters "
        f"{listing(midpoints.values(), 30)} {unit}."
    )
    cells = sheet.cells.drop(columns=unclear)
    sheet = _unfold_counts(replace(sheet, cells=cells), "dbh_cm", midpoints)
    sheet = replace(sheet, stored=sheet.stored | set(midpoints.values()))
    return sheet.with_quantity("dbh_cm", sheet.columns["dbh_cm"].header, DIAMETER_UNITS[unit])


def _unclear_classes(sheet: Sheet, first_class: str, midpoints: dict[str, str]) -> list[str]:
    """Return the columns that seem to count a class with no midpoint, such as "50 and more".

    They have a digit in the header and no fractions in the cells. The search starts one column
    before the first class, where an open class of thin trees would be.
    """
    headers = list(sheet.cells.columns)
    start = max(headers.index(first_class) - 1, 0)
    return [
        header
        for header in headers[start:]
        if re.search(r"\d", header)
        and header in sheet.unread
        and header not in midpoints
        and not (sheet.as_numbers(header) % 1 > 0).any()
    ]


def _class_midpoints(classes: dict[str, re.Match[str]]) -> dict[str, str]:
    """Return the middle diameter of each class that is not open-ended, as text."""
    midpoints = {}
    for header, match in classes.items():
        if match["open"] or match["plus"]:
            continue
        low = float(match["low"].replace(",", "."))
        # A header with only one number names the middle of its class, and has 0 as its end here.
        high = float((match["high"] or "0").replace(",", "."))
        if high % 1 > MIN_FRACTION_OF_CLOSED_END:
            high = np.ceil(high)
        midpoint = (low + high) / 2 if high else low
        midpoints[header] = f"{midpoint:g}"
    return midpoints


def _unfold_counts(sheet: Sheet, quantity: str, value_by_header: dict[str, str]) -> Sheet:
    """Replace several columns of counts by a row for each count that is not zero.

    Each column stands for one value of ``quantity``, which is a diameter or a species.

    For example, a row with the counts 3, 0 and 1 under the classes 12, 16 and 20 becomes two rows:
    3 trees of diameter 12, and 1 tree of diameter 20.
    """
    count_headers = list(value_by_header)
    counts = sheet.cells[count_headers].stack()
    is_zero_or_blank = counts.str.fullmatch(r"0*([.,]0*)?|[-–—]")
    counts = counts[~is_zero_or_blank]
    rows, headers = counts.index.get_level_values(0), counts.index.get_level_values(1)
    value_header = f"tallied {quantity.removesuffix('_cm')}"
    cells = sheet.cells.drop(columns=count_headers).loc[rows].reset_index(drop=True)
    cells[value_header] = headers.map(value_by_header).astype(str)
    cells["tallied"] = counts.to_numpy()
    # The user's mapping of the counts names columns that are now gone.
    mapping = {
        name: given for name, given in sheet.source.columns.items() if name_key(name) != "count"
    }
    sheet = replace(
        sheet,
        source=replace(sheet.source, columns=mapping),
        cells=cells,
        columns={name: column for name, column in sheet.columns.items() if column.header in cells},
        origins={None: sheet.origin().loc[rows].reset_index(drop=True)},
    )
    return sheet.with_quantity(quantity, value_header).with_quantity("count", "tallied")


def _reading_headers(headers: Iterable[str]) -> dict[str, re.Match[str]]:
    """Return the parsed headers of a first and a second diameter, or of a second alone."""
    readings = {
        header: match
        for header in headers
        if (match := _READING_HEADER.fullmatch(name_key(header)))
    }
    marks = {match["mark"] for match in readings.values()}
    # A lone "dbh2" is a second diameter, but a lone "d2" may be anything.
    is_lone_second = marks == {"2"} and all(match["word"] != "d" for match in readings.values())
    are_distinct = len(marks) == len(readings)
    return readings if are_distinct and (is_lone_second or marks in _MARK_PAIRS) else {}


def _with_mean_of_calipers(sheet: Sheet, findings: Findings) -> Sheet:
    """Average two columns of diameters if they are surely caliper readings, and otherwise ask."""
    if "dbh_cm" in sheet.declared:
        declared = {column.header: column.factor for column in sheet.declared["dbh_cm"]}
        return _with_mean(sheet, declared, findings) if len(declared) > 1 else sheet
    readings = _reading_headers(sheet.cells.columns)
    main = sheet.columns.get("dbh_cm")
    main_factor = main.factor if main else None
    # ``factors`` converts each column of diameters to cm, and is None where the unit is unknown.
    # ``main`` is a plain column such as dbh_cm, whose unit also serves for a bare dbh2 beside it.
    factors = {main.header: main_factor} if main else {}
    for header, match in readings.items():
        unit = match["before"] or match["after"]
        factors[header] = DIAMETER_UNITS[unit] if unit else main_factor
    if len(factors) != 2:
        return sheet
    first, second = (sheet.as_numbers(header) * (factors[header] or 1) for header in factors)
    if main and not (second > 0).any():  # The second column was never used.
        return sheet
    are_named_as_calipers = {match["mark"] for match in readings.values()} in _CALIPER_MARKS
    have_units = all(factors.values())
    if not (have_units and (are_named_as_calipers or _are_caliper_readings(first, second))):
        findings.errors.append(_ask_about_two_diameters(sheet, headers=list(factors)))
        # The first column stands in, so that the rest of the sheet can still be checked.
        return sheet.with_quantity("dbh_cm", first.name, factors[first.name] or 1.0)
    return _with_mean(sheet, factors, findings)


def _ask_about_two_diameters(sheet: Sheet, headers: list[str]) -> str:
    """Return the message that asks what two columns of diameters mean."""
    first_name, second_name = map(toml_text, headers)
    return (
        f"{sheet.name} has two diameters, {first_name} and {second_name}. If they are caliper "
        f"readings of one stem, set columns = {{ dbh_cm = [{first_name}, {second_name}] }} in "
        "[trees], with the right unit; to use one alone, set columns = "
        f"{{ dbh_cm = {first_name} }}. A second stem needs a row of its own."
    )


def _are_caliper_readings(first: pd.Series, second: pd.Series) -> bool:
    """Return whether two columns of diameters behave like two readings of the same stems.

    Such readings differ a little, and in either direction. With two visits or two stems, one of
    the columns is nearly always the larger.
    """
    log_ratio = np.log((first / second)[(first > 0) & (second > 0)])
    wider, narrower = (log_ratio > 0).sum(), (log_ratio < 0).sum()
    are_close = log_ratio.abs().median() < MAX_CALIPER_LOG_RATIO
    differ_either_way = min(wider, narrower) >= MIN_SHARE_EITHER_WAY * (wider + narrower)
    return bool(are_close and differ_either_way)


def _with_mean(sheet: Sheet, factors: dict[str, float | None], findings: Findings) -> Sheet:
    """Return the sheet with the mean of the columns in ``factors`` as its diameter."""
    if not all(factors.values()):
        raise InputError(f"In [trees] columns, give {listing(factors)} a unit, as in dbh_cm.")
    readings_cm = pd.DataFrame(
        {header: sheet.column_numbers(header, findings) * factors[header] for header in factors}
    )
    # A second reading of 0 was not taken, and a negative one is to be refused as a diameter.
    mean = readings_cm.where(readings_cm > 0).mean(axis=1)
    has_negative = (readings_cm < 0).any(axis=1)
    mean = mean.mask(has_negative, readings_cm.min(axis=1))
    findings.note(f"{sheet.name}: a diameter is the mean of {' and '.join(factors)}.")
    return sheet.with_numbers("dbh_cm", f"mean of {' and '.join(factors)}", mean)
