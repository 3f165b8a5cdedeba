"""Margins that are read from one joint error agree with each other."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely
from landscapes import landscape, stands_of
from shapely import box

from standwise import AutoRegressor, NeighbourImputer
from standwise.estimation.estimates import estimate_areas
from standwise.field.shared_errors import SharedErrors
from standwise.inventory.maps import predict_cells
from standwise.models.areas import Land
from standwise.sources.columns import Columns

ESTIMATORS = {"auto": AutoRegressor(), "knn": NeighbourImputer()}


def margins(estimates):
    """Areas by standard error, lower limit and upper limit, of the first attribute."""
    figures = [table.iloc[:, 0] for table in (estimates.se, estimates.low, estimates.high)]
    return pd.concat(figures, axis=1).set_axis(estimates.areas["name"])


def estimator_of(forest, estimator):
    """Map a forest with its own stands, and return a function that estimates any others."""
    model = forest.fitted(estimator)
    labels = pd.DataFrame({"stand": forest.stands["stand_id"]})
    own = Land.of(forest.stands, None, forest.grid)
    maps = predict_cells(
        model, forest, ["height"], [Columns(None, 1.0, pd.DataFrame(), labels)], own
    )
    return lambda stands: estimate_areas(model, maps, Land.of(stands, None, forest.grid), 5.0)


def random_polygon(random):
    return shapely.convex_hull(shapely.multipoints(random.uniform(0, 480, (5, 2))))


@pytest.mark.parametrize("method", ESTIMATORS)
@pytest.mark.parametrize("seed", range(3))
def test_the_same_land_has_the_same_margin_as_a_stand_a_group_and_the_total(method, seed):
    estimate = estimator_of(landscape(seed), ESTIMATORS[method])
    polygon = random_polygon(np.random.default_rng(seed))
    on_its_own = estimate(stands_of(polygon, group=["north"]))
    alone = margins(on_its_own)
    assert list(alone.index) == ["s0", "north", "all"] and alone.iloc[0, 0] > 0.3
    np.testing.assert_allclose(alone, alone.iloc[[0, 0, 0]], rtol=1e-5)
    distant = box(0, 0, 480, 480).difference(polygon.buffer(60))
    among_others = margins(estimate(stands_of(distant, polygon, group=["a", "b"])))
    np.testing.assert_allclose(among_others.loc[["s1", "b"]], alone[:2], rtol=1e-4)

    # A stand that overlaps it shares its boundary cells. That moves the mean and limits alike.
    overlapped = estimate(stands_of(box(0, 0, 200, 300), polygon, group=["a", "b"]))
    shift = overlapped.mean.iloc[1, 0] - on_its_own.mean.iloc[0, 0]
    assert abs(shift) < 1e-3 * on_its_own.mean.iloc[0, 0]
    moved_back = margins(overlapped).loc[["s1", "b"]] - [0, shift, shift]
    np.testing.assert_allclose(moved_back, alone[:2], rtol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_land_that_is_cut_into_strips_keeps_its_standard_error(seed):
    estimate, random = estimator_of(landscape(seed), AutoRegressor()), np.random.default_rng(seed)
    polygon, edges = random_polygon(random), np.linspace(0, 480, random.integers(6, 30))
    strips = shapely.intersection(polygon, shapely.box(edges[:-1], 0, edges[1:], 480))
    whole, cut = (
        estimate(stands_of(polygon)),
        estimate(stands_of(*strips[~shapely.is_empty(strips)])),
    )
    assert cut.mean.iloc[-1, 0] == pytest.approx(whole.mean.iloc[-1, 0], rel=0.01)
    assert cut.se.iloc[-1, 0] == pytest.approx(whole.se.iloc[-1, 0], rel=0.1)
    assert cut.se.iloc[:-1, 0].min() > whole.se.iloc[-1, 0]


def test_one_polygon_over_all_the_stands_has_the_error_of_their_total():
    forest = landscape(5)
    estimate = estimator_of(forest, AutoRegressor())
    as_stands, as_one = estimate(forest.stands), estimate(stands_of(box(0, 0, 480, 480)))
    assert as_one.se.iloc[0, 0] == pytest.approx(as_stands.se.iloc[-1, 0], rel=0.1)


def test_margins_do_not_depend_on_blocks_batches_or_the_order_of_stands(monkeypatch):
    forest = landscape(6)
    model = forest.fitted(AutoRegressor())
    usual = margins(forest.estimates(model, forest.stands))
    monkeypatch.setattr("standwise.estimation.batches.CELLS_PER_BATCH", 100)
    monkeypatch.setattr("standwise.estimation.margins.AREAS_PER_TASK", 3)
    monkeypatch.setattr("standwise.estimation.joint_error.STANDS_PER_READ", 5)
    shuffled = forest.stands.sample(frac=1, random_state=0).reset_index(drop=True)
    other = margins(replace(forest, side=7).estimates(model, shuffled))
    np.testing.assert_allclose(other.loc[usual.index], usual, rtol=1e-5)
    reseeded = margins(forest.estimates(forest.fitted(AutoRegressor(), seed=1), forest.stands))
    assert 0.002 < (reseeded / usual - 1).abs().max(axis=None) < 0.2


def test_an_error_that_all_plots_share_reaches_the_total_in_full():
    forest = landscape(7)
    model = forest.fitted(AutoRegressor())
    usual = forest.estimates(model, forest.stands)
    loadings = pd.DataFrame({"basal_area": [0.1]}, ["basal_area"])
    model.shared_errors_ = replace(SharedErrors.none(model.attributes), equations=loadings)
    found = forest.estimates(model, forest.stands)
    expected = np.hypot(usual.se, 0.1 * usual.mean)
    np.testing.assert_allclose(found.se, expected, rtol=0.08)
    sources = found.error_sources.loc["basal_area"]
    share = (0.1 * usual.mean / expected).iloc[-1, 0] ** 2
    assert sources["equations_pct"] == pytest.approx(100 * share, abs=1)

    model.shared_errors_ = replace(SharedErrors.none(model.attributes), published=loadings)
    published = forest.estimates(model, forest.stands)
    pd.testing.assert_frame_equal(published.high, usual.high)
    with_site = published.error_sources.loc["basal_area"]
    assert with_site["mean_high_with_site_error"] == pytest.approx(found.high.iloc[-1, 0])
    assert with_site["se_pct_with_site_error"] == pytest.approx(sources["se_pct"])


def test_twice_the_plots_gain_what_was_said_or_a_little_more():
    """The allowance for few plots shrinks too, and nearly every stand comes to have a plot."""
    said, found = [], []
    for seed in range(8):
        few, many = (landscape(seed, plots=count) for count in (50, 100))
        before, after = (
            forest.estimates(forest.fitted(AutoRegressor()), forest.stands).error_sources.iloc[0]
            for forest in (few, many)
        )
        said.append(before["se_pct_twice_the_plots"])
        found.append(after["se_pct"])
    assert 0.8 < np.mean(found) / np.mean(said) < 1


def test_a_survey_that_is_solved_in_blocks_has_the_errors_of_an_exact_one(monkeypatch):
    forest = landscape(8, plots=400)
    exact = forest.estimates(forest.fitted(AutoRegressor()), forest.stands).se.iloc[:, 0]
    for name in ("MAX_EXACT_PLOTS", "MAX_BLOCK_PLOTS"):
        monkeypatch.setattr(f"standwise.models.gaussian_process.blocks.{name}", 110)
    in_blocks = forest.estimates(forest.fitted(AutoRegressor()), forest.stands).se.iloc[:, 0]
    assert not np.allclose(in_blocks, exact, rtol=1e-3)
    np.testing.assert_allclose(in_blocks, exact, rtol=0.2)
    assert in_blocks.mean() == pytest.approx(exact.mean(), rel=0.06)


def test_stands_that_are_numbered_have_the_errors_of_named_ones():
    forest = landscape(1, stand_sd=5)
    stands = forest.stands[:-1]  # the cells of the last have no stand, which makes ids floats
    named = estimator_of(replace(forest, stands=stands), AutoRegressor())
    plots = forest.plots.assign(stand=forest.plots["stand"].str[1:].astype(int))
    numbered = replace(forest, plots=plots, stands=stands.assign(stand_id=range(15)))
    everything = stands_of(box(0, 0, 480, 480))
    found = estimator_of(numbered, AutoRegressor())(everything)
    assert found.se.iloc[0, 0] == pytest.approx(named(everything).se.iloc[0, 0], rel=0.15)


def test_a_height_whose_trees_the_sample_missed_is_not_certain():
    forest = landscape(0)
    forest.observed = forest.observed.assign(
        lorey_height=forest.plots["height"] + np.arange(60) % 3
    )
    model = forest.fitted(AutoRegressor(), canopy=("height", None))
    for kept in range(100, 106):  # a clearcut with one cell of trees
        units = forest.units.assign(height=np.where(np.arange(576) == kept, 25.0, 0))
        found = replace(forest, units=units).estimates(model, None)
        assert found.mean["lorey_height"][0] > 20 and found.se["lorey_height"][0] > 0.5


def test_four_plots_leave_the_diameter_as_unsure_as_they_show_it():
    forest = landscape(2, plots=4)
    qmd, basal_area = np.array([20.0, 32, 24, 29]), np.array([30.0, 34, 37, 28])
    stems = basal_area / (np.pi * (qmd / 200) ** 2)
    observed = pd.DataFrame({"stems": stems, "basal_area": basal_area, "qmd": qmd})
    forest.observed = observed.set_axis(forest.plots.index)
    found = forest.estimates(forest.fitted(AutoRegressor()), forest.stands)
    assert found.se["qmd"].iloc[-1] == pytest.approx(qmd.std(ddof=1), rel=0.35)
