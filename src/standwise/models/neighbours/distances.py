"""The table of distances, and the fitting of one to a set of plots."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.models.frame import Floats
from standwise.models.neighbours import projections
from standwise.models.neighbours.forest import ForestDistance
from standwise.models.neighbours.projections import ProjectedDistance, ProjectionRule
from standwise.models.neighbours.responses import coded
from standwise.models.screening import varying_columns


@dataclass(frozen=True)
class Distance:
    """One way to measure likeness. The forest alone has no projection."""

    label: str
    projection: ProjectionRule | None
    uses_responses: bool


DISTANCES = {
    "euclidean": Distance("Euclidean", projections.euclidean, False),
    "mahalanobis": Distance("Mahalanobis", projections.mahalanobis, False),
    "msn": Distance("most-similar-neighbour", projections.msn, True),
    "msn2": Distance("variance-weighted most-similar-neighbour", projections.msn2, True),
    "gnn": Distance("gradient-nearest-neighbour", projections.gnn, True),
    "forest": Distance("random-forest", None, True),
}


def fit_distance(
    name: str, predictors: Floats, responses: pd.DataFrame, axes: int | None, trees: int, seed: int
) -> ProjectedDistance | ForestDistance:
    """Learn the named distance from these plots alone."""
    distance = DISTANCES[name]
    if not varying_columns(predictors).any():
        raise InputError(
            f"No predictor varies among the {len(predictors)} sample plots, so none is nearer "
            "than another. Choose predictors that differ from plot to plot."
        )
    table = response_matrix(responses) if distance.uses_responses else predictors[:, :0]
    if distance.uses_responses and not varying_columns(table).any():
        raise InputError(
            f"The {name} distance learns from the responses, but none of them "
            f"({', '.join(map(str, responses))}) varies among the {len(table)} plots being fitted. "
            "Choose other responses, or the mahalanobis distance."
        )
    if distance.projection is None:
        changing = [
            block for block in _as_numbers(responses) if varying_columns(_filled(block)).any()
        ]
        return ForestDistance.fit(predictors, changing, trees, seed)
    return ProjectedDistance.fit(predictors, table, distance.projection, axes)


def response_matrix(responses: pd.DataFrame) -> Floats:
    """The responses as numbers with none missing.

    A plot with zero for all that it has is treeless, so the sizes that it lacks are zero too.
    """
    table = np.hstack([np.empty((len(responses), 0)), *_as_numbers(responses)])
    treeless = (table == 0).any(axis=1) & ~np.nan_to_num(table).any(axis=1)
    return np.where(treeless[:, None], 0, _filled(table))


def _as_numbers(responses: pd.DataFrame) -> list[Floats]:
    """A block of columns per response that any plot has: itself, or a category's indicators."""
    values, levels = coded(responses)
    return [
        block if own is None else np.where(np.isnan(block), np.nan, block == np.arange(len(own)))
        for block, own in zip(values.T[:, :, None], levels, strict=True)
        if not np.isnan(block).all()
    ]


def _filled(block: Floats) -> Floats:
    """A missing value becomes the mean, which pulls no axis either way."""
    return np.where(np.isnan(block), np.nanmean(block, axis=0), block)
