"""Tree lists that add up to given stems, basal area and volume."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array, diags_array, eye_array

from standwise.errors import InputError
from standwise.field.attributes import per_tree
from standwise.models.frame import Floats
from standwise.models.tree_lists.donors import DonorSearch
from standwise.models.tree_lists.raking import rake

SUMS = ("stems", "basal_area", "volume")
MET = 1e-6
"""A sum is met when it is this close to its target, as a share of the target."""
EXACT_SLACK = 1e-11
NEAREST_SLACK = 1e-4
HEIGHT_SLACK = 1e-3
LEAST_VARIETY = 0.2
"""Raking may cut the effective number of trees to this share before more donors are added."""
WIDER_SHARE = 0.5
NEGLIGIBLE = 1e-9
"""Trees with less than this share of a list's stems and basal area are left out of it."""


@dataclass(frozen=True)
class Raked:
    weights: csr_array
    """Trees per hectare: a row for each list, and a column for each row of the trees."""
    targets: pd.DataFrame
    """The targets, with the values that the lists add up to wherever those had to be moved."""
    moved: NDArray[np.bool_]
    widened: NDArray[np.bool_]
    """The nearest donors were not enough, so all plots lend trees."""


@dataclass(frozen=True)
class TreeLists:
    """Lends the live trees of the plots to other units, or to stands."""

    trees: pd.DataFrame
    plot_ids: list
    search: DonorSearch | None = None

    @classmethod
    def fit(
        cls, trees: pd.DataFrame, plots: pd.DataFrame, seed: int = 0, covariates: Sequence[str] = ()
    ) -> Self:
        """``plots`` is as an estimator takes them. Trees of other plots are never lent."""
        stocked = plots.iloc[np.unique(_lendable(trees, plots.index)[1])]
        rows, plot = _lendable(trees, stocked.index)
        search = (
            DonorSearch.fit(trees.iloc[rows], plot, stocked, seed, covariates)
            if len(rows)
            else None
        )
        return cls(trees, stocked.index.tolist(), search)

    def draw(
        self,
        units: pd.DataFrame,
        targets: pd.DataFrame,
        areas: csr_array | None = None,
        share: Floats | None = None,
    ) -> Raked:
        """A list for each unit, or for each row of ``areas``, whose weights average the units.

        ``targets`` has a row for each list. Its ``stems``, ``basal_area`` and ``volume`` are met,
        as far as it has them, and its ``lorey_height`` is approached. ``share`` is how much of each
        unit is forest and not open ground. A row whose targets are all missing gets no trees.
        """
        mix = eye_array(len(units)) if areas is None else areas
        mix = csc_array(mix if share is None else mix @ diags_array(share, dtype=float))
        if mix.shape[0] != len(targets):
            raise InputError(f"There are {len(targets)} rows of targets for {mix.shape[0]} lists.")
        lent = np.zeros((len(targets), len(self.plot_ids)))
        if self.search is not None:
            kriged, forest = self.search.kriging_weights(units, mix), mix.sum(axis=1)
            for row, wanted in enumerate(_wanted(targets)):
                donors = self.search.donors(kriged[:, row], self._lender.allowed(wanted))
                lent[row] = donors / self._lender.plot_stems
                lent[row] *= forest[row] / lent[row].sum()
        return self.rake(lent, targets)

    def rake(self, lent: Floats, targets: pd.DataFrame) -> Raked:
        """The same, from the weight that each list gives to each plot."""
        names, lender = [name for name in SUMS if name in targets], self._lender
        lists = [
            lender.raked(plots, wanted) if (wanted[:3] > 0).any() or not names else _EMPTY
            for plots, wanted in zip(lent, _wanted(targets), strict=True)
        ]
        return lender.collect(lists, targets, names)

    @cached_property
    def _lender(self) -> "_Lender":
        return _Lender(self.trees, self.plot_ids)


def _wanted(targets: pd.DataFrame) -> Floats:
    return targets.reindex(columns=[*SUMS, "lorey_height"]).to_numpy(np.float64)


