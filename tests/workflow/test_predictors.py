import numpy as np
import pandas as pd
import pytest

from standwise.workflow.modelling.predictors import (
    COVER_NAMES,
    HEIGHT_NAMES,
    as_predictors,
    first_of,
)

DECOYS = ["Elev P05", "zq9", "pzabovezmean", "1st_cover_above_mean_20METERS", "zsd"]


@pytest.mark.parametrize(
    ("height", "cover"),
    [
        ("p95", "cover_all"),
        ("zq95", "pzabove2"),
        ("Elev P90", "Percentage first returns above 2.00"),
        ("elev_P95_2plus_20METERS", "1st_cover_above2_20METERS"),
        ("FIRST_RETURNS_elev_P95_1p5plus_30METERS", "FIRST_RETURNS_1st_cover_above1p5_30METERS"),
        ("Elev maximum", "Percentage all returns above 1.37"),
    ],
)
def test_other_tools_names_for_height_and_cover_are_known(height, cover):
    columns = [*DECOYS, height, cover]
    assert (first_of(HEIGHT_NAMES, columns), first_of(COVER_NAMES, columns)) == (height, cover)


def test_no_data_is_open_ground_only_where_the_named_cover_is_next_to_nothing():
    metrics = pd.DataFrame({"top": [20, np.nan, np.nan, np.nan], "closure": [90, 0, 60, np.nan]})
    filled = as_predictors(metrics, are_ours=False, cover="closure")
    np.testing.assert_array_equal(filled["top"], [20, 0, np.nan, np.nan])
