"""Tree lists as a run makes them: resized trees with bounded weights, under a ceiling."""

import numpy as np
import pandas as pd
import pytest
from plot_forests import random_units, trees_on
from scipy.sparse import csr_array

from standwise.attributes import ATTRIBUTES, timber
from standwise.field.attributes import plot_attributes, sum_trees, tree_basal_area_m2
from standwise.field.diameters import diameter_densities, score_tree_lists
from standwise.io.fvs import MERGED_RECORDS
from standwise.models.gaussian_process import blocks
from standwise.models.tree_lists import TreeLists
from standwise.models.tree_lists.ceiling import ceilings_m

pytestmark = pytest.mark.filterwarnings("error")

SUMS = ["stems", "basal_area", "volume"]
SAWLOGS = timber("sawlog_volume", "Sawlogs", "volume")


def may_hold_sawlogs(trees):
    return (trees["species"] == "spruce") & (trees["dbh_cm"] >= 28) & (trees["height_m"] >= 20)


RANDOM = np.random.default_rng(0)
PLOTS = random_units(RANDOM, 60)
TREES = trees_on(RANDOM, PLOTS)
TREES["sawlog_volume_m3"] = 0.8 * TREES["volume_m3"] * may_hold_sawlogs(TREES)
LISTS = TreeLists.fit(TREES, PLOTS)


def stands(seed, count=40):
    """Return new units, with targets up to 15% from their own trees' and very varied densities."""
    rng = np.random.default_rng(seed)
    units = random_units(rng, count)
    targets = plot_attributes(trees_on(rng, units), units.index)[[*SUMS, "lorey_height"]]
    targets[SUMS] *= 10 ** rng.uniform(-2, 0.3, (count, 1))
    targets["stems"] *= rng.uniform(0.85, 1.15, count)
    targets[["volume", "lorey_height"]] *= rng.uniform(0.85, 1.15, (count, 1))
    targets["volume"] *= rng.uniform(0.95, 1.05, count)
    return units, targets.assign(ceiling_m=targets["lorey_height"] * rng.uniform(1.1, 1.6, count))


def draw(units, targets, lists=LISTS):
    drawn = lists.draw(units, targets, others=[SAWLOGS], resize=True)
    return drawn, drawn.records(lists.trees)


def summed(records, targets):
    attributes = [ATTRIBUTES[name] for name in [*SUMS, "lorey_height"]]
    table = sum_trees(records.assign(plot_id=records["list"]), range(len(targets)), attributes)
    return table.set_axis(targets.index)


@pytest.fixture(scope="module", params=range(4))
def case(request):
    units, targets = stands(request.param)
    return targets, *draw(units, targets)


def test_the_sums_and_loreys_height_are_met(case):
    targets, drawn, records = case
    reached = summed(records, targets)
    assert not drawn.moved.any()
    np.testing.assert_allclose(reached[SUMS], targets[SUMS], rtol=1e-6)
    np.testing.assert_allclose(reached["lorey_height"], targets["lorey_height"], rtol=0.005)


def test_no_record_is_slight_or_dominant(case):
    targets, _, records = case
    basal_area = records["trees_per_ha"] * tree_basal_area_m2(records["dbh_cm"])
    shares = basal_area / targets["basal_area"].to_numpy()[records["list"]]
    counts = records.groupby("list")["list"].transform("size")
    assert records["trees_per_ha"].min() >= 0.01
    assert shares[counts >= 50].max() <= 0.06 + 1e-9
    assert counts.max() <= MERGED_RECORDS


def test_no_tree_is_above_its_ceiling_or_below_the_least_diameter(case):
    targets, _, records = case
    headroom_m = targets["ceiling_m"].to_numpy()[records["list"]] - records["height_m"]
    assert headroom_m.min() == 0
    assert records["dbh_cm"].min() >= TREES["dbh_cm"].min()


def test_quantities_follow_the_sizes_and_only_large_trees_hold_sawlogs(case):
    _, _, records = case
    form = records["volume_m3"] / (4e-5 * records["dbh_cm"] ** 2 * records["height_m"])
    assert form.between(1 / 1.1 - 1e-9, 1.1 + 1e-9).all()
    holds, may_hold = records["sawlog_volume_m3"] > 0, may_hold_sawlogs(records)
    assert not (holds & ~may_hold).any()
    assert holds[may_hold].mean() > 0.85


def test_a_list_depends_on_neither_its_batch_nor_the_order_of_the_trees(monkeypatch):
    monkeypatch.setattr(blocks, "MAX_EXACT_PLOTS", 30)
    monkeypatch.setattr(blocks, "MAX_BLOCK_PLOTS", 30)
    units, targets = stands(5, 12)
    shuffled = TreeLists.fit(TREES.sample(frac=1, random_state=0), PLOTS)

    def in_order(records, number):
        chosen = records[records["list"] == number].drop(columns="list")
        return chosen.sort_values(["plot_id", "species", "volume_m3", "dbh_cm"], ignore_index=True)

    _, together = draw(units, targets)
    _, backward = draw(units[::-1], targets[::-1], shuffled)
    for number in range(12):
        _, alone = draw(units.iloc[[number]], targets.iloc[[number]])
        for other in (in_order(alone, 0), in_order(backward, 11 - number)):
            pd.testing.assert_frame_equal(in_order(together, number), other, rtol=1e-5)


