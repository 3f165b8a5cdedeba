"""From predictors to the columns of a regression that can be solved."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from standwise.models.frame import Floats

_DEPENDENT = 1e-6
"""A column is dropped when earlier ones leave less than this share of its spread unexplained.
Metrics are held in single precision, so an exact dependence shows only to about 1e-7."""


@dataclass(frozen=True)
class Design:
    """An intercept, and the centred predictors that each add something to those before them."""

    kept: list[int]
    centre: list[float]

    @classmethod
    def fit(cls, predictors: Floats, most: int | None = None) -> Self:
        """Drop constant and collinear predictors, and any after the first ``most``."""
        centre = predictors.mean(axis=0)
        basis = np.full((len(predictors), 1), len(predictors) ** -0.5)
        kept: list[int] = []
        for position, column in enumerate((predictors - centre).T):
            rest = column - basis @ (basis.T @ column)
            rest -= basis @ (basis.T @ rest)
            length = np.linalg.norm(rest)
            rounding = 1e-12 * np.linalg.norm(predictors[:, position])
            if length > _DEPENDENT * np.linalg.norm(column) + rounding and len(kept) != most:
                kept.append(position)
                basis = np.column_stack([basis, rest / length])
        return cls(kept, centre[kept].tolist())

    def matrix(self, predictors: Floats) -> Floats:
        return np.column_stack([np.ones(len(predictors)), predictors[:, self.kept] - self.centre])
