"""Read the point records of a chunk, decompressed but still laid out as in a LAS file."""

from typing import BinaryIO

import lazrs
import numpy as np
from numpy.typing import NDArray

from standwise.io.las.chunks import Chunk, damage_error, evenly_spaced, read_chunks
from standwise.io.las.header import FileHeader

BASIC_FIELDS = (
    lazrs.SELECTIVE_DECOMPRESS_XY_RETURNS_CHANNEL
    | lazrs.SELECTIVE_DECOMPRESS_Z
    | lazrs.SELECTIVE_DECOMPRESS_CLASSIFICATION
    | lazrs.SELECTIVE_DECOMPRESS_FLAGS
)
"""The fields that are always decompressed. Point formats from 6 on can skip the others."""


def chunks_of(header: FileHeader, stream: BinaryIO) -> list[Chunk]:
    """Return the chunks of an open file."""
    return read_chunks(
        header.path, stream, header.points_start, header.count, header.point_size, header.laszip
    )


def sample_records(
    header: FileHeader, chunk_count: int, returns_per_chunk: int = 50_000
) -> list[NDArray]:
    """Return the first records of several chunks that are evenly spaced through a file.

    Each chunk gives a structured array of the stored integers ``x``, ``y``, ``z`` and ``flags``.
    """
    fields = {
        "names": ["x", "y", "z", "flags"],
        "formats": ["<i4", "<i4", "<i4", "u1"],
        "offsets": [0, 4, 8, 15],
    }
    layout = np.dtype(fields | {"itemsize": header.point_size})  # type: ignore[call-overload]
    samples = []
    with header.path.open("rb") as stream:
        for chunk in evenly_spaced(chunks_of(header, stream), chunk_count):
            records = np.empty(min(chunk.count, returns_per_chunk) * header.point_size, np.uint8)
            decode(header, stream, chunk, BASIC_FIELDS, out=records)
            samples.append(records.view(layout))
    return samples


def decode(header: FileHeader, stream: BinaryIO, chunk: Chunk, fields: int, out: NDArray) -> None:
    """Fill the bytes of ``out`` with as many of a chunk's records as fit there.

    ``fields`` holds the flags of lazrs for the fields that must be decompressed.
    """
    stream.seek(chunk.position)
    if header.laszip is None:
        if stream.readinto(out) < len(out):  # type: ignore[attr-defined]
            raise damage_error(header.path, "it ends before its last point")
        return
    compressed = stream.read(chunk.size)
    chunk_table = [(len(out) // header.point_size, len(compressed))]
    try:
        lazrs.decompress_points_with_chunk_table(
            compressed, header.laszip, out, chunk_table, lazrs.DecompressionSelection(fields)
        )
    except BaseException as error:
        # A panic in the decoder's Rust code is not an Exception, and its class cannot be imported.
        if not isinstance(error, lazrs.LazrsError) and type(error).__name__ != "PanicException":
            raise
        raise damage_error(
            header.path, f"the points from byte {chunk.position:,} on cannot be decoded ({error})"
        ) from error
