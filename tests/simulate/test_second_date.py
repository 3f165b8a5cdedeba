"""A second flight, and later visits to the plots."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

from standwise.simulate.fieldwork import survey_forest
from standwise.simulate.forest import grow_forest
from standwise.simulate.growth import grow
from standwise.simulate.harvest import Harvest
from standwise.simulate.scan import Scan, scan_forest
from standwise.simulate.scenario import Scenario
from standwise.simulate.species import BROADLEAVED
from standwise.simulate.visits import Visit, survey_visits

FIRST, SECOND, THIRD = date(2012, 7, 1), date(2018, 7, 1), date(2024, 7, 1)


@pytest.fixture(scope="module")
def forest():
    return grow_forest(Scenario(area_ha=6, stands=8, plots=30, pulse_density=0.5, seed=2))


def returns_of(forest, **settings):
    clouds = scan_forest(forest, Scan(**settings))
    return pd.concat([pd.DataFrame(vars(cloud)) for _, cloud in clouds], ignore_index=True)


def test_a_second_flight_has_its_own_density_pulses_and_offset(forest):
    usual = returns_of(forest)
    dense, other = returns_of(forest, pulse_density=2), returns_of(forest, pattern=1)
    pulses = [(cloud["return_number"] == 1).sum() for cloud in (usual, dense, other)]
    assert pulses == pytest.approx(np.array([1, 4, 1]) * pulses[0], rel=0.02)
    assert not np.isin(other["x"], usual["x"]).any()
    shift = (returns_of(forest, offset_m=(1, -2, 0.3)) - usual)[["x", "y", "z"]]
    np.testing.assert_allclose(shift - [1, -2, 0.3], 0, atol=1e-9)


def test_without_leaves_only_broadleaved_crowns_let_more_pulses_through(forest):
    stems = KDTree(forest.trees[["x", "y"]])
    is_broadleaved = forest.trees["species"].isin(BROADLEAVED).to_numpy()
    cover = []
    for leaf_off in (False, True):
        last = returns_of(forest, leaf_off=leaf_off).query("return_number == number_of_returns")
        is_crown = last["z"] - forest.terrain.at(last["x"], last["y"]) > 2
        around = is_broadleaved[stems.query(last[["x", "y"]], k=8)[1]].mean(axis=1)
        cover.append([is_crown[around > 0.8].mean(), is_crown[around == 0].mean()])
    broadleaved, conifers = np.divide(cover[1], cover[0])
    assert broadleaved < 0.6 and conifers == pytest.approx(1, abs=0.05)


def test_one_visit_is_the_usual_survey_with_dates_and_numbers(forest):
    plots, trees = survey_visits([Visit(forest, FIRST)])
    usual_plots, usual_trees = survey_forest(forest)
    pd.testing.assert_frame_equal(plots.drop(columns="date"), usual_plots)
    pd.testing.assert_frame_equal(trees.drop(columns=["date", "tree"]), usual_trees)
    assert {*plots["date"], *trees["date"]} == {"2012-07-01"}
    assert (trees["tree"] == trees.groupby("plot_id").cumcount() + 1).all()


def test_a_repeated_visit_has_new_errors_of_measurement(forest):
    _, trees = survey_visits([Visit(forest, FIRST), Visit(forest, SECOND)])
    dbh = trees.pivot(index=["plot_id", "tree"], columns="date", values="dbh_cm")
    assert dbh.diff(axis=1).iloc[:, 1].std() == pytest.approx(0.3 * np.sqrt(2), rel=0.1)


def test_a_crew_accounts_for_every_numbered_tree(forest):
    second = grow(forest, 6, Harvest())
    visits = [
        Visit(forest, FIRST),
        Visit(second, SECOND, 2 / 3),
        Visit(grow(second, 6), THIRD, 1 / 3),
    ]
    plots, trees = survey_visits(visits)
    pd.testing.assert_frame_equal(plots.drop(columns="date"), survey_forest(forest)[0])
    assert plots["date"].value_counts().tolist() == [10, 10, 10]
    assert (trees.groupby(["plot_id", "tree"])["species"].nunique() == 1).all()
    assert (trees["dbh_cm"].isna() == trees["status"].isin(["cut", "fallen"])).all()

    thrice = trees[trees["plot_id"].isin(plots.query("date == '2024-07-01'")["plot_id"])]
    history = thrice.pivot(index=["plot_id", "tree"], columns="date", values="status").fillna("")
    first, middle, last = history.to_numpy().T
    steps = {*zip(first, middle, strict=True), *zip(middle, last, strict=True)}
    usual = {("live", "live"), ("live", "dead"), ("live", "cut"), ("dead", "fallen"), ("", "live")}
    rarer = {("live", "fallen"), ("dead", "dead"), ("dead", "cut"), ("", "dead")}
    assert usual <= steps <= usual | rarer | {("cut", ""), ("fallen", ""), ("", "")}
