"""The tree lists of stands, and all that is read from them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from standwise.attributes import ATTRIBUTES, Attribute, root_of
from standwise.field.attributes import belongs, per_tree
from standwise.field.merging import merge_records
from standwise.field.stand_tables import diameter_classes, stand_table
from standwise.inventory.model import Inventory
from standwise.inventory.stock import Stock
from standwise.io.arrays import load_arrays
from standwise.io.checkpoints import Arrays, as_arrays, columns_of, table_of
from standwise.io.fvs import MERGED_RECORDS
from standwise.models.frame import Floats, Indices
from standwise.models.tree_lists import Raked
from standwise.models.tree_lists.lending import is_listed

HEIGHT_REACH = 0.1
"""A list whose mean height misses the map's by more than this share does not speak for it."""
ROWS_AT_ONCE = 250_000


def drawn_arrays(
    model: Inventory, raked: Raked, stock: Stock | None, class_width_cm: float
) -> Arrays:
    """What ``Drawn`` reads of one batch. Areas are known by their rows, and species by codes."""
    trees, areas, drawn = model.trees, raked.targets.index, raked.weights.tocoo()
    assert trees is not None
    terms = {one.name: _terms(trees, one) for one in model.attributes if _is_given(trees, one)}
    sums, weights = (
        pd.DataFrame(raked.weights @ np.transpose(part), areas, list(terms))
        for part in zip(*terms.values(), strict=True)
    )
    amounts = {one.name: str(one.per_tree) for one in model.wholes if one.per_tree in trees}
    columns = dict.fromkeys(["dbh_cm", "height_m", "volume_m3", *amounts.values()])
    records = trees[list(columns)].astype(float).iloc[drawn.col]
    records.insert(0, "stand_id", areas[drawn.row])
    records.insert(1, "species", _species(trees).codes[drawn.col])
    records.insert(4, "trees_per_ha", drawn.data)
    merged = merge_records(records, MERGED_RECORDS, _kinds(model, class_width_cm)[drawn.col])
    order = np.lexsort([merged[name] for name in ("dbh_cm", "species", "stand_id")])
    tables = {
        "stand_tables": stand_table(records, class_width_cm, amounts),
        "tree_lists": merged.iloc[order],
    }
    lengths = {
        name: table["stand_id"].value_counts().reindex(areas, fill_value=0).to_numpy()
        for name, table in tables.items()
    }
    listed = pd.DataFrame({"area": areas, "moved": raked.moved, **lengths})
    arrays = as_arrays(tables | {"listed": listed, "sums": sums, "weights": weights})
    return arrays | ({"stock": stock.summed(raked.weights)} if stock else {})


@dataclass(frozen=True)
class Drawn:
    """The lists stay in the files of their batches, and are read a few stands at a time."""

    files: Sequence[Path]
    listed: pd.DataFrame
    """By area, in order: its ``file`` and ``row`` there, ``moved``, and its tables' lengths."""
    sums: pd.DataFrame
    weights: pd.DataFrame
    """Of each attribute that the lists give. A size is the root of its sum over its weight."""
    names: pd.Categorical
    species: pd.Index

    @classmethod
    def load(cls, files: Sequence[Path], names: pd.Series, trees: pd.DataFrame) -> Self:
        parts = []
        for number, path in enumerate(files):
            arrays, _ = load_arrays(path)
            listed = table_of(arrays, "listed").reset_index(names="row").assign(file=number)
            tables = listed, table_of(arrays, "sums"), table_of(arrays, "weights")
            parts.append([table.set_axis(listed["area"].to_numpy()) for table in tables])
        listed, sums, weights = (pd.concat(it).sort_index() for it in zip(*parts, strict=True))
        labels = pd.Categorical(names, names.unique())
        return cls(files, listed, sums, weights, labels, _species(trees).categories)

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

    def batches(self, name: str) -> Iterator[pd.DataFrame]:
        """The ``tree_lists`` or ``stand_tables`` of whole areas, named and in their order."""
        for _, some in self.listed.groupby(self.listed[name].cumsum() // ROWS_AT_ONCE):
            parts = []
            for number in some["file"].unique():
                arrays, _ = load_arrays(self.files[number])
                span = arrays[f"{name} stand_id"].searchsorted(some.index[[0, -1]] + [0, 1])
                parts.append(columns_of(arrays, name, slice(*span)))
            order = np.concatenate([part["stand_id"] for part in parts]).argsort(kind="stable")
            table = {it: np.concatenate([part[it] for part in parts])[order] for it in parts[0]}
            table["stand_id"] = self.names.take(table["stand_id"])
            table["species"] = pd.Categorical.from_codes(table["species"], self.species)
            yield pd.DataFrame(table, copy=False)

    def stock(self, areas: Indices) -> Floats:
        """The stock tables of some listed areas."""
        file, row = self.listed.loc[areas, ["file", "row"]].to_numpy().T
        parts = [load_arrays(self.files[it])[0]["stock"][row[file == it]] for it in np.unique(file)]
        return np.concatenate(parts)[file.argsort(kind="stable").argsort()]


def _species(trees: pd.DataFrame) -> pd.Categorical:
    return pd.Categorical(trees["species"])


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
