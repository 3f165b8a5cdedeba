"""The setting ``within``, which limits the lidar that is read to the land in some polygons."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.grid import Cells
from standwise.io.remote.address import refuse_address
from standwise.notes import Findings

if TYPE_CHECKING:
    import shapely

    from standwise.io.sheets.sheet import Sheet, SheetFile

STANDS, EVERYTHING = "stands", "all"
"""The words that ``within`` takes, besides the path of a polygon file."""
EDGE_TOLERANCE_M = 0.001
"""A cell that reaches no further than this into the land only adjoins it."""
INVENTORY_RIM_CELLS = 2
"""An inventory also needs so many cells around its land. They show whether a cell on the outer edge
has its trees on the inside or on the outside."""


@dataclass(frozen=True)
class Within:
    """A polygon file that limits the lidar."""

    file: "SheetFile"
    default_crs: str | None = None
    """The CRS to assume if the file carries none. Without it, that is the lidar's."""
    only_if_remote: bool = False
    """Whether the limit was not asked for, and so holds only for lidar that must be fetched."""
    is_project_stands: bool = False

    @property
    def name(self) -> str:
        """The name of the file."""
        return self.file.path.name

    def as_stored(self) -> "tuple[NDArray, str | None]":
        """Return the polygons as the file has them, and their CRS if it is known."""
        from standwise.io.sheets.placement import stated_crs

        crs = stated_crs(self._sheet)
        return np.asarray(self._sheet.shapes, object), crs.to_wkt() if crs else self.default_crs

    def placed(self, crs: str | None, footprint: "shapely.Geometry") -> "shapely.Geometry":
        """Return the land in the lidar's CRS. Refuse it if none of it lies on the lidar."""
        import shapely

        from standwise.io.sheets.placement import Target, place, stated_crs
        from standwise.io.sheets.stands import repaired_polygons

        sheet, findings = self._sheet, Findings()
        target = Target(crs, self.default_crs, footprint, has_project=self.is_project_stands)
        shapes = repaired_polygons(sheet, findings)
        shapes, _ = place(sheet, shapes, stated_crs(sheet), target, findings)
        findings.raise_errors()
        return shapely.union_all(shapely.make_valid(shapes.to_numpy()))

    @cached_property
    def _sheet(self) -> "Sheet":
        from standwise.io.sheets import stands

        layout = stands.STANDS if self.is_project_stands else replace(stands.MASK, section="land")
        findings = Findings()
        sheet = stands.read_polygons(self.file, layout, findings)
        findings.raise_errors()
        return sheet


WithinSetting = str | Path | Within | None
"""The path of a polygon file, a ``Within``, the word ``all``, or None for the default."""


def choose_within(
    setting: WithinSetting,
    crs: str | None,
    stands: "SheetFile | None" = None,
    has_project: bool = False,
) -> WithinSetting:
    """Return a setting with the stands in place of their word, and of the default."""
    if stands is None or setting not in (None, STANDS):
        return setting
    return Within(stands, crs, only_if_remote=setting is None, is_project_stands=has_project)


def read_within(setting: WithinSetting, crs: str | None, is_remote: bool = False) -> Within | None:
    """Return the limit that a setting puts on some lidar, or None if all of it is read."""
    if isinstance(setting, Within):
        return setting if is_remote or not setting.only_if_remote else None
    if setting in (None, EVERYTHING):
        return None
    if setting == STANDS:
        raise InputError(
            "within is 'stands', but there are no stands. Give them, or give a polygon file."
        )
    from standwise.io.sheets.sheet import SheetFile

    refuse_address(setting)
    return Within(SheetFile(Path(str(setting)).expanduser()), crs)


def land_on(
    setting: WithinSetting, given_crs: str | None, crs: str | None, footprint: "shapely.Geometry"
) -> "shapely.Geometry | None":
    """Return the land to which a setting limits local rasters, in their CRS, or None."""
    limit = read_within(setting, given_crs)
    return None if limit is None else limit.placed(crs, footprint)


def within_files(setting: WithinSetting) -> list[Path]:
    """Return the polygon file that a setting names, if it names one."""
    is_file = isinstance(setting, str | Path) and setting not in (STANDS, EVERYTHING)
    return [Path(str(setting)).expanduser()] if is_file else []


def in_metres(land: "shapely.Geometry", unit_m: float) -> "shapely.Geometry":
    """Return the land with its coordinates in metres, as those of cells and trees are."""
    import shapely

    return shapely.transform(land, lambda points: points * unit_m)


def touch_land(cells: Cells, land_m: "shapely.Geometry", rim_cells: int = 0) -> NDArray[np.bool_]:
    """Return whether any part of each cell lies on the land, which is in metres.

    With ``rim_cells``, a cell also counts if it is at most so many cells from one that does.
    """
    import shapely

    if not len(cells):
        return np.zeros(0, np.bool_)
    shapely.prepare(land_m)
    centres, half_m = cells.centres_m(), (rim_cells + 0.5) * cells.grid.cell_m - EDGE_TOLERANCE_M
    around_all = shapely.box(*centres.min(axis=0) - half_m, *centres.max(axis=0) + half_m)
    if land_m.covers(around_all) or not land_m.intersects(around_all):
        return np.full(len(cells), land_m.intersects(around_all))
    touches = shapely.intersects_xy(land_m, *centres.T)
    others = centres[~touches].T
    touches[~touches] = shapely.intersects(land_m, shapely.box(*others - half_m, *others + half_m))
    return touches
