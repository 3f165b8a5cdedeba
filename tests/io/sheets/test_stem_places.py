import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from pyproj import Transformer
from sheets import inputs_of, save_layer

X, Y = 500_100.0, 5_500_200.0
PLOTS = f"plot_id,x,y,radius_m\na,{X},{Y},12\n"
DEGREES = np.arange(0, 360, 9.0)
METRES = np.linspace(1, 12, len(DEGREES))
EAST, NORTH = METRES * np.sin(np.radians(DEGREES)), METRES * np.cos(np.radians(DEGREES))


def survey_of(folder, columns, plots=PLOTS, **sections):
    sheet = pd.DataFrame({"plot_id": "a", "dbh_cm": 10 + METRES, **columns}).to_csv(index=False)
    return inputs_of(folder, plots, sheet, **{"crs": "EPSG:25832", **sections})


def assert_placed(inputs):
    places = inputs.survey.trees[["east_m", "north_m"]]
    np.testing.assert_allclose(places, np.column_stack([EAST, NORTH]), atol=0.01)


@pytest.mark.parametrize(
    "columns",
    [
        {"azimuth_deg": DEGREES, "distance_m": METRES},
        {"Azimut (gr)": DEGREES / 0.9, "Dist (cm)": METRES * 100},
        {"azimuth": DEGREES / 0.9, "distance": METRES},
        {"AZIMUTH": DEGREES, "DIST": METRES / 0.3048},
        {"x": EAST, "y": NORTH},
        {"x_ft": EAST / 0.3048, "y_ft": NORTH / 0.3048},
        {"easting": X + EAST, "northing": Y + NORTH},
    ],
    ids=lambda columns: " ".join(columns),
)
def test_every_way_of_mapping_stems_gives_the_same_places(tmp_path, columns):
    assert_placed(survey_of(tmp_path, columns))


def test_columns_can_be_named_in_the_project(tmp_path):
    named = {"columns": {"azimuth_gon": "Winkel", "distance_m": "Abstand"}}
    assert_placed(survey_of(tmp_path, {"Winkel": DEGREES / 0.9, "Abstand": METRES}, trees=named))


def test_stems_in_a_layer_are_reprojected(tmp_path):
    points = gpd.GeoSeries(shapely.points(X + EAST, Y + NORTH), crs=25832).to_crs(4326)
    layer = save_layer(tmp_path / "trees.gpkg", points, 4326, plot_id="a", dbh_cm=10 + METRES)
    assert_placed(inputs_of(tmp_path, PLOTS, layer, crs="EPSG:25832"))


def test_coordinates_in_feet_give_metres(tmp_path):
    x, y = Transformer.from_crs(4326, 2994, always_xy=True).transform(-123, 44)
    columns = {"x": x + EAST / 0.3048, "y": y + NORTH / 0.3048}
    plots = f"plot_id,x,y,radius_m\na,{x},{y},12\n"
    assert_placed(survey_of(tmp_path, columns, plots, crs="EPSG:2994"))


@pytest.mark.parametrize(
    ("columns", "note"),
    [
        ({"azimuth": DEGREES, "distance": METRES * 100}, "does not state its unit"),
        ({"azimuth": "NE", "distance_m": METRES}, "is not a number"),
        ({"x": EAST + 12, "y": NORTH + 12}, "not from the plot's centre"),
        ({"x": EAST + 9e5, "y": NORTH + 6e6}, "not in the plots' CRS"),
        ({"x": X, "y": Y}, ""),
        ({"azimuth": "", "distance": ""}, ""),
    ],
)
def test_unusable_positions_stop_nothing(tmp_path, columns, note):
    inputs = survey_of(tmp_path, columns)
    assert "east_m" not in inputs.survey.trees and len(inputs.survey.trees) == len(METRES)
    messages = [str(note) for note in inputs.notes if "place plots" in str(note)]
    assert len(messages) == bool(note) and all(note in message for message in messages)
