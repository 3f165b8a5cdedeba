"""Per-hectare attributes of plots, from their trees."""

from collections.abc import Iterable
from typing import TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.attributes import ATTRIBUTES, Attribute, TreeSet, root_of
from standwise.errors import InputError
from standwise.field.layers import tree_layers

Diameters = TypeVar("Diameters", float, np.ndarray, pd.Series)

_ALWAYS = ("stem", "basal_area_m2", "dbh_cm")


def tree_basal_area_m2(dbh_cm: Diameters) -> Diameters:
    """The area of a stem's cross-section at breast height.

    >>> round(tree_basal_area_m2(30.0), 4)
    0.0707
    """
    return np.pi * (dbh_cm / 200) ** 2


def qmd_cm(amounts: pd.DataFrame) -> pd.Series:
    """The quadratic mean diameter of ``stems`` and ``basal_area``; missing without stems."""
    stems, basal_area = (amounts[name].to_numpy(float) for name in ("stems", "basal_area"))
    squares = basal_area / np.where(stems > 0, stems, np.nan) / np.pi
    return pd.Series(200 * np.sqrt(squares), amounts.index)


def plot_attributes(trees: pd.DataFrame, plot_ids: Iterable[str]) -> pd.DataFrame:
    """``stems``, ``basal_area``, ``qmd`` and the other attributes that the live trees give.

    A plot without trees has zero amounts, and no QMD or height. Height and volume are left out
    when no plot has them, and are missing on a plot where any live tree lacks them, since a sum
    over the other trees would be too low.

    >>> trees = pd.DataFrame({"plot_id": "a", "dbh_cm": [30.0, 40.0], "trees_per_ha": 25.0})
    >>> plot_attributes(trees, ["a", "b"]).round(1).to_dict("list")
    {'stems': [50.0, 0.0], 'basal_area': [4.9, 0.0], 'qmd': [35.4, nan]}
    """
    return sum_trees(trees, plot_ids, available_attributes(trees, ATTRIBUTES.values()))


def available_attributes(trees: pd.DataFrame, attributes: Iterable[Attribute]) -> list[Attribute]:
    """Those that the trees give on at least one plot."""
    live = trees[is_live(trees)]
    plot = pd.factorize(live["plot_id"])[0]
    return [
        one
        for one in attributes
        if one.per_tree in _ALWAYS
        or (one.per_tree and np.isfinite(np.bincount(plot, per_tree(live, one.per_tree))).any())
    ]


def per_tree(trees: pd.DataFrame, column: str) -> NDArray[np.float64]:
    """A column of the trees, or their ``basal_area_m2``, or 1 for each ``stem``."""
    if column == "basal_area_m2":
        return tree_basal_area_m2(trees["dbh_cm"].to_numpy(float))
    if column in trees:
        return trees[column].to_numpy(float)
    return np.full(len(trees), 1.0 if column == "stem" else np.nan)


def belongs(trees: pd.DataFrame, chosen: TreeSet) -> NDArray[np.bool_]:
    """Which trees are of the set's status, species and diameters."""
    dbh = trees["dbh_cm"].to_numpy(float).round(9)
    members = (
        (is_live(trees) == chosen.live) & ~(dbh < chosen.dbh_cm[0]) & ~(dbh >= chosen.dbh_cm[1])
    )
    if chosen.species is not None:
        members &= trees["species"].isin(chosen.species).to_numpy()
    return members


def sum_trees(
    trees: pd.DataFrame,
    plot_ids: Iterable[str],
    attributes: Iterable[Attribute],
    dividing_height: pd.Series | None = None,
) -> pd.DataFrame:
    """A row for each plot. ``dividing_height``, by plot, is for attributes of layers.

    Layers add up to their whole, so all are missing where a live tree's layer cannot be told.
    """
    ids = pd.Index(plot_ids, name="plot_id")
    plot, stems = ids.get_indexer(trees["plot_id"]), trees["trees_per_ha"].to_numpy(float)
    dbh, columns = trees["dbh_cm"].to_numpy(float), {}
    for one in attributes:
        assert one.per_tree is not None
        weights, values = stems, per_tree(trees, one.per_tree)
        if one.trees.layer:
            layers = tree_layers(trees, dividing_height).to_numpy()
            weights = weights * np.where(layers == "", np.nan, layers == one.trees.layer)
        if root := root_of(one.weight or "", ATTRIBUTES):
            weights = weights * per_tree(trees, root.per_tree or "")
        rows = belongs(trees, one.trees) & (plot >= 0)
        if one.thickest:
            weights = weights * rows
            weights[rows] *= _among_thickest(plot[rows], dbh[rows], weights[rows], one.thickest)
        total, weight = (
            np.bincount(plot[rows], amounts[rows], len(ids)).astype(float)
            for amounts in (weights * values**one.power, weights)
        )
        if one.is_size:
            total = (total / np.where(weight > 0, weight, np.nan)) ** (1 / one.power)
        columns[one.name] = total
    return pd.DataFrame(columns, ids)


def _among_thickest(plot: NDArray, dbh: NDArray, stems: NDArray, limit: float) -> NDArray:
    """The share of each record that is within its plot's limit. Equal diameters share alike."""
    classes, member = np.unique(plot - 1j * dbh, return_inverse=True)
    count, plots = np.bincount(member, np.nan_to_num(stems)), classes.real
    before = count.cumsum() - count
    thicker = before - before[np.searchsorted(plots, plots)]
    return ((limit - thicker) / np.where(count > 0, count, 1)).clip(0, 1)[member]


def is_live(trees: pd.DataFrame) -> NDArray[np.bool_]:
    """Without a ``live`` column, every tree is."""
    if "live" not in trees:
        return np.ones(len(trees), bool)
    live = trees["live"]
    if live.dtype != bool and len(odd := live[~live.astype(object).isin([True, False])]):
        raise InputError(f"A tree's live is '{odd.iloc[0]}'. It must be True or False, or 1 or 0.")
    return live.to_numpy(bool)
