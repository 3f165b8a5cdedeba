"""Per-hectare attributes of plots, from their trees."""

from collections.abc import Iterable
from typing import TypeVar

import numpy as np
import pandas as pd

Diameters = TypeVar("Diameters", float, np.ndarray, pd.Series)


def tree_basal_area_m2(dbh_cm: Diameters) -> Diameters:
    """The area of a stem's cross-section at breast height.

    >>> round(tree_basal_area_m2(30.0), 4)
    0.0707
    """
    return np.pi * (dbh_cm / 200) ** 2


def qmd_cm(amounts: pd.DataFrame) -> pd.Series:
    """The quadratic mean diameter of ``stems`` and ``basal_area``; missing without stems."""
    stems = amounts["stems"].where(amounts["stems"] > 0)
    return 200 * np.sqrt(amounts["basal_area"] / stems / np.pi)


def plot_attributes(trees: pd.DataFrame, plot_ids: Iterable[str]) -> pd.DataFrame:
    """``stems``, ``basal_area``, ``qmd``, ``lorey_height`` and ``volume`` of the live trees.

    A plot without trees has zero amounts, and no QMD or height. Height and volume are left out
    when no plot has them, and are missing on a plot where any live tree lacks them, since a sum
    over the other trees would be too low.

    >>> trees = pd.DataFrame({"plot_id": "a", "dbh_cm": [30.0, 40.0], "trees_per_ha": 25.0})
    >>> plot_attributes(trees, ["a", "b"]).round(1).to_dict("list")
    {'stems': [50.0, 0.0], 'basal_area': [4.9, 0.0], 'qmd': [35.4, nan]}
    """
    ids = pd.Index(plot_ids, name="plot_id")
    live = trees[trees["live"]] if "live" in trees else trees
    live = live.reindex(columns=["plot_id", "dbh_cm", "trees_per_ha", "height_m", "volume_m3"])
    basal_area = live["trees_per_ha"] * tree_basal_area_m2(live["dbh_cm"])
    amounts = pd.DataFrame(
        {
            "stems": live["trees_per_ha"],
            "basal_area": basal_area,
            "lorey_height": basal_area * live["height_m"],
            "volume": live["trees_per_ha"] * live["volume_m3"],
        }
    )
    table = amounts.groupby(live["plot_id"].to_numpy()).sum(skipna=False)
    absent = [name for name in ("lorey_height", "volume") if table[name].isna().all()]
    table = table.reindex(ids, fill_value=0.0)
    table.insert(2, "qmd", qmd_cm(table))
    table["lorey_height"] /= table["basal_area"]
    return table.drop(columns=absent)
