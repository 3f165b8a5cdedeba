"""Tree lists that are raked to species and sizes, whatever is asked of them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plot_forests import random_units, trees_on

from standwise.field.attributes import plot_attributes
from standwise.field.stock import StockClasses
from standwise.models.tree_lists import TreeLists
from standwise.models.tree_lists.lending import tree_amounts

RANDOM = np.random.default_rng(0)
PLOTS = random_units(RANDOM, 40)
TREES = trees_on(RANDOM, PLOTS)
TREES.loc[TREES["plot_id"].isin(PLOTS.index[:3]) & (TREES.index % 3 == 0), "species"] = "yew"
CLASSES = StockClasses.of(TREES, 5.0, ["spruce", "beech", "yew"])
LISTS, USUAL = TreeLists.fit(TREES, PLOTS), plot_attributes(TREES, PLOTS.index)


@given(st.integers(3, 39), st.lists(st.floats(0, 1), min_size=3, max_size=3).filter(any))
def test_any_mix_of_species_is_reached_even_where_no_donor_has_one(plot, mix):
    species, targets = CLASSES.margins[0], USUAL.iloc[[plot]][["stems", "basal_area", "volume"]]
    wanted = targets["basal_area"].iloc[0] * np.divide(mix, sum(mix))
    targets[[one.name for one in species]] = wanted
    raked = LISTS.draw(PLOTS.iloc[[plot]], targets, others=species, class_width_cm=5.0)
    reached = np.array([(raked.weights @ tree_amounts(TREES, one))[0] for one in species])
    assert not raked.moved.any() and raked.weights.min() >= 0
    assert reached.sum() == pytest.approx(wanted.sum(), rel=1e-5)
    np.testing.assert_allclose(reached, wanted, atol=0.06 * wanted.sum())
    np.testing.assert_allclose(raked.targets.iloc[0, 3:], reached)


def test_the_main_species_have_a_share_and_several_plots():
    species = ["pine"] * 20 + ["oak"] * 6 + ["giant"] + ["all"] * 3
    trees = pd.DataFrame({"species": species, "plot_id": np.arange(30) % 10, "trees_per_ha": 25})
    classes = StockClasses.of(trees.assign(dbh_cm=np.where(trees.index == 26, 150, 20.0)), 5.0)
    assert classes.species == {"pine": ("pine",), "oak": ("oak",), "other": ("all", "giant")}
    assert classes.sizes_cm == (17.5, 27.5, 47.5)
