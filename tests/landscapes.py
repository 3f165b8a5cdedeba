"""Small gridded landscapes with a known truth, for the tests of stands and their errors."""

from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy.spatial.distance import cdist

from standwise.grid import Cells, Grid
from standwise.models.method import Units


def all_cells(rows, columns, cell_m=20.0, unit_m=1.0):
    """Every cell of a grid whose south-west corner is the origin."""
    row, column = np.divmod(np.arange(rows * columns), columns)
    return Cells(Grid(None, cell_m, 0, rows, rows, columns, unit_m), row, column)


def stands_of(*geometries, **columns):
    ids = [f"s{number}" for number in range(len(geometries))]
    return gpd.GeoDataFrame({"stand_id": ids, **columns}, geometry=list(geometries))


@dataclass
class Landscape:
    cells: Cells
    stands: gpd.GeoDataFrame
    units: Units
    truth: pd.DataFrame
    plots: Units
    observed: pd.DataFrame


def landscape(seed, plots=60, spatial_sd=2.0, stand_sd=2.0, nugget_sd=3.0):
    """24 by 24 cells in 16 square stands, where basal area is linear in height plus errors."""
    random = np.random.default_rng(seed)
    cells = all_cells(24, 24)
    xy = cells.centres_m()
    stand = (xy[:, 1] // 120 * 4 + xy[:, 0] // 120).astype(np.int64)
    corners = np.array([(x, y) for y in range(0, 480, 120) for x in range(0, 480, 120)])
    stands = stands_of(*shapely.box(*corners.T, *(corners + 120).T))
    height = random.uniform(10, 30, 16)[stand] + random.normal(0, 2, len(xy))
    spatial = np.linalg.cholesky(np.exp(-cdist(xy, xy) / 80)) @ random.normal(size=len(xy))
    errors = spatial_sd * spatial + random.normal(0, stand_sd, 16)[stand]
    errors += random.normal(0, nugget_sd, len(xy))
    truth = pd.DataFrame({"basal_area": 10 + 1.2 * height + errors})
    units = Units(pd.DataFrame({"height": height}), xy, np.full(len(xy), 400.0), stand)
    chosen = np.sort(random.choice(len(xy), plots, replace=False))
    return Landscape(cells, stands, units, truth, units.take(chosen), truth.iloc[chosen])
