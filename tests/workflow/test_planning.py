"""The commands ``plan`` and ``delineate``, from their inputs to their files."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from projects import no_report
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist, pdist

import standwise
from standwise.cli import main
from standwise.io.sheets.plots import read_plots

WEST, NORTH = 500_000, 5_300_000


def layer(path, *shapes, crs="EPSG:32617"):
    """Write shapes that are given in metres east and south of the raster's corner."""
    moved = shapely.transform(list(shapes), lambda xy: xy * (1, -1) + (WEST, NORTH))
    gpd.GeoDataFrame(geometry=moved, crs="EPSG:32617").to_crs(crs).to_file(path)
    return path


@pytest.fixture
def raster(tmp_path):
    """6 by 0.8 km with unnamed bands, in two blocks. The eastern half is tall."""
    values = 20 * gaussian_filter(np.random.default_rng(0).normal(size=(3, 40, 300)), (0, 3, 3))
    values += 10 + 20 * (np.arange(300) >= 150)
    values[:, :5, :10] = np.nan
    frame = {"crs": "EPSG:32617", "transform": rasterio.Affine(20, 0, WEST, 0, -20, NORTH)}
    path = tmp_path / "metrics.tif"
    with rasterio.open(path, "w", "GTiff", 300, 40, 3, dtype="float32", **frame) as file:
        file.write(values)
    return path


def test_a_plan_keeps_to_the_stands_and_the_roads(raster, tmp_path, capsys):
    stands = layer(tmp_path / "stands.gpkg", shapely.box(1000, -100, 6000, 600))
    roads = layer(tmp_path / "roads.geojson", shapely.LineString([(0, 300), (6000, 300)]), crs=4326)
    options = ["--stands", stands, "--roads", roads, "--reach", 100, "--plots", 25]
    main(list(map(str, ["plan", raster, "--out", tmp_path / "plan", *options])))
    sheet = pd.read_csv(tmp_path / "plan/planned_plots.csv")
    assert list(sheet) == ["plot_id", "x", "y", "longitude", "latitude", "probability"]
    assert sheet["x"].min() > WEST + 1000 and (sheet["y"] - NORTH + 300).abs().max() < 100
    # Of 250 by 10 cells in reach, two columns are on the forest's edge and two rows on the road.
    np.testing.assert_allclose(sheet["probability"], np.full(25, 25 / (248 * 8)))
    for text in (capsys.readouterr().err, (tmp_path / "plan/plan.html").read_text("utf-8")):
        assert "200.0 ha (67% of the forest) is more than 100 m from a road" in text
        assert "20.6 ha (7% of the forest) is too near the forest" in text
        assert "50.0 ha of the area has no lidar" in text
    for name, column in (("planned_plots.gpx", "name"), ("planned_plots.gpkg", "plot_id")):
        points = gpd.read_file(tmp_path / "plan" / name, layer=0).to_crs(32617)
        assert points[column].tolist() == sheet["plot_id"].tolist()
        np.testing.assert_allclose(points.get_coordinates(), sheet[["x", "y"]], rtol=0, atol=0.02)


def test_new_plots_fill_the_gaps_of_existing_ones(raster, tmp_path):
    rng = np.random.default_rng(0)
    old = {"x": WEST + rng.uniform(200, 3000, 30), "y": NORTH - rng.uniform(0, 800, 30)}
    old = pd.DataFrame(old).assign(plot_id=[f"P{n:03}" for n in range(1, 31)])
    old.loc[0, "x"] = WEST + 9000
    old.to_csv(tmp_path / "old.csv", index=False)
    results = standwise.plan(raster, tmp_path / "plan", 30, existing=tmp_path / "old.csv")
    new = results.tables["planned_plots"]
    assert (new["x"] > WEST + 3000).sum() >= 20
    assert not new["plot_id"].isin(old["plot_id"]).any()
    assert results.notes[-1].endswith("do not count: P001.")


