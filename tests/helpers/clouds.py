"""Small point clouds with known ground, and the files that people would save them as."""

import struct

import laspy
import numpy as np
import pandas as pd
import pyproj

from standwise.lidar.metrics import MetricOptions, metric_names
from standwise.workflow.measure import Compute, measure_cells, open_lidar

CRS = "EPSG:25832"
# Blocks meet at multiples of 500 m, so a cloud that starts here lies in four of them.
WEST, SOUTH = 500_440.0, 5_400_460.0
CORE = metric_names("core")
FIELDS = ("intensity", "return_number", "classification", "withheld", "gps_time")


def slope(x, y):
    return 300 + 0.2 * (x - WEST) - 0.1 * (y - SOUTH)


def hills(x, y):
    return slope(x, y) + 4 * np.sin((x - WEST) / 11) * np.cos((y - SOUTH) / 7)


def forest(seed=0, width=120, depth=80, density=2.0, ground_share=0.15, terrain=hills):
    """Returns at whole centimetres, with their true height."""
    random = np.random.default_rng(seed)
    count = round(width * depth * density)
    x = WEST + random.integers(0, width * 100, count) / 100
    y = SOUTH + random.integers(1, depth * 100 + 1, count) / 100
    is_ground = random.random(count) < ground_share
    height = np.where(is_ground, 0, random.uniform(0.5, 30, count)).round(2)
    return pd.DataFrame(
        {
            "x": x,
            "y": y,
            "z": (terrain(x, y) + height).round(2),
            "height": height,
            "intensity": random.integers(1, 1000, count),
            "return_number": random.integers(1, 3, count),
            "classification": np.where(is_ground, 2, 1),
            "withheld": False,
            "gps_time": 1e5 + np.arange(count) / 1e4,
        }
    )


def write(path, points, point_format=1, version=None, crs=CRS, scale=0.01, offset=None, vlrs=()):
    header = laspy.LasHeader(point_format=point_format, version=version)
    header.scales = [scale] * 3
    corner = points[["x", "y", "z"]].min().fillna(0).round()
    header.offsets = corner.to_numpy() if offset is None else offset
    if crs:
        header.add_crs(pyproj.CRS(crs))
    header.vlrs.extend(vlrs)
    las = laspy.LasData(header)
    las.x, las.y, las.z = (points[axis].to_numpy() for axis in "xyz")
    for name in set(FIELDS) & set(header.point_format.dimension_names):
        las[name] = points[name].to_numpy()
    path.parent.mkdir(parents=True, exist_ok=True)
    las.write(path)
    return path


def reprojected_copy(path, crs):
    """Save a copy of a file in degrees or Web Mercator beside it."""
    las = laspy.read(path)
    x, y = pyproj.Transformer.from_crs(CRS, crs, always_xy=True).transform(las.x, las.y)
    header = laspy.LasHeader(point_format=las.point_format.id)
    header.scales = [1e-8 if pyproj.CRS(crs).is_geographic else 0.001] * 2 + [0.01]
    header.offsets = [round(x.mean(), 2), round(y.mean(), 2), 0]
    header.add_crs(pyproj.CRS(crs))
    copy = laspy.LasData(header)
    copy.x, copy.y, copy.z = x, y, np.array(las.z)
    for name in set(FIELDS) & set(header.point_format.dimension_names):
        copy[name] = las[name]
    copy.write(target := path.with_stem(f"{path.stem}_moved"))
    return target


def write_tiles(folder, points, x_cuts=(), y_cuts=(), buffer=0, **settings):
    xs, ys = [-np.inf, *x_cuts, np.inf], [-np.inf, *y_cuts, np.inf]
    east, north = points["x"] - WEST, points["y"] - SOUTH
    for i in range(len(xs) - 1):
        for j in range(len(ys) - 1):
            across = (east >= xs[i] - buffer) & (east < xs[i + 1] + buffer)
            along = (north >= ys[j] - buffer) & (north < ys[j + 1] + buffer)
            write(folder / f"tile_{i}_{j}.laz", points[across & along], **settings)
    return folder


def write_land(path, shape, crs=None):
    """Save a polygon that is given in metres from the corner of the forest."""
    import geopandas as gpd

    land = gpd.GeoSeries([shape], crs=CRS).translate(WEST, SOUTH)
    land.to_crs(crs or CRS).to_file(path)
    return path


def geo_keys(keys):
    """A GeoTIFF key directory, for CRSs that laspy would not write."""
    entries = [(1, 1, 0, len(keys)), *((key, 0, 1, value) for key, value in keys.items())]
    return laspy.VLR("LASF_Projection", 34735, record_data=np.array(entries, "<u2").tobytes())


def patch(path, position, layout, *values):
    content = bytearray(path.read_bytes())
    struct.pack_into(layout, content, position, *values)
    path.write_bytes(content)


def claim_bounds(path, west, south, east, north):
    patch(path, 179, "<4d", east, west, north, south)


def measure(sources, cache, names=CORE, cell_m=20, compute=None, options=None, **lidar):
    extra = {key: lidar.pop(key) for key in ("surfaces", "plots") if key in lidar}
    catalog = open_lidar(sources, **lidar)
    options, compute = options or MetricOptions(), compute or Compute()
    return measure_cells(catalog, cell_m, names, options, cache, compute, **extra)


def by_centre(measured):
    """The cells with data, indexed by their centres in metres from the corner of the forest."""
    cells, table = measured.table(measured.names)
    x, y = (cells.centres_m() - (WEST, SOUTH)).round(3).T
    return table.set_index([pd.Index(x, name="x"), pd.Index(y, name="y")])


def cells_of(sources, tmp_path, **settings):
    """Measured afresh."""
    cache = tmp_path / f"cache-{len(list(tmp_path.glob('cache-*')))}"
    return by_centre(measure(sources, cache, **settings))


def circles(*centres, radius=10):
    x, y = np.transpose(centres)
    table = {"x": WEST + x, "y": SOUTH + y, "area_m2": np.pi * radius**2, "outline": None}
    return pd.DataFrame(table, pd.Index([f"p{n}" for n in range(len(x))], name="plot_id"))
