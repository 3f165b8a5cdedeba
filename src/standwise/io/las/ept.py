"""Read an Entwine Point Tile (EPT) tree as if it were one LAS file.

The tree is a folder. Its ``ept.json`` takes the place of a header, ``ept-hierarchy`` has the pages
of the hierarchy as JSON, and ``ept-data`` has a LAZ file for each node (see ``octree``).
"""

import hashlib
import io
import json
from dataclasses import replace
from typing import Any, BinaryIO

from standwise.errors import InputError
from standwise.io.las.chunks import damage_error
from standwise.io.las.header import WKT_RECORD, FileHeader, read_header, read_stream_header
from standwise.io.las.octree import IS_PAGE, ROOT, Node, NodeKey, Octree
from standwise.io.remote.address import Address, Location
from standwise.io.remote.fetching import (
    FileVersion,
    RangesIgnoredError,
    changed_error,
    fetch,
    read_whole,
)

EPT_NAME = "ept.json"


def read_ept_header(location: Location) -> FileHeader:
    """Return the header of a tree, from its ``ept.json`` and from the header of one node."""
    content, fingerprint = _read_description(location)
    try:
        facts = json.loads(content)
        kind, count = facts["dataType"], int(facts["points"])
        cube_west, cube_south, _, cube_east, cube_north, _ = map(float, facts["bounds"])
        west, south, lowest, east, north, highest = map(float, facts["boundsConforming"])
        wkt = _crs_text(facts.get("srs") or {})
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise damage_error(location, "it does not describe an EPT tree") from error
    if kind != "laszip":
        raise InputError(
            f"The EPT tree {location} stores its points as '{kind}', but only 'laszip' can be "
            "read. Convert it to LAZ or COPC, as with `pdal translate`."
        )
    page = Node(0, 0, IS_PAGE, ROOT)
    octree = Octree((cube_west, cube_south, cube_east, cube_north), page, is_ept=True)
    first = _first_node(location, octree)
    sample = read_node_header(location, first)
    bytes_per_point = (sample.version.size - sample.points_start) / max(sample.count, 1)
    return replace(
        sample,
        path=location,
        count=count,
        count_adds_up=True,
        bounds=(west, south, east, north),
        z_range=(lowest, highest),
        projection=((WKT_RECORD, wkt.encode()),) if wkt else sample.projection,
        prefers_wkt=bool(wkt) or sample.prefers_wkt,
        piece_count=1,
        fingerprint=fingerprint,
        chunks=(first,),
        octree=replace(octree, bytes_per_point=bytes_per_point),
    )


def ept_page(location: Location, key: NodeKey) -> list[Node]:
    """Return the entries of one page of the hierarchy. ``location`` is that of ``ept.json``."""
    page = location.parent / "ept-hierarchy" / f"{key}.json"
    content = read_whole(page)
    try:
        counts = json.loads(content).items()
        return [
            Node(0, 0, int(count), NodeKey(*map(int, name.split("-")))) for name, count in counts
        ]
    except (ValueError, TypeError, AttributeError) as error:
        raise damage_error(page, "it does not list nodes") from error


def node_location(location: Location, node: Node) -> Location:
    """Return where the file of a node is. ``location`` is that of ``ept.json``."""
    return location.parent / "ept-data" / f"{node.key}.laz"


def read_node_header(location: Location, node: Node) -> FileHeader:
    """Return the header of a node's file, from a glance."""
    try:
        return read_header(node_location(location, node), is_glance=True)
    except RangesIgnoredError:  # A tree is made of small files, so that it needs no ranges.
        header, _ = load_node(location, node)
        return header


def load_node(location: Location, node: Node) -> tuple[FileHeader, BinaryIO]:
    """Return the header and the whole content of a node's file, which must have all its points."""
    path = node_location(location, node)
    content = read_whole(path)
    stream = io.BytesIO(content)
    header = read_stream_header(path, stream, FileVersion(len(content), None, 0))
    if header.count != node.count:
        raise damage_error(
            path, f"it has {header.count:,} points, but the tree's hierarchy lists {node.count:,}"
        )
    return header, stream


def check_tree_unchanged(header: FileHeader) -> None:
    """Refuse a tree whose ``ept.json`` is no longer as it was."""
    _, fingerprint = _read_description(header.path)
    if fingerprint != header.fingerprint:
        raise changed_error(header.path)


def _read_description(location: Location) -> tuple[bytes, str]:
    """Return the content of ``ept.json`` and its fingerprint, which stands for the whole tree."""
    version: object
    if isinstance(location, Address):
        content, version = fetch(location)
    else:
        content, version = read_whole(location), int(location.stat().st_mtime)
    # Two trees of one flight, such as a raw and a classified one, can have the same description.
    return content, hashlib.sha256(f"{location} {version}".encode() + content).hexdigest()[:32]


def _first_node(location: Location, octree: Octree) -> Node:
    """Return a node near the root that has points, and keep the pages that are read to find it."""
    pages = [ROOT]
    for key in pages:
        octree.pages[key] = entries = ept_page(location, key)
        if nodes := [node for node in entries if node.count > 0]:
            return min(nodes, key=lambda node: node.key)
        pages += [node.key for node in entries if node.count == IS_PAGE and node.key not in pages]
    raise InputError(f"There are no points in the EPT tree {location}. Give one that has returns.")


def _crs_text(srs: dict[str, Any]) -> str:
    """Return the CRS that a tree declares as well-known text, or an empty text if it has none."""
    from pyproj import CRS
    from pyproj.exceptions import CRSError

    if srs.get("wkt") or not srs.get("horizontal"):
        return str(srs.get("wkt") or "")
    code = f"{srs.get('authority', 'EPSG')}:{srs['horizontal']}"
    try:
        crs = CRS(f"{code}+{srs['vertical']}" if srs.get("vertical") else code)
    except CRSError:
        return ""
    return crs.to_wkt()
