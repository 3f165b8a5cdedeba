"""The error variance of an area's mean under the Gaussian process: block kriging.

An area's mean is a weighted sum over a sample of its cells. By the delta method, its error is a
weighted sum of the cells' errors on the transformed scale, whose covariance the process gives.

Held-out residuals cannot give these variances. The spatial and stand components have taken out of
them the very correlation that makes a stand's error large.

``AreaSample`` (in ``models.areas.sample``) holds the sampled cells and their weights in each
area. A cell's *slope* is dy/dt, where t is the transformed attribute, and its *load* is its
slope times its weight. ``solver`` explains blocks of plots, features, and the shared and local
parts of the kernel.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from standwise.models.areas.sample import AreaSample
from standwise.models.frame import Floats, Indices
from standwise.models.gaussian_process.attribute import AttributeProcess
from standwise.models.gaussian_process.kernel import KernelInputs
from standwise.models.gaussian_process.posterior import Posterior
from standwise.models.gaussian_process.solver import Block

MIN_CELLS = 0.25
"""A sliver has the noise of this many cells. Values per hectare mean little on less ground."""


def area_variances(posterior: Posterior, sample: AreaSample, mapped: Floats) -> Floats:
    """Return error variances as areas by attributes. ``mapped`` is cells by attributes."""
    processes, weights = posterior.processes, sample.weights
    cells = posterior.solver.kernel.inputs(sample.cells)
    # A cell's slope is how far its prediction moves with its error on the transformed scale.
    slopes = np.zeros(mapped.shape)
    for column, process in enumerate(processes):
        values = np.nan_to_num(mapped[:, column])
        slopes[:, column] = process.transform.slope(values) * (values != 0)  # open ground has none
    correlated = _correlated_variances(posterior, sample, cells, slopes)

    # So far this is the error of the sample's mean. Three steps turn it into that of the area's.
    # 1. The area has more cells than its sample, so errors that are particular to single cells
    # average out further. For example, 50 equally weighted cells out of 200 have a
    # ``sampled_share`` of 0.25, so the area keeps a quarter of such variance of the sample's mean.
    squared_weights = weights.power(2)
    effective_sample = 1 / squared_weights.sum(axis=1)
    sampled_share = (effective_sample / np.maximum(sample.size, MIN_CELLS))[:, None]
    # 2. Some of ``correlated`` is particular to single cells. On the transformed scale, one cell's
    # error variance is taken to be ``held_out_variance``, which is free of noise. What exceeds the
    # variance common to the area's cells is particular, and only that averages out. This split is
    # approximate, so the cap of one half keeps it from taking away most of the kriging variance.
    mean_slope = weights @ slopes
    common_to_cells = correlated / np.where(mean_slope > 0, mean_slope, np.inf) ** 2
    of_one_cell = np.array([solution.held_out_variance for solution in posterior.solutions])
    particular = np.maximum(of_one_cell - common_to_cells, 0)
    averaged_out = (squared_weights @ slopes**2) * np.maximum(1 - sampled_share, 0) * particular
    correlated = np.maximum(correlated - averaged_out, correlated / 2)
    # 3. All of the noise is particular to single cells. This is its variance in the sample's mean,
    # which the last line multiplies by ``sampled_share``.
    noise_variances = [process.variances["noise"] for process in processes]
    noise = squared_weights @ (slopes**2 * cells.noise[:, None]) * noise_variances

    # A mean of the trees, such as a height, is taken over only the cells that have any.
    share_with_values = weights @ np.isfinite(mapped).astype(float)
    se_factors = np.array([process.se_factor for process in processes])
    factors = se_factors / np.where(share_with_values > 0, share_with_values, np.nan)
    return (correlated + noise * sampled_share) * factors**2


def _correlated_variances(
    posterior: Posterior, sample: AreaSample, cells: KernelInputs, slopes: Floats
) -> Floats:
    """Return the kriging variance of each area's weighted sum of cells, without their noise.

    The local parts of the blocks are independent, so their variances add up. The errors of the
    shared regression are added up over the blocks first, and then squared. With sums over blocks:

        variance = sum(prior_variance - explained) + |sum(rest)|²

    ``explained`` is the local variance that a block's plots remove. ``rest`` is a vector with one
    entry for each feature, whose squared length is the variance due to the uncertain regression.
    ``local`` holds the first sum and ``of_regression`` the second, by attribute and area.
    """
    solver, processes = posterior.solver, posterior.processes
    block_of_cell = solver.blocks.locate(cells, solver.plots)
    local = np.zeros((len(processes), len(sample.areas)))
    feature_count = solver.features(cells.take(slice(1))).shape[1]
    of_regression = np.zeros((*local.shape, feature_count))
    for number in np.unique(block_of_cell):
        block, inside = solver.block(number), np.flatnonzero(block_of_cell == number)
        weights = sparse.csr_array(sample.weights[:, inside])
        areas = np.flatnonzero(np.diff(weights.indptr))
        sums = _weighted_sums(
            posterior,
            block,
            weights[areas],
            cells.take(inside),
            sample.stand[inside],
            slopes[inside],
        )
        # ``row`` numbers the attributes. ``known`` selects the block's plots in that one's system.
        for row, (process, solution) in enumerate(zip(processes, posterior.solutions, strict=True)):
            kriging, known = solver.kriging(process, solution.regression, block)
            explained, rest = kriging.explain(sums.with_plots[row][:, known], sums.features[row])
            local[row, areas] += sums.prior_variance[row] - explained
            of_regression[row, areas] += rest
    variances = np.maximum(local + np.vecdot(of_regression, of_regression), 0).T
    plot_stands = solver.plots.stand
    if len(np.unique(block_of_cell)) > 1 and cells.stand is not None and plot_stands is not None:
        plot_counts = pd.Series(plot_stands[plot_stands >= 0]).value_counts()
        plots_in_stand = plot_counts.reindex(cells.stand, fill_value=0).to_numpy()
        variances += _covariance_across_blocks(
            processes, sample, slopes, block_of_cell, plots_in_stand
        )
    return variances


class _WeightedSums(NamedTuple):
    """The weighted sum of each area's cells in one block. Arrays are by attribute and area."""

    prior_variance: Floats
    """Its local variance before any plot is seen, without the noise."""
    with_plots: Floats
    """Its local covariance with each of the block's plots."""
    features: Floats


