"""A simulation that compares k-NN, regression and the spatial linear model.

It follows Ver Hoef and Temesgen (2013). From a sample of a known population, each of seven methods
predicts two targets: every unit that was not sampled (``point``), and the ``total`` of all units.
The scores are the root mean squared prediction error (RMSPE), the signed relative bias (SRB) and
the coverage of 90% prediction intervals (PIC90).

A *unit* is one cell of the population's grid, and a *plot* is a unit that was sampled. In k-NN (k
nearest neighbours), the *donors* are the plots whose responses are averaged to predict a unit.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.models.frame import Floats, Indices
from standwise.models.neighbours import NeighbourImputer
from standwise.models.scores import Z90
from standwise.models.spatial import SpatialRegressor
from standwise.simulate.spatial_populations import (
    GRID_SIDE,
    Population,
    draw_sample,
    simulate_population,
)

METHODS = ("mah1", "mah5", "msn1", "msn5", "best", "regression", "spatial")
"""k-NN by Mahalanobis distance and by most similar neighbour, each with 1 and 5 donors; the k-NN
that cross-validates best; least squares; and the spatial linear model."""
TARGETS = ("point", "total")

_MAX_K = 30


class Estimate(NamedTuple):
    """One method's predictions of the unsampled units and of the total, with standard errors."""

    points: Floats
    points_se: Floats | float
    total: float
    total_se: float


@dataclass(frozen=True)
class Trial:
    """One combination of a kind of data and a sampling design.

    Without a ``population``, each repetition simulates a new one.
    """

    data: str
    sample: str
    plots: int
    seed: int
    population: Population | None = None

    def repeat(self, repetitions: range) -> Floats:
        """Run these repetitions, and return an array of shape (repetitions, methods, targets, 3).

        The last axis holds the mean error, the mean squared error and the coverage. Each repetition
        has its own random numbers, so results do not depend on how they are shared among workers.
        """
        results = []
        for repetition in repetitions:
            random = np.random.default_rng([self.seed, repetition])
            population = self.population or simulate_population(self.data, random)
            sampled = draw_sample(population.xy, self.plots, self.sample, random)
            estimates = estimate_all(population, sampled)
            results.append(
                [_error_summary(estimates[name], population, sampled) for name in METHODS]
            )
        return np.array(results)

    def summarise(self, results: Floats) -> pd.DataFrame:
        """Return the RMSPE, SRB and PIC90 of each method and target, from the output of ``repeat``.

        For binary data, the RMSPE of the total is given as a proportion of the units.
        """
        bias, mean_square, coverage = results.mean(axis=0).T
        error_sd = np.sqrt(np.maximum(mean_square - bias**2, 0))
        table = pd.MultiIndex.from_product(
            [[self.data], [self.sample], TARGETS, METHODS],
            names=["data", "sample", "target", "method"],
        ).to_frame(index=False)
        table["rmspe"] = np.sqrt(mean_square).ravel()
        table["srb"] = (bias / np.where(error_sd > 0, error_sd, np.nan)).ravel()
        table["pic90"] = coverage.ravel()
        if self.data == "binary":
            table.loc[table["target"] == "total", "rmspe"] /= GRID_SIDE**2
        return table


def estimate_all(population: Population, sampled: NDArray[np.bool_]) -> dict[str, Estimate]:
    """Return each method's estimate, made from the sampled responses alone."""
    estimates: dict[str, Estimate] = {}
    knn_estimates = []
    for prefix, distance in (("mah", "mahalanobis"), ("msn", "msn")):
        by_k = _neighbour_estimates(population, sampled, distance)
        estimates |= {f"{prefix}{k}": by_k[k - 1] for k in (1, 5)}
        knn_estimates += by_k
    # The total's standard error is in proportion to the leave-one-out RMSE, so it ranks them alike.
    estimates["best"] = min(knn_estimates, key=lambda estimate: estimate.total_se)
    table = np.column_stack([population.xy, population.predictors])
    for name, covariance in (("regression", "none"), ("spatial", "exponential")):
        model = SpatialRegressor(covariance).fit(table[sampled], population.response[sampled])
        points, points_se = model.predict(table[~sampled], return_std=True)
        # The sampled units are known, so only the others need predicting.
        unsampled_total, total_se = model.predict_total(table[~sampled], finite=False)
        total = population.response[sampled].sum() + unsampled_total
        estimates[name] = Estimate(points, points_se, total, total_se)
    return estimates


def _neighbour_estimates(
    population: Population, sampled: NDArray[np.bool_], distance: str
) -> list[Estimate]:
    """Return the k-NN estimates for k = 1, 2, and so on, with equally weighted donors.

    A point's standard error is the leave-one-out RMSE. The total's follows from it by the formula
    for a simple random sample.
    """
    observed = population.response[sampled]
    units, plots = len(sampled), len(observed)
    max_k = min(_MAX_K, plots - 1)
    # A rare response may be zero on every plot. MSN then learns nothing, and any donors will do.
    distance = distance if np.ptp(observed) else "mahalanobis"
    model = NeighbourImputer(distance, max_k, weights="equal", n_jobs=1)
    model.fit(population.predictors[sampled], observed, ids=np.flatnonzero(sampled))

    def mean_for_each_k(donors: Indices) -> Floats:
        """Return the mean response of the first 1, 2, ... donors, with shape (units, max_k)."""
        return observed[donors].cumsum(axis=1) / np.arange(1, max_k + 1)

    held_out = mean_for_each_k(model.held_out_neighbours().donors)
    predicted = mean_for_each_k(model.neighbours(population.predictors[~sampled]).donors)
    rmse_by_k = np.sqrt(np.mean((held_out - observed[:, None]) ** 2, axis=0))
    expansion = np.sqrt(units * (units - plots) / plots)
    return [
        Estimate(
            points=points,
            points_se=rmse,
            total=observed.sum() + points.sum(),
            total_se=expansion * rmse,
        )
        for points, rmse in zip(predicted.T, rmse_by_k, strict=True)
    ]


def _error_summary(
    estimate: Estimate, population: Population, sampled: NDArray[np.bool_]
) -> Floats:
    """Return the mean error, mean squared error and coverage, as a row for each target."""
    errors_by_target = (
        (estimate.points - population.response[~sampled], estimate.points_se),
        (estimate.total - population.response.sum(), estimate.total_se),
    )
    return np.array(
        [
            [np.mean(errors), np.mean(errors**2), np.mean(np.abs(errors) <= Z90 * se)]
            for errors, se in errors_by_target
        ]
    )
