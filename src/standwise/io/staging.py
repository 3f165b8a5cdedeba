"""Stage a command's results, so that they replace earlier ones all together or not at all.

A command writes into a hidden staging folder, and its files are moved into the output folder only
when it has succeeded. The manifests of ``manifests.py`` tell earlier results from the user's own
files, which are never replaced.
"""

import json
import os
import shutil
import signal
import sqlite3
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from standwise.errors import InputError, StandwiseError
from standwise.execution import ignoring_signals
from standwise.io.manifests import (
    WORK_FOLDER,
    checksum,
    is_unchanged,
    manifest_of,
    read_manifests,
    recorded_inputs,
)
from standwise.io.remote.address import Location, resolved
from standwise.notes import listing
from standwise.progress import tell_notes

INVENTORY_COMMANDS = ("run", "validate", "metrics", "plot-metrics", "layers", "plot-layers")
"""These make some of the same files, and may replace each other's. ``apply`` counts as ``run``."""


def cache_folder(output: Path) -> Path:
    """Return where finished lidar blocks wait for the next run into the same output folder."""
    return output / WORK_FOLDER / "cache"


@contextmanager
def staged(
    output: Path, command: str, inputs: Iterable[Path] = (), replaces: Iterable[str] = ()
) -> Iterator[Path]:
    """Yield an empty folder, whose files move into ``output`` if the block succeeds.

    Files that the same command wrote last time and did not write again are removed, so that no
    stale map lies beside new tables. Other files in ``output`` are left alone.

    ``replaces`` has the names, or glob patterns, of the files that the command is going to write.
    The work does not start if one of these or an earlier result is the user's own, has been edited
    or is open, or if another command is writing to ``output``. All files are checked again at the
    end. The command's ``inputs`` are never replaced or removed.
    """
    inputs, replaces = list(inputs), list(replaces)
    try:
        with _locked(output) as work:
            for abandoned in work.glob("staging-*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            matches = [path for pattern in replaces for path in output.glob(pattern)]
            names = [*replaces, *(path.relative_to(output).as_posix() for path in matches)]
            for name in _files_to_replace(output, command, names, inputs):
                # Moving a file onto itself changes nothing, but tests whether it can be replaced:
                # Windows refuses the move while Excel or a GIS has the file open.
                _move_unless_open(output / name, output / name)
            # Not a TemporaryDirectory: on Windows the results would inherit its owner-only access.
            scratch = work / f"staging-{uuid.uuid4().hex[:8]}"
            try:
                (scratch / "new").mkdir(parents=True)
                yield scratch / "new"
                _publish(scratch / "new", scratch / "old", output, command, inputs)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        raise StandwiseError(
            f"Could not write the results to {output}: {error.strerror or error}{place}. Check the "
            "free space and your right to write there. Earlier results are as they were."
        ) from error


def is_as_written_by(command: str, output: Path, file: Path) -> bool:
    """Return whether the last ``command`` into ``output`` wrote a file of this name and content.

    The answer holds even if another command has replaced that file since. Without a manifest, the
    file that is there now stands for it.
    """
    manifests, existing = read_manifests(output, command), output / file.name
    if any(manifest.get(file.name) for manifest in manifests):
        return is_unchanged(file.parent, file.name, manifests)
    return existing.is_file() and checksum(existing) == checksum(file)


def protect_inputs(output: Path, names: Iterable[str], inputs: Iterable[Path]) -> None:
    """Refuse results whose names in ``output`` are those of inputs."""
    if clashes := _inputs_among(output, names, inputs):
        raise InputError(
            f"{output / clashes[0]} is an input, and a result of the same name would replace it. "
            "Choose another output folder, or move or rename that file."
        )


def protect_run(output: Path, inputs: Iterable[Location]) -> None:
    """Refuse to apply a model in the folder of a run, unless that only repeats the run.

    It does so if all the ``inputs``, the model among them, are the run's own inputs or results.
    """
    results = {name for manifest in read_manifests(output, "run") for name in manifest}
    if "model.json" not in results or not (output / "model.json").is_file():
        return
    own_files = [*(output / name for name in results), *recorded_inputs(output)]
    if not set(map(resolved, inputs)) <= set(map(resolved, own_files)):
        raise InputError(
            f"{output} holds the results of a run with another model, lidar or stands, which would "
            "be replaced. Choose another output folder. Nothing there was altered."
        )


@contextmanager
def _locked(output: Path) -> Iterator[Path]:
    """Yield the hidden work folder, which no other command can have meanwhile.

    The operating system frees the lock of a process that dies. A command that fails before it has
    saved anything leaves no folder behind.
    """
    work, is_new = output / WORK_FOLDER, not output.exists()
    work.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(work / "lock").acquire(timeout=0)
    except Timeout as error:
        raise StandwiseError(
            f"Another Standwise command is writing to {output}. Wait until it has finished, or "
            "choose another output folder."
        ) from error
    try:
        with lock:
            try:
                yield work
            finally:
                with suppress(OSError):  # on Windows, releasing the lock removes its file
                    (work / "lock").unlink()
    finally:
        with suppress(OSError):
            work.rmdir()
            if is_new:
                output.rmdir()


def _inputs_among(output: Path, names: Iterable[str], inputs: Iterable[Path]) -> list[str]:
    """Return those of the names in ``output`` that are the same file as one of the inputs."""
    present = [path for path in inputs if path.is_file()]
    return [
        name
        for name in names
        if (output / name).is_file() and any(map((output / name).samefile, present))
    ]


def _files_to_replace(
    output: Path, command: str, names: list[str], inputs: list[Path]
) -> list[str]:
    """Return the files that make way for results of these names, or refuse if any must stay.

    The files in question are the command's earlier results, and any that have one of the ``names``:

    - An unchanged result of this command is returned.
    - An unchanged result of another of the ``INVENTORY_COMMANDS`` is returned only if it has one of
      the ``names``.
    - Any other file is the user's, and is refused.
    """
    protect_inputs(output, names, inputs)
    own_manifests = read_manifests(output, command)
    earlier = _earlier_results(
        output, {name for manifest in own_manifests for name in manifest}, inputs
    )
    other_manifests = [
        manifest
        for other in INVENTORY_COMMANDS
        if command in INVENTORY_COMMANDS and other != command
        for manifest in read_manifests(output, other)
    ]
    in_the_way = {name for name in names if os.path.lexists(output / name)}
    for name in {*earlier, *names}:
        _refuse_open_database(output / name)
    replaced, users_files = [], []
    for name in sorted(earlier | in_the_way):
        try:
            if is_unchanged(output, name, own_manifests):
                replaced.append(name)
            elif not is_unchanged(output, name, other_manifests):
                users_files.append(name)
            elif name in in_the_way:  # another command's unchanged result
                replaced.append(name)
        except PermissionError as error:
            raise _in_use_error(output / name) from error
    if users_files:
        raise InputError(
            f"In {output}, each of these files has been changed or is not known to be from this "
            f"command, and would be replaced or removed: {listing(users_files, 20)}. Standwise "
            "never overwrites your files. Move, rename or delete them, or choose another output "
            "folder. Nothing there was altered."
        )
    return replaced


def _earlier_results(output: Path, listed: set[str], inputs: list[Path]) -> set[str]:
    """Return the names ``listed`` in a command's manifests that are still files, and not inputs.

    A name that leads out of the output folder is left out, so that its file is never touched.
    """
    present = {
        name
        for name in listed
        if (output / name).is_file() and (output / name).resolve().is_relative_to(output.resolve())
    }
    return present - set(_inputs_among(output, present, inputs))


def _refuse_open_database(path: Path) -> None:
    """Refuse a GeoPackage or other SQLite file that is open, or has edits in a side file.

    QGIS keeps saved edits in a write-ahead log until it closes the file. Outside Windows, that log
    is also the only sign that the file is open.
    """
    log, journal = (path.with_name(path.name + suffix) for suffix in ("-wal", "-journal"))
    for side_file in (log, journal):
        if side_file.is_file() and side_file.stat().st_size:
            raise StandwiseError(
                f"{path} is open in another program, or was not closed properly, and may have "
                f"edits in {side_file.name}. Close it, or move both files, and run again. Earlier "
                "results are as they were."
            )
    if log.is_file() and path.is_file():
        # The last connection to close removes the log, so only one that is in use outlasts this.
        with suppress(sqlite3.Error), closing(sqlite3.connect(path, timeout=0)) as database:
            database.execute("PRAGMA schema_version")
            if database.execute("PRAGMA journal_mode").fetchone() != ("wal",):
                return
        if log.is_file():
            raise _in_use_error(path)


def _publish(new: Path, old: Path, output: Path, command: str, inputs: list[Path]) -> None:
    """Move the staged files from ``new`` into ``output``, and record their manifest.

    The results that they replace are first moved to ``old``. If any move fails, all are undone.
    """
    written = manifest_of(new)
    replaced = _files_to_replace(output, command, list(written), inputs)
    # An earlier result that stays because it is an input, such as a model, is still the command's.
    staying = {
        name: checksum(output / name)
        for manifest in read_manifests(output, command)
        for name in _inputs_among(output, manifest, inputs)
        if is_unchanged(output, name, [manifest])
    }
    manifest_path = output / WORK_FOLDER / f"{command}.json"
    # The new manifest is first saved beside the old one. If the process is killed among the moves,
    # the files of both runs are then still known to be the command's.
    pending = manifest_path.with_suffix(f".{uuid.uuid4().hex[:8]}.json")
    # The few renames that finish a run are not to be stopped halfway.
    with ignoring_signals(signal.SIGINT, signal.SIGTERM), ExitStack() as undo:
        undo.callback(pending.unlink, missing_ok=True)
        pending.write_text(json.dumps(staying | written))
        for name in replaced:
            if (output / name).is_file():  # on Windows, two spellings may name one file
                _move_unless_open(output / name, old / name)
                undo.callback(_move, old / name, output / name)
        for name in written:
            _move(new / name, output / name)
            undo.callback(_move, output / name, new / name)
        pending.replace(manifest_path)
        undo.pop_all()
    for outdated in set(manifest_path.parent.glob(f"{command}*.json")) - {manifest_path}:
        with suppress(OSError):
            outdated.unlink()
    if overviews := [f"{name}.ovr" for name in replaced if (output / f"{name}.ovr").is_file()]:
        tell_notes([f"These overviews show the earlier maps; delete them: {listing(overviews)}."])


def _move_unless_open(result: Path, target: Path) -> None:
    """Move an earlier result, or tell the user that another program has it open."""
    try:
        _move(result, target)
    except PermissionError as error:
        raise _in_use_error(result) from error


def _in_use_error(result: Path) -> StandwiseError:
    """Return the error for a result that cannot be replaced because it is open."""
    return StandwiseError(
        f"{result} is open in another program, such as Excel or a GIS, or you have no right to "
        "replace it. Close it, and run again. Earlier results are as they were."
    )


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
