"""What becomes of the 90% intervals without each of the judgements in the errors.

    python benchmarks/judgements.py [--first-seed 700] [--scale 1]

Each forest is mapped once, and its stands are estimated with all the judgements and then without
each in turn. The figures pool stems, basal area and volume, or Romeo Malette's three stand-ins.
"score" is the interval score over that with all the judgements (see `interval_scores.py`).
"""

import argparse
import tempfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import populations
from interval_coverage import TROUBLES, scenario
from interval_scores import summarise

from standwise import AutoRegressor, run, write_demo
from standwise.estimation.estimates import estimate_areas
from standwise.execution import Compute, run_all
from standwise.models.judgements import JUDGEMENTS
from standwise.models.methods import METHODS

ORDINARY = {
    "allowance_weight": 0.0,
    "max_allowance": np.inf,
    "unlike_error_sds": 0.0,
    "wholly_unlike_shortfall": 1.0,
}
OF_DENSITY = {
    "error_per_density_doubling": 0.0,
    "max_counted_density": np.inf,
}
"""The value with which each judgement has no effect."""
SIMULATED = {
    "simulated": (24, None, {"area": 30, "stands": 24, "plots": 70, "density": 1}),
    "young": (12, "young", {"area": 40, "stands": 36, "plots": 90, "density": 1}),
    "old": (12, "old", {"area": 40, "stands": 36, "plots": 90, "density": 1}),
    "sparse": (6, "sparse", {"area": 30, "stands": 30, "plots": 110, "density": 4}),
    "less dense": (3, "less dense", {"area": 8, "stands": 12, "plots": 70, "density": 36}),
}
"""The number of forests of each kind, their trouble and their size."""
REAL = {"traunstein": (60, 50), "romeo_malette": (20, 100)}
"""The number of samples of each real forest, and their plots."""
ATTRIBUTES = ["stems", "basal_area", "volume"]


class Finished(Exception):
    """Ends a run once its stands are estimated."""


def without_each(removed, estimate, truth, troubled=()):
    """The rows of all areas and attributes, with every judgement and then without each."""
    rows = []
    for name in ["nothing", *removed]:
        change = {name: removed[name]} if name in removed else {}
        with patch.dict(vars(JUDGEMENTS), change):
            found = estimate()
        areas = found.areas
        level = areas["kind"].mask(areas["name"].isin(troubled), "troubled stand")
        for attribute in truth:
            figures = {key: getattr(found, key)[attribute] for key in ("mean", "se", "low", "high")}
            true = truth[attribute][areas["name"]].to_numpy()
            table = pd.DataFrame(figures).assign(true=true, level=level, attribute=attribute)
            rows.append(table.assign(without=name))
    return pd.concat(rows).query("level != 'group'")


def simulated(kind, seed):
    _, trouble, size = SIMULATED[kind]
    removed, rows = OF_DENSITY if size["density"] > 1 else ORDINARY, []
    with tempfile.TemporaryDirectory() as folder:
        demo = write_demo(Path(folder), **scenario(seed, SimpleNamespace(**size)))
        troubled = TROUBLES[trouble](demo) if trouble else []
        with demo.project.open("a") as project:
            project.write(f"[model]\nattributes = {ATTRIBUTES}\nfolds = 2\n")
        truth = pd.concat([demo.stands, demo.totals])[ATTRIBUTES]

        def estimate(*arguments, **_):
            rows.append(without_each(removed, lambda: estimate_areas(*arguments), truth, troubled))
            raise Finished

        with patch("standwise.workflow.stages.estimate_areas", estimate), suppress(Finished):
            run(demo.project, Compute(workers=1))
    return rows[0].assign(forest=kind, seed=seed)


def real(name, seeds):
    population, rows = getattr(populations, name)(), []
    predictors = METHODS["auto"].predictors(population.metrics)
    for seed in seeds:
        model = population.model(AutoRegressor(), predictors)
        model.fit(*population.sample(REAL[name][1], seed))
        found = without_each(
            ORDINARY, lambda m=model: population.estimates(m), population.true_means
        )
        rows.append(found.assign(forest=name, seed=seed))
    return pd.concat(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=700)
    parser.add_argument("--scale", type=float, default=1, help="a factor on the number of forests")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()

    def seeds(count):
        return range(options.first_seed, options.first_seed + round(options.scale * count))

    compute = Compute(options.workers)
    forests = [(kind, seed) for kind, (count, *_) in SIMULATED.items() for seed in seeds(count)]
    samples = [(name, seeds(count)) for name, (count, _) in REAL.items()]
    rows = pd.concat([*run_all(simulated, forests, compute), *run_all(real, samples, compute)])
    by = ["forest", "level", "without"]
    scores = summarise(rows, [*by, "attribute"])["score"].unstack("without")
    ratios = scores.div(scores["nothing"], axis=0).groupby(by[:2]).mean().stack()
    table = summarise(rows, by).loc[:, :"too sure %"].assign(score=ratios.round(2))
    print(table.to_string())


if __name__ == "__main__":
    main()
