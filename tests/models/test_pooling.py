"""Predicted Lorey's heights are unbiased when they are averaged with basal area as weights."""

import numpy as np
import pandas as pd
import pytest

from standwise.models.columnwise import as_inventory_model
from standwise.models.gaussian_process import AutoRegressor
from standwise.models.ridge import ScreenedRidge
from standwise.models.spatial import SpatialRegressor


def forest(units=5000):
    """Return units whose basal area and height both exceed expectation where trees are big."""
    random = np.random.default_rng(0)
    p95, luck = random.uniform(20, 30, units), random.uniform(-1, 1, units)
    attributes = pd.DataFrame(
        {"basal_area": p95 * (1 + 0.8 * luck), "lorey_height": p95 + 4 * luck}
    )
    x, y = random.uniform(0, 5000, (units, 2)).T
    return pd.DataFrame({"p95": p95, "x": x, "y": y}), attributes


def fitted(estimator, plots, observed):
    pooling = observed["basal_area"].to_frame("lorey_height")
    return as_inventory_model(estimator).fit(plots, observed, pooling=pooling)


def pooled_height(values):
    return np.average(values["lorey_height"], weights=values["basal_area"])


@pytest.mark.parametrize(
    "estimator", [AutoRegressor(), ScreenedRidge(), SpatialRegressor(amounts=True)], ids=str
)
def test_predicted_heights_pool_to_the_height_of_all_the_trees(estimator):
    cells, truth = forest()
    predicted = fitted(estimator, cells[:300], truth[:300]).predict(cells)
    assert pooled_height(truth) - truth["lorey_height"].mean() > 1
    assert pooled_height(predicted) == pytest.approx(pooled_height(truth), abs=0.3)


def test_plain_regression_stays_least_squares():
    plots, observed = forest(100)
    predicted = fitted(SpatialRegressor("none", amounts=True), plots, observed).predict(plots)
    assert predicted["lorey_height"].mean() == pytest.approx(observed["lorey_height"].mean())
