"""The catalog of a survey: its lidar files as their headers describe them, and how to read them.

A *tick* is 0.1 mm, the unit in which ``standwise.cloud`` holds coordinates. A file's *step* is the
smallest difference between two coordinates that it can store, which is often 1 cm. An EPT tree
counts as one file, and a *part* is some of the nodes of an octree (see ``selection``).
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import TICKS, Box, Flight, HeightRule, Provenance, TerrainModel
from standwise.errors import InputError
from standwise.grid import Bounds
from standwise.io.checkpoints import digest
from standwise.io.files import Paths
from standwise.io.las.ept import node_location
from standwise.io.las.header import FileHeader
from standwise.io.las.octree import Node
from standwise.io.las.reprojection import Reprojection
from standwise.io.remote.address import Location, refuse_address

if TYPE_CHECKING:
    import shapely

HEIGHTS = ("elevation", "above-ground")
"""The values of the setting ``heights``."""
GROUNDS = ("auto", "delivered", "classify")
"""The values of the setting ``ground``, besides the paths of terrain rasters."""
CEILING_M = 120.0
"""The default height above which a return is noise. The tallest known tree is 116 m."""
MAX_COORDINATE_M = 1e8
"""A file that lies farther from the origin cannot be on Earth."""
FOOTPRINT_MARGIN_M = 0.25
"""A tile's bounds are those of its returns. This margin closes the slits between neighbours."""

Scaling = tuple[tuple[float, float, float], tuple[float, float, float]]
"""A step and an offset for each of X, Y and Z."""


