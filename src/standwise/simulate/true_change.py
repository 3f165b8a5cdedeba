"""The true change between two states of one simulated forest, and the timber that was cut.

Removals are counted in two ways. ``removed`` is what the cut trees held at the earlier date, which
is all that an earlier flight can show. ``removed_at_felling`` includes their growth until the cut.
"""

import numpy as np
import pandas as pd
import shapely

from standwise.simulate.forest import Forest, tallied_trees, tree_amounts


def removed_trees(earlier: Forest, later: Forest) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the trees that were cut between two dates: as they were earlier, and when felled.

    In both tables, ``cut`` is a position among the later forest's ``cuts``.
    """
    if len(later.cuts) == len(earlier.cuts):
        nothing = earlier.trees[:0].assign(cut=0)
        return nothing, nothing
    at_felling = later.gone[later.gone["cut"] >= len(earlier.cuts)]
    return earlier.trees.join(at_felling["cut"], how="inner"), at_felling


def true_change(earlier: Forest, later: Forest) -> pd.DataFrame:
    """Return the true change per hectare of every amount, in each stand, each owner and the whole.

    The rows are named by ``area``, ``level`` and ``attribute``. ``change`` is ``later`` less
    ``earlier``, and also ``growth`` less ``removed``. That growth is net: it includes ingrowth, and
    ``died`` has been subtracted, which is what the trees that died held at the earlier date.
    """
    removed, at_felling = removed_trees(earlier, later)
    survivors = later.trees.index[later.trees["live"]]
    parts = {
        "earlier": earlier.trees,
        "later": later.trees,
        "removed": removed,
        "removed_at_felling": at_felling,
        "died": earlier.trees.drop(survivors.union(removed.index), errors="ignore"),
    }
    stands = later.stands
    sums = {name: _summed(trees, "stand", len(stands)) for name, trees in parts.items()}
    stand_ha = pd.Series(shapely.area(stands["outline"].to_numpy()) / 1e4)
    levels = {"all": ["all"] * len(stands), "group": stands["owner"], "stand": stands.index}
    tables = []
    for level, names in levels.items():
        labels = np.asarray(names)
        area_ha = stand_ha.groupby(labels).sum()
        means = {
            name: totals.groupby(labels).sum().div(area_ha, axis=0).stack()
            for name, totals in sums.items()
        }
        table = pd.DataFrame(means).rename_axis(["area", "attribute"]).reset_index()
        table.insert(1, "level", level)
        table.insert(3, "area_ha", table["area"].map(area_ha))
        tables.append(table)
    table = pd.concat(tables, ignore_index=True)
    change = table["later"] - table["earlier"]
    return table.assign(change=change, growth=change + table["removed"])


def true_disturbances(earlier: Forest, later: Forest) -> pd.DataFrame:
    """Return a row for each cut between two dates, with its ``outline`` and its total removals.

    ``kind`` is ``clearcut`` or ``partial``, and ``year`` counts from the earlier date.
    """
    cuts = pd.DataFrame(later.cuts, columns=["stand", "method", "share", "year", "outline"])
    removed, at_felling = (
        _summed(trees, "cut", len(cuts)) for trees in removed_trees(earlier, later)
    )
    table = pd.DataFrame(
        {
            "stand_id": later.stands.index[cuts["stand"].to_numpy(int)],
            "kind": np.where(cuts["method"] == "clearcut", "clearcut", "partial"),
            "method": cuts["method"],
            "year": cuts["year"] - earlier.years,
            "area_ha": shapely.area(cuts["outline"].to_numpy()) / 1e4,
            "outline": cuts["outline"],
        }
    )
    removals = [removed.add_suffix("_removed"), at_felling.add_suffix("_removed_at_felling")]
    return table.join(removals)[len(earlier.cuts) :]


def _summed(trees: pd.DataFrame, column: str, count: int) -> pd.DataFrame:
    """Return the tallied trees' total amounts, for each position up to ``count`` in a column."""
    trees = tallied_trees(trees)
    amounts = pd.DataFrame(tree_amounts(trees), index=trees.index)
    return amounts.groupby(trees[column]).sum().reindex(range(count), fill_value=0.0)
