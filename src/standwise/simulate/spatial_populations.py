"""Populations that are known in full, and samples of them, after Ver Hoef and Temesgen (2013).

The form of the simulation is the paper's. Its parameters are not published with it, and are ours.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import special
from scipy.spatial.distance import cdist

from standwise.models.frame import Floats
from standwise.models.spatial.covariance import Parameters

DATA = ("gaussian", "count", "binary")
SAMPLES = ("random", "unbalanced")
SIDE = 20

_CARRIED_OVER = (0, 0.5, 0.5, 0.5, 0, 0.5, 0.5, 0.5)
"""How much of the covariate before it each covariate contains."""
_COEFFICIENTS = np.array([3, 3, 0, 1, 3, 1, 0, 3.0])
_SHOWN = [0, 1, 2, 4, 6, 7]
"""The models lack two covariates that matter, and are given two that do not."""
_COVARIATE_ERRORS = [Parameters("spherical", j, 0.5, 0.25 * j) for j in range(1, 9)]
_RESPONSE_ERROR = Parameters("spherical", 11.0, 1.1, 2.0)


@dataclass(frozen=True)
class Population:
    """Every field has one row per unit."""

    xy: Floats
    predictors: Floats
    response: Floats


def simulate_population(data: str, random: np.random.Generator) -> Population:
    """A 20 by 20 grid on [-1, 1]² with a Gaussian, count or binary response."""
    covariates, carried = [], np.zeros(SIDE**2)
    for mean, (share, errors) in enumerate(zip(_CARRIED_OVER, _COVARIATE_ERRORS, strict=True), 1):
        carried = share * carried + _field(errors, random)
        covariates.append(mean + carried)
    table = np.column_stack(covariates)
    response = table @ _COEFFICIENTS + _field(_RESPONSE_ERROR, random)
    standardised = (response - response.mean()) / response.std()
    if data == "count":
        response = random.poisson(np.exp(1 + 0.7 * standardised))
    elif data == "binary":
        response = random.random(SIDE**2) < special.expit(1.5 * standardised)
    return Population(_grid(), table[:, _SHOWN], response.astype(np.float64))


def draw_sample(
    xy: Floats, plots: int, sample: str, random: np.random.Generator
) -> NDArray[np.bool_]:
    """Which units are plots. Unbalanced draws go as exp(2 easting), with eastings from -1 to 1."""
    chances = None
    if sample == "unbalanced":
        chances = special.softmax(4 * (xy[:, 0] - xy[:, 0].min()) / (np.ptp(xy[:, 0]) or 1))
    chosen = np.zeros(len(xy), dtype=bool)
    chosen[random.choice(len(xy), plots, replace=False, p=chances)] = True
    return chosen


def _grid() -> Floats:
    axis = np.linspace(-1, 1, SIDE)
    return np.column_stack([np.tile(axis, SIDE), np.repeat(axis, SIDE)])


def _field(parameters: Parameters, random: np.random.Generator) -> Floats:
    return _root(parameters) @ random.standard_normal(SIDE**2)


@cache
def _root(parameters: Parameters) -> NDArray:
    spatial = parameters.partial_sill * parameters.correlation(cdist(_grid(), _grid()))
    return np.linalg.cholesky(spatial + parameters.nugget * np.eye(SIDE**2))
