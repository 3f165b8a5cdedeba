"""Classify the squares that a box touches, and look up the ground under its points.

Lengths are ticks of 0.1 mm. The map is cut into fixed *squares* of 100 m, and a square's *window*
adds a margin of 80 m. A *survey* is a set of files that were flown together, and *pieces* are the
parts of files. *Delivered ground* is the returns that the files themselves class as ground.

X runs east and y runs south. They count from one of four origins:

1. The map's own origin, for ``frame``, ``box``, ``_windows_on_map`` and the result of ``window``.
2. The top left corner of the *frame*, for the caller's x and y and for ``_squares_in_frame``.
3. The top left corner of the box around all the windows, for the returns in ``_lowest``.
4. The top left corner of one window, for all that is given to a ``SquareGround``.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import GROUND, NOT_LAST, SQUARE, SQUARE_MARGIN, TICKS, Box, Columns, Provenance
from standwise.lidar.classify.mesh import WINDOW_SIDE
from standwise.lidar.classify.square import SquareGround
from standwise.lidar.ground import NO_GROUND
from standwise.lidar.grouping import group_by_key, lowest_returns
from standwise.lidar.merged_cloud import MergedCloud, Piece
from standwise.lidar.surveys import split_surveys


class GroundClassifier:
    """The classified ground of one survey in a box. A square is classified when first needed.

    Squares are numbered row after row. Points must lie in the box, and count from the corner of the
    frame.

    The *test for canopy* (see ``canopy_check``) rejects patches where the surface that was found is
    only the underside of the canopy. With ``uses_ground_class``, it also rejects doubtful patches
    in a window that has delivered ground.
    """

    def __init__(
        self,
        pieces: Sequence[Piece],
        survey: Sequence[Provenance],
        frame: Box,
        box: Box,
        uses_ground_class: bool,
    ) -> None:
        self._pieces, self._survey = pieces, set(survey)
        self._uses_ground_class = uses_ground_class
        self._windows_on_map = box.snapped(SQUARE).padded(SQUARE_MARGIN)
        self._squares_in_frame = box.snapped(SQUARE).seen_from(frame)
        self._classified: dict[int, SquareGround] = {}

    @property
    def was_used(self) -> bool:
        """Whether any square has been classified."""
        return bool(self._classified)

    def ground_under(self, x: NDArray[np.int32], y: NDArray[np.int32]) -> NDArray[np.int32]:
        """Return the ground's elevation under each point in ticks, or ``NO_GROUND``."""
        ground = np.full(len(x), NO_GROUND, np.int32)
        for square, indices, window_x, window_y in self.by_square(x, y):
            ground[indices] = self.square_ground(square).ground_under(window_x, window_y)
        return ground

    def roofs_and_ledges(
        self, x: NDArray, y: NDArray, z: NDArray
    ) -> tuple[NDArray[np.bool_], NDArray[np.int32]]:
        """Return whether each return is on a roof, and any roof or cliff level under it.

        That level is the elevation, in ticks, of a roof or cliff top on which the return may stand.
        It is ``NO_GROUND`` where there is neither.
        """
        on_roof, ledge = np.zeros(len(x), np.bool_), np.empty(len(x), np.int32)
        for square, indices, window_x, window_y in self.by_square(x, y):
            ground = self.square_ground(square)
            on_roof[indices] = ground.is_on_roof(window_x, window_y, z[indices])
            ledge[indices] = ground.ledge_under(window_x, window_y, z[indices])
        return on_roof, ledge

    def by_square(self, x: NDArray, y: NDArray) -> Iterator[tuple[int, NDArray, NDArray, NDArray]]:
        """Yield each square's number, its points' indices, and their x and y in its window."""
        left, top, right, bottom = self._squares_in_frame
        columns, rows = (right - left) // SQUARE, (bottom - top) // SQUARE
        square_of_point = (y - top) // SQUARE * columns + (x - left) // SQUARE
        order, starts = group_by_key(square_of_point, columns * rows)
        for square in np.flatnonzero(np.diff(starts)).tolist():
            row, column = divmod(square, columns)
            indices = order[starts[square] : starts[square + 1]]
            window_x = x.take(indices) - (left + column * SQUARE - SQUARE_MARGIN)
            window_y = y.take(indices) - (top + row * SQUARE - SQUARE_MARGIN)
            yield square, indices, window_x, window_y

    def window(self, square: int) -> Box:
        """Return the box of a square with its margin, on the map."""
        columns = (self._squares_in_frame.right - self._squares_in_frame.left) // SQUARE
        row, column = divmod(square, columns)
        left = self._windows_on_map.left + column * SQUARE
        top = self._windows_on_map.top + row * SQUARE
        return Box(left, top, left + WINDOW_SIDE, top + WINDOW_SIDE)

    def lowest_in_window(self, square: int) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
        """Return the lowest return of each square metre of a window as points, and their kinds.

        A *kind* is a byte of bit flags, such as ``GROUND`` and ``NOT_LAST`` (see ``cloud``).
        """
        left, top, right, bottom = self.window(square).seen_from(self._windows_on_map)
        x, y, z, kind = (self._lowest[name] for name in ("x", "y", "z", "kind"))
        # ``_lowest`` runs row after row of square metres, so the window's rows are one slice.
        start, stop = np.searchsorted(y // TICKS, [top // TICKS, bottom // TICKS])
        inside = start + np.flatnonzero((x[start:stop] >= left) & (x[start:stop] < right))
        return np.column_stack([x[inside] - left, y[inside] - top, z[inside]]), kind[inside]

    def square_ground(self, square: int) -> SquareGround:
        """Return the ground of a square, classifying it if that has not been done."""
        if square not in self._classified:
            points, kind = self.lowest_in_window(square)
            self._classified[square] = SquareGround.classify(
                points,
                is_not_last=(kind & NOT_LAST) > 0,
                is_strict=self._uses_ground_class and bool((kind & GROUND).any()),
            )
        return self._classified[square]

    @cached_property
    def _lowest(self) -> Columns:
        """The survey's lowest return in each square metre of all the windows, row after row."""
        cloud = MergedCloud.gather_lowest(self._pieces, self._windows_on_map)
        # The windows reach beyond the frame to more files, so the surveys are told apart again.
        surveys, _ = split_surveys(cloud, prefers_normalised=False)
        # Take the survey that has the most files in common with the one that is being classified.
        files = max(surveys, key=lambda survey: len(survey & self._survey))
        in_survey = np.repeat([source in files for source in cloud.sources], np.diff(cloud.starts))
        columns = cloud.take(np.flatnonzero(in_survey)).columns
        lowest = lowest_returns(columns)
        return {name: values[lowest] for name, values in columns.items()}
