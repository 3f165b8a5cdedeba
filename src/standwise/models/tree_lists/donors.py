"""Choose the donors of a tree list: the plots whose trees it is made of, and the weight of each.

A plot has two *compositions*: the shares of its stems by diameter, and the shares of its basal area
by species. Both are kriged with the default model's kernel. A plot starts with the weight that it
has in that kriging, and the weights are then calibrated so that the mix of plots has about the
kriged compositions, and the predicted mean diameter, species and sizes.

``pool`` is the ``DonorTrees`` (see ``donor_trees``): all the real trees that a list may be made
of. A *slack* says how loosely ``calibration`` holds a sum to its target; near zero, the sum is
met. A plot's *stoutness* is the basal area of its mean tree, divided by that of the starting
mix.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.ndimage import uniform_filter1d
from scipy.sparse import csc_array

from standwise.models.frame import Floats, Indices
from standwise.models.gaussian_process.kernel import Kernel, KernelInputs, covariance
from standwise.models.gaussian_process.variances import fit_variances, sample_of_plots
from standwise.models.kriging import whitener
from standwise.models.tree_lists.amounts import BASAL_AREA, PART_SLACK, STEMS
from standwise.models.tree_lists.calibration import calibrate
from standwise.models.tree_lists.donor_trees import DonorTrees
from standwise.models.tree_lists.moving import MAX_SIZE_FACTOR

BIN_CM = 2.5
"""The width of the diameter classes."""
SMOOTHING_BINS = 3
"""The stems by diameter are smoothed by a running mean over this many classes."""
MAX_AXES = 8
"""The most principal axes that are kept of a composition."""
SPECIES_WEIGHT = 0.5
"""How much the composition by species counts, beside that by diameter."""
MAX_DONORS = 20
"""The most plots that lend trees to one list."""
EVEN_SHARE = 0.02
"""This much of the starting weight is spread over all plots, so that any can become a donor."""
COMPOSITION_SLACK = 0.2
"""The slack with which the mix of donors is held to the kriged compositions."""
UNITS_PER_BATCH = 512


@dataclass(frozen=True)
class Composition:
    """How each plot's stems or basal area are shared among some classes."""

    scores: Floats
    """Plots by axes: the shares, as scores on their leading principal axes."""
    amount: Floats
    """Each plot's total over the classes, in proportion to its stems or its basal area."""
    variances: dict[str, float]
    """The variance of each kernel component, with which the scores are kriged."""

    @classmethod
    def fit(cls, amounts: Floats, components: list[str], sample: Indices, stack: Floats) -> Self:
        """Learn from ``amounts``, which has a row for each plot and a column for each class.

        ``stack`` has the kernel's components among the ``sample`` of the plots.
        """
        amount = amounts.sum(axis=1)
        shares = amounts / amount[:, None]
        axes, lengths, _ = np.linalg.svd(shares - shares.mean(axis=0), full_matrices=False)
        kept = min(MAX_AXES, np.count_nonzero(lengths > 1e-9))
        scores = axes[:, :kept] * lengths[:kept] * np.sqrt(len(amounts))
        scores /= np.linalg.norm(lengths[:kept])
        variances, _ = fit_variances(components, stack, scores[sample])
        return cls(scores, amount, variances)

    def take(self, rows: Indices) -> Self:
        """Return the composition of only some of the plots."""
        return replace(self, scores=self.scores[rows], amount=self.amount[rows])

    def inverse_covariance(self, among_plots: Floats) -> Floats:
        """Return the inverse of the plots' covariance, given the kernel components among them."""
        white = whitener(covariance(self.variances, among_plots))
        return white.T @ white

    def kriged_amount(self, with_plots: Floats, inverse: Floats) -> Floats:
        """Return roughly how much some units hold, relative to the plots' mean."""
        logs = np.log(self.amount / self.amount.mean())
        return np.exp(np.clip(with_plots @ (inverse @ logs), logs.min(), logs.max()))


