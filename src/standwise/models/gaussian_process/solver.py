"""Solve the Gaussian processes of all attributes, one block of plots at a time.

A small survey is one block, and the solution is exact. A large one uses the partially independent
conditional approximation (PIC; Snelson and Ghahramani 2007), which splits the kernel in two:

- The *shared* part is a regression on *features*, which all blocks have in common. The features
  are a constant, and the predictors' kernel components as seen from a few hundred plots, the
  *inducing points* (Nyström's method).
- The *local* part is what those features leave of each component. It acts only within a block.

With one block, the only feature is the constant, and the local part is the whole kernel.

A *stack* is an array of components by units by units: one matrix for each component of the
kernel (see ``kernel``).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import blas

from standwise.models.frame import Floats, Indices
from standwise.models.gaussian_process.attribute import AttributeProcess, CrossValidated
from standwise.models.gaussian_process.blocks import PlotBlocks
from standwise.models.gaussian_process.kernel import MEAN_VARIANCE, Kernel, KernelInputs
from standwise.models.kriging import Kriging, whitener

INDUCING_POINTS = 256
"""The most plots that serve as inducing points."""
SHARED_COMPONENTS = ("linear", "terrain", "matern", "covariates", "interaction")
"""The components that depend on the predictors, and so give features."""


class Regression(NamedTuple):
    """The shared part of one attribute's process."""

    coefficients: Floats
    """One for each feature."""
    covariance_root: Floats
    """R, where R R' is the covariance of the coefficients."""


class Solution(NamedTuple):
    """All that is needed to predict one attribute, on its transformed scale."""

    regression: Regression
    plot_weights: Floats
    """The inverse of the local covariance times the regression's residuals, for every plot. It is
    zero on plots where the attribute is unknown."""
    held_out_variance: float
    """The mean error variance of a held-out plot, less its noise."""


class Block(NamedTuple):
    """The plots of one block."""

    rows: Indices
    plots: KernelInputs
    features: Floats
    local_stack: Floats


class BlockSystem(NamedTuple):
    """One attribute's equations in one block, for the plots there that have the attribute."""

    known: Indices | slice
    """Which of the block's plots those are."""
    local_covariance: Floats
    white: Floats
    """The whitening matrix of that covariance (see ``kriging``)."""
    detrended: Floats
    features: Floats

    def cross_products(self) -> Floats:
        """Return [X t]' S⁻¹ [X t], of the features X, the values t and the local covariance S."""
        columns = np.column_stack([self.features, self.detrended])
        whitened = blas.dtrmm(1.0, self.white, columns, lower=True)
        return whitened.T @ whitened

    def kriging(self, regression: Regression) -> Kriging:
        """Return the equations solved, given the regression that all blocks share."""
        return Kriging(self.local_covariance, self.detrended, self.features, regression, self.white)


class ErrorVariance:
    """Gives the kriging variances of one attribute in one block, in the notation of ``kriging``.

    Unlike a ``Kriging``, it prepares only what its number of units repays, and it can work in
    single precision throughout.
    """

    def __init__(
        self, system: BlockSystem, regression: Regression, unit_count: int, dtype: DTypeLike
    ) -> None:
        self._known = system.known
        self._white = np.asfortranarray(system.white, dtype)
        self._root = np.asfortranarray(regression.covariance_root, dtype)
        self._times_triangle = blas.get_blas_funcs("trmm", dtype=dtype)
        self._features = np.asfortranarray(system.features, dtype)
        # X'S⁻¹c is (WX)'Wc, and also X'(W'Wc), which is quicker for fewer units than features.
        self._are_features_whitened = unit_count > len(self._root)
        if self._are_features_whitened:
            self._features = self._times_triangle(1.0, self._white, self._features, lower=True)

    def of(self, with_plots: Floats, priors: Floats, features: Floats) -> Floats:
        """Return v - c'S⁻¹c + d'Vd, given each unit's c with all the block's plots, its v and x."""
        whitened = self._times_triangle(1.0, self._white, with_plots[:, self._known].T, lower=True)
        weights = whitened
        if not self._are_features_whitened:
            weights = self._times_triangle(1.0, self._white, whitened, lower=True, trans_a=True)
        gaps = features - weights.T @ self._features
        of_regression = self._times_triangle(1.0, self._root, gaps.T, trans_a=True)
        explained = np.vecdot(whitened.T, whitened.T)
        return np.maximum(priors - explained + np.vecdot(of_regression.T, of_regression.T), 0)


