"""The design-based check of the totals, for plots that are a probability sample.

The check is the model-assisted estimate: the map's mean plus the mean residual of the plots. It
relies on how the plots were chosen, and not on the model. An *amount* is a per-hectare attribute.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from standwise.models.areas import model_assisted
from standwise.notes import Note, counted


@dataclass(frozen=True)
class RandomSample:
    """The plots that sample the inventoried area. Each table has a row for each plot."""

    observed: pd.DataFrame
    held_out: pd.DataFrame
    """Each plot's prediction by a model that did not learn from that plot."""
    groups: pd.Series | None
    """Each plot's cluster, if the plots are clustered."""
    probabilities: pd.Series | None
    """Each plot's chance of being chosen, if the chances are not equal."""
    unplaced_count: int
    """The number of plots that have no coordinates, and are taken on trust to lie in the area."""


def check_design(
    map_means: pd.Series, sample: RandomSample, amounts: Sequence[str]
) -> tuple[pd.DataFrame, list[Note]]:
    """Return the model-assisted ``mean`` and ``mean_se`` of each amount, and any notes on them."""
    rows = [
        model_assisted(
            map_means[name],
            sample.observed[name],
            sample.held_out[name],
            sample.groups,
            sample.probabilities,
        )
        for name in amounts
    ]
    assisted = pd.DataFrame(rows, amounts, ["mean", "mean_se"])
    if len(assisted) and assisted["mean"].isna().all():
        fact = (
            "There is no estimate from the sample alone, as no plot both lies in the mapped area "
            "and has a probability of being chosen."
        )
        return assisted, [Note(fact, "Check the plots' coordinates, and any column probability.")]
    if sample.unplaced_count:
        fact = (
            f"The sample's own estimate takes {counted(sample.unplaced_count, 'plot')} without "
            "coordinates to lie in the inventoried area."
        )
        return assisted, [Note(fact)]
    return assisted, []
