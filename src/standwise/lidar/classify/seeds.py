"""Choose the seeds of densification, and set aside the surfaces that are surely not ground.

The lowest return of each coarse cell is joined to its neighbours wherever no step lies between
them. This divides the points into *segments*. A segment that ends in a drop on most sides is
*raised*: it is a roof or a crown. Seeds come from the other segments.

*Seeds* are the sure ground returns from which the rest of the ground is grown, at most one in each
*patch* of 20 m. Points are rows of x, y and z in ticks of 0.1 mm.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import PATCH, TICKS
from standwise.lidar.classify.mesh import (
    MIN_PLANE_NEIGHBOURS,
    SMOOTH_RESIDUAL,
    Mesh,
    lowest_points,
)
from standwise.lidar.grouping import lowest_per_cell

COARSE_CELL = 2 * TICKS
"""Segments are made of the lowest return of each cell of this side."""
SPARSE_GROUND_CELL = 6 * TICKS
"""Under a closed canopy, the lowest returns of cells of this side may still show the ground."""
MAX_LINK_LENGTH = 10 * TICKS
"""Points that are further apart are neither joined nor parted by a wall."""
MIN_SEGMENT_POINTS = 6
"""A smaller segment may be noise."""
MIN_ROOF_POINTS = 25
"""A smaller raised segment, of under about 100 m², is taken for a crown."""
LARGE_SEGMENT_POINTS = 50
"""A segment of this many points may be a main part of the ground."""
MAX_ROOF_AREA = (150 * TICKS) ** 2
"""A segment of this area or more is never raised."""
MIN_WALL_HEIGHT = 1.5 * TICKS
"""A *wall* is an edge between two segments that drops by more than this, at over 45°."""
SECTORS = 16
"""The number of directions from a segment's centre in which a wall is looked for."""
WALL_TO_RIM = 3 * TICKS
"""A segment ends at a wall if one is within this distance of its furthest point in that sector."""
MIN_WALLED_SHARE = 0.6
"""A segment is raised if it ends at a wall in more than this share of the directions."""
MIN_SMOOTH_SHARE = 0.6
"""A raised segment is a roof if more than this share of its points are smooth."""
MIN_SEEDS = 6
"""With no more seeds than this, none is dropped for standing out from the others."""

LINK_TOLERANCE, LINK_SLOPE, MAX_LINK_DROP = 0.3 * TICKS, 0.4, 2 * TICKS
"""Within one surface, an edge may drop by this tolerance plus this slope, up to the limit."""

UNLIKELY_PENALTY = 2**29
"""Added to Z, this ranks a point above every real elevation, and still fits in 32 bits."""

SPARSE_GROUND_TOLERANCE = TICKS / 5
"""The few returns that reach the ground under a canopy lie this close to a common plane."""


@dataclass(frozen=True)
class Segments:
    """Points divided into segments. Each array has a value for each point, about its segment."""

    points: NDArray[np.int32]
    label: NDArray[np.int64]
    size: NDArray[np.int64]
    """The number of points in the segment."""
    is_raised: NDArray[np.bool_]
    """The segment falls away on most sides, as a roof or a crown does and a cliff top does not."""
    is_roof: NDArray[np.bool_]

    @classmethod
    def of(cls, points: NDArray[np.int32]) -> Self:
        """Divide points into segments, and find those that are raised and those that are roofs."""
        mesh = Mesh.of(points)
        length, drop = mesh.lengths_and_drops()
        links = mesh.with_edges(_is_link(length, drop))
        label = links.components()
        size = np.bincount(label)
        upper, lower = label[mesh.start], label[mesh.end]
        is_wall = (drop > MIN_WALL_HEIGHT) & (drop > length) & (length < MAX_LINK_LENGTH)
        is_wall &= upper != lower
        # The drops from the ground to low noise must not make the ground a raised segment.
        is_wall &= (size[upper] < LARGE_SEGMENT_POINTS) | (size[lower] >= MIN_SEGMENT_POINTS)
        is_raised = _walled_share(points, label, wall_tops=mesh.start[is_wall]) > MIN_WALLED_SHARE
        is_roof = is_raised & (size >= MIN_ROOF_POINTS)
        # So far is_roof has a value per segment. Only those segments are tested for smoothness.
        starts_on_roof = is_roof[label[links.start]]
        residual = links.with_edges(starts_on_roof).local_planes().residual
        is_roof &= np.bincount(label, abs(residual) < SMOOTH_RESIDUAL) > MIN_SMOOTH_SHARE * size
        return cls(points, label, size[label], is_raised[label], is_roof[label])

    @property
    def is_supported(self) -> NDArray[np.bool_]:
        """Whether each point is in a segment that is not raised, and too large to be noise."""
        return (self.size >= MIN_SEGMENT_POINTS) & ~self.is_raised

    @property
    def is_object(self) -> NDArray[np.bool_]:
        """Whether each point is on a roof or a crown, and so is kept out of the ground."""
        return (self.size >= MIN_SEGMENT_POINTS) & self.is_raised


