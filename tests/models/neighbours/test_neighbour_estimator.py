"""The k-NN imputer against SciPy, scikit-learn's conventions and small worked examples."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator

from standwise.errors import InputError
from standwise.models.neighbours import DISTANCES, WEIGHTINGS, NeighbourImputer
from standwise.models.neighbours import forest as forests
from standwise.models.neighbours.compiled import smallest_in_rows
from standwise.models.neighbours.projections import rao_p_values

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def sample(n=60, seed=0):
    """Return four correlated predictors, and two responses that follow the first two."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, 4)) @ np.triu(np.ones((4, 4)))
    return X, np.exp(X[:, :2] / 2 + random.normal(0, 0.2, (n, 2)))


def line(*values):
    """Return the values as a single predictor."""
    return np.array(values, float)[:, None]


@pytest.mark.parametrize("distance", DISTANCES)
def test_scikit_learns_estimator_checks(distance):
    results = check_estimator(NeighbourImputer(distance, trees=5), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("distance", DISTANCES)
def test_pure_noise_gains_no_skill_in_validation(distance):
    random = np.random.default_rng(0)
    X, noise = random.normal(size=(100, 30)), random.gamma(4, size=(100, 2))
    model = NeighbourImputer(distance, k=5, trees=20)
    model.fit(X, noise)
    held_out = cross_val_predict(model, X, noise, cv=KFold(5))
    without_own_group = np.column_stack(
        [model.held_out_neighbours().mean(column) for column in noise.T]
    )

    def skill(predicted):
        return np.mean([np.corrcoef(noise[:, j], predicted[:, j])[0, 1] for j in range(2)])

    assert skill(held_out) < 0.15 and skill(without_own_group) < 0.15
    if distance == "forest":
        # Merely passing over the plot itself, with no refit, would have flattered.
        others = model.neighbours(X).donors[:, 1:]
        assert skill(noise[others].mean(axis=1)) > 0.3


def test_mahalanobis_agrees_with_scipy_across_chunks_and_threads():
    X, y = sample(30)
    targets = sample(40_000, seed=1)[0]
    neighbours = NeighbourImputer(k=4, n_jobs=2).fit(X, y).neighbours(targets)
    expected = cdist(targets, X, "mahalanobis", VI=np.linalg.inv(np.cov(X.T)))
    assert np.array_equal(neighbours.donors, expected.argsort(axis=1)[:, :4])
    np.testing.assert_allclose(neighbours.distances, np.sort(expected, axis=1)[:, :4])


@given(st.integers(1, 300), st.integers(1, 12), st.integers(2, 200))
def test_the_selection_kernel_agrees_with_a_stable_sort(donors, k, levels):
    squares = np.random.default_rng(donors).integers(0, levels, (20, donors)).astype(float)
    squares[squares == 1] = np.inf
    k = min(k, donors)
    columns, values = np.empty((20, k), np.int64), np.empty((20, k))
    smallest_in_rows(squares, columns, values)
    assert np.array_equal(values, np.sort(squares)[:, :k])
    expected = squares.argsort(kind="stable")[:, :k]
    assert np.array_equal(columns, np.where(np.isinf(values), 0, expected))


def test_the_forest_distance_is_the_share_of_unshared_leaves(monkeypatch):
    grown = []

    class Recorded(DecisionTreeRegressor):
        def fit(self, *arguments, **options):
            grown.append(super().fit(*arguments, **options).tree_)
            return self

    monkeypatch.setattr(forests, "DecisionTreeRegressor", Recorded)
    (X, y), targets = sample(), sample(25, seed=1)[0]
    neighbours = NeighbourImputer("forest", k=6, trees=10).fit(X, y).neighbours(targets)

    def leaves(rows):
        z = ((rows - X.mean(axis=0)) / X.std(axis=0)).astype(np.float32)
        return np.column_stack([tree.apply(z) for tree in grown])

    assert len(grown) == 20
    expected = cdist(leaves(targets), leaves(X), "hamming")
    np.testing.assert_allclose(neighbours.distances, np.sort(expected, axis=1)[:, :6])
    np.testing.assert_allclose(
        neighbours.distances, np.take_along_axis(expected, neighbours.donors, 1)
    )


def test_memory_beyond_the_result_does_not_grow_with_the_targets():
    X, y = sample(20)
    model = NeighbourImputer(n_jobs=1).fit(X, y)
    model.predict(X)

    def overhead(n):
        targets = np.resize(X, (n, 4))
        tracemalloc.start()
        result = model.predict(targets)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - result.nbytes

    assert overhead(400_000) < 1.2 * overhead(50_000)


@pytest.mark.parametrize(
    ("weights", "ratio"), [("1/(1+d)", 1.5), ("1/d", 2), ("1/d^2", 4), ("equal", 1)]
)
def test_weights_at_distances_one_and_two(weights, ratio):
    model = NeighbourImputer(k=2, weights=weights).fit(line(-2, 0, 2), [0, 0, 0])
    neighbours = model.neighbours(line(4))
    np.testing.assert_allclose(neighbours.distances, [[1, 2]])
    np.testing.assert_allclose(neighbours.weights, np.array([[ratio, 1]]) / (ratio + 1))


@pytest.mark.parametrize("weights", ["1/d", "1/d^2"])
def test_coinciding_donors_share_all_the_inverse_weight(weights):
    model = NeighbourImputer(weights=weights).fit(line(0.1, 0.1, 0.7), [10, 20, 99])
    assert model.predict(line(0.1)).tolist() == [15]


@pytest.mark.parametrize("weights", WEIGHTINGS)
def test_one_search_serves_every_smaller_k(weights):
    (X, y), targets = sample(), sample(seed=1)[0].round()
    wide, narrow = (
        NeighbourImputer(k=k, weights=weights).fit(X.round(), y).neighbours(targets) for k in (9, 2)
    )
    for cut, searched in zip(wide.nearest(2), narrow, strict=True):
        np.testing.assert_allclose(cut, searched)


@given(st.permutations(range(4)), st.floats(0.01, 1000), st.integers(-1000, 1000))
def test_ties_go_to_the_lower_id_whatever_the_rounding(rows, scale, shift):
    ids = np.array(["P10", "P9", "P11", "P1"])[rows]
    X = (line(1, 3, 1, 7.3)[rows] + shift) * scale
    model = NeighbourImputer(k=2).fit(X, np.zeros(4), ids=ids)
    assert ids[model.neighbours((line(2) + shift) * scale).donors].tolist() == [["P9", "P10"]]


@pytest.mark.parametrize("distance", DISTANCES)
def test_the_order_of_rows_changes_nothing_even_without_ids(distance):
    (X, y), targets = sample(), sample(seed=1)[0].round()
    X, rows = (X / 2).round(), np.random.default_rng(0).permutation(len(X))
    model = NeighbourImputer(distance, trees=10)
    as_given = model.fit(X, y).predict(targets)
    assert np.array_equal(model.fit(X[rows], y[rows]).predict(targets), as_given)


def test_a_category_takes_the_largest_summed_weight_and_then_the_nearest():
    y = pd.DataFrame({"kind": ["pine", "fir", "fir", "oak"], "wet": [True, False, False, True]})
    X = line(0, 1, 2, 50)
    assert NeighbourImputer(k=3).fit(X, y).predict(line(0)).iloc[0].tolist() == ["fir", False]
    assert NeighbourImputer(k=3).fit(X, y).score(X, y) == 3 / 4
    tied = NeighbourImputer(k=2, weights="equal").fit(X, y["kind"])
    assert tied.predict(line(0.4, 0.6)).tolist() == ["pine", "fir"]


@pytest.mark.parametrize("distance", ["msn", "gnn", "forest"])
def test_a_category_can_steer_the_distance(distance):
    X = np.random.default_rng(0).normal(size=(400, 12))
    kind = pd.Series(np.where(X[:, 0] > 0, "fir", "oak"), dtype="category")

    def accuracy(name):
        model = NeighbourImputer(name, trees=20).fit(X[:150], kind[:150].mask(X[:150, 1] > 1.5))
        return np.mean(model.predict(X[150:]) == kind[150:].to_numpy())

    assert accuracy(distance) > max(0.88, accuracy("euclidean"))


def test_donors_keep_to_a_large_stratum_and_other_targets_draw_on_all():
    X, strata = line(*range(19)), [1.0] * 10 + [2.0] * 9
    model = NeighbourImputer(k=1).fit(X, X[:, 0], strata=strata)
    predicted = model.predict(line(18, 0, 18, 18), strata=["1", "2", "unknown", None])
    assert predicted.tolist() == [9, 0, 18, 18]


def test_a_radius_limits_donors_until_none_is_in_reach():
    X, xy = line(0, 1, 2, 3), [[0, 0], [100, 0], [200, 0], [300, 0]]
    model = NeighbourImputer(k=2, weights="equal", radius=50).fit(X, X[:, 0], xy=xy)
    places = [[300, 0], [250, 0], [9000, 0]]
    assert model.predict(line(0, 0, 0), xy=places).tolist() == [3, 2.5, 0.5]
    neighbours = model.neighbours(line(0), xy=places[:1])
    assert neighbours.donors.tolist() == [[3, 3]] and neighbours.weights.tolist() == [[1, 0]]


@pytest.mark.parametrize("distance", ["euclidean", "mahalanobis", "msn", "msn2", "gnn"])
def test_constant_and_collinear_predictors_are_dropped(distance):
    (X, y), targets = sample(), sample(seed=1)[0]

    def padded(rows):
        return np.column_stack([np.full(len(rows), 0.1), rows, rows[:, 0] - 2 * rows[:, 3]])

    model = NeighbourImputer(distance)
    expected = model.fit(X, y).neighbours(targets).distances
    np.testing.assert_allclose(model.fit(padded(X), y).neighbours(padded(targets))[1], expected)


@pytest.mark.parametrize("decimals", [2, 3, 6])
def test_the_rounding_of_an_implied_predictor_does_not_choose_donors(decimals):
    low, high = np.random.default_rng(0).normal([[10], [25]], 5, (2, 120))
    X = np.column_stack([low, high, high - low]).round(decimals)
    three, two = (NeighbourImputer().fit(X[:80, :columns], high[:80]) for columns in (3, 2))
    np.testing.assert_allclose(three.predict(X[80:]), two.predict(X[80:, :2]))


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize("plots", [2, 6])
def test_more_predictors_than_plots_still_fits(distance, plots):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(plots, 15)), random.gamma(2, size=(plots, 8))
    model = NeighbourImputer(distance, k=2, trees=3).fit(X, y)
    assert np.isfinite(model.predict(random.normal(size=(4, 15)))).all()
    assert np.isfinite(model.held_out_neighbours().weights).all()


