"""Turn regions of cells into stand polygons that cover the land without gaps or overlaps.

All shapes are in cell units: x counts columns, y counts rows, and areas count cells. *Borders* are
the boundaries between regions. *Lines* are the user's roads, streams or property lines, which
stands should not cross.

A *region* is a group of cells that will become a stand. A *piece* is one of the polygons into which
the borders and lines cut the land.
"""

from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from standwise.grid import Cells
from standwise.planning.regions import EAST, SOUTH, join_edges, neighbours_of

SMOOTHING_PASSES = 6
"""The number of times that a moving average of three points is run along each border."""
SIMPLIFY_TOLERANCE = 0.08
"""Bends of less than this share of a cell get no vertex."""
ON_LINE_TOLERANCE = 1e-6
"""A segment is on a line if its midpoint is within this many cells of the line."""
MAX_SLIVER_WIDTH = 0.7
"""A piece of less mean width, in cells, lies between a line and the border that follows it."""
MAX_SLIVER_FREE_SHARE = 0.6
"""A sliver has less than this share of its outline along borders. The rest is along a line or the
land's edge. Other narrow pieces are small stands."""

MAX_LINE_SEGMENT = 0.9
"""Lines are cut into segments that are shorter than a cell."""

BORDER_POINT_SPACING = 0.5
"""A border gets a point every half cell before it is smoothed."""


class Stands(NamedTuple):
    """The stands' polygons, and the land that was too small to be a stand of its own."""

    polygons: NDArray
    across_lines_area: float
    """The area that lines enclose in small pieces, which joined a stand across a line."""
    islands_area: float
    """The area of small islands, which became parts of the nearest stand."""


def footprint(cells: Cells, min_cells: float) -> shapely.Geometry:
    """Return the land under the cells, with any holes of less than ``min_cells`` filled."""
    # One box for each run of cells along a row is much quicker to unite than one for each cell.
    # Keys rise by 1 within a run. The spare column keeps a run from going on into the next row.
    keys = cells.row * (cells.grid.columns + 1) + cells.column
    starts = np.flatnonzero(np.diff(keys, prepend=-2) != 1)
    row, ends = cells.row[starts], np.append(starts[1:], len(cells)) - 1
    runs = shapely.box(cells.column[starts], row, cells.column[ends] + 1, row + 1)
    rings, part = shapely.get_rings(shapely.get_parts(shapely.union_all(runs)), return_index=True)
    is_exterior = np.diff(part, prepend=-1) > 0  # a polygon's first ring is its exterior
    is_kept = is_exterior | (shapely.area(shapely.polygons(rings)) >= min_cells)
    return shapely.union_all(shapely.polygons(rings[is_kept], indices=part[is_kept]))


def crossed_sides(cells: Cells, lines: NDArray) -> NDArray[np.bool_]:
    """Return whether a line passes between each cell's centre and those of its neighbours.

    The result has two columns: for the neighbour to the east, and for that to the south.

    For example, a road along x = 3 passes between the centres at x = 2.5 and 3.5, so it cuts the
    east side of the cells in column 2.
    """
    # A segment shorter than a cell crosses at most one row and one column of centres. Taking off
    # 0.5 puts the centres at whole numbers.
    points, line = shapely.get_coordinates(
        shapely.segmentize(lines, MAX_LINE_SEGMENT), return_index=True
    )
    is_segment = line[1:] == line[:-1]
    start, end = points[:-1][is_segment] - 0.5, points[1:][is_segment] - 0.5
    width = cells.grid.columns + 2**20  # so wide that no line beyond the grid wraps into a row
    is_cut = np.zeros((len(cells), 2), bool)
    # The way east is cut where a line crosses a row of centres (in y), and the way south where it
    # crosses a column (in x).
    for side, axis in enumerate((1, 0)):
        crosses = np.floor(start[:, axis]) != np.floor(end[:, axis])
        origin, step = start[crosses], end[crosses] - start[crosses]
        # Find the whole number that each segment passes, and the point at which it does.
        passed = np.floor(np.maximum(start[crosses, axis], end[crosses, axis]))
        share_of_step = (passed - origin[:, axis]) / step[:, axis]
        crossing = origin + step * share_of_step[:, None]
        crossing[:, axis] = passed
        column, row = np.floor(crossing).astype(np.int64).T
        is_cut[:, side] = np.isin(cells.row * width + cells.column, row * width + column)
    return is_cut


def smooth_borders(cells: Cells, region: NDArray) -> NDArray:
    """Return the borders between regions, smoothed by a moving average to remove the cells' steps.

    The points where borders meet stay in place.
    """
    ring, edges = neighbours_of(cells), []
    for side, start in ((EAST, (1, 0)), (SOUTH, (0, 1))):  # where each side starts in a cell
        # The neighbour is -1 where there is none. Both sides end at the cell's south-east corner.
        differs = (ring[:, side] >= 0) & (region[ring[:, side]] != region)
        corner = np.column_stack([cells.column[differs], cells.row[differs]])
        edges.append(np.stack([corner + start, corner + 1], axis=1))
    arcs = shapely.line_merge(shapely.multilinestrings(shapely.linestrings(np.vstack(edges))))
    points, arc = shapely.get_coordinates(
        shapely.segmentize(shapely.get_parts(arcs), BORDER_POINT_SPACING), return_index=True
    )
    inner = np.flatnonzero(arc[:-2] == arc[2:]) + 1  # all but the two ends of each arc
    for _ in range(SMOOTHING_PASSES):
        points[inner] = (points[inner - 1] + points[inner] + points[inner + 1]) / 3
    return shapely.simplify(shapely.linestrings(points, indices=arc), SIMPLIFY_TOLERANCE)


