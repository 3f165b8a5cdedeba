"""The model of one attribute."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import dtrmm

from standwise.models.auto.scale import POWERS, Scale
from standwise.models.auto.terms import Floats, Places, Terms, covariance
from standwise.models.auto.variances import fit_variances, sample_of_plots, whitener
from standwise.models.pooling import pooling_shift

FEWEST_PLOTS = 5
ROOT_PREFERENCE = 4.0
"""Another scale must beat square roots by this much deviance, about a test at 5%."""
MOST_ZEROS = 0.2
"""With a greater share of zeros, the scale is square roots."""
MOST_RATIO = 1.25
"""The way back from roots errs by a few percent. A ratio far from 1 is the luck of a few plots."""


@dataclass(frozen=True)
class Constant:
    """An attribute that does not vary, or is known on too few plots to fit anything."""

    plots: int
    mean: float | None
    sd: float | None


@dataclass(frozen=True)
class Fitted:
    rows: list[int]
    """The plots on which the attribute is known."""
    values: list[float]
    scale: Scale
    variances: dict[str, float]
    ratio: float = 1.0
    """Makes the held-out predictions pool to the same as the observations."""
    se_factor: float = 1.0
    """Makes the held-out errors as large as their standard errors say."""


def model_from_dict(state: dict[str, Any]) -> Constant | Fitted:
    if "scale" not in state:
        return Constant(**state)
    return Fitted(**{**state, "scale": Scale(**state["scale"])})


class Kriging:
    """A fitted model, solved against its plots and ready to predict."""

    def __init__(self, model: Fitted, among_plots: Floats) -> None:
        self.model = model
        self.rows = slice(None) if len(model.rows) == among_plots.shape[1] else np.array(model.rows)
        self.white = whitener(covariance(model.variances, among_plots)[self.rows][:, self.rows])
        self.solved = self.white.T @ (self.white @ model.scale.forward(np.array(model.values)))

    def with_plots(self, likenesses: Floats) -> Floats:
        """Covariances with the plots in use, from likenesses to all plots."""
        return covariance(self.model.variances, likenesses)[:, self.rows]

    def predict(self, likenesses: Floats, own: Floats) -> tuple[Floats, Floats]:
        with_plots = self.with_plots(likenesses)
        explained = dtrmm(1.0, self.white, with_plots.T, lower=1)
        variance = covariance(self.model.variances, own) - np.einsum(
            "ij,ij->j", explained, explained
        )
        mean, se = self.model.scale.back(with_plots @ self.solved, np.maximum(variance, 0))
        return mean * self.model.ratio, se * self.model.se_factor

    def held_out(self, groups: NDArray | None) -> tuple[Floats, Floats]:
        """Each plot predicted without it or its group, with the variances kept (Dubrule 1983)."""
        variance = 1 / np.einsum("ij,ij->j", self.white, self.white)
        error = variance * self.solved
        if groups is not None:
            for group in np.flatnonzero(np.bincount(groups) > 1):
                members = np.flatnonzero(groups == group)
                errors = np.linalg.inv(self.white[:, members].T @ self.white[:, members])
                error[members] = errors @ self.solved[members]
                variance[members] = errors.diagonal()
        scale = self.model.scale
        return scale.back(scale.forward(np.array(self.model.values)) - error, variance)


def fit_attribute(
    column: Floats,
    weights: Floats | None,
    terms: Terms,
    plots: Places,
    among: Floats,
    groups: NDArray | None,
    seed: int,
) -> Constant | Fitted:
    """``weights`` are those by which plots are pooled. ``groups`` numbers theirs from zero."""
    rows = np.flatnonzero(np.isfinite(column))
    values = column[rows]
    if len(rows) < FEWEST_PLOTS or np.ptp(values) <= 1e-9 * np.abs(values).max():
        mean = float(values.mean()) if len(rows) else None
        return Constant(len(rows), mean, float(values.std(ddof=1)) if len(rows) > 1 else None)
    sample = sample_of_plots(len(rows), seed)
    stack = among[:, rows[sample, None], rows[sample]]
    scale, variances = _choose_scale(values, sample, terms.names(plots.take(rows)), stack)
    model = Fitted(rows.tolist(), values.tolist(), scale, variances)
    weights, groups = (None if part is None else part[rows] for part in (weights, groups))
    return _calibrate(Kriging(model, among), weights, groups)


def _choose_scale(
    values: Floats, sample: NDArray[np.intp], names: list[str], stack: Floats
) -> tuple[Scale, dict[str, float]]:
    """Box and Cox's choice: the power under which the attribute's own values are most probable."""
    trials, variances = [], None
    for power in _powers(values):
        scale = Scale.fit(values, power)
        variances, score = fit_variances(names, stack, scale.forward(values[sample]), variances)
        score += 2 * np.log(scale.slope(values[sample])).sum() - ROOT_PREFERENCE * (power == 0.5)
        trials.append((score, scale, variances))
    return min(trials, key=lambda trial: trial[0])[1:]


def _powers(values: Floats) -> list[float]:
    if values.min() < 0:
        return [1.0]
    # A density says nothing sound of a heap of zeros: it always favours the steepest root, whose
    # way back is then wild.
    return [0.5] if np.mean(values == 0) > MOST_ZEROS else list(POWERS)


def _calibrate(kriging: Kriging, weights: Floats | None, groups: NDArray | None) -> Fitted:
    model, values = kriging.model, np.array(kriging.model.values)
    mean, se = kriging.held_out(None)
    ratio = 1.0
    if model.scale.least >= 0:
        shift = pooling_shift(values - mean, weights)
        ratio = float(np.clip((values.mean() + shift) / mean.mean(), 1 / MOST_RATIO, MOST_RATIO))
    if groups is not None and np.ptp(groups):
        mean, se = kriging.held_out(groups)
    excess = np.sum((ratio * mean - values) ** 2) / np.sum(se**2)
    # These errors are a little too small, for the variances, scale and ratio were fitted to them.
    optimism = 1 + (len(model.variances) + 2) / len(values)
    return replace(model, ratio=ratio, se_factor=float(np.sqrt(optimism * excess)))
