"""The default method: shrunken regression, a smooth curve and spatial terms, weighed by REML."""

from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.grid import Cells
from standwise.models.areas import Areas
from standwise.models.areas.variance import boundary_variances
from standwise.models.auto.areas import area_variances
from standwise.models.auto.attribute import (
    Constant,
    Fitted,
    Kriging,
    fit_attribute,
    model_from_dict,
)
from standwise.models.auto.description import describe_models
from standwise.models.auto.predictors import default_predictors
from standwise.models.auto.terms import Places, Terms
from standwise.models.method import Prediction, Units
from standwise.models.pooling import pooling_weights

__all__ = ["AutoMethod", "default_predictors"]

MOST_PLOTS = 4000
PAIRS_AT_ONCE = 2**16


class AutoMethod:
    """For each attribute, a mixed model whose scale and variances are chosen from the plots.

    ``Units.stand`` must number the same stands in ``predict`` as in ``fit``. For other stands,
    leave it None.
    """

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    def fit(self, plots: Units, attributes: pd.DataFrame) -> Self:
        if not 0 < len(plots) <= MOST_PLOTS:
            raise InputError(
                f"There are {len(plots):,} plots, but the method 'auto' takes from 1 to "
                f"{MOST_PLOTS:,}. Split the project by region, or use the method 'knn'."
            )
        self.terms_ = Terms.fit(plots)
        self.plots_ = self.terms_.places(plots)
        groups = None if plots.group is None else np.unique(plots.group, return_inverse=True)[1]
        shared = (self.terms_, self.plots_, self.terms_.among(self.plots_), groups, self.seed)
        self.models_ = {
            name: fit_attribute(
                values.to_numpy(np.float64), pooling_weights(name, attributes), *shared
            )
            for name, values in attributes.items()
        }
        return self

    def predict(self, units: Units) -> Prediction:
        mean = {name: np.full(len(units), np.nan) for name in self.models_}
        se = {name: np.full(len(units), np.nan) for name in self.models_}
        for name, model in self.models_.items():
            if isinstance(model, Constant):
                mean[name][:] = model.mean
                se[name][:] = model.sd and model.sd * np.sqrt(1 + 1 / model.plots)
        krigings = self._krigings()
        step = max(256, PAIRS_AT_ONCE // len(self.plots_))
        for rows in (slice(start, start + step) for start in range(0, len(units), step)):
            places = self.terms_.places(units.take(rows))
            likenesses, own = self.terms_.between(places, self.plots_), self.terms_.own(places)
            for name, kriging in krigings.items():
                mean[name][rows], se[name][rows] = kriging.predict(likenesses, own)
        index = units.predictors.index
        return Prediction(pd.DataFrame(mean, index), pd.DataFrame(se, index))

    def area_se(
        self,
        areas: Areas,
        cells: Cells,
        units: Units,
        predicted: pd.DataFrame,
        forest_share: np.ndarray | None = None,
    ) -> pd.DataFrame:
        """The standard error of each area's mean. ``predicted`` is the final map.

        ``forest_share`` is not needed: a cell's error is scaled by its final value, and is nothing
        where that is zero.
        """
        krigings = self._krigings()
        variances = area_variances(
            list(krigings.values()),
            self.terms_,
            self.plots_,
            units,
            areas.stand,
            areas.weights,
            predicted[list(krigings)].to_numpy(np.float64),
        )
        for column, name in enumerate(krigings):
            variances[:, column] += boundary_variances(areas, predicted[name].to_numpy(np.float64))
        se = pd.DataFrame(np.sqrt(variances), areas.table.index, list(krigings))
        mapped = np.diff(areas.weights.indptr) > 0
        for name, model in self.models_.items():
            if isinstance(model, Constant):
                # So few plots cannot show that the errors of an area's cells would cancel.
                error = np.nan if model.sd is None else model.sd * np.sqrt(1 + 1 / model.plots)
                se[name] = np.where(mapped, error, np.nan)
        return se[list(self.models_)]

    def describe(self) -> list[str]:
        return describe_models(self.models_, self.terms_, self.plots_)

    def to_dict(self) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "terms": asdict(self.terms_),
            "plots": self.plots_.to_dict(),
            "models": {name: asdict(model) for name, model in self.models_.items()},
        }

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        method = cls(state["seed"])
        method.terms_ = Terms(**state["terms"])
        method.plots_ = Places.from_dict(state["plots"])
        method.models_ = {name: model_from_dict(model) for name, model in state["models"].items()}
        return method

    def _krigings(self) -> dict[str, Kriging]:
        among = self.terms_.among(self.plots_)
        return {
            name: Kriging(model, among)
            for name, model in self.models_.items()
            if isinstance(model, Fitted)
        }
