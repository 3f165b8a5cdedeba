"""The plugin inside QGIS, installed from its zip."""

import json
import shlex
import sys
import zipfile
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pytest
from projects import no_report, read_table
from qgis_programs import QGIS_PROCESS, QGIS_PYTHON, needs_qgis, start
from raster_forest import TITLE, write_raster_forest

import standwise
from standwise.cli import main

pytestmark = needs_qgis

PROFILE = ".local/share/QGIS/QGIS3/profiles/default"
REAL_COMMAND = f"""
sys.path.insert(0, {str(Path(standwise.__file__).parents[1])!r})
from standwise.cli import main
main(sys.argv[1:] + ["--workers", "1"] * (sys.argv[1] != "check"))
"""


@pytest.fixture
def home(tmp_path):
    """A user's home, with the plugin installed and switched on."""
    main(["qgis-plugin", "--out", str(tmp_path)])
    with zipfile.ZipFile(tmp_path / "standwise_qgis.zip") as archive:
        archive.extractall(tmp_path / PROFILE / "python/plugins")
    (tmp_path / PROFILE / "QGIS").mkdir()
    settings = "[PythonPlugins]\nprocessing=true\nstandwise_qgis=true\n"
    (tmp_path / PROFILE / "QGIS/QGIS3.ini").write_text(settings)
    return tmp_path


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    project = write_raster_forest(tmp_path_factory.mktemp("plugin"))
    with no_report():
        return standwise.run(project, standwise.Compute(workers=1)).folder


def write_program(home, code):
    """Write a program that runs some Python, and return its path."""
    program = home / "my tools/standwise"
    program.parent.mkdir(exist_ok=True)
    python = shlex.join([sys.executable, "-c", f"import sys\n{code}"])
    program.write_text(f'#!/bin/sh\nexec {python} "$@"\n', encoding="utf-8")
    program.chmod(0o755)
    return program


def qgis_process(home, name, **parameters):
    """Run an algorithm, with the real command chosen in the settings."""
    program = write_program(home, REAL_COMMAND)
    with (home / PROFILE / "QGIS/QGIS3.ini").open("a") as settings:
        settings.write(f"[Processing]\nConfiguration\\STANDWISE_COMMAND={program}\n")
    pairs = [f"{key}={value}" for key, value in parameters.items()]
    finished = start([QGIS_PROCESS, "--json", "run", f"standwise:{name}", "--", *pairs], home)
    if "--noversioncheck not known" in finished.stderr:
        pytest.skip("Debian 12's qgis_process refuses its own options; use conda-forge's qgis")
    return finished


def run_in_qgis(home, script, program_code):
    """Run a script beside the plugin, with a stand-in for the command on the PATH."""
    path = f"{write_program(home, program_code).parent}:{Path(QGIS_PYTHON).parent}:/usr/bin:/bin"
    runner = Path(__file__).parents[1] / "helpers/inside_qgis_plugin.py"
    arguments = [QGIS_PYTHON, runner, home / PROFILE / "python/plugins", script]
    finished = start(arguments, home, PATH=path)
    assert finished.returncode == 0, finished.stderr


def test_qgis_process_runs_an_inventory(home):
    project = write_raster_forest(home / "Wald & Höhe")
    finished = qgis_process(home, "run", PROJECT=project)
    assert finished.returncode == 0, finished.stderr
    outputs, folder = json.loads(finished.stdout)["results"], project.with_name("results")
    assert outputs == {"OUTPUT": str(folder), "REPORT": str(folder / "report.html")}
    assert (folder / "inventory.qgz").is_file()


def test_a_check_that_fails_says_why(home):
    project = write_raster_forest(home / "forest", stands={"file": "absent.gpkg"})
    finished = qgis_process(home, "check", PROJECT=project)
    assert finished.returncode != 0
    assert "absent.gpkg" in finished.stdout + finished.stderr


