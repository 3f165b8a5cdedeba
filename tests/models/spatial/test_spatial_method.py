"""The spatial model as a project uses it, on landscapes with a known truth."""

import numpy as np
import pandas as pd
import pytest
from landscapes import landscape

from standwise import InputError, SpatialRegressor
from standwise.models.columnwise import as_inventory_model
from standwise.models.error_growth import ErrorGrowth
from standwise.models.scores import score


def fitted(plots, observed, covariance="exponential"):
    return as_inventory_model(SpatialRegressor(covariance, amounts=True)).fit(plots, observed)


@pytest.fixture(scope="module")
def land():
    return landscape(0)


def test_growing_errors_and_a_curved_trend_leave_no_bias_far_from_the_plots():
    random = np.random.default_rng(0)
    plots = pd.DataFrame({"height": random.uniform(5, 35, 120)})
    volume = 0.5 * plots**2 * random.lognormal(0, 0.1, plots.shape)
    plots[["x", "y"]] = random.uniform(0, 1000, (120, 2))
    far = fitted(plots, volume).predict(plots.assign(x=plots["x"] + 1e6))
    assert far["height"].mean() == pytest.approx(volume["height"].mean(), rel=0.03)


def test_spread_is_found_where_it_exists_and_only_there():
    random = np.random.default_rng(0)
    predicted = random.uniform(10, 60, 2000)
    noise, ends = random.normal(size=2000), np.array([15.0, 60.0])
    for sd, ratio in ((0.15 * predicted, 4), (2.0, 1)):
        low, high = ErrorGrowth.fit(predicted + sd * noise, predicted).scale(ends)
        assert high / low == pytest.approx(ratio, rel=0.25)


def test_spatial_and_stand_effects_improve_on_regression():
    land = landscape(3, plots=150, spatial_sd=4, stand_sd=4, nugget_sd=1)
    models = [fitted(land.plots, land.observed, name) for name in ("exponential", "none")]
    kriged, plain = (score(land.truth, *it.predict(land.units, return_std=True)) for it in models)
    assert kriged["rmse"] < 0.6 * plain["rmse"] and kriged["pic90"] > 0.85
    assert "shared within stands" in models[0].describe({"basal_area": "G"})[0]


def test_an_attribute_known_on_one_plot_is_missing_and_said_to_be(land):
    model = fitted(land.plots, land.observed.assign(rare=[1.0] + [np.nan] * 59))
    assert model.predict(land.units).isna().all().tolist() == [False, True]
    said = model.describe({"basal_area": "G", "rare": "Rare"})
    assert "Rare is known on fewer than two plots" in said[-1]


def test_a_constant_attribute_is_not_said_to_have_a_spatial_pattern(land):
    observed = land.observed.assign(absent=0.0, constant=7.0)
    sentences = fitted(land.plots, observed).describe({name: name for name in observed})
    assert [it.split(":")[0] for it in sentences if "exactly" in it] == ["absent", "constant"]


def test_no_covariance_is_least_squares_and_needs_no_coordinates(land):
    bare, observed = land.plots[["height"]], land.observed["basal_area"]
    line = np.polyval(np.polyfit(bare["height"], observed, 1), bare["height"])
    np.testing.assert_allclose(
        fitted(bare, land.observed, "none").predict(bare)["basal_area"], line
    )
    with pytest.raises(InputError, match="x and y"):
        fitted(bare, land.observed)


def test_only_signed_attributes_are_predicted_negative(land):
    observed = land.observed.assign(change=land.observed["basal_area"] - 35)
    low = land.units.assign(height=land.units["height"] - 100)
    mean, se = fitted(land.plots, observed).predict(low, return_std=True)
    assert (mean["basal_area"] == 0).all() and (mean["change"] < 0).all()
    assert (se > 0).all(axis=None)
