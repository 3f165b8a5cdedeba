"""Standard errors of stands and totals."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from landscapes import landscape, stands_of
from shapely import box

from standwise.errors import InputError
from standwise.models.areas import ResidualErrors, cut_areas, model_assisted
from standwise.models.areas.spread import Spread
from standwise.models.areas.variance import Blocks, mean_squared_errors
from standwise.models.method import Units
from standwise.models.methods.spatial import SpatialMethod
from standwise.models.scores import score
from standwise.models.spatial.covariance import Parameters, Sites


@pytest.fixture(scope="module")
def land():
    return landscape(0)


def spatial_errors(land, areas):
    method = SpatialMethod().fit(land.plots, land.observed)
    predicted = method.predict(land.units).mean
    return predicted, method.area_se(areas, land.cells, land.units, predicted)


def residual_errors(land, areas):
    """A given line, which is wrong in level and so needs the error of its mean."""
    predicted, held_out = (
        (11 + 1.2 * units.predictors).set_axis(["basal_area"], axis=1)
        for units in (land.units, land.plots)
    )
    errors = ResidualErrors.fit(land.plots, land.observed, held_out)
    return predicted, errors.area_se(areas, land.cells, land.units, predicted)


def test_block_errors_equal_those_from_the_full_matrices(land):
    areas = cut_areas(land.cells, land.stands.assign(group=["a", "b"] * 8))
    scale = np.sqrt(land.truth["basal_area"].to_numpy() / 30)
    design = np.column_stack([np.ones(len(scale)), land.units.predictors]) / scale[:, None]
    cells = Sites(land.units.xy_m, design, np.full(len(scale), 0.5), land.units.stand)
    plots = replace(cells, noise=np.ones(len(scale))).take(land.observed.index.to_numpy())
    response = np.random.default_rng(0).normal(size=len(plots))
    parameters = Parameters("exponential", 3.0, 2.0, 90.0, stand_variance=1.5)

    blocks = Blocks.of(areas, land.cells, cells.xy, design, scale, 0.5, plots.stand)
    kriged, unkriged = (
        mean_squared_errors(blocks, plots, response, {parameters: 1.0}, mapped)
        for mapped in (parameters, np.zeros(19))
    )

    b = areas.weights.toarray() * scale
    among, between = parameters.among(plots), parameters.between(plots, cells) @ b.T
    system = np.block([[among, plots.design], [plots.design.T, np.zeros((2, 2))]])
    weights = np.linalg.solve(system, np.vstack([between, design.T @ b.T]))[:-2]
    expected = np.diag(
        b @ parameters.among(cells) @ b.T - 2 * weights.T @ between + weights.T @ among @ weights
    )
    np.testing.assert_allclose(kriged, expected)
    np.testing.assert_allclose(unkriged, expected + (response @ weights) ** 2)


@pytest.mark.parametrize("errors_of", [spatial_errors, residual_errors])
def test_intervals_hold_the_true_stand_means(errors_of):
    rows = []
    for seed in range(12):
        land = landscape(seed, spatial_sd=seed % 3 * 1.5, stand_sd=seed % 4)
        areas = cut_areas(land.cells, land.stands)
        predicted, se = errors_of(land, areas)
        rows.append(np.hstack([areas.weights @ land.truth, areas.weights @ predicted, se])[:-1])
    assert 0.85 <= score(*np.vstack(rows).T)["pic90"] <= 0.97


def test_the_whole_area_keeps_the_error_of_the_mean_level(land):
    far = replace(land, plots=replace(land.plots, xy_m=land.plots.xy_m + 1e5, stand=None))
    areas = cut_areas(land.cells, None)
    near_se, far_se = (spatial_errors(case, areas)[1].iloc[0, 0] for case in (land, far))
    assert 3 / np.sqrt(60) * 0.8 < near_se < far_se


def test_growing_errors_and_a_curved_trend_leave_no_bias_far_from_the_plots():
    random = np.random.default_rng(0)
    height = pd.DataFrame({"height": random.uniform(5, 35, 120)})
    volume = 0.5 * height**2 * random.lognormal(0, 0.1, height.shape)
    plots = Units(height, random.uniform(0, 1000, (120, 2)))
    method = SpatialMethod().fit(plots, volume.set_axis(["volume"], axis=1))
    far = method.predict(replace(plots, xy_m=plots.xy_m + 1e6)).mean
    assert far["volume"].mean() == pytest.approx(volume["height"].mean(), rel=0.03)


def test_a_stand_unlike_the_plots_has_a_larger_error(land):
    areas = cut_areas(land.cells, land.stands)
    taller = land.units.predictors.add(100 * (land.units.stand == 5), axis=0)
    unlike = replace(land, units=replace(land.units, predictors=taller))
    for errors_of in (spatial_errors, residual_errors):
        usual, larger = (errors_of(case, areas)[1]["basal_area"] for case in (land, unlike))
        assert larger[5] > 2 * usual[5] and larger[0] == pytest.approx(usual[0])


def test_errors_follow_the_units_when_the_grid_is_in_another_crs(land):
    areas = cut_areas(land.cells, land.stands)
    plots, units = (replace(part, xy_m=part.xy_m + 5e6) for part in (land.plots, land.units))
    moved = spatial_errors(replace(land, plots=plots, units=units), areas)[1]
    np.testing.assert_allclose(moved, spatial_errors(land, areas)[1], rtol=1e-6)


def test_a_clearcut_has_a_small_error_and_unmapped_or_treeless_stands_have_none(land):
    stands = stands_of(box(0, 0, 120, 120), box(120, 0, 240, 120), box(-90, -90, -10, -10))
    areas = cut_areas(land.cells, stands)
    units = replace(land.units, stand=areas.stand)
    observed = land.observed.assign(qmd=land.observed["basal_area"].where(land.plots.stand > 0))
    method = SpatialMethod().fit(replace(land.plots, stand=None), observed)
    predicted = method.predict(units).mean
    predicted.loc[areas.stand == 0] = [0.0, np.nan]
    se = method.area_se(areas, land.cells, units, predicted)
    assert se["basal_area"][0] < 0.1 * se["basal_area"][1]
    np.testing.assert_array_equal(se.isna().T, [[0, 0, 1, 0], [1, 0, 1, 0]])
    assert se["qmd"][3] == pytest.approx(se["qmd"][1])


def test_a_prediction_of_nothing_is_trusted_as_far_as_plots_or_lidar_bear_it_out(land):
    areas = cut_areas(land.cells, land.stands)
    missed = land.units.stand < 2
    predicted = land.truth.mul(~missed, axis=0)
    held_out = predicted.loc[land.observed.index]
    errors = ResidualErrors.fit(land.plots, land.observed, held_out)
    doubted, seen_open = (
        errors.area_se(areas, land.cells, land.units, predicted, share)["basal_area"][0]
        for share in (None, 1.0 - missed)
    )
    assert doubted > 15 and seen_open < 0.1 * doubted


def test_a_stand_smaller_than_a_cell_is_less_certain_than_the_cell(land):
    areas = cut_areas(
        land.cells, stands_of(box(20, 20, 40, 40), box(25, 25, 35, 35), box(30, 30, 31, 31))
    )
    cell, quarter, sliver, _ = residual_errors(land, areas)[1]["basal_area"]
    assert 1.5 * cell < quarter <= sliver < 1.5 * quarter


def test_spread_is_found_where_it_exists_and_only_there():
    random = np.random.default_rng(0)
    predicted = random.uniform(10, 60, 2000)
    noise, ends = random.normal(size=2000), np.array([15.0, 60.0])
    for sd, ratio in ((0.15 * predicted, 4), (2.0, 1)):
        low, high = Spread.fit(predicted + sd * noise, predicted).scale(ends)
        assert high / low == pytest.approx(ratio, rel=0.25)


def test_saved_models_give_the_same_numbers(land):
    areas = cut_areas(land.cells, land.stands)
    for covariance in ("spherical", "none"):
        method = SpatialMethod(covariance).fit(land.plots, land.observed)
        loaded = SpatialMethod.from_dict(json.loads(json.dumps(method.to_dict(), allow_nan=False)))
        predicted = method.predict(land.units)
        pd.testing.assert_frame_equal(loaded.predict(land.units).se, predicted.se)
        assert loaded.describe() == method.describe()
    errors = ResidualErrors.fit(land.plots, land.observed, method.predict(land.plots).mean)
    reloaded = ResidualErrors.from_dict(json.loads(json.dumps(errors.to_dict(), allow_nan=False)))
    for pair in ((method, loaded), (errors, reloaded)):
        first, second = (m.area_se(areas, land.cells, land.units, predicted.mean) for m in pair)
        pd.testing.assert_frame_equal(first, second)


def test_spatial_and_stand_effects_improve_on_regression():
    land = landscape(3, plots=150, spatial_sd=4, stand_sd=4, nugget_sd=1)
    methods = [
        SpatialMethod(name).fit(land.plots, land.observed) for name in ("exponential", "none")
    ]
    predictions = [method.predict(land.units) for method in methods]
    kriged, plain = (score(land.truth, each.mean, each.se) for each in predictions)
    assert kriged["rmse"] < 0.6 * plain["rmse"] and kriged["pic90"] > 0.85
    assert "shared within stands" in methods[0].describe()[1]


def test_an_attribute_known_on_one_plot_is_missing_and_said_to_be(land):
    observed = land.observed.assign(rare=[1.0] + [np.nan] * 59)
    method = SpatialMethod().fit(land.plots, observed)
    assert method.predict(land.units).mean.isna().all().tolist() == [False, True]
    assert "rare is known on fewer than two plots" in method.describe()[-1]


def test_a_constant_attribute_is_not_said_to_have_a_spatial_pattern(land):
    attributes = land.observed.assign(absent=0.0, constant=7.0)
    sentences = SpatialMethod().fit(land.plots, attributes).describe()
    exact = [sentence.split(",")[0] for sentence in sentences if "exactly" in sentence]
    assert exact == ["For absent", "For constant"]


def test_no_covariance_is_least_squares_and_needs_no_coordinates(land):
    height, observed = land.plots.predictors["height"], land.observed["basal_area"]
    bare = Units(land.plots.predictors)
    predicted = SpatialMethod("none").fit(bare, land.observed).predict(bare).mean
    line = np.polyfit(height, observed, 1)
    np.testing.assert_allclose(predicted["basal_area"], np.polyval(line, height))
    with pytest.raises(InputError, match="needs the x and y"):
        SpatialMethod().fit(bare, land.observed)


def test_only_signed_attributes_are_predicted_negative(land):
    observed = land.observed.assign(change=land.observed["basal_area"] - 35)
    low = replace(land.units, predictors=land.units.predictors - 100)
    predicted = SpatialMethod().fit(land.plots, observed).predict(low)
    assert (predicted.mean["basal_area"] == 0).all() and (predicted.mean["change"] < 0).all()
    assert (predicted.se > 0).all(axis=None)


@pytest.mark.parametrize("plots", [2, 3, 5, 8])
def test_very_few_plots_and_absent_species_still_give_finite_errors(plots):
    land = landscape(1, plots=plots)
    land.observed = land.observed.assign(absent=0.0, constant=7.0)
    predicted, se = spatial_errors(land, cut_areas(land.cells, land.stands))
    assert np.isfinite(se).all(axis=None) and (se["basal_area"] > 0.5).all()
    np.testing.assert_allclose(predicted[["absent", "constant"]] - [0, 7], 0, atol=1e-9)
    np.testing.assert_allclose(se[["absent", "constant"]], 0, atol=1e-6)


def test_model_assisted_error_is_by_cluster():
    residuals = np.array([1.0, 1.0, 3.0, 3.0, 8.0, 8.0, np.nan])
    by_plot = model_assisted(10, residuals, np.zeros(7))
    by_cluster = model_assisted(10, residuals, np.zeros(7), list("aabbccd"))
    assert by_plot == pytest.approx((14, np.nanstd(residuals, ddof=1) / np.sqrt(6)))
    assert by_cluster == pytest.approx((14, np.std([1, 3, 8], ddof=1) / np.sqrt(3)))
