"""Stands within a mask, and without the land that they share."""

from collections.abc import Iterator

import numpy as np
import shapely
from numpy.typing import NDArray

from standwise.models.areas.cutting import Geometries, polygons_of

_MOST_VERTICES = 2000
_DEEPEST_SPLIT = 12
_ROUNDING_WIDTH = 0.01
"""A strip this narrow, in metres or feet, lies between two roundings of the same boundary."""


def within_mask(geometries: Geometries, mask: shapely.Geometry) -> Geometries:
    """Return the part of each geometry in the mask, which is empty if it only borders the mask."""
    shapely.prepare(mask)
    crossing = np.flatnonzero(~shapely.contains_properly(mask, geometries))
    polygons, _ = polygons_of(np.array([mask]))
    pieces = np.array([piece for polygon in polygons for piece in _small(polygon)], dtype=object)
    tree = shapely.STRtree(pieces)
    clipped = geometries.copy()
    for position in crossing:
        parts = shapely.intersection(geometries[position], pieces[tree.query(geometries[position])])
        inside = shapely.union_all(polygons_of(parts)[0])
        is_rounding = inside.area < _ROUNDING_WIDTH * inside.length / 2
        clipped[position] = shapely.Polygon() if is_rounding else inside
    return clipped


def _small(polygon: shapely.Geometry, depth: int = 0) -> Iterator[shapely.Geometry]:
    """Halve an intricate polygon again and again, so that no stand has to meet all of it."""
    if shapely.get_num_coordinates(polygon) <= _MOST_VERTICES or depth == _DEEPEST_SPLIT:
        yield polygon
        return
    west, south, east, north = polygon.bounds
    x, y = (west + east) / 2, (south + north) / 2
    if east - west > north - south:
        halves = shapely.box([west, x], south, [x, east], north)
    else:
        halves = shapely.box(west, [south, y], east, [y, north])
    for part in polygons_of(shapely.intersection(polygon, halves))[0]:
        yield from _small(part, depth + 1)


def overlaps(geometries: Geometries) -> NDArray[np.int64]:
    """A row for each two geometries that share land: the one that yields it, then the smaller."""
    rank = np.argsort(np.argsort(shapely.area(geometries), kind="stable"))
    pairs = shapely.STRtree(geometries).query(geometries).T
    pairs = pairs[rank[pairs[:, 0]] > rank[pairs[:, 1]]]
    return pairs[shapely.relate_pattern(*geometries[pairs.T], "2********")]


def remainders(geometries: Geometries, pairs: NDArray[np.int64]) -> dict[int, shapely.Geometry]:
    """What is left of each geometry that yields land in these overlaps."""
    left: dict[int, shapely.Geometry] = {}
    for larger, smaller in pairs.tolist():
        left[larger] = left.get(larger, geometries[larger]).difference(geometries[smaller])
    return left
