"""Terrain grids saved as text, with the X, Y and Z of one pixel's centre on each line.

GDAL reads these only if the lines are sorted, and scans the whole file each time it is opened.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from standwise.errors import InputError

MAX_PIXELS_PER_LINE = 1000
"""A file whose grid would have more pixels than this for each line holds scattered points. The
limit is high, because a tile on a border may be nearly empty."""
MAX_OFF_GRID_PIXELS = 0.1
"""How far a point may be from the centre of its pixel."""
CACHED_TILES = 9


@contextmanager
def opened_xyz(path: Path) -> Iterator[Any]:
    """Open the file as a raster in memory, which has no CRS. Missing pixels are NaN."""
    import rasterio

    status = path.stat()
    values, transform = _read_grid(path, (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    rows, columns = values.shape
    with rasterio.open("", "w+", "MEM", columns, rows, 1, None, transform, values.dtype) as raster:
        raster.write(values, 1)
        yield raster


@lru_cache(CACHED_TILES)
def _read_grid(path: Path, stamp: tuple[int, ...]) -> tuple[NDArray[np.float32], Any]:
    """Return the pixels and their transform. ``stamp`` keeps a changed file out of the cache."""
    from rasterio import Affine

    x, y, z = _read_lines(path).T
    (column, width), (row, height) = _grid_positions(x), _grid_positions(-y)
    off_grid_pixels = max(abs(index - np.rint(index)).max() for index in (column, row))
    is_on_grid = off_grid_pixels < MAX_OFF_GRID_PIXELS
    pixel_count = (row.max() + 1) * (column.max() + 1)
    if not is_on_grid or pixel_count > MAX_PIXELS_PER_LINE * len(z):
        raise InputError(
            f"The points in {path} do not lie on a regular grid. Give terrain as a grid, or leave "
            "out ground (--ground) to use the lidar's own."
        )
    pixels = np.rint([row, column]).astype(int)
    values = np.full(pixels.max(axis=1) + 1, np.nan, np.float32)
    values[tuple(pixels)] = z
    # A single row or column has no step of its own, so its pixels are taken to be square.
    width, height = width or height or 1, height or width or 1
    return values, Affine(width, 0, x.min() - width / 2, 0, -height, y.max() + height / 2)


def _read_lines(path: Path) -> NDArray[np.float64]:
    """Return rows of X, Y and Z. There may be a heading, and commas as separators or decimals."""
    import pandas as pd

    try:
        with path.open(encoding="utf-8-sig", errors="replace") as stream:
            first, second = stream.readline(), stream.readline()
        line = (second.strip() or first).strip()
        separator = _separator(line)
        has_heading = not re.match(r"\s*[-+.\d]", first)
        table = pd.read_csv(
            path,
            sep=separator,
            decimal="," if separator != "," and "," in line else ".",
            header=None,
            skiprows=1 if has_heading else 0,
            usecols=[0, 1, 2],
            dtype=float,
            encoding_errors="replace",
        )
        if table[[0, 1]].isna().any(axis=None):
            raise ValueError("a line lacks its X or Y")
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read the terrain in {path}: {error}. Each line must hold an X, a Y and a Z."
        ) from error
    return table.to_numpy()


def _separator(line: str) -> str:
    """Return what separates the numbers in a line: a semicolon, a comma or white space."""
    if ";" in line:
        return ";"
    # Spaces beside a comma do not count. If other spaces give three fields, commas are decimals.
    fields = re.split(r"(?<!,)\s+(?!,)", line)
    return "," if len(fields) < 3 else r"\s+"


def _grid_positions(values: NDArray[np.float64]) -> tuple[NDArray[np.float64], float]:
    """Return how many steps each value is from the least, and the step; 0 if all are equal.

    For example, the values 10, 12 and 18 have a step of 2, and the positions 0, 1 and 4.
    """
    gaps = np.diff(np.unique(values))
    if not len(gaps):
        return np.zeros(len(values)), 0
    # The smallest gap is about one step. Dividing the whole span by the number of steps in it
    # gives a step that rounded coordinates hardly affect.
    step = gaps.sum() / np.rint(gaps / gaps.min()).sum()
    return (values - values.min()) / step, float(step)
