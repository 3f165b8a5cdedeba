"""The model's equations, solved district by district for all attributes at once.

What all districts share is a regression on features: the mean, and in a large survey the terms of
the predictors as seen from a few hundred plots, the knots. The rest of each likeness acts only
within a district. This is Snelson and Ghahramani's (2007) partially independent conditional. With
one district it is exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas

from standwise.models.auto.attribute import MixedModel
from standwise.models.auto.districts import Districts
from standwise.models.auto.terms import MEAN_VARIANCE, Places, Terms
from standwise.models.frame import Floats, Indices
from standwise.models.kriging import Kriging, whitener

KNOTS = 256
SHARED_TERMS = ("linear", "terrain", "matern", "covariates", "interaction")


class Solution(NamedTuple):
    """One attribute, on its power scale."""

    coefficients: Floats
    root: Floats
    """Of the coefficients' covariance."""
    solved: Floats
    """S⁻¹ times the residuals, for every plot. It is zero where the attribute is unknown."""
    unexplained: float
    """The mean error variance of a held-out plot, less its noise."""


class District(NamedTuple):
    rows: Indices
    plots: Places
    features: Floats
    likenesses: Floats


@dataclass(frozen=True)
class Solver:
    terms: Terms
    plots: Places
    districts: Districts
    knots: Places
    axes: dict[int, Floats]
    """By layer: what turns likenesses to the knots into features (Nyström's method)."""

    @classmethod
    def of(cls, terms: Terms, plots: Places, is_exact: bool = False) -> Self:
        districts = Districts.of(plots, len(plots) if is_exact else None)
        if len(districts) == 1:
            return cls(terms, plots, districts, plots.take(slice(0)), {})
        knots = plots.take(_spread_out(plots))
        axes, among = {}, terms.between(knots, knots)
        for name in (name for name in terms.names(plots) if name in SHARED_TERMS):
            lengths, directions = np.linalg.eigh(among[layer := terms.layers.index(name)])
            kept = lengths > 1e-8 * lengths[-1]
            axes[layer] = directions[:, kept] / np.sqrt(lengths[kept])
        return cls(terms, plots, districts, knots, axes)

    def features(self, units: Places) -> Floats:
        stack = self.terms.between(units, self.knots) if self.axes else np.zeros(0)
        parts = (stack[layer] @ axes for layer, axes in self.axes.items())
        return np.hstack([np.ones((len(units), 1)), *parts])

    def within(self, likenesses: Floats, features: Floats, others: Floats) -> Floats:
        """Take out of a stack, in place, what the features of its rows and columns account for."""
        for layer, span in self._spans.items():
            likenesses[layer] -= features[:, span] @ others[:, span].T
        return likenesses

    def own(self, units: Places, features: Floats) -> Floats:
        """The same for each unit's likeness to itself."""
        own = self.terms.own(units)
        for layer, span in self._spans.items():
            own[layer] -= np.vecdot(features[:, span], features[:, span])
        return own

    def district(self, number: int) -> District:
        plots = self.plots.take(rows := self.districts.rows[number])
        features = self.features(plots)
        return District(
            rows, plots, features, self.within(self.terms.among(plots), features, features)
        )

    def weights(self, models: Sequence[MixedModel]) -> Floats:
        """Models by layers: the variances."""
        table = [[it.variances.get(term, 0.0) for term in self.terms.layers] for it in models]
        return np.reshape(table, (len(models), len(self.terms.layers)))

    def kriging(
        self, model: MixedModel, regression: Sequence, district: District
    ) -> tuple[Kriging, Indices | slice]:
        """That of a district, and which of its plots have the attribute."""
        covariance, values, features, known = self._equations(model, district)
        return Kriging(covariance, values, features, (regression[0], regression[1])), known

    def solve(
        self, models: Sequence[MixedModel], groups: NDArray | None = None
    ) -> tuple[list[Solution], Floats]:
        """Also, by model and for every plot: its prediction and variance when held out alone, and
        when held out with those of its group in its district."""
        regressions = self._regressions(models)
        solved, held = (
            np.zeros((len(models), len(self.plots))),
            np.zeros((len(models), 4, len(self.plots))),
        )
        for district in map(self.district, range(len(self.districts))):
            for number, (model, regression) in enumerate(zip(models, regressions, strict=True)):
                kriging, known = self.kriging(model, regression, district)
                rows = district.rows[known]
                solved[number, rows], alone = kriging.solved, kriging.held_out()
                is_grouped = groups is not None and np.ptp(groups[model.rows]) > 0
                together = (
                    kriging.held_out(groups[rows]) if is_grouped and groups is not None else alone
                )
                held[number][:, rows] = *alone, *together
        solutions = []
        for model, regression, own, errors in zip(models, regressions, solved, held, strict=True):
            rest = errors[1] - model.variances["noise"] * self.plots.noise
            solutions.append(Solution(*regression, own, float(rest[model.rows].mean())))
        return solutions, held

    def _regressions(self, models: Sequence[MixedModel]) -> list[tuple[Floats, Floats]]:
        """The coefficients of the features, and the root of their covariance."""
        sizes = [1, *(axes.shape[1] for axes in self.axes.values())]
        priors = np.insert(self.weights(models)[:, list(self.axes)], 0, MEAN_VARIANCE, axis=1)
        sums = np.zeros((len(models), sum(sizes) + 1, sum(sizes) + 1))
        for district in map(self.district, range(len(self.districts))):
            for model, products in zip(models, sums, strict=True):
                covariance, values, features, _ = self._equations(model, district)
                columns = np.column_stack([features, values])
                whitened = blas.dtrmm(1.0, whitener(covariance), columns, lower=True)
                products += whitened.T @ whitened
        found = []
        for prior, products in zip(np.maximum(priors, 1e-12), sums, strict=True):
            root = whitener(products[:-1, :-1] + np.diag(np.repeat(1 / prior, sizes))).T
            found.append((root @ (products[-1, :-1] @ root), root))
        return found

    def _equations(
        self, model: MixedModel, district: District
    ) -> tuple[Floats, Floats, Floats, Indices | slice]:
        covariance = np.tensordot(self.weights([model])[0], district.likenesses, 1)
        known: Indices | slice = slice(None)
        places = district.rows
        if len(model.rows) < len(self.plots):
            known = np.flatnonzero(np.isin(district.rows, model.rows))
            covariance, places = (
                covariance[known][:, known],
                np.searchsorted(model.rows, places[known]),
            )
        return (
            covariance,
            model.scale.forward(model.values[places]),
            district.features[known],
            known,
        )

    @property
    def _spans(self) -> dict[int, slice]:
        ends = np.cumsum([1, *(axes.shape[1] for axes in self.axes.values())])
        return dict(zip(self.axes, map(slice, ends[:-1], ends[1:]), strict=True))


def _spread_out(plots: Places) -> Indices:
    """Half the knots are where the plots are many, and half are each the farthest from the rest."""
    chosen = list(np.linspace(0, len(plots) - 1, KNOTS // 2).astype(np.intp))
    z, nearest = plots.canopy, np.full(len(plots), np.inf)
    lengths = np.vecdot(z, z)
    for number in range(KNOTS):
        if number == len(chosen):
            chosen.append(nearest.argmax())
        nearest = np.minimum(nearest, lengths + lengths[chosen[number]] - 2 * z @ z[chosen[number]])
    return np.unique(chosen)
