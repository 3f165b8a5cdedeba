"""Diameter densities and their indices, checked against examples worked by hand."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from standwise.errors import InputError
from standwise.field.diameters import (
    diameter_densities,
    index_h,
    index_i,
    largest_bin_difference,
    observed_tree_weights,
    permutation_p_value,
    reynolds_index,
    score_tree_lists,
    tree_sets,
)

TREES = pd.DataFrame(
    [
        ("a", "PINE", 5.0, 300.0, True),
        ("a", "OAK", 15.0, 100.0, True),
        ("a", "OAK", 45.0, 100.0, False),
        ("b", "PINE", 25.0, 50.0, True),
    ],
    columns=["plot_id", "species", "dbh_cm", "trees_per_ha", "live"],
)


def test_a_density_worked_by_hand():
    densities = diameter_densities(TREES, ["a", "empty"], bin_cm=10)
    assert densities.columns.tolist() == [-5, 5, 15, 25, 35]
    np.testing.assert_allclose(densities, [[1 / 4, 1 / 3, 1 / 3, 1 / 12, 0], [0] * 5])


def test_basal_area_and_per_hectare_variants():
    options = {"bin_cm": 10, "smoothing": 1}
    by_area = diameter_densities(TREES, amount="basal_area", **options)
    np.testing.assert_allclose(by_area.loc["a"], [0.25, 0.75, 0])
    assert diameter_densities(TREES, proportions=False, **options).loc["a"].tolist() == [
        300,
        100,
        0,
    ]


def test_whole_inches_fall_in_the_bin_that_they_open():
    inches = np.arange(1, 80)
    trees = pd.DataFrame({"plot_id": inches, "dbh_cm": inches * 2.54})
    assert np.array_equal(diameter_densities(trees, smoothing=1).to_numpy().argmax(axis=1), inches)


@given(st.lists(st.floats(0, 200), min_size=1), st.floats(0.5, 20), st.integers(1, 8))
def test_smoothing_keeps_the_sum_and_the_mean(dbh, bin_cm, smoothing):
    trees = pd.DataFrame({"plot_id": "a", "dbh_cm": dbh})
    raw, smooth = (diameter_densities(trees, None, bin_cm, n).loc["a"] for n in (1, smoothing))
    assert smooth.sum() == pytest.approx(1)
    assert smooth @ smooth.index == pytest.approx(raw @ raw.index)


def test_indices_worked_by_hand_leave_out_treeless_plots():
    observed = [[1, 0, 0], [0, 0.5, 0.5], [0, 0, 0]]
    predicted = [[0.5, 0.25, 0.25], [0, 0.5, 0.5], [1, 0, 0]]
    assert index_h(observed, predicted) == pytest.approx(1 - 0.375 / 0.75)
    assert index_i(observed, predicted) == pytest.approx(np.sqrt(0.375 / 2))
    assert largest_bin_difference(observed, predicted) == pytest.approx(0.25)
    assert reynolds_index(observed, predicted) == pytest.approx(0.5)


def test_h_is_zero_for_the_mean_and_follows_from_i():
    observed, predicted = np.random.default_rng(0).dirichlet(np.ones(6), (2, 20))
    mean = np.tile(observed.mean(axis=0), (20, 1))
    assert index_h(observed, mean) == pytest.approx(0)
    ratio = index_i(observed, predicted) / index_i(observed, mean)
    assert index_h(observed, predicted) == pytest.approx(1 - ratio**2)
    assert np.isnan(index_h(mean, observed))


def test_frames_are_matched_by_plot_and_bin():
    observed = diameter_densities(TREES, ["a", "b"], 10, 1)
    grown = TREES.assign(dbh_cm=[5, 15, 45, 65])
    assert reynolds_index(observed, diameter_densities(grown, ["b", "a"], 10, 1)) == 1
    with pytest.raises(InputError, match="different bins"):
        index_h(observed, diameter_densities(TREES, ["a", "b"], 10, 3))
    with pytest.raises(InputError, match="Plot 'b' has no predicted"):
        index_h(observed, observed.loc[["a"]])


def test_the_p_value_is_the_share_of_all_permutations_that_do_as_well():
    observed, predicted = np.random.default_rng(1).dirichlet(np.ones(4), (2, 5))
    h_by_permutation = [
        index_h(observed, predicted[list(permutation)])
        for permutation in itertools.permutations(range(5))
    ]
    exact = np.mean(np.array(h_by_permutation) >= index_h(observed, predicted))
    assert permutation_p_value(observed, predicted) == pytest.approx(exact, abs=0.02)
    assert permutation_p_value(np.eye(12), np.eye(12), permutations=99) == 0.01


def test_a_species_is_scored_where_it_occurs_and_its_absence_predicts_zeros():
    swapped = observed_tree_weights(TREES, ["b", "a", "a2"])
    groups = {"softwood": ["pine"], "exotic": ["TEAK"]}
    table, densities = score_tree_lists(TREES, ["a", "b", "empty"], swapped, groups, 10, 1)
    table = table.set_index("trees")
    assert table["n"].to_dict() == {"all": 2, "softwood": 2, "PINE": 2, "OAK": 1, "snags": 1}
    assert table.loc["PINE", ["H", "I"]].tolist() == pytest.approx([-3, np.sqrt(2)])
    assert table.loc["OAK", "I"] == 1
    assert densities["all"][1].loc["a"].tolist() == [0.75, 0.25, 0, 0, 0]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"dbh_cm": -1.0}, {}, "dbh_cm is -1"),
        ({"trees_per_ha": np.nan}, {}, "trees_per_ha"),
        ({}, {"bin_cm": 0}, "bin_cm is 0"),
        ({}, {"bin_cm": 1e-9}, "widen the bins"),
        ({}, {"smoothing": 0}, "smoothing is 0"),
        ({}, {"plot_ids": ["a", "a"]}, "listed twice"),
    ],
)
def test_bad_input_is_named(change, options, message):
    with pytest.raises(InputError, match=message):
        diameter_densities(TREES.assign(**change), **options)


TWO_PLOTS = pd.DataFrame({"plot_id": [1, 1, 2], "dbh_cm": [10, 20, 30]})


@pytest.mark.parametrize(
    ("columns", "ids", "words"),
    [
        ({"live": "no"}, None, "live is 'no'"),
        ({"live": np.nan}, None, "live is 'nan'"),
        ({"dbh_cm": "12,5"}, None, "dbh_cm is '12,5'"),
        ({"plot_id": [1, None, 2]}, None, "no plot_id"),
        ({}, ["1", "2"], "numbers in one table and text in the other"),
    ],
)
def test_trees_that_would_be_misread_are_refused(columns, ids, words):
    with pytest.raises(InputError, match=words):
        diameter_densities(TWO_PLOTS.assign(**columns), ids)


def test_only_densities_of_one_kind_are_scored():
    shares = diameter_densities(TWO_PLOTS.assign(live=[1, 0, 1]))
    assert index_h(shares, diameter_densities(TWO_PLOTS.drop(1))) == 1
    with pytest.raises(InputError, match="adds up to 100"):
        index_h(shares, 100 * shares)
    with pytest.raises(InputError, match="column 'plot_id'"):
        index_h(TWO_PLOTS, TWO_PLOTS)


def test_a_group_named_snags_does_not_hide_the_dead_trees():
    trees = pd.DataFrame({"plot_id": "a", "species": ["Oak", "Ash"], "live": [True, False]})
    sets = tree_sets(trees, {"snags": ["Oak"]})
    assert sets["snags (group)"].tolist() == [True, False]
    assert sets["snags"].tolist() == [False, True]
