"""The QGIS project and the styles of a run: their XML anywhere, and in QGIS where it is at hand."""

import re
import shutil
import zipfile
from dataclasses import replace
from xml.etree.ElementTree import fromstring, parse

import geopandas as gpd
import numpy as np
import pytest
from PIL import Image, ImageColor
from projects import no_report, read_band, read_table, snapshot
from qgis_programs import needs_qgis, open_in_qgis
from raster_forest import SOUTH, SPECIES, STAND_IDS, TITLE, WEST, write_raster_forest
from report_content import make_content

import standwise
from standwise.grid import Grid
from standwise.io.raster import write_raster
from standwise.units import Measure
from standwise.workflow.publish.qgis_legends import classes_of_values, column_headings
from standwise.workflow.publish.qgis_rasters import lidar_maps
from standwise.workflow.publish.qgis_vectors import plot_points, stand_maps

ALONE = standwise.Compute(workers=1)
SITE_GRID = "+proj=tmerc +lon_0=10.3 +x_0=500000 +ellps=GRS80 +units=m"


def run(project):
    with no_report():
        return standwise.run(project, ALONE).folder


def project_xml(folder):
    with zipfile.ZipFile(folder / "inventory.qgz") as archive:
        return fromstring(archive.read("inventory.qgs"))


def files_shown(folder):
    return {source.text.partition("|")[0] for source in project_xml(folder).iter("datasource")}


def holds(label, value):
    """Return whether a legend's label, as a reader takes it, has this value."""
    numbers = [float(text.replace(",", "")) for text in re.findall(r"\d[\d,.]*", label)]
    if "≤" in label:
        return value <= numbers[0]
    return value > numbers[0] if ">" in label else numbers[0] < value <= numbers[1]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """The results in US units, in another folder than the one that they were written to."""
    folder = tmp_path_factory.mktemp("qgis")
    return run(write_raster_forest(folder / "first", units="us")).rename(folder / "moved & é")


@pytest.fixture(scope="module")
def bare_results(tmp_path_factory):
    """Results without stands, from files that record no CRS, in a CRS that has no code."""
    folder = tmp_path_factory.mktemp("bare")
    with pytest.warns(UserWarning, match="crs"):
        project = write_raster_forest(folder, file_crs=None, crs=SITE_GRID, stands=None)
    return run(project)


def test_the_project_shows_every_map_by_a_relative_path(results):
    maps = {f"./maps/{path.name}" for path in results.glob("maps/*.tif")}
    assert files_shown(results) == maps | {"./stands.gpkg", "./plot_locations.gpkg"}
    assert project_xml(results).findtext("title") == f"{TITLE} (year unknown)"


def test_each_map_has_a_style_beside_it_in_its_own_unit(results):
    units = {"basal_area": "ft²/acre", "basal_area_se": "ft²/acre", "qmd": "in"}
    for path in results.glob("maps/*.tif"):
        items = list(parse(path.with_suffix(".qml")).iter("item"))
        assert items[-1].get("value") == "inf"
        if path.stem in units:
            assert all(item.get("label").endswith(units[path.stem]) for item in items)
            limits = [float(item.get("value")) for item in items]
            values = read_band(path)
            assert len(np.unique(np.digitize(values[np.isfinite(values)], limits))) >= 4


def test_the_plots_have_their_places_and_the_values_of_the_tables(results):
    points = gpd.read_file(results / "plot_locations.gpkg", layer="plots").set_index("plot_id")
    given = read_table(results.parent / "first", "plots").set_index("plot_id")
    np.testing.assert_allclose(points.get_coordinates(), given.loc[points.index, ["x", "y"]])
    table = read_table(results, "plot_predictions").query("attribute == 'qmd'").set_index("plot_id")
    for kind in ("observed", "predicted"):
        np.testing.assert_allclose(points.loc[table.index, f"qmd_{kind}"], table[kind], rtol=1e-6)


def test_the_view_leaves_out_a_distant_plot(results):
    extent = [float(side.text) for side in project_xml(results).find("mapcanvas/extent")]
    assert extent == pytest.approx([WEST, SOUTH, WEST + 240, SOUTH + 240], abs=10)


