"""Diameter increment, death and ingrowth, as learned from remeasured trees.

Increment and death depend on a tree's diameter, on the basal area of its plot's
thicker trees, on the plot's basal area and mean diameter, on the species and on the plot. Ingrowth
depends on the plot's basal area, its mean diameter and the plot itself. Each is a
``Rate``. Trees that were cut count neither as dead nor as survivors.

A plot keeps its own effect on increment. Its effects on death and ingrowth are mostly of events
that do not recur, such as a storm or a wave of saplings, so they are fitted but not carried on.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.field.attributes import tree_basal_area_m2
from standwise.field.growth.linking import MIN_HARVEST_SHARE, Remeasurements
from standwise.field.growth.rates import Rate
from standwise.field.growth.visits import CUT, DEAD, LIVE, LOST, UNSAMPLED

PROCESSES = ("increment", "death", "ingrowth")
KNOT_SHARES = (0.15, 0.55)
"""The effect of diameter may bend where these shares of the basal area are in thinner trees."""
MIN_DBH_CM = 0.1


class GrownTrees(NamedTuple):
    """The diameter and the trees per hectare of each record, after growing."""

    dbh_cm: NDArray[np.float64]
    trees_per_ha: NDArray[np.float64]


@dataclass(frozen=True)
class LearnedGrowth:
    """The three rates of a forest.

    Its methods take ``years``, which has a row for each plot and a column for each of the
    ``PROCESSES``. The columns are equal, unless one process is being varied to find its error.
    """

    increment: Rate
    death: Rate
    ingrowth: Rate
    knots_cm: NDArray[np.float64]
    period_years: float
    """The usual time between visits, which is also the length of one step of a projection."""
    limit_cm: float
    ingrowth_dbh_cm: float
    """The quadratic mean diameter of the trees that grew in during a period."""
    ingrowth_shares: pd.Series
    """Each species' share of those trees."""
    knows_empty_plots: bool
    """Whether any remeasured plot began without trees. If none did, empty plots stay empty."""

    @classmethod
    def fit(cls, remeasured: Remeasurements) -> Self:
        """Learn the rates. Trees weigh by their diameter, a middle way between stems and stock."""
        trees, periods, new = remeasured.trees, remeasured.periods, remeasured.new_trees
        dbh_cm, stems = trees["dbh_cm"].to_numpy(), trees["trees_per_ha"].to_numpy()
        period = periods.index.get_indexer(trees["period"])
        seasons, fate = periods["seasons"].to_numpy()[period], trees["fate"].to_numpy()
        order = np.argsort(dbh_cm)
        thinner = np.cumsum((stems * dbh_cm**2)[order])
        knots_cm = np.interp(KNOT_SHARES, thinner / thinner[-1], dbh_cm[order])
        # Nobody knows when a tree was cut, so it competes for half of the period.
        competing = stems * np.where(fate == CUT, 0.5, 1.0)
        predictors = _tree_predictors(period, dbh_cm, competing, knots_cm)
        labels = trees[["plot_id", "species"]]

        later_cm = trees["later_dbh_cm"].to_numpy()
        # With these weights, the fitted increments add up to the survivors' gain in basal area.
        increments = labels.assign(
            amount=later_cm - dbh_cm, years=seasons, weight=stems * (dbh_cm + later_cm)
        )
        deaths = labels.assign(
            amount=dead_shares(remeasured),
            years=seasons * np.where(fate == LIVE, 1.0, 0.5),
            weight=stems * dbh_cm,
        )
        grew, was_seen = np.isfinite(later_cm), fate != UNSAMPLED

        recruits = new["ingrowth"].to_numpy()
        mean_square = recruits @ new["dbh_cm"].to_numpy() ** 2 / max(recruits.sum(), 1e-9)
        ingrowth_dbh_cm = max(float(np.sqrt(mean_square)), remeasured.limit_cm)
        per_period = np.bincount(periods.index.get_indexer(new["period"]), recruits, len(periods))
        ingrowth = periods[["plot_id"]].assign(
            species="", amount=per_period, years=periods["seasons"], weight=1.0
        )
        of_plots = _plot_predictors(period, dbh_cm, stems, len(periods), ingrowth_dbh_cm)
        # What grows in after a felling must not be given to plots that were not cut.
        area, cut_area = (
            np.bincount(period, stems * dbh_cm**2 * counts, len(periods))
            for counts in (1, fate == CUT)
        )
        is_uncut = cut_area <= MIN_HARVEST_SHARE * area
        is_uncut |= not is_uncut.any()
        return cls(
            increment=Rate.fit(predictors[grew], increments[grew]),
            death=Rate.fit(predictors[was_seen], deaths[was_seen]).for_any_plot(),
            ingrowth=Rate.fit(
                of_plots[is_uncut],
                ingrowth[is_uncut],
                dispersion=recruits @ recruits / max(recruits.sum(), 1e-9),
            ).for_any_plot(),
            knots_cm=knots_cm,
            period_years=float(periods["seasons"].median()),
            limit_cm=remeasured.limit_cm,
            ingrowth_dbh_cm=ingrowth_dbh_cm,
            ingrowth_shares=new["ingrowth"].groupby(new["species"]).sum() / max(recruits.sum(), 1),
            knows_empty_plots=bool((area == 0).any()),
        )

    def grown(self, live: pd.DataFrame, years: pd.DataFrame) -> GrownTrees:
        """Return the trees so many years later or earlier. Death thins each record."""
        plot = years.index.get_indexer(live["plot_id"])
        step_counts = np.ceil(years["increment"].abs().to_numpy() / (1.5 * self.period_years))
        step_counts = step_counts.clip(min=1)[plot]
        growing, dying = (years[name].to_numpy()[plot] / step_counts for name in PROCESSES[:2])
        levels = self.increment.levels(live), self.death.levels(live)
        dbh_cm, stems = live["dbh_cm"].to_numpy(float), live["trees_per_ha"].to_numpy(float)
        for step in range(int(step_counts.max(initial=0))):
            is_moving = step < step_counts
            start = GrownTrees(dbh_cm, stems)
            # The rates belong to the start of a period, which a step backwards must first find.
            for _ in range(3 if (growing < 0).any() else 1):
                predictors = _tree_predictors(plot, *start, self.knots_cm)
                gain_cm = self.increment.at(predictors, levels[0]) * growing * is_moving
                loss = self.death.at(predictors, levels[1]) * dying * is_moving
                end = GrownTrees((dbh_cm + gain_cm).clip(min=MIN_DBH_CM), stems * np.exp(-loss))
                was_tallied = end.dbh_cm >= self.least_dbh_cm
                start = GrownTrees(
                    np.where(growing < 0, end.dbh_cm, dbh_cm),
                    np.where(growing < 0, end.trees_per_ha * was_tallied, stems),
                )
            dbh_cm, stems = end
        return GrownTrees(dbh_cm, stems)

    @property
    def least_dbh_cm(self) -> float:
        """The diameter below which a tree that is taken back in time had not yet grown in.

        Where nothing grew in, the thinnest tree may be far above the true tally limit.
        """
        return self.limit_cm if self.ingrowth_shares.sum() > 0 else 0.0

    def recruits(self, live: pd.DataFrame, years: pd.DataFrame) -> pd.DataFrame:
        """Return the ``trees_per_ha`` and ``dbh_cm`` of each plot's ingrowth."""
        plot = years.index.get_indexer(live["plot_id"])
        dbh_cm, stems = live["dbh_cm"].to_numpy(float), live["trees_per_ha"].to_numpy(float)
        predictors = _plot_predictors(plot, dbh_cm, stems, len(years), self.ingrowth_dbh_cm)
        levels = self.ingrowth.levels(pd.DataFrame({"plot_id": years.index, "species": ""}))
        forwards = years["ingrowth"].clip(lower=0)
        is_known = self.knows_empty_plots | years.index.isin(live["plot_id"])
        beyond_limit_cm = (self.ingrowth_dbh_cm - self.limit_cm) / self.period_years
        return pd.DataFrame(
            {
                "trees_per_ha": self.ingrowth.at(predictors, levels) * forwards * is_known,
                "dbh_cm": self.limit_cm + beyond_limit_cm * years["increment"].clip(lower=0),
            }
        )


