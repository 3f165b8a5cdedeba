"""A yearly rate that differs with some predictors, by species and by plot.

The model is a quasi-Poisson regression with a log link, and random effects of species and plot. It
is fitted by penalised quasi-likelihood (Breslow and Clayton 1993). Only the mean is modelled, so
the response may be an increment, even a negative one, a death or a number of trees.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

SLOPE_SD = 0.5
"""The prior standard deviation of the effect of one standard deviation of a predictor."""
EFFECT_SD, EFFECT_PRIOR_COUNT = 0.3, 2.0
"""The prior guess at the spread of species and of plots, and how many of them it weighs as."""
MAX_SPECIES = 30
"""This many of the commonest species get an effect each, and all the others share one."""
MAX_ITERATIONS, TOLERANCE = 40, 2e-3


@dataclass(frozen=True)
class Rate:
    """A fitted rate. Predictors are held within the range that it was fitted to."""

    lowest: NDArray[np.float64]
    highest: NDArray[np.float64]
    slopes: NDArray[np.float64]
    level: float
    """The logarithm of the rate where all predictors and effects are zero."""
    species_effects: pd.Series
    plot_effects: pd.Series
    other_plots_effect: float
    """The effect of a plot that was not remeasured. With it in place of their own effects, the
    remeasured plots would add up to what was observed."""

    @classmethod
    def fit(
        cls,
        predictors: NDArray[np.float64],
        records: pd.DataFrame,
        dispersion: float | None = None,
    ) -> Self:
        """Fit the rate to records with a ``plot_id``, ``species``, ``amount`` and ``years``.

        Each record also has a ``weight``. ``dispersion`` is the variance of a weighted amount over
        its mean, and is estimated unless it is given.
        """
        amount, years, weight = (records[name].to_numpy(float) for name in _NUMBERS)
        if not weight @ amount > 0:
            none, zeros = pd.Series(dtype=float), np.zeros(predictors.shape[1])
            return cls(zeros, zeros, zeros, -np.inf, none, none, 0.0)
        centre = np.average(predictors, axis=0, weights=weight)
        spread = np.sqrt(np.average((predictors - centre) ** 2, axis=0, weights=weight))
        spread = np.where(spread > 1e-9, spread, np.inf)
        species = records["species"].value_counts().index
        columns = np.arange(len(species)).clip(max=MAX_SPECIES)
        is_species = columns[species.get_indexer(records["species"]), None] == np.unique(columns)
        plot, plot_ids = pd.factorize(records["plot_id"])
        design = np.column_stack([np.ones(len(plot)), (predictors - centre) / spread, is_species])
        effects, plot_effects = _solve(
            design, is_species.shape[1], plot, amount, years, weight, dispersion
        )
        slopes = effects[1 : 1 + len(centre)] / spread
        without_plots = weight @ (years * np.exp(design @ effects))
        return cls(
            lowest=predictors.min(axis=0),
            highest=predictors.max(axis=0),
            slopes=slopes,
            level=float(effects[0] - centre @ slopes),
            species_effects=pd.Series(effects[1 + len(centre) + columns], species),
            plot_effects=pd.Series(plot_effects, plot_ids),
            other_plots_effect=float(np.log(weight @ amount / without_plots)),
        )

    def for_any_plot(self) -> Self:
        """Return the rate with every plot treated as one that was not remeasured."""
        return replace(self, plot_effects=self.plot_effects.iloc[:0])

    def levels(self, records: pd.DataFrame) -> NDArray[np.float64]:
        """Return the part of each record's log rate that its ``species`` and ``plot_id`` give."""
        of_species = self.species_effects.reindex(records["species"], fill_value=0.0)
        of_plot = self.plot_effects.reindex(records["plot_id"], fill_value=self.other_plots_effect)
        return self.level + of_species.to_numpy(float) + of_plot.to_numpy(float)

    def at(self, predictors: NDArray[np.float64], levels: NDArray) -> NDArray[np.float64]:
        """Return the yearly rate of records with these predictors and ``levels``."""
        return np.exp(levels + predictors.clip(self.lowest, self.highest) @ self.slopes)


_NUMBERS = ("amount", "years", "weight")


def _solve(
    design: NDArray,
    species_count: int,
    plot: NDArray,
    amount: NDArray,
    years: NDArray,
    weight: NDArray,
    dispersion: float | None,
) -> tuple[NDArray, NDArray]:
    """Return the effects of the design's columns, which end with the species, and of the plots.

    Each Newton step first eliminates the plots, whose block of the equations is diagonal. The two
    variances are then updated as by Schall (1991).
    """
    count, width = design.shape
    by_plot = sparse.csr_array((np.ones(count), (plot, np.arange(count))))
    is_species = np.arange(width) >= width - species_count
    effects, plot_effects = np.zeros(width), np.zeros(by_plot.shape[0])
    effects[0] = np.log(weight @ amount / (weight @ years))
    species_variance = plot_variance = EFFECT_SD**2
    for _ in range(MAX_ITERATIONS):
        mean = years * np.exp(design @ effects + plot_effects[plot])
        residual = weight * (amount - mean)
        scale = dispersion or max(residual @ residual / (weight @ mean), 1e-9 * weight.mean())
        information = weight * mean / scale
        penalty = np.where(is_species, 1 / species_variance, 1 / SLOPE_SD**2)
        penalty[0] = 0.0
        weighted = design * information[:, None]
        cross = by_plot @ weighted
        of_plots = by_plot @ information + 1 / plot_variance
        shares = cross / of_plots[:, None]
        covariance = np.linalg.inv(design.T @ weighted + np.diag(penalty) - cross.T @ shares)
        plot_score = by_plot @ residual / scale - plot_effects / plot_variance
        step = covariance @ (design.T @ residual / scale - penalty * effects - plot_score @ shares)
        plot_step = plot_score / of_plots - shares @ step
        largest = np.abs(design @ step + plot_step[plot]).max()
        effects += step / max(largest, 1)
        plot_effects += plot_step / max(largest, 1)
        if largest < TOLERANCE:
            break
        plot_errors = 1 / of_plots + np.sum(shares @ covariance * shares, axis=1)
        plot_variance = _variance(plot_effects, plot_errors, plot_variance)
        species_errors = np.diag(covariance)[is_species]
        species_variance = _variance(effects[is_species], species_errors, species_variance)
    return effects, plot_effects


def _variance(effects: NDArray, error_variances: NDArray, variance: float) -> float:
    """Return a better estimate of the variance of some random effects."""
    freedom = np.sum(1 - error_variances / variance)
    sum_of_squares = effects @ effects + EFFECT_PRIOR_COUNT * EFFECT_SD**2
    return float(sum_of_squares / (freedom + EFFECT_PRIOR_COUNT))
