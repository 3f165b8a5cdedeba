import numpy as np
import pandas as pd
import pytest

from standwise import AutoRegressor, NeighbourImputer, ScreenedRidge, SpatialRegressor
from standwise.attributes import ATTRIBUTES, part_named
from standwise.inventory.model import Inventory
from standwise.inventory.reconciliation import Reconciliation
from standwise.survey import Survey

METHODS = [
    NeighbourImputer(k=3),
    AutoRegressor(),
    ScreenedRidge(),
    SpatialRegressor("none", amounts=True),
]
WANTED = [ATTRIBUTES[name] for name in ("stems", "basal_area", "qmd", "lorey_height")]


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
    return metrics, Survey(metrics[[]], trees.reset_index().assign(species="PIAB", live=True))


def inventory(method):
    return Inventory(method, WANTED, ("p95", "cover"), canopy=("p95", "cover"))


def cells(*rows):
    return pd.DataFrame(rows, columns=["p95", "cover"], dtype=float)


@pytest.mark.parametrize("method", METHODS)
def test_predictions_fall_to_no_trees_below_the_plots(method):
    units = cells((20, 50), (20, 25), (20, 1), (0, 0))
    mean, se = inventory(method).fit(*survey()).predict(units, return_std=True)
    full, half, sparse_cell, bare = mean["basal_area"]
    assert bare == 0
    if isinstance(method, AutoRegressor):
        # Only the baseline is left, by which stock is in proportion to cover. These plots hold the
        # same at any cover, so its measure is their mean cover and not their least.
        assert half == pytest.approx(full * 25 / survey()[0]["cover"].mean(), rel=0.1)
    else:
        assert 0.4 * full < half < 0.8 * full
    assert sparse_cell < full / 25
    assert mean.iloc[-1][["qmd", "lorey_height"]].isna().all()
    assert se["basal_area"].iloc[-1] == 0


@pytest.mark.parametrize("method", METHODS)
def test_open_plots_say_what_open_ground_holds(method):
    model, units = inventory(method).fit(*survey(open_plots=2)), cells((0, 0), (5, 30), (20, 70))
    mean = model.predict(units)
    assert mean.loc[0, ["stems", "qmd"]].tolist() == pytest.approx([500, 1])
    lists = model.tree_lists(units, mean)
    assert not lists.moved.any()
    np.testing.assert_allclose(lists.weights.sum(axis=1), mean["stems"], rtol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_a_plot_felled_before_the_flight_gives_no_trees_to_open_ground(method):
    plots, measured = survey()
    plots.iloc[20] = 0
    model = inventory(method).fit(plots, measured)
    mean = model.predict(cells((0, 0)))
    assert mean.loc[0, ["stems", "basal_area"]].tolist() == [0, 0]
    assert model.tree_lists(cells((0, 0)), mean).weights.sum() == 0
    assert "20" not in [*model.training_ids_, *model.open_ground_.plot_ids]


def test_layers_add_up_to_their_whole_and_only_true_parts_are_held_within_it():
    names = ["basal_area", "understorey_basal_area", "overstorey_basal_area"]
    names += ["basal_area:PIAB", "basal_area:snags"]
    attributes = [part_named(name, ATTRIBUTES["basal_area"], ["PIAB"], {}) for name in names]
    observed = pd.DataFrame([[30, 5, 25, 30, 0], [2, 2, 0, 1, 9]], columns=names)
    agreement = Reconciliation.fit(observed, attributes)
    predicted = pd.DataFrame([[20, 5, 20, 22, 25], [20, 4, 12, 7, 0], [0] * 5], columns=names)
    expected = [[20, 4, 16, 20, 25], [20, 5, 15, 7, 0], [0] * 5]
    np.testing.assert_allclose(agreement.reconcile(predicted), expected)
