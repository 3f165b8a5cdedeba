"""A baseline from cover and height, which holds predictions to what the canopy can carry.

A Gaussian process with a free mean knows nothing of what foresters take for granted: half the cover
holds about half the timber, and a low canopy holds no sawlogs. Far from its plots it returns to
their mean, and so gives a seed-tree stand the volume of a forest. Each amount therefore also gets a
*baseline*, a power law that is fitted to the same plots:

    b = coefficient * cover * (height - threshold) ** exponent

The prediction is a weighted mean of the process and the baseline. Held-out errors choose the
baseline's weight, which is usually small (stacking; Breiman 1996). Whatever the process predicts
above the baseline must then pass a *gate*. That closes where the cover is lower than on nearly all
plots, or where the baseline says that there is little of the amount. The process may always predict
less than the baseline, since a canopy limits what a stand holds but does not guarantee it.

The gate only ever takes away. So the combination has a bias factor of its own, which makes its
held-out predictions add up to the observations: the gate moves an amount from slight canopies to
ordinary ones, and does not lose it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from standwise.models.frame import Floats
from standwise.models.gaussian_process.attribute import fit_bias_factor
from standwise.models.gaussian_process.transform import HEADROOM, SHIFT_SHARE

MIN_PLOTS = 10
"""An amount that is known on fewer plots with a canopy gets no baseline."""
OPEN_COVER_QUANTILE = 0.1
"""The gate starts to close below this quantile of the plots' cover."""
SLIGHT_SHARE = 0.3
"""It also starts to close where the baseline is under this share of its mean on the plots."""
WEIGHT_PRIOR_SD = 0.3
"""The baseline's weight among ordinary canopies is shrunk toward zero by a prior with this sd."""

# The search for the power law.
EXPONENTS = np.arange(-2, 3, 0.5)
"""A negative one suits stems, which become fewer as a stand grows taller."""
THRESHOLD_SHARES = np.linspace(0.2, 1, 17)
"""The thresholds that are tried beside zero, as shares of the height of a tall plot."""
MAX_SHARE_BELOW_THRESHOLD = 0.01
"""The plots below a threshold may hold this share of the amount."""
SEARCH_SHIFT_SHARE = 0.01
"""Laws are compared on fourth roots, after adding this share of the mean. That scale tells a little
from none, and the law matters most where there is little."""
STUDENT_FREEDOM = 4
"""The residuals are taken to follow Student's t, so that a few wrong plots cannot bend the law."""
REWEIGHTINGS = 3
"""The rounds of iteratively reweighted least squares that fit each candidate's coefficient."""
PARAMETERS = 3
"""A law has a coefficient, a threshold and an exponent."""
MAX_SEARCH_PLOTS = 1000
"""The search uses an even sample of at most this many plots."""
TALL_PLOT_QUANTILE = 0.9
"""The quantile of the plots' heights that counts as the height of a tall plot."""
TINY = 1e-300
"""Keeps a divisor above zero."""


class Canopy(NamedTuple):
    """The height and the cover of some units, each in any unit of measure."""

    height: Floats
    cover: Floats

    def take(self, rows: np.ndarray | slice) -> "Canopy":
        """Return some of the units."""
        return Canopy(self.height[rows], self.cover[rows])

    @property
    def is_present(self) -> np.ndarray:
        """Whether each unit has any canopy."""
        return (self.height > 0) & (self.cover > 0)


@dataclass(frozen=True)
class PowerLaw:
    """An amount as a function of the canopy alone."""

    coefficient: float
    threshold: float
    """The height up to which there is none of the amount."""
    exponent: float
    ceiling: float
    """The most that it predicts, however tall the canopy."""

    def predict(self, canopy: Canopy) -> Floats:
        """Return the amount that the law gives to each unit."""
        shape = _shape(canopy, self.threshold, self.exponent)
        return np.minimum(self.coefficient * shape, self.ceiling)


