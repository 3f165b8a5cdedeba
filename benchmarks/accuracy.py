"""The default model against the k-NN of Strunk et al. (2017), on real and simulated forests.

    python benchmarks/accuracy.py [quatre_montagnes] [farm_a] [moscow] [simulated] [--forests N]

Every figure comes from the public ``validate`` or ``run`` with default settings. RMSE is in percent
of the mean. The simulated forests also give each stand's true values, so their stand estimates and
90% intervals are scored too.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import pandas as pd

from standwise.workflow.demo import write_demo
from standwise.workflow.run import run
from standwise.workflow.validate import validate

SHARED = Path(os.environ.get("STANDWISE_DATA", Path(__file__).resolve().parents[2] / "shared"))
DATA = (SHARED / "data").as_posix()

QUATRE_MONTAGNES = f"""
crs = "EPSG:2154"
lidar.files = ['{DATA}/quatre_montagnes/plots_raw']
trees.file = '{DATA}/quatre_montagnes/trees.csv'
plots.file = '{DATA}/quatre_montagnes/plots.csv'
"""
FARM_A = f"""
crs = "EPSG:31983"
lidar.files = ['{DATA}/farm_a/plots_laz']
lidar.heights = "above-ground"
plots.file = '{DATA}/farm_a/plots.csv'
model.attributes = ["basal_area_m2_ha", "volume", "dominant_height_m"]
"""
MOSCOW = f"""
plots.file = '{DATA}/moscow/plots.csv'
model.attributes = ["Total_BA", "Total_TD", "ABGR_BA", "PSME_BA", "THPL_BA"]
model.predictors = [
    "ELEVMEAN", "SLPMEAN", "INTMEAN", "HTMEAN", "HTSTD", "HTMAX", "CCMEAN", "CCSTD",
]
"""
TARGETS = {
    "Quatre Montagnes by plot": {"H": 0.28, "basal_area": 20, "stems": 23},
    "Quatre Montagnes by cluster": {"H": 0.19, "basal_area": 21, "stems": 24},
}


def comparison(results):
    """A row for each figure, and a column for each model."""
    scores = results.validation
    table = scores.pivot(index="attribute", columns="model", values="rmse_pct")
    table["pic90"] = scores.query("model == 'delivered'").set_index("attribute")["pic90"]
    if "validation_diameters" in results.tables:
        diameters = results.tables["validation_diameters"].query("trees == 'all'")
        table.loc["H"] = diameters.set_index("model")["H"]
    return table[["delivered", "knn", "regression", "mean", "pic90"]]


def show(title, table):
    targets = pd.Series(TARGETS.get(title.split(" (")[0], {}), dtype=float)
    table = table.assign(target=targets.reindex(table.index).fillna(table["knn"]))
    better = (table["target"] - table["delivered"]) * [-1 if n == "H" else 1 for n in table.index]
    table["met"] = (better >= 0).map({True: "yes", False: "NO"})
    table = table.rename_axis(index=None, columns=None)
    print(f"\n{title}\n{table.to_string(float_format='{:.2f}'.format, na_rep='')}", flush=True)


def real(folder, title, settings):
    project = folder / "project.toml"
    project.write_text(settings, encoding="utf-8")
    started = time.perf_counter()
    table = comparison(validate(project))
    show(f"{title} ({time.perf_counter() - started:.0f} s; target: under 120 s)", table)


def quatre_montagnes(folder, _):
    real(folder, "Quatre Montagnes by plot", QUATRE_MONTAGNES)
    real(folder, "Quatre Montagnes by cluster", QUATRE_MONTAGNES + 'plots.group = "cluster_id"')


def farm_a(folder, _):
    real(folder, "Farm A", FARM_A)


def moscow(folder, _):
    real(folder, "Moscow", MOSCOW)


def stand_scores(results, truth):
    names = truth.columns.drop("area_ha")
    stands = results.stands.set_index("stand_id").loc[truth.index]
    errors = stands[names] - truth[names]
    held = errors.abs() <= 1.645 * stands[names + "_se"].to_numpy()
    rmse_pct = 100 * (errors**2).mean() ** 0.5 / truth[names].mean()
    return rmse_pct, held[truth["stems"] > 0].mean()


def simulated(folder, forests):
    plots, stands = [], []
    for seed in range(forests):
        demo = write_demo(folder / str(seed), area_ha=100, stands=50, plots=120, seed=seed)
        results = run(demo.project)
        plots.append(comparison(results))
        rmse_pct, held = stand_scores(results, demo.stands)
        with demo.project.open("a", encoding="utf-8") as project:
            project.write('\n[model]\nmethod = "knn"\n')
        knn = stand_scores(run(demo.project), demo.stands)[0]
        stands.append(pd.DataFrame({"delivered": rmse_pct, "knn": knn, "pic90": held}))
    for title, tables in {"held-out plots": plots, "stands": stands}.items():
        show(f"Mean of {forests} simulated forests: {title}", sum(tables) / forests)


def main():
    parts = {part.__name__: part for part in (quatre_montagnes, farm_a, moscow, simulated)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--forests", type=int, default=4)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    for name in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), arguments.forests)


if __name__ == "__main__":
    main()
