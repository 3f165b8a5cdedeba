"""Results replace earlier ones all together or not at all."""

import json
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from standwise.errors import InputError, StandwiseError

WORK_FOLDER = ".standwise"


def cache_folder(output: Path) -> Path:
    """Where finished lidar blocks wait for the next run into the same output folder."""
    return output / WORK_FOLDER / "cache"


@contextmanager
def staged(output: Path, command: str, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield an empty folder, whose files move into ``output`` if the block succeeds.

    Files that the same command wrote last time and did not write again are removed, so that no
    stale map lies beside new tables. Other files in ``output`` are left alone, and the command's
    ``inputs`` are never replaced or removed.
    """
    work = output / WORK_FOLDER
    is_new = not output.exists()
    try:
        work.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(work)
        with tempfile.TemporaryDirectory(prefix=f"staging-{os.getpid()}-", dir=work) as scratch:
            new = Path(scratch, "new")
            new.mkdir()
            yield new
            manifest = Path(WORK_FOLDER, f"{command}.json")
            _publish(new, Path(scratch, "old"), output, manifest, list(inputs))
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        raise StandwiseError(
            f"Could not write the results to {output}: {error.strerror or error}{place}. Check the "
            "free space and your right to write there. Earlier results are as they were."
        ) from error
    finally:
        with suppress(OSError):
            work.rmdir()
            if is_new:
                output.rmdir()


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


def _publish(new: Path, old: Path, output: Path, manifest: Path, inputs: list[Path]) -> None:
    written = sorted(path.relative_to(new).as_posix() for path in new.rglob("*") if path.is_file())
    protect_inputs(output, written, inputs)
    earlier = json.loads((output / manifest).read_text()) if (output / manifest).exists() else []
    earlier = set(earlier) - set(_inputs_among(output, earlier, inputs))
    (new / manifest).parent.mkdir(exist_ok=True)
    (new / manifest).write_text(json.dumps(written))
    written.append(manifest.as_posix())
    inside = [
        name for name in earlier if (output / name).resolve().is_relative_to(output.resolve())
    ]
    replaced = [name for name in sorted({*inside, *written}) if (output / name).is_file()]
    moves = [(output / name, old / name) for name in replaced]
    moves += [(new / name, output / name) for name in written]
    with _uninterrupted():
        _move_all(moves)
    shutil.rmtree(old, ignore_errors=True)


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    done = []
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)
            done.append((source, target))
    except OSError:
        for source, target in reversed(done):
            target.replace(source)
        raise


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ignore Ctrl-C and termination for the few renames that finish a run."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handlers = {
        kind: signal.signal(kind, signal.SIG_IGN) for kind in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for kind, handler in handlers.items():
            signal.signal(kind, handler)
