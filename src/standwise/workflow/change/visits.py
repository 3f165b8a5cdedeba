"""Every visit to the plots that both flights cover, with what the flights show of those plots.

A *visit* is one measurement of a plot. Its *lag* is the growing seasons from a flight to it.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from standwise.attributes import Attribute
from standwise.dates import DateRange, growing_seasons
from standwise.field.attributes import sum_trees
from standwise.lidar.change.disturbances import MIN_GONE_SHARE
from standwise.sources.change.blocks import CANOPIES
from standwise.sources.change.source import FlightComparison
from standwise.sources.names import without_canopy_gaps
from standwise.survey import Survey
from standwise.workflow.inputs.reading import Inputs
from standwise.workflow.training import Training

SAME_TIME_SEASONS = 0.5
"""A visit with no more lag than this shows a plot as the flight saw it, before or after any cut."""


@dataclass(frozen=True)
class ComparedVisits:
    """The visits as they were measured, without any growth to another year."""

    inputs: Inputs
    flight_dates: dict[str, DateRange | None]
    """Those of the ``earlier`` and of the ``later`` flight."""
    visits: pd.DataFrame
    """By a number: the ``plot_id``, whether the plot ``is_cut`` between the flights, and the lags
    from the ``earlier`` and from the ``later`` flight, which are NaN where a date is unknown."""
    observed: pd.DataFrame
    """The amounts at each visit."""
    trees: pd.DataFrame | None
    """The trees of all visits, with the number of their ``visit``."""
    predictors: dict[str, pd.DataFrame]
    """By canopy: a row for each plot, as a model takes it."""
    sums: pd.DataFrame
    """Each plot's ``unit_sums``."""

    @classmethod
    def of(
        cls,
        training: Training,
        amounts: list[Attribute],
        comparison: FlightComparison,
        flight_dates: dict[str, DateRange | None],
    ) -> Self:
        """Gather the visits to all plots that are not excluded, including any set aside."""
        survey = replace(training.inputs.survey, dividing_height=training.survey.dividing_height)
        inputs = replace(training.inputs, survey=survey)
        predictors = {canopy: _predictors(inputs, comparison, canopy) for canopy in CANOPIES}
        sums = comparison.of_plots("plots").loc[predictors["earlier"].index]

        visits, trees = _all_visits(survey)
        visits = visits[visits["plot_id"].isin(sums.index)]
        lags = {
            flight: growing_seasons(
                dates.year if dates else np.nan, visits["year"], survey.latitude
            )
            for flight, dates in flight_dates.items()
        }
        is_cut = visits["plot_id"].map(sums[["in_partial", "clearcut"]].any(axis=1)).astype(bool)
        observed = _observed(survey, visits, trees, amounts)
        visits = visits[["plot_id"]].assign(is_cut=is_cut, **lags)
        return cls(inputs, flight_dates, visits, observed, trees, predictors, sums)

    def cut_since_measured(self, in_use: Survey) -> pd.Index:
        """Return the plots in use whose visit came before the later flight, and were then cut."""
        later = self.flight_dates["later"]
        if in_use.dates is None or later is None:
            return pd.Index([])
        dates = in_use.dates[in_use.plots.index]
        is_before = growing_seasons(dates, later.year, in_use.latitude) > SAME_TIME_SEASONS
        lost_share = self.sums[["partial", "clearcut"]].sum(axis=1).reindex(dates.index)
        return dates.index[is_before & (lost_share >= MIN_GONE_SHARE)]

    def inputs_at(self, visits: pd.Index) -> Inputs:
        """Return the inputs with the trees of one visit to each plot."""
        trees = None if self.trees is None else self.trees[self.trees["visit"].isin(visits)]
        survey = replace(self.inputs.survey, trees=trees, projection=None)
        return replace(self.inputs, survey=survey)


def _predictors(inputs: Inputs, comparison: FlightComparison, canopy: str) -> pd.DataFrame:
    """Return one canopy's metrics on the plots that it covers, with their places and stands."""
    metrics = comparison.of_plots(f"plots_{canopy}")
    metrics = metrics.drop(inputs.project.model.exclude_plots, errors="ignore")
    places = inputs.sources.columns.at_plots(inputs.survey.plots).predictors
    is_covered = metrics.pop("status").astype(bool)
    metrics = without_canopy_gaps(metrics[is_covered].sort_index())
    return metrics.join(places.filter(["x", "y", "area_m2", "stand"]))


def _all_visits(survey: Survey) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Return the ``plot_id`` and ``year`` of each visit, and the trees with their ``visit``."""
    if survey.other_visits is not None:
        return survey.other_visits.visits[["plot_id", "year"]], survey.other_visits.trees
    plot_ids, trees = survey.plots.index, survey.measured_trees
    years = np.nan if survey.dates is None else survey.dates.reindex(plot_ids).to_numpy()
    if trees is not None:
        trees = trees.assign(visit=plot_ids.get_indexer(trees["plot_id"]))
    return pd.DataFrame({"plot_id": plot_ids, "year": years}), trees


def _observed(
    survey: Survey, visits: pd.DataFrame, trees: pd.DataFrame | None, amounts: list[Attribute]
) -> pd.DataFrame:
    """Return the amounts at each visit. A column of the plot sheet holds for only one visit."""
    plot_ids, observed = visits["plot_id"], pd.DataFrame(index=visits.index)
    if trees is not None:
        of_trees = [amount for amount in amounts if amount.per_tree]
        heights = None if survey.dividing_height is None else plot_ids.map(survey.dividing_height)
        observed = sum_trees(trees.assign(plot_id=trees["visit"]), visits.index, of_trees, heights)
    columns = survey.plots if survey.projection is None else survey.projection.columns
    dates = np.nan if survey.dates is None else plot_ids.map(survey.dates)
    is_other_visit = (visits["year"] - dates).abs() > SAME_TIME_SEASONS
    for amount in amounts:
        if not amount.per_tree:
            observed[amount.name] = plot_ids.map(columns[amount.name]).mask(is_other_visit)
    return observed[[amount.name for amount in amounts]].astype(float)
