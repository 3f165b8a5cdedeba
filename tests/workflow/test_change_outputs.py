"""How one small run with ``[earlier]`` presents its change, in every deliverable."""

import html
import json
import shutil
from datetime import date

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pytest
from PIL import Image, ImageColor
from projects import forest_project, no_report, read_band
from qgis_programs import needs_qgis, open_in_qgis

import standwise
from standwise.report.change.map import KINDS
from standwise.simulate.scan import Scan
from standwise.units import Measure
from standwise.workflow.check_text import describe_audit
from standwise.workflow.demo_change_files import write_change_demo
from standwise.workflow.publish.qgis_change import write_styled_disturbances
from standwise.workflow.summary import summary

ALONE = standwise.Compute(workers=1)
MODEL = {"folds": 2, "method": "ridge", "attributes": ["volume", "basal_area", "qmd"]}


@pytest.fixture(scope="module")
def flights(tmp_path_factory):
    scan = Scan(pulse_density=1)
    settings = {"area_ha": 12, "stands": 8, "plots": 32, "tile_m": 200, "seed": 3}
    folder = tmp_path_factory.mktemp("flights")
    return write_change_demo(folder, earlier_scan=scan, later_scan=scan, **settings)


def change_project(flights, folder, **earlier):
    earlier = {"files": [flights.project.parent / "earlier"]} | earlier
    return forest_project(flights, folder, earlier=earlier, model=MODEL, units="us")


@pytest.fixture(scope="module")
def results(flights, tmp_path_factory):
    """A run in US units. The earlier flight is said to be of a winter, which gives a caution."""
    project = change_project(flights, tmp_path_factory.mktemp("change"), date="2018-02-15")
    return standwise.run(project, ALONE)


@pytest.fixture(scope="module")
def volume(results):
    return results.change.query("level == 'all' and attribute == 'volume'").iloc[0]


def read_disturbances(results):
    return gpd.read_file(results.folder / "disturbances.gpkg", layer="disturbances")


def test_the_report_gives_the_figures_of_the_files(results, volume):
    page = html.unescape(results.report.read_text(encoding="utf-8"))
    section = page.partition('<section id="change">')[2].partition("</section>")[0]
    assert f"Removals came to {volume['total_removed']:,.0f} ft³" in section
    clearcut_acres = read_disturbances(results).query("kind == 'clearcut'")["area_acres"].sum()
    assert f"{clearcut_acres:#.3g} acres clearcut" in section
    assert f"mapped land, {volume['area_acres']:.1f} acres" in section
    assert "leaf-off" in section
    assert "leaf-off" not in page.partition('<section id="change">')[0]


def test_the_terminal_gives_the_change_with_its_intervals(results, volume):
    lines = summary(results).partition("The change since the earlier flight")[2].splitlines()
    (line,) = (line for line in lines if line.startswith("volume (ft³/acre)"))
    for name in ("change", "growth", "removed"):
        value, low, high = volume[[name, f"{name}_low", f"{name}_high"]]
        assert f"{value:,.0f} ({low:,.0f} to {high:,.0f})" in line


def test_the_workbook_explains_every_figure_of_the_change(results):
    sheets = pd.read_excel(
        results.folder / "inventory.xlsx", ["change", "units"], engine="openpyxl"
    )
    stems = sheets["change"].select_dtypes("number").columns
    stems = stems.str.replace("^total_|_(se|low|high)$", "", regex=True)
    assert set(stems) <= set(sheets["units"]["column"])


def test_the_disturbances_are_multipolygons_with_units(results, volume, tmp_path):
    disturbances = read_disturbances(results)
    assert disturbances["volume_removed"].sum() == pytest.approx(volume["total_removed"], rel=0.01)
    write_styled_disturbances(
        tmp_path, disturbances[:0], {"volume": Measure("Volume", total_unit="ft³")}, {}
    )
    for folder in (results.folder, tmp_path):
        info = pyogrio.read_info(folder / "disturbances.gpkg", layer="disturbances")
        assert info["geometry_type"] == "MultiPolygon"
        assert info["layer_metadata"]["volume_removed_se_unit"] == "ft³"