def test_raos_test_of_one_response_is_the_f_test_of_its_regression():
    expected = stats.f.sf(0.25 / 3 / (0.75 / 36), 3, 36)
    assert rao_p_values(np.array([0.5]), 1, 3, 40) == pytest.approx(expected)


def test_msn_keeps_a_strong_last_axis_and_drops_an_empty_one():
    X, y = sample(200)
    noise = np.random.default_rng(5).normal(size=200)

    def axes(responses, **options):
        return (
            NeighbourImputer("msn", **options).fit(X[:, :2], responses).pool_.distance.axes.shape[1]
        )

    assert axes(y) == 2
    assert axes(np.column_stack([y[:, 0], noise])) == 1
    assert axes(y, axes=1) == 1


FRAME = pd.DataFrame({"p90": [1.0, 2, 3, 4]}, list("abcd"))


@pytest.mark.parametrize(
    ("options", "X", "y", "message"),
    [
        ({"k": 5}, FRAME, FRAME, "k is 5, and there are only 4"),
        ({"k": 0}, FRAME, FRAME, "k is 0"),
        ({"distance": "cosine"}, FRAME, FRAME, "Choose from euclidean"),
        ({"radius": 10}, FRAME, FRAME, "needs the x and y"),
        ({}, FRAME.replace(3, np.nan), FRAME, "'p90' is missing .* row 'c'"),
        ({}, FRAME.assign(kind="fir"), FRAME, "these are not: kind"),
        ({}, FRAME * 0, FRAME, "No predictor varies"),
        ({}, FRAME, FRAME[::-1], "another order"),
        ({"distance": "msn"}, FRAME, FRAME * 0, "none of them .p90. varies"),
    ],
)
def test_bad_input_is_named(options, X, y, message):
    with pytest.raises(InputError, match=message):
        NeighbourImputer(**options).fit(X, y)


