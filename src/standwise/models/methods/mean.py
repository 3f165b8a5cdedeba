"""The baseline that ignores the lidar: every unit gets the plots' mean."""

from typing import Any, Self

import numpy as np
import pandas as pd

from standwise.models.method import Prediction, Units


class MeanMethod:
    def fit(self, plots: Units, attributes: pd.DataFrame) -> Self:
        self.mean_ = attributes.mean()
        self.se_ = attributes.std() * np.sqrt(1 + 1 / attributes.count())
        return self

    def predict(self, units: Units) -> Prediction:
        index = units.predictors.index
        return Prediction(
            pd.DataFrame(self.mean_.to_dict(), index=index),
            pd.DataFrame(self.se_.to_dict(), index=index),
        )

    def describe(self) -> list[str]:
        return ["Every place is given the mean of the plots."]

    def to_dict(self) -> dict[str, Any]:
        return {"mean": self.mean_.to_dict(), "se": self.se_.to_dict()}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        method = cls()
        method.mean_, method.se_ = pd.Series(state["mean"]), pd.Series(state["se"])
        return method
