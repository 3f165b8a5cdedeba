"""Move the donors' trees toward a stand, by common factors on their sizes.

The factor on diameters gives the list the stand's quadratic mean diameter, that on heights gives it
Lorey's height, and that on the stems' form gives it the volume. Each factor is kept modest, and
what it leaves undone is for the calibration of the weights.

A *record* is one row of a list: one real tree, and the trees per hectare that it stands for,
which are its *weight*. ``pool`` is the ``DonorTrees`` (see ``donor_trees``): all the real trees
that a list may be made of. ``donors`` are positions in the pool. The *ceiling* is the greatest
height that the lidar allows. *Form height* is volume divided by basal area. A test such as ``not
x > 0`` is also true for NaN, which marks a missing target.
"""

from dataclasses import dataclass

import numpy as np

from standwise.field.attributes import tree_basal_area_m2
from standwise.models.frame import Floats, Indices
from standwise.models.tree_lists.amounts import BASAL_AREA, STEMS, VOLUME
from standwise.models.tree_lists.donor_trees import DonorTrees
from standwise.models.tree_lists.targets import ListTargets
from standwise.units import BREAST_HEIGHT_M

MAX_SIZE_FACTOR = 1.3
"""The trees' mean diameter and height change by at most this factor. Only a low canopy may shorten
them by more."""
MAX_FORM_FACTOR = 1.1
"""A tree's quantities differ by at most this factor from those of a real tree of its size."""


@dataclass(frozen=True)
class ListedTrees:
    """The records of one tree list."""

    donors: Indices
    """The position among the ``DonorTrees`` of the real tree that each record was made from."""
    trees_per_ha: Floats
    dbh_cm: Floats
    height_m: Floats
    quantities: Floats
    """``DonorTrees.columns`` by records."""

    @classmethod
    def as_measured(cls, pool: DonorTrees, donors: Indices, trees_per_ha: Floats) -> "ListedTrees":
        """Return a list of real trees."""
        sizes = pool.dbh_cm[donors], pool.height_m[donors]
        return cls(donors, trees_per_ha, *sizes, pool.quantities[:, donors])

    def take(self, records: np.ndarray) -> "ListedTrees":
        """Return some of the records."""
        return ListedTrees(**{name: array[..., records] for name, array in vars(self).items()})


def nearest_real_trees(
    pool: DonorTrees, donors: Indices, weights: Floats, targets: ListTargets
) -> ListedTrees:
    """Move the diameters, and then replace each tree by its template, as that was measured."""
    templates = pool.templates(donors, _moved_diameters(pool, donors, weights, targets))
    templates, record = np.unique(templates, return_inverse=True)
    return ListedTrees.as_measured(pool, templates, np.bincount(record, weights).astype(float))


def resized_trees(
    pool: DonorTrees, donors: Indices, weights: Floats, targets: ListTargets
) -> tuple[ListedTrees, float]:
    """Return the moved trees, and the Lorey's height that they were moved to, or NaN if none.

    Trees that remain far above the ceiling cannot be in the stand, and are left out.
    """
    if targets.ceiling_m < np.inf:
        height_m = pool.height_m[donors]
        mean_m = _mean(height_m, weights * pool.dbh_cm[donors] ** 2)
        factor = np.fmin(targets.lorey_height_m, targets.ceiling_m) / mean_m
        if not targets.lorey_height_m > 0:
            factor = min(factor, 1)
        fits = ~(factor * height_m > MAX_SIZE_FACTOR * targets.ceiling_m)
        donors, weights = donors[fits], weights[fits]

    dbh_cm = _moved_diameters(pool, donors, weights, targets)
    basal_area = weights * tree_basal_area_m2(dbh_cm)
    # The target of volume is met if the list has this much volume for each m² of basal area.
    form_height_m = targets.amounts[VOLUME] / targets.amounts[BASAL_AREA]
    height_m, lorey_height_m = _moved_heights(pool, donors, basal_area, form_height_m, targets)
    quantities = pool.quantities_at(donors, dbh_cm, height_m)
    if (volume := weights @ quantities[0]) > 0 and form_height_m > 0:
        quantities *= _limited(form_height_m * basal_area.sum() / volume, MAX_FORM_FACTOR)
    return ListedTrees(donors, weights, dbh_cm, height_m, quantities), lorey_height_m


