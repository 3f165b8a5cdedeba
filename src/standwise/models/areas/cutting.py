"""Cell coverage fractions: the exact share of each cell that lies in each polygon.

The method is signed-area accumulation, which follows from Green's theorem and is also used to draw
fonts. A polygon's edges are cut at the grid lines into *segments*, each inside one cell. A segment
adds the area to its east to its own cell, and its whole height to every cell farther east in the
row. Heights are signed, so the polygon's eastern side takes away what its western side has added.
A running sum along each row then gives the shares.
"""

from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import sparse

from standwise.grid import Cells, Grid
from standwise.models.frame import Floats, Indices

Geometries = NDArray[np.object_]
"""An array of shapely geometries."""

_MIN_SHARE = 1e-7
"""A smaller share is only the rounding error of an edge that runs along a grid line."""
_X, _Y = 0, 1
"""The two axes of a point."""


class _Segments(NamedTuple):
    """Straight parts of outlines, measured in cells east and south of the grid's corner."""

    geometry: Indices
    """The position of the geometry that each segment belongs to."""
    start: Floats
    end: Floats
    """Both have a row of x and y for each segment."""


class _Spans(NamedTuple):
    """Runs of cells along a row, in each of which one geometry covers the same share of every cell.

    A *key* numbers the cells row after row.
    """

    geometry: Indices
    first_key: Indices
    stop_key: Indices
    """The key just past the span's last cell."""
    share: Floats


def cell_shares(cells: Cells, geometries: Geometries) -> sparse.csr_array:
    """Return a matrix of geometries by cells: the share of the cell that lies in the geometry.

    The time taken depends on the length of the outlines and the number of cells. It does not
    depend on any bounding box, so a stand may have parts that lie far apart.
    """
    shape, grid = (len(geometries), len(cells)), cells.grid
    segments = _edges(geometries, grid)
    if len(segments.geometry) == 0 or len(cells) == 0:
        return sparse.csr_array(shape)
    segments = _split_at_grid_lines(segments, axis=_Y, cell_count=grid.rows)
    segments = _split_at_grid_lines(segments, axis=_X, cell_count=grid.columns)

    row_length = grid.columns + 2  # Two spare columns take the segments on the eastern border.
    spans = _covered_spans(segments, grid.rows, row_length)

    # Look up the cells of each span.
    cell_key = cells.row.astype(np.int64) * row_length + cells.column
    cells_by_key = np.argsort(cell_key, kind="stable")
    first, stop = np.searchsorted(cell_key[cells_by_key], [spans.first_key, spans.stop_key])
    position, span = _expand_ranges(first, stop - first)
    entries = spans.geometry[span], cells_by_key[position]
    return sparse.csr_array((spans.share[span], entries), shape=shape)


def _covered_spans(segments: _Segments, row_count: int, row_length: int) -> _Spans:
    """Return the spans that the geometries cover, from segments that each lie in one cell."""
    middle = (segments.start + segments.end) / 2
    column, row = np.floor(middle).astype(np.int64).T
    segment_key = np.minimum(row, row_count - 1) * row_length + column

    # Each segment changes the covered share at its own cell, and again at the next cell.
    height = segments.end[:, _Y] - segments.start[:, _Y]
    area_to_east = height * (column + 1 - middle[:, _X])
    change = np.concatenate([area_to_east, height - area_to_east])
    key = np.concatenate([segment_key, segment_key + 1])
    geometry = np.tile(segments.geometry, 2)
    order = np.lexsort((key, geometry))
    sorted_geometry, sorted_key = geometry[order], key[order]

    # The running sum is the share of every cell in the span from one change to the next.
    # An outline is closed, so the sum is back at zero by the end of each row and each geometry.
    share = np.cumsum(change[order])[:-1]
    covered = np.flatnonzero((share > _MIN_SHARE) & (sorted_key[1:] > sorted_key[:-1]))
    return _Spans(
        geometry=sorted_geometry[covered],
        first_key=sorted_key[covered],
        stop_key=sorted_key[covered + 1],
        share=np.where(share > 1 - _MIN_SHARE, 1.0, share)[covered],
    )


def polygons_of(geometries: Geometries) -> tuple[Geometries, Indices]:
    """Return the single polygons in geometries of any kind, and the position of each one's source.

    Points, lines and empty polygons are left out.
    """
    # This takes two steps, because a collection may hold multipolygons.
    parts, geometry_of_part = shapely.get_parts(geometries, return_index=True)
    polygons, part_of_polygon = shapely.get_parts(parts, return_index=True)
    has_area = shapely.area(polygons) > 0
    return polygons[has_area], geometry_of_part[part_of_polygon][has_area]


def _edges(geometries: Geometries, grid: Grid) -> _Segments:
    """Return the edges of the geometries. Those of holes run the other way round."""
    polygons, geometry_of_polygon = polygons_of(geometries)
    rings, polygon_of_ring = shapely.get_rings(shapely.orient_polygons(polygons), return_index=True)
    points, ring_of_point = shapely.get_coordinates(rings, return_index=True)
    west, _, _, north = grid.bounds
    points = (points - (west, north)) / (grid.cell, -grid.cell)
    # Two successive points make an edge if they are in the same ring.
    is_edge = ring_of_point[1:] == ring_of_point[:-1]
    geometry = geometry_of_polygon[polygon_of_ring[ring_of_point[1:][is_edge]]]
    return _Segments(geometry, start=points[:-1][is_edge], end=points[1:][is_edge])


def _split_at_grid_lines(segments: _Segments, axis: int, cell_count: int) -> _Segments:
    """Cut segments wherever their coordinate on one axis is a whole number.

    The grid has ``cell_count`` cells along that axis. The parts that lie beyond the grid are moved
    onto its border, so that every outline stays closed.
    """
    other_axis = 1 - axis
    # A *band* is a row or a column. Bands -1 and ``cell_count`` are all that lies beyond the grid.
    low, high = np.sort([segments.start[:, axis], segments.end[:, axis]], axis=0)
    first_band = np.floor(np.clip(low, -1, cell_count)).astype(np.int64)
    last_band = np.floor(np.clip(high, -1, cell_count)).astype(np.int64)
    band, source = _expand_ranges(first_band, last_band - first_band + 1)
    band_start = np.where(band < 0, -np.inf, band)
    band_end = np.where(band < cell_count, band + 1, np.inf)

    # Copy each segment for every band that it meets, and slide the copy's ends into that band.
    start, end = segments.start[source], segments.end[source]
    step = end - start
    slope = np.zeros(len(source))
    np.divide(step[:, other_axis], step[:, axis], out=slope, where=step[:, axis] != 0)
    for point in (start, end):
        in_band = np.clip(point[:, axis], band_start, band_end)
        point[:, other_axis] += (in_band - point[:, axis]) * slope
        point[:, axis] = np.clip(in_band, 0, cell_count)
    return _Segments(segments.geometry[source], start, end)


def _expand_ranges(starts: Indices, lengths: Indices) -> tuple[Indices, Indices]:
    """Return every integer of several ranges, and the number of the range that each belongs to.

    >>> [part.tolist() for part in _expand_ranges(np.array([5, 9]), np.array([2, 1]))]
    [[5, 6, 9], [0, 0, 1]]
    """
    range_number = np.repeat(np.arange(len(starts)), lengths)
    lengths_before = np.cumsum(lengths) - lengths
    return np.arange(len(range_number)) + (starts - lengths_before)[range_number], range_number
