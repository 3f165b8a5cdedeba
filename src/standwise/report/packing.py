"""Pack long lists of whole numbers into short texts, which ``unpack`` in ``page.js`` reads."""

import base64
import zlib

import numpy as np
from numpy.typing import ArrayLike

_COMPRESSION_LEVEL = 3
"""Higher levels take several times as long, and gain little on measured values."""


def pack(numbers: ArrayLike) -> str:
    """Return 32-bit integers as compressed text.

    The lowest bytes of all the numbers come first, and the highest last. Those are mostly zero, so
    they take almost no room.
    """
    planes = np.ascontiguousarray(numbers, dtype="<i4").view(np.uint8).reshape(-1, 4).T
    return base64.b64encode(zlib.compress(planes.tobytes(), _COMPRESSION_LEVEL)).decode()
