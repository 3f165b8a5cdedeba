"""Distances that are Euclidean after a linear projection of the standardised predictors Z.

Each function here returns the matrix that takes Z into its space. The definitions are those of
yaImpute (Crookston and Finley), except where a comment says otherwise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.special import fdtrc

from standwise.models.frame import Floats
from standwise.models.neighbours.compiled import squared_distances
from standwise.models.screening import independent_columns, varying_columns

SIGNIFICANCE = 0.05

ProjectionRule = Callable[[Floats, Floats, int | None], Floats]
"""From Z, the responses and a fixed number of axes or None, to a predictors-by-axes matrix."""
Ruler = Callable[[Floats, Floats], None]
"""Given targets' predictors, fills a matrix with their squared distances to every donor."""
_NOTHING = 1e-7


@dataclass(frozen=True)
class ProjectedDistance:
    """Coordinates are ``(predictors - centre) @ axes``. A dropped predictor's row is zero."""

    centre: Floats
    axes: Floats

    @classmethod
    def fit(
        cls, predictors: Floats, responses: Floats, projection: ProjectionRule, axes: int | None
    ) -> Self:
        kept = independent_columns(predictors)
        centre, spread = predictors.mean(axis=0), predictors[:, kept].std(axis=0, ddof=1)
        projected = projection((predictors - centre)[:, kept] / spread, responses, axes)
        matrix = np.zeros((len(centre), projected.shape[1]))
        matrix[kept] = projected / spread[:, None]
        return cls(centre, matrix)

    def ruler(self, donors: Floats) -> Ruler:
        by_axis = np.ascontiguousarray(self.coordinates(donors).T)
        return partial(self._squared_distances, by_axis)

    def _squared_distances(self, donors_by_axis: Floats, targets: Floats, out: Floats) -> None:
        squared_distances(self.coordinates(targets), donors_by_axis, out)

    def coordinates(self, predictors: Floats) -> Floats:
        return (predictors - self.centre) @ self.axes


def euclidean(z: Floats, responses: Floats, axes: int | None) -> Floats:
    """Z as it is."""
    return np.eye(z.shape[1])


def mahalanobis(z: Floats, responses: Floats, axes: int | None) -> Floats:
    """Z whitened by its covariance."""
    _, singular, directions = np.linalg.svd(z, full_matrices=False)
    return directions.T * np.sqrt(len(z) - 1) / singular


def msn(z: Floats, responses: Floats, axes: int | None) -> Floats:
    """Most similar neighbour: canonical variates of unit variance, each times its correlation."""
    variates, correlations = _canonical_variates(z, responses, axes)
    return variates * correlations


def msn2(z: Floats, responses: Floats, axes: int | None) -> Floats:
    """The same variates, each times rho / sqrt(1 - rho²)."""
    variates, correlations = _canonical_variates(z, responses, axes)
    return variates * correlations / np.sqrt(1 - correlations**2)


def _canonical_variates(z: Floats, responses: Floats, axes: int | None) -> tuple[Floats, Floats]:
    whitening = mahalanobis(z, responses, None)
    responses = responses[:, independent_columns(responses)]
    basis = np.linalg.qr(responses - responses.mean(axis=0)).Q
    cross = (z @ whitening).T @ basis / np.sqrt(len(z) - 1)
    rotation, correlations, _ = np.linalg.svd(cross, full_matrices=False)
    # A response that is also a predictor correlates perfectly, and would get infinite weight.
    correlations = np.minimum(correlations, 1 - 1e-9)
    if axes is None:
        passes = rao_p_values(correlations, basis.shape[1], z.shape[1], len(z)) < SIGNIFICANCE
        axes = max(1, int(np.cumprod(passes).sum()))
    return whitening @ rotation[:, :axes], correlations[:axes]


def rao_p_values(correlations: Floats, responses: int, predictors: int, donors: int) -> Floats:
    """For each canonical axis, Rao's F test that it and all later ones have no correlation."""
    earlier = np.arange(len(correlations))
    a, b = responses - earlier, predictors - earlier
    wilks = np.cumprod((1 - correlations**2)[::-1])[::-1]
    # yaImpute takes t = 0 where this takes 1, which makes it drop a last axis however strong.
    t = np.ones(len(a))
    large = a**2 + b**2 > 5
    t[large] = np.sqrt(((a * b) ** 2 - 4)[large] / (a**2 + b**2 - 5)[large])
    free = donors - len(correlations) - 1 - (abs(responses - predictors) + 1) / 2
    df1, df2 = a * b, t * free - (a * b - 2) / 2
    statistic = (np.maximum(wilks, 1e-300) ** (-1 / t) - 1) * df2 / df1
    return np.where(df2 > 0, fdtrc(df1, df2, statistic), 1.0)


def gnn(z: Floats, responses: Floats, axes: int | None) -> Floats:
    """Gradient nearest neighbour: linear-combination scores of canonical correspondence analysis.

    Each constrained axis is multiplied by the root of its share of the eigenvalues. Plots with no
    amount of any response say nothing about composition; they shape no axis, but remain donors.
    """
    amounts = responses if is_composition(responses) else _doubled(responses)
    occupied = amounts.sum(axis=1) > 0
    shares = amounts[occupied][:, amounts.any(axis=0)] / amounts.sum()
    rows, columns = shares.sum(axis=1), shares.sum(axis=0)
    expected = np.outer(rows, columns)
    weighted = np.sqrt(rows)[:, None] * (z[occupied] - rows @ z[occupied])
    basis, singular, directions = np.linalg.svd(weighted, full_matrices=False)
    spanned = singular > _NOTHING * max(singular[0], 1)
    fitted = basis[:, spanned].T @ ((shares - expected) / np.sqrt(expected))
    rotation, roots, _ = np.linalg.svd(fitted, full_matrices=False)
    kept = np.flatnonzero(roots > _NOTHING)[:axes]
    scores = (directions[spanned].T / singular[spanned]) @ rotation[:, kept]
    return scores * roots[kept] / np.linalg.norm(roots[kept])


def is_composition(responses: Floats) -> bool:
    """Whether the responses are amounts, none negative, whose proportions differ between plots."""
    occupied = responses[responses.any(axis=1)]
    if (responses < 0).any() or not len(occupied):
        return False
    return bool(varying_columns(occupied / occupied.sum(axis=1, keepdims=True)).any())


def _doubled(responses: Floats) -> Floats:
    """Each response as its distances from both ends of its range, which makes it a composition."""
    changing = responses[:, varying_columns(responses)]
    scaled = (changing - changing.min(axis=0)) / np.ptp(changing, axis=0)
    return np.hstack([scaled, 1 - scaled])
