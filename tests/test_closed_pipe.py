"""The command ends quietly when the reader of its output has left, as ``head`` does."""

import os
import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform == "win32", reason="Windows reports a closed pipe otherwise")
def test_a_closed_pipe_gives_no_traceback(tmp_path):
    (tmp_path / "plots.csv").write_text("plot_id,area_m2\n1,400\n")
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-u", "-m", "standwise", "init", str(tmp_path)]
    ended = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, text=True, check=False)
    os.close(writing)
    assert (ended.returncode, ended.stderr) == (1, "")
