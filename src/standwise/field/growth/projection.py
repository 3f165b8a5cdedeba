"""Bring each plot's trees from the date of its visit to another year, forwards or backwards.

A live tree gets another diameter, and its height and quantities follow. Death lowers the trees per
hectare that its record stands for, and ingrowth adds records. Snags stay as they were measured.

Tree lists refer to trees by their row. So the rows are laid out once, and a projection that is
learned again without some plots changes only the numbers in them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from standwise.field.growth.learned import PROCESSES, LearnedGrowth
from standwise.field.growth.linking import Remeasurements
from standwise.field.growth.stated import StatedGrowth
from standwise.field.growth.stature import Stature
from standwise.field.screening import has_odd_height
from standwise.field.timber.quantities import Quantities
from standwise.units import LAYERS

MAX_YEARS = 15
"""No plot is moved further than this many growing seasons."""
MAX_INGROWTH_SPECIES = 3
"""A plot's ingrowth is given as one record for each of so many species."""
MIN_INGROWTH_PER_HA = 0.1
"""A plot that gains fewer trees gets no record for them."""


@dataclass(frozen=True)
class Projection:
    """The measured trees, how far each plot is moved, and the growth that moves it."""

    measured: pd.DataFrame | None
    """The ``trees`` of the survey as it was measured."""
    years: pd.Series
    """The growing seasons by which each plot is moved, by its id. They are negative backwards."""
    growth: LearnedGrowth | StatedGrowth
    remeasured: Remeasurements | None = None
    quantities: Quantities | None = None
    columns: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The attributes that come from columns of the plot sheet, as they were measured."""
    column_powers: Mapping[str, float] = field(default_factory=dict)
    """Each of those grows as this power of basal area."""
    years_unseen: pd.Series | None = None
    """The part of each plot's ``years`` that lies outside the span of the remeasurements."""
    statures: tuple[Stature, ...] = ()
    rows: pd.DataFrame | None = None
    """The rows of the result. ``source`` is the measured row that each is made from, and a record
    of ingrowth has its ``plot_id`` and the ``share`` that its species has of that plot's trees."""

    def laid_out(self) -> Self:
        """Return the projection with its ``statures`` and ``rows``, ready to give trees."""
        trees = self.measured
        if trees is None:
            return self
        is_kept, moving = np.ones(len(trees), bool), self._is_moving()
        grown = self.growth.grown(trees[moving], self.years_by_process())
        is_going_back = trees["plot_id"][moving].map(self.years).to_numpy() < 0
        was_tallied = trees["dbh_cm"][moving].to_numpy() >= self.growth.least_dbh_cm
        is_kept[moving] = ~is_going_back | (grown.dbh_cm >= self.growth.least_dbh_cm)
        is_kept[moving] |= ~was_tallied
        rows = pd.DataFrame({"source": trees.index[is_kept], "plot_id": "", "share": np.nan})
        if isinstance(self.growth, LearnedGrowth):
            rows = pd.concat([rows, self._ingrowth_rows(self.growth)], ignore_index=True)
        return replace(self, rows=rows, statures=self._statures(pd.Index([])))

    def without(self, plot_ids: Iterable[str], measured: pd.DataFrame | None = None) -> Self:
        """Return the projection as learned without some plots, perhaps of revised measurements."""
        left_out = pd.Index(plot_ids)
        projection = self if measured is None else replace(self, measured=measured)
        if self.remeasured is not None and self.remeasured.periods["plot_id"].isin(left_out).any():
            remeasured = self.remeasured.without(left_out)
            # A fold may hold all the remeasured plots, as when they lie in one cluster.
            if remeasured.trees["later_dbh_cm"].notna().any():
                growth = LearnedGrowth.fit(remeasured)
                projection = replace(projection, remeasured=remeasured, growth=growth)
        return replace(projection, statures=projection._statures(left_out))

    def years_by_process(self) -> pd.DataFrame:
        """Return ``years`` as the models of growth take them."""
        return pd.DataFrame(dict.fromkeys(PROCESSES, self.years))

    def plot_columns(self) -> pd.DataFrame:
        """Return the ``columns`` in the year to which the plots are brought."""
        if not self.column_powers:
            return self.columns
        assert isinstance(self.growth, StatedGrowth)
        factors = self.growth.factors(self.years)
        return pd.DataFrame(
            {
                name: self.columns[name] * factors**power
                for name, power in self.column_powers.items()
            }
        )

    def trees(self, years: pd.DataFrame | None = None) -> pd.DataFrame:
        """Return the trees in that year, or after other ``years`` of each process."""
        measured, rows = self.measured, self.rows
        assert measured is not None and rows is not None
        years = self.years_by_process() if years is None else years
        moving = self._is_moving()
        live = measured[moving]
        dbh_cm, stems = self.growth.grown(live, years)
        sizes = {"dbh_cm": dbh_cm, "trees_per_ha": stems} | {
            stature.column: stature.carried(live[stature.column], live["dbh_cm"], dbh_cm)
            for stature in self.statures
        }
        source, is_new = (
            measured.index.get_indexer(rows["source"]),
            rows["share"].notna().to_numpy(),
        )
        trees = measured.iloc[source].reset_index(drop=True)
        for column, values in sizes.items():
            of_all = measured[column].to_numpy(float, copy=True)
            of_all[moving] = values
            trees[column] = of_all[source]
        if is_new.any():
            for column, new_values in self._ingrowth(trees[is_new], live, years).items():
                trees.loc[is_new, column] = new_values
        is_changed = moving[source] | is_new
        if self.quantities is not None and self.quantities.columns:
            revised = self.quantities(trees[is_changed])
            # A quantity that a tree lacked, such as the biomass of a snag, is still lacking.
            previous = trees.loc[is_changed, revised.columns]
            trees.loc[is_changed, revised.columns] = revised.where(previous.notna()).fillna(
                previous
            )
        return trees

    def _is_moving(self) -> np.ndarray:
        assert self.measured is not None
        years = self.years.reindex(self.measured["plot_id"], fill_value=0).to_numpy()
        return self.measured["live"].to_numpy() & (years != 0)

    def _statures(self, left_out: pd.Index) -> tuple[Stature, ...]:
        """Return how heights and the sheet's volumes grow, as all but some plots show it."""
        trees = self.measured
        if trees is None:
            return ()
        live = trees[trees["live"] & ~trees["plot_id"].isin(left_out)]
        pairs = None if self.remeasured is None else self.remeasured.trees
        samples = {"height_m": live[live["height_measured"] & ~has_odd_height(live)]}
        if "sheet_volume_m3" in trees:
            samples["sheet_volume_m3"] = live
        return tuple(Stature.fit(column, sample, pairs) for column, sample in samples.items())

    def _ingrowth_rows(self, growth: LearnedGrowth) -> pd.DataFrame:
        """Return the ``rows`` of each plot's ingrowth, made from each species' thinnest tree.

        The likeliest species are those of the plot's thin trees, and those that grew in elsewhere.
        """
        assert self.measured is not None
        live = self.measured[self.measured["live"]]
        moving = self.measured[self._is_moving()]
        gained = growth.recruits(moving, self.years_by_process())["trees_per_ha"]
        plot_ids = gained.index[gained >= MIN_INGROWTH_PER_HA]
        thinnest = live["dbh_cm"].groupby(live["species"]).idxmin()
        weights = live["trees_per_ha"] / live["dbh_cm"] ** 2
        shares = weights.groupby([live["plot_id"], live["species"]]).sum().unstack(fill_value=0.0)
        shares = shares.div(shares.sum(axis=1), axis=0).reindex(plot_ids, fill_value=0.0)
        scores = shares + growth.ingrowth_shares.reindex(shares.columns, fill_value=0.0)
        is_likely = scores.rank(axis=1, ascending=False, method="first") <= MAX_INGROWTH_SPECIES
        plot, species = np.nonzero((is_likely & (scores > 0)).to_numpy())
        return pd.DataFrame(
            {
                "source": thinnest[shares.columns[species]].to_numpy(),
                "plot_id": plot_ids[plot],
                "share": shares.to_numpy()[plot, species],
            }
        )

    def _ingrowth(self, patterns: pd.DataFrame, live: pd.DataFrame, years: pd.DataFrame) -> dict:
        """Return the columns in which the records of ingrowth differ from their ``patterns``."""
        growth = self.growth
        assert isinstance(growth, LearnedGrowth) and self.rows is not None
        rows = self.rows.loc[patterns.index]
        recruits = growth.recruits(live, years).loc[rows["plot_id"]].set_axis(rows.index)
        scores = rows["share"] + patterns["species"].map(growth.ingrowth_shares).fillna(0) + 1e-9
        shares = scores / scores.groupby(rows["plot_id"]).transform("sum")
        columns = {
            "plot_id": rows["plot_id"],
            "dbh_cm": recruits["dbh_cm"],
            "trees_per_ha": (recruits["trees_per_ha"] * shares).clip(lower=1e-9),
            "height_measured": False,
        }
        for stature in self.statures:
            usual = pd.Series(stature.of_thin_trees(recruits["dbh_cm"]), rows.index)
            pattern = patterns[stature.column]
            columns[stature.column] = usual.fillna(pattern).where(pattern.notna())
        if "layer" in patterns:
            columns["layer"] = patterns["layer"].mask(patterns["layer"] != "", LAYERS[0])
        # A new tree has no place on the stem map, and no broken top.
        unknown = patterns.columns.intersection(["east_m", "north_m", "break_m"])
        return columns | dict.fromkeys(unknown, np.nan)
