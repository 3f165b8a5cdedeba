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


def pack_floats(numbers: ArrayLike, bits: ArrayLike) -> str:
    """Return numbers as compressed text, which ``unpackFloats`` in ``selection_sums.js`` reads.

    Each is rounded to so many significant ``bits``, of at most 53. Ten are about three digits.
    """
    fractions, exponents = np.frexp(np.asarray(numbers, dtype=float))
    rounded = np.ldexp(np.rint(np.ldexp(fractions, bits)), exponents - np.asarray(bits))
    halves = np.ascontiguousarray(rounded, dtype="<f8").reshape(-1).view("<i4").reshape(-1, 2)
    return pack(halves.T)
