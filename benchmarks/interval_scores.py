"""Score 90% intervals against the truth, for the benchmarks of coverage.

- "held" is the share of intervals that hold the truth. "below" and "above" say where it lay if not.
- "too sure" is the share of inventories in which under 80% of the intervals held it.
- "score" is the mean interval score (Gneiting and Raftery 2007): the interval's width, plus twenty
  times the distance by which it misses. Lower is better.
"""

import pandas as pd

from standwise.models.scores import Z90


def with_limits(rows):
    """Give symmetric limits, cut off at zero, to the rows of a release that published none."""
    margin = Z90 * rows["se"]
    return rows.assign(
        low=rows["low"].fillna((rows["mean"] - margin).clip(0)),
        high=rows["high"].fillna(rows["mean"] + margin),
    )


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
