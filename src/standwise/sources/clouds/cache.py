"""Finished work, under names that change whenever the result could."""

import hashlib
import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import standwise
from standwise.io.arrays import load_arrays, save_arrays
from standwise.io.las.catalog import LidarFile

CODE = ("cloud.py", "io/las/*.py", "lidar/**/*.py", "sources/clouds/*.py")


@cache
def code_version() -> str:
    """The release, and a digest of the code that measures, which an edited copy also changes."""
    folder = Path(standwise.__file__).parent
    digest = hashlib.sha256()
    for path in sorted(path for pattern in CODE for path in folder.glob(pattern)):
        digest.update(path.read_bytes().replace(b"\r", b""))
    return f"{standwise.__version__}+{digest.hexdigest()[:8]}"


def entry_name(*causes: object) -> str:
    """A file name from everything that decides an entry. Each cause needs a stable ``repr``."""
    return hashlib.sha256(repr((code_version(), causes)).encode()).hexdigest()[:32]


def identity(file: LidarFile) -> tuple[object, ...]:
    return file.fingerprint, file.unit_m, file.z_unit_m, file.roles, file.overlaps


def store(path: Path, arrays: Mapping[str, NDArray], facts: dict[str, Any]) -> None:
    save_arrays(path, arrays, facts | {"checksum": _checksum(arrays)})


def fetch(path: Path) -> tuple[dict[str, NDArray], dict[str, Any]] | None:
    """An entry, or None if it is absent or a crash has left it damaged."""
    try:
        arrays, facts = load_arrays(path)
    except (OSError, ValueError):
        return None
    # Copies, so that no file stays open for each entry in use.
    arrays = {name: array.copy() for name, array in arrays.items()}
    return (arrays, facts) if facts.get("checksum") == _checksum(arrays) else None


def _checksum(arrays: Mapping[str, NDArray]) -> int:
    checksum = 0
    for array in arrays.values():
        checksum = zlib.crc32(np.ascontiguousarray(array).reshape(-1).data, checksum)
    return checksum


def keep_only(folder: Path, used: Collection[Path]) -> None:
    """A cache holds the last complete run and nothing else, so it cannot grow without bound."""
    for path in set(folder.iterdir()) - set(used):
        with suppress(OSError):
            path.unlink()
