"""Expansion factors: how many trees per hectare each measured tree stands for."""

from collections.abc import Iterable

import pandas as pd

from standwise.field.attributes import tree_basal_area_m2


def trees_per_hectare(
    trees: pd.DataFrame, plots: pd.DataFrame, subplots: Iterable[tuple[float, float]] = ()
) -> pd.Series:
    """Return each record's expansion factor times its ``count``, or NaN if no design applies.

    The first of these that a tree has decides its factor:

    1. its own ``trees_per_ha``, ``area_m2`` or prism factor ``baf_m2_ha``;
    2. one of the nested ``subplots``, each of which is a pair of the diameter in cm below which it
       applies and its area in m²;
    3. its plot's ``baf_m2_ha``;
    4. its plot's ``area_m2``.

    >>> trees = pd.DataFrame({"plot_id": "a", "dbh_cm": [5.0, 30.0]})
    >>> plots = pd.DataFrame({"area_m2": [400.0]}, index=["a"])
    >>> trees_per_hectare(trees, plots, subplots=[(7.5, 40.0)]).tolist()
    [250.0, 25.0]
    """
    tree = trees.reindex(columns=["trees_per_ha", "area_m2", "baf_m2_ha", "count"])
    plot = plots.reindex(index=trees["plot_id"], columns=["area_m2", "baf_m2_ha"])
    plot = plot.set_axis(trees.index)
    basal_area_m2 = tree_basal_area_m2(trees["dbh_cm"])
    factor = tree["trees_per_ha"].fillna(1e4 / tree["area_m2"])
    factor = factor.fillna(tree["baf_m2_ha"] / basal_area_m2)
    for limit_cm, area_m2 in sorted(subplots):
        # Rounded, so that a change of units cannot move a tree on the limit across it.
        is_below = (trees["dbh_cm"] - limit_cm).round(6) < 0
        factor = factor.mask(factor.isna() & is_below, 1e4 / area_m2)
    factor = factor.fillna(plot["baf_m2_ha"] / basal_area_m2)
    factor = factor.fillna(1e4 / plot["area_m2"])
    return factor * tree["count"].fillna(1.0)
