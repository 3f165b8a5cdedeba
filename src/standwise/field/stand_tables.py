"""Stems and basal area by species and diameter class."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.field.attributes import tree_basal_area_m2

NAMED_SHARE = 0.045
"""A species is named in a stand's composition if it rounds to 5%."""


def diameter_classes(dbh_cm: NDArray, class_width_cm: float) -> NDArray[np.int64]:
    """A diameter converted from inches may fall a rounding error short of its class."""
    return np.floor(dbh_cm / class_width_cm + 0.5 + 1e-9).astype(np.int64)


def stand_table(
    tree_lists: pd.DataFrame, class_width_cm: float, amounts: Mapping[str, str] | None = None
) -> pd.DataFrame:
    """A row for each stand, species and class, with further ``amounts`` from columns of the trees.

    A class is named by its middle, a multiple of the width, and includes its lower limit.

    >>> trees = pd.DataFrame(
    ...     {"stand_id": "a", "species": "PIAB", "dbh_cm": [7.5, 12.4, 12.5], "trees_per_ha": 10}
    ... )
    >>> stand_table(trees, 5.0)[["dbh_class", "stems"]].to_dict("list")
    {'dbh_class': [10.0, 15.0], 'stems': [20, 10]}
    """
    trees = tree_lists[tree_lists["trees_per_ha"] > 0]
    stems, dbh_cm = trees["trees_per_ha"], trees["dbh_cm"]
    classes = diameter_classes(dbh_cm.to_numpy(), class_width_cm)
    table = trees[["stand_id", "species"]].assign(
        dbh_class=classes * class_width_cm,
        stems=stems,
        basal_area=stems * tree_basal_area_m2(dbh_cm),
    )
    table = table.assign(
        **{name: stems * trees[column] for name, column in (amounts or {}).items()}
    )
    return table.groupby(["stand_id", "species", "dbh_class"], as_index=False, dropna=False).sum()


def species_mix(stand_tables: pd.DataFrame) -> pd.DataFrame:
    """Each stand's ``leading_species`` by basal area, and its ``composition`` in words.

    >>> rows = pd.DataFrame({"stand_id": "a", "species": list("xyz"), "basal_area": [6, 13.6, 0.4]})
    >>> species_mix(rows).loc["a"].tolist()
    ['y', 'y 68%, x 30%']
    """
    amounts = stand_tables.groupby(["stand_id", "species"], observed=True)["basal_area"].sum()
    shares = (amounts / amounts.groupby(level=0).transform("sum")).rename("share").reset_index()
    shares = shares.sort_values("share", ascending=False, kind="stable").astype({"species": str})
    shares = shares[(shares["share"] >= NAMED_SHARE) | ~shares["stand_id"].duplicated()]
    shares["words"] = (shares["species"] + shares["share"].map(" {:.0%}".format)).str.strip() + ", "
    stands = shares.groupby(shares["stand_id"].astype(str))
    words = stands["words"].sum().str.removesuffix(", ")
    return pd.DataFrame({"leading_species": stands["species"].first(), "composition": words})
