"""The error that modelled heights leave in the plots' Lorey's height and top height."""

import numpy as np
import pandas as pd
import pytest

from standwise.attributes import ATTRIBUTES
from standwise.field.attributes import plot_attributes
from standwise.field.heights import fill_heights
from standwise.field.shared_errors import SharedErrors


def shared_height_error(trees):
    plots = pd.Index(trees["plot_id"].unique())
    return np.linalg.norm(SharedErrors.of([ATTRIBUTES["lorey_height"]], trees, plots).heights)


def test_the_shared_error_matches_the_spread_over_choices_of_height_trees():
    random = np.random.default_rng(0)
    dbh_cm = random.gamma(6, 4, 400) + 7
    trees = pd.DataFrame({"plot_id": np.arange(400) // 20, "dbh_cm": dbh_cm})
    trees = trees.assign(species="PIAB", live=True, trees_per_ha=25.0)
    true = 1.3 + 45 * (dbh_cm / (dbh_cm + 20)) ** 1.4 * random.lognormal(0, 0.1, 400)
    errors, stated = [], []
    for _ in range(60):
        measured = random.random(400) < 0.3
        filled = fill_heights(trees.assign(height_m=np.where(measured, true, np.nan))).height_m
        errors.append(filled @ dbh_cm**2 / (true @ dbh_cm**2) - 1)
        stated.append(shared_height_error(trees.assign(height_m=filled, height_measured=measured)))
    assert np.mean(stated) == pytest.approx(np.std(errors), rel=0.25)
    assert shared_height_error(trees.assign(height_m=true, height_measured=True)) == 0


def test_modelled_heights_give_the_top_height_of_real_plots(shared):
    trees = pd.read_csv(shared / "data/quatre_montagnes/trees.csv").query("status == 'live'")
    trees = trees.dropna(subset="height_m").assign(live=True, trees_per_ha=14.15)
    true, errors = plot_attributes(trees, ids := trees["plot_id"].unique())["top_height"], []
    for random in map(np.random.default_rng, range(5)):
        subsampled = trees.assign(height_m=trees["height_m"].where(random.random(len(trees)) < 0.3))
        filled = trees.assign(height_m=fill_heights(subsampled).height_m)
        errors.append((plot_attributes(filled, ids)["top_height"] - true).mean())
    assert abs(np.mean(errors)) < 0.4
