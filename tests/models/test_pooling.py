import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from standwise.models.inventory import area_means
from standwise.models.method import Units
from standwise.models.methods.auto import AutoMethod
from standwise.models.methods.ridge import RidgeMethod
from standwise.models.methods.spatial import SpatialMethod


def forest(units=5000):
    """Where the trees happen to be big, both basal area and height are above their expectation."""
    random = np.random.default_rng(0)
    p95, luck = random.uniform(20, 30, units), random.uniform(-1, 1, units)
    attributes = pd.DataFrame(
        {"basal_area": p95 * (1 + 0.8 * luck), "lorey_height": p95 + 4 * luck}
    )
    return Units(pd.DataFrame({"p95": p95}), random.uniform(0, 5000, (units, 2))), attributes


def pooled_height(values):
    evenly = sparse.csr_array(np.full((1, len(values)), 1 / len(values)))
    return area_means(evenly, values)["lorey_height"].item()


@pytest.mark.parametrize("method", [AutoMethod, RidgeMethod, SpatialMethod])
def test_predicted_heights_pool_to_the_height_of_all_the_trees(method):
    cells, truth = forest()
    fitted = method().fit(cells.take(slice(300)), truth[:300])
    assert pooled_height(truth) - truth["lorey_height"].mean() > 1
    assert pooled_height(fitted.predict(cells).mean) == pytest.approx(pooled_height(truth), abs=0.3)


def test_plain_regression_stays_least_squares():
    plots, observed = forest(100)
    predicted = SpatialMethod("none").fit(plots, observed).predict(plots).mean
    assert predicted["lorey_height"].mean() == pytest.approx(observed["lorey_height"].mean())
