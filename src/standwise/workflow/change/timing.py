"""The dates of the two flights, and what follows from them."""

import math
from dataclasses import dataclass

from standwise.dates import DateRange, growing_seasons, has_leaves
from standwise.estimation.inventory_dates import MAX_LAG_SEASONS

ASSUMED_YEARS = 5.0
"""Without the dates of both flights, they are treated as so many years apart."""


@dataclass(frozen=True)
class FlightTiming:
    """When the flights were flown. Each value is None if it is unknown."""

    earlier: DateRange | None
    later: DateRange | None
    latitude: float | None

    @property
    def dates(self) -> dict[str, DateRange | None]:
        """The dates by the name of the flight."""
        return {"earlier": self.earlier, "later": self.later}

    @property
    def seasons(self) -> float:
        """The growing seasons between the flights, or NaN if a date is unknown."""
        if self.earlier is None or self.later is None:
            return math.nan
        return float(growing_seasons(self.earlier.year, self.later.year, self.latitude))

    @property
    def years(self) -> float:
        """The time for which growth and natural loss must be allowed."""
        return ASSUMED_YEARS if math.isnan(self.seasons) else abs(self.seasons)

    @property
    def differ_in_leaf(self) -> bool:
        """Whether the dates show that one flight had leaves and the other had none."""
        return {has_leaves(dates, self.latitude) for dates in self.dates.values()} == {True, False}

    def is_later_year(self, as_of: int | None) -> bool:
        """Return whether an inventory of this year can be that of the later flight."""
        if as_of is None:
            return True
        middle = DateRange.of_year(as_of).year
        from_earlier = abs(middle - self.earlier.year) if self.earlier else math.inf
        if self.later is None:
            return from_earlier > MAX_LAG_SEASONS
        return abs(middle - self.later.year) <= min(from_earlier, MAX_LAG_SEASONS)
