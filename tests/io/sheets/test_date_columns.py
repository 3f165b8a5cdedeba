"""Columns of dates, in the spellings that people use."""

import numpy as np
import pandas as pd
import pytest

from standwise.io.sheets.dates import as_dates, as_decimal_years, date_ranges


def days(*texts):
    ranges = date_ranges(pd.Series(texts, dtype=str))
    return [
        None if pd.isna(first) else f"{first:%F}" if first == last else f"{first:%F} {last:%F}"
        for first, last in ranges.itertuples(index=False)
    ]


@pytest.mark.parametrize(
    "text",
    [
        "2021-06-15", "2021/6/15", "2021.06.15", "20210615", "15.6.2021", "15. 6. 2021", "15.06.21",
        "15/06/2021", "6/15/2021", "6/15/21", "15-06-2021", "15-Jun-21", "15JUN2021",
        "June 15th, 2021", "15 juin 2021", "15. Juni 2021", "15 de junio de 2021", "15 giugno 2021",
        "15. kesäkuuta 2021", "15 czerwca 2021 r.", "15.VI.2021", "Tuesday, June 15, 2021",
        "44362", "44362.45", "2021-06-15 00:00:00", "2021-06-15T09:30:00+02:00",
        "6/15/2021 9:30 AM", "20210615093000",
    ],
)  # fmt: skip
def test_spellings_of_a_day(text):
    assert days(text) == ["2021-06-15"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[
            (text, "2021-01-01 2021-12-31")
            for text in ("2021", "2021.0", "2021,0", "21", "'21", "summer 2021")
        ],
        *[
            (text, "2021-08-01 2021-08-31")
            for text in ("2021-08", "8/2021", "August 2021", "août 2021")
        ],
        *[
            (text, "2019-01-01 2020-12-31")
            for text in ("2019-2020", "2019/2020", "2019/20", "2019 - 2020", "2019\u20132020")
        ],
        ("2021-06-01 to 2021-08-15", "2021-06-01 2021-08-15"),
    ],
)
def test_years_months_and_ranges(text, expected):
    assert days(text) == [expected]


@pytest.mark.parametrize(
    "text", ["", "n/a", "9999", "20211", "0", "-2021", "31.02.2021", "2021-13-01"]
)
def test_what_is_no_date(text):
    assert days(text, "2021-06-15") == [None, "2021-06-15"]


def test_the_whole_column_decides_the_order():
    assert days("03/04/2021", "25/04/2021") == ["2021-04-03", "2021-04-25"]
    assert days("03/04/2021", "04/25/2021") == ["2021-03-04", "2021-04-25"]
    assert days("21-06-03", "21-06-28") == ["2021-06-03", "2021-06-28"]
    assert days("03-06-21", "28-06-21") == ["2021-06-03", "2021-06-28"]


def test_only_the_year_is_taken_if_day_and_month_could_be_swapped():
    assert days("03/04/2021", "05/05/2021") == ["2021-01-01 2021-12-31", "2021-05-05"]


def test_a_column_typed_in_both_orders():
    read = days("25/04/2021", "26/04/2021", "04/27/2021", "03/04/2021")
    assert read == ["2021-04-25", "2021-04-26", "2021-04-27", "2021-01-01 2021-12-31"]


def test_decimal_years_keep_the_rows():
    years = as_decimal_years(pd.Series(["2021", "", "2021"], index=[5, 3, 9]))
    pd.testing.assert_series_equal(years, pd.Series([2021.5, np.nan, 2021.5], index=[5, 3, 9]))
    assert as_decimal_years(pd.Series(["", "x"])).isna().all()


@pytest.mark.parametrize(
    "texts",
    [
        ["1-2-13", "1-3-14"],
        ["II-3-12", "V-4-12"],
        ["Set 2001", "Set 2002"],
        ["44362", "44363"],
        ["21", "22"],
    ],
)
def test_codes_are_not_taken_for_dates(texts):
    assert as_dates(pd.Series(texts, name="tag")) is None
