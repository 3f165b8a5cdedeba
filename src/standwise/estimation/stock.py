"""The stock table: every amount by species and size class, summed from an area's tree list.

An *amount* is a per-hectare attribute, such as stems or volume. A stock table has a row for each
species and a column for each size class, and then a last row and a last column that total them.

- An *entry* is one species in one size class.
- A *subtotal* is the total of one species, or of one size class.
- The *whole* is the total of all the trees, in the last row and the last column.

Stock tables are held as arrays of areas by species by size classes by amounts. ``stock_draws``
gives their errors.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from standwise.attributes import Attribute
from standwise.field.diameters import observed_tree_weights
from standwise.field.stock import ALL, StockClasses
from standwise.inventory.model import Inventory
from standwise.models.frame import Floats
from standwise.models.tree_lists.amounts import is_listed, tree_amounts

_CLASSES = slice(None, -1)
"""Along the axis of species or of size classes: every position but the total."""
_TOTAL = slice(-1, None)
"""The total on such an axis. As a slice it keeps the axis, and so broadcasts over the classes."""
_TINY = 1e-300
"""Stands in for a mean of zero, so that 0 / 0 gives 0."""


TableCells = tuple[list[int], list[int]]
"""The rows and the columns of some cells of a table, which index it."""


class StockTables(NamedTuple):
    """The stock tables of some areas, with their standard errors and 90% intervals."""

    mean: Floats
    se: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True)
class Stock:
    """Makes the stock tables of tree lists, and holds what the plots' own tables show."""

    classes: StockClasses
    amounts: list[Attribute]
    patchiness: Floats
    """Species by size classes: the variance of basal area among the plots, over its mean."""
    per_basal_area: Floats
    """Size classes by amounts: the plots' amount for each m² of basal area."""
    ratio_scatter: Floats
    """Size classes by amounts: how far an entry's amount on the plots strays from what its basal
    area implies, relative to how much its basal area varies. Both are standard deviations."""

    @classmethod
    def of(cls, model: Inventory) -> Self | None:
        """Return the stock tables' maker for a model, or None if the model has no trees."""
        classes, trees, amounts = model.stock, model.trees, model.tree_sums
        if classes is None or trees is None:
            return None
        tree_weights = observed_tree_weights(trees, model.plots_.index)
        plot_tables = sum_stock_tables(classes, amounts, trees, tree_weights)
        basal_area = plot_tables[..., [amount.name for amount in amounts].index("basal_area")]
        patchiness = basal_area.var(axis=0) / np.maximum(basal_area.mean(axis=0), _TINY)
        # A tree list may shift diameters, and so fill an entry that is empty on every plot. That
        # entry is taken to be as patchy as its species.
        patchiness = np.where(patchiness > 0, patchiness, patchiness[:, _TOTAL])
        by_size = plot_tables[:, -1, _CLASSES].sum(axis=0)
        area_by_size = basal_area[:, -1, _CLASSES].sum(axis=0)
        per_basal_area = by_size / np.maximum(area_by_size, _TINY)[:, None]
        entries, areas = plot_tables[:, _CLASSES, _CLASSES], basal_area[:, _CLASSES, _CLASSES, None]
        implied = areas * entries.sum(axis=0) / np.maximum(areas.sum(axis=0), _TINY)
        stray, usual = (part.var(axis=0).sum(axis=0) for part in (entries - implied, implied))
        ratio_scatter = np.sqrt(stray / np.maximum(usual, _TINY))
        return cls(classes, amounts, patchiness[_CLASSES, _CLASSES], per_basal_area, ratio_scatter)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of one area's table."""
        species_count, size_count = self.classes.shape
        return species_count + 1, size_count + 1, len(self.amounts)

    @property
    def wholes_first(self) -> list[Attribute]:
        """The amounts, each after any amount that it is a part of."""
        by_name = {amount.name: amount for amount in self.amounts}
        wholes = {amount.name: by_name.keys() & {amount.whole} for amount in self.amounts}
        return [by_name[name] for name in TopologicalSorter(wholes).static_order()]

    @property
    def names(self) -> list[str]:
        """The names of the amounts."""
        return [amount.name for amount in self.amounts]

    def cells_of(self, attributes: Sequence[Attribute]) -> dict[str, dict[str, TableCells]]:
        """Return the attributes that are sums of the table's cells, by the amount that they sum.

        Besides the amounts themselves, such an attribute may be a part like ``volume:PIAB:>47.5``.
        """
        limits = (0.0, *self.classes.sizes_cm, np.inf)
        amount_of = {amount.per_tree: amount.name for amount in self.amounts}
        found: dict[str, dict[str, TableCells]] = {name: {} for name in self.names}
        for attribute in attributes:
            trees = attribute.trees
            if not is_listed(attribute) or attribute.per_tree not in amount_of:
                continue
            rows = _rows_of(self.classes, trees.species)
            if rows and set(trees.dbh_cm) <= set(limits) and attribute not in self.classes.parts:
                sizes = list(range(*map(limits.index, trees.dbh_cm)))
                sizes = [-1] if len(sizes) == len(limits) - 1 else sizes
                cells = [row for row in rows for _ in sizes], sizes * len(rows)
                found[amount_of[attribute.per_tree]][attribute.name] = cells
        return found

    def summed(self, records: pd.DataFrame, per_hectare: sparse.csr_array) -> Floats:
        """Return the table of each tree list. ``per_hectare`` is lists by ``records``."""
        return sum_stock_tables(self.classes, self.amounts, records, per_hectare)

    def rows(self, tables: StockTables, dbh_factor: float) -> pd.DataFrame:
        """Return stock tables in long form: a row for each area, species, size class and amount.

        Entries without trees are left out, and so are the subtotals of a bare area. The column
        ``area`` has the position of the area among the tables. ``dbh_factor`` converts centimetres
        to the unit of the size labels.
        """
        mean = tables.mean
        is_shown = mean[..., self.names.index("stems")] > 0
        has_trees = is_shown[:, _TOTAL, _TOTAL].copy()
        is_shown[:, _TOTAL] = is_shown[:, :, _TOTAL] = has_trees
        is_shown[:, _TOTAL, _TOTAL] = True  # even a bare area has rows for its whole
        places = np.nonzero(np.broadcast_to(is_shown[..., None], mean.shape))
        area, species, size, amount = places
        size_labels = self.classes.size_labels(dbh_factor)
        return pd.DataFrame(
            {
                "area": area,
                "species": pd.Categorical.from_codes(species, [*self.classes.species, ALL]),
                "size": pd.Categorical.from_codes(size, [*size_labels, ALL]),
                "attribute": pd.Categorical.from_codes(amount, self.names),
                "mean": mean[places],
                "mean_se": tables.se[places],
                "mean_low": tables.low[places],
                "mean_high": tables.high[places],
            }
        )


