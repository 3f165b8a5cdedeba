"""Fit the two models of change: that of the stock under a canopy, and that of its change.

The run's own model cannot serve, as its metrics depend on the pulse density and on the sensor. This
one is the default model, fitted to the metrics of the comparable canopies.

A *visit* is one measurement of a plot. Its *lag* is the growing seasons between it and a flight.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from standwise.attributes import Attribute
from standwise.dates import growing_seasons
from standwise.errors import InputError
from standwise.inventory.model import Inventory
from standwise.models.change import ChangeModel, SeenChange
from standwise.models.gaussian_process import AutoRegressor
from standwise.sources.change.source import FlightComparison
from standwise.sources.names import without_canopy_gaps
from standwise.workflow.inputs.checks import MIN_PLOTS
from standwise.workflow.training import Training, contradicted_plots

SAME_TIME_SEASONS = 0.5
"""A visit with no more lag than this shows a plot as the flight saw it, before or after any cut."""
MAX_LAG_SEASONS = 2.0
"""A plot shows the change only if each flight has a visit with no more lag than this."""


class FlightYears(NamedTuple):
    """The decimal years of the flights. Each is NaN if it is unknown."""

    earlier: float
    later: float


@dataclass(frozen=True)
class ComparedPlots:
    """The plots that both flights cover, with what the field crews and the flights saw of them."""

    training: Training
    years: FlightYears
    visits: pd.DataFrame
    """A row for each visit, by ``plot_id``, with the amounts."""
    lags: pd.DataFrame
    """For the same rows, the seasons from the ``earlier`` and from the ``later`` flight to the
    visit. They are NaN where a date is unknown."""
    predictors: dict[str, pd.DataFrame]
    """By canopy: a row for each plot, as a model takes it."""
    sums: pd.DataFrame
    """Each plot's ``unit_sums``."""

    @property
    def is_cut(self) -> pd.Series:
        """Whether each plot lost any tops in a disturbance."""
        return self.sums[["partial", "clearcut"]].any(axis=1)


def compared_plots(
    training: Training, amounts: list[Attribute], comparison: FlightComparison, years: FlightYears
) -> ComparedPlots:
    """Gather the visits and the metrics of the plots that are not excluded."""
    inputs = training.inputs
    survey, excluded = inputs.survey, inputs.project.model.exclude_plots
    places = inputs.sources.columns.at_plots(survey.plots).predictors
    places = places[places.columns.intersection(["x", "y", "area_m2", "stand"])]
    predictors = {}
    for canopy in ("earlier", "later", "uncut"):
        metrics = comparison.of_plots(f"plots_{canopy}").drop(excluded, errors="ignore")
        metrics = metrics[metrics.pop("status")].sort_index()
        predictors[canopy] = without_canopy_gaps(metrics).join(places)
    plot_ids = predictors["earlier"].index

    visits = _visits(training, amounts)
    visits = visits[visits.index.isin(plot_ids)]
    dates = visits.pop("year")
    lags = {
        flight: growing_seasons(year, dates, survey.latitude)
        for flight, year in years._asdict().items()
    }
    sums = comparison.of_plots("plots").loc[plot_ids]
    return ComparedPlots(
        training, years, visits, pd.DataFrame(lags, visits.index), predictors, sums
    )


def _visits(training: Training, amounts: list[Attribute]) -> pd.DataFrame:
    """Return the ``year`` and the amounts of every visit."""
    from dataclasses import replace

    survey = replace(training.inputs.survey, dividing_height=training.survey.dividing_height)
    return survey.observed(amounts).assign(year=np.nan if survey.dates is None else survey.dates)


def fit_stock_model(
    plots: ComparedPlots, model: Inventory, amounts: list[Attribute], names: list[str]
) -> tuple[Inventory, pd.Series]:
    """Return the model of the stock, and the flight from which each of its plots has its metrics.

    Each plot gives the visit that is nearest to a flight. One without a date goes with the later
    flight, as it does in the run's own ``model``.
    """
    lags, inputs = plots.lags, plots.training.inputs
    is_earlier = lags["earlier"].abs() < lags["later"].abs().fillna(MAX_LAG_SEASONS)
    lag = lags["later"].mask(is_earlier, lags["earlier"])
    # Nobody knows whether a visit between the flights came before or after a cut between them.
    is_cut = plots.is_cut.loc[lags.index]
    is_between = np.where(is_earlier, lag, -lag) > SAME_TIME_SEASONS
    choices = pd.DataFrame(
        {
            "row": np.arange(len(lags)),
            "flight": np.where(is_earlier, "earlier", "later"),
            # The canopy of a cut plot misleads, so its earlier visit is the better.
            "rank": lag.abs().clip(SAME_TIME_SEASONS).fillna(np.inf)
            + np.where(is_cut == is_earlier, 0, SAME_TIME_SEASONS),
        }
    )[~(is_cut & is_between)].sort_values("rank", kind="stable")
    choices = choices[~choices.index.duplicated()].sort_index()

    parts = []
    for flight, of_flight in choices.groupby("flight"):
        parts.append(plots.predictors[str(flight)].loc[of_flight.index])
    X = pd.concat([plots.predictors["later"].iloc[:0], *parts]).sort_index()
    X = X.drop(contradicted_plots(inputs, X[names]).index)
    if len(X) < MIN_PLOTS:
        raise InputError(
            f"Only {len(X)} usable plots lie where both flights have data, and the change needs "
            f"{MIN_PLOTS}. Add the earlier lidar around the plots, or leave out [earlier]."
        )
    observed = plots.visits.iloc[choices.loc[X.index, "row"]]
    stock_model = Inventory(
        AutoRegressor(model.seed), tuple(amounts), names, ("p95", "cover"), seed=model.seed
    )
    stock_model.fit_values(X, observed)
    stock_model.shared_errors_ = model.shared_errors_
    return stock_model, choices.loc[X.index, "flight"]


def learn_change(plots: ComparedPlots, stock_model: Inventory, prior: ChangeModel) -> ChangeModel:
    """Return the model of change, updated by the plots that were visited at both dates."""
    lags = plots.lags.reset_index(drop=True)
    rows = {}
    for flight, of_flight in lags.abs().items():
        near = of_flight[of_flight <= MAX_LAG_SEASONS]
        rows[flight] = near.groupby(plots.visits.index[near.index]).idxmin()
    pairs = pd.DataFrame(rows).dropna().astype(int)
    first, last = lags.iloc[pairs["earlier"]], lags.iloc[pairs["later"]]
    between_flights = (first["earlier"] - first["later"]).to_numpy()
    between_visits = last["earlier"].to_numpy() - first["earlier"].to_numpy()
    is_cut = plots.is_cut.loc[pairs.index].to_numpy()
    # Growth can be scaled to the time between the flights. A cut must lie between both visits.
    spans_flights = np.maximum(first["earlier"].to_numpy(), -last["later"]) <= SAME_TIME_SEASONS
    is_used = (between_visits > between_flights / 2) & (spans_flights.to_numpy() | ~is_cut)
    if not is_used.any():
        return prior
    scale = np.where(is_cut, 1, between_flights / np.where(is_used, between_visits, 1))[is_used]
    pairs = pairs[is_used]
    observed = plots.visits.iloc[pairs["later"]] - plots.visits.iloc[pairs["earlier"]]
    earlier, uncut = (
        stock_model.predict(plots.predictors[canopy].loc[pairs.index])
        for canopy in ("earlier", "uncut")
    )
    return prior.updated(
        SeenChange.of(earlier, uncut, plots.sums.loc[pairs.index]), observed.mul(scale, axis=0)
    )
