"""Gather the returns around plots, from the cache or by decoding the files that they need.

A file is decoded in *pieces* of about a million returns. An *excerpt* is the part of a piece that
lies around the plots, as a pair of its arrays and its facts. A *checkpoint* is a file in the cache
that holds one excerpt. A *tally* counts what happened to the returns, such as how many were dropped
as noise. Boxes are in ticks of 0.1 mm.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import Box
from standwise.execution import Task, WorkerPool
from standwise.io.arrays import cloud_from
from standwise.io.checkpoints import load_checkpoint
from standwise.io.las.catalog import Catalog
from standwise.io.las.selection import Area, select
from standwise.progress import track
from standwise.returns import Returns
from standwise.sources.clouds import tasks
from standwise.sources.clouds.cache_keys import code_version
from standwise.sources.clouds.job import Excerpts

if TYPE_CHECKING:
    from standwise.lidar.plots import Outline


class ClippedPlot(NamedTuple):
    """The returns within one plot."""

    returns: Returns
    status: str
    """This is ``ok``, or the reason why the plot has no returns."""
    tally: Counter[str]


@dataclass
class PlotReader:
    """Holds the excerpts of the files that have been read, and clips plots from them.

    A file is referred to by its position in the catalog.
    """

    whole: Catalog
    """The whole files, with the areas for which they are read. The last is that of the plots."""
    excerpt_spec: Excerpts
    """Which returns an excerpt holds, and where it is saved."""
    with_intensity: bool
    tallies: dict[int, Counter[str]] = field(default_factory=dict)
    """The tally of each file that has been read."""
    _file_excerpts: dict[int, list[tasks.Excerpt]] = field(default_factory=dict)
    """For each of those files, the excerpt of every piece."""
    _extents: dict[int, Box] = field(default_factory=dict)
    """The box around each file's excerpts, if they hold any returns."""
    catalog: Catalog = field(init=False)
    """The files and the parts of octrees that those areas need."""

    def __post_init__(self) -> None:
        self.catalog = select(self.whole, *self.whole.earlier_areas)

    def load_cached(self, first: int = 0) -> set[int]:
        """Load the excerpts that the cache has, and return the files that it lacks.

        Files before the ``first`` are left out.
        """
        all_files = range(first, len(self.catalog.files))
        for file in all_files:
            self._keep(file, [load_checkpoint(path) for path in self._checkpoints_of(file)])
        return set(all_files) - set(self.tallies)

    def files_with_wrong_bounds(self, workers: WorkerPool, files: Iterable[int]) -> set[int]:
        """Sample these files, and return those that have returns outside their header's bounds."""
        file_of_task = {}
        for file in files:
            lidar_file = self.catalog.files[file]
            task = Task(f"sampling {lidar_file.path}", tasks.has_wrong_bounds, (lidar_file,))
            file_of_task[task] = file
        return {file_of_task[task] for task, is_wrong in workers.run(file_of_task) if is_wrong}

    def read(
        self, workers: WorkerPool, files: set[int], title: str, skip_damaged: bool = False
    ) -> None:
        """Decode these files and keep their excerpts, under a progress bar with this title.

        ``skip_damaged`` is for files that the plots probably do not need, whose damage should not
        stop the run.
        """
        function = tasks.excerpt_unless_damaged if skip_damaged else tasks.excerpt_piece
        file_of_task = {}
        for file in sorted(files):
            lidar_file = self.catalog.files[file]
            for piece in range(lidar_file.header.piece_count):
                arguments = (
                    code_version(),
                    self.excerpt_spec,
                    lidar_file,
                    piece,
                    self.with_intensity,
                )
                file_of_task[Task(f"decoding {lidar_file.path}", function, arguments)] = file
        if not file_of_task:
            return
        excerpts_by_file = defaultdict(list)
        for task, excerpt in track(workers.run(file_of_task), title, len(file_of_task)):
            excerpts_by_file[file_of_task[task]].append(excerpt)
        for file, excerpts in excerpts_by_file.items():
            self._keep(file, excerpts)

    def read_for_classifying(self, workers: WorkerPool, boxes: list[Box]) -> bool:
        """Read the wider surroundings that are needed to classify the ground in these boxes.

        Return whether anything had to be read.
        """
        known_count = len(self.catalog.files)
        areas = *self.whole.earlier_areas, area_around(boxes, to_classify=True)
        self.catalog = select(self.whole, *areas)
        self.load_cached(first=known_count)
        files = files_around(self.catalog, boxes, to_classify=True)
        # A file whose header is wrong is known only by the returns that have been read from it.
        for box in boxes:
            files |= self.files_meeting(box)
        lacking = {file for file in files if not self._is_read_for_classifying(file)}
        # From now on, every excerpt keeps the wider surroundings.
        self.excerpt_spec = replace(self.excerpt_spec, to_classify=True)
        self.read(workers, lacking, "Reading further, to find the plots' ground")
        return bool(lacking)

    def clip(self, outline: "Outline", fields: Collection[str]) -> ClippedPlot:
        """Return the returns within a plot, with their heights and these further fields."""
        from standwise.lidar.plots import clip_plot, surroundings
        from standwise.lidar.scene import build_scene

        # Whether the ground must be classified is not yet known, so pass all that it could need.
        pieces = [
            (self.catalog.files[file].provenance, partial(cloud_from, arrays))
            for file in sorted(self.files_meeting(surroundings(outline.box, to_classify=True)))
            for arrays, _ in self._file_excerpts[file]
        ]
        scene = build_scene(pieces, outline.box, self.catalog.rule)
        return ClippedPlot(*clip_plot(scene, outline, fields))

    def files_meeting(self, box: Box) -> set[int]:
        """Return the files that have been read and whose excerpts overlap a box."""
        overlaps = box.meets(np.array(list(self._extents.values()), np.int64))
        return set(compress(self._extents, overlaps))

    def checkpoints(self) -> list[Path]:
        """Return the files of the cache that hold what has been read."""
        return [path for file in self.tallies for path in self._checkpoints_of(file)]

    def _checkpoints_of(self, file: int) -> list[Path]:
        """Return the checkpoint of each piece's excerpt. There are none without a cache."""
        lidar_file = self.catalog.files[file]
        pieces = range(lidar_file.header.piece_count)
        paths = (self.excerpt_spec.path(lidar_file, piece) for piece in pieces)
        return [path for path in paths if path]

    def _is_read_for_classifying(self, file: int) -> bool:
        """Return whether all of a file's excerpts have the wider surroundings."""
        if file not in self._file_excerpts:
            return False
        return all(facts["to_classify"] for _, facts in self._file_excerpts[file])

    def _keep(self, file: int, excerpts: list[tasks.Excerpt | None]) -> None:
        """Keep the excerpts of a file's pieces, unless any of them is missing."""
        present = [excerpt for excerpt in excerpts if excerpt]
        if not present or len(present) < len(excerpts):
            return
        self._file_excerpts[file] = present
        self.tallies[file] = sum((Counter(facts["tally"]) for _, facts in present), Counter())
        extents = [cloud_from(arrays).extent for arrays, _ in present if len(arrays["x"])]
        if extents:
            self._extents[file] = Box.around(extents)


def files_within(catalog: Catalog, boxes: NDArray[np.int64], reach: int) -> set[int]:
    """Return the files whose headers put them within ``reach`` ticks of any of the boxes."""
    files = enumerate(catalog.files)
    return {index for index, file in files if file.box.padded(reach).meets(boxes).any()}


def files_around(catalog: Catalog, boxes: Iterable, to_classify: bool) -> set[int]:
    """Return the files whose headers say that they can change a plot in any of the boxes."""
    return files_within(catalog, area_around(boxes, to_classify), reach=0)


def area_around(boxes: Iterable, to_classify: bool) -> Area:
    """Return the boxes of all the returns that can change a plot in any of these boxes."""
    from standwise.lidar.plots import surroundings

    widened = [surroundings(Box(*box), to_classify) for box in boxes]
    return np.array(widened, np.int64).reshape(-1, 4)
