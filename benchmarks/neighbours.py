"""Nearest-neighbour imputation against sknnr and yaImpute: speed, memory and the forest's error.

    python benchmarks/neighbours.py [mahalanobis] [yaimpute] [forest] [memory] [error]

Needs sknnr, and Rscript with yaImpute on the PATH for that part. Every contender fits 500 donors
with 6 predictors and imputes 3 responses from k = 5, and may use all the cores.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from loky import cpu_count
from sklearn.model_selection import KFold, cross_val_predict
from sknnr import MahalanobisKNNRegressor, RFNNRegressor

from standwise.models.neighbours import NeighbourImputer

DATA = Path(os.environ.get("STANDWISE_DATA", Path(__file__).resolve().parents[2] / "shared"))
K, TREES = 5, 50

YAIMPUTE = """
suppressMessages(library(yaImpute))
folder <- commandArgs(TRUE)[1]
read <- function(name, columns, prefix) {
  path <- file.path(folder, name)
  table <- as.data.frame(matrix(readBin(path, "double", file.size(path) / 8), ncol = columns,
                                byrow = TRUE))
  names(table) <- paste0(substr(name, 1, 1), seq_len(columns))
  rownames(table) <- paste0(prefix, seq_len(nrow(table)))
  table
}
x <- read("x", 6, "d"); y <- read("y", 3, "d"); targets <- read("x_targets", 6, "t")
search <- system.time(found <- newtargets(yai(x, y, method = "mahalanobis", k = 5), targets))
first <- as.integer(sub("d", "", found$neiIdsTrgs[1:1000, 1]))
cat(search[["elapsed"]], first)
"""


def problem(targets):
    random = np.random.default_rng(0)
    mixing = np.triu(np.ones((6, 6)))
    X = random.normal(size=(500, 6)) @ mixing
    return X, X[:, 1::2] + random.normal(size=(500, 3)), random.normal(size=(targets, 6)) @ mixing


def yaimpute_weights(distances):
    return 1 / (1 + distances)


def timed(model, X, y, targets, repeats=3):
    """The best time to fit and predict, after a first call that compiles, and the predictions."""
    model.fit(X, y).predict(targets[:100])
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        predicted = model.fit(X, y).predict(targets)
        seconds.append(time.perf_counter() - started)
    return min(seconds), predicted


def show(label, seconds, ours, target):
    ratio = seconds / ours
    verdict = "met" if ratio >= target else "MISSED"
    print(
        f"  {label:<34}{seconds:7.2f} s   ours {ratio:5.1f} x faster (target {target}: {verdict})"
    )


def mahalanobis():
    X, y, targets = problem(1_000_000)
    ours, predicted = timed(NeighbourImputer(k=K), X, y, targets)
    print(f"A million targets by Mahalanobis\n  {'Standwise':<34}{ours:7.2f} s")
    for algorithm in ("auto", "brute"):
        peer = MahalanobisKNNRegressor(K, weights=yaimpute_weights, algorithm=algorithm, n_jobs=-1)
        seconds, expected = timed(peer, X, y, targets)
        np.testing.assert_allclose(predicted, expected, atol=1e-6)
        show(f"sknnr, algorithm={algorithm}", seconds, ours, 1.5)


def yaimpute():
    if not shutil.which("Rscript"):
        print("yaImpute: skipped, as there is no Rscript on the PATH")
        return
    X, y, targets = problem(1_000_000)
    model = NeighbourImputer(k=K)
    ours, _ = timed(model, X, y, targets)
    with tempfile.TemporaryDirectory() as folder:
        for name, table in {"x": X, "y": y, "x_targets": targets}.items():
            table.tofile(Path(folder, name))
        script = Path(folder, "search.R")
        script.write_text(YAIMPUTE)
        printed = subprocess.check_output(["Rscript", script, folder], text=True).split()
    same = np.mean(model.neighbours(targets[:1000]).donors[:, 0] + 1 == np.array(printed[1:], int))
    print(f"A million targets against yaImpute ({same:.1%} the same nearest donor)")
    print(f"  {'Standwise, search and imputation':<34}{ours:7.2f} s")
    show("yaImpute, its search alone", float(printed[0]), ours, 10)


def forest():
    X, y, targets = problem(100_000)
    ours, _ = timed(NeighbourImputer("forest", K, trees=TREES), X, y, targets)
    peer = RFNNRegressor(n_estimators=TREES, n_neighbors=K, weights=yaimpute_weights, n_jobs=-1)
    print(f"100,000 targets by {3 * TREES} trees\n  {'Standwise':<34}{ours:7.2f} s")
    show("sknnr", timed(peer, X, y, targets, repeats=1)[0], ours, 3)


def memory():
    print("Peak memory beyond the targets and the result (target: does not grow)")
    for distance, sizes in (("mahalanobis", (250_000, 4_000_000)), ("forest", (50_000, 400_000))):
        for size in sizes:
            X, y, targets = problem(size)
            model = NeighbourImputer(distance, K).fit(X, y)
            model.predict(X)
            tracemalloc.start()
            result = model.predict(targets)
            beyond = tracemalloc.get_traced_memory()[1] - result.nbytes
            tracemalloc.stop()
            print(f"  {distance:<12}{size:>10,} targets{beyond / 1e6:8.1f} MB")


def held_out_error(make_model, X, y):
    """Each response's RMSE over its standard deviation, averaged over responses and three seeds."""
    errors = []
    for seed in range(3):
        folds = KFold(10, shuffle=True, random_state=seed)
        predicted = cross_val_predict(make_model(seed), X, y, cv=folds)
        errors.append(np.sqrt(np.mean((predicted - y) ** 2, axis=0)) / y.std(axis=0))
    return np.mean(errors)


def error():
    cases = {"simulated": problem(1)[:2]}
    if DATA.is_dir():
        moscow = pd.read_csv(DATA / "data/moscow/plots.csv")
        alpine = pd.read_csv(DATA / "data/quatre_montagnes/published.csv")
        species = ["ABGR_BA", "LAOC_BA", "PIPO_BA", "PSME_BA", "THPL_BA", "TSHE_BA", "Total_BA"]
        cases["Moscow"] = moscow.loc[:, "ELEVMEAN":], moscow[species]
        metrics = ["zq30", "zq90", "pzabove2", "p_1st_hmin"]
        cases["Quatre Montagnes"] = alpine[metrics], alpine[["G_m2_ha", "N_ha", "D_mean_cm"]]
    print("The forest distance's held-out RMSE over the responses' spread (target: ratio <= 1.05)")
    for name, tables in cases.items():
        X, y = (np.asarray(table, float) for table in tables)
        ours = held_out_error(lambda seed: NeighbourImputer("forest", K, random_state=seed), X, y)
        theirs = held_out_error(
            lambda seed: RFNNRegressor(n_neighbors=K, weights=yaimpute_weights, random_state=seed),
            X,
            y,
        )
        print(f"  {name:<18}Standwise {ours:.3f}   sknnr {theirs:.3f}   ratio {ours / theirs:.3f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (mahalanobis, yaimpute, forest, memory, error)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}")
    chosen = parser.parse_args().parts or parts
    if unknown := set(chosen) - set(parts):
        parser.error(f"there is no part {', '.join(unknown)}")
    print(f"{cpu_count()} cores")
    for name in chosen:
        parts[name]()
