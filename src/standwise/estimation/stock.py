"""The stock table: every amount by species and size class, summed from an area's tree list.

An *amount* is a per-hectare attribute, such as stems or volume. A stock table has a row for each
species and a column for each size class, and then a last row and a last column that total them.

- An *entry* is one species in one size class.
- A *margin* is the total of one species, or of one size class.
- The *whole* is the total of all the trees, in the last row and the last column.

Stock tables are held as arrays of areas by species by size classes by amounts. ``docs/stock.md``
explains their errors.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from standwise.attributes import Attribute
from standwise.field.diameters import observed_tree_weights
from standwise.field.stock import ALL, StockClasses
from standwise.inventory.model import Inventory
from standwise.models.frame import Floats
from standwise.models.tree_lists.amounts import tree_amounts

_CLASSES = slice(None, -1)
"""Along the axis of species or of size classes: every position but the total."""
_TOTAL = slice(-1, None)
"""The total on such an axis. As a slice it keeps the axis, and so broadcasts over the classes."""
_TINY = 1e-300
"""Stands in for a mean of zero, so that 0 / 0 gives 0."""


@dataclass(frozen=True)
class Stock:
    """Makes the stock tables of tree lists, and works out their errors."""

    classes: StockClasses
    amounts: list[Attribute]
    dispersion: Floats
    """Species by size classes by amounts: the variance among the plots, divided by their mean.
    It says how patchy each entry is."""

    @classmethod
    def of(cls, model: Inventory) -> Self | None:
        """Return the stock tables' maker for a model, or None if the model has no trees."""
        classes, trees, amounts = model.stock, model.trees, model.tree_sums
        if classes is None or trees is None:
            return None
        tree_weights = observed_tree_weights(trees, model.plots_.index)
        plot_tables = _tables(classes, amounts, trees, tree_weights)
        dispersion = plot_tables.var(axis=0) / np.maximum(np.abs(plot_tables).mean(axis=0), _TINY)
        # A tree list may shift diameters, and so fill an entry that is empty on every plot. That
        # entry is taken to be as patchy as its species.
        dispersion = np.where(dispersion > 0, dispersion, dispersion[:, _TOTAL])
        return cls(classes, amounts, dispersion)

    @property
    def names(self) -> list[str]:
        """The names of the amounts."""
        return [amount.name for amount in self.amounts]

    def summed(self, records: pd.DataFrame, per_hectare: sparse.csr_array) -> Floats:
        """Return the table of each tree list. ``per_hectare`` is lists by ``records``."""
        return _tables(self.classes, self.amounts, records, per_hectare)

    def errors(self, mean: Floats, se: pd.DataFrame) -> Floats:
        """Return the standard errors of the stock tables ``mean``, in an array of the same shape.

        ``se`` is areas by attributes. Of a stock table, it has only what is modelled: the whole of
        each amount, and the basal area of each margin. The other errors are derived from those.
        """
        basal_area = self.names.index("basal_area")
        modelled_se = self._modelled_basal_area_errors(se)
        whole_se = se[self.names].to_numpy()[:, None, None]
        # An entry's variance is in proportion to how much it holds, and to how patchy it is.
        relative_variances = np.abs(mean) * self.dispersion

        # Empty entries give NaN or infinity here. Their errors are set to zero afterwards.
        with np.errstate(divide="ignore", invalid="ignore"):
            # The modelled errors give the factor of that proportion for each margin. An entry
            # takes the factor of its species or of its size class, whichever is the less certain.
            factors = modelled_se**2 / relative_variances[..., basal_area]
            species_factors = factors[:, _CLASSES, _TOTAL]
            size_factors = factors[:, _TOTAL, _CLASSES]
            factors[:, _CLASSES, _CLASSES] = np.fmax(species_factors, size_factors)
            variances = factors[..., None] * relative_variances

            # Those factors came from basal area, so they miss the modelled variance of another
            # amount's whole by some ratio. The more of the whole an entry holds, the more of that
            # ratio it takes.
            whole_ratios = whole_se**2 / variances[:, _TOTAL, _TOTAL]
            share_of_whole = np.clip(mean / mean[:, _TOTAL, _TOTAL], 0, 1)
            variances *= whole_ratios**share_of_whole
        errors = np.sqrt(np.nan_to_num(variances, posinf=0))

        # Whatever is modelled keeps its own error exactly.
        is_derived = np.isnan(modelled_se)
        errors[..., basal_area] = np.where(is_derived, errors[..., basal_area], modelled_se)
        errors[:, _TOTAL, _TOTAL] = whole_se
        return errors

    def _modelled_basal_area_errors(self, se: pd.DataFrame) -> Floats:
        """Return areas by species by size classes: basal area's errors, or NaN for the entries."""
        whole_se = se[["basal_area"]].to_numpy()

        def errors_of(margin: list[Attribute]) -> Floats:
            # A lone species or size class is the whole, and has no model of its own.
            return se[[part.name for part in margin]].to_numpy() if len(margin) > 1 else whole_se

        species_margin, size_margin = self.classes.margins
        errors = np.full((len(se), len(species_margin) + 1, len(size_margin) + 1), np.nan)
        errors[:, _CLASSES, _TOTAL] = errors_of(species_margin)[:, :, None]
        errors[:, _TOTAL, _CLASSES] = errors_of(size_margin)[:, None, :]
        errors[:, _TOTAL, _TOTAL] = whole_se[:, :, None]
        return errors

    def rows(self, mean: Floats, se: Floats, dbh_factor: float) -> pd.DataFrame:
        """Return stock tables in long form: a row for each area, species, size class and amount.

        Entries and margins without trees are left out. The column ``area`` has the position of the
        area in ``mean``. ``dbh_factor`` converts centimetres to the unit of the size labels.
        """
        is_shown = mean[..., self.names.index("stems")] > 0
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
                "mean_se": se[places],
            }
        )


def _tables(
    classes: StockClasses, amounts: list[Attribute], trees: pd.DataFrame, weights: sparse.csr_array
) -> Floats:
    """Return a stock table for each tree list. ``weights`` is lists by trees, per hectare."""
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
