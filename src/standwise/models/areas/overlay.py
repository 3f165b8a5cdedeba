"""Polygon overlay: clip stands to a mask, and remove the land that they share with each other."""

from collections.abc import Iterator

import numpy as np
import shapely
from numpy.typing import NDArray

from standwise.models.areas.cutting import Geometries, polygons_of

_MAX_PIECE_VERTICES = 2000
"""A mask is halved until none of its pieces has more vertices than this."""
_MAX_HALVINGS = 12
"""The most times that a mask is halved."""
_ROUNDING_WIDTH = 0.01
"""A strip this narrow, in metres or feet, lies between two roundings of the same boundary."""
_INTERIORS_SHARE_AREA = "2********"
"""The DE-9IM pattern of two geometries whose interiors meet in an area."""


def within_mask(geometries: Geometries, mask: shapely.Geometry) -> Geometries:
    """Return the part of each geometry in the mask, which is empty if it only borders the mask."""
    shapely.prepare(mask)
    to_clip = np.flatnonzero(~shapely.contains_properly(mask, geometries))
    mask_polygons, _ = polygons_of(np.array([mask]))
    wanted = shapely.STRtree(geometries[to_clip])
    mask_pieces = np.array(
        [piece for polygon in mask_polygons for piece in _subdivide(polygon, wanted)], dtype=object
    )
    piece_index = shapely.STRtree(mask_pieces)
    clipped = geometries.copy()
    for position in to_clip:
        geometry = geometries[position]
        nearby_pieces = mask_pieces[piece_index.query(geometry)]
        parts, _ = polygons_of(shapely.intersection(geometry, nearby_pieces))
        inside = shapely.union_all(parts)
        # The area of a thin strip is its width times half its perimeter.
        is_rounding = inside.area < _ROUNDING_WIDTH * inside.length / 2
        clipped[position] = shapely.Polygon() if is_rounding else inside
    return clipped


def _subdivide(
    polygon: shapely.Geometry, wanted: shapely.STRtree, halvings: int = 0
) -> Iterator[shapely.Geometry]:
    """Yield a polygon in pieces of few vertices, by halving it again and again.

    An intersection takes time for every vertex, so each stand should meet only the nearby part of
    an intricate mask. Pieces that are near none of the ``wanted`` geometries are left out.
    """
    if not len(wanted.query(polygon)):
        return
    if shapely.get_num_coordinates(polygon) <= _MAX_PIECE_VERTICES or halvings == _MAX_HALVINGS:
        yield polygon
        return
    west, south, east, north = polygon.bounds
    middle_x, middle_y = (west + east) / 2, (south + north) / 2
    if east - west > north - south:
        halves = shapely.box([west, middle_x], south, [middle_x, east], north)
    else:
        halves = shapely.box(west, [south, middle_y], east, [middle_y, north])
    parts, _ = polygons_of(shapely.intersection(polygon, halves))
    for part in parts:
        yield from _subdivide(part, wanted, halvings + 1)


def overlaps(geometries: Geometries) -> NDArray[np.int64]:
    """Return a row for each two geometries that share land: the larger's position, the smaller's.

    Of two with the same area, the later one counts as the larger.
    """
    smallest_first = np.argsort(shapely.area(geometries), kind="stable")
    area_rank = np.argsort(smallest_first)  # each geometry's place in that order
    # The index finds the pairs whose bounding boxes meet, in both orders.
    first, second = shapely.STRtree(geometries).query(geometries)
    first_is_larger = area_rank[first] > area_rank[second]
    larger, smaller = first[first_is_larger], second[first_is_larger]
    overlap = shapely.relate_pattern(geometries[larger], geometries[smaller], _INTERIORS_SHARE_AREA)
    return np.column_stack([larger, smaller])[overlap]


def remainders(geometries: Geometries, pairs: NDArray[np.int64]) -> dict[int, shapely.Geometry]:
    """Return what is left of each larger geometry, by its position, without the smaller ones.

    ``pairs`` are rows from ``overlaps``.
    """
    remaining: dict[int, shapely.Geometry] = {}
    for larger, smaller in pairs.tolist():
        outline = remaining.get(larger, geometries[larger])
        remaining[larger] = outline.difference(geometries[smaller])
    return remaining


def overlap_areas(outlines: Geometries, land: shapely.Geometry) -> NDArray:
    """Return the area of each outline that lies on some land, which may have many parts."""
    parts = shapely.get_parts(land)
    outline_of_pair, part_of_pair = shapely.STRtree(parts).query(outlines, predicate="intersects")
    overlaps = shapely.area(shapely.intersection(outlines[outline_of_pair], parts[part_of_pair]))
    return np.bincount(outline_of_pair, weights=overlaps, minlength=len(outlines))
