"""Every deliverable says which year it describes, and old plots get a caution."""

import json
import shutil
import sqlite3
import zipfile
from contextlib import closing

import openpyxl
import pandas as pd
import pyogrio
import pytest
import rasterio
from projects import no_report
from raster_forest import write_raster_forest

from standwise import InputError, apply, check, estimate, load_model, run
from standwise.dates import DateRange
from standwise.workflow.check_text import describe_audit
from standwise.workflow.summary import summary

LAG = "The figures describe 2005, and not the time of the lidar (15 July 2020)"


def dated_forest(folder, field_work, flight):
    return write_raster_forest(
        folder,
        lidar={"rasters": ["lidar.tif"]} | ({"date": flight} if flight else {}),
        plots={"file": "plots.csv", "sample": "random"}
        | ({"date": field_work} if field_work else {}),
    )


@pytest.fixture(scope="module")
def old_plots(tmp_path_factory):
    return run(dated_forest(tmp_path_factory.mktemp("old_plots"), 2005, "2020-07-15"))


def fvs_years(folder):
    with closing(sqlite3.connect(folder / "fvs.db")) as database:
        return {year for (year,) in database.execute("SELECT Inv_Year FROM FVS_StandInit")}


def record_of(folder):
    record = json.loads((folder / "run.json").read_text(encoding="utf-8"))
    return [record[key] for key in ("as_of", "field_dates", "lidar_dates")]


def test_every_deliverable_has_the_year(old_plots):
    folder = old_plots.folder
    assert (old_plots.as_of, old_plots.field_dates) == (2005, DateRange.of_year(2005))
    assert set(pd.read_csv(folder / "totals.csv", dtype=str)["as_of"]) == {"2005"}
    assert record_of(folder) == [
        2005,
        {"first": "2005-01-01", "last": "2005-12-31"},
        {"first": "2020-07-15", "last": "2020-07-15"},
    ]
    sheet = openpyxl.load_workbook(folder / "inventory.xlsx")["dates"]
    assert [cell.value for cell in sheet["B"][1:]] == ["2005", "2005", "15 July 2020"]
    with rasterio.open(folder / "maps/basal_area.tif") as raster:
        assert raster.tags()["as_of"] == "2005"
    tags = pyogrio.read_info(folder / "stands.gpkg", "stands")["layer_metadata"]
    assert (tags["as_of"], tags["lidar_dates"]) == ("2005", "2020-07-15/2020-07-15")
    with zipfile.ZipFile(folder / "inventory.qgz") as project:
        assert b"(as of 2005)</title>" in project.read("inventory.qgs")
    assert fvs_years(folder) == {2005}
    assert load_model(folder / "model.json").presentation.dates == old_plots.dates


def test_old_plots_get_a_caution_above_the_totals(old_plots):
    (caution,) = (text for text in old_plots.cautions if text.startswith(LAG))
    assert "15 growing seasons later" in caution and "as_of = 2020" in caution
    text = summary(old_plots)
    assert text.index(f"Caution: {LAG}") < text.index("The mapped area")
    page = old_plots.report.read_text(encoding="utf-8")
    assert page.index(LAG) < page.index('<table class="headlines">')
    assert "The check says nothing of the forest at the time of the flight." in page


def test_an_estimate_keeps_the_year_and_the_caution(old_plots, tmp_path):
    sale = estimate(old_plots, old_plots.folder.parent / "stands.gpkg", tmp_path)
    assert set(sale.totals["as_of"]) == fvs_years(tmp_path) == {2005}
    assert record_of(tmp_path) == record_of(old_plots.folder)
    page = sale.report.read_text(encoding="utf-8")
    assert LAG in page and "as of 2005" in page


@pytest.mark.parametrize(
    ("is_own_file", "date", "as_of"), [(True, None, 2005), (False, 2026, 2011), (False, None, None)]
)
def test_a_model_keeps_its_lag_on_other_lidar(old_plots, tmp_path, is_own_file, date, as_of):
    lidar = shutil.copy(old_plots.folder.parent / "lidar.tif", tmp_path)
    if not is_own_file:
        with rasterio.open(lidar, "r+") as raster:
            raster.write(raster.read(1) + 1, 1)
    with no_report():
        results = apply(old_plots.folder / "model.json", lidar, tmp_path / "out", date=date)
    assert results.as_of == record_of(results.folder)[0] == as_of
    assert fvs_years(results.folder) == {as_of}
    assert any("growing seasons later" in text for text in results.cautions) == bool(as_of)
    assert any("with --date" in text for text in results.cautions) == (as_of is None)
    assert load_model(results.folder / "cells/model.json").presentation.dates.as_of == as_of


def test_apply_refuses_what_is_no_date(old_plots, tmp_path):
    with pytest.raises(InputError, match="'last summer' is not a date"):
        apply(old_plots.folder / "model.json", "lidar.tif", tmp_path, date="last summer")


def test_unknown_dates_are_shown_as_unknown(tmp_path):
    results = run(dated_forest(tmp_path, None, None))
    assert record_of(results.folder) == [None, None, None]
    assert pd.read_csv(results.folder / "totals.csv")["as_of"].isna().all()
    for text in (summary(results), results.report.read_text(encoding="utf-8")):
        assert "The year that the figures describe is unknown." in text
        assert "growing seasons" not in text


@pytest.mark.parametrize(
    ("field_work", "flight", "seasons"),
    [
        ("2018-05-01", "2020-10-01", 3.0),
        ("2017-10-01", "2020-04-01", 2.0),
        (2018, 2020, 2.0),
        (2023, 2020, -3.0),
        (2020, "2015-2020", -5.0),
        (2018, None, None),
    ],
)
def test_check_counts_growing_seasons_and_not_years(tmp_path, field_work, flight, seasons):
    audit = check(dated_forest(tmp_path, field_work, flight))
    assert json.loads(json.dumps(audit.to_dict()))["facts"]["dates"]["seasons_to_flight"] == seasons
    assert ("Caution The figures describe" in describe_audit(audit)) == (abs(seasons or 0) > 2)
    assert ("Set date in [lidar]." in describe_audit(audit, 200)) == (flight is None)


@pytest.mark.parametrize(("flight", "cause"), [(2091, "in the future"), ("soon", "not a date")])
def test_an_unusable_date_of_the_lidar_is_refused(tmp_path, flight, cause):
    (error,) = check(dated_forest(tmp_path, None, flight)).errors
    assert "lidar.date" in error and cause in error
