"""Errors of stands and totals, against full matrices and against simulated truth."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from landscapes import landscape, stands_of
from scipy import sparse
from shapely import box

from standwise import AutoRegressor, NeighbourImputer, ScreenedRidge, SpatialRegressor
from standwise.attributes import ATTRIBUTES, timber
from standwise.estimation.joint_error import Averaging
from standwise.estimation.stand_errors import StandErrors
from standwise.inventory.model import Inventory
from standwise.models.areas import model_assisted
from standwise.models.gaussian_process.kernel import covariance
from standwise.models.scores import score

ESTIMATORS = [AutoRegressor(), NeighbourImputer(), SpatialRegressor(amounts=True), ScreenedRidge()]


@pytest.fixture(scope="module")
def land():
    return landscape(0)


def test_drawn_errors_are_close_to_those_from_the_full_matrices(land):
    """One seed's draws leave about 4% of chance in a standard error, and 120 seeds' 0.3%."""
    stands = stands_of(box(0, 0, 120, 120), box(120, 0, 480, 480))
    models = [land.fitted(AutoRegressor(), seed=seed) for seed in range(120)]
    found = [land.estimates(model, stands).se["basal_area"] for model in models]
    auto = StandErrors.of(models[0]).default.estimator_
    units = land.units.assign(stand=np.where(land.units["x"] < 120, "s0", "s1"))
    mixed, places = auto.models_["basal_area"], auto.kernel_.inputs(units)
    among, between, own = (
        covariance(mixed.variances, it)
        for it in (
            auto.kernel_.among(auto.plots_),
            auto.kernel_.between(places, auto.plots_),
            auto.kernel_.among(places),
        )
    )
    errors = own - between @ np.linalg.solve(among, between.T)
    predicted = models[0].predict(units)["basal_area"].to_numpy()
    slopes = mixed.transform.slope(predicted) * mixed.se_factor
    small, large = (units["x"] < 120) & (units["y"] < 120), units["x"] > 120
    for inside, se, tolerance in zip(
        (small, large, small | large), np.mean(found, axis=0), (0.01, 0.03, 0.03), strict=True
    ):
        loads = slopes * inside / inside.sum()
        assert se == pytest.approx(np.sqrt(loads @ errors @ loads), rel=tolerance)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda it: type(it).__name__)
def test_intervals_hold_the_true_stand_means(estimator):
    rows = []
    for land in map(landscape, range(12)):
        found = land.estimates(land.fitted(estimator), land.stands)
        true = land.truth["basal_area"].groupby(land.units["stand"]).mean()[land.stands["stand_id"]]
        rows += zip(true, found.mean["basal_area"], found.se["basal_area"], strict=False)
    assert 0.84 <= score(*np.transpose(rows))["pic90"] <= 0.97


def test_the_whole_area_keeps_the_error_of_the_mean_level(land):
    se = land.estimates(land.fitted(AutoRegressor()), land.stands).se["basal_area"]
    assert 3 / np.sqrt(60) < se.iloc[-1] < 0.5 * se.iloc[:-1].mean()


@pytest.mark.parametrize("estimator", ESTIMATORS[:3], ids=lambda it: type(it).__name__)
def test_a_stand_unlike_the_plots_has_a_larger_error(land, estimator):
    model, taller = (
        land.fitted(estimator),
        land.units["height"] + 100 * (land.units["stand"] == "s5"),
    )
    unlike = replace(land, units=land.units.assign(height=taller))
    usual, larger = (it.estimates(model, land.stands).se["basal_area"] for it in (land, unlike))
    assert larger[5] > 1.5 * usual[5] and larger[0] == pytest.approx(usual[0])


def test_a_clearcut_errs_only_by_its_rim_and_unmapped_or_treeless_stands_have_no_error(land):
    stands = stands_of(box(0, 0, 120, 120), box(120, 0, 240, 120), box(-90, -90, -10, -10))
    heights = replace(land, observed=land.observed.assign(lorey_height=land.observed["basal_area"]))
    model = heights.fitted(SpatialRegressor(amounts=True), canopy=("height", None))
    felled = land.units.assign(height=land.units["height"].where(land.units["stand"] != "s0", 0))
    se = replace(land, units=felled).estimates(model, stands).se
    assert 0 < se["basal_area"][0] < 0.1 * se["basal_area"][1]
    np.testing.assert_array_equal(se.isna().T, [[0, 0, 1, 0], [1, 0, 1, 0]])
    assert se["lorey_height"][3] == pytest.approx(se["lorey_height"][1], rel=0.1)


def test_a_method_that_maps_nothing_in_a_forest_is_not_sure_of_it(land):
    class Blind(ScreenedRidge):
        def predict(self, X, return_std):
            mean, se = super().predict(X, return_std)
            return mean * (X["stand"] != "s0"), se

    assert land.estimates(land.fitted(Blind()), land.stands).se["basal_area"][0] > 15


def fitted_with_parts(land, estimator):
    whole = land.observed["basal_area"]
    part = whole * (land.plots["height"] / 40) ** 2
    observed = land.observed.assign(part=part, rest=whole - part)
    parts = [timber(name, name, "basal_area", "products") for name in ("part", "rest")]
    model = Inventory(estimator, [ATTRIBUTES["basal_area"], *parts], ["height"])
    return model.fit_values(land.plots, observed)


def test_the_default_model_moves_a_part_by_far_less_than_its_error(land):
    """So its own errors need no term for the move, as those of the other methods have."""
    model = fitted_with_parts(land, AutoRegressor())
    usual = land.estimates(model, land.stands)
    assert set(model.reconciliation_.bias_factors) >= {"part", "rest"}
    model.reconciliation_ = replace(model.reconciliation_, bias_factors={})
    shift = (land.estimates(model, land.stands).mean - usual.mean)[["part", "rest"]].abs()
    assert 0 < (shift / usual.se[["part", "rest"]]).max(axis=None) < 0.1


def test_a_part_that_another_method_moves_errs_by_as_much_as_it_was_moved(land):
    model = fitted_with_parts(land, SpatialRegressor(amounts=True))
    usual = land.estimates(model, land.stands)
    model.reconciliation_ = replace(model.reconciliation_, bias_factors={"part": 3.0})
    moved = land.estimates(model, land.stands)
    shift = moved.mean["part"] - usual.mean["part"]
    assert (shift > 1.645 * usual.se["part"]).all()
    assert (moved.se[["part", "rest"]].min(axis=1) > 0.8 * shift).all()
    assert moved.se["basal_area"].tolist() == pytest.approx(usual.se["basal_area"].tolist())


def test_a_stand_smaller_than_a_cell_is_less_certain_than_the_cell(land):
    model, boxes = land.fitted(AutoRegressor()), ((20, 40), (25, 35), (30, 31))
    cell, quarter, sliver = (
        land.estimates(model, stands_of(box(low, low, high, high))).se["basal_area"][0]
        for low, high in boxes
    )
    assert 1.5 * cell < quarter <= sliver < 1.5 * quarter


@pytest.mark.parametrize("plots", [2, 3, 5, 8])
def test_very_few_plots_and_absent_species_still_give_finite_errors(plots):
    land = landscape(1, plots=plots)
    land.observed = land.observed.assign(absent=0.0, constant=7.0)
    found = land.estimates(land.fitted(SpatialRegressor(amounts=True)), land.stands)
    assert np.isfinite(found.se).all(axis=None) and (found.se["basal_area"] > 0.5).all()
    np.testing.assert_allclose(found.mean[["absent", "constant"]] - [0, 7], 0, atol=1e-9)
    np.testing.assert_allclose(found.se[["absent", "constant"]], 0, atol=1e-6)


def test_the_error_of_a_groups_height_matches_simulated_basal_areas(land):
    share, height = np.array([1, 2, 3]) / 6, np.array([35.0, 10, 22])
    basal_area, error = np.array([45.0, 15, 30]), np.array([4.0, 2, 3])
    drawn = share * np.random.default_rng(0).normal(basal_area, error, (20_000, 3))
    heights = drawn @ height / drawn.sum(axis=1)
    mean = pd.DataFrame(
        {"lorey_height": [*height, heights.mean()], "basal_area": [*basal_area, 27.5]}
    )
    variances = np.column_stack([[1.0, 0, 0, 0], np.square([*error, 0])])
    shares = sparse.csr_array(np.pad(np.vstack([np.eye(3), share]), ((0, 0), (0, 1))))
    averaging = Averaging.of([ATTRIBUTES[name] for name in mean], shares, mean)
    own = share[0] * basal_area[0] / 27.5
    found = averaging.of_independent(variances)[:, 0]
    assert found == pytest.approx([1, 0, 0, np.hypot(own, heights.std())], rel=0.03)


def test_model_assisted_error_is_by_cluster():
    residuals = np.array([1.0, 1.0, 3.0, 3.0, 8.0, 8.0, np.nan])
    by_plot = model_assisted(10, residuals, np.zeros(7))
    by_cluster = model_assisted(10, residuals, np.zeros(7), list("aabbccd"))
    assert by_plot == pytest.approx((14, np.nanstd(residuals, ddof=1) / np.sqrt(6)))
    assert by_cluster == pytest.approx((14, np.std([1, 3, 8], ddof=1) / np.sqrt(3)))
