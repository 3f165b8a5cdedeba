"""Donors' values, combined for each target."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from standwise.models.method import Units
from standwise.models.neighbours.distances import is_category
from standwise.models.neighbours.kernels import Floats
from standwise.models.neighbours.pool import DonorPool
from standwise.models.neighbours.weights import Neighbours


@dataclass(frozen=True)
class Offer:
    """The plots' values of one response, missing as NaN. A category is coded by its level."""

    values: Floats
    levels: pd.Index | None = None
    sizes: Floats | None = None

    @classmethod
    def of(cls, response: pd.Series, sizes: Floats | None = None) -> Self:
        if not is_category(response):
            return cls(response.to_numpy(float, na_value=np.nan), None, sizes)
        codes, levels = pd.factorize(response)
        return cls(np.where(codes < 0, np.nan, codes), levels)

    def combine(self, found: Neighbours) -> Floats:
        """NaN for a target none of whose donors has the response."""
        if self.levels is None:
            return found.mean(self.values, self.sizes)
        return found.vote(self.values)

    def impute(self, pool: DonorPool, targets: Units, found: Neighbours) -> Floats:
        """Where no donor has the response, it comes from the nearest plots that do."""
        imputed = self.combine(found)
        lacking = np.isnan(imputed)
        if lacking.any():
            has = ~np.isnan(self.values) & (True if self.sizes is None else self.sizes > 0)
            if has.any():
                imputed[lacking] = self.combine(pool.search_chunk(targets.take(lacking), only=has))
        return imputed


def impute(pool: DonorPool, offers: Mapping[Hashable, Offer], targets: Units) -> pd.DataFrame:
    """A column per response. Donors are found and forgotten a chunk at a time."""
    imputed = np.empty((len(targets), len(offers)))

    def fill(rows: slice, chunk: Units) -> None:
        found = pool.search_chunk(chunk)
        for column, offer in enumerate(offers.values()):
            imputed[rows, column] = offer.impute(pool, chunk, found)

    pool.in_chunks(targets, fill)
    table = pd.DataFrame(imputed, targets.predictors.index, list(offers), copy=False)
    for name, offer in offers.items():
        if offer.levels is not None:
            table[name] = offer.levels.take(table[name].to_numpy().astype(np.int64))
    return table