def test_a_seed_repeats_a_plan_and_a_filled_sheet_is_not_replaced(raster, tmp_path):
    first, again, other = (
        standwise.plan(raster, tmp_path, 8, seed=seed).tables["planned_plots"] for seed in (1, 1, 2)
    )
    assert first.equals(again) and not first.equals(other)
    other.assign(radius_m=11.3).to_csv(tmp_path / "planned_plots.csv", index=False)
    assert len(read_plots(tmp_path / "planned_plots.csv", "EPSG:32617").plots) == 8
    with pytest.raises(standwise.InputError, match="has been changed"):
        standwise.plan(raster, tmp_path, 8)


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        ("plan", {"plots": 12_000}, "12,000 plots cannot be placed on the 11,275 cells"),
        ("plan", {"plots": 90, "spacing_m": 400}, r"so far apart: there is room for \d\d\."),
        ("plan", {"plots": 5, "spacing_m": -1}, "The spacing is -1 m"),
        ("plan", {"plots": 5, "mask": "strip"}, "Nowhere is there room"),
        ("plan", {"plots": 5, "stands_where": {"OWNER": 1}}, "no stands file is given"),
        ("plan", {"plots": 5, "mask": "west", "roads": "road"}, "None of the forest is within 200"),
        ("plan", {"plots": 5, "stands": "far"}, "far.gpkg: nothing in it lies on the lidar.*--crs"),
        ("plan", {"plots": 5, "stands": "void"}, "No cell with lidar"),
        ("plan", {"plots": 5, "reach_m": 50}, "needs a file of roads"),
        ("delineate", {"mask": "far"}, "far.gpkg: nothing in it lies on the lidar.*--crs"),
        ("delineate", {"mask": "void"}, "too little for a stand"),
        ("delineate", {"lines": "spot"}, "holds no lines"),
        ("delineate", {"mean_ha": 1, "min_ha": 2}, "below the mean"),
        ("delineate", {"metrics": ["p95"]}, "no metric p95"),
    ],
)
def test_requests_that_cannot_be_met(raster, tmp_path, step, options, message):
    shapes = {
        "west": shapely.box(0, 0, 1000, 800),
        "far": shapely.box(9000, 0, 9500, 800),
        "void": shapely.box(10, 10, 150, 80),
        "road": shapely.LineString([(5000, 0), (5000, 800)]),
        "strip": shapely.box(500, 100, 900, 120),
        "spot": shapely.Point(50, 50),
    }
    files = {
        key: layer(tmp_path / f"{name}.gpkg", shapes[name])
        for key, name in options.items()
        if isinstance(name, str)
    }
    with pytest.raises(standwise.InputError, match=message):
        getattr(standwise, step)(raster, tmp_path / "out", **options | files)
    assert not (tmp_path / "out").exists()


def test_stands_keep_to_their_owners(raster, tmp_path):
    owners = shapely.box(-50, -50, 2513, 850), shapely.box(2513, -50, 6050, 850)
    lines = layer(tmp_path / "owners.gpkg", *owners)
    main(list(map(str, ["delineate", raster, "--out", tmp_path, "--mean-ha", 8, "--lines", lines])))
    stands = gpd.read_file(tmp_path / "stands.gpkg")
    assert stands["area_ha"].sum() == pytest.approx(478) and len(stands) == 60
    assert ((stands.bounds["minx"] > WEST + 2512.9) | (stands.bounds["maxx"] < WEST + 2513.1)).all()


def test_stands_of_the_users_own_are_not_replaced(raster, tmp_path):
    layer(tmp_path / "stands.gpkg", shapely.box(0, 0, 500, 500))
    with pytest.raises(standwise.InputError, match="would be replaced"):
        standwise.delineate(raster, tmp_path)


def test_a_project_runs_on_a_plan_and_drawn_stands(raster, tmp_path):
    drawn = standwise.delineate(raster, tmp_path, mean_ha=40).stands
    (tmp_path / "old.csv").write_text(f"plot_id,x,y\nA,{WEST + 900},{NORTH - 300}\n")
    options = {"stands": tmp_path / "stands.gpkg", "existing": tmp_path / "old.csv"}
    standwise.plan(raster, tmp_path, 25, **options)
    sheet = pd.read_csv(tmp_path / "planned_plots.csv", index_col="plot_id")
    noise = np.random.default_rng(0).normal(size=25)
    sheet = sheet.assign(basal_area=10 + 20 * (sheet["x"] > WEST + 3000) + noise)
    sheet["probability"] *= [np.nan, *np.linspace(0.2, 1, 24)]
    sheet.to_csv(tmp_path / "planned_plots.csv")
    (tmp_path / "project.toml").write_text(
        'lidar = { rasters = ["metrics.tif"], bands = ["p95", "cover", "p50"] }\n'
        'plots = { file = "planned_plots.csv", radius_m = 11.3, sample = "random" }\n'
        'stands.file = "stands.gpkg"\nmodel = { method = "ridge", folds = 3 }\n'
    )
    with no_report():
        results = standwise.run(tmp_path / "project.toml")
    assert results.stands["stand_id"].tolist() == drawn["stand_id"].tolist()
    np.testing.assert_allclose(results.stands["area_ha"], drawn["area_ha"])
    plots = results.tables["plot_predictions"].join(sheet, "plot_id").dropna(subset="probability")
    error = np.average(plots["observed"] - plots["predicted"], weights=1 / plots["probability"])
    total = results.totals.iloc[0]
    assert total["assisted_mean"] == pytest.approx(total["mean"] + error)


