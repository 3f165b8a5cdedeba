"""Lidar and rasters are measured where FIA and NEON tallied their trees."""

import numpy as np
import pandas as pd
import pytest
import shapely
from clouds import SOUTH, WEST, circles, forest, write
from programme_tables import fia_tables, fia_visit, neon_plot, save_neon
from pyproj import Geod, Transformer
from scanned_trees import returns_of
from scipy.spatial import KDTree
from shapely.affinity import translate
from sheets import inputs_of

from standwise.grid import Grid
from standwise.io.raster import write_raster
from standwise.io.sheets.fia_design import subplot_outline
from standwise.io.sheets.footprints import magnetic_declination_deg
from standwise.lidar.metrics import MetricOptions, compute_metrics
from standwise.sources.clouds.clips import find_clips
from standwise.workflow.measure import measure_plots, open_lidar, plots_on

# At the edge of a UTM zone, where grid north is 2.1° from true north; and a CRS in feet.
LONGITUDE, LATITUDE = -120.05123, 45.81234
UTM, IN_FEET = "EPSG:32610", "EPSG:2286"
US_FOOT_M = 1200 / 3937
TREE_M, AROUND_M = 30.0, 8.0
DECLINATION_DEG = {2010: 15.90, 2020: 14.68}
"""At that place in the middle of the year, by NOAA's World Magnetic Model, which we do not use."""


def scan(folder, is_tallied, crs=UTM):
    """Save returns that are tall only where ``is_tallied(east, north)``, in true directions."""
    unit = 1.0 if crs == UTM else US_FOOT_M
    points = forest(width=110, depth=110, density=3)
    to_map = Transformer.from_crs(4326, crs, always_xy=True)
    for axis, centre in zip("xy", to_map.transform(LONGITUDE, LATITUDE), strict=True):
        points[axis] = ((points[axis] - points[axis].min() - 55) / unit + centre).round(2)
    degrees = to_map.transform(points["x"], points["y"], direction="INVERSE")
    centre = np.full((2, len(points)), [[LONGITUDE], [LATITUDE]])
    azimuth, _, distance = Geod(ellps="WGS84").inv(*centre, *degrees)
    is_tall = is_tallied(*distance * [np.sin(np.radians(azimuth)), np.cos(np.radians(azimuth))])
    points["z"] = np.where(is_tall, TREE_M, AROUND_M) / unit * (points["classification"] != 2)
    path = write(folder / "lidar" / "tile.laz", points, crs=crs)
    return {"files": [path], "heights": "above-ground"}, is_tall.sum()


def on_subplots(*azimuths):
    def is_tallied(east, north):
        places = east + 1j * north
        centres = [0, *(36.576j * np.exp(-1j * np.radians(angle)) for angle in azimuths)]
        return np.min([np.abs(places - centre) for centre in centres], axis=0) <= 7.3152

    return is_tallied


def assert_only_the_tallied_returns(measured, count):
    assert measured["status"] == "ok"
    assert measured["returns"] == pytest.approx(count, rel=0.004)
    assert measured["height_mean"] == pytest.approx(TREE_M, abs=0.08)


def measured_in(inputs):
    return inputs.sources.lidar.at_plots(inputs.survey.plots).measured


def fia_inputs(folder, lidar, *visits, **settings):
    plots, conditions, trees = fia_tables(*visits)
    conditions.to_csv(folder / "COND.csv", index=False)
    plots = plots.assign(LAT=LATITUDE, LON=LONGITUDE)
    return inputs_of(folder, plots, trees, lidar=lidar, output=folder / "out", plots=settings)


@pytest.mark.parametrize("crs", [UTM, IN_FEET])
def test_fias_four_subplots_by_true_north(tmp_path, crs):
    lidar, count = scan(tmp_path, on_subplots(0, 120, 240), crs)
    inputs = fia_inputs(tmp_path, lidar, fia_visit(1, DECLINATION=16.5))
    assert_only_the_tallied_returns(measured_in(inputs).iloc[0], count)


@pytest.mark.parametrize("crs", [UTM, IN_FEET])
def test_fias_subplots_by_magnetic_north(tmp_path, crs):
    azimuths = np.array([0, 120, 240]) + DECLINATION_DEG[2020]
    lidar, count = scan(tmp_path, on_subplots(*azimuths), crs)
    inputs = fia_inputs(tmp_path, lidar, fia_visit(1, year=2020))
    assert_only_the_tallied_returns(measured_in(inputs).iloc[0], count)
    assert any("about 15° east" in note.fact for note in inputs.notes)


