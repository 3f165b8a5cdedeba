"""Build a minimal TIFF file in memory, so that GDAL can interpret a LAS file's GeoTIFF keys."""

import struct

import numpy as np
from numpy.typing import NDArray

Tags = dict[int, NDArray]
"""The values of TIFF tags, by the tag's number."""

WIDTH, HEIGHT, BITS_PER_SAMPLE, PHOTOMETRIC = 256, 257, 258, 262
STRIP_OFFSETS, STRIP_BYTE_COUNTS = 273, 279
GEO_KEYS, GEO_DOUBLES, GEO_TEXT = 34735, 34736, 34737
"""The three tags of GeoTIFF. A LAS file uses the same numbers as the ids of its records."""

_ONE_PIXEL = {
    WIDTH: 1,
    HEIGHT: 1,
    BITS_PER_SAMPLE: 8,
    PHOTOMETRIC: 1,  # grey
    STRIP_OFFSETS: 8,  # The pixel is never read, so any byte of the file will do.
    STRIP_BYTE_COUNTS: 1,
}
_HEADER = b"II+\0" + struct.pack("<HHQ", 8, 0, 16)
"""A little-endian BigTIFF, with offsets of 8 bytes and its directory of tags at byte 16."""
_FIELD_TYPES = {np.dtype("u1"): 2, np.dtype("<u2"): 3, np.dtype("<f8"): 12}
"""The TIFF codes for text, short integers and doubles."""
_ENTRY = struct.Struct("<HHQ8s")
"""A tag's number, its type, its count of values, and the values or their position in the file."""
_MAX_INLINE_BYTES = 8


def one_pixel_image(further_tags: Tags) -> bytes:
    """Return the bytes of a TIFF image of one pixel that carries these tags."""
    tags = {tag: np.array([value], "<u2") for tag, value in _ONE_PIXEL.items()} | further_tags
    entry_count, end_of_directory = struct.pack("<Q", len(tags)), struct.pack("<Q", 0)
    directory_bytes = len(entry_count) + _ENTRY.size * len(tags) + len(end_of_directory)
    entries, long_values = b"", b""
    for tag, array in sorted(tags.items()):
        value = array.tobytes()
        if len(value) > _MAX_INLINE_BYTES:
            # A long value follows the directory, and must begin at an even byte.
            position = len(_HEADER) + directory_bytes + len(long_values)
            long_values += value + b"\0" * (len(value) % 2)
            value = struct.pack("<Q", position)
        entries += _ENTRY.pack(tag, _FIELD_TYPES[array.dtype], array.size, value)
    return _HEADER + entry_count + entries + end_of_directory + long_values
