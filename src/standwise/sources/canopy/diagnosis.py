"""Tell from a sample of canopy rasters whether they hold heights, and in which unit.

The sample is a few *squares* of about a hectare from all over the rasters. A square's *top* is the
height of its tall trees, and its *floor* is its lowest value. Heights come down to zero in every
gap, and elevations do not.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.grid import Grid
from standwise.notes import Note
from standwise.sources.canopy.tiles import CanopyTile, Heights, read_tiles, window_over

SQUARE_M = 100.0
SAMPLED_SQUARES = 12
MAX_TRIED_SQUARES = 400
"""In rasters that are mostly empty, the search for squares with data ends after so many."""
MIN_SQUARE_PIXELS = 16
POSSIBLE_FILLS = (255, 999)
"""These are heights in centimetres, but stand for no data in metres, so they tell nothing."""
TOP_QUANTILE = 0.95
"""A square's top is this quantile of its values, which spikes do not reach."""
LOW_QUANTILE = 0.02
"""This quantile lies on the ground in most squares, and a few false values do not lower it."""
MAX_TOP_M = 70.0
"""Hardly any forest has a higher top, so that higher values are not taken for metres unasked."""
MAX_TOP_FEET = 300.0
CENTIMETRE_TOPS = (700.0, 10_000.0)
"""Tops in this range are too high for decimetres, and too low for millimetres."""
MAX_FLOOR_SHARE = 0.5
"""Values are elevations if the floor of most squares is above this share of their top."""
MAX_LOWEST_SHARE, MIN_SQUARES_FOR_LOWEST = 0.15, 4
"""Values are also elevations if, in so many squares, nothing is below this share of the top."""
GROUND_SHARE_OF_TOP = 0.05
"""Values below this share of a square's top are the ground."""
MIN_GAP_M, MIN_PATCHES, MIN_GAP_TO_GROUND_RATIO = 3.0, 6, 3.0
"""A square has no data in place of its ground, if gaps of this width cut it into so many patches
with and without data, and are so many times as large as its ground."""
SAME_HEIGHT_M, MAX_DIFFERENT_SHARE = 3.0, 0.1
"""Two tiles show the same canopy unless more than this share of their pixels differs by more."""
MAX_SEAM_SHARE = 0.25
"""An overlap of up to this share of the smaller tile is only a seam."""
# Multiples of these two numbers, less their whole parts, spread evenly over a square.
_SPREAD_STEPS = np.array([0.7548776662466927, 0.5698402909980532])


@dataclass(frozen=True)
class CanopySample:
    """What some squares of the rasters hold. Each array has a value for each square."""

    tops: NDArray[np.float64]
    floors: NDArray[np.float64]
    lows: NDArray[np.float64]
    """The ``LOW_QUANTILE``."""
    ground_is_missing: NDArray[np.float64]
    """1 where the gaps between the crowns have no data, and otherwise 0."""
    has_missing: NDArray[np.float64]

    @classmethod
    def of(cls, tiles: Sequence[CanopyTile], grid: Grid, read: Callable[[Grid], Heights]) -> Self:
        """Read squares of these tiles. Those without data, or with one value only, do not count."""
        rows = []
        for square in _spread_squares(tiles, grid):
            values = read(square)
            known = values[~np.isnan(values) & ~np.isin(values, POSSIBLE_FILLS)]
            if len(known) >= MIN_SQUARE_PIXELS and np.ptp(known) > 0:
                low, top = np.quantile(known, [LOW_QUANTILE, TOP_QUANTILE]).tolist()
                has_missing = len(known) < values.size
                lacks_ground = has_missing and _lacks_ground(values, top, grid.cell_m)
                rows.append((top, known.min(), low, lacks_ground, has_missing))
            if len(rows) == SAMPLED_SQUARES:
                break
        return cls(*np.array(rows, float).reshape(-1, 5).T)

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
        """Whether the raster shows only the trees, and has no data between them."""
        return bool(len(self.tops) and self.ground_is_missing.mean() >= 0.5)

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


def _lacks_ground(values: Heights, top: float, pixel_m: float) -> bool:
    """Return whether a square has no data where the gaps between its crowns would be."""
    from scipy.ndimage import binary_opening, label

    side = max(1, round(MIN_GAP_M / pixel_m))
    is_gap = binary_opening(np.isnan(values), np.ones((side, side), np.bool_))
    (_, gap_count), (_, island_count) = label(is_gap), label(~is_gap)
    ground_pixels = np.count_nonzero(values < GROUND_SHARE_OF_TOP * top)
    is_patchy = gap_count + island_count >= MIN_PATCHES
    return bool(is_patchy and is_gap.sum() > MIN_GAP_TO_GROUND_RATIO * ground_pixels)


def check_overlaps(tiles: Sequence[CanopyTile], grid: Grid) -> list[Note]:
    """Compare the tiles that overlap most. Refuse two surveys of one place, and note mere seams."""
    boxes = shapely.box(*np.array([tile.bounds for tile in tiles]).T)
    first, second = shapely.STRtree(boxes).query(boxes, "intersects")
    first, second = first[first < second], second[first < second]
    overlaps, areas = shapely.intersection(boxes[first], boxes[second]), shapely.area(boxes)
    shares = shapely.area(overlaps) / np.minimum(areas[first], areas[second])
    side, notes = round(SQUARE_M / grid.cell_m), []
    for pair in np.argsort(-shares, kind="stable")[: min(SAMPLED_SQUARES, (shares > 0).sum())]:
        whole = window_over(grid, overlaps[pair].bounds)
        rows, columns = min(side, whole.rows), min(side, whole.columns)
        if rows * columns < MIN_SQUARE_PIXELS:
            continue
        square = whole.window(
            (whole.rows - rows) // 2, (whole.columns - columns) // 2, rows, columns
        )
        both = tiles[first[pair]], tiles[second[pair]]
        values = np.array([read_tiles([tile], square) for tile in both])
        # A zero may be the collar of a tile, which its neighbour fills.
        differences = np.ptp(values[:, (values > 0).all(axis=0)], axis=0)
        is_different = differences > SAME_HEIGHT_M
        if len(differences) < MIN_SQUARE_PIXELS or is_different.mean() <= MAX_DIFFERENT_SHARE:
            continue
        fact = (
            f"{both[0].path.name} and {both[1].path.name} overlap, and differ there by over "
            f"{SAME_HEIGHT_M:g} m in {is_different.mean():.0%} of the pixels."
        )
        if shares[pair] > MAX_SEAM_SHARE:
            raise InputError(f"{fact} Give the rasters of one survey only, or merge them first.")
        notes.append(Note(f"{fact} Wherever rasters overlap, the higher value was taken."))
    return notes[:1]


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
