"""Heights of unmeasured trees, from height-diameter curves."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from standwise.field.screening import has_odd_height

BREAST_HEIGHT_M = 1.3
MIN_TREES = 10
"""Measured trees needed for any curve."""
MIN_SPECIES_TREES = 30
"""Measured trees needed for a species to have its own."""
BEND_CM = 20.0
_SLOPES = (0.3, 3.0)
"""Bounds that keep a curve rising and believable when its trees span few diameters."""


@dataclass(frozen=True)
class FilledHeights:
    height_m: pd.Series
    """Measured where it was, modelled for the other live trees."""
    sample: int
    """The number of trees that the curves were fitted to."""
    species: list[str]
    """Those with a curve of their own."""


def fill_heights(trees: pd.DataFrame) -> FilledHeights:
    """Model the missing heights of live trees as h = 1.3 + a (d / (d + 20))^b.

    The curve is fitted in logarithms to live trees with ordinary measured heights, by species where
    there are enough, and then adjusted to each plot's own measured trees. With too few measured
    trees, nothing is filled.
    """
    height = trees["height_m"]
    sample = trees["live"] & (height > BREAST_HEIGHT_M + 0.1) & ~has_odd_height(trees)
    wanted = trees["live"] & height.isna()
    if sample.sum() < MIN_TREES or not wanted.any():
        return FilledHeights(height, 0, [])
    size = np.log(trees["dbh_cm"] / (trees["dbh_cm"] + BEND_CM))
    observed = np.log(height.where(sample) - BREAST_HEIGHT_M)
    counts = trees.loc[sample, "species"].value_counts()
    species = sorted(counts.index[counts >= MIN_SPECIES_TREES])
    curve = _line(size, observed)
    for name in species:
        rows = trees["species"] == name
        curve[rows] = _line(size[rows], observed[rows])
    adjusted = curve + _plot_effects(trees["plot_id"], size, observed - curve)
    has_sample = sample.groupby(trees["plot_id"]).transform("any")
    above = _unlogged(adjusted, observed).where(has_sample, _unlogged(curve, observed))
    return FilledHeights(height.mask(wanted, BREAST_HEIGHT_M + above), int(sample.sum()), species)


def _line(size: pd.Series, observed: pd.Series) -> pd.Series:
    """The least-squares line through the observed trees, at every size."""
    centred = size - size[observed.notna()].mean()
    spread = (centred[observed.notna()] ** 2).sum()
    slope = (centred * observed).sum() / spread if spread > 1e-9 else 1.0
    return observed.mean() + np.clip(slope, *_SLOPES) * centred


def _plot_effects(plot: pd.Series, size: pd.Series, residual: pd.Series) -> pd.Series:
    """Each plot's shrunken level, plus the slope by which curves within plots differ.

    In even-aged forests height rises less with diameter within a plot than across plots of all
    ages. Without that slope, small trees beside a few measured dominants would come out too short.
    """
    count = residual.groupby(plot).transform("count")
    level = residual.groupby(plot).transform("mean")
    centred = size - size.where(residual.notna()).groupby(plot).transform("mean")
    spread = (centred[residual.notna()] ** 2).sum()
    # A prior standard deviation of 0.5 keeps the slope near 0 when few trees share a plot.
    ridge = max(0.05**2, (residual - level).var()) / 0.5**2
    slope = (centred * (residual - level)).sum() / (spread + ridge)
    levels = residual.groupby(plot).agg(["mean", "count"]).dropna()
    freedom = levels["count"].sum() - len(levels)
    scatter = ((residual - level - slope * centred) ** 2).sum()
    within = scatter / freedom if freedom >= MIN_TREES else residual.var() / 2
    between = max((levels["mean"] ** 2 - within / levels["count"]).mean(), 1e-6)
    # The best linear unbiased predictor of a random plot effect.
    return level * between / (between + within / count) + slope * centred


def _unlogged(fitted: pd.Series, observed: pd.Series) -> pd.Series:
    """Back from logarithms, scaled so that the measured trees' heights add up."""
    return np.exp(fitted) * np.exp(observed).sum() / np.exp(fitted[observed.notna()]).sum()
