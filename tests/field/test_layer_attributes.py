"""Attributes of the understorey and the overstorey, summed from the trees."""

import numpy as np
import pandas as pd
import pytest
from sheets import error_of

from standwise.attributes import ATTRIBUTES, part_named
from standwise.field.attributes import plot_attributes, sum_trees
from standwise.units import LAYERS

IDS = ["a", "b", "bare"]
DIVIDING = pd.Series({"a": 12.0, "b": 0.0, "bare": 0.0})


def by_layer(trees, dividing_height=DIVIDING):
    wholes = [ATTRIBUTES["basal_area"], ATTRIBUTES["volume"]]
    parts = [
        part_named(f"{layer}_{whole.name}", whole, [], {}) for whole in wholes for layer in LAYERS
    ]
    return sum_trees(trees, IDS, parts, dividing_height)


@pytest.fixture
def trees():
    return pd.DataFrame(
        {
            "plot_id": ["a", "a", "a", "b", "b"],
            "dbh_cm": [10.0, 40.0, 12.0, 8.0, 30.0],
            "height_m": [7.0, 28.0, 8.0, 5.0, 22.0],
            "volume_m3": [0.03, 1.5, 0.05, 0.01, 0.7],
            "trees_per_ha": [200.0, 50.0, 50.0, 100.0, 100.0],
            "live": [True, True, False, True, True],
            "layer": "",
        }
    )


def test_live_trees_are_split_at_the_dividing_height_and_add_up(trees):
    table = by_layer(trees)
    assert table["understorey_volume"].tolist() == pytest.approx([6, 0, 0])
    assert table["overstorey_volume"].tolist() == pytest.approx([75, 71, 0])
    assert table.at["a", "understorey_basal_area"] == pytest.approx(200 * np.pi * 0.05**2)
    whole = plot_attributes(trees, IDS)["basal_area"]
    np.testing.assert_allclose(table.filter(like="basal_area").sum(axis=1), whole)


def test_the_crews_layer_comes_first_and_height_fills_its_blanks(trees):
    trees["layer"] = ["overstorey", "", "", "understorey", ""]
    table = by_layer(trees)
    assert table["understorey_volume"].tolist() == pytest.approx([0, 1, 0])


def test_the_crews_layer_needs_no_lidar(trees):
    trees["layer"] = ["understorey", "overstorey", "", "understorey", ""]
    table = by_layer(trees, None)
    assert table.isna().all(axis=1).tolist() == [False, True, False]


def test_a_missing_height_blanks_a_plot_only_if_it_has_two_layers(trees):
    trees.loc[[0, 3], "height_m"] = np.nan
    assert by_layer(trees).isna().all(axis=1).tolist() == [True, False, False]


def test_trees_that_cannot_be_assigned_are_explained(tmp_path):
    model = {"attributes": ["understorey_basal_area"], "predictors": ["x"]}
    assert "needs the layer of every live tree" in error_of(tmp_path, model=model)
