"""Fit the Gaussian process of each attribute: its transform, variances and calibration.

A *stack* is an array of components by units by units: one matrix for each component of the
kernel (see ``kernel``).

``for_areas`` is true when the model is to give the errors of areas, such as stands. Its errors then
get another allowance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from standwise.models.frame import Floats, Indices
from standwise.models.gaussian_process.kernel import Kernel, KernelInputs
from standwise.models.gaussian_process.transform import IDENTITY, POWERS, PowerTransform
from standwise.models.gaussian_process.trend import Trend
from standwise.models.gaussian_process.variances import (
    fit_variances,
    sample_of_plots,
)
from standwise.models.judgements import JUDGEMENTS
from standwise.models.pooling import pooling_shift
from standwise.models.power_law import PARAMETERS, Canopy, PowerLaw

MIN_PLOTS = 5
"""An attribute that is known on fewer plots is predicted as their mean."""
SQUARE_ROOT_PREFERENCE = 4.0
"""Another power must beat square roots by this much deviance, which is about a test at 5%."""
MAX_ZERO_SHARE = 0.2
"""An attribute that is zero on a greater share of the plots always takes square roots."""
MAX_BIAS_FACTOR = 1.25
"""The limit on a bias factor, either way. One farther from 1 is the luck of a few plots."""


@dataclass(frozen=True)
class AttributeMean:
    """The model of an attribute that does not vary, or is known on too few plots to fit."""

    plot_count: int
    mean: float | None
    sd: float | None

    @property
    def se(self) -> float:
        """The standard error of the mean as a prediction of another unit."""
        return np.nan if self.sd is None else self.sd * np.sqrt(1 + 1 / self.plot_count)


@dataclass(frozen=True)
class SpeciesEffect:
    """The part of a transformed attribute that the plots' species explain (see ``species``)."""

    values: Floats
    """The effect on each plot."""
    variances: dict[str, float]
    """The variances with which the effect is kriged, which are those of the species mix."""
    remainder_variances: dict[str, float]
    """The variances with which the rest of the attribute is kriged."""


