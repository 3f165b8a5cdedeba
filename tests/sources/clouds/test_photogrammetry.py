"""Clouds that show only the canopy's surface, as those from photographs do."""

import laspy
import numpy as np
import pandas as pd
import pytest
from canopy_rasters import cone_forest, write_canopy
from clouds import CRS, SOUTH, WEST, by_centre, forest, measure, reprojected_copy, slope, write
from octrees import write_ept
from projects import no_report, write_project
from scipy.ndimage import gaussian_filter, map_coordinates

import standwise
from standwise.errors import InputError
from standwise.workflow.measure import open_lidar

SIDE = 120
NAMES = ("p90", "cover_all")
CANOPY = gaussian_filter(cone_forest(SIDE, SIDE, trees_per_ha=500), 1)
CANOPY[50:62, 30:42] = 0


def surface(on_grid=False, return_number=0):
    """Return points on a smooth canopy with one clearing, and their true heights."""
    random = np.random.default_rng(0)
    east, north = random.uniform(0, SIDE, (2, 4 * SIDE**2))
    if on_grid:
        east, north = np.indices((SIDE, SIDE)).reshape(2, -1) + 0.5
    height = map_coordinates(CANOPY, [north - 0.5, east - 0.5], order=1, mode="nearest")
    height = height + random.normal(0, 0.1, len(east))
    x, y = WEST + east, SOUTH + north
    fields = {"intensity": 0, "classification": 0, "withheld": False, "gps_time": 0.0}
    places = {"x": x, "y": y, "z": slope(x, y) + height, "height": height}
    return pd.DataFrame(places | fields | {"return_number": return_number})


def write_terrain(path, offset=0.0):
    south, east = np.indices((SIDE + 20, SIDE + 20)) + 0.5
    west, north = WEST - 10, SOUTH + SIDE + 10
    elevations = slope(west + east, north - south) + offset
    return write_canopy(path, elevations.astype("float32"), 1, west, north, CRS)


@pytest.mark.parametrize(
    ("settings", "point_format"),
    [({}, 0), ({"return_number": 1}, 2), ({"return_number": 1}, 7), ({"on_grid": True}, 1)],
)
def test_the_ground_of_a_surface_is_never_classified_unasked(tmp_path, settings, point_format):
    path = write(tmp_path / "a.laz", surface(**settings), point_format)
    with pytest.raises(InputError, match=r"photographs.*give a terrain raster"):
        open_lidar(path)
    assert "is safer" in open_lidar(path, ground="classify").notes[-1]


def test_a_surface_is_recognised_in_the_thinned_nodes_of_a_tree(tmp_path):
    for name, points in (
        ("surface", surface()),
        ("lidar", forest(density=6).assign(return_number=0)),
    ):
        write_ept(tmp_path / name, laspy.read(write(tmp_path / "a.laz", points)))
    with pytest.raises(InputError, match=r"photographs.*give a terrain raster"):
        open_lidar(tmp_path / "surface")
    assert not open_lidar(tmp_path / "lidar").is_surface_only


def test_a_ground_class_only_in_the_gaps_does_not_serve(tmp_path):
    points = surface()
    points.loc[points["height"].abs() < 0.1, "classification"] = 2
    with pytest.raises(InputError, match="give a terrain raster"):
        open_lidar(write(tmp_path / "a.laz", points))


def test_lidar_without_return_numbers_is_no_surface(tmp_path):
    points = forest().assign(return_number=0, classification=1)
    assert not open_lidar(write(tmp_path / "a.laz", points, point_format=3)).is_surface_only


@pytest.mark.parametrize("has_return_numbers", [False, True])
def test_a_mixture_with_lidar_is_refused(tmp_path, has_return_numbers):
    lidar = forest() if has_return_numbers else forest().assign(return_number=0)
    write(tmp_path / "laser.laz", lidar)
    write(tmp_path / "drone.laz", surface().eval("x = x + 1000"), point_format=2)
    with pytest.raises(InputError, match=r"drone.laz show only a surface.*laser.laz are lidar"):
        open_lidar(tmp_path)