def dead_shares(remeasured: Remeasurements) -> NDArray[np.float64]:
    """Return for each tree the chance that it died: 1 or 0, unless it was lost.

    Crews overlook trees at the later visit as they do at the earlier one. So as much basal area of
    the lost trees is taken to be alive as was found to have been overlooked before.
    """
    trees, new = remeasured.trees, remeasured.new_trees
    is_lost = (trees["fate"] == LOST).to_numpy()
    lost = (trees["trees_per_ha"] * trees["dbh_cm"] ** 2).to_numpy() @ is_lost
    overlooked = new["overlooked"] @ new["dbh_cm"] ** 2
    return (trees["fate"] == DEAD).to_numpy() + is_lost * max(1 - overlooked / (lost or 1), 0.0)


def _tree_predictors(
    plot: NDArray, dbh_cm: NDArray, stems: NDArray, knots_cm: NDArray
) -> NDArray[np.float64]:
    """Return the predictors of increment and death, with a row for each tree."""
    area = stems * tree_basal_area_m2(dbh_cm)
    plot_area = np.bincount(plot, area).clip(min=1e-9)
    # Complex numbers sort by their real part first. Trees of equal diameter share one rank.
    _, class_of_tree = np.unique(plot - 1j * dbh_cm, return_inverse=True)
    class_area = np.bincount(class_of_tree, area)
    in_thicker = (np.cumsum(class_area) - class_area / 2)[class_of_tree]
    in_thicker -= (np.cumsum(plot_area) - plot_area)[plot]
    mean_dbh_cm = np.bincount(plot, area * dbh_cm) / plot_area
    log_dbh = np.log(dbh_cm)
    return np.column_stack(
        [
            log_dbh,
            (log_dbh[:, None] - np.log(knots_cm)).clip(min=0),
            in_thicker,
            np.log1p(plot_area)[plot],
            np.log1p(mean_dbh_cm)[plot],
        ]
    )


def _plot_predictors(
    plot: NDArray, dbh_cm: NDArray, stems: NDArray, plot_count: int, ingrowth_dbh_cm: float
) -> NDArray[np.float64]:
    """Return the predictors of ingrowth, with a row for each plot."""
    area = stems * tree_basal_area_m2(dbh_cm)
    plot_area = np.bincount(plot, area, plot_count)
    mean_dbh_cm = np.bincount(plot, area * dbh_cm, plot_count) / plot_area.clip(min=1e-9)
    return np.column_stack([np.log1p(plot_area), np.log(mean_dbh_cm.clip(min=ingrowth_dbh_cm))])
