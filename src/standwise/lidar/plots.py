"""Clip the returns of circular or polygonal plots, and check that the lidar covers them.

Lengths are ticks of 0.1 mm unless their names say otherwise, and y points south. A *scene* is the
cleaned returns of a box, with their heights. A *tally* counts what happened to the returns, and its
key ``seen`` is the number of all returns in the plot.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import (
    GROUND,
    OUTLIER_REACH,
    PATCH,
    REACH,
    SQUARE,
    SQUARE_MARGIN,
    TICKS,
    Box,
    SortedCloud,
)
from standwise.lidar.acquisitions import lowest_of_each_acquisition
from standwise.lidar.coverage import PIXEL
from standwise.lidar.scene import Scene
from standwise.returns import Returns

MIN_COVERED_SHARE = 0.95
"""A plot has metrics if this share of it is scanned and has ground."""
RIM_SPACINGS = 2.0
"""A cloud that was clipped to its plot thins out at the rim. A rim as wide as this many spacings
between returns is therefore left out of the covered share."""

# The values of a plot's status.
OK = "ok"
OFF_LIDAR = "off the lidar"
PARTLY_COVERED = "partly covered"
WITHOUT_GROUND = "no ground"

RIM_RADIUS_DIVISOR = 3
"""However sparse the returns, the rim is no wider than the plot's radius divided by this."""


@dataclass(frozen=True)
class Outline:
    """The boundary of a plot, whose centre is at ``x`` and ``y`` in ticks."""

    x: int
    y: int
    area_m2: float
    polygon: Any = None
    """A shapely polygon in ticks east and north of the centre, or None for a circle."""
    min_covered_share: float = MIN_COVERED_SHARE

    @property
    def radius_m(self) -> float:
        """The radius of a circle with the plot's area."""
        return math.sqrt(self.area_m2 / math.pi)

    @property
    def box(self) -> Box:
        """The box around the plot, with a tick to spare."""
        radius = self.radius_m * TICKS
        bounds = (-radius, -radius, radius, radius) if self.polygon is None else self.polygon.bounds
        left, top, right, bottom = Box.of_bounds(bounds, 1 / TICKS).padded(1)
        return Box(self.x + left, self.y + top, self.x + right, self.y + bottom)

    def holds(self, x: NDArray, y: NDArray, inset_m: float = 0) -> NDArray[np.bool_]:
        """Return whether each point is inside or on the outline, once that is moved in by an inset.

        The points are in ticks east and south of the centre.
        """
        if self.polygon is None:
            radius = round(max(self.radius_m - inset_m, 0) * TICKS)
            return x.astype(np.int64) ** 2 + y.astype(np.int64) ** 2 <= radius**2
        import shapely

        polygon = self.polygon.buffer(-inset_m * TICKS) if inset_m else self.polygon
        return shapely.intersects_xy(polygon, x, -y)  # The polygon's y points north.


def surroundings(box: Box, to_classify: bool) -> Box:
    """Return the box of all returns that can affect a plot in ``box``.

    It is wider if the ground is to be classified.
    """
    return box.snapped(SQUARE).padded(SQUARE_MARGIN) if to_classify else box.padded(REACH)


def excerpt(cloud: SortedCloud, boxes: NDArray[np.int64], to_classify: bool) -> SortedCloud:
    """Return the part of a cloud that plots need. ``boxes`` has a row of edges for each plot.

    That is every return in or near a plot. Further out, it is only the ground returns and the
    lowest return of each square metre.
    """
    is_needed = np.zeros(len(cloud.columns["x"]), np.bool_)
    # No plot needs returns from further away than one square of classification with its margin.
    is_in_reach = cloud.extent.padded(SQUARE + SQUARE_MARGIN).meets(boxes)
    for edges in boxes[is_in_reach].tolist():
        box = Box(*edges)
        frame = surroundings(box, to_classify).snapped(PATCH)
        near = box.padded(OUTLIER_REACH).seen_from(frame)
        for run in cloud.runs(frame):
            columns = cloud.columns_of(run, frame)
            is_ground = (columns["kind"] & GROUND) > 0
            is_needed[run] |= near.holds(columns["x"], columns["y"]) | is_ground
            is_needed[run][lowest_of_each_acquisition(columns)] = True
    return cloud.subset(is_needed)


def clip_plot(
    scene: Scene, outline: Outline, wanted_fields: Collection[str]
) -> tuple[Returns, str, Counter[str]]:
    """Return one plot's returns, its status, and counts for the notes.

    A plot whose status is not ``OK`` has no returns.

    The statuses are:

    - ``OFF_LIDAR``: no return lies in the plot.
    - ``PARTLY_COVERED``: less than ``outline.min_covered_share`` of the plot is scanned.
    - ``WITHOUT_GROUND``: enough is scanned, but too few of the returns have ground under them.
    - ``OK``: enough is scanned and has ground.
    """
    centre_x, centre_y = outline.x - scene.frame.left, outline.y - scene.frame.top

    def unit_of(x: NDArray, y: NDArray) -> NDArray[np.int32]:
        """Return 0 for the points in the plot, and -1 for all others."""
        return outline.holds(x - centre_x, y - centre_y).astype(np.int32) - 1

    keys, (without_ground,), tally = scene.assign_to_units(unit_of, unit_count=1)
    inside = np.flatnonzero(keys == 0)
    covered_share = _covered_share(scene, outline, tally["seen"]) if tally["seen"] else 0
    # Reduce the covered share in proportion to the plot's returns that have no ground.
    usable_share = covered_share * len(inside) / max(len(inside) + without_ground, 1)
    if covered_share < outline.min_covered_share:
        status = PARTLY_COVERED if tally["seen"] else OFF_LIDAR
    else:
        status = OK if usable_share >= outline.min_covered_share else WITHOUT_GROUND
    if status != OK:
        inside, usable_share = inside[:0], 1  # The plot keeps its whole area, and no returns.
    returns = scene.grouped_returns(
        order=inside,
        starts=np.array([0, len(inside)]),
        area_m2=np.array([outline.area_m2 * usable_share]),
        centres=(np.array([centre_x]), np.array([centre_y])),
        fields=wanted_fields,
    )
    return returns, status, tally


def _covered_share(scene: Scene, outline: Outline, return_count: int) -> float:
    """Return the scanned share of a plot, leaving out its rim."""
    left, top, right, bottom = outline.box.seen_from(scene.frame)
    x, y = np.meshgrid(np.arange(left, right, PIXEL), np.arange(top, bottom, PIXEL))
    east, south = x + scene.frame.left - outline.x, y + scene.frame.top - outline.y
    spacing_m = math.sqrt(outline.area_m2 / return_count)
    rim_m = min(RIM_SPACINGS * spacing_m, outline.radius_m / RIM_RADIUS_DIVISOR)
    is_tested = outline.holds(east, south, inset_m=rim_m)
    if not is_tested.any():  # The plot is a strip that is narrower than its rims.
        is_tested = outline.holds(east, south)
    if not is_tested.any():
        return 1.0  # The plot is smaller than a pixel, and is known to hold a return.
    return float(scene.coverage.is_scanned_at(x[is_tested], y[is_tested]).mean())


def join_units(units: Sequence[Returns]) -> Returns:
    """Join the returns of single plots into one ``Returns``, with a unit for each plot."""
    arrays = {}
    for field in fields(Returns)[1:]:  # The first field, the units' starts, is made anew.
        parts = [getattr(unit, field.name) for unit in units]
        if parts[0] is not None:
            arrays[field.name] = np.concatenate(parts)
    return Returns(np.cumsum([0, *(len(unit.height) for unit in units)]), **arrays)
