"""The margins of growth, removal and change.

Both dates' stocks come from one model, with the same draws of its error. Each quantity is a
weighted sum of the two stocks, and its error is the same sum of their draws. So the error of the
stock that stayed cancels, and that of the stock which came or went remains. To this are added:

- the errors of the ``ChangeModel``'s coefficients, which all stands share;
- each stand's own departure from those coefficients;
- the difference between the stock of a cut and that of the rest of its stand;
- the unseen growth of the trees that were cleared;
- the chance differences between two scans;
- any difference in how deep the flights see into the crowns, as when one had no leaves.

Arrays of loadings are areas by amounts, and only their stands' rows are read (see ``joint_error``).
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from standwise.estimation.change.cells import Losses
from standwise.estimation.estimates import Estimates
from standwise.estimation.joint_error import Factor, JointError, factor_draws
from standwise.estimation.margins import AREAS_PER_TASK, margins_of
from standwise.estimation.true_values import skewed
from standwise.execution import Compute, run_all
from standwise.models.change import ChangeModel, SeenChange
from standwise.models.draws import Draws, normal_draws
from standwise.models.frame import Floats, Indices

_SIGNS = {"growth": (1, 0), "removed": (0, 1), "change": (1, -1)}
"""Each quantity as a sum of the growth and the removal."""


class _Error(NamedTuple):
    """The error of one quantity in all areas."""

    of_stocks: list[JointError]
    """The errors of the two stocks, whose averaging has their weights. Their factors are unused."""
    factors: list[Factor]

    def draws(self, areas: Indices) -> Draws:
        """Return amounts by areas by draws."""
        of_model = sum(error.model_draws(areas) for error in self.of_stocks)
        return factor_draws(self.factors, areas) + of_model


@dataclass(frozen=True)
class ChangeErrors:
    """All that the errors of change are made from. Its tables have a row for each area."""

    model: ChangeModel
    seen: SeenChange
    losses: Losses
    earlier: Estimates
    uncut: Estimates
    seed: int

    def margins(
        self, means: Mapping[str, pd.DataFrame], compute: Compute | None
    ) -> dict[str, Floats]:
        """Return for each quantity its se, lower and upper limit, by amounts and by areas."""
        compared = np.flatnonzero(self.earlier.areas["cells"] > 0)
        tasks = np.array_split(compared, len(compared) // AREAS_PER_TASK + 1)
        margins = {}
        for name, mean in means.items():
            job = _MarginJob(self._error(name), mean.to_numpy().T, is_signed=name != "removed")
            margins[name] = np.full((3, *mean.shape[::-1]), np.nan)
            parts = run_all(job, [(areas,) for areas in tasks], compute)
            margins[name][..., compared] = np.concatenate(list(parts), axis=-1)
        return margins

    def _error(self, quantity: str) -> _Error:
        """Return the error of the growth, the removal or the change, named as in ``_SIGNS``."""
        seen, (of_growth, of_removal) = self.seen, _SIGNS[quantity]
        growth, removal = self.model.growth_and_removal(seen)
        # Growth is a rate times the sum of both stocks, and removal is a share of the earlier one.
        both = seen.uncleared + seen.uncut
        rate = of_growth * growth / np.where(both > 0, both, np.inf)
        removed_share = of_removal * removal / np.where(seen.earlier > 0, seen.earlier, np.inf)
        weights = [rate * (1 - seen.clearcut_share) + removed_share, rate]
        stocks = [self.earlier.error, self.uncut.error]
        averaging = self.earlier.error.averaging

        # The factors of both stocks are the same variables, so their loadings can be summed.
        factors, variances = [], np.zeros(seen.earlier.shape)
        for before, after in zip(*(stock.factors for stock in stocks), strict=True):
            loadings = np.nan_to_num(weights[0] * before.loadings + weights[1] * after.loadings)
            if before.source == "local":
                variances += loadings**2
            else:
                factors.append(before._replace(loadings=averaging.of_common(loadings)))

        terms = seen.terms * [of_growth, of_growth, of_growth, of_removal]
        variances += ((terms * self.model.stand_sds) ** 2).sum(axis=-1)
        shared = np.einsum("uat,atc->cua", terms, _square_roots(self.model.covariances))
        opened = (self.losses.opened / self.losses.stock.where(self.losses.stock > 0)).fillna(0)
        opened = opened.reindex(self.earlier.areas.index, fill_value=0).to_numpy() * seen.earlier
        for component, loadings in enumerate([*shared, of_growth * opened]):
            draws = normal_draws(self.seed, f"change {component}", 1)
            factors.append(Factor("change", averaging.of_common(loadings), draws))

        cells = self.earlier.areas[["cells"]].to_numpy().clip(1)
        variances += of_growth**2 * self.losses.scan_variance * np.abs(seen.earlier) / cells
        of_cuts = self.losses.removed_variance.groupby("parcel").sum()
        of_cuts = of_cuts.reindex(self.earlier.areas.index, fill_value=0).to_numpy()
        variances += of_removal**2 * of_cuts / cells**2
        # Cleared trees show no growth, so their stock is unsure by what half the interval grows.
        half_growth = np.abs(growth).sum(axis=0) / both.sum(axis=0).clip(1e-9)
        variances += (of_removal * half_growth * seen.earlier * seen.clearcut_share) ** 2
        local = normal_draws(self.seed, "change local", 1)
        factors.append(Factor("local", averaging.of_independent(variances), local))
        of_stocks = [
            replace(stock, averaging=averaging.scaled(weight), factors=[])
            for stock, weight in zip(stocks, weights, strict=True)
            if weight.any()
        ]
        return _Error(of_stocks, factors)


@dataclass(frozen=True)
class _MarginJob:
    """Reads the margins of one quantity for some areas. It is sent to each worker once."""

    error: _Error
    mean: Floats
    """Amounts by areas."""
    is_signed: bool

    def __call__(self, areas: Indices) -> Floats:
        mean, errors = self.mean[:, areas], self.error.draws(areas)
        estimate = mean[..., None].astype(np.float32)
        return margins_of(mean, estimate + errors if self.is_signed else skewed(estimate, errors))


def _square_roots(covariances: Floats) -> Floats:
    """Return the symmetric root of each matrix, which unlike Cholesky's allows a zero variance."""
    values, vectors = np.linalg.eigh(covariances)
    return (vectors * np.sqrt(values.clip(0))[:, None]) @ vectors.swapaxes(1, 2)
