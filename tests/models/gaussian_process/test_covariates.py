import numpy as np
import pandas as pd
import pytest
from plot_forests import basal_areas, expected_basal_area, random_units

from standwise import AutoRegressor
from standwise.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")
BANDS = ["red", "nir"]


def rmse(errors):
    return np.sqrt(np.mean(np.square(errors)))


def imaged(rng, count):
    """Units with an image that shows the share of spruce, and their basal area of spruce."""
    units, share = random_units(rng, count), rng.beta(1, 1, count)
    spruce = basal_areas(rng, units)["basal_area"] * share
    return units.assign(red=rng.normal(-share, 0.1), nir=rng.normal(share, 0.1)), spruce


def test_covariates_that_tell_are_used_and_their_gaps_have_errors_to_match():
    rng = np.random.default_rng(0)
    (plots, spruce), (cells, truth) = imaged(rng, 120), imaged(rng, 2000)
    bare = AutoRegressor().fit(plots.drop(columns=BANDS), spruce)
    without = rmse(bare.predict(cells.drop(columns=BANDS)) - truth)
    plots.loc[plots.index[:20], BANDS] = np.nan
    model = AutoRegressor(covariates=BANDS).fit(plots, spruce)
    mean, se = model.predict(cells, return_std=True)
    assert rmse(mean - truth) < 0.5 * without
    assert rmse(se) == pytest.approx(rmse(mean - truth), rel=0.3)
    mean, se = model.predict(cells.assign(red=np.nan, nir=np.nan), return_std=True)
    assert rmse(mean - truth) < 1.05 * without
    assert rmse(se) == pytest.approx(rmse(mean - truth), rel=0.3)
    assert "the covariates (" in model.describe()[1]


def test_twenty_bands_of_noise_do_no_harm():
    rng, ratios = np.random.default_rng(0), []
    names = [f"band{number}" for number in range(20)]
    for _ in range(8):
        plots, cells = random_units(rng, 80), random_units(rng, 500)
        y, truth = (basal_areas(rng, it)["basal_area"] for it in (plots, cells))
        without = rmse(AutoRegressor().fit(plots, y).predict(cells) - truth)
        for units in (plots, cells):
            units[names] = rng.normal(size=(len(units), 20))
        model = AutoRegressor(covariates=names).fit(plots, y)
        ratios.append(rmse(model.predict(cells) - truth) / without)
    assert np.mean(ratios) < 1.02


def test_a_gap_in_a_covariate_that_repeats_the_lidar_is_not_pulled_to_the_mean():
    rng = np.random.default_rng(0)
    plots, cells = random_units(rng, 100), random_units(rng, 500)
    y = basal_areas(rng, plots)["basal_area"]
    model = AutoRegressor(covariates=["map"]).fit(plots.assign(map=expected_basal_area(plots)), y)
    assert rmse(model.predict(cells.assign(map=np.nan)) / expected_basal_area(cells) - 1) < 0.1


def test_covariates_that_are_constant_or_missing_on_the_plots_change_nothing():
    rng = np.random.default_rng(0)
    plots = random_units(rng, 40)
    y, more = basal_areas(rng, plots), plots.assign(red=np.nan, nir=1.0)
    model = AutoRegressor(covariates=BANDS).fit(more, y)
    pd.testing.assert_frame_equal(model.predict(more), AutoRegressor().fit(plots, y).predict(plots))
    with pytest.raises(InputError, match="swir are not among"):
        AutoRegressor(covariates="swir").fit(more, y)
