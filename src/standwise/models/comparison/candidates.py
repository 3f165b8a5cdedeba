"""The models that a comparison scores, the tables that it arranges them in, and its result.

Models are ranked by the *index H*: the share of the variation in the plots' diameter distributions
that a model explains. ``models.neighbours`` explains the settings of k-NN.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

import pandas as pd

from standwise.models.neighbours import DISTANCES
from standwise.units import Measure

Names = tuple[str, ...]


@dataclass(frozen=True)
class ComparedModel:
    """The settings of one model in a comparison. Those of k-NN are empty for other methods."""

    method: str
    distance: str = ""
    k: int | None = None
    weights: str = ""
    predictors: Names = ()
    responses: Names = ()
    strata: str = ""

    @cached_property
    def search(self) -> "ComparedModel":
        """The settings that decide the search for neighbours: all but k and the weighting.

        Models with equal values of this can share one search.
        """
        return replace(self, k=None, weights="")


BASELINE = ComparedModel("baseline", "none")
"""Stands for predicting the plots' mean diameter density, for which H is zero by definition."""


@dataclass(frozen=True)
class ScoreTable:
    """A set of models that are ranked against each other, and the layout of their table."""

    name: str
    title: str
    candidates: Sequence[ComparedModel]
    rows: Names
    """The names of the settings that differ from row to row."""
    columns: Names = ()
    """The setting that differs between columns. With none, the columns are different scores."""
    trees: Names = ("all",)
    """The sets of trees to score. The models are ranked separately for each."""
    remarks: list[str] = field(default_factory=list)
    """Sentences to print under the table."""


@dataclass(frozen=True)
class Comparison:
    """The result of ``compare``."""

    scores: pd.DataFrame
    """The rows of ``compare.csv``, with sets of predictors and responses as tuples."""
    tables: list[ScoreTable]
    criterion: str
    """The column that ranks the models: ``H``, or ``mean_r2`` if there is no tree sheet."""
    attributes: dict[str, Measure]
    plots: int
    scheme: str
    """How plots were held out, in words that can follow "leaving out"."""
    notes: list[str]

    def scored_tables(self) -> list[tuple[ScoreTable, pd.DataFrame]]:
        """Return each table in which any model could be fitted, with its rows of the scores."""
        rows = dict(list(self.scores.groupby("table")))
        return [(table, rows[table.name]) for table in self.tables if table.name in rows]


def knn_combinations(
    distances: Iterable[str],
    ks: Iterable[int],
    predictors: Iterable[Sequence[str]],
    responses: Iterable[Sequence[str]],
    strata: Iterable[str] = ("",),
    weights: Iterable[str] = ("1/(1+d)",),
) -> list[ComparedModel]:
    """Return a k-NN model for every distinct combination of the settings.

    A distance that does not use responses gets none, and so is not repeated for each set of them.
    """
    candidates = []
    for stratum, predictor_set, response_set, weighting, k, distance in product(
        strata, predictors, responses, weights, ks, distances
    ):
        used_responses = (
            tuple(dict.fromkeys(response_set)) if DISTANCES[distance].uses_responses else ()
        )
        used_predictors = tuple(dict.fromkeys(predictor_set))
        candidates.append(
            ComparedModel("knn", distance, k, weighting, used_predictors, used_responses, stratum)
        )
    return list(dict.fromkeys(candidates))


def cross_table(candidates: Sequence[ComparedModel]) -> ScoreTable:
    """Return the table of a user's own combinations, which is called the cross.

    It has a column for each distance, and a row for each combination of the other settings that
    vary.
    """
    varying = tuple(
        name
        for name in ("strata", "predictors", "responses", "weights", "k")
        if len({getattr(candidate, name) for candidate in candidates}) > 1
    )
    # Responses do not count as varying merely because some distances use none.
    if len({candidate.responses for candidate in candidates} - {()}) < 2:
        varying = tuple(name for name in varying if name != "responses")
    return ScoreTable("cross", "The chosen settings", candidates, varying or ("k",), ("distance",))
