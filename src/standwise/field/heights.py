"""Heights of unmeasured trees, from a mixed-effects height-diameter model.

The curve is h = 1.3 + a (d / (d + 20))^b, for a height of h metres and a diameter of d cm. It is a
straight line between log(h - 1.3) and the *transformed diameter* log(d / (d + 20)). All trees share
one line, which may bend a little. Each species and each plot has random effects on the level and
the slope, so it departs from the shared line only as far as its measured trees show.

The variances of the random effects are fixed below, and the residual variance is estimated. The
effects are then their best linear unbiased predictions (BLUP).

The *level* of a line is its intercept, log a, and its *slope* is b.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

from standwise.field.screening import has_odd_height
from standwise.units import BREAST_HEIGHT_M

MIN_TREES = 10
"""The fewest measured trees from which a curve is fitted."""
DIAMETER_OFFSET_CM = 20.0
TYPICAL_SLOPE = 1.0
"""The prior mean of the exponent b."""

# Standard deviations of log height: the usual one of a tree about its curve, and those of each
# departure from the forest's curve. Their ratios decide how many trees it takes to move a curve.
TREE_SD = 0.12
FOREST_SD = 1.0
SPECIES_LEVEL_SD, SPECIES_SLOPE_SD = 0.2, 0.3
PLOT_LEVEL_SD, PLOT_SLOPE_SD = 0.15, 0.3
SPECIES_ON_PLOT_SD = 0.08
PRIOR_TREES = 5
"""In the estimate of the residual variance, ``TREE_SD`` weighs as much as this many trees."""

MIN_ABOVE_BREAST_M = 0.1
"""Just above breast height, log(h - 1.3) is so far below the rest that it would sway the fit."""
MODEL_COLUMNS = ("plot_id", "species", "dbh_cm", "height_m", "trees_per_ha", "live")


@dataclass(frozen=True)
class FilledHeights:
    """The heights of a table of trees, with the gaps filled."""

    height_m: pd.Series
    """The measured height where there is one, and the modelled height of other live trees."""
    sample: int
    """The number of trees that the curves were fitted to."""


@dataclass(frozen=True)
class CurveDesign:
    """The mixed model of some live trees' heights, before it is solved."""

    is_sample: NDArray[np.bool_]
    """Marks the trees to which the curves are fitted."""
    transformed_dbh: NDArray[np.float64]
    matrix: sparse.csr_array
    """Trees by effects. Each column is multiplied by the prior standard deviation of its effect."""
    effect_kinds: NDArray[np.str_]
    """Whether each effect belongs to the ``forest``, a ``species`` or a ``plot``."""
    departure: NDArray[np.float64]
    """The sample's log heights less the typical curve, with a mean of zero."""
    residual_sd: float

    @classmethod
    def of(cls, live: pd.DataFrame) -> Self | None:
        """Return the model, or None if no height is missing or too few were measured."""
        is_sample = _has_ordinary_height(live).to_numpy()
        if is_sample.sum() < MIN_TREES or live["height_m"].notna().all():
            return None
        transformed_dbh = transform_diameter(live["dbh_cm"])
        matrix, effect_kinds = _design_matrix(live, transformed_dbh, is_sample)
        above_breast_m = live["height_m"].to_numpy()[is_sample] - BREAST_HEIGHT_M
        departure = np.log(above_breast_m) - TYPICAL_SLOPE * transformed_dbh[is_sample]
        # The mean level is left out of the fit, since a ratio later sets the level of all curves.
        departure -= departure.mean()
        residual_sd = _residual_sd(live[is_sample], transformed_dbh[is_sample], departure)
        return cls(is_sample, transformed_dbh, matrix, effect_kinds, departure, residual_sd)


