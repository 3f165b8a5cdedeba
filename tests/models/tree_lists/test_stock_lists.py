"""Tree lists that are calibrated to species and sizes, whatever is asked of them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plot_forests import random_units, trees_on

from standwise.field.attributes import plot_attributes
from standwise.field.stock import StockClasses
from standwise.models.tree_lists import TreeLists
from standwise.models.tree_lists.amounts import tree_amounts

RANDOM = np.random.default_rng(0)
PLOTS = random_units(RANDOM, 40)
TREES = trees_on(RANDOM, PLOTS)
CLASSES = StockClasses.of(TREES, 5.0, ["spruce", "beech"])
LISTS, USUAL = TreeLists.fit(TREES, PLOTS), plot_attributes(TREES, PLOTS.index)


@given(st.integers(0, 39), st.floats(0.1, 0.9))
def test_a_list_goes_most_of_the_way_to_any_mix_and_publishes_what_it_reaches(plot, share):
    species, targets = CLASSES.subtotals[0], USUAL.iloc[[plot]][["stems", "basal_area", "volume"]]
    wanted = targets["basal_area"].iloc[0] * np.array([share, 1 - share])
    targets[[one.name for one in species]] = wanted
    plain, drawn = (LISTS.draw(PLOTS.iloc[[plot]], targets, others=it) for it in ((), species))
    before, reached = (
        np.array([(it.weights @ tree_amounts(TREES, one))[0] for one in species])
        for it in (plain, drawn)
    )
    assert not drawn.moved.any() and drawn.weights.min() >= 0
    assert reached.sum() == pytest.approx(wanted.sum(), rel=1e-5)
    assert np.abs(reached - wanted).max() <= 0.35 * np.abs(before - wanted).max() + 1e-6
    np.testing.assert_allclose(drawn.targets.iloc[0, 3:], reached)


def test_the_main_species_have_a_share_and_several_plots():
    species = ["pine"] * 20 + ["oak"] * 6 + ["giant"] + ["all"] * 3
    trees = pd.DataFrame({"species": species, "plot_id": np.arange(30) % 10, "trees_per_ha": 25})
    classes = StockClasses.of(trees.assign(dbh_cm=np.where(trees.index == 26, 150, 20.0)), 5.0)
    assert classes.species == {"pine": ("pine",), "oak": ("oak",), "other": ("all", "giant")}
    assert classes.sizes_cm == (17.5, 27.5, 47.5)
