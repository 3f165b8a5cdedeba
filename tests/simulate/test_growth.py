"""Growth, death, harvest and the truth of change."""

import numpy as np
import pandas as pd
import pytest
import shapely

from standwise.errors import InputError
from standwise.simulate.forest import grow_forest, tallied_trees, true_values
from standwise.simulate.growth import grow
from standwise.simulate.harvest import THINNINGS, Harvest
from standwise.simulate.scenario import Scenario
from standwise.simulate.true_change import removed_trees, true_change, true_disturbances

YEARS = 6


@pytest.fixture(scope="module")
def forest():
    return grow_forest(Scenario(area_ha=20, stands=20, seed=4))


@pytest.fixture(scope="module")
def grown(forest):
    return grow(forest, YEARS)


@pytest.fixture(scope="module")
def cut(forest):
    return grow(forest, YEARS, Harvest(clearcut_share=0.2))


@pytest.fixture(scope="module")
def paired(forest, grown):
    """The trees that were alive at first, with their later state in columns that end in 2."""
    trees = forest.trees.query("live and stand >= 0").join(grown.trees.add_suffix("2"))
    by_stand = trees.groupby("stand")["dbh_cm"]
    return trees.assign(
        survived=trees["live2"].eq(True),
        rank=by_stand.rank(pct=True),
        age=forest.stands["age"].to_numpy()[trees["stand"]],
    )


def basal_area_change(earlier, later, level):
    table = true_change(earlier, later).query("attribute == 'basal_area' and level == @level")
    return table.set_index("area")


def test_the_forest_gains_two_or_three_percent_a_year_and_its_survivors_more(forest, grown, paired):
    whole = basal_area_change(forest, grown, "all").iloc[0]
    net = whole["change"] / whole["earlier"] / YEARS
    survivors = paired.query("survived")
    gross = ((survivors["dbh_cm2"] ** 2).sum() / (survivors["dbh_cm"] ** 2).sum() - 1) / YEARS
    assert 0.02 < net < 0.03
    assert gross > net + 0.005
    assert 0.005 < whole["died"] / whole["earlier"] / YEARS < 0.015


def test_trees_keep_their_identity_and_only_the_living_grow(forest, grown, paired):
    assert grown.trees.index.append(grown.gone.index).is_unique
    assert forest.trees.index.isin(grown.trees.index.union(grown.gone.index)).all()
    survivors = paired.query("survived")
    for name in ("x", "y", "species"):
        assert (survivors[name] == survivors[f"{name}2"]).all()
    for name in ("dbh_cm", "height_m", "crown_radius_m", "crown_length_m", "volume_m3"):
        assert (survivors[f"{name}2"] > survivors[name]).all()
    dead = forest.trees.query("not live")
    standing = dead.index.intersection(grown.trees.index)
    assert len(standing) / len(dead) == pytest.approx(0.88**YEARS, abs=0.06)
    pd.testing.assert_frame_equal(grown.trees.loc[standing], dead.loc[standing])


def test_suppressed_trees_grow_less_and_die_more(paired):
    small, large = paired.query("rank < 0.25"), paired.query("rank > 0.75")
    assert (~small["survived"]).mean() > 2 * (~large["survived"]).mean() > 0.02
    assert small.eval("dbh_cm2 - dbh_cm").mean() < 0.7 * large.eval("dbh_cm2 - dbh_cm").mean()


def test_dominant_trees_follow_the_height_curve_of_their_stand(forest, grown, paired):
    dominant = paired.query("survived and rank > 0.9")
    found = dominant.eval("height_m2 - height_m").groupby(dominant["stand"]).mean()
    on_curve = (grown.stands["top_height_m"] - forest.stands["top_height_m"]).iloc[found.index]
    is_young = forest.stands["age"].iloc[found.index].to_numpy() < 50
    assert found.mean() == pytest.approx(on_curve.mean(), rel=0.15)
    assert found[is_young].mean() > 1.8 * found[~is_young].mean()


