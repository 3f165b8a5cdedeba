"""Ranges of days, decimal years and growing seasons."""

from datetime import date

import numpy as np
import pytest

from standwise.dates import DateRange, decimal_years, growing_seasons


@pytest.mark.parametrize("year", [2020, 2021])
def test_a_bare_year_is_its_middle(year):
    assert DateRange.of_year(year).year == year + 0.5


def test_decimal_years_count_the_days_of_a_leap_year():
    years = decimal_years([date(2020, 1, 1), date(2020, 12, 31), None])
    np.testing.assert_allclose(years - 2020, [0.5 / 366, 365.5 / 366, np.nan])


@pytest.mark.parametrize(
    ("first", "last", "label"),
    [
        ("2024-07-15", "2024-07-15", "15 July 2024"),
        ("2024-07-02", "2024-07-15", "July 2024"),
        ("2024-06-02", "2024-08-15", "June to August 2024"),
        ("2024-01-01", "2024-12-31", "2024"),
        ("2019-01-01", "2021-12-31", "2019 to 2021"),
        ("2020-10-05", "2021-04-02", "October 2020 to April 2021"),
    ],
)
def test_labels(first, last, label):
    assert DateRange(date.fromisoformat(first), date.fromisoformat(last)).label == label


@pytest.mark.parametrize(
    ("latitude", "seasons"), [(60, 0), (-40, 1), (5, 0.46), (None, 0.46), (np.nan, 0.46)]
)
def test_a_northern_winter_is_a_southern_season(latitude, seasons):
    october, april = decimal_years([date(2020, 10, 25), date(2021, 4, 10)])
    assert growing_seasons(october, april, latitude) == pytest.approx(seasons, abs=0.05)


@pytest.mark.parametrize("latitude", [60, -40, 0, None])
def test_whole_years_are_whole_seasons_and_time_runs_both_ways(latitude):
    start = np.linspace(2020, 2021, 25)
    np.testing.assert_allclose(growing_seasons(start, start + 3, latitude), 3)
    np.testing.assert_allclose(growing_seasons(start + 3, start, latitude), -3)
    # A bare year lies halfway through that year's growth.
    assert growing_seasons(2021.0, 2021.5, latitude) == pytest.approx(0.5)


def test_an_unknown_date_gives_unknown_seasons():
    assert np.isnan(growing_seasons([np.nan], 2021.5, 60)).all()
