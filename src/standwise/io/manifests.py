"""Manifests: the names and checksums of the files that each command wrote to an output folder.

A file is known by its content, not by its place or date, so the folder may be copied or moved.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from standwise.io.remote.address import Location, as_location

WORK_FOLDER = ".standwise"
RUN_RECORD = "run.json"

Manifest = dict[str, str | None]
"""Checksums by the files' paths within the output folder."""

_SQLITE_START = b"SQLite format 3\0"
_SQLITE_BOOKKEEPING = (slice(18, 20), slice(24, 28), slice(92, 100))
"""The header's journal mode, change counters and library version, which change when a GIS only
opens a GeoPackage. See section 1.3 of SQLite's "Database File Format"."""

_LARGE_FILE_BYTES = 2**24
_large_file_checksums: dict[tuple[int, ...], str] = {}
"""Checksums are remembered, so that a command reads a large file once unless it changes."""

_COARSEST_FILE_TIME_NS = 2 * 10**9
"""FAT file systems, as on memory sticks, keep a file's date only to two seconds."""
_SQLITE_HEADER_BYTES = 100


def checksum(path: Path) -> str:
    """Return the SHA-256 of a file. For a SQLite database, it leaves out the header's counters."""
    status = path.stat()
    state = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    if state in _large_file_checksums:
        return _large_file_checksums[state]
    with path.open("rb") as stream:
        header = bytearray(stream.read(_SQLITE_HEADER_BYTES))
        if header.startswith(_SQLITE_START):
            for part in _SQLITE_BOOKKEEPING:
                header[part] = bytes(len(header[part]))
        digest = hashlib.file_digest(stream, lambda: hashlib.sha256(header)).hexdigest()
    if status.st_size > _LARGE_FILE_BYTES:
        _large_file_checksums[state] = digest
    return digest


def manifest_of(folder: Path) -> Manifest:
    """Return the manifest of every file in a folder and its sub-folders."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): checksum(path) for path in files}


def read_manifests(output: Path, command: str) -> list[Manifest]:
    """Return what is known of the files that a command last wrote. ``*`` stands for any command.

    There is a second manifest if the command was killed while it moved its results into place.
    ``run`` and ``apply`` also keep their manifest in ``run.json``, in case the hidden folder
    ``.standwise`` is lost.
    """
    paths = sorted((output / WORK_FOLDER).glob(f"{command.removesuffix('*')}*.json"))
    manifests = [_as_manifest(_read_json(path)) for path in paths]
    return [*manifests, _manifest_in_record(output)] if command in ("run", "*") else manifests


def recorded_inputs(output: Path) -> list[Location]:
    """Return the inputs that ``run.json`` lists, or none if it is absent or damaged."""
    record = _read_json(output / RUN_RECORD)
    return list(map(as_location, record.get("inputs", ()))) if isinstance(record, dict) else []


def recorded_settings(output: Path) -> dict[str, Any]:
    """Return the settings that ``run.json`` lists, or none if it is absent or damaged."""
    record = _read_json(output / RUN_RECORD)
    return record.get("settings", {}) if isinstance(record, dict) else {}


def is_unchanged(output: Path, name: str, manifests: Iterable[Manifest]) -> bool:
    """Return whether one of the manifests proves that the file is as a command wrote it."""
    path = output / name
    # Windows keeps a file's old spelling when a program saves it in another case.
    recorded = {
        value
        for manifest in manifests
        for key, value in manifest.items()
        if value and key.casefold() == name.casefold()
    }
    if not recorded or path.is_symlink() or not path.is_file():
        return False
    return checksum(path) in recorded or any(
        _matches_version_0_2(path, value) for value in recorded
    )


def with_manifest(record: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Return a run's record with the checksums of the files in a folder, and with its own."""
    extended = {**record, "outputs": manifest_of(folder)}
    return extended | {"checksum": _checksum_of_record(extended)}


def _manifest_in_record(output: Path) -> Manifest:
    """Return the manifest in ``run.json``, or an empty one if that is absent or was edited."""
    record = _read_json(output / RUN_RECORD)
    if not isinstance(record, dict) or record.pop("checksum", "") != _checksum_of_record(record):
        return {}
    return _as_manifest(record["outputs"]) | {RUN_RECORD: checksum(output / RUN_RECORD)}


def _checksum_of_record(record: Mapping[str, Any]) -> str:
    """Return the SHA-256 of a record's JSON text."""
    return hashlib.sha256(json.dumps(record, default=str).encode()).hexdigest()


def _read_json(path: Path) -> Any:
    """Return a file's content, or None if it is absent or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None


def _as_manifest(content: Any) -> Manifest:
    """Return the manifest in a JSON file's content, or an empty one if it holds none."""
    if isinstance(content, list):  # version 0.1.0 listed only names, which prove nothing
        return dict.fromkeys(map(str, content))
    return content if isinstance(content, dict) else {}


def _matches_version_0_2(path: Path, recorded: str) -> bool:
    """Return whether a file matches what version 0.2.0 recorded of it.

    That was the plain SHA-256 of a small file, and the size and date of a large one.
    """
    status = path.stat()
    if dated := re.fullmatch(r"(\d+) bytes at (\d+)", recorded):
        size, modified_ns = map(int, dated.groups())
        # Another file system may round the date down. An edit can only make it later.
        rounding = modified_ns - status.st_mtime_ns
        return status.st_size == size and 0 <= rounding < _COARSEST_FILE_TIME_NS
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest() == recorded
