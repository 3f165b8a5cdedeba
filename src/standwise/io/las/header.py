"""Read the header of a LAS or LAZ file, and check it against the file before any point is read.

A file begins with a fixed header. Then come *variable-length records* (VLRs), which describe the
CRS and the compression, and then the points. LAS 1.4 may add *extended* records (EVLRs) at the end.

``chunks`` defines a *chunk* and a *piece*. A header is *stale* if points were added after it was
written.
"""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import TYPE_CHECKING, BinaryIO

from standwise.errors import InputError
from standwise.grid import Bounds
from standwise.io.las.chunks import (
    TABLE_POINTER_BYTES,
    Chunk,
    damage_error,
    evenly_spaced,
    read_chunks,
    split_pieces,
)
from standwise.io.las.octree import (
    COPC_HIERARCHY_RECORD,
    COPC_INFO,
    COPC_USER_ID,
    Octree,
    copc_octree,
)
from standwise.io.las.streams import (
    fingerprint_spans,
    open_stream,
    prefetch,
    stream_fingerprint,
    version_of,
)
from standwise.io.remote.address import Address, Location
from standwise.io.remote.fetching import FileVersion

if TYPE_CHECKING:
    from laspy import LasHeader

# The layout of a file, from the specification.
MIN_HEADER_BYTES = 227
VLR_HEADER_BYTES = 54
START_AND_VLR_COUNT = struct.Struct("<96xII")
"""In the header: the byte at which the points start, and the number of VLRs."""
LEGACY_COUNTS = struct.Struct("<107x6I")
"""In the header: the number of points, and those of return numbers 1 to 5, as before LAS 1.4."""
EVLR_HEADER = struct.Struct("<2x16sHQ32x")
"""The user id, record id and length of an extended record."""
PROJECTION_USER_ID = "LASF_Projection"
WKT_RECORD = 2112
UNCHUNKED_COMPRESSOR = b"\x01\x00"
FIRST_EXTENDED_FORMAT = 6
"""LAS 1.4 added the point formats from this one on, whose records have another layout."""
TIME_POSITION = (0, 20, 0, 20, 20, 20, 22, 22, 22, 22, 22)
"""For each point format, the byte of a record at which the GPS time starts, or 0 if it has none."""

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_SCALE = 100
"""A header with a coarser step between coordinates is taken to be damaged."""
MAX_EMPTY_BYTES = 64
"""A file without points may still have this many bytes after its header, as a chunk table."""
STALE_BOUNDS_MARGIN = 5000
"""A point that a stale header leaves out may be this far outside its bounds, in their units."""
MAX_GPS_TIME_S = 1e10
"""A larger time, which would be centuries away, is not a real one."""
CHUNKS_SAMPLED_FOR_TIME = 8
LEGACY_COUNT_LIMIT = 2**32
"""The legacy count has 32 bits, so it cannot be right for a file with this many points."""


@dataclass(frozen=True)
class FileHeader:
    """What is known of a file before its points are decoded. Lengths are in the file's units."""

    path: Location
    count: int
    """The number of points."""
    count_adds_up: bool
    """Whether the header's counts by return number add up to the number of points."""
    has_later_returns: bool
    """Whether the header counts any second or later returns."""
    bounds: Bounds
    z_range: tuple[float, float]
    scales: tuple[float, float, float]
    offsets: tuple[float, float, float]
    """The offsets of X, Y and Z. A coordinate is the stored integer times its scale, plus its
    offset."""
    point_format: int
    point_size: int
    """The bytes in one point's record."""
    points_start: int
    """The byte at which the points begin."""
    laszip: bytes | None
    """The record that describes the compression, or None for plain LAS."""
    projection: tuple[tuple[int, bytes], ...]
    """The id and content of each record that describes the CRS."""
    prefers_wkt: bool
    """Whether the header says that the CRS is given as WKT, and not as GeoTIFF keys."""
    piece_count: int
    """The number of pieces in which the file is decoded."""
    fingerprint: str
    """A digest that changes whenever the file does."""
    times: tuple[float, ...]
    """The GPS times of a few returns, in rising order."""
    has_standard_time: bool
    """Whether the header says that GPS times are standard times, and not seconds of the week."""
    created: date | None
    software: str
    """The program that wrote the file."""
    version: FileVersion
    """The file's size, and its tag or the time of its last change."""
    chunks: tuple[Chunk, ...] | None = None
    """The chunks to read. With None, they are all those in the file's table, which is read anew."""
    octree: Octree | None = None
    """The index of a COPC file or an EPT tree."""

    @property
    def is_remote(self) -> bool:
        """Whether the points must be fetched."""
        return isinstance(self.path, Address)


