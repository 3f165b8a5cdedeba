"""The returns that are surely ground, and the surfaces that surely are not."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import PATCH, TICKS
from standwise.lidar.classify.mesh import Mesh
from standwise.lidar.grouping import lowest_in

COARSE, COARSER = 2 * TICKS, 6 * TICKS
LONGEST_LINK = 10 * TICKS
SMALL, SMALLEST_ROOF, LARGE = 6, 25, 50
"""Sizes of sheets, in points."""
SECTORS = 16
LARGEST_ROOF = (150 * TICKS) ** 2
WALL = 1.5 * TICKS


@dataclass(frozen=True)
class Sheets:
    """Points joined to their neighbours wherever no step lies between. All is by point."""

    points: NDArray[np.int32]
    label: NDArray[np.int64]
    size: NDArray[np.int64]
    is_raised: NDArray[np.bool_]
    """Its sheet falls away on most sides, as a roof or a crown does and a cliff top does not."""
    is_roof: NDArray[np.bool_]

    @classmethod
    def of(cls, points: NDArray[np.int32]) -> Self:
        mesh = Mesh.of(points)
        length, fall = mesh.steps()
        linked = mesh.only(_is_link(length, fall))
        label = linked.components()
        size = np.bincount(label)
        is_wall = (fall > WALL) & (fall > length) & (length < LONGEST_LINK)
        is_wall &= label[mesh.start] != label[mesh.end]
        # Low noise must not make a raised sheet of the ground.
        is_wall &= (size[label[mesh.start]] < LARGE) | (size[label[mesh.end]] >= SMALL)
        is_raised = _walled_share(points, label, mesh.start[is_wall]) > 0.6
        is_roof = is_raised & (size >= SMALLEST_ROOF)
        bulge = linked.only(is_roof[label][linked.start]).bulges()[0]
        is_roof &= np.bincount(label, abs(bulge) < TICKS / 20) > 0.6 * size
        return cls(points, label, size[label], is_raised[label], is_roof[label])

    @property
    def is_backed(self) -> NDArray[np.bool_]:
        """Too many points agree with it for it to be noise."""
        return (self.size >= SMALL) & ~self.is_raised

    @property
    def is_barred(self) -> NDArray[np.bool_]:
        return (self.size >= SMALL) & self.is_raised


def _is_link(length: NDArray, fall: NDArray) -> NDArray[np.bool_]:
    return (abs(fall) < np.minimum(0.3 * TICKS + 0.4 * length, 2 * TICKS)) & (length < LONGEST_LINK)


def _walled_share(points: NDArray, label: NDArray, on_wall: NDArray) -> NDArray[np.float64]:
    """The share of the directions from each sheet's centre in which it ends at a wall.

    It is 0 for a sheet too large for a roof, such as a plateau above a winding cliff.
    """
    size = np.bincount(label)
    x, y = (values - (np.bincount(label, values) / size)[label] for values in points.T[:2])
    radius = np.sqrt(x * x + y * y)
    sector = (
        label * SECTORS + np.floor(np.arctan2(y, x) * SECTORS / (2 * np.pi)).astype(int) % SECTORS
    )
    rim, wall = np.full((2, len(size) * SECTORS), -np.inf)
    np.maximum.at(rim, sector, radius)
    np.maximum.at(wall, sector[on_wall], radius[on_wall])
    walled, used = (
        found.reshape(-1, SECTORS).sum(axis=1) for found in (wall > rim - 3 * TICKS, rim >= 0)
    )
    area = np.pi * np.mean(rim.reshape(-1, SECTORS).clip(0) ** 2, axis=1)
    return walled / used * (area < LARGEST_ROOF)


def choose_seeds(sheets: Sheets) -> NDArray[np.int64]:
    """The lowest likely point of each patch, less those that stand out from the others."""
    points = sheets.points
    is_likely = sheets.is_backed | (_on_plane(points) & ~sheets.is_barred)
    # A patch with no likely point offers its lowest, as if that lay above any other.
    order = points[:, 2] + np.where(is_likely, 0, 2**29).astype(np.int32)
    offered = np.flatnonzero(~sheets.is_barred)
    x, y = np.ascontiguousarray(points[offered, :2].T)
    seeds = offered[lowest_in(x, y, order[offered], PATCH)]
    is_sure = sheets.size >= max(LARGE, sheets.size.max(initial=0) / 10)
    while len(seeds) > SMALL:
        mesh = Mesh.of(points[seeds])
        bulge, distance, _ = mesh.bulges()
        excess = np.where(is_sure[seeds], 0, abs(bulge) - TICKS - distance / 4)
        excess[(bulge < 0) & sheets.is_backed[seeds]] = 0
        # A bad seed makes its neighbours look bad too, so only the worst around goes.
        is_worst = excess > 0
        is_worst[mesh.start[excess[mesh.end] > excess[mesh.start]]] = False
        if not is_worst.any():
            break
        seeds = seeds[~is_worst]
    return seeds


def _on_plane(points: NDArray[np.int32]) -> NDArray[np.bool_]:
    """Lone hits on the ground under a closed canopy lie on a plane, which noise does not."""
    lowest = lowest_of(points, COARSER)
    mesh = Mesh.of(points[lowest])
    length, fall = mesh.steps()
    linked = mesh.only((abs(fall) < length) & (length < 2 * LONGEST_LINK))
    bulge, _, roughness = linked.bulges()
    found = np.zeros(len(points), np.bool_)
    found[lowest] = (linked.degrees() >= 5) & (np.maximum(abs(bulge), roughness) < TICKS / 5)
    return found


def lowest_of(points: NDArray[np.int32], cell: int) -> NDArray[np.int64]:
    x, y, z = np.ascontiguousarray(points.T)
    return lowest_in(x, y, z, cell)
