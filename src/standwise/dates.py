"""Dates as the inventory uses them: ranges of days, decimal years and growing seasons.

A *decimal year* counts time in years, so that the middle of 2021 is 2021.5. A day stands for its
noon, and a bare year for its middle.
"""

import calendar
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

TROPIC_DEG = 23.44
"""Nearer to the equator than this, trees are taken to grow all the year round."""
SEASON_YEARS = 0.4
"""The length of a growing season. In the north it runs from 20 April to 13 September."""
LEAF_ON_MONTHS, LEAF_OFF_MONTHS = {6, 7, 8, 9}, {11, 12, 1, 2, 3, 4}
"""The months in which northern broadleaved trees are in full leaf, and in which they are bare."""

MONTHS = (
    "January", "February", "March", "April", "May", "June", "July", "August", "September",
    "October", "November", "December",
)  # fmt: skip
"""The months in English, whatever the computer's language is."""


@dataclass(frozen=True)
class DateRange:
    """The days from ``first`` to ``last``, both included, on which something was measured.

    >>> DateRange.of_year(2021).year, DateRange.of_year(2021).label
    (2021.5, '2021')
    >>> DateRange(date(2020, 10, 5), date(2021, 4, 2)).label
    'October 2020 to April 2021'
    """

    first: date
    last: date

    @classmethod
    def of_year(cls, year: int) -> Self:
        """Return the whole of a year."""
        return cls(date(year, 1, 1), date(year, 12, 31))

    @classmethod
    def of_month(cls, year: int, month: int) -> Self:
        """Return the whole of a month."""
        first = date(year, month, 1)
        return cls(first, first.replace(day=calendar.monthrange(year, month)[1]))

    @classmethod
    def spanning(cls, ranges: Iterable["DateRange | None"]) -> Self | None:
        """Return the shortest range that holds all the known ones, or None if none is known."""
        known = [dates for dates in ranges if dates is not None]
        if not known:
            return None
        return cls(min(dates.first for dates in known), max(dates.last for dates in known))

    @property
    def year(self) -> float:
        """The decimal year of the middle of the range."""
        return float(middle_years(self.first, self.last))

    @property
    def end_years(self) -> tuple[float, float]:
        """The decimal years of the two ends, where a bare year at either stands for its middle."""
        first, last = float(decimal_years(self.first)), float(decimal_years(self.last))
        if (self.first.month, self.first.day) == (1, 1):
            first = min(self.first.year + 0.5, self.year)
        if (self.last.month, self.last.day) == (12, 31):
            last = max(self.last.year + 0.5, self.year)
        return first, last

    @property
    def label(self) -> str:
        """The range in words, such as "15 July 2024", "June to August 2021" or "2019 to 2021"."""
        first, last = self.first, self.last
        first_month, last_month = MONTHS[first.month - 1], MONTHS[last.month - 1]
        if first == last:
            return f"{first.day} {first_month} {first.year}"
        # A first of January or a last of December mostly comes from a bare year.
        has_bare_year = (first.month, first.day) == (1, 1) or (last.month, last.day) == (12, 31)
        if (first.year, first.month) == (last.year, last.month):
            return f"{first_month} {first.year}"
        if first.year == last.year:
            is_whole_year = self == DateRange.of_year(first.year)
            return (
                str(first.year) if is_whole_year else f"{first_month} to {last_month} {last.year}"
            )
        if has_bare_year:
            return f"{first.year} to {last.year}"
        return f"{first_month} {first.year} to {last_month} {last.year}"


def decimal_years(days: ArrayLike | date) -> NDArray[np.float64]:
    """Return the decimal year of the noon of each day, or NaN where the day is missing.

    >>> decimal_years([date(2021, 7, 2), None]).tolist()
    [2021.5, nan]
    """
    day = np.asarray(days, dtype="datetime64[D]")
    year = day.astype("datetime64[Y]")
    start, end = year.astype(day.dtype), (year + 1).astype(day.dtype)
    one_day = np.timedelta64(1, "D")
    return 1970 + year.astype(float) + ((day - start) / one_day + 0.5) / ((end - start) / one_day)


def middle_years(first_days: ArrayLike | date, last_days: ArrayLike | date) -> NDArray[np.float64]:
    """Return the decimal year of the middle of each range of days."""
    # Rounding makes the middle of a whole year exactly one half.
    return np.round((decimal_years(first_days) + decimal_years(last_days)) / 2, 6)


def growing_seasons(
    from_year: ArrayLike, to_year: ArrayLike, latitude: ArrayLike | None = None
) -> NDArray[np.float64]:
    """Return the number of growing seasons between decimal years, which is negative backwards.

    Trees grow at an even rate during the season, and not at all outside it. The season is centred
    on the middle of the year in the north, and on New Year in the south. Either way, half of a
    year's growth is done at its middle, and so a bare year needs no rule of its own. In the
    tropics, and where the latitude is None or NaN, growth is even throughout the year.

    From October 2020 to April 2021, a northern forest rests and a southern one grows:

    >>> growing_seasons(2020.79, 2021.29, latitude=[60, -40, 0]).round(2).tolist()
    [0.0, 1.0, 0.5]
    """
    degrees = np.asarray(np.nan if latitude is None else latitude, dtype=float)
    return _seasons_until(to_year, degrees) - _seasons_until(from_year, degrees)


def has_leaves(dates: DateRange | None, latitude: float | None) -> bool | None:
    """Return whether broadleaved trees were in leaf on all of some days, or on none of them.

    The result is None in spring and autumn, in the tropics, and if either argument is unknown.

    >>> winter = DateRange(date(2020, 12, 5), date(2021, 2, 2))
    >>> has_leaves(winter, 50), has_leaves(winter, -40), has_leaves(DateRange.of_year(2021), 50)
    (False, True, None)
    """
    if dates is None or latitude is None or not abs(latitude) > TROPIC_DEG:
        return None
    first, last = (day.year * 12 + day.month - 1 for day in (dates.first, dates.last))
    northern_months = {(month + 6 * (latitude < 0)) % 12 + 1 for month in range(first, last + 1)}
    if northern_months <= LEAF_ON_MONTHS:
        return True
    return False if northern_months <= LEAF_OFF_MONTHS else None


def _seasons_until(year: ArrayLike, latitude: NDArray) -> NDArray[np.float64]:
    """Return the growing seasons from the start of the calendar up to a decimal year."""
    time = np.asarray(year, dtype=float)
    shift = np.where(latitude < 0, 0.5, 0.0)
    whole_years, fraction = np.divmod(time + shift, 1)
    season_done = np.clip(0.5 + (fraction - 0.5) / SEASON_YEARS, 0, 1)
    return np.where(np.abs(latitude) > TROPIC_DEG, whole_years + season_done - shift, time)
