"""Change on real data: SCBI's measured growth, and the rasters of Cauaxi and La Selva.

``benchmarks/change.py`` runs these as its cases ``scbi`` and ``pictures``.
"""

from datetime import date

import geopandas as gpd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import rasterio
import shapely
from scbi import HEIGHT_M, WIDTH_M, scbi_forest

from standwise.estimation.change.disturbances import outline_disturbances
from standwise.io.workspace import IN_MEMORY
from standwise.lidar.metrics import MetricOptions
from standwise.simulate.scan import Scan
from standwise.sources.canopy.blocks import CanopyJob
from standwise.sources.canopy.mosaic import CanopyMosaic
from standwise.sources.canopy.tiles import window_over
from standwise.sources.change.alignment import align
from standwise.sources.change.source import FlightComparison
from standwise.workflow.demo_files import ORIGIN, write_tiles

YEARS = (2008, 2018)
STAND_M = (100, 128)
PLOT_RADIUS_M, PLOT_COUNT, MIN_DBH_CM = 11.28, 80, 10
PROJECT = """\
crs = "EPSG:25832"
[lidar]
files = ["tiles/*.laz"]
[earlier]
files = ["earlier/*.laz"]
[plots]
file = "plots.csv"
[trees]
file = "trees.csv"
[stands]
file = "stands.gpkg"
[model]
folds = 2
attributes = ["basal_area", "stems"]
"""
RASTERS = {
    "Cauaxi": ("cauaxi_2012.tif", "cauaxi_2014.tif", "EPSG:31982", 2),
    "La Selva": ("la_selva_2009.tif", "la_selva_2019.tif", None, 10),
}
"""The files, their CRS and the years between them. Cauaxi records no CRS, and any will do."""


def write_scbi(folder, data, case, seed):
    """Write SCBI as a project of two dates with 20 stands, and return its file and true change."""
    path = next((data / "scbi").glob("*.csv"))
    scans = Scan(2, offset_m=(0.8, -0.6, 0.3)), Scan(4, pattern=1)
    margin = PLOT_RADIUS_M + 2
    centres = np.random.default_rng(seed).uniform(
        margin, (WIDTH_M - margin, HEIGHT_M - margin), (PLOT_COUNT, 2)
    )
    plots = pd.DataFrame(centres, columns=["x", "y"]).rename_axis("plot_id")
    tallies, stocks = [], []
    for year, scan, tiles in zip(YEARS, scans, ("earlier", "tiles"), strict=True):
        forest, day = scbi_forest(path, year), date(year, 7, 15)
        write_tiles(folder / tiles, forest, Scan(**vars(scan) | {"day": day}))
        trees = forest.trees.query("dbh_cm >= @MIN_DBH_CM")
        stand = (trees[["x", "y"]] // STAND_M).astype(int).astype(str).agg("_".join, axis=1)
        amounts = pd.DataFrame({"basal_area": np.pi * (trees["dbh_cm"] / 200) ** 2, "stems": 1})
        stocks.append(amounts.groupby(stand).sum() / (np.prod(STAND_M) / 1e4))
        if case in ("both", "earlier" if year == YEARS[0] else "later"):
            for plot_id, (x, y) in plots.iterrows():
                inside = trees[np.hypot(trees["x"] - x, trees["y"] - y) <= PLOT_RADIUS_M]
                tally = {"tree": inside["stem_id"], "dbh_cm": inside["dbh_cm"], "species": "oak"}
                tallies.append(pd.DataFrame(tally).assign(plot_id=plot_id, date=day))
    trees = pd.concat(tallies)
    trees.to_csv(folder / "trees.csv", index=False)
    (plots + ORIGIN).assign(radius_m=PLOT_RADIUS_M, date=trees["date"].max()).to_csv(
        folder / "plots.csv"
    )
    corners = np.array([name.split("_") for name in stocks[0].index], int) * STAND_M + ORIGIN
    outlines = shapely.box(*corners.T, *(corners + STAND_M).T)
    stands = gpd.GeoDataFrame({"stand_id": stocks[0].index}, geometry=outlines, crs="EPSG:25832")
    stands.to_file(folder / "stands.gpkg")
    (folder / "project.toml").write_text(PROJECT)

    for stock in stocks:
        stock.loc["all"] = stock.mean()
    earlier, later = (stock.stack().rename_axis(["area", "attribute"]) for stock in stocks)
    # Nothing is cut at SCBI, so all of its change is net growth.
    truth = pd.DataFrame({"earlier": earlier, "change": later - earlier, "growth": later - earlier})
    truth = truth.reset_index()
    return folder / "project.toml", truth.assign(
        level=np.where(truth["area"] == "all", "all", "stand")
    )


def draw_disturbances(data, target):
    """Draw each site's two rasters and their difference, with the disturbances on top."""
    figure, rows = plt.subplots(
        len(RASTERS), 3, figsize=(24, 11), height_ratios=(2.6, 1), layout="constrained"
    )
    for panels, (site, (*names, crs, years)) in zip(rows, RASTERS.items(), strict=True):
        paths = [data / "repeat_canopy" / name for name in names]
        pair, offsets = align(*(CanopyMosaic.open(path, crs) for path in paths), years)
        pixels = pair.pixels
        cells = window_over(type(pixels)(pixels.crs, 20.0, 0, 0, 0, 0), pixels.bounds)
        no_plots = pd.DataFrame(columns=["x", "y", "area_m2", "outline"], dtype=float)
        job = CanopyJob(("p95",), MetricOptions())
        polygons = outline_disturbances(FlightComparison.of(pair, cells, no_plots, job, IN_MEMORY))
        print(site, offsets, polygons.groupby("kind")["area_ha"].agg(["size", "sum"]), sep="\n")

        heights = []
        for path in paths:
            with rasterio.open(path) as raster:
                heights.append(raster.read(1, masked=True).filled(np.nan))
                west, south, east, north = raster.bounds
        images = [*heights, heights[1] - heights[0]]
        scales = [("viridis", 0, 45)] * 2 + [("RdBu", -25, 25)]
        titles = [*names, "Later less earlier (m); clearcuts in black, partial losses in orange"]
        for panel, image, (colours, low, high), title in zip(
            panels, images, scales, titles, strict=True
        ):
            panel.imshow(image, colours, vmin=low, vmax=high, extent=(west, east, south, north))
            panel.set(title=title, xticks=[], yticks=[])
        for kind, colour in [("partial", "darkorange"), ("clearcut", "black")]:
            if len(outlines := polygons[polygons["kind"] == kind].boundary):
                outlines.plot(ax=panels[2], color=colour, linewidth=1.2)
    figure.savefig(target, dpi=90)
