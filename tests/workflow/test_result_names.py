"""Each command knows its files before it starts, and knows them again afterwards."""

import json
import shutil
from fnmatch import fnmatch
from importlib import import_module

import pytest
from projects import forest_project, snapshot

import standwise
from standwise.cli import main
from standwise.io.staging import staged

ALONE = standwise.Compute(workers=1)
QUICK = {"method": "ridge", "folds": 2}

# By the module that writes the results. The project's own output folder is also OUT.
COMMANDS = {
    "run": "run PROJECT",
    "validate": "validate PROJECT",
    "compare": "compare PROJECT",
    "apply": "apply MODEL TILES --stands STANDS --out OUT",
    "estimate": "estimate RESULTS STANDS --out OUT",
    "measure": "metrics TILES --terrain --out OUT",
    "layers": "layers TILES --out OUT",
    "plan": "plan METRICS --plots 5 --out OUT",
    "delineate": "delineate METRICS --out OUT",
}


@pytest.fixture(scope="module")
def finished(forest, tmp_path_factory):
    project = forest_project(forest, tmp_path_factory.mktemp("finished"), model=QUICK)
    return standwise.run(project, ALONE).folder


@pytest.mark.parametrize("module", COMMANDS)
def test_a_command_declares_every_file_that_it_writes(
    forest, finished, tmp_path, monkeypatch, module
):
    declared = []

    def recording(output, command, inputs=(), replaces=()):
        declared.extend(replaces)
        return staged(output, command, inputs, replaces)

    monkeypatch.setattr(import_module(f"standwise.workflow.{module}"), "staged", recording)
    sections = {"model": QUICK, "lidar": {"canopy_height": True}, "compare": {"k": [2, 3]}}
    paths = {
        "PROJECT": forest_project(forest, tmp_path, **sections),
        "OUT": tmp_path / "results",
        "MODEL": finished / "model.json",
        "RESULTS": finished,
        "METRICS": finished / "metrics.tif",
        "TILES": forest.project.parent / "tiles",
        "STANDS": forest.project.parent / "stands.gpkg",
    }
    main([*(str(paths.get(word, word)) for word in COMMANDS[module].split()), "--workers", "1"])
    written = list(snapshot(tmp_path / "results"))
    assert written
    assert [name for name in written if not any(fnmatch(name, own) for own in declared)] == []


def test_a_run_knows_its_results_without_the_hidden_folder(forest, finished, tmp_path):
    ignored = shutil.ignore_patterns(".standwise")
    output = shutil.copytree(finished, tmp_path / "results", ignore=ignored)
    own = ["plot_notes.csv", "validation_2019.csv", "terrain.tif", "maps/share_Fir_clipped.tif"]
    for name in own:
        (output / name).write_text("mine")
    standwise.run(forest_project(forest, tmp_path, model=QUICK | {"attributes": ["stems"]}), ALONE)
    assert not (output / "maps/basal_area.tif").exists()
    assert all((output / name).read_text() == "mine" for name in own)


def test_an_edited_record_is_the_users_file(forest, finished, tmp_path):
    output = shutil.copytree(finished, tmp_path / "results")
    record = json.loads((output / "run.json").read_text())
    (output / "run.json").write_text(json.dumps(record | {"signed": "the analyst"}))
    with pytest.raises(standwise.InputError, match=r": run\.json\. "):
        standwise.run(forest_project(forest, tmp_path, model=QUICK), ALONE)
