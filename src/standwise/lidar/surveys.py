"""Which files are of one survey, and which survey serves where two cover the same place.

Files are of different surveys if they overlap and were flown months apart, or if their ground is
at different levels. All others merge, as the flight lines and tiles of one survey do.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cmp_to_key
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import SEASON_DAYS, TICKS, Box, Columns, Flight, Provenance
from standwise.lidar.merged_cloud import MergedCloud

YEAR_DAYS = 300
CELL = 2 * TICKS
FEWEST_CELLS = 4
DATUM_STEP = TICKS // 2
"""Flight lines of one survey agree better than this."""
SEAM_STEP = 5 * TICKS
"""Where files only meet, or have no ground class, slopes and trees can make smaller steps."""


@dataclass(frozen=True)
class Precedence:
    """Two files of different surveys."""

    taken: Provenance
    left: Provenance
    reason: str


def split_surveys(
    stack: MergedCloud, wants_heights: bool, known: Iterable[Precedence] = ()
) -> tuple[list[set[Provenance]], list[Precedence]]:
    """The files of each survey, the preferred first, and why. ``known`` rulings hold."""
    if len(stack.sources) < 2:
        return [set(stack.sources)], []
    ground = stack.take(stack.ground)
    files = [
        _File(source, stack.file(index), ground.file(index), _extent(stack.file(index)))
        for index, source in enumerate(stack.sources)
    ]
    agreed, rulings = [], list(known)
    settled = [{ruling.taken, ruling.left} for ruling in rulings]
    for one, other in combinations(files, 2):
        if {one.source, other.source} in settled:
            continue
        step = _step(one, other)
        if ruling := _rule(one, other, step, wants_heights):
            rulings.append(ruling)
        elif step is not None:
            agreed.append((one.source, other.source))
    if not rulings:
        return [set(stack.sources)], []
    return _ordered(_grouped(stack.sources, agreed, rulings), rulings), rulings


@dataclass(frozen=True)
class _File:
    source: Provenance
    returns: Columns
    ground: Columns
    extent: Box

    def shared_with(self, other: "_File") -> Box:
        """The whole cells within both extents. It is inside out if they only meet."""
        (left, top, _, _), (_, _, right, bottom) = (
            np.maximum(self.extent, other.extent).tolist(),
            np.minimum(self.extent, other.extent).tolist(),
        )
        return Box(
            *(edge // CELL * CELL for edge in (left + CELL - 1, top + CELL - 1, right, bottom))
        )

    @property
    def is_normalised(self) -> bool:
        if len(self.ground["z"]):
            return bool(np.mean(abs(self.ground["z"]) < TICKS // 4) > 0.9)
        return bool(abs(np.quantile(self.returns["z"], 0.01)) < TICKS // 2)


def _extent(columns: Columns) -> Box:
    x, y = columns["x"], columns["y"]
    return Box(int(x.min()), int(y.min()), int(x.max()) + 1, int(y.max()) + 1)


def _has_area(box: Box) -> bool:
    return box.left < box.right and box.top < box.bottom


def _step(one: _File, other: _File) -> float | None:
    """How far the first's ground is above the other's: 0 if they agree, None if they are apart."""
    shared = one.shared_with(other)
    if _has_area(shared):
        rises = _rises(one.ground, other.ground, shared)
        if len(rises) >= FEWEST_CELLS:
            middle = np.median(rises)
            spread = max(1.5 * np.median(abs(rises - middle)), DATUM_STEP / 2)
            return float(middle) * (abs(middle) > DATUM_STEP + 4 * spread / math.sqrt(len(rises)))
        # The lowest returns in wider cells, most of which reach the ground.
        rises = _rises(one.returns, other.returns, shared, 3 * CELL)
        if len(rises) >= FEWEST_CELLS:
            return _plain_step(rises, SEAM_STEP // 2)
    seam = shared.padded(2 * CELL)
    if not _has_area(seam):
        return None
    rises = _rises(one.ground, other.ground, seam, reach=1)
    return _plain_step(rises, SEAM_STEP) if len(rises) >= 2 * FEWEST_CELLS else None


def _plain_step(rises: NDArray, least: int) -> float:
    """A step of much the same height nearly everywhere, which neither cliffs nor trees make."""
    low, middle, high = np.quantile(rises, [0.2, 0.5, 0.8])
    return float(middle) * (abs(middle) > max(least, 2 * (high - low)))


def _rises(one: Columns, other: Columns, box: Box, cell: int = CELL, reach: int = 0) -> NDArray:
    """The differences of the lowest returns, in cells at most ``reach`` apart."""
    mine, theirs = (
        _floors(one, box, cell),
        np.pad(_floors(other, box, cell), reach, constant_values=np.nan),
    )
    rows, columns = mine.shape
    shifts = product(range(2 * reach + 1), repeat=2)
    rises = np.array(
        [mine - theirs[down : down + rows, across : across + columns] for down, across in shifts]
    )
    return rises[~np.isnan(rises)]


def _floors(columns: Columns, box: Box, cell: int) -> NDArray[np.float64]:
    x, y, z = _within(columns, box, "xyz").values()
    rows, across = (box.bottom - box.top - 1) // cell + 1, (box.right - box.left - 1) // cell + 1
    floors = np.full(rows * across, np.inf)
    np.minimum.at(floors, (y - box.top) // cell * across + (x - box.left) // cell, z.astype(float))
    return np.where(floors < np.inf, floors, np.nan).reshape(rows, across)


def _within(columns: Columns, box: Box, names: Iterable[str]) -> Columns:
    inside = np.flatnonzero(box.holds(columns["x"], columns["y"]))
    return {name: columns[name].take(inside) for name in names}


def _rule(one: _File, other: _File, step: float | None, wants_heights: bool) -> Precedence | None:
    """None if the files are of one survey."""

    def prefer(is_first: bool, reason: str) -> Precedence:
        taken, left = (one, other) if is_first else (other, one)
        return Precedence(taken.source, left.source, reason)

    mine, theirs = one.source.flight, other.source.flight
    overlap = _has_area(one.shared_with(other))
    if overlap and (dated := _dated_apart(mine, theirs)) and not _share_pulses(one, other):
        return prefer(*dated)
    if step and one.is_normalised != other.is_normalised:
        return prefer(one.is_normalised == wants_heights, "normalised")
    if step:
        is_tie = mine.last_time_s == theirs.last_time_s or (overlap and _share_pulses(one, other))
        return prefer(step < 0 if is_tie else mine.last_time_s > theirs.last_time_s, "datum")
    classed = [len(file.ground["z"]) > 0 for file in (one, other)]
    if overlap and classed[0] != classed[1]:
        has_ground = len(
            _within((one if classed[0] else other).ground, one.shared_with(other), "z")["z"]
        )
        if has_ground and _share_pulses(one, other):
            return prefer(classed[0], "classified")
    return None


def _dated_apart(one: Flight, other: Flight) -> tuple[bool, str] | None:
    """Whether the first is the newer, and what shows it; None if they may be of one season."""
    if not (one.may_lack_year and other.may_lack_year):
        if not (one.days and other.days):
            return bool(one.days), "dated"
        gap = max(one.days[0] - other.days[-1], other.days[0] - one.days[-1])
        return (one.days > other.days, "flown") if gap.days > SEASON_DAYS else None
    if one.created and other.created and abs((one.created - other.created).days) > YEAR_DAYS:
        return one.created > other.created, "created"
    return None


def _share_pulses(one: _File, other: _File) -> bool:
    """Whether they have the same returns where they overlap, whatever their Z."""
    parts = [_within(file.returns, one.shared_with(other), file.returns) for file in (one, other)]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in one.returns}
    columns["z"][:] = 0
    counts = [len(part["z"]) for part in parts]
    copies = MergedCloud(columns, [one.source, other.source], np.cumsum([0, *counts])).copies()
    return len(copies) > min(counts) / 4


def _grouped(
    sources: list[Provenance],
    agreed: list[tuple[Provenance, Provenance]],
    rulings: list[Precedence],
) -> list[set[Provenance]]:
    """Join files that no ruling parts: first those seen to agree, and the nearest in time."""

    def distance(pair: tuple[Provenance, Provenance]) -> tuple[bool, float]:
        return pair not in seen, abs(pair[0].flight.last_time_s - pair[1].flight.last_time_s)

    seen, survey_of = set(agreed), {source: {source} for source in sources}
    for one, other in sorted(combinations(sources, 2), key=distance):
        joined = survey_of[one] | survey_of[other]
        if other not in survey_of[one] and not any(
            {ruling.taken, ruling.left} <= joined for ruling in rulings
        ):
            survey_of |= dict.fromkeys(joined, joined)
    return list({id(survey): survey for survey in survey_of.values()}.values())


def _ordered(surveys: list[set[Provenance]], rulings: list[Precedence]) -> list[set[Provenance]]:
    def wins(one: set[Provenance], other: set[Provenance]) -> int:
        return sum(ruling.taken in one and ruling.left in other for ruling in rulings)

    def order(one: set[Provenance], other: set[Provenance]) -> int:
        return wins(other, one) - wins(one, other)

    return sorted(surveys, key=cmp_to_key(order))
