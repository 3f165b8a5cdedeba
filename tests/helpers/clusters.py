"""Real processes, and a real Dask cluster on loopback."""

import json
import os
import signal
import sys
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest


@contextmanager
def running(*arguments, **settings):
    """A Python process in a group of its own, all of which is ended afterwards."""
    command = [sys.executable, *map(str, arguments)]
    with psutil.Popen(command, start_new_session=True, text=True, **settings) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def local_cluster(folder):
    """The scheduler's address and its two workers."""
    distributed = pytest.importorskip("distributed")
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    local += ["--scheduler-file", folder / "scheduler.json"]
    worker = ["worker", "--nthreads", 1, "--no-nanny", "--local-directory", folder]
    with ExitStack() as stack:
        _, *workers = (
            stack.enter_context(running("-m", "dask", *role, *local, cwd=folder))
            for role in (["scheduler", "--port", 0], worker, worker)
        )
        with distributed.Client(scheduler_file=folder / "scheduler.json", timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        yield json.loads((folder / "scheduler.json").read_text())["address"], workers
