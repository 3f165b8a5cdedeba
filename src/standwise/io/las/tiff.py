"""A TIFF file of tags alone, in which GDAL is handed a LAS file's GeoTIFF keys."""

import struct

import numpy as np
from numpy.typing import NDArray

Tags = dict[int, NDArray]

WIDTH, HEIGHT = 256, 257
GEO_KEYS, GEO_DOUBLES, GEO_TEXT = 34735, 34736, 34737

_HEADER = b"II+\0" + struct.pack("<HHQ", 8, 0, 16)
_FIELD_TYPES = {np.dtype("u1"): 2, np.dtype("<u2"): 3, np.dtype("<f8"): 12}
_ENTRY = struct.Struct("<HHQ8s")


def directory(tags: Tags) -> bytes:
    """A little-endian BigTIFF with one directory, followed by the values too long for it."""
    start = len(_HEADER) + 16 + _ENTRY.size * len(tags)
    entries, long_values = b"", b""
    for tag, array in sorted(tags.items()):
        value = array.tobytes()
        if len(value) > 8:
            position = start + len(long_values)
            long_values += value + b"\0" * (len(value) % 2)
            value = struct.pack("<Q", position)
        entries += _ENTRY.pack(tag, _FIELD_TYPES[array.dtype], array.size, value)
    return _HEADER + struct.pack("<Q", len(tags)) + entries + struct.pack("<Q", 0) + long_values
