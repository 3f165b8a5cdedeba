"""Build a *scene*: the cleaned returns of one box, with their heights and the ground under them.

Where surveys overlap, each is normalised by its own ground. The preferred survey is used wherever
it has scanned, and the others fill the rest.

Lengths are ticks of 0.1 mm, and y points south. The *frame* is a box of 20 m squares around the
scene's box. A *piece* is a part of a file: a pair of the file's facts (its *source*) and a function
that loads its returns. A *precedence* says which of two overlapping files is preferred, and why.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import (
    OUTLIER_REACH,
    PATCH,
    REACH,
    RETURN_NUMBER,
    TICKS,
    Box,
    Columns,
    HeightRule,
    Provenance,
)
from standwise.lidar.acquisitions import split_acquisitions
from standwise.lidar.coverage import PIXEL, Coverage, find_coverage
from standwise.lidar.flights import split_flights
from standwise.lidar.ground import NO_GROUND, Terrain
from standwise.lidar.grouping import fast_take
from standwise.lidar.heights import Event, NormalisedSurvey, Positions
from standwise.lidar.merged_cloud import MergedCloud, Piece
from standwise.lidar.surveys import Precedence, split_surveys
from standwise.returns import Returns

LOW_HEIGHT = 2 * TICKS
"""In files of heights, returns up to this high are counted, to notice files that lack them."""
MAX_CEILING_M = 1e4
"""A higher ceiling is lowered to this, so that it stays below the heights from ``NO_GROUND``."""


@dataclass(frozen=True)
class Scene:
    """The returns in a box. Coordinates count from the corner of ``frame``, which surrounds it."""

    frame: Box
    columns: Columns
    """The columns of a cloud, with ``height``, and with ``ground`` unless Z is a height."""
    events: list[Event]
    """What was dropped or changed, and where."""
    coverage: Coverage
    terrain: Terrain | None
    """The ground's elevation as a function of x and y, or None if Z was already a height."""
    ceiling: int
    """Returns that are higher above the ground than this many ticks are noise."""

    def assign_to_units(
        self, unit_of: Callable[[NDArray, NDArray], NDArray], unit_count: int
    ) -> tuple[NDArray[np.int32], NDArray, Counter[str]]:
        """Assign the usable returns to units, which are plots or cells.

        ``unit_of`` takes x and y, and gives the number of each point's unit, or -1 for none. The
        results are the unit of each return (also -1 if it is above the ceiling or has no ground),
        each unit's number of returns without ground, and counts for the notes.
        """
        keys = unit_of(self.columns["x"], self.columns["y"])
        tally = Counter(seen=int(np.count_nonzero(keys >= 0)))
        for name, (x, y) in self.events:
            if count := int(np.count_nonzero(unit_of(x, y) >= 0)):
                tally[name] += count
        # A return without ground has a height far beyond any ceiling, so this finds both kinds.
        unusable = np.flatnonzero(self.columns["height"] > self.ceiling)
        unusable = unusable[keys[unusable] >= 0]
        if self.terrain is None:
            without_ground = unusable[:0]
            tally["low"] = int(np.count_nonzero((self.columns["z"] <= LOW_HEIGHT) & (keys >= 0)))
        else:
            without_ground = unusable[self.columns["ground"][unusable] == NO_GROUND]
        tally.update(without_ground=len(without_ground), high=len(unusable) - len(without_ground))
        without_ground_by_unit = np.bincount(keys[without_ground], minlength=unit_count)
        keys[unusable] = -1
        return keys, without_ground_by_unit, tally

    def grouped_returns(
        self,
        order: NDArray[np.int64],
        starts: NDArray[np.int64],
        area_m2: NDArray[np.float64],
        centres: tuple[NDArray, NDArray],
        fields: Collection[str],
    ) -> Returns:
        """Return the heights and the wanted ``fields`` of the returns, by unit and in metres.

        Unit ``i`` has the returns ``order[starts[i]:starts[i + 1]]``. ``centres`` has x and y of
        each unit in the frame. In the result, x and y run east and north from the unit's centre.
        """
        optional: Columns = {}
        if "first" in fields:
            return_number = fast_take(self.columns["kind"], order) & RETURN_NUMBER
            optional["first"] = return_number == 1
        if "intensity" in fields:
            optional["intensity"] = self.columns.get("intensity", np.empty(0, "u2")).take(order)
        if "ground" in fields and self.terrain is not None:
            optional["ground"] = metres(fast_take(self.columns["ground"], order))
        # The sign turns y from pointing south to pointing north.
        for axis, centre, sign in zip("xy", centres, (1, -1), strict=True):
            if axis in fields:
                origin = np.repeat(centre.astype(np.int32), np.diff(starts))
                optional[axis] = metres(sign * (fast_take(self.columns[axis], order) - origin))
        height = metres(fast_take(self.columns["height"], order))
        return Returns(starts, area_m2, height, **optional)