def test_a_field_among_lidar_is_no_surface(tmp_path):
    field = surface(return_number=1).eval("x = x + 1000")
    write(tmp_path / "forest.laz", forest(), point_format=2)
    write(tmp_path / "field.laz", field.eval("z = z - height"), point_format=2)
    assert not open_lidar(tmp_path).is_surface_only


@pytest.mark.parametrize("is_normalised", [False, True])
def test_the_heights_of_a_surface_are_the_true_ones(tmp_path, is_normalised):
    points = surface()
    settings = {"ground": write_terrain(tmp_path / "dtm.tif")}
    if is_normalised:
        points["z"], settings = points["height"], {"heights": "above-ground"}
    cells = by_centre(measure(write(tmp_path / "a.laz", points), tmp_path, NAMES, **settings))
    canopy = points[points["height"] > 1.5]
    centres = [(canopy["x"] - WEST) // 20 * 20 + 10, (canopy["y"] - SOUTH) // 20 * 20 + 10]
    truth = canopy.groupby(centres)["height"].quantile(0.9)
    assert len(cells) == 36
    assert (cells["p90"] - truth).abs().max() < 0.05


@pytest.mark.parametrize(("offset", "message"), [(20, "m below the terrain"), (-48, "m above the")])
def test_a_surface_in_another_datum_is_refused(tmp_path, offset, message):
    terrain = write_terrain(tmp_path / "dtm.tif", offset)
    with pytest.raises(InputError, match=message):
        open_lidar(write(tmp_path / "a.laz", surface()), ground=terrain)


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857"])
def test_a_reprojected_surface_is_compared_with_the_terrain(tmp_path, crs):
    cloud = reprojected_copy(write(tmp_path / "a.laz", surface()), crs)
    with pytest.raises(InputError, match="m above the terrain"):
        open_lidar(cloud, CRS, ground=write_terrain(tmp_path / "low.tif", -48))
    catalog = open_lidar(cloud, CRS, ground=write_terrain(tmp_path / "dtm.tif", -3))
    assert "no nearer to the terrain than 2.9 m" in catalog.notes[-1]


def test_a_smaller_offset_is_told(tmp_path):
    terrain = write_terrain(tmp_path / "dtm.tif", -3)
    catalog = open_lidar(write(tmp_path / "a.laz", surface()), ground=terrain)
    assert "no nearer to the terrain than 2.9 m" in catalog.notes[-1]


def test_a_model_of_a_surface_takes_its_terrain_along(tmp_path):
    cloud, terrain = write(tmp_path / "a.laz", surface()), write_terrain(tmp_path / "dtm.tif")
    east, north = np.indices((5, 5)).reshape(2, -1) * 20 + 20
    volume = 15 * gaussian_filter(CANOPY, 6)[north, east]
    plots = {"plot_id": range(25), "x": WEST + east, "y": SOUTH + north, "area_m2": 400}
    pd.DataFrame(plots | {"volume": volume}).to_csv(tmp_path / "plots.csv", index=False)
    lidar, model = {"files": [cloud], "ground": terrain}, {"folds": 4, "method": "spatial"}
    project = write_project(tmp_path, lidar=lidar, plots={"file": "plots.csv"}, model=model)
    compute = standwise.Compute(workers=1)
    with no_report():
        first = standwise.run(project, compute)
        again = standwise.apply(first.folder / "model.json", cloud, tmp_path / "o", compute=compute)
    assert first.totals["mean"].item() == pytest.approx(15 * CANOPY.mean(), rel=0.05)
    assert again.totals["mean"].item() == pytest.approx(first.totals["mean"].item())
    laser = write(tmp_path / "laser.laz", forest())
    with pytest.raises(InputError, match="on photogrammetric clouds, and these files are lidar"):
        standwise.apply(first.folder / "model.json", laser, tmp_path / "p", compute=compute)