@needs_qgis
def test_qgis_draws_the_change_and_the_disturbances(results, tmp_path):
    name = "Change in volume (ft³/acre)"
    seen = open_in_qgis(tmp_path, results.folder / "inventory.qgz", draw=[name])
    layers = {layer["name"]: layer for layer in seen["layers"]}
    assert all(layer["is_valid"] for layer in seen["layers"])
    assert "Disturbances" in seen["shown"]
    kinds = read_disturbances(results).set_index("disturbance_id")["kind"]
    expected = {str(number): [KINDS[kind].label] for number, kind in kinds.items()}
    assert layers["Disturbances"]["drawn_as"] == expected
    assert layers["Disturbances"]["aliases"]["volume_removed"] == "Volume removed (ft³)"

    # As much of the picture has the colour of the greatest loss as of the map has such a loss.
    label, colour = layers[name]["legend"][0]
    limit = float(label.split()[1].replace("−", "-").replace(",", ""))
    values = read_band(results.folder / "maps/change_volume.tif")
    pixels = np.array(Image.open(tmp_path / "0.png").convert("RGB"))
    share = (pixels == ImageColor.getrgb(colour)).all(axis=2).sum() / (pixels < 255).any(
        axis=2
    ).sum()
    assert share == pytest.approx((values <= limit).sum() / np.isfinite(values).sum(), rel=0.1)

    alone = open_in_qgis(tmp_path / "alone", results.folder / "maps/change_volume.tif")
    assert alone["layers"][0]["legend"] == layers[name]["legend"]


def test_estimate_works_on_results_that_have_a_change(flights, results, tmp_path):
    stands = flights.project.parent / "stands.gpkg"
    estimated = standwise.estimate(results.folder, stands, tmp_path / "areas", compute=ALONE)
    assert estimated.stands["volume"].tolist() == pytest.approx(
        results.stands["volume"].tolist(), rel=0.01
    )
    assert "leaf-off" not in estimated.report.read_text(encoding="utf-8")


def test_without_stands_the_share_compared_is_that_of_the_mapped_land(flights, tmp_path):
    tiles = sorted(flights.project.parent.glob("earlier/*.laz"))
    earlier = {"files": tiles[:2] + tiles[3:]}
    project = forest_project(flights, tmp_path, earlier=earlier, model=MODEL, stands=None)
    with no_report():
        results = standwise.run(project, ALONE)
    whole, mapped_ha = results.change.iloc[0], results.totals["area_ha"].iloc[0]
    assert whole["area_ha"] < 0.97 * mapped_ha
    assert whole["compared_pct"] == pytest.approx(100 * whole["area_ha"] / mapped_ha)


def test_a_run_without_the_earlier_flight_leaves_no_change_behind(flights, results, tmp_path):
    folder = shutil.copytree(results.folder, tmp_path / results.folder.name)

    def change_files():
        names = {path.name for path in [*folder.glob("*"), *folder.glob("maps/*")]}
        return {name for name in names if name.startswith(("change", "disturbances"))}

    assert {"change.csv", "disturbances.gpkg", "change_volume.qml"} <= change_files()
    with no_report():
        standwise.run(forest_project(flights, tmp_path, model=MODEL), ALONE)
    assert not change_files()
    assert "change" not in json.loads((folder / "run.json").read_text(encoding="utf-8"))


def test_check_describes_the_earlier_flight(flights, tmp_path):
    audit = standwise.check(change_project(flights, tmp_path))
    facts = json.loads(json.dumps(audit.to_dict()))["facts"]["earlier"]
    assert facts["files"] == len(list(flights.project.parent.glob("earlier/*.laz")))
    assert facts["dates"]["first"] == str(date(2018, 7, 15))
    assert facts["seasons_to_later"] == 6
    assert facts["covered_pct"] > 98
    assert "Earlier " in describe_audit(audit) and not audit.cautions


def test_check_sees_a_winter_flight_over_part_of_the_land(flights, tmp_path):
    tiles = sorted(flights.project.parent.glob("earlier/*.laz"))
    audit = standwise.check(change_project(flights, tmp_path, files=tiles[:1], date="2018-02-15"))
    share = 200**2 / 1e4 / audit.facts["lidar"]["area_ha"]
    assert audit.facts["earlier"]["covered_pct"] == pytest.approx(100 * share, abs=1)
    (caution,) = audit.cautions
    assert "the earlier flight was leaf-off and the later one leaf-on" in caution
