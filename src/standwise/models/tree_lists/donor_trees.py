"""The plots' trees that lists are made of, as arrays, and the quantities of such a tree once moved.

A saved model holds each tree's volume, products, biomass and value, but not the equations behind
them. So a tree that was moved to another size takes its quantities from a *template*: the thickest
real tree of its species that is no thicker than itself. They are scaled by the ratio of the two
trees' diameters squared times their heights, which is near one.

A *quantity* belongs to one tree, such as its volume in m³. An *amount* is a sum per hectare over
some of the trees, such as the volume of spruce. A *slack* says how loosely ``calibration`` holds
a sum to its target; near zero, the sum is met.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from standwise.attributes import ATTRIBUTES, Attribute
from standwise.field.attributes import per_tree, tree_basal_area_m2
from standwise.models.frame import Floats, Indices
from standwise.models.tree_lists.amounts import BASAL_AREA, PART_SLACK, STEMS, SUMS, WHOLE_SLACK

_FROM_DIAMETER = ["stem", "basal_area_m2"]
"""The first two values per tree, which need no template: a count of 1, and the basal area."""


def donor_rows(trees: pd.DataFrame, plot_ids: pd.Index) -> tuple[Indices, Indices]:
    """Return the rows of these plots' live trees, and the position of each one's plot."""
    plot = plot_ids.get_indexer(trees["plot_id"])
    is_usable = (per_tree(trees, "trees_per_ha") > 0) & (per_tree(trees, "dbh_cm") > 0)
    rows = np.flatnonzero((plot >= 0) & is_usable & np.asarray(trees.get("live", True), bool))
    return rows, plot[rows]


class DonorTrees:
    """The live trees of the donor plots, sorted by species and then by diameter.

    Parameters
    ----------
    trees, plot_ids
        A table of trees, and the plots whose trees may be used.
    others
        The amounts to keep account of, beside stems, basal area and volume.
    needs_volume
        If true, a plot with a tree of unknown volume is no donor, unless that is so of all plots.
    """

    def __init__(
        self, trees: pd.DataFrame, plot_ids: list, others: Sequence[Attribute], needs_volume: bool
    ) -> None:
        rows, plot = donor_rows(trees, pd.Index(plot_ids))
        lacks_volume = np.isin(plot, plot[np.isnan(per_tree(trees, "volume_m3")[rows])])
        self.has_volume = not lacks_volume.all()
        if needs_volume and self.has_volume:
            rows, plot = rows[~lacks_volume], plot[~lacks_volume]
        species, codes = pd.factorize(trees["species"], sort=True, use_na_sentinel=False)
        dbh_cm, height_m = per_tree(trees, "dbh_cm"), per_tree(trees, "height_m")
        order = np.lexsort((plot, height_m[rows], dbh_cm[rows], species[rows]))
        rows = rows[order]

        self.rows, self.plot, self.species = rows, plot[order], species[rows]
        self.dbh_cm, self.height_m = dbh_cm[rows], height_m[rows]
        self.trees_per_ha = per_tree(trees, "trees_per_ha")[rows]
        self.plot_stems = np.bincount(self.plot, self.trees_per_ha, len(plot_ids))
        self.least_dbh_cm = self.dbh_cm.min(initial=np.inf)
        """The thinnest tree that was measured, which stands for the inventory's threshold."""
        self.first_of_species = np.searchsorted(self.species, self.species)
        """For each tree, the position of the thinnest tree of its species."""
        # One sorted number for both species and diameter: species 2 at 31.5 cm is 20031.5.
        self._species_offset = self.species * 1e4  # more than any diameter
        self._sort_key = self._species_offset + self.dbh_cm

        amounts = [*(ATTRIBUTES[name] for name in SUMS), *others]
        self.names = [amount.name for amount in amounts]
        self.slacks = np.array(
            [PART_SLACK if amount.is_narrowed else WHOLE_SLACK for amount in amounts]
        )
        """The slack with which each amount is calibrated, unless it is one of the exact sums."""
        wholes = (amount.whole if amount.whole in self.names else amount.name for amount in amounts)
        self.whole = np.array([self.names.index(str(name)) for name in wholes])
        """For each amount, the position of the amount that it is a part of, or else its own."""
        self.basal_area_parts = np.flatnonzero(
            [amount.whole == SUMS[BASAL_AREA] for amount in amounts]
        )

        # For each amount: ``_column`` is the value per tree that it sums, ``_limits_cm`` is its
        # range of diameters, and ``_takes_species`` says which species it counts.
        columns = list(dict.fromkeys(str(amount.per_tree) for amount in amounts))
        self.columns = columns[len(_FROM_DIAMETER) :]
        """The names of the quantities, of which the volume is first."""
        self.quantities = np.array([per_tree(trees, column)[rows] for column in self.columns])
        self._column = np.array([columns.index(str(amount.per_tree)) for amount in amounts])
        self._limits_cm = np.array([amount.trees.dbh_cm for amount in amounts]).T[..., None]
        self._takes_species = np.array(
            [
                codes.isin(codes if amount.trees.species is None else amount.trees.species)
                for amount in amounts
            ]
        )
        timber = [amount.per_tree for amount in amounts if amount.is_timber]
        self._is_timber = np.array([column in timber for column in self.columns])
        self._least_height_m = self._least_heights_for_timber()

    def __len__(self) -> int:
        return len(self.rows)

    def amounts(self, trees: Indices, dbh_cm: Floats, quantities: Floats) -> Floats:
        """Return amounts by trees: what one of each adds, at these diameters and quantities."""
        columns = np.vstack([np.ones(len(trees)), tree_basal_area_m2(dbh_cm), quantities])
        (lower_cm, upper_cm), rounded = self._limits_cm, dbh_cm.round(9)
        is_counted = self._takes_species[:, self.species[trees]]
        is_counted &= (rounded >= lower_cm) & (rounded < upper_cm)
        return np.where(is_counted, columns[self._column], 0)

    @cached_property
    def mean_trees(self) -> Floats:
        """Amounts by plots: what the mean tree of each plot holds. It is NaN without trees."""
        amounts = np.nan_to_num(self.amounts(np.arange(len(self)), self.dbh_cm, self.quantities))
        count = len(self.plot_stems)
        sums = np.array([np.bincount(self.plot, row * self.trees_per_ha, count) for row in amounts])
        return sums / np.where(sums[STEMS] > 0, sums[STEMS], np.nan)

    def templates(self, trees: Indices, dbh_cm: Floats) -> Indices:
        """Return the template of each of some trees, once it has been moved to this diameter.

        If a species has real trees of 20, 24 and 30 cm, one that is moved to 27 cm takes that of
        24.
        """
        keys = self._sort_key
        end = np.searchsorted(keys, self._species_offset[trees] + dbh_cm, side="right")
        start = np.searchsorted(keys, keys[end - 1])
        # Real trees of equal diameter take turns, and a tree that stays among them is its own.
        return start + (trees - start) % (end - start)

    def quantities_at(self, trees: Indices, dbh_cm: Floats, height_m: Floats) -> Floats:
        """Return quantities by trees, for some trees that have been moved to these sizes.

        A tree that is too short for its template's products takes a thinner template. If it is too
        short for all of them, it holds no timber.
        """
        templates, first = self.templates(trees, dbh_cm), self.first_of_species[trees]
        without_timber = []
        for position in np.flatnonzero(height_m < self._least_height_m[templates]):
            needed_m = self._least_height_m[first[position] : templates[position]]
            suitable = np.flatnonzero(needed_m <= height_m[position])
            if len(suitable):
                templates[position] = first[position] + suitable[-1]
            else:
                without_timber.append(position)
        height_ratio = height_m / self.height_m[templates]
        ratio = (dbh_cm / self.dbh_cm[templates]) ** 2 * np.where(height_ratio > 0, height_ratio, 1)
        quantities = self.quantities[:, templates] * ratio
        if without_timber:
            quantities[np.ix_(self._is_timber, without_timber)] = 0
        return quantities

    def _least_heights_for_timber(self) -> Floats:
        """Return the height from which a tree as thick as each real one can hold its products.

        For each product, that is the shortest real tree of the species that holds the product and
        is no thicker. So no moved tree holds a product unless a smaller real tree does.
        """
        least_m = np.zeros(len(self))
        for holds in self.quantities[self._is_timber] > 0:
            heights = pd.Series(np.where(holds, self.height_m, np.nan))
            least_m = np.fmax(least_m, heights.groupby(self.species).cummin().to_numpy())
        return least_m
