"""What each class of return is taken for (ASPRS LAS 1.4 R15, tables 9 and 17)."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from standwise.cloud import GROUND, OPEN
from standwise.errors import InputError
from standwise.io.las.header import FIRST_EXTENDED_FORMAT, FileHeader
from standwise.io.las.records import sample_records

Classes = Mapping[Any, Collection[int]]
"""Class numbers under ``ground``, ``open`` or ``ignore``."""

NOISE, IGNORED = 0x40, 0x80
ROLES = {"ground": GROUND, "open": OPEN, "ignore": IGNORED}
NOISE_CLASSES = (7, 18)
KEY_POINTS = 8
DEFAULT_CLASSES = {
    "ground": (2, KEY_POINTS, 9),
    "open": (6, 17),
    "ignore": (*NOISE_CLASSES, 13, 14, 15, 16, 19, 22),
}
ONCE_RESERVED = (13, 14, 15, 16, 17, 19, 22)
"""Formats 0 to 5 give these no meaning, and some vendors put trees or overlap in them."""
SAMPLED_CHUNKS = 6
SQUARE_M = 5


def check_classes(given: Classes) -> None:
    if unknown := sorted(set(given) - set(ROLES)):
        raise InputError(f"classes has '{unknown[0]}', but it takes {', '.join(ROLES)}.")
    numbers = [number for listed in given.values() for number in set(listed)]
    for number in numbers:
        if number not in range(256):
            raise InputError(f"classes has {number!r}, but a class is a number from 0 to 255.")
        if numbers.count(number) > 1:
            raise InputError(f"classes has {number} in two lists. Keep it in one.")


def class_roles(given: Classes, point_format: int, widespread: Collection[int]) -> bytes:
    """The role of each class number; 0 for vegetation. A given list replaces the default one."""
    roles = np.zeros(256, np.uint8)
    for role in ROLES.keys() - given.keys():
        roles[list(DEFAULT_CLASSES[role])] = ROLES[role]
    roles[[KEY_POINTS] if point_format >= FIRST_EXTENDED_FORMAT else list(widespread)] = 0
    for role, numbers in given.items():
        roles[list(numbers)] = ROLES[role]
    roles[[number for number in NOISE_CLASSES if roles[number] == IGNORED]] = NOISE
    return roles.tobytes()


def widespread_classes(headers: Sequence[FileHeader], unit_m: float) -> list[int]:
    """Once reserved classes with a tenth of the returns, in half the area: no wires or decks."""
    old = [header for header in headers if header.point_format < FIRST_EXTENDED_FORMAT]
    if not old:
        return []
    files = [
        old[index] for index in np.unique(np.linspace(0, len(old) - 1, SAMPLED_CHUNKS, dtype=int))
    ]
    returns, squares, all_squares = np.zeros(32), np.zeros(32), 0
    for header in files:
        try:
            records = np.concatenate(sample_records(header, SAMPLED_CHUNKS // len(files)))
        except InputError:  # damage is reported when the file is needed
            continue
        category = records["flags"] & 31
        returns += np.bincount(category, minlength=32)
        column, row = (
            (records[axis] * (scale * unit_m / SQUARE_M)).astype(np.int64)
            for axis, scale in zip("xy", header.scales[:2], strict=True)
        )
        found = np.unique(((row << 24) + column) << 5 | category)
        squares += np.bincount(found & 31, minlength=32)
        all_squares += len(np.unique(found >> 5))
    is_widespread = (returns > returns.sum() / 10) & (squares > all_squares / 2)
    return [number for number in ONCE_RESERVED if is_widespread[number]]
