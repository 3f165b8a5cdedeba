"""The default model of a large survey, against full matrices and against the exact model."""

import pickle

import numpy as np
import pandas as pd
import pytest
from landscapes import landscape
from scipy import linalg

from standwise import AutoRegressor
from standwise.models.dissimilarity import DissimilarityIndex
from standwise.models.gaussian_process.blocks import PlotBlocks
from standwise.models.gaussian_process.kernel import MEAN_VARIANCE
from standwise.models.gaussian_process.solver import Solver
from standwise.models.tree_lists import TreeLists


@pytest.fixture(scope="module")
def land():
    return landscape(2, plots=200)


@pytest.fixture
def divide(monkeypatch):
    """Call it, and 200 plots are a large survey."""

    def patch():
        monkeypatch.setattr("standwise.models.gaussian_process.blocks.MAX_EXACT_PLOTS", 100)
        monkeypatch.setattr("standwise.models.gaussian_process.blocks.MAX_BLOCK_PLOTS", 60)
        monkeypatch.setattr("standwise.models.gaussian_process.solver.INDUCING_POINTS", 20)

    return patch


def test_every_plot_lies_in_its_own_block(land):
    jittered = land.plots.assign(**land.plots[["x", "y"]].add(np.linspace(0, 1, 200), axis=0))
    plots = AutoRegressor().fit(jittered, land.observed).plots_
    blocks = PlotBlocks.split(plots, 30)
    assert list(map(len, blocks.rows)) == [25] * 8
    holding = blocks.locate(plots, plots)
    assert all((holding[rows] == number).all() for number, rows in enumerate(blocks.rows))


def test_the_solution_is_that_of_the_full_matrices(land, divide):
    divide()
    fitted = AutoRegressor().fit(land.plots, land.observed)
    model, solver = fitted.models_["basal_area"], Solver.build(fitted.kernel_, fitted.plots_)
    weights, parts = solver.variance_table([model])[0], list(map(solver.block, range(4)))
    priors = [np.full(axes.shape[1], weights[layer]) for layer, axes in solver.projections.items()]
    features, rows = np.vstack([it.features for it in parts]), np.hstack([it.rows for it in parts])
    full = features * np.hstack([MEAN_VARIANCE, *priors]) @ features.T
    full += linalg.block_diag(*(np.tensordot(weights, it.local_stack, 1) for it in parts))
    inverse, values = np.linalg.inv(full), model.transform.forward(model.values)[rows]
    (solution,), (held_out,) = solver.solve([model])
    np.testing.assert_allclose(solution.plot_weights[rows], inverse @ values, atol=1e-8)
    np.testing.assert_allclose(held_out.variance[rows], 1 / inverse.diagonal())


@pytest.mark.parametrize("is_divided", [False, True])
def test_a_few_units_and_a_whole_map_are_predicted_alike(land, divide, is_divided):
    """They differ in the order of their products, and in their precision."""
    if is_divided:
        divide()
    model = AutoRegressor().fit(land.plots, land.observed)
    units = land.units.sample(10_000, replace=True, random_state=0)
    for few, many in zip(model.predict(units[:8], True), model.predict(units, True), strict=True):
        assert not few.equals(many[:8])
        np.testing.assert_allclose(few, many[:8], rtol=1e-4)


def test_a_fit_serves_for_areas_as_a_new_one_would(land, divide):
    divide()
    model = AutoRegressor().fit(land.plots, land.observed)
    before = model.predict(land.plots, True)
    reused, new = model.as_fit_for_areas(), AutoRegressor(for_areas=True)
    new.fit(land.plots, land.observed)
    assert np.array_equal(reused.error_correlation_root_, new.error_correlation_root_)
    assert np.array_equal(reused.predict(land.plots, True), new.predict(land.plots, True))
    assert np.array_equal(before, model.predict(land.plots, True))


def test_maps_and_errors_are_close_to_the_exact_ones(land, divide, monkeypatch):
    monkeypatch.setattr("standwise.models.gaussian_process.variances.PATCH_PLOTS", 200)
    found = []
    for prepare in (lambda: None, divide):
        prepare()
        model = land.fitted(AutoRegressor())
        found.append((*model.predict(land.units, True), land.estimates(model, land.stands).se))
    (mean, se, areas), (other, other_se, other_areas) = found
    assert 0 < ((other - mean) / se).abs().mean().item() < 0.15
    assert (other_se / se).stack().quantile([0.01, 0.9]).between(0.95, 1.15).all()
    assert (other_areas / areas).stack().between(0.85, 1.35).all()


def test_an_attribute_may_be_unknown_in_a_whole_block(land, divide):
    divide()
    observed = land.observed.where(land.plots["x"] < 200)
    model = AutoRegressor().fit(land.plots.assign(group=np.arange(200) // 4), observed)
    mean, se = pickle.loads(pickle.dumps(model)).predict(land.units, return_std=True)
    assert ((mean - land.truth).abs() < 1.645 * se).mean().item() > 0.8


@pytest.mark.parametrize("columns", [["height"], ["height", "stand"]])
def test_plots_without_coordinates_are_divided_too(land, divide, columns):
    divide()
    mean = AutoRegressor().fit(land.plots[columns], land.observed).predict(land.units[columns])
    assert (mean - land.truth).std().item() < 4.5


def test_donors_are_plots_of_the_block(land, divide):
    divide()
    trees = pd.DataFrame({"plot_id": np.repeat(land.plots.index, 10), "species": "spruce"})
    trees = trees.assign(dbh_cm=np.random.default_rng(0).gamma(10, 2.5, 2000), trees_per_ha=50.0)
    units = land.units.loc[[575, 0, 23, 1]]
    targets = pd.DataFrame({"stems": [400, 500, 600, 700.0], "basal_area": 30.0}, units.index)
    drawn = TreeLists.fit(trees, land.plots).draw(units, targets)
    np.testing.assert_allclose(drawn.weights.sum(axis=1), targets["stems"])
    pd.testing.assert_frame_equal(drawn.targets, targets)
    for row, unit in enumerate(units.itertuples()):
        donors = land.plots.loc[trees["plot_id"].iloc[drawn.weights[[row]].indices]]
        assert (donors[["x", "y"]] - [unit.x, unit.y]).abs().max().max() < 300


def test_parts_that_share_their_errors_keep_their_means(land):
    share = np.random.default_rng(0).dirichlet([1, 2, 3], 200)
    parts = pd.DataFrame(share * land.observed.to_numpy(), land.plots.index, list("abc"))
    observed = land.observed.join(parts)
    (mean, se), (rough, rough_se) = (
        AutoRegressor(parts=names).fit(land.plots, observed).predict(land.units, True)
        for names in ((), list(parts))
    )
    np.testing.assert_allclose(rough["basal_area"], mean["basal_area"])
    np.testing.assert_allclose(rough, mean, rtol=0.02)
    np.testing.assert_allclose(rough_se, se, rtol=0.05)


def test_applicability_keeps_to_a_sample_of_many_plots(land, monkeypatch):
    monkeypatch.setattr("standwise.models.dissimilarity.MAX_PLOTS", 70)
    judge = DissimilarityIndex.fit(land.plots)
    assert len(judge.pool.predictors) <= 70
    assert (judge.score(land.units) > 1).mean() < 0.2
    assert judge.score(land.units.assign(height=60.0)).min() > 1
