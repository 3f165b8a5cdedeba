import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from shapely import box

from standwise.grid import Cells, Grid
from standwise.models.areas import cut_areas
from standwise.models.areas.weighted_height import with_error_of_weights


def test_the_error_of_a_groups_height_matches_simulated_basal_areas():
    cells = Cells(Grid(None, 20, 0, 1, 1, 6), np.zeros(6, int), np.arange(6))
    outlines = [box(0, 0, 20, 20), box(20, 0, 60, 20), box(60, 0, 120, 20)]
    areas = cut_areas(cells, gpd.GeoDataFrame({"stand_id": list("abc")}, geometry=outlines))
    share, height = np.array([1, 2, 3]) / 6, np.array([35.0, 10, 22])
    basal_area, error = np.array([45.0, 15, 30]), np.array([4.0, 2, 3])
    drawn = share * np.random.default_rng(0).normal(basal_area, error, (20_000, 3))
    heights = drawn @ height / drawn.sum(axis=1)
    mean = {"lorey_height": [*height, heights.mean()], "basal_area": [*basal_area, 27.5]}
    se = {"lorey_height": [1, 1, 1, 0], "basal_area": [*error, 2]}
    widened = with_error_of_weights(areas, pd.DataFrame(mean), pd.DataFrame(se))
    assert widened["lorey_height"].tolist() == pytest.approx([1, 1, 1, heights.std()], rel=0.03)
