"""Compiled functions work even if no folder of the install or the user can be written."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import standwise

PROGRAM = """
import numba, numpy
from standwise.lidar.grouping import group_by_key
print(group_by_key(numpy.array([1, 0], "i4"), 2)[0].tolist(), numba.config.CACHE_DIR, sep="\\n")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs read-only folders")
def test_a_read_only_install_with_no_writable_home_compiles(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(standwise.__file__).parent, tmp_path / "standwise", ignore=ignored)
    folders = [tmp_path, *(path for path in tmp_path.rglob("*") if path.is_dir())]
    environment = {"HOME": str(tmp_path), "PYTHONPATH": str(tmp_path)}
    try:
        for folder in folders:
            folder.chmod(0o555)
        if os.access(tmp_path, os.W_OK):
            pytest.skip("this user may write anywhere")
        output = subprocess.check_output(
            [sys.executable, "-c", PROGRAM], env=environment, text=True
        )
    finally:
        for folder in folders:
            folder.chmod(0o755)
    order, cache = output.splitlines()
    assert order == "[1, 0]"
    assert "standwise-kernels-" in cache
    assert not Path(cache).exists()


COMMAND = """
import numpy, standwise.cli.app
from standwise.cli import main
from standwise.lidar.grouping import group_by_key
standwise.cli.app.app = lambda arguments: print(group_by_key(numpy.array([1, 0], "i4"), 2)[0])
main([])
"""


def test_a_damaged_cache_is_repaired(tmp_path):
    def run():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        command = [sys.executable, "-c", COMMAND]
        return subprocess.run(command, env=environment, text=True, capture_output=True, check=False)

    assert run().stdout == "[1 0]\n"
    for path in tmp_path.rglob("*.nbc"):
        path.write_bytes(path.read_bytes()[:100])
    for path in tmp_path.rglob("*.nbi"):
        path.write_bytes(bytes(path.stat().st_size))
    failed = run()
    assert failed.returncode == 1
    assert failed.stderr.startswith("Error: The cache of Standwise's compiled code was damaged")
    assert run().stdout == "[1 0]\n"
