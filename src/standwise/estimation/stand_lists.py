"""The tree lists of stands, with the stand tables and sums that follow from them.

The lists of many stands would not fit in memory. So each batch of stands stores its own as arrays,
and ``StandLists`` reads them back a few stands at a time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from standwise.attributes import ATTRIBUTES, Attribute, root_of
from standwise.estimation.stock import Stock
from standwise.field.attributes import belongs, per_tree
from standwise.field.merging import merge_records
from standwise.field.stand_tables import diameter_classes, stand_table
from standwise.inventory.model import Inventory
from standwise.io.checkpoints import Arrays, as_arrays, columns_of, table_of
from standwise.io.fvs import MERGED_RECORDS
from standwise.io.workspace import Piece
from standwise.models.frame import Floats, Indices
from standwise.models.tree_lists import Raked
from standwise.models.tree_lists.lending import is_listed

HEIGHT_TOLERANCE = 0.1
"""If a list's mean height misses the map's by more than this share, the map's is published."""
ROWS_PER_READ = 250_000


def stand_list_arrays(
    model: Inventory, lists: Raked, stock: Stock | None, class_width_cm: float
) -> Arrays:
    """Return the arrays in which one batch stores its lists. Areas and species are numbered."""
    trees, areas, entries = model.trees, lists.targets.index, lists.weights.tocoo()
    assert trees is not None
    given = [attribute for attribute in model.attributes if _is_given_by_lists(trees, attribute)]
    terms, weights = zip(*(_terms_of_trees(trees, attribute) for attribute in given), strict=True)
    names = [attribute.name for attribute in given]

    amounts = {amount.name: str(amount.per_tree) for amount in model.tree_sums}
    amounts = {name: column for name, column in amounts.items() if column in trees}
    columns = dict.fromkeys(["dbh_cm", "height_m", "volume_m3", *amounts.values()])
    records = trees[list(columns)].astype(float).iloc[entries.col]
    records.insert(0, "stand_id", areas[entries.row])
    records.insert(1, "species", _species(trees).codes[entries.col])
    records.insert(4, "trees_per_ha", entries.data)
    size_classes = _finest_size_classes(model, class_width_cm)[entries.col]
    merged = merge_records(records, MERGED_RECORDS, size_classes)
    order = np.lexsort([merged[name] for name in ("dbh_cm", "species", "stand_id")])
    tables = {
        "stand_tables": stand_table(records, class_width_cm, amounts),
        "tree_lists": merged.iloc[order],
    }
    row_counts = {
        name: table["stand_id"].value_counts().reindex(areas, fill_value=0).to_numpy()
        for name, table in tables.items()
    }
    tables |= {
        "index": pd.DataFrame({"area": areas, "moved": lists.moved, **row_counts}),
        "sums": pd.DataFrame(lists.weights @ np.transpose(terms), columns=names),
        "weights": pd.DataFrame(lists.weights @ np.transpose(weights), columns=names),
    }
    return as_arrays(tables) | ({"stock": stock.summed(lists.weights)} if stock else {})


