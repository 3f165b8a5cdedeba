"""How often 90% intervals hold the truth in real forests, over many random samples of plots.

    python benchmarks/real_coverage.py [--samples 40] [--methods auto spatial knn ridge]
        [--populations traunstein romeo_malette scbi]

`interval_scores.py` explains the figures.
"""

import argparse

import numpy as np
import pandas as pd
from interval_scores import summarise
from populations import romeo_malette, scbi, traunstein

from standwise.execution import Compute, run_all
from standwise.models.methods import METHODS

POPULATIONS = {
    "traunstein": (traunstein, 50),
    "romeo_malette": (romeo_malette, 100),
    "scbi": (scbi, 60),
}
"""Each forest, with the number of its plots."""


def inventories(name, method, seeds):
    """A row for each sample, attribute and area, and for the parts of their stock tables."""
    build, plots = POPULATIONS[name]
    population, rows = build(), []
    for seed in seeds:
        found = population.inventory(method, plots, seed)
        level = np.where(found.areas["kind"] == "all", "forest", "stand")
        figures = {"mean": found.mean, "se": found.se, "low": found.low, "high": found.high}
        for attribute, true in population.true_means.items():
            table = pd.DataFrame({key: figure[attribute] for key, figure in figures.items()})
            rows.append(table.assign(true=true.values, level=level, attribute=attribute, seed=seed))
        if found.stock is not None:
            rows.append(population.stock_parts(found).assign(seed=seed))
    return pd.concat(rows).assign(population=name, method=method)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--methods", nargs="+", default=list(METHODS))
    parser.add_argument("--populations", nargs="+", default=list(POPULATIONS))
    parser.add_argument("--save", help="a CSV file for all the rows")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.samples)
    calls = [(name, method, seeds) for name in options.populations for method in options.methods]
    rows = pd.concat(run_all(inventories, calls, Compute(options.workers)), ignore_index=True)
    if options.save:
        rows.to_csv(options.save, index=False)
    by = ["population", "method", "level"]
    print(summarise(rows, [*by, "attribute"]).to_string(), "\n\nAll attributes together")
    print(summarise(rows, by).loc[:, :"too sure %"].to_string())


if __name__ == "__main__":
    main()
