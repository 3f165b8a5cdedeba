"""Real forests in which every cell's truth is known, to be sampled and inventoried in memory.

They are built from the real data in STANDWISE_DATA, or else in `shared` beside the checkout.
"""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import rasterio.features
import shapely
from interval_scores import parts_beside_truth
from scbi import scanned_stems
from scipy import ndimage

from standwise.attributes import ATTRIBUTES
from standwise.estimation.estimates import estimate_areas
from standwise.field.attributes import sum_trees, tree_basal_area_m2
from standwise.field.stock import ALL, OTHER, StockClasses
from standwise.grid import Cells, Grid
from standwise.inventory.maps import predict_cells
from standwise.inventory.model import Inventory
from standwise.models.areas import Land
from standwise.models.methods import METHODS
from standwise.project.model import ModelSettings
from standwise.sources.columns import Columns
from standwise.survey import Survey
from standwise.workflow.inputs.column_meanings import plot_column

DATA = Path(os.environ.get("STANDWISE_DATA", Path(__file__).parents[2] / "shared")) / "data"
CELL_M = 20
CANOPY_M = 2


@dataclass(frozen=True)
class Population:
    """Any of its cells can serve as plots. It is also a source of lidar, of one block."""

    cells: Cells
    metrics: pd.DataFrame
    """Like ``truth`` and ``stand``, it has a row for each cell, indexed by an id."""
    truth: pd.DataFrame
    stand: pd.Series
    stands: gpd.GeoDataFrame
    """Their outlines follow the cells, so that their truth is known."""
    canopy: tuple[str, str]
    trees: pd.DataFrame | None = None
    """As a survey's, with each cell as a plot."""

    @property
    def grid(self):
        return self.cells.grid

    @property
    def attributes(self):
        return [ATTRIBUTES.get(name) or plot_column(name, "amount") for name in self.truth]

    @property
    def true_means(self):
        """Of each stand, and last of ``all``."""
        means = self.truth.groupby(self.stand).mean().loc[self.stands["stand_id"]]
        return pd.concat([means, self.truth.mean().to_frame("all").T])

    def blocks(self, names, margin):
        cells = self.cells.on(self.grid.padded(margin))
        yield self.grid, partial(tuple, (cells, self.metrics[names].reset_index(drop=True)))

    def sample(self, plots, seed, among=None):
        """A random sample of the cells, or of those ``among``: its predictors and its survey."""
        x, y = self.cells.centres_m().T
        units = self.metrics.assign(x=x, y=y, area_m2=float(CELL_M**2), stand=self.stand)
        X = (units if among is None else units[among]).sample(plots, random_state=seed).sort_index()
        trees = None if self.trees is None else self.trees[self.trees["plot_id"].isin(X.index)]
        return X, Survey(X[["x", "y", "area_m2"]].join(self.truth), trees)

    def model(self, estimator, predictors=None, attributes=None):
        predictors = predictors or list(self.metrics)
        return Inventory(estimator, attributes or self.attributes, predictors, self.canopy)

    def estimates(self, model):
        """What a fitted model says of each stand, and last of them all, as in a run."""
        labels = pd.DataFrame({"stand": self.stands["stand_id"]})
        sources = [Columns(None, 1.0, pd.DataFrame(), labels)]
        land = Land.of(self.stands, None, self.grid)
        maps = predict_cells(model, self, list(self.metrics), sources, land)
        return estimate_areas(model, maps, land, 5.0)

    def inventory(self, method, plots, seed):
        """The estimates from one random sample, with stock tables if the trees are known."""
        X, survey = self.sample(plots, seed)
        estimator = METHODS[method].estimator(ModelSettings(method=method))
        if self.trees is None:
            return self.estimates(self.model(estimator).fit(X, survey))
        classes = StockClasses.of(survey.live_trees, 5.0)
        predictors = METHODS[method].predictors(self.metrics)
        model = self.model(estimator, predictors, [*self.attributes, *classes.parts])
        return self.estimates(model.set_params(stock=classes).fit(X, survey))

    def stock_parts(self, found):
        """The species, sizes and entries of some estimates' stock tables, beside the truth."""
        stock, classes, trees = found.stock, found.stock.classes, self.trees
        rows = stock.rows(found.stock_tables(np.arange(len(found.areas))), 1.0)
        rows["area"] = found.areas["name"].to_numpy()[rows["area"]]
        limits = [0, *classes.sizes_cm, np.inf]
        keys = {
            "area": self.stand[trees["plot_id"]].to_numpy(),
            "species": trees["species"].where(trees["species"].isin(classes.species), OTHER),
            "size": pd.cut(trees["dbh_cm"], limits, False, classes.size_labels()).astype(str),
        }
        basal_area = tree_basal_area_m2(trees["dbh_cm"])
        per_tree = {"stems": 1.0, "basal_area": basal_area, "volume": trees["volume_m3"]}
        sums = pd.DataFrame(
            keys | {name: it * trees["trees_per_ha"] for name, it in per_tree.items()}
        )
        for key in keys:
            sums = pd.concat([sums, sums.assign(**{key: ALL})])
        cells = pd.concat([self.stand.value_counts(), pd.Series({ALL: len(self.stand)})])
        true = sums.groupby(list(keys)).sum().div(cells, axis=0, level=0)
        rows = rows.astype(dict.fromkeys([*keys, "attribute"], str)).set_index([*keys, "attribute"])
        return parts_beside_truth(rows.rename(columns=lambda it: it.removeprefix("mean_")), true)


