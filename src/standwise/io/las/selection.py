"""Choose the files, and the nodes of octrees, that hold the returns of an area.

An *area* is an array of boxes in ticks, with a row of four edges for each. A *part* is some nodes
of one octree, which are decoded together. It is a ``LidarFile`` with the rank and the fingerprint
of its whole file, so all later steps take the parts of a file for one file.

No node is in two parts, and so none is fetched twice. Most parts cover one compact square. The
nodes near the root cover many such squares, and make parts of their own.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import SQUARE, SQUARE_MARGIN, TICKS
from standwise.errors import InputError
from standwise.execution import in_waiting_threads
from standwise.io.las import chunks
from standwise.io.las.catalog import Catalog, LidarFile
from standwise.io.las.hierarchy import find_nodes
from standwise.io.las.octree import Node

if TYPE_CHECKING:
    import shapely

Area = NDArray[np.int64]

OPENING_REACH_M = 250
"""The files this near the land are opened at once, and any others when they are needed."""
MAX_REMOTE_GB, MAX_REMOTE_FILES = 20, 2000
"""No more than this is fetched for the cells, unless ``within`` says what to read."""
LAND_STEP_M = 100
"""Before the cells are known, the land is taken as squares of this side."""


def land_boxes(land: "shapely.Geometry", unit_m: float, margin: int) -> Area:
    """Return boxes that cover some land and a margin of ticks around it, and not much more."""
    import shapely

    parts, boxes = shapely.get_parts(land), []
    # Each polygon is cut into strips from west to east, and the bounds of each strip are a box.
    step = LAND_STEP_M / unit_m
    for part, (west, south, east, north) in zip(parts, shapely.bounds(parts), strict=True):
        edges = np.arange(south, north, step)
        boxes += [
            shapely.clip_by_rect(part, west, edge, east, edge + step).bounds for edge in edges
        ]
    bounds = np.array(boxes).reshape(-1, 4)
    west, south, east, north = np.rint(bounds[~np.isnan(bounds[:, 0])] * unit_m * TICKS).T
    return padded(np.column_stack([west, -north, east + 1, 1 - south]).astype(np.int64), margin)


def padded(area: Area, ticks: int) -> Area:
    """Return an area with each box widened on every side."""
    return area + np.array([-ticks, -ticks, ticks, ticks])


def meeting(boxes: NDArray[np.int64], area: Area) -> NDArray[np.bool_]:
    """Return whether each box overlaps an area."""
    import shapely

    meets = np.zeros(len(boxes), np.bool_)
    # A box does not include its right and bottom edges.
    inner, inner_area = (shapely.box(*(edges - [0, 0, 1, 1]).T) for edges in (boxes, area))
    _, hits = shapely.STRtree(inner).query(inner_area)
    meets[hits] = True
    return meets


def nodes_meeting(file: LidarFile, area: Area | None) -> list[Node]:
    """Return the nodes of a file's octree that overlap an area. None stands for everywhere."""
    if area is None:
        return find_nodes(file.header)
    return find_nodes(file.header, lambda squares: meeting(file.boxes_of(squares), area))


def opened_for(catalog: Catalog, area: Area | None) -> Catalog:
    """Return the catalog with all the files opened whose returns could bear on an area."""
    if catalog.unopened is None:
        return catalog
    if area is None:
        count = len(catalog.files) + len(catalog.unopened.outlines)
        raise too_much_error(f"has {count:,} files")
    import shapely

    west, south, east, north = shapely.bounds(catalog.unopened.outlines).T * catalog.unit_m * TICKS
    boxes = np.column_stack([west, -north, east, -south]).astype(np.int64)
    is_wanted = meeting(boxes, padded(area, SQUARE + SQUARE_MARGIN))
    if not is_wanted.any():
        return catalog
    opened = catalog.unopened.open(is_wanted)
    return replace(opened, rim_cells=catalog.rim_cells, earlier_areas=catalog.earlier_areas)


def is_read_whole(catalog: Catalog) -> bool:
    """Return whether the lidar is all local files, which no index and no ``within`` limits."""
    return catalog.land is None and not any(file.is_trusted for file in catalog.files)


