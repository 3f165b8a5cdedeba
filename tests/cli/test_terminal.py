import io
import itertools
import re
import sys

import pytest

from standwise import progress
from standwise.cli import main
from standwise.execution import run_all


def test_output_in_a_code_page_that_lacks_a_sign(monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), encoding="cp1250", write_through=True)
    monkeypatch.setattr(sys, "stdout", stream)
    monkeypatch.setattr(
        "standwise.cli.app.app", lambda arguments: print("Łódź: 3 m²/ha, 森", end="")
    )
    main([])
    assert stream.buffer.getvalue().decode("cp1250") == "Łódź: 3 m2/ha, \\u68ee"


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_shows_the_time_left(monkeypatch, capsys, is_terminal):
    monkeypatch.setattr(progress, "monotonic", itertools.count(0, 100).__next__)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with progress.show_progress():
        assert list(progress.track(range(4), "Mapping")) == [0, 1, 2, 3]
    shown = re.sub(r"\x1b\[\d+m", "", capsys.readouterr().err)
    assert ("0:00:00 left" if is_terminal else "25%, 0:05:00 left") in shown


@pytest.mark.parametrize("is_terminal", [False, True])
def test_no_time_left_is_guessed_from_unlike_jobs(monkeypatch, capsys, is_terminal):
    monkeypatch.setattr(progress, "monotonic", itertools.count(0, 100).__next__)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with progress.show_progress():
        assert list(run_all(abs, [(-1,), (-2,)], None, "Writing", alike=False)) == [1, 2]
    shown = capsys.readouterr().err
    assert "Writing" in shown
    assert "left" not in shown