class _Lender:
    """The trees that can be lent, as arrays."""

    def __init__(self, trees: pd.DataFrame, plot_ids: list) -> None:
        self.records = len(trees)
        self.rows, self.plot = _lendable(trees, pd.Index(plot_ids))
        columns = ("trees_per_ha", "height_m", "stem", "basal_area_m2", "volume_m3")
        values = np.array([per_tree(trees, column)[self.rows] for column in columns])
        self.trees_per_ha, self.height_m, self.amounts = values[0], values[1], values[2:]
        self.plot_stems = np.bincount(self.plot, self.trees_per_ha, len(plot_ids))
        lacks_volume = np.bincount(self.plot, np.isnan(self.amounts[2]), len(plot_ids)) > 0
        self.has_volume = (self.plot_stems > 0) & ~lacks_volume

    def allowed(self, wanted: Floats) -> NDArray[np.bool_]:
        """The plots whose trees can make up these sums."""
        return self.has_volume if wanted[2] > 0 and self.has_volume.any() else self.plot_stems > 0

    def raked(self, plots: Floats, wanted: Floats) -> "_List":
        # No trees have some stems and no basal area, so such a zero is left to follow the others.
        sums, height_m = np.where(wanted[:3] > 0, wanted[:3], np.nan), wanted[3]
        if not self.has_volume.any():
            sums[2] = np.nan
        allowed = self.allowed(wanted)
        donors = plots * self.plot_stems * allowed
        if not allowed.any() or np.isnan(sums).all():
            return _List(*self._trees_of(donors), False)
        everyone = allowed / allowed.sum()
        donors = donors / donors.sum() if donors.any() else everyone
        trees, shares = self._trees_of(donors)
        weights, met = self._rake(trees, shares, sums, height_m, EXACT_SLACK)
        if met and _variety(weights, shares) >= LEAST_VARIETY:
            return _List(trees, weights, False)
        trees, shares = self._trees_of((1 - WIDER_SHARE) * donors + WIDER_SHARE * everyone)
        weights, met = self._rake(trees, shares, sums, height_m, EXACT_SLACK)
        if not met:
            weights, _ = self._rake(trees, shares, sums, np.nan, NEAREST_SLACK)
        return _List(trees, weights, True)

    def _trees_of(self, donors: Floats) -> tuple[NDArray[np.intp], Floats]:
        """The donors' trees, and the share of the list's stems that each stands for."""
        shares = donors[self.plot] / self.plot_stems[self.plot] * self.trees_per_ha
        trees = np.flatnonzero(shares)
        return trees, shares[trees]

    def _rake(
        self, trees: NDArray[np.intp], shares: Floats, sums: Floats, height_m: float, slack: float
    ) -> tuple[Floats, bool]:
        """Trees per hectare, and whether they meet the sums. Each sum is scaled to be 1."""
        known = np.isfinite(sums)
        amounts = self.amounts[:, trees]
        per_stem = amounts[known] / sums[known, None]
        stems = 1 / np.exp(np.log(np.maximum(per_stem @ shares, 1e-300)).mean())
        columns, targets, slacks = per_stem * stems, np.ones(known.sum()), [slack] * known.sum()
        if height_m > 0:
            taller = np.nan_to_num(self.height_m[trees] / height_m - 1)
            columns = np.vstack([columns, taller * amounts[1] / (amounts[1] @ shares)])
            targets, slacks = np.append(targets, 0), [*slacks, HEIGHT_SLACK]
        weights = stems * rake(shares, columns, targets, np.array(slacks))
        return weights, bool(np.abs(per_stem @ weights - 1).max() < MET)

    def collect(self, lists: list["_List"], targets: pd.DataFrame, names: list[str]) -> Raked:
        kept = [self._without_negligible(one) for one in lists]
        starts = np.cumsum([0, *(len(one.trees) for one in kept)])
        values = np.concatenate([np.zeros(0), *(one.weights for one in kept)])
        columns = np.concatenate([_EMPTY.trees, *(self.rows[one.trees] for one in kept)])
        weights = csr_array((values, columns, starts), shape=(len(lists), self.records))

        amounts = np.zeros((self.records, len(names)))
        amounts[self.rows] = self.amounts[[SUMS.index(name) for name in names]].T
        reached, wanted = weights @ amounts, targets[names].to_numpy(np.float64)
        missed = np.abs(reached - wanted) > 100 * MET * np.abs(wanted)
        moved = missed.any(axis=1)
        published = targets.copy()
        published[names] = np.where(moved[:, None] & np.isfinite(reached + wanted), reached, wanted)
        return Raked(weights, published, moved, np.array([one.widened for one in lists], bool))

    def _without_negligible(self, one: "_List") -> "_List":
        basal_area = one.weights * self.amounts[1, one.trees]
        kept = one.weights > NEGLIGIBLE * one.weights.sum()
        kept |= basal_area > NEGLIGIBLE * basal_area.sum()
        return _List(one.trees[kept], one.weights[kept], one.widened)


@dataclass(frozen=True)
class _List:
    trees: NDArray[np.intp]
    weights: Floats
    widened: bool


_EMPTY = _List(np.zeros(0, np.intp), np.zeros(0), False)


def _lendable(trees: pd.DataFrame, plot_ids: pd.Index) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The rows of the live trees of these plots, and the position of each one's plot."""
    plot = plot_ids.get_indexer(trees["plot_id"])
    usable = (trees["trees_per_ha"] > 0) & (trees["dbh_cm"] > 0) & trees.get("live", True)
    rows = np.flatnonzero((plot >= 0) & usable.to_numpy(bool))
    return rows, plot[rows]


def _variety(weights: Floats, shares: Floats) -> float:
    """exp(-KL divergence): the share of the trees that raking has in effect left in play."""
    raked = weights / weights.sum()
    return float(np.exp(-raked @ np.log(np.maximum(raked, 1e-300) / shares)))
