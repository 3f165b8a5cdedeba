"""Combine the Gaussian processes of a large survey with extra trees: stacking (Breiman 1996).

Thousands of plots can show thresholds and interactions that a smooth kernel misses, such as the
belt of elevation and climate in which a species grows. Regression trees find those. With p the
process's prediction of a unit, the stacked prediction is

    (1 - a) p + a T(y) + b T(r)

T(y) is the trees' mean of the plots' values, and T(r) is their mean of the errors that the process
makes on those plots when they are held out. The weights a and b lie between 0 and 1, and are fitted
for each attribute by least squares to held-out plots. An attribute that gains no more than chance
would give keeps its process alone.

The two means come from the same leaves, so each plot has one *contribution*, a y + b r.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.optimize import lsq_linear

from standwise.models.frame import Floats, Indices
from standwise.models.gaussian_process.attribute import fit_bias_factor
from standwise.models.gaussian_process.extra_trees import ExtraTrees
from standwise.models.gaussian_process.kernel import Kernel, KernelInputs
from standwise.models.gaussian_process.transform import SHIFT_SHARE
from standwise.models.pooling import pooling_shift

MAX_UNSTACKED_PLOTS = 1000
"""An attribute that is known on no more plots than this keeps its Gaussian process alone."""
REACH_SHARE = 0.2
"""The trees' part fades to nothing as a predictor passes the plots' range by this share of it."""
CONTRIBUTION_DIGITS = 6
"""Contributions are rounded to about so many digits of the process's RMSE, to keep files small."""


@dataclass(frozen=True)
class Blend:
    """How one attribute's process is combined with the trees."""

    value_weight: float
    """The weight a of the trees' mean of the plots' values."""
    residual_weight: float
    """The weight b of the trees' mean of the process's held-out errors."""
    contributions: Floats
    """Each plot's a y + b r, or NaN if the attribute is unknown there."""
    shift: float | None
    """A small share of the plots' mean, or None for an attribute that can be negative."""
    bias_factor: float = 1.0
    """Makes the held-out predictions add up to the observations."""
    se_factor: float = 1.0
    """The held-out RMSE of the blend, as a share of that of the process."""

    @classmethod
    def fit(
        cls,
        observed: Floats,
        by_process: Floats,
        tree_values: Floats,
        tree_residuals: Floats,
        pooling: Floats | None,
    ) -> tuple[Self, Floats]:
        """Return the blend and its held-out predictions of the plots.

        It learns from each plot's value, and from its held-out p, T(y) and T(r).
        ``pooling`` has the plots' weights, for an attribute whose mean over plots is weighted.
        """
        residuals = observed - by_process
        known = np.isfinite(residuals)
        process_rmse = np.sqrt(np.mean(residuals[known] ** 2))
        # A plot that no tree can predict keeps the prediction of the process.
        changes = np.nan_to_num(np.column_stack([tree_values - by_process, tree_residuals]))
        value_weight, residual_weight = lsq_linear(
            changes[known] / process_rmse, residuals[known] / process_rmse, (0, 1), method="bvls"
        ).x.tolist()
        contributions = value_weight * observed + residual_weight * residuals
        contributions = contributions.round(CONTRIBUTION_DIGITS - int(np.log10(process_rmse)))
        shift = SHIFT_SHARE * float(np.nanmean(observed)) if np.nanmin(observed) >= 0 else None
        blend = cls(value_weight, residual_weight, contributions, shift)

        from_trees = value_weight * tree_values + residual_weight * tree_residuals
        if shift is not None:
            blended = blend.predict(by_process, from_trees)
            target = observed[known].mean() + pooling_shift(observed - blended, pooling)
            blend = replace(blend, bias_factor=fit_bias_factor(target, blended[known]))
        blended = blend.predict(by_process, from_trees)
        rmse = np.sqrt(np.mean((observed - blended)[known] ** 2))
        return replace(blend, se_factor=float(rmse / process_rmse)), blended

    @property
    def is_worthwhile(self) -> bool:
        """Whether the gain pays for the two weights, by the Bayesian information criterion.

        With n plots, the criterion is n log(se_factor²) + 2 log(n) < 0, or se_factor < n^(-1/n).
        So with 2,000 plots, the RMSE must fall by 0.4%.
        """
        plot_count = np.isfinite(self.contributions).sum()
        return bool(self.se_factor < plot_count ** (-1 / plot_count))

    def predict(self, by_process: Floats, from_trees: Floats) -> Floats:
        """Return the stacked predictions. ``from_trees`` is the trees' mean contribution."""
        blended = self.bias_factor * ((1 - self.value_weight) * by_process + from_trees)
        if self.shift is not None:
            blended = np.maximum(blended, 0)
        return np.where(np.isnan(from_trees), by_process, blended)

    def error_ratio(self, by_process: Floats, blended: Floats) -> Floats:
        """Return each unit's standard error, as a multiple of the one that the process gives it.

        The error variance of an amount grows in proportion to the amount, as it does on the scale
        of square roots. So a unit whose prediction the trees raise gets a larger error.
        """
        if self.shift is None:
            return np.full(len(blended), self.se_factor)
        return self.se_factor * np.sqrt((blended + self.shift) / (by_process + self.shift))