def _moved_diameters(
    pool: DonorTrees, donors: Indices, weights: Floats, targets: ListTargets
) -> Floats:
    """Return diameters whose quadratic mean is the target's, or as near as a modest move gets.

    What is scaled is each diameter's excess over the inventory's threshold. So no tree falls below
    the threshold, and no gap opens above it.

    With a threshold of 5 cm and a factor of 1.2, a tree of 5 cm stays so, and one of 25 cm
    becomes 29 cm.
    """
    dbh_cm, least_cm = pool.dbh_cm[donors], pool.least_dbh_cm
    shares, excess_cm = weights / weights.sum(), dbh_cm - least_cm
    mean_excess, mean_square_excess = shares @ excess_cm, shares @ excess_cm**2
    mean_tree_m2 = targets.amounts[BASAL_AREA] / targets.amounts[STEMS]
    if not (mean_tree_m2 > 0 and mean_square_excess > 0):
        return dbh_cm
    qmd_cm = np.sqrt(shares @ dbh_cm**2)
    qmd_cm *= _limited(200 * np.sqrt(mean_tree_m2 / np.pi) / qmd_cm, MAX_SIZE_FACTOR)
    # The factor solves mean((least + factor * excess)²) = qmd².
    half_slope, gain = least_cm * mean_excess, max(qmd_cm**2 - least_cm**2, 0)
    factor = (np.sqrt(half_slope**2 + mean_square_excess * gain) - half_slope) / mean_square_excess
    # Diameters are given to the millimetre, so that a printed one is in the class that counts it.
    moved_cm = (least_cm + factor * excess_cm).round(1)
    # Nothing is known of a tree thinner than all of its species.
    return np.maximum(moved_cm, pool.dbh_cm[pool.first_of_species[donors]])


def _moved_heights(
    pool: DonorTrees,
    donors: Indices,
    basal_area: Floats,
    form_height_m: float,
    targets: ListTargets,
) -> tuple[Floats, float]:
    """Return the trees' heights, and the Lorey's height that the calibration should keep to.

    Where the predicted volume and Lorey's height are too far apart for any modest change of form,
    the height gives way, since the volume must be met.
    """
    height_m = pool.height_m[donors]
    mean_m = _mean(height_m, basal_area)
    if not mean_m > 0:
        return height_m, np.nan
    own_form_height_m = pool.quantities[0, donors] / tree_basal_area_m2(pool.dbh_cm[donors])
    # Two factors on the heights compete: ``for_volume`` would meet the volume with no change of
    # form, and ``factor`` would meet Lorey's height. ``agreed`` is the nearest to ``factor`` that a
    # modest change of form allows.
    for_volume = form_height_m / _mean(own_form_height_m, basal_area)
    factor = targets.lorey_height_m / mean_m
    if not factor > 0:
        factor = _limited(for_volume, MAX_SIZE_FACTOR) if for_volume > 0 else 1.0
    elif for_volume > 0:
        agreed = for_volume * _limited(factor / for_volume, MAX_FORM_FACTOR)
        factor *= _limited(agreed / factor, MAX_SIZE_FACTOR)
    lorey_height_m = min(factor * mean_m, targets.ceiling_m)
    factor = min(factor, MAX_SIZE_FACTOR)

    moved_m = np.minimum(factor * height_m, targets.ceiling_m)
    if (moved_m == targets.ceiling_m).any():
        # The trees below the ceiling make up for those that it has shortened. With the k tallest at
        # the ceiling, this factor on the rest gives the mean. The true factor is the largest.
        order = np.argsort(-height_m)[: np.isfinite(height_m).sum()]
        shares = basal_area[order] / basal_area[order].sum()
        at_ceiling, rest_m = (
            shares.cumsum() - shares,
            (shares * height_m[order])[::-1].cumsum()[::-1],
        )
        factors = (lorey_height_m - at_ceiling * targets.ceiling_m) / rest_m
        moved_m = np.minimum(min(factors.max(), MAX_SIZE_FACTOR) * height_m, targets.ceiling_m)
        lorey_height_m = _mean(moved_m, basal_area)
    # A tree that has a diameter reaches breast height.
    moved_m = np.maximum(moved_m, np.minimum(height_m, min(BREAST_HEIGHT_M, targets.ceiling_m)))
    return moved_m, lorey_height_m if targets.lorey_height_m > 0 else np.nan


def _mean(values: Floats, weights: Floats) -> float:
    """Return the weighted mean of the values that are known, or NaN if none is."""
    is_known = np.isfinite(values)
    if not is_known.all():
        values, weights = values[is_known], weights[is_known]
    return float(weights @ values / (weights.sum() or np.nan))


def _limited(factor: float, limit: float) -> float:
    """Return a factor, kept between the limit and its inverse."""
    return min(max(factor, 1 / limit), limit)
