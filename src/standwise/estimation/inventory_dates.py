"""The year that an inventory describes, and how far that is from the flight.

A model is calibrated to its plots, so its estimates describe the year of the plots' values,
whenever the lidar was flown. The *lag* is the number of growing seasons from then to the flight.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pandas as pd

from standwise.dates import DateRange, growing_seasons
from standwise.estimation.growth_account import growth_facts
from standwise.notes import Note
from standwise.survey import Survey

MAX_LAG_SEASONS = 2.0
"""Plots that are further in time from a flight do not show the forest that it saw."""
UNKNOWN = "unknown"


@dataclass(frozen=True)
class InventoryDates:
    """When an inventory's plots and lidar were measured, and the time that its figures describe.

    Whatever is unknown is None.
    """

    year: float | None = None
    """The decimal year that the figures describe."""
    field_dates: DateRange | None = None
    lidar_dates: DateRange | None = None
    latitude: float | None = None
    is_projected: bool = False
    """Whether the plots' trees were grown to another time than that of their visits."""
    is_of_other_flight: bool = False
    """Whether the lidar is of another flight than the model was fitted to."""
    growth: dict[str, Any] = field(default_factory=dict)
    """How the plots were grown, as ``growth_facts`` gives it. It is empty if they were not."""

    @classmethod
    def of(cls, survey: Survey, plot_ids: pd.Index, lidar_dates: DateRange | None) -> Self:
        """Return the dates of a model that is fitted to these of a survey's plots."""
        survey = survey.dated_by(plot_ids)
        year = None if survey.as_of is None else survey.as_of + 0.5
        if survey.dates is not None and year is not None and not survey.is_projected:
            year = float(survey.dates[plot_ids].mean())
        dates = cls(year, survey.field_dates, lidar_dates, survey.latitude, survey.is_projected)
        return replace(dates, growth=growth_facts(survey))

    def under_flight(self, lidar_dates: DateRange | None) -> Self:
        """Return the dates of the same model's estimates from other lidar.

        The model keeps its lag, so the year moves by the whole seasons between the two flights.
        It is unknown if either of them is.
        """
        own, new = self.lidar_dates, lidar_dates
        if own and new and own.first <= new.last and new.first <= own.last:
            return replace(self, lidar_dates=new)
        year = None
        if own and new and self.year is not None:
            year = self.year + round(float(growing_seasons(own.year, new.year, self.latitude)))
        return replace(self, year=year, lidar_dates=new, is_of_other_flight=True)

    @property
    def as_of(self) -> int | None:
        """The calendar year that the figures describe."""
        return None if self.year is None else math.floor(self.year)

    @property
    def lag_seasons(self) -> float | None:
        """The lag, which is negative if the flight came first. Of several flights, the longest.

        It is given to half a season, since the seasons themselves are known no better.
        """
        if self.year is None or self.lidar_dates is None:
            return None
        lags = growing_seasons(self.year, self.lidar_dates.end_years, self.latitude)
        return round(2 * float(max(lags, key=abs))) / 2

    @property
    def has_long_lag(self) -> bool:
        """Whether the figures cannot be taken for those of the year of the flight."""
        return abs(self.lag_seasons or 0) > MAX_LAG_SEASONS

    @property
    def heading(self) -> str:
        """A few words on the year, for the head of a page."""
        return f"as of {self.as_of}" if self.as_of else f"year {UNKNOWN}"

    @property
    def labels(self) -> dict[str, str]:
        """The year and the dates in words, each under its name."""
        grown = ", to which the plots' trees were grown"
        is_grown = self.is_projected and not self.is_of_other_flight
        account = self.growth.get("description")
        if account and self.is_of_other_flight:
            account = f"The model was fitted to grown plots, under another flight. {account}"
        return {
            "Year described": f"{self.as_of}{grown if is_grown else ''}" if self.as_of else UNKNOWN,
            "Field work": self.field_dates.label if self.field_dates else UNKNOWN,
            "Lidar flown": self.lidar_dates.label if self.lidar_dates else UNKNOWN,
        } | ({"Growth": account} if account else {})

    @property
    def sentences(self) -> str:
        """The year and the dates, as sentences."""
        year, field_work, flight, *_ = self.labels.values()
        of_year = f"The figures describe {year}."
        if self.as_of is None:
            of_year = "The year that the figures describe is unknown."
        return f"{of_year} Field work: {field_work}. Lidar: {flight}."

    @property
    def record(self) -> dict[str, Any]:
        """The year and the dates as JSON values, as ``run.json`` and ``check --json`` give them."""
        ranges = {"field_dates": self.field_dates, "lidar_dates": self.lidar_dates}
        record = {"as_of": self.as_of} | {name: as_record(dates) for name, dates in ranges.items()}
        return record | ({"growth": self.growth} if self.growth else {})

    @property
    def tags(self) -> dict[str, str]:
        """The same as the metadata of a map, in which a range is an interval of ISO 8601."""
        ranges = {"field_dates": self.field_dates, "lidar_dates": self.lidar_dates}
        tags = {name: as_tag(dates) for name, dates in ranges.items()}
        return {"as_of": str(self.as_of or UNKNOWN)} | tags

    @property
    def cautions(self) -> list[Note]:
        """The caution about a long lag, with its cure, or nothing."""
        lag, flight = self.lag_seasons, self.lidar_dates
        if not self.has_long_lag or lag is None or flight is None:
            return []
        first_year, last_year = flight.end_years
        is_of_several_seasons = last_year - first_year > 1
        seasons = f"{'up to ' if is_of_several_seasons else ''}{abs(lag):g} growing seasons"
        fact = (
            f"The figures describe {self.as_of}, and not the time of the lidar ({flight.label}), "
            f"which is {seasons} {'later' if lag > 0 else 'earlier'}."
        )
        if lag > 0:
            effect = (
                "The growth since then is in neither the totals nor their intervals, but stands "
                "that were cut in between are mapped as cut."
            )
        else:
            effect = "Stands that were cut or damaged after the flight are mapped as if they stood."
        return [Note(f"{fact} {effect} {self._cure(lag, flight)}", is_caution=True)]

    def _cure(self, lag: float, flight: DateRange) -> str:
        """Return a sentence on how to bring the figures and the flight to one year."""
        if self.is_of_other_flight:
            return (
                "The model was fitted with that gap between its plots and its own lidar. To close "
                "it, fit the model again, to new plots or with as_of set to the year of its lidar."
            )
        flight_year = math.floor(flight.end_years[-1])
        setting = f"set as_of = {flight_year} in the project"
        if not self.is_projected:
            setting += ", with remeasured trees or [growth]"
        if lag > 0:
            return f"To describe {flight_year}, measure new plots, or {setting}."
        return f"Use newer lidar; or to describe {flight_year}, {setting}."


def as_record(dates: DateRange | None) -> dict[str, str] | None:
    """Return some dates as a JSON value."""
    return None if dates is None else {"first": str(dates.first), "last": str(dates.last)}


def as_tag(dates: DateRange | None) -> str:
    """Return some dates as the metadata of a map: an interval of ISO 8601."""
    return UNKNOWN if dates is None else f"{dates.first}/{dates.last}"