def bearing_of_subplot_2(survey):
    """Return the true bearing of the first plot's northern subplot, in degrees."""
    subplot = survey.plots["outline"].iloc[0].geoms[1].centroid
    degrees = Transformer.from_crs(survey.crs, 4326, always_xy=True).transform(subplot.x, subplot.y)
    return Geod(ellps="WGS84").inv(LONGITUDE, LATITUDE, *degrees)[0]


@pytest.mark.parametrize(
    ("columns", "bearing"),
    [
        ({"STATECD": 41}, 0.0),
        ({"STATECD": 41, "DECLINATION": 0}, DECLINATION_DEG[2020]),
        ({"MEASYEAR": 2010}, DECLINATION_DEG[2010]),
    ],
)
def test_the_plot_table_tells_which_north_was_used(tmp_path, columns, bearing):
    survey = fia_inputs(tmp_path, None, fia_visit(1, year=2020, **columns)).survey
    assert bearing_of_subplot_2(survey) == pytest.approx(bearing, abs=0.1)


@pytest.mark.parametrize(
    ("earlier", "year_laid_out"), [({}, 2010), ({"forest": 0}, 2020), ({"DESIGNCD": 100}, 2020)]
)
def test_subplots_stay_where_they_were_first_laid_out(tmp_path, earlier, year_laid_out):
    visits = fia_visit(1, plot=7, year=2010, **earlier), fia_visit(2, plot=7, year=2020)
    survey = fia_inputs(tmp_path, None, *visits, where={"INVYR": "latest"}).survey
    assert bearing_of_subplot_2(survey) == pytest.approx(DECLINATION_DEG[year_laid_out], abs=0.1)


@pytest.mark.parametrize(("state", "bearing"), [(41, 0.0), (16, DECLINATION_DEG[2010])])
def test_the_trees_tell_the_north_of_a_users_own_plot_sheet(tmp_path, state, bearing):
    plots, conditions, trees = fia_tables(fia_visit(1, year=2010))
    conditions.to_csv(tmp_path / "COND.csv", index=False)
    plots = pd.DataFrame({"plot_id": plots["CN"], "latitude": LATITUDE, "longitude": LONGITUDE})
    survey = inputs_of(tmp_path, plots, trees.assign(STATECD=state)).survey
    assert bearing_of_subplot_2(survey) == pytest.approx(bearing, abs=0.1)


def test_declinations_are_those_of_the_world_magnetic_model():
    """The values are the test values of WMM2020, for sea level in the middle of 2022."""
    longitude, latitude = np.array([0.0, 120, -120]), np.array([80.0, 0, -80])
    angles = magnetic_declination_deg(longitude, latitude, np.full(3, 2022))
    assert angles == pytest.approx([0.01, -0.06, 69.13], abs=0.15)


def test_a_partly_forested_plot_is_its_whole_subplots_or_is_left_out(tmp_path):
    lidar, count = scan(tmp_path, on_subplots(120))
    visits = (
        fia_visit(1, forest=0.5, subplots=(1, 3), DECLINATION=16.5),
        fia_visit(2, forest=0.6, subplots=(1, 2, 3), DECLINATION=16.5),
    )
    measured = measured_in(fia_inputs(tmp_path, lidar, *visits))
    assert measured.index.tolist() == ["1"]
    assert_only_the_tallied_returns(measured.iloc[0], count)


def test_a_plot_with_one_subplot_off_the_lidar_is_only_partly_covered(tmp_path):
    outline = translate(subplot_outline([1, 2, 3, 4]), WEST + 60, SOUTH + 30)
    plot = circles((60, 30)).assign(outline=[outline])
    for depth, status in ((80, "ok"), (55, "partly covered")):
        catalog = open_lidar(write(tmp_path / f"{depth}.laz", forest(depth=depth)))
        assert measure_plots(catalog, plot, ["returns"])["status"].tolist() == [status]


def neon_files(folder, quadrants, area_m2):
    x, y = Transformer.from_crs(4326, UTM, always_xy=True).transform(LONGITUDE, LATITUDE)
    place = {"easting": round(x, 2), "northing": round(y, 2), "utmZone": "10N"}
    return save_neon(folder, neon_plot("A", quadrants, area_m2, **place))


