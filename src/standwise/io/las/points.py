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
from numpy.typing import NDArray

from standwise.cloud import DAY_S, HOUR_S, SEASON_DAYS, TICKS, Box, Columns
from standwise.errors import InputError
from standwise.io.las.catalog import MAX_COORDINATE_M, LidarFile
from standwise.io.las.chunks import Chunk, damaged, split_pieces
from standwise.io.las.header import FIRST_EXTENDED_FORMAT, TIME_POSITION, FileHeader
from standwise.io.las.records import ALWAYS, chunks_of, decode, sample_records
from standwise.io.las.unpack import COLUMN_TYPES, MAX_TIME_S, TALLIES, unpack

MAX_BLANK_RECORDS = 10
PROBED_CHUNKS, PROBED_RETURNS = 5, 500
ON_REQUEST = {
    "intensity": lazrs.SELECTIVE_DECOMPRESS_INTENSITY,
    "time": lazrs.SELECTIVE_DECOMPRESS_GPS_TIME,
    "day": 0,  # it comes only with the time
    "hour": lazrs.SELECTIVE_DECOMPRESS_GPS_TIME,
}
TIMED_EVERY = 50


@dataclass(frozen=True)
class Points:
    columns: Columns
    box: Box | None
    """The true extent of the returns that were kept."""
    tally: Counter[str]
    span_s: float
    """Between the first and last GPS times in a sample of the piece, and of its file."""


def read_piece(file: LidarFile, piece: int, optional: Collection[str] = ()) -> Points:
    """``optional`` may hold ``intensity`` and ``time``. Two seasons bring both, and ``day``.

    Times of the week that are hours apart bring ``hour``.
    """
    has_week_time = bool(file.header.times) and file.provenance.flight.may_lack_year
    # The older formats decode the time in any case, so asking for it saves a second reading.
    if has_week_time and file.header.point_format < FIRST_EXTENDED_FORMAT:
        optional = [*optional, "hour"]
    try:
        with file.path.open("rb") as stream:
            pieces = split_pieces(chunks_of(file.header, stream))
            if len(pieces) != file.header.pieces:
                raise damaged(file.path, "it has changed since the run began")
            points = _read(file, stream, pieces[piece], optional)
            if points.span_s > SEASON_DAYS * DAY_S:
                points = _read(file, stream, pieces[piece], ["intensity", "time", "day"])
            elif points.span_s < HOUR_S:
                points.columns.pop("hour", None)
            elif has_week_time and "hour" not in optional:
                points = _read(file, stream, pieces[piece], [*optional, "hour"])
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
    selection = ALWAYS | sum({ON_REQUEST[name] for name in optional})
    layout = (header.point_size, header.point_format >= FIRST_EXTENDED_FORMAT)
    time_position = TIME_POSITION[header.point_format]
    roles = np.frombuffer(file.roles, np.uint8)
    buffer = np.empty(max(chunk.count for chunk in chunks) * header.point_size, np.uint8)
    tallies = np.zeros(len(TALLIES), np.int64)
    kept, boxes, times = 0, [], [np.array(header.times)]
    for chunk in chunks:
        raw = buffer[: chunk.count * header.point_size]
        # Where the time is skipped, a chunk's returns all have that of its first.
        decode(header, stream, chunk, selection | ON_REQUEST["time"] * (chunk is chunks[-1]), raw)
        if time_position:
            sample = raw.reshape(chunk.count, -1)[::TIMED_EVERY, time_position : time_position + 8]
            times.append(sample.copy().view("<f8").ravel())
        free = [column[kept:] for column in columns.values()]
        count, extent = unpack(
            raw, *layout, time_position, roles, source.step, source.offset, tallies, *free
        )
        if count:
            boxes.append(_checked_box(file, stream, chunk, extent))
        kept += count
    tally = Counter(dict(zip(TALLIES, tallies.tolist(), strict=True), kept=kept))
    box = Box.around(boxes) if boxes else None
    return Points({name: columns[name][:kept] for name in wanted}, box, tally, _span(times))


def _span(samples: list[NDArray[np.float64]]) -> float:
    times = np.concatenate(samples)
    times = times[(times != 0) & (abs(times) < MAX_TIME_S)]
    return float(np.ptp(times)) if len(times) else 0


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
