"""Area-weighted values of rasters under plots and cells."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely
from rasterio.windows import Window
from scipy import sparse

from standwise.grid import Cells, Grid
from standwise.io.crs import move_points
from standwise.io.image_gaps import ImageGaps
from standwise.io.images import read_pixels
from standwise.models.areas.cutting import Geometries, cell_shares
from standwise.models.frame import Floats, Indices

LEAST_COVERED = 0.5
MAX_TILE_SIDE, TILE_VALUES = 512, 2**22
"""The most that a tile has along its side, and in all its bands."""
LEAST_PIXELS = 1e-5
"""A shape with less of a pixel is enlarged to this, lest its share be taken for rounding."""


def covered_means(shares: sparse.csr_array, values: Floats, pixels: Floats) -> Floats:
    """The mean of each column over each shape of so many pixels, if it covers half the shape."""
    is_known = ~np.isnan(values)
    known = shares @ is_known.astype(float)
    enough = known >= (LEAST_COVERED - 1e-6) * pixels[:, None]
    return shares @ np.where(is_known, values, 0) / np.where(enough, known, np.nan)


def pixels_under(
    raster: Any,
    bands: list[int],
    gaps: ImageGaps,
    raster_crs: str | None,
    shapes: Geometries,
    crs: str | None,
) -> Iterator[tuple[Indices, sparse.csr_array, Floats, Floats]]:
    """By tile of an open raster: the positions of its shapes, and what ``covered_means`` takes.

    The shapes are moved onto the pixels, so no value is ever resampled.
    """

    def onto_pixels(x: Floats, y: Floats) -> tuple[Floats, Floats]:
        moved = move_points(x, y, crs, raster_crs)
        # A point beyond the reach of the raster's projection is merely off the raster.
        (x, y), to = np.where(np.isfinite(moved), moved, 1e15), ~raster.transform
        return to.a * x + to.b * y + to.c, -(to.d * x + to.e * y + to.f)

    shapes = _visible(shapely.transform(shapes, onto_pixels, interleaved=False))
    west, south, east, north = shapely.bounds(shapes).T
    spans = np.column_stack([np.floor(-north), np.floor(west), np.ceil(-south), np.ceil(east)])
    spans = np.clip(np.nan_to_num(spans), 0, raster.shape * 2).astype(np.int64)
    on = np.flatnonzero((spans[:, 2:] > spans[:, :2]).all(axis=1))
    side = min(MAX_TILE_SIDE, int((TILE_VALUES / len(bands)) ** 0.5))
    tile = spans[on, :2] // side @ [raster.width, 1]
    for rows in (on[tile == number] for number in np.unique(tile)):
        (top, left), (bottom, right) = spans[rows, :2].min(axis=0), spans[rows, 2:].max(axis=0)
        grid = Grid(None, 1.0, left, -top, bottom - top, right - left)
        shares = cell_shares(Cells(grid, *np.indices(grid.shape).reshape(2, -1)), shapes[rows])
        values = read_pixels(raster, bands, (slice(top, bottom), slice(left, right)), gaps)
        used = np.flatnonzero(np.bincount(shares.indices))
        yield rows, shares[:, used], values[used], shapely.area(shapes[rows])


def window_around(
    raster: Any, raster_crs: str | None, points: Floats, crs: str | None, margin: int
) -> Window | None:
    """Return the pixels within a margin of some points' bounds; None if there are none."""
    x, y = move_points(points[:, 0], points[:, 1], crs, raster_crs)
    is_placed, to = np.isfinite(x) & np.isfinite(y), ~raster.transform
    if not is_placed.any():
        return None
    x, y = x[is_placed], y[is_placed]
    places = np.array([to.d * x + to.e * y + to.f, to.a * x + to.b * y + to.c])
    (top, left), (bottom, right) = np.clip(
        [places.min(axis=1) - margin, places.max(axis=1) + margin], 0, raster.shape
    ).astype(int)
    return Window(left, top, right - left, bottom - top) if bottom > top and right > left else None


def _visible(shapes: Geometries) -> Geometries:
    tiny = shapely.area(shapes) < LEAST_PIXELS
    shapes[tiny] = shapely.buffer(shapely.centroid(shapes[tiny]), LEAST_PIXELS**0.5, quad_segs=1)
    return shapes
