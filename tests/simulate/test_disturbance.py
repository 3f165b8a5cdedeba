"""Fellings, unvisited plots and structures in a simulated forest."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely

from standwise.simulate.fieldwork import survey_forest
from standwise.simulate.forest import grow_forest, true_values
from standwise.simulate.scan import scan_forest
from standwise.simulate.scenario import Scenario

CLEAN = Scenario(area_ha=6, stands=4, plots=40, pulse_density=0.5)


def test_a_felling_changes_the_truth_but_not_an_earlier_visit():
    clean, cut = grow_forest(CLEAN), grow_forest(replace(CLEAN, seed_tree_stands=1))
    stand = clean.stands["top_height_m"].idxmax()
    assert true_values(cut).loc[stand, "stems"] == pytest.approx(25, abs=3)
    pd.testing.assert_frame_equal(true_values(cut).drop(stand), true_values(clean).drop(stand))
    pd.testing.assert_frame_equal(survey_forest(cut)[1], survey_forest(clean)[1])
    later = grow_forest(replace(cut.scenario, visit_before_felling=False))
    assert len(survey_forest(later)[1]) < len(survey_forest(clean)[1])


def test_unvisited_plots_lose_only_their_trees():
    plots, trees = survey_forest(grow_forest(CLEAN))
    listed, visited_trees = survey_forest(grow_forest(replace(CLEAN, unvisited_share=0.5)))
    pd.testing.assert_frame_equal(listed, plots)
    assert visited_trees["plot_id"].nunique() / trees["plot_id"].nunique() == pytest.approx(
        0.5, abs=0.15
    )
    visited = trees[trees["plot_id"].isin(visited_trees["plot_id"])]
    pd.testing.assert_frame_equal(visited_trees, visited.reset_index(drop=True))


def test_roofs_and_decks_are_flat_and_classed():
    forest = grow_forest(replace(CLEAN, structures=2))
    returns = pd.concat(pd.DataFrame(vars(cloud)) for _, cloud in scan_forest(forest))
    assert [structure.classification for structure in forest.structures] == [6, 17]
    for outline, height_m, classification in forest.structures:
        top = returns[returns["classification"] == classification]
        assert shapely.contains_xy(outline, top.x, top.y).all()
        assert len(top) == pytest.approx(0.5 * outline.area, rel=0.1)
        assert top.z.std() < 0.05
        assert np.median(top.z - forest.terrain.at(top.x, top.y)) == pytest.approx(height_m, abs=2)
