"""What the plots have to give, and how donors' values combine."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.models.frame import Floats
from standwise.models.neighbours.weights import Neighbours


@dataclass(frozen=True)
class DonorValues:
    """Plots by responses. The lists have an entry for each response."""

    names: pd.Index
    values: Floats
    levels: list[pd.Index | None]
    pooling: list[Floats | None]

    @classmethod
    def of(cls, responses: pd.DataFrame, pooling: pd.DataFrame | None) -> Self:
        weights = [
            pooling[name].to_numpy(float) if pooling is not None and name in pooling else None
            for name in responses.columns.tolist()
        ]
        return cls(responses.columns, *coded(responses), weights)

    def combine(self, found: Neighbours, column: int) -> Floats:
        """NaN for a target none of whose donors has the response."""
        if self.levels[column] is not None:
            return found.vote(self.values[:, column])
        return found.mean(self.values[:, column], self.pooling[column])

    def can_give(self, column: int) -> np.ndarray:
        weights = self.pooling[column]
        return ~np.isnan(self.values[:, column]) & (weights is None or weights > 0)

    def errors(self, own: Neighbours) -> Floats:
        """Each response's root mean squared error, from the plots' own donors."""
        errors = np.full(len(self.names), np.nan)
        for column, observed in enumerate(self.values.T):
            squares = (self.combine(own, column) - observed) ** 2
            if self.levels[column] is None and not np.isnan(squares).all():
                errors[column] = np.sqrt(np.nanmean(squares))
        return errors

    def decoded(self, values: Floats, index: pd.Index) -> pd.DataFrame:
        table = pd.DataFrame(values, index, self.names, copy=False)
        for column, levels in enumerate(self.levels):
            if levels is not None:
                table.isetitem(column, levels.take(values[:, column].astype(np.int64)))
        return table


def coded(responses: pd.DataFrame) -> tuple[Floats, list[pd.Index | None]]:
    """The responses as numbers, and the levels that these stand for in each that is a category.

    Text, booleans and pandas categoricals are categories. What is missing is NaN.
    """
    levels: list[pd.Index | None] = [None] * responses.shape[1]
    for column, dtype in enumerate(responses.dtypes.tolist()):
        if dtype.kind not in "iuf":
            codes, levels[column] = pd.factorize(responses.iloc[:, column])
            responses = responses.copy(deep=False)
            responses.isetitem(column, np.where(codes < 0, np.nan, codes))
    return responses.to_numpy(float, copy=True, na_value=np.nan), levels


def response_frame(given: Any, rows: int, name: str) -> pd.DataFrame:
    """A data frame may have a column of numbers that no plot has, which is not predicted."""
    labelled = isinstance(given, pd.DataFrame | pd.Series)
    table = pd.DataFrame(given if labelled else np.array(given)).infer_objects()
    if len(table) != rows or not table.shape[1] or not table.columns.is_unique:
        raise InputError(
            f"{name} has shape {table.shape}. It needs {rows} rows like X, and distinct columns."
        )
    values, levels = coded(table)
    needed = np.array([own is not None or not isinstance(given, pd.DataFrame) for own in levels])
    if (unfit := np.isinf(values).any(axis=0) | (np.isnan(values).all(axis=0) & needed)).any():
        raise InputError(
            f"Column '{table.columns[unfit][0]}' of {name} is infinite somewhere, or missing (NaN) "
            "throughout. Correct it or leave it out."
        )
    return table