def fill_heights(trees: pd.DataFrame) -> FilledHeights:
    """Return the trees' heights, with modelled ones for the live trees that have none.

    Implausible heights, such as those of broken trees, are left out of the fit. With fewer than
    ``MIN_TREES`` measured trees, nothing is filled.
    """
    live = trees.filter(MODEL_COLUMNS)[trees["live"]]
    if (design := CurveDesign.of(live)) is None:
        return FilledHeights(trees["height_m"], 0)
    is_sample = design.is_sample
    effects = _best_effects(design)
    curve = np.exp(TYPICAL_SLOPE * design.transformed_dbh + design.matrix @ effects)
    # A ratio removes the bias of going back from logarithms. It is weighted by basal area, as the
    # heights are in Lorey's height and in volume.
    weight = live["dbh_cm"].to_numpy()[is_sample] ** 2
    above_breast_m = live["height_m"].to_numpy()[is_sample] - BREAST_HEIGHT_M
    curve *= (weight @ above_breast_m) / (weight @ curve[is_sample])
    modelled = pd.Series(BREAST_HEIGHT_M + curve, index=live.index)
    return FilledHeights(trees["height_m"].fillna(modelled), int(is_sample.sum()))


def _best_effects(design: CurveDesign) -> NDArray[np.float64]:
    """Return the BLUP of the scaled effects, from the mixed model equations (Henderson 1975)."""
    sample = design.matrix[design.is_sample]
    ridge = design.residual_sd**2 * sparse.eye_array(sample.shape[1], format="csc")
    # In reverse order the plots' effects are eliminated first, and the factors stay sparse.
    equations = sparse.csc_array(sample.T @ sample + ridge)[::-1, ::-1]
    factors = splu(equations, permc_spec="NATURAL", diag_pivot_thresh=0)
    return factors.solve((design.departure @ sample)[::-1])[::-1]


def height_scatter(live: pd.DataFrame) -> float:
    """Return the standard deviation of the logarithm of live trees' heights about their curves."""
    sample = live[live["height_measured"] & _has_ordinary_height(live)]
    if sample.empty:
        return TREE_SD
    transformed_dbh = transform_diameter(sample["dbh_cm"])
    above_breast_m = sample["height_m"].to_numpy() - BREAST_HEIGHT_M
    departure = np.log(above_breast_m) - TYPICAL_SLOPE * transformed_dbh
    return _residual_sd(sample, transformed_dbh, departure)


def _has_ordinary_height(live: pd.DataFrame) -> pd.Series:
    """Return whether each tree has a height that is plausible enough to fit a curve to."""
    return (live["height_m"] > BREAST_HEIGHT_M + MIN_ABOVE_BREAST_M) & ~has_odd_height(live)


def transform_diameter(dbh_cm: pd.Series | NDArray) -> NDArray[np.float64]:
    """Return log(d / (d + 20)), in which the logarithm of height is about linear."""
    dbh = np.asarray(dbh_cm, float)
    return np.log(dbh / (dbh + DIAMETER_OFFSET_CM))


def _residual_sd(measured: pd.DataFrame, transformed_dbh: NDArray, departure: NDArray) -> float:
    """Return the standard deviation of log height among trees of one species on one plot.

    ``departure`` is each tree's log height less the typical curve. It is regressed on the
    transformed diameter, with one slope for all and an intercept for each species on each plot.
    """
    _, _, group = _group_numbers(measured)
    centred_dbh = (transformed_dbh - _group_means(group, transformed_dbh))[:, None]
    centred_departure = departure - _group_means(group, departure)
    slope, *_ = np.linalg.lstsq(centred_dbh, centred_departure)
    residual = centred_departure - centred_dbh @ slope
    intercept_count = group.max() + 1
    degrees_of_freedom = max(len(measured) - intercept_count - 1, 0)  # The 1 is for the slope.
    # The prior decides when hardly any measured trees share a plot.
    sum_of_squares = residual @ residual + PRIOR_TREES * TREE_SD**2
    return float(np.sqrt(sum_of_squares / (degrees_of_freedom + PRIOR_TREES)))


