"""The covariances of a weighted sum over units (plots or cells), which block kriging needs.

In the finite-population form (Ver Hoef 2008), a unit may itself be one of the plots. Its value is
then known, since it shares even its nugget with that plot.

``Sites`` and ``Parameters`` are defined in ``covariance``, as are the nugget and the partial
sill.
"""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from standwise.errors import InputError
from standwise.models.frame import Floats, Indices
from standwise.models.spatial.covariance import Parameters, Sites
from standwise.models.spatial.grid_sums import correlation_sum_on_grid

MAX_SCATTERED_UNITS = 100_000
"""Off a grid every pair of units is visited, which past this number takes minutes."""

MAX_UNITS_WITHOUT_FFT = 500
"""Up to this many units, visiting every pair is as quick as a fast Fourier transform (FFT)."""
MAX_GRID_SIDE = 1e7
"""Places that would need a grid of more cells across are taken to be scattered."""
GRID_TOLERANCE = 1e-6
"""How far from a cell's centre, as a share of its side, a place may lie and be on the grid."""
PAIRS_PER_BATCH = 2**18
"""The pairs of places that are held at once, which bounds memory."""


def covariances_of_sum(
    parameters: Parameters, plots: Sites, units: Sites, weights: Floats, finite: bool
) -> tuple[Floats, float]:
    """Return the covariance of a weighted sum of units with each plot, and the sum's variance.

    With ``finite``, a unit that equals a plot in every respect is taken to be that plot.
    """
    units, weights = units.take(weights != 0), weights[weights != 0]
    # ``stand_weights`` is the total weight in each stand. A unit in no stand has the number -1, so
    # all numbers are raised by one. Entry 0 is then cleared, as those units share no effect.
    unit_places, plot_places = units.stand + 1, plots.stand + 1
    place_count = plot_places.max() + 1
    stand_weights = np.bincount(unit_places, weights, minlength=place_count).astype(np.float64)
    stand_weights[0] = 0
    # What a unit shares with no other is its nugget, and if it is in no stand, its stand effect.
    unshared_variances = parameters.nugget * units.noise
    unshared_variances += parameters.stand_variance * (units.stand < 0)
    variance = unshared_variances @ weights**2
    variance += parameters.stand_variance * (stand_weights @ stand_weights)
    covariances = parameters.stand_variance * stand_weights[plot_places]
    if parameters.partial_sill and len(units):
        variance += parameters.partial_sill * _correlation_sum(units.xy, weights, parameters)
        correlations = _correlations_with(units.xy, weights, plots.xy, parameters)
        covariances += parameters.partial_sill * correlations
    if finite:
        # A unit that is a plot shares even its unshared variance with that plot.
        unit_table, plot_table = _identities(units), _identities(plots)
        compared = list(plot_table.columns.drop("row"))
        pairs = unit_table.merge(plot_table, on=compared, suffixes=("_of_unit", "_of_plot"))
        covariances[pairs["row_of_plot"]] += (unshared_variances * weights)[pairs["row_of_unit"]]
    return covariances, variance


def _identities(sites: Sites) -> pd.DataFrame:
    """Return a table of all that identifies each site, and its ``row``.

    ``repeat`` numbers identical sites, so that each plot is matched with at most one unit.
    """
    table = pd.DataFrame(np.column_stack([sites.xy, sites.design, sites.noise, sites.stand]))
    return table.assign(repeat=table.groupby(list(table)).cumcount(), row=table.index)


def _correlations_with(
    xy: Floats, weights: Floats, other_xy: Floats, parameters: Parameters
) -> Floats:
    """Return the weighted sum of the units' correlations with each of some other places."""
    batch_size = max(1, PAIRS_PER_BATCH // len(other_xy))
    batches = (slice(start, start + batch_size) for start in range(0, len(xy), batch_size))
    total = np.zeros(len(other_xy))
    for rows in batches:
        total += weights[rows] @ parameters.correlation(cdist(xy[rows], other_xy))
    return total


def _correlation_sum(xy: Floats, weights: Floats, parameters: Parameters) -> float:
    """Return b'Rb for the weights b and the units' correlation matrix R.

    Many positive weights on a square grid are summed by FFT, and any others pair by pair.
    """
    if len(xy) > MAX_UNITS_WITHOUT_FFT and weights.min() > 0:
        grid = _square_grid(xy)
        if grid is not None:
            cells, cell_size = grid
            return correlation_sum_on_grid(weights, cells, cell_size, parameters)
    if len(xy) > MAX_SCATTERED_UNITS:
        raise InputError(
            f"A total over {len(xy):,} units needs positive weights and one unit to each cell of a "
            f"square grid; otherwise the limit is {MAX_SCATTERED_UNITS:,}. Put the units on a "
            "grid, or total smaller areas."
        )
    return float(_correlations_with(xy, weights, xy, parameters) @ weights)


def _square_grid(xy: Floats) -> tuple[Indices, float] | None:
    """Return the rows and columns, and the cell size, if the places are distinct grid cells."""
    offsets = xy - xy.min(axis=0)
    gaps = np.concatenate([np.diff(np.unique(axis)) for axis in offsets.T])
    if not len(gaps) or offsets.max() > MAX_GRID_SIDE * gaps.min():
        return None
    # The smallest gap is the cell size. Dividing the whole extent gives it with less rounding.
    cell_size = offsets.max() / np.round(offsets.max() / gaps.min())
    cells = np.round(offsets / cell_size).astype(np.int64)
    is_off_grid = np.abs(offsets / cell_size - cells).max() > GRID_TOLERANCE
    if is_off_grid or pd.DataFrame(cells).duplicated().any():
        return None
    return cells, float(cell_size)
