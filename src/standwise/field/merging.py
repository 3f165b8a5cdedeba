"""Shorter tree lists with the same stems, basal area, Lorey's height and volume."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.errors import InputError

CLASS_WIDTHS_CM = 0.01 * 2 ** (np.arange(72) / 4)
"""From a tenth of a millimetre to wider than any tree."""


def merge_records(
    tree_lists: pd.DataFrame, limit: int, sizes: NDArray | None = None
) -> pd.DataFrame:
    """At most ``limit`` records in each stand; stands within it are left as they are.

    ``tree_lists`` has ``stand_id``, ``species``, ``dbh_cm`` and ``trees_per_ha``, and may have
    ``height_m`` and amounts such as ``volume_m3``. Trees of one species merge within the narrowest
    diameter classes that fit the limit. A merged record has their summed stems, quadratic mean
    diameter, Lorey's height and mean amounts, so that all are kept for each species. Records of no
    trees go. ``sizes`` numbers classes of diameter that stay apart, as long as they fit.

    >>> trees = pd.DataFrame(
    ...     {"stand_id": "a", "species": "PIAB", "dbh_cm": [30.0, 40.0], "trees_per_ha": 10.0}
    ... )
    >>> merge_records(trees, limit=1).round(1).to_dict("records")
    [{'stand_id': 'a', 'species': 'PIAB', 'dbh_cm': 35.4, 'trees_per_ha': 20.0}]
    """
    has_trees = tree_lists["trees_per_ha"] > 0
    trees = tree_lists if has_trees.all() else tree_lists[has_trees]
    stand, names = pd.factorize(trees["stand_id"])
    if np.bincount(stand).max(initial=0) <= limit:
        return trees.reset_index(drop=True)
    species = pd.factorize(trees["species"], use_na_sentinel=False)[0]
    dbh = trees["dbh_cm"].to_numpy(float)
    if sizes is not None:
        kinds = species * (sizes.max() + 1) + sizes[has_trees.to_numpy()]
        species = kinds if len(np.unique(kinds)) < limit else species
    stands = np.split(np.argsort(stand, kind="stable"), np.cumsum(np.bincount(stand))[:-1])
    order, starts = [], []
    for name, rows in zip(names, stands, strict=True):
        if len(rows) > limit:
            rows = rows[np.lexsort((dbh[rows], species[rows]))]
        order.append(rows)
        starts.append(_class_starts(species[rows], dbh[rows], limit, name))
    return _merged(trees, np.concatenate(order), np.flatnonzero(np.concatenate(starts)))


def _class_starts(species: NDArray, dbh: NDArray, limit: int, stand: str) -> NDArray[np.bool_]:
    """Which of one stand's sorted records begin a merged record."""
    if len(dbh) <= limit:
        return np.ones(len(dbh), dtype=bool)
    new_species = species[1:] != species[:-1]
    for width in CLASS_WIDTHS_CM:
        classes = np.floor(dbh / width)
        starts = new_species | (classes[1:] != classes[:-1])
        if np.count_nonzero(starts) < limit:
            return np.concatenate([[True], starts])
    raise InputError(
        f"Stand {stand} has {new_species.sum() + 1} species, which do not fit in {limit} records. "
        "Combine rare species in the tree sheet."
    )


def _merged(trees: pd.DataFrame, order: NDArray, starts: NDArray) -> pd.DataFrame:
    def column(name: str) -> NDArray:
        return trees[name].to_numpy(float)[order]

    def mean(values: NDArray, weights: NDArray) -> NDArray:
        return np.add.reduceat(values * weights, starts) / np.add.reduceat(weights, starts)

    stems, squares = column("trees_per_ha"), column("dbh_cm") ** 2
    merged = trees.iloc[order[starts]].reset_index(drop=True)
    merged["trees_per_ha"] = np.add.reduceat(stems, starts)
    merged["dbh_cm"] = np.sqrt(mean(squares, stems))
    if "height_m" in trees:
        merged["height_m"] = mean(column("height_m"), stems * squares)
    done = ["stand_id", "species", "dbh_cm", "height_m", "trees_per_ha"]
    for name in trees.select_dtypes(float).columns.difference(done):
        merged[name] = mean(column(name), stems)
    return merged
