"""Every quantity of a million trees on one core, and our figures beside FIA's.

    python benchmarks/timber.py [speed] [fia]

The trees are FIA's from Rhode Island, repeated. Times are of the processor. The peer is the nsvb
package's own estimators, timed on one copy of the trees.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from standwise import Project
from standwise.units import FOOT_M, POUND_T
from standwise.workflow.inputs.reading import read_inputs
from standwise.workflow.inputs.timber.sets.us import US

DATA = Path(os.environ.get("STANDWISE_DATA", Path(__file__).resolve().parents[2] / "shared"))
PRICES = {"sawlog": (300, "mbf_international"), "pulp": (0.3, "ft3")}
COLUMNS = {
    "volume_m3": ("VOLTSGRS", FOOT_M**3),
    "merchantable_volume_m3": ("VOLCFGRS", FOOT_M**3),
    "net_volume_m3": ("VOLCFNET", FOOT_M**3),
    "sawlog_volume_m3": ("VOLCSGRS", FOOT_M**3),
    "biomass_t": ("DRYBIO_AG", POUND_T),
    "carbon_t": ("CARBON_AG", POUND_T),
}


def survey_of(fia, folder, **settings):
    """The trees as a project reads them, on plots of fifty."""
    plots = np.arange(len(fia)) // 50
    fia.loc[:, "SPCD":"ROUGHCULL"].assign(plot_id=plots).to_csv(folder / "trees.csv", index=False)
    pd.DataFrame({"plot_id": np.unique(plots)}).to_csv(folder / "plots.csv", index=False)
    trees = {"file": folder / "trees.csv", "equations": "us", "region": "221"}
    trees |= {"columns": {"dbh_in": "DIA", "height_ft": "HT"}, "live": [1], "dead": [2]} | settings
    products = {
        name: US.products[name].model_dump(exclude_none=True) | {"price": price, "price_per": per}
        for name, (price, per) in PRICES.items()
    }
    plots = {"file": folder / "plots.csv", "area_m2": 1000}
    return read_inputs(Project(plots=plots, trees=trees, products=products)).survey


def timed(work, repeats=1):
    start = time.process_time()
    for _ in range(repeats):
        result = work()
    return (time.process_time() - start) / repeats, result


def speed(fia, folder):
    from nsvb import estimators

    survey = survey_of(fia, folder)
    fold, table = timed(lambda: survey.quantities(survey.trees), 50)
    print(f"{table.shape[1]} quantities of {len(fia):,} trees, as in a fold: {1000 * fold:.1f} ms")
    live = fia[fia["STATUSCD"] == 1]
    sizes = live["SPCD"].to_numpy(), live["DIA"].to_numpy(), live["HT"].to_numpy(float), "220"
    names = "total_inside_bark_wood_volume merchantable_inside_bark_volume carbon_content"
    names += " sawlog_inside_bark_volume agb_predicted_reduced"
    peer, _ = timed(lambda: [getattr(estimators, name)(*sizes) for name in names.split()])
    print(f"nsvb, five of them: {peer / len(live) * len(fia) / fold:.0f} times as long")
    million = fia.iloc[np.arange(1_000_000) % len(fia)]
    whole, survey = timed(lambda: survey_of(million, folder))
    once, _ = timed(lambda: survey.quantities(survey.trees))
    print(f"A million trees: {once:.1f} s; {whole:.1f} s with writing and reading their sheet")


def compare(label, ours, theirs):
    error = (ours / theirs.fillna(0) - 1).dropna().abs()
    print(
        f"{label:34} {theirs.name:10} within 0.1%: {(error <= 1e-3).mean():6.1%} of "
        f"{len(error):,}; median error {error.median():.2%}; "
        f"sum {ours.sum() / theirs.sum() - 1:+.2%}"
    )


def agreement(fia, folder):
    trees = survey_of(fia, folder).trees
    is_intact = trees["live"] & ~(fia["ACTUALHT"] < fia["HT"])
    for column, (name, unit) in COLUMNS.items():
        compare(column, trees.loc[is_intact, column] / unit, fia.loc[is_intact, name])
    for method in ("scott", "logs"):
        feet = survey_of(fia, folder, board_feet=method).trees["board_feet_international"]
        for group, rows in (("softwoods", fia["SPCD"] < 300), ("hardwoods", fia["SPCD"] >= 300)):
            rows &= is_intact
            compare(f"board feet by {method}, {group}", feet[rows], fia.loc[rows, "VOLBFGRS"])


if __name__ == "__main__":
    parts = {"speed": speed, "fia": agreement}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    table = pd.read_csv(DATA / "data/trees/fia_rhode_island.csv").astype({"SPCD": int})
    for part in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](table, Path(scratch))