def metres(ticks: NDArray[np.int32]) -> NDArray[np.float32]:
    """Convert ticks to metres."""
    return np.divide(ticks, np.float32(TICKS), dtype=np.float32)


def build_scene(pieces: Sequence[Piece], box: Box, rule: HeightRule) -> Scene:
    """Return the scene of a box.

    The pieces must hold every return within ``REACH`` of the box. Where the ground is classified,
    they must also hold the returns of the squares that the box touches, with their margins.
    """
    pieces = split_acquisitions(pieces)
    frame = box.padded(REACH).snapped(PATCH)
    cloud = MergedCloud.gather(pieces, frame)
    precedences: list[Precedence] = []
    if flights := split_flights(pieces, cloud, box.padded(OUTLIER_REACH).seen_from(frame)):
        pieces, precedences = flights
        cloud = MergedCloud.gather(pieces, frame)
    surveys, precedences = split_surveys(
        cloud, prefers_normalised=not rule.normalise, known=precedences
    )
    if len(surveys) == 1:
        scene, _ = _scene_of_survey(pieces, cloud, frame, box, rule)
        return scene

    del cloud  # To save memory, the surveys are gathered again one at a time.
    clouds = (
        MergedCloud.gather([(source, load) for source, load in pieces if source in survey], frame)
        for survey in surveys
    )
    scene, _ = _scene_of_survey(pieces, next(clouds), frame, box, rule)
    for cloud in clouds:
        fallback, fallback_returns = _scene_of_survey(pieces, cloud, frame, box, rule)
        scene = _fill_gaps(scene, fallback, fallback_returns, precedences)
        del fallback, fallback_returns
    return scene


def _scene_of_survey(
    pieces: Sequence[Piece], cloud: MergedCloud, frame: Box, box: Box, rule: HeightRule
) -> tuple[Scene, MergedCloud]:
    """Return the scene of one survey's cloud, and the same returns with the files they are from."""
    x, y = cloud.columns["x"], cloud.columns["y"]
    coverage = find_coverage(x, y, width=frame.right - frame.left, height=frame.bottom - frame.top)
    survey = NormalisedSurvey(pieces, cloud, frame, box, rule)
    ceiling = round(min(rule.ceiling_m, MAX_CEILING_M) * TICKS)
    scene = Scene(frame, survey.returns.columns, survey.events, coverage, survey.terrain, ceiling)
    return scene, survey.returns


def _fill_gaps(
    scene: Scene, fallback: Scene, fallback_returns: MergedCloud, precedences: list[Precedence]
) -> Scene:
    """Return a scene with the returns of a less preferred survey added where it has not scanned.

    ``fallback`` is the scene of the less preferred survey. ``fallback_returns`` has the same
    returns as that scene, and also knows the file that each is from.
    """
    is_gap = fallback.coverage.pixels_beyond(scene.coverage)

    def is_in_gap(x: NDArray, y: NDArray) -> NDArray[np.bool_]:
        return is_gap[y // PIXEL, x // PIXEL]

    def select(x: NDArray, y: NDArray, *, in_gap: bool) -> Positions:
        is_selected = is_in_gap(x, y) == in_gap
        return x[is_selected], y[is_selected]

    def terrain(x: NDArray, y: NDArray) -> NDArray[np.int32]:
        assert scene.terrain and fallback.terrain
        return np.where(is_in_gap(x, y), fallback.terrain(x, y), scene.terrain(x, y))

    events = scene.events + [(name, select(x, y, in_gap=True)) for name, (x, y) in fallback.events]
    # Record the returns that are left out, under a name that says why and in favour of which file.
    for file, source in enumerate(fallback_returns.sources):
        cause = _why_superseded(source, set(fallback_returns.sources), precedences)
        name = f"superseded {cause.reason} {source.fingerprint} {cause.preferred.fingerprint}"
        returns = fallback_returns.file_columns(file)
        events.append((name, select(returns["x"], returns["y"], in_gap=False)))
    is_added = is_in_gap(fallback.columns["x"], fallback.columns["y"])
    columns = {
        name: np.concatenate([values, fallback.columns[name][is_added]])
        for name, values in scene.columns.items()
        if name in fallback.columns
    }
    coverage = Coverage(
        occupied=scene.coverage.occupied | (fallback.coverage.occupied & is_gap),
        scanned=scene.coverage.scanned | fallback.coverage.scanned,
    )
    return Scene(
        scene.frame, columns, events, coverage, terrain if scene.terrain else None, scene.ceiling
    )


def _why_superseded(
    source: Provenance, survey: set[Provenance], precedences: list[Precedence]
) -> Precedence:
    """Return the precedence that supersedes a file, or else one that concerns the file's survey."""
    of_file = [precedence for precedence in precedences if precedence.superseded == source]
    of_survey = [precedence for precedence in precedences if precedence.files & survey]
    return (of_file or of_survey)[0]
