"""No file that the user has made or edited is lost, and no untouched result stands in the way."""

import hashlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import geopandas as gpd
import pytest
import shapely
from projects import snapshot

from standwise.errors import InputError, StandwiseError
from standwise.io import manifests
from standwise.io.staging import staged

LAYER = gpd.GeoDataFrame({"stand_id": ["a"]}, geometry=[shapely.box(0, 0, 1, 1)], crs=25832)
NAMES = ["totals.csv", "stands.gpkg", "maps/volume.tif"]


def write(output, text="new", command="run", meanwhile=lambda: None):
    with staged(output, command, replaces=NAMES) as folder:
        (folder / "maps").mkdir()
        (folder / "maps/volume.tif").write_text(text)
        (folder / "totals.csv").write_text(text)
        LAYER.to_file(folder / "stands.gpkg")
        meanwhile()


def assert_refused_at_once(output, words, command="run"):
    before = snapshot(output)
    with pytest.raises(StandwiseError, match=words):
        write(output, command=command, meanwhile=lambda: pytest.fail("the work started"))
    assert snapshot(output) == before


def assert_rerun(output):
    write(output)
    assert (output / "totals.csv").read_text() == "new"


@pytest.fixture
def output(tmp_path):
    write(tmp_path / "results [1]", "old")
    return tmp_path / "results [1]"


def test_every_file_in_the_way_is_named(tmp_path):
    (tmp_path / "maps/volume.tif").mkdir(parents=True)
    (tmp_path / "totals.csv").write_text("mine")
    assert_refused_at_once(tmp_path, "maps/volume.tif, totals.csv")


def test_an_added_layer(output):
    LAYER.to_file(output / "stands.gpkg", layer="roads")
    assert_refused_at_once(output, "stands.gpkg")


def test_an_edit_that_keeps_the_size_and_date(output):
    before = (output / "totals.csv").stat()
    (output / "totals.csv").write_text("odd")
    os.utime(output / "totals.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_refused_at_once(output, "totals.csv")


def test_an_edited_result_is_not_removed_as_stale(output):
    (output / "totals.csv").write_text("mine")
    with pytest.raises(InputError, match=r"totals\.csv"), staged(output, "run"):
        pytest.fail("the work started")


@pytest.mark.parametrize("large_bytes", [0, 2**24])
@pytest.mark.parametrize("is_first_run", [False, True])
def test_an_edit_during_the_work(output, tmp_path, monkeypatch, is_first_run, large_bytes):
    monkeypatch.setattr(manifests, "_LARGE_FILE_BYTES", large_bytes)
    output = tmp_path / "first" if is_first_run else output
    before = snapshot(output)
    with pytest.raises(InputError, match=r"totals\.csv"):
        write(output, meanwhile=lambda: (output / "totals.csv").write_text("mine"))
    assert snapshot(output) == before | {"totals.csv": b"mine"}


def test_drawn_stands_and_a_runs_stands_do_not_replace_each_other(output, tmp_path):
    assert_refused_at_once(output, "stands.gpkg", command="delineate")
    write(tmp_path / "drawn", command="delineate")
    assert_refused_at_once(tmp_path / "drawn", "stands.gpkg")


def test_a_result_that_served_as_an_input_is_still_a_result(output):
    with staged(output, "run", [output / "totals.csv"]):
        pass
    assert snapshot(output) == {"totals.csv": b"old"}
    assert_rerun(output)


def test_a_folder_that_was_copied_without_its_dates(output, tmp_path):
    assert_rerun(shutil.copytree(output, tmp_path / "copy", copy_function=shutil.copyfile))


def test_side_files_are_neither_in_the_way_nor_removed(output):
    side_files = ["maps/volume.tif.aux.xml", "~$totals.csv", ".~lock.totals.csv#", "Thumbs.db"]
    for name in side_files:
        (output / name).write_text("a viewer's")
    assert_rerun(output)
    assert all((output / name).read_text() == "a viewer's" for name in side_files)


def opened_as_in_qgis(path):
    database = sqlite3.connect(path, isolation_level=None)
    database.execute("PRAGMA journal_mode = WAL")
    database.execute("SELECT * FROM stands").fetchall()
    return closing(database)


@pytest.mark.parametrize("left_in", ["WAL", "DELETE"])
def test_a_geopackage_that_was_only_looked_at(output, left_in):
    before = (output / "stands.gpkg").read_bytes()
    with opened_as_in_qgis(output / "stands.gpkg") as database:
        with pytest.raises(StandwiseError, match="Close it"):
            write(output)
        database.execute(f"PRAGMA journal_mode = {left_in}")
    assert (output / "stands.gpkg").read_bytes() != before
    assert_rerun(output)


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_geopackage_whose_viewer_crashed(output, tmp_path, is_edited):
    with opened_as_in_qgis(output / "stands.gpkg") as database:
        if is_edited:
            database.execute("CREATE TABLE visits (stand_id)")
        copy = shutil.copytree(output, tmp_path / "copy", ignore=shutil.ignore_patterns("*-shm"))
    assert (copy / "stands.gpkg-wal").exists()
    if is_edited:
        assert_refused_at_once(copy, "stands.gpkg-wal")
    else:
        assert_rerun(copy)


@pytest.mark.parametrize("edited", [None, "totals.csv", "maps/volume.tif"])
def test_the_results_of_version_0_2(output, edited):
    large = (output / "maps/volume.tif").stat()
    manifest = {name: hashlib.sha256((output / name).read_bytes()).hexdigest() for name in NAMES}
    manifest["maps/volume.tif"] = f"{large.st_size} bytes at {large.st_mtime_ns}"
    (output / ".standwise/run.json").write_text(json.dumps(manifest))
    if edited:
        (output / edited).write_text("odd")
        os.utime(output / edited, ns=(large.st_atime_ns, large.st_mtime_ns + 10**9))
        assert_refused_at_once(output, edited)
    else:
        assert_rerun(output)


def test_a_damaged_manifest_proves_nothing(output):
    (output / ".standwise/run.json").write_bytes(bytes(40))
    assert_refused_at_once(output, "totals.csv")


def test_a_second_command_is_refused_and_the_first_finishes(output):
    write(output, "first", meanwhile=lambda: assert_refused_at_once(output, "Another", "compare"))
    assert (output / "totals.csv").read_text() == "first"


def start(code, output):
    head = "import os, sys, pathlib\nfrom standwise.io import staging\n"
    command = [sys.executable, "-c", head + code, output]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def test_another_process_blocks_only_while_it_lives(output):
    code = "with staging.staged(pathlib.Path(sys.argv[1]), 'run'): print(flush=True); input()"
    with start(code, output) as other:
        other.stdout.readline()
        assert_refused_at_once(output, "Another Standwise command")
        other.kill()
    assert_rerun(output)
    assert not list(output.glob(".standwise/staging*"))


def test_a_command_that_died_while_moving_its_results_into_place(output):
    code = """
move = staging._move
def move_and_die(source, target):
    move(source, target)
    if source.parent.name == "new":
        os._exit(9)
staging._move = move_and_die
with staging.staged(pathlib.Path(sys.argv[1]), "run") as folder:
    (folder / "totals.csv").write_text("half")
"""
    with start(code, output) as other:
        assert other.wait() == 9
    assert (output / "totals.csv").read_text() == "half"
    assert_rerun(output)
