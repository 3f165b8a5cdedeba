"""Kriging of many units. The attributes share their likenesses, and some share their variances."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from standwise.models.auto.attribute import MixedModel
from standwise.models.auto.solver import Solution, Solver
from standwise.models.auto.terms import Places
from standwise.models.frame import Floats

UNITS_AT_ONCE = 192
"""Their likenesses stay in the processor's cache."""
RETURNED_AT_ONCE = 4096


@dataclass(frozen=True)
class Kriged:
    """Solved models, ready to predict."""

    solver: Solver
    models: Sequence[MixedModel]
    solutions: Sequence[Solution]
    guides: Sequence[int]
    """For each attribute, the model whose error variance is worked out. That is its own, or one
    after the attributes' that stands for several."""

    def predict(self, units: Places) -> Floats:
        """Means and standard errors, by attribute and unit."""
        solver, both = self.solver, np.empty((2, len(self.guides), len(units)))
        district = solver.districts.holding(units, solver.plots)
        for number in np.unique(district) if self.guides else ():
            rows = np.flatnonzero(district == number)
            both[:, :, rows] = self._on_power_scale(units.take(rows), number)
        for model, (mean, variance) in zip(self.models, both.swapaxes(0, 1), strict=False):
            for start in range(0, len(units), RETURNED_AT_ONCE):
                some = slice(start, start + RETURNED_AT_ONCE)
                mean[some], variance[some] = model.back(mean[some], variance[some])
        return both

    def _on_power_scale(self, units: Places, number: int) -> Floats:
        solver, district, count = self.solver, self.solver.district(number), len(self.guides)
        worked, guide = np.unique(self.guides, return_inverse=True)
        krigings = [solver.kriging(self.models[it], self.solutions[it], district) for it in worked]
        weights, solutions = solver.weights(self.models), self.solutions[:count]
        solved = np.transpose([it.solved[district.rows] for it in solutions])
        by_layer = weights[:count].T[:, None] * solved
        coefficients = np.transpose([it.coefficients for it in solutions])
        noise, weights = weights[:count, solver.terms.layers.index("noise")], weights[worked]
        mean, variance = np.empty((count, len(units))), np.empty((len(worked), len(units)))
        for start in range(0, len(units), UNITS_AT_ONCE):
            some = units.take(rows := slice(start, start + UNITS_AT_ONCE))
            features = solver.features(some)
            stack = solver.terms.between(some, district.plots)
            solver.within(stack, features, district.features)
            mean[:, rows] = ((stack @ by_layer).sum(axis=0) + features @ coefficients).T
            covariances, own = np.tensordot(weights, stack, 1), weights @ solver.own(some, features)
            for row, (kriging, known) in enumerate(krigings):
                found = kriging.predict(covariances[row][:, known], own[row], features)
                variance[row, rows] = found[1]
        variance -= weights[:, solver.terms.layers.index("noise"), None] * units.noise
        ratios = [
            own.unexplained / self.solutions[other].unexplained if other >= count else 1.0
            for own, other in zip(solutions, self.guides, strict=True)
        ]
        variance = variance[guide] * np.array(ratios)[:, None] + np.outer(noise, units.noise)
        return np.array([mean, np.maximum(variance, 0)])
