"""Each plot gets the date of its visit, and never another date of the sheets."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from sheets import cruise, error_of, inputs_of, save_frames

from standwise.dates import DateRange

PLOTS, TREES = cruise()
JUNE_15 = DateRange(date(2021, 6, 15), date(2021, 6, 15))


def survey_of(folder, plot_sheet=PLOTS, tree_sheet=TREES, **sections):
    return inputs_of(folder, plot_sheet, tree_sheet, **sections).survey


def notes_of(survey):
    return " ".join(map(str, survey.notes))


def test_sheets_without_dates_have_unknown_ones(tmp_path):
    survey = survey_of(tmp_path)
    assert (survey.dates, survey.field_dates, survey.as_of) == (None, None, None)


@pytest.mark.parametrize(
    "header",
    [
        "Date", "survey_date", "Date measured", "Date (dd/mm/yyyy)", "Datum", "Aufnahmedatum",
        "Date de mesure", "Fecha de medición", "data_medição", "mittauspvm", "Mätdatum", "visit",
    ],
)  # fmt: skip
def test_names_of_the_column(tmp_path, header):
    survey = survey_of(tmp_path, PLOTS.assign(**{header: "15/06/2021"}))
    assert (survey.field_dates, survey.as_of) == (JUNE_15, 2021)
    assert survey.dates.to_dict() == dict.fromkeys(PLOTS["plot_id"], JUNE_15.year)


@pytest.mark.parametrize("header", ["year", "Inv_Year", "Jahr", "année", "año", "År", "vuosi"])
def test_names_of_a_year_in_the_tree_table(tmp_path, header):
    survey = survey_of(tmp_path, tree_sheet=TREES.assign(**{header: 2021}))
    assert survey.field_dates == DateRange.of_year(2021)
    assert "not read" not in notes_of(survey)


def test_other_dates_are_not_the_visit(tmp_path):
    headers = [
        "planting_year", "year_of_origin", "Pflanzjahr", "ano_plantio", "date_entered", "age_yr",
        "export_date", "lidar_year", "last_thinning_year", "CREATED_DATE", "years", "plot_ar",
        "previous_survey_date", "date_established",
    ]  # fmt: skip
    assert survey_of(tmp_path, PLOTS.assign(**dict.fromkeys(headers, 2000))).dates is None


def test_a_bare_year_that_is_the_stands_origin(tmp_path):
    assert survey_of(tmp_path, PLOTS.assign(year=np.arange(1950, 2014, 8))).dates is None
    planted = np.arange(2010, 2018)
    assert survey_of(tmp_path, PLOTS.assign(ano=planted, idade=2021.4 - planted)).dates is None
    assert survey_of(tmp_path, PLOTS.assign(ano=planted, idade=[30, 60] * 4)).as_of == 2014


@pytest.mark.parametrize(
    "columns",
    [
        {"year": 2021, "month": 6, "day": 15},
        {"Year": 2021, "Month": "June", "Date": "15", "Day": 15.0},
        {"INVYR": 2019, "MEASYEAR": 2021, "MEASMON": 6, "MEASDAY": 15},
        {"year": 2021, "date": "2021-06-15"},
    ],
)
def test_a_date_in_several_columns(tmp_path, columns):
    assert survey_of(tmp_path, PLOTS.assign(**columns)).field_dates == JUNE_15


def test_real_date_cells_of_a_workbook(tmp_path):
    save_frames(tmp_path / "plots.xlsx", Plots=PLOTS.assign(Date=pd.Timestamp("2021-06-15 09:30")))
    assert survey_of(tmp_path, tmp_path / "plots.xlsx").field_dates == JUNE_15


def test_the_plots_day_narrows_the_trees_year(tmp_path):
    sheets = PLOTS.assign(date="2021-06-15"), TREES.assign(year=2021)
    assert survey_of(tmp_path, *sheets).field_dates == JUNE_15


def test_the_trees_in_use_decide_when_the_tables_disagree(tmp_path):
    trees = pd.concat([TREES.assign(year=2016), TREES.assign(year=2021)])
    plots = PLOTS.assign(survey_date="2021-06-15")
    survey = survey_of(tmp_path, plots, trees, trees={"where": {"year": 2016}})
    assert survey.as_of == 2016
    assert 'set date = "survey_date" in [plots]' in notes_of(survey)


def test_the_year_in_the_header_of_the_diameters(tmp_path):
    trees = TREES.rename(columns={"dbh_cm": "dbh_2018"})
    settings = {"columns": {"dbh_cm": "dbh_2018"}}
    assert survey_of(tmp_path, tree_sheet=trees, trees=settings).as_of == 2018


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("31.02.2021", "is not a date that the calendar has"),
        ("2091-06-15", "is in the future"),
        ("1905-07-13", "a year that a spreadsheet has formatted as a day"),
        ("1900-01-01", "too early"),
        ("1970-01-01", "for a missing date"),
        ("", "unknown for 1 plot"),
    ],
)
def test_a_faulty_date_is_unknown_and_noted(tmp_path, cell, cause):
    survey = survey_of(tmp_path, PLOTS.assign(date=[cell, *["2021-06-15"] * 7]))
    assert survey.dates.isna().tolist() == [True, *[False] * 7]
    assert survey.field_dates == JUNE_15
    assert cause in notes_of(survey)


def test_the_year_is_that_of_the_mean_date_of_the_plots_in_use(tmp_path):
    plots = PLOTS.assign(year=[2001, 2019, 2019, 2020, 2020, 2020, 2021, 2021])
    survey = survey_of(tmp_path, plots, model={"exclude_plots": [PLOTS["plot_id"][0]]})
    assert (survey.as_of, survey.field_dates.label) == (2020, "2019 to 2021")


@pytest.mark.parametrize(
    ("setting", "as_of"),
    [(2018, 2018), ("June 2018", 2018), ("2018-06-15", 2018), ("Tour", 2017), ("unknown", None)],
)
def test_the_setting_overrules_the_columns(tmp_path, setting, as_of):
    plots = PLOTS.assign(date="2021-06-15", Tour="2017-05-05")
    assert survey_of(tmp_path, plots, plots={"date": setting}).as_of == as_of


@pytest.mark.parametrize(("setting", "cause"), [(2091, "future"), ("20211", "neither a date nor")])
def test_an_unusable_setting_is_refused(tmp_path, setting, cause):
    assert cause in error_of(tmp_path, PLOTS, TREES, plots={"date": setting})


def test_fia_plots_are_dated_by_their_measurement(tmp_path, shared):
    folder = shared / "data/programmes/fia"
    latest = {"where": {"INVYR": "latest"}}
    survey = survey_of(tmp_path, folder / "RI_PLOT.csv", folder / "RI_TREE.csv", plots=latest)
    table = pd.read_csv(folder / "RI_PLOT.csv", dtype={"CN": str}).set_index("CN")
    table = table.loc[survey.plots.index]
    assert (table["MEASYEAR"] != table["INVYR"]).any()
    expected = table["MEASYEAR"] + (table["MEASMON"] - 0.5) / 12
    np.testing.assert_allclose(survey.dates, expected, atol=0.05)
    assert survey.latitude == pytest.approx(41.7, abs=0.3)
