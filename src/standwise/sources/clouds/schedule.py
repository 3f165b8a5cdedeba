"""The order of decoding and measuring, so that each file is decoded once and soon deleted again.

Files are decoded in a sweep across the survey. A block goes through three steps:

1. It waits until it is *settled*, which means that all the files within its reach are known.
2. If the cache has its checkpoint for those files, it is finished.
3. Otherwise it waits until those files are decoded, and is then measured.

A *block* is a square of cells about 500 m wide, and its *checkpoint* is the file in the cache that
holds its metrics. A file is decoded in *pieces* of about a million returns. Its *footprint* lists
the blocks that hold its returns (*occupied*), and those near enough to be changed by them
(*reached*). A *tally* counts what happened to the returns, and the tasks that were done.
"""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np

from standwise.cloud import PATCH, TICKS, Box
from standwise.execution import Task, WorkerPool
from standwise.io.checkpoints import load_checkpoint, save_checkpoint
from standwise.sources.clouds import tasks, tree_blocks
from standwise.sources.clouds.cache_keys import checkpoint_name, file_identity
from standwise.sources.clouds.job import BLOCK_M, BLOCK_REACH, Block, CellJob, Footprint
from standwise.sources.clouds.land import BlockLand, CellSelection


class _QueuedPiece(NamedTuple):
    """A piece to decode. Pieces sort by their file's turn in the sweep."""

    turn: int
    file: int
    piece: int


