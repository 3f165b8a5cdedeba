"""The models to compare, and the tables that they are arranged in."""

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
    """One model. The settings of k-NN are empty for other methods."""

    method: str
    distance: str = ""
    k: int | None = None
    weights: str = ""
    predictors: Names = ()
    responses: Names = ()
    strata: str = ""

    @cached_property
    def search(self) -> "ComparedModel":
        """What is left when k and the weighting, which one search serves, are set aside."""
        return replace(self, k=None, weights="")


BASELINE = ComparedModel("baseline", "none")
"""The plots' own mean density, for which H is zero by definition."""


@dataclass(frozen=True)
class ScoreTable:
    """Models that are ranked against each other, and the settings that lay them out."""

    name: str
    title: str
    candidates: Sequence[ComparedModel]
    rows: Names
    columns: Names = ()
    """With none, the table shows several scores for each row."""
    trees: Names = ("all",)
    """The sets of trees to score, each ranked by itself."""
    remarks: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Comparison:
    scores: pd.DataFrame
    """The rows of ``compare.csv``, with sets of predictors and responses as tuples."""
    tables: list[ScoreTable]
    criterion: str
    """The column that ranks models: ``H``, or without trees ``mean_r2``."""
    attributes: dict[str, Measure]
    plots: int
    scheme: str
    """How plots were held out, to follow "leaving out"."""
    notes: list[str]

    def scored_tables(self) -> list[tuple[ScoreTable, pd.DataFrame]]:
        """Each table in which any model could be fitted, with its rows of the scores."""
        rows = dict(list(self.scores.groupby("table")))
        return [(table, rows[table.name]) for table in self.tables if table.name in rows]


def cross(
    distances: Iterable[str],
    ks: Iterable[int],
    predictors: Iterable[Sequence[str]],
    responses: Iterable[Sequence[str]],
    strata: Iterable[str] = ("",),
    weights: Iterable[str] = ("1/(1+d)",),
) -> list[ComparedModel]:
    """Every combination, once. A distance that needs no responses has none."""
    candidates = []
    for stratum, inputs, outputs, weighting, k, distance in product(
        strata, predictors, responses, weights, ks, distances
    ):
        steering = tuple(dict.fromkeys(outputs)) if DISTANCES[distance].uses_responses else ()
        names = tuple(dict.fromkeys(inputs))
        candidates.append(ComparedModel("knn", distance, k, weighting, names, steering, stratum))
    return list(dict.fromkeys(candidates))


def cross_table(candidates: Sequence[ComparedModel]) -> ScoreTable:
    """Distances side by side, under whichever other settings vary."""
    varying = tuple(
        name
        for name in ("strata", "predictors", "responses", "weights", "k")
        if len({getattr(candidate, name) for candidate in candidates}) > 1
    )
    if len({candidate.responses for candidate in candidates} - {()}) < 2:
        varying = tuple(name for name in varying if name != "responses")
    return ScoreTable("cross", "The chosen settings", candidates, varying or ("k",), ("distance",))
