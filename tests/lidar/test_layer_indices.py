import numpy as np
import pandas as pd
import pytest
from canopies import returns_of, simulated_cells, two_layers
from hypothesis import given
from hypothesis import strategies as st

from standwise.lidar.layers import LAYER_INDICES, indices, layer_indices
from standwise.simulate.scenario import Scenario


def table(*units, **options):
    return pd.DataFrame(layer_indices(returns_of(units), **options))


def test_indices_of_two_distinct_layers_are_those_of_their_own_returns():
    heights = two_layers(np.random.default_rng(0))
    lower, upper = heights[:600], heights[600:]
    found = table(np.append(heights, np.zeros(400))).iloc[0]
    assert list(found.index) == list(LAYER_INDICES)
    assert found["layers"] == 2
    assert lower.max() - 1 < found["dividing_height"] < upper.min()
    for layer, own in (("understorey", lower), ("overstorey", upper)):
        base, median, top = np.quantile(own, [0.05, 0.5, 0.95])
        names = [f"{layer}_{name}" for name in ("base", "median", "top", "depth")]
        assert found[names].tolist() == pytest.approx([base, median, top, top - base], abs=0.15)
        assert found[f"{layer}_mode"] == pytest.approx(median, abs=1)
    amounts = ["understorey_share", "overstorey_share", "understorey_closure", "overstorey_closure"]
    assert found[amounts].tolist() == pytest.approx([30, 70, 60, 100 * 1400 / 2400], abs=0.3)
    assert found["layer_gap"] == found["overstorey_base"] - found["understorey_top"]
    assert found["layer_overlap"] < 1
    assert found["layer_separation"] > 0.95


def test_equal_overlapping_layers_divide_halfway():
    random = np.random.default_rng(1)
    heights = np.append(random.normal(12, 2, 20_000), random.normal(20, 2, 20_000))
    found = table(heights, families=["normal", "normal"]).iloc[0]
    assert found["dividing_height"] == pytest.approx(16, abs=0.1)
    assert found["layer_overlap"] == pytest.approx(4.55, abs=0.3)  # two tails beyond 2 sd


def test_one_layer_is_all_overstorey():
    heights = np.random.default_rng(2).normal(20, 3, 3000)
    found = table(heights).iloc[0]
    assert found["layers"] == 1
    assert not found.filter(regex="understorey|dividing|gap|overlap").any()
    assert found["overstorey_share"] == 100
    assert found["overstorey_top"] == pytest.approx(np.quantile(heights, 0.95), abs=0.1)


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
        assert (table(*(shape() for _ in range(30)))["layers"] == 1).mean() >= 0.9


def test_a_sprinkling_of_shrubs_is_not_a_layer():
    assert table(two_layers(np.random.default_rng(4), 40, 4000)).at[0, "layers"] == 1


def test_nine_in_ten_cells_of_simulated_stands_are_called_rightly():
    scenario = Scenario(area_ha=12, stands=10, understorey_share=0.6, seed=11)
    returns, truth = simulated_cells(scenario)
    called = layer_indices(returns)["layers"]
    assert (called == truth).mean() >= 0.9
    for layers in (1, 2):
        assert (truth == layers).sum() >= 20
        assert (called[truth == layers] == layers).mean() >= 0.8


def test_empty_open_sparse_and_level_units():
    found = table([], [0.1] * 80, [0, 3, 9, 20], [12.1] * 500, [0.0] * 300 + [60])
    assert found.iloc[0].isna().all()
    assert (found.iloc[[1, 4]] == 0).all(axis=None)
    named = ["layers", "overstorey_median", "overstorey_closure", "overstorey_depth"]
    assert found.loc[2, named].tolist() == [1, 9, 75, 17]
    assert found.loc[3, named].tolist() == pytest.approx([1, 12.1, 100, 0])


@pytest.mark.parametrize("strays", [[45], [70, 71, 95], [300] * 100])
def test_stray_high_returns_change_nothing(strays):
    heights = two_layers(np.random.default_rng(5))
    found = table(heights, np.append(heights, strays))
    assert found.iloc[0].tolist() == found.iloc[1].tolist()


def test_indices_do_not_depend_on_the_number_of_returns():
    heights = two_layers(np.random.default_rng(6))
    found = table(heights, np.tile(heights, 5))
    np.testing.assert_allclose(found.iloc[0], found.iloc[1], atol=1e-6)


def test_a_unit_does_not_depend_on_its_order_or_its_neighbours(monkeypatch):
    random = np.random.default_rng(7)
    units = [two_layers(random, 50 * i, 400) * (0.5 + i / 5) for i in range(7)]
    together = table(*units)
    monkeypatch.setattr(indices, "UNITS_PER_BATCH", 2)
    shuffled = table(*map(random.permutation, units[::-1]))
    np.testing.assert_allclose(together, shuffled[::-1], rtol=1e-12)


clusters = st.tuples(st.floats(-2, 70), st.sampled_from([0, 0.1, 1, 6]), st.integers(1, 300))


@given(st.lists(clusters, min_size=1, max_size=4), st.sampled_from([0, 1.37, 5]))
def test_any_heights_give_finite_and_consistent_indices(parts, cutoff_m):
    random = np.random.default_rng(0)
    heights = np.concatenate([random.normal(*part) for part in parts])
    found = table(heights, cutoff_m=cutoff_m).iloc[0]
    assert np.isfinite(found).all()
    assert (found >= 0).all()
    assert found.filter(like="share").sum() == pytest.approx(100 * (found["layers"] > 0))
    assert found["overstorey_base"] <= found["overstorey_median"] <= found["overstorey_top"]
    assert found["overstorey_top"] <= max(np.float32(heights.max()), 0)
    assert (found["dividing_height"] > 0) == (found["layers"] == 2)
    assert found["understorey_median"] <= found["overstorey_median"]
