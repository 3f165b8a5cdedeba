"""The covariance parameters that the plots leave plausible.

A hundred plots say little about how the error divides between a nugget, which averages out over a
stand, and spatial and stand effects, which do not. Intervals that use only the best division are
too short, so a stand's error is averaged over many, each as likely as the plots make it.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from standwise.models.spatial.covariance import Array, Parameters, Sites
from standwise.models.spatial.likelihood import Likelihood
from standwise.models.spatial.thinning import patches

_DRAWS = 48
_RANGES = 7
_NUGGET_SHARES = (np.arange(20) + 0.5) / 20
_STAND_SHARES = (np.arange(5) + 0.5) / 5
_MOST_PLOTS = 800


def plausible_parameters(
    sites: Sites, response: Array, covariance: str, shortest_range: float
) -> dict[Parameters, float]:
    """Parameters with weights that sum to one: an even sample of their posterior.

    The prior is flat in the logarithms of the range and total variance, in the nugget's share, and
    in the stand effect's share of the rest. Each total variance is its posterior mean.
    """
    chosen = patches(sites.xy, _MOST_PLOTS)
    likelihood = Likelihood(sites.take(chosen), response[chosen])
    longest = max(likelihood.distances.max() / 3, 10 * shortest_range)
    shapes = [
        Parameters(covariance, 1 - share, 0.0, float(value), stand_variance=share)
        for value in np.geomspace(shortest_range, longest, _RANGES)
        for share in _STAND_SHARES
    ]
    terms = [likelihood.profile(shape)(_NUGGET_SHARES) for shape in shapes]
    deviances = np.array([term.deviance(term.best_variance) for term in terms])
    mass = np.cumsum(np.exp((deviances.min() - deviances) / 2))
    draws = np.searchsorted(mass, (np.arange(_DRAWS) + 0.5) / _DRAWS * mass[-1])
    plausible = {}
    for draw, count in Counter(draws.tolist()).items():
        row, column = divmod(draw, len(_NUGGET_SHARES))
        share = _NUGGET_SHARES[column]
        variance = terms[row].squares[column] / max(terms[row].freedom - 2, 0.5)
        parameters = replace(shapes[row].times((1 - share) * variance), nugget=share * variance)
        plausible[parameters] = count / _DRAWS
    return plausible
