"""Error variances of the default model's means over areas, from a sample of each area's cells.

Held-out residuals cannot give these: the spatial and stand terms have taken out of them the very
correlation that makes a stand's error large. The model's own covariance of errors is used instead.
"""

from dataclasses import replace

import numpy as np

from standwise.models.areas.sample import AreaSample
from standwise.models.auto.attribute import MixedModel
from standwise.models.auto.terms import ALL_TERMS, MEAN_VARIANCE, TERMS, Places, Terms
from standwise.models.frame import Floats
from standwise.models.kriging import Kriging

LEAST_CELLS = 0.25
"""A sliver has the noise of this many cells. Values per hectare mean little on less ground."""


def area_variances(
    solved: list[tuple[MixedModel, Kriging]],
    terms: Terms,
    plots: Places,
    sample: AreaSample,
    mapped: Floats,
) -> Floats:
    """A row per area and a column per model, as ``mapped`` has for the cells."""
    places, weights = terms.places(sample.cells), sample.weights
    slopes = np.zeros(mapped.shape)
    for column, (model, _) in enumerate(solved):
        # How a mean moves with each cell's error on the power scale. Open ground has none.
        values = np.nan_to_num(mapped[:, column])
        slopes[:, column] = model.scale.slope(values) * (values != 0)
    present = weights @ np.isfinite(mapped).astype(float)
    own = np.zeros((len(sample.areas), len(terms.layers), len(solved)))
    with_plots = np.zeros((len(solved), len(terms.layers), len(sample.areas), len(plots)))
    for area, span in enumerate(map(slice, weights.indptr[:-1], weights.indptr[1:])):
        cells = weights.indices[span]
        loads, some = slopes[cells] * weights.data[span, None], places.take(cells)
        with_plots[:, :, area] = (loads.T @ terms.between(some, plots)).swapaxes(0, 1)
        own[area] = (terms.among(replace(some, stand=sample.stand[cells])) @ loads * loads).sum(1)
    total, squares = weights @ slopes, weights.power(2) @ slopes**2
    # The area has more cells than its sample, over which the errors of single cells average out.
    thinning = 1 / weights.power(2).sum(axis=1) / np.maximum(sample.size, LEAST_CELLS)
    among, variances = terms.among(plots), np.zeros(total.shape)
    for column, (model, kriging) in enumerate(solved):
        sums = own[:, :, column], with_plots[column], total[:, column], squares[:, column]
        variances[:, column] = _variances(model, kriging, among, *sums, thinning)
    return variances / np.where(present > 0, present, np.nan) ** 2


def _variances(
    model: MixedModel,
    kriging: Kriging,
    among: Floats,
    own: Floats,
    with_plots: Floats,
    total: Floats,
    squares: Floats,
    thinning: Floats,
) -> Floats:
    """b'Cb for the sample's loads b, whose sum is ``total``, carried over to the whole area."""
    names, variances = list(model.variances), np.array(list(model.variances.values()))
    layers = [ALL_TERMS.index(name) for name in names]
    by_term = variances[:, None, None] * with_plots[layers][:, :, model.rows]
    covariances = by_term.sum(axis=0) + MEAN_VARIANCE * total[:, None]
    noise = model.variances["noise"] * own[:, TERMS.index("noise")]
    prior = own[:, layers] @ variances - noise + MEAN_VARIANCE * total**2
    shared = kriging.predict(covariances, prior)[1]
    plot_noise = model.variances["noise"] * among[TERMS.index("noise")].diagonal()[model.rows]
    of_one_cell = np.mean(kriging.held_out()[1] - plot_noise)
    unshared = np.maximum(of_one_cell - shared / np.where(total > 0, total, np.inf) ** 2, 0)
    shared = np.maximum(shared - squares * np.maximum(1 - thinning, 0) * unshared, shared / 2)
    return (shared + noise * thinning) * model.se_factor**2
