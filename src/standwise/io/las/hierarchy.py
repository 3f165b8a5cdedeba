"""Find the nodes of an octree that lie over some land, reading only the pages that list them.

``octree`` defines *node*, *hierarchy* and *page*.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from standwise.execution import in_waiting_threads
from standwise.io.las.chunks import MAX_CHUNK_RETURNS, damage_error, evenly_spaced
from standwise.io.las.ept import ept_page, read_node_header
from standwise.io.las.header import CHUNKS_SAMPLED_FOR_TIME, FileHeader, sample_times
from standwise.io.las.octree import IS_PAGE, Node, NodeKey, copc_page
from standwise.io.las.streams import open_stream, prefetch

SquareTest = Callable[[NDArray[np.float64]], NDArray[np.bool_]]
"""Takes the bounds of some nodes in the file's own coordinates, and returns which are wanted."""

SAMPLED_LEVELS = 3
"""Samples come from this many of the deepest levels, whose nodes lie closest to the land."""


def find_nodes(header: FileHeader, is_wanted: SquareTest | None = None) -> list[Node]:
    """Return the wanted nodes that have points, in the order of their keys. By default, all."""
    octree = header.octree
    assert octree is not None
    nodes: dict[NodeKey, Node] = {}
    pages, seen = [octree.root_page], {octree.root_page.key}
    while pages:
        _read_pages(header, [page for page in pages if page.key not in octree.pages])
        entries = [entry for page in pages for entry in octree.pages[page.key]]
        if not all(_is_sound(header, entry) for entry in entries):
            raise damage_error(header.path, "its index lists a node that cannot exist")
        if is_wanted is not None:
            entries = list(compress(entries, is_wanted(octree.squares(entries))))
        nodes |= {entry.key: entry for entry in entries if entry.count > 0}
        pages = [entry for entry in entries if entry.count == IS_PAGE]
        if not seen.isdisjoint(page.key for page in pages):
            raise damage_error(header.path, "the pages of its index lead in a circle")
        seen.update(page.key for page in pages)
    found = [nodes[key] for key in sorted(nodes)]
    # The total in an ept.json may be out of date, which does no harm unless nodes are missing.
    if is_wanted is None and (count := sum(node.count for node in found)) < header.count:
        raise damage_error(
            header.path, f"it claims {header.count:,} points but its index lists {count:,}"
        )
    return _with_sizes(header, found)


def upper_nodes(header: FileHeader) -> list[Node]:
    """Return the nodes of the pages that have been read, which include at least the root page."""
    assert header.octree is not None
    if not header.octree.is_ept:  # Opening a tree reads its pages as far as the first node.
        find_nodes(header, lambda squares: np.zeros(len(squares), np.bool_))
    nodes = [node for page in header.octree.pages.values() for node in page if node.count > 0]
    return _with_sizes(header, nodes) or find_nodes(header)


def sampled_from(header: FileHeader, nodes: Sequence[Node]) -> FileHeader:
    """Return a header whose chunks and GPS times are a sample of these nodes.

    A tree may span many years of flying, of which only those over the land matter.
    """
    assert header.octree is not None
    deepest = max(node.key.level for node in nodes)
    deep = [node for node in nodes if node.key.level > deepest - SAMPLED_LEVELS]
    typical_count = np.median([node.count for node in deep])
    full = [node for node in deep if node.count >= typical_count]
    sample = evenly_spaced(sorted(full, key=_west_to_east), CHUNKS_SAMPLED_FOR_TIME)
    if header.octree.is_ept:
        headers = in_waiting_threads(partial(read_node_header, header.path), sample)
        times = tuple(sorted(time for node_header in headers for time in node_header.times))
        # The sparse points near the root take far more room each than these do.
        size = sum(node_header.version.size for node_header in headers)
        per_point = size / sum(node.count for node in sample)
        header = replace(header, octree=replace(header.octree, bytes_per_point=per_point))
    else:
        with open_stream(header.path, header.version) as stream:
            times = sample_times(stream, sample, header.point_format)
    return replace(header, chunks=tuple(sample), times=times, piece_count=1)


def nodes_over(header: FileHeader, node: Node) -> list[Node]:
    """Return the nodes that together hold all the points of one node's square."""
    assert header.octree is not None
    [(west, south, east, north)] = header.octree.squares([node])

    def overlaps(squares: NDArray[np.float64]) -> NDArray[np.bool_]:
        wests, souths, easts, norths = squares.T
        return (wests < east) & (easts > west) & (souths < north) & (norths > south)

    return find_nodes(header, overlaps)


def _with_sizes(header: FileHeader, nodes: list[Node]) -> list[Node]:
    """Return the nodes with their sizes in bytes, which the hierarchy of EPT does not give."""
    if header.octree is None or not header.octree.is_ept:
        return nodes
    per_point = header.octree.bytes_per_point
    return [replace(node, size=round(node.count * per_point)) for node in nodes]


def _west_to_east(node: Node) -> tuple[float, float]:
    level, x, y, _ = node.key
    return x / 2**level, y / 2**level


def _is_sound(header: FileHeader, entry: Node) -> bool:
    """Return whether an entry of the hierarchy has a possible key, count and place in the file."""
    is_in_file = entry.size >= 0 and entry.position + entry.size <= header.version.size
    return entry.key.is_valid and IS_PAGE <= entry.count <= MAX_CHUNK_RETURNS and is_in_file


def _read_pages(header: FileHeader, pages: list[Node]) -> None:
    """Read some pages of the hierarchy into the header's octree."""
    octree, keys = header.octree, [page.key for page in pages]
    assert octree is not None
    if octree.is_ept:
        entries = in_waiting_threads(partial(ept_page, header.path), keys)
        octree.pages.update(zip(keys, entries, strict=True))
    elif pages:
        if not all(_is_sound(header, page) for page in pages):
            raise damage_error(header.path, "it ends within its index")
        with open_stream(header.path, header.version) as stream:
            prefetch(stream, [page.span for page in pages])
            for page in pages:
                stream.seek(page.position)
                octree.pages[page.key] = copc_page(stream.read(page.size))
