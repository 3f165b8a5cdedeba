"""Sum up the measured and the modelled tree heights of each species, for a verifier."""

import numpy as np
import pandas as pd

from standwise.field.heights import transform_diameter
from standwise.units import BREAST_HEIGHT_M

MIN_DIAMETERS = 3
"""A species with fewer distinct diameters among its modelled trees gets no average curve."""


def height_summary(trees: pd.DataFrame) -> pd.DataFrame | None:
    """Return a row for each species of some live trees, or None if no height was modelled.

    The columns are the counts ``measured`` and ``modelled``, the ``_min_cm`` and ``_max_cm`` of
    their diameters, and ``a`` and ``b`` of the curve in ``heights.py`` that best fits the modelled
    heights. That curve is only their average, since each plot has a curve of its own.
    """
    if "height_measured" not in trees:
        return None
    is_measured = trees["height_measured"].astype(bool)
    modelled = trees[~is_measured & (trees["height_m"] > BREAST_HEIGHT_M)]
    if modelled.empty:
        return None
    parts = [
        some.groupby("species")["dbh_cm"].agg(
            **{kind: "size", f"{kind}_min_cm": "min", f"{kind}_max_cm": "max"}
        )
        for kind, some in (("measured", trees[is_measured]), ("modelled", modelled))
    ]
    curves = {species: _average_curve(own) for species, own in modelled.groupby("species")}
    parts.append(pd.DataFrame.from_dict(curves, orient="index", columns=["a", "b"]))
    return pd.concat(parts, axis=1).fillna({"measured": 0, "modelled": 0}).sort_index()


def _average_curve(trees: pd.DataFrame) -> tuple[float, float]:
    """Return the a and b that fit the logarithms of some trees' heights by least squares."""
    dbh_cm = trees["dbh_cm"]
    if dbh_cm.nunique() < MIN_DIAMETERS:
        return np.nan, np.nan
    transformed_dbh = transform_diameter(dbh_cm)
    slope, level = np.polyfit(transformed_dbh, np.log(trees["height_m"] - BREAST_HEIGHT_M), deg=1)
    return float(np.exp(level)), float(slope)