def _rows_of(classes: StockClasses, species: Sequence[str] | None) -> list[int]:
    """Return the rows that hold just these species, if any do. All of them are the last row."""
    rows = {row: set(codes) for row, codes in enumerate(classes.species.values())}
    chosen = [row for row, codes in rows.items() if species is None or codes & set(species)]
    if species is not None and any(rows[row] - set(species) for row in chosen):
        return []
    return [-1] if len(chosen) == len(rows) else chosen


def sum_stock_tables(
    classes: StockClasses, amounts: list[Attribute], trees: pd.DataFrame, weights: sparse.csr_array
) -> Floats:
    """Return a stock table for each tree list. ``weights`` is lists by trees, per hectare.

    A tree adds nothing to an amount that it lacks.
    """
    list_count = weights.shape[0]
    species_count, size_count = classes.shape
    shape = list_count, species_count, size_count

    # Number the entries of all the tables in one series, and find each listed tree's number.
    listed = weights.tocoo()
    tree_list, tree, per_hectare = listed.row, listed.col, listed.data
    entry = tree_list * (species_count * size_count) + classes.cell_of(trees)[tree]

    tables = np.zeros((list_count, species_count + 1, size_count + 1, len(amounts)))
    for number, amount in enumerate(amounts):
        per_tree = np.nan_to_num(tree_amounts(trees, amount))
        sums = np.bincount(entry, per_hectare * per_tree[tree], minlength=np.prod(shape))
        tables[:, _CLASSES, _CLASSES, number] = sums.reshape(shape)
    tables[:, _TOTAL] = tables.sum(axis=1, keepdims=True)
    tables[:, :, _TOTAL] = tables.sum(axis=2, keepdims=True)
    return tables
