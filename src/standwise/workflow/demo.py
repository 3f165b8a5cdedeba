"""The demonstration: an inventory of a simulated forest, set beside its truth."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from standwise.execution import Compute
from standwise.models.scores import score
from standwise.notes import counted
from standwise.progress import announce
from standwise.project import load_project
from standwise.report.numbers import decimals_for, number, percent
from standwise.simulate.scan import Scan
from standwise.workflow.demo_change_files import ChangeDemoFiles, write_change_demo
from standwise.workflow.demo_files import DemoFiles, write_demo
from standwise.workflow.inputs.attributes import attribute_table
from standwise.workflow.results import Results
from standwise.workflow.run import run

__all__ = ["Demo", "DemoFiles", "comparison", "demo", "write_demo"]

_EARLIER_SCAN = Scan(offset_m=(0.6, -0.4, 0.2))
"""The earlier flight is a little out of place, as real ones are."""


@dataclass(frozen=True)
class Demo:
    """A finished demo. Its tables are indexed by attribute, in SI units."""

    files: DemoFiles
    results: Results
    forest: pd.DataFrame
    """The whole forest's mean: ``estimate``, its 90% interval ``low`` to ``high``, ``truth``."""
    stands: pd.DataFrame
    """Stand estimates scored against their truth: ``n``, ``rmse`` and so on. ``pic90`` is the
    share of the stands whose 90% interval holds the truth."""
    forest_change: pd.DataFrame | None = None
    """The table ``forest`` for the change between the flights, if there are two."""
    stands_change: pd.DataFrame | None = None
    """The table ``stands`` for that change."""


def demo(
    folder: str | Path = "standwise-demo",
    compute: Compute | None = None,
    *,
    change: bool = False,
    **settings: Any,
) -> Demo:
    """Simulate a forest, run the ordinary inventory on its files, and compare with the truth.

    Parameters
    ----------
    folder
        Where to write the input files and the results.
    compute
        Where the work runs.
    change
        Whether to let the forest grow and be cut between two flights, and estimate the change too.
    **settings
        The settings of ``write_demo``, such as ``area_ha``, ``plots`` and ``seed``. With
        ``change``, there are also ``years``, ``plots_at`` and ``remeasured_share``.

    Returns
    -------
    Demo
        The ``files`` that were written, the inventory's ``results``, and the tables ``forest`` and
        ``stands``, which compare the estimates with the truth. With ``change``, the tables
        ``forest_change`` and ``stands_change`` do the same for the change.
    """
    announce("Growing, scanning and surveying a forest")
    files: DemoFiles
    if change:
        settings.setdefault("earlier_scan", _EARLIER_SCAN)
        files = write_change_demo(folder, **settings)
    else:
        files = write_demo(folder, **settings)
    results = run(files.project, compute)
    overall = results.totals.query("area == 'all'").set_index("attribute")
    forest = _beside_truth(overall, "mean", files.totals.loc["all"])
    estimates = results.stands.set_index("stand_id").loc[files.stands.index]
    scores = {name: _scores(estimates, name, files.stands[name]) for name in overall.index}
    finished = Demo(files, results, forest, pd.DataFrame.from_dict(scores, orient="index"))
    return _with_change(finished, files.change) if isinstance(files, ChangeDemoFiles) else finished


def _with_change(finished: Demo, truth: pd.DataFrame) -> Demo:
    """Return the demo with its estimated change set beside the true one."""
    keys = ["level", "attribute", "area"]
    true_changes = truth.rename(columns={"change": "truth"})[[*keys, "truth"]]
    table = finished.results.change.merge(true_changes, on=keys)
    overall = table.query("level == 'all'").set_index("attribute")
    by_attribute = table.query("level == 'stand'").groupby("attribute", sort=False)
    scores = {name: _scores(rows, "change", rows["truth"]) for name, rows in by_attribute}
    return replace(
        finished,
        forest_change=_beside_truth(overall, "change", overall["truth"]),
        stands_change=pd.DataFrame.from_dict(scores, orient="index"),
    )


def _beside_truth(table: pd.DataFrame, figure: str, truth: pd.Series) -> pd.DataFrame:
    """Return a figure of each attribute, with its limits and its true value."""
    return pd.DataFrame(
        {
            "estimate": table[figure],
            "low": table[f"{figure}_low"],
            "high": table[f"{figure}_high"],
            "truth": truth[table.index],
        }
    )


def _scores(stands: pd.DataFrame, figure: str, truth: pd.Series) -> dict[str, float]:
    """Return the scores of a figure of the stands, with the coverage of its own intervals."""
    is_inside = truth.between(stands[f"{figure}_low"], stands[f"{figure}_high"])
    coverage = is_inside[truth.notna() & stands[figure].notna()].mean()
    return score(truth, stands[figure], stands[f"{figure}_se"]) | {"pic90": coverage}


def comparison(finished: Demo) -> str:
    """Return the estimates beside the truth, as text for a terminal."""
    attributes = attribute_table(load_project(finished.files.project))
    labels = {
        name: f"{attributes[name].label} ({attributes[name].unit})"
        for name in finished.forest.index
    }
    decimals = {name: decimals_for([truth]) for name, truth in finished.forest["truth"].items()}
    scenario = finished.files.forest.scenario
    stands = counted(scenario.stands, "stand")
    paragraphs = [
        f"Means over {scenario.area_ha:g} ha, from {counted(scenario.plots, 'plot')}",
        _forest_text(finished.forest, labels, decimals),
        f"\nErrors in the means of {stands}",
        _stands_text(finished.stands, labels, decimals),
    ]
    if finished.forest_change is not None and finished.stands_change is not None:
        paragraphs += [
            f"\nChange of the means in {counted(finished.files.forest.years, 'year')}",
            _forest_text(finished.forest_change, labels, decimals),
            f"\nErrors in the change of {stands}",
            # Gains and losses cancel in the mean change, so an error relative to it says nothing.
            _stands_text(finished.stands_change.drop(columns="rmse_pct"), labels, decimals),
        ]
    paragraphs += [
        "\nAbout one 90% interval in ten should miss the truth.",
        f"Report:  {finished.results.report}",
        f"Project: {finished.files.project.absolute()}",
    ]
    return "\n".join(paragraphs)


def _forest_text(
    forest: pd.DataFrame, labels: Mapping[str, str], decimals: Mapping[str, int]
) -> str:
    """Return the whole forest's estimates and true values as a table."""
    rows = {}
    for name, row in forest.iterrows():
        estimate, low, high, truth = (
            number(row[column], decimals[name]) for column in ("estimate", "low", "high", "truth")
        )
        rows[labels[name]] = {
            "Estimate": estimate,
            "90% interval": f"{low} to {high}",
            "Truth": truth,
            "Inside": "yes" if row["low"] <= row["truth"] <= row["high"] else "no",
        }
    return _aligned(rows)


def _stands_text(
    scores: pd.DataFrame, labels: Mapping[str, str], decimals: Mapping[str, int]
) -> str:
    """Return the stands' scores as a table."""
    rows = {}
    for name, row in scores.iterrows():
        rows[labels[name]] = {
            "RMSE": number(row["rmse"], decimals[name]),
            **({"Relative": percent(row["rmse_pct"])} if "rmse_pct" in row else {}),
            "Truth inside interval": percent(100 * row["pic90"]),
        }
    return _aligned(rows)


def _aligned(rows: Mapping[str, Mapping[str, str]]) -> str:
    """Return rows of texts, each with its label, as a table with aligned columns."""
    table = pd.DataFrame.from_dict(rows, orient="index")
    return table.to_string(col_space={name: len(name) + 2 for name in table})
