"""Merging tree records, to shorten a tree list and keep its stems, basal area and volume."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.errors import InputError

CLASS_WIDTHS_CM = 0.01 * 2 ** (np.arange(72) / 4)
"""The widths of diameter class to try, from a tenth of a millimetre to wider than any tree."""


def merge_records(
    tree_lists: pd.DataFrame, limit: int, sizes: NDArray | None = None
) -> pd.DataFrame:
    """Return tree lists with at most ``limit`` records in each stand.

    Trees of one species are merged within the narrowest diameter classes that meet the limit. A
    merged record has their summed stems, quadratic mean diameter, Lorey's height and mean amounts,
    so the stand keeps all of these for each species.

    Parameters
    ----------
    tree_lists
        A row for each record, with ``stand_id``, ``species``, ``dbh_cm`` and ``trees_per_ha``. It
        may also have ``height_m``, and amounts of one tree such as ``volume_m3``.
    limit
        The most records that a stand may have. Stands within the limit are not merged.
    sizes
        A number for the size class of each record. Records of different classes are not merged,
        unless there are too many pairs of species and class for the limit.

    Returns
    -------
    pandas.DataFrame
        The merged records, with the same columns. Records that stand for no trees are left out.

    Examples
    --------
    >>> trees = pd.DataFrame(
    ...     {"stand_id": "a", "species": "PIAB", "dbh_cm": [30.0, 40.0], "trees_per_ha": 10.0}
    ... )
    >>> merge_records(trees, limit=1).round(1).to_dict("records")
    [{'stand_id': 'a', 'species': 'PIAB', 'dbh_cm': 35.4, 'trees_per_ha': 20.0}]
    """
    has_trees = tree_lists["trees_per_ha"] > 0
    trees = tree_lists if has_trees.all() else tree_lists[has_trees]
    stand_numbers, stand_ids = pd.factorize(trees["stand_id"])
    if np.bincount(stand_numbers).max(initial=0) <= limit:
        return trees.reset_index(drop=True)
    species = pd.factorize(trees["species"], use_na_sentinel=False)[0]
    dbh = trees["dbh_cm"].to_numpy(float)
    if sizes is not None:
        # Each pair of a species and a size class is then kept apart, as if it were a species.
        species_and_size = species * (sizes.max() + 1) + sizes[has_trees.to_numpy()]
        species = species_and_size if len(np.unique(species_and_size)) < limit else species
    rows_by_stand = np.split(
        np.argsort(stand_numbers, kind="stable"), np.cumsum(np.bincount(stand_numbers))[:-1]
    )
    order, starts = [], []
    for stand_id, rows in zip(stand_ids, rows_by_stand, strict=True):
        if len(rows) > limit:
            rows = rows[np.lexsort((dbh[rows], species[rows]))]
        order.append(rows)
        starts.append(_class_starts(species[rows], dbh[rows], limit, stand_id))
    return _merge_runs(trees, np.concatenate(order), np.flatnonzero(np.concatenate(starts)))


def _class_starts(species: NDArray, dbh: NDArray, limit: int, stand: str) -> NDArray[np.bool_]:
    """Return whether each of one stand's records begins a merged record.

    The records must be sorted by species and then by diameter.

    For example, take one species with diameters of 10.0, 10.1 and 30 cm, and a limit of 2. The
    classes widen until the first two share one, so the result is True, False, True.
    """
    if len(dbh) <= limit:
        return np.ones(len(dbh), dtype=bool)
    new_species = species[1:] != species[:-1]
    for width in CLASS_WIDTHS_CM:
        classes = np.floor(dbh / width)
        starts = new_species | (classes[1:] != classes[:-1])
        if np.count_nonzero(starts) < limit:  # The first record starts one more.
            return np.concatenate([[True], starts])
    raise InputError(
        f"Stand {stand} has {new_species.sum() + 1} species, which do not fit in {limit} records. "
        "Combine rare species in the tree sheet."
    )


def _merge_runs(trees: pd.DataFrame, order: NDArray, starts: NDArray) -> pd.DataFrame:
    """Return one record for each run of trees.

    ``order`` sorts the rows of ``trees``, and ``starts`` has the first sorted row of each run.
    """

    def column(name: str) -> NDArray:
        return trees[name].to_numpy(float)[order]

    def mean(values: NDArray, weights: NDArray) -> NDArray:
        return np.add.reduceat(values * weights, starts) / np.add.reduceat(weights, starts)

    stems, dbh_squared = column("trees_per_ha"), column("dbh_cm") ** 2
    merged = trees.iloc[order[starts]].reset_index(drop=True)
    merged["trees_per_ha"] = np.add.reduceat(stems, starts)
    merged["dbh_cm"] = np.sqrt(mean(dbh_squared, stems))
    if "height_m" in trees:
        merged["height_m"] = mean(column("height_m"), stems * dbh_squared)
    not_averaged = ["stand_id", "species", "dbh_cm", "height_m", "trees_per_ha"]
    for name in trees.select_dtypes(float).columns.difference(not_averaged):
        merged[name] = mean(column(name), stems)
    return merged
