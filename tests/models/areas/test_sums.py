"""The sums of stands, which must not depend on how the blocks and the land are divided."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from landscapes import landscape, stands_of
from shapely import box
from sklearn.linear_model import BayesianRidge

from standwise import AutoRegressor
from standwise.models.areas.cutting import cell_shares

WHOLE_AREA = box(0, 0, 480, 480)


class Proportional(BayesianRidge):
    """A model that is proportional to height, so that a cell is the mean of its parts."""

    def fit(self, X, y):
        self.ratio_ = y.sum() / X["height"].sum()
        return self

    def predict(self, X, return_std):
        return self.ratio_ * X["height"].to_numpy(), np.ones(len(X))


def patchwork(outlines, heights):
    """Return a landscape of uniform stands with these heights, and a model that fits it exactly."""
    land = landscape(0)
    height = np.array(heights, float) @ cell_shares(land.cells, np.array(outlines)).toarray()
    model = replace(land, observed=land.plots[["height"]].set_axis(["basal_area"], axis=1))
    return replace(land, units=land.units.assign(height=height)), model.fitted(Proportional())


def random_stands(random, count, area=WHOLE_AREA):
    """Return polygons that cover the area without overlapping."""
    seeds = shapely.multipoints(random.uniform(0, 480, (count, 2)))
    return shapely.intersection(
        shapely.get_parts(shapely.voronoi_polygons(seeds, extend_to=area)), area
    )


@settings(max_examples=6)
@given(st.integers(0, 10**6), st.integers(5, 13))
def test_estimates_do_not_depend_on_the_blocks(seed, side):
    land, random = landscape(0), np.random.default_rng(seed)
    land.observed = land.observed.assign(lorey_height=land.plots["height"])
    outlines = [*random_stands(random, 7, box(15, 25, 455, 600)), box(100, 100, 170, 190)]
    stands, model = stands_of(*outlines, group=list("aabbabab")), land.fitted(AutoRegressor())
    whole, cut = (replace(land, side=cells).estimates(model, stands) for cells in (256, side))
    for part in ("areas", "mean", "se"):
        pd.testing.assert_frame_equal(getattr(cut, part), getattr(whole, part), rtol=1e-7)


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.integers(2, 60))
def test_stands_add_up_to_the_map_however_the_land_is_cut(seed, count):
    land, area = landscape(seed % 3), box(13, 27, 450, 466)
    model = land.fitted(Proportional())
    estimates = land.estimates(
        model, stands_of(*random_stands(np.random.default_rng(seed), count, area))
    )
    totals = estimates.mean["basal_area"] * estimates.areas["mapped_ha"]
    on_map = cell_shares(land.cells, np.array([area])) @ model.predict(land.units)["basal_area"]
    assert totals.iloc[:-1].sum() == pytest.approx(totals.iloc[-1])
    assert totals.iloc[-1] == pytest.approx(0.04 * on_map[0])


def test_a_straddling_cell_gives_each_stand_its_own_trees():
    outlines = [box(0, 0, 150, 480), box(150, 0, 333, 480), box(333, 0, 480, 480)]
    land, model = patchwork(outlines, [0, 40, 10])
    estimates = land.estimates(model, stands_of(*outlines))
    np.testing.assert_allclose(estimates.mean["basal_area"][:3], [0, 40, 10])


def test_a_small_clearcut_is_bare_but_a_narrow_wood_beside_a_gap_is_not():
    clearcut = box(101.5, 101.5, 178, 178).difference(box(160.5, 160.5, 178, 178))
    limb = box(178, 124, 470, 134).union(box(460, 124, 470, 470))
    forest = landscape(0)
    # The crowns around the clearcut hang 3 m over it, and reach one of its four interior cells.
    cover = 90 * (1 - cell_shares(forest.cells, np.array([clearcut.buffer(-3)])).toarray()[0])
    units = forest.units.assign(cover=cover, height=forest.units["height"] * (cover > 0))
    plots = forest.plots.assign(cover=np.linspace(70, 90, len(forest.plots)))
    forest = replace(forest, units=units, plots=plots)
    model = forest.fitted(AutoRegressor(), canopy=("height", "cover"))
    for outline, is_bare in ((clearcut, True), (clearcut.union(limb), False)):
        estimates = forest.estimates(model, stands_of(outline, WHOLE_AREA.difference(outline)))
        assert (estimates.mean["basal_area"][0] == 0) == is_bare


def test_a_wood_among_fields_is_not_thinned_by_its_edge():
    wood = shapely.Point(235, 247).buffer(62)
    land, model = patchwork([wood], [30])
    for stands, mask in ((stands_of(wood), None), (None, wood)):
        estimates = land.estimates(model, stands, mask)
        assert estimates.mean["basal_area"].iloc[-1] == pytest.approx(30, rel=0.01)


def test_a_sliver_beside_a_clearcut_does_not_take_the_trees_of_its_whole_cell():
    outlines = [box(0, 0, 230, 480), box(230, 0, 231, 480), box(231, 0, 480, 480)]
    land, model = patchwork(outlines, [0, 40, 40])
    clearcut, sliver, forest, _ = land.estimates(model, stands_of(*outlines)).mean["basal_area"]
    assert (clearcut, forest) == pytest.approx((0, 40), rel=0.005)
    assert 0 < sliver <= 40


def test_height_is_weighted_by_basal_area_and_qmd_follows_from_the_means():
    land = landscape(0)
    height = land.plots["height"]
    land.observed = pd.DataFrame(
        {"stems": 30 * height, "basal_area": height, "lorey_height": height}
    )
    land.observed["qmd"] = 20.6
    model, shares = land.fitted(Proportional()), np.array([0.25, 0.25, 0.5])
    row = land.cells.row
    land.units = land.units.assign(height=np.select([row < 6, row < 12], [30.0, 10.0], 0.0))
    mean = land.estimates(model, None).mean.iloc[0]
    assert mean["basal_area"] == pytest.approx(shares @ [30, 10, 0])
    assert mean["lorey_height"] == pytest.approx(25)
    assert mean["qmd"] == pytest.approx(200 * np.sqrt(1 / 30 / np.pi))
