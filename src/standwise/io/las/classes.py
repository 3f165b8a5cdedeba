"""How each class of return is treated (ASPRS LAS 1.4 R15, tables 9 and 17).

Every class number gets a *role*. Its returns are ground, or open ground such as roofs, or are
dropped as noise, or are dropped as objects such as wires. A class with no role is vegetation.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from standwise.cloud import GROUND, OPEN
from standwise.errors import InputError
from standwise.io.las.header import FIRST_EXTENDED_FORMAT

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


def class_roles(given: Classes, point_format: int, with_trees: Collection[int]) -> bytes:
    """Return the role of every class number in a file, as one byte for each.

    A list that the user has ``given`` replaces the default list of that role. ``with_trees`` comes
    from ``tree_classes``.
    """
    roles = np.full(CLASS_COUNT, VEGETATION, np.uint8)
    for role in ROLES.keys() - given.keys():
        roles[list(DEFAULT_CLASSES[role])] = ROLES[role]
    if point_format >= FIRST_EXTENDED_FORMAT:
        roles[KEY_POINTS] = VEGETATION
    else:
        roles[list(with_trees)] = VEGETATION
    for role, numbers in given.items():
        roles[list(numbers)] = ROLES[role]
    # Noise is dropped like the other ignored classes, but the notes count it apart.
    roles[[number for number in NOISE_CLASSES if roles[number] == IGNORED]] = NOISE
    return roles.tobytes()
