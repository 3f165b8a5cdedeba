"""Save named arrays in one file, which appears whole or not at all and is read without copying.

The file starts with the length of its header, in eight bytes. The header is JSON, with any *facts*
that the caller adds and the name, type and shape of each array. The arrays' bytes follow, each
padded to a multiple of ``ALIGNMENT``.
"""

import json
import math
import mmap
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import SortedCloud

ALIGNMENT = 8
LENGTH_BYTES = 8
CLOUD_INDEX = ("patch_row", "patch_column", "starts")
"""The arrays of a ``SortedCloud`` that say where each patch's returns are in its columns."""


def save_arrays(path: Path, arrays: Mapping[str, NDArray]) -> None:
    """Write arrays to a file that, unlike an ``.npz``, can be memory-mapped."""
    write_atomically(path, encode_arrays(arrays))


def encode_arrays(arrays: Mapping[str, NDArray], facts: Any = None) -> Iterator[bytes | memoryview]:
    """Yield the bytes of a file of arrays. ``facts`` is anything that JSON can hold."""
    layout = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
    header = json.dumps([facts, layout]).encode()
    yield len(header).to_bytes(LENGTH_BYTES, "little") + header
    yield bytes(-len(header) % ALIGNMENT)
    for array in arrays.values():
        yield np.ascontiguousarray(array).reshape(-1).data
        yield bytes(-array.nbytes % ALIGNMENT)


def write_atomically(path: Path, chunks: Iterable[bytes | memoryview]) -> None:
    """Write a file under a temporary name, and rename it when it is whole."""
    partial = path.with_name(f"{uuid.uuid4().hex}.partial")
    with partial.open("wb") as stream:
        stream.writelines(chunks)
    partial.replace(path)


def load_arrays(path: Path) -> tuple[dict[str, NDArray], Any]:
    """Return read-only arrays and the facts. A file that is cut short raises ``ValueError``."""
    with path.open("rb") as stream:
        content = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    position = LENGTH_BYTES + int.from_bytes(content[:LENGTH_BYTES], "little")
    facts, layout = json.loads(content[LENGTH_BYTES:position])
    arrays = {}
    for name, dtype, shape in layout:
        position += -position % ALIGNMENT  # Skip the padding.
        arrays[name] = np.frombuffer(content, dtype, math.prod(shape), position).reshape(shape)
        position += arrays[name].nbytes
    return arrays, facts


def cloud_arrays(cloud: SortedCloud) -> dict[str, NDArray]:
    """Return a cloud's index and columns as named arrays, ready to be saved."""
    return {name: getattr(cloud, name) for name in CLOUD_INDEX} | cloud.columns


def cloud_from(arrays: Mapping[str, NDArray]) -> SortedCloud:
    """Return the cloud whose arrays ``cloud_arrays`` gave."""
    columns = {name: array for name, array in arrays.items() if name not in CLOUD_INDEX}
    return SortedCloud(arrays["patch_row"], arrays["patch_column"], arrays["starts"], columns)


def load_cloud(path: Path) -> SortedCloud:
    """Read a cloud from a file of its arrays."""
    arrays, _ = load_arrays(path)
    return cloud_from(arrays)
