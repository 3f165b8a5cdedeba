"""Point clouds are dated by their GPS times, and only by those that can be real dates."""

from datetime import UTC, date, datetime

import pytest
from clouds import forest, patch, write

from standwise.dates import DateRange
from standwise.sources.opening import LidarRequest, open_source

POINTS = forest(width=20, depth=20)
GLOBAL_ENCODING_BYTE = 6


def standard_time(day):
    """The adjusted standard time at noon, as the LAS specification defines it."""
    noon = datetime.fromisoformat(day).replace(hour=12, tzinfo=UTC)
    return (noon - datetime(1980, 1, 6, tzinfo=UTC)).total_seconds() - 1e9


def tile(folder, time, is_flagged=True, east_m=0, points=POINTS):
    path = folder / f"{time}_{east_m}.laz"
    write(path, points.assign(gps_time=time, x=points["x"] + east_m))
    patch(path, GLOBAL_ENCODING_BYTE, "<H", int(is_flagged))
    return path


def days_of(*paths, **request):
    dates = open_source(LidarRequest(paths, paths[0].parent / "out", **request)).info.dates
    return dates and (str(dates.first), str(dates.last))


@pytest.mark.parametrize("is_flagged", [True, False])
@pytest.mark.parametrize("day", ["2008-05-20", "2024-07-15"])
def test_standard_time_gives_the_day_whatever_the_flag_says(tmp_path, day, is_flagged):
    assert days_of(tile(tmp_path, standard_time(day), is_flagged)) == (day, day)


@pytest.mark.parametrize("is_flagged", [True, False])
@pytest.mark.parametrize("time", [0.0, 345_600.0, 610_000.0, -5.0, 345_600 - 1e9, 1.3e9, 1.7e9])
def test_other_times_give_no_date(tmp_path, time, is_flagged):
    assert days_of(tile(tmp_path, time, is_flagged)) is None


def test_the_dates_span_the_files_but_not_a_survey_that_is_replaced(tmp_path):
    old, new = (tile(tmp_path, standard_time(day)) for day in ("2015-06-01", "2024-07-15"))
    beside = tile(tmp_path, standard_time("2022-05-02"), east_m=20)
    assert days_of(old, new) == ("2024-07-15", "2024-07-15")
    assert days_of(old, new, beside) == ("2022-05-02", "2024-07-15")


def test_a_few_dated_returns_do_not_date_the_rest(tmp_path):
    dated = tile(tmp_path, standard_time("2024-07-15"), points=POINTS[:200])
    assert days_of(dated, tile(tmp_path, 345_600.0, False, east_m=20)) is None


def test_the_setting_overrules_the_files(tmp_path):
    stated = DateRange(date(2019, 5, 1), date(2019, 5, 3))
    path = tile(tmp_path, standard_time("2024-07-15"))
    assert days_of(path, dates=stated) == ("2019-05-01", "2019-05-03")
