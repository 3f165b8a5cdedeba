"""Recognise point clouds that were made from photographs, and check that they can give heights.

Such a cloud shows only the *surface* that a camera sees. It has no ground under the canopy, and the
smooth canopy passes for ground, so its lowest points must never be classified or overrule a terrain
raster. A laser finds twigs and ground beneath the surface, even if its return numbers are lost.

A *pair* is two points in one small square, and it is *layered* if one lies far above the other.
Lengths are ticks of 0.1 mm unless their names say otherwise.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import GROUND, PATCH, RETURN_NUMBER, TICKS, Box, Columns, TerrainModel
from standwise.errors import InputError
from standwise.io.files import file_names
from standwise.io.las.catalog import LidarFile
from standwise.io.las.chunks import Chunk, split_pieces
from standwise.io.las.classes import LEGACY_CLASS_MASK, NOISE
from standwise.io.las.header import FIRST_EXTENDED_FORMAT, FileHeader
from standwise.io.las.hierarchy import nodes_over
from standwise.io.las.octree import Node
from standwise.io.las.records import BASIC_FIELDS, decode, open_chunks
from standwise.io.remote.address import Location
from standwise.lidar.metrics.samples import starts_from_counts
from standwise.lidar.metrics.terrain import fit_planes

SAMPLED_FILES = 4
MAX_SAMPLED = 2_000_000
"""No more points than this are taken from one chunk of a file."""
COLOUR_FORMATS = (2, 3, 5, 7, 8, 10)
PAIR_SQUARE, LAYER_GAP = TICKS // 4, 3 * TICKS
MIN_PAIRS = 200
MAX_LAYERED_SHARE, MAX_LAYERED_SHARE_IF_COLOURED = 0.015, 0.08
"""A surface has at most this share of layered pairs. The second applies to files with colours and
no GPS times. First returns alone have 10% or more in forests, and 2% or more in towns."""
CROWN_SQUARE, MIN_CROWN_ROUGHNESS_M = 10 * TICKS, 0.4
"""A square of this side has crowns if its points' standard deviation about a plane is greater."""
MIN_GRID_DENSITY = 0.9
"""A cloud with this many points per m² and yet hardly any pairs is a grid of surface points."""
MIN_GROUND_SHARE = 0.9
"""A ground class is whole if it is in this share of the 20 m patches. A file is bare terrain, and
no canopy, if this share of its points is ground."""
LOW_SQUARE, LOW_QUANTILE, MIN_SQUARE_POINTS = 50 * TICKS, 0.01, 500
"""A square's *low* is this quantile of its heights. It is near zero if any ground shows."""
MAX_DEPTH_M, MAX_LOW_M, MAX_GROUND_LOW_M = 1.5, 25.0, 1.0
"""Heights are refused if the typical low is deeper than the first, or the least low is above the
second. A note is given if the least low is above the third."""
MIN_TERRAIN_WEIGHT = 0.5


class _Make(NamedTuple):
    """What a header says of how its file was made. The files of one survey mostly share it."""

    has_later_returns: bool
    point_format: int
    is_coloured: bool
    """Whether it has colours and no GPS times."""

    @classmethod
    def of(cls, header: FileHeader) -> Self:
        """Return the make of a file."""
        is_coloured = header.point_format in COLOUR_FORMATS and len(set(header.times)) <= 1
        return cls(header.has_later_returns, header.point_format, is_coloured)


def surface_samples(files: Sequence[LidarFile]) -> list[Columns]:
    """Return pieces of a few of the files if they show only a surface, and otherwise none.

    The files of each make are judged apart. Raise ``InputError`` if only some are surfaces.
    """
    by_make: dict[_Make, list[LidarFile]] = {}
    for file in files:
        by_make.setdefault(_Make.of(file.header), []).append(file)
    samples: list[Columns] = []
    lidar: list[Location] = []
    surfaces: list[Location] = []
    for make, alike in by_make.items():
        # Colours tell nothing if the lidar has them too.
        is_coloured = make.is_coloured and make._replace(has_later_returns=True) not in by_make
        found = None if make.has_later_returns else _sample_surfaces(alike, is_coloured)
        if found is None:
            lidar += [file.header.path for file in alike]
        elif found:
            surfaces += [file.header.path for file in alike]
            samples += found
    if lidar and surfaces:
        raise InputError(
            f"The points of {file_names(surfaces)} show only a surface, as those made from "
            f"photographs do, but those of {file_names(lidar)} are lidar. The two kinds need "
            "different ground and give different metrics, so run them apart."
        )
    return samples


