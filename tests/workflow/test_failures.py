"""A command that fails says why, and leaves earlier results as they were."""

import errno
import shutil
import signal
import time
from pathlib import Path
from unittest.mock import Mock

import laspy
import pytest
from projects import forest_project, no_report, read_table, snapshot

import standwise
from standwise.cli import main
from standwise.io.las import points as las_points
from standwise.io.staging import staged
from standwise.sources.clouds import tasks
from standwise.workflow.model_file import FORMAT_VERSION
from standwise.workflow.publish import deliverables

QUICK = {"method": "knn", "attributes": ["basal_area"]}


@pytest.fixture(scope="module")
def finished(forest, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    with no_report():
        return standwise.run(forest_project(forest, folder, model=QUICK)).folder


@pytest.fixture
def fails(forest, finished, tmp_path, capsys):
    """Run the command over earlier results, and give its exit status and last paragraph."""
    output = shutil.copytree(finished, tmp_path / "results")

    def attempt(**changes):
        project = forest_project(forest, tmp_path, **({"model": QUICK} | changes))
        with pytest.raises(SystemExit) as stop:
            main(["run", str(project)])
        assert snapshot(output) == snapshot(finished)
        assert not list(output.glob(".standwise/staging*"))
        return stop.value.code, capsys.readouterr().err.splitlines()[-1]

    return attempt


def test_a_missing_file(fails):
    status, message = fails(trees={"file": "nowhere.csv"})
    assert status == 1
    assert "nowhere.csv" in message


def test_a_missing_column(fails, tmp_path):
    (tmp_path / "trees.csv").write_text("plot_id,species\n1,PIAB\n")
    status, message = fails(trees={"file": "trees.csv"})
    assert status == 1
    assert "trees.csv" in message
    assert "dbh_cm" in message


@pytest.mark.parametrize("suffix", ["las", "laz"])
def test_a_cut_lidar_file(fails, forest, tmp_path, suffix):
    first, *others = sorted(forest.project.parent.glob("tiles/*.laz"))
    cut = tmp_path / f"cut.{suffix}"
    laspy.read(first).write(cut)
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size * 2 // 3])
    status, message = fails(lidar={"files": [cut, *others]})
    assert status == 1
    assert cut.name in message


def test_an_unknown_setting_suggests_the_nearest(fails):
    assert "Did you mean 'predictors'?" in fails(model={"predictor": ["p90"]})[1]


def test_a_full_disk(fails, monkeypatch):
    def fill(path, content):
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    monkeypatch.setattr(deliverables, "write_report", fill)
    status, message = fails(units="us")
    assert status == 1
    assert "No space left on device" in message


def test_a_disk_that_fills_while_decoding_does_not_blame_the_lidar(fails, monkeypatch):
    monkeypatch.setattr(tasks, "decode_piece", Mock(side_effect=OSError(errno.ENOSPC, "full")))
    assert "The disk of the output folder filled up" in fails(lidar={"cell": 25})[1]


def test_ctrl_c_even_while_garbage_is_collected(fails, monkeypatch, request):
    # A shell's background jobs start with Ctrl-C ignored.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))

    class Garbage:
        def __del__(self):
            raise KeyboardInterrupt

    def interrupt(path, content):
        Garbage()
        for _ in range(500):
            time.sleep(0.01)

    monkeypatch.setattr(deliverables, "write_report", interrupt)
    assert fails(units="us")[0] == 130


def test_a_file_that_cannot_be_replaced_undoes_the_others(fails, monkeypatch):
    replace = Path.replace

    def locked(source, target):
        if source.parts[-2:] == ("new", "stands.csv"):
            raise PermissionError(errno.EACCES, "Permission denied", str(target))
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", locked)
    with no_report():
        assert "stands.csv" in fails(units="us")[1]


def test_an_output_folder_that_cannot_be_made(fails, tmp_path):
    (tmp_path / "taken").write_text("")
    assert "Could not write the results" in fails(output="taken/results")[1]


def test_stands_that_the_results_would_replace(fails):
    status, message = fails(stands={"file": "results/stands.gpkg", "group": "stand_id"})
    assert status == 1
    assert "stands.gpkg is an input" in message


def test_an_input_is_neither_replaced_nor_removed_as_stale(tmp_path):
    def write(name, text, inputs=()):
        with staged(tmp_path, "run", inputs) as folder:
            (folder / name).write_text(text)

    write("metrics.tif", "first")
    inputs = [tmp_path / "metrics.tif"]
    with pytest.raises(standwise.InputError, match="is an input"):
        write("metrics.tif", "second", inputs)
    write("totals.csv", "third", inputs)
    assert snapshot(tmp_path) == {"metrics.tif": b"first", "totals.csv": b"third"}


def test_a_group_that_leaves_nothing_to_learn_from(fails, forest, tmp_path):
    plots = read_table(forest.project.parent, "plots")
    plots.assign(crew=plots.index == 0).to_csv(tmp_path / "plots.csv", index=False)
    assert "31 of the 32 plots" in fails(plots={"file": "plots.csv", "group": "crew"})[1]


def test_validating_another_model_beside_a_run_says_so(forest, finished, tmp_path):
    (shutil.copytree(finished, tmp_path / "results") / "report.html").touch()
    for k, is_other in ((3, False), (2, True)):
        results = standwise.validate(forest_project(forest, tmp_path, model=QUICK | {"k": k}))
        assert any("earlier model" in note for note in results.notes) == is_other


def test_each_file_is_decoded_once_and_never_for_another_model(forest, tmp_path, monkeypatch):
    decoded, read_piece = [], las_points.read_piece

    def record(file, *others):
        decoded.append(file.path.name)
        return read_piece(file, *others)

    monkeypatch.setattr(las_points, "read_piece", record)
    for k in (3, 2):
        project = forest_project(forest, tmp_path, model=QUICK | {"k": k})
        with no_report():
            standwise.run(project, standwise.Compute(workers=1))
    assert sorted(decoded) == sorted(path.name for path in forest.project.parent.glob("tiles/*"))


def test_a_new_run_removes_its_stale_maps_and_keeps_the_users_files(forest, finished, tmp_path):
    output = shutil.copytree(finished, tmp_path / "results")
    (output / "maps/mine.qml").write_text("a style")
    with no_report():
        standwise.run(forest_project(forest, tmp_path, model=QUICK | {"attributes": ["stems"]}))
    maps = {path.name for path in (output / "maps").iterdir() if "share_" not in path.name}
    own = {
        f"{name}.{kind}"
        for name in ("stems", "stems_se", "applicability")
        for kind in ("tif", "qml")
    }
    assert maps == own | {"mine.qml"}


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[: len(text) // 2], "not a whole Standwise model"),
        (lambda text: "[1, 2]", "not a whole Standwise model"),
        (
            lambda text: text.replace(
                f'"format_version": {FORMAT_VERSION}', '"format_version": 99'
            ),
            "Upgrade",
        ),
    ],
)
def test_a_model_that_cannot_be_opened(forest, finished, tmp_path, damage, words):
    (tmp_path / "model.json").write_text(damage((finished / "model.json").read_text()))
    with pytest.raises(standwise.InputError, match=words):
        standwise.apply(tmp_path / "model.json", forest.project.parent / "tiles", tmp_path / "out")
