"""How often 90% intervals hold the truth in real forests, over many random samples of plots.

    python benchmarks/real_coverage.py [--samples 40] [--methods auto spatial knn ridge]

"Too sure" is the share of the samples in which under 80% of the stands were held.
"""

import argparse

import pandas as pd
from populations import romeo_malette, traunstein

from standwise.execution import Compute, run_all
from standwise.models.methods import METHODS
from standwise.models.scores import Z90
from standwise.project.model import ModelSettings

POPULATIONS = {"traunstein": (traunstein, 50), "romeo_malette": (romeo_malette, 100)}


def inventories(name, method, seeds):
    """A row for each sample, attribute and area."""
    build, plots = POPULATIONS[name]
    population, chosen, rows = build(), METHODS[method], []
    truth, predictors = population.true_means, list(population.metrics)
    if name == "traunstein":
        predictors = chosen.predictors(predictors)
    for seed in seeds:
        model = population.model(chosen.estimator(ModelSettings(method=method)), predictors)
        found = population.estimates(model.fit(*population.sample(plots, seed)))
        for attribute, true in truth.items():
            error = found.mean[attribute] - true.to_numpy()
            table = found.areas[["kind"]].assign(error=error, se=found.se[attribute])
            rows.append(table.assign(attribute=attribute, seed=seed))
    return pd.concat(rows).assign(population=name, method=method)


def summarise(rows):
    rows = rows.assign(held=100 * (rows["error"].abs() <= Z90 * rows["se"]))
    stands, totals = (rows[rows["kind"] == kind] for kind in ("stand", "all"))
    by_sample = stands.groupby(["attribute", "seed"])["held"].mean()
    figures = {
        "stands %": by_sample.mean(),
        "too sure %": 100 * (by_sample < 80).mean(),
        "totals %": totals["held"].mean(),
        "stand se": stands["se"].mean(),
        "total se": totals["se"].mean(),
    }
    return pd.Series(figures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--methods", nargs="+", default=list(METHODS))
    parser.add_argument("--populations", nargs="+", default=list(POPULATIONS))
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.samples)
    calls = [(name, method, seeds) for name in options.populations for method in options.methods]
    rows = pd.concat(run_all(inventories, calls, Compute(options.workers)), ignore_index=True)
    columns, by = list(rows), ["population", "method"]
    print(rows.groupby([*by, "attribute"])[columns].apply(summarise).round(3).to_string(), "\n")
    print(rows.groupby(by)[columns].apply(summarise).iloc[:, :3].round(1).to_string())


if __name__ == "__main__":
    main()
