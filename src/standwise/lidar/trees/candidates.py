"""Find the returns that could be tree tops, and measure what surrounds each.

A *candidate* is a return with nothing just above it or beside it. It may lie below the canopy, if
there is ``HEADROOM`` above it. Its *clearance* is the horizontal distance to the nearest higher
return. Of two equally high returns, the more northern and then the more western is the higher.

A *share* counts pixels and not returns, out of the pixels that have any. It therefore changes
little with the density of the lidar. Lengths are ticks of 0.1 mm, unless their names say otherwise.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.cloud import TICKS
from standwise.lidar.trees.foliage import NO_HEIGHT, Foliage, Ticks

MIN_CLEARANCE = 9 * TICKS // 10
"""No two tops at one level are closer than this. It exceeds the diagonal of a cloud's pixel."""
MAX_CLEARANCE = 6 * TICKS
"""Higher returns are sought this far from a candidate."""
HEADROOM = 3 * TICKS
"""A return that is this much higher than a candidate belongs to another layer of the canopy."""
NEAR_RADIUS, WIDE_RADIUS = 16 * TICKS // 10, 31 * TICKS // 10
"""The radii of the two circles of pixels that are examined around a candidate."""
NEAR_PIXELS, WIDE_PIXELS = 1.5, 2.3
"""On coarse rasters, the two radii are at least this many pixels."""
LEVEL_DEPTH = TICKS // 2
"""A return up to this far below a candidate is level with it."""
FLANK_DEPTHS = (TICKS, 4 * TICKS)
"""The flanks of a crown lie between these distances below its top."""
FAR = 2**60
"""More than any squared distance."""

Index = int | np.uint64


@dataclass(frozen=True)
class Candidates:
    """The possible tree tops in some foliage. Each array has a value for each."""

    index: NDArray[np.int64]
    """The candidate's position among the returns."""
    clearance_m: NDArray[np.float64]
    layer_clearance_m: NDArray[np.float64]
    """The clearance within the candidate's own layer, which is at most the wide radius."""
    flank_share: NDArray[np.float64]
    """The share of the near circle with foliage where the flanks of a crown would be."""
    level_share: NDArray[np.float64]
    """The share of the wide circle with foliage that is level with the candidate."""
    peer_share: NDArray[np.float64]
    """The share of the wide circle with foliage that is higher, but in the same layer."""
    occupied_share: NDArray[np.float64]
    """The share of all the wide circle's pixels that have a return."""
    layer_pixels: NDArray[np.float64]
    """The number of other pixels in the wide circle with foliage from the flanks upwards."""


