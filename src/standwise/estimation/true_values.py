"""Turn the joint error into draws of the true values, which could all be those of a real forest.

An estimate plus a symmetric error could be a negative volume, or more spruce than there are trees.
Here no amount falls below zero, every part fits within its whole, and the quadratic mean diameter
(QMD) follows from stems and basal area.

The report takes the same steps for its selection of stands, in ``templates/true_values.js``.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.inventory.model import Inventory
from standwise.models.draws import Draws

TINY = np.float32(1e-30)
"""Keeps a divisor above zero."""
FITTING_ROUNDS = 10
"""The rounds in which the errors of parts are fitted to their whole's and to their own sizes."""


def true_values(default: Inventory, mean: pd.DataFrame, errors: Draws) -> dict[str, Draws]:
    """Return areas by draws for each attribute. ``errors`` is attributes by areas by draws.

    ``default`` is the default model, which knows how the attributes are related on the plots.
    """
    estimates = {name: column.to_numpy(np.float32)[:, None] for name, column in mean.items()}
    error_of = dict(zip(mean, errors, strict=True))
    for whole, names in default.reconciliation_.complete_partitions:
        of_parts = np.stack([error_of[name] for name in names])
        error_of |= dict(zip(names, _adding_up(of_parts, error_of[whole]), strict=True))
    can_be_negative = default.observed_.min() < 0
    values = {
        name: estimates[name] + error if can_be_negative[name] else skewed(estimates[name], error)
        for name, error in error_of.items()
    }
    for whole, names in default.reconciliation_.partitions:
        parts = np.stack([values[name] for name in names])
        if len(names) > 1:
            parts = divided(values[whole], parts, np.stack([estimates[name] for name in names]))
        else:
            is_all = np.isclose(estimates[names[0]], estimates[whole]) & (estimates[whole] > 0)
            parts = np.where(is_all, values[whole], np.minimum(parts, values[whole]))
        values |= dict(zip(names, parts, strict=True))
    for trio in default.reconciliation_.trios_among(mean):
        if trio.qmd in mean:
            of_area, of_stems = (
                _log_errors(estimates[name], error_of[name])
                for name in (trio.basal_area, trio.stems)
            )
            values[trio.qmd] = estimates[trio.qmd] * np.exp((of_area - of_stems) / 2)
    return values


def root_mean_square(errors: Draws) -> Draws:
    """Return the root mean square of the draws, with their axis kept."""
    return np.sqrt(np.vecdot(errors, errors) / np.float32(errors.shape[-1]))[..., None]


def skewed(estimate: NDArray, errors: Draws) -> Draws:
    """Return draws of a quantity that cannot be negative, from its estimate and its errors.

    The errors are taken to be symmetric on the scale of square roots, after adding one standard
    error. So a small error stays nearly symmetric, and a large one reaches farther up than down.
    Draws that would be negative are zero, and an estimate of nothing still has an upper limit.

    >>> from standwise.models.draws import limits_90, normal_draws
    >>> errors = 10 * normal_draws(0, "example", 1)
    >>> np.transpose(limits_90(skewed(np.array([[100.0], [10.0], [0.0]]), errors))).round()
    array([[ 84., 117.],
           [  0.,  28.],
           [  0.,  11.]])
    """
    se = root_mean_square(errors)
    values = errors * errors
    values -= se**2
    values = values / (4 * (estimate + se) + TINY)
    values += errors
    values += estimate
    uncut_mean = np.maximum(values.mean(axis=-1, keepdims=True), 0)
    np.maximum(values, 0, out=values)
    # Cutting off the negative draws raises the mean, which the others give back.
    excess = values.mean(axis=-1, keepdims=True) - uncut_mean
    values -= excess / ((values > 0).mean(axis=-1, keepdims=True, dtype=np.float32) + TINY)
    return np.maximum(values, 0, out=values)


def divided(whole: Draws, parts: Draws, estimates: NDArray) -> Draws:
    """Return the draws of some parts, along the first axis, fitted into those of their whole.

    The parts that are estimated as something share the whole, in proportion to their own draws. A
    part that is estimated as nothing is only limited by the whole. So a part that is estimated as
    all of its whole has the whole's draws.
    """
    is_estimated = estimates > 0
    held = parts * is_estimated
    # In a draw in which all of them vanish, they share the whole as their estimates do.
    held = np.where(held.any(axis=0), held, estimates)
    shares = held / (held.sum(axis=0) + TINY)
    return np.where(is_estimated, shares * whole, np.minimum(parts, whole))


def _adding_up(parts: Draws, whole: Draws) -> Draws:
    """Return the errors of some parts, along the first axis, changed to add up to their whole's.

    Each part takes a share of the difference in proportion to its variance, which is the least
    change by least squares. That also narrows them, though held-out plots have shown how wide they
    should be. So they are widened again, and the two steps are repeated. In a stand of two species,
    the one then errs by about as much as the other, in the opposite direction.
    """
    centres = parts.mean(axis=-1, keepdims=True)
    parts, whole = parts - centres, whole - whole.mean(axis=-1, keepdims=True)
    sds = root_mean_square(parts)
    shares = sds**2 / ((sds**2).sum(axis=0) + TINY)
    for _ in range(FITTING_ROUNDS):
        parts *= sds / (root_mean_square(parts) + TINY)
        parts += shares * (whole - parts.sum(axis=0))
    return parts + centres


def _log_errors(estimate: NDArray, errors: Draws) -> Draws:
    """Return the errors in the logarithm of a log-normal quantity with this relative error."""
    se = root_mean_square(errors) + TINY
    relative = se / np.where(estimate > 0, estimate, np.inf)
    return errors / se * np.sqrt(np.log1p(relative**2))
