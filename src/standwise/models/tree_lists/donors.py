"""Which plots lend their trees to a unit or a stand, and with what weight.

A plot has two profiles: its diameter density, and its species' shares of basal area. Both are
kriged with the default model's terms. The donors are the plots that weigh most in that kriging,
reweighted so that their mix has about the kriged profiles.
"""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d
from scipy.sparse import csc_array

from standwise.models.auto.terms import Floats, Places, Terms
from standwise.models.auto.variances import MEAN_VARIANCE, fit_variances, sample_of_plots, whitener
from standwise.models.method import Units
from standwise.models.tree_lists.raking import rake

BIN_CM = 2.5
SMOOTHING_BINS = 3
MOST_AXES = 8
SPECIES_WEIGHT = 0.5
DONORS = 20
SLACK = 0.1
UNITS_AT_ONCE = 1024


@dataclass(frozen=True)
class Profile:
    """Shares of an amount on each plot, as scores on their leading principal axes."""

    scores: Floats
    amount: Floats
    variances: dict[str, float]

    @classmethod
    def fit(cls, amounts: Floats, terms: Terms, plots: Places, seed: int) -> Self:
        amount = amounts.sum(axis=1)
        shares = amounts / amount[:, None]
        axes, lengths, _ = np.linalg.svd(shares - shares.mean(axis=0), full_matrices=False)
        kept = min(MOST_AXES, np.count_nonzero(lengths > 1e-9))
        scores = axes[:, :kept] * lengths[:kept] * np.sqrt(len(plots))
        scores /= np.linalg.norm(lengths[:kept])
        names, sample = [*terms.names(plots), "noise"], sample_of_plots(len(plots), seed)
        likenesses = np.array([terms.among(name, plots.take(sample)) for name in names])
        variances = fit_variances(names, likenesses, scores[sample])[0]
        return cls(scores, amount, dict(zip(names, variances.tolist(), strict=True)))

    def covariance(self, likenesses: dict[str, Floats]) -> Floats:
        return MEAN_VARIANCE + sum(self.variances[n] * like for n, like in likenesses.items())  # type: ignore[return-value]


@dataclass(frozen=True)
class DonorSearch:
    terms: Terms
    plots: Places
    diameters: Profile
    species: Profile

    @classmethod
    def fit(cls, trees: pd.DataFrame, plot: NDArray[np.intp], plots: Units, seed: int) -> Self:
        """``plot`` is the position of each tree's plot, and every plot has trees."""
        terms = Terms.fit(plots)
        places = terms.places(plots)
        stems, dbh_cm = (trees[name].to_numpy(np.float64) for name in ("trees_per_ha", "dbh_cm"))
        by_size = _tally(plot, (dbh_cm / BIN_CM).astype(np.intp) + 1, stems)
        by_size = uniform_filter1d(by_size, SMOOTHING_BINS, axis=1, mode="constant")
        species = pd.factorize(trees["species"], sort=True, use_na_sentinel=False)[0]
        by_species = _tally(plot, species, stems * dbh_cm**2)
        profiles = (Profile.fit(amounts, terms, places, seed) for amounts in (by_size, by_species))
        return cls(terms, places, *profiles)

    def kriging_weights(self, units: Units, areas: csc_array) -> Floats:
        """For each profile, the weight of each plot in each area's prediction."""
        profiles, plots = (self.diameters, self.species), self.plots
        names = self.terms.names(plots)
        among = {name: self.terms.among(name, plots) for name in (*names, "noise")}
        inverses = [white.T @ white for white in (whitener(p.covariance(among)) for p in profiles)]
        sums = np.zeros((len(profiles), areas.shape[0], len(plots)))
        totals = np.zeros((len(profiles), areas.shape[0]))
        for start in range(0, len(units), UNITS_AT_ONCE):
            rows = slice(start, start + UNITS_AT_ONCE)
            part = areas[:, rows].tocsr()
            touched = np.flatnonzero(np.diff(part.indptr))
            if not len(touched):
                continue
            part, places = part[touched], self.terms.places(units.take(rows))
            likenesses = {name: self.terms.likeness(name, places, plots) for name in names}
            for number, (profile, inverse) in enumerate(zip(profiles, inverses, strict=True)):
                covariance = profile.covariance(likenesses) + np.zeros((len(places), len(plots)))
                # A cell counts in its stand's profile by how much it holds.
                logs = np.log(profile.amount / profile.amount.mean())
                amount = np.exp(np.clip(covariance @ (inverse @ logs), logs.min(), logs.max()))
                sums[number, touched] += part @ (covariance * amount[:, None])
                totals[number, touched] += part @ amount
        sums /= np.where(totals > 0, totals, 1)[..., None]
        return sums @ np.array(inverses)

    def donors(self, kriging_weights: Floats, allowed: NDArray[np.bool_]) -> Floats:
        """One area's share of stems from each plot. Few are above zero, and they sum to one."""
        by_size, by_species = kriging_weights
        weights = np.maximum(by_size + SPECIES_WEIGHT * by_species, 0) * allowed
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
            [np.ones(len(chosen)), size_gap.T, SPECIES_WEIGHT * stoutness * species_gap.T]
        )
        targets = np.eye(1, len(columns))[0]
        raked = rake(weights[chosen] / weights[chosen].sum(), columns, targets, SLACK)
        return np.bincount(chosen, raked / raked.sum(), len(weights))

    def to_dict(self) -> dict[str, Any]:
        profiles = {
            name: [profile.scores.tolist(), profile.amount.tolist(), profile.variances]
            for name, profile in (("diameters", self.diameters), ("species", self.species))
        }
        return {"terms": asdict(self.terms), "plots": self.plots.to_dict(), **profiles}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        profiles = (
            Profile(np.array(scores), np.array(amount), variances)
            for scores, amount, variances in (state["diameters"], state["species"])
        )
        return cls(Terms(**state["terms"]), Places.from_dict(state["plots"]), *profiles)


def _tally(plot: NDArray[np.intp], kind: NDArray[np.intp], amounts: Floats) -> Floats:
    """A row for each plot and a column for each kind, with a spare one for smoothing into."""
    table = np.zeros((plot.max() + 1, kind.max() + 2))
    np.add.at(table, (plot, kind), amounts)
    return table
