"""Classify the ground of one square. Coordinates count from the corner of its window.

The *coarse* points are the lowest of each coarse cell. Only they are divided into segments.

Lengths are ticks of 0.1 mm. A *square* has a side of 100 m, its *window* adds a margin of 80 m, a
*patch* has a side of 20 m, and a coarse cell one of 2 m. A *segment* is a group of coarse points
with no step between them, and an *object* is a segment that is a roof or a crown (see ``seeds``).
*Missed ground* is a steep hill that densification did not climb (see ``missed_ground``).
"""

import math
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import PATCH, SQUARE_MARGIN, TICKS, Box
from standwise.lidar.classify.canopy_check import LOW_LAYER, find_canopy_patches
from standwise.lidar.classify.cliffs import cliff_tops, has_cliff
from standwise.lidar.classify.densify import densify, surface_levels
from standwise.lidar.classify.mesh import WINDOW_SIDE, Mesh, lowest_points, triangulate_points
from standwise.lidar.classify.missed_ground import (
    crest_points,
    find_missed_surfaces,
    near_missed_ground,
)
from standwise.lidar.classify.seeds import COARSE_CELL, Segments, choose_seeds
from standwise.lidar.delaunay import Triangulation
from standwise.lidar.ground import NO_GROUND, ground_under
from standwise.lidar.outliers import find_pits

DENSIFIED_BOX = Box(0, 0, WINDOW_SIDE, WINDOW_SIDE).padded(PATCH - SQUARE_MARGIN)
"""The square and one patch around it. The rest of the window only gives seeds, and shows where a
large roof ends."""
MAX_PASSES = 3
"""Densification runs at most this often, each time with the ground that it had missed."""
MIN_MISSED_SHARE = 0.25
"""A raised segment is ground after all if more than this share of it is missed ground."""
ON_ROOF = 3 * TICKS
"""A return within this height of the roof level of its coarse cell is part of the roof."""
EAVES_CELLS = 2
"""A roof's level extends this many coarse cells beyond its points."""

VEGETATION_ROUNDS = 2
"""Low vegetation is sought twice, because a high point can hide a lower one beside it."""

MAX_GENTLE_SLOPE = 1.5
"""The steepest slope that counts as gentle, as rise over run. A steeper edge may span a cliff."""

BUMP_TOLERANCE, BUMP_SLOPE = 0.1 * TICKS, 0.12
"""Ground may stand above its neighbours' plane by this tolerance, plus this slope times their
distance, plus half their roughness."""

MIN_NEIGHBOURS_TO_TEST, MIN_GENTLE_NEIGHBOURS = 4, 3
"""A point with enough neighbours to be tested is dropped if too few are joined to it gently."""


