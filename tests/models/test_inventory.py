from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from standwise.field.attributes import plot_attributes
from standwise.models.inventory import InventoryModel, Recipe, area_means
from standwise.models.method import Units
from standwise.models.methods.auto import AutoMethod
from standwise.models.methods.neighbours import NeighbourMethod
from standwise.models.methods.ridge import RidgeMethod
from standwise.models.methods.spatial import SpatialMethod
from standwise.models.parts import find_parts, fit_within_wholes

METHODS = [NeighbourMethod, AutoMethod, RidgeMethod, partial(SpatialMethod, "none")]


def survey(open_plots=0):
    """Thirty plots from 10 m and 50% cover up; any open ones have only saplings."""
    random = np.random.default_rng(0)
    ids = pd.Index([f"{number:02}" for number in range(30)], name="plot_id")
    metrics = pd.DataFrame(
        {"p95": np.linspace(10, 35, 30), "cover": random.uniform(50, 95, 30)}, ids
    )
    metrics.iloc[-1, 1] = 50
    metrics.iloc[5 : 5 + open_plots] = 0
    height = metrics["p95"].repeat(20)
    dbh_cm = np.maximum(height * random.uniform(0.7, 1.5, len(height)), 1)
    trees = pd.DataFrame({"dbh_cm": dbh_cm, "height_m": height + 1.3, "trees_per_ha": 25.0})
    trees = trees.reset_index().assign(species="PIAB")
    return Units(metrics), plot_attributes(trees, ids), trees


def fit(method, open_plots=0):
    return InventoryModel.fit(Recipe(method, ("p95", "cover"), "p95", "cover"), *survey(open_plots))


def cells(*rows):
    return Units(pd.DataFrame(rows, columns=["p95", "cover"], dtype=float))


@pytest.mark.parametrize("method", METHODS)
def test_predictions_fall_to_no_trees_below_the_plots(method):
    prediction = fit(method).predict(cells((20, 50), (20, 25), (20, 1), (0, 0)))
    full, half, sparse_cell, bare = prediction.mean["basal_area"]
    assert bare == 0
    assert 0.4 * full < half < 0.8 * full
    assert sparse_cell < full / 25
    assert prediction.mean.iloc[-1][["qmd", "lorey_height"]].isna().all()
    assert prediction.se["basal_area"].iloc[-1] == 0


@pytest.mark.parametrize("method", METHODS)
def test_open_plots_say_what_open_ground_holds(method):
    model, units = fit(method, open_plots=2), cells((0, 0), (5, 30), (20, 70))
    mean = model.predict(units).mean
    assert mean.loc[0, ["stems", "qmd"]].tolist() == pytest.approx([500, 1])
    lists = model.tree_lists(units, mean)
    assert not lists.moved.any()
    np.testing.assert_allclose(lists.weights.sum(axis=1), mean["stems"], rtol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_a_plot_felled_before_the_flight_gives_no_trees_to_open_ground(method):
    plots, attributes, trees = survey()
    plots.predictors.iloc[20] = 0
    recipe = Recipe(method, ("p95", "cover"), "p95", "cover")
    model = InventoryModel.fit(recipe, plots, attributes, trees)
    mean = model.predict(cells((0, 0))).mean
    assert mean.loc[0, ["stems", "basal_area"]].tolist() == [0, 0]
    assert model.tree_lists(cells((0, 0)), mean).weights.sum() == 0
    assert "20" not in model.plot_ids


def test_layers_add_up_to_their_whole_and_only_true_parts_are_held_within_it():
    names = ["basal_area", "understorey_basal_area", "overstorey_basal_area"]
    names += ["basal_area:PIAB", "basal_area:snags"]
    parts = find_parts(pd.DataFrame([[30, 5, 25, 30, 0], [2, 2, 0, 1, 9]], columns=names))
    predicted = pd.DataFrame([[20, 5, 20, 22, 25], [20, 4, 12, 7, 0], [0] * 5], columns=names)
    expected = [[20, 4, 16, 20, 25], [20, 5, 15, 7, 0], [0] * 5]
    np.testing.assert_allclose(fit_within_wholes(predicted, parts), expected)


def test_stand_height_is_weighted_by_basal_area_and_qmd_follows_from_the_means():
    values = {"stems": [100, 900, 0], "basal_area": [30, 10, 0], "lorey_height": [30, 10, np.nan]}
    table = pd.DataFrame(values).assign(qmd=[61.8, 11.9, np.nan])
    means = area_means(sparse.csr_array([[0.25, 0.25, 0.5], [0, 0, 1], [0, 0, 0]]), table)
    assert means.iloc[0].tolist() == pytest.approx([250, 10, 25, 22.568], abs=1e-3)
    assert means.iloc[1].tolist() == pytest.approx([0, 0, np.nan, np.nan], nan_ok=True)
    assert means.iloc[2].isna().all()
