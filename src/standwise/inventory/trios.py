"""Recognising plot columns of stems, basal area and quadratic mean diameter (QMD).

Basal area equals the number of stems times the cross-section of a tree whose diameter is the QMD.
Three attributes that are linked in this way are called a *trio*. Three columns for which the
identity holds on the plots form a trio, whatever their names and units, and their predictions can
then be made to agree in the same way.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from standwise.attributes import Attribute
from standwise.field.attributes import tree_basal_area_m2
from standwise.units import ACRE_HA, FOOT_M, INCH_CM

MIN_PLOTS = 3
MIN_SHARE_OF_PLOTS = 0.8
"""The share of the plots with a QMD that must have the two amounts as well."""
MAX_UNIT_MISMATCH = 0.025
"""How far the plots' median factor may be from that of a mix of units, as a log ratio."""
MAX_MEDIAN_MISFIT = 0.05
"""How far the typical plot may be from that factor, as a log ratio. Columns are often rounded."""

METRIC_FACTOR = tree_basal_area_m2(1.0)
_UNIT_FACTORS = np.array(
    [
        tree_basal_area_m2(diameter_unit_cm) / basal_area_unit_m2 * land_unit_ratio
        for diameter_unit_cm in (1.0, INCH_CM, 0.1, 10.0, 100.0)
        for basal_area_unit_m2 in (1.0, FOOT_M**2)
        for land_unit_ratio in (1.0, ACRE_HA, 1 / ACRE_HA)
    ]
)
"""The factor ``basal_area / (stems * qmd**2)`` in every mix of metric and US units."""


@dataclass(frozen=True)
class Trio:
    """The names of the attributes that are the stems, basal area and QMD of one set of trees."""

    stems: str
    basal_area: str
    qmd: str
    factor: float = METRIC_FACTOR
    """The basal area of one stem whose diameter is 1, in the attributes' own units."""
    qmd_range: tuple[float, float] | None = None
    """The plots' least and greatest QMD, if stems and basal area are predicted separately."""

    def basal_area_of_one(self, diameter: ArrayLike) -> NDArray[np.float64]:
        """Return the basal area of one stem of this diameter."""
        return self.factor * np.square(diameter)

    def diameter(self, stems: NDArray, basal_area: NDArray) -> NDArray[np.float64]:
        """Return the QMD that these amounts imply. It is missing where there are no trees."""
        has_trees = (stems > 0) & (basal_area > 0)
        return np.sqrt(basal_area / np.where(has_trees, stems, np.nan) / self.factor)


class _Match(NamedTuple):
    """Two amounts that satisfy the identity with a QMD. The least match is the best fitting."""

    mean_misfit: float
    factor: float
    stems: str
    basal_area: str


def column_trios(
    observed: pd.DataFrame, attributes: Sequence[Attribute], predicted_separately: bool
) -> list[Trio]:
    """Return a trio for each plot column that is the QMD of two amounts on these plots.

    If the attributes are ``predicted_separately``, predictions can imply a QMD that no forest has.
    Each trio then records the plots' range of QMD, within which they will be kept.
    """
    tree_means = [
        attribute.name for attribute in attributes if attribute.is_size and not attribute.per_tree
    ]
    amounts = [
        attribute.name
        for attribute in attributes
        if not (attribute.is_size or attribute.is_narrowed)
    ]
    if not tree_means:
        return []
    values = observed[[*tree_means, *amounts]].astype(float)
    logs = {name: np.log(column.where(column > 0).to_numpy()) for name, column in values.items()}
    trios = []
    for qmd in tree_means:
        tried = [_match(logs, stems, area, qmd) for stems, area in permutations(amounts, 2)]
        best = min((match for match in tried if match is not None), default=None)
        if best is None:
            continue
        trio = Trio(best.stems, best.basal_area, qmd, best.factor)
        if predicted_separately:
            qmds = trio.diameter(values[trio.stems].to_numpy(), values[trio.basal_area].to_numpy())
            trio = replace(trio, qmd_range=(float(np.nanmin(qmds)), float(np.nanmax(qmds))))
        trios.append(trio)
    return trios


def _match(logs: dict[str, NDArray], stems: str, basal_area: str, qmd: str) -> _Match | None:
    """Return how well three columns satisfy the identity, or None if they do so in no units.

    ``logs`` holds the logarithm of each column on the plots.
    """
    log_factors = logs[basal_area] - logs[stems] - 2 * logs[qmd]
    log_factors = log_factors[np.isfinite(log_factors)]
    if len(log_factors) < max(MIN_PLOTS, MIN_SHARE_OF_PLOTS * np.isfinite(logs[qmd]).sum()):
        return None
    median = np.median(log_factors)
    factor = _UNIT_FACTORS[np.abs(np.log(_UNIT_FACTORS) - median).argmin()]
    misfits = np.abs(log_factors - np.log(factor))
    if abs(median - np.log(factor)) > MAX_UNIT_MISMATCH or np.median(misfits) > MAX_MEDIAN_MISFIT:
        return None
    return _Match(float(misfits.mean()), float(factor), stems, basal_area)
