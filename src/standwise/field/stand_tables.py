"""Stand tables: stems and basal area by species and diameter class."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.field.attributes import tree_basal_area_m2

MIN_PERCENT_IN_COMPOSITION = 5
"""A stand's composition names the species whose share of basal area rounds to 5% or more."""


def diameter_classes(dbh_cm: NDArray, class_width_cm: float) -> NDArray[np.int64]:
    """Return the class of each diameter, as the number of class widths to the class's middle."""
    # A diameter that was converted from inches may fall a rounding error short of its class.
    return np.floor(dbh_cm / class_width_cm + 0.5 + 1e-9).astype(np.int64)


def stand_table(
    tree_lists: pd.DataFrame, class_width_cm: float, amounts: Mapping[str, str] | None = None
) -> pd.DataFrame:
    """Return the stems and basal area per hectare of each stand, species and diameter class.

    A class is named by its middle, which is a multiple of the width, and includes its lower limit.
    ``amounts`` maps the names of further amounts to the tree columns that they are summed from.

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
    """Return each stand's ``leading_species`` by basal area, and its ``composition`` in words.

    >>> rows = pd.DataFrame({"stand_id": "a", "species": list("xyz"), "basal_area": [6, 13.6, 0.4]})
    >>> species_mix(rows).loc["a"].tolist()
    ['y', 'y 68%, x 30%']
    """
    basal_area = stand_tables.groupby(["stand_id", "species"], observed=True)["basal_area"].sum()
    stand_totals = basal_area.groupby(level="stand_id").transform("sum")
    shares = (basal_area / stand_totals).rename("share").reset_index()
    shares = shares.sort_values("share", ascending=False, kind="stable").astype({"species": str})
    # Halves are rounded up, and the same whole number is both tested and printed.
    shares["percent"] = np.floor(100 * shares["share"] + 0.5)
    is_leading = ~shares["stand_id"].duplicated()
    shares = shares[(shares["percent"] >= MIN_PERCENT_IN_COMPOSITION) | is_leading]
    entries = shares["species"] + shares["percent"].map(" {:.0f}%".format)
    # Summing text joins it, and is much faster than a join for each stand.
    shares["words"] = entries.str.strip() + ", "
    stands = shares.groupby(shares["stand_id"].astype(str))
    words = stands["words"].sum().str.removesuffix(", ")
    return pd.DataFrame({"leading_species": stands["species"].first(), "composition": words})