def test_results_are_loaded_and_make_way_for_the_next_run(home, results):
    script = f"""
root = project.layerTreeRoot()
assert execute("run", PROJECT="project.toml", LOAD=False) and not project.mapLayers()
assert execute("run", PROJECT="project.toml")
(group,) = root.children()
assert group.name() == {TITLE!r} + " (year unknown)"
shown = [node.layer() for node in root.findLayers() if node.isVisible()]
assert [layer.name() for layer in shown] == ["Field plots", "Stands", "Basal area (m²/ha)"]
assert shown[1].labelsEnabled() and shown[1].fields().field("area_ha").alias() == "Area (ha)"
assert shown[2].renderer().type() == "singlebandpseudocolor"
root.findGroup("Species").setItemVisibilityChecked(True)
assert [node.isVisible() for node in root.findLayers()].count(True) == 3
assert not root.findLayer(shown[2]).isVisible()

count = len(project.mapLayers())
mine = project.addMapLayer(QgsVectorLayer("Point", "mine", "memory"), False)
group.addLayer(mine)
assert execute("run", PROJECT="project.toml")
assert len(project.mapLayers()) == count + 1
assert [node.name() for node in root.children()[1].children()] == ["mine"]
assert execute("run", PROJECT="another.toml")
assert len(project.mapLayers()) == 2 * count + 1
"""
    # As the real command does, the stand-in fails if QGIS has the stands open.
    program = f"""
import psutil
is_open = any(file.path.endswith("stands.gpkg") for file in psutil.Process().parent().open_files())
assert not (is_open and sys.argv[2].endswith("project.toml"))
print("The report is", {str(results / "report.html")!r})
"""
    run_in_qgis(home, script, program)


def test_progress_is_shown_and_a_run_can_be_cancelled(home):
    script = """
feedback, seen = QgsProcessingFeedback(), []
feedback.progressChanged.connect(lambda percent: (seen.append(percent), feedback.cancel()))
assert execute("run", feedback, PROJECT="project.toml") is None
assert 40 in seen and not project.mapLayers()
"""
    run_in_qgis(home, script, "import time; print('Mapping: 40%, 0:10:00 left'); time.sleep(900)")


def stand_in_for_estimate(results):
    """Return a program that saves its arguments and its areas, and gives a run's stands."""
    return f"""
import argparse, json, pathlib, shutil
parser = argparse.ArgumentParser()
for name in ("command", "results", "areas", "--out", "--id", "--group"):
    parser.add_argument(name)
parser.add_argument("--where", action="append")
given = parser.parse_args()
out = pathlib.Path(given.out)
out.mkdir(exist_ok=True)
(out / "given.json").write_text(json.dumps(vars(given)))
shutil.copy(given.areas, out / "areas.gpkg")
shutil.copy({str(results / "stands.gpkg")!r}, out)
"""


