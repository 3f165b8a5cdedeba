"""From a project's settings to the delivered model and the baselines that stand beside it."""

from collections.abc import Callable
from functools import partial

import pandas as pd

from standwise.errors import InputError
from standwise.models.inventory import Recipe
from standwise.models.method import Method
from standwise.models.methods.auto import AutoMethod
from standwise.models.methods.mean import MeanMethod
from standwise.models.methods.neighbours import NeighbourMethod
from standwise.models.methods.ridge import RidgeMethod
from standwise.models.methods.spatial import SpatialMethod
from standwise.models.tree_lists.lists import SUMS
from standwise.notes import listing
from standwise.workflow.inputs.names import attribute_names
from standwise.workflow.modelling.predictors import (
    COVER_NAMES,
    HEIGHT_NAMES,
    default_predictors,
    first_of,
)
from standwise.workflow.modelling.training import Training

METHODS: dict[str, type[Method]] = {
    "auto": AutoMethod,
    "knn": NeighbourMethod,
    "spatial": SpatialMethod,
    "ridge": RidgeMethod,
}
PAPER_DONORS = 3


def modelled_attributes(training: Training) -> pd.DataFrame:
    """The attributes asked for, and those that tree lists must agree with in any case."""
    trees = training.trees
    if trees is None:
        return training.attributes
    sums = [name for name in SUMS if name != "volume" or trees["volume_m3"].notna().any()]
    return training.observed(dict.fromkeys([*attribute_names(training.inputs), *sums, "qmd"]))


def delivered_recipe(training: Training) -> Recipe:
    settings = training.inputs.project.model
    responses = settings.responses or attribute_names(training.inputs)
    return Recipe(
        _method(training),
        tuple(dict.fromkeys(settings.predictors or _defaults(training, settings.method))),
        _canopy_column(training, settings.canopy_height, HEIGHT_NAMES),
        _canopy_column(training, settings.canopy_cover, COVER_NAMES),
        settings.seed,
        training.observed(responses) if settings.method == "knn" else None,
    )


def baseline_recipes(training: Training) -> dict[str, Recipe]:
    """The k-NN of Strunk et al. (2017), plain regression and the mean, none with any other rule.

    They have their usual metrics, or where there is no point cloud, the delivered model's.
    """
    delivered = delivered_recipe(training)

    def predictors(method: str) -> tuple[str, ...]:
        has_cloud = training.inputs.catalog is not None
        return tuple(_defaults(training, method)) if has_cloud else delivered.predictors

    fewest_kept = len(training.folds) - pd.Series(training.folds).value_counts().max()
    knn = partial(NeighbourMethod, k=min(PAPER_DONORS, int(fewest_kept)))
    return {
        "knn": Recipe(knn, predictors("knn")),
        "regression": Recipe(partial(SpatialMethod, "none"), predictors("spatial")),
        "mean": Recipe(MeanMethod, ()),
    }


def _method(training: Training) -> Callable[..., Method]:
    settings = training.inputs.project.model
    if settings.method == "knn":
        search = settings.model_dump(include={"distance", "k", "weights", "axes", "radius", "seed"})
        return partial(NeighbourMethod, **search)
    if settings.method == "spatial":
        return partial(SpatialMethod, settings.covariance)
    return partial(RidgeMethod if settings.method == "ridge" else AutoMethod, settings.seed)


def _defaults(training: Training, method: str) -> list[str]:
    if training.inputs.project.lidar is None:
        raise InputError(
            "There is nothing to predict from. Add [lidar], or name plot columns in [model], as "
            f'in predictors = ["..."]. The plots have {listing(training.table, 40)}.'
        )
    return default_predictors(method, training.metrics, training.inputs.catalog is not None)


def _canopy_column(training: Training, named: str | None, usual: tuple[str, ...]) -> str | None:
    if named and named not in training.metrics:
        raise InputError(
            f"'{named}' in [model] must be a metric that every plot and the lidar have. There "
            f"are {listing(training.metrics, 40) or 'none'}."
        )
    return named or first_of(usual, training.metrics)
