"""Accuracy, speed and memory of `standwise trees`.

    python benchmarks/single_trees.py [detection] [simulated_sizes] [real_sizes] [speed] [rasters]
        [scale] [--work DIR]

A top matches a field tree as `standwise.lidar.trees.matching` says. The chance score is the F1 that
the same tops earn when each plot is turned by 180 degrees. `speed` and `scale` use the tiles of
`benchmarks/lidar.py`, and `--work` keeps them for the next run.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

import laspy
import lidar_data as data
import numpy as np
import pandas as pd
import rasterio
import shapely
from lidar import DECODE_BY_PROCESSES, Bench

import standwise
from standwise.field.crown_cover import usual_height_m
from standwise.lidar.trees.matching import match_tops
from standwise.simulate.forest import grow_forest
from standwise.simulate.scenario import Scenario
from standwise.workflow.demo_files import ORIGIN

REAL = data.DATA / "data"
ONE_PROCESS = standwise.Compute(workers=1)
READ_RASTER = "import sys, rasterio; rasterio.open(sys.argv[1]).read(1)"


def apexes(tops: pd.DataFrame) -> np.ndarray:
    return np.column_stack([tops.geometry.x, tops.geometry.y, tops["height_m"]])


def tops_of(lidar: Path, work: Path, **settings: object) -> np.ndarray:
    found = standwise.find_trees(lidar, work / "trees", compute=ONE_PROCESS, **settings)
    return apexes(found.read_tops())


def report(name: str, tops: np.ndarray, plots: list[tuple[shapely.Geometry, np.ndarray]]) -> None:
    """Print the scores of the tops on some plots, each with its outline and its trees' apexes."""
    counts = np.zeros((2, 3))
    for outline, stems in plots:
        turned = tops * [-1, -1, 1] + [2 * outline.centroid.x, 2 * outline.centroid.y, 0]
        for row, trial in enumerate((tops, turned)):
            inside = trial[shapely.contains_xy(outline, trial[:, 0], trial[:, 1])]
            counts[row] += len(match_tops(inside, stems)[0]), len(stems), len(inside)
    (matches, stems, detected), _ = counts
    f1, chance = 2 * counts[:, 0] / counts[:, 1:].sum(axis=1)
    print(
        f"{name:46} {stems:6.0f} trees  recall {matches / stems:.2f}  "
        f"precision {matches / detected:.2f}  F1 {f1:.3f}  chance {chance:.3f}",
        flush=True,
    )


def quatre_montagnes() -> tuple[pd.DataFrame, pd.DataFrame]:
    """The live trees and the plots where over nine tenths have heights. Clusters take turns."""
    folder = REAL / "quatre_montagnes"
    plots = pd.read_csv(folder / "plots.csv", index_col="plot_id")
    trees = pd.read_csv(folder / "trees_mapped.csv").query("status == 'live'")
    has_heights = trees["height_m"].notna().groupby(trees["plot_id"]).mean() > 0.9
    plots = plots.loc[has_heights.index[has_heights]]
    plots["half"] = pd.factorize(plots["cluster_id"], sort=True)[0] % 2
    trees = trees.join(plots[["x", "y"]], on="plot_id", how="inner")
    azimuth = np.radians(trees["azimuth_deg"])
    trees["x"] += trees["distance_m"] * np.sin(azimuth)
    trees["y"] += trees["distance_m"] * np.cos(azimuth)
    return trees, plots


def quatre_montagnes_halves() -> tuple[list, list]:
    (trees, plots), halves = quatre_montagnes(), ([], [])
    for name, stems in trees.dropna(subset="height_m").groupby("plot_id"):
        plot = plots.loc[name]
        circle = shapely.Point(plot["x"], plot["y"]).buffer(plot["radius_m"], quad_segs=64)
        halves[plot["half"]].append((circle, stems[["x", "y", "height_m"]].to_numpy()))
    return halves


def thinned(folder: Path, source: Path, pulses_per_m2: float) -> Path:
    """Copies of clouds of 20 m radius, with a random choice of their returns."""
    folder.mkdir()
    random = np.random.default_rng(0)
    for path in sorted(source.glob("*.laz")):
        cloud = laspy.read(path)
        share = pulses_per_m2 * np.pi * 20**2 / np.count_nonzero(cloud.return_number == 1)
        cloud[random.random(len(cloud)) < share].write(folder / path.name)
    return folder


def true_trees(scenario: Scenario) -> pd.DataFrame:
    trees = grow_forest(scenario).trees.query("dbh_cm >= 7.5 and stand >= 0")
    return trees.assign(x=trees["x"] + ORIGIN[0], y=trees["y"] + ORIGIN[1])


