"""Decide which local maxima are the tops of trees.

This is a local maximum filter with a variable window (Popescu and Wynne 2004), whose radius depends
on the shape of the foliage as well as on its height. A branch and a tree may both stand clear of
their neighbours, but only the tree has a crown that falls away on all sides. So a candidate needs:

- more clearance if it is tall, because tall trees have wide crowns;
- less if foliage lies just below it, where the flanks of its crown would be;
- more if foliage lies level with it, as on the broad dome of one broadleaved tree;
- less if its higher neighbours are only a little higher, and so are its peers in a dense stand;
- more if the returns are far apart, since any of them may then stand clear by chance.

``candidates`` defines those measures. The manual's page on single trees names the data that set the
numbers, and the other data that they were checked on.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import TICKS
from standwise.lidar.trees.candidates import MAX_CLEARANCE, Candidates, find_candidates
from standwise.lidar.trees.foliage import Foliage

REFERENCE_HEIGHT_M = 20.0
DOUBLING_HEIGHT_M = 45.0
"""A tree that is this much taller than the reference needs twice the clearance."""
MIN_OCCUPIED_SHARE_BELOW = 0.75
"""Tops are sought below the canopy where this share of the pixels has returns, which takes about
five pulses to the square metre. In sparser lidar, a gap above a return may be mere chance."""
CLEARANCE_PER_SPACING = 0.2
"""In a cloud, a top in the canopy needs this share of the spacing of the pulses besides."""
MAX_OCCUPIED_SHARE = 0.99
"""The spacing of the pulses cannot be told from a greater share of occupied pixels."""
MIN_CROWN_PIXELS = 4
"""Where every pixel has returns, a top has this many others with foliage in its layer. A bird or a
stray return has not. The number falls in proportion where fewer pixels have returns."""


@dataclass(frozen=True)
class ClearanceRule:
    """The clearance that makes a candidate a top, as a log-linear function of its shares."""

    reference_m: float
    """The clearance at the reference height if all the shares are zero."""
    least_height_m: float
    """A shorter tree needs as much clearance as one of this height."""
    per_flank_share: float
    per_level_share: float
    per_peer_share: float

    def needed_m(self, candidates: Candidates, height_m: NDArray) -> NDArray[np.float64]:
        """Return the clearance that each candidate needs."""
        height_m = np.maximum(height_m, self.least_height_m)
        for_height = 1 + (height_m - REFERENCE_HEIGHT_M) / DOUBLING_HEIGHT_M
        for_shape = np.exp(
            self.per_flank_share * candidates.flank_share
            + self.per_level_share * candidates.level_share
            + self.per_peer_share * candidates.peer_share
        )
        return self.reference_m * for_height * for_shape


IN_CANOPY = ClearanceRule(
    reference_m=2.5, least_height_m=13, per_flank_share=-1, per_level_share=1.6, per_peer_share=-1
)
BELOW_CANOPY = ClearanceRule(
    reference_m=3.3, least_height_m=20, per_flank_share=-1.4, per_level_share=2.5, per_peer_share=0
)
"""This applies to the clearance within a layer. Shaded trees have wide crowns for their height."""
IN_RASTER = ClearanceRule(
    reference_m=2.2, least_height_m=13, per_flank_share=-1, per_level_share=0.7, per_peer_share=-1.2
)
"""A raster shows only the outside of the crowns, and so has less foliage in the flanks."""


@dataclass(frozen=True)
class Tops:
    """Tree tops in the order of their pixels. Each array has a value for each."""

    index: NDArray[np.int64]
    """The top's position among the returns of the foliage."""
    is_overtopped: NDArray[np.bool_]
    """Whether the top is under or against the crown of a taller tree."""
    layer_clearance_m: NDArray[np.float64]
    """The distance to the nearest higher foliage in the top's own layer."""


def tops_in_cloud(foliage: Foliage, min_height: int) -> Tops:
    """Return the tops of at least some height in ticks, both in the canopy and below it."""
    candidates = find_candidates(foliage, min_height, is_searched_below=True)
    height_m = foliage.height[candidates.index] / TICKS
    # Pulses that fall at random leave the share exp(-pulses per pixel) of the pixels empty.
    pulses_per_pixel = -np.log1p(-candidates.occupied_share.clip(max=MAX_OCCUPIED_SHARE))
    spacing_m = foliage.pixel / TICKS / np.sqrt(pulses_per_pixel)
    needed_m = IN_CANOPY.needed_m(candidates, height_m) + CLEARANCE_PER_SPACING * spacing_m
    is_in_canopy = _stands_clear(candidates, needed_m)
    is_below = candidates.layer_clearance_m >= BELOW_CANOPY.needed_m(candidates, height_m)
    is_below &= candidates.occupied_share >= MIN_OCCUPIED_SHARE_BELOW
    has_crown = candidates.layer_pixels >= np.floor(MIN_CROWN_PIXELS * candidates.occupied_share)
    is_top = (is_in_canopy | is_below) & has_crown
    return Tops(
        candidates.index[is_top], ~is_in_canopy[is_top], candidates.layer_clearance_m[is_top]
    )


def tops_in_raster(foliage: Foliage, min_height: int) -> Tops:
    """Return the tops of at least some height in ticks, in the foliage of a canopy raster."""
    candidates = find_candidates(foliage, min_height, is_searched_below=False)
    height_m = foliage.height[candidates.index] / TICKS
    is_top = _stands_clear(candidates, IN_RASTER.needed_m(candidates, height_m))
    index = candidates.index[is_top]
    return Tops(index, np.zeros(len(index), np.bool_), candidates.layer_clearance_m[is_top])


def _stands_clear(candidates: Candidates, needed_m: NDArray) -> NDArray[np.bool_]:
    """Return whether each candidate has the clearance that it needs, or all that was searched."""
    return candidates.clearance_m >= np.minimum(needed_m, MAX_CLEARANCE / TICKS)
