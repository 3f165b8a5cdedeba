"""The model of one attribute."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from standwise.models.auto.scale import POWERS, Scale
from standwise.models.auto.terms import Places, Terms
from standwise.models.auto.variances import averaged_variances, fit_variances, sample_of_plots
from standwise.models.frame import Floats, Indices
from standwise.models.pooling import pooling_shift

FEWEST_PLOTS = 5
ROOT_PREFERENCE = 4.0
"""Another scale must beat square roots by this much deviance, about a test at 5%."""
MOST_ZEROS = 0.2
"""With a greater share of zeros, the scale is square roots."""
MOST_RATIO = 1.25
"""The way back from roots errs by a few percent. A ratio far from 1 is the luck of a few plots."""
DOUBT_WEIGHT, MOST_DOUBT = 5.0, 0.5
"""For normal errors, this weight makes the allowance 10 / plots, near that for fitting."""


@dataclass(frozen=True)
class Constant:
    """An attribute that does not vary, or is known on too few plots to fit anything."""

    plots: int
    mean: float | None
    sd: float | None

    @property
    def se(self) -> float:
        return np.nan if self.sd is None else self.sd * np.sqrt(1 + 1 / self.plots)


@dataclass(frozen=True)
class MixedModel:
    rows: Indices
    """The plots on which the attribute is known."""
    values: Floats
    scale: Scale
    variances: dict[str, float]
    ratio: float = 1.0
    """Makes the held-out predictions pool to the same as the observations."""
    se_factor: float = 1.0
    """Makes the held-out errors as large as their standard errors say."""

    def back(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """A prediction and its standard error, from those on the power scale."""
        mean, se = self.scale.back(mean, variance)
        return mean * self.ratio, se * self.se_factor


def fit_attributes(
    table: Floats, terms: Terms, plots: Places, seed: int, for_areas: bool
) -> list[Constant | MixedModel]:
    """The scale and variances of each column. They are yet to be ``calibrated``."""
    models: list[Constant | MixedModel] = []
    known = np.zeros(0, np.intp)
    for column in table.T:
        rows = np.flatnonzero(np.isfinite(column))
        values = column[rows]
        if len(rows) < FEWEST_PLOTS or np.ptp(values) <= 1e-9 * np.abs(values).max():
            mean = float(values.mean()) if len(rows) else None
            sd = float(values.std(ddof=1)) if len(rows) > 1 else None
            models.append(Constant(len(rows), mean, sd))
            continue
        if not np.array_equal(rows, known):
            known, some = rows, plots.take(rows)
            sample = sample_of_plots(some, seed)
            names, stack = terms.names(some), terms.among(some.take(sample))
        scale, variances = _choose_scale(values, sample, names, stack)
        if for_areas:
            variances = averaged_variances(variances, stack, scale.forward(values[sample]))
        models.append(MixedModel(rows, values, scale, variances))
    return models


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


def calibrated(
    model: MixedModel, held_out: Floats, weights: Floats | None, for_areas: bool
) -> MixedModel:
    """``held_out`` is as the solver gives it, and ``weights`` are those by which plots pool."""
    values, held_out = model.values, held_out[:, model.rows]
    mean, _ = model.scale.back(*held_out[:2])
    ratio = 1.0
    if model.scale.least >= 0:
        shift = pooling_shift(values - mean, None if weights is None else weights[model.rows])
        ratio = float(np.clip((values.mean() + shift) / mean.mean(), 1 / MOST_RATIO, MOST_RATIO))
    mean, se = model.scale.back(*held_out[2:])
    squares = (ratio * mean - values) ** 2
    excess = squares.sum() / np.sum(se**2)
    # These errors are a little too small, for the variances, scale and ratio were fitted to them.
    optimism = 1 + (len(model.variances) + 2) / len(values)
    if for_areas:
        # Every area shares the error of this one factor, which is large if a few plots decide it.
        doubt = np.sum((squares - excess * se**2) ** 2) / squares.sum() ** 2
        optimism = 1 + min(DOUBT_WEIGHT * doubt, MOST_DOUBT)
    return replace(model, ratio=ratio, se_factor=float(np.sqrt(optimism * excess)))
