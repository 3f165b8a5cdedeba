import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plot_forests import random_units, trees_on
from scipy import optimize
from scipy.sparse import csr_array

from standwise.models.tree_lists import TreeLists
from standwise.models.tree_lists.calibration import calibrate
from standwise.workflow.model_file.keys import TREE_LISTS

pytestmark = pytest.mark.filterwarnings("error")

PLOTS = random_units(np.random.default_rng(0), 60)
TREES = trees_on(np.random.default_rng(1), PLOTS)
ONE = PLOTS[:1]


@pytest.fixture(scope="module")
def lists():
    return TreeLists.fit(TREES, PLOTS)


def sums(weights, trees=TREES):
    basal_area = np.pi * (trees["dbh_cm"] / 200) ** 2
    amounts = {"stems": np.ones(len(trees)), "basal_area": basal_area, "volume": trees["volume_m3"]}
    return pd.DataFrame({name: weights @ np.asarray(values) for name, values in amounts.items()})


def target(**values):
    return pd.DataFrame([values], dtype=float)


def mean_of(drawn, values, by=1):
    return (drawn.weights @ np.asarray(values * by, float)) / (
        drawn.weights @ (by * np.ones(len(TREES)))
    )


def test_calibration_is_the_least_logit_distance_that_meets_the_sums():
    """The distance is that of Deville and Särndal (1992, case 6), minimised here by scipy."""
    rng = np.random.default_rng(2)
    weights, values = rng.uniform(0.5, 2, 12), np.vstack([np.ones(12), rng.random((2, 12))])
    targets, low, high = values @ (weights * rng.uniform(0.6, 1.9, 12)), 0.5, 2.0

    def distance(calibrated):
        above, below = calibrated / weights - low, high - calibrated / weights
        return weights @ (above * np.log(above / (1 - low)) + below * np.log(below / (high - 1)))

    least = optimize.minimize(
        distance,
        weights,
        method="SLSQP",
        bounds=optimize.Bounds(low * weights + 1e-9, high * weights - 1e-9),
        constraints={"type": "eq", "fun": lambda calibrated: values @ calibrated - targets},
        tol=1e-12,
    )
    calibrated = calibrate(weights, low * weights, high * weights, values, targets, np.zeros(3))
    np.testing.assert_allclose(calibrated, least.x, rtol=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_sums_out_of_reach_are_approached_as_nearly_as_the_bounds_allow(seed):
    rng = np.random.default_rng(seed)
    weights, values = rng.uniform(0.5, 2, 30) / 30, rng.gamma(2, 0.5, (3, 30))
    lower, upper, targets = weights / 3, 3 * weights, rng.lognormal(0, 1.5, 3)
    calibrated = calibrate(weights, lower, upper, values, targets, np.full(3, 1e-4))
    assert (calibrated >= lower).all() and (calibrated <= upper * (1 + 1e-12)).all()
    nearest = optimize.lsq_linear(values, targets, (lower, upper)).x
    np.testing.assert_allclose(values @ calibrated, values @ nearest, atol=0.02)


@given(st.floats(1e-3, 1e5), st.floats(2, 150), st.floats(1, 40))
def test_any_list_adds_up_to_what_is_published(lists, stems, qmd_cm, form_height_m):
    basal_area = stems * np.pi * (qmd_cm / 200) ** 2
    wanted = target(stems=stems, basal_area=basal_area, volume=basal_area * form_height_m)
    drawn = lists.draw(ONE, wanted)
    assert drawn.weights.data.min() > 0
    np.testing.assert_allclose(sums(drawn.weights), drawn.targets, rtol=1e-4)
    assert drawn.moved[0] != drawn.targets.equals(wanted)


def test_held_out_plots_get_their_sums_from_the_other_plots_alone():
    own = TREES["plot_id"].to_numpy() == PLOTS.index[:10].to_numpy()[:, None]
    wanted = sums(25.0 * own)
    drawn = TreeLists.fit(TREES, PLOTS[10:]).draw(PLOTS[:10], wanted)
    assert drawn.weights[:, own.any(axis=0)].nnz == 0
    assert not drawn.moved.any()
    pd.testing.assert_frame_equal(sums(drawn.weights), wanted, rtol=1e-5)


def test_donors_follow_the_predictors_without_any_target(lists):
    two = PLOTS.iloc[[0, 0]].assign(p90=[13, 32], elevation=[340, 660])
    drawn = lists.draw(two, pd.DataFrame(index=[0, 1]))
    np.testing.assert_allclose(mean_of(drawn, TREES["dbh_cm"]), [19, 36], rtol=0.12)
    low, high = mean_of(drawn, TREES["species"] == "spruce")
    assert low < 1 / 3 < 2 / 3 < high
    half_open = lists.draw(two, pd.DataFrame(index=[0, 1]), share=np.array([0.5, 0]))
    np.testing.assert_allclose(half_open.weights.sum(axis=1), drawn.weights.sum(axis=1) * [0.5, 0])


def test_a_stand_of_two_kinds_of_cell_mixes_their_trees(lists):
    elevation = np.repeat([340, 660], 1500)
    cells = PLOTS.iloc[[0] * 3000].assign(elevation=elevation)
    areas = np.array([elevation < 500, elevation > 500, elevation > 0, elevation < 0], float)
    areas = csr_array(areas / np.array([[1500], [1500], [3000], [1]]))
    wanted = pd.DataFrame({"stems": [600, 600, 600, np.nan], "basal_area": [40, 40, 40, np.nan]})
    drawn = lists.draw(cells, wanted, areas)
    low, high, both, unmapped = drawn.weights @ (TREES["species"] == "spruce").to_numpy(float) / 600
    assert low < 0.3 < 0.7 < high
    assert both == pytest.approx((low + high) / 2, abs=0.1)
    assert unmapped == 0
    assert not drawn.moved.any()


def test_other_plots_are_donors_when_the_nearest_cannot_reach(lists):
    young = ONE.assign(p90=10)
    usual, stout = (lists.draw(young, target(stems=500, basal_area=g)) for g in (12, 110))
    heights = PLOTS.loc[TREES["plot_id"], "p90"].to_numpy()
    assert mean_of(stout, heights) > mean_of(usual, heights) + 10
    assert not stout.moved[0]
    assert sums(stout.weights)["basal_area"].item() == pytest.approx(110)


def test_an_unreachable_target_is_moved_and_published(lists):
    """No plot has a mean diameter near 8 cm, and one thin tree must not stand for a whole list."""
    drawn = lists.draw(ONE, target(stems=2000, basal_area=10))
    stems, basal_area = drawn.targets.iloc[0]
    thinnest_plot_cm = np.sqrt((TREES["dbh_cm"] ** 2).groupby(TREES["plot_id"]).mean().min())
    assert drawn.moved[0] and stems < 2000 and basal_area > 10
    assert 8 < 200 * np.sqrt(basal_area / stems / np.pi) < thinnest_plot_cm
    assert drawn.weights.max() < 0.25 * stems


def test_zero_is_no_trees_unless_other_targets_need_some(lists):
    wanted = pd.DataFrame({"stems": [0.0, 0.0], "basal_area": [0.0, 30.0]})
    drawn = lists.draw(PLOTS[:2], wanted)
    assert drawn.weights[[0]].nnz == 0
    assert drawn.moved.tolist() == [False, True]
    assert drawn.targets["basal_area"].tolist() == pytest.approx([0, 30])
    assert drawn.targets["stems"][1] > 100


@pytest.mark.parametrize("height_m", [22, 25])
def test_loreys_height_is_approached(lists, height_m):
    drawn = lists.draw(ONE, target(stems=500, basal_area=35, lorey_height=height_m))
    assert mean_of(drawn, TREES["height_m"], TREES["dbh_cm"] ** 2) == pytest.approx(
        height_m, rel=0.01
    )


def test_dead_trees_and_plots_without_volumes_are_not_used():
    trees = TREES.assign(live=np.arange(len(TREES)) % 7 > 0, height_m=np.nan)
    trees.loc[trees["plot_id"] < "P00030", "volume_m3"] = np.nan
    wanted = target(stems=500, basal_area=35, volume=420, lorey_height=23)
    drawn = TreeLists.fit(trees, PLOTS).draw(ONE, wanted)
    assert trees["live"].iloc[drawn.weights.indices].all()
    np.testing.assert_allclose(sums(drawn.weights, trees), [[500, 35, 420]], rtol=1e-5)


@pytest.mark.parametrize("records", [0, 1, 2, 80])
def test_very_few_trees_still_give_consistent_lists_that_can_be_saved(records):
    trees, wanted = TREES[:records].assign(species=""), target(stems=500, basal_area=30)
    fitted = TreeLists.fit(trees, PLOTS)
    drawn = fitted.draw(ONE, wanted)
    np.testing.assert_allclose(sums(drawn.weights, trees)[list(wanted)], drawn.targets, rtol=1e-5)
    stored = json.loads(json.dumps(TREE_LISTS.write(fitted), allow_nan=False))
    saved = TreeLists(fitted.trees, **TREE_LISTS.read(stored))
    np.testing.assert_allclose(saved.draw(ONE, wanted).weights.toarray(), drawn.weights.toarray())
