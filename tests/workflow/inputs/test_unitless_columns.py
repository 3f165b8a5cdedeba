"""A plot column of growing stock is checked against the lidar, whatever its name and unit."""

import numpy as np
import pandas as pd
import pytest

from standwise.field.screening import contradictions
from standwise.workflow.inputs.column_meanings import plot_column, unitless_stock


def forest(seed=0, plots=60):
    """Plots from thickets to old stands: their volumes in m³/ha, and the lidar's metrics."""
    rng = np.random.default_rng(seed)
    ids = pd.Index([f"P{number:02}" for number in range(plots)], name="plot_id")
    top = np.linspace(6, 32, plots)
    metrics = pd.DataFrame({"p95": top, "cover": rng.uniform(65, 95, plots)}, ids)
    volume = 0.8 * top**2 * metrics["cover"] / 100 * rng.lognormal(0, 0.2, plots)
    return volume.mask(top < 7, 0), metrics


def set_aside(metrics, mapped=None, **columns):
    plots = pd.DataFrame(columns).assign(area_m2=400.0)
    stock = unitless_stock(plots, [plot_column(name, "amount") for name in mapped or columns])
    return contradictions(None, plots, metrics, unitless=stock)


VOLUME, METRICS = forest()
UNVISITED = ["P25", "P31", "P38", "P44", "P50", "P59"]


@pytest.mark.parametrize("factor", [1, 14.29, 0.001])
@pytest.mark.parametrize("name", ["vol", "Vorrat", "Total_BA", "timber", "Vmerch", "fakeszlet"])
def test_unvisited_and_felled_plots_are_set_aside(name, factor):
    values = factor * VOLUME.mask(VOLUME.index.isin(UNVISITED), 0)
    metrics = METRICS.copy()
    metrics.loc["P47"] = [2.5, 4]
    reasons = set_aside(metrics, **{name: values})
    assert reasons.index.tolist() == sorted([*UNVISITED, "P47"])
    assert "not visited" in reasons["P25"] and "before the flight" in reasons["P47"]


@pytest.mark.parametrize("seed", range(5))
def test_sound_plots_are_kept(seed):
    volume, metrics = forest(seed)
    rng = np.random.default_rng(seed)
    share = rng.beta(0.6, 0.5, len(volume)) * (rng.random(len(volume)) > 0.15)
    pure = volume * (rng.random(len(volume)) > 0.15)
    timber = volume * ((metrics["p95"] - 17) / 8).clip(0, 1)
    assert set_aside(metrics, vol=volume).empty
    assert set_aside(metrics, ba=volume ** (2 / 3)).empty
    assert set_aside(metrics, timber=timber).empty
    assert set_aside(metrics, PIAB=volume * share).empty
    assert set_aside(metrics, spruce_vol=pure).empty
    assert set_aside(metrics, ["PIAB"], PIAB=pure, total_vol=volume).empty


def test_a_big_prism_may_tally_nothing_in_any_unit():
    counts = pd.Series(np.resize([3, 4, 2, 5, 4, 6, 3, 1, 0], len(VOLUME)), VOLUME.index)
    assert set_aside(METRICS.assign(p95=26.0), BA=40.0 * counts).empty


@pytest.mark.parametrize(("name", "standard"), [("ba_ha", "basal_area"), ("V_ha", "volume")])
def test_romeo_malette_loses_no_plot_for_lack_of_a_unit(shared, name, standard):
    folder = shared / "data/romeo_malette"
    values = pd.read_csv(folder / "plots.csv", index_col=0)[name]
    metrics = pd.read_csv(folder / "plot_metrics.csv", index_col=0)
    metrics = metrics[["p95"]].assign(cover=metrics["cov"])
    with_unit = contradictions(None, pd.DataFrame({standard: values, "area_m2": 400.0}), metrics)
    assert set(set_aside(metrics, **{name: values}).index) <= set(with_unit.index)
