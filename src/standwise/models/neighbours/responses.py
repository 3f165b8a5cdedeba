"""The responses that plots donate, and how the values of several donors are combined.

A *response* is a measured value to predict: a number, or a category whose possible values are its
*levels*. A *target* is a plot or cell to be predicted, and its *donors* are the most alike plots.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.models.frame import Floats
from standwise.models.neighbours.weights import Neighbours


@dataclass(frozen=True)
class DonorValues:
    """The values of the responses on the plots. Each list has an entry for each response."""

    names: pd.Index
    values: Floats
    """Plots by responses. A category is held as its position among its levels."""
    levels: list[pd.Index | None]
    """The levels of a category, or None for a number."""
    pooling: list[Floats | None]
    """Further weights of the plots, as basal area is for Lorey's height, or None."""

    @classmethod
    def from_responses(cls, responses: pd.DataFrame, pooling: pd.DataFrame | None) -> Self:
        """Encode a table of responses. ``pooling`` has a column of weights for some of them."""
        weights = [
            pooling[name].to_numpy(float) if pooling is not None and name in pooling else None
            for name in responses.columns.tolist()
        ]
        return cls(responses.columns, *encode_responses(responses), weights)

    def combine(self, neighbours: Neighbours, column: int) -> Floats:
        """Return one response for each target: its donors' mean or vote, or NaN if none has it."""
        if self.levels[column] is not None:
            return neighbours.vote(self.values[:, column])
        return neighbours.mean(self.values[:, column], self.pooling[column])

    def can_donate(self, column: int) -> np.ndarray:
        """Return whether each plot has a value of one response, and a positive weight for it."""
        weights = self.pooling[column]
        has_value = ~np.isnan(self.values[:, column])
        return has_value if weights is None else has_value & (weights > 0)

    def errors(self, held_out: Neighbours) -> Floats:
        """Return each response's root mean squared error, from the plots' held-out donors."""
        errors = np.full(len(self.names), np.nan)
        for column, observed in enumerate(self.values.T):
            squared_errors = (self.combine(held_out, column) - observed) ** 2
            if self.levels[column] is None and not np.isnan(squared_errors).all():
                errors[column] = np.sqrt(np.nanmean(squared_errors))
        return errors

    def decode(self, values: Floats, index: pd.Index) -> pd.DataFrame:
        """Return an array of targets by responses as a data frame, with categories by name."""
        table = pd.DataFrame(values, index, self.names, copy=False)
        for column, levels in enumerate(self.levels):
            if levels is not None:
                table.isetitem(column, levels.take(values[:, column].astype(np.int64)))
        return table


def encode_responses(responses: pd.DataFrame) -> tuple[Floats, list[pd.Index | None]]:
    """Return the responses as numbers, and the levels of each, or None if it is no category.

    Text, booleans and pandas categoricals are categories. A missing value is NaN.
    """
    levels: list[pd.Index | None] = [None] * responses.shape[1]
    for column, dtype in enumerate(responses.dtypes.tolist()):
        is_number = dtype.kind in "iuf"  # integer, unsigned or float
        if not is_number:
            codes, levels[column] = pd.factorize(responses.iloc[:, column])
            responses = responses.copy(deep=False)
            responses.isetitem(column, np.where(codes < 0, np.nan, codes))
    return responses.to_numpy(float, copy=True, na_value=np.nan), levels


def response_frame(responses: Any, row_count: int, name: str) -> pd.DataFrame:
    """Return responses as a checked data frame. ``name`` is the argument's name, for errors.

    Only a data frame may have a column of numbers that no plot has, which is then not predicted.
    """
    is_labelled = isinstance(responses, pd.DataFrame | pd.Series)
    table = pd.DataFrame(responses if is_labelled else np.array(responses)).infer_objects()
    if len(table) != row_count or not table.shape[1] or not table.columns.is_unique:
        raise InputError(
            f"{name} has shape {table.shape}. It needs {row_count} rows like X, and distinct "
            "columns."
        )
    values, levels = encode_responses(table)
    must_have_values = np.array(
        [categories is not None or not isinstance(responses, pd.DataFrame) for categories in levels]
    )
    has_infinity, is_empty = np.isinf(values).any(axis=0), np.isnan(values).all(axis=0)
    unfit = has_infinity | (is_empty & must_have_values)
    if unfit.any():
        raise InputError(
            f"Column '{table.columns[unfit][0]}' of {name} is infinite somewhere, or missing (NaN) "
            "throughout. Correct it or leave it out."
        )
    return table
