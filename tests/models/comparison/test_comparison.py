"""The parts of a comparison: the panel of k-NN models, and the test of differences."""

import numpy as np
import pandas as pd
import pytest

from standwise.inventory.model import Inventory
from standwise.models.comparison.candidates import knn_combinations
from standwise.models.comparison.panel import NeighbourPanel
from standwise.models.comparison.paper import PREDICTOR_SETS, paper_predictors
from standwise.models.comparison.scoring import within_noise
from standwise.models.neighbours import NeighbourImputer
from standwise.workflow.compare_trials import rmse_of_other_folds
from standwise.workflow.inputs.column_meanings import plot_column


def survey():
    """Return the metrics and attributes of 24 plots, of which the first two are open ground.

    Only every third plot has a volume.
    """
    random = np.random.default_rng(0)
    ids = [f"P{number:02}" for number in range(24)]
    metrics = pd.DataFrame(random.uniform([5, 30], [30, 90], (24, 2)), ids, ["p90", "cover"])
    metrics.iloc[:2] = 0
    attributes = pd.DataFrame({"basal_area": metrics.prod(axis=1) * random.uniform(0.01, 0.02, 24)})
    attributes["volume"] = (9 * attributes["basal_area"]).where(np.arange(24) % 3 == 0)
    return metrics, attributes


@pytest.mark.parametrize("distance", ["mahalanobis", "msn"])
def test_one_search_gives_what_an_inventory_would_for_every_k(distance):
    (plots, observed), is_test = survey(), np.arange(24) % 4 == 0
    plots.iloc[4] /= 10  # below the plots with a canopy, so partly open ground
    trees = pd.DataFrame({"plot_id": plots.index, "dbh_cm": 20.0, "trees_per_ha": 25.0})
    attributes = [plot_column(name, "amount") for name in observed]

    def fitted(estimator):
        model = Inventory(estimator, attributes, list(plots), ("p90", "cover"))
        return model.fit_values(plots[~is_test], observed[~is_test], trees, observed[~is_test])

    models = knn_combinations(
        [distance], [1, 5], [list(plots)], [list(observed)], weights=["equal", "1/d"]
    )
    panel, repeated_plots = (
        fitted(NeighbourPanel(models, {})),
        plots.loc[plots.index[is_test].repeat(4)],
    )
    mean = panel.predict(repeated_plots)
    lists = panel.tree_lists(repeated_plots, mean).weights.toarray()
    assert len(panel.estimator_.imputers_) == 1
    for position, model in enumerate(models):
        alone = fitted(NeighbourImputer(distance, model.k, weights=model.weights))
        expected = alone.predict(plots[is_test])
        pd.testing.assert_frame_equal(mean[position::4], expected)
        expected = alone.tree_lists(plots[is_test], expected).weights.toarray()
        np.testing.assert_allclose(lists[position::4], expected)


def test_a_plots_own_error_is_no_part_of_its_standard_error():
    se = rmse_of_other_folds(pd.DataFrame({"y": [1.0, -1, -2, -97]}), np.arange(4))
    assert se["y"].iloc[3] == pytest.approx(np.sqrt((1 + 1 + 4) / 3))


def test_equally_good_models_are_seldom_ruled_out_however_many():
    random = np.random.default_rng(0)
    losses = (random.exponential(size=(20, 60)) + random.exponential(9, 60) for _ in range(40))
    assert 0.92 < np.mean([within_noise(table) for table in losses]) < 0.99


def test_a_worse_model_is_ruled_out_and_an_identical_one_is_not():
    random = np.random.default_rng(0)
    best = random.exponential(9, 60)
    losses = np.array([best, best * (1 + 1e-14), best + random.normal(0.7, 1, 60)])
    assert within_noise(losses).tolist() == [True, True, False]


def test_plots_of_one_group_count_once():
    losses = np.repeat([[0, 0, 0, 0], [1, 1, 1, -1.0]], 25, axis=1)
    assert not within_noise(losses)[1]
    assert within_noise(losses, np.repeat(list("abcd"), 25))[1]
    ids = [f"P{number}" for number in range(100)]
    assert not within_noise(losses, pd.Series(np.arange(100) // 2, ids))[1]


def test_combinations_do_not_repeat_distances_that_ignore_responses():
    candidates = knn_combinations(["euclidean", "msn"], [1, 3], [["p90"]], [["stems"], ["volume"]])
    assert len(candidates) == 6
    assert len({candidate.search for candidate in candidates}) == 3


def test_the_papers_sets_shrink_to_the_columns_that_exist():
    lidar = {name: name for name in ("p30", "p50", "p90", "cover")}
    everything = lidar | {"age": "age_yr", "foliage": "no_foliage"}
    assert len(paper_predictors(PREDICTOR_SETS, everything)) == 15
    assert len(paper_predictors(PREDICTOR_SETS, lidar)) == 8
