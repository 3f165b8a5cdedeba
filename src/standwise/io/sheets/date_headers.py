"""Find the columns of a plot or tree sheet that date the visit.

A sheet may hold many other dates: of planting, of a thinning, of the flight, of data entry. No list
of those could be complete. So a header counts only if it is a word for a date or a year, with
nothing beside it but a word for measuring. Headers are compared by their *keys*, which are in lower
case and have no accents, spaces or punctuation.
"""

import re
from dataclasses import dataclass
from enum import IntEnum

import pandas as pd

from standwise.io.sheets.dates import as_dates, date_ranges
from standwise.io.sheets.names import name_key, unaccented_key
from standwise.io.sheets.selection import selecting_columns
from standwise.io.sheets.sheet import Sheet

_DATE = r"date|datum|dato|data|fecha|pvm|paivamaara|paiva|datetime|timestamp|dt"
_YEAR = r"year|yr|jahr|annee|an|ano|anno|aar|vuosi|rok|jaar"
_MONTH = r"month|mon|mo|monat|mois|mes|mese|maanad|maaned|kuukausi|kk|mesic|miesiac|maand"
_DAY = r"day|tag|jour|dia|giorno|dag|pv|den|dzien"
_MEASURING = (
    r"meas(ure(d|ment)?)?|survey(ed)?|visit(ed|e|a)?|census|cruised?|sampl(ed?|ing)|field(work)?"
    r"|obs(erv(ed|ation))?|assess(ed|ment)|collect(ed|ion)?|event|exact|tally|plot|invent(ory)?|inv"
    r"|remeas(ure(d|ment))?|mesures?|releve|inventaire|passage|campa(ign|gne|gna|nha|na)|terrain"
    r"|mess(ung)?|aufnahme|aufn|erhebung|inventur|kampagne|medicao|medicion|inventario|coleta"
    r"|muestreo|levantamento|campo|rilievo|misura|mittaus|inventointi|inventering|mat(ning)?"
    r"|maale|maaling|takst|opname|meet|meting|mereni|pomiaru?"
)
_LINK = r"(?:of|on|de|du|da|del|di|der|dela|d|s)?"
_FORMAT = re.compile(r"(dd|mm|yy|aa|jj|tt){2,4}$")
"""The end of a key such as that of "Date (dd/mm/yyyy)"."""
_VISIT = re.compile(r"visit(ed)?|census|survey(ed)?|measured(on)?|campa(ign|gne)|inventory|season")
"""Such a column may hold the visit's number just as well as its date."""
_AMBIGUOUS = re.compile(r"data|dt$|^an$")
"""These words have other meanings too, so the column's cells must show that they are dates."""
_AGE = re.compile(r"(stand)?(age|alter|idade|edad|eta|ika|alder|vek|wiek)(yrs?|years|anos)?")
_YEAR_IN_HEADER = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")

MAX_VISIT_SPAN_YEARS = 30
"""A column called only "year" that spans more than this holds the stands' years of origin."""


class Evidence(IntEnum):
    """How surely a column dates the measurements that are in use. The surest comes first."""

    CHOSEN = 0
    """The user chose the rows by it, or it is the year in the header of the diameters."""
    NAMED = 1
    """A column whose header speaks of measuring, as "Survey date" does."""
    BARE = 2
    """A column whose header is only a word such as "Date" or "Year"."""
    SCHEDULED = 3
    """It is FIA's INVYR, the year for which the visit was planned."""


@dataclass(frozen=True)
class DateColumn:
    """A column that dates the rows of a sheet, perhaps with the help of a month and a day."""

    sheet: Sheet
    header: str
    evidence: Evidence
    days: pd.DataFrame
    """The ``first`` and ``last`` day of each row, which are NaT where it has no readable date."""


