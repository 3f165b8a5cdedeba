"""Regions of cells as polygons that tile the land. Coordinates count cells: x columns, y rows."""

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from standwise.grid import Cells
from standwise.planning.regions import join_edges, neighbours_of

_SMOOTHING_PASSES = 6
_DETAIL = 0.08
"""Bends of less than this share of a cell get no vertex."""
_ON_LINE = 1e-6
_NARROWEST = 0.7
"""A piece of less mean width, in cells, lies between a line and the border that follows it."""


def footprint(cells: Cells, least: float) -> shapely.Geometry:
    """The land under the cells, with its holes of less than ``least`` cells filled."""
    starts = np.flatnonzero(
        np.diff(cells.row * (cells.grid.columns + 1) + cells.column, prepend=-2) != 1
    )
    row, ends = cells.row[starts], np.append(starts[1:], len(cells)) - 1
    runs = shapely.box(cells.column[starts], row, cells.column[ends] + 1, row + 1)
    rings, part = shapely.get_rings(shapely.get_parts(shapely.union_all(runs)), return_index=True)
    is_kept = (np.diff(part, prepend=-1) > 0) | (shapely.area(shapely.polygons(rings)) >= least)
    return shapely.union_all(shapely.polygons(rings[is_kept], indices=part[is_kept]))


def cuts(cells: Cells, lines: NDArray) -> NDArray[np.bool_]:
    """For each cell, whether a line passes between its centre and the next east, and south."""
    points, line = shapely.get_coordinates(shapely.segmentize(lines, 0.9), return_index=True)
    is_segment = line[1:] == line[:-1]
    start, end = points[:-1][is_segment] - 0.5, points[1:][is_segment] - 0.5
    width, is_cut = cells.grid.columns + 2**20, np.zeros((len(cells), 2), bool)
    for side, axis in enumerate((1, 0)):
        crosses = np.floor(start[:, axis]) != np.floor(end[:, axis])
        a, b = start[crosses], end[crosses]
        level = np.floor(np.maximum(a[:, axis], b[:, axis]))
        where = a + (b - a) * ((level - a[:, axis]) / (b - a)[:, axis])[:, None]
        where[:, axis] = level
        column, row = np.floor(where).astype(np.int64).T
        is_cut[:, side] = np.isin(cells.row * width + cells.column, row * width + column)
    return is_cut


def smooth_borders(cells: Cells, region: NDArray) -> NDArray:
    """The lines between regions, without their steps. Their ends stay where they meet."""
    ring, edges = neighbours_of(cells), []
    for side, start in ((0, (1, 0)), (2, (0, 1))):
        differs = (ring[:, side] >= 0) & (region[ring[:, side]] != region)
        corner = np.column_stack([cells.column[differs], cells.row[differs]])
        edges.append(np.stack([corner + start, corner + 1], axis=1))
    arcs = shapely.line_merge(shapely.multilinestrings(shapely.linestrings(np.vstack(edges))))
    points, arc = shapely.get_coordinates(
        shapely.segmentize(shapely.get_parts(arcs), 0.5), return_index=True
    )
    inner = np.flatnonzero(arc[:-2] == arc[2:]) + 1
    for _ in range(_SMOOTHING_PASSES):
        points[inner] = (points[inner - 1] + points[inner] + points[inner + 1]) / 3
    return shapely.simplify(shapely.linestrings(points, indices=arc), _DETAIL)


def tile(
    land: shapely.Geometry, borders: NDArray, lines: NDArray, least: float
) -> tuple[NDArray, float, float]:
    """Cut the land along the borders and lines, and join the scraps to the stands beside them.

    Also returns the area that joined a stand across a line, and that of islands which became parts
    of the nearest stand, both for being smaller than ``least``.
    """
    network = shapely.union_all([*shapely.get_parts(land.boundary), *borders, *lines])
    pieces = shapely.get_parts(shapely.polygonize(shapely.get_parts(network)))
    shapely.prepare(land)
    pieces = pieces[shapely.intersects(land, shapely.point_on_surface(pieces))]
    area, outline = shapely.area(pieces), shapely.length(pieces)
    first, second, length, on_line = _shared_edges(pieces, lines)
    stand, is_free = np.arange(len(pieces)), ~on_line
    # A sliver has one side along a line or the land's edge. Other narrow pieces are small stands.
    sides = np.append(first[is_free], second[is_free])
    free_length = np.bincount(sides, np.tile(length[is_free], 2), len(pieces))
    is_sliver = (2 * area / outline < _NARROWEST) & (free_length < 0.6 * outline)
    is_scrap = (area < least) | is_sliver
    stand = _absorb(stand, is_scrap, first[is_free], second[is_free], length[is_free])
    is_enclosed = np.bincount(stand, area)[stand] < least
    stand = _absorb(stand, is_enclosed, first, second, length)
    is_island = np.bincount(stand, area)[stand] < least
    if is_island.all():
        stand[:] = 0
    else:
        nearest = shapely.STRtree(pieces[~is_island]).nearest(pieces[is_island])
        stand[is_island] = stand[~is_island][nearest]
    members = np.split(pieces[np.argsort(stand)], np.cumsum(np.unique_counts(stand).counts)[:-1])
    stands = np.array([shapely.union_all(parts) for parts in members])
    return stands, area[is_enclosed & ~is_island].sum(), area[is_island].sum()


def _shared_edges(pieces: NDArray, lines: NDArray) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """For each segment between two pieces: the two, its length, and whether it lies on a line."""
    rings, piece = shapely.get_rings(pieces, return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    start = np.flatnonzero(ring[1:] == ring[:-1])
    middle = (points[start] + points[start + 1]) / 2
    order = np.lexsort(middle.T)
    twin = np.flatnonzero((np.diff(middle[order], axis=0) == 0).all(axis=1))
    one, other = start[order[twin]], start[order[twin + 1]]
    on_line = np.zeros(len(twin), bool)
    tree = shapely.STRtree(shapely.points(middle[order[twin]] if len(lines) else middle[:0]))
    on_line[tree.query(lines, "dwithin", _ON_LINE)[1]] = True
    length = np.hypot(*(points[one + 1] - points[one]).T)
    return piece[ring[one]], piece[ring[other]], length, on_line


def _absorb(
    stand: NDArray, is_scrap: NDArray, first: NDArray, second: NDArray, length: NDArray
) -> NDArray:
    """Join scraps along their longest edges, until each is part of a stand that is no scrap."""
    while True:
        one, other, shared = join_edges(stand[first], stand[second], length)
        order = np.argsort(-np.tile(shared, 2), kind="stable")
        source, longest = np.unique(np.append(one, other)[order], return_index=True)
        joins = ~np.isin(source, stand[~is_scrap])
        if not joins.any():
            return stand
        pairs = source[joins], np.append(other, one)[order][longest][joins]
        links = coo_array((np.ones(joins.sum()), pairs), shape=(len(stand), len(stand)))
        stand = connected_components(links, directed=False)[1][stand]
