"""Error variances of the default model's means over areas, from a sample of each area's cells.

Held-out residuals cannot give these: the spatial and stand terms have taken out of them the very
correlation that makes a stand's error large. The model's own covariance of errors is used instead.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from standwise.models.areas.sample import AreaSample
from standwise.models.auto.attribute import MixedModel
from standwise.models.auto.solver import District, Solution, Solver
from standwise.models.auto.terms import Places
from standwise.models.frame import Floats, Indices

LEAST_CELLS = 0.25
"""A sliver has the noise of this many cells. Values per hectare mean little on less ground."""


def area_variances(
    solver: Solver,
    models: Sequence[MixedModel],
    solutions: Sequence[Solution],
    sample: AreaSample,
    mapped: Floats,
) -> Floats:
    """A row per area and a column per model, as ``mapped`` has for the cells."""
    places, weights = solver.terms.places(sample.cells), sample.weights
    slopes = np.zeros(mapped.shape)
    for column, model in enumerate(models):
        # How a mean moves with each cell's error on the power scale. Open ground has none.
        values = np.nan_to_num(mapped[:, column])
        slopes[:, column] = model.scale.slope(values) * (values != 0)
    district = solver.districts.holding(places, solver.plots)
    shared = np.zeros((len(models), len(sample.areas)))
    of_features = np.zeros((*shared.shape, solver.features(places.take(slice(1))).shape[1]))
    for number in np.unique(district):
        cells = np.flatnonzero(district == number)
        part = sparse.csr_array(weights[:, cells])
        areas, plots = np.flatnonzero(np.diff(part.indptr)), solver.district(number)
        some = places.take(cells), sample.stand[cells], slopes[cells]
        own, with_plots, features = _sums(solver, models, plots, part[areas], *some)
        for row, (model, solution) in enumerate(zip(models, solutions, strict=True)):
            kriging, known = solver.kriging(model, solution, plots)
            explained, rest = kriging.explain(with_plots[row][:, known], features[row])
            shared[row, areas] += own[row] - explained
            of_features[row, areas] += rest
    shared = np.maximum(shared + np.vecdot(of_features, of_features), 0).T
    if len(np.unique(district)) > 1 and places.stand is not None and solver.plots.stand is not None:
        counts = pd.Series(solver.plots.stand[solver.plots.stand >= 0]).value_counts()
        in_stand = counts.reindex(places.stand, fill_value=0).to_numpy()
        shared += _across_districts(models, sample, slopes, district, in_stand)
    # The area has more cells than its sample, over which the errors of single cells average out.
    squared = weights.power(2)
    thinning = (1 / squared.sum(axis=1) / np.maximum(sample.size, LEAST_CELLS))[:, None]
    total, squares = weights @ slopes, squared @ slopes**2
    of_one_cell = np.array([it.unexplained for it in solutions])
    unshared = np.maximum(of_one_cell - shared / np.where(total > 0, total, np.inf) ** 2, 0)
    shared = np.maximum(shared - squares * np.maximum(1 - thinning, 0) * unshared, shared / 2)
    noise = squared @ (slopes**2 * places.noise[:, None]) * [it.variances["noise"] for it in models]
    present = weights @ np.isfinite(mapped).astype(float)
    factors = np.array([it.se_factor for it in models]) / np.where(present > 0, present, np.nan)
    return (shared + noise * thinning) * factors**2


def _sums(
    solver: Solver,
    models: Sequence[MixedModel],
    district: District,
    weights: sparse.csr_array,
    places: Places,
    stand: Indices,
    slopes: Floats,
) -> tuple[Floats, Floats, Floats]:
    """By model and area, for the sum of its cells in a district: the variance without the noise,
    the covariances with the plots, and the features."""
    terms, variances, shape = solver.terms, solver.weights(models), (len(models), weights.shape[0])
    variances[:, terms.layers.index("noise")] = 0
    own, with_plots = np.zeros(shape), np.zeros((*shape, len(district.rows)))
    sums = np.zeros((*shape, district.features.shape[1]))
    for area, span in enumerate(map(slice, weights.indptr[:-1], weights.indptr[1:])):
        cells = weights.indices[span]
        loads, some = slopes[cells] * weights.data[span, None], places.take(cells)
        features = solver.features(some)
        between = solver.within(terms.between(some, district.plots), features, district.features)
        among = solver.within(terms.among(replace(some, stand=stand[cells])), features, features)
        with_plots[:, area] = np.einsum("ml,lmp->mp", variances, loads.T @ between)
        own[:, area] = np.vecdot(variances, (among @ loads * loads).sum(axis=1).T)
        sums[:, area] = loads.T @ features
    return own, with_plots, sums


def _across_districts(
    models: Sequence[MixedModel],
    sample: AreaSample,
    slopes: Floats,
    district: Indices,
    plots_in_stand: Indices,
) -> Floats:
    """What a stand's plots leave of its effect is the same on both sides of a district's edge."""
    effect, noise = (
        np.array([it.variances.get(term, 0.0) for it in models]) for term in ("stand", "noise")
    )
    left = effect / (1 + np.outer(plots_in_stand, effect / noise))
    squares, entries = [], sample.weights.tocoo()
    stand = sample.stand[entries.col]
    loads = (entries.data * (stand >= 0))[:, None] * (slopes * np.sqrt(left))[entries.col]
    for keys in ([stand], [stand, district[entries.col]]):
        sums = pd.DataFrame(loads).groupby([entries.row, *keys]).sum()
        squares.append((sums**2).groupby(level=0).sum().reindex(range(len(sample.areas))).fillna(0))
    return np.subtract(*squares).to_numpy()
