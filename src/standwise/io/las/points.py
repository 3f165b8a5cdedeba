"""Decoding a piece of a LAS or LAZ file onto the lattice, without the classes to be dropped.

Chunks are read by their position in the file's table, never by seeking to a point, which goes
wrong in files with chunks of varying size.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import BinaryIO

import lazrs
import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.cloud import GROUND, NOT_LAST, OPEN, TICKS, Box, Columns
from standwise.errors import InputError
from standwise.io.las.catalog import MAX_COORDINATE_M, LidarFile
from standwise.io.las.chunks import Chunk, damaged, split_pieces
from standwise.io.las.classes import IGNORED, NOISE
from standwise.io.las.header import FIRST_EXTENDED_FORMAT, TIME_POSITION, WEEK_S, FileHeader
from standwise.io.las.records import ALWAYS, chunks_of, decode, sample_records

COLUMN_TYPES = {"x": "i8", "y": "i8", "z": "i4", "kind": "u1", "intensity": "u2", "time": "u4"}
TALLIES = ("withheld", "noise", "ground", "numbered", "blank", "ignored", "open")
STANDARD_TIME_SHIFT_S = 1e9
MAX_BLANK_RECORDS = 10
PROBED_CHUNKS, PROBED_RETURNS = 5, 500
ON_REQUEST = {
    "intensity": lazrs.SELECTIVE_DECOMPRESS_INTENSITY,
    "time": lazrs.SELECTIVE_DECOMPRESS_GPS_TIME,
}


@dataclass(frozen=True)
class Points:
    columns: Columns
    box: Box | None
    """The true extent of the returns that were kept."""
    tally: Counter[str]


def read_piece(file: LidarFile, piece: int, optional: Collection[str] = ()) -> Points:
    """``optional`` may hold ``intensity`` and ``time``."""
    try:
        with file.path.open("rb") as stream:
            pieces = split_pieces(chunks_of(file.header, stream))
            if len(pieces) != file.header.pieces:
                raise damaged(file.path, "it has changed since the run began")
            points = _read(file, stream, pieces[piece], optional)
            in_doubt = piece == len(pieces) - 1 and not file.header.count_adds_up
            if in_doubt and _is_garbled(file.header, stream, pieces[-1][-1]):
                raise damaged(file.path, f"it does not hold the {file.count:,} points it claims")
            if points.tally["blank"] > MAX_BLANK_RECORDS:
                raise damaged(file.path, "many of its points are nothing but zeros")
            return points
    except OSError as error:
        raise InputError(f"Cannot read the lidar file {file.path}: {error.strerror}.") from error


def headers_hold(files: Collection[LidarFile]) -> bool:
    """Whether a small sample of each file lies within the bounds that its header claims."""
    return not any(map(strays_from_bounds, files))


def strays_from_bounds(file: LidarFile) -> bool:
    """Whether a small sample, spread through the file, has a return outside the header's bounds."""
    source = file.provenance
    for records in sample_records(file.header, PROBED_CHUNKS, PROBED_RETURNS):
        x, y = (
            records[name] * source.step[axis] + source.offset[axis]
            for axis, name in enumerate("xy")
        )
        if not file.box.holds(x, -y).all():
            return True
    return False


def _read(
    file: LidarFile, stream: BinaryIO, chunks: list[Chunk], optional: Collection[str]
) -> Points:
    header, source = file.header, file.provenance
    total = sum(chunk.count for chunk in chunks)
    wanted = ["x", "y", "z", "kind", *optional]
    columns = {
        name: np.empty(total * (name in wanted), kind) for name, kind in COLUMN_TYPES.items()
    }
    selection = ALWAYS | sum(ON_REQUEST[name] for name in optional)
    layout = (header.point_size, header.point_format >= FIRST_EXTENDED_FORMAT)
    time_position = TIME_POSITION[header.point_format]
    roles = np.frombuffer(file.roles, np.uint8)
    buffer = np.empty(max(chunk.count for chunk in chunks) * header.point_size, np.uint8)
    tallies = np.zeros(len(TALLIES), np.int64)
    kept, boxes = 0, []
    for chunk in chunks:
        raw = buffer[: chunk.count * header.point_size]
        decode(header, stream, chunk, selection, raw)
        free = [column[kept:] for column in columns.values()]
        count, extent = _unpack(
            raw, *layout, time_position, roles, source.step, source.offset, tallies, *free
        )
        if count:
            boxes.append(_checked_box(file, stream, chunk, extent))
        kept += count
    tally = Counter(dict(zip(TALLIES, tallies.tolist(), strict=True), kept=kept))
    box = Box.around(boxes) if boxes else None
    return Points({name: columns[name][:kept] for name in wanted}, box, tally)


