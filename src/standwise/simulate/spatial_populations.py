"""Simulate fully known spatial populations, and draw samples from them.

A population is a square grid of units, each of which a sample may take as a plot. The form of the
simulation is that of Ver Hoef and Temesgen (2013). The paper does not publish its parameters, so
these are ours.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import special
from scipy.spatial.distance import cdist

from standwise.models.frame import Floats
from standwise.models.spatial.covariance import Parameters

DATA_KINDS = ("gaussian", "count", "binary")
SAMPLE_DESIGNS = ("random", "unbalanced")
GRID_SIDE = 20

_AUTOREGRESSION = (0, 0.5, 0.5, 0.5, 0, 0.5, 0.5, 0.5)
"""Each covariate's deviation from its mean contains this multiple of the previous covariate's."""
_COEFFICIENTS = np.array([3, 3, 0, 1, 3, 1, 0, 3.0])
"""The true effect of each of the eight covariates on the Gaussian response."""
MODEL_COVARIATES = [0, 1, 2, 4, 6, 7]
"""The covariates that the models get. They lack two that matter, and include two that do not."""
_COVARIATE_ERRORS = [
    Parameters("spherical", partial_sill=j, nugget=0.5, range=0.25 * j) for j in range(1, 9)
]
_RESPONSE_ERROR = Parameters("spherical", partial_sill=11.0, nugget=1.1, range=2.0)


@dataclass(frozen=True)
class Population:
    """The coordinates, predictors and response of a population, each with a row per unit."""

    xy: Floats
    predictors: Floats
    response: Floats


def simulate_population(data: str, random: np.random.Generator) -> Population:
    """Simulate a 20 by 20 grid on [-1, 1]², with a Gaussian, count or binary response."""
    covariates, deviation = [], np.zeros(GRID_SIDE**2)
    # The covariates have the means 1, 2, 3 and so on.
    for mean, (autoregression, errors) in enumerate(
        zip(_AUTOREGRESSION, _COVARIATE_ERRORS, strict=True), 1
    ):
        deviation = autoregression * deviation + _random_field(errors, random)
        covariates.append(mean + deviation)
    table = np.column_stack(covariates)
    response = table @ _COEFFICIENTS + _random_field(_RESPONSE_ERROR, random)
    standardised = (response - response.mean()) / response.std()
    # The multipliers set how strongly the counts, or the odds, follow the Gaussian response.
    if data == "count":
        response = random.poisson(np.exp(1 + 0.7 * standardised))
    elif data == "binary":
        response = random.random(GRID_SIDE**2) < special.expit(1.5 * standardised)
    return Population(_grid(), table[:, MODEL_COVARIATES], response.astype(np.float64))


def draw_sample(
    xy: Floats, plots: int, sample: str, random: np.random.Generator
) -> NDArray[np.bool_]:
    """Return which units are sampled as plots, without replacement.

    In an ``unbalanced`` sample, a unit's chance is proportional to exp(2 easting), where the
    eastings are scaled to run from -1 to 1.
    """
    chances = None
    if sample == "unbalanced":
        easting = xy[:, 0]
        # This runs from 0 to 4, which differs from -2 to 2 by a constant that softmax ignores.
        log_weight = 4 * (easting - easting.min()) / (np.ptp(easting) or 1)
        chances = special.softmax(log_weight)
    chosen = np.zeros(len(xy), dtype=bool)
    chosen[random.choice(len(xy), plots, replace=False, p=chances)] = True
    return chosen


def _grid() -> Floats:
    """Return the units' coordinates, with shape (units, 2)."""
    axis = np.linspace(-1, 1, GRID_SIDE)
    return np.column_stack([np.tile(axis, GRID_SIDE), np.repeat(axis, GRID_SIDE)])


def _random_field(parameters: Parameters, random: np.random.Generator) -> Floats:
    """Draw a Gaussian random field with this covariance on the grid."""
    return _cholesky_factor(parameters) @ random.standard_normal(GRID_SIDE**2)


@cache
def _cholesky_factor(parameters: Parameters) -> NDArray:
    """Return the Cholesky factor of the covariance matrix of the grid's units."""
    spatial = parameters.partial_sill * parameters.correlation(cdist(_grid(), _grid()))
    return np.linalg.cholesky(spatial + parameters.nugget * np.eye(GRID_SIDE**2))
