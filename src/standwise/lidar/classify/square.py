"""The ground of one square. Coordinates count from the corner of its margin."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import PATCH, SQUARE_MARGIN, TICKS, Box
from standwise.lidar.classify.densify import cliff_tops, densify, has_cliff, levels
from standwise.lidar.classify.mesh import SPAN, Mesh, surface_of
from standwise.lidar.classify.missed_ground import missed_floors, near_floors, steep_ground
from standwise.lidar.classify.seeds import COARSE, Sheets, choose_seeds, lowest_of
from standwise.lidar.delaunay import Triangulation
from standwise.lidar.ground import NO_GROUND, ground_under
from standwise.lidar.grouping import pooled
from standwise.lidar.outliers import find_pits

DENSIFIED = Box(0, 0, SPAN, SPAN).padded(PATCH - SQUARE_MARGIN)
"""The rest of the margin only gives seeds, and shows where a large roof ends."""
SLAB = 15 * TICKS // 10
ON_GROUND = 15 * TICKS // 100
FEWEST_JUDGED = 20
MOST_CLIMBS = 3


@dataclass(frozen=True)
class SquareGround:
    surface: Triangulation
    is_canopy: NDArray[np.bool_]
    """By patch: what was found is not ground, but the underside of a canopy."""
    may_be_canopy: NDArray[np.bool_]
    roofs: NDArray[np.int32]
    """The elevation of any roof in or beside each coarse cell."""

    @classmethod
    def find(cls, points: NDArray[np.int32], goes_on: NDArray[np.bool_], is_wary: bool) -> Self:
        """From the lowest return of each square metre, and whether its pulse went further.

        ``is_wary`` is for land whose vendor has looked for ground, and found it only nearby.
        """
        coarse = lowest_of(points, COARSE)
        sheets = Sheets.of(points[coarse])
        near = DENSIFIED.holds(points[:, 0], points[:, 1])
        is_floor, is_roof = np.zeros((2, len(points)), np.bool_)
        seeds = coarse[choose_seeds(sheets)]
        for _ in range(MOST_CLIMBS):
            on_hill = near_floors(points, is_floor)
            grown = _grown(points, near, coarse, sheets, seeds, is_floor, on_hill)
            chosen, bulge = _trimmed(points, grown, on_hill)
            surface = surface_of(points[chosen])
            is_ground = np.bincount(chosen, minlength=len(points)) > 0
            is_missed, is_roof[near] = missed_floors(points[near], is_ground[near], surface)
            is_missed[(np.cumsum(near) - 1)[steep_ground(points, chosen[near[chosen]])]] = True
            if not (is_missed & ~is_floor[near]).any():
                break
            is_floor[near] |= is_missed
        is_canopy, may_be_canopy = _canopy_patches(
            points[near],
            goes_on[near],
            surface,
            np.cumsum(near)[chosen[near[chosen]]] - 1,
            bulge[near[chosen]],
        )
        is_roof[coarse[sheets.is_roof & ~_in_sheets_of(is_floor, coarse, sheets)]] = True
        roofs = points[is_roof]
        if len(roofs):
            surface = surface_of(np.concatenate([points[chosen], _beneath(roofs, surface)]))
        is_canopy = may_be_canopy if is_wary else is_canopy
        return cls(surface, is_canopy, may_be_canopy, _roof_levels(roofs))

    def under(self, x: NDArray[np.int32], y: NDArray[np.int32]) -> NDArray[np.int32]:
        ground = ground_under(self.surface, x, y)
        if self.is_canopy.any():
            ground[self.is_canopy[y // PATCH, x // PATCH]] = NO_GROUND
        return ground

    def on_roof(self, x: NDArray, y: NDArray, z: NDArray) -> NDArray[np.bool_]:
        return abs(z - self.roofs[y // COARSE, x // COARSE]) < 2 * SLAB

    def ledge_under(self, x: NDArray, y: NDArray, z: NDArray) -> NDArray[np.int32]:
        """Return the level of a roof or cliff top that a return may stand on, or ``NO_GROUND``.

        Where the edge runs between two ground returns is unknown, so the higher side is assumed.
        What seems a roof may be a mesa, with trees on it.
        """
        ledge = self.roofs[y // COARSE, x // COARSE]
        ledge[ledge > z] = NO_GROUND
        if has_cliff(self.surface.points, self.surface.vertex):
            top = cliff_tops(self.surface.points, self.surface.vertex, self.surface.twin, x, y)
            ledge = np.fmax(ledge, np.minimum(top, z)).astype(np.int32)
        return ledge


def _coarse_cells(points: NDArray, coarse: NDArray) -> NDArray[np.int64]:
    """Return the place in ``coarse`` of the lowest point of each point's coarse cell."""
    x, y, _ = points.T
    cells = np.zeros((SPAN // COARSE,) * 2, np.int64)
    cells[y[coarse] // COARSE, x[coarse] // COARSE] = np.arange(len(coarse))
    return cells[y // COARSE, x // COARSE]


def _in_sheets_of(is_floor: NDArray, coarse: NDArray, sheets: Sheets) -> NDArray:
    """Return which coarse points are in a sheet of which a good part has proved to be ground."""
    shares = np.bincount(sheets.label, is_floor[coarse]) / np.bincount(sheets.label)
    return shares[sheets.label] > 0.25


def _grown(
    points: NDArray,
    near: NDArray,
    coarse: NDArray,
    sheets: Sheets,
    seeds: NDArray,
    is_floor: NDArray,
    on_hill: NDArray,
) -> NDArray[np.int64]:
    """Return the points that densification takes, from the seeds and from known floors."""
    cell, is_seed = _coarse_cells(points, coarse), is_floor.copy()
    is_seed[seeds] = True
    is_freed = _in_sheets_of(is_floor, coarse, sheets) & sheets.is_barred
    tried = np.flatnonzero(is_seed | (near & (is_freed | ~sheets.is_barred)[cell]))
    is_backed = (sheets.is_backed | is_freed)[cell] & (points[:, 2] - sheets.points[cell, 2] < SLAB)
    taken = tried[densify(points[tried], is_seed[tried], is_backed[tried], on_hill[tried])]
    x, y, z = np.ascontiguousarray(points[taken].T)
    return taken[~find_pits(x, y, z, (SPAN, SPAN))]


def _trimmed(
    points: NDArray, chosen: NDArray, on_hill: NDArray
) -> tuple[NDArray[np.int64], NDArray]:
    """Without the low vegetation that densification has climbed; and how the others bulge."""
    for _ in range(2):
        mesh = Mesh.of(points[chosen])
        length, fall = mesh.steps()
        gentle = mesh.only(abs(fall) < np.maximum(1.5 * length, SLAB))  # or cliffs would be shaved
        bulge, distance, roughness = gentle.bulges()
        is_kept = (bulge < 0.1 * TICKS + 0.12 * distance + roughness / 2) & (gentle.degrees() > 2)
        is_kept |= (mesh.degrees() < 4) | on_hill[chosen]
        chosen, bulge = chosen[is_kept], bulge[is_kept]
    return chosen, bulge


def _canopy_patches(
    points: NDArray, goes_on: NDArray, surface: Triangulation, ground: NDArray, bulge: NDArray
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Where the surface is surely canopy, and where it may be.

    Real ground stops pulses, is a sharp floor to the returns, and is smooth or often hit.
    """
    x, y, z = np.ascontiguousarray(points.T)
    height, side = z - ground_under(surface, x, y), SPAN // PATCH
    patch = y // PATCH * side + x // PATCH

    def count(chosen: NDArray | slice) -> NDArray:
        return np.bincount(patch[chosen], minlength=side**2).reshape(side, side)

    found, passed = count(ground), pooled(count(ground[goes_on[ground]]), 1)
    is_porous = (passed > 0.15 * pooled(found, 1)) & (passed > 3)
    floor, above = count(abs(height) <= ON_GROUND), count((height > ON_GROUND) & (height < SLAB))
    smooth = count(ground[abs(bulge) < TICKS / 20])
    # Where returns are numbered, the first test is the surer, and shrubs must not fail this one.
    least_share = 0.47 if goes_on.any() else 0.51
    is_blurred = pooled(floor, 2) < least_share * pooled(floor + above, 2)
    is_blurred &= (pooled(above, 2) > FEWEST_JUDGED) & (pooled(2 * smooth - found, 2) < 0)
    is_rough = pooled(count(ground[abs(bulge) > TICKS / 5]), 2) > np.maximum(
        pooled(found, 2) / 2, FEWEST_JUDGED
    )
    is_rough &= pooled(found, 2) < 0.15 * pooled(count(slice(None)), 2)
    is_canopy = (is_porous | is_blurred | is_rough) & (floor > 0)
    # Sharp ground outweighs the canopy beside it in those sums, so patches also vote as equals.
    sharpness = np.where(2 * smooth > found, 1, floor / np.maximum(floor + above, 1) - least_share)
    votes = sharpness.clip(-0.08, 0.08) * np.minimum(floor + above, FEWEST_JUDGED)
    is_dubious = pooled((pooled(votes, 1) < 0) & (floor > 0), 1) > 0
    is_canopy |= is_dubious & (pooled(is_canopy, 2) > 0)
    return is_canopy, is_canopy | is_dubious


def _beneath(roofs: NDArray[np.int32], surface: Triangulation) -> NDArray[np.int32]:
    """Points on the ground under roofs, which may be wider than a trusted triangle."""
    points = roofs[lowest_of(roofs, PATCH // 2)]
    level = levels(surface.points, surface.vertex, surface.twin, points)
    return np.column_stack([points[:, :2], np.rint(level)])[~np.isnan(level)].astype(np.int32)


def _roof_levels(roofs: NDArray[np.int32]) -> NDArray[np.int32]:
    """A cell on the eaves has its lowest return on the ground, and so takes its neighbour's."""
    found = np.full((SPAN // COARSE + 4,) * 2, NO_GROUND, np.int32)
    row, column = roofs[:, 1] // COARSE + 2, roofs[:, 0] // COARSE + 2
    for down, across in sorted(
        product(range(-2, 3), repeat=2), key=lambda step: -math.hypot(*step)
    ):
        found[row + down, column + across] = roofs[:, 2]
    return found[2:-2, 2:-2]
