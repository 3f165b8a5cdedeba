"""Turn what two flights show into growth and removals, by a Bayesian linear regression.

Applying one model to both dates and subtracting understates growth. Such a model has learned from
the plots that a taller stand has fewer trees, while a growing stand keeps nearly all of its own. So
the growth of basal area is taken from that of the canopy's *bulk*, its summed squared height. The
model gives the stock that grows at that rate, and the *shift* by which any other amount gains or
loses on basal area, as sawlogs do on pulpwood.

Trees also thicken and die where the lidar cannot see it, and some are cut from under the canopy.
So for each amount,

    growth = a × growth of the canopy + b × shift + c × the stock that stayed
    removal = d × the stock of the fallen tops in partial cuts + the same in clearcuts

Without remeasured plots, a and b are 1 and c is 0. The value of d, and the errors of all four, are
in ``judgements``. Plots that were measured at both dates update them. This is the direct modelling
of change that Poudel et al. (2018) found best, with the indirect estimate as its prior.

An *amount* is a per-hectare attribute. A *unit* is a plot, a cell or a stand.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import linalg

from standwise.models.frame import Floats
from standwise.models.judgements import JUDGEMENTS

CANOPY, SHIFT, STAYED, FALLEN = range(4)
"""The positions of the terms whose coefficients are a, b, c and d."""
GROWTH_TERMS, REMOVAL_TERMS = slice(FALLEN), slice(FALLEN, None)
POWERS_OF_BULK = {"basal_area": 1.0, "volume": 1.5, "biomass": 1.5}
"""The amounts that can follow the canopy's bulk, with the power of it as which each grows. The
first that an inventory has is its *reference*."""
MIN_PLOTS_BEYOND_TERMS = 3
"""Coefficients are learned only from so many more plots than there are of them, since the plots
must also show their own scatter."""
_VARIANCE_ROUNDS = 20


def reference_of(amounts: Container[str]) -> str | None:
    """Return the amount that is taken to grow with the canopy's bulk, if there is any."""
    return next((name for name in POWERS_OF_BULK if name in amounts), None)


class SeenChange(NamedTuple):
    """What the flights show of some units. Arrays are units by amounts, or broadcast to that."""

    amounts: Sequence[str]
    earlier: Floats
    uncut: Floats
    """The later stock as it would be without the partial cuts."""
    partial_share: Floats
    clearcut_share: Floats
    """The shares of the earlier stock whose tops fell in each kind of disturbance."""
    earlier_bulk: Floats
    uncut_bulk: Floats
    """The bulk of the two canopies outside clearcuts, in any one unit."""

    @classmethod
    def of(cls, earlier: pd.DataFrame, uncut: pd.DataFrame, sums: pd.DataFrame) -> "SeenChange":
        """Return what is seen, from the two stocks and the units' sums of shares and bulk."""
        columns = ("partial", "clearcut", "earlier_bulk", "uncut_bulk")
        of_units = (np.broadcast_to(sums[[name]].to_numpy(), earlier.shape) for name in columns)
        return cls(list(earlier), earlier.to_numpy(float), uncut.to_numpy(float), *of_units)

    @property
    def uncleared(self) -> Floats:
        """The earlier stock outside clearcuts."""
        return self.earlier * (1 - self.clearcut_share)

    @property
    def uncut_share(self) -> Floats:
        """The share of the stock outside clearcuts that the partial cuts left."""
        return (1 - _ratio(self.partial_share, 1 - self.clearcut_share)).clip(0)

    @property
    def terms(self) -> Floats:
        """Units by amounts by the four terms of the regression."""
        # Growth is reckoned on the mean of both stocks, so that it is finite from bare ground too.
        both, difference = self.uncut + self.uncleared, self.uncut - self.uncleared
        of_canopy, shift = difference, np.zeros(both.shape)
        if reference := reference_of(self.amounts):
            column = [self.amounts.index(reference)]
            of_model = _ratio(difference, both)[:, column]
            power = POWERS_OF_BULK[reference]
            before, after = self.earlier_bulk**power, self.uncut_bulk**power
            rate = np.where(after + before > 0, _ratio(after - before, after + before), of_model)
            of_canopy, shift = rate * both, difference - of_model * both
            shift[:, column] = 0  # without rounding error
        growth_terms = [self.uncut_share * term for term in (of_canopy, shift, self.uncleared)]
        return np.stack([*growth_terms, self.earlier * self.partial_share], axis=-1)


