"""Write COPC files, EPT trees and virtual point clouds, as their specifications say."""

import io
import json
import struct

import laspy
import lazrs
import numpy as np
import pandas as pd
import pyproj
from clouds import write, write_tiles

PAGE_LEVELS = 2
"""Each page of a hierarchy lists this many levels."""


def split_into_nodes(las, span, max_leaf):
    """Return the cube's corner and side, and the indices of the points of each node.

    As in Entwine, a node keeps one point in each of span³ voxels, or all that are left if few are.
    """
    corner = las.header.mins.copy()
    side = float((las.header.maxs - corner).max()) * 1.0001
    shares = [((np.asarray(las[axis]) - low) / side).clip(0) for axis, low in zip("xyz", corner)]  # noqa: B905
    nodes, waiting = {}, [((0, 0, 0, 0), np.arange(len(las.points)))]
    for key, indices in waiting:
        if len(indices) <= max_leaf:
            nodes[key] = indices
            continue
        level, *place = key
        x, y, z = (
            ((share[indices] * 2**level - at) * span).astype(np.int32).clip(0, span - 1)
            for share, at in zip(shares, place, strict=True)
        )
        is_left = pd.Series((x * span + y) * span + z).duplicated().to_numpy()
        nodes[key] = indices[~is_left]
        octant = (x >= span // 2) + 2 * (y >= span // 2) + 4 * (z >= span // 2)
        for number in range(8):
            if len(left := indices[is_left & (octant == number)]):
                child = [2 * at + (number >> axis & 1) for axis, at in enumerate(place)]
                waiting.append(((level + 1, *child), left))
    return corner, side, nodes


def split_into_pages(keys):
    """Return the nodes and the further pages that each page lists, the deepest page first."""
    pages = {}
    for key in keys:
        level, *place = key
        up = level % PAGE_LEVELS
        pages.setdefault((level - up, *(at >> up for at in place)), ([], []))[0].append(key)
    for key in pages:
        level, *place = key
        if level:
            pages[level - PAGE_LEVELS, *(at >> PAGE_LEVELS for at in place)][1].append(key)
    return dict(sorted(pages.items(), reverse=True))


def write_copc(path, las, span=32, max_leaf=2000, tree=None):
    las = las if las.point_format.id == 6 else laspy.convert(las, point_format_id=6)
    corner, side, nodes = tree or split_into_nodes(las, span, max_leaf)
    compression = lazrs.LazVlr.new_for_compression(6, 0, True)
    wkt = las.header.parse_crs().to_wkt().encode() + b"\0"
    records = [
        (b"copc", 1, bytes(160)),
        (b"laszip encoded", 22204, bytes(compression.record_data())),
        (b"LASF_Projection", 2112, wkt),
    ]
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.scales, header.offsets = las.header.scales, las.header.offsets
    header.global_encoding.wkt = True
    header.global_encoding.gps_time_type = las.header.global_encoding.gps_time_type
    header.grow(las.points)
    stream = io.BytesIO()
    header.write_to(stream)
    for user, number, content in records:
        stream.write(struct.pack("<2x16sHH32x", user, number, len(content)) + content)
    start = stream.tell()
    compressor = lazrs.LasZipCompressor(stream, compression)
    compressor.compress_chunks([las.points.array[indices].tobytes() for indices in nodes.values()])
    compressor.done()
    stream.seek(start)
    sizes = [size for _, size in lazrs.read_chunk_table(stream, compression)][: len(nodes)]
    positions = start + 8 + np.cumsum([0, *sizes[:-1]])
    entries = {
        key: (int(position), size, len(nodes[key]))
        for key, position, size in zip(nodes, positions, sizes, strict=True)
    }

    record_start, hierarchy, page_at = stream.seek(0, io.SEEK_END), b"", {}
    for key, (listed, further) in split_into_pages(nodes).items():
        page = b"".join(struct.pack("<4iQ2i", *node, *entries[node]) for node in listed)
        page += b"".join(struct.pack("<4iQ2i", *below, *page_at[below], -1) for below in further)
        page_at[key] = record_start + 60 + len(hierarchy), len(page)
        hierarchy += page
    stream.write(struct.pack("<2x16sHQ32x", b"copc", 1000, len(hierarchy)) + hierarchy)
    content = bytearray(stream.getvalue())
    struct.pack_into("<IIB", content, 96, start, len(records), 6 | 0x80)
    struct.pack_into("<QI", content, 235, record_start, 1)
    info = (*(corner + side / 2), side / 2, side / span, *page_at[0, 0, 0, 0])
    struct.pack_into("<5d2Q", content, 375 + 54, *info)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def write_ept(folder, las, span=32, max_leaf=2000, tree=None):
    corner, side, nodes = tree or split_into_nodes(las, span, max_leaf)

    def name(key):
        return "-".join(map(str, key))

    for part in ("ept-data", "ept-hierarchy"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    header = laspy.LasHeader(point_format=las.point_format, version=las.header.version)
    header.scales, header.offsets = las.header.scales, las.header.offsets
    header.global_encoding.gps_time_type = las.header.global_encoding.gps_time_type
    for key, indices in nodes.items():
        with laspy.open(folder / "ept-data" / f"{name(key)}.laz", "w", header=header) as writer:
            writer.write_points(las.points[indices])
    for key, (listed, further) in split_into_pages(nodes).items():
        counts = {name(node): len(nodes[node]) for node in listed}
        counts |= {name(below): -1 for below in further}
        (folder / "ept-hierarchy" / f"{name(key)}.json").write_text(json.dumps(counts))
    description = {
        "bounds": [*corner, *(corner + side)],
        "boundsConforming": [*las.header.mins, *las.header.maxs],
        "dataType": "laszip",
        "hierarchyType": "json",
        "points": len(las.points),
        "span": span,
        "srs": {"wkt": las.header.parse_crs().to_wkt()},
        "version": "1.0.0",
    }
    (folder / "ept.json").write_text(json.dumps(description))
    return folder / "ept.json"


def stac_item(tile, link, with_projection=True):
    with laspy.open(tile) as reader:
        header = reader.header
    crs = header.parse_crs()
    bounds = [*header.mins[:2], *header.maxs[:2]]
    west, south, east, north = pyproj.Transformer.from_crs(
        crs, 4326, always_xy=True
    ).transform_bounds(*bounds)
    ring = [[west, south], [east, south], [east, north], [west, north], [west, south]]
    projection = {"proj:bbox": bounds, "proj:wkt2": crs.to_wkt()} if with_projection else {}
    return {
        "type": "Feature",
        "id": tile.stem,
        "bbox": [west, south, east, north],
        "geometry": {"type": "Polygon", "coordinates": [ring]},
        "properties": {"pc:count": header.point_count, **projection},
        "assets": {"data": {"href": link, "roles": ["data"]}},
    }


def write_items(path, items, **further):
    path.write_text(json.dumps({"type": "FeatureCollection", "features": items, **further}))
    return path


def write_vpc(path, tiles, with_projection=True):
    links = [f"./{tile.relative_to(path.parent).as_posix()}" for tile in tiles]
    pairs = zip(tiles, links, strict=True)
    return write_items(path, [stac_item(tile, link, with_projection) for tile, link in pairs])


FORMS = ("plain.las", "whole.laz", "cloud.copc.laz", "tree/ept.json", "tiles.vpc", "items.json")


def write_forms(folder, points, x_cuts, y_cuts, **settings):
    """Write the same points under every name of ``FORMS``, and as the folder ``tiles``."""
    write(folder / "plain.las", points, **settings)
    las = laspy.read(write(folder / "whole.laz", points, **settings))
    write_copc(folder / "cloud.copc.laz", las)
    write_ept(folder / "tree", las)
    tiles = sorted(write_tiles(folder / "tiles", points, x_cuts, y_cuts, **settings).iterdir())
    write_vpc(folder / "tiles.vpc", tiles)
    write_vpc(folder / "items.json", tiles, with_projection=False)
    return folder
