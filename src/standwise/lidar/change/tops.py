"""Follow the tree tops from one flight to the other.

A thinning hardly moves the percentiles of a canopy, since the crowns beside and below a felled tree
take its place. It shows in the tops: that of a felled tree falls, while its neighbours' rise.

A sparse scan misses some tops that the other scan hit. So the tops of both flights are followed.
Chance makes as many appear as vanish, and those that appear are subtracted from the loss.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from standwise.lidar.change.pairing import Raster

MIN_TOP_M = 5.0
"""A lower top belongs to no tree that is tallied."""
MAX_CROWN_PIXEL_M = 2.0
"""Coarser pixels do not show single trees, so each of them is followed as if it were a top."""
FALL_M = 2.0
"""A tree is gone if its top lies this far below where it would have grown to. A pixel that is
too coarse to show a tree must fall further, in proportion to its width."""
PEERS = 16
METRES_APART_PER_METRE_OF_HEIGHT = 3.0
"""A top is expected to grow like its peers, which are the standing tops nearest in place and in
height. The height keeps a young stand from setting the pace for an old one beside it."""


@dataclass(frozen=True)
class FollowedTops:
    """The tops of both flights. Each array has a value for each top."""

    row: NDArray[np.intp]
    column: NDArray[np.intp]
    is_earlier: NDArray[np.bool_]
    """Whether it is a top of the earlier flight, and not of the later."""
    height_m: NDArray[np.float32]
    """The height of the earlier canopy there."""
    rise_m: NDArray[np.float32]
    """How much higher the later canopy is."""
    excess_m: NDArray[np.float32]
    """How much more it rose than its peers."""
    fall_m: float
    """The shortfall beyond which a top is gone."""
    opening_m: NDArray[np.float32]
    """How much deeper the later flight sees into the crown, or zero unless the top ``is_standing``.
    The depth is that of the nine pixels at the top. Leaf fall changes it far more than growth."""

    @classmethod
    def follow(cls, earlier: Raster, later: Raster, pixel_m: float) -> Self:
        """Find the tops in both canopies, and compare each with the other canopy."""
        canopies = np.nan_to_num(np.stack([earlier, later]))
        highest = canopies
        if pixel_m <= MAX_CROWN_PIXEL_M:
            # No pulse need hit the same twig twice, so a top is sought in the next pixels too.
            highest = ndimage.maximum_filter(canopies, (1, 3, 3))
        flight, row, column = np.nonzero((canopies == highest) & (highest[0] >= MIN_TOP_M))
        height_m, later_height_m = highest[:, row, column]
        rise_m = later_height_m - height_m
        stature = np.maximum(height_m, later_height_m) * METRES_APART_PER_METRE_OF_HEIGHT
        places = np.column_stack([row * pixel_m, column * pixel_m, stature])
        fall_m = FALL_M * max(1, pixel_m / MAX_CROWN_PIXEL_M)
        excess_m = rise_m - _usual_rise_m(places, rise_m, fall_m)
        depths_m = (
            highest[:, row, column] - ndimage.uniform_filter(canopies, (1, 3, 3))[:, row, column]
        )
        opening_m = (depths_m[1] - depths_m[0]) * (np.abs(excess_m) <= fall_m)
        return cls(row, column, flight == 0, height_m, rise_m, excess_m, fall_m, opening_m)

    @property
    def weight(self) -> NDArray[np.float32]:
        """Each top's weight in the earlier stock: basal area is about as the squared height."""
        return self.height_m**2 * self.is_earlier

    @property
    def is_gone(self) -> NDArray[np.bool_]:
        """Whether the top is one of the earlier flight that the later flight does not show."""
        return self.is_earlier & (self.excess_m < -self.fall_m)

    @property
    def lost_weight(self) -> NDArray[np.float32]:
        """The weight of a top that is gone, and minus that of one which the earlier scan missed."""
        was_missed = ~self.is_earlier & (self.excess_m > self.fall_m)
        return self.weight * self.is_gone - (self.height_m + self.excess_m) ** 2 * was_missed

    @property
    def is_standing(self) -> NDArray[np.bool_]:
        """Whether both flights show the top."""
        return np.abs(self.excess_m) <= self.fall_m

    @property
    def opened_weight(self) -> NDArray[np.float32]:
        """The weight that a tree would seem to lose by its opening. Both its tops share that."""
        return self.height_m * self.opening_m

    def as_raster(self, values: NDArray, shape: tuple[int, ...]) -> Raster:
        """Return a raster with the sum of the values of the tops in each pixel."""
        raster = np.zeros(shape, np.float32)
        np.add.at(raster, (self.row, self.column), values.astype(np.float32))
        return raster


def _usual_rise_m(
    places: NDArray[np.float64], rise_m: NDArray, fall_m: float
) -> NDArray[np.float32]:
    """Return the median rise of each top's standing peers, which is never less than zero."""
    is_peer = rise_m > -fall_m
    if is_peer.sum() < PEERS:
        return np.zeros(len(rise_m), np.float32)
    _, peers = KDTree(places[is_peer], balanced_tree=False).query(places, PEERS)
    rises = np.sort(rise_m[is_peer][peers], axis=1)
    # Those that fell were left out, so those that are as far above the median must be too.
    counts = (rises <= 2 * rises[:, [PEERS // 2]] + fall_m).sum(axis=1, keepdims=True)
    middle = np.take_along_axis(rises, np.hstack([(counts - 1) // 2, counts // 2]), axis=1)
    return middle.mean(axis=1).clip(0)
