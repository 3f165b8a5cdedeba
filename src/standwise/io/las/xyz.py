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
import rasterio
from numpy.typing import NDArray

from standwise.errors import InputError

MOST_PIXELS_PER_LINE = 1000
"""A tile on a border may be nearly empty. Scattered points imply a far emptier grid."""
CACHED_TILES = 9


@contextmanager
def opened_xyz(path: Path) -> Iterator[Any]:
    """Open the file as a raster in memory, which has no CRS. Missing pixels are NaN."""
    status = path.stat()
    values, transform = _read_grid(path, (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    rows, columns = values.shape
    with rasterio.open("", "w+", "MEM", columns, rows, 1, None, transform, values.dtype) as raster:
        raster.write(values, 1)
        yield raster


@lru_cache(CACHED_TILES)
def _read_grid(path: Path, stamp: tuple[int, ...]) -> tuple[NDArray[np.float32], Any]:
    """Return the pixels and their transform. ``stamp`` keeps a changed file out of the cache."""
    x, y, z = _read_lines(path).T
    (column, width), (row, height) = _grid_positions(x), _grid_positions(-y)
    is_on_grid = max(abs(index - np.rint(index)).max() for index in (column, row)) < 0.1
    if not is_on_grid or (row.max() + 1) * (column.max() + 1) > MOST_PIXELS_PER_LINE * len(z):
        raise InputError(
            f"The points in {path} do not lie on a regular grid. Give terrain as a grid, or leave "
            "out ground (--ground) to use the lidar's own."
        )
    pixels = np.rint([row, column]).astype(int)
    values = np.full(pixels.max(axis=1) + 1, np.nan, np.float32)
    values[tuple(pixels)] = z
    width, height = width or height or 1, height or width or 1
    return values, rasterio.Affine(width, 0, x.min() - width / 2, 0, -height, y.max() + height / 2)


def _read_lines(path: Path) -> NDArray[np.float64]:
    """Return rows of X, Y and Z. There may be a heading, and commas as separators or decimals."""
    import pandas as pd

    try:
        with path.open(encoding="utf-8-sig", errors="replace") as stream:
            first, second = stream.readline(), stream.readline()
        line = (second.strip() or first).strip()
        has_commas_between = len(re.split(r"(?<!,)\s+(?!,)", line)) < 3
        separator = ";" if ";" in line else "," if has_commas_between else r"\s+"
        table = pd.read_csv(
            path,
            sep=separator,
            decimal="," if separator != "," and "," in line else ".",
            header=None,
            skiprows=0 if re.match(r"\s*[-+.\d]", first) else 1,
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


def _grid_positions(values: NDArray[np.float64]) -> tuple[NDArray[np.float64], float]:
    """Return how many steps each value is from the least, and the step; 0 if all are equal."""
    gaps = np.diff(np.unique(values))
    if not len(gaps):
        return np.zeros(len(values)), 0
    step = gaps.sum() / np.rint(gaps / gaps.min()).sum()
    return (values - values.min()) / step, float(step)
