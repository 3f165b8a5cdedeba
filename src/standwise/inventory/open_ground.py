"""Open ground is not forest, even when no plot lies in the open.

A model can only repeat or extend what its plots hold, so by itself it gives a clearcut or a lake
the trees of the most open plot. Here each unit is a blend of the model's forest and open ground.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.attributes import Attribute

FELLED_SHARE = 0.25
"""A plot with no canopy cannot hold more than this share of the forested plots' median stock."""

FEWEST_FORESTED = 10
"""With fewer plots that have a canopy, a method learns from the open plots too."""

REGENERATION_M = 4.0
"""A lower canopy holds no merchantable timber, unless a plot shows that it does."""


@dataclass(frozen=True)
class OpenGround:
    """What the plots show of the lowest canopies and of ground with none."""

    lowest: dict[str, float]
    """The least height and cover at which the model is trusted alone, by column."""
    height: str | None
    """Which of those columns is the height."""
    plots: list[str]
    """The ids of the plots with no canopy, but for any that hold a forest's trees."""
    mean: dict[str, float]
    """The attributes on those plots; without such plots, no trees."""
    sd: dict[str, float]
    timber: tuple[str, ...] = ()
    """The attributes that are zero up to the height ``regeneration_m``."""
    regeneration_m: float = REGENERATION_M

    @classmethod
    def fit(
        cls,
        predictors: pd.DataFrame,
        observed: pd.DataFrame,
        attributes: Sequence[Attribute],
        height: str | None,
        cover: str | None,
        reach: float = 1.0,
    ) -> Self:
        """The model is trusted down to ``reach`` times the least of the plots with a canopy."""
        canopy = predictors[[name for name in (height, cover) if name]]
        is_open = ~(canopy.to_numpy(float) > 0).all(axis=1)
        lowest = {} if is_open.all() else (reach * canopy[~is_open].min()).to_dict()
        no_trees = {one.name: 0.0 for one in attributes if not one.is_size}
        mean = {name: no_trees.get(name, np.nan) for name in observed}
        sd = dict(mean)
        if is_open.any():
            stock = observed[[one.name for one in attributes if one.is_stock]]
            is_open &= ~_holds_forest(stock, ~is_open)
            means = observed[is_open].mean().fillna(no_trees)
            mean, sd = means.to_dict(), observed[is_open].std().fillna(means.abs()).to_dict()
        found = cls(lowest, height, canopy.index[is_open].tolist(), mean, sd)
        timber = [one.name for one in attributes if one.is_timber]
        if not timber or height not in lowest:
            return found
        has_timber = (observed[timber] > 0).any(axis=1).to_numpy() & (canopy[height] > 0)
        limit = np.fmin(REGENERATION_M, 0.9 * canopy.loc[has_timber, height].min())
        return replace(found, timber=tuple(timber), regeneration_m=float(limit))

    @property
    def cover(self) -> str | None:
        return next((name for name in self.lowest if name != self.height), None)

    def forest_share(self, predictors: pd.DataFrame) -> NDArray[np.float64]:
        """One within the plots' range, falling to zero with height and with cover below it.

        The fall starts gently, as the lowest plot of a sample is no cliff in the forest.
        """
        share = np.ones(len(predictors))
        for name in self.lowest:
            share *= _smooth_step(self.ratio(predictors, name))
        return share

    def rows_to_learn_from(self, plots: pd.DataFrame) -> NDArray[np.intp]:
        """The plots with a canopy, if there are enough.

        Stems rise as a canopy gets lower, and then drop to none. No regression can follow that,
        and none has to, as it is never asked about open ground.
        """
        forested = self.forest_share(plots) > 0
        return np.flatnonzero(forested | (forested.sum() < FEWEST_FORESTED))

    def blend(
        self, mean: pd.DataFrame, se: pd.DataFrame, units: pd.DataFrame, sizes: Sequence[str]
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Amounts follow the forest's share. Sizes follow the height, and need some canopy."""
        share, stature = self.forest_share(units)[:, None], self.ratio(units, self.height)[:, None]
        value, error, is_size = mean.to_numpy(), se.to_numpy(), mean.columns.isin(sizes)
        bare, doubt = (np.array([it[name] for name in mean]) for it in (self.mean, self.sd))
        amounts = share * value + (1 - share) * bare
        amount_errors = np.sqrt(share * error**2 + (1 - share) * doubt**2)
        if self.timber:
            above = units[self.height].to_numpy(np.float64)[:, None] / self.regeneration_m - 1
            grown = np.where(mean.columns.isin(self.timber), _smooth_step(2 * above), 1)
            amounts, amount_errors = amounts * grown, amount_errors * np.sqrt(grown)
        value = np.where(is_size, np.where(share > 0, value * stature, bare), amounts)
        error = np.where(is_size, np.where(share > 0, error, doubt), amount_errors)
        return pd.DataFrame(value, *mean.axes), pd.DataFrame(error, *mean.axes)

    def describe(self) -> list[str]:
        if not self.lowest:
            return []
        given = "the mean of the open plots" if self.plots else "no trees"
        return [
            f"Ground with no canopy is given {given}. Where the canopy is lower or more open than "
            "on any forested plot, predictions fall smoothly toward that.",
            *[f"A canopy under {self.regeneration_m:.2g} m has no timber."] * bool(self.timber),
        ]

    def ratio(self, predictors: pd.DataFrame, name: str | None) -> NDArray[np.float64]:
        """The height or cover as a share of the least that is trusted, up to one."""
        if name is None or name not in self.lowest:
            return np.ones(len(predictors))
        return np.clip(predictors[name].to_numpy(np.float64) / self.lowest[name], 0, 1)


def _smooth_step(ratio: NDArray[np.float64]) -> NDArray[np.float64]:
    ratio = ratio.clip(0, 1)
    return ratio**2 * (3 - 2 * ratio)


def _holds_forest(stock: pd.DataFrame, has_canopy: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """A plot felled before the flight, or misplaced, must not give its trees to every clearcut."""
    typical = stock[has_canopy].median()
    return (stock > FELLED_SHARE * typical.where(typical > 0)).any(axis=1).to_numpy()