def traunstein():
    """450 cells with every tree from 5 cm, metrics of a canopy model, and 18 stands of 1 ha."""
    with rasterio.open(DATA / "traunstein/canopy_height.tif") as source:
        surface = source.read(1).astype(float)
    rows, columns = (size // CELL_M for size in surface.shape)
    row, column = np.indices((rows, columns))
    cells, ids, stand, stands = _stands(row // 5 * (columns // 5) + column // 5 + 1)
    trees = pd.read_csv(DATA / "traunstein/trees.csv")
    cell = (rows - 1 - trees["y"] // CELL_M) * columns + trees["x"] // CELL_M
    trees = trees[["species", "dbh_cm"]].assign(
        plot_id=ids[cell.astype(int)],
        live=True,
        trees_per_ha=1e4 / CELL_M**2,
        height_m=np.nan,
        height_measured=False,
        volume_m3=np.nan,
        volume_given=False,
        layer="",
    )
    truth = sum_trees(trees, ids, [ATTRIBUTES["stems"], ATTRIBUTES["basal_area"]], None)
    metrics = _surface_metrics(surface).set_axis(ids)
    return Population(cells, metrics, truth, stand, stands, ("p95", "cover"), trees)


def scbi():
    """600 cells with every stem from 5 cm, metrics of a simulated scan, and 24 stands of 1 ha."""
    stems, bands = scanned_stems(DATA / "scbi/stems.csv", CELL_M)
    rows, columns = 30, 20  # the northern 40 m make no whole stand
    row, column = np.indices((rows, columns))
    cells, ids, stand, stands = _stands(row // 5 * (columns // 5) + column // 5 + 1)
    stems = stems[stems["y"] < rows * CELL_M].reset_index(drop=True)
    cell = (rows - 1 - stems["y"] // CELL_M) * columns + stems["x"] // CELL_M
    trees = stems[["species", "dbh_cm", "height_m", "live"]].assign(
        plot_id=ids[cell.astype(int)],
        trees_per_ha=1e4 / CELL_M**2,
        height_measured=True,
        volume_m3=0.5 * tree_basal_area_m2(stems["dbh_cm"]) * stems["height_m"],
        volume_given=True,
        layer="",
    )
    attributes = [ATTRIBUTES[name] for name in ("stems", "basal_area", "volume")]
    metrics = pd.DataFrame(
        {name: band[-rows:].ravel() for name, band in bands.items()}, ids, dtype=float
    )
    truth = sum_trees(trees, ids, attributes, None)
    return Population(cells, metrics.fillna(0), truth, stand, stands, ("p95", "cover"), trees)


def romeo_malette():
    """The forest polygons of 4,133 ha. Three lidar metrics stand in for the truth, and two others
    predict them, so the errors have the pattern of a real landscape."""
    names = ["avg", "cov", "std", "p10", "p20", "p50", "p70", "p95", "p99", "d0", "d2", "d4", "dns"]
    polygons = gpd.read_file(DATA / "romeo_malette/stands.gpkg").query("POLYTYPE == 'FOR'")
    with rasterio.open(DATA / "romeo_malette/metrics.tif") as source:
        bands, transform = source.read(masked=True), source.transform
    shapes = zip(polygons.geometry, range(1, len(polygons) + 1), strict=True)
    numbers = rasterio.features.rasterize(shapes, bands.shape[1:], transform=transform)
    numbers[bands.mask.any(axis=0)] = 0
    cells, ids, stand, stands = _stands(numbers)
    values = pd.DataFrame(bands.data[:, cells.row, cells.column].T, ids, names, float)
    truth = values[["p20", "d2"]].assign(stock=values["avg"] * values["dns"] / 100)
    metrics = values[["p95", "cov"]].rename(columns={"cov": "cover"})
    return Population(cells, metrics, truth, stand, stands, ("p95", "cover"))


def _stands(numbers):
    """From a raster of stand numbers, in which zero is no stand."""
    rows, columns = numbers.shape
    cells = Cells(Grid(None, float(CELL_M), 0, rows, rows, columns), *np.nonzero(numbers))
    ids = pd.Index([f"c{number:06}" for number in range(len(cells))], name="plot_id")
    stand = pd.Series([f"s{number:03}" for number in numbers[numbers > 0]], ids)
    transform = rasterio.Affine(CELL_M, 0, 0, 0, -CELL_M, rows * CELL_M)
    pieces = rasterio.features.shapes(numbers.astype(np.int32), numbers > 0, transform=transform)
    pieces = [(f"s{number:03.0f}", shapely.geometry.shape(shape)) for shape, number in pieces]
    stands = gpd.GeoDataFrame(pieces, columns=["stand_id", "geometry"])
    return cells, ids, stand, stands.dissolve("stand_id").reset_index()


def _surface_metrics(surface):
    """What a canopy model of 1 m can give of the usual metrics."""

    def by_cell(pixels):
        tiles = pixels.reshape(len(pixels) // CELL_M, CELL_M, -1, CELL_M).swapaxes(1, 2)
        return pd.DataFrame(tiles.reshape(-1, CELL_M**2))

    smooth = ndimage.gaussian_filter(np.nan_to_num(surface), 0.7)
    is_top = (smooth == ndimage.maximum_filter(smooth, 3)) & (smooth > CANOPY_M)
    heights = by_cell(surface)
    canopy = heights.where(heights > CANOPY_M)
    metrics = {f"p{it}": canopy.quantile(it / 100, axis=1) for it in (10, 30, 50, 70, 90, 95)}
    metrics |= {
        "height_mean": canopy.mean(axis=1),
        "height_sd": canopy.std(axis=1),
        "cover": 100 * canopy.count(axis=1) / heights.count(axis=1),
        "surface_mean": heights.mean(axis=1),
        "surface_sd": heights.std(axis=1),
        "top_density": by_cell(is_top).mean(axis=1) * 1e4,
    }
    return pd.DataFrame(metrics).fillna(0)