def _design_matrix(
    live: pd.DataFrame, transformed_dbh: NDArray, is_sample: NDArray
) -> tuple[sparse.csr_array, NDArray[np.str_]]:
    """Return the design matrix of trees by effects, and the kind of each effect.

    Each column is multiplied by the prior standard deviation of its effect. ``is_sample`` marks the
    trees to which the model is fitted.
    """
    plot, species, species_on_plot = _group_numbers(live)
    dbh_cm = live["dbh_cm"].to_numpy(float)
    stems = live.reindex(columns=["trees_per_ha"])["trees_per_ha"].fillna(1).to_numpy()
    sample_dbh = transformed_dbh[is_sample]
    centred_dbh = transformed_dbh - sample_dbh.mean()
    # A plot's mean diameter, by basal area, is a predictor because older stands are taller at any
    # one diameter. Without it, the steep rise of height with diameter from plot to plot would be
    # taken for the gentler rise within a plot.
    plot_dbh = transform_diameter(_group_means(plot, dbh_cm, dbh_cm**2 * stems))
    # Centred on its measured trees, a plot learns no slope from them if they are all of one size.
    plot_centre = _group_means(plot, transformed_dbh, is_sample)
    plot_centre = np.where(np.isnan(plot_centre), transformed_dbh, plot_centre)
    # The line may bend, but only among the diameters that were measured.
    bend = (transformed_dbh.clip(sample_dbh.min(), sample_dbh.max()) - sample_dbh.mean()) ** 2
    # Height falls off faster among a plot's thinner trees. One slope would overstate top height.
    # So ``suppression`` is how far a tree is below its plot's mean diameter, and 0 for one above.
    relative_dbh = transformed_dbh - plot_dbh
    suppression = relative_dbh.clip(relative_dbh[is_sample].min(), 0)

    # Each term is a pair: the group of each tree, and the tree's value in that group's column.
    forest = np.zeros(len(live), dtype=int)
    terms: dict[str, list[tuple[NDArray, Any]]] = {
        "forest": [
            (forest, FOREST_SD),
            (forest, FOREST_SD * centred_dbh),
            (forest, FOREST_SD * (plot_dbh - plot_dbh[is_sample].mean())),
            (forest, FOREST_SD * bend),
            (forest, FOREST_SD * suppression),
        ],
        "species": [(species, SPECIES_LEVEL_SD), (species, SPECIES_SLOPE_SD * centred_dbh)],
        "plot": [
            (plot, PLOT_LEVEL_SD),
            (plot, PLOT_SLOPE_SD * (transformed_dbh - plot_centre)),
            (species_on_plot, SPECIES_ON_PLOT_SD),
        ],
    }
    effect_counts = [sum(groups.max() + 1 for groups, _ in kind) for kind in terms.values()]
    all_terms = [term for kind in terms.values() for term in kind]
    return _sparse_matrix(all_terms, tree_count=len(live)), np.repeat(list(terms), effect_counts)


def _sparse_matrix(terms: Sequence[tuple[NDArray, Any]], tree_count: int) -> sparse.csr_array:
    """Return the matrix of terms, each a pair of the trees' groups and their value or values."""
    # Each term has a column for each of its groups, and these follow those of the term before.
    offsets = np.cumsum([0, *(groups.max() + 1 for groups, _ in terms)])
    columns = np.transpose([groups for groups, _ in terms]) + offsets[:-1]
    values = np.transpose([np.broadcast_to(value, tree_count) for _, value in terms])
    row_starts = np.arange(tree_count + 1) * len(terms)
    shape = (tree_count, offsets[-1])
    return sparse.csr_array((values.ravel(), columns.ravel(), row_starts), shape)


def _group_numbers(trees: pd.DataFrame) -> tuple[NDArray, NDArray, NDArray]:
    """Return numbers for each tree's plot, for its species, and for the two together."""
    plot, species = (pd.factorize(trees[name])[0] for name in ("plot_id", "species"))
    return plot, species, pd.factorize(plot * (species.max() + 1) + species)[0]


def _group_means(group: NDArray, values: NDArray, weights: NDArray | float = 1.0) -> NDArray:
    """Return for each value the weighted mean of its group, or NaN if the group has no weight."""
    total = np.bincount(group, np.broadcast_to(weights, len(group)))
    return (np.bincount(group, values * weights) / np.where(total > 0, total, np.nan))[group]
