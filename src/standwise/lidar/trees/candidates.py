"""Find the returns that could be tree tops, and measure what surrounds each.

A *candidate* is a return with nothing just above it or beside it. It may lie below the canopy, if
there is ``HEADROOM`` above it. Its *clearance* is the horizontal distance to the nearest higher
return. Of two equally high returns, the more northern and then the more western is the higher.

A *share* counts pixels and not returns, out of the pixels that have any. It therefore changes
little with the density of the lidar. Lengths are ticks of 0.1 mm, unless their names say otherwise.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.cloud import TICKS
from standwise.lidar.trees.foliage import Foliage, Ticks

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
SHORT = 2**15 - 1
"""Two squares of a length up to this fit in 32 bits. It exceeds ``WIDE_RADIUS``."""
RETURNS_PER_PASS = 2048
"""So many returns stay in the processor's cache while they are compared with their neighbours."""
MAX_SPAN = 8
"""A return is first compared with at most this many on each side of it in the order."""

Index = int | np.uint64


@dataclass(frozen=True)
class Candidates:
    """The possible tree tops in some foliage. Each array has a value for each."""

    index: NDArray[np.int64]
    """The candidate's position among the returns."""
    clearance_m: NDArray[np.float64]
    layer_clearance_m: NDArray[np.float64]
    """The clearance within the candidate's own layer, which is at most ``WIDE_RADIUS``."""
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
    # On a coarse raster, the four adjoining pixels are always close.
    limit = max(MIN_CLEARANCE, pixel + 1)
    span = min(3 * len(foliage.x) // foliage.highest.size + 1, MAX_SPAN)
    index = np.flatnonzero(_unbeaten(*returns[:3], min_height, limit, headroom, span))
    index = _local_maxima(*returns, index, reach, limit, headroom)
    near, wide = max(NEAR_RADIUS / pixel, NEAR_PIXELS), max(WIDE_RADIUS / pixel, WIDE_PIXELS)
    squares = np.arange(-int(wide), int(wide) + 1) ** 2
    distances = squares[:, None] + squares
    circles = distances < near**2, distances <= wide**2
    return Candidates(index, *_surroundings(*returns, index, reach, *circles))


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


@njit(cache=True, nogil=True, inline="always")
def _short_squared_distance(across: np.int32, down: np.int32) -> np.int32:
    """Return a squared distance in 32 bits. It is exact up to ``SHORT``, and no less beyond."""
    across = np.int32(np.minimum(abs(across), SHORT))
    down = np.int32(np.minimum(abs(down), SHORT))
    return np.int32(across * across + down * down)


@njit(cache=True, nogil=True)
def _unbeaten(
    x: Ticks, y: Ticks, height: Ticks, min_height: int, limit: int, headroom: int, span: int
) -> NDArray[np.bool_]:
    """Return whether each return is high enough, and has no rival within some places in the order.

    Returns that are near in the order mostly lie near each other. So this rules out most of them,
    in loops without branches that do many returns at once.
    """
    is_unbeaten, squared_limit = height >= np.int32(min_height), np.int32(min(limit, SHORT) ** 2)
    for start in range(0, len(x), RETURNS_PER_PASS):
        for step in range(-span, span + 1):
            first, stop = max(start, -step), min(start + RETURNS_PER_PASS, len(x) - max(step, 0))
            for own in range(np.uint64(first), np.uint64(max(first, stop))):
                other = np.uint64(np.int64(own) + step)
                rise = np.int32(height[other] - height[own])
                distance = _short_squared_distance(
                    np.int32(x[other] - x[own]), np.int32(y[other] - y[own])
                )
                is_above = (rise > 0) & (rise < np.int32(headroom))
                is_unbeaten[own] &= not (is_above & (distance < squared_limit))
    return is_unbeaten


@njit(cache=True, nogil=True)
def _local_maxima(
    x: Ticks,
    y: Ticks,
    height: Ticks,
    starts: NDArray[np.int32],
    highest: Ticks,
    pixel: int,
    index: NDArray[np.int64],
    reach: int,
    limit: int,
    headroom: int,
) -> NDArray[np.int64]:
    """Return those of some returns that have no higher one of their layer close by."""
    rows, columns = highest.shape
    steps = (limit - 2) // pixel + 1
    is_top = np.zeros(len(index), np.bool_)
    for candidate in range(len(index)):
        own = np.uint64(index[candidate])
        row, column = np.uint32(y[own]) // np.uint32(pixel), np.uint32(x[own]) // np.uint32(pixel)
        if not (reach <= row < rows - reach and reach <= column < columns - reach):
            continue
        place, has_rival = row * columns + column, False
        # The rows are searched from the nearest outwards. The pixel's own has mostly been tried.
        for turn in range(1, 2 * steps + 2):
            middle = place + (turn + 1) // 2 * (turn <= 2 * steps) * (turn % 2 * 2 - 1) * columns
            for other in _returns_of(starts, middle - steps, middle + steps):
                if _is_rival(x, y, height, other, own, limit, headroom):
                    has_rival = True
                    break
            if has_rival:
                break
        is_top[candidate] = not has_rival
    return index[is_top]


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
    is_near: NDArray[np.bool_],
    is_wide: NDArray[np.bool_],
) -> NDArray[np.float64]:
    """Return a row for each field of ``Candidates`` but the first.

    The two masks are the circles in a square of pixels. The returns of each of its rows lie
    together, and a set of that row's pixels is an integer with a bit for each.
    """
    result = np.empty((7, len(index)))
    steps, bits = len(is_wide) // 2, 1 << np.arange(len(is_wide))
    near_pixels, wide_pixels = (is_near * bits).sum(axis=1), (is_wide * bits).sum(axis=1)
    half_widths, pixel_count = is_wide.sum(axis=1) // 2, is_wide.sum()
    near_pixels[steps] -= bits[steps]  # The candidate's own pixel does not count.
    wide_pixels[steps] -= bits[steps]
    # Every return within this distance lies in the largest square that the wide circle holds.
    searched = min(np.diag(is_wide).sum() // 2 * pixel, SHORT - 1)
    for candidate in range(len(index)):
        own = np.uint64(index[candidate])
        own_row, own_column = y[own] // pixel, x[own] // pixel
        west, nearest_in_layer, nearest = (own_column - steps) * pixel, WIDE_RADIUS**2, SHORT**2
        occupied = near_occupied = flanks = levels = peers = in_layer = 0
        for row in range(len(is_wide)):
            middle = (own_row + row - steps) * highest.shape[1] + own_column
            others = _returns_of(starts, middle - half_widths[row], middle + half_widths[row])
            any_return, flank, level, peer, layer, to_peer, to_higher = _row_of_pixels(
                x, y, height, others, own, west, pixel
            )
            occupied += _bit_count(any_return & wide_pixels[row])
            near_occupied += _bit_count(any_return & near_pixels[row])
            flanks += _bit_count(flank & near_pixels[row])
            levels += _bit_count(level & wide_pixels[row])
            peers += _bit_count(peer & wide_pixels[row])
            in_layer += _bit_count(layer & wide_pixels[row])
            nearest_in_layer, nearest = min(nearest_in_layer, to_peer), min(nearest, to_higher)
        if nearest > searched**2:
            nearest = int(_squared_clearance(x, y, height, starts, highest, pixel, own, reach))
        result[0, candidate] = np.sqrt(nearest) / TICKS
        result[1, candidate] = np.sqrt(nearest_in_layer) / TICKS
        # One more pixel in each denominator draws the shares of very sparse lidar towards zero.
        result[2, candidate] = flanks / (near_occupied + 1)
        result[3, candidate] = levels / (occupied + 1)
        result[4, candidate] = peers / (occupied + 1)
        result[5, candidate] = (occupied + 1) / pixel_count
        result[6, candidate] = in_layer
    return result


@njit(cache=True, nogil=True, inline="always")
def _row_of_pixels(
    x: Ticks, y: Ticks, height: Ticks, others: range, own: Index, west: int, pixel: int
) -> tuple[Any, ...]:
    """Return five sets of a row's pixels, and the squared distances to the nearest of two kinds.

    The sets have any return, flanks, level foliage, peers, and foliage in the candidate's layer.
    The distances are to a peer, and to any higher return. The loop has no branches and keeps to 32
    bits, so that the processor does many returns at once.
    """
    any_return = flank = level = peer = layer = none = np.int32(0)
    to_peer = to_higher = far = np.int32(SHORT**2)
    per_tick = np.float32(1 / pixel)
    for other in others:
        column = np.int32((np.float32(np.int32(x[other] - west)) + np.float32(0.5)) * per_tick)
        bit = np.int32(1 << (column & 31))
        across, down = np.int32(x[other] - x[own]), np.int32(y[other] - y[own])
        depth = np.int32(height[own] - height[other])
        wins_tie = (down < 0) | ((down == 0) & (across < 0))
        is_higher = (depth < 0) | ((depth == 0) & wins_tie)
        is_in_layer = (depth > -HEADROOM) & (depth < FLANK_DEPTHS[1])
        any_return = np.int32(any_return | bit)
        flank = np.int32(flank | (bit if is_in_layer & (depth > FLANK_DEPTHS[0]) else none))
        level = np.int32(level | (none if is_higher | (depth >= LEVEL_DEPTH) else bit))
        peer = np.int32(peer | (bit if is_in_layer & is_higher else none))
        layer = np.int32(layer | (bit if is_in_layer else none))
        distance = _short_squared_distance(across, down)
        to_peer = min(to_peer, distance if is_in_layer & is_higher else far)
        to_higher = min(to_higher, distance if is_higher else far)
    return any_return, flank, level, peer, layer, to_peer, to_higher


@njit(cache=True, nogil=True, inline="always")
def _bit_count(bits: int) -> int:
    """Return the number of bits that are set. The compiler makes one instruction of this loop."""
    count = 0
    while bits:
        bits, count = bits & (bits - 1), count + 1
    return count


@njit(cache=True, nogil=True, inline="always")
def _squared_clearance(
    x: Ticks,
    y: Ticks,
    height: Ticks,
    starts: NDArray[np.int32],
    highest: Ticks,
    pixel: int,
    own: Index,
    reach: int,
) -> np.int64:
    """Return the squared distance to the nearest higher return, up to ``reach`` pixels."""
    own_row, own_column = y[own] // pixel, x[own] // pixel
    nearest = np.int64(reach * pixel) ** 2
    # The rows are searched from the pixel's own outwards, and as far as a nearer return could lie.
    half_width, pixel_tops = reach, highest.ravel()
    for turn in range(2 * reach + 1):
        if (turn + 1) // 2 > half_width:
            break
        middle = (own_row + (turn + 1) // 2 * (turn % 2 * 2 - 1)) * highest.shape[1] + own_column
        for place in range(np.uint64(middle - half_width), np.uint64(middle + half_width + 1)):
            if pixel_tops[place] >= height[own]:
                for other in _returns_of(starts, place, place):
                    if _is_higher(x, y, height, other, own):
                        nearest = min(nearest, _squared_distance(x, y, other, own))
        while half_width and nearest <= ((half_width - 1) * pixel) ** 2:
            half_width -= 1
    return nearest