def test_apply_writes_the_same_bytes_and_a_later_run_removes_outdated_styles(results, tmp_path):
    inputs = results.parent / "first"
    with no_report():
        standwise.apply(
            results / "model.json",
            inputs / "lidar.tif",
            tmp_path / "results",
            stands=inputs / "stands.gpkg",
            compute=ALONE,
        )
    first, second = snapshot(results), snapshot(tmp_path / "results")
    names = [name for name in first if name.endswith((".qgz", ".qml"))]
    assert [name for name in names if first[name] != second[name]] == []

    model = {"method": "ridge", "folds": 2, "attributes": ["stems"]}
    folder = run(write_raster_forest(tmp_path, model=model))
    assert "maps/qmd.qml" in second
    assert not (folder / "maps/qmd.qml").exists()
    assert all((folder / file).is_file() for file in files_shown(folder))


def test_a_project_that_the_user_has_saved_is_not_replaced(results, tmp_path):
    shutil.copytree(results, tmp_path / "results")
    with zipfile.ZipFile(tmp_path / "results/inventory.qgz", "a") as archive:
        archive.writestr("inventory.qgd", "")
    with pytest.raises(standwise.InputError, match=r"inventory\.qgz"):
        run(write_raster_forest(tmp_path))


def test_the_styled_stands_serve_as_the_stands_of_a_project(results, tmp_path):
    audit = standwise.check(write_raster_forest(tmp_path, stands={"file": results / "stands.gpkg"}))
    assert audit.ok
    assert audit.facts["stands"]["count"] == len(STAND_IDS)
    assert not any("layer_styles" in str(note) for note in audit.notes)


def test_columns_get_headings_by_their_endings():
    attributes = {
        "volume": Measure("Volume", "m³/ha", total_unit="m³"),
        "crown": Measure("Crown", "m"),
        "crown_low": Measure("Crown base", "m"),
    }
    columns = ["volume_low", "volume_high", "volume_total", "volume_total_low", "crown_low", "age"]
    assert column_headings(columns, attributes) == {
        "volume_low": "Volume, lower 90% limit (m³/ha)",
        "volume_high": "Volume, upper 90% limit (m³/ha)",
        "volume_total": "Volume, total (m³)",
        "volume_total_low": "Volume, total, lower 90% limit (m³)",
        "crown_low": "Crown base (m)",
    }


@pytest.mark.parametrize("values", [[], [np.nan], [0, 0], [7, 7], [-3, 2], [1e-7, 9e-7], [0, 4e9]])
def test_any_values_get_classes_with_distinct_labels(values):
    labels = [entry.label for entry in classes_of_values(values, "m")]
    assert len(set(labels)) == len(labels) >= 3


@pytest.mark.parametrize("placed", [0, 2])
def test_only_plots_with_a_position_become_points(placed):
    content = make_content()
    plots = content.plots.copy()
    plots.loc[plots.index[placed:], ["x", "y"]] = np.nan
    points = plot_points(replace(content, plots=plots))
    assert points["plot_id"].tolist() == plots.index[:placed].tolist()


def test_no_two_leading_species_share_a_colour_under_different_names():
    content = make_content(side=4)
    codes = [f"species {number}" for number in range(len(content.stands))]
    content = replace(content, stands=content.stands.assign(leading_species=codes))
    rules = stand_maps(content)[-1].rules
    assert len({rule.symbol.properties["color"] for rule in rules}) == len(rules) < len(codes)
    assert all(sum(f"'{code}'" in rule.filter for rule in rules) == 1 for code in codes)


