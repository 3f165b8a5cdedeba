import math

import geopandas as gpd
import numpy as np
import pytest
import shapely
from pyproj import CRS, Transformer
from shapely import Point, box
from sheets import PLOTS, error_of, inputs_of, save_layer

from standwise.errors import InputError
from standwise.io.sheets.plots import read_plots

UTM = "EPSG:25832"
LIDAR = box(500_000, 5_500_000, 501_000, 5_501_000)
X, Y = 500_100.0, 5_500_200.0
LONGITUDE, LATITUDE = Transformer.from_crs(UTM, "EPSG:4326", always_xy=True).transform(X, Y)


def plots_from(folder, text, **options):
    (folder / "plots.csv").write_text(text)
    return read_plots(folder / "plots.csv", **options)


def square(west, side=100):
    return box(500_000 + west, 5_500_150, 500_000 + west + side, 5_500_150 + side)


@pytest.mark.parametrize(
    ("header", "size", "area_m2"),
    [
        ("radius_m", 10, 100 * math.pi),
        ("Radius (ft)", 37.2365, 404.686),
        ("area_ha", 0.04, 400),
        ("acres", 0.1, 404.686),
    ],
)
def test_plot_sizes(tmp_path, header, size, area_m2):
    plots = plots_from(tmp_path, f"Plot,EASTING,NORTHING,{header}\na,1,2,{size}\n").plots
    assert plots.loc["a", ["x", "y", "area_m2"]].tolist() == pytest.approx([1, 2, area_m2], 1e-5)
    assert plots.loc["a", "outline"] is None


@pytest.mark.parametrize(
    ("sheet", "cause"),
    [
        (f"plot_id,x,y,radius\na,{X},{Y},10\n", "'radius' does not state its unit"),
        (f"plot_id,x,y\na,{X},{Y}\n", "has no radius or area"),
        (f"plot_id,x,y,radius_m\na,{X},{Y},10\nb,{X},{Y},\n", r"row 3 \('b'\).* no radius or area"),
        (f"plot_id,x,y,area_m2\na,{X},{Y},0.04\n", "smaller than 1 m²"),
        (f"plot_id,x,y,area_m2,radius_m\na,{X},{Y},400,20\n", "does not give the area"),
        ("plot_id,radius_m\na,10\n", "has no column x or y"),
        (f"plot_id,x,y,radius_m\na,{X},{Y},10\nb,{X},,10\n", "row 3: y is empty"),
        (f"plot_id,x,y,radius_m\na,{Y},{X},10\n", "X and Y look swapped"),
        (f"plot_id,x,y,radius_m\na,{X},{Y},10\nb,{Y},{X},10\n", "row 3: X and Y look swapped"),
        (f"plot_id,lon,lat,radius_m\na,{LATITUDE},{LONGITUDE},10\n", "X and Y look swapped"),
        (f"plot_id,x,y,radius_m\na,{LONGITUDE},{LATITUDE},10\n", "look like degrees"),
        (f"plot_id,lon,lat,radius_m\na,{X},{Y},10\n", "not a longitude and a latitude"),
        ("plot_id,x,y,radius_m\na,900000,6400000,10\n", "nothing in it lies on the lidar"),
    ],
)
def test_plots_that_cannot_be_found_in_the_lidar(tmp_path, sheet, cause):
    with pytest.raises(InputError, match=cause) as caught:
        plots_from(tmp_path, sheet, to_crs=UTM, footprint=LIDAR)
    assert "\n" not in str(caught.value)


def test_one_plot_off_the_lidar_is_no_error(tmp_path):
    sheet = f"plot_id,x,y,radius_m\na,{X},{Y},10\nb,{X + 5000},{Y},10\n"
    assert len(plots_from(tmp_path, sheet, to_crs=UTM, footprint=LIDAR).plots) == 2


@pytest.mark.parametrize(
    ("headers", "crs", "to_crs"),
    [("longitude,latitude", UTM, UTM), ("x,y", "EPSG:4326", UTM), ("lon,lat", None, None)],
)
def test_degrees_become_metres(tmp_path, headers, crs, to_crs):
    survey = plots_from(
        tmp_path, f"id,{headers}\na,{LONGITUDE},{LATITUDE}\n", crs=crs, to_crs=to_crs
    )
    assert survey.plots.loc["a", ["x", "y"]].tolist() == pytest.approx([X, Y], abs=0.01)
    assert CRS(survey.crs).utm_zone == "32N"


@pytest.mark.parametrize("name", ["plots.gpkg", "plots.shp", "plots.geojson"])
def test_points_in_another_crs(tmp_path, name):
    points = [Point(LONGITUDE, LATITUDE, 300)]
    path = save_layer(tmp_path / name, points, "EPSG:4326", PLOT_ID=[7], radius_m=[11.284], x=[0])
    plots = read_plots(path, crs="EPSG:2154", to_crs=UTM, footprint=LIDAR).plots
    assert plots.loc["7", ["x", "y", "area_m2"]].tolist() == pytest.approx([X, Y, 400], abs=0.02)


