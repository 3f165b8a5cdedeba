"""What held-out residuals say about the errors of any model's stand means and totals."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from standwise.grid import Cells
from standwise.models.areas.field import ErrorField
from standwise.models.areas.spread import Spread
from standwise.models.areas.weights import Areas
from standwise.models.method import Units
from standwise.models.spatial.posterior import patches

_MOST_RESIDUALS = 2000
"""More are thinned, which can only lengthen the intervals."""


@dataclass(frozen=True)
class ResidualErrors:
    """Stand errors for a model with no spatial term, such as k-NN."""

    fields: dict[str, ErrorField]

    @classmethod
    def fit(cls, plots: Units, observed: pd.DataFrame, held_out: pd.DataFrame) -> Self:
        """Both tables have a row per plot. An attribute with under two residuals gets no errors."""
        places = np.zeros((len(plots), 2)) if plots.xy_m is None else plots.xy_m
        fields = {}
        for name in observed:
            values, trend = (table[name].to_numpy(np.float64) for table in (observed, held_out))
            rows = np.flatnonzero(np.isfinite(values - trend))
            rows = rows[patches(places[rows], _MOST_RESIDUALS)]
            if len(rows) > 1:
                values, trend, level = values[rows], trend[rows], np.ones((len(rows), 1))
                spread = Spread.fit(values, trend)
                fields[name] = ErrorField.of(
                    plots.take(rows), values - trend, level, trend, spread, "exponential"
                )
        return cls(fields)

    def area_se(
        self, areas: Areas, cells: Cells, units: Units, predicted: pd.DataFrame
    ) -> pd.DataFrame:
        """The standard error of each area's mean (rows) of each attribute's map (columns)."""
        level, uncorrected = np.ones((len(cells), 1)), np.zeros(len(cells))
        errors = {}
        for name in predicted.columns.intersection(list(self.fields)):
            values = predicted[name].to_numpy(np.float64)
            errors[name] = self.fields[name].area_se(
                areas, cells, units, values, level, values, uncorrected
            )
        return pd.DataFrame(errors, areas.table.index).reindex(columns=predicted.columns)

    def to_dict(self) -> dict[str, Any]:
        return {name: field.to_dict() for name, field in self.fields.items()}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        return cls({name: ErrorField.from_dict(field) for name, field in state.items()})


def model_assisted(
    map_mean: float, observed: ArrayLike, held_out: ArrayLike, group: ArrayLike | None = None
) -> tuple[float, float]:
    """The mean of an area whose plots are a random sample of it, and its standard error.

    It is the map's mean plus the mean held-out residual: the difference estimator of Särndal,
    Swensson and Wretman (1992). Groups are the sampling units, and may differ in size.

    >>> model_assisted(30.0, observed=[21, 33], held_out=[20, 30])
    (32.0, 1.0)
    """
    residuals = np.asarray(observed, np.float64) - np.asarray(held_out, np.float64)
    cluster = np.arange(len(residuals))
    if group is not None:
        numbers, _ = pd.factorize(np.asarray(group))
        cluster = np.where(numbers < 0, cluster + len(cluster), numbers)
    known = np.isfinite(residuals)
    if not known.any():
        return np.nan, np.nan
    mean = residuals[known].mean()
    sums = np.bincount(pd.factorize(cluster[known])[0], residuals[known] - mean)
    variance = len(sums) / (len(sums) - 1) * (sums @ sums) if len(sums) > 1 else np.nan
    return float(map_mean + mean), float(np.sqrt(variance) / known.sum())
