"""Seven ways to predict the units that a sample missed, and the total of all units."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.models.frame import Floats
from standwise.models.neighbours import NeighbourImputer
from standwise.models.scores import Z90
from standwise.models.spatial import SpatialRegressor
from standwise.simulate.spatial_populations import (
    SIDE,
    Population,
    draw_sample,
    simulate_population,
)

METHODS = ("mah1", "mah5", "msn1", "msn5", "best", "regression", "spatial")
TARGETS = ("point", "total")

_LARGEST_K = 30


class Estimate(NamedTuple):
    points: Floats
    points_se: Floats | float
    total: float
    total_se: float


@dataclass(frozen=True)
class Trial:
    """One setting of the study. Without a ``population``, each repetition simulates its own."""

    data: str
    sample: str
    plots: int
    seed: int
    population: Population | None = None

    def repeat(self, repetitions: range) -> Floats:
        """Repetitions by methods by targets by the mean error, squared error and coverage.

        Each repetition has its own random numbers, so the division among workers is immaterial.
        """
        results = []
        for repetition in repetitions:
            random = np.random.default_rng([self.seed, repetition])
            population = self.population or simulate_population(self.data, random)
            sampled = draw_sample(population.xy, self.plots, self.sample, random)
            estimates = estimate_all(population, sampled)
            results.append([_errors(estimates[name], population, sampled) for name in METHODS])
        return np.array(results)

    def summarise(self, results: Floats) -> pd.DataFrame:
        """RMSPE, SRB and PIC90 of each method. The total of binary data is given as a share."""
        bias, squares, held = results.mean(axis=0).T
        spread = np.sqrt(np.maximum(squares - bias**2, 0))
        table = pd.MultiIndex.from_product(
            [[self.data], [self.sample], TARGETS, METHODS],
            names=["data", "sample", "target", "method"],
        ).to_frame(index=False)
        table["rmspe"] = np.sqrt(squares).ravel()
        table["srb"] = (bias / np.where(spread > 0, spread, np.nan)).ravel()
        table["pic90"] = held.ravel()
        if self.data == "binary":
            table.loc[table["target"] == "total", "rmspe"] /= SIDE**2
        return table


def estimate_all(population: Population, sampled: NDArray[np.bool_]) -> dict[str, Estimate]:
    """Each method's answer from the sampled responses alone."""
    estimates: dict[str, Estimate] = {}
    tried = []
    for short, distance in (("mah", "mahalanobis"), ("msn", "msn")):
        by_k = _neighbour_estimates(population, sampled, distance)
        estimates |= {f"{short}{k}": by_k[k - 1] for k in (1, 5)}
        tried += by_k
    estimates["best"] = min(tried, key=lambda estimate: estimate.total_se)
    table = np.column_stack([population.xy, population.predictors])
    for name, covariance in (("regression", "none"), ("spatial", "exponential")):
        model = SpatialRegressor(covariance).fit(table[sampled], population.response[sampled])
        points, points_se = model.predict(table[~sampled], return_std=True)
        # The sampled units are known, so only the others need predicting.
        rest, total_se = model.predict_total(table[~sampled], finite=False)
        total = population.response[sampled].sum() + rest
        estimates[name] = Estimate(points, points_se, total, total_se)
    return estimates


def _neighbour_estimates(
    population: Population, sampled: NDArray[np.bool_], distance: str
) -> list[Estimate]:
    """The estimates with 1, 2, ... equally weighted donors, with cross-validated errors."""
    known, units = population.response[sampled], len(sampled)
    most = min(_LARGEST_K, len(known) - 1)
    # A rare response may be zero on every plot. MSN then learns nothing, and any donors will do.
    distance = distance if np.ptp(known) else "mahalanobis"
    model = NeighbourImputer(distance, most, weights="equal", n_jobs=1)
    model.fit(population.predictors[sampled], known, ids=np.flatnonzero(sampled))
    held_out, predicted = (
        known[found.donors].cumsum(axis=1) / np.arange(1, most + 1)
        for found in (model.own_neighbours(), model.neighbours(population.predictors[~sampled]))
    )
    errors = np.sqrt(np.mean((held_out - known[:, None]) ** 2, axis=0))
    expansion = np.sqrt(units * (units - len(known)) / len(known))
    return [
        Estimate(points, error, known.sum() + points.sum(), expansion * error)
        for points, error in zip(predicted.T, errors, strict=True)
    ]


def _errors(estimate: Estimate, population: Population, sampled: NDArray[np.bool_]) -> Floats:
    pairs = (
        (estimate.points - population.response[~sampled], estimate.points_se),
        (estimate.total - population.response.sum(), estimate.total_se),
    )
    return np.array(
        [
            [np.mean(errors), np.mean(errors**2), np.mean(np.abs(errors) <= Z90 * se)]
            for errors, se in pairs
        ]
    )
