"""Where the points of a LAS or LAZ file are, and whether all of them are there."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import lazrs

from standwise.errors import InputError

PIECE_RETURNS = 2**20
"""A file is decoded in pieces of about this many returns, so its size does not matter."""
PLAIN_CHUNK_RETURNS = 50_000
MAX_CHUNK_RETURNS = 20_000_000


@dataclass(frozen=True)
class Chunk:
    """Points that can be decoded on their own."""

    position: int
    size: int
    count: int


def damaged(path: Path, finding: str) -> InputError:
    return InputError(
        f"The lidar file {path} is cut short or damaged: {finding}. Copy or download it again, or "
        "leave it out of the list."
    )


def read_chunks(
    path: Path, stream: BinaryIO, start: int, count: int, point_size: int, laszip: bytes | None
) -> list[Chunk]:
    """Where the points are. A LAZ file's table is at its end, so a cut file has lost it."""
    if laszip is None:
        firsts = range(0, count, PLAIN_CHUNK_RETURNS)
        counts = [min(PLAIN_CHUNK_RETURNS, count - first) for first in firsts]
        table = [(held, held * point_size) for held in counts]
    else:
        table = _compressed_table(path, stream, start, count, point_size, laszip)
        start += 8
    chunks = []
    for held, size in table:
        if held:
            chunks.append(Chunk(start, size, held))
        start += size
    return chunks


def _compressed_table(
    path: Path, stream: BinaryIO, start: int, count: int, point_size: int, laszip: bytes
) -> list[tuple[int, int]]:
    room = _check_table_position(path, stream, start) - start - 8
    stream.seek(start)
    try:
        record = lazrs.LazVlr(laszip)
        table = lazrs.read_chunk_table(stream, record)
    except lazrs.LazrsError as error:
        raise damaged(path, f"its table of chunks cannot be read ({error})") from error
    if record.item_size() != point_size or sum(size for _, size in table) > room:
        raise damaged(path, "its table of chunks does not fit its points")
    # A chunk begins with one whole point. Some writers close a file with an empty chunk.
    table = [(held if size >= point_size else 0, size) for held, size in table]
    room_for = sum(held for held, _ in table)
    filled = [index for index, (held, _) in enumerate(table) if held]
    if filled and not record.uses_variable_size_chunks() and 0 < room_for - count < table[0][0]:
        table[filled[-1]] = (table[0][0] - (room_for - count), table[filled[-1]][1])
    elif room_for != count:
        raise damaged(path, f"its header claims {count:,} points but its chunks hold {room_for:,}")
    if any(held > MAX_CHUNK_RETURNS for held, _ in table):
        raise InputError(
            f"The lidar file {path} claims more than {MAX_CHUNK_RETURNS:,} points in one "
            "compressed chunk. If it is sound, compress it again with the usual chunks of 50,000."
        )
    return table


def _check_table_position(path: Path, stream: BinaryIO, start: int) -> int:
    def number(position: int, length: int) -> int:
        stream.seek(position)
        return int.from_bytes(stream.read(length), "little", signed=length == 8)

    size = os.fstat(stream.fileno()).st_size
    position = number(start, 8)
    if position == -1:  # a writer that could not seek puts the position last
        position = number(size - 8, 8)
    if not start + 8 <= position <= size - 8:
        raise damaged(path, f"it ends after {size:,} bytes, without its table of chunks")
    if number(position + 4, 4) > (position - start) // 4 + 1:
        raise damaged(path, "its table of chunks is longer than the file")
    return position


def split_pieces(chunks: list[Chunk]) -> list[list[Chunk]]:
    """Runs of chunks with nearly equal numbers of returns."""
    total = sum(chunk.count for chunk in chunks)
    wanted = math.ceil(total / PIECE_RETURNS)
    pieces: dict[int, list[Chunk]] = {}
    before = 0
    for chunk in chunks:
        pieces.setdefault(before * wanted // total, []).append(chunk)
        before += chunk.count
    return list(pieces.values())


def spread(chunks: list[Chunk], count: int) -> list[Chunk]:
    """At most this many, from the first to the last."""
    count = min(count, len(chunks))
    return [chunks[index * (len(chunks) - 1) // max(count - 1, 1)] for index in range(count)]