@dataclass(frozen=True)
class LidarFile:
    """One file of a catalog, with all that is needed to decode it."""

    header: FileHeader
    unit_m: float
    """The unit of X and Y in the catalog's CRS, in metres."""
    z_unit_m: float
    z_unit_is_assumed: bool
    """Whether neither the file nor the user gave the unit of Z, so that of X and Y was taken."""
    roles: bytes
    """The role of each class number, from ``class_roles``."""
    rank: int = 0
    """The position in the catalog. A return in several files is kept from that of lowest rank."""
    overlaps: bool = False
    """Whether another file covers some of this file's area, so that they may share returns."""
    reprojection: Reprojection | None = None
    """The move to the catalog's CRS, if the file is in another."""
    is_part: bool = False
    """Whether this stands only for the nodes in its header's ``chunks``, which are one piece."""

    @property
    def path(self) -> Location:
        """The path or the address of the file."""
        return self.header.path

    @property
    def nodes(self) -> list[Node]:
        """The nodes of a part, or those that stand as a sample for a whole octree."""
        return [chunk for chunk in self.header.chunks or () if isinstance(chunk, Node)]

    @cached_property
    def part_digest(self) -> str:
        """A digest of the nodes of a part and of its sampled times. A whole file has none."""
        if not self.is_part:
            return ""
        facts: list[object] = [self.header.times, self.nodes]
        if self.header.octree and self.header.octree.is_ept and isinstance(self.path, Path):
            facts += [_stamp(node_location(self.path, node)) for node in self.nodes]
        return digest(repr(facts).encode())

    @property
    def is_trusted(self) -> bool:
        """Whether its bounds are taken as true, because they are an index's or costly to check."""
        return self.header.chunks is not None

    @cached_property
    def bounds(self) -> Bounds:
        """The bounds that the header claims, in the catalog's CRS."""
        if self.reprojection is None:
            return self.header.bounds
        return tuple(self.reprojection.bounds(np.array([self.header.bounds]))[0].tolist())

    @property
    def count(self) -> int:
        """The number of points."""
        return self.header.count

    @property
    def fingerprint(self) -> str:
        """A digest that changes whenever the file does."""
        return self.header.fingerprint

    @cached_property
    def box(self) -> Box:
        """The bounds that the header claims, in ticks and widened by one step of the coordinates.

        Writers often take the bounds before they round the coordinates.
        """
        x1, y1, x2, y2 = self.bounds
        (west, east), (south, north) = sorted([x1, x2]), sorted([y1, y2])
        margin = round(self.horizontal_step) + 1
        return Box.of_bounds((west, south, east, north), self.unit_m).padded(margin)

    @property
    def horizontal_step(self) -> float:
        """The resolution of X or of Y, whichever is coarser, in ticks."""
        x_scale, y_scale, _ = self.header.scales
        return max(x_scale, y_scale) * self.stored_unit_m * TICKS

    @property
    def provenance(self) -> Provenance:
        """The facts by which this file's returns are compared with those of other files."""
        header = self.header
        step, offset = self._in_ticks(header)
        return Provenance(
            rank=self.rank,
            step=step,
            offset=offset,
            fingerprint=self.fingerprint,
            flight=Flight.of(header.times, header.created, header.has_standard_time),
            is_part=self.is_part,
        )

    def scaling(self, header: FileHeader) -> Scaling:
        """Return what turns the stored integers into ticks, in this file or in a node's own file.

        X and Y that are yet to be reprojected stay the integers that they are.
        """
        step, offset = self._in_ticks(header)
        if self.reprojection is None:
            return step, offset
        return (1.0, 1.0, step[2]), (0.0, 0.0, offset[2])

    def reprojected(
        self, header: FileHeader, stored_x: NDArray, stored_y: NDArray
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the ticks east and north in the catalog's CRS, for a file's stored integers."""
        assert self.reprojection is not None
        (x_scale, y_scale, _), (x_offset, y_offset, _) = header.scales, header.offsets
        x, y = self.reprojection.move(stored_x * x_scale + x_offset, stored_y * y_scale + y_offset)
        return np.rint(x * (self.unit_m * TICKS)), np.rint(y * (self.unit_m * TICKS))

    def node_boxes(self, nodes: Sequence[Node]) -> NDArray[np.int64]:
        """Return the box of each of these nodes of the file's octree, as a row of four edges."""
        assert self.header.octree is not None
        return self.boxes_of(self.header.octree.squares(nodes))

    def boxes_of(self, bounds: NDArray[np.float64]) -> NDArray[np.int64]:
        """Return the box in ticks around each row of bounds in the file's own coordinates."""
        if self.reprojection is not None:
            # An octree's cube is as wide as it is high, which in degrees can be many Earths.
            west, south, east, north = self.header.bounds
            bounds = bounds.clip([west, south] * 2, [east, north] * 2)
            bounds = self.reprojection.bounds(bounds)
        limit, margin = MAX_COORDINATE_M * TICKS, round(self.horizontal_step) + 2
        ticks = np.rint(bounds * self.unit_m * TICKS).clip(-limit, limit).astype(np.int64)
        west, south, east, north = ticks.T
        return np.column_stack([west - margin, -north - margin, east + margin, margin - south])

    @property
    def stored_unit_m(self) -> float:
        """The unit of X and Y in the file itself, in metres. For degrees, it is only rough."""
        return self.reprojection.source_unit_m if self.reprojection else self.unit_m

    def _in_ticks(self, header: FileHeader) -> Scaling:
        xy_ticks, z_ticks = self.stored_unit_m * TICKS, self.z_unit_m * TICKS
        (x_scale, y_scale, z_scale), (x_offset, y_offset, z_offset) = header.scales, header.offsets
        step = (x_scale * xy_ticks, y_scale * xy_ticks, z_scale * z_ticks)
        return step, (x_offset * xy_ticks, y_offset * xy_ticks, z_offset * z_ticks)


def _stamp(location: Location) -> tuple[int, int] | None:
    """Return the size and the time of a local file. Reading it will report one that is missing."""
    with suppress(OSError):
        status = Path(str(location)).stat()
        return status.st_size, status.st_ctime_ns + status.st_mtime_ns
    return None


@dataclass(frozen=True)
class UnopenedFiles:
    """The files of a survey that lie far from the land, of which only the outlines are known."""

    outlines: NDArray
    """A polygon for each, in the catalog's CRS."""
    open: Callable[[NDArray[np.bool_]], "Catalog"]
    """Returns the catalog with those of them opened that are marked."""


@dataclass(frozen=True)
class Catalog:
    """Lidar files in one CRS, with the settings that ``open_lidar`` was given for them."""

    files: tuple[LidarFile, ...]
    crs: str
    """The horizontal CRS, as WKT."""
    unit_m: float
    """The unit of that CRS, in metres."""
    heights: str = "elevation"
    ceiling_m: float = CEILING_M
    notes: tuple[str, ...] = ()
    """Sentences on what was assumed or skipped in opening the files."""
    ground: str | TerrainModel = "auto"
    is_surface_only: bool = False
    """Whether the points show nothing under the canopy, as those from photographs do."""
    land: "shapely.Geometry | None" = None
    """The land to which ``within`` limits the cells, in the units of the CRS."""
    land_name: str = ""
    rim_cells: int = 0
    """So many cells around those that touch the land are measured too."""
    unopened: UnopenedFiles | None = field(default=None, compare=False, repr=False)
    has_size_limit: bool = True
    """Whether to refuse to fetch very much, which holds unless the user has said what to read."""
    earlier_areas: tuple[NDArray[np.int64] | None, ...] = field(
        default=(), compare=False, repr=False
    )
    """The boxes for which the files were last read, whose parts the cache may have."""

    @property
    def rule(self) -> HeightRule:
        """How the returns get their heights above the ground."""
        return HeightRule(
            self.heights == "elevation", self.ground, self.ceiling_m, self.is_surface_only
        )

    @property
    def boxes(self) -> NDArray[np.int64]:
        """The box of each file, as a row of its four edges in ticks."""
        return np.array([file.box for file in self.files], np.int64).reshape(-1, 4)

    @cached_property
    def footprint(self) -> "shapely.Geometry":
        """The land that the headers claim, in the units of the CRS. The returns may cover less."""
        import shapely

        distance = FOOTPRINT_MARGIN_M / self.unit_m
        margin = np.array([-1, -1, 1, 1]) * distance
        boxes, slanted = [], [] if self.unopened is None else list(self.unopened.outlines)
        for file in self.files:
            if file.reprojection is None:
                boxes.append(shapely.box(*(file.bounds + margin)))
            else:
                [outline] = file.reprojection.outlines(np.array([file.header.bounds]))
                slanted.append(shapely.Polygon(outline))
        return shapely.union_all([*boxes, *shapely.buffer(slanted, distance, join_style="mitre")])


def check_ground(ground: Paths, heights: str) -> None:
    """Refuse a misspelt ``ground``, and one that conflicts with ``heights``."""
    refuse_address(ground)
    is_unknown_word = isinstance(ground, str) and ground.isalpha() and ground not in GROUNDS
    if is_unknown_word and not Path(str(ground)).exists():
        raise InputError(
            f"ground is '{ground}', but it must be {', '.join(GROUNDS)} or "
            f"the path of terrain rasters."
        )
    if heights != "elevation" and ground not in ("auto", "delivered"):
        raise InputError(
            'With heights = "above-ground", Z needs no ground. Leave out one of the two settings.'
        )
