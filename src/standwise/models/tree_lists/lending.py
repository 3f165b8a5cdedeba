"""One tree list: the donors' trees, reweighted to the sums that are wanted."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.attributes import ATTRIBUTES, Attribute
from standwise.field.attributes import belongs, per_tree
from standwise.field.stand_tables import diameter_classes
from standwise.models.frame import Floats, Indices
from standwise.models.tree_lists.raking import rake

SUMS = ("stems", "basal_area", "volume")
MET = 1e-6
"""A sum is met when it is this close to its target, as a share of the target."""
EXACT_SLACK = 1e-11
NEAREST_SLACK = 1e-4
HEIGHT_SLACK = 1e-4
OTHERS_SLACK = 3e-3
"""All but meets a sum that the others leave free. One that they nearly decide, such as biomass, is
not forced at the cost of the list's shape."""
MARGIN_SLACKS = {"species": 0.05, "size": 0.12}
"""The donors know something of these too. Meeting them exactly made the lists jagged, and their
species and sizes no more accurate."""
LEAST_VARIETY = 0.2
"""Raking may cut the effective number of trees to this share before more donors are added."""
WIDER_SHARE = 0.5
NEGLIGIBLE = 1e-9
"""Trees with less than this share of a list's stems and basal area are left out of it."""
TRACE = 1e-3
"""The same for a diameter class of a species, whose trees its other classes take over."""


TreeList = tuple[Indices, Floats]
"""Some of the trees that can be lent, and how many of each there are per hectare."""


class Lender:
    """The trees that can be lent, as arrays."""

    def __init__(
        self,
        trees: pd.DataFrame,
        plot_ids: list,
        others: Sequence[Attribute],
        class_width_cm: float | None,
    ) -> None:
        self.records = len(trees)
        self.rows, self.plot = lendable(trees, pd.Index(plot_ids))
        summed = [*(ATTRIBUTES[name] for name in SUMS), *others]
        self.names = [one.name for one in summed]
        self.amounts = np.array([tree_amounts(trees, one)[self.rows] for one in summed])
        self.trees_per_ha, self.height_m = (
            per_tree(trees, column)[self.rows] for column in ("trees_per_ha", "height_m")
        )
        self.plot_stems = np.bincount(self.plot, self.trees_per_ha, len(plot_ids))
        lacks_volume = np.bincount(self.plot, np.isnan(self.amounts[2]), len(plot_ids)) > 0
        self.has_volume = (self.plot_stems > 0) & ~lacks_volume
        wholes = (one.whole if one.whole in self.names else one.name for one in summed)
        self._whole = np.array([self.names.index(name) for name in wholes])
        self._slacks = np.array([_slack(it) for it in summed])
        self._values = np.nan_to_num(self.amounts)
        self._species = self._class = None
        if class_width_cm and len(self.rows):
            self._species = pd.factorize(trees["species"], use_na_sentinel=False)[0][self.rows]
            classes = diameter_classes(trees["dbh_cm"].to_numpy()[self.rows], class_width_cm)
            self._class = pd.factorize(self._species * (classes.max() + 1) + classes)[0]

    def wanted(self, targets: pd.DataFrame) -> Floats:
        """A column for each of ``names``, and a last one for Lorey's height."""
        return targets.reindex(columns=[*self.names, "lorey_height"]).to_numpy(np.float64)

    def allowed(self, wanted: Floats) -> NDArray[np.bool_]:
        """The plots whose trees can make up these sums."""
        return self.has_volume if wanted[2] > 0 and self.has_volume.any() else self.plot_stems > 0

    def draw(self, plots: Floats, wanted: Floats, as_lent: bool) -> TreeList:
        """``plots`` has the weight of each."""
        allowed, wanted = self.allowed(wanted), wanted.copy()
        # No trees have some stems and no basal area, so such a zero is left to follow the others.
        wanted[:3][(wanted[:3] <= 0) | [False, False, not self.has_volume.any()]] = np.nan
        donors = plots * self.plot_stems * allowed
        if as_lent or not allowed.any() or np.isnan(wanted[:3]).all():
            weights = (plots * allowed)[self.plot] * self.trees_per_ha
            return np.flatnonzero(weights), weights[weights > 0]
        everyone = allowed / allowed.sum()
        donors = donors / donors.sum() if donors.any() else everyone
        for mix in (donors, (1 - WIDER_SHARE) * donors + WIDER_SHARE * everyone):
            shares = (mix / np.maximum(self.plot_stems, 1e-300))[self.plot] * self.trees_per_ha
            trees, shares = np.flatnonzero(shares), shares[shares > 0]
            weights, met = self._rake(trees, shares, wanted, EXACT_SLACK)
            if met and _variety(weights, shares) >= LEAST_VARIETY:
                break
        if not met:
            only_sums = np.where(np.arange(len(wanted)) < len(wanted) - 1, wanted, np.nan)
            weights, _ = self._rake(trees, shares, only_sums, NEAREST_SLACK)
        basal_area = weights * self.amounts[1, trees]
        kept = (weights > NEGLIGIBLE * weights.sum()) | (basal_area > NEGLIGIBLE * basal_area.sum())
        return self._without_traces(trees[kept], weights[kept], wanted, met)

    def _rake(
        self, trees: Indices, shares: Floats, wanted: Floats, slack: float
    ) -> tuple[Floats, bool]:
        """Trees per hectare, and whether they meet the three sums. Each is scaled to be near 1."""
        goals, height_m, values = wanted[:-1], wanted[-1], self._values[:, trees]
        is_sum, start = np.arange(len(goals)) < 3, values @ shares
        known, exact = np.isfinite(goals), np.isfinite(goals) & is_sum
        stems = np.exp(np.log(goals[exact] / np.maximum(start[exact], 1e-300)).mean())
        # The gap of a part is judged against its whole.
        scale = np.where(is_sum, goals, np.fmax(np.abs(goals[self._whole]), start * stems))
        known &= exact | (start != 0)
        slacks = np.where(is_sum, slack, self._slacks)[known]
        columns, targets = values[known] * (stems / scale[known, None]), goals[known] / scale[known]
        if height_m > 0:
            taller = np.nan_to_num(self.height_m[trees] / height_m - 1)
            columns = np.vstack([columns, taller * values[1] / start[1]])
            targets, slacks = np.append(targets, 0), np.append(slacks, HEIGHT_SLACK)
        weights = stems * rake(shares, columns, targets, slacks)
        return weights, bool(np.abs(values[exact] @ weights / goals[exact] - 1).max() < MET)

    def _without_traces(
        self, trees: Indices, weights: Floats, wanted: Floats, met: bool
    ) -> TreeList:
        if self._class is None or self._species is None:
            return trees, weights
        basal_area = weights * self.amounts[1, trees]
        share = np.maximum(weights / weights.sum(), basal_area / basal_area.sum())
        classes, species = self._class[trees], self._species[trees]
        of_class, largest = np.bincount(classes, share)[classes], np.zeros(species.max() + 1)
        np.maximum.at(largest, species, of_class)
        kept = of_class >= np.minimum(TRACE, largest[species])
        kept &= np.bincount(species, share)[species] >= TRACE
        if kept.all() or not kept.any():
            return trees, weights
        gain = np.bincount(species, basal_area)[species[kept]]
        pooled = weights[kept] * gain / np.bincount(species, basal_area * kept)[species[kept]]
        if not met:
            return trees[kept], pooled
        as_before = np.where(np.arange(len(wanted)) < 3, wanted, np.nan)
        measured = basal_area * np.isfinite(self.height_m[trees])
        if measured.any():
            as_before[-1] = measured @ np.nan_to_num(self.height_m[trees]) / measured.sum()
        raked, met = self._rake(trees[kept], pooled / pooled.sum(), as_before, EXACT_SLACK)
        return (trees[kept], raked) if met else (trees, weights)


