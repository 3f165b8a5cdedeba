"""Draws of the Gaussian process's error, as a field that can be summed over any cells.

A draw of the error is a draw from the prior, less the kriging of that same draw from its values on
the plots (Matheron's rule; Wilson et al. 2020). The prior's draws are functions (see ``features``),
and a stand's effect is seeded by its name. So the errors of different areas belong together and add
up, whichever task works them out.

Held-out residuals cannot give these errors. The spatial and stand components have taken out of them
the very correlation that makes a stand's error large. They do show how the errors of different
attributes go together, and every component's draws are correlated in the same way.

A cell's *slope* is dy/dt, where t is the transformed attribute. Its *load* is its slope times its
weight in an area, so that the area's error is the sum of the loads times the cells' errors in t.
``solver`` explains blocks of plots, and the regression that they share.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from standwise.models.draws import DRAW_COUNT, Draws, generator
from standwise.models.frame import Floats, Indices
from standwise.models.gaussian_process.features import RandomFeatures, is_unplaced
from standwise.models.gaussian_process.kernel import KernelInputs
from standwise.models.gaussian_process.posterior import Posterior
from standwise.models.gaussian_process.solver import Block
from standwise.models.kriging import Kriging

CELLS_PER_STACK = 256
"""An area's cells are compared with the plots so many at a time, which bounds the memory."""


class SummedErrors(NamedTuple):
    """The errors of weighted sums of cells. Both arrays start with attributes by areas."""

    draws: Draws
    """All but the noise, which is independent between any two pieces of land."""
    noise_variances: Floats
    """The weighted sum of the cells' noise variances."""


class _SolvedBlock(NamedTuple):
    """One block of plots, with each process's kriging system and its prior draws on the plots."""

    number: int
    block: Block
    systems: list[tuple[Kriging, Indices | slice]]
    """The second of each pair selects the block's plots that have the attribute."""
    prior_draws: Draws
    """Processes by plots by draws."""