def _weighted_sums(
    posterior: Posterior,
    block: Block,
    weights: sparse.csr_array,
    cells: KernelInputs,
    stand: Indices,
    slopes: Floats,
) -> _WeightedSums:
    """Sum the kernel over each area's cells. ``stand`` also numbers the stands without plots."""
    solver, kernel = posterior.solver, posterior.solver.kernel
    variances = solver.variance_table(posterior.processes)
    variances[:, kernel.components.index("noise")] = 0
    shape = (len(variances), weights.shape[0])
    sums = _WeightedSums(
        prior_variance=np.zeros(shape),
        with_plots=np.zeros((*shape, len(block.rows))),
        features=np.zeros((*shape, block.features.shape[1])),
    )
    for area, span in enumerate(map(slice, weights.indptr[:-1], weights.indptr[1:])):
        rows = weights.indices[span]
        loads, members = slopes[rows] * weights.data[span, None], cells.take(rows)
        features = solver.features(members)
        # ``loads`` is cells by attributes. ``between`` is components by cells by plots, and
        # ``among`` is components by cells by cells. ``make_local`` changes both in place.
        between = solver.make_local(kernel.between(members, block.plots), features, block.features)
        among = kernel.among(replace(members, stand=stand[rows]))
        solver.make_local(among, features, features)
        # The axes are a for attributes, c for components, and p for plots.
        sums.with_plots[:, area] = np.einsum("ac,cap->ap", variances, loads.T @ between)
        sums.prior_variance[:, area] = np.vecdot(variances, (among @ loads * loads).sum(axis=1).T)
        sums.features[:, area] = loads.T @ features
    return sums


def _covariance_across_blocks(
    processes: Sequence[AttributeProcess],
    sample: AreaSample,
    slopes: Floats,
    block_of_cell: Indices,
    plots_in_stand: Indices,
) -> Floats:
    """Return the variance that is lost by treating the parts of a stand in two blocks as unrelated.

    They share the stand's effect, as far as its own plots leave that unknown.
    """
    effect, noise = (
        np.array([process.variances.get(name, 0.0) for process in processes])
        for name in ("stand", "noise")
    )
    # The variance of a stand's effect after n plots in it is 1 / (1 / effect + n / noise).
    unknown_effect = effect / (1 + np.outer(plots_in_stand, effect / noise))
    entries = sample.weights.tocoo()
    area, cell = entries.row, entries.col
    stand = sample.stand[cell]
    weights = entries.data * (stand >= 0)
    loads = pd.DataFrame(weights[:, None] * (slopes * np.sqrt(unknown_effect))[cell])

    def variance_if_shared_within(*groups: Indices) -> pd.DataFrame:
        squares = loads.groupby([area, *groups]).sum() ** 2
        return squares.groupby(level=0).sum().reindex(range(len(sample.areas))).fillna(0)

    in_whole_stands = variance_if_shared_within(stand)
    return (in_whole_stands - variance_if_shared_within(stand, block_of_cell[cell])).to_numpy()
