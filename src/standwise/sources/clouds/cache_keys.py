"""The names of the lidar's checkpoints, which change whenever their content could.

A *checkpoint* is a file in the cache that holds finished work, so that a later run can reuse it.
"""

import hashlib
from functools import cache
from pathlib import Path

import standwise
from standwise.io.checkpoints import digest
from standwise.io.las.catalog import LidarFile

MEASURING_CODE = (
    "cloud.py",
    "io/las/*.py",
    "io/within.py",
    "lidar/**/*.py",
    "sources/clouds/*.py",
    "sources/canopy/*.py",
    "sources/change/*.py",
    "sources/found_trees.py",
)
"""The files of the package whose code can change a checkpoint, as glob patterns."""


@cache
def code_version() -> str:
    """Return the release and a digest of the code that measures, which any edit changes."""
    folder = Path(standwise.__file__).parent
    hasher = hashlib.sha256()
    for path in sorted(path for pattern in MEASURING_CODE for path in folder.glob(pattern)):
        hasher.update(path.read_bytes().replace(b"\r", b""))  # the same on Windows as elsewhere
    return f"{standwise.__version__}+{hasher.hexdigest()[:8]}"


def checkpoint_name(*inputs: object) -> str:
    """Return a file name from all that decides a checkpoint. Each input needs a stable ``repr``."""
    return digest(repr((code_version(), inputs)).encode())


def file_identity(file: LidarFile) -> tuple[object, ...]:
    """Return all that decides the returns that are read from a file."""
    target = file.reprojection.target if file.reprojection else None
    reading = file.unit_m, file.z_unit_m, file.roles, file.overlaps, target
    return file.fingerprint, file.part_digest, *reading
