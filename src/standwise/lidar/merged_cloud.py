"""Gather the returns of several files in one frame, remembering which file each came from.

A *frame* is a box of whole 20 m *patches*. Lengths are ticks of 0.1 mm. A file's *rank* decides
which copy of a duplicated return is kept: that of the lowest rank.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import GROUND, Box, Columns, Provenance, SortedCloud, low_bits
from standwise.lidar.duplicates import find_duplicates
from standwise.lidar.grouping import fast_take, lowest_returns

Piece = tuple[Provenance, Callable[[], SortedCloud]]
"""A piece of a file: the facts of the file, and a function that loads the piece's returns. There
may be many pieces, so they are loaded one at a time."""


@dataclass(frozen=True)
class MergedCloud:
    """The returns of several files, one file after another. x and y count from a frame's corner."""

    columns: Columns
    sources: list[Provenance]
    """The facts of each file."""
    starts: NDArray[np.int64]
    """The returns of file ``i`` are ``starts[i]:starts[i + 1]`` of each column."""

    @classmethod
    def gather(cls, pieces: Sequence[Piece], frame: Box) -> Self:
        """Return the pieces' returns in a frame of whole patches, with the files in order of rank.

        A column that only some files have is zero for the others.
        """
        pieces = sorted(pieces, key=_rank_and_flight)
        # First count the returns and find their columns, so that each column is allocated once.
        counts: Counter[Provenance] = Counter()
        dtypes = {axis: np.dtype("i4") for axis in "xyz"} | {"kind": np.dtype("u1")}
        for source, load in pieces:
            cloud = load()
            counts[source] += cloud.count(frame)
            dtypes |= {name: values.dtype for name, values in cloud.columns.items()}
        columns = {name: np.zeros(counts.total(), dtype) for name, dtype in dtypes.items()}
        # Then copy the returns. A run is a slice of consecutive returns that lie in the frame.
        start = 0
        for _, load in pieces:
            cloud = load()
            for run in cloud.runs(frame):
                stop = start + run.stop - run.start
                for name, values in cloud.columns.items():
                    columns[name][start:stop] = values[run]
                start = stop
        # The pieces keep only the low 32 bits of x and y, so the difference wraps to its true
        # value.
        columns["x"] -= low_bits(frame.left)
        columns["y"] -= low_bits(frame.top)
        sources = [source for source, count in counts.items() if count > 0]
        return cls(columns, sources, np.cumsum([0, *(counts[source] for source in sources)]))

    @classmethod
    def gather_lowest(cls, pieces: Sequence[Piece], frame: Box) -> Self:
        """Return only the lowest return of each square metre of each piece in a frame."""
        thinned = [(source, _thin_to_lowest(load(), frame)) for source, load in pieces]
        # These clouds are in memory already, so loading one is only a shallow copy.
        return cls.gather([(source, partial(replace, cloud)) for source, cloud in thinned], frame)

    @cached_property
    def ground_indices(self) -> NDArray[np.int64]:
        """The indices of the returns that are classed as ground."""
        return np.flatnonzero((self.columns["kind"] & GROUND) > 0)

    def take(self, indices: NDArray[np.int64]) -> "MergedCloud":
        """Return the returns at these indices, which must be in rising order."""
        columns = {name: fast_take(values, indices) for name, values in self.columns.items()}
        return MergedCloud(columns, self.sources, np.searchsorted(indices, self.starts))

    def file_columns(self, file: int) -> Columns:
        """Return the columns of one file, which is given by its position in ``sources``."""
        run = slice(self.starts[file], self.starts[file + 1])
        return {name: values[run] for name, values in self.columns.items()}

    def duplicates(self, box: Box | None = None) -> NDArray[np.int64]:
        """Return the indices of the returns that repeat an earlier file's, in a box or anywhere."""
        return find_duplicates(self.columns, self.sources, self.starts, box)


def _rank_and_flight(piece: Piece) -> tuple:
    """Return the key by which pieces are sorted."""
    source, _ = piece
    return source.rank, source.flight


def _thin_to_lowest(cloud: SortedCloud, frame: Box) -> SortedCloud:
    """Return the lowest return of each square metre of a cloud within a frame."""
    is_lowest = np.zeros(len(cloud.columns["x"]), np.bool_)
    for run in cloud.runs(frame):
        is_lowest[run][lowest_returns(cloud.columns_of(run, frame))] = True
    return cloud.subset(is_lowest)
