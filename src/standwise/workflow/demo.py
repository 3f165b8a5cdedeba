"""The demonstration: an inventory of a simulated forest, set beside its truth."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from standwise.execution import Compute
from standwise.models.scores import score
from standwise.notes import counted
from standwise.progress import announce
from standwise.project import load_project
from standwise.report.numbers import decimals_for, number, percent
from standwise.workflow.demo_files import DemoFiles, write_demo
from standwise.workflow.inputs.attributes import attribute_table
from standwise.workflow.results import Results
from standwise.workflow.run import run

__all__ = ["Demo", "DemoFiles", "comparison", "demo", "write_demo"]


@dataclass(frozen=True)
class Demo:
    """A finished demo. Both tables are indexed by attribute, in SI units."""

    files: DemoFiles
    results: Results
    forest: pd.DataFrame
    """The whole forest's mean: ``estimate``, its 90% interval ``low`` to ``high``, ``truth``."""
    stands: pd.DataFrame
    """Stand estimates scored against their truth: ``n``, ``rmse`` and so on. ``pic90`` is the
    share of the stands whose 90% interval holds the truth."""


def demo(
    folder: str | Path = "standwise-demo", compute: Compute | None = None, **settings: Any
) -> Demo:
    """Simulate a forest, run the ordinary inventory on its files, and compare with the truth.

    Parameters
    ----------
    folder
        Where to write the input files and the results.
    compute
        Where the work runs.
    **settings
        The settings of ``write_demo``, such as ``area_ha``, ``plots`` and ``seed``.

    Returns
    -------
    Demo
        The ``files`` that were written, the inventory's ``results``, and the tables ``forest`` and
        ``stands``, which compare the estimates with the truth.
    """
    announce("Growing, scanning and surveying a forest")
    files = write_demo(folder, **settings)
    results = run(files.project, compute)
    overall = results.totals.query("area == 'all'").set_index("attribute")
    forest = pd.DataFrame(
        {
            "estimate": overall["mean"],
            "low": overall["mean_low"],
            "high": overall["mean_high"],
            "truth": files.totals.loc["all", overall.index],
        }
    )
    estimates = results.stands.set_index("stand_id").loc[files.stands.index]
    scores = {}
    for name in overall.index:
        truth = files.stands[name].where(estimates[name].notna()).dropna()
        rows = estimates.loc[truth.index]
        is_held = truth.between(rows[f"{name}_low"], rows[f"{name}_high"])
        found = score(files.stands[name], estimates[name], estimates[f"{name}_se"])
        scores[name] = found | {"pic90": is_held.mean()}
    return Demo(files, results, forest, pd.DataFrame.from_dict(scores, orient="index"))


def comparison(finished: Demo) -> str:
    """Return the estimates beside the truth, as text for a terminal."""
    attributes = attribute_table(load_project(finished.files.project))
    forest_rows, stand_rows = {}, {}
    for name, row in finished.forest.iterrows():
        attribute, scores = attributes[name], finished.stands.loc[name]
        label, decimals = f"{attribute.label} ({attribute.unit})", decimals_for([row["truth"]])
        estimate, low, high, truth = (
            number(row[column], decimals) for column in ("estimate", "low", "high", "truth")
        )
        is_inside = "yes" if row["low"] <= row["truth"] <= row["high"] else "no"
        forest_rows[label] = estimate, f"{low} to {high}", truth, is_inside
        stand_rows[label] = (
            number(scores["rmse"], decimals),
            percent(scores["rmse_pct"]),
            percent(100 * scores["pic90"]),
        )
    scenario = finished.files.forest.scenario
    paragraphs = [
        f"Means over {scenario.area_ha:g} ha, from {counted(scenario.plots, 'plot')}",
        _aligned(forest_rows, ["Estimate", "90% interval", "Truth", "Inside"]),
        f"\nErrors in the means of {counted(scenario.stands, 'stand')}",
        _aligned(stand_rows, ["RMSE", "Relative", "Truth inside interval"]),
        "\nAbout one 90% interval in ten should miss the truth.",
        f"Report:  {finished.results.report}",
        f"Project: {finished.files.project.absolute()}",
    ]
    return "\n".join(paragraphs)


def _aligned(rows: Mapping[str, tuple[str, ...]], header: list[str]) -> str:
    """Return rows of texts, each with its label, as a table with aligned columns."""
    table = pd.DataFrame.from_dict(rows, orient="index", columns=header)
    return table.to_string(col_space={name: len(name) + 2 for name in header})
