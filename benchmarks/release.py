"""This version's speed against an older one's, and the time of every command and public function.

    python benchmarks/release.py OLD_SOURCE_FOLDER [ROW ...] [--repeats N] [--work FOLDER]
    python benchmarks/release.py --everything [small] [large] [--work FOLDER]

OLD_SOURCE_FOLDER holds the older package `standwise`, as the folder `src` of a checkout does. Both
versions run in turn, as whole commands on all cores, with their code compiled beforehand. Run it
with nothing else on the machine. The inputs take 2 GB, and are kept in the folder `--work`.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import accuracy
import deliverables
import geopandas as gpd
import lidar
import lidar_data
import many_plots
import pandas as pd
import psutil
import release_calls

import standwise

NEW_SOURCE = Path(standwise.__file__).parents[1]
STANDWISE = [sys.executable, "-m", "standwise"]


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gb: float


class Bench:
    """Makes each input once, and runs commands with either version."""

    def __init__(self, work, old_source, repeats):
        self.work, self.sources, self.repeats = work, [old_source, NEW_SOURCE], repeats
        self.out = work / "out"

    def data(self, name, write, **settings):
        return lidar_data.prepared(self.work / name, partial(write, **settings))

    @property
    def estate(self):
        return self.data("cells", deliverables.write_estate, side=1000, stands=5000, method="auto")

    def cost(self, command, source=NEW_SOURCE, output=None):
        """Run a command, after removing its output. The figures are of all its processes."""
        shutil.rmtree(output or self.out, ignore_errors=True)
        # An installed package has its bytecode, so both versions are given a place for theirs.
        settings = {"PYTHONPATH": str(source), "PYTHONPYCACHEPREFIX": str(self.work / "bytecode")}
        environment = os.environ | settings | {"PYTHONDONTWRITEBYTECODE": ""}
        with tempfile.TemporaryFile("w+") as log:
            started, peak, cpu = time.perf_counter(), 0, {}
            process = psutil.Popen(command, stdout=log, stderr=log, env=environment)
            family, ticks = [process], 0
            while process.poll() is None:
                with suppress(psutil.Error):
                    if ticks % 10 == 0:
                        family = [process, *process.children(recursive=True)]
                    peak = max(peak, sum(member.memory_info().rss for member in family))
                    cpu |= {member.pid: sum(member.cpu_times()[:2]) for member in family}
                ticks += 1
                with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                    process.wait(0.03)
            seconds = time.perf_counter() - started
            if process.returncode:
                log.seek(0)
                sys.exit(f"{' '.join(map(str, command))} failed:\n{log.read()[-2000:]}")
        return Cost(seconds, sum(cpu.values()), peak / 1e9)

    @cache  # noqa: B019
    def demo(self, source):
        """Return the folder of a version's own demo. Making it also compiles that version."""
        folder = self.work / f"demo-{self.sources.index(source)}"
        self.cost([*STANDWISE, "demo", folder], source, folder)
        return folder

    def both(self, arguments, output=None, is_short=False):
        """Return the old and the new version's least costs. ``arguments`` may depend on which."""
        rounds = []
        for _ in range(self.repeats * (3 if is_short else 1)):
            rounds.append([])
            for source in self.sources:
                self.demo(source)
                given = arguments(source) if callable(arguments) else arguments
                rounds[-1].append(self.cost([*STANDWISE, *given], source, output))
        return [Cost(*map(min, zip(*costs, strict=True))) for costs in zip(*rounds, strict=True)]


def show(title, old, new, target, unit="s"):
    verdict = "met" if new / old <= target else "MISSED"
    figures = f"{new:6.2f} {unit} / {old:6.2f} {unit} = {new / old:.2f}"
    print(f"{title:<52}{figures}  (target {target:.2f}: {verdict})", flush=True)


def show_costs(title, old, new, target):
    show(title, old.seconds, new.seconds, target)
    print(f"    CPU {new.cpu_seconds:.1f} s / {old.cpu_seconds:.1f} s", end="; ")
    print(f"memory {new.peak_gb:.2f} GB / {old.peak_gb:.2f} GB", flush=True)


def steps_of(results):
    return json.loads((results / "run.json").read_text())["timings"]


def metrics(bench):
    tiles = bench.data("tiles", lidar_data.mirrored_tiles)
    old, new = bench.both(["metrics", tiles, "--out", bench.out])
    floors = (lidar.DECODE_BY_THREADS, lidar.DECODE_BY_PROCESSES) * bench.repeats
    decode = min(bench.cost([sys.executable, "-c", code, *tiles.iterdir()]) for code in floors)
    show_costs("Core metrics of real tiles, against decoding them", decode, new, 1.4)
    print(f"    the old version: {old.seconds / decode.seconds:.2f} times the decoding")


def cells(bench):
    results = bench.estate / "results"
    show_costs(
        "A million cells", *bench.both(["run", bench.estate / "project.toml"], results), 2 / 3
    )
    print(f"    steps {steps_of(results)}")


