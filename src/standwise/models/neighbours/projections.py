"""Distances that are Euclidean after a linear projection of the standardised predictors Z.

``euclidean``, ``mahalanobis``, ``msn``, ``msn2`` and ``gnn`` each return the matrix of predictors
by axes that projects Z. They all take Z, the responses (both with a row for each plot), and a
number of axes or None, whether or not they use them.

The definitions are those of yaImpute (Crookston and Finley 2008), except where a comment says
otherwise.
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
"""The level of the test that decides how many canonical axes are kept."""

ProjectionRule = Callable[[Floats, Floats, int | None], Floats]
"""A function that takes Z, the responses and a fixed number of axes or None, and returns a
predictors-by-axes matrix."""
DistanceFiller = Callable[[Floats, Floats], None]
"""Given targets' predictors, fills a matrix with their squared distances to every donor."""
MIN_SINGULAR_VALUE = 1e-7
"""A smaller singular value is only rounding error, and gives no axis."""


@dataclass(frozen=True)
class ProjectedDistance:
    """The Euclidean distance between the coordinates ``(predictors - centre) @ axes``.

    The row of ``axes`` is zero for a predictor that was left out.
    """

    centre: Floats
    axes: Floats

    @classmethod
    def fit(
        cls, predictors: Floats, responses: Floats, projection: ProjectionRule, axes: int | None
    ) -> Self:
        """Standardise the plots' predictors, leave out collinear ones, and learn the projection."""
        kept = independent_columns(predictors)
        centre, sd = predictors.mean(axis=0), predictors[:, kept].std(axis=0, ddof=1)
        projected = projection((predictors - centre)[:, kept] / sd, responses, axes)
        matrix = np.zeros((len(centre), projected.shape[1]))
        matrix[kept] = projected / sd[:, None]
        return cls(centre, matrix)

    def to_donors(self, donors: Floats) -> DistanceFiller:
        """Return a function that fills in the squared distances from targets to these donors."""
        by_axis = np.ascontiguousarray(self.coordinates(donors).T)
        return partial(self._squared_distances, by_axis)

    def _squared_distances(self, donors_by_axis: Floats, targets: Floats, out: Floats) -> None:
        squared_distances(self.coordinates(targets), donors_by_axis, out)

    def coordinates(self, predictors: Floats) -> Floats:
        """Return the position of each row of predictors on each axis."""
        return (predictors - self.centre) @ self.axes


def euclidean(z: Floats, responses: Floats, axes: int | None) -> Floats:
    """Return the projection that leaves Z as it is."""
    return np.eye(z.shape[1])


def mahalanobis(z: Floats, responses: Floats, axes: int | None) -> Floats:
    """Return the projection that whitens Z: its axes are uncorrelated and have variance 1."""
    _, singular, directions = np.linalg.svd(z, full_matrices=False)
    return directions.T * np.sqrt(len(z) - 1) / singular


def msn(z: Floats, responses: Floats, axes: int | None) -> Floats:
    """Return the most-similar-neighbour projection (Moeur and Stage 1995).

    Its axes are the canonical variates of Z, each multiplied by its canonical correlation.
    """
    variates, correlations = _canonical_variates(z, responses, axes)
    return variates * correlations


def msn2(z: Floats, responses: Floats, axes: int | None) -> Floats:
    """Return the projection of ``msn`` with each axis divided by √(1 - its correlation²)."""
    variates, correlations = _canonical_variates(z, responses, axes)
    return variates * correlations / np.sqrt(1 - correlations**2)


def _canonical_variates(z: Floats, responses: Floats, axes: int | None) -> tuple[Floats, Floats]:
    """Return the projection onto Z's canonical variates, and their canonical correlations.

    These variates are the combinations of predictors, of variance 1, that correlate best with
    combinations of the responses. Unless ``axes`` is given, the leading ones that are significant
    are kept, and at least one.
    """
    whitening = mahalanobis(z, responses, None)
    responses = responses[:, independent_columns(responses)]
    basis = np.linalg.qr(responses - responses.mean(axis=0)).Q
    cross_correlations = (z @ whitening).T @ basis / np.sqrt(len(z) - 1)
    rotation, correlations, _ = np.linalg.svd(cross_correlations, full_matrices=False)
    # A response that is also a predictor correlates perfectly, and would get infinite weight.
    correlations = np.minimum(correlations, 1 - 1e-9)
    if axes is None:
        passes = rao_p_values(correlations, basis.shape[1], z.shape[1], len(z)) < SIGNIFICANCE
        passes_before_first_failure = int(np.cumprod(passes).sum())
        axes = max(1, passes_before_first_failure)
    return whitening @ rotation[:, :axes], correlations[:axes]


