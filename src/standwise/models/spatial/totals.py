"""The covariances of one weighted sum over any set of units, for block kriging."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from standwise.errors import InputError
from standwise.models.frame import Floats, Indices
from standwise.models.spatial.covariance import Parameters, Sites
from standwise.models.spatial.grid_sums import within_area

MOST_SCATTERED_UNITS = 100_000
"""Off a grid every pair of units is visited, which past this number takes minutes."""

_FEW_UNITS = 500
_CHUNK_VALUES = 2**18


def sum_covariances(
    parameters: Parameters, plots: Sites, units: Sites, weights: Floats, finite: bool
) -> tuple[Floats, float]:
    """A sum's covariance with each plot, and its variance. With ``finite``, units may be plots."""
    units, weights = units.take(weights != 0), weights[weights != 0]
    by_stand = np.bincount(units.stand + 1, weights, plots.stand.max() + 2).astype(np.float64)
    by_stand[0] = 0
    own = parameters.nugget * units.noise + parameters.stand_variance * (units.stand < 0)
    variance = own @ weights**2 + parameters.stand_variance * (by_stand @ by_stand)
    covariances = parameters.stand_variance * by_stand[plots.stand + 1]
    if parameters.partial_sill and len(units):
        variance += parameters.partial_sill * _within(units.xy, weights, parameters)
        covariances += parameters.partial_sill * _summed(units.xy, weights, plots.xy, parameters)
    if finite:
        pairs = _identities(units).merge(_identities(plots), on=list(_identities(plots))[:-1])
        covariances[pairs["row_y"]] += (own * weights)[pairs["row_x"]]
    return covariances, variance


def _identities(sites: Sites) -> pd.DataFrame:
    """What tells a site from the others, with identical ones numbered, and then its row."""
    table = pd.DataFrame(np.column_stack([sites.xy, sites.design, sites.noise, sites.stand]))
    return table.assign(repeat=table.groupby(list(table)).cumcount(), row=table.index)


def _summed(xy: Floats, weights: Floats, others: Floats, parameters: Parameters) -> Floats:
    """The weighted sum of the units' correlations with each of the other places."""
    step = max(1, _CHUNK_VALUES // len(others))
    chunks = (slice(start, start + step) for start in range(0, len(xy), step))
    total = np.zeros(len(others))
    for rows in chunks:
        total += weights[rows] @ parameters.correlation(cdist(xy[rows], others))
    return total


def _within(xy: Floats, weights: Floats, parameters: Parameters) -> float:
    """b'Rb: by FFT for positive weights on a square grid, and otherwise pair by pair."""
    if len(xy) > _FEW_UNITS and weights.min() > 0 and (grid := _square_grid(xy)):
        return within_area(weights, *grid, parameters)
    if len(xy) > MOST_SCATTERED_UNITS:
        raise InputError(
            f"A total over {len(xy):,} units needs positive weights and one unit to each cell of a "
            f"square grid; otherwise the limit is {MOST_SCATTERED_UNITS:,}. Put the units on a "
            "grid, or total smaller areas."
        )
    return float(_summed(xy, weights, xy, parameters) @ weights)


def _square_grid(xy: Floats) -> tuple[Indices, float] | None:
    """Each place's row and column and the cell size, if the places are distinct cells of a grid."""
    offsets = xy - xy.min(axis=0)
    gaps = np.concatenate([np.diff(np.unique(axis)) for axis in offsets.T])
    if not len(gaps) or offsets.max() > 1e7 * gaps.min():
        return None
    cell = offsets.max() / np.round(offsets.max() / gaps.min())
    lattice = np.round(offsets / cell).astype(np.int64)
    if np.abs(offsets / cell - lattice).max() > 1e-6 or pd.DataFrame(lattice).duplicated().any():
        return None
    return lattice, float(cell)
