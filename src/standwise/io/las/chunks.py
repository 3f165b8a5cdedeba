"""Find where the points of a LAS or LAZ file are, and check that all of them are there.

A *chunk* is a run of points that can be decoded on its own. A LAZ file is compressed in chunks, and
lists them in a *chunk table* after the points. A plain LAS file is simply divided into equal runs.
A *piece* is a run of chunks that one worker decodes at a time.
"""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple, TypeVar

import lazrs

from standwise.errors import InputError
from standwise.io.las.streams import prefetch
from standwise.io.remote.address import Location

PIECE_RETURNS = 2**20
"""A file is decoded in pieces of about this many returns, so its size does not matter."""
PLAIN_CHUNK_RETURNS = 50_000
MAX_CHUNK_RETURNS = 20_000_000
"""A chunk is decoded whole, so a larger one would take too much memory."""
TABLE_POINTER_BYTES = 8
"""Compressed points begin with the position of their chunk table, which takes this many bytes."""
MAX_TABLE_ENTRY_BYTES = 8


@dataclass(frozen=True)
class Chunk:
    """A run of points that can be decoded on its own."""

    position: int
    size: int
    """Both are in bytes of the file."""
    count: int
    """The number of points."""

    @property
    def span(self) -> tuple[int, int]:
        """The chunk's first byte, and the byte after its last."""
        return self.position, self.position + self.size


AnyChunk = TypeVar("AnyChunk", bound=Chunk)


class _TableEntry(NamedTuple):
    """One chunk as a chunk table lists it: its number of points, and its size in bytes."""

    points: int
    size: int


def damage_error(path: Location, symptom: str) -> InputError:
    """Return the error to raise for a damaged file."""
    return InputError(
        f"The lidar file {path} is cut short or damaged: {symptom}. Copy or download it again, or "
        "leave it out of the list."
    )


def read_chunks(
    path: Location, stream: BinaryIO, start: int, count: int, point_size: int, laszip: bytes | None
) -> list[Chunk]:
    """Return the chunks of a file that has ``count`` points from the byte ``start`` on.

    ``laszip`` is the compressor's record, or None for plain LAS. A LAZ file that was cut short is
    always noticed here, because it has lost the table at its end.
    """
    position = start
    if laszip is None:
        first_points = range(0, count, PLAIN_CHUNK_RETURNS)
        counts = [min(PLAIN_CHUNK_RETURNS, count - first) for first in first_points]
        table = [_TableEntry(points, size=points * point_size) for points in counts]
    else:
        table = _read_chunk_table(path, stream, start, count, point_size, laszip)
        position += TABLE_POINTER_BYTES
    chunks = []
    for entry in table:
        if entry.points:
            chunks.append(Chunk(position, entry.size, entry.points))
        position += entry.size
    return chunks


def _read_chunk_table(
    path: Location, stream: BinaryIO, start: int, count: int, point_size: int, laszip: bytes
) -> list[_TableEntry]:
    """Read the chunk table of a LAZ file, and check it against the header.

    For example, a file of 120,000 points in fixed chunks of 50,000 lists three full chunks. The
    last is then corrected to 20,000 points.
    """
    point_bytes = _chunk_table_position(path, stream, start) - start - TABLE_POINTER_BYTES
    stream.seek(start)
    try:
        record = lazrs.LazVlr(laszip)
        listed = lazrs.read_chunk_table(stream, record)
    except lazrs.LazrsError as error:
        raise damage_error(path, f"its table of chunks cannot be read ({error})") from error
    if record.item_size() != point_size or sum(size for _, size in listed) > point_bytes:
        raise damage_error(path, "its table of chunks does not fit its points")
    # A chunk begins with one whole point. Some writers close a file with an empty chunk.
    table = [_TableEntry(points if size >= point_size else 0, size) for points, size in listed]
    capacity = sum(entry.points for entry in table)
    filled = [index for index, entry in enumerate(table) if entry.points]
    # If chunks have a fixed size, the table lists the last one as full even when it is not.
    unused = capacity - count
    has_fixed_size = bool(filled) and not record.uses_variable_size_chunks()
    if has_fixed_size and 0 < unused < table[0].points:
        last = filled[-1]
        table[last] = _TableEntry(table[0].points - unused, table[last].size)
    elif unused:
        raise damage_error(
            path, f"its header claims {count:,} points but its chunks hold {capacity:,}"
        )
    _refuse_huge_chunks(path, table)
    return table


def _refuse_huge_chunks(path: Location, table: list[_TableEntry]) -> None:
    """Refuse a file that has a chunk of more than ``MAX_CHUNK_RETURNS`` points."""
    if any(entry.points > MAX_CHUNK_RETURNS for entry in table):
        raise InputError(
            f"The lidar file {path} claims more than {MAX_CHUNK_RETURNS:,} points in one "
            "compressed chunk. If it is sound, compress it again with the usual chunks of 50,000."
        )


def _chunk_table_position(path: Location, stream: BinaryIO, start: int) -> int:
    """Return the byte at which the chunk table begins, after checking that it can be there."""

    def read_integer(position: int, length: int, signed: bool) -> int:
        stream.seek(position)
        return int.from_bytes(stream.read(length), "little", signed=signed)

    file_size = stream.seek(0, os.SEEK_END)
    position = read_integer(start, TABLE_POINTER_BYTES, signed=True)
    if position == -1:  # A writer that could not seek has put the position at the end of the file.
        position = read_integer(file_size - TABLE_POINTER_BYTES, TABLE_POINTER_BYTES, signed=True)
    # The table begins with its version and its number of chunks, in four bytes each.
    if not start + TABLE_POINTER_BYTES <= position <= file_size - 8:
        raise damage_error(path, f"it ends after {file_size:,} bytes, without its table of chunks")
    chunk_count = read_integer(position + 4, length=4, signed=False)
    # No chunk is smaller than four bytes.
    if chunk_count > (position - start) // 4 + 1:
        raise damage_error(path, "its table of chunks is longer than the file")
    prefetch(stream, [(position, position + MAX_TABLE_ENTRY_BYTES * (chunk_count + 1))])
    return position


def split_pieces(chunks: Sequence[Chunk]) -> list[list[Chunk]]:
    """Split a file's chunks into pieces with nearly equal numbers of returns."""
    total = sum(chunk.count for chunk in chunks)
    piece_count = math.ceil(total / PIECE_RETURNS)
    pieces: dict[int, list[Chunk]] = {}
    returns_before = 0
    for chunk in chunks:
        pieces.setdefault(returns_before * piece_count // total, []).append(chunk)
        returns_before += chunk.count
    return list(pieces.values())


def evenly_spaced(chunks: Sequence[AnyChunk], count: int) -> list[AnyChunk]:
    """Return at most ``count`` of the chunks, evenly spaced from the first to the last."""
    count = min(count, len(chunks))
    return [chunks[index * (len(chunks) - 1) // max(count - 1, 1)] for index in range(count)]
