"""Find the ``standwise`` command, run it clear of QGIS's libraries, and read what it prints."""

from __future__ import annotations

import codecs
import json
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Callable, Iterator, Mapping, Sequence

INSTALLATION_FILE = "installation.json"
"""This file in the zip has the command of the installation that wrote the zip."""
POLL_SECONDS = 0.2
STOP_SECONDS = 10
"""A cancelled command has this long to tidy up, and is then killed."""
MAX_UNEXPLAINED_LINES = 15
"""A failure without a message of Standwise's own is shown by this many of its last lines."""

_CURE = "Choose it in Settings > Options > Processing > Providers > Standwise."
_QGIS_VARIABLES = re.compile(
    r"PYTHON.*|__PYVENV_LAUNCHER__|PROJ_(LIB|DATA)|GDAL_(DATA|DRIVER_PATH|PYTHON_DRIVER_PATH)"
    r"|GEOTIFF_CSV|QT_PLUGIN_PATH|OGR_SQLITE_JOURNAL"
)
"""These would have the command load QGIS's Python, drivers or tables in place of its own."""
_PROGRESS = re.compile(r".+: (\d+)%, .+ left")
_REPORT, _TABLES = "The report is ", "The tables are in "


class CommandFailure(Exception):
    """The command was not found, did not start, or ended with an error."""


def find_command(setting: str) -> list[str]:
    """Return the program that the user has set, or the one on the PATH, or that of the zip."""
    name = "standwise.exe" if os.name == "nt" else "standwise"
    # Windows's "Copy as path" puts quotes around a path.
    setting = setting.strip().strip('"')
    if setting:
        program = Path(setting).expanduser()
        # Windows hands a batch file's arguments to its shell, which would act on > and & in them.
        if not program.is_file() or program.suffix.lower() in (".bat", ".cmd"):
            raise CommandFailure(f"The setting {program} is not the program {name}. {_CURE}")
        return [str(program)]
    on_path = shutil.which(name)
    if on_path:
        return [on_path]
    with suppress(FileNotFoundError):
        recorded = json.loads(Path(__file__).with_name(INSTALLATION_FILE).read_bytes())
        if Path(recorded[0]).is_file():
            return recorded
    raise CommandFailure(f"The program {name} was not found. Install Standwise. {_CURE}")


def command_environment(inherited: Mapping[str, str]) -> dict[str, str]:
    """Return QGIS's environment without what points to QGIS's own Python, GDAL and PROJ."""
    kept = {name: value for name, value in inherited.items() if not _QGIS_VARIABLES.fullmatch(name)}
    if "OSGEO4W_ROOT" in kept:  # On Windows, libraries are also sought on the PATH.
        root, folders = Path(kept["OSGEO4W_ROOT"]), kept.get("PATH", "").split(os.pathsep)
        others = [folder for folder in folders if root not in Path(folder).parents]
        kept["PATH"] = os.pathsep.join(others)
    printing = {"PYTHONIOENCODING": "utf-8", "PYTHONUNBUFFERED": "1"}
    return {**kept, **printing, "STANDWISE_PROGRESS_SECONDS": "1"}


def run_command(
    arguments: Sequence[str], show: Callable[[str], None], is_cancelled: Callable[[], bool]
) -> list[str] | None:
    """Run a command, and ``show`` each line as it comes. Return all lines, or None if cancelled."""
    # The output goes through a file, since reading a pipe would block and so delay a cancel.
    folder = Path(tempfile.mkdtemp(prefix="standwise-"))
    try:
        process = _start(arguments, folder / "log")
        lines = []
        try:
            for line in _follow(process, folder / "log", is_cancelled):
                lines.append(line)
                show(line)
        finally:
            _stop(process)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    if is_cancelled():
        return None
    if process.returncode:
        raise CommandFailure(_failure_message(lines, process.returncode))
    return lines


def percent_done(line: str) -> int | None:
    """Return how far a step has come, or None if the line is not one of progress."""
    match = _PROGRESS.fullmatch(line)
    return int(match[1]) if match else None


def output_folder(lines: Sequence[str]) -> Path:
    """Return the folder that a run names at the end of its summary."""
    for line in reversed(lines):
        if line.startswith(_REPORT):
            return Path(line[len(_REPORT) :]).parent
        if line.startswith(_TABLES):
            return Path(line[len(_TABLES) :])
    raise CommandFailure(
        "The command did not say where its results are. Make the plugin again with "
        "`standwise qgis-plugin`, so that the two are of the same version."
    )


def _start(arguments: Sequence[str], log: Path) -> subprocess.Popen:
    """Start a command without a shell or a console window, with all its output going to a file."""
    try:
        with log.open("wb") as output:
            return subprocess.Popen(
                arguments,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=command_environment(os.environ),
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
    except OSError as error:
        raise CommandFailure(f"{arguments[0]} did not start: {error.strerror}. {_CURE}") from error


def _follow(
    process: subprocess.Popen, log: Path, is_cancelled: Callable[[], bool]
) -> Iterator[str]:
    """Yield the lines of a growing log, until the process ends or the user cancels."""
    decoder, unfinished = codecs.getincrementaldecoder("utf-8")("replace"), ""
    with log.open("rb") as output:
        while process.returncode is None and not is_cancelled():
            with suppress(subprocess.TimeoutExpired):
                process.wait(POLL_SECONDS)
            *lines, unfinished = (unfinished + decoder.decode(output.read())).split("\n")
            yield from (line.rstrip("\r") for line in lines)
    if unfinished:
        yield unfinished


def _stop(process: subprocess.Popen) -> None:
    """End a process if it is still running. Its workers end with it."""
    process.terminate()
    try:
        process.wait(STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _failure_message(lines: Sequence[str], status: int) -> str:
    """Return the command's own message, or else its status and its last lines."""
    for position, line in enumerate(lines):
        if re.match(r"Error[: ]", line):
            return "\n".join(lines[position:])
    return "\n".join([f"Standwise ended with status {status}.", *lines[-MAX_UNEXPLAINED_LINES:]])