@dataclass(frozen=True)
class Solver:
    """The plots, with the blocks and features that all attributes share."""

    kernel: Kernel
    plots: KernelInputs
    blocks: PlotBlocks
    inducing_points: KernelInputs
    projections: dict[int, Floats]
    """The matrices that turn a shared component's values between units and the inducing points into
    features, by the component's place in a stack."""

    @classmethod
    def build(cls, kernel: Kernel, plots: KernelInputs, is_exact: bool = False) -> Self:
        """Split the plots into blocks, unless told to be exact, and choose the features."""
        blocks = PlotBlocks.split(plots, len(plots) if is_exact else None)
        if len(blocks) == 1:
            return cls(kernel, plots, blocks, plots.take(slice(0)), {})
        inducing_points = plots.take(_choose_inducing_points(plots))
        projections, stack = {}, kernel.between(inducing_points, inducing_points)
        for name in kernel.supported_components(plots):
            if name in SHARED_COMPONENTS:
                place = kernel.components.index(name)
                eigenvalues, eigenvectors = np.linalg.eigh(stack[place])
                kept = eigenvalues > 1e-8 * eigenvalues[-1]
                projections[place] = eigenvectors[:, kept] / np.sqrt(eigenvalues[kept])
        return cls(kernel, plots, blocks, inducing_points, projections)

    def features(self, units: KernelInputs) -> Floats:
        """Return units by features: a constant, and then those of each shared component."""
        columns = [np.ones((len(units), 1))]
        if self.projections:
            stack = self.kernel.between(units, self.inducing_points)
            columns += [stack[place] @ matrix for place, matrix in self.projections.items()]
        return np.hstack(columns)

    def make_local(self, stack: Floats, row_features: Floats, column_features: Floats) -> Floats:
        """Subtract from a stack, in place, the part that the features account for."""
        for place, span in self._feature_spans.items():
            stack[place] -= row_features[:, span] @ column_features[:, span].T
        return stack

    def local_diagonal(self, units: KernelInputs, features: Floats) -> Floats:
        """Return the local part of each component for each unit with itself."""
        diagonal = self.kernel.diagonal(units)
        for place, span in self._feature_spans.items():
            diagonal[place] -= np.vecdot(features[:, span], features[:, span])
        return diagonal

    def block(self, number: int) -> Block:
        """Compute the features and local stack of one block's plots."""
        rows = self.blocks.rows[number]
        plots = self.plots.take(rows)
        features = self.features(plots)
        local_stack = self.make_local(self.kernel.among(plots), features, features)
        return Block(rows, plots, features, local_stack)

    def variance_table(self, processes: Sequence[AttributeProcess]) -> Floats:
        """Return the variances as processes by components, with zero for one that is not used."""
        components = self.kernel.components
        table = [[process.variances.get(name, 0.0) for name in components] for process in processes]
        return np.reshape(table, (len(processes), len(components)))

    def kriging(
        self, process: AttributeProcess, regression: Regression, block: Block
    ) -> tuple[Kriging, Indices | slice]:
        """Return one block's kriging system, and which of the block's plots are in it."""
        system = self.system(process, block)
        return system.kriging(regression), system.known

    def solve(
        self, processes: Sequence[AttributeProcess], groups: Indices | None = None
    ) -> tuple[list[Solution], list[CrossValidated]]:
        """Return each process's solution, and its predictions of the plots when they are held out.

        ``groups`` numbers the plots that are held out together, as far as they share a block. The
        predictions are of the detrended values.
        """
        regressions = self._fit_regressions(processes) if len(self.blocks) > 1 else []
        plot_weights = np.zeros((len(processes), len(self.plots)))
        held_out = np.zeros((len(processes), len(CrossValidated._fields), len(self.plots)))
        for block in map(self.block, range(len(self.blocks))):
            for number, process in enumerate(processes):
                system = self.system(process, block)
                if len(self.blocks) == 1:  # the regression needs no pass of its own
                    regressions.append(self._regression(process, system.cross_products()))
                kriging, rows = system.kriging(regressions[number]), block.rows[system.known]
                plot_weights[number, rows] = kriging.solved
                without_plot = without_group = kriging.held_out()
                if groups is not None and np.ptp(groups[process.rows]) > 0:
                    without_group = kriging.held_out(groups[rows])
                held_out[number][:, rows] = *without_plot, *without_group
        predictions = [CrossValidated(*arrays) for arrays in held_out]
        solutions = []
        for number, process in enumerate(processes):
            variance = predictions[number].variance - process.variances["noise"] * self.plots.noise
            mean_variance = float(variance[process.rows].mean())
            solutions.append(Solution(regressions[number], plot_weights[number], mean_variance))
        return solutions, predictions

    def _fit_regressions(self, processes: Sequence[AttributeProcess]) -> list[Regression]:
        """Fit the shared part of each process to the plots of all the blocks."""
        size = sum(self._feature_counts) + 1
        cross_products = np.zeros((len(processes), size, size))
        for block in map(self.block, range(len(self.blocks))):
            for process, products in zip(processes, cross_products, strict=True):
                products += self.system(process, block).cross_products()
        return list(map(self._regression, processes, cross_products))

    def _regression(self, process: AttributeProcess, cross_products: Floats) -> Regression:
        """Return the shared part of a process, by Bayesian generalised least squares."""
        shared_variances = self.variance_table([process])[0, list(self.projections)]
        prior = np.maximum([MEAN_VARIANCE, *shared_variances], 1e-12)
        of_features, with_attribute = cross_products[:-1, :-1], cross_products[-1, :-1]
        root = whitener(of_features + np.diag(np.repeat(1 / prior, self._feature_counts))).T
        return Regression(root @ (with_attribute @ root), root)

    def system(self, process: AttributeProcess, block: Block) -> BlockSystem:
        """Return one attribute's equations in a block, without the plots that lack it."""
        covariance = np.tensordot(self.variance_table([process])[0], block.local_stack, 1)
        known: Indices | slice = slice(None)
        places_in_values = block.rows
        if len(process.rows) < len(self.plots):
            known = np.flatnonzero(np.isin(block.rows, process.rows))
            covariance = covariance[known][:, known]
            places_in_values = np.searchsorted(process.rows, block.rows[known])
        detrended = process.detrended[places_in_values]
        return BlockSystem(
            known, covariance, whitener(covariance), detrended, block.features[known]
        )

    @property
    def _feature_counts(self) -> list[int]:
        """The number of features of the constant, and then of each shared component."""
        return [1, *(matrix.shape[1] for matrix in self.projections.values())]

    @cached_property
    def _feature_spans(self) -> dict[int, slice]:
        """The columns of the features that belong to each shared component."""
        ends = np.cumsum(self._feature_counts)
        return dict(zip(self.projections, map(slice, ends[:-1], ends[1:]), strict=True))


def _choose_inducing_points(plots: KernelInputs) -> Indices:
    """Return the rows of plots that span the canopies.

    Half are an even sample, and so lie where the plots are many. Each of the others is the plot
    farthest from all those chosen before it, which reaches the rare canopies.
    """
    chosen = list(np.linspace(0, len(plots) - 1, INDUCING_POINTS // 2).astype(np.intp))
    z, to_nearest_chosen = plots.canopy, np.full(len(plots), np.inf)
    lengths = np.vecdot(z, z)
    for number in range(INDUCING_POINTS):
        if number == len(chosen):
            chosen.append(to_nearest_chosen.argmax())
        row = chosen[number]
        squared_distances = lengths + lengths[row] - 2 * z @ z[row]
        to_nearest_chosen = np.minimum(to_nearest_chosen, squared_distances)
    return np.unique(chosen)
