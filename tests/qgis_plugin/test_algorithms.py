"""The plugin inside QGIS, installed from its zip."""

import json
import shlex
import sys
import zipfile
from pathlib import Path

import pytest
from projects import no_report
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
assert group.name() == {TITLE!r}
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
