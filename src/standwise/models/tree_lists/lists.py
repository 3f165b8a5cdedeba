"""Tree lists that add up to given stems, basal area and volume, and come close to the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array, diags_array, eye_array, vstack

from standwise.attributes import Attribute
from standwise.errors import InputError
from standwise.models.frame import Floats, Indices
from standwise.models.gaussian_process.blocks import PlotBlocks
from standwise.models.tree_lists.donors import DonorSearch
from standwise.models.tree_lists.lending import MET, SUMS, Lender, lendable


@dataclass(frozen=True)
class Raked:
    weights: csr_array
    """Trees per hectare: a row for each list, and a column for each row of the trees."""
    targets: pd.DataFrame
    """The targets, with the values that the lists add up to wherever those differ."""
    moved: NDArray[np.bool_]
    """No trees reach the stems, basal area and volume that were wanted."""

    @classmethod
    def joined(cls, parts: Sequence[Self], order: Indices) -> Self:
        return cls(
            vstack([it.weights for it in parts], "csr")[order],
            pd.concat([it.targets for it in parts]).iloc[order],
            np.concatenate([it.moved for it in parts])[order],
        )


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
        stocked = plots.iloc[np.unique(lendable(trees, plots.index)[1])]
        rows, plot = lendable(trees, stocked.index)
        if not len(rows):
            return cls(trees, [])
        search = DonorSearch.fit(trees.iloc[rows], plot, stocked, seed, covariates)
        return cls(trees, stocked.index.tolist(), search)

    def draw(
        self,
        units: pd.DataFrame,
        targets: pd.DataFrame,
        areas: csr_array | None = None,
        share: Floats | None = None,
        others: Sequence[Attribute] = (),
        class_width_cm: float | None = None,
    ) -> Raked:
        """A list for each unit, or for each row of ``areas``, whose weights average the units.

        ``targets`` has a row for each list. Its ``stems``, ``basal_area`` and ``volume`` are met,
        as far as it has them; its ``lorey_height`` and the ``others`` amounts are approached.
        ``share`` is how much of each unit is forest and not open ground. A row whose targets are
        all missing gets no trees. With a class width, no class of a species holds a mere trace.
        """
        mix = eye_array(len(units)) if areas is None else areas
        mix = csc_array(mix if share is None else mix @ diags_array(share, dtype=float))
        if mix.shape[0] != len(targets):
            raise InputError(f"There are {len(targets)} rows of targets for {mix.shape[0]} lists.")
        if self.search is None or len(districts := PlotBlocks.split(self.search.plots)) == 1:
            return self._draw(units, targets, mix, others, class_width_cm)
        # In a large survey, a list is drawn from the district in which most of its area lies.
        holding = districts.locate(self.search.kernel.inputs(units), self.search.plots)
        home = (mix @ eye_array(len(districts), format="csr")[holding]).toarray().argmax(axis=1)
        plot, parts = pd.Index(self.plot_ids).get_indexer(self.trees["plot_id"]), []
        for number in np.unique(home):
            plots, rows = districts.rows[number], np.flatnonzero(home == number)
            trees, ids = np.flatnonzero(np.isin(plot, plots)), [self.plot_ids[it] for it in plots]
            local = TreeLists(self.trees.iloc[trees], ids, self.search.among(plots))
            used = np.flatnonzero(np.diff((own := mix[rows]).indptr))
            how = targets.iloc[rows], own[:, used], others, class_width_cm
            raked = local._draw(units.iloc[used], *how)
            among_all = raked.weights @ eye_array(len(self.trees), format="csr")[trees]
            parts.append(replace(raked, weights=among_all))
        return Raked.joined(parts, np.argsort(np.argsort(home, kind="stable")))

    def _draw(
        self,
        units: pd.DataFrame,
        targets: pd.DataFrame,
        mix: csc_array,
        others: Sequence[Attribute],
        class_width_cm: float | None,
    ) -> Raked:
        lender = Lender(self.trees, self.plot_ids, others, class_width_cm)
        lent = np.zeros((len(targets), len(self.plot_ids)))
        if self.search is not None:
            kriged, forest = self.search.kriging_weights(units, mix), mix.sum(axis=1)
            rakes_species = any(one.split == "species" for one in others)
            for row, wanted in enumerate(lender.wanted(targets)):
                donors = self.search.donors(kriged[:, row], lender.allowed(wanted), rakes_species)
                lent[row] = donors / lender.plot_stems
                lent[row] *= forest[row] / lent[row].sum()
        return _raked(lender, lent, targets)

    def rake(
        self,
        lent: Floats,
        targets: pd.DataFrame,
        others: Sequence[Attribute] = (),
        class_width_cm: float | None = None,
    ) -> Raked:
        """The same, from the weight that each list gives to each plot."""
        return _raked(Lender(self.trees, self.plot_ids, others, class_width_cm), lent, targets)


def _raked(lender: Lender, lent: Floats, targets: pd.DataFrame) -> Raked:
    wanted, is_free = lender.wanted(targets), targets.columns.intersection(SUMS).empty
    lists = [
        lender.draw(plots * (is_free or (goals[:3] > 0).any()), goals, is_free)
        for plots, goals in zip(lent, wanted, strict=True)
    ]
    starts = np.cumsum([0, *(len(trees) for trees, _ in lists)])
    values = np.concatenate([np.zeros(0), *(weights for _, weights in lists)])
    trees = np.concatenate([np.zeros(0, np.intp), *(trees for trees, _ in lists)])
    weights = csr_array((values, lender.rows[trees], starts), (len(lists), lender.records))
    sums = csr_array((values, trees, starts), (len(lists), len(lender.rows))) @ lender.amounts.T
    wanted = wanted[:, :-1]
    moved = (np.abs(sums - wanted) > 100 * MET * np.abs(wanted))[:, :3].any(axis=1)
    is_reached = np.isfinite(sums + wanted) & (moved[:, None] | (np.arange(sums.shape[1]) >= 3))
    reached = pd.DataFrame(np.where(is_reached, sums, wanted), targets.index, lender.names)
    published = targets.assign(**reached[reached.columns.intersection(targets.columns)])
    return Raked(weights, published, moved)
