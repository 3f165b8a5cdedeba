"""The attributes of plots, such as basal area and Lorey's height, computed from their trees.

An attribute is either an *amount* per hectare, which is a sum over the trees, or a *tree mean*,
such as the quadratic mean diameter (QMD). Each record of a tree table counts as many times as its
expansion factor ``trees_per_ha`` says.

``standwise.attributes.Attribute`` is the recipe of one attribute. Its ``per_tree`` names the value
of each tree, its ``trees`` says which trees count, and ``is_size`` is true for a tree mean.
"""

from collections.abc import Iterable
from typing import TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.attributes import ATTRIBUTES, Attribute, TreeSet, root_of
from standwise.errors import InputError
from standwise.field.layers import tree_layers

Diameters = TypeVar("Diameters", float, np.ndarray, pd.Series)

_ALWAYS_AVAILABLE = ("stem", "basal_area_m2", "dbh_cm")
"""The values of single trees that need nothing but a diameter."""


def tree_basal_area_m2(dbh_cm: Diameters) -> Diameters:
    """Return the area of a stem's cross-section at breast height.

    >>> round(tree_basal_area_m2(30.0), 4)
    0.0707
    """
    return np.pi * (dbh_cm / 200) ** 2


def qmd_cm(amounts: pd.DataFrame) -> pd.Series:
    """Return the quadratic mean diameter from the columns ``stems`` and ``basal_area``.

    It is missing in rows without stems.
    """
    stems, basal_area = (amounts[name].to_numpy(float) for name in ("stems", "basal_area"))
    squared_radius_m2 = basal_area / np.where(stems > 0, stems, np.nan) / np.pi
    return pd.Series(200 * np.sqrt(squared_radius_m2), amounts.index)


def plot_attributes(trees: pd.DataFrame, plot_ids: Iterable[str]) -> pd.DataFrame:
    """Return the stems, basal area, QMD and other attributes of each plot's live trees.

    Parameters
    ----------
    trees
        A row for each tree, with ``plot_id``, ``dbh_cm`` and the expansion factor
        ``trees_per_ha``. It may also have ``live``, ``height_m`` and the ``volume_m3`` of one tree.
    plot_ids
        All plots, including those without trees.

    Returns
    -------
    pandas.DataFrame
        A row for each plot, and a column for each attribute, in metric units. A plot without trees
        has zero amounts, and no QMD or height. Height and volume are left out when no plot has
        them. They are missing on a plot where any live tree lacks them, since a sum over the other
        trees would be too low.

    Examples
    --------
    >>> trees = pd.DataFrame({"plot_id": "a", "dbh_cm": [30.0, 40.0], "trees_per_ha": 25.0})
    >>> plot_attributes(trees, ["a", "b"]).round(1).to_dict("list")
    {'stems': [50.0, 0.0], 'basal_area': [4.9, 0.0], 'qmd': [35.4, nan]}
    """
    return sum_trees(trees, plot_ids, available_attributes(trees, ATTRIBUTES.values()))


def available_attributes(trees: pd.DataFrame, attributes: Iterable[Attribute]) -> list[Attribute]:
    """Return the attributes that can be computed from the live trees of at least one plot."""
    live = is_live(trees)

    def is_available(column: str) -> bool:
        if column in _ALWAYS_AVAILABLE:
            return True
        is_known = np.isfinite(per_tree(trees, column)[live])
        if is_known.all() or not is_known.any():
            return bool(is_known.any())
        plot_numbers, _ = pd.factorize(trees["plot_id"][live])
        return bool((np.bincount(plot_numbers, ~is_known) == 0).any())

    return [
        attribute
        for attribute in attributes
        if attribute.per_tree and is_available(attribute.per_tree)
    ]


def per_tree(trees: pd.DataFrame, column: str) -> NDArray[np.float64]:
    """Return each tree's value of a column, or NaN if the table lacks that column.

    Two names need no column: ``basal_area_m2`` comes from the diameter, and ``stem`` is always 1.
    """
    if column == "basal_area_m2":
        return tree_basal_area_m2(trees["dbh_cm"].to_numpy(float))
    if column in trees:
        return trees[column].to_numpy(float)
    return np.full(len(trees), 1.0 if column == "stem" else np.nan)


def belongs(trees: pd.DataFrame, tree_set: TreeSet) -> NDArray[np.bool_]:
    """Return whether each tree has the status, species and diameter of a set of trees."""
    # Rounded, so that a change of units cannot move a tree on a limit across it.
    dbh_cm = trees["dbh_cm"].to_numpy(float).round(9)
    lower_cm, upper_cm = tree_set.dbh_cm
    # A missing diameter is not outside the limits, so it makes the sums missing rather than low.
    is_outside_limits = (dbh_cm < lower_cm) | (dbh_cm >= upper_cm)
    is_member = (is_live(trees) == tree_set.live) & ~is_outside_limits
    if tree_set.species is not None:
        is_member &= trees["species"].isin(tree_set.species).to_numpy()
    return is_member


