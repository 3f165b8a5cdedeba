"""Turn LAS point records into columns, with coordinates in ticks.

This compiled loop sees every return. It drops those that are withheld or of an unwanted class, and
fills the columns that ``standwise.cloud.SortedCloud`` describes. Its indices are cast to unsigned
integers, which spares numba a test for negative ones.

A *tick* is 0.1 mm, and ``classes`` defines a class's *role*. A GPS time is either the seconds of
its week, or a *standard* time, which counts from 1980.
"""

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
from standwise.io.las.classes import IGNORED, LEGACY_CLASS_MASK, NOISE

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
"""The kinds of return that are counted. ``numbered`` ones have a return number above 0, and
``blank`` ones have zeros for their coordinates, intensity and flags."""
_WITHHELD, _NOISE, _GROUND, _NUMBERED, _BLANK, _IGNORED, _OPEN = range(len(TALLIES))

# The bytes of a record at which its fields begin (ASPRS LAS 1.4 R15, tables 7 and 16).
_X, _Y, _Z, _INTENSITY, _RETURN_NUMBERS, _FLAGS, _EXTENDED_CLASS = 0, 4, 8, 12, 14, 15, 16
_LEGACY_WITHHELD_FLAG, _EXTENDED_WITHHELD_FLAG = 0x80, 0x04

STANDARD_TIME_SHIFT_S = 1e9
"""LAS files store standard GPS time less this many seconds."""
MAX_TIME_S = -NO_DAY * DAY_S
"""A time further from zero than this, about ninety years, is given no day."""


@njit(cache=True, nogil=True)
def _read_int32(records: NDArray[np.uint8], position: int) -> np.int32:
    """Return the little-endian integer in the four bytes from a position."""
    return np.int32(
        records[np.uint64(position)]
        | (records[np.uint64(position + 1)] << 8)
        | (records[np.uint64(position + 2)] << 16)
        | (records[np.uint64(position + 3)] << 24)
    )


@njit(cache=True, nogil=True)
def _read_float64(records: NDArray[np.uint8], position: int) -> np.float64:
    """Return the little-endian float in the eight bytes from a position."""
    high_bits = np.int64(_read_int32(records, position + 4)) << 32
    low_bits = np.int64(_read_int32(records, position)) & 0xFFFFFFFF
    return np.int64(high_bits | low_bits).view(np.float64)


@njit(cache=True, nogil=True)
def _microseconds_of_week(seconds: float) -> int:
    """Return the low 32 bits of a GPS time as microseconds of its week, or 0 for no usable time."""
    if not 0 < abs(seconds) < 1e12:
        return 0
    # The size of the time tells whether it is a standard time, because two copies of a return must
    # match even if only one file has the header's flag for that.
    if not 0 < seconds < LATEST_WEEK_TIME_S:
        seconds += STANDARD_TIME_SHIFT_S % WEEK_S
    seconds -= WEEK_S * np.floor(seconds / WEEK_S)
    return max(int(seconds * 1e6 + 0.5) & 0xFFFFFFFF, 1)


@njit(cache=True, nogil=True)
def unpack(
    records: NDArray[np.uint8],
    record_size: int,
    is_extended: bool,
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
    """Fill the columns from point records, and return the number kept and their extent.

    ``is_extended`` is true for point formats from 6 on. ``roles`` has the role of each class, and
    ``step`` and ``offset`` turn the stored X, Y and Z into ticks. The counts that ``TALLIES`` names
    are added to ``tallies``. The columns from ``intensity`` on are skipped if they are empty.

    The extent is in ticks: left, top, right, bottom, lowest and highest.
    """
    left = top = lowest = np.inf
    right = bottom = highest = -np.inf
    kept = ground_count = open_count = numbered_count = 0
    # One byte holds the return number in its low bits, and above them the pulse's count of returns.
    number_bits = 4 if is_extended else 3
    number_mask = 0b1111 if is_extended else 0b111
    withheld_flag = _EXTENDED_WITHHELD_FLAG if is_extended else _LEGACY_WITHHELD_FLAG
    for start in range(0, len(records), record_size):
        return_numbers = int(records[np.uint64(start + _RETURN_NUMBERS)])
        flags = records[np.uint64(start + _FLAGS)]
        if is_extended:
            class_number = records[np.uint64(start + _EXTENDED_CLASS)]
        else:
            class_number = np.uint8(flags & LEGACY_CLASS_MASK)
        role = int(roles[class_number])
        if flags & withheld_flag:
            tallies[_WITHHELD] += 1
            continue
        if role >= NOISE:  # NOISE and IGNORED are the two highest roles.
            tallies[_IGNORED if role == IGNORED else _NOISE] += 1
            continue

        stored_x = _read_int32(records, start + _X)
        stored_y = _read_int32(records, start + _Y)
        stored_z = _read_int32(records, start + _Z)
        intensity_and_flags = _read_int32(records, start + _INTENSITY)
        if (stored_x | stored_y | stored_z | intensity_and_flags) == 0:
            tallies[_BLANK] += 1
        east = np.rint(stored_x * step[0] + offset[0])
        south = -np.rint(stored_y * step[1] + offset[1])
        up = np.rint(stored_z * step[2] + offset[2])
        left, top, lowest = min(left, east), min(top, south), min(lowest, up)
        right, bottom, highest = max(right, east), max(bottom, south), max(highest, up)

        number = return_numbers & number_mask
        returns_of_pulse = (return_numbers >> number_bits) & number_mask
        is_not_last = (number > 0) & (number < returns_of_pulse)
        ground_count += int(role == GROUND)
        open_count += int(role == OPEN)
        numbered_count += int(number > 0)
        x[kept], y[kept], z[kept] = east, south, up
        # The return number, the role and the flag have separate bits of one byte.
        kind[kept] = number | role | (NOT_LAST * is_not_last)

        if len(intensity):
            intensity[kept] = intensity_and_flags  # The column keeps only the low two bytes.
        if len(time):
            seconds = _read_float64(records, start + time_position) if time_position else 0.0
            time[kept] = _microseconds_of_week(seconds)
            if len(day):
                day[kept] = seconds // DAY_S if 0 < abs(seconds) < MAX_TIME_S else NO_DAY
        if len(hour):
            seconds = _read_float64(records, start + time_position)
            is_of_week = 0 < seconds < LATEST_WEEK_TIME_S
            # The hours of the week count from 1, and 0 stands for any other kind of time.
            hour[kept] = 1 + int(seconds / HOUR_S) % int(WEEK_S / HOUR_S) if is_of_week else 0
        kept += 1
    tallies[_GROUND] += ground_count
    tallies[_NUMBERED] += numbered_count
    tallies[_OPEN] += open_count
    return kept, (left, top, right, bottom, lowest, highest)
