"""Draw one tree list from its donor plots: thin their trees, move them, and calibrate them.

A *record* is one row of a list: one real tree, and the trees per hectare that it stands for,
which are its *weight*. ``pool`` is the ``DonorTrees`` (see ``donor_trees``): all the real trees
that a list may be made of. ``donors`` are positions in the pool. The *exact* sums are stems,
basal area and volume. A *slack* says how loosely ``calibration`` holds a sum to its target; near
zero, the sum is met.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from standwise.models.frame import Floats, Indices
from standwise.models.tree_lists.amounts import BASAL_AREA, STEMS
from standwise.models.tree_lists.calibration import calibrate
from standwise.models.tree_lists.donor_trees import DonorTrees
from standwise.models.tree_lists.moving import ListedTrees, nearest_real_trees, resized_trees
from standwise.models.tree_lists.targets import ListTargets

MAX_RECORDS = 1000
"""A record starts with at least one part in so many of its list, in stems and basal area."""
MIN_TREES_PER_HA = 0.01
"""No record stands for fewer trees, unless its whole list has under one to the hectare."""
MAX_WEIGHT_FACTOR = 5.0
"""Calibration multiplies or divides the weight of a record by at most this."""
MAX_RECORD_SHARE = 0.06
"""No record has more of its list's basal area, unless the donors have too few trees for that."""

INSIDE_BOUND = 0.9
"""A starting weight and its bound differ by at least this factor."""
TOLERANCE = 1e-6
"""A sum is met when it is this close to its target, as a share of the target."""
EXACT_SLACK = 1e-11
"""The slack, as ``calibrate`` takes it, of stems, basal area and volume."""
HEIGHT_SLACK = 1e-6
"""The slack of Lorey's height."""
NEAREST_SLACK = 1e-4
"""The slack of the exact sums, once they have proved to be out of reach."""


def draw_list(
    pool: DonorTrees, plot_weights: Floats, targets: ListTargets, resize: bool
) -> tuple[ListedTrees, Floats]:
    """Return a list that comes as near its targets as its bounds allow, and its summed amounts.

    ``plot_weights`` says how much of each plot's hectare is in the mix of donors. Without any exact
    target, the list is just that mix. Unless ``resize`` is true, it holds only real trees.
    """
    weights = plot_weights[pool.plot] * pool.trees_per_ha
    donors = np.flatnonzero(weights)
    weights = weights[donors]
    if not len(donors) or not targets.is_exact.any():
        trees = ListedTrees.as_measured(pool, donors, weights)
        return trees, pool.amounts(donors, trees.dbh_cm, trees.quantities) @ weights

    donors, weights = _thinned(pool, donors, weights, targets.amounts[STEMS])
    weights = _without_dominant_records(weights, pool.dbh_cm[donors] ** 2)
    if resize:
        trees, lorey_height_m = resized_trees(pool, donors, weights, targets)
        targets = replace(targets, lorey_height_m=lorey_height_m)
    else:
        trees = nearest_real_trees(pool, donors, weights, targets)
    amounts = pool.amounts(trees.donors, trees.dbh_cm, trees.quantities)
    known = np.where(np.isnan(amounts), 0, amounts)
    weights, is_shed = _calibrated_weights(pool, trees, known, targets, may_shed=True)
    if is_shed.any():
        # What is left of a shed record is too slight to matter, so the list is made without it.
        kept = trees.take(~is_shed)
        weights, _ = _calibrated_weights(pool, kept, known[:, ~is_shed], targets, may_shed=False)
        sums = amounts[:, ~is_shed] @ weights
        if np.allclose(sums[targets.is_exact], targets.amounts[targets.is_exact], TOLERANCE, 0):
            return replace(kept, trees_per_ha=weights), sums
        # The exact sums come first, and the kept records alone cannot meet them.
        weights, _ = _calibrated_weights(pool, trees, known, targets, may_shed=False)
    return replace(trees, trees_per_ha=weights), amounts @ weights


def _thinned(
    pool: DonorTrees, donors: Indices, weights: Floats, stems: float
) -> tuple[Indices, Floats]:
    """Replace the slight records by a systematic sample of them, which then stands for them all.

    The records are in order of species and diameter, so the sample keeps the distribution of both.

    A record is *slight* if it holds under 1 / ``MAX_RECORDS`` of the list, or stands for too few
    trees. One that holds 1 / 4,000 has a chance of 0.25, and gets four times its weight if it is
    kept.
    """
    stem_shares, basal_area = weights / weights.sum(), weights * pool.dbh_cm[donors] ** 2
    # A record whose size is below one is slight. That is then its chance of being kept.
    size = MAX_RECORDS * (stem_shares + basal_area / basal_area.sum()) / 2
    if stems > 0:
        least_share = MAX_WEIGHT_FACTOR * MIN_TREES_PER_HA / max(stems, 1)
        size = np.minimum(size, stem_shares / least_share)
    chance = np.minimum(size, 1)
    # A slight record is drawn where the rounded running sum of the chances steps up.
    draws = np.floor(np.cumsum(np.where(size < 1, chance, 0)) + 0.5)
    is_kept = size >= 1
    is_kept[0] |= draws[0] > 0
    is_kept[1:] |= draws[1:] > draws[:-1]
    return donors[is_kept], weights[is_kept] / chance[is_kept]


