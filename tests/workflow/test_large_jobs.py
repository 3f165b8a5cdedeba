"""However a job is cut up, shared out, stopped or streamed, it gives the same files."""

import os
import sqlite3
import time
from contextlib import closing
from functools import partial

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from clusters import is_gone, local_cluster
from projects import forest_project, no_report, read_table, snapshot

import standwise
from standwise import Compute, execution
from standwise.errors import InputError, StandwiseError
from standwise.estimation import batches, margins, stand_lists
from standwise.execution import run_all, shared_pool
from standwise.io import workspace
from standwise.io.checkpoints import save_checkpoint
from standwise.workflow.publish import long_tables

ALONE, COLUMNS, STANDS = Compute(workers=1), 1500, 24
LONG = ("stand_tables", "stock", "tree_lists")
IDS = ["007", "=1+1", "NA", *(f"S{number}" for number in range(3, STANDS))]


@pytest.fixture(scope="module")
def project(forest, tmp_path_factory):
    """Makes projects on a strip of six blocks, whose stands are listed in no order of place."""
    folder, random = tmp_path_factory.mktemp("strip"), np.random.default_rng(0)
    stands = gpd.read_file(forest.project.parent / "stands.gpkg")
    west, _, _, north = stands.total_bounds // 20 * 20 + 20 * np.array([0, 0, 0, 1])
    corner = rasterio.Affine(20, 0, west, 0, -20, north)
    size = {"width": COLUMNS, "height": 24, "count": 2, "dtype": "float32"}
    with rasterio.open(folder / "lidar.tif", "w", crs=stands.crs, transform=corner, **size) as file:
        file.write(random.uniform([5, 0.3], [30, 1], (24, COLUMNS, 2)).transpose(2, 0, 1))
        file.descriptions = "p90", "cover"
    left = west + random.permutation(STANDS) * 1205.0
    table = {"stand_id": IDS, "owner": np.arange(STANDS) % 3}
    outlines = shapely.box(left, north - 390, left + 1205, north - 10)
    gpd.GeoDataFrame(table, geometry=outlines, crs=stands.crs).to_file(folder / "stands.gpkg")
    inputs = {"lidar": {"rasters": [folder / "lidar.tif"]}, "model": {"folds": 2}}
    return partial(forest_project, forest, stands={"file": folder / "stands.gpkg"}, **inputs)


def run(project, compute=ALONE):
    with no_report():
        return standwise.run(project, compute)


@pytest.fixture(scope="module")
def expected(project, tmp_path_factory):
    return run(project(tmp_path_factory.mktemp("alone")))


def assert_same_results(found, expected):
    assert set(found.tables) == set(expected.tables)
    for name in expected.tables:
        tables = (read_table(it.folder, name) for it in (found, expected))
        pd.testing.assert_frame_equal(*tables, rtol=2e-4, atol=1e-9)
    assert snapshot(found.folder / "maps") == snapshot(expected.folder / "maps")
    pd.testing.assert_frame_equal(fvs_trees(found), fvs_trees(expected))


def fvs_trees(results):
    with closing(sqlite3.connect(results.folder / "fvs.db")) as database:
        return pd.read_sql("SELECT * FROM FVS_TreeInit", database)


def test_streamed_tables_are_the_same_and_are_read_when_asked_for(
    project, expected, tmp_path, monkeypatch
):
    monkeypatch.setattr(batches, "CELLS_PER_BATCH", 500)
    monkeypatch.setattr(margins, "STOCK_TABLES_PER_READ", 5)
    monkeypatch.setattr(stand_lists, "ROWS_PER_READ", 300)
    for name, value in {
        "MAX_ROWS_IN_MEMORY": 10,
        "MAX_SHEETS": 1,
        "STOCK_AREAS_PER_BATCH": 7,
    }.items():
        monkeypatch.setattr(long_tables, name, value)
    found = run(project(tmp_path))
    assert_same_results(found, expected)
    assert list(found.tables["tree_lists"]["stand_id"].unique()) == IDS
    for name in LONG:
        tables = (it.tables[name].astype(object).infer_objects() for it in (found, expected))
        pd.testing.assert_frame_equal(*tables, rtol=1e-4)
    (found.folder / "stock.csv").write_text("another run's")
    assert "stock" in found.tables
    with pytest.raises(StandwiseError, match="changed or removed"):
        found.tables["stock"]