@dataclass(frozen=True)
class SquareGround:
    """The result of classifying one square. Its rasters cover the whole window."""

    surface: Triangulation
    is_canopy: NDArray[np.bool_]
    """Whether each patch's surface is the underside of a canopy, so that the patch has no
    ground."""
    may_be_canopy: NDArray[np.bool_]
    """Whether each patch's surface is canopy, or there is some doubt that it is ground."""
    roof_levels: NDArray[np.int32]
    """The elevation of any roof in or beside each coarse cell, or ``NO_GROUND``."""

    @classmethod
    def classify(
        cls, points: NDArray[np.int32], is_not_last: NDArray[np.bool_], is_strict: bool
    ) -> Self:
        """Classify a square from the lowest return of each square metre of its window.

        ``is_not_last`` says whether each point's pulse went on. With ``is_strict``, all that may be
        canopy counts as canopy. That is for land where the vendor has looked for ground, and found
        it only nearby.
        """
        coarse = lowest_points(points, COARSE_CELL)
        segments = Segments.of(points[coarse])
        seeds = coarse[choose_seeds(segments)]
        # The inner points are those in the densified box. This is each one's index among them.
        is_inner = DENSIFIED_BOX.holds(points[:, 0], points[:, 1])
        inner_index = np.cumsum(is_inner) - 1
        is_missed, is_roof = np.zeros((2, len(points)), np.bool_)
        # Grow the ground and look for what it missed, until a pass finds nothing new.
        for _ in range(MAX_PASSES):
            on_hill = near_missed_ground(points, is_missed)
            ground = _grow_ground(points, is_inner, coarse, segments, seeds, is_missed, on_hill)
            ground, residuals = _drop_low_vegetation(points, ground, on_hill)
            inner_ground = ground[is_inner[ground]]
            surface = triangulate_points(points[ground])
            is_ground = np.bincount(ground, minlength=len(points)) > 0
            is_missed_now, is_roof[is_inner] = find_missed_surfaces(
                points[is_inner], is_ground[is_inner], surface
            )
            crests = crest_points(points, inner_ground)
            is_missed_now[inner_index[crests]] = True
            if not (is_missed_now & ~is_missed[is_inner]).any():
                break
            is_missed[is_inner] |= is_missed_now

        is_canopy, may_be_canopy = find_canopy_patches(
            points[is_inner],
            is_not_last[is_inner],
            surface,
            ground=inner_index[inner_ground],
            residuals=residuals[is_inner[ground]],
        )
        # A segment that looked like a roof is one, unless it has proved to be a hill.
        is_roof_segment = segments.is_roof & ~_in_missed_segment(is_missed, coarse, segments)
        is_roof[coarse[is_roof_segment]] = True
        roofs = points[is_roof]
        if len(roofs):
            under_roofs = _ground_under_roofs(roofs, surface)
            surface = triangulate_points(np.concatenate([points[ground], under_roofs]))
        return cls(
            surface=surface,
            is_canopy=may_be_canopy if is_strict else is_canopy,
            may_be_canopy=may_be_canopy,
            roof_levels=_roof_levels(roofs),
        )

    def ground_under(self, x: NDArray[np.int32], y: NDArray[np.int32]) -> NDArray[np.int32]:
        """Return the ground's elevation under each point in ticks, or ``NO_GROUND``."""
        ground = ground_under(self.surface, x, y)
        if self.is_canopy.any():
            ground[self.is_canopy[y // PATCH, x // PATCH]] = NO_GROUND
        return ground

    def is_on_roof(self, x: NDArray, y: NDArray, z: NDArray) -> NDArray[np.bool_]:
        """Return whether each return is part of a roof."""
        return abs(z - self.roof_levels[y // COARSE_CELL, x // COARSE_CELL]) < ON_ROOF

    def ledge_under(self, x: NDArray, y: NDArray, z: NDArray) -> NDArray[np.int32]:
        """Return the level of a roof or cliff top that each return may stand on, or ``NO_GROUND``.

        It is unknown where a cliff's edge runs between two ground returns, so the higher side is
        assumed. Roofs count because what seems a roof may be a mesa, with trees on it.
        """
        ledge = self.roof_levels[y // COARSE_CELL, x // COARSE_CELL]
        ledge[ledge > z] = NO_GROUND
        if has_cliff(self.surface.points, self.surface.vertex):
            top = cliff_tops(self.surface.points, self.surface.vertex, self.surface.twin, x, y)
            # A return below the cliff's top is its own ledge. fmax skips the NaN away from cliffs.
            ledge = np.fmax(ledge, np.minimum(top, z)).astype(np.int32)
        return ledge


def _coarse_point_of(points: NDArray, coarse: NDArray) -> NDArray[np.int64]:
    """Return, for each point, the position in ``coarse`` of the lowest point of its coarse cell."""
    row, column = points[:, 1] // COARSE_CELL, points[:, 0] // COARSE_CELL
    cells = np.zeros((WINDOW_SIDE // COARSE_CELL, WINDOW_SIDE // COARSE_CELL), np.int64)
    cells[row[coarse], column[coarse]] = np.arange(len(coarse))
    return cells[row, column]


def _in_missed_segment(is_missed: NDArray, coarse: NDArray, segments: Segments) -> NDArray:
    """Return whether each coarse point is in a segment that has proved to be missed ground."""
    shares = np.bincount(segments.label, is_missed[coarse]) / np.bincount(segments.label)
    return shares[segments.label] > MIN_MISSED_SHARE


def _grow_ground(
    points: NDArray,
    is_inner: NDArray,
    coarse: NDArray,
    segments: Segments,
    seeds: NDArray,
    is_missed: NDArray,
    on_hill: NDArray,
) -> NDArray[np.int64]:
    """Return the indices of the ground that grows from the seeds and from any missed ground.

    Pits are left out.

    ``is_inner``, ``is_missed`` and ``on_hill`` have a value for each point: it is in
    ``DENSIFIED_BOX``, is missed ground, and is on or beside missed ground. ``coarse`` and ``seeds``
    are indices of points, and the arrays of ``segments`` have a value for each entry of ``coarse``.
    """
    coarse_point = _coarse_point_of(points, coarse)
    is_seed = is_missed.copy()
    is_seed[seeds] = True
    # A hill may have been set aside as an object, and is now let back in.
    is_readmitted = _in_missed_segment(is_missed, coarse, segments) & segments.is_object
    is_allowed = (is_readmitted | ~segments.is_object)[coarse_point]
    candidates = np.flatnonzero(is_seed | (is_inner & is_allowed))
    # A point shares the support of its cell's lowest point, unless it is far above that point.
    is_supported = (segments.is_supported | is_readmitted)[coarse_point]
    is_supported &= points[:, 2] - segments.points[coarse_point, 2] < LOW_LAYER
    is_accepted = densify(
        points[candidates], is_seed[candidates], is_supported[candidates], on_hill[candidates]
    )
    ground = candidates[is_accepted]
    x, y, z = np.ascontiguousarray(points[ground].T)
    return ground[~find_pits(x, y, z, (WINDOW_SIDE, WINDOW_SIDE))]


def _drop_low_vegetation(
    points: NDArray, ground: NDArray, on_hill: NDArray
) -> tuple[NDArray[np.int64], NDArray]:
    """Return the ``ground`` indices without the low vegetation that densification has climbed.

    The second result is the height of each remaining point above the plane of its neighbours.
    """
    for _ in range(VEGETATION_ROUNDS):
        mesh = Mesh.of(points[ground])
        length, drop = mesh.lengths_and_drops()
        # Steep edges are left out, or the tops of cliffs would be dropped too.
        gentle = mesh.with_edges(abs(drop) < np.maximum(MAX_GENTLE_SLOPE * length, LOW_LAYER))
        residuals, distance, roughness = gentle.local_planes()
        tolerance = BUMP_TOLERANCE + BUMP_SLOPE * distance + roughness / 2
        is_kept = (residuals < tolerance) & (gentle.neighbour_counts() >= MIN_GENTLE_NEIGHBOURS)
        # Points on hills stay, and so do those with too few neighbours to be tested.
        is_kept |= (mesh.neighbour_counts() < MIN_NEIGHBOURS_TO_TEST) | on_hill[ground]
        ground, residuals = ground[is_kept], residuals[is_kept]
    return ground, residuals


def _ground_under_roofs(roofs: NDArray[np.int32], surface: Triangulation) -> NDArray[np.int32]:
    """Return interpolated ground points, about every 10 m under roofs.

    Without them, the triangles under a wide roof would be too large for ``ground_under``.
    """
    points = roofs[lowest_points(roofs, PATCH // 2)]
    level = surface_levels(surface, points)
    return np.column_stack([points[:, :2], np.rint(level)])[~np.isnan(level)].astype(np.int32)


def _roof_levels(roofs: NDArray[np.int32]) -> NDArray[np.int32]:
    """Return a raster of the roof level in each coarse cell, or ``NO_GROUND`` far from any roof.

    A cell on the eaves has its lowest return on the ground, and so takes the nearest roof's level.
    """
    side = WINDOW_SIDE // COARSE_CELL + 2 * EAVES_CELLS
    levels = np.full((side, side), NO_GROUND, np.int32)
    row = roofs[:, 1] // COARSE_CELL + EAVES_CELLS
    column = roofs[:, 0] // COARSE_CELL + EAVES_CELLS
    # The furthest shifts come first, so that nearer roof points overwrite them.
    shifts = product(range(-EAVES_CELLS, EAVES_CELLS + 1), repeat=2)
    for down, across in sorted(shifts, key=lambda shift: -math.hypot(*shift)):
        levels[row + down, column + across] = roofs[:, 2]
    return levels[EAVES_CELLS:-EAVES_CELLS, EAVES_CELLS:-EAVES_CELLS]
