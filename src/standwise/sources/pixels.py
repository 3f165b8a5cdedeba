"""Area-weighted means of a raster's pixels under shapes, such as plots and cells.

The shapes are moved onto the pixels, so that no value is ever resampled. In those coordinates a
pixel is a unit square, ``x`` is the column, and ``y`` is minus the row.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import shapely
from scipy import sparse

from standwise.grid import Cells, Grid
from standwise.io.crs import move_points
from standwise.io.image_gaps import ImageGaps
from standwise.io.images import read_pixels
from standwise.models.areas.cutting import Geometries, cell_shares
from standwise.models.frame import Floats, Indices

if TYPE_CHECKING:
    from rasterio.windows import Window

MIN_COVERED_SHARE = 0.5
"""A shape has a mean only if this share of it lies on pixels with values."""
MAX_TILE_SIDE = 512
"""Rasters are read in square tiles of at most this many pixels along a side."""
MAX_TILE_VALUES = 2**22
"""A tile has at most this many values in all its bands, so one of over 16 bands is smaller."""
MIN_SHAPE_PIXELS = 1e-5
"""An area in pixels. A smaller shape is enlarged, or its share would pass for rounding error."""
OFF_THE_RASTER = 1e15
"""The coordinate that is given to points beyond the reach of the raster's projection."""

SHARE_TOLERANCE = 1e-6
"""Rounding errors of this size must not fail a shape that is exactly half covered."""


class PixelTile(NamedTuple):
    """Some shapes that lie close together, and the pixels under them."""

    shapes: Indices
    """The positions of these shapes among all."""
    shares: sparse.csr_array
    """The share of each pixel that each shape covers: shapes by pixels."""
    values: Floats
    """The pixels' values, with NaN for gaps: pixels by bands."""
    areas: Floats
    """The area of each shape, in pixels."""


def covered_means(shares: sparse.csr_array, values: Floats, areas: Floats) -> Floats:
    """Return the mean of each band under each shape, or NaN if under half the shape has values.

    The arguments are laid out as in ``PixelTile``, and the result is shapes by bands.
    """
    is_known = ~np.isnan(values)
    known_area = shares @ is_known.astype(float)
    is_enough = known_area >= (MIN_COVERED_SHARE - SHARE_TOLERANCE) * areas[:, None]
    totals = shares @ np.where(is_known, values, 0)
    return totals / np.where(is_enough, known_area, np.nan)


def pixels_under(
    raster: Any,
    bands: list[int],
    gaps: ImageGaps,
    raster_crs: str | None,
    shapes: Geometries,
    crs: str | None,
) -> Iterator[PixelTile]:
    """Read the pixels of an open raster under shapes in ``crs``, tile by tile."""

    def onto_pixels(x: Floats, y: Floats) -> tuple[Floats, Floats]:
        moved = move_points(x, y, crs, raster_crs)
        raster_x, raster_y = np.where(np.isfinite(moved), moved, OFF_THE_RASTER)
        row, column = _rows_and_columns(raster, raster_x, raster_y)
        return column, -row

    outlines = _enlarge_tiny(shapely.transform(shapes, onto_pixels, interleaved=False))
    starts, stops = _pixel_ranges(outlines, raster.shape)
    for members in _shapes_by_tile(starts, stops, raster.width, len(bands)):
        (top, left), (bottom, right) = starts[members].min(axis=0), stops[members].max(axis=0)
        grid = Grid(None, 1.0, left, -top, bottom - top, right - left)
        all_pixels = Cells(grid, *np.indices(grid.shape).reshape(2, -1))
        shares = cell_shares(all_pixels, outlines[members])
        values = read_pixels(raster, bands, (slice(top, bottom), slice(left, right)), gaps)
        # Keep only the pixels under some shape: the columns in which ``shares`` has an entry.
        touched = np.flatnonzero(np.bincount(shares.indices))
        areas = shapely.area(outlines[members])
        yield PixelTile(members, shares[:, touched], values[touched], areas)


def _pixel_ranges(outlines: Geometries, raster_shape: tuple[int, int]) -> tuple[Indices, Indices]:
    """Return each shape's first row and column on the raster, and those just past its last."""
    west, south, east, north = shapely.bounds(outlines).T
    starts = np.column_stack([np.floor(-north), np.floor(west)])
    stops = np.column_stack([np.ceil(-south), np.ceil(east)])
    return (
        np.clip(np.nan_to_num(starts), 0, raster_shape).astype(np.int64),
        np.clip(np.nan_to_num(stops), 0, raster_shape).astype(np.int64),
    )


def _shapes_by_tile(
    starts: Indices, stops: Indices, raster_width: int, band_count: int
) -> Iterator[Indices]:
    """Yield, for each tile, the positions of the shapes whose first pixel lies in it."""
    on_raster = np.flatnonzero((stops > starts).all(axis=1))
    tile_side = min(MAX_TILE_SIDE, int((MAX_TILE_VALUES / band_count) ** 0.5))
    tile_row, tile_column = (starts[on_raster] // tile_side).T
    tile_numbers = tile_row * raster_width + tile_column
    for number in np.unique(tile_numbers):
        yield on_raster[tile_numbers == number]


def window_around(
    raster: Any, raster_crs: str | None, points: Floats, crs: str | None, margin: int
) -> "Window | None":
    """Return the window of pixels within a margin of some points' bounds, or None if empty."""
    from rasterio.windows import Window

    x, y = move_points(points[:, 0], points[:, 1], crs, raster_crs)
    is_placed = np.isfinite(x) & np.isfinite(y)
    if not is_placed.any():
        return None
    places = np.array(_rows_and_columns(raster, x[is_placed], y[is_placed]))
    (top, left), (bottom, right) = np.clip(
        [places.min(axis=1) - margin, places.max(axis=1) + margin], 0, raster.shape
    ).astype(int)
    return Window(left, top, right - left, bottom - top) if bottom > top and right > left else None


def _rows_and_columns(raster: Any, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Return the fractional rows and columns of points in the raster's CRS."""
    # The inverse affine transform gives column = a x + b y + c, and row = d x + e y + f.
    inverse = ~raster.transform
    return inverse.d * x + inverse.e * y + inverse.f, inverse.a * x + inverse.b * y + inverse.c


def _enlarge_tiny(shapes: Geometries) -> Geometries:
    """Replace, in place, each shape that is far smaller than a pixel with a small square."""
    is_tiny = shapely.area(shapes) < MIN_SHAPE_PIXELS
    centres = shapely.centroid(shapes[is_tiny])
    shapes[is_tiny] = shapely.buffer(centres, MIN_SHAPE_PIXELS**0.5, quad_segs=1)
    return shapes
