"""The returns of plots: circles or polygons, and whether the lidar covers them."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import (
    GROUND,
    PATCH,
    REACH,
    SQUARE,
    SQUARE_MARGIN,
    STRAY_REACH,
    TICKS,
    Box,
    SortedCloud,
)
from standwise.lidar.acquisitions import lowest_of_each_season
from standwise.lidar.coverage import PIXEL
from standwise.lidar.scene import Scene
from standwise.returns import Returns

LEAST_COVERED = 0.95
RIM_SPACINGS = 2.0
"""A cloud clipped to its plot thins out at the rim, so this many return spacings are not judged."""

OK, OFF_LIDAR, PARTLY_COVERED, GROUNDLESS = "ok", "off the lidar", "partly covered", "no ground"


@dataclass(frozen=True)
class Outline:
    """A circle of this area, or a shapely polygon in ticks east and north of the centre."""

    x: int
    y: int
    area_m2: float
    polygon: Any = None
    min_covered_share: float = LEAST_COVERED

    @property
    def radius_m(self) -> float:
        return math.sqrt(self.area_m2 / math.pi)

    @property
    def box(self) -> Box:
        radius = self.radius_m * TICKS
        bounds = (-radius, -radius, radius, radius) if self.polygon is None else self.polygon.bounds
        left, top, right, bottom = Box.of_bounds(bounds, 1 / TICKS).padded(1)
        return Box(self.x + left, self.y + top, self.x + right, self.y + bottom)

    def holds(self, x: NDArray, y: NDArray, inset_m: float = 0) -> NDArray[np.bool_]:
        """Which points, in ticks from the centre, are inside or on the outline."""
        if self.polygon is None:
            radius = round(max(self.radius_m - inset_m, 0) * TICKS)
            return x.astype(np.int64) ** 2 + y.astype(np.int64) ** 2 <= radius**2
        import shapely

        polygon = self.polygon.buffer(-inset_m * TICKS) if inset_m else self.polygon
        return shapely.intersects_xy(polygon, x, -y)


def surroundings(box: Box, to_classify: bool) -> Box:
    """Where the returns lie that can change a plot in this box."""
    return box.snapped(SQUARE).padded(SQUARE_MARGIN) if to_classify else box.padded(REACH)


def excerpt(cloud: SortedCloud, boxes: NDArray[np.int64], to_classify: bool) -> SortedCloud:
    """What plots need of a cloud: the returns near them; further out, ground and the lowest."""
    chosen = np.zeros(len(cloud.columns["x"]), np.bool_)
    for edges in boxes[cloud.extent.padded(SQUARE + SQUARE_MARGIN).meets(boxes)].tolist():
        frame = surroundings(Box(*edges), to_classify).snapped(PATCH)
        near = Box(*edges).padded(STRAY_REACH).seen_from(frame)
        for run in cloud.runs(frame):
            columns = cloud.columns_of(run, frame)
            chosen[run] |= near.holds(columns["x"], columns["y"]) | (columns["kind"] & GROUND > 0)
            chosen[run][lowest_of_each_season(columns)] = True
    return cloud.subset(chosen)


def clip_plot(
    scene: Scene, outline: Outline, wanted: Collection[str]
) -> tuple[Returns, str, Counter[str]]:
    """One plot's returns, its status, and what was dropped. An unusable plot has no returns."""
    x, y = outline.x - scene.frame.left, outline.y - scene.frame.top
    keys, (groundless,), tally = scene.screen(
        lambda east, south: outline.holds(east - x, south - y).astype(np.int32) - 1, 1
    )
    order = np.flatnonzero(keys == 0)
    covered = _covered_share(scene, outline, tally["seen"]) if tally["seen"] else 0
    usable = covered * len(order) / max(len(order) + groundless, 1)
    if covered < outline.min_covered_share:
        status = PARTLY_COVERED if tally["seen"] else OFF_LIDAR
    else:
        status = OK if usable >= outline.min_covered_share else GROUNDLESS
    order = order if status == OK else order[:0]
    area_m2 = np.array([outline.area_m2 * (usable if status == OK else 1)])
    centre = (np.array([x]), np.array([y]))
    return scene.returns(order, np.array([0, len(order)]), area_m2, centre, wanted), status, tally


def _covered_share(scene: Scene, outline: Outline, count: int) -> float:
    left, top, right, bottom = outline.box.seen_from(scene.frame)
    x, y = np.meshgrid(np.arange(left, right, PIXEL), np.arange(top, bottom, PIXEL))
    east, south = x + scene.frame.left - outline.x, y + scene.frame.top - outline.y
    inset_m = min(RIM_SPACINGS * math.sqrt(outline.area_m2 / count), outline.radius_m / 3)
    judged = outline.holds(east, south, inset_m)
    if not judged.any():  # a strip narrower than the rim
        judged = outline.holds(east, south)
    return float(scene.coverage.at(x[judged], y[judged]).mean()) if judged.any() else 1.0


def join_units(units: Sequence[Returns]) -> Returns:
    arrays = {}
    for field in fields(Returns)[1:]:
        found = [getattr(unit, field.name) for unit in units]
        if found[0] is not None:
            arrays[field.name] = np.concatenate(found)
    return Returns(np.cumsum([0, *(len(unit.height) for unit in units)]), **arrays)
