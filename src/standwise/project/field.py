"""The sections that describe field data: ``[plots]``, ``[trees]``, ``[stands]`` and ``[fvs]``."""

from typing import Literal

from standwise.project.section import ProjectPath, Section


class PlotSettings(Section):
    file: ProjectPath
    """The plot sheet: `plot_id`, `x`, `y`, and `radius_m` or `area_m2`."""
    group: str | None = None
    """A column whose plots are held out together."""
    sample: Literal["purposive", "random"] = "purposive"
    """`random` adds a design-based check of the totals."""
    columns: dict[str, str] = {}
    """The sheet's own names for the expected columns."""


class TreeSettings(Section):
    file: ProjectPath
    """The tree sheet: `plot_id`, `dbh_cm` and optional columns."""
    columns: dict[str, str] = {}
    """The sheet's own names for the expected columns."""
    groups: dict[str, list[str]] = {}
    """Species groups, such as `softwood = ["PIAB", "ABAL"]`."""


class StandSettings(Section):
    file: ProjectPath | None = None
    """Stand polygons."""
    id: str = "stand_id"
    """The column that names each stand."""
    group: str | None = None
    """A column that groups stands for totals, such as the owner."""
    mask: ProjectPath | None = None
    """Forest polygons: predict only here."""


class FvsSettings(Section):
    variant: str | None = None
    """The two letters of the FVS variant."""
    year: int | None = None
    """The inventory year."""
    species: dict[str, str] = {}
    """FVS codes for the sheet's species."""
