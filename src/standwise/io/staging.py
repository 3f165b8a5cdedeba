"""Results replace earlier ones all together or not at all."""

import hashlib
import json
import os
import shutil
import signal
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from standwise.errors import InputError, StandwiseError
from standwise.execution import ignoring_signals

WORK_FOLDER = ".standwise"
MAX_RECORDED_BYTES = 2**20
"""A command's record has the checksums of its files up to this size, and the dates of the rest."""


def cache_folder(output: Path) -> Path:
    """Where finished lidar blocks wait for the next run into the same output folder."""
    return output / WORK_FOLDER / "cache"


@contextmanager
def staged(
    output: Path, command: str, inputs: Iterable[Path] = (), replaces: Iterable[str] = ()
) -> Iterator[Path]:
    """Yield an empty folder, whose files move into ``output`` if the block succeeds.

    Files that the same command wrote last time and did not write again are removed, so that no
    stale map lies beside new tables. Other files in ``output`` are left alone, and the command's
    ``inputs`` are never replaced or removed. The work does not start while another program holds
    one of those earlier files, or one that matches a pattern in ``replaces``.
    """
    work, inputs = output / WORK_FOLDER, list(inputs)
    # Not a TemporaryDirectory: on Windows the results would inherit its owner-only access list.
    scratch = work / f"staging-{os.getpid()}-{uuid.uuid4().hex[:8]}"
    is_new = not output.exists()
    try:
        work.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(work)
        matches = [path for pattern in replaces for path in output.glob(pattern)]
        for path in [*(output / name for name in _earlier(output, command, inputs)), *matches]:
            # Windows refuses even this move while Excel or a GIS has the file open.
            _take(path, path)
        (scratch / "new").mkdir(parents=True)
        yield scratch / "new"
        _publish(scratch / "new", scratch / "old", output, command, inputs)
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        raise StandwiseError(
            f"Could not write the results to {output}: {error.strerror or error}{place}. Check the "
            "free space and your right to write there. Earlier results are as they were."
        ) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        with suppress(OSError):
            work.rmdir()
            if is_new:
                output.rmdir()


def is_as_written_by(command: str, output: Path, file: Path) -> bool:
    """Whether the last ``command`` into ``output`` wrote a small file of this name and content.

    The answer holds even if another command has replaced that file since. Without a record, the
    file that is there now stands for it.
    """
    there = output / file.name
    recorded = _record(output, command).get(file.name) or (there.is_file() and _checksum(there))
    return bool(recorded) and recorded == _checksum(file)


def protect_edits(command: str, output: Path, name: str) -> None:
    """Refuse to replace a file that people work in, unless it is just as the command wrote it."""
    path = output / name
    if path.is_file() and _record(output, command).get(name) != _checksum(path):
        raise InputError(
            f"{path} has been changed or is not from `standwise {command}`, and would be replaced. "
            "Choose another output folder, or move that file."
        )


def protect_inputs(output: Path, names: Iterable[str], inputs: Iterable[Path]) -> None:
    """Refuse results whose names in ``output`` are those of inputs."""
    if taken := _inputs_among(output, names, inputs):
        raise InputError(
            f"{output / taken[0]} is an input, and a result of the same name would replace it. "
            "Choose another output folder, or move or rename that file."
        )


def _inputs_among(output: Path, names: Iterable[str], inputs: Iterable[Path]) -> list[str]:
    present = [path for path in inputs if path.is_file()]
    return [
        name
        for name in names
        if (output / name).is_file() and any(map((output / name).samefile, present))
    ]


def _remove_abandoned(work: Path) -> None:
    """The half-written results of commands that were killed."""
    for folder in work.glob("staging-[0-9]*-*"):
        import psutil

        if not psutil.pid_exists(int(folder.name.split("-")[1])):
            shutil.rmtree(folder, ignore_errors=True)


def _record(output: Path, command: str) -> dict[str, str | None]:
    """The names of the files that the command last wrote, with their checksums."""
    path = output / WORK_FOLDER / f"{command}.json"
    record = json.loads(path.read_bytes()) if path.exists() else {}
    # Version 0.1.0 listed only the names.
    return record if isinstance(record, dict) else dict.fromkeys(record)


def _checksum(path: Path) -> str:
    status = path.stat()
    if status.st_size > MAX_RECORDED_BYTES:
        return f"{status.st_size} bytes at {status.st_mtime_ns}"
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _earlier(output: Path, command: str, inputs: list[Path]) -> list[str]:
    """The command's last results that are still in ``output``, and have not become inputs."""
    names = [
        name
        for name in _record(output, command)
        if (output / name).is_file() and (output / name).resolve().is_relative_to(output.resolve())
    ]
    return sorted(set(names) - set(_inputs_among(output, names, inputs)))


def _publish(new: Path, old: Path, output: Path, command: str, inputs: list[Path]) -> None:
    written = sorted(path.relative_to(new).as_posix() for path in new.rglob("*") if path.is_file())
    protect_inputs(output, written, inputs)
    record = f"{WORK_FOLDER}/{command}.json"
    (new / WORK_FOLDER).mkdir(exist_ok=True)
    (new / record).write_text(json.dumps({name: _checksum(new / name) for name in written}))
    written.append(record)
    names = sorted({*_earlier(output, command, inputs), *written})
    # The few renames that finish a run are not to be stopped halfway.
    with ignoring_signals(signal.SIGINT, signal.SIGTERM), ExitStack() as undo:
        for name in names:
            if (output / name).is_file():
                _take(output / name, old / name)
                undo.callback(_move, old / name, output / name)
        for name in written:
            _move(new / name, output / name)
            undo.callback(_move, output / name, new / name)
        undo.pop_all()


def _take(result: Path, target: Path) -> None:
    try:
        _move(result, target)
    except PermissionError as error:
        raise StandwiseError(
            f"{result} is open in another program, such as Excel or a GIS, or you have no right to "
            "replace it. Close it, and run again. Earlier results are as they were."
        ) from error


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
