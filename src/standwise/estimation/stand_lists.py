"""The tree lists of stands, with the stand tables and sums that follow from them.

The lists of many stands would not fit in memory. So each batch of stands stores its own as arrays,
and ``StandLists`` reads them back a few stands at a time.

A *record* is a row of a tree list: one tree, with the number per hectare that it stands for. A
*piece* is the saved arrays of one batch. An *amount* is a per-hectare attribute, and a *tree mean*
is a height or a diameter.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from standwise.attributes import ATTRIBUTES, Attribute, root_of
from standwise.estimation.stock import Stock
from standwise.field.attributes import belongs, per_tree
from standwise.field.stand_tables import stand_table
from standwise.inventory.model import Inventory
from standwise.io.checkpoints import Arrays, as_arrays, columns_of, table_of
from standwise.io.workspace import Piece
from standwise.models.frame import Floats
from standwise.models.tree_lists import DrawnLists
from standwise.models.tree_lists.amounts import is_listed

ROWS_PER_READ = 250_000


def stand_list_arrays(
    model: Inventory, lists: DrawnLists, stock: Stock | None, class_width_cm: float
) -> Arrays:
    """Return the arrays in which one batch stores its lists. Areas and species are numbered."""
    trees, areas = model.trees, lists.targets.index
    assert trees is not None
    given = [attribute for attribute in model.attributes if _is_given_by_lists(trees, attribute)]
    tree_columns = {amount.name: str(amount.per_tree) for amount in model.tree_sums}
    amounts = {name: column for name, column in tree_columns.items() if column in trees}

    records = lists.records(trees.filter(["species", *(attribute.per_tree for attribute in given)]))
    # Lists by records, which turns the values of single records into sums per hectare.
    entries = lists.weights.data, np.arange(len(records)), lists.weights.indptr
    per_hectare = csr_array(entries, (len(areas), len(records)))
    sums, weights = _sums_and_weights(records, per_hectare, given)

    listed = _listed_trees(records, areas, list(amounts.values()))
    order = np.lexsort([listed[name] for name in ("dbh_cm", "species", "stand_id")])
    tables = {
        "stand_tables": stand_table(listed, class_width_cm, amounts),
        "tree_lists": listed.iloc[order],
    }
    row_counts = {
        name: table["stand_id"].value_counts().reindex(areas, fill_value=0).to_numpy()
        for name, table in tables.items()
    }
    tables |= {
        "index": pd.DataFrame({"area": areas, "moved": lists.moved, **row_counts}),
        "sums": sums,
        "weights": weights,
    }
    return as_arrays(tables) | ({"stock": stock.summed(records, per_hectare)} if stock else {})


def _sums_and_weights(
    records: pd.DataFrame, per_hectare: csr_array, attributes: Sequence[Attribute]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the tables ``StandLists.sums`` and ``StandLists.weights`` for one batch."""
    sums, weights = {}, {}
    for attribute in attributes:
        terms, term_weights = _terms_of_trees(records, attribute)
        sums[attribute.name] = per_hectare @ terms
        weights[attribute.name] = per_hectare @ term_weights
    return pd.DataFrame(sums), pd.DataFrame(weights)


def _listed_trees(
    records: pd.DataFrame, areas: pd.Index, amount_columns: Sequence[str]
) -> pd.DataFrame:
    """Return the records with the columns that are stored. Stands and species are numbers."""
    columns = ["dbh_cm", "height_m", "trees_per_ha", "volume_m3", *amount_columns]
    listed = records[list(dict.fromkeys(columns))]  # each column once
    listed.insert(0, "stand_id", areas[records["list"]])
    listed.insert(1, "species", records["species"].cat.codes)
    return listed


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
    # A plot with a tree of unknown volume is no donor, so lists always have volumes.
    is_known = np.isfinite(per_tree(trees, str(attribute.per_tree))).all()
    return attribute.name == "volume" or bool(is_known)


def _terms_of_trees(trees: pd.DataFrame, attribute: Attribute) -> tuple[Floats, Floats]:
    """Return what one of each tree adds to an attribute's sum, and to its weight.

    For a height weighted by basal area, a tree of 0.05 m² and 20 m adds 1.0 and 0.05. For volume,
    it adds its volume and 1. A tree outside the attribute's set of trees adds nothing.
    """
    weight = belongs(trees, attribute.trees).astype(float)
    if weighted_by := root_of(attribute.weight or "", ATTRIBUTES):
        weight *= per_tree(trees, str(weighted_by.per_tree))
    values = np.nan_to_num(per_tree(trees, str(attribute.per_tree)))
    return weight * values**attribute.power, weight
