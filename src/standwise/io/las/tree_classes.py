"""Find the classes that hold trees in a file, although today's standard gives them to structures.

Point formats 0 to 5 give the classes of ``ONCE_RESERVED`` no meaning. Some vendors put wires,
towers and bridges in them, and others trees or the overlap of flight lines. A class *holds trees*
if it has many returns, in much of the area, and is shaped like crowns. That is judged in each file,
and in its delivery (see ``deliveries``) for the files that have too little of the class to tell.

The shape is seen in *neighbourhoods*, each of which is a return of the class and those nearest to
it. A neighbourhood is a line on a wire, a plane on a deck or roof, and *bulky* in a crown.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.execution import in_waiting_threads
from standwise.io.las.classes import LEGACY_CLASS_MASK, ONCE_RESERVED
from standwise.io.las.header import FIRST_EXTENDED_FORMAT, FileHeader
from standwise.io.las.records import sample_records
from standwise.io.remote.fetching import FetchError

SAMPLED_CHUNKS = 6
GLANCE_RETURNS_PER_CHUNK = 1000
"""The number of returns that are read from each sampled chunk of most files."""
SQUARE_M = 5
"""The area that a class covers is counted in squares of this side."""
MIN_SHARE_OF_RETURNS, MIN_SHARE_OF_SQUARES = 0.1, 0.5
"""Towers do not have more than these shares of both the returns and the area."""
NEIGHBOURS, MAX_NEIGHBOURHOODS = 8, 2000
CUBE_M = 1.0
"""A class is thinned to a return in each cube of this side, so that dense lidar looks the same."""
MAX_FLAT_SD_M = 0.15
"""A neighbourhood has no extent in a direction in which its standard deviation is below this."""
MIN_BULKY_SHARE = 1 / 3
"""More than this share of the neighbourhoods are bulky in a class that holds trees."""


class ScaledFile(NamedTuple):
    """A file's header, and its units of X and of Z in metres."""

    header: FileHeader
    unit_m: float
    z_unit_m: float


class _Evidence(NamedTuple):
    """Counts from a sample that has some returns of one class. Those of several files add up."""

    returns: int
    all_returns: int
    squares: int
    all_squares: int
    neighbourhoods: int
    bulky: int
    lines: int

    @property
    def shows_trees(self) -> bool:
        """Whether the class is common, widespread and shaped like crowns."""
        return (
            self.returns > MIN_SHARE_OF_RETURNS * self.all_returns
            and self.squares > MIN_SHARE_OF_SQUARES * self.all_squares
            and self.bulky > MIN_BULKY_SHARE * self.neighbourhoods
        )

    @property
    def shows_wires(self) -> bool:
        """Whether most of the class lies in lines."""
        return self.lines > self.neighbourhoods / 2


