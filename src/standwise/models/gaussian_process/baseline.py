"""A baseline from cover and height, which holds predictions to what the canopy can carry.

Far from its plots a Gaussian process returns to their mean, and so gives a seed-tree stand the
volume of a forest. Each amount therefore also gets a *baseline*, which is its ``power_law``.

The prediction is a weighted mean of the process and the baseline. Held-out errors choose the
baseline's weight, which is usually small (stacking; Breiman 1996). Whatever the process predicts
above the baseline must then pass a *gate*. That closes where the cover is far lower than on most
plots, or where the baseline says that there is little of the amount. The process may always predict
less than the baseline, since a canopy limits what a stand holds but does not guarantee it.

The gate only ever takes away. So the combination has a bias factor of its own, which makes its
held-out predictions add up to the observations: the gate moves an amount from slight canopies to
ordinary ones, and does not lose it.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from standwise.models.frame import Floats
from standwise.models.gaussian_process.attribute import fit_bias_factor
from standwise.models.gaussian_process.transform import SHIFT_SHARE
from standwise.models.power_law import PARAMETERS, TINY, Canopy, PowerLaw

OPEN_COVER_QUANTILE = 0.25
"""The gate starts to close below this quantile of the plots' cover, and is shut at half of that."""
OPEN_COVER_QUANTILE_OF_STEMS = 0.1
"""The same for an amount that falls as the canopy grows taller. Young trees have small crowns, so a
canopy with less cover than most may still have very many stems."""
SLIGHT_SHARE = 0.3
"""It also starts to close where the baseline is under this share of its mean on the plots."""
WEIGHT_PRIOR_SD = 0.3
"""The baseline's weight among ordinary canopies is shrunk toward zero by a prior with this sd."""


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
    shut_cover: float = 0.0
    """At this cover and below, the gate is shut."""

    @classmethod
    def fit(cls, law: PowerLaw, plots: Canopy, values: Floats, held_out: Floats) -> Self:
        """Weigh a law against the process's ``held_out`` predictions of the plots' values."""
        usable = plots.is_present & np.isfinite(held_out)
        plots, values, held_out = plots.take(usable), values[usable], held_out[usable]
        quantile = OPEN_COVER_QUANTILE if law.exponent >= 0 else OPEN_COVER_QUANTILE_OF_STEMS
        fitted, open_cover = law.predict(plots), np.quantile(plots.cover, quantile)
        # The law was fitted to these plots, so its errors on others would be a little larger.
        law_errors = (values - fitted) * (1 + PARAMETERS / len(values))
        baseline = cls(
            law,
            open_cover=float(open_cover),
            shut_cover=float(open_cover / 2),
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
        by_cover = smooth_step(
            (canopy.cover - self.shut_cover) / (self.open_cover - self.shut_cover)
        )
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


def smooth_step(ratio: Floats) -> Floats:
    """Rise from 0 at a ratio of 0 to 1 at a ratio of 1, with a level start and end."""
    ratio = ratio.clip(0, 1)
    return ratio**2 * (3 - 2 * ratio)