def _is_link(length: NDArray, drop: NDArray) -> NDArray[np.bool_]:
    """Return whether each edge is short and gentle enough to lie within one surface."""
    max_drop = np.minimum(LINK_TOLERANCE + LINK_SLOPE * length, MAX_LINK_DROP)
    return (abs(drop) < max_drop) & (length < MAX_LINK_LENGTH)


def _walled_share(points: NDArray, label: NDArray, wall_tops: NDArray) -> NDArray[np.float64]:
    """Return the share of the directions from each segment's centre in which it ends at a wall.

    It is 0 for a segment that is too large for a roof, such as a plateau above a winding cliff.
    ``wall_tops`` has the indices of the points at the top of walls.

    The directions are 16 sectors, of which only those with a point of the segment count. A roof
    whose outermost points are at a wall in 12 of its 16 sectors has a share of 0.75.
    """
    size = np.bincount(label)
    x, y = points[:, 0], points[:, 1]
    centre_x, centre_y = np.bincount(label, x) / size, np.bincount(label, y) / size
    dx, dy = x - centre_x[label], y - centre_y[label]
    radius = np.sqrt(dx * dx + dy * dy)
    direction = np.floor(np.arctan2(dy, dx) * SECTORS / (2 * np.pi)).astype(int) % SECTORS
    sector = label * SECTORS + direction
    # How far out the furthest point and the furthest wall are, by segment and direction.
    rim, wall = np.full((2, len(size) * SECTORS), -np.inf)
    np.maximum.at(rim, sector, radius)
    np.maximum.at(wall, sector[wall_tops], radius[wall_tops])
    rim, wall = rim.reshape(-1, SECTORS), wall.reshape(-1, SECTORS)
    # A sector with no point, or no wall, is still at minus infinity.
    walled_sectors, used_sectors = (wall > rim - WALL_TO_RIM).sum(axis=1), (rim >= 0).sum(axis=1)
    area = np.pi * np.mean(rim.clip(0) ** 2, axis=1)
    return np.where(area < MAX_ROOF_AREA, walled_sectors / used_sectors, 0)


def choose_seeds(segments: Segments) -> NDArray[np.int64]:
    """Return the indices of the seeds: the lowest point in each patch that is likely to be ground.

    Seeds that stand out from the others are left out.
    """
    points = segments.points
    is_likely = segments.is_supported | (_is_sparse_ground(points) & ~segments.is_object)
    # Unlikely points count as higher than all others, so one is chosen only if its patch has no
    # likely point.
    rank = points[:, 2] + np.where(is_likely, 0, UNLIKELY_PENALTY).astype(np.int32)
    candidates = np.flatnonzero(~segments.is_object)
    x, y = np.ascontiguousarray(points[candidates, :2].T)
    seeds = candidates[lowest_per_cell(x, y, rank[candidates], PATCH)]
    return _drop_outlying_seeds(segments, seeds)


def _drop_outlying_seeds(segments: Segments, seeds: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the seeds without those that are far from the plane of their neighbours.

    Far is over 1 m plus a quarter of the distance to the neighbours. Seeds in the largest segments
    always stay, and so do supported seeds that lie below the plane.
    """
    # The largest segments are the large ones with at least a tenth of the points of the largest.
    is_sure = segments.size >= max(LARGE_SEGMENT_POINTS, segments.size.max(initial=0) / 10)
    while len(seeds) > MIN_SEEDS:
        mesh = Mesh.of(segments.points[seeds])
        residual, distance, _ = mesh.local_planes()
        excess = np.where(is_sure[seeds], 0, abs(residual) - TICKS - distance / 4)
        excess[(residual < 0) & segments.is_supported[seeds]] = 0
        # A bad seed makes its neighbours look bad too, so each round drops only the worst around.
        is_worst = excess > 0
        leads_to_worse = excess[mesh.end] > excess[mesh.start]
        is_worst[mesh.start[leads_to_worse]] = False
        if not is_worst.any():
            break
        seeds = seeds[~is_worst]
    return seeds


def _is_sparse_ground(points: NDArray[np.int32]) -> NDArray[np.bool_]:
    """Return whether each point is one of the few that reach the ground under a closed canopy.

    Such points lie within 0.2 m of a common plane, which noise does not.
    """
    lowest = lowest_points(points, SPARSE_GROUND_CELL)
    mesh = Mesh.of(points[lowest])
    length, drop = mesh.lengths_and_drops()
    # These points lie far apart, so links may be twice as long as usual, and as steep as 45°.
    links = mesh.with_edges((abs(drop) < length) & (length < 2 * MAX_LINK_LENGTH))
    residual, _, roughness = links.local_planes()
    is_planar = np.maximum(abs(residual), roughness) < SPARSE_GROUND_TOLERANCE
    is_ground = np.zeros(len(points), np.bool_)
    is_ground[lowest] = (links.neighbour_counts() >= MIN_PLANE_NEIGHBOURS) & is_planar
    return is_ground