def _ratio(numerator: Floats, denominator: Floats) -> Floats:
    """Return the ratios, with zero where the denominator is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


@dataclass(frozen=True)
class ChangeModel:
    """The coefficients of each amount, and how well they are known."""

    coefficients: Floats
    """Amounts by terms."""
    covariances: Floats
    """Amounts by terms by terms: the error of the coefficients, which all stands share."""
    stand_sds: Floats
    """Amounts by terms: how much one stand's coefficient differs from that of the forest."""
    growth_plot_count: int = 0
    removal_plot_count: int = 0
    """The remeasured plots from which the growth and the removal were learned."""

    @classmethod
    def prior(cls, stock: pd.DataFrame, height_m: pd.Series, years: float, are_alike: bool) -> Self:
        """Return the model of flights that are so many years apart, before any change is observed.

        ``stock`` has the plots' amounts, and ``height_m`` the height of their canopy.
        """
        hidden = _hiddenness(stock, height_m)
        seen = np.full(len(hidden), JUDGEMENTS.seen_change_error)
        unseen = JUDGEMENTS.unseen_growth_per_year * years * hidden
        of_sensors = 0 if are_alike else JUDGEMENTS.error_between_sensors
        sds = np.column_stack([seen, seen * hidden, np.hypot(unseen, of_sensors), seen * hidden])
        # Each stand departs from the forest by as much as the forest may from the prior.
        means = np.tile([1, 1, 0, 1 / JUDGEMENTS.seen_share_of_thinning], (len(hidden), 1))
        return cls(means, sds[:, None] ** 2 * np.eye(len(means.T)), sds)

    def growth_and_removal(self, seen: SeenChange) -> tuple[Floats, Floats]:
        """Return units by amounts for each. No unit loses more than it had."""
        parts = seen.terms * self.coefficients
        removal = parts[..., FALLEN] + seen.earlier * seen.clearcut_share
        removal = removal.clip(0, np.maximum(seen.earlier, 0))
        growth = parts[..., GROWTH_TERMS].sum(axis=-1)
        return np.maximum(growth, np.minimum(removal - seen.earlier, 0)), removal

    def updated(self, seen: SeenChange, observed: Floats, in_partial: Floats) -> Self:
        """Return the model after learning from the ``observed`` change of remeasured plots.

        Growth is learned from the undisturbed plots, and then removal from those that have a share
        ``in_partial`` cuts. Plots in clearcuts show neither.
        """
        coefficients, covariances = self.coefficients.copy(), self.covariances.copy()
        is_known = ~np.isnan(observed) & (seen.clearcut_share == 0)
        terms, counts = seen.terms, np.zeros((2, len(coefficients)), int)

        def learn(amount: int, part: slice, design: Floats, departures: Floats) -> int:
            """Update some coefficients, and return the number of plots that were used."""
            if len(design) < design.shape[1] + MIN_PLOTS_BEYOND_TERMS:
                return 0
            step, covariance = _posterior(design, departures, covariances[amount, part, part])
            coefficients[amount, part] += step
            covariances[amount, part, part] = covariance
            return len(design)

        for amount, means in enumerate(coefficients):
            rows = is_known[:, amount] & (in_partial == 0)
            design = terms[rows, amount, GROWTH_TERMS]
            departures = observed[rows, amount] - design @ means[GROWTH_TERMS]
            counts[0, amount] = learn(amount, GROWTH_TERMS, design, departures)

            # A plot's few tops are a noisy sample of its cut, which would flatten a regression on
            # them. So the stock that stood in the cut is an instrument for the stock that fell.
            rows = is_known[:, amount] & (in_partial > 0)
            growth = terms[rows, amount, GROWTH_TERMS] @ means[GROWTH_TERMS]
            fallen, exposed = (
                terms[rows, amount, FALLEN],
                (seen.earlier[:, amount] * in_partial)[rows],
            )
            expected = exposed * _ratio(fallen.sum(), exposed.sum())
            departures = growth - observed[rows, amount] - means[FALLEN] * fallen
            counts[1, amount] = learn(amount, REMOVAL_TERMS, expected[:, None], departures)
        growth_plots, removal_plots = counts.max(axis=1).tolist()
        return replace(
            self,
            coefficients=coefficients,
            covariances=covariances,
            growth_plot_count=growth_plots,
            removal_plot_count=removal_plots,
        )


def _hiddenness(stock: pd.DataFrame, height_m: pd.Series) -> Floats:
    """Return how many times more of each amount's change than of basal area's the lidar misses.

    It misses the small trees. An amount lies mostly in those if it is found under lower canopies
    than basal area is. For each square metre of basal area, the number of stems falls as the height
    to the power 2, and the result is 1 plus that power. No amount is more hidden than the stems,
    and none less than basal area.
    """
    has_canopy = height_m > 0
    weights, log_height = stock[has_canopy].fillna(0).clip(0), np.log(height_m[has_canopy])
    reference = reference_of(stock.columns)
    if reference is None or not weights[reference].any():
        return np.ones(stock.shape[1])
    means = (log_height @ weights) / weights.sum()
    variance = np.average((log_height - means[reference]) ** 2, weights=weights[reference])
    # Weighting a normal variable by its exponential to some power moves it by that many variances.
    powers = (means[reference] - means) / variance - 2 * (POWERS_OF_BULK[reference] - 1)
    return 1 + powers.fillna(0).clip(0, 2).to_numpy()


def _posterior(design: Floats, departures: Floats, covariance: Floats) -> tuple[Floats, Floats]:
    """Return the step from a regression's prior mean to its posterior mean, and the covariance.

    ``departures`` are the responses less what the prior mean predicts, and ``covariance`` is the
    prior's. The variance of the residuals is estimated too, by expectation-maximisation.
    """
    gram, identity = design.T @ design, np.eye(len(covariance))
    variance, step, posterior = float(np.mean(departures**2)), np.zeros(len(gram)), covariance
    for _ in range(_VARIANCE_ROUNDS):
        if not variance > 0:  # No plot has any of this amount.
            break
        # This form needs no inverse of the prior, which is singular between flights of one season.
        posterior = linalg.solve(identity + covariance @ gram / variance, covariance)
        step = posterior @ design.T @ departures / variance
        squares = np.sum((departures - design @ step) ** 2) + np.trace(gram @ posterior)
        variance = float(squares / len(departures))
    return step, posterior