def on_two_quadrants(east, north):
    return (np.fmax(abs(east), abs(north)) <= 20) & (east * north < 0)


@pytest.mark.parametrize(
    ("quadrants", "area_m2", "is_tallied", "crs"),
    [
        ((23, 39), 800, on_two_quadrants, UTM),
        ((23, 39), 800, on_two_quadrants, IN_FEET),
        ((31, 41), 400, lambda east, north: np.fmax(abs(east), abs(north)) <= 10, UTM),
    ],
)
def test_neons_squares(tmp_path, quadrants, area_m2, is_tallied, crs):
    lidar, count = scan(tmp_path, is_tallied, crs)
    plots, trees = neon_files(tmp_path, quadrants, area_m2)
    inputs = inputs_of(tmp_path, plots, trees, lidar=lidar, output=tmp_path / "out")
    assert_only_the_tallied_returns(measured_in(inputs).iloc[0], count)
    catalog = open_lidar(lidar["files"], heights="above-ground")
    alone = measure_plots(catalog, plots_on(catalog, plots), ["returns", "height_mean"])
    assert_only_the_tallied_returns(alone.iloc[0], count)


def test_rasters_and_covariates_are_read_under_the_quadrants(tmp_path):
    plots, trees = neon_files(tmp_path, (23, 39), 800)
    x, y = pd.read_csv(plots).loc[0, ["easting", "northing"]]
    grid = Grid(UTM, 5.0, west=-10, north=10, rows=20, columns=20, origin=(x, y))
    north, east = np.meshgrid(47.5 - 5 * np.arange(20), 5 * np.arange(20) - 47.5, indexing="ij")
    values = np.where(on_two_quadrants(east, north), TREE_M, AROUND_M).astype("float32")
    for name in ("p95", "image"):
        write_raster(tmp_path / f"{name}.tif", grid, [name], [(grid, values[None])])
    covariates = [{"file": tmp_path / "image.tif"}]
    lidar = {"rasters": [tmp_path / "p95.tif"]}
    inputs = inputs_of(tmp_path, plots, trees, lidar=lidar, covariates=covariates)
    on_image = inputs.sources.covariates[0].at_plots(inputs.survey.plots).predictors.iloc[0, 0]
    # The plot is turned 2.1° against the pixels, which puts 3.7% of it on their neighbours.
    expected = TREE_M - 0.037 * (TREE_M - AROUND_M)
    assert [measured_in(inputs).at["A", "p95"], on_image] == pytest.approx([expected] * 2, abs=0.1)


def test_four_subplots_have_the_metrics_of_a_cell_of_their_area():
    random, outline = np.random.default_rng(0), subplot_outline([1, 2, 3, 4])
    half = np.sqrt(outline.area) / 2
    units = {outline: [], shapely.box(-half, -half, half, half): []}
    for _ in range(30):
        stems = np.mgrid[-50:50:5, -50:50:5].reshape(2, -1).T + random.uniform(0, 5, 2)
        stems += random.normal(0, 0.7, stems.shape)
        places = random.uniform(-45, 45, (32_400, 2))
        distance, nearest = KDTree(stems).query(places)
        height = np.fmax(random.normal(22, 2, len(stems))[nearest] - 2.5 * distance, 0)
        for shape, scans in units.items():
            inside = shapely.contains_xy(shape, *places.T)
            scans.append({"x": places[inside, 0], "y": places[inside, 1], "height": height[inside]})
    names = ["returns", "height_max", "p95", "top_density", "crown_area", "surface_sd"]
    of_plots, of_cells = (
        pd.DataFrame(
            compute_metrics(returns_of(scans, outline.area), names, MetricOptions())
        ).mean()
        for scans in units.values()
    )
    assert of_plots.tolist() == pytest.approx(of_cells.tolist(), rel=0.03)


def test_a_clip_around_four_subplots_is_not_land_to_map():
    outline = subplot_outline([1, 2, 3, 4])
    plots = pd.DataFrame({"x": [0.0], "y": 0.0, "area_m2": outline.area, "outline": [outline]})
    assert find_clips(np.array([[-60.0, -60, 60, 60]]), plots, 1.0).all()
