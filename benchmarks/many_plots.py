"""The default model on large surveys: what the approximation loses, and what a whole run costs.

    python benchmarks/many_plots.py accuracy [--plots 2000] [--samples 3]
    python benchmarks/many_plots.py trees [--plots 2400] [--samples 3] [--tables X.csv Y.csv]
    python benchmarks/many_plots.py run [--plots 20000] [--side 500]

`accuracy` sets it beside the exact model on Romeo Malette. `trees` sets it beside its Gaussian
process alone and beside scikit-learn's extra trees, on Romeo Malette or on any two tables, of
predictors and of attributes, whose first column is the plot's id. `run` times `standwise run`, with
validation, tree lists and the stock table, on an invented estate with 40 metrics.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import shapely
from deliverables import measure
from populations import romeo_malette
from scipy import ndimage
from sklearn.ensemble import ExtraTreesRegressor

from standwise import AutoRegressor
from standwise.models.scores import Z90

CRS, CELL_M, CORNER = "EPSG:32632", 20, np.array([500_000, 5_200_000])
SPECIES = np.array(["spruce", "beech", "fir", "pine", "oak"])


def accuracy(options):
    forest, rows = romeo_malette(), []
    truth = forest.true_means.reset_index(drop=True)
    for seed in range(options.samples):
        X, survey = forest.sample(options.plots, seed)
        others, _ = forest.sample(20_000, 1000 + seed, ~forest.truth.index.isin(X.index))
        for name, most in (("exact", options.plots), ("districts", 1000)):
            with patch("standwise.models.gaussian_process.blocks.MAX_EXACT_PLOTS", most):
                model = forest.model(AutoRegressor(extra_trees=False)).fit(X, survey)
                errors = model.predict(others) - forest.truth.loc[others.index]
                found = forest.estimates(model)
            held = 100 * ((found.mean - truth).abs() <= Z90 * found.se)
            figures = {
                "cell rmse": (errors**2).mean() ** 0.5,
                "stands held %": held[:-1].mean(),
                "stand se": found.se[:-1].mean(),
                "total se": found.se.iloc[-1],
            }
            rows.append(pd.DataFrame(figures).assign(model=name).rename_axis("attribute"))
    print(pd.concat(rows).groupby(["attribute", "model"]).mean().round(3).to_string())


def beside_extra_trees(options):
    """Print the RMSE, and the coverage of 90% intervals, on units that were not trained on."""
    if options.tables:
        X, observed = (pd.read_csv(path, index_col=0) for path in options.tables)
    else:
        forest = romeo_malette()
        X, _ = forest.sample(options.plots + 10_000, 0)
        observed = forest.truth
    observed, numeric = observed.loc[X.index], X.select_dtypes("number")
    squared_errors, held = {}, {}
    for seed in range(options.samples):
        train, test = np.split(np.random.default_rng(seed).permutation(len(X)), [options.plots])
        truth = observed.iloc[test]
        for name, is_stacked in (("default", True), ("process alone", False)):
            model = AutoRegressor(extra_trees=is_stacked).fit(X.iloc[train], observed.iloc[train])
            mean, se = model.predict(X.iloc[test], return_std=True)
            squared_errors[name, seed] = ((mean - truth) ** 2).mean()
            held[name, seed] = 100 * ((mean - truth).abs() <= Z90 * se).mean()
        for leaf, share in ((1, 1.0), (3, 0.5)):
            rival = ExtraTreesRegressor(
                min_samples_leaf=leaf, max_features=share, random_state=seed
            )
            mean = {
                name: rival.fit(numeric.iloc[train], values.iloc[train]).predict(numeric.iloc[test])
                for name, values in observed.items()
            }
            errors = pd.DataFrame(mean, truth.index) - truth
            squared_errors[f"extra trees, leaves of {leaf}", seed] = (errors**2).mean()
    rmse = pd.DataFrame(squared_errors).T.groupby(level=0).mean().T ** 0.5
    print(rmse.round(3).to_string())
    print("\nRMSE as a percentage of the process's, averaged over the attributes")
    print((100 * rmse.div(rmse["process alone"], axis=0)).mean().round(1).to_string())
    print("\nUnits within their 90% intervals, %")
    print(pd.DataFrame(held).mean().groupby(level=0).mean().round(1).to_string())


def write_estate(folder, side, plots):
    random = np.random.default_rng(0)

    def field(cells):
        values = ndimage.gaussian_filter(random.normal(size=(side, side)), cells)
        return values / values.std()

    height, cover = (22 + 6 * field(5)).clip(3), (75 + 12 * field(3)).clip(10, 100)
    bands = {"p95": height, "cover": cover}
    for number in range(38):
        share = random.random()
        bands[f"m{number}"] = share * height + (1 - share) * cover / 2 + 2 * field(0.5)
    transform = rasterio.Affine(CELL_M, 0, CORNER[0], 0, -CELL_M, CORNER[1] + side * CELL_M)
    size = {"width": side, "height": side, "count": len(bands), "dtype": "float32", "tiled": True}
    with rasterio.open(folder / "metrics.tif", "w", crs=CRS, transform=transform, **size) as raster:
        raster.write(np.array(list(bands.values()), np.float32))
        raster.descriptions = list(bands)
    seeds = shapely.multipoints(CORNER + side * CELL_M * random.random((side**2 // 200, 2)))
    estate = shapely.box(*CORNER, *(CORNER + side * CELL_M))
    outlines = shapely.intersection(shapely.get_parts(shapely.voronoi_polygons(seeds)), estate)
    stands = gpd.GeoDataFrame({"stand_id": range(len(outlines))}, geometry=outlines, crs=CRS)
    stands.to_file(folder / "stands.gpkg")
    at = np.divmod(random.choice(side**2, plots, replace=False), side)
    x, y = transform * (at[1] + 0.5, at[0] + 0.5)
    table = {"plot_id": range(plots), "x": x, "y": y, "area_m2": CELL_M**2}
    table |= {name: values[at].round(2) for name, values in bands.items()}
    pd.DataFrame(table).to_csv(folder / "plots.csv", index=False)
    plot = np.repeat(np.arange(plots), 1 + random.poisson(cover[at] / 3.5))
    dbh_cm = 7 + (height * (1 + 0.1 * field(8)))[at][plot] * random.gamma(8, 0.1, len(plot))
    kind = (2 + field(10)[at][plot] + random.normal(size=len(plot))).round().clip(0, 4)
    trees = {"plot_id": plot, "species": SPECIES[kind.astype(int)], "dbh_cm": dbh_cm}
    trees["height_m"] = 1.3 + height[at][plot] * dbh_cm / (dbh_cm + 5)
    pd.DataFrame(trees).round(1).to_csv(folder / "trees.csv", index=False)
    (folder / "project.toml").write_text(
        'lidar.rasters = ["metrics.tif"]\nplots.file = "plots.csv"\n'
        'trees.file = "trees.csv"\nstands.file = "stands.gpkg"\n'
    )


def run(options):
    with tempfile.TemporaryDirectory() as scratch:
        write_estate(folder := Path(scratch), options.side, options.plots)
        command = [sys.executable, "-m", "standwise", "run", folder / "project.toml"]
        seconds, cpu, peak = measure(command)
        print(f"{options.plots:,} plots, {options.side**2:,} cells")
        print(f"{seconds:.0f} s (target 600), {cpu:.0f} s of CPU, {peak:.2f} GB (target 3)")
        print(f"steps {json.loads((folder / 'results/run.json').read_text())['timings']}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["accuracy", "trees", "run"])
    parser.add_argument("--plots", type=int)
    parser.add_argument("--samples", type=int, default=3)
    parser.add_argument("--side", type=int, default=500, help="cells along each side")
    parser.add_argument("--tables", nargs=2, help="CSV files of predictors and of attributes")
    options = parser.parse_args()
    options.plots = options.plots or {"accuracy": 2000, "trees": 2400, "run": 20_000}[options.job]
    {"accuracy": accuracy, "trees": beside_extra_trees, "run": run}[options.job](options)


if __name__ == "__main__":
    main()