@dataclass(frozen=True)
class AttributeProcess:
    """The Gaussian process of one attribute."""

    rows: Indices
    """The plots on which the attribute is known."""
    values: Floats
    """The attribute's values on those plots."""
    transform: PowerTransform
    variances: dict[str, float]
    """The variance of each kernel component, on the transformed scale."""
    bias_factor: float = 1.0
    """Makes the held-out predictions add up to the observations."""
    se_factor: float = 1.0
    """Makes the standard errors as large as the held-out errors."""
    species: SpeciesEffect | None = None
    trend: Trend | None = None

    @cached_property
    def detrended(self) -> Floats:
        """The values that are kriged: the transformed ones, less any trend."""
        transformed = self.transform.forward(self.values)
        return transformed - self.trend.values if self.trend else transformed

    def terms(self) -> list["AttributeProcess"]:
        """Return the processes whose kriged means add up to that of this one's detrended values.

        Without a species effect, the only term is the process itself.
        """
        if self.species is None:
            return [self]
        effect = self.species
        remainder = self.detrended - effect.values
        return [
            AttributeProcess(self.rows, effect.values, IDENTITY, effect.variances),
            AttributeProcess(self.rows, remainder, IDENTITY, effect.remainder_variances),
        ]

    def back(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """Return predictions and their standard errors, from those on the transformed scale."""
        mean, se = self.transform.back(mean, variance)
        return mean * self.bias_factor, se * self.se_factor


class CrossValidated(NamedTuple):
    """Every plot's prediction from the other plots, on an attribute's transformed scale."""

    mean: Floats
    variance: Floats
    mean_without_group: Floats
    variance_without_group: Floats
    """The mean and the variance without the plot's whole group, such as its cluster."""


def fit_attributes(
    observed: Floats,
    kernel: Kernel,
    plots: KernelInputs,
    seed: int,
    laws: Sequence[PowerLaw | None],
    canopy: Canopy | None,
) -> list[AttributeMean | AttributeProcess]:
    """Choose the transform and variances of each column. The results are yet to be calibrated.

    ``laws`` has each column's power law of the plots' ``canopy``, if it has one.
    """
    models: list[AttributeMean | AttributeProcess] = []
    previous_rows = np.zeros(0, np.intp)
    for column, law in zip(observed.T, laws, strict=True):
        rows = np.flatnonzero(np.isfinite(column))
        values = column[rows]
        if len(rows) < MIN_PLOTS or np.ptp(values) <= 1e-9 * np.abs(values).max():
            mean = float(values.mean()) if len(rows) else None
            sd = float(values.std(ddof=1)) if len(rows) > 1 else None
            models.append(AttributeMean(len(rows), mean, sd))
            continue
        # The stack is costly, and depends only on which plots have the attribute. So ``sample``,
        # ``components`` and ``stack`` carry over from the last fitted column if its plots match.
        if not np.array_equal(rows, previous_rows):
            previous_rows, known = rows, plots.take(rows)
            sample = sample_of_plots(known, seed)
            components, stack = kernel.supported_components(known), kernel.among(known.take(sample))
        candidates = []
        for power in _candidate_powers(values):
            transform = PowerTransform.fit(values, power)
            trend = Trend.fit(law, canopy.take(rows), values, transform) if law and canopy else None
            candidates.append(AttributeProcess(rows, values, transform, {}, trend=trend))
        process = _most_probable(candidates, sample, components, stack)
        models.append(process)
    return models


def _most_probable(
    candidates: list[AttributeProcess], sample: Indices, components: list[str], stack: Floats
) -> AttributeProcess:
    """Fit each candidate's variances, and return the one whose power suits the values best.

    This is Box and Cox's rule. Each power's deviance is that of its own transformed values t.
    Adding 2 sum(log dy/dt), the Jacobian, makes it a deviance of y, so that powers can be compared.
    """
    trials, deviances, variances = [], [], None
    for process in candidates:
        transform, values = process.transform, process.values[sample]
        variances, deviance = fit_variances(components, stack, process.detrended[sample], variances)
        preference = SQUARE_ROOT_PREFERENCE if transform.power == 0.5 else 0
        deviances.append(deviance + 2 * np.log(transform.slope(values)).sum() - preference)
        trials.append(replace(process, variances=variances))
    return trials[int(np.argmin(deviances))]


def _candidate_powers(values: Floats) -> list[float]:
    if values.min() < 0:
        return [1.0]
    # With many zeros the likelihood always favours the steepest root, and its back-transform is
    # then unstable.
    return [0.5] if np.mean(values == 0) > MAX_ZERO_SHARE else list(POWERS)


def fit_bias_factor(observed_mean: float, held_out: Floats) -> float:
    """Return the factor that gives held-out predictions the plots' mean, within its limits."""
    if not held_out.any():
        return 1.0
    return float(np.clip(observed_mean / held_out.mean(), 1 / MAX_BIAS_FACTOR, MAX_BIAS_FACTOR))


def calibrate(
    process: AttributeProcess, held_out: CrossValidated, weights: Floats | None, for_areas: bool
) -> AttributeProcess:
    """Return the process with the bias and error factors that its held-out plots call for.

    ``weights`` are given for an attribute whose mean over plots is a weighted one.

    The *variance ratio* is sum(held-out error²) / sum(se²), and the factor on the standard
    errors is sqrt((1 + allowance) * variance ratio). A ratio of 1.1 and an allowance of 0.1 give
    1.1.
    """
    values, rows, transform = process.values, process.rows, process.transform
    bias_factor = 1.0
    if transform.minimum >= 0:
        mean, _ = transform.back(held_out.mean[rows], held_out.variance[rows])
        shift = pooling_shift(values - mean, None if weights is None else weights[rows])
        bias_factor = fit_bias_factor(values.mean() + shift, mean)

    mean, se = transform.back(
        held_out.mean_without_group[rows], held_out.variance_without_group[rows]
    )
    squared_errors = (bias_factor * mean - values) ** 2
    variance_ratio = squared_errors.sum() / np.sum(se**2)
    if for_areas:
        # Every area shares the error of this one ratio, which is large if a few plots decide it.
        # The ratio's relative variance is about scatter / sum(squared_errors)².
        scatter = np.sum((squared_errors - variance_ratio * se**2) ** 2)
        allowance = JUDGEMENTS.allowance_weight * scatter / squared_errors.sum() ** 2
        allowance = min(allowance, JUDGEMENTS.max_allowance)
    else:
        # The held-out errors are a little too small, because parameters were fitted to these plots.
        parameter_count = len(process.variances) + len(("power", "bias factor"))
        parameter_count += PARAMETERS if process.trend else 0
        allowance = parameter_count / len(values)
    se_factor = float(np.sqrt((1 + allowance) * variance_ratio))
    return replace(process, bias_factor=bias_factor, se_factor=se_factor)
