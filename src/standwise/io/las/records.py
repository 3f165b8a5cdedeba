"""Read the point records of a chunk, decompressed but still laid out as in a LAS file."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import BinaryIO, NamedTuple

import lazrs
import numpy as np
from numpy.typing import NDArray

from standwise.execution import in_waiting_threads
from standwise.io.las.chunks import Chunk, damage_error, evenly_spaced, read_chunks
from standwise.io.las.ept import check_tree_unchanged, load_node, node_location
from standwise.io.las.header import FIRST_EXTENDED_FORMAT, FileHeader, read_stream_header
from standwise.io.las.octree import Node
from standwise.io.las.streams import (
    fingerprint_spans,
    open_stream,
    prefetch,
    stream_fingerprint,
    version_of,
)
from standwise.io.remote.fetching import RangesIgnoredError, changed_error

BASIC_FIELDS = (
    lazrs.SELECTIVE_DECOMPRESS_XY_RETURNS_CHANNEL
    | lazrs.SELECTIVE_DECOMPRESS_Z
    | lazrs.SELECTIVE_DECOMPRESS_CLASSIFICATION
    | lazrs.SELECTIVE_DECOMPRESS_FLAGS
)
"""The fields that are always decompressed. Point formats from 6 on can skip the others."""


class OpenChunk(NamedTuple):
    """A chunk that is ready to be decoded, with the header and the stream of the file it is in."""

    header: FileHeader
    stream: BinaryIO
    chunk: Chunk
    node: Node | None = None
    """The node of an octree to which it belongs."""


@contextmanager
def open_chunks(
    header: FileHeader,
    choose: Callable[[Sequence[Chunk]], Sequence[Chunk]],
    max_returns: int | None = None,
) -> Iterator[list[OpenChunk]]:
    """Yield those of a file's chunks that a function chooses. Remote ones are fetched together.

    With ``max_returns``, only so many returns may be decoded from the start of each.
    """
    if header.octree is not None and header.octree.is_ept:
        nodes = [node for node in choose(header.chunks or ()) if isinstance(node, Node)]
        yield _open_nodes(header, nodes, max_returns)
        return
    with open_stream(header.path, header.version) as stream:
        listed = header.chunks
        if listed is None:
            start, count = header.points_start, header.count
            listed = tuple(
                read_chunks(header.path, stream, start, count, header.point_size, header.laszip)
            )
        elif version_of(stream) != header.version:
            raise changed_error(header.path)
        chunks = [_shortened(header, chunk, max_returns) for chunk in choose(listed)]
        # Every answer of a server is compared with the version. Without a tag, that tells little.
        is_in_doubt = header.is_remote and not header.version.tag
        ends = fingerprint_spans(stream) if is_in_doubt else []
        prefetch(stream, [*ends, *(chunk.span for chunk in chunks)])
        if is_in_doubt and stream_fingerprint(stream) != header.fingerprint:
            raise changed_error(header.path)
        yield [
            OpenChunk(header, stream, chunk, chunk if isinstance(chunk, Node) else None)
            for chunk in chunks
        ]


def _shortened(header: FileHeader, chunk: Chunk, max_returns: int | None) -> Chunk:
    """Return the start of a remote chunk that holds its first returns, or else the whole chunk."""
    # The later formats store one field after another, so their first returns need the whole chunk.
    is_layered = header.laszip is not None and header.point_format >= FIRST_EXTENDED_FORMAT
    if max_returns is None or not header.is_remote or is_layered:
        return chunk
    # A compressed point is smaller than a plain one.
    return replace(chunk, size=min(chunk.size, max_returns * header.point_size))


def _open_nodes(tree: FileHeader, nodes: list[Node], max_returns: int | None) -> list[OpenChunk]:
    """Return the chunks of some nodes of an EPT tree, with their bytes in memory."""

    def open_node(node: Node | None) -> list[OpenChunk]:
        if node is None:
            check_tree_unchanged(tree)
            return []
        if tree.is_remote and max_returns and node.size > max_returns * tree.point_size:
            with suppress(RangesIgnoredError):
                return [_start_of_node(tree, node, max_returns)]
        header, stream = load_node(tree.path, node)
        return [OpenChunk(header, stream, chunk, node) for chunk in header.chunks or ()]

    # The tree is checked for a change in one more call, which waits beside the others.
    chunks = [chunk for opened in in_waiting_threads(open_node, [*nodes, None]) for chunk in opened]
    for header, *_ in chunks:
        if (header.point_format, header.point_size) != (tree.point_format, tree.point_size):
            raise damage_error(header.path, "its points have other fields than those of the tree")
    return chunks


def _start_of_node(tree: FileHeader, node: Node, max_returns: int) -> OpenChunk:
    """Fetch only the first returns of a node of an EPT tree."""
    path = node_location(tree.path, node)
    with open_stream(path) as stream:
        header = read_stream_header(path, stream, version_of(stream))
        if not header.chunks:
            raise damage_error(path, "it has no points")
        chunk = _shortened(header, header.chunks[0], max_returns)
        prefetch(stream, [chunk.span])
    return OpenChunk(header, stream, chunk, node)


def sample_records(
    header: FileHeader, chunk_count: int, returns_per_chunk: int = 50_000
) -> list[NDArray]:
    """Return the first records of several chunks that are evenly spaced through a file.

    Each chunk gives a structured array of the stored integers ``x``, ``y``, ``z`` and ``flags``.
    """
    fields = {
        "names": ["x", "y", "z", "flags"],
        "formats": ["<i4", "<i4", "<i4", "u1"],
        "offsets": [0, 4, 8, 15],
    }
    layout = np.dtype(fields | {"itemsize": header.point_size})  # type: ignore[call-overload]
    samples = []
    choose = partial(evenly_spaced, count=chunk_count)
    with open_chunks(header, choose, returns_per_chunk) as chunks:
        for opened in chunks:
            count = min(opened.chunk.count, returns_per_chunk)
            records = np.empty(count * header.point_size, np.uint8)
            decode(opened, BASIC_FIELDS, out=records)
            samples.append(records.view(layout))
    return samples


def decode(opened: OpenChunk, fields: int, out: NDArray) -> None:
    """Fill the bytes of ``out`` with as many of a chunk's records as fit there.

    ``fields`` holds the flags of lazrs for the fields that must be decompressed.
    """
    header, stream, chunk, _ = opened
    stream.seek(chunk.position)
    if header.laszip is None:
        if stream.readinto(out) < len(out):  # type: ignore[attr-defined]
            raise damage_error(header.path, "it ends before its last point")
        return
    compressed = stream.read(chunk.size)
    chunk_table = [(len(out) // header.point_size, len(compressed))]
    try:
        lazrs.decompress_points_with_chunk_table(
            compressed, header.laszip, out, chunk_table, lazrs.DecompressionSelection(fields)
        )
    except BaseException as error:
        # A panic in the decoder's Rust code is not an Exception, and its class cannot be imported.
        if not isinstance(error, lazrs.LazrsError) and type(error).__name__ != "PanicException":
            raise
        raise damage_error(
            header.path, f"the points from byte {chunk.position:,} on cannot be decoded ({error})"
        ) from error
