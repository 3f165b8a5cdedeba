"""The error that modelled heights leave in sums over trees, such as a survey's total biomass.

On the log scale, the modelled heights of ``heights.py`` are linear in the measured ones. The error
of a sum is therefore linear in the model's effects and residuals, and its variance follows from
theirs, as in kriging. It includes species and plots on which no height was measured.

The curves are fitted with fixed variances, which is good enough for a prediction but not for its
error. Here the variances of species, plots and single trees are estimated from the measured trees.
Their posterior means are used. With few trees that widens the error as Student's t would: at equal
variance, the 90% limits of t and of the normal distribution are nearly the same.
"""

from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

from standwise.field.heights import TREE_SD, CurveDesign
from standwise.units import BREAST_HEIGHT_M

FORM_SD = 0.2
"""The true curve may differ from the fitted form by a power of the diameter, whose exponent has
this standard deviation. It matters for trees that are thicker than any that was measured."""
FOREST_VARIANCE = 0.25
"""The variance of the forest's own effects, as a share of the vague one that the fit assumes."""
PRIOR_LOG_SD = 0.75
"""The prior spread of the logarithm of each standard deviation, about the one that the fit uses."""
MAX_TREES_FOR_VARIANCES = 200
MIN_TREES_FROM_PLOT = 5
"""Where the variances are estimated from a subsample, each of its plots gives up to this many."""


def height_covariance(live: pd.DataFrame, design: CurveDesign, slopes: NDArray) -> NDArray:
    """Return the covariance matrix of the errors that the height curves leave in some sums.

    ``slopes`` is trees by sums: the derivative of each sum by the tree's log height above breast
    height. It is zero for a tree whose height was measured.
    """
    sample = live[design.is_sample]
    # The error of each sum is ``on_trees`` times the trees' true departures from the typical curve.
    on_trees = slopes.copy()
    on_trees[design.is_sample] -= _weights_on_sample(sample, design, slopes)
    variances = _variances(sample, design)
    effect_variances = pd.Series(design.effect_kinds).map(variances).to_numpy()
    on_effects = design.matrix.T @ on_trees
    on_form = FORM_SD * np.log(live["dbh_cm"].to_numpy(float)) @ on_trees
    return (
        (on_effects.T * effect_variances) @ on_effects
        + variances["tree"] * on_trees.T @ on_trees
        + np.outer(on_form, on_form)
    )


def _weights_on_sample(sample: pd.DataFrame, design: CurveDesign, slopes: NDArray) -> NDArray:
    """Return measured trees by sums: how much each measured log height moves each estimated sum."""
    # The ratio that sets the curves' level passes on the sample's weighted mean residual.
    ratio_weights = (sample["dbh_cm"] ** 2 * (sample["height_m"] - BREAST_HEIGHT_M)).to_numpy()
    by_ratio = np.outer(ratio_weights / ratio_weights.sum(), slopes.sum(axis=0))
    # With the plots' effects first and the forest's last, the factors stay as sparse as the matrix.
    matrix = design.matrix[design.is_sample][:, ::-1]
    normal = matrix.T @ matrix + design.residual_sd**2 * sparse.eye_array(matrix.shape[1])
    factors = splu(normal.tocsc(), permc_spec="NATURAL", diag_pivot_thresh=0)
    by_effects = matrix @ factors.solve((design.matrix.T @ slopes)[::-1] - matrix.T @ by_ratio)
    return by_ratio + by_effects - by_effects.mean(axis=0)


def _variances(sample: pd.DataFrame, design: CurveDesign) -> dict[str, float]:
    """Return the posterior mean variance of each kind of effect, and of a tree about its curve.

    Those of the effects are multiples of what the design matrix assumes. The posterior is summed
    over a grid of the three standard deviations.
    """
    rows = _subsample(sample)
    matrix = design.matrix[np.flatnonzero(design.is_sample)[rows]]
    kernels = {}
    for kind in ("forest", "species", "plot"):
        columns = matrix[:, design.effect_kinds == kind]
        kernels[kind] = (columns @ columns.T).toarray()
    # Each grid is in prior standard deviations. The data say most about single trees.
    species_grid, plot_grid = np.linspace(-2, 2, 4), np.linspace(-3, 3, 7)
    tree_grid = np.linspace(-4, 4, 81)

    def variance_at(grid: NDArray) -> NDArray:
        """Return multiples of a variance, whose prior mean is 1."""
        return np.exp(2 * PRIOR_LOG_SD * (grid - PRIOR_LOG_SD))

    tree_variances = TREE_SD**2 * variance_at(tree_grid)
    deviances = []
    for species, plot in product(species_grid, plot_grid):
        eigenvalues, vectors = np.linalg.eigh(
            FOREST_VARIANCE * kernels["forest"]
            + variance_at(species) * kernels["species"]
            + variance_at(plot) * kernels["plot"]
        )
        totals = eigenvalues + tree_variances[:, None]
        squares = (design.departure[rows] @ vectors) ** 2
        misfit = (np.log(totals) + squares / totals).sum(axis=1)
        deviances.append(misfit + species**2 + plot**2 + tree_grid**2)
    deviance = np.reshape(deviances, (len(species_grid), len(plot_grid), len(tree_grid)))
    posterior = np.exp((deviance.min() - deviance) / 2)
    posterior /= posterior.sum()
    return {
        "forest": FOREST_VARIANCE,
        "species": posterior.sum(axis=(1, 2)) @ variance_at(species_grid),
        "plot": posterior.sum(axis=(0, 2)) @ variance_at(plot_grid),
        "tree": posterior.sum(axis=(0, 1)) @ tree_variances,
    }


def _subsample(sample: pd.DataFrame) -> NDArray[np.intp]:
    """Return the positions of all measured trees, or if many, of a few on each of some plots.

    The choice does not depend on the order of the sheet's rows.
    """
    if len(sample) <= MAX_TREES_FOR_VARIANCES:
        return np.arange(len(sample))
    by_size = np.lexsort([sample[name].to_numpy().round(6) for name in ("height_m", "dbh_cm")])
    shuffled = np.random.default_rng(0).permutation(by_size)
    plot, plot_ids = pd.factorize(sample["plot_id"].iloc[shuffled])
    from_plot = max(MIN_TREES_FROM_PLOT, MAX_TREES_FOR_VARIANCES // len(plot_ids))
    is_surplus = pd.Series(plot).groupby(plot).cumcount().to_numpy() >= from_plot
    return shuffled[np.lexsort([plot, is_surplus])[:MAX_TREES_FOR_VARIANCES]]
