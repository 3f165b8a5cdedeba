"""Put the dates of the field work on the ``Survey``."""

import math
from dataclasses import replace

import pandas as pd

from standwise.dates import DateRange, middle_years
from standwise.io.sheets.plots import PlotSheet
from standwise.survey import Survey
from standwise.workflow.inputs.timber.suggestion import place_of_plots


def with_dates(survey: Survey, plots: PlotSheet, excluded: list[str]) -> Survey:
    """Return the survey with its latitude, its plots' dates, and the year that they describe.

    A model is calibrated to all its plots alike, so that year is the one of their mean date. The
    plots whose ids are ``excluded`` have no say in it.
    """
    place = place_of_plots(plots)
    survey = replace(survey, latitude=place[1] if place else None)
    days = plots.visit_days
    if days is None:
        return survey
    dates = pd.Series(middle_years(days["first"], days["last"]), days.index, name="date")
    is_counted = dates.notna() & ~dates.index.isin(excluded)
    if not is_counted.any():
        return survey
    first, last = days["first"][is_counted].min(), days["last"][is_counted].max()
    return replace(
        survey,
        dates=dates,
        field_dates=DateRange(first.date(), last.date()),
        as_of=math.floor(dates[is_counted].mean()),
    )
