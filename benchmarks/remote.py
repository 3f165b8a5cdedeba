"""Remote lidar against the same files on disk: the metrics, the bytes fetched, and the time.

    python benchmarks/remote.py [--folder FOLDER]

The lidar is the real `bcts` strip, mirrored to 1 km², as tiles, as COPC and as EPT. A server on
the loopback address stands for the web. With ``--folder``, the files are kept for the next run.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import geopandas as gpd
import laspy
import numpy as np
import pandas as pd
import shapely
from laspy.copc import load_octree_for_query
from lidar_data import mirrored_strip, prepared

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/helpers"))
from octrees import split_into_nodes, write_copc, write_ept, write_vpc
from servers import serving

from standwise import Compute, measure_lidar

COPIES, TILE_M = 5, 250
SPAN, MAX_LEAF = 128, 65_536
"""The octree is built as Entwine builds it by default."""
FORMS = {"COPC": "cloud.copc.laz", "EPT": "tree/ept.json", "tiles": "tiles.vpc"}
STANDS_HA = (5, 10, 20)
DELAY_S = 0.05


def build(folder: Path) -> None:
    las = mirrored_strip(COPIES, point_format=6)
    tree = split_into_nodes(las, SPAN, MAX_LEAF)
    write_copc(folder / FORMS["COPC"], las, SPAN, tree=tree)
    write_ept(folder / "tree", las, SPAN, tree=tree)
    (folder / "tiles").mkdir()
    x, y = np.asarray(las.x), np.asarray(las.y)
    numbers = (x - x.min()) // TILE_M * 100 + (y - y.min()) // TILE_M
    for number, indices in pd.Series(numbers).groupby(numbers).indices.items():
        with laspy.open(folder / f"tiles/{number:.0f}.laz", "w", header=las.header) as tile:
            tile.write_points(las.points[indices])
    write_vpc(folder / FORMS["tiles"], sorted((folder / "tiles").iterdir()))

    # Square stands near the middle, in no relation to the cells, the tiles or the nodes.
    shares = {}
    for area_ha in STANDS_HA:
        middle = shapely.Point(np.median(x) + 37, np.median(y) - 23)
        stand = middle.buffer(np.sqrt(area_ha * 1e4) / 2, cap_style="square")
        gpd.GeoSeries([stand], crs=las.header.parse_crs()).to_file(folder / f"{area_ha}.gpkg")
        west, south, east, north = stand.bounds
        shares[area_ha] = np.mean((x >= west) & (x < east) & (y >= south) & (y < north))
    pd.Series(shares).to_json(folder / "shares.json")


def size_of(folder: Path, form: str) -> int:
    pattern = {"COPC": "*.copc.laz", "EPT": "tree/ept-data/*", "tiles": "tiles/*"}[form]
    return sum(path.stat().st_size for path in folder.glob(pattern))


def metrics_of(source: object, land: Path) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as out:
        return measure_lidar(source, out, within=land, compute=Compute(workers=1)).table()[1]


def report_metrics(folder: Path) -> None:
    land = folder / f"{STANDS_HA[0]}.gpkg"
    expected = metrics_of(folder / "tiles", land)
    print(f"Greatest difference from the local tiles, in {expected.size:,} metrics of one stand")
    for form, name in FORMS.items():
        with serving(folder, fails_every=5) as site:
            table = metrics_of(f"{site.url}/{name}", land)
        assert table.isna().equals(expected.isna())
        difference = abs(table - expected).max(axis=None)
        print(f"  {form:6}{difference:8.1g}, with {site.failed} requests failing (every fifth)")


def report_bytes(folder: Path) -> None:
    shares = pd.read_json(folder / "shares.json", typ="series", convert_axes=False)
    print("Bytes fetched for one stand, over those of its returns and of its nodes (target: 3)")
    for form, area_ha in product(("COPC", "EPT"), STANDS_HA):
        land = folder / f"{area_ha}.gpkg"
        with serving(folder) as site:
            metrics_of(f"{site.url}/{FORMS[form]}", land)
        of_returns = shares[str(area_ha)] * size_of(folder, form)
        sent, of_nodes = site.bytes_sent, node_bytes(folder, land)
        ratios = f"{sent / of_returns:.2f} and {sent / of_nodes:.2f}"
        print(f"  {form:6}{area_ha:3} ha: {sent / 1e6:5.1f} MB, {ratios}")


def node_bytes(folder: Path, land: Path) -> int:
    """The size of the nodes that hold the stand's returns, which any reader has to fetch."""
    west, south, east, north = gpd.read_file(land).total_bounds
    with laspy.CopcReader.open(folder / FORMS["COPC"]) as reader:
        box = laspy.Bounds(np.array([west, south]), np.array([east, north])).ensure_3d(
            reader.header.mins, reader.header.maxs
        )
        nodes = load_octree_for_query(reader.source, reader.copc_info, reader.root_page, box)
    return sum(node.byte_size for node in nodes)


def seconds_of(source: object) -> float:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "standwise", "metrics", str(source), "--out", out]
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - start


def report_time(folder: Path) -> None:
    print(f"The whole command with {DELAY_S * 1000:.0f} ms on each request (target: 1.5)")
    for form, name in FORMS.items():
        with serving(folder, delay_s=DELAY_S) as site:
            local_s, remote_s = seconds_of(folder / name), seconds_of(f"{site.url}/{name}")
        print(
            f"  {form:6}{remote_s:5.1f} s against {local_s:.1f} s from disk: "
            f"{remote_s / local_s:.2f} times, in {len(site.served)} requests"
        )


def main() -> None:
    reports = {"metrics": report_metrics, "bytes": report_bytes, "time": report_time}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--only", choices=reports)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = prepared((arguments.folder or Path(scratch)) / "remote", build)
        with laspy.open(folder / FORMS["COPC"]) as reader:
            print(
                f"{reader.header.point_count:,} returns in {size_of(folder, 'COPC') / 1e6:.0f} MB"
            )
        for name, report in reports.items():
            if arguments.only in (None, name):
                report(folder)


if __name__ == "__main__":
    main()