def _sample_surfaces(files: Sequence[LidarFile], is_coloured: bool) -> list[Columns] | None:
    """Return those pieces of a few files that show only a surface, or None if any is lidar."""
    samples = []
    for index in np.unique(np.linspace(0, len(files) - 1, SAMPLED_FILES).round().astype(int)):
        columns = _read_sample(files[index])
        verdict = _is_surface(columns, is_coloured)
        if verdict is False:
            return None
        if verdict:
            samples.append(columns)
    return samples


def review_surface(
    samples: list[Columns], paths: list[Location], ground: str | TerrainModel, heights: str
) -> str:
    """Return a note on a photogrammetric cloud. Raise ``InputError`` if it has no usable ground."""
    names = file_names(paths)
    fact = f"The points of {names} show only a surface, as those made from photographs do."
    if heights == "above-ground" or not isinstance(ground, str):
        terrain = None if isinstance(ground, str) else ground
        lows_m = np.concatenate([_lows_m(sample, terrain) for sample in samples])
        return f"{fact} {_judge_lows(lows_m, names, has_terrain=terrain is not None)}"
    if ground == "auto" and min(map(_share_with_ground, samples)) < MIN_GROUND_SHARE:
        raise InputError(
            f"{fact} No ground can be found under their canopy, so give a terrain raster from "
            'lidar as ground (--ground). If Z is already a height, set heights = "above-ground". '
            'If the ground shows between all the trees, set ground = "classify".'
        )
    return (
        f"{fact} Their ground may lie on the canopy where that is closed, which makes the trees "
        "too low. A terrain raster from lidar, given as ground, is safer."
    )


