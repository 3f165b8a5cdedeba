import errno
import json
from pathlib import Path

import pytest

from standwise.errors import StandwiseError
from standwise.io.staging import is_as_written_by, staged


def write(output, command, **files):
    with staged(output, command) as folder:
        for name, text in files.items():
            (folder / name).write_text(text)


def hold_open(monkeypatch, path):
    """As on Windows, where an open file can be neither moved nor replaced."""
    replace = Path.replace

    def refuse(source, target):
        if path in (source, target):
            raise PermissionError(errno.EACCES, "The process cannot access the file", str(source))
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refuse)


@pytest.mark.parametrize(("command", "replaces"), [("run", []), ("validate", ["bo*"])])
def test_an_open_result_is_found_before_the_work(tmp_path, monkeypatch, command, replaces):
    write(tmp_path, "run", book="old")
    hold_open(monkeypatch, tmp_path / "book")
    write(tmp_path, "compare", other="is no concern of the open file")
    with (
        pytest.raises(StandwiseError, match=r"book is open .* Close it"),
        staged(tmp_path, command, replaces=replaces),
    ):
        pytest.fail("the work started")


def test_a_result_that_is_opened_meanwhile(tmp_path, monkeypatch):
    write(tmp_path, "run", areas="old", book="old")
    with pytest.raises(StandwiseError, match="Close it"), staged(tmp_path, "run") as folder:
        (folder / "areas").write_text("new")
        hold_open(monkeypatch, tmp_path / "book")
    assert (tmp_path / "areas").read_text() == "old"
    assert not list(tmp_path.glob(".standwise/staging*"))


def test_results_are_made_in_folders_with_the_usual_access(tmp_path):
    with staged(tmp_path / "out", "run") as folder:
        modes = {path.stat().st_mode for path in (folder, folder.parent, tmp_path / "out")}
    assert len(modes) == 1


def test_what_a_run_wrote_is_known_after_it_is_replaced(tmp_path):
    write(tmp_path, "run", scores="first")
    for text in ("second", "second", "first"):
        with staged(tmp_path, "validate") as folder:
            (folder / "scores").write_text(text)
            assert is_as_written_by("run", tmp_path, folder / "scores") == (text == "first")


def test_the_record_of_the_first_release_does_not_prove_a_file_unchanged(tmp_path):
    write(tmp_path, "run", stale="old")
    (tmp_path / ".standwise/run.json").write_text(json.dumps(["stale"]))
    with pytest.raises(StandwiseError, match="stale"):
        write(tmp_path, "run", fresh="new")
    (tmp_path / "stale").unlink()
    write(tmp_path, "run", fresh="new")
