"""The results that are pinned in ``pinned/``, so that none changes unnoticed.

They are Standwise's own figures: they show that a result has changed, and not that it is right.
When a change is meant, run this file. It pins the new figures and prints how far they have moved,
which belongs in the commit and in the changelog:

    python tests/pinned_results.py [CASE ...]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.append(str(Path(__file__).with_name("helpers")))  # For running this file without pytest.
from projects import forest_project, no_report
from stored_models import STORED_MODELS, apply_to_own_plots, stored_text

import standwise

PINNED = Path(__file__).with_name("pinned")
TOLERANCE = 1e-3
SMALL_FOREST = {"area_ha": 12, "stands": 8, "plots": 32, "pulse_density": 1, "seed": 3}


def run_demo(folder):
    with no_report():
        return standwise.demo(folder).results


def run_method(method, folder):
    forest = standwise.write_demo(folder / "forest", **SMALL_FOREST)
    settings = {"model": {"method": method}, "plots": {"sample": "random"}}
    with no_report():
        return standwise.run(forest_project(forest, folder, **settings))


def apply_stored(name, folder):
    return apply_to_own_plots(stored_text(name), folder, stands=4)


CASES = {
    "demo": run_demo,
    **{f"method-{name}": partial(run_method, name) for name in ("auto", "knn", "spatial", "ridge")},
    **{name.replace("/", "-"): partial(apply_stored, name) for name in STORED_MODELS},
}
"""Each case makes an inventory in the folder that it is given, and returns the results."""


def figures_of(results):
    """Return a row for each quantity and a column for each stand, each group and the whole."""
    totals = results.totals.set_index(["attribute", "area"])
    means, errors = totals["mean"].unstack(), totals["mean_se"].unstack().add_suffix("_se", axis=0)
    of_totals = pd.concat([means, errors]).add_prefix("total ")
    of_stands = results.stands.set_index("stand_id")[of_totals.index].T
    figures = pd.concat([of_totals, of_stands], axis=1)
    if "tree_lists" in results.tables:
        figures = pd.concat([figures, _tree_list_sums(results.tables["tree_lists"])])
    return figures.astype(float).rename_axis(index="quantity", columns=None)


def _tree_list_sums(trees):
    """Sum each stand's list, in the units that it is written in."""
    stems, dbh, height, volume = (
        trees.filter(regex=f"^{name}_").iloc[:, 0].astype(float)
        for name in ("trees_per", "dbh", "height", "volume")
    )
    squares = stems * dbh**2
    terms = {
        "list stems": stems,
        "list stems x dbh": stems * dbh,
        "list stems x dbh^2": squares,
        "list stems x dbh^2 x height": squares * height,
        "list volume": stems * volume,
    }
    for species in sorted(set(trees["species"])):
        terms[f"list stems x dbh^2 of {species}"] = squares.where(trees["species"] == species, 0)
    return pd.DataFrame(terms).groupby(trees["stand_id"].astype(str)).sum().T


def read_pinned(case):
    return pd.read_csv(PINNED / f"{case}.csv", index_col="quantity")


def relative_changes(new, old):
    """Return each figure's change as a share of its old value: infinite if it came or went.

    A figure that is next to nothing is measured against a thousandth of the largest in its row.
    """
    new, old = new.align(old)
    floor = 1e-3 * old.abs().max(axis=1)
    changes = (new - old).abs() / old.abs().clip(lower=floor + 1e-9, axis=0)
    return changes.fillna(0).mask(new.isna() != old.isna(), np.inf)


def pin(case):
    with tempfile.TemporaryDirectory() as folder:
        figures = figures_of(CASES[case](Path(folder)))
    path = PINNED / f"{case}.csv"
    if path.exists():
        changes = relative_changes(figures, read_pinned(case)).max(axis=1)
        moved = changes[changes > TOLERANCE]
        print(f"{case}: {len(moved)} of {len(changes)} quantities moved")
        if moved.empty:
            return
        print(moved.map("by up to {:.1%}".format).to_string(header=False))
    figures.to_csv(path, float_format="%.6g", lineterminator="\n")


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        pin(name)