def detection(work: Path) -> None:
    clouds = REAL / "quatre_montagnes" / "plots_norm"
    reading = {"crs": "EPSG:2154", "heights": "above-ground"}
    fitting, checking = quatre_montagnes_halves()
    tops = tops_of(clouds, work, **reading)
    report("Quatre Montagnes", tops, fitting + checking)
    report("  the half that set the rule", tops, fitting)
    report("  the other half", tops, checking)
    for density in (2, 0.7):
        tops = tops_of(thinned(work / f"thin-{density}", clouds, density), work, **reading)
        report(f"  thinned to {density} pulses per m²", tops, fitting + checking)

    stems = pd.read_csv(REAL / "chablais" / "trees.csv").query("state == 1").dropna()
    stems = stems[["x", "y", "height_m"]].to_numpy()
    chablais = [(shapely.MultiPoint(stems[:, :2]).convex_hull, stems)]
    cloud = REAL / "chablais" / "chablais3.laz"
    report("Chablais", tops_of(cloud, work, crs="EPSG:2154"), chablais)
    for pixel_m in (0.5, 1):
        surfaces = standwise.Surfaces(canopy_height=True, pixel_m=pixel_m)
        standwise.measure_lidar(cloud, work / "chm", crs="EPSG:2154", surfaces=surfaces)
        tops = tops_of(work / "chm" / "canopy_height.tif", work, canopy=True)
        report(f"  from a raster of {pixel_m} m", tops, chablais)

    # Traunstein has no heights, so a usual curve gives them. Its plots are squares of 50 m.
    trees = pd.read_csv(REAL / "traunstein" / "trees.csv")
    trees["height_m"] = usual_height_m(trees["dbh_cm"])
    tops = tops_of(REAL / "traunstein" / "canopy_height.tif", work, canopy=True, crs="EPSG:25833")
    for least_cm in (7.5, 20):
        squares = trees[trees["dbh_cm"] >= least_cm].groupby([trees["x"] // 50, trees["y"] // 50])
        plots = [
            (
                shapely.box(50 * column, 50 * row, 50 * column + 50, 50 * row + 50),
                stems[["x", "y", "height_m"]].to_numpy(),
            )
            for (column, row), stems in squares
        ]
        report(f"Traunstein, raster of 1 m, from {least_cm} cm", tops, plots)

    for density in (1, 4, 16):
        settings = {"area_ha": 8, "stands": 16, "plots": 5, "pulse_density": density, "seed": 11}
        folder = standwise.write_demo(work / f"scan-{density}", **settings).project.parent
        forest, trees = grow_forest(Scenario(**settings)), true_trees(Scenario(**settings))
        plots = [
            (
                shapely.transform(forest.stands["outline"].iloc[stand], lambda xy: xy + ORIGIN),
                stems[["x", "y", "height_m"]].to_numpy(),
            )
            for stand, stems in trees.groupby("stand")
        ]
        report(f"Simulated, {density} pulses per m²", tops_of(folder / "tiles", work), plots)


def report_sizes(name: str, tops: pd.DataFrame, trees: pd.DataFrame) -> None:
    """Print the errors of some tops' sizes, given the tree that each of them matches."""
    text = f"  {name:12}"
    for column in trees.columns.intersection(["dbh_cm", "volume_m3"]):
        true = trees[column].to_numpy()
        error = tops[column].to_numpy() - true
        coverage = np.mean(np.abs(error) < 1.645 * tops[f"{column}_se"].to_numpy())
        text += (
            f"  {column}: bias {error.mean() / true.mean():+.1%}, RMSE "
            f"{np.sqrt(np.mean(error**2)) / true.mean():.0%}, {coverage:.0%} in the 90% interval"
        )
    print(text, flush=True)


def score_sizes(project: Path, lidar: Path, trees: pd.DataFrame, **reading: str) -> None:
    """Run a project, and score the sizes that its results give to the tops of some true trees."""
    project.write_text(f'{project.read_text()}\n[model]\nmethod = "ridge"\nfolds = 2\n')
    results, out = standwise.run(project, ONE_PROCESS).folder, project.parent / "trees"
    found = standwise.find_trees(lidar, out, results=results, compute=ONE_PROCESS, **reading)
    print(*(note for note in found.notes if "learned" in note or "trees hold" in note))
    tops = found.read_tops()
    top, stem = match_tops(apexes(tops), trees[["x", "y", "height_m"]].to_numpy())
    tops, trees = tops.iloc[top], trees.iloc[stem]
    is_dominant = trees["is_dominant"].to_numpy()
    report_sizes("dominant", tops[is_dominant], trees[is_dominant])
    report_sizes("all matched", tops, trees)


def simulated_sizes(work: Path) -> None:
    """A dominant tree is among the 100 tallest per hectare of its stand."""
    for (seed, density), is_mapped in product([(1, 2), (2, 8)], [False, True]):
        settings = {"area_ha": 24, "stands": 24, "plots": 60, "pulse_density": density}
        settings |= {"seed": seed, "mapped_stems": is_mapped}
        project = standwise.write_demo(work / f"forest-{seed}-{is_mapped}", **settings).project
        trees = true_trees(Scenario(**settings))
        outlines = grow_forest(Scenario(**settings)).stands["outline"].to_numpy()
        rank = trees.groupby("stand")["height_m"].rank(ascending=False)
        trees["is_dominant"] = rank <= 100 * shapely.area(outlines)[trees["stand"]] / 1e4
        print(f"{density} pulses per m².", end=" ")
        score_sizes(project, project.parent / "tiles", trees)


def real_sizes(work: Path) -> None:
    """Learn on half of Quatre Montagnes' clusters, and score on the other half."""
    folder, (trees, plots) = REAL / "quatre_montagnes", quatre_montagnes()
    is_training = trees["plot_id"].map(plots["half"]) == 0
    test = trees[~is_training].dropna(subset="height_m")
    rank = test.groupby("plot_id")["height_m"].rank(ascending=False)
    test["is_dominant"] = rank <= 100 * np.pi * 15**2 / 1e4
    for positions in ([], ["azimuth_deg", "distance_m"]):
        project = work / f"positions-{len(positions)}" / "project.toml"
        project.parent.mkdir()
        columns = ["plot_id", "species", "dbh_cm", "height_m", *positions]
        trees.loc[is_training, columns].to_csv(project.parent / "trees.csv", index=False)
        plots.query("half == 0")[["x", "y", "radius_m"]].to_csv(project.parent / "plots.csv")
        project.write_text(
            'crs = "EPSG:2154"\n[plots]\nfile = "plots.csv"\n[trees]\nfile = "trees.csv"\n'
            f"[lidar]\nfiles = ['{folder / 'plots_norm'}']\nheights = 'above-ground'\n"
        )
        score_sizes(project, folder / "plots_norm", test, crs="EPSG:2154", heights="above-ground")


def timed(command: list, out: Path) -> np.ndarray:
    """The elapsed seconds and the CPU seconds of a command with all its processes."""
    shutil.rmtree(out, ignore_errors=True)
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return np.array([time.perf_counter() - start, cpu])


def against_floor(floor: list, lidar: list, out: Path) -> None:
    command = [sys.executable, "-m", "standwise", "trees", *lidar, "--out", out]
    floor_seconds = timed(floor, out)
    print("The floor: {:.1f} s, and {:.1f} s of CPU".format(*floor_seconds))
    for name, options in (("Tops and crown areas", []), ("With outlines", ["--crowns"])):
        ratios = timed([*command, *options], out) / floor_seconds
        print("{}: {:.2f} times the floor, and {:.2f} times its CPU".format(name, *ratios))


def speed(work: Path) -> None:
    tiles = data.prepared(work / "tiles", data.mirrored_tiles)
    tops_of(REAL / "chablais" / "chablais3.laz", work, crs="EPSG:2154")  # This compiles the loops.
    floor = [sys.executable, "-c", DECODE_BY_PROCESSES, *tiles.glob("*.laz")]
    against_floor(floor, [tiles], work / "out")


def repeated_raster(path: Path, down: int, across: int) -> Path:
    """Copies of Traunstein's 18 ha of 1 m pixels, in one file."""
    with rasterio.open(REAL / "traunstein" / "canopy_height.tif") as raster:
        heights = np.tile(raster.read(1), (down, across))
        profile = raster.profile | {"height": len(heights), "width": heights.shape[1]}
    profile |= {"crs": "EPSG:25833", "tiled": True, "blockxsize": 256, "blockysize": 256}
    with rasterio.open(path, "w", **profile) as raster:
        raster.write(heights, 1)
    return path


def rasters(work: Path) -> None:
    tops_of(repeated_raster(work / "small.tif", 1, 1), work, canopy=True)  # This compiles.
    large = repeated_raster(work / "large.tif", 20, 5)
    against_floor([sys.executable, "-c", READ_RASTER, large], [large, "--canopy"], work / "out")


def sparse_tiles(folder: Path, source: Path) -> None:
    """The tiles with every eighth return, which have nearly as many trees and are soon read."""
    for path in source.glob("*.laz"):
        cloud = laspy.read(path)
        cloud[np.arange(0, len(cloud), 8)].write(folder / path.name)


def scale(work: Path) -> None:
    bench = Bench(work, repeats=1)
    tiles = data.prepared(work / "sparse", partial(sparse_tiles, source=bench.tiles))
    repeat = partial(data.repeated_tiles, source=tiles, across=2, down=5)
    surveys = {
        "clouds": [[tiles], [data.prepared(work / "sparse-ten-times", repeat)]],
        "rasters": [
            [repeated_raster(work / f"{down}.tif", down, across), "--canopy"]
            for down, across in ((12, 2), (40, 6))
        ],
    }
    for name, sizes in surveys.items():
        (_, memory_gb, _), (_, more_gb, _) = (
            bench.watched(bench.standwise("trees", *lidar, "--workers", "1")) for lidar in sizes
        )
        print(f"Ten times the {name}: from {memory_gb:.2f} to {more_gb:.2f} GB", flush=True)


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (detection, simulated_sizes, real_sizes, speed, rasters, scale)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--work", type=Path)
    arguments = parser.parse_args()
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            keeps_inputs = arguments.work and name in ("speed", "scale")
            parts[name](arguments.work if keeps_inputs else Path(scratch))