def sum_trees(
    trees: pd.DataFrame,
    plot_ids: Iterable[str],
    attributes: Iterable[Attribute],
    dividing_height: pd.Series | None = None,
) -> pd.DataFrame:
    """Return a table of attributes, with a row for each plot.

    An amount is the weighted sum of the trees' values. A tree mean is their weighted power mean, so
    that a power of 2 gives the QMD.

    ``dividing_height`` is the height between each plot's canopy layers, which only attributes of
    one layer need. Layers must add up to their whole, so they are all missing on a plot where the
    layer of any live tree is unknown.
    """
    ids = pd.Index(plot_ids, name="plot_id")
    plot_numbers = ids.get_indexer(trees["plot_id"])
    columns = {}
    for attribute in attributes:
        assert attribute.per_tree is not None
        values = per_tree(trees, attribute.per_tree)
        weights, is_counted = counted_weights(trees, plot_numbers, attribute, dividing_height)
        counted_plots = plot_numbers[is_counted]
        weighted_values = weights * values**attribute.power
        total = np.bincount(counted_plots, weighted_values[is_counted], len(ids)).astype(float)
        if attribute.is_size:
            total_weight = np.bincount(counted_plots, weights[is_counted], len(ids)).astype(float)
            mean_of_powers = total / np.where(total_weight > 0, total_weight, np.nan)
            columns[attribute.name] = mean_of_powers ** (1 / attribute.power)
        else:
            columns[attribute.name] = total
    return pd.DataFrame(columns, ids)


def counted_weights(
    trees: pd.DataFrame,
    plot_numbers: NDArray[np.intp],
    attribute: Attribute,
    dividing_height: pd.Series | None = None,
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Return each tree's weight in its plot's value of an attribute, and whether it counts at all.

    A tree whose plot number is -1 is on none of the plots, and does not count.
    """
    stems = trees["trees_per_ha"].to_numpy(float)
    weights = _tree_weights(trees, stems, attribute, dividing_height)
    is_counted = belongs(trees, attribute.trees) & (plot_numbers >= 0)
    if attribute.thickest:
        dbh = trees["dbh_cm"].to_numpy(float)
        weights = weights * is_counted
        weights[is_counted] *= _share_among_thickest(
            plot_numbers[is_counted], dbh[is_counted], weights[is_counted], attribute.thickest
        )
    return weights, is_counted


def _tree_weights(
    trees: pd.DataFrame, stems: np.ndarray, attribute: Attribute, dividing_height: pd.Series | None
) -> np.ndarray:
    """Return each tree's weight in an attribute, starting from its ``stems`` per hectare."""
    weights = stems
    if attribute.trees.layer:
        # A tree of another layer weighs nothing, and one of unknown layer makes the sum unknown.
        layers = tree_layers(trees, dividing_height).to_numpy()
        weights = weights * np.where(layers == "", np.nan, layers == attribute.trees.layer)
    # Lorey's height, for example, weights each tree by its basal area.
    if weighting_attribute := root_of(attribute.weight or "", ATTRIBUTES):
        weights = weights * per_tree(trees, weighting_attribute.per_tree or "")
    return weights


def _share_among_thickest(
    plot_numbers: NDArray, dbh: NDArray, stems: NDArray, max_stems: float
) -> NDArray:
    """Return the share of each record that is among its plot's ``max_stems`` thickest per hectare.

    Top height is a mean over those trees. Records of equal diameter get equal shares.

    For example, take three records of 50, 40 and 30 cm that stand for 60 stems per hectare each.
    With ``max_stems`` at 100, their shares are 1, 40/60 and 0.
    """
    # A class is the records of one plot that have the same diameter. They are numbered by plot,
    # and within it by falling diameter.
    ranks, diameters = pd.factorize(-dbh, sort=True, use_na_sentinel=False)
    classes, class_of_record = np.unique(plot_numbers * len(diameters) + ranks, return_inverse=True)
    plot_of_class = classes // max(len(diameters), 1)
    class_stems = np.bincount(class_of_record, np.nan_to_num(stems))
    stems_before = class_stems.cumsum() - class_stems
    first_class_of_plot = np.searchsorted(plot_of_class, plot_of_class)
    thicker_stems = stems_before - stems_before[first_class_of_plot]
    shares = (max_stems - thicker_stems) / np.where(class_stems > 0, class_stems, 1)
    return shares.clip(0, 1)[class_of_record]


def is_live(trees: pd.DataFrame) -> NDArray[np.bool_]:
    """Return whether each tree is alive. Without a ``live`` column, all trees are."""
    if "live" not in trees:
        return np.ones(len(trees), bool)
    live = trees["live"]
    if live.dtype != bool and len(invalid := live[~live.astype(object).isin([True, False])]):
        raise InputError(
            f"A tree's live is '{invalid.iloc[0]}'. It must be True or False, or 1 or 0."
        )
    return live.to_numpy(bool)
