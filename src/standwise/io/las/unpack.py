"""From point records to columns on the lattice."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.cloud import (
    DAY_S,
    GROUND,
    HOUR_S,
    LATEST_WEEK_TIME_S,
    NO_DAY,
    NOT_LAST,
    OPEN,
    WEEK_S,
)
from standwise.io.las.classes import IGNORED, NOISE

COLUMN_TYPES = {
    "x": "i8",
    "y": "i8",
    "z": "i4",
    "kind": "u1",
    "intensity": "u2",
    "time": "u4",
    "day": "i2",
    "hour": "u1",
}
TALLIES = ("withheld", "noise", "ground", "numbered", "blank", "ignored", "open")
STANDARD_TIME_SHIFT_S = 1e9
MAX_TIME_S = -NO_DAY * DAY_S
"""Ninety years from the zero of standard time: a greater value gives no day."""


@njit(cache=True, nogil=True)
def _word(raw: NDArray[np.uint8], at: int) -> np.int32:
    return np.int32(
        raw[np.uint64(at)]
        | raw[np.uint64(at + 1)] << 8
        | raw[np.uint64(at + 2)] << 16
        | raw[np.uint64(at + 3)] << 24
    )


@njit(cache=True, nogil=True)
def _double(raw: NDArray[np.uint8], at: int) -> np.float64:
    bits = np.int64(_word(raw, at + 4)) << 32 | np.int64(_word(raw, at)) & 0xFFFFFFFF
    return np.int64(bits).view(np.float64)


@njit(cache=True, nogil=True)
def _microseconds(seconds: float) -> int:
    """The low bits of the time of the GPS week, however it was saved; 0 if there is none."""
    if not 0 < abs(seconds) < 1e12:
        return 0
    # Copies must match even if only one has the header's flag for standard time.
    if not 0 < seconds < LATEST_WEEK_TIME_S:
        seconds += STANDARD_TIME_SHIFT_S % WEEK_S
    seconds -= WEEK_S * np.floor(seconds / WEEK_S)
    return max(int(seconds * 1e6 + 0.5) & 0xFFFFFFFF, 1)


@njit(cache=True, nogil=True)
def unpack(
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
    day: NDArray[np.int16],
    hour: NDArray[np.uint8],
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
            seconds = _double(raw, at + time_position) if time_position else 0.0
            time[kept] = _microseconds(seconds)
            if len(day):
                day[kept] = seconds // DAY_S if 0 < abs(seconds) < MAX_TIME_S else NO_DAY
        if len(hour):
            seconds = _double(raw, at + time_position)
            is_of_week = 0 < seconds < LATEST_WEEK_TIME_S
            hour[kept] = 1 + int(seconds / HOUR_S) % int(WEEK_S / HOUR_S) if is_of_week else 0
        kept += 1
    tallies[2] += grounds
    tallies[3] += numbered
    tallies[6] += opens
    return kept, (left, top, right, bottom, low, high)
