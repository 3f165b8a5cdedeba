import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from plot_forests import basal_areas, expected_basal_area, random_units
from scipy import optimize, stats
from scipy.spatial.distance import cdist
from sklearn.linear_model import Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

from standwise import AutoRegressor
from standwise.errors import InputError
from standwise.lidar.metrics import METRICS, metric_names
from standwise.models.gaussian_process import variances
from standwise.models.gaussian_process.kernel import BASIC_COMPONENTS, MEAN_VARIANCE
from standwise.models.gaussian_process.solver import Solver
from standwise.models.gaussian_process.transform import PowerTransform
from standwise.models.methods import METHODS
from standwise.workflow.model_file.estimator_keys import GAUSSIAN_PROCESS

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def rmse(errors):
    return np.sqrt(np.mean(np.square(errors)))


def spatial_field(rng, xy, range_m):
    return np.linalg.cholesky(np.exp(-cdist(xy, xy) / range_m)) @ rng.normal(size=len(xy))


@parametrize_with_checks([AutoRegressor()])
def test_follows_scikit_learns_conventions(estimator, check):
    check(estimator)


def test_default_predictors_exist_and_mean_the_same_on_plots_and_cells():
    method = METHODS["auto"]
    chosen = method.predictors(metric_names("all") + metric_names("layers"))
    named = {name for name in method.metrics if not name.endswith("_")}
    assert named < {*chosen, "no_foliage"}
    assert not any(METRICS[name].is_count or "intensity" in METRICS[name].fields for name in chosen)


def test_predictions_are_close_unbiased_and_honest_about_their_error(rng):
    misses, biases, held = [], [], []
    for _ in range(8):
        plots, cells = random_units(rng, 80), random_units(rng, 1000)
        observed = basal_areas(rng, plots, cv=0.25)
        predicted, se = AutoRegressor().fit(plots, observed).predict(cells, return_std=True)
        sampling_error = observed.mean().item() / expected_basal_area(plots).mean() - 1
        mean, truth = predicted["basal_area"], expected_basal_area(cells)
        misses.append(rmse(mean / truth - 1))
        biases.append(mean.mean() / truth.mean() - 1 - sampling_error)
        errors = (predicted - basal_areas(rng, cells, cv=0.25)) / se
        held.append((errors.abs() < 1.645).mean())
    assert np.mean(misses) < 0.1
    assert abs(np.mean(biases)) < 0.01
    assert 0.87 < np.mean(held) < 0.94


def test_the_linear_term_alone_is_ridge_regression(rng):
    plots = random_units(rng, 11)[["p90", "cover", "noise"]]
    cells = (plots + plots.iloc[0]) / 2
    signed = basal_areas(rng, plots) - 30
    method = AutoRegressor().fit(plots, signed)
    fitted = method.models_["basal_area"].variances
    ridge = Ridge(fitted["noise"] / fitted["linear"]).fit(
        method.plots_.canopy, signed["basal_area"]
    )
    expected = ridge.predict(method.kernel_.inputs(cells).canopy)
    np.testing.assert_allclose(method.predict(cells)["basal_area"], expected, atol=0.01)


def test_variances_are_those_that_a_general_optimiser_finds(rng):
    xy, x = rng.uniform(0, 1, (60, 2)), rng.normal(size=(60, 3)) / 3**0.5
    names = ["linear", "short_range", "noise"]
    matrices = np.array([x @ x.T, np.exp(-cdist(xy, xy) / 0.2), np.eye(60)])
    values = stats.zscore(x.sum(axis=1) + spatial_field(rng, xy, 0.2) + rng.normal(0, 0.5, 60))
    median, sd = np.transpose([variances.PRIORS[name] for name in names])

    def deviance(logs):
        covariance = np.tensordot(np.exp(logs), matrices, 1) + MEAN_VARIANCE
        prior = stats.norm.logpdf(logs, np.log(median), sd).sum()
        return -2 * (stats.multivariate_normal.logpdf(values, cov=covariance) + prior)

    stack = np.zeros((len(BASIC_COMPONENTS), 60, 60))
    stack[[BASIC_COMPONENTS.index(name) for name in names]] = matrices
    ours = list(variances.fit_variances(names, stack, values)[0].values())
    assert deviance(np.log(ours)) < optimize.minimize(deviance, np.log(median)).fun + 0.1


