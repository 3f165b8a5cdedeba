"""Small gridded landscapes with a known truth, for the tests of stands and their errors."""

from dataclasses import dataclass
from functools import partial
from itertools import product

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy.spatial.distance import cdist

from standwise.attributes import ATTRIBUTES
from standwise.estimation.estimates import estimate_areas
from standwise.grid import Cells, Grid
from standwise.inventory.maps import predict_cells
from standwise.inventory.model import Inventory
from standwise.models.areas import Land
from standwise.sources.columns import Columns
from standwise.workflow.inputs.column_meanings import plot_column


def all_cells(rows, columns, cell_m=20.0, unit_m=1.0):
    """Every cell of a grid whose south-west corner is the origin."""
    row, column = np.divmod(np.arange(rows * columns), columns)
    return Cells(Grid(None, cell_m, 0, rows, rows, columns, unit_m), row, column)


def stands_of(*geometries, **columns):
    ids = [f"s{number}" for number in range(len(geometries))]
    return gpd.GeoDataFrame({"stand_id": ids, **columns}, geometry=list(geometries))


@dataclass
class Landscape:
    """It is also a source of lidar, whose blocks have any size."""

    cells: Cells
    stands: gpd.GeoDataFrame
    units: pd.DataFrame
    truth: pd.DataFrame
    plots: pd.DataFrame
    observed: pd.DataFrame
    side: int = 256

    @property
    def grid(self):
        return self.cells.grid

    def blocks(self, names, margin):
        for row, column in product(*(range(0, size, self.side) for size in self.grid.shape)):
            block = self.grid.window(row, column, self.side, self.side)
            inside = self.cells.on(block.padded(margin)).within_grid()
            cells = self.cells.on(block.padded(margin)).take(inside)
            yield block, partial(tuple, (cells, self.units[names][inside].reset_index(drop=True)))

    def fitted(self, estimator, **settings):
        known = [ATTRIBUTES.get(name) or plot_column(name, "amount") for name in self.observed]
        model = Inventory(estimator, known, ["height"], **settings)
        return model.fit_values(self.plots, self.observed)

    def estimates(self, model, stands, mask=None):
        labels = pd.DataFrame() if stands is None else pd.DataFrame({"stand": stands["stand_id"]})
        sources = [Columns(None, 1.0, pd.DataFrame(), labels)]
        land = Land.of(stands, mask, self.grid)
        names = list(self.units.columns.intersection(["height", "cover", "pulse_density"]))
        return estimate_areas(model, predict_cells(model, self, names, sources, land), land, 5.0)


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
    units = pd.DataFrame({"height": height, "x": xy[:, 0], "y": xy[:, 1], "area_m2": 400.0})
    units["stand"] = stands["stand_id"].to_numpy()[stand]
    chosen = np.sort(random.choice(len(xy), plots, replace=False))
    return Landscape(cells, stands, units, truth, units.iloc[chosen], truth.iloc[chosen])