@needs_qgis
def test_qgis_opens_the_moved_project(results, tmp_path):
    before = snapshot(results)
    seen = open_in_qgis(tmp_path, results / "inventory.qgz")
    assert seen["title"] == f"{TITLE} (year unknown)"
    assert (seen["crs"], seen["area_unit"]) == ("EPSG:25832", "ac")
    assert all(layer["is_valid"] and layer["crs"] == "EPSG:25832" for layer in seen["layers"])
    assert seen["shown"] == ["Field plots", "Stands", "Basal area (ft²/acre)"]
    assert seen["labels"] == sorted(STAND_IDS[:4])  # Only a sliver of the last is in view.
    assert snapshot(results)["inventory.qgz"] == before["inventory.qgz"]

    vectors = {layer["name"]: layer for layer in seen["layers"] if "drawn_as" in layer}
    stands = read_table(results, "stands").set_index("stand_id")
    for stand, (label,) in vectors["Basal area (ft²/acre)"]["drawn_as"].items():
        value = stands.loc[stand, "basal_area"]
        assert label == "No estimate" if np.isnan(value) else holds(label, value)
    leading = {stand: [code] for stand, code in stands["leading_species"].fillna("None").items()}
    assert vectors["Leading species"]["drawn_as"] == leading
    assert set(SPECIES) <= set(stands["leading_species"])
    hatched = [stand for stand, labels in vectors["Stands"]["drawn_as"].items() if len(labels) > 1]
    assert hatched == stands["flag"].dropna().index.tolist() != []
    assert vectors["Field plots"]["drawn_as"]["p23"] == ["Left out: see the column Status"]

    aliases = vectors["Stands"]["aliases"]
    assert aliases["basal_area_total"] == "Basal area, total (ft²)"
    assert {name for name in aliases if not aliases[name]} == {"fid", "owner", "stems_client"}


@needs_qgis
def test_a_map_opened_alone_has_each_cell_in_the_colour_of_its_legend(results, tmp_path):
    (layer,) = open_in_qgis(tmp_path, results / "maps/basal_area.tif")["layers"]
    with Image.open(tmp_path / "view.png") as picture:
        centres = np.array(picture.convert("RGB"))[25::50, 25::50].reshape(-1, 3)
    labels = {ImageColor.getrgb(colour): label for label, colour in layer["legend"]}
    values = read_band(results / "maps/basal_area.tif").ravel()
    assert all(holds(labels[tuple(rgb)], value) for rgb, value in zip(centres, values, strict=True))


@needs_qgis
def test_stands_opened_alone_have_their_style_and_still_count_as_unchanged(results, tmp_path):
    folder = shutil.copytree(results, tmp_path / "results")
    seen = open_in_qgis(tmp_path / "seen", folder / "stands.gpkg")
    (layer,) = seen["layers"]
    assert seen["labels"] == sorted(STAND_IDS)
    assert layer["aliases"]["qmd_se"] == "Quadratic mean diameter, standard error (in)"
    assert "Basal area: No estimate" in layer["drawn_as"]["off the lidar"]
    assert run(write_raster_forest(tmp_path)) == folder


def test_a_project_without_stands_has_none(bare_results):
    assert "./stands.gpkg" not in files_shown(bare_results)
    groups = [group.get("name") for group in project_xml(bare_results).iter("layer-tree-group")]
    assert groups[1:] == ["Maps", "Cell means", "Cell standard errors", "Species", "Applicability"]


@needs_qgis
def test_qgis_draws_a_project_in_a_crs_without_a_code(bare_results, tmp_path):
    seen = open_in_qgis(tmp_path, bare_results / "inventory.qgz")
    assert seen["shown"] == ["Field plots", "Basal area (m²/ha)"]
    legend = next(layer["legend"] for layer in seen["layers"] if layer["name"] == seen["shown"][1])
    with Image.open(tmp_path / "view.png") as picture:
        counts = {rgb: count for count, rgb in picture.convert("RGB").getcolors(2**16)}
    assert sum(counts.get(ImageColor.getrgb(colour), 0) for _, colour in legend) > 0.8 * 600**2


def test_the_lidars_rasters_are_shown_by_the_names_of_their_bands(tmp_path):
    grid = Grid("EPSG:2263", cell_m=20, west=0, north=0, rows=1, columns=1, unit_m=0.3048)
    write_raster(tmp_path / "metrics.tif", grid, ["returns", "p95", "cover"], blocks=[])
    write_raster(tmp_path / "terrain.tif", grid, ["terrain"], blocks=[])
    metrics, terrain = lidar_maps(tmp_path, grid.unit_m)
    assert (metrics.file, metrics.band) == ("metrics.tif", 2)
    assert terrain.look.z_factor == pytest.approx(3.28084)  # metres of elevation, on a map in feet