def read_header(path: Location, is_glance: bool = False) -> FileHeader:
    """Read the header of a file. Raise ``InputError`` if it cannot be read or is damaged.

    A glance tells where the file lies, mostly in one request. Of the points it sees only the first.
    """
    with open_stream(path) as stream:
        header = read_stream_header(path, stream, version_of(stream), is_glance)
        if is_glance:
            return header
        prefetch(stream, fingerprint_spans(stream))
        # A worker reads a local table faster than it could be sent one.
        chunks = header.chunks if header.is_remote else None
        return replace(header, fingerprint=stream_fingerprint(stream), chunks=chunks)


def read_stream_header(
    path: Location, stream: BinaryIO, version: FileVersion, is_glance: bool = False
) -> FileHeader:
    """Return the header of an open file, with its chunks but without a fingerprint."""
    file_size = version.size
    header = _parse(path, stream, file_size)
    scales, offsets = header.scales.tolist(), header.offsets.tolist()
    if not all(map(math.isfinite, offsets)) or not all(0 < scale <= MAX_SCALE for scale in scales):
        raise damage_error(path, f"its header has the scales {scales} and the offsets {offsets}")
    laszip = _laszip_record(path, header)
    start, count = header.offset_to_point_data, header.point_count
    if laszip is None and not is_glance:
        _check_plain_size(path, stream, header, file_size)
    # A file that claims no points but has room for some is read too, so that its fault is named.
    chunks = []
    if not is_glance and (count > 0 or file_size > start + MAX_EMPTY_BYTES):
        chunks = read_chunks(path, stream, start, count, header.point_format.size, laszip)
    elif count > 0 and start + TABLE_POINTER_BYTES + header.point_format.size <= file_size:
        chunks = [Chunk(start + TABLE_POINTER_BYTES * bool(laszip), header.point_format.size, 1)]
    (west, south, lowest), (east, north, highest) = header.mins.tolist(), header.maxs.tolist()
    projection, hierarchy = _read_records(path, stream, header, file_size)
    stream.seek(0)
    octree = copc_octree(stream.read(COPC_INFO.size), hierarchy) if laszip else None
    return FileHeader(
        path=path,
        count=count,
        count_adds_up=sum(header.number_of_points_by_return.tolist()) == count,
        has_later_returns=bool(header.number_of_points_by_return[1:].any()),
        bounds=(west, south, east, north),
        z_range=(lowest, highest),
        scales=tuple(scales),
        offsets=tuple(offsets),
        point_format=header.point_format.id,
        point_size=header.point_format.size,
        points_start=start,
        laszip=laszip,
        projection=tuple(projection.items()),
        prefers_wkt=bool(header.global_encoding.wkt),
        piece_count=len(split_pieces(chunks)),
        fingerprint="",
        times=sample_times(stream, chunks, header.point_format.id),
        has_standard_time=bool(header.global_encoding.gps_time_type),
        created=header.creation_date,
        software=str(header.generating_software),
        version=version,
        chunks=tuple(chunks),
        octree=octree,
    )


def _parse(path: Location, stream: BinaryIO, file_size: int) -> "LasHeader":
    """Parse the header and the VLRs with laspy, once it is clear that they fit in the file."""
    import laspy

    first_bytes = stream.read(MIN_HEADER_BYTES)
    if first_bytes.startswith(TIFF_SIGNATURES):
        raise InputError(
            f"{path} is not a LAS or LAZ file, but a raster. If it holds canopy heights, list it "
            "as canopy in [lidar], or add --canopy."
        )
    if first_bytes and not first_bytes.startswith(b"LASF"):
        raise InputError(f"{path} is not a LAS or LAZ file: it does not begin with 'LASF'.")
    if len(first_bytes) < MIN_HEADER_BYTES:
        raise damage_error(path, f"it has only {file_size} bytes")
    # laspy would allocate and loop for whatever these two numbers claim.
    points_start, vlr_count = START_AND_VLR_COUNT.unpack_from(first_bytes)
    if points_start > file_size or vlr_count * VLR_HEADER_BYTES > points_start:
        raise damage_error(path, f"its header describes more than its {file_size:,} bytes can hold")
    stream.seek(0)
    try:
        header = laspy.LasHeader.read_from(stream, read_evlrs=False)
    except (laspy.LaspyException, ValueError, OverflowError, struct.error) as error:
        raise damage_error(path, f"its header cannot be read ({error!r})") from error
    # LAS 1.4 has a new count of points, and keeps the older "legacy" one beside it. Where they
    # differ, the legacy one holds unless it is 0 (section 2.1 of the specification, revision 15).
    legacy_count, *legacy_by_return = LEGACY_COUNTS.unpack_from(first_bytes)
    counts_differ = legacy_count > 0 and legacy_count != header.point_count
    if counts_differ and header.point_count < LEGACY_COUNT_LIMIT:
        header.point_count = legacy_count
        header.number_of_points_by_return[:] = legacy_by_return + [0] * 10  # for returns 6 to 15
    return header


