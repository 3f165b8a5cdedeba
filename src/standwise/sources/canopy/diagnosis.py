"""Tell from a sample of canopy rasters whether they hold heights, and in which unit.

The sample is a few *squares* of about a hectare from all over the rasters. A square's *top* is the
height of its tall trees, and its *floor* is its lowest value. Heights come down to zero in every
gap, and elevations do not.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.grid import Grid
from standwise.sources.canopy.tiles import CanopyTile, Heights, window_over

SQUARE_M = 100.0
SAMPLED_SQUARES = 12
MAX_TRIED_SQUARES = 400
"""In rasters that are mostly empty, the search for squares with data ends after so many."""
MIN_SQUARE_PIXELS = 16
POSSIBLE_FILLS = (255, 999)
"""These are heights in centimetres, but stand for no data in metres, so they tell nothing."""
TOP_QUANTILE = 0.95
"""A square's top is this quantile of its values, which spikes do not reach."""
MAX_TOP_M = 70.0
"""Hardly any forest has a higher top, so that higher values are not taken for metres unasked."""
MAX_TOP_FEET = 300.0
CENTIMETRE_TOPS = (700.0, 10_000.0)
"""Tops in this range are too high for decimetres, and too low for millimetres."""
MAX_FLOOR_SHARE = 0.5
"""Values are elevations if the floor of most squares is above this share of their top."""
MAX_LOWEST_SHARE, MIN_SQUARES_FOR_LOWEST = 0.15, 4
"""They are so too if, in so many squares, nothing is below this share of the top."""
CUT_M = (0.9, 5.5)
"""A raster whose lowest height is in this range may have been cut off there, to show only trees."""
MIN_MISSING_SHARE = 0.005
"""A raster without ground stores it as no data, if at least this share of it has none."""
# Multiples of these two numbers, less their whole parts, spread evenly over a square.
_SPREAD_STEPS = np.array([0.7548776662466927, 0.5698402909980532])


@dataclass(frozen=True)
class CanopySample:
    """What some squares of the rasters hold. Each array has a value for each square."""

    tops: NDArray[np.float64]
    floors: NDArray[np.float64]
    missing_shares: NDArray[np.float64]

    @classmethod
    def of(cls, tiles: Sequence[CanopyTile], grid: Grid, read: Callable[[Grid], Heights]) -> Self:
        """Read squares of these tiles. Those without data, or with one value only, do not count."""
        rows = []
        for square in _spread_squares(tiles, grid):
            values = read(square)
            known = values[~np.isnan(values) & ~np.isin(values, POSSIBLE_FILLS)]
            if len(known) >= MIN_SQUARE_PIXELS and np.ptp(known) > 0:
                missing_share = 1 - len(known) / values.size
                rows.append((np.quantile(known, TOP_QUANTILE), known.min(), missing_share))
            if len(rows) == SAMPLED_SQUARES:
                break
        return cls(*np.array(rows, float).reshape(-1, 3).T)

    @property
    def top(self) -> float:
        """The top of the tallest square, or zero if there is none."""
        return float(self.tops.max(initial=0))

    @property
    def looks_like_elevations(self) -> bool:
        """Whether the values fail to come down to the ground, whatever their unit."""
        if not len(self.tops):
            return False
        most_are_raised = np.mean(self.floors > MAX_FLOOR_SHARE * abs(self.tops)) > 0.5
        none_is_low = self.floors.min() > MAX_LOWEST_SHARE * self.top
        # A closed, even canopy may cover most squares, but then some other square shows the ground.
        could_be_metres = self.top <= MAX_TOP_M
        if could_be_metres:
            is_large = len(self.tops) >= MIN_SQUARES_FOR_LOWEST
            return bool(none_is_low and is_large and not self.stores_ground_as_no_data)
        return bool(most_are_raised or none_is_low)

    @property
    def stores_ground_as_no_data(self) -> bool:
        """Whether heights in metres have been cut off from below, leaving no data in the gaps."""
        has_no_ground = CUT_M[0] <= self.floors.min(initial=np.inf) <= CUT_M[1]
        return bool(has_no_ground and np.median(self.missing_shares) >= MIN_MISSING_SHARE)

    def likely_unit_m(self, xy_unit_m: float, names: str) -> float:
        """Return the unit of heights that record none, or raise an error if it is in doubt."""
        if self.top <= (MAX_TOP_M if xy_unit_m == 1 else MAX_TOP_FEET):
            return xy_unit_m
        if CENTIMETRE_TOPS[0] <= self.top <= CENTIMETRE_TOPS[1]:
            return 0.01
        raise InputError(
            f"The tall trees in {names} have values of about {self.top:,.0f}, and no unit is "
            'recorded. Give it as canopy_unit in [lidar], or with --canopy-unit: "m", "dm", "cm", '
            '"mm" or "ft". If the values are elevations, give terrain rasters as ground instead.'
        )


def _spread_squares(tiles: Sequence[CanopyTile], grid: Grid) -> Iterator[Grid]:
    """Yield different squares of the tiles, in an order that soon reaches every part of them."""
    side, seen = max(1, round(SQUARE_M / grid.cell_m)), set()
    for number in range(MAX_TRIED_SQUARES):
        tile = tiles[int(number * (5**0.5 - 1) / 2 % 1 * len(tiles))]
        whole = window_over(grid, tile.bounds)
        counts = np.maximum(np.array(whole.shape) // side, 1)
        row, column = (((0.5 + number * _SPREAD_STEPS) % 1 * counts).astype(int) * side).tolist()
        square = whole.window(row, column, min(side, whole.rows), min(side, whole.columns))
        if square not in seen:
            seen.add(square)
            yield square