def test_point_clouds_serve_as_their_metrics_do(forest, tmp_path):
    tiles = forest.project.parent / "tiles"
    standwise.measure_lidar(tiles, tmp_path)
    direct, by_raster = (
        standwise.delineate(lidar, tmp_path, mean_ha=2).stands
        for lidar in (tiles, tmp_path / "metrics.tif")
    )
    assert len(direct) > 4
    np.testing.assert_allclose(direct["area_ha"], by_raster["area_ha"])
    planned = standwise.plan(tiles, tmp_path, 10).tables["planned_plots"]
    assert shapely.intersects_xy(direct.union_all(), planned["x"], planned["y"]).sum() == 10


def test_a_folder_of_rasters_serves_as_its_files_do(raster, tmp_path):
    by_file, by_folder = (
        standwise.plan(lidar, tmp_path / name, 10).tables["planned_plots"]
        for name, lidar in {"a": raster, "b": raster.parent}.items()
    )
    pd.testing.assert_frame_equal(by_file, by_folder)


@pytest.fixture
def polygons(tmp_path):
    """Two owners' forest with a slip between them, and a lake in the first's."""
    lake = shapely.Point(WEST + 700, NORTH - 400).buffer(150)
    first = shapely.box(WEST + 305, NORTH - 700, WEST + 1200, NORTH - 105).difference(lake)
    second = shapely.box(WEST + 1200.2, NORTH - 700, WEST + 2000, NORTH - 105)
    columns = {"OWNER": [1, 1, 2], "POLYTYPE": ["FOR", "WAT", "FOR"]}
    stands = gpd.GeoDataFrame(columns, geometry=[first, lake, second], crs="EPSG:32617")
    stands.to_file(tmp_path / "polygons.gpkg")
    return tmp_path / "polygons.gpkg", first, second


@pytest.mark.parametrize(("plots", "spacing"), [(250, None), (25, 90)])
def test_plots_lie_wholly_in_the_forest_and_keep_apart(raster, polygons, tmp_path, plots, spacing):
    road = layer(tmp_path / "road.gpkg", shapely.LineString([(300, 120), (1300, 680)]))
    old = np.random.default_rng(0).uniform((320, -700), (1200, -100), (8, 2)) + np.array(
        [WEST, NORTH]
    )
    sheet = pd.DataFrame(old, columns=["x", "y"]).assign(radius_m=[12] * 7 + [30])
    sheet.to_csv(tmp_path / "old.csv", index_label="plot_id")
    arguments = [
        "plan",
        raster,
        "--out",
        tmp_path / "plan",
        "--plots",
        plots,
        "--bands",
        "p95,cover,sd",
    ]
    arguments += [
        "--stands",
        polygons[0],
        "--stands-where",
        "OWNER=1",
        "--mask-where",
        "POLYTYPE=FOR",
    ]
    arguments += ["--roads", road, "--reach", 900, "--existing", tmp_path / "old.csv"]
    main(list(map(str, [*arguments, *(["--spacing", spacing] if spacing else [])])))
    new = pd.read_csv(tmp_path / "plan/planned_plots.csv")[["x", "y"]].to_numpy()
    assert len(new) == plots and pdist(new).min() >= (spacing or 24)
    assert (cdist(new, old) >= np.maximum(spacing or 0, 12 + sheet["radius_m"].to_numpy())).all()
    assert polygons[1].contains(shapely.buffer(shapely.points(new), 12)).all()
    assert gpd.read_file(road).geometry[0].distance(shapely.points(new)).min() >= 17
    assert "metrics p95, cover" in (tmp_path / "plan/plan.html").read_text("utf-8")


