"""Read one piece of a LAS or LAZ file into columns, and check it for damage.

Chunks are read by their position in the file's table, never by seeking to a point, which goes
wrong in files with chunks of varying size.

A *chunk* is a run of points that can be decoded on its own, and a *piece* is a run of chunks that
one worker decodes. An *acquisition* is one campaign of flights. A *tick* is 0.1 mm.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import lazrs
import numpy as np
from numpy.typing import NDArray

from standwise.cloud import DAY_S, HOUR_S, MAX_ACQUISITION_GAP_DAYS, TICKS, Box, Columns
from standwise.io.las.catalog import MAX_COORDINATE_M, LidarFile
from standwise.io.las.chunks import TABLE_POINTER_BYTES, Chunk, damage_error, split_pieces
from standwise.io.las.header import FIRST_EXTENDED_FORMAT, TIME_POSITION
from standwise.io.las.records import BASIC_FIELDS, OpenChunk, decode, open_chunks, sample_records
from standwise.io.las.unpack import COLUMN_TYPES, MAX_TIME_S, TALLIES, unpack

OPTIONAL_FIELDS = {
    "intensity": lazrs.SELECTIVE_DECOMPRESS_INTENSITY,
    "time": lazrs.SELECTIVE_DECOMPRESS_GPS_TIME,
    "day": 0,  # This column is only ever read together with the time.
    "hour": lazrs.SELECTIVE_DECOMPRESS_GPS_TIME,
}
"""For each optional column, the field that must be decompressed."""
MAX_BLANK_RECORDS = 10
"""More records of zeros than this are the mark of an unfinished download."""
MAX_Z_TICKS = 2**30
"""Z, and the difference between any two values of it, must fit in 32 bits."""
MAX_RECOMPRESSION_BYTES = 16
"""A sound chunk that is compressed again has its old size, to within this many bytes."""
SAMPLED_CHUNKS, SAMPLED_RETURNS_PER_CHUNK = 5, 500
"""The sample of a file by which the bounds in its header are checked."""
RETURNS_PER_SAMPLED_TIME = 50
"""One return in this many is sampled to find the span of a piece's GPS times."""
NODE_TOLERANCE = TICKS
"""The returns of an octree's node may lie this far outside its square."""


@dataclass(frozen=True)
class Points:
    """The returns of one piece of a file, without those that were dropped."""

    columns: Columns
    box: Box | None
    """The true extent of these returns, or None if there are none."""
    tally: Counter[str]
    """The number of returns that were ``kept``, and the counts that ``TALLIES`` names."""
    span_s: float
    """The seconds between the first and last GPS times in a sample of the piece and of its file."""


def read_piece(file: LidarFile, piece: int, optional: Collection[str] = ()) -> Points:
    """Read the piece of a file that has this number. Raise ``InputError`` if it is damaged.

    The columns are ``x``, ``y``, ``z`` and ``kind``, and those in ``optional``, which may name
    ``intensity`` and ``time``. More are added if the piece may hold several acquisitions.
    """

    def choose(listed: Sequence[Chunk]) -> Sequence[Chunk]:
        pieces = [listed] if file.is_part else split_pieces(listed)
        if len(pieces) != file.header.piece_count:
            raise damage_error(file.path, "it has changed since the run began")
        return pieces[piece]

    with open_chunks(file.header, choose) as chunks:
        points = _read_with_acquisition_times(file, chunks, optional)
        # If the header's count is wrong, the last chunk is decoded short of its end or past it.
        is_last = piece == file.header.piece_count - 1 and not file.is_part
        if is_last and not file.header.count_adds_up and _is_garbled(chunks[-1]):
            raise damage_error(file.path, f"it does not hold the {file.count:,} points it claims")
        if points.tally["blank"] > MAX_BLANK_RECORDS:
            raise damage_error(file.path, "many of its points are nothing but zeros")
        return points