def record_checkpoints(monkeypatch, stop_at_batch=None):
    """Return the lists that will gather the files of mapped blocks, and of estimated batches."""
    saved = {"block": [], "summary": [], "batch": [], "margins": []}

    def save(path, *content):
        kind = path.name.partition("-")[0]
        if kind == "batch" and len(saved[kind]) == stop_at_batch:
            raise KeyboardInterrupt
        saved[kind].append(path)
        save_checkpoint(path, *content)

    monkeypatch.setattr(workspace, "save_checkpoint", save)
    return saved["block"], saved["batch"]


def test_a_stopped_run_resumes_and_makes_damaged_files_again(
    project, expected, tmp_path, monkeypatch
):
    monkeypatch.setattr(batches, "CELLS_PER_BATCH", 500)
    mapped, finished = record_checkpoints(monkeypatch, stop_at_batch=2)
    with pytest.raises(KeyboardInterrupt):
        run(project(tmp_path))
    assert len(mapped) == 6
    os.truncate(mapped[3], mapped[3].stat().st_size // 2)
    for path in (mapped[1], finished[0]):  # as a power cut leaves a file: whole, but with zeros
        content = path.read_bytes()
        header = 8 + int.from_bytes(content[:8], "little")
        path.write_bytes(content[:header].ljust(len(content), b"\0"))
    again, rest = record_checkpoints(monkeypatch)
    assert_same_results(run(project(tmp_path)), expected)
    assert again == [mapped[1], mapped[3]]
    assert set(rest) & set(finished) == {finished[0]}
    assert not mapped[0].parent.exists()


def test_a_block_is_not_resumed_once_its_lidar_or_the_model_has_changed(
    project, expected, tmp_path, monkeypatch
):
    def stopped(model):
        mapped, _ = record_checkpoints(monkeypatch, stop_at_batch=0)
        with pytest.raises(KeyboardInterrupt):
            standwise.apply(model, [lidar], tmp_path / "out", compute=ALONE)
        return len(mapped)

    other = run(project(tmp_path, model={"folds": 2, "method": "ridge"}))
    source = standwise.load_project(project(tmp_path)).lidar.rasters[0]
    lidar, model = tmp_path / "lidar.tif", tmp_path / "model.json"
    lidar.write_bytes(source.read_bytes())
    model.write_bytes((expected.folder / "model.json").read_bytes())
    assert stopped(model) == 6
    with rasterio.open(lidar, "r+") as file:
        file.write(np.full((1, 1), 17.0), 1, window=((5, 6), (100, 101)))
    assert stopped(model) == 1
    assert stopped(other.folder / "model.json") == 6


@pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
def test_a_cluster_gives_the_local_result_though_a_worker_is_killed_while_mapping(
    project, expected, tmp_path, monkeypatch
):
    next_result, mapped = execution.WorkerPool.next_result, []

    def kill_after_one_block(self):
        task, result = next_result(self)
        if task.label == "mapping":
            mapped.append(result)
            if len(mapped) == 1:
                workers[0].kill()
        return task, result

    monkeypatch.setattr(execution.WorkerPool, "next_result", kill_after_one_block)
    with local_cluster(tmp_path) as (address, workers):
        found = run(project(tmp_path), Compute(scheduler=address))
        assert is_gone(workers[0])
    assert len(mapped) == 6
    assert_same_results(found, expected)


def test_a_second_process_shares_the_calls_of_every_step(tmp_path):
    def meet(flag, parent, fault, number):
        """The parent's first call ends only once the other process has made one."""
        if os.getpid() != parent:
            flag.touch()
            if fault == "error":
                raise InputError("a bad block")
            if fault == "death":
                os._exit(1)
        deadline = time.monotonic() + 120
        while not flag.exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        return number, os.getpid()

    def step(name):
        job = partial(meet, tmp_path / name, os.getpid(), name)
        return list(run_all(job, [(number,) for number in range(9)], compute))

    with shared_pool(compute := Compute(workers=2), head_start="json"):
        numbers, pids = zip(*step("first"), *step("second"), strict=True)
        assert numbers == 2 * tuple(range(9))
        assert len(set(pids)) == 2
        with pytest.raises(InputError, match="a bad block"):
            step("error")
        with pytest.raises(StandwiseError, match="worker process was killed"):
            step("death")
