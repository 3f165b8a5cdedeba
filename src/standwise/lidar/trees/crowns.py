"""Share the canopy among the tree tops, by growing a crown from each.

Each pixel goes to the top from which it is cheapest to walk there (Falcão, Stolfi and Lotufo's
image foresting transform, 2004). A step costs its length, and more if it climbs. Crowns therefore
meet in the valleys between them, as in a watershed, but a bump does not split one. Unlike in a
watershed, the cost has a limit, so that no crown depends on land that is far away.

Heights are ticks of 0.1 mm, and costs are whole decimetres.
"""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.cloud import TICKS
from standwise.lidar.metrics.surface import filter_3x3, grey_closing
from standwise.lidar.trees.foliage import NO_HEIGHT, Ticks

COST_STEP = TICKS // 10
MAX_COST = 150
"""No crown reaches further from its top than a level walk of this many decimetres."""
CLIMB_COST = 2
"""A metre of climbing costs as much as this many metres of walking."""
CROWN_BASE_PERCENT = 40
"""A crown ends where the canopy is lower than this percentage of the top's height."""
WIDER_CLOSING_SHARES = (0.6, 0.25)
"""The closing of a cloud's surface widens by a pixel where the share of the pixels that have
returns falls below each of these."""
SURFACE_REACH = 2 * (1 + len(WIDER_CLOSING_SHARES))
"""The number of pixels around a place that bear on a cloud's surface there."""
NO_CROWN = -1


def crown_reach(pixel: int) -> int:
    """Return the greatest number of pixels by which a crown can reach beyond its top."""
    return MAX_COST // _step_costs(pixel)[0]


def closed_surface(highest: Ticks, is_scanned: NDArray[np.bool_]) -> Ticks:
    """Return the highest returns with the pits and the gaps between them filled.

    The sparser the returns are around a pixel, the wider is the morphological closing there.
    """
    columns = highest.shape[1]
    is_occupied = highest.ravel() > NO_HEIGHT
    heights = np.where(is_occupied, highest.ravel(), -np.inf).astype(np.float32)
    # Three sums over three by three pixels make a weighted count, whose greatest value is 9³.
    occupied = is_occupied.astype(np.uint16)
    for _ in range(3):
        occupied = filter_3x3(occupied, columns, np.add)
    surface = grey_closing(heights, columns, radius=1)
    for radius, share in enumerate(WIDER_CLOSING_SHARES, start=2):
        np.copyto(surface, grey_closing(heights, columns, radius), where=occupied < share * 9**3)
    ticks = np.maximum(surface, NO_HEIGHT).astype(np.int32).reshape(highest.shape)
    return np.where(is_scanned, ticks, np.int32(NO_HEIGHT))


def with_holes_closed(is_known: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the known pixels together with the holes that ``closed_surface`` can fill."""
    is_closed = is_known.ravel()
    for combine in (np.logical_or, np.logical_and):
        for _ in range(SURFACE_REACH // 2):
            is_closed = filter_3x3(is_closed, is_known.shape[1], combine)
    return is_closed.reshape(is_known.shape)


def grow_crowns(
    surface: Ticks, pixel: int, top_pixels: NDArray[np.int64], top_heights: Ticks
) -> NDArray[np.int32]:
    """Return a raster with the number of each pixel's top, or ``NO_CROWN``.

    ``top_pixels`` counts the surface's pixels row after row, and no top may be on its outermost
    ones. A pixel that two tops reach at the same cost goes to the first.
    """
    framed = surface.copy()
    framed[[0, -1]] = framed[:, [0, -1]] = NO_HEIGHT  # This keeps every walk on the raster.
    bases = top_heights.astype(np.int64) * CROWN_BASE_PERCENT // 100
    crowns = _cheapest_tops(
        framed.ravel(), surface.shape[1], top_pixels, bases, *_step_costs(pixel)
    )
    return crowns.reshape(surface.shape)


def _step_costs(pixel: int) -> tuple[int, int]:
    """Return the costs of a level step along a row, and of one along a diagonal."""
    return round(pixel / COST_STEP), round(math.sqrt(2) * pixel / COST_STEP)


@njit(cache=True, nogil=True)
def _cheapest_tops(
    surface: Ticks,
    columns: int,
    top_pixels: NDArray[np.int64],
    bases: NDArray[np.int64],
    straight: int,
    diagonal: int,
) -> NDArray[np.int32]:
    """Return the top of each pixel of a flattened surface, by Dial's shortest-path algorithm."""
    crown = np.full(len(surface), NO_CROWN, np.int32)
    cost = np.full(len(surface), MAX_COST + 1, np.uint8)
    offsets = np.array(
        [-1, 1, -columns, columns, -columns - 1, 1 - columns, columns - 1, columns + 1]
    )
    # The pixels that wait at each cost are a linked list of entries. A pixel is entered again when
    # a neighbour lowers its cost, so at most once for each of its eight neighbours.
    first_entry = np.full(MAX_COST + 1, -1, np.int32)
    entries = np.empty((len(offsets) * len(surface), 2), np.int32)
    count = 0
    for top, place in enumerate(top_pixels):
        crown[place], cost[place] = top, 0
        entries[count, 0], entries[count, 1] = place, first_entry[0]
        first_entry[0], count = count, count + 1
    for cost_here in range(MAX_COST + 1):
        entry = first_entry[cost_here]
        while entry >= 0:
            place, entry = entries[entry, 0], entries[entry, 1]
            if cost[place] != cost_here:
                continue
            top = crown[place]
            for direction in range(len(offsets)):
                beside = np.uint64(place + offsets[direction])
                total = cost_here + (straight if direction < 4 else diagonal)
                if total > cost[beside] or surface[beside] < bases[top]:
                    continue
                total += CLIMB_COST * max(surface[beside] - surface[place], 0) // COST_STEP
                if total < cost[beside]:
                    crown[beside], cost[beside] = top, total
                    entries[count, 0], entries[count, 1] = beside, first_entry[total]
                    first_entry[total], count = count, count + 1
                elif total == cost[beside] and top < crown[beside]:
                    crown[beside] = top
    return crown