def test_polygons_in_feet_have_their_area_in_square_metres(tmp_path):
    outline = box(1_000_000, 200_000, 1_000_100, 200_100)
    path = save_layer(tmp_path / "plots.gpkg", [outline], "EPSG:2927", plot_id=["a"], area=[1e4])
    plot = read_plots(path).plots.loc["a"]
    assert plot["area_m2"] == pytest.approx(929.03, abs=0.01)
    assert plot["outline"].equals(outline) and (plot["x"], plot["y"]) == (1_000_050, 200_050)


def test_stands_are_repaired_joined_and_named(tmp_path):
    bow_tie = shapely.Polygon(np.array(square(400).exterior.coords)[[0, 2, 1, 3]])
    doubled = shapely.MultiPolygon([square(600), square(650)])
    shapes = [square(0), bow_tie, square(200), doubled, square(50)]
    ids, owners = ["007", "7", "007", None, "1.10"], ["A", "a", "A", None, "B"]
    path = save_layer(tmp_path / "stands.gpkg", shapes, Code=ids, owner=owners)
    inputs = inputs_of(tmp_path, stands={"file": path, "id": "code", "group": "OWNER"})
    stands = inputs.boundaries.stands
    assert stands["stand_id"].tolist() == ["007", "7", "unnamed 4", "1.10"]
    assert stands["group"].tolist() == ["A", "A", "(none)", "B"]
    assert stands.is_valid.all() and stands.area.tolist() == [20_000, 5_000, 15_000, 10_000]
    for note in (
        "features 2, 4: an invalid polygon",
        "one stand, for 007",
        "0.5 ha (007 and 1.10)",
    ):
        assert note in " ".join(map(str, inputs.notes))


def test_features_of_one_stand_must_agree_on_what_is_used(tmp_path):
    shapes = [square(50), square(200)]
    path = save_layer(tmp_path / "stands.gpkg", shapes, stand_id=["a", "a"], age=[20, 60])
    assert inputs_of(tmp_path, stands={"file": path}).boundaries.stands["age"].isna().all()
    message = error_of(tmp_path, stands={"file": path}, model={"predictors": ["age"]})
    assert "features 1 ('20'), 2 ('60'): age differs" in message


def test_stands_and_mask_are_reprojected_from_their_layers(tmp_path):
    path = tmp_path / "estate.gpkg"
    in_degrees = gpd.GeoSeries([square(50), square(90)], crs=UTM).to_crs("EPSG:4326")
    save_layer(path, in_degrees[:1], "EPSG:4326", "stands", stand_id=[12], age=["35,5"])
    save_layer(path, in_degrees, "EPSG:4326", "forest")
    save_layer(path, [Point(X, Y)], layer="gates")
    layers = {"file": path, "mask": path, "mask_layer": "forest"}
    inputs = inputs_of(tmp_path, crs=UTM, stands=layers, model={"predictors": ["age"]})
    assert inputs.boundaries.stands.geometry[0].hausdorff_distance(square(50)) < 0.01
    assert inputs.boundaries.mask.area == pytest.approx(14_000)
    assert inputs.sources.columns.of_stands.set_index("stand")["age"].to_dict() == {"12": 35.5}
    assert inputs.sources.columns.of_plots["age"].dropna().to_dict() == {"007": 35.5}
    assert "as in mask_layer" in error_of(tmp_path, stands={"file": path, "mask": path})


def test_a_crs_setting_overrules_a_wrong_label(tmp_path):
    path = save_layer(tmp_path / "stands.gpkg", [square(0)], "EPSG:4326", stand_id=["a"])
    assert '"EPSG:..." in [stands]' in error_of(tmp_path, crs=UTM, stands={"file": path})
    stands = inputs_of(tmp_path, crs=UTM, stands={"file": path, "crs": UTM}).boundaries.stands
    assert stands.geometry[0].equals(square(0))


@pytest.mark.parametrize(
    ("shapes", "columns", "cause"),
    [
        ([Point(X, Y)], {"stand_id": ["a"]}, "holds no polygons"),
        ([square(0), None], {"stand_id": ["a", "b"]}, "feature 2 ('b'): stand_id has no polygon"),
        ([square(0)], {"TALHAO": ["a"]}, "Set id in [stands] to one of its columns: TALHAO"),
    ],
)
def test_unusable_stands(tmp_path, shapes, columns, cause):
    path = save_layer(tmp_path / "stands.gpkg", shapes, **columns)
    assert cause in error_of(tmp_path, PLOTS, stands={"file": path})
