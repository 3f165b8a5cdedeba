"""Block kriging of one weighted sum over any set of units."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import cdist

from standwise.errors import InputError
from standwise.models.spatial.blocks import Indices, within_areas
from standwise.models.spatial.covariance import Array, Parameters, Sites
from standwise.models.spatial.kriging import Kriging

MOST_SCATTERED_UNITS = 100_000
"""Off a grid every pair of units is visited, which past this number takes minutes."""

_FEW_UNITS = 500
_CHUNK_VALUES = 2**18


def predict_total(
    kriging: Kriging, units: Sites, weights: Array, finite: bool
) -> tuple[float, float]:
    """The predicted sum and its error variance. With ``finite``, units may be plots."""
    units, weights = units.take(weights != 0), weights[weights != 0]
    parameters, plots = kriging.parameters, kriging.sites
    variance = parameters.nugget * (weights @ weights)
    covariances = np.zeros(len(plots))
    if parameters.partial_sill and len(units):
        variance += parameters.partial_sill * _within(units.xy, weights, parameters)
        covariances += parameters.partial_sill * _summed(units.xy, weights, plots.xy, parameters)
    if finite:
        pairs = _identities(units).merge(_identities(plots), on=list(_identities(plots))[:-1])
        covariances[pairs["row_y"]] += parameters.nugget * weights[pairs["row_x"]]
    total, error = kriging.predict_sums(
        (weights @ units.design)[None], covariances[None], np.array([variance])
    )
    return float(total[0]), float(error[0])


def _identities(sites: Sites) -> pd.DataFrame:
    """What tells a site from the others, with identical ones numbered, and then its row."""
    table = pd.DataFrame(np.column_stack([sites.xy, sites.design]))
    return table.assign(repeat=table.groupby(list(table)).cumcount(), row=table.index)


def _summed(xy: Array, weights: Array, others: Array, parameters: Parameters) -> Array:
    """The weighted sum of the units' correlations with each of the other places."""
    step = max(1, _CHUNK_VALUES // len(others))
    chunks = (slice(start, start + step) for start in range(0, len(xy), step))
    total = np.zeros(len(others))
    for rows in chunks:
        total += weights[rows] @ parameters.correlation(cdist(xy[rows], others))
    return total


def _within(xy: Array, weights: Array, parameters: Parameters) -> float:
    """b'Rb: by FFT for positive weights on a square grid, and otherwise pair by pair."""
    if len(xy) > _FEW_UNITS and weights.min() > 0 and (grid := _square_grid(xy)):
        return within_areas(sparse.csr_array(weights[None]), *grid, [parameters])[0, 0]
    if len(xy) > MOST_SCATTERED_UNITS:
        raise InputError(
            f"A total over {len(xy):,} units needs positive weights and one unit to each cell of a "
            f"square grid; otherwise the limit is {MOST_SCATTERED_UNITS:,}. Put the units on a "
            "grid, or total smaller areas."
        )
    return float(_summed(xy, weights, xy, parameters) @ weights)


def _square_grid(xy: Array) -> tuple[Indices, float] | None:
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
