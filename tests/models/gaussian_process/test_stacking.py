"""The extra trees of a large survey, and terrain in the Matérn component, against known truth."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesRegressor

from standwise import AutoRegressor
from standwise.models.covariate_gaps import WithCovariates
from standwise.models.gaussian_process.extra_trees import ExtraTrees
from standwise.models.gaussian_process.stacking import Stacking
from standwise.models.scores import Z90
from standwise.workflow.model_file.estimator_keys import FITTED_ESTIMATOR, GAUSSIAN_PROCESS


def forest(count, seed):
    """Return units and their attributes. Fir grows only in tall stands of middling moisture."""
    random = np.random.default_rng(seed)
    ranges = {"p95": (8, 35), "cover": (30, 100), "moisture": (0, 1), "x": (0, 5e3), "y": (0, 5e3)}
    units = pd.DataFrame({name: random.uniform(*ends, count) for name, ends in ranges.items()})
    units[["m1", "m2", "m3"]] = random.normal(size=(count, 3))
    volume = 0.15 * units["p95"] * units["cover"]
    has_fir = units["moisture"].between(0.5, 0.7) & (units["p95"] > 18)
    expected = pd.DataFrame({"volume": volume, "fir": 0.6 * volume * has_fir})
    return units, expected * random.gamma(25, 0.04, expected.shape)


def rmse(errors):
    return np.sqrt((errors**2).mean())


@pytest.fixture(scope="module")
def survey():
    return forest(1200, seed=0)


@pytest.fixture(scope="module")
def cells():
    return forest(3000, seed=1)


@pytest.fixture(scope="module")
def stacked(survey):
    return AutoRegressor().fit(*survey)


@pytest.fixture(scope="module")
def process(survey):
    return AutoRegressor(extra_trees=False).fit(*survey)


def test_the_stack_is_as_good_as_the_better_of_its_parts(survey, cells, stacked, process):
    (plots, observed), (units, truth) = survey, cells
    of_stack, of_process = (rmse(model.predict(units) - truth) for model in (stacked, process))
    assert of_stack["fir"] < 0.8 * of_process["fir"]
    assert of_stack["volume"] < 1.01 * of_process["volume"]
    for name in truth:
        trees = ExtraTreesRegressor(50, min_samples_leaf=3, max_features=0.5, random_state=0)
        predicted = trees.fit(plots, observed[name]).predict(units)
        assert of_stack[name] < rmse(predicted - truth[name])
    assert "extremely randomised trees" in stacked.describe()[-1]


def test_means_are_unbiased_and_errors_calibrated(cells, stacked):
    units, truth = cells
    mean, se = stacked.predict(units, return_std=True)
    assert (mean >= 0).all(axis=None)
    # The mean error is uncertain by the luck of both the 1,200 plots and the 3,000 cells.
    se_of_bias = rmse(mean - truth) * np.sqrt(1 / 1200 + 1 / 3000)
    assert ((mean - truth).mean().abs() < 3 * se_of_bias).all()
    assert (rmse(mean - truth) / rmse(se)).between(0.85, 1.15).all()
    is_held = (mean - truth).abs() <= Z90 * se
    assert 0.87 < is_held["volume"].mean() < 0.93
    # Most cells have no fir, and any interval that reaches zero holds those.
    assert is_held["fir"][mean["fir"] > mean["fir"].mean()].mean() > 0.85


def test_bare_ground_gains_no_trees(survey, cells):
    model = AutoRegressor(canopy=("p95", "cover")).fit(*survey)
    assert "fir" in model.stacking_.blends
    assert (model.predict(cells[0].assign(cover=0.0, moisture=0.6)) == 0).all(axis=None)


@pytest.mark.parametrize("beyond", [{"cover": 0.0}, {"p95": 0.0}, {"x": 1e5}, {"x": np.nan}])
def test_units_unlike_any_plot_do_without_the_trees(cells, stacked, process, beyond):
    units = cells[0].assign(**beyond)
    for with_trees, without in zip(
        stacked.predict(units, True), process.predict(units, True), strict=True
    ):
        pd.testing.assert_frame_equal(with_trees, without)


def test_a_thousand_plots_are_not_stacked(survey):
    plots, observed = survey
    assert AutoRegressor().fit(plots[:1000], observed[["fir"]][:1000]).stacking_ is None


def test_an_attribute_with_gaps_is_stacked_if_enough_plots_have_it(survey, cells, process):
    (plots, observed), (units, truth) = survey, cells
    fir = observed["fir"]
    gappy = pd.DataFrame({"same": 1.0, "few": fir[:300], "most": fir[100:]}, plots.index)
    model = AutoRegressor().fit(plots, gappy)
    assert list(model.stacking_.blends) == ["most"]
    mean = model.predict(units)
    assert (mean["same"] == 1).all()
    assert rmse(mean["most"] - truth["fir"]) < 0.8 * rmse(process.predict(units) - truth)["fir"]


def test_a_cell_does_not_depend_on_the_others_in_its_block(cells, stacked):
    units, _ = cells
    pd.testing.assert_frame_equal(
        stacked.predict(units[::-7]), stacked.predict(units)[::-7], rtol=1e-9
    )


@pytest.mark.parametrize("groups", [None, np.arange(1200) // 4])
def test_the_trees_do_not_depend_on_the_order_of_the_plots(survey, process, groups):
    _, observed = survey
    rough = observed["fir"] / 2 + observed["fir"].mean() * np.linspace(0, 1, 1200)

    def fit(rows):
        stacking, held_out = Stacking.fit(
            process.kernel_,
            process.plots_.take(rows),
            observed.iloc[rows],
            {"fir": rough.to_numpy()[rows]},
            groups=None if groups is None else pd.factorize(groups[rows])[0],
            pooling=None,
            seed=0,
        )
        return stacking.trees.feature, held_out["fir"][np.argsort(rows)]

    splits, held_out = fit(np.arange(1200))
    other_splits, other_held_out = fit(np.random.default_rng(0).permutation(1200))
    np.testing.assert_array_equal(other_splits, splits)
    np.testing.assert_allclose(other_held_out, held_out, rtol=1e-9)


def test_a_plot_is_never_predicted_from_its_own_group():
    """Each group is four copies of a plot whose value is noise, which only a leak could predict."""
    random, groups = np.random.default_rng(0), np.arange(1200) // 4
    predictors, values = random.normal(size=(300, 3))[groups], random.normal(size=(300, 1))[groups]
    trees, is_out_of_bag = ExtraTrees.fit(predictors, values, groups, seed=0)
    held_out = trees.predict_out_of_bag(predictors, values, groups, is_out_of_bag)
    fitted = trees.predict(predictors, trees.leaf_means(predictors, values))
    assert abs(np.corrcoef(held_out.T, values.T)[0, 1]) < 0.15
    assert np.corrcoef(fitted.T, values.T)[0, 1] > 0.9


def test_the_size_of_the_forest_is_bounded(monkeypatch):
    monkeypatch.setattr("standwise.models.gaussian_process.extra_trees.MAX_BAG_PLOTS", 50)
    predictors = np.random.default_rng(0).normal(size=(2000, 3))
    trees, _ = ExtraTrees.fit(predictors, predictors[:, :1], np.arange(2000), seed=0)
    assert len(trees.feature) < 50 * len(trees.roots)


def test_a_saved_model_needs_no_tree_to_be_grown(survey, cells, monkeypatch):
    """Not even for the cells that lack a covariate, for which the model is fitted again."""
    plots, observed = survey
    plots = plots.assign(moisture=plots["moisture"].mask(plots.index % 20 == 0))
    units = cells[0].assign(moisture=cells[0]["moisture"].mask(cells[0].index % 2 == 0))
    model = WithCovariates(AutoRegressor(), {"soil": ["moisture"]})
    monkeypatch.setattr(WithCovariates, "_informative", lambda self: ["soil"])
    before = model.fit(plots, observed).predict(units, return_std=True)
    assert model.full_fit_.stacking_ is not None
    text = json.dumps(FITTED_ESTIMATOR.write(model), allow_nan=False)

    monkeypatch.delattr(ExtraTrees, "fit")
    after = FITTED_ESTIMATOR.read(json.loads(text)).predict(units, return_std=True)
    for again, first in zip(after, before, strict=True):
        assert first.notna().all(axis=None)
        pd.testing.assert_frame_equal(again, first, rtol=1e-9)


def test_an_older_file_has_no_trees_or_curved_terrain_even_when_fitted_again(cells, process):
    stored = GAUSSIAN_PROCESS.write(process)
    del stored["stacking"], stored["kernel"]["terrain_weight"]
    del stored["settings"]["extra_trees"], stored["settings"]["curved_terrain"]
    opened = GAUSSIAN_PROCESS.read(stored)
    pd.testing.assert_frame_equal(opened.predict(cells[0]), process.predict(cells[0]))
    assert not clone(opened).extra_trees
    assert not clone(opened).curved_terrain


def test_terrain_joins_the_curve_only_where_it_matters():
    units, observed = forest(1400, seed=2)
    units = units.rename(columns={"moisture": "elevation"})
    in_a_belt = observed["volume"] * np.exp(-(((units["elevation"] - 0.5) / 0.3) ** 2))
    plots, others = units[:400], units[400:]

    curved = AutoRegressor().fit(plots, in_a_belt[:400])
    straight = AutoRegressor(curved_terrain=False).fit(plots, in_a_belt[:400])
    errors = [rmse(model.predict(others) - in_a_belt[400:]) for model in (curved, straight)]
    assert errors[0] < 0.8 * errors[1]
    assert replace(curved.kernel_, terrain_weight=0.0) == straight.kernel_
    assert AutoRegressor().fit(plots, observed["volume"][:400]).kernel_.terrain_weight == 0
    assert AutoRegressor().fit(plots[:299], in_a_belt[:299]).kernel_.terrain_weight == 0