@dataclass(frozen=True)
class DonorSearch:
    """What is needed to krige the compositions of any area from those of the plots."""

    kernel: Kernel
    plots: KernelInputs
    diameters: Composition
    species: Composition

    @classmethod
    def fit(
        cls,
        trees: pd.DataFrame,
        plot: Indices,
        plots: pd.DataFrame,
        seed: int,
        covariates: Sequence[str] = (),
    ) -> Self:
        """Learn from plots that all have trees. ``plot`` is the position of each tree's plot."""
        kernel = Kernel.fit(plots, covariates)
        inputs = kernel.inputs(plots)
        stems, dbh_cm = (trees[name].to_numpy(np.float64) for name in ("trees_per_ha", "dbh_cm"))
        by_size = _tally(plot, (dbh_cm / BIN_CM).astype(np.intp) + 1, stems)
        by_size = uniform_filter1d(by_size, SMOOTHING_BINS, axis=1, mode="constant")
        species, _ = pd.factorize(trees["species"], sort=True, use_na_sentinel=False)
        by_species = _tally(plot, species, stems * dbh_cm**2)
        components, sample = kernel.supported_components(inputs), sample_of_plots(inputs, seed)
        stack = kernel.among(inputs.take(sample))
        return cls(
            kernel,
            inputs,
            diameters=Composition.fit(by_size, components, sample, stack),
            species=Composition.fit(by_species, components, sample, stack),
        )

    def among(self, rows: Indices) -> Self:
        """Return the same search among only some of the plots."""
        return replace(
            self,
            plots=self.plots.take(rows),
            diameters=self.diameters.take(rows),
            species=self.species.take(rows),
        )

    def kriging_weights(self, units: pd.DataFrame, areas: csc_array) -> Floats:
        """Return the weight of each plot in each area's kriged compositions.

        ``areas`` has the weight of each unit in each area. The result has the shape (2, areas,
        plots), with the diameters first and the species second.
        """
        compositions = (self.diameters, self.species)
        sums = np.zeros((len(compositions), areas.shape[0], len(self.plots)))
        totals = np.zeros((len(compositions), areas.shape[0], 1))
        inputs = self.kernel.inputs(units)
        for start in range(0, len(units), UNITS_PER_BATCH):
            rows = slice(start, start + UNITS_PER_BATCH)
            batch = areas[:, rows].tocsr()
            touched = np.flatnonzero(np.diff(batch.indptr))
            batch = batch[touched]
            components = self.kernel.between(inputs.take(rows), self.plots)
            for number, composition in enumerate(compositions):
                with_plots = covariance(composition.variances, components)
                # A cell counts in its area's composition by how much it holds.
                amount = composition.kriged_amount(with_plots, self._inverses[number])[:, None]
                sums[number, touched] += batch @ (with_plots * amount)
                totals[number, touched] += batch @ amount
        return sums / np.where(totals > 0, totals, 1) @ self._inverses

    def donor_weights(self, kriging_weights: Floats, pool: DonorTrees, amounts: Floats) -> Floats:
        """Return the weight of each plot in one list. They sum to one, and few are above zero.

        ``kriging_weights`` are those of the list's area, and ``amounts`` are its targets.
        """
        by_size, by_species = kriging_weights
        plots = np.flatnonzero(pool.plot_stems)
        start = np.maximum(by_size + SPECIES_WEIGHT * by_species, 0)[plots]
        start = start / (start.sum() or 1) + EVEN_SHARE / len(plots)
        start /= start.sum()

        # What is calibrated is each plot's share of the stems. Every row below has the gaps between
        # the plots and what is wanted, which should average zero. In a share of the basal area, a
        # plot of stout trees counts for more.
        mean_trees = pool.mean_trees[:, plots]
        start_m2 = mean_trees[BASAL_AREA] @ start
        stoutness = mean_trees[BASAL_AREA] / start_m2
        # Gaps from the kriged compositions, with a row for each principal axis.
        size_gaps = self.diameters.scores[plots] - by_size @ self.diameters.scores
        species_gaps = self.species.scores[plots] - by_species @ self.species.scores
        composition_gaps = np.vstack([size_gaps.T, SPECIES_WEIGHT * stoutness * species_gaps.T])
        # Gaps from the targets: each part's share of the basal area, and the size of the mean tree.
        # A row whose target is NaN is dropped.
        parts = pool.basal_area_parts
        part_shares = mean_trees[parts] / mean_trees[BASAL_AREA]
        part_gaps = stoutness * (part_shares - amounts[parts, None] / amounts[BASAL_AREA])
        wanted_stoutness = amounts[BASAL_AREA] / amounts[STEMS] / start_m2
        nearest_stoutness = np.clip(wanted_stoutness, stoutness.min(), stoutness.max())
        mean_tree_gaps = stoutness / nearest_stoutness - 1
        target_gaps = np.vstack([part_gaps, mean_tree_gaps])
        target_gaps = target_gaps[np.isfinite(target_gaps[:, 0])]

        shares = _calibrated_shares(start, composition_gaps, target_gaps)
        if abs(np.log(wanted_stoutness / (stoutness @ shares))) > 2 * np.log(MAX_SIZE_FACTOR):
            # No modest move would reach the targets, so they alone choose among all the plots.
            even = np.full(len(plots), 1 / len(plots))
            shares = _calibrated_shares(even, composition_gaps[:0], target_gaps)
        chosen = np.argsort(-shares, kind="stable")[:MAX_DONORS]
        weights = np.zeros(len(self.plots))
        weights[plots[chosen]] = shares[chosen] / pool.plot_stems[plots[chosen]]
        return weights / weights.sum()

    @cached_property
    def _inverses(self) -> Floats:
        among = self.kernel.among(self.plots)
        compositions = (self.diameters, self.species)
        return np.array([composition.inverse_covariance(among) for composition in compositions])


def _calibrated_shares(start: Floats, composition_gaps: Floats, target_gaps: Floats) -> Floats:
    """Return shares of the plots that sum to one, and nearly average each row of gaps to zero."""
    counts = [1, len(composition_gaps), len(target_gaps)]
    return calibrate(
        start,
        lower=np.zeros(len(start)),
        upper=np.full(len(start), 2.0),  # no share reaches this
        values=np.vstack([np.ones(len(start)), composition_gaps, target_gaps]),
        targets=np.repeat([1, 0, 0], counts),
        slack=np.repeat([0, COMPOSITION_SLACK, PART_SLACK], counts),
    )


def _tally(plot: Indices, classes: Indices, amounts: Floats) -> Floats:
    """Return plots by classes: the summed amounts, with a spare class to smooth into."""
    table = np.zeros((plot.max() + 1, classes.max() + 2))
    np.add.at(table, (plot, classes), amounts)
    return table