def test_targets_need_what_the_plots_had():
    model = NeighbourImputer().fit(FRAME, FRAME, strata=list("xxyy"))
    with pytest.raises(InputError, match="strata for both"):
        model.predict(FRAME)
    with pytest.raises(ValueError, match="missing:\n- p90"):
        model.predict(FRAME.rename(columns={"p90": "p30"}), strata=list("xxyy"))


def test_shuffled_strata_and_more_donors_than_were_sought_are_refused():
    x = pd.DataFrame({"p90": [10.0, 20, 30, 40]})
    with pytest.raises(InputError, match="strata has the plots of X in another order"):
        NeighbourImputer().fit(x, x["p90"], strata=pd.Series(list("aabb"))[::-1])
    model = NeighbourImputer(random_state=np.random.RandomState(0)).fit(x, x["p90"])
    with pytest.raises(InputError, match="from 1 to 3"):
        model.neighbours(x).nearest(4)


def test_a_forest_ignores_the_last_digits_of_its_responses():
    random = np.random.default_rng(0)
    x, stems = random.normal(size=(60, 4)), random.poisson(4, 60) / 0.07
    exact, blurred = (
        NeighbourImputer("forest").fit(x, y).neighbours(x).distances
        for y in (stems, stems * (1 + random.normal(0, 1e-15, 60)))
    )
    np.testing.assert_array_equal(exact, blurred)