def _read_sample(file: LidarFile) -> Columns:
    """Read ``x``, ``y``, ``z`` and ``kind`` of the middle piece of a file, without its noise."""
    header, parts = file.header, []
    is_extended = header.point_format >= FIRST_EXTENDED_FORMAT
    fields = {
        "names": ["x", "y", "z", "returns", "class"],
        "formats": ["<i4", "<i4", "<i4", "u1", "u1"],
        "offsets": [0, 4, 8, 14, 16 if is_extended else 15],
        "itemsize": header.point_size,
    }

    def choose(chunks: Sequence[Chunk]) -> Sequence[Chunk]:
        if nodes := [chunk for chunk in chunks if isinstance(chunk, Node)]:
            # One node is thinned, so take all that lie over the deepest.
            return nodes_over(header, max(nodes, key=lambda node: (node.key.level, node.count)))
        return split_pieces(chunks)[header.piece_count // 2]

    with open_chunks(header, choose) as chunks:
        for opened in chunks:
            count = min(opened.chunk.count, MAX_SAMPLED)
            parts.append(np.empty(count * header.point_size, np.uint8))
            decode(opened, BASIC_FIELDS, out=parts[-1])
    records = np.concatenate(parts).view(np.dtype(fields))  # type: ignore[call-overload]
    classes = records["class"] & (0xFF if is_extended else LEGACY_CLASS_MASK)
    roles = np.frombuffer(file.roles, np.uint8)[classes]
    records, roles = records[roles < NOISE], roles[roles < NOISE]
    steps, offsets = file.scaling(header)
    east, north, up = (
        np.rint(records[axis] * step + offset).astype(np.int64)
        for axis, step, offset in zip("xyz", steps, offsets, strict=True)
    )
    if file.reprojection:
        east, north = np.array(file.reprojected(header, east, north), np.int64)
    numbers = records["returns"] & (0b1111 if is_extended else 0b111)
    return {"x": east, "y": -north, "z": up, "kind": numbers | roles}


def _is_surface(columns: Columns, is_coloured: bool) -> bool | None:
    """Return whether some points show only a surface, or None if they cannot tell."""
    kind = columns["kind"]
    if ((kind & RETURN_NUMBER) > 1).any():
        return False
    if len(kind) < MIN_PAIRS or np.mean((kind & GROUND) > 0) > MIN_GROUND_SHARE:
        return None
    squares = _square_numbers(columns, PAIR_SQUARE)
    # The points are shuffled, because a file may have been sorted by elevation.
    order = np.random.default_rng(0).permutation(len(kind))
    order = order[np.argsort(squares[order], kind="stable")]
    gaps = abs(np.diff(columns["z"][order]))[np.diff(squares[order]) == 0]
    if len(gaps) >= MIN_PAIRS:
        limit = MAX_LAYERED_SHARE_IF_COLOURED if is_coloured else MAX_LAYERED_SHARE
        if np.mean(gaps > LAYER_GAP) > limit:
            return False
    elif not is_coloured:
        _, counts = np.unique(_square_numbers(columns, CROWN_SQUARE), return_counts=True)
        is_dense = np.median(counts) >= MIN_GRID_DENSITY * (CROWN_SQUARE / TICKS) ** 2
        if len(gaps) or not is_dense:
            return None
    # A laser too shows only a surface where the land is bare or built on.
    return True if is_coloured or _is_mostly_crowns(columns) else None


def _is_mostly_crowns(columns: Columns) -> bool:
    """Return whether most squares of a surface are rough, as those of fields and roofs are not."""
    _, square, counts = np.unique(
        _square_numbers(columns, CROWN_SQUARE), return_inverse=True, return_counts=True
    )
    order = np.argsort(square, kind="stable")
    x, y = ((columns[axis][order] % CROWN_SQUARE) / TICKS for axis in "xy")
    z = columns["z"][order] / TICKS
    with np.errstate(divide="ignore", invalid="ignore"):
        planes = fit_planes(x, y, z, starts_from_counts(counts))
    at = square[order]
    residuals = z - planes.elevation[at] - planes.rise_east[at] * x - planes.rise_north[at] * y
    roughness_m = np.sqrt(np.bincount(at, residuals**2) / counts)
    return bool(np.mean(roughness_m > MIN_CROWN_ROUGHNESS_M) > 0.5)


def _square_numbers(columns: Columns, side: int) -> NDArray[np.int64]:
    """Return a number for the square of this side in which each point lies."""
    column, row = (columns[axis].astype(np.int64) // side for axis in "xy")
    return (row - row.min()) * (np.ptp(column) + 1) + (column - column.min())


def _share_with_ground(columns: Columns) -> float:
    """Return the share of the patches with points that have one classed as ground."""
    patches = _square_numbers(columns, PATCH)
    return len(np.unique(patches[(columns["kind"] & GROUND) > 0])) / len(np.unique(patches))


def _lows_m(columns: Columns, terrain: TerrainModel | None) -> NDArray[np.float64]:
    """Return the low of each square that has enough points. Without a terrain, Z is the height."""
    # The upper nodes of an octree scatter a few points over far more land than can be sampled.
    _, squares, totals = np.unique(
        _square_numbers(columns, LOW_SQUARE), return_inverse=True, return_counts=True
    )
    is_dense = totals[squares] >= MIN_SQUARE_POINTS
    if not is_dense.any():
        return np.empty(0)
    x, y, z = (columns[axis][is_dense] for axis in "xyz")
    heights = z.astype(float)
    if terrain is not None:
        frame = Box(int(x.min()), int(y.min()), int(x.max()) + 1, int(y.max()) + 1).snapped(PATCH)
        total, weight = np.zeros((2, len(x)))
        for sample in terrain.sample(frame, x - frame.left, y - frame.top):
            total[sample.points] += sample.total
            weight[sample.points] += sample.weight
        heights -= total / np.where(weight >= MIN_TERRAIN_WEIGHT, weight, np.nan)
    is_known = ~np.isnan(heights)
    squares, heights = squares[is_dense][is_known], heights[is_known]
    order = np.lexsort((heights, squares))
    _, starts, counts = np.unique(squares[order], return_index=True, return_counts=True)
    lows = heights[order[starts + (counts * LOW_QUANTILE).astype(int)]]
    return lows[counts >= MIN_SQUARE_POINTS] / TICKS


def _judge_lows(lows_m: NDArray[np.float64], names: str, has_terrain: bool) -> str:
    """Return a sentence on how the cloud fits its zero, or refuse one that plainly does not."""
    zero = "the terrain" if has_terrain else "zero"
    if not len(lows_m):
        return f"They were not compared with {zero}."
    typical_m, least_m = np.median(lows_m), lows_m.min()
    if typical_m < -MAX_DEPTH_M or least_m > MAX_LOW_M:
        where = f"{-typical_m:,.1f} m below" if typical_m < 0 else f"{least_m:,.1f} m above"
        cure = 'Z is not a height. Set heights = "elevation", and give a terrain raster as ground.'
        if has_terrain:
            cure = "the two are not in one vertical datum. Shift the points onto the terrain first."
        raise InputError(f"The lowest points of {names} lie {where} {zero}, so {cure}")
    if least_m > MAX_GROUND_LOW_M:
        return (
            f"In a sample they come no nearer to {zero} than {least_m:.1f} m. Unless the canopy "
            "has no gaps there, all heights are too great by that much."
        )
    return f"The lowest parts of a sample lie {least_m:+.1f} m from {zero}, and were not moved."
