"""Find the plots that were partly felled, or cut to seed trees, between the visit and the flight.

``standwise.field.screening`` sets a plot aside if the lidar shows far less cover than its trees
should give. Seed trees, or the uncut side of a plot, leave too much cover for that test, and sound
plots can fall as short. Such a plot is set aside only if a second kind of evidence agrees:

- It is *overstocked*, which means that it holds several times the stock that its canopy can. That
  capacity is the robust power law of cover and height that is the default model's baseline.
- It reaches into a *felled stand*, whose plots together lack much of their cover.

The lidar must always lack cover, so a plot is never set aside for being large or dense. The fitted
model is not used. The law has two parameters and learns them from all the plots, so one plot's
values have next to no say in whether another is kept, and plots are screened once for all folds.

``covers`` is always a ``CoverComparison``. By plot, it has the cover that is ``expected`` from the
trees and the cover that is ``seen`` by the lidar.
"""

import numpy as np
import pandas as pd

from standwise.field.attributes import tree_basal_area_m2
from standwise.field.crown_cover import usual_height_m
from standwise.field.screening import (
    FELLED_BEFORE_FLIGHT,
    NEAR_COVER_FACTOR,
    CoverComparison,
    compare_covers,
    contradictions,
)
from standwise.field.unitless import UnitlessStock
from standwise.models.power_law import MIN_PLOTS, Canopy, PowerLawSearch

STOCK_FACTOR = 3.0
"""An overstocked plot holds over this many times the stock that is usual under its canopy."""
MIN_EXCESS_SHARE = 0.5
"""The least excess of an overstocked plot, as a share of the median stock. It is needed because one
tree can triple a slight stock."""
MIN_FELLED_SHARE = 0.2
"""A plot is partly felled if this share of it is in a felled stand, and it lacks as much cover."""


def plots_to_set_aside(
    trees: pd.DataFrame | None,
    plots: pd.DataFrame,
    metrics: pd.DataFrame,
    unit_m: float = 1.0,
    unitless: UnitlessStock | None = None,
    stand_overlaps: pd.DataFrame | None = None,
) -> pd.Series:
    """Return the reason for setting aside each plot whose trees cannot be those that were scanned.

    ``stand_overlaps`` has a row for each ``plot_id`` and ``stand_id`` that meet, with the ``share``
    of the plot that lies in the stand. The other arguments are those of ``contradictions``.
    """
    covers = compare_covers(trees, plots, metrics, unitless)
    reasons = contradictions(trees, plots, metrics, unit_m, unitless, covers).to_dict()

    stock = _growing_stock(trees, plots, unitless).drop(list(reasons))
    for plot in _overstocked_plots(stock, covers):
        reasons[plot] = (
            f"{covers.describe(plot)}, and it holds over {STOCK_FACTOR:g} times the stock that is "
            f"usual under such a canopy: partly or wholly {FELLED_BEFORE_FLIGHT}"
        )

    if stand_overlaps is not None:
        felled = [plot for plot, reason in reasons.items() if reason.endswith(FELLED_BEFORE_FLIGHT)]
        for plot, stand in _plots_in_felled_stands(stand_overlaps, felled, covers).items():
            reasons.setdefault(
                plot,
                f"{covers.describe(plot)}, and other plots show a felling in stand {stand}: "
                "partly or wholly felled before the flight",
            )
    return pd.Series(reasons, dtype=str, name="reason").rename_axis("plot_id").sort_index()


def _growing_stock(
    trees: pd.DataFrame | None, plots: pd.DataFrame, unitless: UnitlessStock | None
) -> pd.Series:
    """Return a measure of each plot's live stock, in any one unit. It is missing where unknown.

    Of trees it is basal area times height, which is in proportion to volume and needs no equation.
    """
    if trees is not None:
        live = trees[trees["live"]]
        height_m = live["height_m"].fillna(usual_height_m(live["dbh_cm"]))
        cylinders = live["trees_per_ha"] * tree_basal_area_m2(live["dbh_cm"]) * height_m
        return (
            cylinders.groupby(live["plot_id"], sort=False)
            .sum()
            .reindex(plots.index, fill_value=0.0)
        )
    columns = plots.reindex(columns=["volume", "biomass", "basal_area"])
    columns = columns.apply(pd.to_numeric, errors="coerce")
    if unitless is not None:
        columns["unitless"] = unitless.values
    return columns[columns.count().idxmax()]


def _overstocked_plots(stock: pd.Series, covers: CoverComparison) -> pd.Index:
    """Return the plots that lack cover and hold far more stock than their canopy can."""
    stock = stock[(stock > 0) & (covers.top_m[stock.index] > 0) & (covers.cover[stock.index] > 0)]
    if len(stock) < MIN_PLOTS:
        return stock.index[:0]
    canopy = Canopy(covers.top_m[stock.index].to_numpy(), covers.cover[stock.index].to_numpy())
    capacity = PowerLawSearch(canopy).fit(stock.to_numpy(float)).predict(canopy)
    least_overstock = np.maximum(
        STOCK_FACTOR * capacity, capacity + MIN_EXCESS_SHARE * stock.median()
    )
    lacks_cover = covers.expected > NEAR_COVER_FACTOR * covers.seen
    return stock.index[(stock > least_overstock) & lacks_cover[stock.index]]


def _plots_in_felled_stands(
    overlaps: pd.DataFrame, felled: list[str], covers: CoverComparison
) -> pd.Series:
    """Return, by plot id, the felled stand that each partly or wholly felled plot reaches into.

    A felled stand holds nearly a whole plot's area of the ``felled`` plots, and its plots together
    lack cover. The first condition protects a stand that was scanned without its leaves, and one
    that only borders a felling. The second protects a large stand with one misplaced plot.
    """
    by_plot = pd.DataFrame({"expected": covers.expected, "seen": covers.seen}).dropna()
    overlaps = overlaps.join(by_plot, on="plot_id").dropna(subset="expected")
    overlaps["felled"] = overlaps["plot_id"].isin(felled).astype(float)
    # Each row gets the sums over its stand, in which a plot counts by its share in that stand.
    weighted = overlaps[["felled", "expected", "seen"]].mul(overlaps["share"], axis=0)
    of_stand = weighted.groupby(overlaps["stand_id"]).transform("sum")
    is_stand_felled = (of_stand["felled"] > 1 - MIN_FELLED_SHARE) & (
        of_stand["expected"] > NEAR_COVER_FACTOR * of_stand["seen"]
    )
    is_plot_felled = (overlaps["share"] >= MIN_FELLED_SHARE) & (
        overlaps["seen"] < (1 - MIN_FELLED_SHARE) * overlaps["expected"]
    )
    return overlaps[is_stand_felled & is_plot_felled].groupby("plot_id")["stand_id"].first()
