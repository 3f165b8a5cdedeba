"""The models that earlier releases saved, and a strip of land to apply them to."""

import gzip
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely
from projects import no_report

import standwise
from standwise.grid import Cells, Grid
from standwise.io.raster import cell_blocks, write_raster

STORED = Path(__file__).parents[1] / "stored"
STORED_MODELS = {
    path.relative_to(STORED).as_posix().removesuffix(".json.gz"): path
    for path in sorted(STORED.rglob("*.json.gz"))
}
"""Each stored model's file, by a name such as ``format-2/auto``."""


def stored_text(name):
    return gzip.decompress(STORED_MODELS[name].read_bytes()).decode()


def apply_to_own_plots(text, folder, stands=0):
    """Apply a model file's text to one column of cells, each with the metrics of one of its plots.

    The column is cut into so many stands, which have the columns that any stored model may need.
    """
    path = folder / "model.json"
    path.write_text(text, encoding="utf-8")
    model = standwise.load_model(path)
    plots = model.validation.plots
    if model.metrics[0] not in plots:  # the metrics were columns of the plot sheet
        plots = model.inventory.plots_
    west, north = (int(plots[axis].mean() / model.cell_m) for axis in "xy")
    grid = Grid(model.crs, model.cell_m, west, north, 1, len(plots))
    cells = Cells(grid, np.zeros(len(plots), int), np.arange(len(plots)))

    def write(name, columns):
        blocks = cell_blocks(cells, plots[columns].to_numpy(np.float32, na_value=np.nan))
        write_raster(folder / name, grid, columns, blocks)
        return folder / name

    options = {"covariates": [write(image.name, image.columns) for image in model.covariates]}
    if stands:
        options["stands"] = _write_stands(folder / "parts.gpkg", cells, stands)
    with no_report():
        metrics = write("strip.tif", model.metrics)
        return standwise.apply(path, metrics, folder / "applied", **options)


def _write_stands(path, cells, count):
    x, y = cells.grid.centres(cells.row, cells.column)
    half = cells.grid.cell_m / 2
    squares = shapely.box(x - half, y - half, x + half, y + half)
    outlines = [shapely.box(*shapely.total_bounds(part)) for part in np.array_split(squares, count)]
    columns = {
        "stand_id": [f"part {number + 1}" for number in range(count)],
        "age": np.linspace(40, 100, count),
        "owner": np.resize(["State", "Private"], count),
    }
    gpd.GeoDataFrame(columns, geometry=outlines, crs=cells.grid.crs).to_file(path)
    return path
