"""Group files into surveys, and rank the surveys for the places where they overlap.

Files are of different surveys if they overlap and were flown months apart, or if their ground is
at different levels. All others merge, as the flight lines and tiles of one survey do. Each pair of
files is compared, and a pair that differs gives a ``Precedence``. A *step* is the height of one
file's ground above another's, as arises between two vertical datums.

Lengths are ticks of 0.1 mm. A *source* holds the facts of one file, and a *level* is the lowest Z
in a cell. A file is *normalised* if its Z is a height above the ground.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cmp_to_key
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import MAX_ACQUISITION_GAP_DAYS, TICKS, Box, Columns, Flight, Provenance
from standwise.lidar.merged_cloud import MergedCloud

MAX_HEADER_GAP_DAYS = 300
"""Files without dated GPS times are of different surveys if their headers are further apart."""
CELL = 2 * TICKS
"""The ground of two files is compared in cells of this side."""
MIN_COMMON_CELLS = 4
"""Two overlapping files are compared only if they both have returns in this many cells."""
MAX_STEP_WITHIN_SURVEY = TICKS // 2
"""The flight lines of one survey agree better than this."""
MAX_STEP_AT_SEAM = 5 * TICKS
"""Where files only meet, slopes can make steps up to this height. Where files overlap without a
ground class, trees can make steps of half of it."""

Survey = set[Provenance]
"""The files of one survey."""

SD_PER_MEDIAN_DEVIATION = 1.5
"""For normal errors, the standard deviation is about this many median absolute deviations."""

MIN_STANDARD_ERRORS = 4
"""A step counts only if it passes its limit by this many standard errors."""

WIDE_CELL = 3 * CELL
"""The lowest returns of most cells of this side reach the ground, even under trees."""

SEAM_MARGIN = 2 * CELL
"""Files that only meet are compared within this distance of their common edge."""

ZERO_TOLERANCE, MIN_SHARE_AT_ZERO = TICKS // 4, 0.9
"""A file is normalised if more than this share of its ground is within this distance of zero."""

LOW_QUANTILE, LOW_QUANTILE_TOLERANCE = 0.01, TICKS // 2
"""Without a ground class, this quantile of Z must be within this distance of zero."""


@dataclass(frozen=True)
class Precedence:
    """The finding that two files are of different surveys, and which of them is used."""

    preferred: Provenance
    superseded: Provenance
    reason: str
    """The word by which the notes look up their explanation, such as ``flown`` or ``datum``."""

    @property
    def files(self) -> set[Provenance]:
        """The preferred file and the superseded one."""
        return {self.preferred, self.superseded}


def split_surveys(
    cloud: MergedCloud, prefers_normalised: bool, known: Iterable[Precedence] = ()
) -> tuple[list[Survey], list[Precedence]]:
    """Return the surveys of a cloud in order of preference, and the precedences that part them.

    ``prefers_normalised`` says whether files of heights are preferred to files of elevations. Pairs
    of files that already have a ``known`` precedence are not compared again.
    """
    if len(cloud.sources) < 2:
        return [set(cloud.sources)], []
    ground = cloud.take(cloud.ground_indices)
    files = []
    for index, source in enumerate(cloud.sources):
        returns = cloud.file_columns(index)
        files.append(_File(source, returns, ground.file_columns(index), _extent(returns)))
    agreeing_pairs, precedences = [], list(known)
    settled_pairs = [precedence.files for precedence in precedences]
    for first, second in combinations(files, 2):
        if {first.source, second.source} in settled_pairs:
            continue
        step = _ground_step(first, second)
        if precedence := _find_precedence(first, second, step, prefers_normalised):
            precedences.append(precedence)
        elif step is not None:
            agreeing_pairs.append((first.source, second.source))
    if not precedences:
        return [set(cloud.sources)], []
    surveys = _group_files(cloud.sources, agreeing_pairs, precedences)
    return _rank_surveys(surveys, precedences), precedences


@dataclass(frozen=True)
class _File:
    """One file's returns within the frame, and those of them that are classed as ground."""

    source: Provenance
    returns: Columns
    ground: Columns
    extent: Box

    def overlap_with(self, other: "_File") -> Box:
        """Return the box of the whole cells in both extents. It is inside out if there are none."""
        left, top, _, _ = np.maximum(self.extent, other.extent).tolist()
        _, _, right, bottom = np.minimum(self.extent, other.extent).tolist()
        # Round the left and top edges up to whole cells, and the other two down.
        edges = (left + CELL - 1, top + CELL - 1, right, bottom)
        return Box(*(edge // CELL * CELL for edge in edges))

    @property
    def has_ground(self) -> bool:
        """Whether there are any ground returns from this file."""
        return len(self.ground["z"]) > 0

    @property
    def is_normalised(self) -> bool:
        """Whether Z is a height: nearly all the ground, or else the lowest 1%, is close to zero."""
        if self.has_ground:
            return bool(np.mean(abs(self.ground["z"]) < ZERO_TOLERANCE) > MIN_SHARE_AT_ZERO)
        return bool(abs(np.quantile(self.returns["z"], LOW_QUANTILE)) < LOW_QUANTILE_TOLERANCE)


def _extent(columns: Columns) -> Box:
    x, y = columns["x"], columns["y"]
    return Box(int(x.min()), int(y.min()), int(x.max()) + 1, int(y.max()) + 1)


def _has_area(box: Box) -> bool:
    return box.left < box.right and box.top < box.bottom


def _ground_step(first: _File, second: _File) -> float | None:
    """Return how far the first file's ground is above the second's.

    The result is 0 if they agree, and None if they have too little in common to be compared.

    The first of these comparisons that has enough cells decides:

    1. The lowest ground returns of the cells in the overlap.
    2. The lowest of all returns, in wider cells of the overlap.
    3. The lowest ground returns of neighbouring cells along the seam.
    """
    overlap = first.overlap_with(second)
    if _has_area(overlap):
        differences = _level_differences(first.ground, second.ground, overlap)
        if len(differences) >= MIN_COMMON_CELLS:
            return _significant_step(differences)
        # Without ground, use the lowest returns of wider cells, most of which reach the ground.
        differences = _level_differences(
            first.returns, second.returns, overlap, cell_side=WIDE_CELL
        )
        if len(differences) >= MIN_COMMON_CELLS:
            return _uniform_step(differences, min_step=MAX_STEP_AT_SEAM // 2)
    # Files that only meet are compared in neighbouring cells along their seam.
    seam = overlap.padded(SEAM_MARGIN)
    if not _has_area(seam):
        return None
    differences = _level_differences(first.ground, second.ground, seam, radius=1)
    if len(differences) < 2 * MIN_COMMON_CELLS:
        return None
    return _uniform_step(differences, min_step=MAX_STEP_AT_SEAM)


def _significant_step(differences: NDArray) -> float:
    """Return the median difference if it is surely too large for one survey, and otherwise 0.

    For example, differences that agree closely must have a median beyond 0.6 m if there are 100 of
    them, and beyond 1 m if there are only 4.
    """
    median = np.median(differences)
    observed_spread = SD_PER_MEDIAN_DEVIATION * np.median(abs(differences - median))
    # A few cells can agree closely by chance, so the spread has a floor.
    spread = max(observed_spread, MAX_STEP_WITHIN_SURVEY / 2)
    margin = MIN_STANDARD_ERRORS * spread / math.sqrt(len(differences))
    return float(median) if abs(median) > MAX_STEP_WITHIN_SURVEY + margin else 0.0


def _uniform_step(differences: NDArray, min_step: int) -> float:
    """Return the median difference if it is large and much the same everywhere, and otherwise 0.

    Neither cliffs nor trees make a step that is the same everywhere.
    """
    low, median, high = np.quantile(differences, [0.2, 0.5, 0.8])
    is_large = abs(median) > min_step
    is_uniform = abs(median) > 2 * (high - low)  # twice the range of the middle 60%
    return float(median) if is_large and is_uniform else 0.0


def _level_differences(
    first: Columns, second: Columns, box: Box, cell_side: int = CELL, radius: int = 0
) -> NDArray:
    """Return the first's lowest Z less the second's, for all cells at most ``radius`` apart.

    With a radius of 0, each cell is compared with itself. With 1, it is also compared with its
    eight neighbours. Pairs in which either cell is empty are left out.
    """
    first_levels = _lowest_levels(first, box, cell_side)
    second_levels = np.pad(_lowest_levels(second, box, cell_side), radius, constant_values=np.nan)
    rows, columns = first_levels.shape
    differences = np.array(
        [
            first_levels - second_levels[down : down + rows, across : across + columns]
            for down, across in product(range(2 * radius + 1), repeat=2)
        ]
    )
    return differences[~np.isnan(differences)]


def _lowest_levels(returns: Columns, box: Box, cell_side: int) -> NDArray[np.float64]:
    """Return a raster of the lowest Z in each cell of a box, with NaN where there is no return."""
    x, y, z = _clip(returns, box, "xyz").values()
    rows = (box.bottom - box.top - 1) // cell_side + 1
    columns = (box.right - box.left - 1) // cell_side + 1
    cell = (y - box.top) // cell_side * columns + (x - box.left) // cell_side
    levels = np.full(rows * columns, np.inf)
    np.minimum.at(levels, cell, z.astype(float))
    return np.where(levels < np.inf, levels, np.nan).reshape(rows, columns)


def _clip(columns: Columns, box: Box, names: Iterable[str]) -> Columns:
    """Return the named columns of the returns in a box."""
    inside = np.flatnonzero(box.holds(columns["x"], columns["y"]))
    return {name: columns[name].take(inside) for name in names}


def _find_precedence(
    first: _File, second: _File, step: float | None, prefers_normalised: bool
) -> Precedence | None:
    """Return which of two files is preferred and why, or None if they are of one survey.

    The first of these rules that applies decides:

    1. Of overlapping files that were flown at different times, the newer is preferred. This rule
       does not apply if they share their pulses, because they are then copies of one flight.
    2. If there is a step and only one file is normalised, the kind that was asked for is preferred.
    3. Any other step is between vertical datums, and the later file is preferred. If the files end
       at the same time or share their pulses, neither is later, and the lower is preferred.
    4. Of two copies of the same returns, the one with a ground class is preferred, if it has ground
       returns where they overlap.

    ``step`` is 0 if the files' ground agrees, and None if it could not be compared.
    """

    def prefer(is_first: bool, reason: str) -> Precedence:
        preferred, superseded = (first, second) if is_first else (second, first)
        return Precedence(preferred.source, superseded.source, reason)

    first_flight, second_flight = first.source.flight, second.source.flight
    overlap = first.overlap_with(second)
    overlaps = _has_area(overlap)
    by_date = _compare_dates(first_flight, second_flight) if overlaps else None
    if by_date and not _share_pulses(first, second):
        is_first_newer, reason = by_date
        return prefer(is_first_newer, reason)
    if step and first.is_normalised != second.is_normalised:
        return prefer(first.is_normalised == prefers_normalised, "normalised")
    if step:
        is_same_time = first_flight.last_time_s == second_flight.last_time_s
        if is_same_time or (overlaps and _share_pulses(first, second)):
            return prefer(step < 0, "datum")  # Neither is later, so the lower is used.
        return prefer(first_flight.last_time_s > second_flight.last_time_s, "datum")
    if overlaps and first.has_ground != second.has_ground:
        classified = first if first.has_ground else second
        has_ground_in_overlap = overlap.holds(classified.ground["x"], classified.ground["y"]).any()
        if has_ground_in_overlap and _share_pulses(first, second):
            return prefer(first.has_ground, "classified")
    return None


def _compare_dates(first: Flight, second: Flight) -> tuple[bool, str] | None:
    """Return whether the first flight counts as the newer, and the reason.

    The result is None if both may be of one acquisition.

    The reasons are:

    - ``dated``: only one flight's GPS times show a date, and that flight counts as the newer.
    - ``flown``: both show dates, which are too far apart for one acquisition.
    - ``created``: neither shows a year, and the dates in the files' headers are far apart.
    """
    if not (first.may_lack_year and second.may_lack_year):
        # The GPS times of at least one flight show a date. ``days`` has its dates in order.
        if not (first.days and second.days):
            return bool(first.days), "dated"
        gap = max(first.days[0] - second.days[-1], second.days[0] - first.days[-1])
        return (first.days > second.days, "flown") if gap.days > MAX_ACQUISITION_GAP_DAYS else None
    # Neither flight's times show a year, so only the dates in the headers can tell.
    if not (first.created and second.created):
        return None
    if abs((first.created - second.created).days) > MAX_HEADER_GAP_DAYS:
        return first.created > second.created, "created"
    return None


def _share_pulses(first: _File, second: _File) -> bool:
    """Return whether two files have the same returns where they overlap, whatever their Z.

    It is enough that over a quarter of the returns of the sparser file are in both.
    """
    overlap = first.overlap_with(second)
    clips = [_clip(file.returns, overlap, names=file.returns) for file in (first, second)]
    columns = {name: np.concatenate([clip[name] for clip in clips]) for name in first.returns}
    columns["z"][:] = 0  # Duplicates are then matched without regard to Z.
    counts = [len(clip["z"]) for clip in clips]
    both = MergedCloud(columns, [first.source, second.source], np.cumsum([0, *counts]))
    return len(both.duplicates()) > min(counts) / 4


def _group_files(
    sources: list[Provenance],
    agreeing_pairs: list[tuple[Provenance, Provenance]],
    precedences: list[Precedence],
) -> list[Survey]:
    """Join files into surveys, but never two files that a precedence parts.

    Pairs whose ground was seen to agree are joined first, and then the pairs nearest in time.
    """
    agreeing = set(agreeing_pairs)

    def joining_order(pair: tuple[Provenance, Provenance]) -> tuple[bool, float]:
        first, second = pair
        return pair not in agreeing, abs(first.flight.last_time_s - second.flight.last_time_s)

    survey_of = {source: {source} for source in sources}
    for first, second in sorted(combinations(sources, 2), key=joining_order):
        if second in survey_of[first]:
            continue
        joined = survey_of[first] | survey_of[second]
        if not any(precedence.files <= joined for precedence in precedences):
            survey_of |= dict.fromkeys(joined, joined)
    # The files of a survey share one set, which is listed once.
    return list({id(survey): survey for survey in survey_of.values()}.values())


def _rank_surveys(surveys: list[Survey], precedences: list[Precedence]) -> list[Survey]:
    """Sort the surveys. Of any two, the one whose files are more often preferred comes first."""

    def wins(survey: Survey, rival: Survey) -> int:
        return sum(
            precedence.preferred in survey and precedence.superseded in rival
            for precedence in precedences
        )

    def compare(first: Survey, second: Survey) -> int:
        return wins(second, first) - wins(first, second)

    return sorted(surveys, key=cmp_to_key(compare))
