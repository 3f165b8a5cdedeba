"""The SCBI forest plot under a simulated scan: real stems, with modelled heights and crowns.

The plot has no lidar and no heights. The curve and the crowns below are invented, to resemble a
mature broadleaved forest. Sizes, species and places of the trees are those of the census.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio

from standwise import measure_lidar
from standwise.simulate.forest import Forest
from standwise.simulate.landscape import random_surface, shape_terrain
from standwise.simulate.scenario import Scenario
from standwise.simulate.species import SPECIES
from standwise.workflow.demo_files import ORIGIN, write_tiles

WIDTH_M, HEIGHT_M = 400, 640
MIN_DBH_CM = 5


def scanned_stems(path, cell_m, year=2018):
    """Return the live stems with their heights, and the metrics as rows by columns of cells."""
    stems = pd.read_csv(path).rename(columns={f"dbh_cm_{year}": "dbh_cm"})
    stems = stems.query("dbh_cm >= @MIN_DBH_CM and 0 <= x < @WIDTH_M and 0 <= y < @HEIGHT_M")
    scenario = Scenario(pulse_density=4, tile_m=200)
    random, dbh_cm = scenario.random("stems"), stems["dbh_cm"].to_numpy()
    site = random_surface(random, HEIGHT_M, 100).at(stems["x"], stems["y"])
    vigour = np.exp(0.07 * site + random.normal(0, 0.1, len(stems)))
    height_m = 1.3 + 44 * (dbh_cm / (dbh_cm + 16)) ** 1.35 * vigour
    stems = stems.assign(height_m=height_m, live=True)
    crowns = stems.assign(
        species=pd.Categorical(["Oak"] * len(stems), SPECIES.index),
        crown_radius_m=(0.8 + 0.085 * dbh_cm) * random.lognormal(0, 0.15, len(stems)),
        crown_length_m=0.45 * height_m,
    )
    terrain = shape_terrain(random, HEIGHT_M)
    forest = Forest(scenario, WIDTH_M, HEIGHT_M, terrain, pd.DataFrame(), crowns, crowns[:0], ())
    with tempfile.TemporaryDirectory() as folder:
        write_tiles(Path(folder) / "tiles", forest)
        measure_lidar(Path(folder) / "tiles", Path(folder) / "out", cell_m=cell_m, metrics="all")
        with rasterio.open(Path(folder) / "out/metrics.tif") as raster:
            west, south = ORIGIN
            plot = raster.window(west, south, west + WIDTH_M, south + HEIGHT_M)
            bands = raster.read(window=plot, masked=True).filled(np.nan)
            return stems, dict(zip(raster.descriptions, bands, strict=True))