@dataclass(frozen=True)
class StandLists:
    """The stored tree lists of all the areas that have one."""

    pieces: Sequence[Piece]
    index: pd.DataFrame
    """A row for each listed area, in order: its ``piece`` and its ``row`` there, whether it was
    ``moved``, and its numbers of rows in ``stand_tables`` and ``tree_lists``."""
    sums: pd.DataFrame
    weights: pd.DataFrame
    """Listed areas by the attributes that lists give. An amount is its sum. A tree mean is its sum
    over its weight, or the root of that for a quadratic mean."""
    area_names: pd.Categorical
    species: pd.Index

    @classmethod
    def load(cls, pieces: Sequence[Piece], area_names: pd.Series, trees: pd.DataFrame) -> Self:
        """Read the index and the sums of these batches. ``trees`` are the model's."""
        parts: dict[str, list[pd.DataFrame]] = {"index": [], "sums": [], "weights": []}
        for number, piece in enumerate(pieces):
            arrays = piece.arrays
            tables = {name: table_of(arrays, name) for name in parts}
            tables["index"] = tables["index"].reset_index(names="row").assign(piece=number)
            for name, table in tables.items():
                parts[name].append(table.set_axis(tables["index"]["area"].to_numpy()))
        joined = {name: pd.concat(tables).sort_index() for name, tables in parts.items()}
        names = pd.Categorical(area_names, area_names.unique())
        return cls(pieces, **joined, area_names=names, species=_species(trees).categories)

    def with_heights_of(self, model: Inventory, mapped: pd.DataFrame) -> tuple[Self, pd.Series]:
        """Use the map's heights where the lists' are far from them, and flag those areas.

        That happens where no plot has trees so short or so tall. A plantation of 3 m would
        otherwise be as tall as the shortest trees that were measured.
        """
        name = "lorey_height"
        if name not in self.sums:
            return self, pd.Series(False, self.sums.index)
        factor = mapped[name] * self.weights[name] / self.sums[name]
        is_apart = (1 / factor - 1).abs() > HEIGHT_TOLERANCE
        heights = [height.name for height in model.attributes if height.per_tree == "height_m"]
        scaled = self.sums.filter(heights).mul(factor.where(is_apart, 1), axis=0)
        return replace(self, sums=self.sums.assign(**scaled)), is_apart

    def batches(self, name: str) -> Iterator[pd.DataFrame]:
        """Yield the ``tree_lists`` or the ``stand_tables`` in order, in batches of whole areas."""
        for _, areas in self.index.groupby(self.index[name].cumsum() // ROWS_PER_READ):
            first, last = areas.index[[0, -1]]
            parts = []
            for number in areas["piece"].unique():
                arrays = self.pieces[number].arrays
                start, stop = arrays[f"{name} stand_id"].searchsorted([first, last + 1])
                parts.append(columns_of(arrays, name, slice(start, stop)))
            table = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
            order = table["stand_id"].argsort(kind="stable")
            table = {key: column[order] for key, column in table.items()}
            table["stand_id"] = self.area_names.take(table["stand_id"])
            table["species"] = pd.Categorical.from_codes(table["species"], self.species)
            yield pd.DataFrame(table, copy=False)

    def stock(self, areas: Indices) -> Floats:
        """Return the stock tables of some listed areas."""
        piece, row = self.index.loc[areas, ["piece", "row"]].to_numpy().T
        by_piece = [
            self.pieces[number].arrays["stock"][row[piece == number]] for number in np.unique(piece)
        ]
        return np.concatenate(by_piece)[piece.argsort(kind="stable").argsort()]


def _species(trees: pd.DataFrame) -> pd.Categorical:
    return pd.Categorical(trees["species"])


def _is_given_by_lists(trees: pd.DataFrame, attribute: Attribute) -> bool:
    """Return whether an attribute is a sum or a weighted mean of a column that every tree has."""
    is_weighted_mean = (
        attribute.is_size
        and bool(attribute.per_tree and (attribute.weight or attribute.power > 1))
        and attribute.trees.live
        and not attribute.trees.layer
    )
    if not (is_listed(attribute) or is_weighted_mean):
        return False
    # A plot with a tree of unknown volume donates to no list, so lists always have volumes.
    is_known = np.isfinite(per_tree(trees, str(attribute.per_tree))).all()
    return attribute.name == "volume" or bool(is_known)


def _terms_of_trees(trees: pd.DataFrame, attribute: Attribute) -> tuple[Floats, Floats]:
    """Return what one of each tree adds to an attribute's sum, and to its weight."""
    weight = belongs(trees, attribute.trees).astype(float)
    if weighted_by := root_of(attribute.weight or "", ATTRIBUTES):
        weight *= per_tree(trees, str(weighted_by.per_tree))
    values = np.nan_to_num(per_tree(trees, str(attribute.per_tree)))
    return weight * values**attribute.power, weight


def _finest_size_classes(model: Inventory, class_width_cm: float) -> Floats:
    """Number the trees' diameters so that two are equal only if no table tells them apart."""
    assert model.trees is not None
    dbh = model.trees["dbh_cm"].to_numpy()
    limits = np.unique([attribute.trees.dbh_cm for attribute in model.attributes])
    return diameter_classes(dbh, class_width_cm) + np.searchsorted(limits, dbh.round(9), "right")
