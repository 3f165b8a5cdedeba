"""How a tree's height, and any volume from the sheet, follow its diameter as it grows.

A tree's *stature* is its height above breast height, or its volume over its basal area. Either is
taken to grow as a power of d / (d + 20), like the height curves. The exponent is first that among
different trees. Remeasured plots then correct it, as far as they can.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from standwise.field.attributes import tree_basal_area_m2
from standwise.field.heights import MIN_TREES, TYPICAL_SLOPE, transform_diameter
from standwise.units import BREAST_HEIGHT_M

EXPONENT_SD = 0.5
"""How far the exponent of a growing tree may be from that among different trees."""
MIN_PLOTS = 5
"""Remeasured statures are used if they come from this many plots."""
MAX_LOG_CHANGE = 0.4
"""A change of stature that is further than this from the expected one counts only this far."""
THIN_SHARE = 0.2
"""This share of the trees, from the thinnest up, gives the stature of ingrowth."""
MIN_STATURE_M = 0.01


def stature_m(column: str, values: ArrayLike, dbh_cm: ArrayLike) -> NDArray[np.float64]:
    """Return the stature that the values of ``height_m``, or of a column of volumes, give."""
    numbers = np.asarray(values, float)
    if column == "height_m":
        return numbers - BREAST_HEIGHT_M
    return numbers / tree_basal_area_m2(np.asarray(dbh_cm, float))


def from_stature(column: str, stature: NDArray, dbh_cm: ArrayLike) -> NDArray[np.float64]:
    """Return the heights or volumes of trees of these statures and diameters."""
    if column == "height_m":
        return stature + BREAST_HEIGHT_M
    return stature * tree_basal_area_m2(np.asarray(dbh_cm, float))


@dataclass(frozen=True)
class Stature:
    """The growth of one column, which is ``height_m`` or the sheet's volume."""

    column: str
    exponent: float
    exponent_se: float
    """The error from starting with the exponent among different trees. The sampling error of the
    remeasured plots is not in it, since the jackknife measures that."""
    thin_level: float
    thin_size: float
    """The thin trees' mean logarithm of stature, and their mean transformed diameter."""

    @classmethod
    def fit(cls, column: str, live: pd.DataFrame, pairs: pd.DataFrame | None = None) -> Self:
        """Fit to live trees that have the column, and to the ``trees`` of any remeasurements."""
        stature = stature_m(column, live[column], live["dbh_cm"])
        is_known = stature > MIN_STATURE_M
        if not is_known.any():
            return cls(column, TYPICAL_SLOPE, EXPONENT_SD, np.nan, np.nan)
        dbh_cm, log_stature = live["dbh_cm"].to_numpy()[is_known], np.log(stature[is_known])
        size, exponent = transform_diameter(dbh_cm), TYPICAL_SLOPE
        if len(size) >= MIN_TREES and np.ptp(size) > 0:
            # Trees weigh by their diameter, as in the rates. ``polyfit`` squares its weights.
            weights = np.sqrt(dbh_cm * live["trees_per_ha"].to_numpy()[is_known])
            exponent = max(float(np.polyfit(size, log_stature, 1, w=weights)[0]), 0.0)
        # Each estimate is a pair of an exponent and its variance, and weighs by its precision.
        estimates = [(exponent, EXPONENT_SD**2)]
        if pairs is not None:
            survivors = _survivors(column, pairs)
            measured = _from_same_trees(survivors, exponent), _from_other_trees(survivors)
            estimates += filter(None, measured)
        exponents, variances = np.transpose(estimates)
        precisions = 1 / variances.clip(min=1e-9)
        exponent = float(np.average(exponents, weights=precisions))
        exponent_se = float(EXPONENT_SD * precisions[0] / precisions.sum())
        is_thin = dbh_cm <= np.quantile(dbh_cm, THIN_SHARE)
        thin_level, thin_size = float(log_stature[is_thin].mean()), float(size[is_thin].mean())
        return cls(column, max(exponent, 0.0), exponent_se, thin_level, thin_size)

    def steeper(self) -> Self:
        """Return the growth with an exponent that is one standard error higher."""
        return replace(self, exponent=self.exponent + self.exponent_se)

    def carried(self, values: ArrayLike, dbh_cm: ArrayLike, to_dbh_cm: ArrayLike) -> NDArray:
        """Return the heights or volumes that trees have once they are of other diameters."""
        change = transform_diameter(np.asarray(to_dbh_cm)) - transform_diameter(np.asarray(dbh_cm))
        stature = stature_m(self.column, values, dbh_cm) * np.exp(self.exponent * change)
        return from_stature(self.column, stature, to_dbh_cm)

    def of_thin_trees(self, dbh_cm: ArrayLike) -> NDArray[np.float64]:
        """Return the usual height or volume of thin trees of these diameters."""
        size = transform_diameter(np.asarray(dbh_cm)) - self.thin_size
        return from_stature(self.column, np.exp(self.thin_level + self.exponent * size), dbh_cm)


