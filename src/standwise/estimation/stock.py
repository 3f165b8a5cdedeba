"""The stock table: every amount by species and size, from the same tree lists as all else."""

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


@dataclass(frozen=True)
class Stock:
    """Makes the stock tables of tree lists, and works out their errors.

    The tables are arrays of areas by species by sizes by amounts, with ``all`` as the last species
    and the last size.
    """

    classes: StockClasses
    amounts: list[Attribute]
    dispersion: Floats
    """One table, of each entry's variance among the plots over its mean."""

    @classmethod
    def of(cls, model: Inventory) -> Self | None:
        """Return the stock tables' maker for a model, or None if the model has no trees."""
        classes, trees, amounts = model.stock, model.trees, model.tree_sums
        if classes is None or trees is None:
            return None
        plots = _tables(classes, amounts, trees, observed_tree_weights(trees, model.plots_.index))
        dispersion = plots.var(axis=0) / np.maximum(np.abs(plots).mean(axis=0), 1e-300)
        # A moved tree may enter a size that no plot has of its species, which is then as patchy as
        # the species is.
        dispersion = np.where(dispersion > 0, dispersion, dispersion[:, -1:])
        return cls(classes, amounts, dispersion)

    @property
    def names(self) -> list[str]:
        """The names of the amounts."""
        return [amount.name for amount in self.amounts]

    def summed(self, records: pd.DataFrame, per_hectare: sparse.csr_array) -> Floats:
        """Return the table of each tree list. ``per_hectare`` is lists by ``records``."""
        return _tables(self.classes, self.amounts, records, per_hectare)

    def errors(self, mean: Floats, se: pd.DataFrame) -> Floats:
        """The tables' standard errors, from those of the wholes and of the modelled margins.

        An entry is known no better than the basal area of its species or of its size. It errs as
        the worse of them, in proportion to what it holds and how patchy the plots show it to be.
        """
        basal_area, patchiness = self.names.index("basal_area"), np.abs(mean) * self.dispersion
        known = np.full(mean.shape[:3], np.nan)
        whole, (of_species, of_sizes) = se["basal_area"].to_numpy()[:, None], self.classes.margins
        for margin, places in ((of_species, known[:, :-1, -1]), (of_sizes, known[:, -1, :-1])):
            places[:] = se[[one.name for one in margin]] if margin[1:] else whole
        known[:, -1, -1:] = whole
        with np.errstate(divide="ignore", invalid="ignore"):
            rate = known**2 / patchiness[..., basal_area]
            rate[:, :-1, :-1] = np.fmax(rate[:, :-1, -1:], rate[:, -1:, :-1])
            variances = rate[..., None] * patchiness
            # The more of its whole an entry is, the more it errs as that whole does.
            wholes = se[self.names].to_numpy()[:, None, None] ** 2 / variances[:, -1:, -1:]
            variances *= wholes ** np.clip(mean / mean[:, -1:, -1:], 0, 1)
        errors = np.sqrt(np.nan_to_num(variances, posinf=0))
        errors[..., basal_area] = np.where(np.isnan(known), errors[..., basal_area], known)
        errors[:, -1, -1] = se[self.names]
        return errors

    def rows(self, mean: Floats, se: Floats, dbh_factor: float) -> pd.DataFrame:
        """Return a row for each entry that holds trees, and for each whole.

        The column ``area`` has the position of the entry's table.
        """
        has_trees = mean[..., self.names.index("stems")] > 0
        has_trees[:, -1, -1] = True
        places = np.nonzero(np.broadcast_to(has_trees[..., None], mean.shape))
        labels = {
            "species": [*self.classes.species, ALL],
            "size": [*self.classes.size_labels(dbh_factor), ALL],
            "attribute": self.names,
        }
        columns = {
            name: pd.Categorical.from_codes(codes, names)
            for (name, names), codes in zip(labels.items(), places[1:], strict=True)
        }
        return pd.DataFrame(
            {"area": places[0], **columns, "mean": mean[places], "mean_se": se[places]}
        )


def _tables(
    classes: StockClasses, amounts: list[Attribute], trees: pd.DataFrame, weights: sparse.csr_array
) -> Floats:
    """Return a stock table for each row of ``weights``, which has trees per hectare."""
    (rows, columns), entries = classes.shape, weights.tocoo()
    shape = weights.shape[0], rows, columns
    cell = entries.row * (rows * columns) + classes.cell_of(trees)[entries.col]
    tables = np.zeros((weights.shape[0], rows + 1, columns + 1, len(amounts)))
    for number, amount in enumerate(amounts):
        values = entries.data * np.nan_to_num(tree_amounts(trees, amount))[entries.col]
        tables[:, :-1, :-1, number] = np.bincount(cell, values, np.prod(shape)).reshape(shape)
    tables[:, -1] = tables.sum(axis=1)
    tables[:, :, -1] = tables.sum(axis=2)
    return tables