def headers_hold(files: Collection[LidarFile]) -> bool:
    """Return whether a small sample of each file lies within the bounds that its header claims."""
    return not any(has_returns_outside_bounds(file) for file in files if not file.is_trusted)


def has_returns_outside_bounds(file: LidarFile) -> bool:
    """Return whether a small sample of a file has a return outside the header's bounds."""
    (x_step, y_step, _), (x_offset, y_offset, _) = file.scaling(file.header)
    for records in sample_records(file.header, SAMPLED_CHUNKS, SAMPLED_RETURNS_PER_CHUNK):
        east, north = records["x"] * x_step + x_offset, records["y"] * y_step + y_offset
        if file.reprojection:
            east, north = file.reprojected(file.header, east, north)
        if not file.box.holds(east, -north).all():  # A box counts y southward.
            return True
    return False


def _read_with_acquisition_times(
    file: LidarFile, chunks: list[OpenChunk], optional: Collection[str]
) -> Points:
    """Read some chunks, with any further columns that are needed to tell acquisitions apart.

    A GPS time is either a standard time, which has a date, or only the seconds of its week. The
    columns depend on the span of the times:

    - over ``MAX_ACQUISITION_GAP_DAYS``: ``intensity``, ``time`` and ``day`` are added;
    - an hour or more, in a file that may have times of the week: ``hour`` is added;
    - otherwise, nothing is added.

    The span is known only once the chunks have been read, so they may be read twice.
    """
    has_week_time = bool(file.header.times) and file.provenance.flight.may_lack_year
    # The older formats decode the time in any case, so asking for it saves a second reading.
    if has_week_time and file.header.point_format < FIRST_EXTENDED_FORMAT:
        optional = [*optional, "hour"]
    points = _read_columns(file, chunks, optional)
    if points.span_s > MAX_ACQUISITION_GAP_DAYS * DAY_S:
        return _read_columns(file, chunks, ["intensity", "time", "day"])
    if points.span_s < HOUR_S:
        points.columns.pop("hour", None)
    elif has_week_time and "hour" not in optional:
        return _read_columns(file, chunks, [*optional, "hour"])
    return points


def _read_columns(file: LidarFile, chunks: list[OpenChunk], optional: Collection[str]) -> Points:
    """Decode some chunks, one after another, into the basic columns and these optional ones."""
    header = file.header
    return_count = sum(opened.chunk.count for opened in chunks)
    wanted = ["x", "y", "z", "kind", *optional]
    # ``unpack`` takes every column, and skips the optional ones that have a length of zero.
    columns = {
        name: np.empty(return_count if name in wanted else 0, dtype)
        for name, dtype in COLUMN_TYPES.items()
    }
    fields = BASIC_FIELDS
    for name in optional:
        fields |= OPTIONAL_FIELDS[name]
    time_position = TIME_POSITION[header.point_format]
    roles = np.frombuffer(file.roles, np.uint8)
    buffer = np.empty(max(opened.chunk.count for opened in chunks) * header.point_size, np.uint8)
    tallies = np.zeros(len(TALLIES), np.int64)
    kept, boxes, sampled_times = 0, [], [np.array(header.times)]
    for opened in chunks:
        chunk = opened.chunk
        # If the time is not decompressed, all returns of a chunk get that of its first. The last
        # chunk's times are therefore always decompressed, so that the sample reaches the end.
        # The nodes of an octree are in no order of time, so theirs are always decompressed.
        if opened is chunks[-1] or opened.node:
            fields |= OPTIONAL_FIELDS["time"]
        records = buffer[: chunk.count * header.point_size]
        decode(opened, fields, out=records)
        if time_position:
            sample = records.reshape(chunk.count, -1)[::RETURNS_PER_SAMPLED_TIME]
            time_bytes = sample[:, time_position : time_position + 8]
            sampled_times.append(time_bytes.copy().view("<f8").ravel())
        unfilled_columns = {name: column[kept:] for name, column in columns.items()}
        step, offset = file.scaling(opened.header)
        count, extent = unpack(
            records,
            record_size=header.point_size,
            is_extended=header.point_format >= FIRST_EXTENDED_FORMAT,
            time_position=time_position,
            roles=roles,
            step=step,
            offset=offset,
            tallies=tallies,
            **unfilled_columns,
        )
        if count and file.reprojection:
            x, y = unfilled_columns["x"][:count], unfilled_columns["y"][:count]
            east, north = file.reprojected(opened.header, x, -y)
            extent = (east.min(), -north.max(), east.max(), -north.min(), *extent[4:])
            with np.errstate(invalid="ignore"):  # An infinite extent is refused below.
                x[:], y[:] = east, -north
        if count:
            boxes.append(_checked_box(file, opened, extent))
        kept += count
    return Points(
        columns={name: columns[name][:kept] for name in wanted},
        box=Box.around(boxes) if boxes else None,
        tally=Counter(dict(zip(TALLIES, tallies.tolist(), strict=True), kept=kept)),
        span_s=_time_span_s(np.concatenate(sampled_times)),
    )


