"""What an inventory asks of a model, whichever kind it is."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.errors import InputError


@dataclass(frozen=True)
class Units:
    """Plots or cells as a model sees them. Every field has one row per unit."""

    predictors: pd.DataFrame
    """Numbers, with none missing. Plots are indexed by their id, in sorted order."""
    xy_m: NDArray[np.float64] | None = None
    area_m2: NDArray[np.float64] | None = None
    stand: NDArray[np.int64] | None = None
    """The position of the unit's stand among the stands, or -1 outside them."""
    stratum: NDArray[np.object_] | None = None
    group: NDArray[np.object_] | None = None
    """Plots of one group are held out together."""

    def __len__(self) -> int:
        return len(self.predictors)

    def take(self, rows: NDArray | slice) -> Self:
        arrays = {name: value for name, value in vars(self).items() if name != "predictors"}
        taken = {name: None if value is None else value[rows] for name, value in arrays.items()}
        return type(self)(self.predictors.iloc[rows], **taken)


def require_same_order(X: object, **others: object) -> None:
    """Estimators pair rows by position, so labels that say otherwise are a mistake."""
    if not isinstance(X, pd.DataFrame):
        return
    for name, other in others.items():
        if not isinstance(other, pd.DataFrame | pd.Series) or other.index.equals(X.index):
            continue
        if other.index.isin(X.index).all() and X.index.isin(other.index).all():
            raise InputError(
                f"{name} has the plots of X in another order. Use {name}.loc[X.index]."
            )


@dataclass(frozen=True)
class Prediction:
    """One row per unit and one column per attribute."""

    mean: pd.DataFrame
    se: pd.DataFrame


@dataclass(frozen=True)
class Donors:
    """For each unit, positions among the fitted plots, and their weights, which sum to one."""

    plots: NDArray[np.int64]
    weights: NDArray[np.float64]


class Method(Protocol):
    """A way to predict attributes. Constructing one only stores its settings."""

    def fit(self, plots: Units, attributes: pd.DataFrame) -> Self:
        """Learn from these plots alone. An attribute may be missing on some of them."""

    def predict(self, units: Units) -> Prediction:
        """An attribute that is never negative on the plots is never predicted negative."""

    def describe(self) -> list[str]:
        """Sentences for the report on what was fitted and chosen."""

    def to_dict(self) -> dict[str, Any]:
        """The settings and fitted state, as plain JSON values."""

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        """The fitted method that ``to_dict`` described."""
