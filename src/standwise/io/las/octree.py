"""The index of a point cloud that is stored as an octree, in COPC or in EPT.

An *octree* divides a cube into eight, and each of those again. Every *node* of it holds a thinned
sample of the points in its cube, which its descendants do not repeat. All the points of a place are
therefore those of all the nodes over it, from the root down.

The *hierarchy* lists the nodes. It is stored in *pages*, each of which lists some nodes and the
further pages below them. The formats are those of COPC 1.0 (copc.io) and EPT 1.0 (entwine.io).
"""

import struct
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from standwise.grid import Bounds
from standwise.io.las.chunks import Chunk

COPC_INFO = struct.Struct("<377x16sH34x5d2Q")
"""From the start of a file: the user id and record id of its first record. If they are COPC's, the
record has the cube's centre, half its side, a spacing, and the root page's position and size."""
COPC_USER_ID = "copc"
COPC_INFO_RECORD, COPC_HIERARCHY_RECORD = 1, 1000
COPC_ENTRY = struct.Struct("<4iQ2i")
"""In a page: a node's key, its position and size in bytes, and its number of points."""
IS_PAGE = -1
"""An entry of the hierarchy with this number of points stands for a further page."""
MAX_LEVEL = 52
"""The cubes of deeper levels could not be told apart in floating point."""


class NodeKey(NamedTuple):
    """A node's depth in the tree, and the place of its cube among those of that depth."""

    level: int
    x: int
    y: int
    z: int

    def __str__(self) -> str:
        return "-".join(map(str, self))

    @property
    def is_valid(self) -> bool:
        """Whether an octree can have such a node."""
        return 0 <= self.level <= MAX_LEVEL and all(0 <= at < 2**self.level for at in self[1:])


ROOT = NodeKey(0, 0, 0, 0)


@dataclass(frozen=True)
class Node(Chunk):
    """An entry of the hierarchy. In EPT it is a file of its own, whose size is only estimated."""

    key: NodeKey


@dataclass(frozen=True)
class Octree:
    """What a header says of its octree, and the pages of the hierarchy that have been read."""

    square: Bounds
    """The root's cube as seen from above, in the file's own coordinates."""
    root_page: Node
    is_ept: bool = False
    bytes_per_point: float = 0
    """For EPT, the size of a compressed point in a sample."""
    pages: dict[NodeKey, list[Node]] = field(default_factory=dict, compare=False, repr=False)

    def squares(self, nodes: Iterable[Node]) -> NDArray[np.float64]:
        """Return the west, south, east and north edges of each node."""
        keys = np.array([node.key for node in nodes], float).reshape(-1, 4)
        corner, far_corner = np.reshape(self.square, (2, 2))
        sides = (far_corner - corner) / 2 ** keys[:, :1]
        return np.hstack([corner + keys[:, 1:3] * sides, corner + (keys[:, 1:3] + 1) * sides])


def copc_octree(first_bytes: bytes, hierarchy: range | None) -> Octree | None:
    """Return the octree that a file's first bytes describe, or None if it is no COPC file.

    ``hierarchy`` is the bytes of the file that its record of the hierarchy takes up. A program that
    rewrites a COPC file as plain LAZ may copy the first record, which then points elsewhere.
    """
    if hierarchy is None or len(first_bytes) < COPC_INFO.size:
        return None
    user_id, record_id, x, y, _, half, _, position, size = COPC_INFO.unpack_from(first_bytes)
    is_copc = user_id.rstrip(b"\0") == COPC_USER_ID.encode() and record_id == COPC_INFO_RECORD
    if not (is_copc and position in hierarchy and 0 < half < np.inf):
        return None
    return Octree((x - half, y - half, x + half, y + half), Node(position, size, IS_PAGE, ROOT))


def copc_page(content: bytes) -> list[Node]:
    """Return the entries of one page of a COPC file's hierarchy."""
    whole_entries = content[: len(content) // COPC_ENTRY.size * COPC_ENTRY.size]
    return [
        Node(position, size, count, NodeKey(*key))
        for *key, position, size, count in COPC_ENTRY.iter_unpack(whole_entries)
    ]
