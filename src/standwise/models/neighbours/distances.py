"""The table of distances, and the fitting of one to a set of plots.

A *distance* measures how unlike two plots or cells are in their predictors. Some are learned from
*responses*, the plots' field measurements, so that they stress the predictors that matter.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.models.frame import Floats
from standwise.models.neighbours import projections
from standwise.models.neighbours.forest import ForestDistance
from standwise.models.neighbours.projections import ProjectedDistance, ProjectionRule
from standwise.models.neighbours.responses import encode_responses
from standwise.models.screening import varying_columns


@dataclass(frozen=True)
class Distance:
    """One way to measure how near a plot is to a target."""

    label: str
    """The distance's name in the report."""
    projection: ProjectionRule | None
    """The rule that gives the projection. It is None for the forest distance, which is not a
    projection."""
    uses_responses: bool
    """Whether it is learned from the responses, as well as from the predictors."""


DISTANCES = {
    "euclidean": Distance("Euclidean", projections.euclidean, uses_responses=False),
    "mahalanobis": Distance("Mahalanobis", projections.mahalanobis, uses_responses=False),
    "msn": Distance("most-similar-neighbour", projections.msn, uses_responses=True),
    "msn2": Distance(
        "variance-weighted most-similar-neighbour", projections.msn2, uses_responses=True
    ),
    "gnn": Distance("gradient-nearest-neighbour", projections.gnn, uses_responses=True),
    "forest": Distance("random-forest", None, uses_responses=True),
}


def fit_distance(
    name: str, predictors: Floats, responses: pd.DataFrame, axes: int | None, trees: int, seed: int
) -> ProjectedDistance | ForestDistance:
    """Learn the named distance from these plots alone.

    ``axes`` limits the axes of a projection. ``trees`` and ``seed`` serve the forest distance.
    """
    distance = DISTANCES[name]
    if not varying_columns(predictors).any():
        raise InputError(
            f"No predictor varies among the {len(predictors)} sample plots, so none is nearer "
            "than another. Choose predictors that differ from plot to plot."
        )
    no_responses = np.empty((len(predictors), 0))
    table = response_matrix(responses) if distance.uses_responses else no_responses
    if distance.uses_responses and not varying_columns(table).any():
        raise InputError(
            f"The {name} distance learns from the responses, but none of them "
            f"({', '.join(map(str, responses))}) varies among the {len(table)} plots being fitted. "
            "Choose other responses, or the mahalanobis distance."
        )
    if distance.projection is None:
        varying = [
            block
            for block in _numeric_blocks(responses)
            if varying_columns(_fill_with_means(block)).any()
        ]
        return ForestDistance.fit(predictors, varying, trees, seed)
    return ProjectedDistance.fit(predictors, table, distance.projection, axes)


def response_matrix(responses: pd.DataFrame) -> Floats:
    """Return the responses as a matrix of numbers with none missing.

    A missing value becomes the mean, except on a treeless plot, which is one whose known responses
    are all zero. Its missing values, such as its QMD, are zero too.
    """
    table = np.hstack([np.empty((len(responses), 0)), *_numeric_blocks(responses)])
    has_zero, has_other_value = (table == 0).any(axis=1), np.nan_to_num(table).any(axis=1)
    treeless = has_zero & ~has_other_value
    return np.where(treeless[:, None], 0, _fill_with_means(table))


def _numeric_blocks(responses: pd.DataFrame) -> list[Floats]:
    """Return a matrix with a row per plot for each response that any plot has.

    A number gives one column, and a category gives a column of 0 or 1 for each of its levels.
    """
    values, levels = encode_responses(responses)
    blocks = []
    for column, categories in zip(values.T[:, :, None], levels, strict=True):
        if np.isnan(column).all():
            continue
        if categories is None:
            blocks.append(column)
        else:
            indicators = column == np.arange(len(categories))
            blocks.append(np.where(np.isnan(column), np.nan, indicators))
    return blocks


def _fill_with_means(block: Floats) -> Floats:
    """Return the columns with each missing value replaced by the mean, which pulls no axis."""
    return np.where(np.isnan(block), np.nanmean(block, axis=0), block)
