"""The returns around plots, taken from the cache or decoded from the files that they need."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import Box
from standwise.execution import Task, WorkerPool
from standwise.io.arrays import cloud_from
from standwise.io.checkpoints import load_checkpoint
from standwise.io.las.catalog import Catalog
from standwise.progress import track
from standwise.returns import Returns
from standwise.sources.clouds import tasks
from standwise.sources.clouds.cache_keys import code_version
from standwise.sources.clouds.job import Excerpts

if TYPE_CHECKING:
    from standwise.lidar.plots import Outline


@dataclass
class PlotReader:
    """Gathers what the plots need of each piece of each file."""

    catalog: Catalog
    excerpts: Excerpts
    intensity: bool
    tallies: dict[int, Counter[str]] = field(default_factory=dict)
    _pieces: dict[int, list[tasks.Excerpt]] = field(default_factory=dict)
    _extents: dict[int, Box] = field(default_factory=dict)

    def take_cached(self) -> set[int]:
        """Returns the files that the cache lacks."""
        for file in range(len(self.catalog.files)):
            self._keep(file, [load_checkpoint(path) for path in self._paths(file)])
        return set(range(len(self.catalog.files))) - set(self.tallies)

    def with_wrong_bounds(self, workers: WorkerPool, files: Iterable[int]) -> set[int]:
        lidar = self.catalog.files
        probes = {
            Task(f"sampling {lidar[file].path}", tasks.has_wrong_bounds, (lidar[file],)): file
            for file in files
        }
        return {probes[task] for task, is_wrong in workers.run(probes) if is_wrong}

    def read(self, workers: WorkerPool, files: set[int], title: str, strict: bool = True) -> None:
        function = tasks.excerpt_piece if strict else tasks.excerpt_if_sound
        jobs = {}
        for file in sorted(files):
            lidar = self.catalog.files[file]
            for piece in range(lidar.header.piece_count):
                arguments = (code_version(), self.excerpts, lidar, piece, self.intensity)
                jobs[Task(f"decoding {lidar.path}", function, arguments)] = file
        found = defaultdict(list)
        for task, excerpt in track(workers.run(jobs), title, len(jobs)) if jobs else ():
            found[jobs[task]].append(excerpt)
        for file, pieces in found.items():
            self._keep(file, pieces)

    def widen(self, workers: WorkerPool, boxes: list[Box]) -> bool:
        """Read what it takes to classify the ground in these boxes; False if nothing lacked."""
        files = files_around(self.catalog, boxes, True).union(*map(self.files_meeting, boxes))
        lacking = {
            file
            for file in files
            if file not in self._pieces
            or not all(facts["to_classify"] for _, facts in self._pieces[file])
        }
        self.excerpts = replace(self.excerpts, to_classify=True)
        self.read(workers, lacking, "Reading further, to find the plots' ground")
        return bool(lacking)

    def cut(self, outline: "Outline", fields: Collection[str]) -> tuple[Returns, str, Counter[str]]:
        from standwise.lidar.plots import clip_plot, surroundings
        from standwise.lidar.scene import build_scene

        parts = [
            (self.catalog.files[file].provenance, partial(cloud_from, arrays))
            for file in sorted(self.files_meeting(surroundings(outline.box, True)))
            for arrays, _ in self._pieces[file]
        ]
        return clip_plot(build_scene(parts, outline.box, self.catalog.rule), outline, fields)

    def files_meeting(self, box: Box) -> set[int]:
        return set(
            compress(self._extents, box.meets(np.array([*self._extents.values()], np.int64)))
        )

    def checkpoints(self) -> list[Path]:
        """Return the files of the cache that hold what has been read."""
        return [path for file in self.tallies for path in self._paths(file)]

    def _paths(self, file: int) -> list[Path]:
        lidar = self.catalog.files[file]
        paths = (self.excerpts.path(lidar, piece) for piece in range(lidar.header.piece_count))
        return [path for path in paths if path]

    def _keep(self, file: int, pieces: list[tasks.Excerpt | None]) -> None:
        """A file counts only if all its pieces are there."""
        sound = [piece for piece in pieces if piece]
        if not sound or len(sound) < len(pieces):
            return
        self._pieces[file] = sound
        self.tallies[file] = sum((Counter(facts["tally"]) for _, facts in sound), Counter())
        if extents := [cloud_from(arrays).extent for arrays, _ in sound if len(arrays["x"])]:
            self._extents[file] = Box.around(extents)


def files_within(catalog: Catalog, boxes: NDArray[np.int64], reach: int) -> set[int]:
    files = enumerate(catalog.files)
    return {index for index, file in files if file.box.padded(reach).meets(boxes).any()}


def files_around(catalog: Catalog, boxes: Iterable, to_classify: bool) -> set[int]:
    from standwise.lidar.plots import surroundings

    return files_within(
        catalog, np.array([surroundings(Box(*box), to_classify) for box in boxes]), 0
    )
