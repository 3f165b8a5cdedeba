"""Diameters and quantities of single trees, from a population whose law is known."""

import numpy as np
import pandas as pd
import pytest

from standwise.models.single_trees.allometry import TreeAllometry

QUANTITIES = ["volume_m3", "sawlog_m3", "pulp_m3"]


def population(count, seed=0):
    """Trees whose mean diameter is known, and whose diameters scatter by 20% about it."""
    random = np.random.default_rng(seed)
    height_m = random.uniform(8, 35, count)
    crown_m2 = height_m * random.lognormal(0, 0.5, count)
    mean_cm = 0.5 * height_m**1.1 * crown_m2**0.2
    dbh_cm = mean_cm * random.gamma(25, 1 / 25, count)
    volume_m3 = 0.45 * np.pi * (dbh_cm / 200) ** 2 * height_m
    return pd.DataFrame(
        {
            "plot_id": np.arange(count) % 30,
            "height_m": height_m,
            "tallest_near_m": height_m / random.uniform(0.6, 1, count),
            "taller_near": random.integers(0, 12, count),
            "crown_area_m2": crown_m2,
            "is_overtopped": False,
            "trees_per_ha": 25.0,
            "mean_cm": mean_cm,
            "dbh_cm": dbh_cm,
            "volume_m3": volume_m3,
            "sawlog_m3": np.where(dbh_cm > 25, 0.8 * volume_m3, 0),
            "pulp_m3": np.where(dbh_cm > 25, 0.2 * volume_m3, volume_m3),
        }
    )


def test_the_law_and_its_scatter_are_recovered():
    new = population(5000, seed=1)
    predicted = TreeAllometry.fit(population(4000), QUANTITIES).predict(new)
    assert predicted["dbh_cm"] == pytest.approx(new["mean_cm"], rel=0.05)
    assert predicted["dbh_cm_se"] == pytest.approx(0.2 * new["mean_cm"], rel=0.2)
    for name in QUANTITIES:
        assert predicted[name].sum() == pytest.approx(new[name].sum(), rel=0.03)
        error = predicted[name] - new[name]
        assert np.sum(predicted[f"{name}_se"] ** 2) == pytest.approx(np.sum(error**2), rel=0.25)
    assert predicted["sawlog_m3"] + predicted["pulp_m3"] == pytest.approx(predicted["volume_m3"])
    assert predicted["sawlog_m3"][new["mean_cm"] < 10].max() < 1e-4


def test_the_tallest_of_equally_crowned_neighbours_are_the_thickest():
    trees = population(4000)
    trees["dbh_cm"] *= (1 + trees["taller_near"]).clip(upper=9) ** -0.15
    predicted = TreeAllometry.fit(trees, []).predict(trees)["dbh_cm"]
    is_dominant = trees["taller_near"] < 3
    assert predicted[is_dominant].mean() == pytest.approx(
        trees["dbh_cm"][is_dominant].mean(), rel=0.02
    )


def test_a_sample_that_favours_thick_trees_gives_no_bias():
    trees = population(40_000)
    chance = (trees["dbh_cm"] / trees["dbh_cm"].max()) ** 2
    is_tallied = np.random.default_rng(1).random(len(trees)) < chance
    model = TreeAllometry.fit(trees.assign(trees_per_ha=1 / chance)[is_tallied], QUANTITIES)
    predicted = model.predict(trees)
    assert predicted["dbh_cm"].mean() == pytest.approx(trees["dbh_cm"].mean(), rel=0.02)
    assert predicted["volume_m3"].sum() == pytest.approx(trees["volume_m3"].sum(), rel=0.03)


def test_trees_beyond_the_plots_are_flagged_and_keep_their_proportions():
    model = TreeAllometry.fit(population(500), QUANTITIES)
    heights = np.array([4.0, 20, 40, 80])
    trees = population(4).assign(height_m=heights, tallest_near_m=heights, crown_area_m2=30.0)
    trees["taller_near"] = 0
    assert model.is_extrapolated(heights).tolist() == [True, False, True, True]
    predicted = model.predict(trees)
    assert predicted["dbh_cm"][3] == pytest.approx(2 * predicted["dbh_cm"][2])


def test_a_quantity_is_learned_from_the_trees_that_have_it():
    trees = population(2000)
    gappy = trees.assign(volume_m3=trees["volume_m3"].where(trees.index % 2 == 0), pulp_m3=np.nan)
    predicted = TreeAllometry.fit(gappy, QUANTITIES).predict(trees)
    assert predicted["volume_m3"].sum() == pytest.approx(trees["volume_m3"].sum(), rel=0.04)
    assert "pulp_m3" not in predicted
