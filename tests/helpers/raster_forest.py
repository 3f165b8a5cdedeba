"""A tiny forest on a raster of metrics, whose names would break careless XML or expressions."""

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
from projects import write_project
from rasterio.transform import from_origin
from shapely import box

TITLE = 'Smith & Sons <b>"Höhe"</b>'
STAND_IDS = ["a&b", "<i>1</i>", "1+1", "it's", "off the lidar"]
SPECIES = ["x' OR '1'='1", 'b\\n"<ü>']
WEST, SOUTH = 500_000, 5_000_000


def write_raster_forest(folder, file_crs="EPSG:25832", **changes):
    """Write the inputs, and return the project file.

    The first stand is far lower than any plot, the last has no lidar, and so has the last plot.
    """
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    height = np.linspace(12, 28, 12) + random.uniform(-2, 2, (12, 12))
    height[:, :3] = 3
    cover = random.uniform(50, 100, (12, 12))
    frame = {"crs": file_crs, "transform": from_origin(WEST, SOUTH + 240, 20, 20)}
    size = {"width": 12, "height": 12, "count": 2, "dtype": "float32"}
    with rasterio.open(folder / "lidar.tif", "w", **frame, **size) as raster:
        raster.write(np.array([height, cover], np.float32))
        raster.descriptions = ["p95", "cover"]

    row, column = np.divmod(random.choice(108, 24, replace=False), 9) + np.array([[0], [3]])
    plots = pd.DataFrame({"plot_id": [f"p{number}" for number in range(24)], "radius_m": 11.28})
    plots = plots.assign(x=WEST + 10 + 20 * column, y=SOUTH + 230 - 20 * row)
    plots.loc[23, "x"] = WEST + 900
    plots.to_csv(folder / "plots.csv", index=False)
    trees = pd.DataFrame({"plot_id": plots["plot_id"].repeat(12)})
    trees["height_m"] = height[row, column].repeat(12) * random.uniform(0.7, 1.05, len(trees))
    trees["dbh_cm"] = trees["height_m"] * random.uniform(1.1, 1.7, len(trees))
    trees["species"] = np.where(trees["height_m"] > 19, *SPECIES)
    trees.to_csv(folder / "trees.csv", index=False)
    outlines = [box(WEST + 60 * n, SOUTH, WEST + 60 * (n + 1), SOUTH + 240) for n in range(5)]
    columns = {"stand_id": STAND_IDS, "owner": list("aabbb"), "stems": range(5)}
    gpd.GeoDataFrame(columns, geometry=outlines, crs=file_crs).to_file(folder / "stands.gpkg")
    sections = {
        "name": TITLE,
        "lidar": {"rasters": ["lidar.tif"]},
        "plots": {"file": "plots.csv"},
        "trees": {"file": "trees.csv", "separator": ","},
        "stands": {"file": "stands.gpkg"},
        "model": {"method": "ridge", "folds": 2},
    }
    return write_project(folder, **sections | changes)
