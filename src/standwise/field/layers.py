"""The canopy layer of each tree."""

import numpy as np
import pandas as pd

from standwise.units import LAYERS


def tree_layers(trees: pd.DataFrame, dividing_height: pd.Series | None = None) -> pd.Series:
    """Return each tree's layer: the crew's ``layer``, or else by its plot's dividing height (m).

    A tree shorter than the dividing height is understorey. That height is 0 on a plot with one
    layer, so there all trees are overstorey. The layer is empty where neither rule can tell.
    """
    columns = trees.reindex(columns=["plot_id", "height_m", "layer"])
    heights_by_plot = {} if dividing_height is None else dividing_height
    dividing_m = columns["plot_id"].map(heights_by_plot).to_numpy(float)
    height_m = columns["height_m"].to_numpy(float)
    is_understorey = height_m < dividing_m
    is_overstorey = (height_m >= dividing_m) | (dividing_m == 0)
    # LAYERS names the understorey first.
    by_height = np.select([is_understorey, is_overstorey], LAYERS, default="")
    layers = np.where(columns["layer"].isin(LAYERS), columns["layer"], by_height)
    return pd.Series(layers, trees.index, dtype=str, name="layer")
