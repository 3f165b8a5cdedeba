"""Large lidar sets for the benchmark, made from mirrored copies of the real `bcts` strip."""

import os
import shutil
import struct
from collections.abc import Callable
from itertools import product
from pathlib import Path

import laspy
import numpy as np
from scipy.spatial import KDTree

DATA = Path(os.environ.get("STANDWISE_DATA", Path(__file__).parents[2] / "shared"))
COPIES = 9
TILES_ACROSS, TILES_DOWN = 4, 3
HEADER_OFFSETS, HEADER_BOUNDS = 155, 179


def prepared(folder: Path, build: Callable[[Path], None]) -> Path:
    """The folder, built unless an earlier run has left it."""
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        build(partial)
        partial.rename(folder)
    return folder


def mirrored_strip(
    count: int, ground_share: float | None = None, point_format: int = 1
) -> laspy.LasData:
    """So many copies of the strip side by side. 5% are ground, unless a share is given."""
    strip = _read_strip()
    if ground_share:
        _add_ground(strip, ground_share)
    if point_format != strip.point_format.id:
        crs = strip.header.parse_crs()
        strip = laspy.convert(strip, point_format_id=point_format)
        strip.header.add_crs(crs)
    west, width = strip.X.min(), np.ptp(strip.X) + 1
    copies = [strip.points.array.copy() for _ in range(count)]
    for index, copy in enumerate(copies):
        across = copy["X"] - west
        copy["X"] = west + index * width + (width - 1 - across if index % 2 else across)
    points = laspy.PackedPointRecord(np.concatenate(copies), strip.point_format)
    mirrored = laspy.LasData(strip.header, points)
    mirrored.update_header()
    return mirrored


def mirrored_tiles(folder: Path, ground_share: float | None = None, point_format: int = 1) -> None:
    """Twelve tiles with 25.5 million returns."""
    las = mirrored_strip(COPIES, ground_share, point_format)
    points = las.points.array
    column = (las.X - las.X.min()) * TILES_ACROSS // (np.ptp(las.X) + 1)
    row = (las.Y - las.Y.min()) * TILES_DOWN // (np.ptp(las.Y) + 1)
    for i, j in product(range(TILES_ACROSS), range(TILES_DOWN)):
        chosen = laspy.PackedPointRecord(points[(column == i) & (row == j)], las.point_format)
        with laspy.open(folder / f"tile_{i}_{j}.laz", "w", header=las.header) as tile:
            tile.write_points(chosen)


def _read_strip() -> laspy.LasData:
    tiles = [laspy.read(path) for path in sorted((DATA / "data/lidar" / "bcts").glob("*.laz"))]
    points = np.concatenate([tile.points.array for tile in tiles])
    return laspy.LasData(tiles[0].header, laspy.PackedPointRecord(points, tiles[0].point_format))


def _add_ground(strip: laspy.LasData, share: float) -> None:
    """Call the lowest returns ground, as in an open forest."""
    places, z = np.column_stack([strip.X, strip.Y]), np.asarray(strip.Z)
    classes = np.array(strip.classification)
    nearest = KDTree(places[classes == 2]).query(places, workers=-1)[1]
    height = np.where(classes == 2, -np.inf, z - z[classes == 2][nearest])
    classes[np.argsort(height)[: round(share * len(z))]] = 2
    strip.classification = classes


def _extent(tiles: list[Path]) -> np.ndarray:
    headers = []
    for path in tiles:
        with laspy.open(path) as tile:
            headers.append(tile.header)
    highest = np.max([header.maxs for header in headers], axis=0)
    return np.ceil(highest - np.min([header.mins for header in headers], axis=0) + 0.01)[:2]


def repeated_tiles(folder: Path, source: Path, across: int, down: int) -> None:
    """Copies of a set side by side. Moving a LAZ file only takes new offsets in its header."""
    tiles = sorted(source.glob("*.laz"))
    width, height = _extent(tiles)
    for path, i, j in product(tiles, range(across), range(down)):
        content = bytearray(path.read_bytes())
        x, y = i * width, j * height
        for position, shift in ((HEADER_OFFSETS, (x, y)), (HEADER_BOUNDS, (x, x, y, y))):
            layout = f"<{len(shift)}d"
            moved = np.add(struct.unpack_from(layout, content, position), shift)
            struct.pack_into(layout, content, position, *moved)
        (folder / f"{i}_{j}_{path.name}").write_bytes(content)


def one_file(folder: Path, source: Path) -> None:
    """Four copies of a set in a single file: 102 million returns."""
    tiles = sorted(source.glob("*.laz"))
    width, height = _extent(tiles)
    with laspy.open(tiles[0]) as first:
        header = first.header
    with laspy.open(folder / "all.laz", "w", header=header) as whole:
        for path in tiles:
            points = laspy.read(path).points
            for i, j in product(range(2), repeat=2):
                moved = points.array.copy()
                moved["X"] += round(i * width / header.scales[0])
                moved["Y"] += round(j * height / header.scales[1])
                whole.write_points(laspy.PackedPointRecord(moved, header.point_format))
