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
    live = trees[trees["live"]]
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


def _size(dbh_cm: pd.Series) -> NDArray[np.float64]:
    return np.log(dbh_cm / (dbh_cm + BEND_CM)).to_numpy()


def _scatter(measured: pd.DataFrame, size: NDArray, departure: NDArray) -> float:
    """The standard deviation about a common slope, among trees of one species on one plot."""
    pairs = pd.DataFrame({"size": size, "height": departure}, index=measured.index)
    groups = pairs.groupby([measured["plot_id"], measured["species"]])
    within = (pairs - groups.transform("mean")).to_numpy()
    residual = within[:, 1] - within[:, :1] @ np.linalg.lstsq(within[:, :1], within[:, 1])[0]
    freedom = max(len(measured) - groups.ngroups - 1, 0)
    # The usual value counts as a few more trees, and so stands in when hardly any share a plot.
    return float(np.sqrt((residual @ residual + 5 * TREE_SD**2) / (freedom + 5)))


def _terms(live: pd.DataFrame, size: NDArray, sample: NDArray) -> sparse.csr_array:
    """A column for each effect, times its standard deviation.

    A plot's mean diameter, by basal area, is a term because older stands are taller at any one
    diameter. Without it, the steep rise of height across plots would pass for that within them.
    """
    plot, species = pd.factorize(live["plot_id"])[0], pd.factorize(live["species"])[0]
    weight = live["dbh_cm"] ** 2 * live.reindex(columns=["trees_per_ha"])["trees_per_ha"].fillna(1)
    stand = _size(
        (weight * live["dbh_cm"]).groupby(plot).transform("sum")
        / weight.groupby(plot).transform("sum")
    )
    # A plot whose measured trees are all of one size learns no slope from them.
    centre = pd.Series(size).where(sample).groupby(plot).transform("mean").fillna(pd.Series(size))
    # The line may bend, but only among the sizes that were measured.
    bend = (size.clip(size[sample].min(), size[sample].max()) - size[sample].mean()) ** 2
    forest = np.zeros(len(live), dtype=int)
    effects = [
        (forest, FOREST_SD),
        (forest, FOREST_SD * (size - size[sample].mean())),
        (forest, FOREST_SD * (stand - stand[sample].mean())),
        (forest, FOREST_SD * bend),
        (species, SPECIES_LEVEL_SD),
        (species, SPECIES_SLOPE_SD * (size - size[sample].mean())),
        (plot, PLOT_LEVEL_SD),
        (plot, PLOT_SLOPE_SD * (size - centre.to_numpy())),
        (pd.factorize(plot * (species.max() + 1) + species)[0], SPECIES_ON_PLOT_SD),
    ]
    rows = np.arange(len(live))
    blocks = [
        sparse.coo_array((np.broadcast_to(values, len(rows)), (rows, groups)))
        for groups, values in effects
    ]
    return sparse.hstack(blocks, format="csr")
