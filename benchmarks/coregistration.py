"""How well stem maps find plots again, and what that does for accuracy.

    python benchmarks/coregistration.py [quatre_montagnes] [traunstein] [simulated] [--draws N]

Quatre Montagnes' published centres are moved 4.5 m in random directions. Its clips reach 20 m, so a
plot can only be moved to within 5 m of its published centre. 'clear' counts the plots that the
evidence alone would move, so that this limit flatters nothing. Traunstein has every tree mapped
under a canopy model. Its map lies about 1.7 m off that model, so positions are judged against the
median of those found. In the simulated forests the true centres are known, which shows whether
moving plots flatters the validation.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio
import shapely
from accuracy import DATA
from scipy import ndimage

from standwise import validate, write_demo
from standwise.execution import Compute
from standwise.field.coregistration import MIN_MAPPED_STEMS, coregister
from standwise.field.stem_maps import StemMap, pixel_centres
from standwise.project import load_project
from standwise.workflow.inputs.reading import read_inputs
from standwise.workflow.plot_shifts import shift_plots

ERROR_M = 4.5
ONE_CORE = Compute(workers=1)
PROJECT = """
crs = "{crs}"
lidar = {{ files = ['{lidar}'], heights = "{heights}" }}
trees.file = '{trees}'
plots = {{ file = "centres.csv", search_m = 0 }}
model = {{ attributes = ["basal_area"], folds = {folds} }}
"""


def errors(random, count):
    return ERROR_M * np.exp(2j * np.pi * random.random(count))


def displaced(survey, random):
    plots, by = survey.plots, errors(random, len(survey.plots))
    return replace(survey, plots=plots.assign(x=plots["x"] + by.real, y=plots["y"] + by.imag))


def shuffled(survey, random):
    ids = random.permutation(survey.plots.index)
    others = dict(zip(ids, np.roll(ids, 1), strict=True))
    return replace(survey, trees=survey.trees.assign(plot_id=survey.trees["plot_id"].map(others)))


def open_forest(folder, plots, **settings):
    pd.read_csv(plots).to_csv(folder / "centres.csv", index=False)
    (folder / "project.toml").write_text(PROJECT.format(**settings), encoding="utf-8")
    return read_inputs(load_project(folder / "project.toml"))


def rmse_pct(folder, survey):
    survey.plots[["x", "y", "area_m2"]].to_csv(folder / "centres.csv")
    scores = validate(folder / "project.toml", ONE_CORE).validation.query("model == 'delivered'")
    if (left_out := len(survey.plots) - scores["n"].item()) > 0:
        print(f"A validation left out {left_out} of the plots.")
    return scores["rmse_pct"].item()


def trial(folder, inputs, survey, with_rmse=True):
    """``inputs`` hold the true centres, and ``survey`` the recorded ones."""
    started = time.process_time()
    with tempfile.TemporaryDirectory() as cache:
        lidar = replace(inputs.sources.lidar, compute=ONE_CORE, cache=Path(cache))
        shifts = shift_plots(survey, lidar, 10)
    found = time.process_time()
    with tempfile.TemporaryDirectory() as figures:
        shifts.write(Path(figures))
    off = shifts.plots[["x", "y"]] - inputs.survey.plots[["x", "y"]]
    row = {
        "clear %": 100 * shifts.registration.shifts["applied"].sum() / len(off),
        "moved %": 100 * shifts.table["applied"].mean(),
        "within 2 m %": 100 * (np.hypot(off["x"], off["y"]) <= 2).mean(),
        "s/plot": (found - started) / len(off),
        "s/figure": (time.process_time() - found) / len(off),
    }
    if with_rmse:
        row["rmse as recorded"] = rmse_pct(folder, survey)
        row["rmse after"] = rmse_pct(folder, replace(survey, plots=shifts.plots))
    return row


def quatre_montagnes(folder, draws):
    data = f"{DATA}/quatre_montagnes"
    files = {"lidar": f"{data}/plots_norm", "trees": f"{data}/trees_mapped.csv"}
    inputs = open_forest(
        folder, f"{data}/plots.csv", crs="EPSG:2154", heights="above-ground", folds=96, **files
    )
    rows = {"published": trial(folder, inputs, inputs.survey)}
    for seed in range(draws):
        random = np.random.default_rng(seed)
        survey = displaced(inputs.survey, random)
        rows[f"moved {seed}"] = trial(folder, inputs, survey)
        rows[f"moved and shuffled {seed}"] = trial(folder, inputs, shuffled(survey, random), False)
    print("\nTargets: 93% within 2 m, RMSE within 0.5 of the published centres', at most 5% of")
    print("shuffled plots moved, and 0.1 s a plot.")
    return rows


def traunstein(_, draws):
    trees = pd.read_csv(f"{DATA}/traunstein/trees.csv")
    with rasterio.open(f"{DATA}/traunstein/canopy_height.tif") as raster:
        canopy, to_pixel = (
            raster.read(1, masked=True).astype(float).filled(np.nan),
            ~raster.transform,
        )
    axis, rows = pixel_centres(112), {}
    for radius_m in (8, 11.28, 15):
        random = np.random.default_rng(0)
        centres = trees.sample(100 * draws, random_state=random)[["x", "y"]] @ [1, 1j]
        centres += errors(random, len(centres))  # so that no tree stands at the centre
        stems, surfaces, error = {}, {}, pd.Series(errors(random, len(centres)), centres.index)
        for plot, centre in centres.items():
            own = trees.assign(east_m=trees["x"] - centre.real, north_m=trees["y"] - centre.imag)
            own = own[np.hypot(own["east_m"], own["north_m"]) <= radius_m]
            if len(own) >= MIN_MAPPED_STEMS:
                places = centre + error[plot] + axis + 1j * axis[:, None]
                column, row = to_pixel * (places.real, places.imag)
                stems[plot] = StemMap.of(own, shapely.Point(0, 0).buffer(radius_m))
                surfaces[plot] = ndimage.map_coordinates(
                    canopy, [row - 0.5, column - 0.5], order=1, cval=np.nan
                )
        shifts = coregister(stems, surfaces, 10).shifts
        shift = (shifts["east_m"] + 1j * shifts["north_m"]).where(shifts["applied"], 0)
        off = error + shift.reindex(error.index, fill_value=0)
        found = off[shifts.index[shifts["applied"]]].to_numpy()
        common = np.median(found.real) + 1j * np.median(found.imag)
        off, error = (off - common).abs(), (error - common).abs()
        rows[f"radius {radius_m} m"] = {
            "moved %": 100 * shifts["applied"].sum() / len(off),
            "within 2 m %": 100 * (off <= 2).mean(),
            "made worse %": 100 * (off > error + 0.01).mean(),
        }
    return rows


def simulated(folder, draws):
    rows = {}
    for seed in range(draws):
        sizes = {"area_ha": 30, "stands": 15, "plots": 80}
        demo = folder / str(seed)
        write_demo(demo, **sizes, position_error_m=0, mapped_stems=True, seed=seed)
        files = {"lidar": (demo / "tiles").as_posix(), "trees": (demo / "trees.csv").as_posix()}
        inputs = open_forest(
            folder, demo / "plots.csv", crs="EPSG:25832", heights="elevation", folds=10, **files
        )
        row = trial(folder, inputs, displaced(inputs.survey, np.random.default_rng(seed)))
        rows[f"forest {seed}"] = row | {"rmse at true centres": rmse_pct(folder, inputs.survey)}
    return rows


def main():
    parts = {part.__name__: part for part in (quatre_montagnes, traunstein, simulated)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--draws", type=int, default=3)
    options = parser.parse_args()
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            table = pd.DataFrame(parts[name](Path(folder), options.draws)).T
        print(f"\n{name}\n{table.to_string(float_format='{:.3g}'.format, na_rep='')}", flush=True)


if __name__ == "__main__":
    main()