def _laszip_record(path: Location, header: "LasHeader") -> bytes | None:
    """Return the record that describes the compression, or None if the file is not compressed."""
    if not header.are_points_compressed:
        return None
    records = header.vlrs.get("LasZipVlr")
    if not records:
        raise damage_error(path, "it is compressed but does not say how")
    record = bytes(records[0].record_data)
    if record.startswith(UNCHUNKED_COMPRESSOR):
        raise InputError(
            f"The lidar file {path} is in the first version of LAZ, which has no chunks. Compress "
            "it again with a current laszip."
        )
    return record


def _check_plain_size(
    path: Location, stream: BinaryIO, header: "LasHeader", file_size: int
) -> None:
    """Refuse an uncompressed file that holds more or fewer points than its header claims."""
    later_sections = [header.start_of_waveform_data_packet_record]
    if header.number_of_evlrs:
        later_sections.append(header.start_of_first_evlr)
    start, point_size = header.offset_to_point_data, header.point_format.size
    end = min([file_size, *(position for position in later_sections if position >= start)])
    capacity, spare_bytes = divmod(end - start, point_size)
    if capacity > header.point_count:
        # Padding after the points is harmless; points that the count leaves out are not.
        stream.seek(start + header.point_count * point_size)
        next_record = stream.read(point_size)
        is_zeros = not any(next_record)
        # Uncounted points would fill whole records. So other bytes pass as padding only if they
        # end in part of a record, and also do not read as a point.
        ends_in_part_of_record = spare_bytes > 0
        if is_zeros or (ends_in_part_of_record and not _could_be_point(next_record, header)):
            return
    if capacity != header.point_count:
        raise damage_error(
            path, f"its header claims {header.point_count:,} points but it has {capacity:,}"
        )


def _could_be_point(record: bytes, header: "LasHeader") -> bool:
    """Return whether some bytes, read as a point, lie anywhere near the header's bounds.

    The margin is wide, because a header with a stale count has stale bounds too.
    """
    xyz = header.scales * struct.unpack_from("<3i", record) + header.offsets
    lowest, highest = header.mins - STALE_BOUNDS_MARGIN, header.maxs + STALE_BOUNDS_MARGIN
    return bool(all(lowest < xyz) and all(xyz < highest))


def sample_times(stream: BinaryIO, chunks: Sequence[Chunk], point_format: int) -> tuple[float, ...]:
    """Return the GPS times of the first points of a few chunks, in rising order.

    This needs no decoding, because the first point of a chunk is never compressed.
    """
    time_position = TIME_POSITION[point_format]
    if not time_position:
        return ()
    times: list[float] = []
    sample = evenly_spaced(chunks, CHUNKS_SAMPLED_FOR_TIME)
    positions = [chunk.position + time_position for chunk in sample]
    prefetch(stream, [(position, position + 8) for position in positions])
    for position in positions:
        stream.seek(position)
        times += struct.unpack("<d", stream.read(8))
    return tuple(sorted(time for time in times if 0 < abs(time) < MAX_GPS_TIME_S))


def _read_records(
    path: Location, stream: BinaryIO, header: "LasHeader", file_size: int
) -> tuple[dict[int, bytes], range | None]:
    """Return the records that describe the CRS by their id, and the bytes of any COPC hierarchy."""
    records = {
        record.record_id: bytes(record.record_data_bytes())
        for record in header.vlrs
        if record.user_id == PROJECTION_USER_ID
    }
    # laspy would load every extended record, and those of waveforms can be gigabytes.
    position, hierarchy = header.start_of_first_evlr, None
    for _ in range(header.number_of_evlrs):
        if position + EVLR_HEADER.size > file_size:
            raise damage_error(path, "it ends before its extended records")
        stream.seek(position)
        user_id, record_id, length = EVLR_HEADER.unpack(stream.read(EVLR_HEADER.size))
        position += EVLR_HEADER.size + length
        if position > file_size:
            raise damage_error(path, "it ends within its extended records")
        if user_id.rstrip(b"\0") == PROJECTION_USER_ID.encode():
            records[record_id] = stream.read(length)
        elif (user_id.rstrip(b"\0"), record_id) == (COPC_USER_ID.encode(), COPC_HIERARCHY_RECORD):
            hierarchy = range(position - length, position)
    return records, hierarchy
