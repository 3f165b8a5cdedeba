"""Read dates as people write them: in digits or with the month's name, and as years or ranges.

A text such as 03/04/21 has several *readings*, one for each *order* of day, month and year that
gives a real date. The texts of one column share their order, so they are read together.
"""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, timedelta

from standwise.dates import DateRange

MIN_YEAR, MAX_YEAR = 1900, 2100
"""A number outside these years is no date."""
LAST_SHORT_YEAR = 68
"""A year of two digits is in this century up to this one, as in C and Python."""
MAX_SURVEY_YEARS = 10
"""If only the order year-month-day keeps a column within so many years, that is its order."""

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = ORDERS = ("dmy", "mdy", "ymd")
SPREADSHEET_ZERO = date(1899, 12, 30)
SPREADSHEET_DAY = re.compile(r"([345]\d{4})(?:[.,]\d+)?")
"""A date as a spreadsheet counts it, in days since ``SPREADSHEET_ZERO``: from 1982 to 2064.
A smaller number, such as 20211, is likelier a mistyped year."""

_MONTH_NAMES = (
    r"jan|ene|gen|tammi|sty|led|i$",
    r"fe[bv]|helmi|lut|unor|ii$",
    r"ma[ra]|mrz|mrt|maerz|brez|iii$",
    r"a[pvb]r|huhti|kwi|dub|iv$",
    r"ma[yijg]|mei|touko|kvet|v$",
    r"jun|juin|giu|kesa|cze|cerv(en|na)$|vi$",
    r"jul|juil|lug|heina|lip|cervenc|cervenec|vii$",
    r"aug|aou|ago|elo|sie|srp|viii$",
    r"se[pt]|syys|wrz|zari|ix$",
    r"o[cktu]t|loka|paz|rij|x$",
    r"nov|marras|lis|xi$",
    r"de[czs]|dic|joulu|gru|pro|xii$",
)
"""How each month's name begins in the languages of western and northern Europe, and its numeral."""
_TIME_OF_DAY = re.compile(r"(?<=\d)(,? |t|:)\d\d?:\d\d.*|(?<=^\d{8})t?\d{6}z?$")
_FILLERS = re.compile(r"(?<=\d)(st|nd|rd|th|er)\b|\b(of|del?)\b|\br\.$")
"""What stands between the parts of a date, as in "1st of June" or "3 de mayo de 2021"."""
_RANGE_MARK = re.compile(r" (?:to|-|bis|au?) |\s*[\u2013\u2014]\s*|(?<=^\d{4})\s*[-/]\s*(?=\d{4}$)")
_WINTER = re.compile(r"(\d{4})[-/\u2013](\d\d)")
"""Two years as in 2019/20, unless it is a year and a month."""
_DECIMAL_YEAR = re.compile(r"(\d{4})[.,](\d+)")

Readings = dict[str, DateRange]
"""The date that a text means in each order in which it means one."""


def read_dates(texts: Sequence[str], guess_order: bool = False) -> list[DateRange | None]:
    """Return the days that each of a column's distinct texts stands for, or None for no date.

    The day or the month comes first if that order reads all the texts that the other does, and
    more. Otherwise, a text that the two read differently gives only its year. With ``guess_order``,
    it is instead read in the order that reads the most, or else puts the dates closest together.

    >>> [dates.label for dates in read_dates(["03/04/2021", "25/04/2021", "2019-2020"])]
    ['3 April 2021', '25 April 2021', '2019 to 2020']
    >>> [dates.label for dates in read_dates(["03/04/2021", "2021-05-06"])]
    ['2021', '6 May 2021']
    """
    readings = [_readings(text) for text in texts]
    columns = _best_orders({order: [each.get(order) for each in readings] for order in ORDERS})
    if guess_order:
        return min(columns, key=lambda column: (column.count(None), _spread_days(column)))
    return [_common_dates(candidates) for candidates in zip(*columns, strict=True)]


def read_date(text: str) -> DateRange | None:
    """Return the days that one text stands for, or None if it is no date."""
    return read_dates([text])[0]


def _best_orders(by_order: dict[str, list[DateRange | None]]) -> list[list[DateRange | None]]:
    """Return the column as it reads in each order that it could be in."""
    counts = {order: sum(map(bool, column)) for order, column in by_order.items()}
    pairs = zip(by_order[DAY_FIRST], by_order[MONTH_FIRST], strict=True)
    year_last_count = sum(any(pair) for pair in pairs)
    # If neither order reads all that the two do, the column was typed in both.
    year_last = [by_order[order] for order in ORDERS[:2] if counts[order] == year_last_count]
    year_last = year_last or [by_order[DAY_FIRST], by_order[MONTH_FIRST]]
    # Nearly every 21-06-15 is also a date with the year last, but then the years are scattered.
    is_only_compact_order = (
        _span_years(by_order[YEAR_FIRST]) <= MAX_SURVEY_YEARS < _span_years(year_last[0])
    )
    if counts[YEAR_FIRST] >= year_last_count and is_only_compact_order:
        return [by_order[YEAR_FIRST]]
    return year_last


def _span_years(column: Sequence[DateRange | None]) -> int:
    span = DateRange.spanning(column)
    return span.last.year - span.first.year if span else 0


