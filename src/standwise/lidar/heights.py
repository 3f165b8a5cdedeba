"""Normalise one survey: drop its noise, and give each return its height above the ground.

The ground is one of three kinds. *Delivered* ground is the files' own ground class. *Classified*
ground is found by ``classify``. The third kind comes from terrain rasters. Under the default
setting, each patch uses delivered ground unless the quality checks find that lacking or wrong.

Lengths are ticks of 0.1 mm. The *box* is the land to be measured, and the *frame* is a wider box of
20 m *patches*, from whose corner x and y count. A return is *open* if it is on a roof or a deck,
and then has a height of zero. A *ledge* is a roof or a cliff top on which trees may stand. *Pits*
and *spikes* are ground returns far below and far above the ground around them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import (
    GROUND_REACH,
    OPEN,
    OUTLIER_REACH,
    PATCH,
    TICKS,
    Box,
    HeightRule,
)
from standwise.lidar.classify.classifier import GroundClassifier
from standwise.lidar.delaunay import triangulate
from standwise.lidar.ground import NO_GROUND, Terrain, ground_under
from standwise.lidar.grouping import kept_in_box
from standwise.lidar.merged_cloud import MergedCloud, Piece
from standwise.lidar.outliers import find_isolated, find_pits
from standwise.lidar.planes import MIN_PLANE_HEIGHT, on_raised_planes
from standwise.lidar.quality_checks import check_delivered_ground, ground_is_off_zero
from standwise.lidar.raster_ground import RasterGround

LOW_OUTLIER_HEIGHT = -3 * TICKS
"""An isolated return below this height is dropped."""
HIGH_OUTLIER_HEIGHT = 6 * TICKS
"""An isolated return that is far above all others is dropped only if it is above this height."""
MAX_GROUND_HEIGHT = TICKS // 2
"""How far from zero the ground may be in files that are said to hold heights."""
ZERO_CHECK_STRIDE = 16
"""The result of that check is recorded at one in this many returns, which saves time."""

DELIVERED, LACKING, WRONG = range(3)
"""The *ground status* of a patch: its delivered ground is used, is lacking, or is wrong."""

Positions = tuple[NDArray[np.int32], NDArray[np.int32]]
"""x and y of some returns."""
Event = tuple[str, Positions]
"""The name of something that happened to returns, and where they are. Those that lie in plots or
cells are counted under that name, and ``sources.clouds`` turns the counts into notes."""

MAX_REAL_HEIGHT = -NO_GROUND // 2
"""A height that was measured from ``NO_GROUND`` is far above this, and any real one far below."""


class NormalisedSurvey:
    """The cleaned returns of one survey in a box, with their heights.

    ``cloud`` has the survey's returns in the frame. Classification needs a wider area, which it
    reads from the ``pieces``.

    Attributes
    ----------
    returns
        The kept returns in the box, with ``height``, and with ``ground`` unless Z is a height.
    terrain
        The ground under any point of the box, or None if Z is a height.
    events
        What was dropped or changed, and where.
    """

    def __init__(
        self, pieces: Sequence[Piece], cloud: MergedCloud, frame: Box, box: Box, rule: HeightRule
    ) -> None:
        self.events: list[Event] = []
        self.terrain: Terrain | None = None
        self._rasters: RasterGround | None = None
        self._classifier = GroundClassifier(
            pieces, cloud.sources, frame, box, uses_ground_class=rule.ground != "classify"
        )
        shape = (frame.bottom - frame.top, frame.right - frame.left)
        box = box.seen_from(frame)
        cleaner = _Cleaner(cloud, shape, np.ones(len(cloud.columns["x"]), np.bool_), self.events)
        cleaner.drop("duplicates", cloud.duplicates(box.padded(OUTLIER_REACH)))
        status = self._choose_terrain(cleaner, frame, box, rule)
        # Isolated returns are dropped only within the box. Roofs are sought with all of them still
        # in place, so that the result does not depend on where the box ends.
        is_counted = cleaner.is_kept.copy()
        cleaner.drop_isolated(box, self.terrain)
        kept = kept_in_box(cloud.columns, cleaner.is_kept, box)
        self.returns = cloud.take(kept)
        self._add_heights(status)
        self._flatten_roofs(cloud, is_counted, kept, shape)
        if not (rule.normalise or rule.is_surface_only):
            self._check_ground_is_at_zero(rule)

    def _choose_terrain(
        self, cleaner: "_Cleaner", frame: Box, box: Box, rule: HeightRule
    ) -> NDArray[np.uint8]:
        """Set ``terrain`` as the rule asks, and return the ground status of each patch.

        The cases of ``rule.ground`` are:

        - Terrain rasters: the terrain is theirs, and the status is not used. A cloud that shows
          only a surface has no ground by which to check them.
        - ``classify``: the terrain is classified, and every patch counts as ``LACKING``.
        - ``auto``: the quality checks give each patch its status, which chooses its ground.
        - ``delivered``: every patch is ``DELIVERED``, whatever the checks find.

        In the last two cases, ``terrain`` stays None if Z is already a height.
        """
        status = np.full([side // PATCH for side in cleaner.shape], DELIVERED, np.uint8)
        if not isinstance(rule.ground, str):  # terrain rasters, and not a word such as "auto"
            # The rasters may or may not need the lidar's ground, so making it must drop nothing.
            spare = _Cleaner(cleaner.cloud, cleaner.shape, cleaner.is_kept.copy(), events=[])
            make_lidar_terrain = partial(_lidar_terrain, spare, box, self._classifier)
            self._rasters = RasterGround(
                rule.ground,
                frame,
                self._classifier,
                None if rule.is_surface_only else make_lidar_terrain,
            )
            self.terrain = self._rasters.ground_under
        elif rule.ground == "classify":
            self.terrain = self._classifier.ground_under
            status[:] = LACKING
        else:
            # The pits are dropped even if Z is already a height, when no terrain is needed.
            ground, checked_status = cleaner.clean_ground()
            if rule.normalise:
                if rule.ground == "auto" and not rule.is_surface_only:
                    status = checked_status
                delivered = _delivered_terrain(ground, box, span=max(cleaner.shape))
                classified = self._classifier.ground_under
                self.terrain = partial(_ground_by_status, delivered, classified, status)
        return status

    def _add_heights(self, status: NDArray) -> None:
        """Add the columns ``height`` and ``ground``. Returns on roofs get a height of zero."""
        columns = self.returns.columns
        x, y, z = (columns[axis] for axis in "xyz")
        is_open = (columns["kind"] & OPEN) > 0
        if self.terrain is None:
            columns["height"] = np.where(is_open, 0, z)
            return
        if self._rasters:
            levels = self._rasters.levels(x, y)
            ground = levels.ground
            self.events += self._rasters.events(x, y, levels)
        else:
            ground = self.terrain(x, y)
            if self._classifier.was_used:
                self._apply_roofs_and_ledges(status[y // PATCH, x // PATCH], ground, is_open)
        # A roof needs no ground beneath it, so where there is none it is its own ground.
        roofs = np.flatnonzero(is_open)
        ground[roofs] = np.where(ground[roofs] == NO_GROUND, z[roofs], ground[roofs])
        columns["ground"], columns["height"] = ground, z - ground
        columns["height"][roofs] = 0

    def _apply_roofs_and_ledges(self, status: NDArray, ground: NDArray, is_open: NDArray) -> None:
        """Apply what classification found, and record the returns whose ground was classified.

        All three arrays have a value for each return. In place, returns on roofs become open, and
        the ground under returns that stand on a roof or a cliff top is raised to that level.
        """
        x, y, z = (self.returns.columns[axis] for axis in "xyz")
        classified = np.flatnonzero(status != DELIVERED)
        on_roof = np.zeros(len(x), np.bool_)
        on_roof[classified], ledge = self._classifier.roofs_and_ledges(
            x[classified], y[classified], z[classified]
        )
        on_roof &= ~is_open
        is_open |= on_roof
        # A ledge takes the place of known ground that is lower, except for the roof's own returns.
        is_on_ledge = (ground[classified] != NO_GROUND) & (ledge > ground[classified])
        is_on_ledge &= ~is_open[classified]
        ground[classified[is_on_ledge]] = ledge[is_on_ledge]
        has_ground = (ground != NO_GROUND) | is_open
        for name, is_affected in (
            ("classified", (status == LACKING) & has_ground),
            ("reclassified", (status == WRONG) & has_ground),
            ("unclassifiable", (status != DELIVERED) & ~has_ground),
            ("roofs", on_roof),
        ):
            self.events.append((name, (x[is_affected], y[is_affected])))

    def _flatten_roofs(
        self, cloud: MergedCloud, is_counted: NDArray, kept: NDArray, shape: tuple[int, int]
    ) -> None:
        """Give a height of zero to the returns on raised planes, such as roofs without a class.

        ``is_counted`` marks the returns of ``cloud`` to which planes are fitted, and ``kept`` has
        the index in ``cloud`` of each of ``self.returns``.
        """
        x, y, height = (self.returns.columns[name] for name in ("x", "y", "height"))
        has_ground = height < MAX_REAL_HEIGHT
        is_raised = (height > MIN_PLANE_HEIGHT) & has_ground
        roofs = on_raised_planes(cloud.columns, is_counted, kept, is_raised, shape)
        if len(roofs):
            height[roofs] = 0
            self.events.append(("roofs", (x[roofs], y[roofs])))

    def _check_ground_is_at_zero(self, rule: HeightRule) -> None:
        """Record, for each file that is said to hold heights, whether its ground is at zero."""
        classified = None if rule.ground == "delivered" else self._classifier.ground_under
        for file, source in enumerate(self.returns.sources):
            columns = self.returns.file_columns(file)
            is_off = ground_is_off_zero(columns, MAX_GROUND_HEIGHT, classified)
            result = "off_zero" if is_off else "on_zero"
            positions = columns["x"][::ZERO_CHECK_STRIDE], columns["y"][::ZERO_CHECK_STRIDE]
            self.events.append((f"{result} {source.fingerprint}", positions))


@dataclass(frozen=True)
class _Cleaner:
    """Drops returns from a cloud by clearing ``is_kept``, and records them in ``events``."""

    cloud: MergedCloud
    shape: tuple[int, int]
    """The frame's height and width in ticks."""
    is_kept: NDArray[np.bool_]
    events: list[Event]

    def drop(self, event_name: str, indices: NDArray[np.int64]) -> None:
        """Drop the returns at these indices, unless they have been dropped already."""
        indices = indices[self.is_kept[indices]]
        self.is_kept[indices] = False
        x, y = self.cloud.columns["x"][indices], self.cloud.columns["y"][indices]
        self.events.append((event_name, (x, y)))

    def clean_ground(self) -> tuple[MergedCloud, NDArray[np.uint8]]:
        """Return the delivered ground without its outliers, and the ground status of each patch.

        Pits are dropped from the cloud. Spikes stay in it, but no longer count as ground.
        """
        ground = self.cloud.ground_indices
        is_wrong, is_lacking = check_delivered_ground(self.cloud.columns, ground, self.shape)
        x, y, z = (self.cloud.columns[axis][ground] for axis in "xyz")
        # Where the ground class is wrong, what look like pits are the true ground.
        is_tested = ~is_wrong[y // PATCH, x // PATCH]
        is_pit = find_pits(x, y, z, self.shape) & is_tested
        is_spike = find_pits(x, y, -z, self.shape) & is_tested
        self.drop("low_outliers", ground[is_pit])
        status = np.select([is_wrong, is_lacking], [WRONG, LACKING], DELIVERED).astype(np.uint8)
        return self.cloud.take(ground[~is_pit & ~is_spike]), status

    def drop_isolated(self, box: Box, terrain: Terrain | None) -> None:
        """Drop the isolated returns in a box that are far above the canopy or below the ground."""
        x, y, z = (self.cloud.columns[axis] for axis in "xyz")
        isolated, is_floating = find_isolated(self.cloud.columns, self.is_kept, self.shape)
        is_inside = box.holds(x[isolated], y[isolated])
        isolated, is_floating = isolated[is_inside], is_floating[is_inside]
        heights = z[isolated] - (terrain(x[isolated], y[isolated]) if terrain else 0)
        self.drop("high_outliers", isolated[is_floating & (heights > HIGH_OUTLIER_HEIGHT)])
        self.drop("low_outliers", isolated[heights < LOW_OUTLIER_HEIGHT])


def _delivered_terrain(ground: MergedCloud, box: Box, span: int) -> Terrain:
    """Return the terrain in a box, from the triangulation of the ground returns in and near it."""
    is_used = box.padded(GROUND_REACH).holds(ground.columns["x"], ground.columns["y"])
    # An exact duplicate merges with its original in the triangulation. One that another file has
    # rounded differently would stand beside it, and change the triangles around.
    # A tolerance of one tick means that two files round alike.
    if any(max(ground.sources[0].tolerance(other)) > 1 for other in ground.sources[1:]):
        is_used[ground.duplicates()] = False
    x, y, z = (ground.columns[axis][is_used] for axis in "xyz")
    return partial(ground_under, triangulate(x, y, z, span))


def _ground_by_status(
    delivered: Terrain, classified: Terrain, status: NDArray, x: NDArray, y: NDArray
) -> NDArray[np.int32]:
    """Return the delivered ground, or the classified one in patches where it is lacking or wrong.

    Where it is lacking and classification finds none either, the delivered ground of neighbouring
    patches is used as far as it reaches.
    """
    ground = delivered(x, y)
    # The two outermost patches of a frame are beyond the box, and their status is not valid.
    if (status[2:-2, 2:-2] != DELIVERED).any():
        point_status = status[y // PATCH, x // PATCH]
        ground[point_status == WRONG] = NO_GROUND
        replaced = np.flatnonzero(point_status != DELIVERED)
        level = classified(x[replaced], y[replaced])
        ground[replaced] = np.where(level == NO_GROUND, ground[replaced], level)
    return ground


def _lidar_terrain(cleaner: _Cleaner, box: Box, classifier: GroundClassifier) -> Terrain:
    """Return the terrain that the lidar gives by itself, as under ``ground = "auto"``."""
    ground, status = cleaner.clean_ground()
    delivered = _delivered_terrain(ground, box, span=max(cleaner.shape))
    return partial(_ground_by_status, delivered, classifier.ground_under, status)