def date_columns(sheet: Sheet) -> list[DateColumn]:
    """Return the columns that date the visits of a sheet's rows, with the surest first.

    Of two that are as sure, full dates come before years.
    """
    chosen = set(selecting_columns(sheet))
    chosen |= {column.header for column in sheet.declared.get("visit", [])}
    columns = _year_of_diameters(sheet)
    for header, cells in sheet.cells.items():
        key = _key(header)
        is_year, is_date = _is_named(key, _YEAR), _is_named(key, _DATE)
        if _VISIT.fullmatch(key) or ((is_year or is_date) and _AMBIGUOUS.search(key)):
            holds_dates = as_dates(cells) is not None
        else:
            holds_dates = is_year or (is_date and not _is_day_of_month(cells))
        if not holds_dates:
            continue
        evidence = Evidence.BARE if re.fullmatch(f"{_DATE}|{_YEAR}", key) else Evidence.NAMED
        column = dated_by(sheet, header, evidence)
        if key == "invyr":
            column = DateColumn(sheet, header, Evidence.SCHEDULED, column.days)
        elif header in chosen:
            column = DateColumn(sheet, header, Evidence.CHOSEN, column.days)
        elif is_year and evidence is Evidence.BARE and _is_year_of_origin(column):
            continue
        columns.append(column)
    return sorted(columns, key=lambda column: (column.evidence, _is_year(column.header)))


def dated_by(sheet: Sheet, header: str, evidence: Evidence = Evidence.CHOSEN) -> DateColumn:
    """Read a column as dates. A year is joined with any month and day that are named like it."""
    cells = sheet.cells[header]
    days = date_ranges(cells)
    month = _sibling(sheet, header, _MONTH) if _is_year(header) else None
    if month is not None:
        day = _sibling(sheet, header, _DAY)
        year = days["first"].dt.year.astype("Int64").astype(str)
        for text in [
            year + " " + month,
            *([] if day is None else [year + " " + month + " " + day]),
        ]:
            finer = date_ranges(text)
            days = finer.where(finer["first"].notna(), days, axis=0)
    return DateColumn(sheet, header, evidence, days)


def _key(header: str) -> str:
    # Without its ring, the Nordic word for a year would be the start of "area".
    return _FORMAT.sub("", unaccented_key(header.casefold().replace("å", "aa")))


def _is_year(header: str) -> bool:
    return _is_named(_key(header), _YEAR)


def _is_named(key: str, words: str) -> bool:
    """Return whether a key is one of the words, alone or with a word or two for measuring."""
    measuring = f"(?:{_MEASURING}){{1,2}}"
    return bool(re.fullmatch(f"(?:{measuring}{_LINK})?(?:{words})(?:{_LINK}{measuring})?", key))


def _is_day_of_month(cells: pd.Series) -> bool:
    """Return whether a column called "date" has only small numbers, as beside a year and month."""
    return all(re.fullmatch(r"\d{0,2}", text) for text in cells.dropna().unique())


def _sibling(sheet: Sheet, year_header: str, words: str) -> pd.Series | None:
    """Return the column that is named as a column of years is, but with one of these words."""
    year_key = _key(year_header)
    for year_word in _YEAR.split("|"):
        before, found, after = year_key.partition(year_word)
        for header, cells in sheet.cells.items() if found else ():
            # In an English sheet, "tag" is a tree's number.
            is_tree_tag = name_key(header) == "tag" and year_word != "jahr"
            if re.fullmatch(f"{before}(?:{words}){after}", _key(header)) and not is_tree_tag:
                sheet.consulted.add(header)
                return cells.str.replace(r"[.,]0$", "", regex=True)
    return None


def _is_year_of_origin(column: DateColumn) -> bool:
    """Return whether a column called only "year" tells when the trees were planted or arose.

    Such years lie far apart, or else they add up with the ages to about the same year everywhere.
    """
    years, sheet = column.days["first"].dt.year, column.sheet
    if years.quantile(0.9) - years.quantile(0.1) > MAX_VISIT_SPAN_YEARS:
        return True
    ages = [header for header in sheet.cells if _AGE.fullmatch(unaccented_key(header))]
    return any((years + sheet.as_numbers(age)).std() < years.std() / 2 for age in ages)


def _year_of_diameters(sheet: Sheet) -> list[DateColumn]:
    """Return the year in a header of diameters such as ``dbh_2018``, as a column, if it has one."""
    header = sheet.columns["dbh_cm"].header if "dbh_cm" in sheet.columns else ""
    years = _YEAR_IN_HEADER.findall(header)
    if len(years) != 1:
        return []
    days = date_ranges(pd.Series(years[0], index=sheet.cells.index))
    return [DateColumn(sheet, header, Evidence.CHOSEN, days)]
