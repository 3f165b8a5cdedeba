"""One set of maps serves any areas, and estimating them writes nothing."""

import pandas as pd
import pytest
import shapely
from landscapes import landscape, stands_of

from standwise import AutoRegressor
from standwise.estimation.estimates import estimate_areas
from standwise.inventory.maps import predict_cells
from standwise.models.areas import Land
from standwise.sources.columns import Columns


@pytest.fixture(scope="module")
def mapped():
    """A forest in nine blocks, its model, and its maps, which were made with its own stands."""
    forest = landscape(4)
    forest.side = 8
    model = forest.fitted(AutoRegressor())
    labels = pd.DataFrame({"stand": forest.stands["stand_id"]})
    sources = [Columns(None, 1.0, pd.DataFrame(), labels)]
    land = Land.of(forest.stands, None, forest.grid)
    return forest, model, predict_cells(model, forest, ["height"], sources, land)


def test_a_sale_area_across_stands_has_their_mean_and_writes_no_file(mapped, monkeypatch):
    forest, model, maps = mapped
    stands = estimate_areas(model, maps, Land.of(forest.stands, None, forest.grid), 5.0)

    def refuse(path, *content):
        raise AssertionError(f"{path} was written")

    monkeypatch.setattr("standwise.io.workspace.save_checkpoint", refuse)
    sale = Land.of(stands_of(shapely.box(0, 0, 240, 120)), None, forest.grid)
    estimates = estimate_areas(model, maps, sale, 5.0)
    mean, se = estimates.mean["basal_area"][0], estimates.se["basal_area"][0]
    assert mean == pytest.approx(stands.mean["basal_area"][:2].mean(), rel=1e-6)
    assert 0.5 * stands.se["basal_area"][:2].mean() < se < stands.se["basal_area"][:2].max()


def test_only_the_blocks_under_the_areas_are_read(mapped, monkeypatch):
    forest, model, maps = mapped
    read, original = [], type(maps.blocks[0]).cells
    monkeypatch.setattr(
        type(maps.blocks[0]), "cells", lambda block: read.append(block.grid) or original(block)
    )
    estimate_areas(model, maps, Land.of(stands_of(shapely.box(0, 0, 60, 60)), None, forest.grid), 5)
    assert len(maps.blocks) == 9 and len(read) == 1