def is_listed(attribute: Attribute) -> bool:
    """Whether it is a sum over the trees of a list, which are alive and know no layer."""
    trees = attribute.trees
    return bool(attribute.per_tree) and not attribute.is_size and trees.live and not trees.layer


def tree_amounts(trees: pd.DataFrame, attribute: Attribute) -> Floats:
    """What each tree adds to an amount."""
    return np.where(belongs(trees, attribute.trees), per_tree(trees, attribute.per_tree or ""), 0)


def lendable(trees: pd.DataFrame, plot_ids: pd.Index) -> tuple[Indices, Indices]:
    """The rows of the live trees of these plots, and the position of each one's plot."""
    plot = plot_ids.get_indexer(trees["plot_id"])
    usable = (per_tree(trees, "trees_per_ha") > 0) & (per_tree(trees, "dbh_cm") > 0)
    rows = np.flatnonzero((plot >= 0) & usable & np.asarray(trees.get("live", True), bool))
    return rows, plot[rows]


def _slack(attribute: Attribute) -> float:
    """A part that was asked for by species or size must not overrule the margins."""
    usual = MARGIN_SLACKS["species"] if attribute.is_narrowed else OTHERS_SLACK
    return MARGIN_SLACKS.get(attribute.split or "", usual)


def _variety(weights: Floats, shares: Floats) -> float:
    """exp(-KL divergence): the share of the trees that raking has in effect left in play."""
    raked = weights / weights.sum()
    return float(np.exp(-raked @ np.log(np.maximum(raked, 1e-300) / shares)))
