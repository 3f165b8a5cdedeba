"""The spatial model's speed and memory, against gstat's universal kriging.

    python benchmarks/spatial.py [estate] [many-plots] [study]

Each part runs in a process of its own. `estate` needs Rscript with gstat on the PATH.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.spatial import KDTree

from standwise.errors import InputError
from standwise.models.limits import MAX_SPATIAL_PLOTS
from standwise.models.spatial import SpatialRegressor

SIDE, CELL_M, STANDS, GSTAT_CELLS = 1000, 20, 5000, 20_000
PREDICTORS = [f"metric{number}" for number in range(6)]
GSTAT = """
arguments <- commandArgs(TRUE)
plots <- read.csv(arguments[1]); cells <- read.csv(arguments[2]); p <- as.numeric(arguments[4:6])
model <- gstat::vgm(p[1], "Exp", p[2], p[3])
formula <- reformulate(grep("metric", names(plots), value = TRUE), "basal_area")
krige <- function(at) gstat::krige(formula, ~ x + y, plots, at, model, debug.level = 0)
invisible(krige(cells[1:2, ]))
setup <- system.time(krige(cells[1:2, ]))[["elapsed"]]
cat(system.time(kriged <- krige(cells))[["elapsed"]] - setup)
write.csv(kriged, arguments[3], row.names = FALSE)
"""


def timed(function, *arguments, **keywords):
    start = time.perf_counter()
    return function(*arguments, **keywords), time.perf_counter() - start


def show(label, figure, target=""):
    print(f"{label:<58}{figure:>12}   {target}", flush=True)


def peak_gb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e6
    )


def simulate_estate(random):
    """A million cells in 5,000 irregular stands, with spatial and stand effects."""
    x, y = (np.mgrid[:SIDE, :SIDE].reshape(2, -1) + 0.5) * CELL_M
    stand = KDTree(random.uniform(0, SIDE * CELL_M, (STANDS, 2))).query(np.c_[x, y])[1]
    cells = pd.DataFrame(random.standard_normal((len(x), 6), np.float32), columns=PREDICTORS)
    smooth = ndimage.gaussian_filter(random.normal(size=(SIDE, SIDE)), 25).ravel()
    errors = 3 * smooth / smooth.std() + random.normal(0, 2, STANDS)[stand]
    truth = 35 + cells.sum(axis=1) * 3 + errors + random.normal(0, 3, len(cells))
    return cells.assign(x=x, y=y, stand=stand), truth.rename("basal_area")


def as_table(cells):
    return cells.drop(columns="stand").astype(float)


def estate():
    random = np.random.default_rng(0)
    cells, truth = simulate_estate(random)
    rows = np.sort(random.choice(len(cells), 500, replace=False))
    plots, observed = cells.iloc[rows], truth.iloc[rows]
    model, seconds = timed(SpatialRegressor().fit, as_table(plots), observed)
    show("Fit, 500 plots and 6 predictors", f"{seconds:.2f} s", "under 1 s")
    amounts, seconds = timed(SpatialRegressor(amounts=True).fit, plots, observed)
    show("  as an inventory fits it, with stand effects", f"{seconds:.2f} s", "under 1 s")
    (mean, se), mapping = timed(amounts.predict, cells, return_std=True)
    show("A million cells with standard errors", f"{mapping:.2f} s")
    show("Peak memory", f"{peak_gb():.2f} GB", "under 1 GB")
    show("Cells within their 90% interval", f"{np.mean(np.abs(mean - truth) < 1.645 * se):.0%}")
    sample = as_table(cells.iloc[np.setdiff1d(np.arange(0, len(cells), 49), rows)[:GSTAT_CELLS]])
    against_gstat(model, as_table(plots).join(observed), sample, mapping / len(cells))


def against_gstat(model, plots, cells, seconds_per_cell):
    if not shutil.which("Rscript"):
        show("gstat", "not run", "Rscript is not on the PATH")
        return
    fitted = model.parameters_
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("krige.R", "plots.csv", "cells.csv", "out.csv")]
        paths[0].write_text(GSTAT)
        plots.to_csv(paths[1])
        cells.to_csv(paths[2])
        command = ["Rscript", *paths, fitted.partial_sill, fitted.range, fitted.nugget]
        seconds = float(subprocess.check_output([str(part) for part in command]))
        theirs = pd.read_csv(paths[3])
    mean, se = model.predict(cells, return_std=True)
    difference = np.abs([mean - theirs["var1.pred"], se - theirs["var1.var"] ** 0.5]).max()
    show(f"gstat, {len(cells):,} of those cells", f"{seconds:.2f} s")
    show(
        "  its time per cell over ours",
        f"{seconds / len(cells) / seconds_per_cell:.1f}",
        "at least 20",
    )
    show("  largest difference in a prediction or its error", f"{difference:.0e}")


def many_plots():
    random = np.random.default_rng(0)
    cells, truth = simulate_estate(random)
    rows = np.sort(random.choice(len(cells), MAX_SPATIAL_PLOTS + 1, replace=False))
    table, response = as_table(cells.iloc[rows]), truth.iloc[rows]
    _, seconds = timed(SpatialRegressor().fit, table[:5000], response[:5000])
    show("Fit, 5,000 plots", f"{seconds:.0f} s", "minutes")
    show("Peak memory", f"{peak_gb():.2f} GB")
    start = time.perf_counter()
    try:
        SpatialRegressor().fit(table, response)
    except InputError:
        show(f"Refusing {len(table):,} plots", f"{time.perf_counter() - start:.3f} s", "at once")
    else:
        show(f"Refusing {len(table):,} plots", "not refused", "at once")


def study():
    from standwise.workflow.study_spatial import study_spatial

    table, seconds = timed(study_spatial)
    show("The Gaussian study, 2,000 repetitions", f"{seconds:.0f} s", "under 300 s")
    for target, part in table.set_index("method").groupby("target"):
        ratio = part["rmspe"]["spatial"] / part["rmspe"]["msn1"]
        show(f"  {target}: lowest RMSPE", part["rmspe"].idxmin(), "spatial")
        show(f"  {target}: its RMSPE over that of MSN, k = 1", f"{ratio:.2f}", "about 0.5")
        show(f"  {target}: its PIC90", f"{part['pic90']['spatial']:.3f}", "0.87 to 0.92")


PARTS = {"estate": estate, "many-plots": many_plots, "study": study}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parts = parser.parse_args().parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    if len(parts) == 1:
        PARTS[parts[0]]()
    else:
        for part in parts:
            subprocess.run([sys.executable, __file__, part], check=True)
