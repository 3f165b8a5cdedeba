"""The ground that classification finds under the points of a frame."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import GROUND, NOT_LAST, SQUARE, SQUARE_MARGIN, TICKS, Box, Columns, Provenance
from standwise.lidar.classify.mesh import SPAN
from standwise.lidar.classify.square import SquareGround
from standwise.lidar.ground import NO_GROUND
from standwise.lidar.grouping import group, lowest_returns
from standwise.lidar.merged_cloud import MergedCloud, Piece
from standwise.lidar.surveys import split_surveys


class GroundClassifier:
    """Squares are classified when first asked for. Points are in the box, in the frame's ticks."""

    def __init__(
        self,
        parts: Sequence[Piece],
        survey: Sequence[Provenance],
        frame: Box,
        box: Box,
        heeds_classes: bool,
    ) -> None:
        self._parts, self._survey = parts, set(survey)
        self._heeds_classes = heeds_classes
        self._wide = box.snapped(SQUARE).padded(SQUARE_MARGIN)
        self._inner = box.snapped(SQUARE).seen_from(frame)
        self._squares: dict[int, SquareGround] = {}

    @property
    def was_used(self) -> bool:
        return bool(self._squares)

    def under(self, x: NDArray[np.int32], y: NDArray[np.int32]) -> NDArray[np.int32]:
        ground = np.full(len(x), NO_GROUND, np.int32)
        for key, chosen, east, south in self.by_square(x, y):
            ground[chosen] = self.square(key).under(east, south)
        return ground

    def raised_surfaces(
        self, x: NDArray, y: NDArray, z: NDArray
    ) -> tuple[NDArray[np.bool_], NDArray[np.int32]]:
        """Return which returns are on a roof, and the level of any ledge under each."""
        on_roof, ledge = np.zeros(len(x), np.bool_), np.empty(len(x), np.int32)
        for key, chosen, east, south in self.by_square(x, y):
            on_roof[chosen] = self.square(key).on_roof(east, south, z[chosen])
            ledge[chosen] = self.square(key).ledge_under(east, south, z[chosen])
        return on_roof, ledge

    def by_square(self, x: NDArray, y: NDArray) -> Iterator[tuple[int, NDArray, NDArray, NDArray]]:
        """Yield each square's key, its points, and their place from the corner of its margin."""
        left, top, right, bottom = self._inner
        across, down = (right - left) // SQUARE, (bottom - top) // SQUARE
        order, starts = group((y - top) // SQUARE * across + (x - left) // SQUARE, across * down)
        for key in np.flatnonzero(np.diff(starts)).tolist():
            row, column = divmod(key, across)
            chosen = order[starts[key] : starts[key + 1]]
            east = x.take(chosen) - (left + column * SQUARE - SQUARE_MARGIN)
            south = y.take(chosen) - (top + row * SQUARE - SQUARE_MARGIN)
            yield key, chosen, east, south

    def window(self, key: int) -> Box:
        """Return a square with its margin, on the map."""
        row, column = divmod(key, (self._inner.right - self._inner.left) // SQUARE)
        left, top = self._wide.left + column * SQUARE, self._wide.top + row * SQUARE
        return Box(left, top, left + SPAN, top + SPAN)

    def lowest_around(self, key: int) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
        """Return the lowest return of each square metre of a window, and the kind of each."""
        left, top, right, bottom = self.window(key).seen_from(self._wide)
        x, y, z, kind = (self._lowest[name] for name in ("x", "y", "z", "kind"))
        first, last = np.searchsorted(y // TICKS, [top // TICKS, bottom // TICKS])
        chosen = first + np.flatnonzero((x[first:last] >= left) & (x[first:last] < right))
        return np.column_stack([x[chosen] - left, y[chosen] - top, z[chosen]]), kind[chosen]

    def square(self, key: int) -> SquareGround:
        if key not in self._squares:
            points, kind = self.lowest_around(key)
            is_wary = self._heeds_classes and bool((kind & GROUND).any())
            self._squares[key] = SquareGround.find(points, kind & NOT_LAST > 0, is_wary)
        return self._squares[key]

    @cached_property
    def _lowest(self) -> Columns:
        """Of every square metre, row after row. Files further out may be of other surveys too."""
        stack = MergedCloud.gather_lowest(self._parts, self._wide)
        ours = max(split_surveys(stack, False)[0], key=lambda survey: len(survey & self._survey))
        is_ours = np.repeat([source in ours for source in stack.sources], np.diff(stack.starts))
        columns = stack.take(np.flatnonzero(is_ours)).columns
        chosen = lowest_returns(columns)
        return {name: values[chosen] for name, values in columns.items()}
