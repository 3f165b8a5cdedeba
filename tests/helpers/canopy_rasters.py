"""Small canopy height rasters for tests."""

import numpy as np
import rasterio

WEST, NORTH, CRS = 500_000.0, 5_200_000.0, "EPSG:32632"


def cone_forest(rows=120, columns=160, pixel=1.0, seed=0, trees_per_ha=250):
    """Return the heights of a forest of rounded cones, with gaps between them."""
    random = np.random.default_rng(seed)
    y, x = (np.indices((rows, columns)) + 0.5) * pixel
    heights = np.zeros((rows, columns))
    for _ in range(int(trees_per_ha * rows * columns * pixel**2 / 1e4)):
        east, south = random.uniform(0, columns * pixel), random.uniform(0, rows * pixel)
        height = random.uniform(10, 18) + 12 * east / (columns * pixel)
        reach = np.hypot(x - east, y - south) / (0.17 * height)
        heights = np.maximum(heights, np.where(reach < 1, height * (1 - 0.4 * reach**1.5), 0))
    return heights.round(2).astype(np.float32)


def write_canopy(path, values, pixel=1.0, west=WEST, north=NORTH, crs=CRS, **settings):
    """Write a raster of one band. ``unit`` and ``scale`` are recorded with the band."""
    unit, scale = settings.pop("unit", None), settings.pop("scale", None)
    path.parent.mkdir(parents=True, exist_ok=True)
    profile = {
        "driver": "GTiff",
        "height": values.shape[0],
        "width": values.shape[1],
        "count": 1,
        "dtype": values.dtype,
        "crs": crs,
        "transform": rasterio.Affine(pixel, 0, west, 0, -pixel, north),
    }
    with rasterio.open(path, "w", **profile | settings) as raster:
        raster.write(values, 1)
        if unit:
            raster.units = (unit,)
        if scale:
            raster.scales = (scale,)
    return path


def write_tiles(folder, values, side, pixel=1.0, buffer=0, **settings):
    """Write the values as square tiles of so many pixels, which may overlap by a buffer."""
    for row in range(0, values.shape[0], side):
        for column in range(0, values.shape[1], side):
            top, left = max(row - buffer, 0), max(column - buffer, 0)
            part = values[top : row + side + buffer, left : column + side + buffer]
            corner = {"west": WEST + left * pixel, "north": NORTH - top * pixel}
            write_canopy(folder / f"{row}_{column}.tif", part, pixel, **corner, **settings)
    return folder
