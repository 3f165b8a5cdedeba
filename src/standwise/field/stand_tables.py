"""Stems and basal area by species and diameter class."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from standwise.field.attributes import tree_basal_area_m2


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
    # A diameter converted from inches may fall a rounding error short of its class.
    classes = np.floor(dbh_cm / class_width_cm + 0.5 + 1e-9)
    table = trees[["stand_id", "species"]].assign(
        dbh_class=classes * class_width_cm,
        stems=stems,
        basal_area=stems * tree_basal_area_m2(dbh_cm),
    )
    table = table.assign(
        **{name: stems * trees[column] for name, column in (amounts or {}).items()}
    )
    return table.groupby(["stand_id", "species", "dbh_class"], as_index=False, dropna=False).sum()
