"""The field data after reading and checking, in metric units and with ids as text."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import pandas as pd

from standwise.attributes import Attribute
from standwise.dates import DateRange, growing_seasons
from standwise.field.attributes import sum_trees
from standwise.field.growth.projection import MAX_YEARS, Projection
from standwise.field.growth.visits import MeasuredVisits
from standwise.field.heights import fill_heights
from standwise.field.timber.quantities import Quantities
from standwise.notes import Note


@dataclass(frozen=True)
class Survey:
    """Plots and their trees.

    ``plots`` is indexed by ``plot_id`` and sorted by it. It has ``x`` and ``y`` in the units of
    ``crs`` (missing without coordinates), ``area_m2`` (missing if unknown), ``outline`` (a shapely
    polygon, or None for a circle of that area), and the sheet's other columns: numbers as floats,
    the rest as text.

    ``trees`` has one row per record: ``plot_id``, ``species``, ``dbh_cm``, ``live``,
    ``trees_per_ha``, ``height_m`` (missing where it cannot be had), ``height_measured``,
    ``volume_m3`` (of one tree; missing where it cannot be had), ``layer`` (``understorey``,
    ``overstorey`` or empty), and the columns that ``quantities`` reads and gives. Mapped stems have
    ``east_m`` and ``north_m``, from the plot's centre. It is None when there is no tree sheet.
    """

    plots: pd.DataFrame
    trees: pd.DataFrame | None = None
    crs: str | None = None
    notes: tuple[Note, ...] = ()
    """What was odd, assumed or left out."""
    quantities: Quantities | None = None
    """The equations that give volume, biomass and the like for any rows of ``trees``."""
    dividing_height: pd.Series | None = None
    """The height in metres between the canopy layers of each plot, from the lidar."""
    dates: pd.Series | None = None
    """The decimal year of each plot's visit, by ``plot_id``. It is NaN where that is unknown, and
    the whole is None if no plot has a date."""
    visit_days: pd.DataFrame | None = None
    """The ``first`` and ``last`` day on which each plot may have been visited, by ``plot_id``."""
    field_dates: DateRange | None = None
    """The first and last day of the field work, if they are known."""
    as_of: int | None = None
    """The year that the plots' values describe: that of the field work, unless the trees were
    projected to another."""
    is_projected: bool = False
    """Whether the trees were grown, forwards or backwards, to ``as_of``."""
    latitude: float | None = None
    """That of the middle of the plots, in degrees north. It tells when the trees grow."""
    other_visits: MeasuredVisits | None = None
    """Every visit as it was measured, if some plots had several, whichever of them is in use."""
    projection: Projection | None = None
    """What brought ``trees`` to ``as_of``, if anything did."""

    @property
    def measured_trees(self) -> pd.DataFrame | None:
        """The trees as they were measured, before any growth."""
        return self.trees if self.projection is None else self.projection.measured

    def projected(self, projection: Projection) -> Self:
        """Return the survey with the trees and plot columns that a projection gives."""
        return replace(
            self,
            plots=self.plots.assign(**projection.plot_columns()),
            trees=None if projection.measured is None else projection.trees(),
            projection=projection,
            is_projected=True,
        )

    def at_flight(self, flight: DateRange | None) -> Self:
        """Return a projected survey as the lidar saw it, or as measured if that is undated."""
        projection = self.projection
        if projection is None or self.dates is None:
            return self
        seasons = growing_seasons(self.dates, flight.year if flight else self.dates, self.latitude)
        years = pd.Series(seasons, self.dates.index).fillna(0.0).clip(-MAX_YEARS, MAX_YEARS)
        return self.projected(replace(projection, years=years).laid_out())

    @cached_property
    def live_trees(self) -> pd.DataFrame | None:
        """The live trees on ``plots``. Trees of excluded plots only serve the height curves."""
        trees = self.trees
        if trees is None:
            return None
        return trees[trees["live"] & trees["plot_id"].isin(self.plots.index)].reset_index(drop=True)

    def dated_by(self, plot_ids: pd.Index) -> Self:
        """Return the survey with the ``field_dates`` and ``as_of`` of these plots, which are used.

        A model is calibrated to all its plots alike, so it describes the year of their mean date.
        """
        if self.dates is None or self.visit_days is None:
            return self
        days, field_dates, as_of = self.visit_days.loc[plot_ids].dropna(), None, None
        if len(days):
            field_dates = DateRange(days["first"].min().date(), days["last"].max().date())
            as_of = int(self.dates[plot_ids].mean())
        return replace(
            self, field_dates=field_dates, as_of=self.as_of if self.is_projected else as_of
        )

    def observed(self, attributes: Iterable[Attribute]) -> pd.DataFrame:
        """Return the field values, with a row for each plot and a column for each attribute.

        An attribute is either summed from the trees or taken from a column of the plot sheet.
        """
        attributes = list(attributes)
        cache = self._plot_values
        uncached = [
            attribute for attribute in attributes if attribute.per_tree and attribute not in cache
        ]
        if uncached:
            table = sum_trees(self.trees, self.plots.index, uncached, self.dividing_height)
            cache |= {attribute: table[attribute.name].to_numpy() for attribute in uncached}
        columns = {
            attribute.name: cache[attribute] if attribute.per_tree else self.plots[attribute.name]
            for attribute in attributes
        }
        return pd.DataFrame(columns, self.plots.index, dtype=float)

    def without(self, held_out: Iterable[str]) -> Self:
        """Return the survey with heights, volumes and growth that owe nothing to the test plots.

        No plot or tree is removed: only the test plots' *influence* is. Missing heights are
        modelled from all plots, so in cross-validation a test plot would otherwise help to predict
        itself. Here the training plots' heights are modelled again from their own measured trees.
        The test plots, whose ids are ``held_out``, keep their values. If too few measured trees are
        left for a height curve, nothing changes. Growth is likewise learned again.
        """
        trees, held_out = self.trees, pd.Index(held_out)
        if trees is None:
            return self
        if self.projection is not None:
            measured = replace(self, trees=self.measured_trees, projection=None).without(held_out)
            grown = self.projection.without(held_out, measured.trees).trees()
            return replace(self, trees=grown.mask(trees["plot_id"].isin(held_out), trees, axis=0))
        is_test, is_measured = trees["plot_id"].isin(held_out), trees["height_measured"]
        is_modelled = ~is_test & ~is_measured & trees["height_m"].notna()
        test_plots_shaped_curves = (is_test & is_measured).any()
        if not (is_modelled.any() and test_plots_shaped_curves):
            return self
        measured_only = trees.assign(height_m=trees["height_m"].where(is_measured))
        filled = fill_heights(measured_only[~is_test])
        has_curves = filled.sample > 0
        if not has_curves:
            return self
        trees = trees.assign(height_m=filled.height_m.combine_first(trees["height_m"]))
        if self.quantities is not None:
            revised = self.quantities(trees[is_modelled]).reindex(trees.index)
            previous = trees[revised.columns]
            # A quantity that was missing stays missing, so all folds have the same attributes.
            revised = revised.where(previous.notna())
            # Trees that were not computed again keep their values.
            trees = trees.assign(**revised.fillna(previous))
        return replace(self, trees=trees)

    @cached_property
    def _plot_values(self) -> dict[Attribute, object]:
        """A cache of the attributes that have been summed from the trees so far."""
        return {}
