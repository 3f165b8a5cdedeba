"""Heights of unmeasured trees, from height-diameter curves."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import lsqr

from standwise.field.screening import has_odd_height
from standwise.units import BREAST_HEIGHT_M

MIN_TREES = 10
"""Measured trees needed for any curve."""
BEND_CM = 20.0
TYPICAL_SLOPE = 1.0

# Standard deviations of log height: the usual one of a tree about its curve, and those of each
# departure from the forest's curve. Their ratios decide how many trees it takes to move a curve.
TREE_SD = 0.12
FOREST_SD = 1.0
SPECIES_LEVEL_SD, SPECIES_SLOPE_SD = 0.2, 0.3
PLOT_LEVEL_SD, PLOT_SLOPE_SD = 0.15, 0.3
SPECIES_ON_PLOT_SD = 0.08

_USED = ("plot_id", "species", "dbh_cm", "height_m", "trees_per_ha", "live")


@dataclass(frozen=True)
class FilledHeights:
    height_m: pd.Series
    """Measured where it was, modelled for the other live trees."""
    sample: int
    """The number of trees that the curves were fitted to."""


def fill_heights(trees: pd.DataFrame) -> FilledHeights:
    """Model the missing heights of live trees as h = 1.3 + a (d / (d + 20))^b.

    In logarithms this is a line, free to bend a little. It is fitted to ordinary measured heights
    as a mixed model: each species and plot departs from it as far as its own trees show.
    With too few measured trees, nothing is filled.
    """
    live = trees.filter(_USED)[trees["live"]]
    sample = _has_ordinary_height(live).to_numpy()
    if sample.sum() < MIN_TREES or live["height_m"].notna().all():
        return FilledHeights(trees["height_m"], 0)
    size = _size(live["dbh_cm"])
    terms = _terms(live, size, sample)
    above = live["height_m"].to_numpy()[sample] - BREAST_HEIGHT_M
    departure = np.log(above) - TYPICAL_SLOPE * size[sample]
    departure -= departure.mean()
    scatter = _scatter(live[sample], size[sample], departure)
    # Damped least squares on terms scaled by their standard deviations is the mixed model's BLUP.
    effects = lsqr(terms[sample], departure, scatter, atol=1e-8, btol=1e-8, iter_lim=2000)[0]
    curve = np.exp(TYPICAL_SLOPE * size + terms @ effects)
    # Lorey's height and volume weight heights by basal area, so that is the mean to get right.
    weight = live["dbh_cm"].to_numpy()[sample] ** 2
    curve *= (weight @ above) / (weight @ curve[sample])
    modelled = pd.Series(BREAST_HEIGHT_M + curve, index=live.index)
    return FilledHeights(trees["height_m"].fillna(modelled), int(sample.sum()))


def shared_height_error(trees: pd.DataFrame) -> float:
    """The relative standard error that the curves leave in the plots' pooled Lorey's height.

    The measured trees set the level of the modelled ones, so this error never averages out over an
    area. It is that of the gap between two weighted means of departures from the curves.
    """
    live = trees[trees["live"] & trees["height_m"].notna()]
    measured = live["height_measured"].to_numpy()
    sample = measured & _has_ordinary_height(live)
    if measured.all() or not sample.any():
        return 0.0
    size = _size(live["dbh_cm"][sample])
    above = live["height_m"][sample].to_numpy() - BREAST_HEIGHT_M
    scatter = _scatter(live[sample], size, np.log(above) - TYPICAL_SLOPE * size)
    weight = live["trees_per_ha"] * live["dbh_cm"] ** 2 * live["height_m"]
    inverse_sizes = sum(
        (weight[part] ** 2).sum() / weight[part].sum() ** 2 for part in (sample, ~measured)
    )
    return float(scatter * np.sqrt(inverse_sizes) * weight[~measured].sum() / weight.sum())


def _has_ordinary_height(live: pd.DataFrame) -> pd.Series:
    return (live["height_m"] > BREAST_HEIGHT_M + 0.1) & ~has_odd_height(live)


def _size(dbh_cm: pd.Series | NDArray) -> NDArray[np.float64]:
    dbh = np.asarray(dbh_cm, float)
    return np.log(dbh / (dbh + BEND_CM))


def _scatter(measured: pd.DataFrame, size: NDArray, departure: NDArray) -> float:
    """The standard deviation about a common slope, among trees of one species on one plot."""
    pair = _pairs(measured)[2]
    within = np.transpose([it - _group_means(pair, it) for it in (size, departure)])
    residual = within[:, 1] - within[:, :1] @ np.linalg.lstsq(within[:, :1], within[:, 1])[0]
    freedom = max(len(measured) - (pair.max() + 1) - 1, 0)
    # The usual value counts as a few more trees, and so stands in when hardly any share a plot.
    return float(np.sqrt((residual @ residual + 5 * TREE_SD**2) / (freedom + 5)))


def _terms(live: pd.DataFrame, size: NDArray, sample: NDArray) -> sparse.csr_array:
    """A column for each effect, times its standard deviation.

    A plot's mean diameter, by basal area, is a term because older stands are taller at any one
    diameter. Without it, the steep rise of height across plots would pass for that within them.
    """
    (plot, species, pair), dbh = _pairs(live), live["dbh_cm"].to_numpy(float)
    stems = live.reindex(columns=["trees_per_ha"])["trees_per_ha"].fillna(1).to_numpy()
    stand = _size(_group_means(plot, dbh, dbh**2 * stems))
    # A plot whose measured trees are all of one size learns no slope from them.
    centre = _group_means(plot, size, sample)
    centre = np.where(np.isnan(centre), size, centre)
    # The line may bend, but only among the sizes that were measured.
    bend = (size.clip(size[sample].min(), size[sample].max()) - size[sample].mean()) ** 2
    # Height falls off faster among a plot's thinner trees. One slope would overstate top height.
    thinner = (size - stand).clip((size - stand)[sample].min(), 0)
    forest = np.zeros(len(live), dtype=int)
    effects = [
        (forest, FOREST_SD),
        (forest, FOREST_SD * (size - size[sample].mean())),
        (forest, FOREST_SD * (stand - stand[sample].mean())),
        (forest, FOREST_SD * bend),
        (forest, FOREST_SD * thinner),
        (species, SPECIES_LEVEL_SD),
        (species, SPECIES_SLOPE_SD * (size - size[sample].mean())),
        (plot, PLOT_LEVEL_SD),
        (plot, PLOT_SLOPE_SD * (size - centre)),
        (pair, SPECIES_ON_PLOT_SD),
    ]
    offsets = np.cumsum([0, *(groups.max() + 1 for groups, _ in effects)])
    columns = np.transpose([groups for groups, _ in effects]) + offsets[:-1]
    values = np.transpose([np.broadcast_to(it, len(live)) for _, it in effects])
    starts = np.arange(len(live) + 1) * len(effects)
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(live), offsets[-1]))


def _pairs(trees: pd.DataFrame) -> tuple[NDArray, NDArray, NDArray]:
    """Numbers for each tree's plot, its species, and the two together."""
    plot, species = (pd.factorize(trees[name])[0] for name in ("plot_id", "species"))
    return plot, species, pd.factorize(plot * (species.max() + 1) + species)[0]


def _group_means(group: NDArray, values: NDArray, weights: NDArray | float = 1.0) -> NDArray:
    """For each member; missing in a group that has no weight."""
    total = np.bincount(group, np.broadcast_to(weights, len(group)))
    return (np.bincount(group, values * weights) / np.where(total > 0, total, np.nan))[group]
