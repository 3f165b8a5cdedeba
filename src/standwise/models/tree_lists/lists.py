"""Tree lists that add up to given stems, basal area and volume, and come close to other targets.

A *unit* is a cell or a plot. ``mix`` is lists by units: the weight of each unit in each list. A
list's *donors* are the plots that lend it their trees. ``pool`` is the ``DonorTrees`` (see
``donor_trees``): all the real trees that a list may be made of. A large survey is split into
*blocks* of neighbouring plots (see ``gaussian_process.blocks``).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import csc_array, csr_array, diags_array, eye_array

from standwise.attributes import Attribute
from standwise.errors import InputError
from standwise.models.frame import Floats
from standwise.models.gaussian_process.blocks import PlotBlocks
from standwise.models.tree_lists.amounts import SUMS, VOLUME
from standwise.models.tree_lists.donor_trees import DonorTrees, donor_rows
from standwise.models.tree_lists.donors import DonorSearch
from standwise.models.tree_lists.drawing import draw_list
from standwise.models.tree_lists.drawn import DrawnLists
from standwise.models.tree_lists.moving import ListedTrees
from standwise.models.tree_lists.targets import ListTargets

CEILING = "ceiling_m"
"""The column of the targets that has the greatest height that a list's trees may have."""
MAX_MISS = 1e-4
"""A list has moved its targets if it misses one of the exact sums by more than this share."""


@dataclass(frozen=True)
class TreeLists:
    """Makes tree lists for cells, plots or stands from the live trees of the plots.

    Make one with ``fit``, and then ``draw`` lists from it.
    """

    trees: pd.DataFrame
    plot_ids: list
    """The plots that may be donors."""
    search: DonorSearch | None = None
    """The search for donors. It is None if no plot has trees, or if the donors come from elsewhere,
    as those of k-NN do."""

    @classmethod
    def fit(
        cls, trees: pd.DataFrame, plots: pd.DataFrame, seed: int = 0, covariates: Sequence[str] = ()
    ) -> Self:
        """Learn how the plots' diameters and species follow their predictors.

        Parameters
        ----------
        trees
            A row for each tree, with ``plot_id``, ``species``, ``dbh_cm`` and ``trees_per_ha``. It
            may also have ``live``, ``height_m`` and one tree's quantities, such as ``volume_m3``.
        plots
            The plots' predictors, as an estimator takes them, indexed by plot id. The trees of any
            other plots are never used.
        seed
            Seeds the sample of plots from which the variances of a large survey are estimated.
        covariates
            The columns of ``plots`` that are covariates.

        Returns
        -------
        TreeLists
            The fitted object.
        """
        _, plot = donor_rows(trees, plots.index)
        stocked = plots.iloc[np.unique(plot)]
        rows, plot = donor_rows(trees, stocked.index)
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
        *,
        resize: bool = False,
    ) -> DrawnLists:
        """Return a tree list for each unit, or for each area.

        Parameters
        ----------
        units
            The predictors of some cells or plots.
        targets
            A row for each list. Its ``stems``, ``basal_area`` and ``volume`` are met, as far as it
            has them, and its ``lorey_height`` is approached. A row in which none of the three is
            above zero gets no trees. Resized trees are no taller than its ``ceiling_m``.
        areas
            Areas by units: weights that average the units of each area.
        share
            How much of each unit is forest and not open ground. By default, all of it.
        others
            The further amounts in ``targets`` that the lists should approach.
        resize
            If true, the trees take new diameters, heights and quantities, as in a run. If false, a
            moved tree is replaced by the nearest real one, so that a list is nothing but weights
            on the plots' own trees.

        Returns
        -------
        DrawnLists
            The lists' ``weights`` and ``records``, the ``targets`` that they reach, and whether
            any had to be ``moved``.
        """
        mix = eye_array(len(units)) if areas is None else areas
        mix = csc_array(mix if share is None else mix @ diags_array(share, dtype=float))
        if mix.shape[0] != len(targets):
            raise InputError(f"There are {len(targets)} rows of targets for {mix.shape[0]} lists.")
        if self.search is None or len(blocks := PlotBlocks.split(self.search.plots)) == 1:
            return self._draw_in_one_block(units, targets, mix, others, resize)

        # In a large survey, a list is drawn from the block of plots in which most of its area lies.
        block_of_unit = blocks.locate(self.search.kernel.inputs(units), self.search.plots)
        in_blocks = mix @ eye_array(len(blocks), format="csr")[block_of_unit]
        block_of_list = in_blocks.toarray().argmax(axis=1)
        plot_of_tree, parts = pd.Index(self.plot_ids).get_indexer(self.trees["plot_id"]), []
        for number in np.unique(block_of_list):
            plots, lists = blocks.rows[number], np.flatnonzero(block_of_list == number)
            trees = np.flatnonzero(np.isin(plot_of_tree, plots))
            plot_ids = [self.plot_ids[plot] for plot in plots]
            local = TreeLists(self.trees.iloc[trees], plot_ids, self.search.among(plots))
            local_mix = mix[lists]
            used = np.flatnonzero(np.diff(local_mix.indptr))
            drawn = local._draw_in_one_block(
                units.iloc[used], targets.iloc[lists], local_mix[:, used], others, resize
            )
            # Renumber the columns, from this block's trees to all the trees.
            local_weights, shape = drawn.weights, (len(lists), len(self.trees))
            entries = local_weights.data, trees[local_weights.indices], local_weights.indptr
            parts.append(replace(drawn, weights=csr_array(entries, shape)))
        # The parts are in order of block. The double argsort restores the order of ``targets``.
        return DrawnLists.joined(parts, np.argsort(np.argsort(block_of_list, kind="stable")))

    def draw_from(
        self, plot_weights: Floats, targets: pd.DataFrame, others: Sequence[Attribute] = ()
    ) -> DrawnLists:
        """Return lists of resized trees from given donors. ``plot_weights`` is lists by plots."""
        pool = self._pool(targets, others)
        has_donors = plot_weights @ pool.plot_stems > 0
        plot_weights = np.where(has_donors[:, None], plot_weights, 1 / len(self.plot_ids))
        return self._draw_all(pool, plot_weights, targets, resize=True)

    def _pool(self, targets: pd.DataFrame, others: Sequence[Attribute]) -> DonorTrees:
        return DonorTrees(self.trees, self.plot_ids, others, needs_volume="volume" in targets)

    def _draw_in_one_block(
        self,
        units: pd.DataFrame,
        targets: pd.DataFrame,
        mix: csc_array,
        others: Sequence[Attribute],
        resize: bool,
    ) -> DrawnLists:
        """Choose every list's donors among all of this object's plots, and draw the lists."""
        pool = self._pool(targets, others)
        plot_weights = np.zeros((len(targets), len(self.plot_ids)))
        if self.search is not None:
            kriged = self.search.kriging_weights(units, mix)
            for row, amounts in enumerate(_target_amounts(pool, targets)):
                plot_weights[row] = self.search.donor_weights(kriged[:, row], pool, amounts)
            if targets.columns.intersection(SUMS).empty:
                plot_weights *= mix.sum(axis=1)[:, None]
        return self._draw_all(pool, plot_weights, targets, resize)

    def _draw_all(
        self, pool: DonorTrees, plot_weights: Floats, targets: pd.DataFrame, resize: bool
    ) -> DrawnLists:
        """Draw each list from its donors, and compare what it adds up to with its targets."""
        if len(given := targets.columns.intersection(SUMS)):
            plot_weights = plot_weights * (targets[given] > 0).any(axis=1).to_numpy()[:, None]
        heights = targets.reindex(columns=["lorey_height", CEILING]).fillna({CEILING: np.inf})
        lists, sums = [], np.zeros((len(targets), len(pool.names)))
        rows = zip(_target_amounts(pool, targets), heights.to_numpy(float), strict=True)
        for row, (amounts, (lorey_height_m, ceiling_m)) in enumerate(rows):
            list_targets = ListTargets(amounts, lorey_height_m, ceiling_m)
            trees, sums[row] = draw_list(pool, plot_weights[row], list_targets, resize)
            lists.append(trees)

        wanted = targets.reindex(columns=pool.names).to_numpy(float)
        is_sum = np.isin(pool.names, SUMS)
        moved = (np.abs(sums - wanted) > MAX_MISS * np.abs(wanted))[:, is_sum].any(axis=1)
        # Publish what the list adds up to for all the other amounts, but for the exact sums only if
        # the list missed one of them. A target that was not given stays NaN.
        is_replaced = np.isfinite(sums + wanted) & (moved[:, None] | ~is_sum)
        reached = pd.DataFrame(np.where(is_replaced, sums, wanted), targets.index, pool.names)
        published = targets.assign(**reached[reached.columns.intersection(targets.columns)])
        weights, sizes = _stacked(pool, lists, len(self.trees))
        return DrawnLists(weights, published, moved, sizes if resize else None)


