"""Speed and memory of `standwise metrics`, against bare decoding and against lidR.

    python benchmarks/lidar.py [speed] [variants] [lidr] [scale] [large] [headers] [--work DIR]

Every figure is for a whole process on all cores, with compiled kernels cached and results not.
The inputs take 2.5 GB and a minute to make; `--work` keeps them for the next run.
"""

import argparse
import shutil
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import lidar_data as data
import loky
import psutil

CORES = loky.cpu_count()

DECODE_BY_THREADS = """
import sys, laspy
for path in sys.argv[1:]:
    laspy.read(path, laz_backend=laspy.LazBackend.LazrsParallel)
"""
DECODE_BY_PROCESSES = f"""
import multiprocessing, sys, laspy
def decode(path):
    laspy.read(path, laz_backend=laspy.LazBackend.Lazrs)
with multiprocessing.get_context("fork").Pool({CORES}) as pool:
    pool.map(decode, sys.argv[1:], chunksize=1)
"""
WITH_LAYERS = """
import sys
from standwise.lidar.metrics import metric_names
from standwise.workflow.measure import measure_lidar
names = metric_names(sys.argv[3]) + metric_names("layers")
measure_lidar(sys.argv[1], sys.argv[2], metrics=names)
"""
LIDR = """
suppressMessages({library(lidR); library(future)})
arguments <- commandArgs(TRUE)
plan(multisession, workers = as.integer(arguments[3]))
set_lidr_threads(1)
job <- function(chunk) {
  core <- function(z, number) {
    canopy <- z[z > 1.5]
    c(list(returns = length(z), canopy_returns = length(canopy), height_max = max(canopy, 0),
           height_mean = mean(canopy), height_sd = sd(canopy)),
      as.list(quantile(canopy, c(1:9 / 10, 0.95))), list(cover = 100 * mean(z[number == 1] > 1.5)))
  }
  las <- readLAS(chunk)
  if (is.empty(las)) return(NULL)
  assign("core", core, envir = globalenv())
  cells <- pixel_metrics(normalize_height(las, tin()), ~core(Z, ReturnNumber), 20)
  terra::crop(cells, terra::ext(chunk))
}
tiles <- readLAScatalog(arguments[1], select = "xyzrc", progress = FALSE,
                        filter = "-drop_withheld -drop_class 7 18")
cells <- catalog_apply(tiles, job, .options = list(automerge = TRUE, raster_alignment = 20))
stopifnot(terra::nlyr(cells) == 16)
terra::writeRaster(cells, arguments[2], overwrite = TRUE)
"""


class Bench:
    def __init__(self, work: Path, repeats: int) -> None:
        self.work, self.repeats, self.out = work, repeats, work / "out"
        self.tiles = data.prepared(work / "tiles", data.mirrored_tiles)
        one = next(self.tiles.iterdir())
        self.seconds(self.standwise("metrics", one, "--set", "all"))
        self.seconds([sys.executable, "-c", WITH_LAYERS, one, self.out, "core"])
        self.seconds(self.standwise("metrics", one, "--ground", "classify"))

    def standwise(self, command: str, lidar: Path, *options: str) -> list:
        return [sys.executable, "-m", "standwise", command, lidar, "--out", self.out, *options]

    def seconds(self, command: list) -> float:
        shutil.rmtree(self.out, ignore_errors=True)
        start = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode or "Warning:" in done.stderr:
            sys.exit(done.stderr)
        return time.perf_counter() - start

    def watched(self, command: list) -> tuple[float, float, float]:
        """Seconds, and peak GB of all processes together and of the largest."""
        shutil.rmtree(self.out, ignore_errors=True)
        start, together, largest = time.perf_counter(), 0, 0
        process = psutil.Popen(command, stderr=subprocess.DEVNULL)
        family, ticks = [process], 0
        while process.poll() is None:
            with suppress(psutil.Error):
                if ticks % 25 == 0:
                    family = [process, *process.children(recursive=True)]
                sizes = [member.memory_info().rss for member in family]
                together, largest = max(together, sum(sizes)), max(largest, *sizes)
            ticks += 1
            time.sleep(0.02)
        if process.returncode:
            sys.exit(f"Failed: {command}")
        return time.perf_counter() - start, together / 1e9, largest / 1e9

    def against_decoding(self, tiles: Path, layers: bool = False) -> dict[str, float]:
        """The best of a few rounds, each of which runs every command in turn."""
        files = sorted(tiles.iterdir())
        commands = {
            "threads": [sys.executable, "-c", DECODE_BY_THREADS, *files],
            "processes": [sys.executable, "-c", DECODE_BY_PROCESSES, *files],
            "core": self.standwise("metrics", tiles),
            "all": self.standwise("metrics", tiles, "--set", "all"),
        }
        if layers:
            commands["layers"] = [sys.executable, "-c", WITH_LAYERS, tiles, self.out, "core"]
            commands["run"] = [*commands["layers"][:-1], "all"]
            commands["classify"] = self.standwise("metrics", tiles, "--ground", "classify")
        rounds = [list(map(self.seconds, commands.values())) for _ in range(self.repeats)]
        best = dict(zip(commands, map(min, zip(*rounds, strict=True)), strict=True))
        return best | {"decode": min(best["threads"], best["processes"])}


