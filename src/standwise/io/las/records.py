"""The point records of a chunk, as the file holds them once decompressed."""

from typing import BinaryIO

import lazrs
import numpy as np
from numpy.typing import NDArray

from standwise.io.las.chunks import Chunk, damaged, read_chunks, spread
from standwise.io.las.header import FileHeader

ALWAYS = (
    lazrs.SELECTIVE_DECOMPRESS_XY_RETURNS_CHANNEL
    | lazrs.SELECTIVE_DECOMPRESS_Z
    | lazrs.SELECTIVE_DECOMPRESS_CLASSIFICATION
    | lazrs.SELECTIVE_DECOMPRESS_FLAGS
)


def chunks_of(header: FileHeader, stream: BinaryIO) -> list[Chunk]:
    return read_chunks(
        header.path, stream, header.points_start, header.count, header.point_size, header.laszip
    )


def sample_records(header: FileHeader, chunks: int, returns: int = 50_000) -> list[NDArray]:
    """The ``x``, ``y`` and ``flags`` of the first returns of chunks spread through the file."""
    fields = {"names": ["x", "y", "flags"], "formats": ["<i4", "<i4", "u1"], "offsets": [0, 4, 15]}
    layout = np.dtype(fields | {"itemsize": header.point_size})  # type: ignore[call-overload]
    samples = []
    with header.path.open("rb") as stream:
        for chunk in spread(chunks_of(header, stream), chunks):
            raw = np.empty(min(chunk.count, returns) * header.point_size, np.uint8)
            decode(header, stream, chunk, ALWAYS, raw)
            samples.append(raw.view(layout))
    return samples


def decode(
    header: FileHeader, stream: BinaryIO, chunk: Chunk, selection: int, raw: NDArray
) -> None:
    stream.seek(chunk.position)
    if header.laszip is None:
        if stream.readinto(raw) < len(raw):  # type: ignore[attr-defined]
            raise damaged(header.path, "it ends before its last point")
        return
    content = stream.read(chunk.size)
    table = [(len(raw) // header.point_size, len(content))]
    try:
        lazrs.decompress_points_with_chunk_table(
            content, header.laszip, raw, table, lazrs.DecompressionSelection(selection)
        )
    except BaseException as error:
        # A panic of the decoder is no Exception, and its class cannot be imported.
        if not isinstance(error, lazrs.LazrsError) and type(error).__name__ != "PanicException":
            raise
        raise damaged(
            header.path, f"the points from byte {chunk.position:,} on cannot be decoded ({error})"
        ) from error
