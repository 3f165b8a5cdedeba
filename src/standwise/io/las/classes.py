"""How each class of return is treated (ASPRS LAS 1.4 R15, tables 9 and 17).

Every class number gets a *role*. Its returns are ground, or open ground such as roofs, or are
dropped as noise, or are dropped as objects such as wires. A class with no role is vegetation.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from standwise.cloud import GROUND, OPEN
from standwise.errors import InputError
from standwise.io.las.header import FIRST_EXTENDED_FORMAT, FileHeader
from standwise.io.las.records import sample_records

Classes = Mapping[Any, Collection[int]]
"""Lists of class numbers, under the keys ``ground``, ``open`` or ``ignore``."""

VEGETATION, NOISE, IGNORED = 0, 0x40, 0x80
"""The roles besides ``GROUND`` and ``OPEN``. Returns of ``NOISE`` or ``IGNORED`` are dropped."""
ROLES = {"ground": GROUND, "open": OPEN, "ignore": IGNORED}
CLASS_COUNT = 256
NOISE_CLASSES = (7, 18)
KEY_POINTS = 8
"""In formats 0 to 5, the class of the ground's model key points. Later formats reserve it."""
DEFAULT_CLASSES = {
    "ground": (2, KEY_POINTS, 9),  # 9 is water
    "open": (6, 17),  # buildings and bridge decks
    # Wires, towers and insulators, overhead structures, and temporal exclusions.
    "ignore": (*NOISE_CLASSES, 13, 14, 15, 16, 19, 22),
}
ONCE_RESERVED = (13, 14, 15, 16, 17, 19, 22)
"""Formats 0 to 5 give these no meaning, and some vendors put trees or overlap in them."""
LEGACY_CLASS_BITS = 5
LEGACY_CLASS_MASK = 2**LEGACY_CLASS_BITS - 1
"""Formats 0 to 5 keep the class in the low five bits of a byte of flags."""
SAMPLED_CHUNKS = 6
SQUARE_M = 5
"""The area that a class covers is counted in squares of this side."""
MIN_SHARE_OF_RETURNS, MIN_SHARE_OF_SQUARES = 0.1, 0.5
"""Wires and bridges never have more than these shares of both the returns and the area."""
_COLUMN_BITS = 24
"""The bits that a square's column takes when it is packed with its row into one integer."""


def check_classes(given: Classes) -> None:
    """Refuse an unknown role, a number that is not a class, and a class that has two roles."""
    if unknown := sorted(set(given) - set(ROLES)):
        raise InputError(f"classes has '{unknown[0]}', but it takes {', '.join(ROLES)}.")
    numbers = [number for listed in given.values() for number in set(listed)]
    for number in numbers:
        if number not in range(CLASS_COUNT):
            raise InputError(f"classes has {number!r}, but a class is a number from 0 to 255.")
        if numbers.count(number) > 1:
            raise InputError(f"classes has {number} in two lists. Keep it in one.")


def class_roles(given: Classes, point_format: int, widespread: Collection[int]) -> bytes:
    """Return the role of every class number in a file, as one byte for each.

    A list that the user has ``given`` replaces the default list of that role. ``widespread`` comes
    from ``widespread_classes``.
    """
    roles = np.full(CLASS_COUNT, VEGETATION, np.uint8)
    for role in ROLES.keys() - given.keys():
        roles[list(DEFAULT_CLASSES[role])] = ROLES[role]
    if point_format >= FIRST_EXTENDED_FORMAT:
        roles[KEY_POINTS] = VEGETATION
    else:
        roles[list(widespread)] = VEGETATION
    for role, numbers in given.items():
        roles[list(numbers)] = ROLES[role]
    # Noise is dropped like the other ignored classes, but the notes count it apart.
    roles[[number for number in NOISE_CLASSES if roles[number] == IGNORED]] = NOISE
    return roles.tobytes()


def widespread_classes(headers: Sequence[FileHeader], unit_m: float) -> list[int]:
    """Return the classes of ``ONCE_RESERVED`` that are too common to be wires or bridges.

    Such a class has over a tenth of the returns and occurs in over half of the area, in a sample
    of the files of formats 0 to 5.
    """
    legacy = [header for header in headers if header.point_format < FIRST_EXTENDED_FORMAT]
    if not legacy:
        return []
    positions = np.unique(np.linspace(0, len(legacy) - 1, SAMPLED_CHUNKS, dtype=int))
    sampled = [legacy[position] for position in positions]
    class_count = 2**LEGACY_CLASS_BITS
    returns_by_class, squares_by_class = np.zeros(class_count), np.zeros(class_count)
    square_count = 0
    for header in sampled:
        try:
            records = np.concatenate(sample_records(header, SAMPLED_CHUNKS // len(sampled)))
        except InputError:  # Damage is reported when the file is needed.
            continue
        classes = records["flags"] & LEGACY_CLASS_MASK
        returns_by_class += np.bincount(classes, minlength=class_count)
        x_scale, y_scale, _ = header.scales
        column = (records["x"] * (x_scale * unit_m / SQUARE_M)).astype(np.int64)
        row = (records["y"] * (y_scale * unit_m / SQUARE_M)).astype(np.int64)
        # Pack each return's square and class into one integer, to find the distinct pairs.
        square = (row << _COLUMN_BITS) + column
        pairs = np.unique((square << LEGACY_CLASS_BITS) | classes)
        squares_by_class += np.bincount(pairs & LEGACY_CLASS_MASK, minlength=class_count)
        square_count += len(np.unique(pairs >> LEGACY_CLASS_BITS))
    is_common = returns_by_class > MIN_SHARE_OF_RETURNS * returns_by_class.sum()
    is_widespread = is_common & (squares_by_class > MIN_SHARE_OF_SQUARES * square_count)
    return [number for number in ONCE_RESERVED if is_widespread[number]]
