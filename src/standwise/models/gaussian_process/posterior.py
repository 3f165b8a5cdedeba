"""Predict many units from the solved Gaussian processes of all attributes at once."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from standwise.models.frame import Floats, Indices
from standwise.models.gaussian_process.attribute import AttributeProcess, CrossValidated
from standwise.models.gaussian_process.kernel import KernelInputs
from standwise.models.gaussian_process.solver import Solution, Solver

UNITS_PER_STACK = 192
"""A stack of so many units stays in the processor's cache."""
UNITS_PER_BACK_TRANSFORM = 4096


@dataclass(frozen=True)
class Posterior:
    """Solved processes, ready to predict.

    A unit's error variance costs far more than its mean. So attributes of one kind, such as the
    basal areas of the species, may share the variance of one *stand-in* process, which has the mean
    of their kernel variances. Each of them scales that to the size of its own held-out errors.
    """

    solver: Solver
    processes: Sequence[AttributeProcess]
    solutions: Sequence[Solution]
    stand_in: tuple[AttributeProcess, Solution] | None = None
    sharing: Collection[int] = ()
    """The numbers of the processes that take their variance from the stand-in."""

    @classmethod
    def solve(
        cls,
        solver: Solver,
        processes: Sequence[AttributeProcess],
        alike: Sequence[int] = (),
        groups: Indices | None = None,
    ) -> tuple[Self, list[CrossValidated]]:
        """Return the posterior, and each process's predictions of held-out plots.

        ``alike`` numbers the processes that may share a stand-in.
        """
        sharing = [number for number in alike if len(processes[number].rows) == len(solver.plots)]
        if len(sharing) < 2:
            solutions, held_out = solver.solve(processes, groups)
            return cls(solver, processes, solutions), held_out
        first = processes[sharing[0]]
        mean_variances = {
            name: float(np.mean([processes[number].variances[name] for number in sharing]))
            for name in first.variances
        }
        stand_in = replace(first, variances=mean_variances)
        solutions, held_out = solver.solve([*processes, stand_in], groups)
        posterior = cls(solver, processes, solutions[:-1], (stand_in, solutions[-1]), sharing)
        return posterior, held_out[:-1]

    def predict(self, units: KernelInputs) -> tuple[Floats, Floats]:
        """Return the means and the standard errors, each as attributes by units."""
        means, errors = np.empty((2, len(self.processes), len(units)))
        if not self.processes:
            return means, errors
        blocks = self.solver.blocks.locate(units, self.solver.plots)
        for block in np.unique(blocks):
            rows = np.flatnonzero(blocks == block)
            means[:, rows], errors[:, rows] = self._predict_transformed(units.take(rows), block)
        for process, mean, error in zip(self.processes, means, errors, strict=True):
            for start in range(0, len(units), UNITS_PER_BACK_TRANSFORM):
                span = slice(start, start + UNITS_PER_BACK_TRANSFORM)
                mean[span], error[span] = process.back(mean[span], variance=error[span])
        return means, errors

    def _predict_transformed(self, units: KernelInputs, number: int) -> tuple[Floats, Floats]:
        """Return the means and variances of units in one block, on the transformed scales."""
        solver, block = self.solver, self.solver.block(number)
        kernel_variances = solver.variance_table(self.processes)
        noise = solver.kernel.components.index("noise")
        coefficients = np.transpose(
            [solution.regression.coefficients for solution in self.solutions]
        )
        plot_weights = np.transpose(
            [solution.plot_weights[block.rows] for solution in self.solutions]
        )
        weights_by_component = kernel_variances.T[:, None] * plot_weights

        sources, source_of, scales = self._variance_sources()
        source_variances = solver.variance_table([process for process, _ in sources])
        systems = [
            solver.kriging(process, solution.regression, block) for process, solution in sources
        ]

        means = np.empty((len(self.processes), len(units)))
        variances = np.empty((len(sources), len(units)))
        for start in range(0, len(units), UNITS_PER_STACK):
            span = slice(start, start + UNITS_PER_STACK)
            batch = units.take(span)
            features = solver.features(batch)
            stack = solver.kernel.between(batch, block.plots)
            solver.make_local(stack, features, block.features)
            local_means = (stack @ weights_by_component).sum(axis=0)
            means[:, span] = (local_means + features @ coefficients).T
            with_plots = np.tensordot(source_variances, stack, 1)
            priors = source_variances @ solver.local_diagonal(batch, features)
            for row, (kriging, known) in enumerate(systems):
                _, variances[row, span] = kriging.predict(
                    with_plots[row][:, known], priors[row], features
                )
        # Only the variance beyond the noise is shared. Each attribute keeps its own noise.
        variances -= source_variances[:, noise, None] * units.noise
        variances = variances[source_of] * scales[:, None]
        variances += np.outer(kernel_variances[:, noise], units.noise)
        return means, np.maximum(variances, 0)

    def _variance_sources(self) -> tuple[list[tuple[AttributeProcess, Solution]], Indices, Floats]:
        """Return the processes whose variances are computed, and how each attribute gets its own.

        That is the place of its source among them, and the factor on that source's variance.
        """
        separate = [number for number in range(len(self.processes)) if number not in self.sharing]
        sources = [(self.processes[number], self.solutions[number]) for number in separate]
        source_of, scales = np.full(len(self.processes), len(sources)), np.ones(len(self.processes))
        source_of[separate] = range(len(separate))
        if self.stand_in is not None:
            sources.append(self.stand_in)
            _, shared = self.stand_in
            for number in self.sharing:
                scales[number] = self.solutions[number].held_out_variance / shared.held_out_variance
        return sources, source_of, scales