def _target_amounts(pool: DonorTrees, targets: pd.DataFrame) -> Floats:
    """Return lists by amounts, with NaN for each that is left to follow the others."""
    amounts = targets.reindex(columns=pool.names).to_numpy(float, copy=True)
    # No trees have stems without basal area, or the reverse, so such a zero cannot be a target.
    exact = amounts[:, : len(SUMS)]
    exact[exact <= 0] = np.nan
    if not pool.has_volume:
        exact[:, VOLUME] = np.nan
    return amounts


def _stacked(
    pool: DonorTrees, lists: Sequence[ListedTrees], tree_count: int
) -> tuple[csr_array, pd.DataFrame]:
    """Return the ``weights`` of some lists and their records' sizes, as ``DrawnLists`` has them."""
    counts = np.array([len(trees.donors) for trees in lists], np.intp)
    lists = lists or [ListedTrees.as_measured(pool, np.zeros(0, np.intp), np.zeros(0))]
    rows = pool.rows[np.concatenate([trees.donors for trees in lists])]
    # Scipy would otherwise sort the entries when it saw fit, and part them from their sizes.
    order = np.argsort(np.repeat(np.arange(len(counts)), counts) * tree_count + rows)
    trees_per_ha = np.concatenate([trees.trees_per_ha for trees in lists])
    entries = trees_per_ha[order], rows[order], np.append(0, counts.cumsum())
    sizes = np.hstack([[trees.dbh_cm, trees.height_m, *trees.quantities] for trees in lists])
    columns = ["dbh_cm", "height_m", *pool.columns]
    return csr_array(entries, (len(counts), tree_count)), pd.DataFrame(
        sizes.T[order], None, columns
    )
