"""Tree lists once they are drawn.

A *record* is one row of one list. It is made from one real tree of the plots, and stands for some
number of trees per hectare.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from standwise.models.frame import Indices


@dataclass(frozen=True)
class DrawnLists:
    """Some tree lists, with what they add up to."""

    weights: csr_array
    """Trees per hectare, with a row for each list and a column for each row of the plots' trees.
    Each stored entry is a record."""
    targets: pd.DataFrame
    """The targets, with the amounts that the lists add up to wherever those differ."""
    moved: NDArray[np.bool_]
    """Whether each list had to move its stems, basal area or volume, being unable to reach them."""
    resized: pd.DataFrame | None = None
    """If the trees were resized: each record's ``dbh_cm``, ``height_m`` and quantities, in the
    order of ``weights.data``. Otherwise a record has those of its real tree."""

    def records(self, trees: pd.DataFrame) -> pd.DataFrame:
        """Return a table of the records, with the columns of the plots' ``trees``.

        It also has the number of each record's ``list``, and its own ``trees_per_ha``.
        """
        return list_records(self.weights, trees, self.resized)

    @classmethod
    def joined(cls, parts: Sequence[Self], order: Indices) -> Self:
        """Join some lists that were made from the same trees, and put them in this order."""
        weights, resized = vstack([part.weights for part in parts], "csr"), None
        if parts[0].resized is not None:
            # Number the records, and reorder the numbers as the lists are, so the sizes can follow.
            numbered = csr_array(
                (np.arange(weights.nnz), weights.indices, weights.indptr), weights.shape
            )
            resized = pd.concat([part.resized for part in parts]).iloc[numbered[order].data]
        return cls(
            weights[order],
            pd.concat([part.targets for part in parts]).iloc[order],
            np.concatenate([part.moved for part in parts])[order],
            resized,
        )


def list_records(
    weights: csr_array, trees: pd.DataFrame, resized: pd.DataFrame | None
) -> pd.DataFrame:
    """Return a row for each stored entry of ``weights``, as ``DrawnLists.records`` describes."""
    columns = {
        "list": np.repeat(np.arange(weights.shape[0]), np.diff(weights.indptr)),
        "trees_per_ha": weights.data,
    }
    if resized is not None:
        columns |= {name: column.to_numpy() for name, column in resized.items()}
    real = trees.drop(columns=list(columns), errors="ignore")
    real = real.astype(dict.fromkeys(real.columns.intersection(["species"]), "category"))
    return real.iloc[weights.indices].reset_index(drop=True).assign(**columns)
