"""The returns of several files in one frame."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import GROUND, Box, Columns, Provenance, SortedCloud, low_bits
from standwise.lidar.duplicates import find_copies
from standwise.lidar.grouping import lowest_returns, taken

Piece = tuple[Provenance, Callable[[], SortedCloud]]
"""A piece of a file, and how to open it. Pieces are opened one at a time, as there may be many."""


@dataclass(frozen=True)
class MergedCloud:
    """File ``i`` is ``starts[i]:starts[i + 1]``. Coordinates count from the frame's corner."""

    columns: Columns
    sources: list[Provenance]
    starts: NDArray[np.int64]

    @classmethod
    def gather(cls, parts: Sequence[Piece], frame: Box) -> Self:
        """``frame`` is of whole patches."""
        parts = sorted(parts, key=lambda part: (part[0].rank, part[0].flight))
        counts: Counter[Provenance] = Counter()
        types = {axis: np.dtype("i4") for axis in "xyz"} | {"kind": np.dtype("u1")}
        for source, load in parts:
            cloud = load()
            counts[source] += cloud.count(frame)
            types |= {name: values.dtype for name, values in cloud.columns.items()}
        columns = {name: np.zeros(counts.total(), kind) for name, kind in types.items()}
        filled = 0
        for _, load in parts:
            cloud = load()
            for run in cloud.runs(frame):
                for name, values in cloud.columns.items():
                    columns[name][filled : filled + run.stop - run.start] = values[run]
                filled += run.stop - run.start
        columns["x"] -= low_bits(frame.left)
        columns["y"] -= low_bits(frame.top)
        counts = +counts
        return cls(columns, list(counts), np.cumsum([0, *counts.values()]))

    @classmethod
    def gather_lowest(cls, parts: Sequence[Piece], frame: Box) -> Self:
        """Only the lowest return of each square metre of each piece."""
        thinned = [(source, _thinned(load(), frame)) for source, load in parts]
        return cls.gather([(source, partial(replace, cloud)) for source, cloud in thinned], frame)

    @cached_property
    def ground(self) -> NDArray[np.int64]:
        """The returns that are classed as ground."""
        return np.flatnonzero(self.columns["kind"] & GROUND > 0)

    def take(self, chosen: NDArray[np.int64]) -> "MergedCloud":
        """``chosen`` is in rising order."""
        columns = {name: taken(values, chosen) for name, values in self.columns.items()}
        return MergedCloud(columns, self.sources, np.searchsorted(chosen, self.starts))

    def file(self, index: int) -> Columns:
        run = slice(*self.starts[index : index + 2])
        return {name: values[run] for name, values in self.columns.items()}

    def copies(self, box: Box | None = None) -> NDArray[np.int64]:
        return find_copies(self.columns, self.sources, self.starts, box)


def _thinned(cloud: SortedCloud, frame: Box) -> SortedCloud:
    chosen = np.zeros(len(cloud.columns["x"]), np.bool_)
    for run in cloud.runs(frame):
        chosen[run][lowest_returns(cloud.columns_of(run, frame))] = True
    return cloud.subset(chosen)
