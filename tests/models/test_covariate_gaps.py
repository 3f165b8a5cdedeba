import numpy as np
import pandas as pd
from plot_forests import basal_areas, random_units
from scipy import sparse

from standwise import AutoRegressor
from standwise.estimation.extrapolation import Extrapolation
from standwise.estimation.stand_errors import StandErrors
from standwise.inventory.model import Inventory
from standwise.models.areas.sample import AreaSample
from standwise.models.covariate_gaps import WithCovariates
from standwise.models.frame import predictors_of
from standwise.models.neighbours import NeighbourImputer
from standwise.workflow.inputs.column_meanings import plot_column

IMAGE = {"image": ["noise"]}


def test_each_unit_has_the_donors_of_the_fit_that_predicts_it():
    rng = np.random.default_rng(0)
    plots, cells = random_units(rng, 40), random_units(rng, 30)
    y = basal_areas(rng, plots)
    for units in (plots, cells):
        units.loc[units.index[::3], "noise"] = np.nan
    model = WithCovariates(NeighbourImputer(), IMAGE).fit(plots, y)
    np.testing.assert_allclose(model.donor_weights(cells) @ y.to_numpy(), model.predict(cells))


def test_an_area_under_cloud_has_the_error_of_the_model_without_the_image():
    rng = np.random.default_rng(0)
    plots, cells = random_units(rng, 40), random_units(rng, 20)
    y = basal_areas(rng, plots).mul(np.exp(0.3 * plots["noise"]), axis=0)
    cells.loc[cells.index[10:], "noise"] = np.nan
    weights = sparse.csr_array(np.kron(np.eye(2), np.full(10, 0.1)))

    def errors(units, covariates=None):
        attributes = [plot_column(name, "amount") for name in y]
        predictors = [name for name in predictors_of(plots) if name != "noise"]
        model = Inventory(AutoRegressor(), attributes, predictors, covariates=covariates)
        model.fit_values(plots, y)
        sizes, stands = np.full(2, 50.0), np.repeat(["a", "b"], 10)
        sample = AreaSample(pd.Index([7, 3]), sizes, weights, np.zeros(2), units, stands)
        beyond = Extrapolation.of(model, units)
        return StandErrors.of(model).arrays(sample, model.predict(units), beyond)["draws"][:, 0]

    found, clear, bare = errors(cells, IMAGE), errors(cells.fillna(0), IMAGE), errors(cells)
    np.testing.assert_allclose(found, [clear[0], bare[1]], atol=1e-3)
    assert found[1].std() > 1.2 * clear[1].std()


def test_a_raster_of_noise_does_not_dilute_one_that_tells():
    rng, names = np.random.default_rng(0), [f"band{number}" for number in range(20)]
    plots = random_units(rng, 80)
    y = basal_areas(rng, plots).mul(np.exp(0.3 * plots["noise"]), axis=0)
    alone = WithCovariates(AutoRegressor(), IMAGE).fit(plots, y).predict(plots)
    plots[names] = rng.normal(size=(80, 20))
    model = WithCovariates(AutoRegressor(), IMAGE | {"static": names}).fit(plots, y)
    pd.testing.assert_frame_equal(model.predict(plots), alone)
    assert "static adds nothing" in model.describe({})[-1]


def test_many_cloudy_images_need_few_fits():
    rng = np.random.default_rng(0)
    plots, cells, names = random_units(rng, 30), random_units(rng, 500), list("abcdef")
    for units in (plots, cells):
        units[names] = np.where(
            rng.random((len(units), 6)) < 0.5, np.nan, rng.random((len(units), 6))
        )
    model = WithCovariates(NeighbourImputer(), {name: [name] for name in names})
    assert model.fit(plots, basal_areas(rng, plots)).predict(cells).notna().all(axis=None)
    assert len(model._fits) <= 1 + 6 + 15 + 1
