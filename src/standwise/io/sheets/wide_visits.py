"""Unfold a tree table that has a column of diameters for each visit into a row for each visit.

The visits' columns either carry their year, as ``dbh_cm_2013`` and ``status_2013`` do, or are named
as previous, as ``prev_dbh_cm`` is. A header's *stem* is what is left without that mark.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import pandas as pd

from standwise.io.sheets.columns import TREES
from standwise.io.sheets.names import name_key
from standwise.io.sheets.numerals import MISSING
from standwise.io.sheets.sheet import Sheet
from standwise.io.sheets.status import is_live, status_quantity

WIDE_YEAR, WIDE_ROW = "measurement year", "row of the tree"
"""The headers of the added columns: the visit, and the row that the tree has in the file."""
OF_ONE_VISIT = ("dbh_cm", "height_m", "volume_m3", "status", "live", "dead", "visit")
"""Without a mark, these quantities belong to one visit only. The others hold for all."""

_STATUSES, _STATUS_HEADER = ("status", "live", "dead"), "status of the tree"
_ZERO = r"0+([.,]0*)?"
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_PREVIOUS = re.compile(r"previous|prev|prior|former|initial|^last|^old|old$")


def _quantity_of(stem: str) -> str | None:
    return next(iter(TREES.match([stem], {})), None)


def headers_by_year(headers: Iterable[str]) -> dict[int, dict[str, str]]:
    """Return for each year that has a column of diameters its headers, by their stems.

    >>> headers_by_year(["plot", "DBH_2013_cm", "status2013", "planted_1990"])
    {2013: {'DBH_cm': 'DBH_2013_cm', 'status': 'status2013'}}
    """
    by_year: dict[int, dict[str, str]] = {}
    spellings: dict[str, str] = {}
    for header in headers:
        if len(years := _YEAR.findall(header)) == 1:
            stem = re.sub(r"[ _.-]*\(?" + years[0] + r"\)?", "", header).strip(" _.-")
            stem = spellings.setdefault(name_key(stem), stem)
            by_year.setdefault(int(years[0]), {})[stem] = header
    return {
        year: stems
        for year, stems in sorted(by_year.items())
        if "dbh_cm" in map(_quantity_of, stems)
    }


def previous_headers(headers: Iterable[str]) -> dict[str, str]:
    """Return the headers that are named as previous, by their stems' keys.

    >>> previous_headers(["dbh_cm", "Prev DBH (cm)", "date_previous"])
    {'dbhcm': 'Prev DBH (cm)', 'date': 'date_previous'}
    """
    keys = {header: name_key(header) for header in headers}
    return {_PREVIOUS.sub("", key): header for header, key in keys.items() if _PREVIOUS.search(key)}


def with_rows_by_year(sheet: Sheet) -> Sheet:
    """Return a sheet that has no plain column of diameters, but several by year, in long form."""
    by_year = headers_by_year(sheet.cells.columns)
    if "dbh_cm" in sheet.columns or len(by_year) < 2:
        return sheet
    marked = [header for stems in by_year.values() for header in stems.values()]
    plain = sheet.cells.drop(columns=marked)
    # A tree's one status, height or date is that of the last visit to its plot.
    of_last = [sheet.columns[name].header for name in OF_ONE_VISIT if name in sheet.columns]
    of_last += [header for header in plain if name_key(header) == "date"]
    parts: list[pd.DataFrame] = []
    is_visited_later = pd.Series(False, plain.index)
    for year, stems in reversed(by_year.items()):
        is_visited = _is_visited(sheet, stems)
        part = plain.copy()
        part.loc[is_visited_later, plain.columns.intersection(of_last)] = ""
        part = part.assign(**{stem: sheet.cells[header] for stem, header in stems.items()})
        parts.insert(0, part.assign(**{WIDE_YEAR: str(year)})[is_visited])
        is_visited_later |= is_visited
    headers = dict.fromkeys(header for part in parts for header in part)
    matches = sheet.layout.match(headers, sheet.source.columns)
    columns = {name: found[0] for name, found in matches.items()}
    return stack_visits(replace(sheet, columns=columns), parts)


def _is_visited(sheet: Sheet, stems: Mapping[str, str]) -> pd.Series:
    """Return which rows' plots were visited in a year: some tree has a diameter, or most a status.

    A few statuses prove nothing, since those of dead trees may be copied on to later years.
    """
    is_visited, plot_ids = pd.Series(False, sheet.cells.index), sheet.text("plot_id")
    for stem, header in stems.items():
        texts, quantity = sheet.cells[header], _quantity_of(stem)
        is_filled = ~texts.str.lower().isin(MISSING) & ~texts.str.fullmatch(_ZERO)
        says_dead = texts.isin([text for text in texts.unique() if is_live(text) is False])
        if quantity == "dbh_cm":
            is_visited |= (is_filled & ~says_dead).groupby(plot_ids).transform("any")
        if quantity in ("dbh_cm", *_STATUSES):
            is_visited |= is_filled.groupby(plot_ids).transform("mean") > 0.5
    return is_visited


def stack_visits(sheet: Sheet, parts: list[pd.DataFrame]) -> Sheet:
    """Return the sheet with the cells of several visits, each indexed like its own, stacked.

    Each part has its ``WIDE_YEAR``. A row without a diameter is kept only if it may say that the
    tree died or was cut. That word may stand in place of the diameter.
    """
    cells = pd.concat(parts).fillna("")
    origins = sheet.origin().loc[cells.index].reset_index(drop=True)
    cells = cells.assign(**{WIDE_ROW: cells.index.astype(str)}).reset_index(drop=True)
    dbh_header = sheet.columns["dbh_cm"].header
    dbh = cells[dbh_header]
    says_dead = dbh.isin([text for text in dbh.unique() if is_live(text) is False])
    has_dbh = ~says_dead & ~dbh.str.lower().isin(MISSING) & ~dbh.str.fullmatch(_ZERO)
    cells[dbh_header], is_kept = dbh.where(has_dbh, ""), has_dbh
    name = status_quantity(sheet)
    if name is None and says_dead.any():
        name, cells[_STATUS_HEADER] = "status", ""
        sheet = sheet.with_quantity(name, _STATUS_HEADER)
    if name is not None:
        header = sheet.columns[name].header
        plot = sheet.columns.get("plot_id")
        visits = [cells[WIDE_YEAR], *([cells[plot.header]] if plot else [])]
        # A tree with a diameter is live where its visit has no statuses, or only the dead have.
        is_stated = (cells[header] != "").groupby(visits).transform("any")
        statuses = cells[header].mask(has_dbh & ~is_stated, "live").mask(says_dead, dbh)
        if not any(is_live(text) for text in cells[header].unique()):
            statuses = statuses.mask(has_dbh & (statuses == ""), "live")
        idle = [text for text in statuses.unique() if text.lower() in MISSING or is_live(text)]
        cells[header], is_kept = statuses, has_dbh | ~statuses.isin(idle)
    sheet.consulted.add(WIDE_ROW)
    return replace(sheet, cells=cells[is_kept], origins={None: origins[is_kept]}, left_out=None)


def earlier_part(sheet: Sheet, headers: Mapping[str, str]) -> tuple[Sheet, pd.DataFrame] | None:
    """Return the sheet's cells as at another visit, whose ``headers`` are given by their stems.

    The sheet is returned too, as the other visit's numbers are converted to its units. The result
    is None if that visit has no diameters.
    """
    own = {name: sheet.columns[name] for name in OF_ONE_VISIT if name in sheet.columns}
    part = sheet.cells.assign(**{column.header: "" for column in own.values()})
    matches = TREES.match(headers, {})
    for name, (found, *_) in matches.items():
        if name not in own:
            continue
        texts = sheet.cells[headers[found.header]]
        if found.factor and own[name].factor and found.factor != own[name].factor:
            values = sheet.as_numbers(headers[found.header]) * found.factor / own[name].factor
            converted = values.dropna().map("{:.10f}".format)
            sheet = replace(sheet, stored=sheet.stored | set(converted))
            texts = converted.reindex(texts.index).fillna(texts)
        part[own[name].header] = texts
    return (sheet, part) if "dbh_cm" in matches else None
