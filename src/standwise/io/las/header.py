"""LAS and LAZ headers, checked against the size of their file before any point is read."""

import hashlib
import math
import os
import struct
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from standwise.errors import InputError
from standwise.grid import Bounds
from standwise.io.las.chunks import Chunk, damaged, read_chunks, split_pieces, spread

if TYPE_CHECKING:
    from laspy import LasHeader

MAX_SCALE = 100
STALE_REACH = 5000
SHORTEST_HEADER = 227
RECORD_HEADER = 54
EXTENDED_RECORD = struct.Struct("<2x16sHQ32x")
UNCHUNKED = b"\x01\x00"
PROJECTION = "LASF_Projection"
FINGERPRINT_BYTES = 2**16
LEGACY_COUNTS = struct.Struct("<107x6I")
FIRST_EXTENDED_FORMAT = 6
TIME_POSITION = (0, 20, 0, 20, 20, 20, 22, 22, 22, 22, 22)
"""In a record, by point format; 0 if it has no GPS time."""
TIMED_CHUNKS = 8


@dataclass(frozen=True)
class FileHeader:
    path: Path
    count: int
    count_adds_up: bool
    """Whether the counts by return number confirm it."""
    bounds: Bounds
    z_range: tuple[float, float]
    scales: tuple[float, float, float]
    offsets: tuple[float, float, float]
    point_format: int
    point_size: int
    points_start: int
    laszip: bytes | None
    """The compressor's record; None for plain LAS."""
    projection: tuple[tuple[int, bytes], ...]
    """The records that describe the CRS, by their id."""
    prefers_wkt: bool
    pieces: int
    fingerprint: str
    times: tuple[float, ...]
    """The GPS times of a few returns, in order."""
    has_standard_time: bool
    """The header's flag says that they are not times of the week."""
    created: date | None


def read_header(path: Path) -> FileHeader:
    try:
        with path.open("rb") as stream:
            return _read(path, stream)
    except OSError as error:
        raise InputError(f"Cannot read the lidar file {path}: {error.strerror}.") from error


def _read(path: Path, stream: BinaryIO) -> FileHeader:
    size = os.fstat(stream.fileno()).st_size
    header = _parse(path, stream, size)
    scales, offsets = header.scales.tolist(), header.offsets.tolist()
    if not all(map(math.isfinite, offsets)) or not all(0 < step <= MAX_SCALE for step in scales):
        raise damaged(path, f"its header has the scales {scales} and the offsets {offsets}")
    laszip = _laszip_record(path, header)
    start, count = header.offset_to_point_data, header.point_count
    if laszip is None:
        _check_plain_size(path, stream, header, size)
    has_data = count > 0 or size > start + 64
    chunks = (
        read_chunks(path, stream, start, count, header.point_format.size, laszip)
        if has_data
        else []
    )
    (west, south, low), (east, north, high) = header.mins.tolist(), header.maxs.tolist()
    return FileHeader(
        path=path,
        count=count,
        count_adds_up=sum(header.number_of_points_by_return.tolist()) == count,
        bounds=(west, south, east, north),
        z_range=(low, high),
        scales=tuple(scales),
        offsets=tuple(offsets),
        point_format=header.point_format.id,
        point_size=header.point_format.size,
        points_start=start,
        laszip=laszip,
        projection=tuple(_projection_records(path, stream, header, size).items()),
        prefers_wkt=bool(header.global_encoding.wkt),
        pieces=len(split_pieces(chunks)),
        fingerprint=_fingerprint(stream),
        times=_times(stream, chunks, header.point_format.id),
        has_standard_time=bool(header.global_encoding.gps_time_type),
        created=header.creation_date,
    )