def test_a_plantation_shorter_than_any_plot_gets_short_trees_without_timber():
    targets = pd.DataFrame({"stems": [300], "basal_area": 4.0, "volume": 7.0, "lorey_height": 3.5})
    drawn, records = draw(PLOTS[:1].assign(p90=3), targets.assign(ceiling_m=5))
    assert TREES["height_m"].min() > 10 and not drawn.moved[0]
    assert records["height_m"].max() <= 5 and not records["sawlog_volume_m3"].any()
    assert summed(records, targets)["lorey_height"].item() == pytest.approx(3.5, rel=0.01)


def test_a_volume_that_the_canopy_cannot_hold_is_moved():
    targets = pd.DataFrame({"stems": [500], "basal_area": 30.0, "volume": 400.0, "ceiling_m": 10})
    drawn, records = draw(PLOTS[:1], targets)
    assert drawn.moved[0] and records["height_m"].max() <= 10
    np.testing.assert_allclose(summed(records, targets)[SUMS], drawn.targets[SUMS], rtol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_wild_targets_still_give_lists_that_add_up_to_what_is_published(seed):
    rng, (units, targets) = np.random.default_rng(seed), stands(seed)
    targets *= rng.lognormal(0, 1.5, targets.shape)
    targets = targets.mask(rng.random(targets.shape) < 0.1, 0).assign(
        ceiling_m=targets["ceiling_m"] + 3
    )
    drawn, records = draw(units, targets)
    assert np.isfinite(records.select_dtypes(float)).all(axis=None)
    assert (records[["trees_per_ha", "dbh_cm", "height_m"]] > 0).all(axis=None)
    np.testing.assert_allclose(summed(records, targets)[SUMS], drawn.targets[SUMS], rtol=1e-4)


def test_many_slight_donors_are_thinned_without_changing_the_distribution():
    rng = np.random.default_rng(1)
    plots = random_units(rng, 300)
    trees = trees_on(rng, plots)
    targets = plot_attributes(trees, plots.index)[SUMS].mean().to_frame().T
    drawn = TreeLists(trees, list(plots.index)).draw_from(np.full((1, 300), 1 / 300), targets)
    records = drawn.records(trees)
    assert len(trees) > 5 * MERGED_RECORDS >= 5 * len(records)
    for species in ("spruce", "beech"):
        before, after = (
            diameter_densities(table[table["species"] == species].assign(plot_id=0))
            for table in (trees, records)
        )
        assert before.sub(after, fill_value=0).abs().max(axis=None) < 0.003


def test_lists_are_scored_by_their_moved_diameters():
    targets = plot_attributes(TREES, PLOTS.index)[SUMS] * [1.3, 1, 1]
    drawn, records = draw(PLOTS, targets)
    dbh_cm = csr_array((records["dbh_cm"], drawn.weights.indices, drawn.weights.indptr))
    _, densities = score_tree_lists(TREES, PLOTS.index, drawn.weights, dbh_cm=dbh_cm)
    _, _, scored = densities["spruce"]
    spruce = records[records["species"] == "spruce"]
    expected = diameter_densities(spruce.assign(plot_id=PLOTS.index[spruce["list"]]), scored.index)
    np.testing.assert_allclose(scored.iloc[:, :25], expected.iloc[:, :25], atol=1e-12)


def test_the_plots_show_how_far_the_tallest_trees_reach_above_a_metric():
    tallest_m, tops = TREES.groupby("plot_id")["height_m"].max(), np.array([20, 0, np.nan])
    plots = pd.DataFrame({"p95": tallest_m / 1.2, "height_max": tallest_m / 1.05})
    assert ceilings_m(tops, "p95", plots, TREES) == pytest.approx([25, 3, np.inf])
    assert ceilings_m(tops, "height_max", plots, TREES)[0] == pytest.approx(22)
    # Neighbours' crowns over the plots, and plots without the metric, never lower the ceiling.
    assert ceilings_m(tops, "height_max", 2 * plots, TREES)[0] == 21
    assert ceilings_m(tops, "height_max", plots[["p95"]], TREES)[0] == 21
    assert ceilings_m(tops, "p95", plots, TREES.assign(height_m=np.nan))[0] == np.inf


def test_a_stand_with_no_sawlogs_gets_almost_none_from_its_donors():
    units, targets = stands(6, 200)
    _, free = draw(units, targets)
    share = (free["trees_per_ha"] * free["sawlog_volume_m3"]).groupby(free["list"]).sum()
    share /= targets["volume"].to_numpy()
    has_few = share.between(0.01, 0.1).to_numpy() & (targets["stems"] > 100).to_numpy()
    assert has_few.any()
    _, held = draw(units[has_few], targets[has_few].assign(sawlog_volume=0.0))
    remaining = (held["trees_per_ha"] * held["sawlog_volume_m3"]).groupby(held["list"]).sum()
    assert (remaining / targets["volume"][has_few].to_numpy()).mean() < share[has_few].mean() / 10
