"""The writer of QGIS projects, on layers that no run makes."""

import math
import sqlite3
import zipfile
from contextlib import closing
from xml.etree.ElementTree import fromstring

import geopandas as gpd
import pytest
from qgis_programs import needs_qgis, open_in_qgis
from shapely import Point

from standwise.io.outputs import write_layer
from standwise.io.qgis.layers import (
    ColourClass,
    SymbolRule,
    VectorLayer,
    column_in_class,
    column_is,
    marker,
)
from standwise.io.qgis.project import add_to_project, write_project
from standwise.io.qgis.styles import write_style

TEXTS = ["it's", "' OR '1'='1", "back\\", "a\\nb", '"x"', "<&>", "1", "01", "two\nlines", "@a", "%"]
NUMBER, TEXT = 'G" > 0 OR "G', "id || 'x' \\"
DOT = marker("#000000", "#ffffff", size_mm=2)
LOW = ColourClass(-math.inf, 2, "#000000", "low")
RULES = [
    SymbolRule("low", DOT, column_in_class(NUMBER, LOW)),
    *(SymbolRule(text, DOT, column_is(TEXT, text)) for text in TEXTS),
]
VIEW = {"crs": None, "bounds": (-5, -5, 20, 20)}


def points_layer(folder, table):
    """Write a table of points that have no CRS, and return its layer."""
    folder.mkdir(exist_ok=True)
    columns = {TEXT: TEXTS, NUMBER: range(len(TEXTS))}
    points = gpd.GeoDataFrame(columns, geometry=[Point(n, n) for n in range(len(TEXTS))])
    with pytest.warns(UserWarning, match="crs"):
        write_layer(folder / "points.gpkg", points, table)
    return VectorLayer(table, "points.gpkg", table, RULES, id_column=TEXT, is_labelled=True)


def project_xml(path):
    with zipfile.ZipFile(path) as archive:
        (entry,) = archive.infolist()
        assert entry.date_time == (1980, 1, 1, 0, 0, 0)
        return fromstring(archive.read(entry))


@pytest.fixture
def extended(tmp_path):
    """A project in ``trees`` that was made from one in ``results``."""
    first, second = tmp_path / "results/a.qgz", tmp_path / "trees/b.qgz"
    write_project(first, [points_layer(first.parent, "plots")], title="A", **VIEW)
    add_to_project(first, second, points_layer(second.parent, "tops"), source_folder="../results")
    return second


def test_a_title_is_neither_markup_nor_an_expression(tmp_path):
    write_project(tmp_path / "a.qgz", [], title="</title>\x0b[% 1 %]", **VIEW)
    title = project_xml(tmp_path / "a.qgz").findtext("title")
    assert title == "</title>\ufffd[\u2060% 1 %]"


def test_an_added_layer_comes_first_and_the_others_still_find_their_files(extended):
    root = project_xml(extended)
    sources = {
        layer.findtext("id"): layer.findtext("datasource") for layer in root.iter("maplayer")
    }
    assert [sources[entry.get("id")] for entry in root.iter("layer-tree-layer")] == [
        "./points.gpkg|layername=tops",
        "../results/points.gpkg|layername=plots",
    ]


def test_each_table_of_a_geopackage_keeps_its_own_style(tmp_path):
    for layer in [points_layer(tmp_path, "tops"), points_layer(tmp_path, "plots")]:
        write_style(tmp_path, layer)
    with closing(sqlite3.connect(tmp_path / "points.gpkg")) as database:
        query = "SELECT f_table_name, f_geometry_column, useAsDefault FROM layer_styles"
        assert database.execute(query).fetchall() == [("tops", "geom", 1), ("plots", "geom", 1)]


@needs_qgis
def test_qgis_reads_any_name_or_value_as_text(extended, tmp_path):
    seen = open_in_qgis(tmp_path / "seen", extended)
    assert (seen["shown"], seen["crs"]) == (["tops", "plots"], "")
    expected = {text: sorted([text, *["low"] * (n <= 2)]) for n, text in enumerate(TEXTS)}
    assert [layer["drawn_as"] for layer in seen["layers"]] == [expected, expected]
    assert set(seen["labels"]) == set(TEXTS)