def rao_p_values(
    correlations: Floats, response_count: int, predictor_count: int, plot_count: int
) -> Floats:
    """Return for each canonical axis the p value of it and all later axes having no correlation.

    The test is Rao's F approximation to Wilks's lambda. The letters are those of the formulas in
    docs/neighbours.md.
    """
    earlier = np.arange(len(correlations))
    a, b = response_count - earlier, predictor_count - earlier
    # For each axis, the product over that axis and all later ones.
    wilks_lambda = np.cumprod((1 - correlations**2)[::-1])[::-1]
    # yaImpute takes t = 0 where this takes 1, which makes it drop a last axis however strong.
    t = np.ones(len(a))
    large = a**2 + b**2 > 5
    t[large] = np.sqrt(((a * b) ** 2 - 4)[large] / (a**2 + b**2 - 5)[large])
    free = plot_count - len(correlations) - 1 - (abs(response_count - predictor_count) + 1) / 2
    df1, df2 = a * b, t * free - (a * b - 2) / 2
    statistic = (np.maximum(wilks_lambda, 1e-300) ** (-1 / t) - 1) * df2 / df1
    return np.where(df2 > 0, fdtrc(df1, df2, statistic), 1.0)


def gnn(z: Floats, responses: Floats, axes: int | None) -> Floats:
    """Return the gradient-nearest-neighbour projection (Ohmann and Gregory 2002).

    Its axes are the linear-combination scores of canonical correspondence analysis, each multiplied
    by the root of its share of the eigenvalues. Plots with no amount of any response say nothing
    about composition. They shape no axis, but remain donors.
    """
    amounts = responses if is_composition(responses) else _with_complements(responses)
    occupied = amounts.sum(axis=1) > 0
    occurs = amounts.any(axis=0)
    shares = amounts[occupied][:, occurs] / amounts.sum()
    plot_weights, response_weights = shares.sum(axis=1), shares.sum(axis=0)
    expected = np.outer(plot_weights, response_weights)
    # Regress the table's chi-square residuals on the predictors, with plots weighted by totals.
    weighted = np.sqrt(plot_weights)[:, None] * (z[occupied] - plot_weights @ z[occupied])
    basis, singular, directions = np.linalg.svd(weighted, full_matrices=False)
    spanned = singular > MIN_SINGULAR_VALUE * max(singular[0], 1)
    fitted = basis[:, spanned].T @ ((shares - expected) / np.sqrt(expected))
    # The principal axes of the fitted values are the constrained axes.
    rotation, root_eigenvalues, _ = np.linalg.svd(fitted, full_matrices=False)
    kept = np.flatnonzero(root_eigenvalues > MIN_SINGULAR_VALUE)[:axes]
    scores = (directions[spanned].T / singular[spanned]) @ rotation[:, kept]
    return scores * root_eigenvalues[kept] / np.linalg.norm(root_eigenvalues[kept])


def is_composition(responses: Floats) -> bool:
    """Return whether the responses are non-negative amounts whose proportions vary by plot."""
    occupied = responses[responses.any(axis=1)]
    if (responses < 0).any() or not len(occupied):
        return False
    proportions = occupied / occupied.sum(axis=1, keepdims=True)
    return bool(varying_columns(proportions).any())


def _with_complements(responses: Floats) -> Floats:
    """Return each response scaled from 0 to 1, and 1 minus that, which form a composition.

    Heights of 10, 15 and 30 m become the rows (0, 1), (0.25, 0.75) and (1, 0).
    """
    varying = responses[:, varying_columns(responses)]
    scaled = (varying - varying.min(axis=0)) / np.ptp(varying, axis=0)
    return np.hstack([scaled, 1 - scaled])