def test_small_trees_grow_into_the_tally_and_clearcuts_regenerate(forest, grown):
    ingrowth = tallied_trees(grown.trees).index.difference(tallied_trees(forest.trees).index)
    assert 20 < len(ingrowth) / 20 < 200
    is_clearcut = forest.stands["forest_type"] == "clearcut"
    assert true_values(grown)["stems"][is_clearcut].item() == 0
    assert true_values(grow(grown, 14))["stems"][is_clearcut].item() > 300


def test_two_steps_of_growth_give_the_forest_of_one(forest, grown):
    pd.testing.assert_frame_equal(grow(grow(forest, 2), YEARS - 2).trees, grown.trees)


def test_the_true_change_is_the_difference_of_the_true_values(forest, cut):
    change = true_change(forest, cut).set_index(["level", "area", "attribute"])
    owners, whole = forest.stands["owner"], pd.Series("all", forest.stands.index)
    for level, areas in {"stand": None, "group": owners, "all": whole}.items():
        found = change["change"][level].unstack()
        expected = true_values(cut, areas) - true_values(forest, areas)
        np.testing.assert_allclose(found, expected[found.columns], atol=1e-9)
    volume = change.loc["all", "all", "volume"]
    assert volume["removed"] < volume["removed_at_felling"] < 1.25 * volume["removed"]
    removed = true_disturbances(forest, cut)["volume_removed"].sum()
    assert removed == pytest.approx(20 * volume["removed"])


def test_a_clearcut_takes_all_on_its_land_and_nothing_else(forest, cut):
    clearcuts = true_disturbances(forest, cut).query("kind == 'clearcut'")
    shares = clearcuts["area_ha"] / true_values(forest)["area_ha"][clearcuts["stand_id"]].to_numpy()
    assert sorted(np.isclose(shares, 1)) == [False, False, True, True]
    _, felled = removed_trees(forest, cut)
    left = cut.trees[cut.trees.index.isin(forest.trees.index)]
    for number, outline in clearcuts["outline"].items():
        taken = felled[felled["cut"] == number]
        assert len(taken) > 50 and shapely.contains_xy(outline, taken["x"], taken["y"]).all()
        assert not shapely.contains_xy(outline, left["x"], left["y"]).any()


@pytest.mark.parametrize("thinning", THINNINGS)
def test_a_thinning_takes_its_share_from_the_right_sizes(forest, thinning):
    harvest = Harvest(thinned_share=0.5, removed_share=0.3, thinning=thinning, clearcut_share=0)
    change = true_change(forest, grow(forest, 0, harvest)).query("level == 'stand' and removed > 0")
    shares = change.eval("removed / earlier").groupby(change["attribute"]).agg(["mean", "size"])
    assert shares.loc["basal_area"].tolist() == pytest.approx([0.3, 10], abs=0.02)
    lowest, highest = {"below": (0.45, 0.8), "above": (0.05, 0.2)}.get(thinning, (0.28, 0.32))
    assert lowest < shares.loc["stems", "mean"] < highest
    np.testing.assert_allclose(change["growth"], 0, atol=1e-9)


def test_the_cuts_of_an_earlier_period_are_not_counted_again(cut):
    later = grow(cut, 1, Harvest(thinned_share=0.1, clearcut_share=0))
    disturbances = true_disturbances(cut, later)
    assert disturbances["year"].tolist() == [1, 1]
    stands = basal_area_change(cut, later, "stand")
    assert set(stands.query("removed > 0").index) == set(disturbances["stand_id"])


@pytest.mark.parametrize(
    ("years", "settings", "message"),
    [
        (-1, {}, "years is -1"),
        (6, {"removed_share": 33}, "removed_share is 33"),
        (6, {"thinning": "crown"}, "thinning is 'crown'"),
        (6, {"year": 2021}, "year is 2021"),
    ],
)
def test_impossible_settings_are_refused(forest, years, settings, message):
    with pytest.raises(InputError, match=message):
        grow(forest, years, Harvest(**settings))