def _parse(path: Path, stream: BinaryIO, size: int) -> "LasHeader":
    import laspy

    start = stream.read(SHORTEST_HEADER)
    if start and not start.startswith(b"LASF"):
        raise InputError(f"{path} is not a LAS or LAZ file: it does not begin with 'LASF'.")
    if len(start) < SHORTEST_HEADER:
        raise damaged(path, f"it has only {size} bytes")
    # laspy would allocate and loop for whatever these two numbers claim.
    points_start, records = struct.unpack_from("<II", start, 96)
    if points_start > size or records * RECORD_HEADER > points_start:
        raise damaged(path, f"its header describes more than its {size:,} bytes can hold")
    stream.seek(0)
    try:
        header = laspy.LasHeader.read_from(stream, read_evlrs=False)
    except (laspy.LaspyException, ValueError, OverflowError, struct.error) as error:
        raise damaged(path, f"its header cannot be read ({error!r})") from error
    # Where the two counts of LAS 1.4 differ, the legacy one holds unless it is 0 (R15, 2.1).
    count, *by_return = LEGACY_COUNTS.unpack_from(start)
    if count and count != header.point_count < 2**32:
        header.point_count = count
        header.number_of_points_by_return[:] = by_return + [0] * 10
    return header


def _laszip_record(path: Path, header: "LasHeader") -> bytes | None:
    if not header.are_points_compressed:
        return None
    records = header.vlrs.get("LasZipVlr")
    if not records:
        raise damaged(path, "it is compressed but does not say how")
    record = bytes(records[0].record_data)
    if record.startswith(UNCHUNKED):
        raise InputError(
            f"The lidar file {path} is in the first version of LAZ, which has no chunks. Compress "
            "it again with a current laszip."
        )
    return record


def _check_plain_size(path: Path, stream: BinaryIO, header: "LasHeader", size: int) -> None:
    later = [header.start_of_waveform_data_packet_record]
    later += [header.start_of_first_evlr] if header.number_of_evlrs else []
    start = header.offset_to_point_data
    end = min([size, *(position for position in later if position >= start)])
    held, spare = divmod(end - start, header.point_format.size)
    if held > header.point_count:
        # Padding after the points is harmless; points that the count leaves out are not.
        stream.seek(start + header.point_count * header.point_format.size)
        record = stream.read(header.point_format.size)
        if not any(record) or (spare and not _could_be_point(record, header)):
            return
    if held != header.point_count:
        raise damaged(path, f"its header claims {header.point_count:,} points but it has {held:,}")


def _could_be_point(record: bytes, header: "LasHeader") -> bool:
    """Generous, as a stale count comes with stale bounds."""
    place = header.scales * struct.unpack_from("<3i", record) + header.offsets
    return bool(all(header.mins - STALE_REACH < place) and all(place < header.maxs + STALE_REACH))


def _times(stream: BinaryIO, chunks: list[Chunk], point_format: int) -> tuple[float, ...]:
    """The first point of a chunk is never compressed."""
    position = TIME_POSITION[point_format]
    times: list[float] = []
    for chunk in spread(chunks, TIMED_CHUNKS) if position else ():
        stream.seek(chunk.position + position)
        times += struct.unpack("<d", stream.read(8))
    return tuple(sorted(time for time in times if 0 < abs(time) < 1e10))


def _projection_records(
    path: Path, stream: BinaryIO, header: "LasHeader", size: int
) -> dict[int, bytes]:
    records = {
        record.record_id: bytes(record.record_data_bytes())
        for record in header.vlrs
        if record.user_id == PROJECTION
    }
    # Read here because laspy loads every extended record, and waveforms can be gigabytes.
    position = header.start_of_first_evlr
    for _ in range(header.number_of_evlrs):
        if position + EXTENDED_RECORD.size > size:
            raise damaged(path, "it ends before its extended records")
        stream.seek(position)
        user, record_id, length = EXTENDED_RECORD.unpack(stream.read(EXTENDED_RECORD.size))
        position += EXTENDED_RECORD.size + length
        if position > size:
            raise damaged(path, "it ends within its extended records")
        if user.rstrip(b"\0") == PROJECTION.encode():
            records[record_id] = stream.read(length)
    return records


def _fingerprint(stream: BinaryIO) -> str:
    """Any write changes it: unlike the time of writing, that of last change cannot be set back."""
    status = os.fstat(stream.fileno())
    identity = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    digest = hashlib.sha256(repr(identity).encode())
    for position in (0, max(0, status.st_size - FINGERPRINT_BYTES)):
        stream.seek(position)
        digest.update(stream.read(FINGERPRINT_BYTES))
    return digest.hexdigest()[:32]
