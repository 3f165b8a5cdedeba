"""The layer indices of profiles whose layers are known."""

import numpy as np
import pandas as pd
import pytest
from canopies import returns_of, simulated_cells, two_layers
from hypothesis import given
from hypothesis import strategies as st

from standwise.lidar.layers import LAYER_INDICES, indices, layer_indices
from standwise.simulate.scenario import Scenario


def index_table(*units, **options):
    """Return a row of indices for each unit, given as an array of heights."""
    return pd.DataFrame(layer_indices(returns_of(units), **options))


def test_indices_of_two_distinct_layers_are_those_of_their_own_returns():
    heights = two_layers(np.random.default_rng(0))
    lower, upper = heights[:600], heights[600:]
    result = index_table(np.append(heights, np.zeros(400))).iloc[0]
    assert list(result.index) == list(LAYER_INDICES)
    assert result["layers"] == 2
    assert lower.max() - 1 < result["dividing_height"] < upper.min()
    for layer, layer_heights in (("understorey", lower), ("overstorey", upper)):
        base, median, top = np.quantile(layer_heights, [0.05, 0.5, 0.95])
        names = [f"{layer}_{name}" for name in ("base", "median", "top", "depth")]
        assert result[names].tolist() == pytest.approx([base, median, top, top - base], abs=0.15)
        assert result[f"{layer}_mode"] == pytest.approx(median, abs=1)
    amounts = ["understorey_share", "overstorey_share", "understorey_closure", "overstorey_closure"]
    assert result[amounts].tolist() == pytest.approx([30, 70, 60, 100 * 1400 / 2400], abs=0.3)
    assert result["layer_gap"] == result["overstorey_base"] - result["understorey_top"]
    assert result["layer_overlap"] < 1
    assert result["layer_separation"] > 0.95


def test_equal_overlapping_layers_divide_halfway():
    random = np.random.default_rng(1)
    heights = np.append(random.normal(12, 2, 20_000), random.normal(20, 2, 20_000))
    result = index_table(heights, families=["normal", "normal"]).iloc[0]
    assert result["dividing_height"] == pytest.approx(16, abs=0.1)
    assert result["layer_overlap"] == pytest.approx(4.55, abs=0.3)  # two tails beyond 2 sd


def test_one_layer_is_all_overstorey():
    heights = np.random.default_rng(2).normal(20, 3, 3000)
    result = index_table(heights).iloc[0]
    assert result["layers"] == 1
    assert not result.filter(regex="understorey|dividing|gap|overlap").any()
    assert result["overstorey_share"] == 100
    assert result["overstorey_top"] == pytest.approx(np.quantile(heights, 0.95), abs=0.1)


@pytest.mark.parametrize("count", [200, 3000])
def test_flat_skewed_and_long_tailed_profiles_are_one_layer(count):
    random = np.random.default_rng(3)
    shapes = [
        lambda: random.uniform(8, 28, count),
        lambda: 30 * random.beta(4, 1.5, count),
        lambda: random.exponential(5, count),
        lambda: np.append(random.normal(25, 3, count), random.uniform(0, 22, count // 7)),
    ]
    for shape in shapes:
        assert (index_table(*(shape() for _ in range(30)))["layers"] == 1).mean() >= 0.9


def test_a_sprinkling_of_shrubs_is_not_a_layer():
    assert index_table(two_layers(np.random.default_rng(4), 40, 4000)).at[0, "layers"] == 1


def test_nine_in_ten_cells_of_simulated_stands_get_the_right_number_of_layers():
    scenario = Scenario(area_ha=12, stands=10, understorey_share=0.6, seed=11)
    returns, truth = simulated_cells(scenario)
    predicted = layer_indices(returns)["layers"]
    assert (predicted == truth).mean() >= 0.9
    for layers in (1, 2):
        assert (truth == layers).sum() >= 20
        assert (predicted[truth == layers] == layers).mean() >= 0.8


def test_empty_open_sparse_and_level_units():
    result = index_table([], [0.1] * 80, [0, 3, 9, 20], [12.1] * 500, [0.0] * 300 + [60])
    assert result.iloc[0].isna().all()
    assert (result.iloc[[1, 4]] == 0).all(axis=None)
    named = ["layers", "overstorey_median", "overstorey_closure", "overstorey_depth"]
    assert result.loc[2, named].tolist() == [1, 9, 75, 17]
    assert result.loc[3, named].tolist() == pytest.approx([1, 12.1, 100, 0])


@pytest.mark.parametrize("outliers", [[45], [70, 71, 95], [300] * 100])
def test_high_outliers_change_nothing(outliers):
    heights = two_layers(np.random.default_rng(5))
    result = index_table(heights, np.append(heights, outliers))
    assert result.iloc[0].tolist() == result.iloc[1].tolist()


def test_indices_do_not_depend_on_the_number_of_returns():
    heights = two_layers(np.random.default_rng(6))
    result = index_table(heights, np.tile(heights, 5))
    np.testing.assert_allclose(result.iloc[0], result.iloc[1], atol=1e-6)


def test_a_unit_does_not_depend_on_its_order_or_its_neighbours(monkeypatch):
    random = np.random.default_rng(7)
    units = [two_layers(random, 50 * i, 400) * (0.5 + i / 5) for i in range(7)]
    together = index_table(*units)
    monkeypatch.setattr(indices, "UNITS_PER_BATCH", 2)
    shuffled = index_table(*map(random.permutation, units[::-1]))
    np.testing.assert_allclose(together, shuffled[::-1], rtol=1e-12)


clusters = st.tuples(st.floats(-2, 70), st.sampled_from([0, 0.1, 1, 6]), st.integers(1, 300))


@given(st.lists(clusters, min_size=1, max_size=4), st.sampled_from([0, 1.37, 5]))
def test_any_heights_give_finite_and_consistent_indices(parts, cutoff_m):
    random = np.random.default_rng(0)
    heights = np.concatenate([random.normal(*part) for part in parts])
    result = index_table(heights, cutoff_m=cutoff_m).iloc[0]
    assert np.isfinite(result).all()
    assert (result >= 0).all()
    assert result.filter(like="share").sum() == pytest.approx(100 * (result["layers"] > 0))
    assert result["overstorey_base"] <= result["overstorey_median"] <= result["overstorey_top"]
    assert result["overstorey_top"] <= max(np.float32(heights.max()), 0)
    assert (result["dividing_height"] > 0) == (result["layers"] == 2)
    assert result["understorey_median"] <= result["overstorey_median"]