def _time_span_s(times: NDArray[np.float64]) -> float:
    """Return the seconds between the first and last of the GPS times that are usable."""
    times = times[(times != 0) & (abs(times) < MAX_TIME_S)]
    return float(np.ptp(times)) if len(times) else 0


def _checked_box(file: LidarFile, opened: OpenChunk, extent: tuple[float, ...]) -> Box:
    """Return the box of a chunk's returns, after checking their extent for signs of damage.

    Returns outside the header's bounds mean either that the bounds are wrong, which is harmless,
    or that the chunk is garbled.
    """
    left, top, right, bottom, lowest, highest = extent
    farthest = max(abs(left), abs(top), abs(right), abs(bottom))
    if farthest > MAX_COORDINATE_M * TICKS or max(-lowest, highest) >= MAX_Z_TICKS:
        raise damage_error(file.path, "it has points at impossible coordinates")
    box = Box(int(left), int(top), int(right) + 1, int(bottom) + 1)
    floor, ceiling = (z * file.z_unit_m * TICKS for z in file.header.z_range)
    is_within_bounds = Box.around([box, file.box]) == file.box
    is_within_z_range = floor - TICKS < lowest and highest < ceiling + TICKS  # to within a metre
    if not (is_within_bounds and is_within_z_range) and _is_garbled(opened):
        start = opened.chunk.position
        raise damage_error(opened.header.path, f"the points from byte {start:,} on are garbled")
    if opened.node is not None:
        # If the index were wrong, returns of the land could be in nodes that are never read.
        square = Box(*file.node_boxes([opened.node])[0].tolist()).padded(NODE_TOLERANCE)
        if Box.around([box, square]) != square:
            raise damage_error(
                file.path, f"the points of node {opened.node.key} are not where its index says"
            )
    return box


def _is_garbled(opened: OpenChunk) -> bool:
    """Return whether a compressed chunk decodes to other points than were written.

    LAZ has no checksum, but the points of a sound chunk compress to the same size again.
    """
    header, _, chunk, _ = opened
    if header.laszip is None:
        return False
    records = np.empty(chunk.count * header.point_size, np.uint8)
    decode(opened, lazrs.SELECTIVE_DECOMPRESS_ALL, out=records)
    # Bytes 12 to 15 of the compressor's record are the number of points in a chunk.
    as_one_chunk = header.laszip[:12] + chunk.count.to_bytes(4, "little") + header.laszip[16:]
    try:
        recompressed = lazrs.compress_points(lazrs.LazVlr(as_one_chunk), records, False)
    except lazrs.LazrsError:  # An old version of LAZ can be read but not written.
        return False
    table_position = int.from_bytes(recompressed[:TABLE_POINTER_BYTES], "little")
    new_size = table_position - TABLE_POINTER_BYTES
    return abs(new_size - chunk.size) > MAX_RECOMPRESSION_BYTES
