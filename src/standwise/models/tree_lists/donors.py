"""Which plots lend their trees to a unit or a stand, and with what weight.

A plot has two profiles: its diameter density, and its species' shares of basal area. Both are
kriged with the default model's kernel. The donors are the plots that weigh most in that kriging,
reweighted so that their mix has about the kriged profiles.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d
from scipy.sparse import csc_array

from standwise.models.frame import Floats
from standwise.models.gaussian_process.kernel import Kernel, KernelInputs, covariance
from standwise.models.gaussian_process.variances import fit_variances, sample_of_plots
from standwise.models.kriging import whitener
from standwise.models.tree_lists.raking import rake

BIN_CM = 2.5
SMOOTHING_BINS = 3
MOST_AXES = 8
SPECIES_WEIGHTS = (0.5, 0.35)
"""Of species against diameters in choosing donors: alone, and where they will be raked too."""
DONORS = 20
SLACK = 0.1
UNITS_AT_ONCE = 512


@dataclass(frozen=True)
class Composition:
    """Shares of an amount on each plot, as scores on their leading principal axes."""

    scores: Floats
    amount: Floats
    variances: dict[str, float]

    @classmethod
    def fit(cls, amounts: Floats, kernel: Kernel, plots: KernelInputs, seed: int) -> Self:
        amount = amounts.sum(axis=1)
        shares = amounts / amount[:, None]
        axes, lengths, _ = np.linalg.svd(shares - shares.mean(axis=0), full_matrices=False)
        kept = min(MOST_AXES, np.count_nonzero(lengths > 1e-9))
        scores = axes[:, :kept] * lengths[:kept] * np.sqrt(len(plots))
        scores /= np.linalg.norm(lengths[:kept])
        sample = sample_of_plots(plots, seed)
        stack = kernel.among(plots.take(sample))
        return cls(
            scores,
            amount,
            fit_variances(kernel.supported_components(plots), stack, scores[sample])[0],
        )

    def inverse(self, among_plots: Floats) -> Floats:
        white = whitener(covariance(self.variances, among_plots))
        return white.T @ white

    def kriged_amount(self, with_plots: Floats, inverse: Floats) -> Floats:
        """Roughly how much some units hold, relative to the plots."""
        logs = np.log(self.amount / self.amount.mean())
        return np.exp(np.clip(with_plots @ (inverse @ logs), logs.min(), logs.max()))


@dataclass(frozen=True)
class DonorSearch:
    kernel: Kernel
    plots: KernelInputs
    diameters: Composition
    species: Composition

    @classmethod
    def fit(
        cls,
        trees: pd.DataFrame,
        plot: NDArray[np.intp],
        plots: pd.DataFrame,
        seed: int,
        covariates: Sequence[str] = (),
    ) -> Self:
        """``plot`` is the position of each tree's plot, and every plot has trees."""
        kernel = Kernel.fit(plots, covariates)
        places = kernel.inputs(plots)
        stems, dbh_cm = (trees[name].to_numpy(np.float64) for name in ("trees_per_ha", "dbh_cm"))
        by_size = _tally(plot, (dbh_cm / BIN_CM).astype(np.intp) + 1, stems)
        by_size = uniform_filter1d(by_size, SMOOTHING_BINS, axis=1, mode="constant")
        species = pd.factorize(trees["species"], sort=True, use_na_sentinel=False)[0]
        by_species = _tally(plot, species, stems * dbh_cm**2)
        profiles = (
            Composition.fit(amounts, kernel, places, seed) for amounts in (by_size, by_species)
        )
        return cls(kernel, places, *profiles)

    def among(self, rows: NDArray[np.intp]) -> Self:
        """The same search in only some of the plots."""
        profiles = (
            replace(it, scores=it.scores[rows], amount=it.amount[rows])
            for it in (self.diameters, self.species)
        )
        return type(self)(self.kernel, self.plots.take(rows), *profiles)

    def kriging_weights(self, units: pd.DataFrame, areas: csc_array) -> Floats:
        """For each profile, the weight of each plot in each area's prediction."""
        profiles = (self.diameters, self.species)
        sums = np.zeros((len(profiles), areas.shape[0], len(self.plots)))
        totals = np.zeros((len(profiles), areas.shape[0], 1))
        places = self.kernel.inputs(units)
        for rows in (slice(i, i + UNITS_AT_ONCE) for i in range(0, len(units), UNITS_AT_ONCE)):
            part = areas[:, rows].tocsr()
            touched = np.flatnonzero(np.diff(part.indptr))
            part = part[touched]
            stack = self.kernel.between(places.take(rows), self.plots)
            for number, profile in enumerate(profiles):
                with_plots = covariance(profile.variances, stack)
                # A cell counts in its stand's profile by how much it holds.
                amount = profile.kriged_amount(with_plots, self._inverses[number])[:, None]
                sums[number, touched] += part @ (with_plots * amount)
                totals[number, touched] += part @ amount
        return sums / np.where(totals > 0, totals, 1) @ self._inverses

    @cached_property
    def _inverses(self) -> Floats:
        among = self.kernel.among(self.plots)
        return np.array([self.diameters.inverse(among), self.species.inverse(among)])

    def donors(
        self, kriging_weights: Floats, allowed: NDArray[np.bool_], rakes_species: bool
    ) -> Floats:
        """One area's share of stems from each plot. Few are above zero, and they sum to one."""
        by_size, by_species = kriging_weights
        species_weight = SPECIES_WEIGHTS[rakes_species]
        weights = np.maximum(by_size + species_weight * by_species, 0) * allowed
        if not weights.any():
            weights = allowed.astype(np.float64)
        chosen = np.argsort(-weights, kind="stable")[: min(DONORS, np.count_nonzero(weights))]
        diameters, species = self.diameters, self.species
        # Species are shares of basal area, so a donor of stout trees brings more of its own.
        stoutness = species.amount[chosen] / diameters.amount[chosen]
        stoutness /= np.average(stoutness, weights=weights[chosen])
        size_gap = diameters.scores[chosen] - by_size @ diameters.scores
        species_gap = species.scores[chosen] - by_species @ species.scores
        columns = np.vstack(
            [np.ones(len(chosen)), size_gap.T, species_weight * stoutness * species_gap.T]
        )
        targets = np.eye(1, len(columns))[0]
        raked = rake(weights[chosen] / weights[chosen].sum(), columns, targets, SLACK)
        return np.bincount(chosen, raked, len(weights)) / raked.sum()


def _tally(plot: NDArray[np.intp], kind: NDArray[np.intp], amounts: Floats) -> Floats:
    """A row for each plot and a column for each kind, with a spare one for smoothing into."""
    table = np.zeros((plot.max() + 1, kind.max() + 2))
    np.add.at(table, (plot, kind), amounts)
    return table
