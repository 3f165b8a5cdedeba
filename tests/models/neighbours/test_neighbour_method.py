"""The imputer as an inventory uses it: reserved columns, errors, tree lists and sentences."""

import numpy as np
import pandas as pd
import pytest

from standwise.models.neighbours import NeighbourImputer


def sums(trees, plots):
    """Return each plot's stems, basal area and Lorey's height from its trees."""
    basal_area = trees["trees_per_ha"] * np.pi * (trees["dbh_cm"] / 200) ** 2
    parts = {"stems": trees["trees_per_ha"], "basal_area": basal_area}
    table = pd.DataFrame(parts | {"lorey_height": basal_area * trees["height_m"]})
    table = table.groupby(trees["plot_id"]).sum().reindex(plots, fill_value=0.0)
    return table.assign(lorey_height=table["lorey_height"] / table["basal_area"])


def survey(n=40, seed=0):
    """Return plots, attributes and trees that follow p90. The lowest four plots are treeless."""
    random = np.random.default_rng(seed)
    ids = pd.Index([f"P{number:03}" for number in range(n)], name="plot_id")
    height = np.sort(random.uniform(5, 30, n))
    plots = pd.DataFrame({"p90": height, "cover": random.uniform(40, 90, n)}, ids)
    plot = np.repeat(np.arange(4, n), random.integers(3, 15, n - 4))
    dbh = height[plot] * random.uniform(0.7, 1.6, len(plot))
    trees = pd.DataFrame(
        {"plot_id": ids[plot], "dbh_cm": dbh, "height_m": dbh**0.9, "trees_per_ha": 25.0}
    )
    plots[["x", "y"]] = random.uniform(0, 1000, (n, 2))
    return plots, sums(trees, ids), trees


@pytest.mark.parametrize("distance", ["mahalanobis", "forest"])
def test_the_donors_trees_add_up_to_the_prediction(distance):
    plots, attributes, trees = survey()
    cells = survey(25, seed=1)[0]
    pooling = attributes["basal_area"].to_frame("lorey_height")
    model = NeighbourImputer(distance, k=5).fit(plots, attributes, pooling=pooling)
    predicted = model.predict(cells)
    for cell, weights in enumerate(model.donor_weights(cells).toarray()):
        weight = trees["plot_id"].map(pd.Series(weights, plots.index))
        expected = sums(trees.assign(plot_id="cell", trees_per_ha=25 * weight), ["cell"]).iloc[0]
        if expected["stems"] > 0:
            np.testing.assert_allclose(predicted.iloc[cell], expected)


def test_a_value_that_no_donor_has_comes_from_the_nearest_plots_that_do():
    plots = pd.DataFrame({"p90": [1.0, 2, 10, 20]})
    attributes = pd.DataFrame({"stems": [0.0, 0, 5, 7], "volume": [np.nan, np.nan, 50, 90]})
    model = NeighbourImputer(k=2, weights="equal").fit(plots, attributes.assign(age=np.nan))
    predicted = model.predict(pd.DataFrame({"p90": [0.0, 7]}))
    np.testing.assert_array_equal(predicted, [[0, 70, np.nan], [2.5, 50, np.nan]])


def test_treeless_plots_shape_no_gradient():
    plots, attributes, _ = survey()
    with_open, without = (
        NeighbourImputer("gnn", k=1).fit(plots[first:], attributes[first:]).pool_.distance.axes
        for first in (0, 4)
    )
    np.testing.assert_allclose(np.abs(with_open), np.abs(without))


def test_the_standard_error_holds_out_whole_groups_and_follows_a_refit():
    random = np.random.default_rng(0)
    group = np.repeat(np.arange(40), 3)
    values = random.normal(size=(40, 2))[group] + random.normal(0, 1e-3, (120, 2))
    plots, noise = pd.DataFrame(values, columns=["a", "b"]), random.normal(size=40)[group]
    model = NeighbourImputer(k=1)
    assert model.fit(plots, noise).predict(plots, return_std=True)[1][0] == 0
    assert model.fit(plots.assign(group=group), noise).predict(plots, return_std=True)[1][0] > 1


@pytest.mark.parametrize("distance", ["msn", "gnn", "forest"])
def test_a_distance_that_learns_noise_does_not_shrink_the_standard_error(distance):
    random = np.random.default_rng(0)
    plots, noise = random.normal(size=(60, 30)), random.normal(size=60)
    _, se = NeighbourImputer(distance).fit(plots, noise).predict(plots, return_std=True)
    assert se[0] > 0.95 * noise.std()


def test_the_distance_is_learned_from_separate_responses_and_described():
    plots, attributes, _ = survey()
    model = NeighbourImputer("msn", k=1).fit(plots[:30], attributes[:30], plots[["cover"]][:30])
    cover = plots["cover"].to_numpy()
    nearest = np.abs(cover[30:, None] - cover[:30]).argmin(axis=1)
    assert model.donor_weights(plots[30:]).argmax(axis=1).tolist() == nearest.tolist()
    assert (
        "learned from Canopy cover, and has 1 axis" in model.describe({"cover": "Canopy cover"})[1]
    )


def test_the_arguments_fill_the_reserved_columns():
    plots, attributes, _ = survey()
    strata, model = np.resize(["fir", "oak"], 40), NeighbourImputer(radius=300)
    whole = plots.assign(stratum=pd.Categorical(strata))
    expected = model.fit(whole, attributes).predict(whole)
    bare, arguments = plots[["p90", "cover"]], {"strata": strata, "xy": plots[["x", "y"]]}
    assert model.fit(bare, attributes, **arguments).predict(bare, **arguments).equals(expected)
    assert not NeighbourImputer().fit(bare, attributes).predict(bare).equals(expected)


def test_cells_that_break_a_rule_are_marked():
    plots, attributes, _ = survey()
    model = NeighbourImputer(radius=200).fit(plots.assign(stratum="pine"), attributes)
    cells = plots[:3].assign(stratum=["pine", "larch", None], x=[*plots["x"][:2], 9000])
    (strata, outside), (radius, far) = model.diagnostics(cells).items()
    assert "(pine)" in strata and outside.tolist() == [False, True, True]
    assert "no plot within 200 m" in radius and far.tolist() == [False, False, True]