def _spread_days(column: Sequence[DateRange | None]) -> float:
    """Return the mean number of days since the column's first date."""
    days = [dates.first.toordinal() for dates in column if dates]
    return sum(days) / len(days) - min(days) if days else 0.0


def _common_dates(candidates: Sequence[DateRange | None]) -> DateRange | None:
    """Return what is certain of a text that has these readings: all of it, or else its years."""
    span = DateRange.spanning(candidates)
    if span is None or len(set(filter(None, candidates))) == 1:
        return span
    return DateRange(date(span.first.year, 1, 1), date(span.last.year, 12, 31))


def _readings(text: str) -> Readings:
    """Return the readings of a date, or of a range from one date to another."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text)).casefold().strip()
    winter = _WINTER.fullmatch(plain)
    if winter and int(winter[2]) == (int(winter[1]) + 1) % 100 and not 1 <= int(winter[2]) <= 12:
        plain = f"{winter[1]}-{int(winter[1]) + 1}"
    ends = _RANGE_MARK.split(plain)
    if len(ends) != 2:
        return _readings_of_one_date(plain)
    starts, stops = map(_readings_of_one_date, ends)
    return {
        order: DateRange(starts[order].first, stops[order].last)
        for order in starts.keys() & stops.keys()
        if starts[order].first <= stops[order].last
    }


def _readings_of_one_date(text: str) -> Readings:
    """Return the readings of a day, a month or a year, which is in lower case without accents."""
    text = _FILLERS.sub(" ", _TIME_OF_DAY.sub("", text)).strip()
    if serial := SPREADSHEET_DAY.fullmatch(text):
        day = SPREADSHEET_ZERO + timedelta(days=int(serial[1]))
        return dict.fromkeys(ORDERS, DateRange(day, day))
    # In 2021.0 the decimals mean nothing, and in 2021.10 they may be a month or a fraction.
    text = _DECIMAL_YEAR.sub(r"\1", text) if _DECIMAL_YEAR.fullmatch(text) else text
    numbers, words = re.findall(r"[0-9]+", text), re.findall(r"[^\W\d_]+", text)
    readings = {}
    for order, parts in (_named_parts(numbers, words) if words else _parts(numbers, text)).items():
        with suppress(ValueError):
            readings[order] = _days_of(*parts)
    return readings


def _parts(numbers: list[str], text: str) -> dict[str, Sequence[str]]:
    """Return the year, and any month and day, of a date in digits, for each order it may have."""
    match [len(number) for number in numbers]:
        case [4] | [4, 1 | 2] | [4, 1 | 2, 1 | 2] if text[0].isdigit():
            return dict.fromkeys(ORDERS, numbers)
        case [1 | 2, 4]:
            return dict.fromkeys(ORDERS, numbers[::-1])
        case [8] if MIN_YEAR <= int(numbers[0][:4]) <= MAX_YEAR and int(numbers[0][4:6]) <= 12:
            return dict.fromkeys(ORDERS, (numbers[0][:4], numbers[0][4:6], numbers[0][6:]))
        case [1 | 2, 1 | 2, 2 | 4]:
            first, second, third = numbers
            # Nobody writes the month first with dots.
            month_first = (third, second, first) if "." in text else (third, first, second)
            parts = {DAY_FIRST: (third, second, first), MONTH_FIRST: month_first}
            return {**parts, YEAR_FIRST: numbers} if len(first) == len(third) == 2 else {**parts}
    return {}


def _named_parts(numbers: list[str], words: list[str]) -> dict[str, Sequence[str]]:
    """Return the year, month and any day of a date that names its month, as ``_parts`` does."""
    months = [number for word in words if (number := _month_number(word))]
    # One more word may be the day of the week, which comes first.
    if not months or len(words) > 2 or not _month_number(words[-1]):
        return {}
    month = str(months[-1])
    match [len(number) for number in numbers]:
        case [4]:
            return dict.fromkeys(ORDERS, (numbers[0], month))
        case [4, 1 | 2]:
            return dict.fromkeys(ORDERS, (numbers[0], month, numbers[1]))
        case [1 | 2, 2 | 4]:
            return dict.fromkeys(ORDERS, (numbers[1], month, numbers[0]))
    return {}


def _month_number(word: str) -> int | None:
    """Return the number of the month that a word names, or None."""
    matches = [number for number, name in enumerate(_MONTH_NAMES, 1) if re.match(name, word)]
    # The Finnish November, marraskuu, begins as March does.
    return matches[-1] if matches else None


def _days_of(year_text: str, month: str | None = None, day: str | None = None) -> DateRange:
    """Return a year, a month or a day. Raise ``ValueError`` if the calendar has no such date."""
    year = int(year_text)
    if len(year_text) == 2:
        year += 2000 if year <= LAST_SHORT_YEAR else 1900
    if not MIN_YEAR <= year <= MAX_YEAR:
        raise ValueError(f"{year} is not a year.")
    if month is None:
        return DateRange.of_year(year)
    if day is None:
        return DateRange.of_month(year, int(month))
    return DateRange(date(year, int(month), int(day)), date(year, int(month), int(day)))
