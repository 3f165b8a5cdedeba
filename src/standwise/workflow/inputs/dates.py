"""Put the dates of the field work on the ``Survey``."""

from dataclasses import replace

import pandas as pd

from standwise.dates import middle_years
from standwise.io.sheets.plots import PlotSheet
from standwise.survey import Survey
from standwise.workflow.inputs.timber.suggestion import place_of_plots


def with_dates(survey: Survey, plots: PlotSheet, excluded: list[str]) -> Survey:
    """Return the survey with its latitude, its plots' dates, and the year that they describe.

    The plots whose ids are ``excluded`` have no say in that year.
    """
    place = place_of_plots(plots)
    survey = replace(survey, latitude=place[1] if place else None)
    days = plots.visit_days
    if days is None or days["first"].isna().all():
        return survey
    dates = pd.Series(middle_years(days["first"], days["last"]), days.index, name="date")
    return replace(survey, dates=dates, visit_days=days).dated_by(days.index.difference(excluded))