def cut_into_stands(
    land: shapely.Geometry, borders: NDArray, lines: NDArray, min_cells: float
) -> Stands:
    """Cut the land along the borders and lines, and join the scraps to the stands beside them.

    A *scrap* is a piece of less than ``min_cells``, or a sliver. Throughout, ``stand`` has the
    number of the stand that each piece belongs to so far.
    """
    pieces = _cut_land(land, borders, lines)
    area = shapely.area(pieces)
    first, second, length, on_line = _shared_edges(pieces, lines)

    # Scraps first join a neighbour across a free edge, which is one that is not on a line.
    stand, is_free = np.arange(len(pieces)), ~on_line
    is_sliver = _is_sliver(pieces, first[is_free], second[is_free], length[is_free])
    is_scrap = (area < min_cells) | is_sliver
    stand = _absorb_scraps(stand, is_scrap, first[is_free], second[is_free], length[is_free])

    # What is still too small is enclosed by lines, and must join a neighbour across one.
    is_enclosed = np.bincount(stand, area)[stand] < min_cells
    stand = _absorb_scraps(stand, is_enclosed, first, second, length)

    # What is too small even then has no neighbour, and becomes a part of the nearest stand.
    is_island = np.bincount(stand, area)[stand] < min_cells
    if is_island.all():
        stand[:] = 0
    else:
        nearest = shapely.STRtree(pieces[~is_island]).nearest(pieces[is_island])
        stand[is_island] = stand[~is_island][nearest]

    return Stands(
        polygons=_unite_by_stand(pieces, stand),
        across_lines_area=area[is_enclosed & ~is_island].sum(),
        islands_area=area[is_island].sum(),
    )


def _cut_land(land: shapely.Geometry, borders: NDArray, lines: NDArray) -> NDArray:
    """Return the polygons into which the borders and lines divide the land."""
    network = shapely.union_all([*shapely.get_parts(land.boundary), *borders, *lines])
    polygons = shapely.get_parts(shapely.polygonize(shapely.get_parts(network)))
    shapely.prepare(land)
    return polygons[shapely.intersects(land, shapely.point_on_surface(polygons))]


def _is_sliver(pieces: NDArray, first: NDArray, second: NDArray, length: NDArray) -> NDArray:
    """Return whether each piece is narrow, and has little of its outline on free edges.

    ``first``, ``second`` and ``length`` give the two pieces and the length of each free edge.
    """
    free_length = np.bincount(np.append(first, second), np.tile(length, 2), len(pieces))
    perimeter = shapely.length(pieces)
    mean_width = 2 * shapely.area(pieces) / perimeter
    return (mean_width < MAX_SLIVER_WIDTH) & (free_length < MAX_SLIVER_FREE_SHARE * perimeter)


def _unite_by_stand(pieces: NDArray, stand: NDArray) -> NDArray:
    """Return the union of each stand's pieces, in the order of the stands' numbers."""
    pieces_by_stand = pieces[np.argsort(stand)]
    ends = np.cumsum(np.unique_counts(stand).counts)
    return np.array([shapely.union_all(parts) for parts in np.split(pieces_by_stand, ends[:-1])])


def _shared_edges(pieces: NDArray, lines: NDArray) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Return four arrays on the segments that two pieces share.

    They hold the first piece, the second piece, the length, and whether the segment is on a line.
    """
    rings, piece = shapely.get_rings(pieces, return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    # A segment runs from a point to the next one of the same ring.
    start = np.flatnonzero(ring[1:] == ring[:-1])
    middle = (points[start] + points[start + 1]) / 2
    # A shared segment is in the rings of both pieces, so its midpoint occurs twice.
    order = np.lexsort(middle.T)
    twin = np.flatnonzero((np.diff(middle[order], axis=0) == 0).all(axis=1))
    first, second = start[order[twin]], start[order[twin + 1]]
    on_line = np.zeros(len(twin), bool)
    # Without lines, no time is spent on indexing the midpoints.
    midpoints = middle[order[twin]] if len(lines) else middle[:0]
    tree = shapely.STRtree(shapely.points(midpoints))
    _, segments_on_lines = tree.query(lines, "dwithin", ON_LINE_TOLERANCE)
    on_line[segments_on_lines] = True
    length = np.hypot(*(points[first + 1] - points[first]).T)
    return piece[ring[first]], piece[ring[second]], length, on_line


def _absorb_scraps(
    stand: NDArray, is_scrap: NDArray, first: NDArray, second: NDArray, length: NDArray
) -> NDArray:
    """Return each piece's stand, after scraps have joined neighbours along their longest edges.

    ``first``, ``second`` and ``length`` are the edges between pieces that may be crossed. Joining
    goes on until each stand holds a piece that is no scrap, or has no neighbour left.
    """
    while True:
        low, high, shared_length = join_edges(stand[first], stand[second], length)
        # List every edge in both directions, longest first, and take each stand's first.
        order = np.argsort(-np.tile(shared_length, 2), kind="stable")
        from_stand, to_stand = np.append(low, high)[order], np.append(high, low)[order]
        sources, longest = np.unique(from_stand, return_index=True)
        destinations = to_stand[longest]
        is_all_scrap = ~np.isin(sources, stand[~is_scrap])
        if not is_all_scrap.any():
            return stand
        pairs = sources[is_all_scrap], destinations[is_all_scrap]
        links = coo_array((np.ones(is_all_scrap.sum()), pairs), shape=(len(stand), len(stand)))
        _, joined_stand = connected_components(links, directed=False)
        stand = joined_stand[stand]
