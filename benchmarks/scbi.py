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


def scbi_forest(path, year):
    """Return the forest of one census. A stem keeps its vigour and its crown's shape in all."""
    stems = pd.read_csv(path).query("0 <= x < @WIDTH_M and 0 <= y < @HEIGHT_M")
    stems["dbh_cm"] = stems[f"dbh_cm_{year}"]
    # The stems of the last census get the first random numbers.
    is_last = stems["dbh_cm_2018"] >= MIN_DBH_CM
    stems = pd.concat([stems[is_last], stems[~is_last]])
    scenario = Scenario(pulse_density=4, tile_m=200)
    random, dbh_cm = scenario.random("stems"), stems["dbh_cm"].to_numpy()
    site = random_surface(random, HEIGHT_M, 100).at(stems["x"], stems["y"])
    of_others = scenario.random("other stems")

    def for_each_stem(sd):
        last_count = is_last.sum()
        others = of_others.normal(0, sd, len(stems) - last_count)
        return np.exp(np.concatenate([random.normal(0, sd, last_count), others]))

    vigour = np.exp(0.07 * site) * for_each_stem(0.1)
    height_m = 1.3 + 44 * (dbh_cm / (dbh_cm + 16)) ** 1.35 * vigour
    stems = stems.assign(height_m=height_m, live=True)
    crowns = stems.assign(
        species=pd.Categorical(["Oak"] * len(stems), SPECIES.index),
        crown_radius_m=(0.8 + 0.085 * dbh_cm) * for_each_stem(0.15),
        crown_length_m=0.45 * height_m,
    ).query("dbh_cm >= @MIN_DBH_CM")
    terrain = shape_terrain(random, HEIGHT_M)
    return Forest(scenario, WIDTH_M, HEIGHT_M, terrain, pd.DataFrame(), crowns, crowns[:0], ())


def scanned_stems(path, cell_m, year=2018):
    """Return the live stems with their heights, and the metrics as rows by columns of cells."""
    forest = scbi_forest(path, year)
    stems = forest.trees.drop(columns=["crown_radius_m", "crown_length_m"])
    stems = stems.assign(species=pd.read_csv(path)["species"])
    with tempfile.TemporaryDirectory() as folder:
        write_tiles(Path(folder) / "tiles", forest)
        measure_lidar(Path(folder) / "tiles", Path(folder) / "out", cell_m=cell_m, metrics="all")
        with rasterio.open(Path(folder) / "out/metrics.tif") as raster:
            west, south = ORIGIN
            plot = raster.window(west, south, west + WIDTH_M, south + HEIGHT_M)
            bands = raster.read(window=plot, masked=True).filled(np.nan)
            return stems, dict(zip(raster.descriptions, bands, strict=True))
