"""Simulate dated visits to the permanent plots of a forest that grows."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import pandas as pd

from standwise.simulate.fieldwork import measure_plots
from standwise.simulate.forest import MIN_TALLIED_DBH_CM, Forest


class Visit(NamedTuple):
    """One season of field work."""

    forest: Forest
    """The forest as it then was."""
    day: date
    share: float = 1.0
    """The share of the plots that are measured. A larger share includes the plots of a smaller."""


def survey_visits(visits: Sequence[Visit]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the plot sheet and the tree sheet of visits to the same plots, given in order of date.

    The plot sheet has a row for each plot, with the ``date`` of its last visit. The tree sheet has
    a row for each tree at each visit, with the ``date`` and a ``tree`` number within the plot. A
    numbered tree that no longer stands is listed once more, as ``cut`` or ``fallen``, with no size.
    """
    sheets: list[pd.DataFrame] = []
    last_visit: dict[str, str] = {}
    key = ["plot_id", "tree_id"]
    for number, (forest, day, share) in enumerate(visits):
        repeat = sum(visit.forest.years == forest.years for visit in visits[:number])
        plots, trees = measure_plots(forest, repeat)
        shuffled = forest.scenario.random("remeasured").permutation(plots["plot_id"].to_numpy())
        visited = shuffled[: round(share * len(plots))]
        last_visit |= dict.fromkeys(visited, day.isoformat())
        trees = trees.reset_index().set_index(key)
        is_tallied = trees["dbh_cm"] >= MIN_TALLIED_DBH_CM
        if sheets:
            known = pd.concat(sheets).drop_duplicates(key, keep="last").set_index(key)
            standing = known[known["status"].isin(["live", "dead"])]
            lost = standing.loc[~standing.index.isin(trees.index), ["species"]]
            # Trees that were felled just before the first flight are not among those that are gone.
            fates = forest.gone.get("fate", pd.Series()).reindex(lost.index.get_level_values(1))
            lost["status"] = fates.fillna("cut").to_numpy()
            trees = pd.concat([trees[is_tallied | trees.index.isin(known.index)], lost])
        else:
            trees = trees[is_tallied]
        trees = trees.reset_index().assign(date=day.isoformat())
        sheets.append(trees[trees["plot_id"].isin(visited)])

    trees = pd.concat(sheets, ignore_index=True)
    numbers = trees.groupby("plot_id")["tree_id"].transform(lambda ids: pd.factorize(ids)[0] + 1)
    trees.insert(1, "date", trees.pop("date"))
    trees.insert(2, "tree", numbers)
    trees = trees.drop(columns="tree_id").sort_values(["plot_id", "date", "tree"])
    plots = plots.assign(date=plots["plot_id"].map(last_visit)).dropna(subset="date")
    return plots, trees.reset_index(drop=True)
