"""The order of decoding and measuring, so that each file is decoded once and soon forgotten."""

import heapq
import operator
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from pathlib import Path

import numpy as np

from standwise.cloud import PATCH, TICKS, Box
from standwise.execution import Task, WorkerPool
from standwise.io.checkpoints import load_checkpoint, save_checkpoint
from standwise.io.las.catalog import Catalog
from standwise.sources.clouds import tasks
from standwise.sources.clouds.cache_keys import entry_name, identity
from standwise.sources.clouds.job import BLOCK_M, BLOCK_REACH, Block, CellJob, Footprint


class Sweep:
    """One pass over the files. Files are named by their position in the catalog.

    Until a file is decoded, its header says which blocks must wait for it. If it then turns out to
    reach a block that did not wait, the pass is not ``complete``. Another pass knows every true
    footprint, and finds all other blocks in the cache.
    """

    def __init__(self, catalog: Catalog, job: CellJob, cache: Path, scratch: Path) -> None:
        self.catalog, self.job, self.cache, self.scratch = catalog, job, cache, scratch
        self.complete = True
        self.footprints: dict[int, Footprint] = {}
        self.entries: dict[Block, Path] = {}
        self.tally: Counter[str] = Counter()
        self._boxes = catalog.boxes
        self._unknown = np.ones(len(catalog.files), np.bool_)
        self._files_near: dict[Block, set[int]] = defaultdict(set)
        self._own: set[Block] = set()
        self._settled: set[Block] = set()
        self._waiting: dict[int, list[Block]] = defaultdict(list)
        self._unfinished: dict[int, set[Block]] = {}
        self._pieces: dict[int, dict[int, Footprint]] = {}
        self._decoded: set[int] = set()
        ranks = enumerate(_sweep_order(self._boxes))
        self._turn = {file: turn for turn, file in ranks}
        self._to_decode: list[tuple[int, int, int]] = []
        self._to_measure: deque[Block] = deque()

    def footprint_path(self, file: int) -> Path:
        return self.cache / entry_name(identity(self.catalog.files[file]), self.job.layout)

    def plan(self, known: Mapping[int, Footprint]) -> None:
        """Take what an earlier pass has found, and what the cache has."""
        for file in range(len(self.catalog.files)):
            if footprint := known.get(file) or _fetch_footprint(self.footprint_path(file)):
                self._learn(file, footprint)
            else:
                self._request(file)
        for block in list(self._files_near):
            self._advance(block)

    def pending_returns(self) -> int:
        """About how many returns there are to decode."""
        return sum(self.catalog.files[file].count for file in self._pieces)

    def run(self, workers: WorkerPool) -> Iterator[float]:
        """Do the work, yielding the share that is done."""
        running: dict[Task, tuple[int, int]] = {}
        while True:
            while workers.has_room and (found := self._next_task()):
                running[found[0]] = found[1]
                workers.submit(found[0])
            if not workers.is_busy:
                return
            task, receipt = workers.next_result()
            if task.function is tasks.decode_piece:
                self._decoded_piece(*running.pop(task), receipt)
                self.tally["pieces"] += 1
            else:
                self._finish(running.pop(task), receipt + Counter(measured=1))
            measured = len(self.entries) / max(1, len(self._own))
            decoded = self.tally["pieces"] / (self.tally["pieces"] + len(self._to_decode))
            yield decoded * (1 + measured) / 2

    def _next_task(self) -> tuple[Task, tuple[int, int]] | None:
        """Blocks go first, as they free the pieces on disk."""
        if self._to_measure:
            block = self._to_measure.popleft()
            return self._measuring(block), block
        if not self._to_decode:
            return None
        _, file, piece = heapq.heappop(self._to_decode)
        lidar = self.catalog.files[file]
        arguments = (self.job, lidar, piece, self._piece_path(file, piece))
        return Task(f"decoding {lidar.path}", tasks.decode_piece, arguments), (file, piece)

    def _measuring(self, block: Block) -> Task:
        files = sorted(self._files_near[block])
        pieces = [
            (self.catalog.files[file].provenance, self._piece_path(file, piece))
            for file in files
            for piece, footprint in sorted(self._pieces[file].items())
            if block in footprint.near
        ]
        west, south, east, north = (
            edge / self.catalog.unit_m for edge in self.job.layout.grid(block).bounds
        )
        label = f"measuring the block at X {west:.0f} to {east:.0f}, Y {south:.0f} to {north:.0f}"
        return Task(label, tasks.measure_block, (self.job, block, pieces, self._entry(block)))

    def _piece_path(self, file: int, piece: int) -> Path:
        return self.scratch / f"{file}-{piece}"

    def _entry(self, block: Block) -> Path:
        files = [identity(self.catalog.files[file]) for file in sorted(self._files_near[block])]
        return self.cache / entry_name(self.job.causes, block, files)

    def _request(self, file: int) -> None:
        if file not in self._pieces:
            self._pieces[file] = {}
            for piece in range(self.catalog.files[file].header.piece_count):
                heapq.heappush(self._to_decode, (self._turn[file], file, piece))

    def _decoded_piece(self, file: int, piece: int, footprint: Footprint) -> None:
        self._pieces[file][piece] = footprint
        if len(self._pieces[file]) < self.catalog.files[file].header.piece_count:
            return
        self._decoded.add(file)
        blocks = self._waiting.pop(file, [])
        if self._unknown[file]:
            footprint = reduce(operator.or_, self._pieces[file].values())
            _store_footprint(self.footprint_path(file), footprint)
            blocks += self._learn(file, footprint)
        for block in blocks:
            self._advance(block)
        self._release(file)

    def _learn(self, file: int, footprint: Footprint) -> list[Block]:
        """Record where a file is. Returns the blocks that no file had reached before."""
        self.footprints[file], self._unknown[file] = footprint, False
        in_time = footprint.near - self._settled
        self.complete &= in_time == footprint.near
        new = sorted(block for block in in_time if block not in self._files_near)
        for block in in_time:
            self._files_near[block].add(file)
        self._own |= footprint.own & in_time
        self._unfinished[file] = set(in_time)
        return new

    def _advance(self, block: Block) -> None:
        """Finish a block, queue it, or let it wait for one of the files that it lacks."""
        if block not in self._settled:
            reach = self.job.layout.box(block).padded(BLOCK_REACH + PATCH)
            unknown = np.flatnonzero(reach.meets(self._boxes) & self._unknown).tolist()
            if unknown:
                self._waiting[max(unknown, key=self._turn.__getitem__)].append(block)
                return
            self._settled.add(block)
            tally = self._cached_tally(block) if block in self._own else None
            if tally is not None or block not in self._own:
                self._finish(block, tally)
                return
        lacking = self._files_near[block] - self._decoded
        for file in lacking:
            self._request(file)
        if lacking:
            self._waiting[min(lacking)].append(block)
        else:
            self._to_measure.append(block)

    def _cached_tally(self, block: Block) -> Counter[str] | None:
        arrays, facts = load_checkpoint(self._entry(block)) or ({}, None)
        if facts is None or not self.job.products <= {*facts["names"], *arrays}:
            return None
        return Counter(facts["tally"])

    def _finish(self, block: Block, tally: Counter[str] | None) -> None:
        if tally is not None:
            self.entries[block] = self._entry(block)
            self.tally += tally
        for file in self._files_near[block]:
            self._unfinished[file].discard(block)
            self._release(file)

    def _release(self, file: int) -> None:
        if file in self._decoded and not self._unfinished[file]:
            for piece in self._pieces.pop(file, {}):
                with suppress(OSError):
                    self._piece_path(file, piece).unlink()


def _sweep_order(boxes: np.ndarray) -> list[int]:
    """Along the longer side of the area, so that the front of open files is short."""
    x, y = boxes[:, 0], boxes[:, 1]
    along, across = (x, y) if np.ptp(x) > np.ptp(y) else (y, x)
    return np.lexsort((across, along // round(BLOCK_M * TICKS))).tolist()


def _store_footprint(path: Path, footprint: Footprint) -> None:
    blocks = {name: np.array(sorted(getattr(footprint, name))) for name in ("own", "near")}
    save_checkpoint(path, blocks, {"box": footprint.box, "tally": dict(footprint.tally)})


def _fetch_footprint(path: Path) -> Footprint | None:
    entry = load_checkpoint(path)
    if entry is None:
        return None
    blocks, facts = entry
    own, near = (frozenset(map(tuple, blocks[name].tolist())) for name in ("own", "near"))
    return Footprint(facts["box"] and Box(*facts["box"]), own, near, Counter(facts["tally"]))