def test_the_selected_features_of_a_scratch_layer_are_estimated(home, results):
    where = ["fid=7", '-sale name="a" & b > c']
    script = f"""
fields = "field=fid:integer&field=sale name:string&field=geom:string"
layer = project.addMapLayer(QgsVectorLayer("CurvePolygonZ?crs=EPSG:3035&" + fields, "a", "memory"))
layer.startEditing()
for name, shape in [
    ("round é", "CurvePolygonZ(CircularStringZ(0 0 1, 200 0 1, 0 0 1))"),
    ("crossed", "PolygonZ((0 0 1, 9 9 1, 9 0 1, 0 9 1, 0 0 1))"),
    ("not selected", "PolygonZ((0 0 1, 9 0 1, 9 9 1, 0 0 1))"),
]:
    feature = QgsFeature(layer.fields())
    feature.setAttributes([7, name, "kept"])
    feature.setGeometry(QgsGeometry.fromWkt(shape))
    assert layer.addFeature(feature)
areas = QgsProcessingFeatureSourceDefinition(layer.id(), True)
given = dict(RESULTS={str(results)!r}, AREAS=areas, OUTPUT={str(home / "sale")!r})
assert execute("estimate", **given) is None  # Nothing is selected yet.

layer.selectByExpression('''"sale name" <> 'not selected' ''')
assert execute("estimate", **given, ID="sale name", GROUP="fid", WHERE="\\n".join({where!r}))
(loaded,) = project.mapLayersByName("Estimated areas")
assert loaded.featureCount() == 5 and loaded.labelsEnabled()
"""
    run_in_qgis(home, script, stand_in_for_estimate(results))
    given = json.loads((home / "sale/given.json").read_text())
    expected = {"command": "estimate", "results": str(results), "out": str(home / "sale")}
    assert given.items() >= (expected | {"id": "sale name", "group": "fid", "where": where}).items()
    areas = gpd.read_file(home / "sale/areas.gpkg").set_index("sale name").sort_index()
    assert areas.crs.to_epsg() == 3035
    assert areas[["fid", "geom"]].to_dict("split") == {
        "index": ["crossed", "round é"],
        "columns": ["fid", "geom"],
        "data": [[7, "kept"], [7, "kept"]],
    }
    assert areas.area["round é"] == pytest.approx(31_416, rel=1e-3)


def test_a_filtered_file_is_estimated_into_a_temporary_folder(home, results):
    script = f"""
import json, pathlib
layer = QgsVectorLayer({str(results / "stands.gpkg")!r} + "|layername=stands")
layer.setSubsetString("owner = 'a'")
outputs = execute("estimate", RESULTS={str(results)!r}, AREAS=layer, OUTPUT="TEMPORARY_OUTPUT")
folder = pathlib.Path(outputs["OUTPUT"])
given = json.loads((folder / "given.json").read_text())
assert [given[name] for name in ("id", "group", "where")] == [None] * 3
assert QgsVectorLayer(str(folder / "areas.gpkg")).featureCount() == 2
assert len(project.mapLayers()) == 1
"""
    run_in_qgis(home, script, stand_in_for_estimate(results))


def test_the_real_command_gives_selected_and_drawn_stands_the_runs_figures(home, results):
    script = f"""
project.read({str(results / "inventory.qgz")!r})
(stands,) = project.mapLayersByName("Stands")
stands.selectByExpression("stand_id = '1+1'")
selected = QgsProcessingFeatureSourceDefinition(stands.id(), True)
given = dict(RESULTS={str(results)!r}, OUTPUT={str(home / "selected")!r}, AREAS=selected)
assert execute("estimate", **given, GROUP="owner", WHERE="owner=b")["REPORT"]

drawn = project.addMapLayer(QgsVectorLayer("Polygon?crs=EPSG:4326", "no fields", "memory"))
outline = stands.selectedFeatures()[0].geometry()
outline.transform(QgsCoordinateTransform(stands.crs(), drawn.crs(), project))
feature = QgsFeature()
feature.setGeometry(outline)
assert drawn.startEditing() and drawn.addFeature(feature)
assert execute("estimate", RESULTS=given["RESULTS"], AREAS=drawn, OUTPUT={str(home / "drawn")!r})
assert [group.name() for group in project.layerTreeRoot().findGroups()[:2]] == ["drawn", "selected"]
"""
    run_in_qgis(home, script, REAL_COMMAND)
    expected = read_table(results, "stands").set_index("stand_id").loc[["1+1"]]
    selected = read_table(home / "selected", "stands").set_index("stand_id")
    assert set(selected) == set(expected)
    figures = ["area_ha", "basal_area", "basal_area_se"]
    pd.testing.assert_frame_equal(selected[figures], expected[figures], rtol=1e-4)
    drawn = read_table(home / "drawn", "stands")
    assert drawn[figures].to_numpy() == pytest.approx(expected[figures].to_numpy(), rel=0.01)
