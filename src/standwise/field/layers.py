"""Basal area and volume of each canopy layer, from the trees."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.field.attributes import plot_attributes
from standwise.units import LAYERS


def tree_layers(trees: pd.DataFrame, dividing_height: pd.Series | None = None) -> pd.Series:
    """Each tree's layer: the crew's ``layer``, or else by its plot's dividing height in metres.

    A tree shorter than the dividing height is understorey. That height is 0 on a plot with one
    layer, so there all trees are overstorey. The layer is empty where neither rule can tell.
    """
    columns = trees.reindex(columns=["plot_id", "height_m", "layer"])
    known = {} if dividing_height is None else dividing_height
    limit = columns["plot_id"].map(known).to_numpy(float)
    height = columns["height_m"].to_numpy(float)
    by_height = np.select([height < limit, (height >= limit) | (limit == 0)], LAYERS, "")
    layers = np.where(columns["layer"].isin(LAYERS), columns["layer"], by_height)
    return pd.Series(layers, trees.index, dtype=str, name="layer")


def layer_attributes(
    trees: pd.DataFrame, plot_ids: Iterable[str], dividing_height: pd.Series | None = None
) -> pd.DataFrame:
    """``LAYER_basal_area``, and where trees have volumes ``LAYER_volume``, of the live trees.

    ``dividing_height`` is indexed by plot id. The layers add up to the plot's whole, so both are
    missing on a plot with a live tree whose layer cannot be told.

    >>> trees = pd.DataFrame(
    ...     {"plot_id": "a", "dbh_cm": [10.0, 40.0], "height_m": [7, 28], "trees_per_ha": 100}
    ... )
    >>> layer_attributes(trees, ["a"], pd.Series({"a": 12.0})).round(1).to_dict("list")
    {'understorey_basal_area': [0.8], 'overstorey_basal_area': [12.6]}
    """
    ids = pd.Index(plot_ids, name="plot_id")
    live = trees[trees["live"]] if "live" in trees else trees
    live = live[live["plot_id"].isin(ids)]
    _check_assignable(live, dividing_height)
    layers = tree_layers(live, dividing_height)
    whole = plot_attributes(live, ids).filter(["basal_area", "volume"])
    table = pd.DataFrame(index=ids)
    for layer in LAYERS:
        # Other trees are weighted by zero and not dropped, so a missing volume blanks both layers.
        part = live.assign(trees_per_ha=live["trees_per_ha"] * (layers == layer))
        table = table.join(plot_attributes(part, ids)[whole.columns].add_prefix(f"{layer}_"))
    table.loc[live.loc[layers == "", "plot_id"].unique()] = np.nan
    return table[[f"{layer}_{name}" for name in whole for layer in LAYERS]]


def _check_assignable(live: pd.DataFrame, dividing_height: pd.Series | None) -> None:
    columns = live.reindex(columns=["height_m", "layer"])
    if live.empty or columns["layer"].isin(LAYERS).any():
        return
    if dividing_height is None or columns["height_m"].isna().all():
        lacking = "no dividing heights from lidar" if dividing_height is None else "no tree heights"
        raise InputError(
            f"Trees cannot be assigned to canopy layers: there is no 'layer' column and {lacking}. "
            "Give the tree sheet a column 'layer' that says understorey or overstorey, or give "
            "both lidar files and a column 'height_m'."
        )
