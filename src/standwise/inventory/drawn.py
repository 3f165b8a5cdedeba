"""The tree lists of stands, and all that is read from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from standwise.attributes import ATTRIBUTES, Attribute, TreeSet, root_of
from standwise.field.attributes import belongs, per_tree
from standwise.field.merging import merge_records
from standwise.field.stand_tables import diameter_classes, stand_table
from standwise.inventory.model import Inventory
from standwise.inventory.stock import Stock
from standwise.io.fvs import MERGED_RECORDS
from standwise.models.frame import Floats
from standwise.models.tree_lists import Raked
from standwise.models.tree_lists.lending import is_listed

HEIGHT_REACH = 0.1
"""A list whose mean height misses the map's by more than this share does not speak for it."""


@dataclass(frozen=True)
class Drawn:
    """Areas are known by their row among all areas, until batches are joined."""

    moved: pd.Series
    sums: pd.DataFrame
    weights: pd.DataFrame
    """Of each attribute that the lists give. A size is the root of its sum over its weight."""
    stock: Floats | None
    stand_tables: pd.DataFrame
    tree_lists: pd.DataFrame

    @classmethod
    def of(cls, model: Inventory, raked: Raked, stock: Stock | None, class_width_cm: float) -> Self:
        trees, areas, drawn = model.trees, raked.targets.index, raked.weights.tocoo()
        assert trees is not None
        terms = {one.name: _terms(trees, one) for one in model.attributes if _is_given(trees, one)}
        sums, weights = (
            pd.DataFrame(raked.weights @ np.transpose(part), areas, list(terms))
            for part in zip(*terms.values(), strict=True)
        )
        wholes = (one for one in model.attributes if is_listed(one) and one.trees == TreeSet())
        amounts = {one.name: str(one.per_tree) for one in wholes if one.per_tree in trees}
        columns = dict.fromkeys(["species", "dbh_cm", "height_m", "volume_m3", *amounts.values()])
        records = trees[list(columns)].astype({"species": "category"}).iloc[drawn.col]
        records.insert(0, "stand_id", areas[drawn.row])
        records.insert(4, "trees_per_ha", drawn.data)
        merged = merge_records(records, MERGED_RECORDS, _kinds(model, class_width_cm)[drawn.col])
        return cls(
            pd.Series(raked.moved, areas),
            sums,
            weights,
            stock.summed(raked.weights) if stock else None,
            stand_table(records, class_width_cm, amounts),
            merged.sort_values(["stand_id", "species", "dbh_cm"]),
        )

    def with_heights_of(self, model: Inventory, mapped: pd.DataFrame) -> tuple[Self, pd.Series]:
        """The map's heights where the plots have no trees so short or so tall, and which those are.

        A plantation of 3 m would otherwise be as tall as the shortest trees that can be lent.
        """
        name = "lorey_height"
        if name not in self.sums:
            return self, pd.Series(False, self.sums.index)
        factor = mapped[name] * self.weights[name] / self.sums[name]
        is_apart = (1 / factor - 1).abs() > HEIGHT_REACH
        heights = [one.name for one in model.attributes if one.per_tree == "height_m"]
        scaled = self.sums.filter(heights).mul(factor.where(is_apart, 1), axis=0)
        return replace(self, sums=self.sums.assign(**scaled)), is_apart

    @classmethod
    def joined(cls, batches: Sequence["Drawn"], names: pd.Series) -> Self:
        """The tables come in the order of the areas, and with their names."""
        labels = pd.Categorical(names, names.unique())

        def named(tables: list[pd.DataFrame]) -> pd.DataFrame:
            table = pd.concat(tables).sort_values("stand_id", kind="stable", ignore_index=True)
            return table.assign(stand_id=labels.take(table["stand_id"].to_numpy()))

        stocks = [it.stock for it in batches if it.stock is not None]
        return cls(
            pd.concat([it.moved for it in batches]),
            pd.concat([it.sums for it in batches]),
            pd.concat([it.weights for it in batches]),
            np.concatenate(stocks) if stocks else None,
            named([it.stand_tables for it in batches]),
            named([it.tree_lists for it in batches]),
        )


def _is_given(trees: pd.DataFrame, one: Attribute) -> bool:
    """A list gives amounts and weighted means, if every tree has what they need."""
    is_mean = one.is_size and (one.weight or one.power > 1) and one.trees.live
    if not (is_listed(one) or (is_mean and one.per_tree and not one.trees.layer)):
        return False
    return one.name == "volume" or bool(np.isfinite(per_tree(trees, str(one.per_tree))).all())


def _terms(trees: pd.DataFrame, one: Attribute) -> tuple[Floats, Floats]:
    weight = belongs(trees, one.trees).astype(float)
    if root := root_of(one.weight or "", ATTRIBUTES):
        weight *= per_tree(trees, str(root.per_tree))
    return weight * np.nan_to_num(per_tree(trees, str(one.per_tree))) ** one.power, weight


def _kinds(model: Inventory, class_width_cm: float) -> Floats:
    """Trees may merge only if no table tells their sizes apart."""
    assert model.trees is not None
    dbh = model.trees["dbh_cm"].to_numpy()
    limits = np.unique([limit for one in model.attributes for limit in one.trees.dbh_cm])
    return diameter_classes(dbh, class_width_cm) + np.searchsorted(limits, dbh.round(9), "right")
