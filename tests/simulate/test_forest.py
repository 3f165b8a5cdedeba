"""The simulated forest, its scan and its survey."""

import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from standwise.errors import InputError
from standwise.simulate.fieldwork import survey_forest
from standwise.simulate.forest import grow_forest, true_values
from standwise.simulate.landscape import draw_stands, random_surface
from standwise.simulate.scan import GROUND, HIGH_NOISE, LOW_NOISE, scan_forest
from standwise.simulate.scenario import Scenario

SMALL = {"area_ha": 12, "stands": 12, "plots": 120, "pulse_density": 1, "tile_m": 250}


@pytest.fixture(scope="module")
def forest():
    return grow_forest(Scenario(**SMALL, understorey_share=0.6))


@pytest.fixture(scope="module")
def returns(forest):
    table = pd.concat(pd.DataFrame(vars(cloud)) for _, cloud in scan_forest(forest))
    table["height"] = table.z - forest.terrain.at(table.x, table.y)
    return table.reset_index(drop=True)


def inner_returns(returns, outline):
    """Return the returns, other than noise, that lie at least 8 m inside the outline."""
    inside = shapely.contains_xy(outline.buffer(-8), returns.x, returns.y)
    return returns[inside & (returns.classification <= GROUND)]


@given(st.integers(0, 10_000), st.integers(1, 60))
def test_stands_are_valid_and_cover_the_area_once(seed, count):
    stands = draw_stands(np.random.default_rng(seed), 30, count)
    assert len(stands) == count
    assert shapely.is_valid(stands).all()
    assert shapely.area(stands).sum() == pytest.approx(300_000)
    assert shapely.union_all(stands).area == pytest.approx(300_000)


def test_random_surface_has_the_stated_variance_and_range():
    values = random_surface(np.random.default_rng(0), 4000, range_m=50).values
    assert values.var() == pytest.approx(1, abs=0.1)
    assert (values[10:] * values[:-10]).mean() == pytest.approx(np.exp(-1), abs=0.07)


def test_the_forest_is_believable(forest):
    truth = true_values(forest)
    felled = forest.stands.forest_type == "clearcut"
    assert felled.sum() == 1
    assert truth.loc[felled, ["stems", "basal_area", "volume"]].eq(0).all(axis=None)
    grown = truth[forest.stands.age > 40]
    assert grown.basal_area.between(12, 70).all()
    assert grown.stems.between(120, 2500).all()
    assert (grown.volume / grown.basal_area / grown.lorey_height).between(0.4, 0.55).all()
    assert forest.trees.species.nunique() >= 5


def test_the_truth_counts_the_live_trees_inside_each_outline(forest):
    trees = forest.trees[forest.trees.live & (forest.trees.dbh_cm >= 7.5)]
    truth = true_values(forest)
    for name, outline in forest.stands.outline.items():
        dbh = trees.dbh_cm[shapely.contains_xy(outline, trees.x, trees.y)]
        assert truth.basal_area[name] == pytest.approx(np.pi / 4 * (dbh**2).sum() / outline.area)
    whole = true_values(forest, pd.Series("all", forest.stands.index)).loc["all"]
    assert whole.volume == pytest.approx(np.average(truth.volume, weights=truth.area_ha))


@pytest.mark.parametrize("effect", ["spatial_sd", "stand_sd"])
def test_unseen_effects_change_diameters_and_not_the_scan(effect):
    plain = {**SMALL, "spatial_sd": 0, "stand_sd": 0, "spatial_range_m": 20, "pulse_density": 0.1}
    without, with_effect = (grow_forest(Scenario(**plain | {effect: sd})) for sd in (0, 0.2))
    ratio = np.log(with_effect.trees.dbh_cm**2 / without.trees.dbh_cm**2)
    assert ratio.std() == pytest.approx(0.2, rel=0.4)
    assert (ratio.groupby(without.trees.stand).std().max() < 1e-9) == (effect == "stand_sd")
    np.testing.assert_array_equal(
        next(scan_forest(without))[1].z, next(scan_forest(with_effect))[1].z
    )


def test_the_seed_alone_decides_the_trees(forest):
    again = grow_forest(Scenario(**SMALL | {"plots": 5, "pulse_density": 9}, understorey_share=0.6))
    pd.testing.assert_frame_equal(again.trees, forest.trees)
    assert len(grow_forest(Scenario(**SMALL, understorey_share=0.6, seed=1)).trees) != len(
        forest.trees
    )


def test_pulses_have_the_density_asked_for_and_ordered_returns(forest, returns):
    first = returns.return_number == 1
    assert first.sum() / (forest.width_m * forest.height_m) == pytest.approx(1, rel=0.01)
    assert returns.number_of_returns.max() in (3, 4)
    assert (returns.return_number <= returns.number_of_returns).all()
    noise = returns.classification.isin([LOW_NOISE, HIGH_NOISE])
    assert 0 < noise.mean() < 1e-3
    assert (returns.z.diff()[~first & ~noise & ~noise.shift(fill_value=False)] < -1).all()
    ground = returns[returns.classification == GROUND]
    assert ground.height.abs().max() < 0.2
    assert (ground.return_number == ground.number_of_returns).all()


def test_the_scan_sees_heights_the_understorey_and_the_clearcut(forest, returns):
    truth = true_values(forest)
    low_share = {True: [], False: []}
    for stand in forest.stands.itertuples():
        heights = inner_returns(returns, stand.outline).height
        if stand.forest_type == "clearcut":
            assert (heights > 1.5).mean() < 0.001
            continue
        canopy = heights[heights > 1.5]
        lorey = truth.lorey_height[stand.Index]
        assert canopy.quantile(0.9) == pytest.approx(lorey, rel=0.2, abs=2)
        if stand.top_height_m > 20 and stand.forest_type != "uneven-aged":
            low_share[stand.understorey].append((canopy < 0.35 * stand.top_height_m).mean())
    assert min(low_share[True]) > 2 * max(low_share[False])


def test_the_plots_estimate_the_truth(forest):
    plots, trees = survey_forest(forest)
    live = trees[trees.status == "live"]
    on_plot = (np.pi / 4 * live.dbh_cm**2).groupby(live.plot_id).sum() / (np.pi * 11.28**2)
    on_plot = on_plot.reindex(plots.plot_id, fill_value=0)
    truth = true_values(forest, pd.Series("all", forest.stands.index)).basal_area["all"]
    assert abs(on_plot.mean() - truth) < 2.5 * on_plot.sem()
    assert 0.2 < live.height_m.notna().mean() < 0.4
    assert 0.01 < (trees.status == "dead").mean() < 0.05
    assert trees.dbh_cm.min() >= 7.5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"area_ha": 1e7}, "area_ha is 10000000.0, but it must be from 0.5 to 20,000"),
        ({"seed": -1}, "seed is -1, but it must be 0 or more"),
        ({"area_ha": 1, "stands": 50}, "50 stands do not fit in 1 ha"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Scenario(**settings)
