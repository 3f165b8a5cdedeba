"""What held-out residuals say about the errors of any model's stand means and totals."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from standwise.grid import Cells
from standwise.models.areas.field import ErrorField
from standwise.models.areas.weights import Areas
from standwise.models.method import Units


@dataclass(frozen=True)
class ResidualErrors:
    """Stand errors for a model with no spatial term, such as k-NN."""

    fields: dict[str, ErrorField]

    @classmethod
    def fit(cls, plots: Units, observed: pd.DataFrame, held_out: pd.DataFrame) -> Self:
        """Both tables have a row per plot. An attribute with under two residuals gets no errors."""
        pairs = {
            name: (observed[name].to_numpy(np.float64), held_out[name].to_numpy(np.float64))
            for name in observed
        }
        return cls(
            {
                name: ErrorField.fit(plots, values, trend)
                for name, (values, trend) in pairs.items()
                if np.isfinite(values - trend).sum() > 1
            }
        )

    def area_se(
        self, areas: Areas, cells: Cells, units: Units, predicted: pd.DataFrame
    ) -> pd.DataFrame:
        """The standard error of each area's mean (rows) of each attribute's map (columns)."""
        errors = {
            name: field.area_se(areas, cells, units, predicted[name].to_numpy())
            for name, field in self.fields.items()
            if name in predicted
        }
        return pd.DataFrame(errors, areas.table.index).reindex(columns=predicted.columns)

    def to_dict(self) -> dict[str, Any]:
        return {name: field.to_dict(estimated=False) for name, field in self.fields.items()}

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
