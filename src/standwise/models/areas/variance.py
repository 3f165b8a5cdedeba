"""The error of each area's mean, by block kriging under every plausible covariance."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from standwise.grid import Cells
from standwise.models.areas.weights import Areas, unit_rows
from standwise.models.spatial.blocks import Indices, Lumps, within_areas
from standwise.models.spatial.covariance import Array, Parameters, Sites
from standwise.models.spatial.kriging import Kriging

_LEAST_CELLS = 0.25
"""A sliver has the nugget of this many cells. Values per hectare mean little on less ground."""


@dataclass(frozen=True)
class Blocks:
    """Areas as weighted sums of the standardised errors of their cells."""

    cells: Cells
    xy_m: Array
    """The cells' centres in the plots' CRS, which need not be the grid's."""
    weights: sparse.csr_array
    """Areas by cells: a cell's weight times the scale of its error."""
    design: Array
    noise: Array
    """The variance of each sum for a nugget of one."""
    own_stands: Array
    """The variance of each sum for a stand variance of one."""
    plot_stands: sparse.csr_array
    """Areas by plots: the weight that the area gives to the plot's stand."""

    @classmethod
    def of(
        cls,
        areas: Areas,
        cells: Cells,
        xy_m: Array,
        design: Array,
        scale: Array,
        cell_noise: float,
        plot_stand: Indices,
    ) -> Self:
        """``scale`` is NaN in cells where the attribute does not exist; they are left out."""
        exists = ~np.isnan(scale)
        scale = np.where(exists, scale, 0.0)
        present = areas.weights @ exists.astype(np.float64)
        renormalise = sparse.diags_array(1 / np.where(present > 0, present, np.inf)).tocsr()
        weights = renormalise @ areas.weights @ sparse.diags_array(scale).tocsr()
        parcels, makeup = areas.parcels, renormalise @ areas.makeup
        # The nugget averages out over all of a parcel, whichever cells speak for it.
        noise = cell_noise * (parcels.weights @ scale**2) / np.maximum(parcels.mapped, _LEAST_CELLS)
        loads = makeup @ sparse.diags_array(parcels.weights @ scale * (parcels.stand >= 0)).tocsr()
        by_stand = _indicator(
            parcels.stand, 1 + max(parcels.stand.max(initial=0), plot_stand.max())
        )
        same_stand = by_stand @ _indicator(plot_stand, by_stand.shape[1]).T
        return cls(
            cells,
            xy_m,
            weights,
            weights @ design,
            makeup.power(2) @ noise,
            loads.power(2).sum(axis=1),
            loads @ same_stand,
        )


def _indicator(stand: Indices, stands: int) -> sparse.csr_array:
    rows = np.flatnonzero(stand >= 0)
    return sparse.csr_array((np.ones(len(rows)), (rows, stand[rows])), shape=(len(stand), stands))


def mean_squared_errors(
    blocks: Blocks,
    sites: Sites,
    response: Array,
    plausible: dict[Parameters, float],
    mapped: Parameters | Array,
) -> Array:
    """The expected squared error of each area's mean on the map.

    Under each set of parameters it is the block kriging variance, plus the squared distance from
    that kriging to the map. ``mapped`` holds the map's means, or the parameters that kriged it.
    """
    if isinstance(mapped, Parameters):
        predictions = _krige(blocks, sites, response, [*plausible, mapped])
        mapped = predictions[mapped][0]
    else:
        predictions = _krige(blocks, sites, response, list(plausible))
    errors = np.zeros(len(blocks.noise))
    for parameters, weight in plausible.items():
        mean, variance = predictions[parameters]
        errors += weight * (variance + (mean - mapped) ** 2)
    return errors


def _krige(
    blocks: Blocks, sites: Sites, response: Array, candidates: list[Parameters]
) -> dict[Parameters, tuple[Array, Array]]:
    """Block means and variances. The sums over cells are shared by candidates of one range."""
    by_shape: dict[Parameters, list[Parameters]] = {}
    for parameters in candidates:
        shape = replace(parameters, partial_sill=1.0, nugget=0.0, stand_variance=0.0)
        by_shape.setdefault(shape, []).append(parameters)
    cells, cell_m = blocks.cells, blocks.cells.grid.cell_m
    lattice = np.column_stack([cells.row, cells.column]).astype(np.int64)
    within = within_areas(blocks.weights, lattice, cell_m, list(by_shape))
    lumps = Lumps.of(blocks.weights, lattice, blocks.xy_m, cell_m, len(sites))
    same_stand = blocks.plot_stands.tocoo()
    predictions = {}
    for own, (shape, members) in zip(within.T, by_shape.items(), strict=True):
        with_plots = lumps.with_plots(sites.xy, shape)
        for parameters in members:
            covariances = parameters.partial_sill * with_plots
            covariances[same_stand.coords] += parameters.stand_variance * same_stand.data
            variances = (
                parameters.partial_sill * own
                + parameters.stand_variance * blocks.own_stands
                + parameters.nugget * blocks.noise
            )
            kriging = Kriging(sites, response, parameters)
            predictions[parameters] = kriging.predict_sums(blocks.design, covariances, variances)
    return predictions


def boundary_variances(areas: Areas, predicted: Array) -> Array:
    """What the treatment of straddling cells adds to the error of each area's mean.

    The cells in use are a sample of their parcel. Where they include straddling cells, the foreign
    part may differ from the parcel as much as the map's cells differ from one another.
    """
    exists = ~np.isnan(predicted)
    if not exists.any():
        return np.zeros(len(areas.table))
    parcels, values = areas.parcels, np.where(exists, predicted, 0.0)
    weights = unit_rows(parcels.weights @ sparse.diags_array(exists.astype(np.float64)).tocsr())
    within = np.maximum(weights @ values**2 - (weights @ values) ** 2, 0)
    unsampled = np.maximum(weights.power(2).sum(axis=1) - 1 / np.maximum(parcels.mapped, 1), 0)
    variances = within * unsampled + parcels.foreign**2 * predicted[exists].var()
    return areas.makeup.power(2) @ variances