def _survivors(column: str, pairs: pd.DataFrame) -> pd.DataFrame:
    """Return the survivors' log statures ``before`` and ``after``, which may be missing.

    ``size`` is the mean of their transformed diameters, and ``change`` is the difference.
    """
    name = "height_m" if column == "height_m" else "volume_m3"
    pairs = pairs[pairs["later_dbh_cm"].notna()]
    first, second = (transform_diameter(pairs[dbh]) for dbh in ("dbh_cm", "later_dbh_cm"))
    before = stature_m(name, pairs[name], pairs["dbh_cm"])
    after = stature_m(name, pairs[f"later_{name}"], pairs["later_dbh_cm"])
    # Heights that were copied from the earlier visit show nothing.
    is_copied = (pairs[name] == pairs[f"later_{name}"]).sum() > np.isfinite(
        before + after
    ).sum() / 2
    return pairs[["plot_id", "period", "species"]].assign(
        before=np.log(np.where(before > MIN_STATURE_M, before, np.nan)),
        after=np.log(np.where((after > MIN_STATURE_M) & ~is_copied, after, np.nan)),
        size=(first + second) / 2,
        change=second - first,
        area=pairs["trees_per_ha"] * (pairs["dbh_cm"] + pairs["later_dbh_cm"]) ** 2,
    )


def _from_same_trees(survivors: pd.DataFrame, expected: float) -> tuple[float, float] | None:
    """Return the exponent that trees with two statures show, and its variance."""
    trees = survivors.dropna(subset=["before", "after"])
    excess = trees["after"] - trees["before"] - expected * trees["change"]
    rise = excess.clip(-MAX_LOG_CHANGE, MAX_LOG_CHANGE) + expected * trees["change"]
    # Trees weigh by their volume. The mean of both visits keeps an error of either out of it.
    weights = trees["area"] * np.exp((trees["before"] + trees["after"]) / 2)
    return _ratio_by_plot(weights * rise, weights * trees["change"], trees["plot_id"])


def _from_other_trees(survivors: pd.DataFrame) -> tuple[float, float] | None:
    """Return the exponent that trees with one stature show, and its variance.

    Crews may choose new height trees at each visit. Among trees of one plot, species and size,
    those of the later visit are then taller by the growth.
    """
    trees = survivors[survivors["before"].isna() != survivors["after"].isna()]
    direction = np.where(trees["after"].notna(), 0.5, -0.5)
    table = trees[["size"]].assign(
        stature=trees["before"].fillna(trees["after"]),
        change=direction * trees["change"],
        direction=direction,
    )
    table -= table.groupby([trees["period"], trees["species"]]).transform("mean")
    size = table.pop("size").to_numpy()
    if not size @ size > 0:
        return None
    table -= np.outer(size, size @ table.to_numpy() / (size @ size))
    weights = table["direction"] * trees["area"] ** 0.5
    stature = table["stature"].clip(-MAX_LOG_CHANGE, MAX_LOG_CHANGE)
    is_used = (weights.abs() > 0) & trees["after"].notna().groupby(trees["period"]).transform(
        "nunique"
    ).gt(1)
    return _ratio_by_plot(
        (weights * stature)[is_used],
        (weights * table["change"])[is_used],
        trees["plot_id"][is_used],
    )


def _ratio_by_plot(
    rises: pd.Series, changes: pd.Series, plot_ids: pd.Series
) -> tuple[float, float] | None:
    """Return the ratio of two sums and its variance, or None if too few plots have any terms."""
    plot, _ = pd.factorize(plot_ids)
    rise, change = np.bincount(plot, rises), np.bincount(plot, changes)
    if len(rise) < MIN_PLOTS or change.sum() <= 0:
        return None
    ratio = rise.sum() / change.sum()
    return float(ratio), float(
        np.var(rise - ratio * change, ddof=1) * len(rise) / change.sum() ** 2
    )
