"""Directories of BigTIFF tags, for two things that GDAL cannot be asked to do.

``raster`` writes a COG in time that follows its data and not its bounding box, and ``las_crs``
hands a LAS file's GeoTIFF keys to GDAL.
"""

import struct

import numpy as np
from numpy.typing import NDArray

Tags = dict[int, NDArray]

SIGNATURE = b"II+\0\x08\0\0\0"
CODES = {2: "u1", 3: "<u2", 4: "<u4", 12: "<f8", 16: "<u8"}
TYPES = {kind: np.dtype(code) for kind, code in CODES.items()}
ENTRY = struct.Struct("<HHQ8s")

NEW_SUBFILE_TYPE, WIDTH, HEIGHT = 254, 256, 257
TILE_OFFSETS, TILE_SIZES = 324, 325
GEO_KEYS, GEO_DOUBLES, GEO_TEXT = 34735, 34736, 34737


def read_directory(content: bytes) -> Tags:
    """The tags of the first image of a little-endian BigTIFF."""
    (position,) = struct.unpack_from("<Q", content, len(SIGNATURE))
    (entries,) = struct.unpack_from("<Q", content, position)
    tags = {}
    for index in range(entries):
        tag, kind, count, value = ENTRY.unpack_from(content, position + 8 + index * ENTRY.size)
        if count * TYPES[kind].itemsize <= len(value):
            tags[tag] = np.frombuffer(value, TYPES[kind], count)
        else:
            tags[tag] = np.frombuffer(content, TYPES[kind], count, int.from_bytes(value, "little"))
    return tags


def directories(images: list[Tags], preamble: bytes = b"") -> bytes:
    """The start of a file: the signature, every image's directory, and then their long values."""
    kinds = {dtype: kind for kind, dtype in TYPES.items()}
    preamble = _even(preamble)
    position = len(SIGNATURE) + 8 + len(preamble)
    parts = [SIGNATURE, struct.pack("<Q", position), preamble]
    values_position = position + sum(16 + ENTRY.size * len(tags) for tags in images)
    long_values = []
    for tags in images:
        parts.append(struct.pack("<Q", len(tags)))
        for tag, array in sorted(tags.items()):
            value = array.tobytes()
            if len(value) > 8:
                long_values.append(_even(value))
                value = struct.pack("<Q", values_position)
                values_position += len(long_values[-1])
            parts.append(ENTRY.pack(tag, kinds[array.dtype], array.size, value))
        position += 16 + ENTRY.size * len(tags)
        parts.append(struct.pack("<Q", 0 if tags is images[-1] else position))
    return b"".join(parts + long_values)


def _even(content: bytes) -> bytes:
    return content + b"\0" * (len(content) % 2)
