"""Plots whose cover leaves a doubt are set aside only if their stock or their stand agrees."""

import numpy as np
import pandas as pd
import pytest

from standwise.field.screening import contradictions
from standwise.field.unitless import UnitlessStock
from standwise.inventory.fellings import plots_to_set_aside


@pytest.fixture
def forest():
    """Thirty closed plots of 400 m², with their mean trees and the lidar's height and cover."""
    random = np.random.default_rng(0)
    ids = pd.Index([f"P{number:02}" for number in range(30)], name="plot_id")
    height_m = np.linspace(10, 30, len(ids))
    basal_area = (12 + 0.9 * height_m) * random.lognormal(0, 0.1, len(ids))
    columns = {"basal_area": basal_area, "height_m": height_m, "p95": height_m, "cover": 75.0}
    return pd.DataFrame(columns, ids)


def as_trees(forest):
    dbh_cm = 1.2 * forest["height_m"]
    trees_per_ha = forest["basal_area"] / (np.pi * (dbh_cm / 200) ** 2)
    records = forest[["height_m"]].assign(dbh_cm=dbh_cm, trees_per_ha=25.0, live=True)
    trees = records.loc[forest.index.repeat((trees_per_ha / 25).round().astype(int))]
    return {"trees": trees.reset_index(), "plots": forest[[]].assign(area_m2=400.0)}


def as_volume(forest):
    volume = 0.45 * forest["basal_area"] * forest["height_m"]
    return {"trees": None, "plots": forest[[]].assign(area_m2=400.0, volume=volume)}


def as_unitless_volume(forest):
    plots = as_volume(forest)["plots"]
    stock = UnitlessStock(14.29 * plots.pop("volume"), is_whole=True)
    return {"trees": None, "plots": plots, "unitless": stock}


FORMS = [as_trees, as_volume, as_unitless_volume]


def set_aside(form, forest, stands=None):
    """Screen a forest. ``stands`` gives the share of each plot that lies in each stand."""
    rows = [
        (plot, stand, share)
        for stand, shares in (stands or {}).items()
        for plot, share in shares.items()
    ]
    overlaps = pd.DataFrame(rows, columns=["plot_id", "stand_id", "share"])
    metrics = forest[["p95", "cover"]]
    return plots_to_set_aside(**form(forest), metrics=metrics, stand_overlaps=overlaps)


@pytest.mark.parametrize("form", FORMS)
def test_a_plot_that_holds_more_than_its_canopy_can_is_set_aside(form, forest):
    forest.loc["P25", ["p95", "cover"]] = 16, 40
    assert contradictions(**form(forest), metrics=forest[["p95", "cover"]]).empty
    reasons = set_aside(form, forest)
    assert reasons.index.tolist() == ["P25"]
    assert "3 times the stock" in reasons["P25"]


@pytest.mark.parametrize("form", FORMS)
def test_a_plot_that_is_only_dense_or_only_open_is_kept(form, forest):
    forest.loc["P25", "basal_area"] *= 4
    forest.loc["P15", "cover"] = 35
    assert set_aside(form, forest).empty


@pytest.mark.parametrize("form", FORMS)
def test_a_plot_that_reaches_into_a_felled_stand_and_lacks_cover_is_set_aside(form, forest):
    forest.loc["P20", "cover"] = 8
    forest.loc[["P21", "P22", "P23"], "cover"] = 45
    stands = {"cut": {"P20": 1, "P21": 0.5, "P22": 0.05, "P24": 0.3}, "uncut": {"P23": 1}}
    assert set_aside(form, forest).index.tolist() == ["P20"]
    reasons = set_aside(form, forest, stands)
    assert reasons.index.tolist() == ["P20", "P21"]
    assert "stand cut" in reasons["P21"]


@pytest.mark.parametrize("form", FORMS)
def test_one_misplaced_plot_does_not_make_a_large_stand_felled(form, forest):
    forest.loc[["P20", "P21"], "cover"] = 8, 45
    stands = {"large": dict.fromkeys(forest.index, 1)}
    assert set_aside(form, forest, stands).index.tolist() == ["P20"]


@pytest.mark.parametrize("form", FORMS)
def test_a_stand_that_was_scanned_without_leaves_is_not_felled(form, forest):
    leafless = ["P14", "P15", "P16", "P17"]
    forest.loc[leafless, "cover"] = 33
    assert set_aside(form, forest, {"beech": dict.fromkeys(leafless, 1)}).empty


@pytest.mark.parametrize("metrics", [[], ["p95"], ["cover"]])
@pytest.mark.parametrize("form", FORMS)
def test_sound_plots_are_kept_if_the_lidar_lacks_height_or_cover(form, forest, metrics):
    overlaps = pd.DataFrame({"plot_id": forest.index, "stand_id": "all", "share": 1.0})
    reasons = plots_to_set_aside(**form(forest), metrics=forest[metrics], stand_overlaps=overlaps)
    assert reasons.empty