class PowerLawSearch:
    """Fits power laws to one set of plots, by trying every threshold with every exponent."""

    def __init__(self, plots: Canopy) -> None:
        self._sample = slice(None, None, 1 + len(plots.height) // MAX_SEARCH_PLOTS)
        self._plots = plots.take(self._sample)

    def fit(self, values: Floats, needs_tall_trees: bool = False) -> PowerLaw:
        """Return the most probable law for an amount.

        A threshold above zero is tried only with evidence that there can be a canopy without the
        amount: it ``needs_tall_trees``, as sawlogs do, or some plots have none. Otherwise nothing
        would speak against a threshold just below the lowest plot, which would empty young stands.
        Nor is a threshold tried if the plots below it hold much of the amount. The robust fit would
        take those plots for wrong ones, and the gate would then empty all canopies like theirs.
        """
        ceiling, values = (1 + HEADROOM) * float(values.max()), values[self._sample]
        thresholds, exponents, shapes = self._candidates
        kept = thresholds == 0
        if needs_tall_trees or (values == 0).any():
            kept |= self._share_below(thresholds, values) <= MAX_SHARE_BELOW_THRESHOLD
        thresholds, exponents, shapes = thresholds[kept], exponents[kept], shapes[kept]
        # Iteratively reweighted ratio estimates, for all candidates (rows) at once.
        shift, weights = SEARCH_SHIFT_SHARE * values.mean(), np.ones(shapes.shape)
        for _ in range(REWEIGHTINGS):
            coefficients = weights @ values / np.maximum(np.vecdot(weights, shapes), TINY)
            fitted = coefficients[:, None] * shapes
            squares = (np.sqrt(np.sqrt(values + shift)) - np.sqrt(np.sqrt(fitted + shift))) ** 2
            variance = max((weights * squares).mean(axis=1).min(), TINY)
            weights = (STUDENT_FREEDOM + 1) / (STUDENT_FREEDOM + squares / variance)
        best = np.log(weights).sum(axis=1).argmax()  # this sum is Student's log likelihood, scaled
        coefficient, threshold, exponent = coefficients[best], thresholds[best], exponents[best]
        return PowerLaw(float(coefficient), float(threshold), float(exponent), ceiling)

    def _share_below(self, thresholds: Floats, values: Floats) -> Floats:
        """Return the share of the amount that is on plots no taller than each threshold.

        The plot that holds most among them is not counted, since one plot may well be wrong.
        """
        below = np.where(self._plots.height <= thresholds[:, None], values, 0)
        return (below.sum(axis=1) - below.max(axis=1)) / max(values.sum(), TINY)

    @cached_property
    def _candidates(self) -> tuple[Floats, Floats, Floats]:
        """Each candidate's threshold and exponent, and its shape on every plot."""
        tall = np.quantile(self._plots.height, TALL_PLOT_QUANTILE)
        pairs = [(0.0, exponent) for exponent in EXPONENTS]
        # An exponent under 1 would make a jump at the threshold.
        pairs += [(share * tall, k) for share in THRESHOLD_SHARES for k in EXPONENTS if k >= 1]
        thresholds, exponents = np.transpose(pairs)
        return thresholds, exponents, _shape(self._plots, thresholds[:, None], exponents[:, None])


@dataclass(frozen=True)
class Baseline:
    """One amount's power law, and how it is combined with the Gaussian process."""

    law: PowerLaw
    open_cover: float
    slight_amount: float
    """The gate closes below this cover, and below this value of the law."""
    dispersion: float
    """The law's error variance on the plots, divided by its value. A slight amount is a few trees
    that may or may not fall in a unit, so its variance is in proportion to it, as a count's is."""
    weight: float = 0.0
    """The law's weight where the gate is open."""
    bias_factor: float = 1.0
    """Makes the held-out predictions of the combination add up to the observations."""

    @classmethod
    def fit(cls, law: PowerLaw, plots: Canopy, values: Floats, held_out: Floats) -> Self:
        """Weigh a law against the process's ``held_out`` predictions of the plots' values."""
        fitted = law.predict(plots)
        # The law was fitted to these plots, so its errors on others would be a little larger.
        law_errors = (values - fitted) * (1 + PARAMETERS / len(values))
        baseline = cls(
            law,
            open_cover=float(np.quantile(plots.cover, OPEN_COVER_QUANTILE)),
            slight_amount=SLIGHT_SHARE * float(fitted.mean()),
            dispersion=float(np.sum(law_errors**2) / np.sum(fitted)),
        )
        no_errors = np.zeros(len(values))

        # With no weight yet, the combination is the gated process. The weight is the slope of its
        # errors on the change that a weight of 1 would make, shrunk toward zero by the prior.
        gated, _ = baseline.combine(plots, held_out, no_errors)
        held_out_law = values - law_errors
        errors, changes = values - gated, held_out_law - gated
        # The errors' variance grows with the amount, as it does on the scale of square roots.
        precisions = 1 / ((held_out + fitted) / 2 + 2 * SHIFT_SHARE * values.mean())
        prior_precision = np.mean(precisions * errors**2) / WEIGHT_PRIOR_SD**2
        information = np.sum(precisions * changes**2) + prior_precision
        weight = np.sum(precisions * changes * errors) / max(information, TINY)
        baseline = replace(baseline, weight=float(np.clip(weight, 0, 1)))

        combined, _ = baseline.combine(plots, held_out, no_errors)
        return replace(baseline, bias_factor=fit_bias_factor(values.mean(), combined))

    def gate(self, canopy: Canopy, fitted: Floats) -> Floats:
        """Return the share of the process's excess over the law that each unit keeps."""
        by_cover = smooth_step(canopy.cover / self.open_cover)
        by_amount = smooth_step(fitted / self.slight_amount)
        return by_cover * by_amount

    def combine(self, canopy: Canopy, mean: Floats, se: Floats) -> tuple[Floats, Floats]:
        """Return the predictions and standard errors of units, from those of the process.

        For example, let the law give 100, the process 180, the gate 0.5 and the weight 0.1. The
        prediction is then 100 + 0.9 * 0.5 * 80 = 136, times the bias factor.
        """
        fitted = self.law.predict(canopy)
        gate, excess = self.gate(canopy, fitted), mean - fitted
        # The minimum leaves a negative excess as it is, so the gate never raises a prediction.
        kept_excess = (1 - self.weight) * np.minimum(gate * excess, excess)
        variance = gate * se**2 + (1 - gate) * self.dispersion * fitted
        return self.bias_factor * (fitted + kept_excess), np.sqrt(variance)


def fit_baselines(
    plots: Canopy,
    observed: Sequence[Floats],
    held_out: Sequence[Floats],
    needs_tall_trees: Sequence[bool],
) -> list[Baseline | None]:
    """Return the baseline of each amount, or None where the plots cannot give one.

    Each amount has its values and held-out predictions on all the plots, missing where unknown.
    """
    baselines: list[Baseline | None] = []
    searches: dict[bytes, PowerLawSearch] = {}  # most amounts are known on the same plots
    for values, predicted, needs_tall in zip(observed, held_out, needs_tall_trees, strict=True):
        usable = plots.is_present & np.isfinite(values) & np.isfinite(predicted)
        values, predicted, canopy = values[usable], predicted[usable], plots.take(usable)
        if len(values) < MIN_PLOTS or values.min() < 0 or not values.any():
            baselines.append(None)
            continue
        law = searches.setdefault(usable.tobytes(), PowerLawSearch(canopy)).fit(values, needs_tall)
        is_useful = law.predict(canopy).any()
        baselines.append(Baseline.fit(law, canopy, values, predicted) if is_useful else None)
    return baselines


def smooth_step(ratio: Floats) -> Floats:
    """Rise from 0 at a ratio of 0 to 1 at a ratio of 1, with a level start and end."""
    ratio = ratio.clip(0, 1)
    return ratio**2 * (3 - 2 * ratio)


def _shape(canopy: Canopy, threshold: Floats | float, exponent: Floats | float) -> Floats:
    """Return the power law without its coefficient. It is zero up to the threshold."""
    above = canopy.height - threshold
    has_any = (above > 0) & (canopy.cover > 0)
    return np.where(has_any, canopy.cover * np.where(has_any, above, 1) ** exponent, 0)
