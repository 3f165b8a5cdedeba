"""What fellings, unvisited plots and structures do to an inventory, and which plots are set aside.

    python benchmarks/troubles.py [inventories] [fellings] [clean] [real] [--forests N]

'inventories' takes each simulated forest through whole runs, with and without each trouble. A stale
plot is compared with the same felling measured afterwards. Errors are in basal area. 'fellings'
counts the plots that are set aside, by how much of their basal area was cut after the visit.
'clean' and 'real' count the plots that are set aside although nothing is wrong with them.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import shapely
from accuracy import FARM_A, QUATRE_MONTAGNES

from standwise import run, validate, write_demo
from standwise.execution import Compute
from standwise.field.attributes import tree_basal_area_m2
from standwise.simulate.fieldwork import survey_forest

ONE_CORE = Compute(workers=1)
FOREST = {"area_ha": 30, "stands": 20, "plots": 60, "pulse_density": 1}
TROUBLES = {
    "clean": {},
    "a tenth unvisited": {"unvisited_share": 0.1},
    "a roof and a bridge": {"structures": 2},
    "seed trees, fresh plots": {"seed_tree_stands": 1, "visit_before_felling": False},
    "seed trees, stale plots": {"seed_tree_stands": 1},
}
FELLED_FOREST = {"area_ha": 40, "stands": 24, "plots": 70, "seed_tree_stands": 2}
MEASURING_ERROR_M2_HA = 1.0
"""Two visits to a plot that lost no tree can differ by this much basal area."""


def simulate(folder, **settings):
    demo = write_demo(folder, **(FOREST | settings))
    with demo.project.open("a", encoding="utf-8") as project:
        project.write('[model]\nattributes = ["basal_area"]\nfolds = 5\n')
    return demo


def set_aside(results):
    return (results.tables["plot_metrics"]["status"] != "ok").sum()


def troubled_stands(forest):
    outlines = forest.stands["outline"]
    built = shapely.union_all([structure.outline.centroid for structure in forest.structures])
    felled = outlines.index[forest.felled["stand"].unique()]
    return felled.union(outlines.index[shapely.intersects(outlines, built)])


def scores(demo):
    with patch(
        "standwise.workflow.publish.deliverables.write_report"
    ):  # much of a small run's time
        results = run(demo.project, ONE_CORE)
    errors = results.stands.set_index("stand_id")["basal_area"] - demo.stands["basal_area"]
    total = results.totals.query("area == 'all' and attribute == 'basal_area'")["mean"].item()
    return {
        "set aside": set_aside(results),
        "total, %": 100 * (total / demo.totals.loc["all", "basal_area"] - 1),
        "stands' RMSE": (errors**2).mean() ** 0.5,
        "troubled stands' error": errors[troubled_stands(demo.forest)].mean(),
    }


def inventories(folder, forests):
    rows = {
        (trouble, seed): scores(simulate(folder / f"{seed} {number}", seed=seed, **settings))
        for seed in range(forests or 6)
        for number, (trouble, settings) in enumerate(TROUBLES.items())
    }
    table = pd.DataFrame(rows).T
    print(table.sort_index().round(2).to_string(na_rep=""))
    return table.groupby(level=0, sort=False).mean()


def tallied_basal_area(forest, visit_before_felling):
    """Return the live basal area that a crew finds on each plot, in m²/ha."""
    scenario = replace(forest.scenario, visit_before_felling=visit_before_felling)
    plots, trees = survey_forest(replace(forest, scenario=scenario))
    live = trees.query("status == 'live'")
    sums_m2 = tree_basal_area_m2(live["dbh_cm"]).groupby(live["plot_id"]).sum()
    area_ha = np.pi * scenario.plot_radius_m**2 / 1e4
    return sums_m2.reindex(plots["plot_id"], fill_value=0) / area_ha


def fellings(folder, forests):
    """Count the plots that are set aside in the felled forests of ``stands.py``."""
    tables = []
    for seed in range(1, 2 * (forests or 24), 2):
        demo = simulate(folder / str(seed), **FELLED_FOREST, pulse_density=2, seed=seed)
        before = tallied_basal_area(demo.forest, visit_before_felling=True)
        cut = before - tallied_basal_area(demo.forest, visit_before_felling=False)
        share_cut = (cut / before).where(cut > MEASURING_ERROR_M2_HA, 0)
        status = validate(demo.project, ONE_CORE).tables["plot_metrics"].set_index("plot_id")
        tables.append(pd.DataFrame({"cut": share_cut, "aside": status["status"] != "ok"}))
    plots = pd.concat(tables, ignore_index=True)
    labels = ["none", "up to a quarter", "up to half", "over half"]
    classes = pd.cut(plots["cut"], [-1, 0, 0.25, 0.5, 1], labels=labels)
    counts = plots.groupby(classes, observed=False)["aside"].agg(["size", "sum"])
    return counts.set_axis(["plots", "set aside"], axis=1)


def clean(folder, forests):
    projects = (simulate(folder / str(seed), seed=seed).project for seed in range(forests or 20))
    counts = [set_aside(validate(project, ONE_CORE)) for project in projects]
    return pd.DataFrame({"set aside": sum(counts)}, [f"{len(counts) * FOREST['plots']} plots"])


def real(folder, _):
    counts = {}
    for name, settings in {"Quatre Montagnes": QUATRE_MONTAGNES, "Farm A": FARM_A}.items():
        (folder / "project.toml").write_text(f"{settings}model.folds = 5", encoding="utf-8")
        counts[name] = set_aside(validate(folder / "project.toml", ONE_CORE))
    return pd.DataFrame({"set aside": counts})


def main():
    parts = {part.__name__: part for part in (inventories, fellings, clean, real)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--forests", type=int)
    options = parser.parse_args()
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            table = parts[name](Path(folder), options.forests)
        print(f"\n{name}\n{table.round(2).to_string(na_rep='')}", flush=True)


if __name__ == "__main__":
    main()
