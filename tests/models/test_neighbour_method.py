import json

import numpy as np
import pandas as pd
import pytest

from standwise.errors import InputError
from standwise.field.responses import response_table
from standwise.models.method import Units
from standwise.models.methods.neighbours import NeighbourMethod
from standwise.models.neighbours import DISTANCES


def survey(n=40, seed=0):
    """Plots whose trees follow their first predictor. The lowest four are treeless."""
    random = np.random.default_rng(seed)
    ids = pd.Index([f"P{number:03}" for number in range(n)], name="plot_id")
    height = np.sort(random.uniform(5, 30, n))
    predictors = pd.DataFrame({"p90": height, "cover": random.uniform(40, 90, n)}, ids)
    plot = np.repeat(np.arange(4, n), random.integers(3, 15, n - 4))
    dbh = height[plot] * random.uniform(0.7, 1.6, len(plot))
    trees = pd.DataFrame(
        {"plot_id": ids[plot], "dbh_cm": dbh, "height_m": dbh**0.9, "trees_per_ha": 25.0}
    )
    attributes = response_table(trees, ids, ["stems", "basal_area", "lorey_height"])
    return Units(predictors, xy_m=random.uniform(0, 1000, (n, 2))), attributes, trees


@pytest.mark.parametrize("distance", ["mahalanobis", "forest"])
def test_the_donors_trees_add_up_to_the_prediction(distance):
    plots, attributes, trees = survey()
    cells = survey(25, seed=1)[0]
    method = NeighbourMethod(distance, k=5).fit(plots, attributes)
    donors, predicted = method.donors(cells), method.predict(cells).mean
    for cell in range(len(cells)):
        weight = pd.Series(donors.weights[cell], attributes.index[donors.plots[cell]])
        pooled = trees.assign(
            plot_id="cell", trees_per_ha=25 * trees["plot_id"].map(weight).fillna(0)
        )
        expected = response_table(pooled, ["cell"], attributes.columns).iloc[0]
        if expected["stems"] > 0:
            np.testing.assert_allclose(predicted.iloc[cell], expected)


def test_a_value_that_no_donor_has_comes_from_the_nearest_plots_that_do():
    plots = Units(pd.DataFrame({"p90": [1.0, 2, 10, 20]}))
    attributes = pd.DataFrame({"stems": [0.0, 0, 5, 7], "volume": [np.nan, np.nan, 50, 90]})
    method = NeighbourMethod(k=2, weights="equal").fit(plots, attributes)
    predicted = method.predict(Units(pd.DataFrame({"p90": [0.0, 7]}))).mean
    assert predicted.to_numpy().tolist() == [[0, 70], [2.5, 50]]


def test_treeless_plots_shape_no_gradient():
    plots, attributes, _ = survey()
    with_open, without = (
        NeighbourMethod("gnn", k=1)
        .fit(plots.take(rows), attributes.iloc[rows])
        .to_dict()["measure"]
        for rows in (slice(None), slice(4, None))
    )
    np.testing.assert_allclose(np.abs(with_open["axes"]), np.abs(without["axes"]))


def test_the_standard_error_holds_out_whole_groups():
    random = np.random.default_rng(0)
    group = np.repeat(np.arange(40), 3)
    predictors = pd.DataFrame(random.normal(size=(40, 2))[group] + random.normal(0, 1e-3, (120, 2)))
    attributes = pd.DataFrame({"noise": random.normal(size=40)[group]})

    def error(plots):
        return NeighbourMethod(k=1).fit(plots, attributes).predict(plots).se.iloc[0, 0]

    assert error(Units(predictors)) == 0
    assert error(Units(predictors, group=group.astype(str).astype(object))) > 1


@pytest.mark.parametrize("distance", ["msn", "gnn", "forest"])
def test_a_distance_that_learns_noise_does_not_shrink_the_standard_error(distance):
    random = np.random.default_rng(0)
    plots = Units(pd.DataFrame(random.normal(size=(60, 30))))
    noise = pd.DataFrame({"noise": random.normal(size=60)})
    se = NeighbourMethod(distance).fit(plots, noise).predict(plots).se
    assert se.iloc[0, 0] > 0.95 * noise["noise"].std()


@pytest.mark.parametrize("distance", DISTANCES)
def test_a_saved_method_predicts_the_same(distance):
    def stratified(units):
        return Units(units.predictors, units.xy_m, stratum=np.resize([1.0, 2.0], len(units)))

    plots, attributes, _ = survey()
    cells = stratified(survey(30, seed=1)[0])
    method = NeighbourMethod(distance, radius=300).fit(stratified(plots), attributes)
    saved = json.dumps(method.to_dict(), allow_nan=False, sort_keys=True)
    loaded = NeighbourMethod.from_dict(json.loads(saved))
    pd.testing.assert_frame_equal(loaded.predict(cells).mean, method.predict(cells).mean)
    pd.testing.assert_frame_equal(loaded.predict(cells).se, method.predict(cells).se)
    assert loaded.describe() == method.describe()


def test_separate_responses_steer_the_distance_and_only_fitted_plots_rows_are_read():
    plots, attributes, _ = survey()
    responses = plots.predictors[["cover"]].copy()
    responses.iloc[30:] = 1e6
    method = NeighbourMethod("msn", k=1, responses=responses)
    method.fit(plots.take(slice(30)), attributes.iloc[:30])
    cover = plots.predictors["cover"].to_numpy()
    nearest = np.abs(cover[30:, None] - cover[:30]).argmin(axis=1)
    assert method.donors(plots.take(slice(30, None))).plots[:, 0].tolist() == nearest.tolist()


def test_cells_that_break_a_rule_are_counted():
    plots, attributes, _ = survey()
    plots = Units(plots.predictors, plots.xy_m, stratum=np.full(40, "pine", object))
    xy = plots.xy_m[:3] + np.array([[0], [0], [9000]])
    cells = Units(plots.predictors[:3], xy, stratum=np.array(["pine", "larch", None], object))
    strata, radius = NeighbourMethod(radius=200).fit(plots, attributes).notes(cells)
    assert "2 of 3 cells" in strata and "'larch'" in strata
    assert "1 of 3 cells have no plot within 200 m" in radius


def test_predictors_are_matched_by_name():
    plots, attributes, _ = survey()
    method = NeighbourMethod().fit(plots, attributes)
    swapped = Units(plots.predictors[["cover", "p90"]].assign(other=1.0))
    pd.testing.assert_frame_equal(method.predict(swapped).mean, method.predict(plots).mean)
    with pytest.raises(InputError, match="needs the predictors cover"):
        method.predict(Units(plots.predictors[["p90"]]))