def _checked_box(file: LidarFile, stream: BinaryIO, chunk: Chunk, extent: tuple[float, ...]) -> Box:
    """Returns outside the header's bounds mean either wrong bounds or a garbled chunk."""
    left, top, right, bottom, low, high = extent
    if max(map(abs, extent[:4])) > MAX_COORDINATE_M * TICKS or max(-low, high) >= 2**30:
        raise damaged(file.path, "it has points at impossible coordinates")
    box = Box(int(left), int(top), int(right) + 1, int(bottom) + 1)
    floor, ceiling = (z * file.z_unit_m * TICKS for z in file.header.z_range)
    as_claimed = (
        Box.around([box, file.box]) == file.box and floor - TICKS < low <= high < ceiling + TICKS
    )
    if not as_claimed and _is_garbled(file.header, stream, chunk):
        raise damaged(file.path, f"the points from byte {chunk.position:,} on are garbled")
    return box


def _is_garbled(header: FileHeader, stream: BinaryIO, chunk: Chunk) -> bool:
    """LAZ has no checksum, but the points of a sound chunk compress to the same size again."""
    if header.laszip is None:
        return False
    raw = np.empty(chunk.count * header.point_size, np.uint8)
    decode(header, stream, chunk, lazrs.SELECTIVE_DECOMPRESS_ALL, raw)
    one_chunk = header.laszip[:12] + chunk.count.to_bytes(4, "little") + header.laszip[16:]
    try:
        again = lazrs.compress_points(lazrs.LazVlr(one_chunk), raw, False)
    except lazrs.LazrsError:  # an old version of LAZ that can be read but not written
        return False
    return abs(int.from_bytes(again[:8], "little") - 8 - chunk.size) > 16


@njit(cache=True, nogil=True)
def _word(raw: NDArray[np.uint8], at: int) -> np.int32:
    return np.int32(
        raw[np.uint64(at)]
        | raw[np.uint64(at + 1)] << 8
        | raw[np.uint64(at + 2)] << 16
        | raw[np.uint64(at + 3)] << 24
    )


@njit(cache=True, nogil=True)
def _microseconds(raw: NDArray[np.uint8], at: int) -> int:
    """The low bits of the time of the GPS week, however it was saved; 0 if there is none."""
    bits = np.int64(_word(raw, at + 4)) << 32 | np.int64(_word(raw, at)) & 0xFFFFFFFF
    seconds = np.int64(bits).view(np.float64)
    if not 0 < abs(seconds) < 1e12:
        return 0
    if not 0 < seconds < WEEK_S:  # the header's flag for standard time is often wrong
        seconds += STANDARD_TIME_SHIFT_S % WEEK_S
        seconds -= WEEK_S * np.floor(seconds / WEEK_S)
    return max(int(seconds * 1e6 + 0.5) & 0xFFFFFFFF, 1)


@njit(cache=True, nogil=True)
def _unpack(
    raw: NDArray[np.uint8],
    size: int,
    extended: bool,
    time_position: int,
    roles: NDArray[np.uint8],
    step: tuple[float, float, float],
    offset: tuple[float, float, float],
    tallies: NDArray[np.int64],
    x: NDArray[np.int64],
    y: NDArray[np.int64],
    z: NDArray[np.int32],
    kind: NDArray[np.uint8],
    intensity: NDArray[np.uint16],
    time: NDArray[np.uint32],
) -> tuple[int, tuple[float, ...]]:
    """Fill the columns from point records (ASPRS LAS 1.4 R15, tables 7 and 16)."""
    left = top = low = np.inf
    right = bottom = high = -np.inf
    kept = grounds = opens = numbered = 0
    mask = 15 if extended else 7
    for at in range(0, len(raw), size):
        returns, flags = int(raw[np.uint64(at + 14)]), raw[np.uint64(at + 15)]
        role = int(roles[raw[np.uint64(at + 16)] if extended else np.uint8(flags & 31)])
        if flags & (4 if extended else 128):
            tallies[0] += 1
            continue
        if role >= NOISE:
            tallies[5 if role == IGNORED else 1] += 1
            continue
        if _word(raw, at) | _word(raw, at + 4) | _word(raw, at + 8) | _word(raw, at + 12) == 0:
            tallies[4] += 1
        east = np.rint(_word(raw, at) * step[0] + offset[0])
        south = -np.rint(_word(raw, at + 4) * step[1] + offset[1])
        up = np.rint(_word(raw, at + 8) * step[2] + offset[2])
        left, top, low = min(left, east), min(top, south), min(low, up)
        right, bottom, high = max(right, east), max(bottom, south), max(high, up)
        number = returns & mask
        goes_on = (number > 0) & (number < (returns >> (4 if extended else 3) & mask))
        grounds += int(role == GROUND)
        opens += int(role == OPEN)
        numbered += int(number > 0)
        x[kept], y[kept], z[kept], kind[kept] = east, south, up, number | role | NOT_LAST * goes_on
        if len(intensity):
            intensity[kept] = _word(raw, at + 12)
        if len(time):
            time[kept] = _microseconds(raw, at + time_position) if time_position else 0
        kept += 1
    tallies[2] += grounds
    tallies[3] += numbered
    tallies[6] += opens
    return kept, (left, top, right, bottom, low, high)
