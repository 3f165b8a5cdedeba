"""Score 90% intervals against the truth, for the benchmarks of coverage.

- "held" is the share of intervals that hold the truth. "below" and "above" say where it lay if not.
- "too sure" is the share of inventories in which under 80% of the intervals held it.
- "score" is the mean interval score (Gneiting and Raftery 2007): the interval's width, plus twenty
  times the distance by which it misses. Lower is better.
"""

import numpy as np
import pandas as pd

from standwise.models.scores import Z90


def with_limits(rows):
    """Give symmetric limits, cut off at zero, to the rows of a release that published none."""
    margin = Z90 * rows["se"]
    return rows.assign(
        low=rows["low"].fillna((rows["mean"] - margin).clip(0)),
        high=rows["high"].fillna(rows["mean"] + margin),
    )


def parts_beside_truth(rows, true):
    """The species, sizes and entries of stock tables, with their truth and their ``level``.

    ``rows`` is indexed by area, species, size and attribute, and ``true`` by the first three. What
    is there but has no row counts as an estimate of exactly nothing. So does any species that a
    stand's table leaves out, so that all releases are scored on the same species.
    """
    areas, species, _, attributes = (rows.index.unique(level) for level in range(4))
    true = true[attributes].stack().rename("true").rename_axis(rows.index.names)
    by_species = pd.MultiIndex.from_product([areas, species, ["all"], attributes])
    index = rows.index.union(true.index[true > 0]).union(by_species).set_names(rows.index.names)
    rows = rows.reindex(index, fill_value=0.0).join(true).fillna({"true": 0}).reset_index()
    rows = rows[(rows["species"] != "all") | (rows["size"] != "all")]
    part = np.select(
        [rows["size"] == "all", rows["species"] == "all"], ["species", "size"], "entry"
    )
    level = np.where(rows["area"] == "all", "forest, ", "stand, ") + part
    return rows.assign(level=level).set_index("area").drop(columns=["species", "size"])


def summarise(rows, by):
    """Score rows of ``mean``, ``se``, ``low``, ``high`` and ``true``. Each ``seed`` is a trial."""

    def scores(part):
        part = part.dropna(subset=["true", "mean"])
        below, above = (part["low"] - part["true"]).clip(0), (part["true"] - part["high"]).clip(0)
        is_held, error = (below + above) == 0, part["mean"] - part["true"]
        return pd.Series(
            {
                "areas": len(part),
                "held %": 100 * is_held.mean(),
                "below %": 100 * (below > 0).mean(),
                "above %": 100 * (above > 0).mean(),
                "too sure %": 100 * (is_held.groupby(part["seed"]).mean() < 0.8).mean(),
                "score": (part["high"] - part["low"] + 20 * (below + above)).mean(),
                "bias": error.mean(),
                "rmse": (error**2).mean() ** 0.5,
                "stated se": (part["se"] ** 2).mean() ** 0.5,
            }
        )

    rows = rows.reset_index(drop=True)
    return rows.groupby(by, observed=True).apply(scores).round(2).astype({"areas": int})