@pytest.mark.parametrize("groups", [None, np.arange(40) // 4])
def test_inner_held_out_values_equal_those_of_solving_without_the_plots(rng, groups):
    plots = random_units(rng, 40)
    method = AutoRegressor().fit(plots, basal_areas(rng, plots))
    model = replace(method.models_["basal_area"], bias_factor=1.0, se_factor=1.0)
    mean, se = model.transform.back(
        *Solver.build(method.kernel_, method.plots_).solve([model], groups)[1][0][2:]
    )
    left_out = 1 if groups is None else 4
    method.models_["basal_area"] = replace(
        model, rows=model.rows[left_out:], values=model.values[left_out:]
    )
    del method._posterior
    refitted = method.predict(plots[:1], return_std=True)
    np.testing.assert_allclose([mean[0], se[0]], np.ravel(refitted))


def test_the_way_back_from_square_roots_adds_the_variance():
    scale = PowerTransform(power=0.5, shift=0, mean=10, sd=1, minimum=0, maximum=400)
    mean, sd = scale.back(np.array([2.0]), np.array([1.5]))
    np.testing.assert_allclose([mean[0], sd[0] ** 2], [144 + 1.5, 4 * 144 * 1.5 + 2 * 1.5**2])


def test_the_scale_follows_the_errors(rng):
    plots = random_units(rng, 150)
    height = plots["p90"]
    attributes = pd.DataFrame(
        {
            "even": 10 * height - 80 + rng.normal(0, 4, 150),
            "growing": np.exp(height / 8 + rng.normal(0, 0.3, 150)),
            "signed": height - 20 + rng.normal(0, 1, 150),
        }
    )
    models = AutoRegressor().fit(plots, attributes).models_
    assert [model.transform.power for model in models.values()] == [1, 0.25, 1]


def test_the_spatial_term_helps_near_plots_and_does_no_harm_far_away(rng):
    gains = []
    for _ in range(4):
        units = random_units(rng, 300)
        values = basal_areas(rng, units, cv=0.05)
        values["basal_area"] *= np.exp(0.15 * spatial_field(rng, units[["x", "y"]], 200))
        plots, near = units[:100], units[100:]
        spatial = AutoRegressor().fit(plots, values[:100])
        plain = AutoRegressor().fit(plots.drop(columns=["x", "y"]), values[:100]).predict(near)
        at_near, near_se = spatial.predict(near, return_std=True)
        at_far, far_se = spatial.predict(near.assign(x=near["x"] + 1e5), return_std=True)
        gains.append(
            [rmse(it - values[100:]) / rmse(plain - values[100:]) for it in (at_near, at_far)]
        )
        assert far_se.mean().item() > 1.2 * near_se.mean().item()
    near_ratio, far_ratio = np.mean(gains, axis=0)
    assert near_ratio < 0.8
    assert far_ratio < 1.03


def test_plots_inform_their_own_stand(rng):
    plots = random_units(rng, 90).drop(columns=["x", "y"]).assign(stand=np.arange(90) % 15)
    values = basal_areas(rng, plots, cv=0.05)
    values["basal_area"] *= np.where(plots["stand"] % 2, 1.2, 0.8)
    alike = plots.iloc[[0, 0, 0]].assign(stand=[0, -1, 1])
    mean, se = AutoRegressor().fit(plots, values).predict(alike, return_std=True)
    poor, unknown, rich = mean["basal_area"]
    assert poor < unknown < rich
    assert rich / poor == pytest.approx(1.5, rel=0.1)
    assert se["basal_area"].argmax() == 1


def test_extrapolation_is_bounded_and_terrain_stops_at_the_plots_range(rng):
    plots = random_units(rng, 60)
    values = basal_areas(rng, plots).mul(plots["elevation"] / 500, axis=0)
    method, some = AutoRegressor().fit(plots, values), plots[:5]
    wild = method.predict(some.assign(p90=[1e6, -1e6, 300, 0, 60], cover=1e4))
    assert wild["basal_area"].between(0, 1.35 * values.max().item()).all()
    highest = some.assign(elevation=plots["elevation"].max())
    summit = some.assign(elevation=4000)
    pd.testing.assert_frame_equal(method.predict(summit), method.predict(highest))


def test_a_rare_species_is_never_predicted_far_worse_than_by_its_mean(rng):
    for _ in range(20):
        units = random_units(rng, 215)
        present = rng.random(215) < np.where(units["p90"] > 30, 0.4, 0.05)
        present[0] = True
        values = pd.DataFrame({"yew": present * rng.lognormal(1, 1, 215)}, units.index)
        method = AutoRegressor().fit(units[:15], values[:15])
        errors = method.predict(units) - values
        assert method.models_["yew"].transform.power == 0.5
        assert rmse(errors[15:]) < 1.5 * rmse(values[15:] - values[:15].mean())


def test_few_plots_show_a_hump_in_few_predictors(rng):
    units = random_units(rng, 225)[["p90", "cover"]]
    stems = 300 + 900 * np.exp(-(((units[["p90"]] - 22) / 6) ** 2))
    observed = stems[:25] * rng.lognormal(0, 0.1, (25, 1))
    predicted = AutoRegressor().fit(units[:25], observed).predict(units)
    assert rmse(predicted - stems) < 0.5 * stems.std().item()


def test_a_no_data_code_on_one_plot_does_not_cost_the_predictor(rng):
    plots, cells = random_units(rng, 60), random_units(rng, 300)
    spoilt = plots.assign(p90=np.r_[-9999, plots["p90"][1:]])
    predicted = AutoRegressor().fit(spoilt, basal_areas(rng, plots)).predict(cells)
    truth = expected_basal_area(cells)
    assert rmse(predicted["basal_area"] - truth) < 0.4 * truth.std()


AWKWARD = {
    "constant": lambda x, rng: x.assign(same=0.1),
    "collinear": lambda x, rng: x.assign(twice=2 * x["p90"], both=x["p90"] + x["cover"]),
    "more than plots": lambda x, rng: x.join(
        pd.DataFrame(x[["p90"]].to_numpy() + rng.normal(0, 5, (len(x), 60)), x.index).add_prefix(
            "h"
        )
    ),
    "huge": lambda x, rng: x * 1e9,
}


@pytest.mark.parametrize("change", AWKWARD.values(), ids=AWKWARD)
def test_awkward_predictors_still_beat_the_mean(rng, change):
    units = random_units(rng, 140)
    values = basal_areas(rng, units)
    units = change(units.drop(columns=["x", "y"]), rng).join(units[["x", "y"]])
    method = AutoRegressor().fit(units[:40], values[:40])
    assert rmse(method.predict(units)[40:] - values[40:]) < 0.7 * values.std().item()


@pytest.mark.parametrize("count", [1, 4, 5, 12, 45])
@pytest.mark.parametrize("columns", [[], ["elevation"], ["p90", "cover", "elevation"]])
def test_awkward_attributes_and_few_plots_are_fitted_described_and_saved(rng, count, columns):
    units = random_units(rng, 60)
    exact, units = expected_basal_area(units)[:count], units[[*columns, "x", "y"]]
    x, y = units[["x", "y"]].to_numpy()[np.arange(count) // 2].T
    plots = units[:count].assign(x=x, y=y)
    attributes = pd.DataFrame(
        {
            "exact": exact,
            "rare": np.eye(1, count)[0] * 7,
            "gappy": np.where(np.arange(count) % 3, np.nan, exact),
            "zero": 0.0,
            "absent": np.nan,
        },
        plots.index,
    )
    method = AutoRegressor().fit(plots, attributes)
    mean, se = method.predict(units, return_std=True)
    assert (mean.drop(columns="absent") >= 0).all(axis=None)
    assert (mean["zero"] == 0).all()
    assert mean["absent"].isna().all()
    assert count == 1 or (se["exact"] > 0).all()
    sentence = next(line for line in method.describe() if line.startswith("exact"))
    assert ("simpler model" in sentence) == (count < 30)

    saved = GAUSSIAN_PROCESS.read(
        json.loads(json.dumps(GAUSSIAN_PROCESS.write(method), allow_nan=False))
    )
    for again, before in zip(saved.predict(units, return_std=True), (mean, se), strict=True):
        pd.testing.assert_frame_equal(again, before)
    assert saved.describe() == method.describe()


def test_units_and_the_order_of_plots_and_columns_do_not_matter(rng):
    plots, cells = random_units(rng, 50), random_units(rng, 2000)
    values, order = basal_areas(rng, plots), rng.permutation(50)
    expected = AutoRegressor().fit(plots, values).predict(cells)
    in_feet = AutoRegressor().fit(plots.iloc[order, ::-1], 4.356 * values.iloc[order])
    pd.testing.assert_frame_equal(in_feet.predict(cells.iloc[:, ::-1]) / 4.356, expected)


def test_a_larger_unit_has_a_smaller_error(rng):
    plots = random_units(rng, 50).assign(area_m2=400.0)
    cells = random_units(rng, 1).iloc[[0, 0]].assign(area_m2=[400.0, 1600])
    _, se = AutoRegressor().fit(plots, basal_areas(rng, plots)).predict(cells, return_std=True)
    small, large = se["basal_area"]
    assert 0.5 * small < large < 0.8 * small


def test_the_description_names_what_matters(rng):
    plots = random_units(rng, 80)
    overview, sentence = AutoRegressor().fit(plots, basal_areas(rng, plots)).describe()
    assert "ridge regression on 4 predictors" in overview
    assert "leans most on p90 (+), cover (+)" in sentence


def test_too_many_plots_are_refused(rng):
    plots = random_units(rng, 50_001)
    with pytest.raises(InputError, match="50,001 plots"):
        AutoRegressor().fit(plots, basal_areas(rng, plots))


def test_a_refit_forgets_the_first_fit(rng):
    first, second = random_units(rng, 30), random_units(rng, 30)
    model, values = AutoRegressor().fit(first, basal_areas(rng, first)), basal_areas(rng, second)
    model.predict(first)
    expected = AutoRegressor().fit(second, values).predict(first)
    pd.testing.assert_frame_equal(model.fit(second, values).predict(first), expected)