@dataclass(frozen=True)
class ErrorField:
    """The joint error of the processes of all attributes."""

    posterior: Posterior
    correlation_root: Floats
    """The matrix that turns independent draws into correlated ones, with a row for each process."""
    seed: int
    _last_block: list[_SolvedBlock] = field(default_factory=list, repr=False)

    def of_sums(
        self, cells: pd.DataFrame, stands: Sequence[str], weights: sparse.csr_array, slopes: Floats
    ) -> SummedErrors:
        """Return the errors of some weighted sums of cells.

        Parameters
        ----------
        cells
            The cells' predictors.
        stands
            The name of the stand whose effect each cell has, or "" for none.
        weights
            Areas by cells.
        slopes
            Cells by processes.
        """
        solver = self.posterior.solver
        inputs = solver.kernel.inputs(cells)
        names = np.array(stands, object)
        if inputs.stand is not None:  # a stand with plots is named as it is on those
            has_plots = inputs.stand >= 0
            names[has_plots] = self._plot_stand_names[inputs.stand[has_plots]]
        stand_codes, stand_names = pd.factorize(names)
        shape = len(self.posterior.processes), weights.shape[0], DRAW_COUNT
        draws = np.zeros(shape, np.float32)
        block_of_cell = solver.blocks.locate(inputs, solver.plots)
        for number in np.unique(block_of_cell):
            inside = np.flatnonzero(block_of_cell == number)
            in_block = sparse.csr_array(weights[:, inside])
            areas = np.flatnonzero(np.diff(in_block.indptr))
            draws[:, areas] += self._without_stand_effects(
                self._solved_block(number), inputs.take(inside), in_block[areas], slopes[inside]
            )
        self._add_stand_effects(draws, stand_codes, stand_names, weights, slopes)
        draws -= draws.mean(axis=-1, keepdims=True)  # by chance, their mean is not quite zero
        noise = self._noise_variances(inputs, has_stand=names != "")
        return SummedErrors(draws, (weights @ (slopes**2 * noise.T)).T)

    def _without_stand_effects(
        self, solved: _SolvedBlock, cells: KernelInputs, weights: sparse.csr_array, slopes: Floats
    ) -> Draws:
        """Return the prior's draws of sums in one block, less their kriging from the plots."""
        solver, block = self.posterior.solver, solved.block
        variances = solver.variance_table(self.posterior.processes)
        shape = len(variances), weights.shape[0]
        # These are the sums' random features, their features in the shared regression, and their
        # local covariances with the plots.
        random_features = np.zeros((*shape, self._coefficients.shape[1]), np.float32)
        design = np.zeros((*shape, block.features.shape[1]))
        with_plots = np.zeros((*shape, len(block.rows)))
        for area, (first, last) in enumerate(zip(weights.indptr, weights.indptr[1:], strict=False)):
            for start in range(first, last, CELLS_PER_STACK):
                span = slice(start, min(start + CELLS_PER_STACK, last))
                rows = weights.indices[span]
                loads, members = slopes[rows].T * weights.data[span], cells.take(rows)
                features = solver.features(members)
                stack = solver.kernel.between(members, block.plots)
                solver.make_local(stack, features, block.features)
                # The axes are a for attributes, c for components, and p for plots.
                with_plots[:, area] += np.einsum("ac,cap->ap", variances, loads @ stack)
                design[:, area] += loads @ features
                random_features[:, area] += loads.astype(np.float32) @ self._features.at(members)

        draws = random_features @ self._coefficients
        for row, (kriging, known) in enumerate(solved.systems):
            of_plots, of_regression = kriging.weights(with_plots[row][:, known], design[row])
            draws[row] -= of_plots.astype(np.float32) @ solved.prior_draws[row, known]
            draws[row] -= of_regression.astype(np.float32) @ self._regression_draws[row]
        return draws

    def _add_stand_effects(
        self,
        draws: Draws,
        stand_codes: Indices,
        stand_names: Sequence[str],
        weights: sparse.csr_array,
        slopes: Floats,
    ) -> None:
        """Add to each area's draws the prior's effects of the stands under it."""
        if not self._variances_of("stand").any():
            return
        entries = weights.tocoo()
        loads = pd.DataFrame(entries.data[:, None] * slopes[entries.col], dtype=np.float32)
        summed = loads.groupby([stand_codes[entries.col], entries.row]).sum()
        last_code, effect = -1, None
        for (code, area), load in zip(summed.index, summed.to_numpy(), strict=True):
            if stand_names[code]:
                if code != last_code:
                    last_code, effect = code, self._stand_effect(stand_names[code])
                draws[:, area] += load[:, None] * effect

    def _stand_effect(self, name: str) -> Draws:
        """Return processes by draws: the prior's effect of one stand."""
        return self._stand_sds * self._correlated_draws(f"stand {name}", 1)[:, 0]

    def _noise_variances(self, units: KernelInputs, has_stand: np.ndarray) -> Floats:
        """Return processes by units: the variance that each unit shares with no other."""
        by_component = {
            "noise": units.noise,
            "stand": ~has_stand,
            **dict.fromkeys(self._features.kernel.ranges_m, is_unplaced(units)),
        }
        if units.gap_variance is not None:
            by_component |= dict.fromkeys(["covariates", "interaction"], units.gap_variance)
        table = np.column_stack([self._variances_of(name) for name in by_component])
        return table @ np.array(list(by_component.values()), float)

    def _solved_block(self, number: int) -> _SolvedBlock:
        """Solve one block of plots, and draw the prior there. The last block is remembered."""
        if self._last_block and self._last_block[0].number == number:
            return self._last_block[0]
        solver, processes = self.posterior.solver, self.posterior.processes
        block = solver.block(number)
        systems = [
            solver.kriging(process, solution.regression, block)
            for process, solution in zip(processes, self.posterior.solutions, strict=True)
        ]
        stand = np.full(len(block.rows), -1) if block.plots.stand is None else block.plots.stand
        noise_sds = np.sqrt(self._noise_variances(block.plots, has_stand=stand >= 0))
        draws = self._correlated_draws(f"noise of block {number}", len(block.rows))
        draws *= noise_sds[:, :, None]
        draws += self._features.at(block.plots) @ self._coefficients
        for code in np.unique(stand[stand >= 0]):
            draws[:, stand == code] += self._stand_effect(self._plot_stand_names[code])[:, None]
        self._last_block[:] = [solved := _SolvedBlock(number, block, systems, draws)]
        return solved

    @cached_property
    def _regression_draws(self) -> Draws:
        """Processes by features by draws: the shared regression of the prior's draws, whitened."""
        total = np.zeros(1)
        for number in range(len(self.posterior.solver.blocks)):
            solved = self._solved_block(number)
            total = total + [
                kriging.whitened_coefficients(draws[known])
                for (kriging, known), draws in zip(solved.systems, solved.prior_draws, strict=True)
            ]
        return total.astype(np.float32)

    @cached_property
    def _features(self) -> RandomFeatures:
        solver = self.posterior.solver
        return RandomFeatures.of(solver.kernel, solver.plots, self.seed)

    @cached_property
    def _coefficients(self) -> Draws:
        """Processes by random features by draws."""
        groups = []
        for name, shares in self._features.shares.items():
            table = np.column_stack([self._variances_of(component) for component in shares])
            sds = np.sqrt(table @ np.array(list(shares.values())), dtype=np.float32)
            groups.append(sds[:, :, None] * self._correlated_draws(name, sds.shape[1]))
        return np.concatenate(groups, axis=1)

    @cached_property
    def _plot_stand_names(self) -> np.ndarray:
        return np.array(list(map(str, self.posterior.solver.kernel.stand_labels or [])), object)

    @cached_property
    def _stand_sds(self) -> Draws:
        return np.sqrt(self._variances_of("stand"), dtype=np.float32)[:, None]

    def _variances_of(self, component: str) -> Floats:
        """Return each process's variance of one component of the kernel."""
        processes = self.posterior.processes
        return np.array([process.variances.get(component, 0.0) for process in processes])

    def _correlated_draws(self, name: str, count: int) -> Draws:
        """Return standard normal variables, as processes by ``count`` by draws."""
        root = self.correlation_root.astype(np.float32)
        shape = root.shape[1], count * DRAW_COUNT
        independent = generator(self.seed, name).standard_normal(shape, np.float32)
        return (root @ independent).reshape(len(root), count, DRAW_COUNT)


def correlation_root(residuals: Floats) -> Floats:
    """Return the Cholesky factor of the correlation between the columns of residuals.

    An attribute's draws then do not depend on the attributes after it, such as the classes of the
    stock table. A missing residual counts as zero, which weakens a correlation that few plots show.
    """
    known = np.nan_to_num(residuals)
    lengths = np.linalg.norm(known, axis=0)
    unit = known / np.where(lengths > 0, lengths, 1)
    correlation = unit.T @ unit
    # The small excess allows for attributes that are multiples of each other.
    np.fill_diagonal(correlation, 1 + 1e-12)
    return linalg.cholesky(correlation, lower=True)
