"""Checkpoints: files of finished work, from which a stopped run resumes.

A checkpoint is named by a digest of everything that its content depends on, so an outdated one is
never found. It ends in a checksum of its name and content, so a damaged one is made again.
"""

import hashlib
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from standwise.errors import StandwiseError
from standwise.io.arrays import encode_arrays, load_arrays, write_atomically

if TYPE_CHECKING:
    import pandas as pd

Arrays = dict[str, NDArray]

_CHECKSUM_BYTES = 4
_READ_BYTES = 2**20


def digest(*inputs: Any) -> str:
    """Return a checkpoint's name, from data frames and from anything that makes an array."""
    hasher = hashlib.sha256()
    for item in inputs:
        # The lidar's workers do not load pandas, so a data frame is known by its columns.
        is_table = hasattr(item, "columns")
        parts = [item.columns, item.index, *(item[name] for name in item)] if is_table else [item]
        for part in parts:
            array = np.ascontiguousarray(part)
            hasher.update(f"{array.dtype}{array.shape}".encode())
            hasher.update(repr(array.tolist()).encode() if array.dtype == object else array.data)
    return hasher.hexdigest()[:32]


def save_checkpoint(path: Path, arrays: Mapping[str, NDArray], facts: Any = None) -> None:
    """Write arrays, and any ``facts`` that JSON can hold, as a checkpoint."""
    chunks = list(encode_arrays(arrays, facts))
    checksum = zlib.crc32(path.name.encode())
    for chunk in chunks:
        checksum = zlib.crc32(chunk, checksum)
    write_atomically(path, [*chunks, checksum.to_bytes(_CHECKSUM_BYTES, "little")])


def is_intact(path: Path) -> bool:
    """Return whether the checkpoint exists and is just as it was saved.

    ``load_arrays`` can then read parts of it without copying, as often as they are needed.
    """
    checksum = zlib.crc32(path.name.encode())
    try:
        content_bytes = path.stat().st_size - _CHECKSUM_BYTES
        with path.open("rb") as stream:
            for start in range(0, content_bytes, _READ_BYTES):
                chunk = stream.read(min(_READ_BYTES, content_bytes - start))
                checksum = zlib.crc32(chunk, checksum)
            return stream.read() == checksum.to_bytes(_CHECKSUM_BYTES, "little")
    except OSError:
        return False


def load_checkpoint(path: Path) -> tuple[Arrays, Any] | None:
    """Return the arrays and facts of a checkpoint, or None if it is absent or damaged.

    The arrays are copies, so that no file stays open for each checkpoint in use.
    """
    if not is_intact(path):
        return None
    arrays, facts = load_arrays(path)
    return {name: array.copy() for name, array in arrays.items()}, facts


def load_finished_block(path: Path) -> tuple[Arrays, Any]:
    """Return the arrays and facts of a block's checkpoint that this run has made or found."""
    if (checkpoint := load_checkpoint(path)) is None:
        raise StandwiseError(
            f"A finished block in {path.parent} was changed or removed during the run. "
            "Run again, and it will be made anew."
        )
    return checkpoint


def as_arrays(tables: Mapping[str, "pd.DataFrame"]) -> Arrays:
    """Return the columns of numeric tables as arrays. Each table's key must be one word.

    For example, the column ``p95`` of the table ``plots`` becomes the array ``plots p95``.
    """
    return {
        f"{key} {name}": column.to_numpy()
        for key, table in tables.items()
        for name, column in table.items()
    }


def columns_of(arrays: Arrays, key: str, rows: NDArray | slice = slice(None)) -> Arrays:
    """Return copies of the columns of one table that ``as_arrays`` was given."""
    names = (name for name in arrays if name.startswith(f"{key} "))
    return {name.removeprefix(f"{key} "): arrays[name][rows].copy() for name in names}


def table_of(arrays: Arrays, key: str, rows: NDArray | slice = slice(None)) -> "pd.DataFrame":
    """Return one table that ``as_arrays`` was given, or some of its rows."""
    import pandas as pd

    return pd.DataFrame(columns_of(arrays, key, rows))