@dataclass(frozen=True)
class Stacking:
    """The extra trees of a large survey, and the blend of each attribute that uses them."""

    trees: ExtraTrees
    blends: dict[str, Blend]
    has_position: bool
    """Whether the last two of the trees' predictors are the coordinates."""
    bounds: Floats
    """The plots' least and greatest value of each of those predictors, as two rows."""
    reach: Floats
    """For each predictor, the distance beyond its bounds over which the trees' part fades out."""

    @classmethod
    def fit(
        cls,
        kernel: Kernel,
        plots: KernelInputs,
        observed: pd.DataFrame,
        held_out: Mapping[str, Floats],
        groups: Indices | None,
        pooling: pd.DataFrame | None,
        seed: int,
    ) -> tuple[Self | None, dict[str, Floats]]:
        """Return the stacking, or None if no attribute gains, and the new held-out predictions.

        ``held_out`` has, for each attribute with a process, its prediction of every plot from the
        plots of the other ``groups``.
        """
        names = [
            name for name in held_out if np.isfinite(held_out[name]).sum() > MAX_UNSTACKED_PLOTS
        ]
        has_position = bool(kernel.ranges_m)
        predictors = _tree_predictors(plots, has_position)
        if not names or not predictors.size:
            return None, dict(held_out)
        values = observed[names].to_numpy(float)
        residuals = values - np.column_stack([held_out[name] for name in names])

        order, groups = _sort_by_content(np.hstack([predictors, values]), groups)
        trees, is_out_of_bag = ExtraTrees.fit(predictors[order], values[order], groups, seed)
        out_of_bag = np.empty((len(plots), 2 * len(names)))
        out_of_bag[order] = trees.predict_out_of_bag(
            predictors[order], np.hstack([values, residuals])[order], groups, is_out_of_bag
        )
        tree_values, tree_residuals = np.hsplit(out_of_bag, 2)

        blends, stacked = {}, dict(held_out)
        for column, name in enumerate(names):
            blend, predicted = Blend.fit(
                observed=values[:, column],
                by_process=held_out[name],
                tree_values=tree_values[:, column],
                tree_residuals=tree_residuals[:, column],
                pooling=None
                if pooling is None or name not in pooling
                else pooling[name].to_numpy(),
            )
            if blend.is_worthwhile:
                blends[name], stacked[name] = blend, predicted
        if not blends:
            return None, stacked
        bounds = np.array([np.nanmin(predictors, axis=0), np.nanmax(predictors, axis=0)])
        reach = REACH_SHARE * np.ptp(bounds, axis=0)
        if has_position:
            reach[-2:] = kernel.ranges_m["long_range"]
        return cls(trees, blends, has_position, bounds, reach), stacked

    def leaf_means(self, plots: KernelInputs) -> Floats:
        """Return leaves by blends: the mean contribution of the plots in each leaf."""
        contributions = np.column_stack([blend.contributions for blend in self.blends.values()])
        predictors = _tree_predictors(plots, self.has_position)
        return self.trees.leaf_means(predictors, contributions)

    def apply(
        self,
        units: KernelInputs,
        leaf_means: Floats,
        names: list[str],
        means: Floats,
        errors: Floats,
    ) -> None:
        """Change the processes' predictions and standard errors to the stacked ones, in place.

        ``means`` and ``errors`` have a row for each of ``names``, and a column for each unit.
        """
        predictors = _tree_predictors(units, self.has_position)
        from_trees, share = self.trees.predict(predictors, leaf_means), self._share(predictors)
        for (name, blend), column in zip(self.blends.items(), from_trees.T, strict=True):
            row = names.index(name)
            blended = blend.predict(means[row], column)
            errors[row] *= 1 + share * (blend.error_ratio(means[row], blended) - 1)
            means[row] += share * (blended - means[row])

    def describe(self, labels: Mapping[str, str]) -> str:
        """Return sentences for the report. ``labels`` gives the attributes other names."""
        gains = ", ".join(
            f"{labels.get(name, name)} {1 - blend.se_factor:.1%}"
            for name, blend in self.blends.items()
        )
        return (
            f"With over {MAX_UNSTACKED_PLOTS:,} plots, the processes are combined with "
            f"{len(self.trees.roots)} extremely randomised trees, by weights that held-out plots "
            f"decide. That lowers the RMSE of those plots by: {gains}."
        )

    def _share(self, predictors: Floats) -> Floats:
        """Return how far each unit takes the blend in place of the process, from 0 to 1.

        Trees cannot follow a trend beyond the plots. They would put the thinnest plots' timber on
        bare ground, and carry the peculiarities of the survey's edge to any distance. So a unit
        that is far outside the plots' range, or lacks a position, does without them.
        """
        excess = np.abs(predictors - np.clip(predictors, *self.bounds)) / self.reach
        return np.fmax(1 - excess.max(axis=1), 0)


def _tree_predictors(units: KernelInputs, has_position: bool) -> Floats:
    """Return the columns that the trees split on: canopy, terrain, covariates and position."""
    columns = [units.canopy, units.terrain]
    if units.covariates is not None:
        columns.append(units.covariates)
    if has_position:
        columns.append(np.full((len(units), 2), np.nan) if units.xy_m is None else units.xy_m)
    return np.hstack(columns)


def _sort_by_content(table: Floats, groups: Indices | None) -> tuple[Indices, Indices]:
    """Return an order of the plots that depends only on their values, and their groups in it.

    The plots of a group stand together, and the groups are numbered as they come. Without two
    groups or more, each plot is a group by itself.
    """
    order = np.lexsort(table.T[::-1])
    if groups is None or np.ptp(groups) == 0:
        return order, np.arange(len(order))
    numbers, _ = pd.factorize(groups[order])
    by_group = np.argsort(numbers, kind="stable")
    return order[by_group], numbers[by_group]