def test_a_slip_between_stands_is_no_edge_and_no_radius_frees_every_cell(
    raster, polygons, tmp_path
):
    options = {"stands": polygons[0], "mask_where": {"POLYTYPE": "FOR"}}
    forest = shapely.union_all(
        [*polygons[1:], shapely.box(WEST + 1199, NORTH - 700, WEST + 1201, NORTH - 105)]
    )
    row, column = np.indices((40, 300)).reshape(2, -1)
    centres = shapely.points(WEST + 20 * column + 10, NORTH - 20 * row - 10)
    inside = centres[forest.contains(centres)]
    for radius in (0, 15.5):
        planned = standwise.plan(raster, tmp_path, 5, radius_m=radius, **options)
        cells = (forest.boundary.distance(inside) >= radius).sum()
        assert 5 / planned.tables["planned_plots"]["probability"][0] == pytest.approx(cells, abs=3)


def test_chosen_polygons_are_divided_into_stands(raster, polygons, tmp_path):
    arguments = [
        "delineate",
        raster,
        "--out",
        tmp_path,
        "--bands",
        "p95,cover,sd",
        "--metrics",
        "p95",
    ]
    arguments += [
        "--stands",
        polygons[0],
        "--stands-where",
        "OWNER=1",
        "--mask-where",
        "POLYTYPE=FOR",
    ]
    main(list(map(str, arguments)))
    drawn = gpd.read_file(tmp_path / "stands.gpkg").union_all()
    assert drawn.symmetric_difference(polygons[1]).area < 1


@pytest.mark.parametrize("mean_ha", [0.17, 0.3, 0.45])
def test_a_small_mean_size_is_met(raster, polygons, tmp_path, mean_ha):
    results = standwise.delineate(raster, tmp_path, mean_ha=mean_ha, mask=polygons[0])
    assert results.stands["area_ha"].mean() == pytest.approx(mean_ha, rel=0.1)
    assert not any("mean size" in note for note in results.notes)


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"mean_ha": 0.3, "min_ha": 0.29}, "Lower --min-ha"),
        ({"mean_ha": 300}, "a whole number of stands"),
        ({"mean_ha": 200, "lines": True}, "cut the land into more pieces"),
    ],
)
def test_a_mean_size_that_is_missed_is_explained(raster, tmp_path, options, why):
    if "lines" in options:
        roads = (shapely.LineString([(x, -9), (x, 900)]) for x in range(500, 6000, 500))
        options = options | {"lines": layer(tmp_path / "roads.gpkg", *roads)}
    assert why in standwise.delineate(raster, tmp_path, **options).notes[-1]


@pytest.mark.parametrize(
    ("design", "extent_m"),
    [
        # FIA's outer subplots have a radius of 24 ft, and lie 120 ft from the centre.
        ({"CN": 7, "STATECD": 26, "COUNTYCD": 3, "PLOT": 1, "INVYR": 2020}, 144 * 0.3048),
        # NEON's quadrants make up a square of 40 m, whether or not the sampled ones are listed.
        ({"plotID": "A", "totalSampledAreaTrees": 800, "subplotsSampled": "21|41"}, 20 * 2**0.5),
        ({"plotID": "A", "totalSampledAreaTrees": 800}, 20 * 2**0.5),
    ],
)
def test_new_plots_keep_off_a_programmes_subplots(raster, tmp_path, design, extent_m):
    centre = np.array([WEST + 1010, NORTH - 410])
    pd.DataFrame([design | {"x": centre[0], "y": centre[1]}]).to_csv(
        tmp_path / "old.csv", index=False
    )
    # A plot of 9 m fits in each of these 7 by 7 cells, so every cell that is clear gets one.
    mask = layer(tmp_path / "mask.gpkg", shapely.box(940, 340, 1080, 480))
    offsets = np.arange(-60, 61, 20)
    clear_count = int((np.hypot(offsets, offsets[:, None]) >= extent_m + 9).sum())
    options = {"mask": mask, "existing": tmp_path / "old.csv", "radius_m": 9}
    results = standwise.plan(raster, tmp_path / "plan", clear_count, **options)
    planned = results.tables["planned_plots"]
    assert cdist(planned[["x", "y"]], [centre]).min() >= extent_m + 9
    np.testing.assert_allclose(planned["probability"], 1)