def show(what: str, value: float, target: float, detail: str, at_least: bool = False) -> None:
    verdict = "met" if (value >= target if at_least else value <= target) else "MISSED"
    sign = ">=" if at_least else "<="
    print(f"{what:<52} {value:6.2f}  (target {sign} {target:g}: {verdict})  {detail}", flush=True)


def show_ratios(title: str, times: dict[str, float], **targets: float) -> None:
    for name, target in targets.items():
        detail = f"{times[name]:.1f} s against {times['decode']:.1f} s"
        show(f"{title}: {name} / decode", times[name] / times["decode"], target, detail)


def speed(bench: Bench) -> None:
    times = bench.against_decoding(bench.tiles, True)
    show_ratios("25.5 M returns, 5% ground", times, core=1.5, all=3, run=2.2, classify=4)
    detail = f"{times['layers']:.1f} s against {times['core']:.1f} s"
    show("core with layers / core", times["layers"] / times["core"], 2, detail)
    worker_gb = bench.watched(bench.standwise("metrics", bench.tiles, "--ground", "classify"))[2]
    show("classify: GB of the largest process", worker_gb, 1, "")


def variants(bench: Bench) -> None:
    for title, name, settings in (
        ("a third as ground", "ground", {"ground_share": 1 / 3}),
        ("point format 6", "format6", {"point_format": 6}),
    ):
        tiles = data.prepared(bench.work / name, partial(data.mirrored_tiles, **settings))
        show_ratios(title, bench.against_decoding(tiles), core=1.8, all=3)


def lidr(bench: Bench) -> None:
    if not shutil.which("Rscript"):
        print("lidR: skipped, as Rscript is not on the PATH")
        return
    script = bench.work / "lidr.R"
    script.write_text(LIDR)
    ours = min(bench.seconds(bench.standwise("metrics", bench.tiles)) for _ in range(bench.repeats))
    theirs = bench.seconds(["Rscript", script, bench.tiles, bench.work / "lidr.tif", str(CORES)])
    show("lidR / core", theirs / ours, 5, f"{theirs:.1f} s against {ours:.1f} s", at_least=True)


def scale(bench: Bench) -> None:
    build = partial(data.repeated_tiles, source=bench.tiles, across=2, down=5)
    many = data.prepared(bench.work / "tenfold", build)
    few_s, few_gb, _ = bench.watched(bench.standwise("metrics", bench.tiles))
    many_s, many_gb, worker_gb = bench.watched(bench.standwise("metrics", many))
    show("120 tiles / 12 tiles: time", many_s / few_s, 11, f"{many_s:.1f} s against {few_s:.1f} s")
    detail = f"{many_gb:.2f} GB against {few_gb:.2f} GB"
    show("120 tiles / 12 tiles: peak memory", many_gb / few_gb, 1.3, detail)
    show("120 tiles: GB of the largest process", worker_gb, 1, "")


def large(bench: Bench) -> None:
    folder = data.prepared(bench.work / "single", partial(data.one_file, source=bench.tiles))
    seconds, peak_gb, _ = bench.watched(bench.standwise("metrics", folder, "--memory", "4"))
    show("one file of 102 M returns: GB of all processes", peak_gb, 4, f"{seconds:.1f} s")


def headers(bench: Bench) -> None:
    for claim, layout, position, value in (
        ("count", "<I", 107, 2**32 - 1),
        ("extent", "<d", 179, 1e15),
    ):
        content = bytearray(next(bench.tiles.iterdir()).read_bytes())
        struct.pack_into(layout, content, position, value)
        (path := bench.work / "absurd.laz").write_bytes(content)
        start = time.perf_counter()
        done = subprocess.run(bench.standwise("metrics", path), capture_output=True, text=True)
        if done.returncode != 1 or path.name not in done.stderr:
            sys.exit(f"An absurd {claim} was not refused: {done.stderr}")
        show(f"seconds to refuse an absurd {claim}", time.perf_counter() - start, 5, "")


def main() -> None:
    parts = {part.__name__: part for part in (speed, variants, lidr, scale, large, headers)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; default: all")
    parser.add_argument("--work", type=Path, help="a folder that keeps the inputs")
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    chosen = [parts[name] for name in arguments.parts or parts]
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.work or Path(scratch), arguments.repeats)
        print(f"{CORES} cores")
        for part in chosen:
            part(bench)


if __name__ == "__main__":
    main()