def _without_dominant_records(weights: Floats, basal_areas: Floats) -> Floats:
    """Lower the weights of any records that start with over half of the share that is allowed."""
    limit = _max_share(len(weights)) / 2
    amounts = weights * basal_areas
    if amounts.max() <= limit * amounts.sum():
        return weights
    # If the k largest are cut to one level, then level = limit * (k * level + rest), where rest is
    # the sum of the others. ``levels`` solves this for k = 0, 1, ..., and the lowest one holds.
    descending = np.sort(amounts)[::-1][: int(0.999 / limit) + 1]
    rest = amounts.sum() - (descending.cumsum() - descending)
    levels = limit * rest / (1 - limit * np.arange(len(descending)))
    return np.minimum(weights, levels.min() / basal_areas)


def _max_share(records: int) -> float:
    """Return the most of the basal area that one record may have: thrice the mean, if few."""
    return max(MAX_RECORD_SHARE, 3 / records)


def _calibrated_weights(
    pool: DonorTrees, trees: ListedTrees, amounts: Floats, targets: ListTargets, may_shed: bool
) -> tuple[Floats, NDArray[np.bool_]]:
    """Return the records' trees per hectare, calibrated within their bounds, and which are shed.

    A record is *shed* if its weight falls by more than ``MAX_WEIGHT_FACTOR``. With ``may_shed``,
    that is allowed to the records that hold an amount of which the donors have far too much.

    ``amounts`` has what one of each record adds to each amount. The weights are worked in shares of
    the stems, and each sum is scaled to be near one, so that the slacks mean the same everywhere.
    """
    shares = trees.trees_per_ha / trees.trees_per_ha.sum()
    mean_tree = amounts @ shares
    stems = targets.density_factor(mean_tree)
    goals, is_exact = targets.amounts, targets.is_exact

    # The miss of a part is judged against its whole. An amount that no record holds is left out.
    scale = np.where(is_exact, goals, np.fmax(np.abs(goals[pool.whole]), mean_tree * stems))
    is_used = is_exact | (np.isfinite(goals) & (mean_tree != 0) & (scale > 0))
    values = amounts[is_used] * (stems / scale[is_used, None])
    goals, is_exact = goals[is_used] / scale[is_used], is_exact[is_used]
    slack = np.where(is_exact, EXACT_SLACK, pool.slacks[is_used])

    # The upper bound is the factor's, or the weight that gives a record its greatest share of the
    # basal area. Calibration must start strictly within the bounds.
    relative_basal_area = amounts[BASAL_AREA] / mean_tree[BASAL_AREA]
    largest = _max_share(len(shares)) / relative_basal_area
    largest *= np.fmin(targets.amounts[BASAL_AREA] / (stems * mean_tree[BASAL_AREA]), 1)
    start = np.minimum(shares, INSIDE_BOUND * largest)
    upper = np.minimum(MAX_WEIGHT_FACTOR * start, largest)

    # The lower bound is the factor's too. But a young stand must not get sawlogs just because its
    # donors have a few thick trees. So a record may fall to the least weight of all, if it holds
    # an amount that the factor alone could not bring down to its target.
    is_surplus = ~is_exact & (values @ start > MAX_WEIGHT_FACTOR * np.abs(goals))
    holds_surplus = (values[is_surplus] > 0).any(axis=0) & may_shed
    fewest = MIN_TREES_PER_HA * min(1 / stems, 1)
    lower = np.where(holds_surplus, fewest, np.maximum(start / MAX_WEIGHT_FACTOR, fewest))
    lower = np.minimum(lower, INSIDE_BOUND * start)

    if targets.lorey_height_m > 0:
        # Lorey's height is met if height / target - 1, weighted by basal area, sums to zero.
        taller = trees.height_m / targets.lorey_height_m - 1
        weights = calibrate(
            start,
            lower,
            upper,
            values=np.vstack([values, np.where(np.isnan(taller), 0, taller) * relative_basal_area]),
            targets=np.append(goals, 0),
            slack=np.append(slack, HEIGHT_SLACK),
        )
    else:
        weights = calibrate(start, lower, upper, values, goals, slack)
    # If an exact sum was missed, give up the height and come as near to the sums as possible.
    if not np.abs(values[is_exact] @ weights - 1).max() < TOLERANCE:
        slack = np.where(is_exact, NEAREST_SLACK, slack)
        weights = calibrate(start, lower, upper, values, goals, slack)
    return stems * weights, holds_surplus & (weights < start / MAX_WEIGHT_FACTOR)
