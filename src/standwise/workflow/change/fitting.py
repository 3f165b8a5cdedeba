"""Fit the two models of change: that of the stock under a canopy, and that of its change.

The run's own model cannot serve, as its metrics depend on the pulse density and on the sensor. This
one is the default model, fitted to the metrics of the comparable canopies.

A *visit* is one measurement of a plot. Its *lag* is the growing seasons from a flight to it.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from standwise.attributes import Attribute, TreeSet
from standwise.errors import InputError
from standwise.estimation.inventory_dates import MAX_LAG_SEASONS
from standwise.inventory.model import Inventory
from standwise.models.change import ChangeModel, SeenChange
from standwise.models.gaussian_process import AutoRegressor
from standwise.workflow.change.visits import SAME_TIME_SEASONS, ComparedVisits
from standwise.workflow.inputs.checks import MIN_PLOTS
from standwise.workflow.training import contradicted_plots

CANOPY_METRICS = ("p95", "cover")


def fit_stock_model(
    plots: ComparedVisits, model: Inventory, amounts: list[Attribute], metrics: list[str]
) -> tuple[Inventory, pd.Series]:
    """Return the model of the stock, and the flight from which each of its plots has its metrics.

    ``model`` is the run's own, whose seed and shared errors this one takes.
    """
    chosen = _nearest_visits(plots.visits)
    X = plots.predictors["later"].loc[chosen.index]
    is_earlier = chosen["flight"] == "earlier"
    X.loc[is_earlier, metrics] = plots.predictors["earlier"].loc[chosen.index[is_earlier], metrics]
    if len(X) >= MIN_PLOTS:
        contradicted = contradicted_plots(plots.inputs_at(chosen["visit"]), X[metrics]).index
        X, chosen = X.drop(contradicted), chosen.drop(contradicted)
    if len(X) < MIN_PLOTS:
        raise InputError(
            f"Only {len(X)} usable plots lie where both flights have data, and the change needs "
            f"{MIN_PLOTS}. Add the earlier lidar around the plots, or leave out [earlier]."
        )
    observed = plots.observed.loc[chosen["visit"]].set_axis(chosen.index)
    # A plot that is far from both flights is grown to one of them, if the project can grow plots.
    survey, is_stale = plots.inputs.survey, chosen["lag"].abs() > MAX_LAG_SEASONS
    if survey.projection is not None:
        for flight, stale in chosen[is_stale].groupby("flight"):
            grown = survey.at_flight(plots.flight_dates[str(flight)])
            observed.loc[stale.index] = grown.observed(amounts).loc[stale.index]

    estimator, attributes = AutoRegressor(model.seed), tuple(map(_with_split, amounts))
    stock_model = Inventory(estimator, attributes, metrics, CANOPY_METRICS, seed=model.seed)
    stock_model.fit_values(X, observed)
    stock_model.shared_errors_ = model.shared_errors_
    return stock_model, chosen["flight"]


def _with_split(amount: Attribute) -> Attribute:
    """Return a part such as ``volume:PIAB`` as one of a set with the parts that are chosen alike.

    In the run's own tables, tree lists make species and sizes add up. The change has no lists, so
    each such set is made to add up to its whole, provided that it does so on every plot.
    """
    if amount.whole is None or amount.split is not None:
        return amount
    selectors = [key for key, value in vars(amount.trees).items() if value != vars(TreeSet())[key]]
    return replace(amount, split=f"by {' and '.join(selectors)}")


def _nearest_visits(visits: pd.DataFrame) -> pd.DataFrame:
    """Return by plot the ``visit`` that is nearest to a flight, that ``flight``, and the ``lag``.

    A visit without a date goes with the later flight, as it does in the run's own model.
    """
    is_earlier = visits["earlier"].abs() < visits["later"].abs().fillna(MAX_LAG_SEASONS)
    lag = visits["later"].mask(is_earlier, visits["earlier"])
    # Nobody knows whether a visit between the flights came before or after a cut between them.
    is_in_doubt = visits["is_cut"] & (lag.where(is_earlier, -lag) > SAME_TIME_SEASONS)
    # Of two visits that are as near, a cut plot gives the earlier, as its later canopy misleads.
    is_second_choice = visits["is_cut"] != is_earlier
    table = visits.assign(
        visit=visits.index,
        flight=np.where(is_earlier, "earlier", "later"),
        lag=lag,
        rank=lag.abs().clip(SAME_TIME_SEASONS) + SAME_TIME_SEASONS * is_second_choice,
    )
    nearest = table[~is_in_doubt].sort_values("rank", kind="stable").drop_duplicates("plot_id")
    return nearest.set_index("plot_id").sort_index()[["visit", "flight", "lag"]]


def fit_change_model(
    plots: ComparedVisits, stock_model: Inventory, years: float, are_alike: bool
) -> ChangeModel:
    """Return the model of change, updated by any plots that were visited at both dates."""
    height, _ = CANOPY_METRICS
    prior = ChangeModel.prior(stock_model.observed_, stock_model.plots_[height], years, are_alike)
    observed = _observed_change(plots)
    if observed.empty:
        return prior
    earlier, uncut = (
        stock_model.predict(plots.predictors[canopy].loc[observed.index])
        for canopy in ("earlier", "uncut")
    )
    sums = plots.sums.loc[observed.index]
    seen = SeenChange.of(earlier, uncut, sums)
    return prior.updated(seen, observed.to_numpy(), sums["in_partial"].to_numpy())


def _observed_change(plots: ComparedVisits) -> pd.DataFrame:
    """Return the change between the flights of each plot that has a visit near both."""

    def nearest_to(flight: str) -> pd.DataFrame:
        near = plots.visits[plots.visits[flight].abs() <= MAX_LAG_SEASONS]
        near = near.sort_values(flight, key=abs, kind="stable").drop_duplicates("plot_id")
        return near.assign(visit=near.index).set_index("plot_id")

    first, last = nearest_to("earlier").align(nearest_to("later"), join="inner", axis=0)
    between_flights = first["earlier"] - first["later"]
    between_visits = last["earlier"] - first["earlier"]
    # Growth can be scaled to the time between the flights. A cut must lie between the visits.
    spans_flights = np.maximum(first["earlier"], -last["later"]) <= SAME_TIME_SEASONS
    is_used = (between_visits > between_flights / 2) & (spans_flights | ~first["is_cut"])
    scale = (between_flights / between_visits).mask(first["is_cut"], 1)[is_used]
    before, after = (
        plots.observed.loc[visits.loc[is_used, "visit"]].set_axis(scale.index)
        for visits in (first, last)
    )
    return (after - before).mul(scale, axis=0).sort_index()
