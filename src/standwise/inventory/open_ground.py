"""Give open ground no trees, even when no plot lies in the open.

A model can only repeat or extend what its plots hold, so by itself it gives a clearcut or a lake
the trees of the most open plot. Here each unit's prediction is a blend of the model's and that of
open ground. The model's weight, the *forest share*, falls from one to zero as the canopy gets lower
or thinner than on any plot.

A *unit* is a plot or a cell, and an *amount* is a per-hectare attribute. If the model is trusted
from a height of 8 m, a well-covered cell has a forest share of 1 at 8 m, 0.5 at 4 m and 0 at 0 m.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.attributes import Attribute
from standwise.models.frame import Floats, Indices
from standwise.models.gaussian_process.baseline import smooth_step

MAX_OPEN_STOCK_SHARE = 0.25
"""A plot with no canopy cannot hold more than this share of the forested plots' median stock."""
MIN_FORESTED_PLOTS = 10
"""With fewer plots that have a canopy, the estimator learns from the open plots too."""
REGENERATION_HEIGHT_M = 4.0
"""A lower canopy holds no merchantable timber, unless a plot shows that it does."""


@dataclass(frozen=True)
class OpenGround:
    """What the plots show of the lowest canopies, and of ground with none."""

    trusted_from: dict[str, float]
    """The least height and the least cover at which the model is trusted alone, by column."""
    height_column: str | None
    """Which of those columns is the height."""
    plot_ids: list[str]
    """The plots that are open ground."""
    mean: dict[str, float]
    """Each attribute's mean on the open plots. Without any, amounts are 0 and tree means NaN."""
    sd: dict[str, float]
    """Each attribute's standard deviation on the open plots, or its mean if only one is open."""
    timber: tuple[str, ...] = ()
    """The attributes that are zero up to the canopy height ``timber_from_m``."""
    timber_from_m: float = REGENERATION_HEIGHT_M
    with_baseline: tuple[str, ...] = ()
    """The amounts that the estimator's own baseline makes fall with the cover. Their forest share
    falls only with the height, and open ground has none of them."""

    @classmethod
    def fit(
        cls,
        plots: pd.DataFrame,
        observed: pd.DataFrame,
        attributes: Sequence[Attribute],
        height: str | None,
        cover: str | None,
        reach: float = 1.0,
    ) -> Self:
        """Learn from the plots' columns of ``height`` and ``cover``, either of which may be None.

        The model is trusted down to ``reach`` times the least values among the forested plots.
        """
        canopy = plots[[name for name in (height, cover) if name]]
        has_canopy = (canopy.to_numpy(float) > 0).all(axis=1)
        trusted_from = (reach * canopy[has_canopy].min()).to_dict() if has_canopy.any() else {}
        no_trees = {attribute.name: 0.0 for attribute in attributes if not attribute.is_size}
        mean = {name: no_trees.get(name, np.nan) for name in observed}
        sd, is_open = dict(mean), ~has_canopy
        if is_open.any():
            stock = observed[[attribute.name for attribute in attributes if attribute.is_stock]]
            is_open &= ~_holds_forest(stock, has_canopy)
            means = observed[is_open].mean().fillna(no_trees)
            mean, sd = means.to_dict(), observed[is_open].std().fillna(means.abs()).to_dict()
        ground = cls(trusted_from, height, canopy.index[is_open].tolist(), mean, sd)

        timber = [attribute.name for attribute in attributes if attribute.is_timber]
        if not timber or height not in trusted_from:
            return ground
        has_timber = (observed[timber] > 0).any(axis=1).to_numpy() & (canopy[height] > 0)
        limit = np.fmin(REGENERATION_HEIGHT_M, 0.9 * canopy.loc[has_timber, height].min())
        return replace(ground, timber=tuple(timber), timber_from_m=float(limit))

    @property
    def cover_column(self) -> str | None:
        """The column of canopy cover, if there is one."""
        return next((name for name in self.trusted_from if name != self.height_column), None)

    def forest_share(self, units: pd.DataFrame) -> Floats:
        """Return the model's weight in each unit: one within the plots' range, and less below it.

        The fall starts gently, as the lowest plot of a sample marks no cliff in the forest.
        """
        share = np.ones(len(units))
        for name in self.trusted_from:
            share *= smooth_step(self.share_of_trusted(units, name))
        return share

    def is_found_in_the_open(self, observed: pd.Series) -> bool:
        """Return whether the open plots hold much of an amount, as they may of seedlings."""
        return bool(self.mean[observed.name] > MAX_OPEN_STOCK_SHARE * observed.mean())

    def training_rows(self, plots: pd.DataFrame) -> Indices:
        """Return the plots for the estimator to learn from: those with a canopy, if enough have.

        Stems rise as a canopy gets lower, and then drop to none. No regression can follow that,
        and none has to, as it is never asked about open ground.
        """
        is_forested = self.forest_share(plots) > 0
        return np.flatnonzero(is_forested | (is_forested.sum() < MIN_FORESTED_PLOTS))

    def blend(
        self, mean: pd.DataFrame, se: pd.DataFrame, units: pd.DataFrame, tree_means: Sequence[str]
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Blend the model's predictions and their standard errors with those of open ground.

        Amounts are weighted by the forest share. The ``tree_means``, such as heights and diameters,
        instead shrink with the canopy's height, and take open ground's value only without a canopy.
        """
        share = self.forest_share(units)[:, None]
        values, errors = mean.to_numpy(), se.to_numpy()
        open_mean = np.array([self.mean[name] for name in mean])
        open_sd = np.array([self.sd[name] for name in mean])

        relative_height = self.share_of_trusted(units, self.height_column)[:, None]
        share_by_height = smooth_step(relative_height) * (share > 0)
        has_baseline = mean.columns.isin(self.with_baseline)
        weight = np.where(has_baseline, share_by_height, share)
        amounts = weight * values + (1 - weight) * np.where(has_baseline, 0, open_mean)
        amount_errors = np.sqrt(weight * errors**2 + (1 - weight) * open_sd**2)
        if self.timber:
            # Timber rises from none at the limit to the model's at one and a half times it.
            heights = units[self.height_column].to_numpy(np.float64)[:, None]
            rise = smooth_step(2 * (heights / self.timber_from_m - 1))
            factor = np.where(mean.columns.isin(self.timber), rise, 1)
            amounts, amount_errors = amounts * factor, amount_errors * np.sqrt(factor)

        sizes = np.where(share > 0, values * relative_height, open_mean)
        size_errors = np.where(share > 0, errors, open_sd)
        is_tree_mean = mean.columns.isin(tree_means)
        return (
            pd.DataFrame(np.where(is_tree_mean, sizes, amounts), mean.index, mean.columns),
            pd.DataFrame(np.where(is_tree_mean, size_errors, amount_errors), se.index, se.columns),
        )

    def describe(self) -> list[str]:
        """Return plain sentences on these rules, for the report."""
        if not self.trusted_from:
            return []
        given = "the mean of the open plots" if self.plot_ids else "no trees"
        sentences = [
            f"Ground with no canopy is given {given}. Where the canopy is lower or more open than "
            "on any forested plot, predictions fall smoothly toward that."
        ]
        if self.timber:
            sentences.append(f"A canopy under {self.timber_from_m:.2g} m has no timber.")
        return sentences

    def share_of_trusted(self, units: pd.DataFrame, column: str | None) -> Floats:
        """Return each unit's height or cover as a share of the least that is trusted, up to one."""
        if column is None or column not in self.trusted_from:
            return np.ones(len(units))
        return np.clip(units[column].to_numpy(np.float64) / self.trusted_from[column], 0, 1)


def _holds_forest(stock: pd.DataFrame, has_canopy: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return which plots hold too much to be open ground, whatever the lidar shows.

    A plot that was felled before the flight, or misplaced, must not give its trees to clearcuts.
    """
    typical = stock[has_canopy].median()
    return (stock > MAX_OPEN_STOCK_SHARE * typical.where(typical > 0)).any(axis=1).to_numpy()
