"""Read a sheet's column of dates or years.

``date_ranges`` and ``as_decimal_years`` read a column that is known to hold dates, as far as they
can. ``as_dates`` takes any column, and first judges whether it holds dates at all.
"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from standwise.dates import MONTHS, DateRange, middle_years
from standwise.io.date_text import LAST_SHORT_YEAR, read_dates
from standwise.io.sheets.names import name_key

MIN_SHARE_OF_DATES = 0.9
"""A column holds dates if more than this share of its distinct texts that have digits are dates."""

_SHORT_YEAR = re.compile(r"'?(\d\d)")
_WORDS_AND_YEAR = re.compile(r"(?:[^\W\d]+\W+)+((?:19|20)\d\d)")
_ENGLISH_MONTH = f"(?:{'|'.join(f'{month}|{month[:3]}' for month in MONTHS)})"
_PLAIN_DATE = re.compile(
    r"(\d{4}([.,]0)?|\d{8}|\d{4}-(0\d|1[012])|\d{4}([-/.]\d\d?){2}"
    r"|(\d\d?[./]){2}\d\d(\d\d)?|(\d\d?-){2}\d{4}"
    rf"|(\d\d?[- ])?{_ENGLISH_MONTH}[- ](\d\d?, )?\d\d(\d\d)?)"
    r"([T ]\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
"""What may be taken for a date under any header. Codes can look like 44362, 1-2-13 or II-3-12."""
_LIKELY_DATE = re.compile(r"[34]\d{4}|\w+(\W+\w+){2}|\w+ \d{4}")
"""What else may be one under a header such as "date": a spreadsheet's day, or one in words."""


def date_ranges(cells: pd.Series) -> pd.DataFrame:
    """Return the ``first`` and ``last`` day of each cell, as timestamps, or NaT if it is no date.

    A bare year runs from 1 January to 31 December. So does a date such as 03/04/2021, unless the
    rest of the column shows whether the day or the month comes first.
    """
    texts = _texts_with_digits(cells)
    dates = read_dates([_with_century(text) for text in texts])
    dates = [days or _year_after_words(text) for text, days in zip(texts, dates, strict=True)]
    return _spread_over(cells, texts, dates)


def as_decimal_years(cells: pd.Series) -> pd.Series:
    """Return a column of dates or years as decimal years, with NaN where a cell is neither.

    >>> as_decimal_years(pd.Series(["2021", "2.7.2019", "", "2019-2020"])).round(2).tolist()
    [2021.5, 2019.5, nan, 2020.0]
    """
    days = date_ranges(cells)
    return pd.Series(middle_years(days["first"], days["last"]), cells.index, name=cells.name)


def as_dates(cells: pd.Series) -> pd.Series | None:
    """Return the first day of each date or year in a column, or None if it holds something else.

    Where day and month could be swapped, they are read so that the dates lie closest together.
    """
    texts = _texts_with_digits(cells)
    is_named_for_date = "dat" in name_key(str(cells.name))
    is_plain = [
        bool(_PLAIN_DATE.fullmatch(text) or (is_named_for_date and _LIKELY_DATE.fullmatch(text)))
        for text in texts
    ]
    if not texts or np.mean(is_plain) <= MIN_SHARE_OF_DATES:
        return None
    dates = read_dates(texts, guess_order=True)
    if np.mean([days is not None for days in dates]) <= MIN_SHARE_OF_DATES:
        return None
    return _spread_over(cells, texts, dates)["first"]


def _texts_with_digits(cells: pd.Series) -> list[str]:
    return [text for text in cells.dropna().unique() if re.search(r"\d", text)]


def _with_century(text: str) -> str:
    """Return a year of two digits in full, and any other text as it is."""
    if short := _SHORT_YEAR.fullmatch(text):
        return ("20" if int(short[1]) <= LAST_SHORT_YEAR else "19") + short[1]
    return text


def _year_after_words(text: str) -> DateRange | None:
    """Return the year of a text such as "summer 2021", or None for any other text."""
    match = _WORDS_AND_YEAR.fullmatch(text)
    return DateRange.of_year(int(match[1])) if match else None


def _spread_over(
    cells: pd.Series, texts: Sequence[str], dates: Sequence[DateRange | None]
) -> pd.DataFrame:
    """Return the ``first`` and ``last`` day of every cell, from those of its distinct texts."""
    ends = [(days.first, days.last) if days else (None, None) for days in dates]
    table = np.array(ends, dtype="datetime64[s]").reshape(-1, 2)
    by_text = pd.DataFrame(table, index=texts, columns=["first", "last"])
    return by_text.reindex(cells).set_axis(cells.index)
