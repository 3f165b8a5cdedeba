"""Group lidar files into deliveries, within which a class number has one meaning.

A *delivery* is a set of files that adjoin or overlap, were written alike, and were flown in one
season. Only the headers are used. Lengths are ticks of 0.1 mm.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import DAY_S, MAX_ACQUISITION_GAP_DAYS, PATCH, Box
from standwise.io.las.header import FileHeader

MAX_GAP = PATCH
"""Files adjoin if their boxes are no further apart than this."""


def _written_alike(headers: Sequence[FileHeader]) -> list[list[int]]:
    """Group the files' positions by point format, by software, and by having GPS times."""
    groups: dict[tuple[int, str, bool], list[int]] = {}
    for position, header in enumerate(headers):
        key = (header.point_format, header.software, bool(header.times))
        groups.setdefault(key, []).append(position)
    return list(groups.values())


def find_deliveries(headers: Sequence[FileHeader], boxes: NDArray[np.int64]) -> list[list[int]]:
    """Return the positions of the files of each delivery. ``boxes`` has a row for each file."""
    # Times of the week are never a season apart, so they part no files.
    days = np.array([max(header.times, default=0) for header in headers]) / DAY_S
    deliveries = []
    for group in _written_alike(headers):
        unassigned = np.array(group)
        while len(unassigned):
            members, unassigned = [int(unassigned[0])], unassigned[1:]
            for member in members:  # The list grows until its files have no more neighbours.
                is_joined = Box(*boxes[member]).padded(MAX_GAP).meets(boxes[unassigned])
                is_joined &= abs(days[unassigned] - days[member]) <= MAX_ACQUISITION_GAP_DAYS
                members.extend(unassigned[is_joined].tolist())
                unassigned = unassigned[~is_joined]
            deliveries.append(sorted(members))
    return deliveries
