from functools import partial

import numpy as np
import pandas as pd
import pytest

from standwise.models.comparison import held_out
from standwise.models.comparison.candidates import cross
from standwise.models.comparison.held_out import Folds
from standwise.models.comparison.paper import PREDICTOR_SETS, paper_predictors
from standwise.models.comparison.scoring import within_noise
from standwise.models.inventory import InventoryModel, Recipe
from standwise.models.method import Units
from standwise.models.methods.neighbours import NeighbourMethod
from standwise.models.neighbours.pool import Search


def survey():
    """Twenty-four plots. The first two are open ground, and only some have a volume."""
    random = np.random.default_rng(0)
    ids = [f"P{number:02}" for number in range(24)]
    metrics = pd.DataFrame(random.uniform([5, 30], [30, 90], (24, 2)), ids, ["p90", "cover"])
    metrics.iloc[:2] = 0
    attributes = pd.DataFrame({"basal_area": metrics.prod(axis=1) * random.uniform(0.01, 0.02, 24)})
    attributes["volume"] = (9 * attributes["basal_area"]).where(np.arange(24) % 3 == 0)
    return Units(metrics), attributes


@pytest.mark.parametrize("distance", ["mahalanobis", "msn"])
def test_one_search_a_fold_gives_what_an_inventory_would_for_every_k(distance, monkeypatch):
    plots, attributes = survey()
    folds, choices = np.arange(24) % 4, [(1, "equal"), (5, "1/d")]
    fit, fits = held_out.DonorPool.fit, []
    monkeypatch.setattr(held_out.DonorPool, "fit", lambda *given: fits.append(1) or fit(*given))
    scheme = Folds(attributes, folds, plots.predictors, "p90", "cover")
    results = scheme.impute(Search(distance), plots, [attributes] * 4, choices)
    assert len(fits) == 4 and scheme.openings

    for (k, weights), result in zip(choices, results, strict=True):
        method = partial(NeighbourMethod, distance, k, weights)
        recipe = Recipe(method, ("p90", "cover"), "p90", "cover")
        for fold in range(4):
            held = folds == fold
            model = InventoryModel.fit(recipe, plots.take(~held), attributes[~held], None)
            expected = model.predict(plots.take(held)).mean
            pd.testing.assert_frame_equal(result.prediction.mean[held], expected)
        from_donors = result.donors @ attributes["basal_area"]
        np.testing.assert_allclose(from_donors, result.prediction.mean["basal_area"])


def test_a_plots_own_error_is_no_part_of_its_standard_error():
    plots = Units(pd.DataFrame({"p90": [1.0, 2, 4, 9]}))
    attributes = pd.DataFrame({"y": [0.0, 1, 3, 100]})
    scheme = Folds(attributes, np.arange(4))
    (result,) = scheme.impute(Search(), plots, [attributes] * 4, [(1, "equal")])
    assert result.prediction.se["y"].iloc[3] == pytest.approx(np.sqrt((1 + 1 + 4) / 3))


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


def test_a_cross_does_not_repeat_distances_that_ignore_responses():
    candidates = cross(["euclidean", "msn"], [1, 3], [["p90"]], [["stems"], ["volume"]])
    assert len(candidates) == 6
    assert len({candidate.search for candidate in candidates}) == 3


def test_the_papers_sets_shrink_to_the_columns_that_exist():
    lidar = {name: name for name in ("p30", "p50", "p90", "cover")}
    everything = lidar | {"age": "age_yr", "foliage": "no_foliage"}
    assert len(paper_predictors(PREDICTOR_SETS, everything)) == 15
    assert len(paper_predictors(PREDICTOR_SETS, lidar)) == 8