class Sweep:
    """One pass over the files. A file is referred to by its position in the catalog.

    Until a file's true footprint is known, its header says which blocks must wait for it. If the
    header was wrong, the file may turn out to reach a block that did not wait, and ``is_complete``
    becomes false. A second pass then starts from the true footprints, and finds all the unaffected
    blocks in the cache.
    """

    def __init__(self, selection: CellSelection, job: CellJob, cache: Path, scratch: Path) -> None:
        catalog, self.selection = selection.needed, selection
        self.catalog, self.job, self.cache, self.scratch = catalog, job, cache, scratch

        # The results: each file's footprint, each finished block's checkpoint, and their tally.
        self.is_complete = True
        self.footprints: dict[int, Footprint] = {}
        self.entries: dict[Block, Path] = {}
        self.tally: Counter[str] = Counter()

        # The state of the files. A file is in ``_pieces`` from the time when it is queued for
        # decoding until its pieces are deleted, with the footprints of those decoded so far.
        self._header_boxes = catalog.boxes
        self._turn = {file: turn for turn, file in enumerate(_sweep_order(self._header_boxes))}
        self._lacks_footprint = np.ones(len(catalog.files), np.bool_)
        self._pieces: dict[int, dict[int, Footprint]] = {}
        self._decoded_files: set[int] = set()
        self._blocks_waiting_for: dict[int, list[Block]] = defaultdict(list)
        self._unfinished_blocks_of: dict[int, set[Block]] = {}

        # The state of the blocks.
        self._files_reaching: dict[Block, set[int]] = defaultdict(set)
        self._occupied_blocks: set[Block] = set()
        self._settled_blocks: set[Block] = set()

        # The work that is ready to start. The first of these is a heap.
        self._to_decode: list[_QueuedPiece] = []
        self._to_measure: deque[Block] = deque()

    def footprint_path(self, file: int) -> Path:
        """Return the checkpoint that holds a file's footprint."""
        identity = file_identity(self.catalog.files[file])
        return self.cache / checkpoint_name(identity, self.job.layout)

    def plan(self, known: Mapping[int, Footprint]) -> None:
        """Queue the work that remains, given the cache and the footprints from an earlier pass."""
        for file in range(len(self.catalog.files)):
            footprint = known.get(file) or _load_footprint(self.footprint_path(file))
            if footprint is None:
                self._queue_file(file)
            else:
                self._record_footprint(file, footprint)
        for block in list(self._files_reaching):
            self._advance(block)

    def pending_returns(self) -> int:
        """Return the number of returns in the files that are queued for decoding."""
        return sum(self.catalog.files[file].count for file in self._pieces)

    def run(self, workers: WorkerPool) -> Iterator[float]:
        """Do the work, and after each task yield a rough share of it that is done."""
        decoding: dict[Task, _QueuedPiece] = {}
        measuring: dict[Task, Block] = {}
        while True:
            while workers.has_room and (self._to_measure or self._to_decode):
                # Blocks go first, because finishing them frees the pieces on disk.
                if self._to_measure:
                    block = self._to_measure.popleft()
                    task = self._measuring_task(block)
                    measuring[task] = block
                else:
                    queued = heapq.heappop(self._to_decode)
                    task = self._decoding_task(queued.file, queued.piece)
                    decoding[task] = queued
                workers.submit(task)
            if not workers.is_busy:
                return
            task, result = workers.next_result()
            if task in decoding:
                queued = decoding.pop(task)
                self._record_piece(queued.file, queued.piece, footprint=result)
                self.tally["pieces"] += 1
            else:
                self._finish(measuring.pop(task), tally=result + Counter(measured=1))
            measured_share = len(self.entries) / max(1, len(self._occupied_blocks))
            decoded_share = self.tally["pieces"] / (self.tally["pieces"] + len(self._to_decode))
            # Decoding alone takes the share to a half, and measuring adds the other half.
            yield decoded_share * (1 + measured_share) / 2

    def _decoding_task(self, file: int, piece: int) -> Task:
        lidar_file = self.catalog.files[file]
        arguments = (self.job, lidar_file, piece, self._piece_path(file, piece))
        return Task(f"decoding {lidar_file.path}", tasks.decode_piece, arguments)

    def _measuring_task(self, block: Block) -> Task:
        pieces = [
            (self.catalog.files[file].provenance, self._piece_path(file, piece))
            for file in sorted(self._files_reaching[block])
            for piece, footprint in sorted(self._pieces[file].items())
            if block in footprint.reached
        ]
        west, south, east, north = (
            edge / self.catalog.unit_m for edge in self.job.layout.grid(block).bounds
        )
        label = f"measuring the block at X {west:.0f} to {east:.0f}, Y {south:.0f} to {north:.0f}"
        measure = tree_blocks.search_block if self.job.trees else tasks.measure_block
        arguments = (self.job, block, pieces, self._block_path(block), self._land_of(block))
        return Task(label, measure, arguments)

    def _land_of(self, block: Block) -> BlockLand | None:
        return None if self.selection.blocks is None else self.selection.blocks[block]

    def _piece_path(self, file: int, piece: int) -> Path:
        return self.scratch / f"{file}-{piece}"

    def _block_path(self, block: Block) -> Path:
        """Return a settled block's checkpoint, whose name depends on every file that reaches it."""
        files = sorted(self._files_reaching[block])
        identities = [file_identity(self.catalog.files[file]) for file in files]
        land = self._land_of(block)
        limit = land and land.identity
        return self.cache / checkpoint_name(self.job.key_settings, block, identities, limit)

    def _queue_file(self, file: int) -> None:
        """Queue all the pieces of a file for decoding, unless that has been done already."""
        if file not in self._pieces:
            self._pieces[file] = {}
            for piece in range(self.catalog.files[file].header.piece_count):
                heapq.heappush(self._to_decode, _QueuedPiece(self._turn[file], file, piece))

    def _record_piece(self, file: int, piece: int, footprint: Footprint) -> None:
        """Record a decoded piece. After a file's last piece, advance the blocks that waited."""
        self._pieces[file][piece] = footprint
        if len(self._pieces[file]) < self.catalog.files[file].header.piece_count:
            return
        self._decoded_files.add(file)
        blocks = self._blocks_waiting_for.pop(file, [])
        if self._lacks_footprint[file]:
            file_footprint = reduce(Footprint.union, self._pieces[file].values())
            _save_footprint(self.footprint_path(file), file_footprint)
            blocks += self._record_footprint(file, file_footprint)
        for block in blocks:
            self._advance(block)
        self._delete_pieces_if_unneeded(file)

    def _record_footprint(self, file: int, footprint: Footprint) -> list[Block]:
        """Record where a file really is, and return the blocks that no file had reached before."""
        self.footprints[file] = footprint
        self._lacks_footprint[file] = False
        reached = footprint.reached
        if self.selection.blocks is not None:
            reached = frozenset(filter(self.selection.blocks.__contains__, reached))
        unsettled = reached - self._settled_blocks
        if unsettled != reached:  # A block was settled without waiting for this file.
            self.is_complete = False
        new_blocks = sorted(block for block in unsettled if block not in self._files_reaching)
        for block in unsettled:
            self._files_reaching[block].add(file)
        self._occupied_blocks |= footprint.occupied & unsettled
        self._unfinished_blocks_of[file] = set(unsettled)
        return new_blocks

    def _advance(self, block: Block) -> None:
        """Take a block as far as it can go: finish it, queue it, or make it wait for a file."""
        if block not in self._settled_blocks:
            # Footprints are made of whole patches of 20 m, and so may reach one patch further.
            reach = self.job.layout.box(block).padded(BLOCK_REACH + PATCH)
            may_reach = reach.meets(self._header_boxes) & self._lacks_footprint
            if may_reach.any():
                # Wait for the file that is decoded last, by when the others should be known too.
                last_file = max(np.flatnonzero(may_reach).tolist(), key=self._turn.__getitem__)
                self._blocks_waiting_for[last_file].append(block)
                return
            self._settled_blocks.add(block)
            if block not in self._occupied_blocks:
                self._finish(block, tally=None)
                return
            cached_tally = self._cached_tally(block)
            if cached_tally is not None:
                self._finish(block, cached_tally)
                return
        undecoded_files = self._files_reaching[block] - self._decoded_files
        for file in undecoded_files:
            self._queue_file(file)
        if undecoded_files:
            self._blocks_waiting_for[min(undecoded_files)].append(block)
        else:
            self._to_measure.append(block)

    def _cached_tally(self, block: Block) -> Counter[str] | None:
        """Return the tally in a block's checkpoint, or None if the block has to be measured."""
        checkpoint = load_checkpoint(self._block_path(block))
        if checkpoint is None:
            return None
        arrays, facts = checkpoint
        return Counter(facts["tally"]) if self.job.is_served_by(arrays, facts) else None

    def _finish(self, block: Block, tally: Counter[str] | None) -> None:
        """Record that a block is done. One without returns has no tally and no checkpoint."""
        if tally is not None:
            self.entries[block] = self._block_path(block)
            self.tally += tally
        for file in self._files_reaching[block]:
            self._unfinished_blocks_of[file].discard(block)
            self._delete_pieces_if_unneeded(file)

    def _delete_pieces_if_unneeded(self, file: int) -> None:
        """Delete a decoded file's pieces once every block that it reaches is finished."""
        if file in self._decoded_files and not self._unfinished_blocks_of[file]:
            for piece in self._pieces.pop(file, {}):
                with suppress(OSError):
                    self._piece_path(file, piece).unlink()


def _sweep_order(boxes: np.ndarray) -> list[int]:
    """Return the files in the order of decoding, given their boxes.

    The sweep moves in strips along the longer side of the survey. Its front is then short, and few
    decoded files are on disk at any time.
    """
    left, top, _, _ = boxes.T
    along, across = (left, top) if np.ptp(left) > np.ptp(top) else (top, left)
    strip = along // round(BLOCK_M * TICKS)
    return np.lexsort((across, strip)).tolist()  # by strip, and then across each strip


def _save_footprint(path: Path, footprint: Footprint) -> None:
    arrays = {
        "occupied": np.array(sorted(footprint.occupied)),
        "reached": np.array(sorted(footprint.reached)),
    }
    save_checkpoint(path, arrays, {"box": footprint.box, "tally": dict(footprint.tally)})


def _load_footprint(path: Path) -> Footprint | None:
    checkpoint = load_checkpoint(path)
    if checkpoint is None:
        return None
    arrays, facts = checkpoint
    return Footprint(
        box=Box(*facts["box"]) if facts["box"] else None,
        occupied=frozenset(map(tuple, arrays["occupied"].tolist())),
        reached=frozenset(map(tuple, arrays["reached"].tolist())),
        tally=Counter(facts["tally"]),
    )
