"""Predict many units from the solved Gaussian processes of all attributes at once.

A *stack* is an array of components by units by units: one matrix for each component of the
kernel (see ``kernel``). ``solver`` explains blocks, features and the local part of a stack. A
process's *terms* are the process itself, or else its species effect and the remainder (see
``species``).
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from standwise.models.frame import Floats, Indices
from standwise.models.gaussian_process.attribute import AttributeProcess, CrossValidated
from standwise.models.gaussian_process.kernel import KernelInputs
from standwise.models.gaussian_process.solver import Block, ErrorVariance, Solution, Solver
from standwise.models.power_law import Canopy

UNITS_PER_STACK = 192
"""A stack of so many units stays in the processor's cache."""
UNITS_PER_BACK_TRANSFORM = 4096
MIN_SINGLE_PRECISION_UNITS = 10_000
"""So many units are predicted in single precision, which takes half the time."""
MIN_SINGLE_PRECISION_NOISE_SHARE = 3e-4
"""That needs noise of this share of the variance, or the standard errors could be off by 0.1%."""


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
    terms: Sequence[Sequence[tuple[AttributeProcess, Solution]]]
    """For each process, the solved terms whose means add up to its mean."""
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
            sharing = []
        stand_ins = [_stand_in([processes[number] for number in sharing])] if sharing else []
        divided = {
            number: process.terms() for number, process in enumerate(processes) if process.species
        }
        # All are solved in one pass over the blocks. The results come back in the same order: the
        # processes, then the stand-in if there is one, then the terms of each divided process.
        further = [*stand_ins, *chain.from_iterable(divided.values())]
        solutions, held_out = solver.solve([*processes, *further], groups)
        further_solutions = iter(solutions[len(processes) :])
        further_held_out = iter(held_out[len(processes) + len(stand_ins) :])
        solutions, held_out = solutions[: len(processes)], held_out[: len(processes)]

        stand_in = (stand_ins[0], next(further_solutions)) if stand_ins else None
        terms = [[pair] for pair in zip(processes, solutions, strict=True)]
        for number, its_terms in divided.items():
            terms[number] = [(term, next(further_solutions)) for term in its_terms]
            of_terms = [next(further_held_out) for _ in its_terms]
            held_out[number] = held_out[number]._replace(
                mean=np.sum([term.mean for term in of_terms], axis=0),
                mean_without_group=np.sum([term.mean_without_group for term in of_terms], axis=0),
            )
        for process, predicted in zip(processes, held_out, strict=True):
            if process.trend:
                predicted.mean[process.rows] += process.trend.values
                predicted.mean_without_group[process.rows] += process.trend.values
        return cls(solver, processes, solutions, terms, stand_in, sharing), held_out

    def predict(self, units: KernelInputs, canopy: Canopy | None) -> tuple[Floats, Floats]:
        """Return the means and the standard errors, each as attributes by units.

        The units' ``canopy`` is needed if any process has a trend.
        """
        means, errors = np.empty((2, len(self.processes), len(units)))
        if not self.processes:
            return means, errors
        blocks = self.solver.blocks.locate(units, self.solver.plots)
        dtype = np.float32 if self._suits_single_precision(len(units)) else np.float64
        for block in np.unique(blocks):
            rows = np.flatnonzero(blocks == block)
            means[:, rows], errors[:, rows] = self._predict_transformed(
                units.take(rows), block, dtype
            )
        for process, mean, error in zip(self.processes, means, errors, strict=True):
            if process.trend:
                assert canopy is not None
                mean += process.trend.predict(canopy, process.transform)
            for start in range(0, len(units), UNITS_PER_BACK_TRANSFORM):
                span = slice(start, start + UNITS_PER_BACK_TRANSFORM)
                mean[span], error[span] = process.back(mean[span], variance=error[span])
        return means, errors

    def _suits_single_precision(self, unit_count: int) -> bool:
        """Return whether there are many units, and the equations are well enough conditioned."""
        terms = [*self.processes, *(term for terms in self.terms for term, _ in terms)]
        shares = (term.variances["noise"] / sum(term.variances.values()) for term in terms)
        are_many = unit_count >= MIN_SINGLE_PRECISION_UNITS
        return are_many and min(shares) > MIN_SINGLE_PRECISION_NOISE_SHARE

    def _predict_transformed(
        self, units: KernelInputs, number: int, dtype: DTypeLike
    ) -> tuple[Floats, Floats]:
        """Return the means and variances of units in one block, on the transformed scales."""
        solver, block = self.solver, self.solver.block(number)
        kernel_variances = solver.variance_table(self.processes)
        noise = solver.kernel.components.index("noise")
        coefficients, weights_by_component = self._mean_weights(block)

        sources, source_of, scales = self._variance_sources()
        source_variances = solver.variance_table([process for process, _ in sources])
        errors = [
            ErrorVariance(solver.system(process, block), solution.regression, len(units), dtype)
            for process, solution in sources
        ]
        weights_by_component = weights_by_component.astype(dtype)
        plot_features, component_weights = (
            block.features.astype(dtype),
            source_variances.astype(dtype),
        )

        means = np.empty((len(self.processes), len(units)))
        variances = np.empty((len(sources), len(units)))
        for start in range(0, len(units), UNITS_PER_STACK):
            span = slice(start, start + UNITS_PER_STACK)
            batch = units.take(span)
            exact_features = solver.features(batch)
            features = exact_features.astype(dtype, copy=False)
            stack = solver.kernel.between(batch, block.plots, dtype)
            solver.make_local(stack, features, plot_features)
            local_means = (stack @ weights_by_component).sum(axis=0)
            means[:, span] = (local_means + exact_features @ coefficients).T
            with_plots = np.tensordot(component_weights, stack, 1)
            priors = source_variances @ solver.local_diagonal(batch, exact_features)
            for row, error in enumerate(errors):
                variances[row, span] = error.of(with_plots[row], priors[row], features)
        # Only the variance beyond the noise is shared. Each attribute keeps its own noise.
        variances -= source_variances[:, noise, None] * units.noise
        variances = variances[source_of] * scales[:, None]
        variances += np.outer(kernel_variances[:, noise], units.noise)
        return means, np.maximum(variances, 0)

    def _mean_weights(self, block: Block) -> tuple[Floats, Floats]:
        """Return the weights that give the means in one block, summed over each process's terms.

        The first array is features by processes, and the second is components by plots by
        processes.
        """
        component_count, process_count = len(self.solver.kernel.components), len(self.processes)
        of_features = np.zeros((block.features.shape[1], process_count))
        of_plots = np.zeros((component_count, len(block.rows), process_count))
        for column, terms in enumerate(self.terms):
            for term, solution in terms:
                (variances,) = self.solver.variance_table([term])
                of_features[:, column] += solution.regression.coefficients
                of_plots[:, :, column] += np.outer(variances, solution.plot_weights[block.rows])
        return of_features, of_plots

    def _variance_sources(self) -> tuple[list[tuple[AttributeProcess, Solution]], Indices, Floats]:
        """Return the processes whose variances are computed, and how each attribute gets its own.

        The three results are those source processes, the position of each attribute's source among
        them, and each attribute's factor on its source's variance. If attributes 1 and 2 of three
        share the stand-in, the sources are attribute 0 and the stand-in, at positions [0, 1, 1].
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


def _stand_in(processes: Sequence[AttributeProcess]) -> AttributeProcess:
    """Return a process with the mean of these processes' variances. Its values do not matter."""
    mean_variances = {
        name: float(np.mean([process.variances[name] for process in processes]))
        for name in processes[0].variances
    }
    return replace(processes[0], variances=mean_variances, species=None, trend=None)
