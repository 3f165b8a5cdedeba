"""Plot columns of stems, basal area and QMD, known by the identity that links them.

Basal area is the number of stems times the cross-section of the tree of QMD. Three columns for
which that holds on the plots are those three, whatever their names and units.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from standwise.attributes import Attribute
from standwise.field.attributes import tree_basal_area_m2
from standwise.units import ACRE_HA, FOOT_M, INCH_CM

FEWEST_PLOTS = 3
UNIT_TOLERANCE = 0.025
"""How far the plots' median basal area may be from what their stems and QMD give."""
ROUNDING = 0.05
"""How far the usual plot may depart from that median. Columns are often rounded."""

METRIC_FACTOR = tree_basal_area_m2(1.0)
_FACTORS = np.array(
    [
        tree_basal_area_m2(diameter_cm) / area_m2 * per_area
        for diameter_cm in (1.0, INCH_CM, 0.1, 10.0, 100.0)
        for area_m2 in (1.0, FOOT_M**2)
        for per_area in (1.0, ACRE_HA, 1 / ACRE_HA)
    ]
)
"""Basal area over stems times QMD squared, in every mix of metric and US units."""


@dataclass(frozen=True)
class Trio:
    """The attributes that are the stems, basal area and QMD of one set of trees."""

    stems: str
    basal_area: str
    qmd: str
    factor: float = METRIC_FACTOR
    """The basal area of one stem whose diameter is 1, in the attributes' own units."""
    qmd_range: tuple[float, float] | None = None
    """The plots' least and greatest QMD, if stems and basal area are predicted apart."""

    def basal_area_of_one(self, diameter: ArrayLike) -> NDArray[np.float64]:
        """Return the basal area of one stem of this diameter."""
        return self.factor * np.square(diameter)

    def diameter(self, stems: NDArray, basal_area: NDArray) -> NDArray[np.float64]:
        """Return the QMD of these amounts; missing without trees."""
        has_trees = (stems > 0) & (basal_area > 0)
        return np.sqrt(basal_area / np.where(has_trees, stems, np.nan) / self.factor)


def column_trios(
    observed: pd.DataFrame, attributes: Sequence[Attribute], apart: bool
) -> list[Trio]:
    """Return a trio for each plot column that is the QMD of two amounts on these plots."""
    sizes = [one.name for one in attributes if one.is_size and not one.per_tree]
    amounts = [one.name for one in attributes if not (one.is_size or one.is_narrowed)]
    if not sizes:
        return []
    values = observed[[*sizes, *amounts]].astype(float)
    logs = {name: np.log(column.where(column > 0).to_numpy()) for name, column in values.items()}
    trios = []
    for qmd in sizes:
        fits = [
            (*fit, stems, basal_area)
            for stems, basal_area in permutations(amounts, 2)
            if (fit := _fit(logs[stems], logs[basal_area], logs[qmd]))
        ]
        if fits:
            _, factor, stems, basal_area = min(fits)
            trio = Trio(stems, basal_area, qmd, factor)
            implied = trio.diameter(values[stems].to_numpy(), values[basal_area].to_numpy())
            limits = (float(np.nanmin(implied)), float(np.nanmax(implied))) if apart else None
            trios.append(Trio(stems, basal_area, qmd, factor, limits))
    return trios


def _fit(
    log_stems: NDArray, log_basal_area: NDArray, log_qmd: NDArray
) -> tuple[float, float] | None:
    """Return the misfit and the factor of the units in which the identity holds, if it does."""
    log_factors = log_basal_area - log_stems - 2 * log_qmd
    is_known = np.isfinite(log_factors)
    if is_known.sum() < max(FEWEST_PLOTS, 0.8 * np.isfinite(log_qmd).sum()):
        return None
    usual = np.median(log_factors[is_known])
    factor = _FACTORS[np.abs(np.log(_FACTORS) - usual).argmin()]
    misfits = np.abs(log_factors[is_known] - np.log(factor))
    if abs(usual - np.log(factor)) > UNIT_TOLERANCE or np.median(misfits) > ROUNDING:
        return None
    return float(misfits.mean()), float(factor)
