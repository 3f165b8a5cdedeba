"""An amount as a power law of the canopy's cover and height alone.

    b = coefficient * cover * (height - threshold) ** exponent

The law says what foresters take for granted: half the cover holds about half the timber, and a low
canopy holds no sawlogs. The default model uses it as the ``trend`` of a process and as a
``baseline`` that limits it. The screening of plots uses it as the stock that a canopy can hold.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from standwise.models.frame import Floats

HEADROOM = 0.25
"""How far a prediction may pass the range of the plots, as a share of that range."""
MIN_PLOTS = 10
"""An amount that is known on fewer plots with a canopy gets no law."""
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


def fit_power_laws(
    plots: Canopy, observed: Sequence[Floats], needs_tall_trees: Sequence[bool]
) -> list[PowerLaw | None]:
    """Return the law of each amount, or None where the plots cannot give one.

    Each amount has its values on all the plots, missing where unknown.
    """
    laws: list[PowerLaw | None] = []
    searches: dict[bytes, PowerLawSearch] = {}  # most amounts are known on the same plots
    for values, needs_tall in zip(observed, needs_tall_trees, strict=True):
        usable = plots.is_present & np.isfinite(values)
        values, canopy = values[usable], plots.take(usable)
        if len(values) < MIN_PLOTS or values.min() < 0 or not values.any():
            laws.append(None)
            continue
        law = searches.setdefault(usable.tobytes(), PowerLawSearch(canopy)).fit(values, needs_tall)
        laws.append(law if law.predict(canopy).any() else None)
    return laws


def _shape(canopy: Canopy, threshold: Floats | float, exponent: Floats | float) -> Floats:
    """Return the power law without its coefficient. It is zero up to the threshold."""
    above = canopy.height - threshold
    has_any = (above > 0) & (canopy.cover > 0)
    return np.where(has_any, canopy.cover * np.where(has_any, above, 1) ** exponent, 0)