def select(catalog: Catalog, *areas: Area | None) -> Catalog:
    """Return a catalog of the files and parts that some areas need. None stands for everywhere.

    Each area adds only what those before it did not need. So the files of fewer areas keep their
    positions and their checkpoints.
    """
    if is_read_whole(catalog):
        return catalog
    selected: list[LidarFile] = []
    taken: dict[int, set[Node]] = defaultdict(set)  # by the rank of the file
    for area in areas:
        is_near = [True] * len(catalog.files) if area is None else meeting(catalog.boxes, area)
        # Without ``within``, the header of a local file is not taken on trust.
        files = [
            file
            for file, is_needed in zip(catalog.files, is_near, strict=True)
            if is_needed or (catalog.land is None and not file.is_trusted)
        ]
        octrees = [file for file in files if _is_read_by_nodes(file)]
        selected += [
            file for file in files if not _is_read_by_nodes(file) and file.rank not in taken
        ]
        found = in_waiting_threads(partial(nodes_meeting, area=area), octrees)
        for file, nodes in zip(octrees, found, strict=True):
            new_nodes = [node for node in nodes if node not in taken[file.rank]]
            selected += [part_of(file, group) for group in _compact_groups(new_nodes)]
            taken[file.rank].update(new_nodes)
        for file in files:
            taken.setdefault(file.rank, set())
    return replace(catalog, files=tuple(selected), unopened=None)


def part_of(file: LidarFile, nodes: Sequence[Node]) -> LidarFile:
    """Return the part of an octree that has these nodes."""
    octree = file.header.octree
    assert octree is not None
    west, south, east, north = file.header.bounds
    squares = octree.squares(nodes)
    if file.reprojection is not None:
        squares = squares.clip([west, south] * 2, [east, north] * 2)
    header = replace(
        file.header,
        count=sum(node.count for node in nodes),
        bounds=(*squares[:, :2].min(axis=0).tolist(), *squares[:, 2:].max(axis=0).tolist()),
        piece_count=1,
        chunks=tuple(nodes),
        octree=replace(octree, pages={}),
    )
    return replace(file, header=header, is_part=True)


def restricted(files: Sequence[LidarFile], area: Area) -> list[LidarFile]:
    """Return those of some selected files that overlap an area, with only the nodes that do."""
    boxes = np.array([file.box for file in files], np.int64).reshape(-1, 4)
    near = []
    for file in compress(files, meeting(boxes, area)):
        if not file.is_part:
            near.append(file)
        elif nodes := list(compress(file.nodes, meeting(file.node_boxes(file.nodes), area))):
            near.append(part_of(file, nodes))
    return near


def remote_bytes(files: Sequence[LidarFile]) -> int:
    """Return how much must be fetched to read some selected files. For EPT, it is an estimate."""
    remote = (file for file in files if file.header.is_remote)
    return sum(chunk.size for file in remote for chunk in file.header.chunks or ())


def has_too_many_files(remote_count: int) -> bool:
    """Return whether so many remote files are too many to open without ``within``."""
    return remote_count > MAX_REMOTE_FILES


def check_size(catalog: Catalog) -> None:
    """Refuse to measure every cell of very large remote lidar, unless the user has said to."""
    if not catalog.has_size_limit:
        return
    opened_for(catalog, None)
    size_gb = 0.0
    for header in (file.header for file in catalog.files if file.header.is_remote):
        per_point = header.octree.bytes_per_point if header.octree else 0
        size_gb += (header.count * per_point or header.version.size) / 1e9
    if size_gb > MAX_REMOTE_GB:
        raise too_much_error(f"is about {size_gb:,.0f} GB")


def too_much_error(extent: str) -> InputError:
    """Return the error for remote lidar that is past a limit. ``extent`` says how large it is."""
    return InputError(
        f"The remote lidar {extent}, and nothing says which land to read. No more than "
        f"{MAX_REMOTE_GB:g} GB or {MAX_REMOTE_FILES:,} files are fetched unasked. Give stands, or "
        'a polygon file as within (--within). To fetch it all, set within = "all".'
    )


def _is_read_by_nodes(file: LidarFile) -> bool:
    return file.header.octree is not None and file.is_trusted


def _compact_groups(nodes: list[Node]) -> list[list[Node]]:
    """Divide nodes into groups of at most a piece's returns, each from as small a square as can be.

    The nodes that lie above such squares are left over, and are divided in the same way.
    """
    groups: list[list[Node]] = []
    while nodes:
        above: list[Node] = []
        groups += _quartered(nodes, 0, above)
        nodes = above
    return groups


def _quartered(nodes: list[Node], level: int, above: list[Node]) -> Iterator[list[Node]]:
    """Yield the groups of one square's nodes. Those too high for any are added to ``above``."""
    quarters: dict[tuple[int, int], list[Node]] = defaultdict(list)
    for node in nodes:
        if (depth := node.key.level - level - 1) >= 0:
            quarters[node.key.x >> depth, node.key.y >> depth].append(node)
    if not quarters or sum(node.count for node in nodes) <= chunks.PIECE_RETURNS:
        yield nodes
        return
    above += [node for node in nodes if node.key.level == level]
    for _, quarter in sorted(quarters.items()):
        yield from _quartered(quarter, level + 1, above)
