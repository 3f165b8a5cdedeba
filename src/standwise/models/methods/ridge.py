"""Screening and ridge regression, one model for each attribute."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.lidar.layers import LAYER_INDICES
from standwise.models.method import Prediction, Units
from standwise.models.pooling import pooling_shift, pooling_weights
from standwise.models.ridge import RidgeModel, ScreenedRidge

HEIGHT_AND_COVER = (
    *("height_mean", "height_sd", "cover"),
    *(f"p{level}" for level in (10, 20, 30, 40, 50, 60, 70, 80, 90, 95)),
)
TREE_TOPS = ("top_", "crown_", "surface_")
NAMED_PREDICTORS = 5


def default_predictors(available: Iterable[str]) -> list[str]:
    """Core height and cover metrics, tree-top metrics and layer indices, of those to be had.

    >>> default_predictors(["returns", "height_max", "p90", "cover", "overstorey_top"])
    ['p90', 'cover', 'overstorey_top']
    """
    named = {*HEIGHT_AND_COVER, *LAYER_INDICES}
    return [name for name in available if name in named or name.startswith(TREE_TOPS)]


class RidgeMethod:
    """A ``ScreenedRidge`` for each attribute, fitted on the plots that have it."""

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    def fit(self, plots: Units, attributes: pd.DataFrame) -> Self:
        if plots.predictors.shape[1] == 0:
            raise InputError("The method 'ridge' needs at least one predictor. Name some.")
        self.predictors_ = list(plots.predictors.columns)
        x = plots.predictors.to_numpy(np.float64)
        labels = np.arange(len(plots)) if plots.group is None else plots.group
        groups = pd.factorize(labels, use_na_sentinel=False)[0]
        self.models_: dict[str, RidgeModel | None] = dict.fromkeys(attributes.columns)
        for name, values in zip(self.models_, attributes.to_numpy(np.float64).T, strict=True):
            if (known := np.isfinite(values)).any():
                ridge = ScreenedRidge(random_state=self.seed)
                ridge.fit(x[known], values[known], groups[known])
                weights = pooling_weights(name, attributes[known])
                shift = pooling_shift(values[known] - ridge.held_out_, weights)
                self.models_[name] = replace(ridge.model_, intercept=ridge.intercept_ + shift)
        return self

    def predict(self, units: Units) -> Prediction:
        x = units.predictors[self.predictors_].to_numpy(np.float64)
        mean, se = np.full((2, len(units), len(self.models_)), np.nan)
        for column, model in enumerate(self.models_.values()):
            if model is not None:
                mean[:, column], se[:, column] = model.predict(x)
        labels = units.predictors.index, list(self.models_)
        return Prediction(pd.DataFrame(mean, *labels), pd.DataFrame(se, *labels))

    def describe(self) -> list[str]:
        opening = (
            "Each attribute is a ridge regression on the predictors that are correlated with it "
            "on the plots, alone or given others, less near copies. Cross-validation chose how far "
            "to shrink it, and predictions are held near the range of the plots."
        )
        return [opening, *(self._describe(name, model) for name, model in self.models_.items())]

    def _describe(self, name: str, model: RidgeModel | None) -> str:
        if model is None:
            return f"No plot has {name}, so it is not predicted."
        if not len(model.kept):
            return f"No predictor passed screening for {name}, so it is given the plots' mean."
        strongest = ", ".join(str(self.predictors_[i]) for i in model.kept[:NAMED_PREDICTORS])
        return (
            f"For {name}, screening kept {len(model.kept)} of {len(self.predictors_)} predictors, "
            f"led by {strongest}; the penalty is {model.penalty:.2g}."
        )

    def to_dict(self) -> dict[str, Any]:
        models = {name: model and model.to_dict() for name, model in self.models_.items()}
        return {"seed": self.seed, "predictors": self.predictors_, "models": models}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        method = cls(state["seed"])
        method.predictors_ = list(state["predictors"])
        method.models_ = {
            name: model and RidgeModel.from_dict(model) for name, model in state["models"].items()
        }
        return method
