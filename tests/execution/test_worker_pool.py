"""Real processes and a real Dask cluster on loopback, some of them killed on the way."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import rasterio
from clouds import CORE, by_centre, cells_of, circles, forest, measure, write_tiles
from clusters import is_gone, local_cluster, running
from pandas.testing import assert_frame_equal

from standwise import execution
from standwise.errors import InputError, StandwiseError
from standwise.execution import Compute, Task, WorkerPool
from standwise.workflow.measure import measure_lidar, measure_plots, open_lidar

pytestmark = pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")

# It stops itself part-way, so that the run cannot finish before a busy test has looked.
PAUSING_COMMAND = """
import itertools, os, signal, sys
from standwise.cli import main
from standwise.execution import WorkerPool

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
results, next_result = itertools.count(), WorkerPool.next_result

def pausing(workers):
    if next(results) == 15:
        os.kill(os.getpid(), signal.SIGSTOP)
    return next_result(workers)

WorkerPool.next_result = pausing
main(sys.argv[1:])
"""


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    """A strip of some thirty blocks."""
    points = forest(width=7000, depth=60, density=0.3)
    return write_tiles(tmp_path_factory.mktemp("strip"), points, range(450, 7000, 450), buffer=5)


@pytest.fixture(scope="module")
def expected(tiles, tmp_path_factory):
    return cells_of(tiles, tmp_path_factory.mktemp("alone"), compute=Compute(workers=1))


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_two_workers_from_a_script_with_no_main_guard(tiles, expected, tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys\n"
        "from standwise.workflow.measure import Compute, measure_lidar\n"
        "print('started')\n"
        "measure_lidar(sys.argv[1], sys.argv[2], compute=Compute(workers=2))\n"
        "assert 'numba' not in sys.modules, 'only the workers should wait for it to load'\n"
    )
    command = [sys.executable, tmp_path / "script.py", tiles, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("started\n", "")
    with rasterio.open(tmp_path / "metrics.tif") as raster:
        values = raster.read().reshape(raster.count, -1).T
    np.testing.assert_array_equal(values[~np.isnan(values[:, 0])], expected)


@pytest.mark.parametrize(
    ("victim", "status", "message"),
    [
        ("terminal", 130, "Interrupted"),
        ("worker", 1, "worker process was killed"),
        ("parent", -signal.SIGKILL, ""),
    ],
)
def test_a_stopped_run_leaves_no_process_and_is_resumed(
    tiles, expected, tmp_path, victim, status, message
):
    command = ["-c", PAUSING_COMMAND, "metrics", tiles, "--out", tmp_path, "--workers", 2]
    with running(*command, stderr=subprocess.PIPE) as run:
        wait_until(lambda: run.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE))
        family = run.children(recursive=True)
        if victim == "terminal":
            os.killpg(run.pid, signal.SIGINT)
        else:
            workers = [child for child in family if "LokyProcess" in " ".join(child.cmdline())]
            (workers[0] if victim == "worker" else run).kill()
        run.resume()
        errors = run.communicate(timeout=60)[1]
        wait_until(lambda: all(map(is_gone, family)))
    assert run.returncode == status
    assert message in errors
    assert "Traceback" not in errors
    assert not (tmp_path / "metrics.tif").exists()
    resumed = measure_lidar(tiles, tmp_path)
    assert 0 < resumed.measured_blocks < len(resumed.entries)
    assert_frame_equal(by_centre(resumed), expected)
    assert not list(tmp_path.rglob("pieces-*"))


@pytest.mark.parametrize(("budget", "asked", "workers"), [(0.5, 8, 1), (4, 8, 4), (64, 3, 3)])
def test_workers_follow_the_memory_budget(budget, asked, workers):
    assert Compute(asked, memory_gb=budget).local_workers() == workers


def test_little_free_memory_means_one_worker(monkeypatch):
    monkeypatch.setattr(execution.compute, "_free_bytes", lambda: 2e9)
    assert Compute().local_workers() == 1


@pytest.mark.parametrize("settings", [{"workers": 0}, {"memory_gb": 0.01}, {"memory_gb": np.nan}])
def test_impossible_resources_are_refused(settings):
    with pytest.raises(InputError, match="must be"):
        Compute(**settings)


@pytest.fixture(scope="module")
def cluster(expected, tmp_path_factory):
    """The scheduler's address and its two workers. `expected` has compiled the kernels for them."""
    with local_cluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started


def test_a_cluster_gives_the_same_answer_though_a_worker_is_killed(
    cluster, tiles, expected, tmp_path, monkeypatch
):
    address, workers = cluster
    results, next_result = [], execution.WorkerPool.next_result

    def kill_part_way(self):
        results.append(next_result(self))
        if len(results) == 10:
            workers[0].kill()
        return results[-1]

    monkeypatch.setattr(execution.WorkerPool, "next_result", kill_part_way)
    compute = Compute(scheduler=address)
    assert_frame_equal(cells_of(tiles, tmp_path, compute=compute), expected)
    assert len(results) > 30
    assert is_gone(workers[0])
    catalog, plots = open_lidar(tiles), circles((450, 30), (6000, 30))
    on_cluster = measure_plots(catalog, plots, CORE, compute=compute)
    assert_frame_equal(on_cluster, measure_plots(catalog, plots, CORE))


def test_a_cluster_tries_again_and_then_names_the_block(cluster, tiles, tmp_path, monkeypatch):
    def fail_first(times, log):
        with log.open("a") as stream:
            stream.write("x")
        if log.stat().st_size <= times:
            raise OSError("stale file handle")
        return os.getpid()

    compute = Compute(scheduler=cluster[0])
    with WorkerPool(compute) as workers:
        ((_, pid),) = workers.run([Task("trying", fail_first, (2, tmp_path / "log"))])
    assert pid in [worker.pid for worker in cluster[1]]
    log = tmp_path / "always"
    monkeypatch.setattr(
        "standwise.sources.clouds.tasks.measure_block", lambda *_: fail_first(99, log)
    )
    with pytest.raises(StandwiseError, match=r"block at X \d+ .* failed repeatedly.*stale file"):
        measure(tiles, tmp_path / "cache", compute=compute)


def test_a_cluster_that_has_lost_every_worker_ends_the_run(cluster, tiles, tmp_path, monkeypatch):
    address, workers = cluster
    for worker in workers:
        os.killpg(worker.pid, signal.SIGKILL)
    monkeypatch.setattr(execution.cluster, "NO_WORKERS_S", 0)
    with pytest.raises(StandwiseError, match="no workers"):
        measure(tiles, tmp_path, compute=Compute(scheduler=address))