def search_reach(pixel: int) -> int:
    """Return the number of pixels around a candidate that bear on it."""
    return max(-(-MAX_CLEARANCE // pixel), int(WIDE_PIXELS) + 1)


def find_candidates(foliage: Foliage, min_height: int, is_searched_below: bool) -> Candidates:
    """Return the candidates of at least some height, but none within reach of the foliage's edge.

    Unless ``is_searched_below``, there are none below the top of the canopy.
    """
    pixel = foliage.pixel
    returns = (foliage.x, foliage.y, foliage.height, foliage.starts, foliage.highest, pixel)
    reach = search_reach(pixel)
    headroom = HEADROOM if is_searched_below else np.iinfo(np.int32).max
    index = _local_maxima(*returns, reach, min_height, headroom)
    near, wide = max(NEAR_RADIUS / pixel, NEAR_PIXELS), max(WIDE_RADIUS / pixel, WIDE_PIXELS)
    return Candidates(index, *_surroundings(*returns, index, reach, near, wide))


@njit(cache=True, nogil=True, inline="always")
def _returns_of(starts: NDArray[np.int32], first: Index, last: Index) -> range:
    """Return the returns of a run of pixels. Unsigned indices need no test for being negative."""
    return range(
        np.uint64(starts[np.uint64(first)]), np.uint64(starts[np.uint64(last) + np.uint64(1)])
    )


@njit(cache=True, nogil=True, inline="always")
def _is_higher(x: Ticks, y: Ticks, height: Ticks, other: Index, own: Index) -> bool:
    """Return whether one return ranks above another. Of exact copies, the first does."""
    if height[other] != height[own]:
        return height[other] > height[own]
    return (y[other], x[other], other) < (y[own], x[own], own)


@njit(cache=True, nogil=True, inline="always")
def _squared_distance(x: Ticks, y: Ticks, other: Index, own: Index) -> np.int64:
    across, down = np.int64(x[other] - x[own]), np.int64(y[other] - y[own])
    return across * across + down * down


@njit(cache=True, nogil=True, inline="always")
def _is_rival(
    x: Ticks, y: Ticks, height: Ticks, other: Index, own: Index, limit: int, headroom: int
) -> bool:
    """Return whether one return is above another, in the same layer and closer than a limit."""
    rise = height[other] - height[own]
    is_close = (_squared_distance(x, y, other, own) < limit * limit) & (rise >= 0)
    return (is_close & (rise < headroom)) and _is_higher(x, y, height, other, own)


@njit(cache=True, nogil=True)
def _local_maxima(
    x: Ticks,
    y: Ticks,
    height: Ticks,
    starts: NDArray[np.int32],
    highest: Ticks,
    pixel: int,
    reach: int,
    min_height: int,
    headroom: int,
) -> NDArray[np.int64]:
    """Return the indices of the returns that have no higher one of their layer close by."""
    rows, columns = highest.shape
    # On a coarse raster, the four adjoining pixels are always close.
    limit = max(MIN_CLEARANCE, pixel + 1)
    steps = (limit - 2) // pixel + 1
    found = []
    for row in range(reach, rows - reach):
        for column in range(reach, columns - reach):
            if highest[row, column] < min_height:
                continue
            place = row * columns + column
            for own in _returns_of(starts, place, place):
                if height[own] < min_height or 0 < highest[row, column] - height[own] < headroom:
                    continue
                # The pixel's own row comes first, and then the others from the nearest outwards.
                is_top = True
                for turn in range(2 * steps + 1):
                    middle = place + (turn + 1) // 2 * (columns if turn % 2 else -columns)
                    for other in _returns_of(starts, middle - steps, middle + steps):
                        if _is_rival(x, y, height, other, own, limit, headroom):
                            is_top = False
                            break
                    if not is_top:
                        break
                if is_top:
                    found.append(np.int64(own))
    return np.array(found, np.int64)


@njit(cache=True, nogil=True)
def _surroundings(
    x: Ticks,
    y: Ticks,
    height: Ticks,
    starts: NDArray[np.int32],
    highest: Ticks,
    pixel: int,
    index: NDArray[np.int64],
    reach: int,
    near_radius: float,
    wide_radius: float,
) -> NDArray[np.float64]:
    """Return a row for each field of ``Candidates`` but the first. The radii are in pixels."""
    result = np.empty((7, len(index)))
    steps, pixel_tops = int(wide_radius), highest.ravel()
    for candidate in range(len(index)):
        own = np.uint64(index[candidate])
        own_height = height[own]
        own_row, own_column = y[own] // pixel, x[own] // pixel
        nearest_in_layer = np.int64((wide_radius * pixel) ** 2)
        pixels = occupied = near_occupied = flanks = levels = peers = in_layer = 0
        for down in range(-steps, steps + 1):
            half_width = int(np.sqrt(wide_radius**2 - down**2))
            for across in range(-half_width, half_width + 1):
                place = np.uint64((own_row + down) * highest.shape[1] + own_column + across)
                is_near = down**2 + across**2 < near_radius**2
                is_occupied = (pixel_tops[place] > NO_HEIGHT) & ((down != 0) | (across != 0))
                pixels += 1
                occupied += is_occupied
                near_occupied += is_near & is_occupied
                if not is_occupied or own_height - pixel_tops[place] >= FLANK_DEPTHS[1]:
                    continue
                is_flank = is_level = is_peer = is_in_layer = False
                for other in _returns_of(starts, place, place):
                    depth = own_height - height[other]
                    is_flank |= (FLANK_DEPTHS[0] < depth) & (depth < FLANK_DEPTHS[1])
                    is_in_layer |= (depth > -HEADROOM) & (depth < FLANK_DEPTHS[1])
                    is_level |= (depth > 0) & (depth < LEVEL_DEPTH)
                    # These tests have no branches, which would mostly be guessed wrongly.
                    is_above = (depth > -HEADROOM) & (depth < 0)
                    if depth == 0:
                        is_above = _is_higher(x, y, height, other, own)
                        is_level |= not is_above
                    is_peer |= is_above
                    distance = _squared_distance(x, y, other, own) + (not is_above) * FAR
                    nearest_in_layer = min(nearest_in_layer, distance)
                flanks += is_near & is_flank
                levels += is_level
                peers += is_peer
                in_layer += is_in_layer
        result[0, candidate] = _clearance(x, y, height, starts, highest, pixel, own, reach) / TICKS
        result[1, candidate] = np.sqrt(nearest_in_layer) / TICKS
        # One more pixel in each denominator draws the shares of very sparse lidar towards zero.
        result[2, candidate] = flanks / (near_occupied + 1)
        result[3, candidate] = levels / (occupied + 1)
        result[4, candidate] = peers / (occupied + 1)
        result[5, candidate] = (occupied + 1) / pixels
        result[6, candidate] = in_layer
    return result


@njit(cache=True, nogil=True, inline="always")
def _clearance(
    x: Ticks,
    y: Ticks,
    height: Ticks,
    starts: NDArray[np.int32],
    highest: Ticks,
    pixel: int,
    own: Index,
    reach: int,
) -> float:
    """Return the distance from a return to the nearest higher one, up to ``reach`` pixels."""
    own_row, own_column = y[own] // pixel, x[own] // pixel
    nearest = np.int64(reach * pixel) ** 2
    # Search square rings of pixels, until all that lies outside them must be further away.
    for ring in range(reach + 1):
        for down in range(-ring, ring + 1):
            stride = 1 if abs(down) == ring else 2 * ring
            for across in range(-ring, ring + 1, stride):
                if highest[own_row + down, own_column + across] >= height[own]:
                    place = (own_row + down) * highest.shape[1] + own_column + across
                    for other in _returns_of(starts, place, place):
                        if _is_higher(x, y, height, other, own):
                            nearest = min(nearest, _squared_distance(x, y, other, own))
        if nearest <= (ring * pixel) ** 2:
            break
    return np.sqrt(nearest)