def write_survey(folder, plots):
    """A simulated forest's plots with their metrics, and a small raster of those."""
    standwise.write_demo(folder, area_ha=60, stands=30, plots=plots, seed=1)
    with (folder / "project.toml").open("a") as project:
        project.write("[model]\nfolds = 2\n")
    results = standwise.run(folder / "project.toml")
    record = json.loads((results.folder / "run.json").read_text())
    names = record["settings"]["model"]["predictors"]
    table = results.tables["plot_metrics"][["plot_id", *names]].fillna(0)
    pd.read_csv(folder / "plots.csv").merge(table).to_csv(folder / "measured.csv", index=False)
    (folder / "survey.toml").write_text(
        f'crs = "EPSG:25832"\noutput = "validated"\nmodel.predictors = {names}\n'
        'plots.file = "measured.csv"\ntrees.file = "trees.csv"\nstands.file = "stands.gpkg"\n'
    )


def validation(bench, sizes=(100, 300)):
    """Time the step within a run without lidar, which leaves out the start of the command."""
    for plots in sizes:
        folder = bench.data(f"survey-{plots}", write_survey, plots=plots)
        results, seconds = folder / "validated", []
        for source in bench.sources:
            bench.demo(source)
            bench.cost([*STANDWISE, "run", folder / "survey.toml"], source, results)
            seconds.append(steps_of(results)["validate"])
        show(f"Validating {plots} plots", *seconds, 0.5)
        # The models of the two versions differ, so the scores are set beside this version's own.
        usual = pd.read_csv(results / "validation.csv").query("model == 'delivered'")["rmse"]
        singly = folder / "singly.toml"
        singly.write_text((folder / "survey.toml").read_text() + f"model.folds = {plots}\n")
        bench.cost([*STANDWISE, "validate", singly], output=results)
        change = usual / pd.read_csv(results / "validation.csv")["rmse"] - 1
        print(f"    RMSEs within {change.abs().max():.1%} of those from single plots (target 1%)")


def second_run(bench):
    folder = bench.work / "second-run"
    shutil.rmtree(folder, ignore_errors=True)
    project = shutil.copytree(bench.demo(NEW_SOURCE), folder) / "project.toml"

    def replace_text(old, new):
        assert old in project.read_text()
        project.write_text(project.read_text().replace(old, new))

    def edit_stands(**columns):
        gpd.read_file(folder / "stands.gpkg").assign(**columns).to_file(folder / "stands.gpkg")

    changes = {
        "the title": partial(replace_text, "Demonstration forest", "Another forest"),
        "the stands' owners": partial(edit_stands, owner="State"),
        "the stands' names": partial(edit_stands, stand_id=lambda table: table["stand_id"] + "b"),
        "a price": partial(replace_text, "price = 90", "price = 95"),
    }
    first = steps_of(folder / "results")
    for what, change in changes.items():
        change()
        bench.cost([*STANDWISE, "run", project])
        seconds = (
            steps["validate"] + steps["fit"] for steps in (first, steps_of(folder / "results"))
        )
        # What is left is the time of finding out that nothing has changed.
        show(f"Validation and fit after changing {what}", *seconds, 0.25)


def write_many_trees(folder):
    many_plots.write_estate(folder, side=500, plots=40_000)
    plots = pd.read_csv(folder / "plots.csv")[["plot_id", "x", "y", "area_m2", "p95", "cover"]]
    plots.to_csv(folder / "few.csv", index=False)
    (folder / "plain.toml").write_text(
        f'crs = "{many_plots.CRS}"\nplots.file = "few.csv"\ntrees.file = "trees.csv"\n'
        'model.predictors = ["p95", "cover"]\n'
    )


def trees(bench):
    project = bench.data("trees", write_many_trees) / "plain.toml"
    show_costs("check of 900,000 trees", *bench.both(["check", project]), 0.25)


def plots(bench):
    folder = bench.data("plots", many_plots.write_estate, side=500, plots=20_000)
    old, new = bench.both(["run", folder / "project.toml"], folder / "results")
    show_costs("20,000 plots", old, new, 0.5)
    show("20,000 plots: memory", old.peak_gb, new.peak_gb, 0.5, "GB")
    print(f"    steps {steps_of(folder / 'results')}")


def start(bench):
    def apply(source):
        demo = bench.demo(source)
        files = (demo / "results" / name for name in ("model.json", "metrics.tif", "layers.tif"))
        return ["apply", *files, "--stands", demo / "stands.gpkg", "--out", bench.out]

    def write_project(folder):
        (folder / "project.toml").write_text(accuracy.QUATRE_MONTAGNES)

    show_costs("apply to 1,500 cells", *bench.both(apply, is_short=True), 0.5)
    project = bench.data("real", write_project) / "project.toml"
    show_costs("check of 96 plots", *bench.both(["check", project], is_short=True), 0.5)


ROWS = {row.__name__: row for row in (start, second_run, validation, trees, cells, plots, metrics)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"the old source, and any of {', '.join(ROWS)}")
    parser.add_argument("--everything", action="store_true", help="time commands and functions")
    parser.add_argument("--repeats", type=int, default=1)
    default_work = Path(tempfile.gettempdir(), "standwise-benchmarks")
    parser.add_argument("--work", type=Path, default=default_work)
    options = parser.parse_args()
    if options.everything:
        release_calls.time_everything(Bench(options.work.resolve(), None, 1), options.names)
        return
    old_source, *names = options.names or [""]
    if not Path(old_source, "standwise").is_dir() or set(names) - set(ROWS):
        parser.error(f"Give the folder that holds the old package, and any of {', '.join(ROWS)}.")
    bench = Bench(options.work.resolve(), Path(old_source).resolve(), options.repeats)
    for name in names or ROWS:
        ROWS[name](bench)


if __name__ == "__main__":
    main()
