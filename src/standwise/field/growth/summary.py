"""The growth that remeasured plots showed, in the figures that foresters quote."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from standwise.field.growth.learned import dead_shares
from standwise.field.growth.linking import Remeasurements
from standwise.field.growth.visits import CUT, LIVE, UNSAMPLED

SPAN_QUANTILE = 0.1
"""The remeasurements span the years from this quantile of their starts to the opposite quantile of
their ends, so that a few early or late plots do not widen the span."""


@dataclass(frozen=True)
class ObservedGrowth:
    """Counts of plots and trees, and yearly rates in percent of the basal area at the start."""

    plots: int
    survivors: int
    """The increments that are used."""
    outliers: int
    """The increments that are left out as mistakes."""
    died: int
    cut: int
    grew_in: int
    first_year: float
    last_year: float
    increment_cm: float
    """The mean yearly increment of a survivor's diameter."""
    increment_pct: float
    death_pct: float
    ingrowth_pct: float

    @property
    def net_pct(self) -> float:
        """The net growth, had nothing been cut."""
        return self.increment_pct - self.death_pct + self.ingrowth_pct

    @classmethod
    def of(cls, remeasured: Remeasurements) -> Self:
        """Sum the remeasurements. Trees that were cut count for half of their period."""
        trees, periods, new = remeasured.trees, remeasured.periods, remeasured.new_trees
        seasons, fate = trees["period"].map(periods["seasons"]), trees["fate"]
        area = trees["trees_per_ha"] * trees["dbh_cm"] ** 2
        area_years = area * seasons * fate.map({CUT: 0.5, UNSAMPLED: 0.0}).fillna(1.0)
        grew, dead = trees["later_dbh_cm"].notna(), dead_shares(remeasured)
        gain = (trees["trees_per_ha"] * trees["later_dbh_cm"] ** 2 - area)[grew].sum()
        # Trees whose increment is unknown grew like the others, until they were cut.
        gain_share = gain / (area_years[grew].sum() or np.inf)
        total = area_years.sum() or np.inf
        increments = ((trees["later_dbh_cm"] - trees["dbh_cm"]) / seasons)[grew]
        stems = trees["trees_per_ha"][grew]
        return cls(
            plots=trees["plot_id"][grew].nunique(),
            survivors=int(grew.sum()),
            outliers=int(((fate == LIVE) & ~grew).sum()),
            died=int((dead > 0).sum()),
            cut=int((fate == CUT).sum()),
            grew_in=int((new["ingrowth"] > 0).sum()),
            first_year=float(periods["start"].quantile(SPAN_QUANTILE)),
            last_year=float(periods["end"].quantile(1 - SPAN_QUANTILE)),
            increment_cm=float(stems @ increments / (stems.sum() or np.inf)),
            increment_pct=float(100 * gain_share * (area_years @ (1 - dead)) / total),
            death_pct=float(100 * (area @ dead) / total),
            ingrowth_pct=float(100 * (new["ingrowth"] @ new["dbh_cm"] ** 2) / total),
        )

    def share_unseen(self, from_years: pd.Series, to_year: float) -> pd.Series:
        """Return the share of the time from each year to ``to_year`` that was not remeasured."""
        earlier, later = np.fmin(from_years, to_year), np.fmax(from_years, to_year)
        seen = (np.fmin(later, self.last_year) - np.fmax(earlier, self.first_year)).clip(lower=0)
        return (1 - seen / (later - earlier)).fillna(0.0)