def tree_classes(delivery: Sequence[ScaledFile]) -> list[set[int]]:
    """Return the classes of ``ONCE_RESERVED`` that hold trees in each file of one delivery."""
    if delivery[0].header.point_format >= FIRST_EXTENDED_FORMAT:
        return [set() for _ in delivery]
    if any(file.header.is_remote for file in delivery):
        # A sample is costly to fetch. A class common enough to hold trees shows at a glance.
        causes = in_waiting_threads(_glance_gives_cause, [file.header for file in delivery])
        if not any(causes):
            return [set() for _ in delivery]
    else:
        causes = [len(delivery) == 1 or _glance_gives_cause(file.header) for file in delivery]
    # A few files are sampled for the whole delivery. Any other is sampled if a glance gives cause.
    spaced = set(np.linspace(0, len(delivery) - 1, SAMPLED_CHUNKS, dtype=int).tolist())
    evidence: list[dict[int, _Evidence]] = []
    for position, file in enumerate(delivery):
        if causes[position]:
            evidence.append(_gather_evidence(file, SAMPLED_CHUNKS))
        elif position in spaced:
            evidence.append(_gather_evidence(file, SAMPLED_CHUNKS // len(spaced)))
        else:
            evidence.append({})

    classes: list[set[int]] = [set() for _ in delivery]
    for number in set().union(*evidence):
        # Files that lack the class, or that plainly have wires in it, say nothing of its trees.
        found = {position: seen[number] for position, seen in enumerate(evidence) if number in seen}
        with_wires = {position for position, counts in found.items() if counts.shows_wires}
        pooled = [counts for position, counts in found.items() if position not in with_wires]
        if pooled and _Evidence(*np.sum(pooled, axis=0)).shows_trees:
            with_trees = set(range(len(delivery))) - with_wires
        else:
            with_trees = {position for position, counts in found.items() if counts.shows_trees}
        for position in with_trees:
            classes[position].add(number)
    return classes


def _glance_gives_cause(header: FileHeader) -> bool:
    """Return whether a very small sample of a file has any class of ``ONCE_RESERVED``."""
    try:
        records = np.concatenate(sample_records(header, SAMPLED_CHUNKS, GLANCE_RETURNS_PER_CHUNK))
    except FetchError:
        raise
    except InputError:  # Damage is reported when the file is needed.
        return False
    return bool(np.isin(records["flags"] & LEGACY_CLASS_MASK, ONCE_RESERVED).any())


def _gather_evidence(file: ScaledFile, chunk_count: int) -> dict[int, _Evidence]:
    """Sample a file, and return the evidence on each class of ``ONCE_RESERVED`` that is found."""
    try:
        records = np.concatenate(sample_records(file.header, chunk_count))
    except FetchError:
        raise
    except InputError:
        return {}
    classes = records["flags"] & LEGACY_CLASS_MASK
    numbers = np.intersect1d(np.flatnonzero(np.bincount(classes)), ONCE_RESERVED).tolist()
    if not numbers:
        return {}
    stored = np.column_stack([records[axis] for axis in "xyz"])
    units_m = (file.unit_m, file.unit_m, file.z_unit_m)
    xyz_m = (stored * file.header.scales + file.header.offsets) * units_m
    squares = _bin_numbers(xyz_m[:, :2], SQUARE_M)
    all_squares = len(np.unique(squares))
    evidence = {}
    for number in numbers:
        is_in_class = classes == number
        dimensions = _neighbourhood_dimensions(xyz_m[is_in_class])
        evidence[number] = _Evidence(
            returns=int(is_in_class.sum()),
            all_returns=len(records),
            squares=len(np.unique(squares[is_in_class])),
            all_squares=all_squares,
            neighbourhoods=len(dimensions),
            bulky=int(np.sum(dimensions == 3)),
            lines=int(np.sum(dimensions == 1)),
        )
    return evidence


def _neighbourhood_dimensions(xyz_m: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return in how many directions each neighbourhood extends: 1 if a line, and 3 if bulky."""
    from scipy.spatial import KDTree

    _, one_per_cube = np.unique(_bin_numbers(xyz_m, CUBE_M), return_index=True)
    points = xyz_m[one_per_cube]
    if len(points) < NEIGHBOURS:
        return np.empty(0, np.int64)
    centres = points[:: len(points) // MAX_NEIGHBOURHOODS + 1]
    _, nearest = KDTree(points).query(centres, k=NEIGHBOURS)
    offsets = points[nearest] - points[nearest].mean(axis=1, keepdims=True)
    sd_m = np.linalg.svd(offsets, compute_uv=False) / np.sqrt(NEIGHBOURS)
    return np.sum(sd_m > MAX_FLAT_SD_M, axis=1)


def _bin_numbers(coordinates_m: NDArray[np.float64], side_m: float) -> NDArray[np.int64]:
    """Return a number for the square or cube of this side in which each point lies."""
    numbers = np.zeros(len(coordinates_m), np.int64)
    for along_axis in np.floor(coordinates_m.T / side_m).astype(np.int64):
        numbers = numbers * (np.ptp(along_axis) + 1) + (along_axis - along_axis.min())
    return numbers
