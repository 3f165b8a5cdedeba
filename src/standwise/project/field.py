"""The sections that describe field data: ``[plots]``, ``[trees]`` and ``[stands]``."""

import math
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from standwise.io.files import find_files
from standwise.io.sheets.suffixes import DATABASES, MAPS, OTHER_SHEETS, SHEETS
from standwise.project.dates import DateText
from standwise.project.equations import EquationSettings
from standwise.project.section import Code, ProjectPath, Section, at_most_one, refuse_repeats
from standwise.units import ACRE_HA, FOOT_M, INCH_CM

Value = Annotated[
    str,
    BeforeValidator(lambda value: str(value) if isinstance(value, int | float | date) else value),
]
"""A cell's value as text. The project file may also give it as a number or a date."""
Where = dict[str, Value | Annotated[list[Value], Field(min_length=1)]]
"""Columns, each with the value or values that a row must have."""

Names = str | Annotated[list[str], Field(min_length=1)]
Files = ProjectPath | Annotated[list[ProjectPath], Field(min_length=1)]


class SheetSettings(Section):
    """The settings that ``[plots]`` and ``[trees]`` share, which say how to read a sheet."""

    file: Files
    columns: dict[str, Names] = {}
    """The sheet's [own column names](field.md#columns), as in `dbh_in = "DBH"`."""
    where: Where = {}
    """The [rows to use](files.md#choosing-rows), as in `{ year = 2024 }`."""
    sheet: Names | None = None
    """The worksheets or database tables to read."""
    layer: Names | None = None
    """The layers to read."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, `.` or `,`, if the sheet does not show it."""
    missing: list[Value] = []
    """More [codes for a missing value](files.md#missing-values), as in `["-9"]`."""
    separator: str | None = Field(default=None, min_length=1, max_length=1)
    """The character between cells, if it is unusual."""
    encoding: str | None = None
    """A text file's encoding, such as `cp1250`, if accents come out wrong."""

    @property
    def paths(self) -> list[Path]:
        """The files, with each folder and pattern replaced by the sheets in it."""
        return self._files(SHEETS)

    @property
    def skipped_paths(self) -> list[Path]:
        """The other files of those folders and patterns that hold tables, sub-folders included."""
        read = set(self.paths)
        tables = self._files((*SHEETS, *MAPS, *DATABASES, *OTHER_SHEETS), nested=True)
        return [path for path in tables if path not in read]

    def _files(self, suffixes: tuple[str, ...], nested: bool = False) -> list[Path]:
        """Return the named files, and those with these suffixes in any folder or pattern."""
        paths = []
        entries = self.file if isinstance(self.file, list) else [self.file]
        for given in entries:
            # An Esri geodatabase is a folder, but is read as one file.
            is_folder = given.is_dir() and given.suffix.lower() != ".gdb"
            is_pattern = not given.exists() and "*" in str(given)
            if is_folder or is_pattern:
                # A pattern such as *.gpkg asks for layers, which a folder would not be read for.
                suffix = given.suffix.lower()
                is_layer_pattern = not is_folder and suffix in (*MAPS, *DATABASES)
                wanted = (suffix,) if is_layer_pattern else suffixes
                matches = find_files(given, wanted, "sheet", nested=nested)
                # Lock files and hidden files are not sheets.
                paths += [path for path in matches if not path.name.startswith(("~", "."))]
            else:
                paths.append(given)
        return list(dict.fromkeys(paths))


class SizeSettings(Section):
    """The size of a plot or subplot, in any one of these forms."""

    radius_m: PositiveFloat | None = None
    """The radius in metres, where the sheet gives no size."""
    radius_ft: PositiveFloat | None = None
    """The radius in feet."""
    area_m2: PositiveFloat | None = None
    """The area in square metres, instead of a radius."""
    area_ha: PositiveFloat | None = None
    """The area in hectares."""
    area_acres: PositiveFloat | None = None
    """The area in acres."""

    @property
    def size_m2(self) -> float | None:
        """The area in square metres, however it was given, or None if no size was given."""
        if self.radius_m:
            return math.pi * self.radius_m**2
        if self.radius_ft:
            return math.pi * (self.radius_ft * FOOT_M) ** 2
        if self.area_ha:
            return self.area_ha * 10_000
        if self.area_acres:
            return self.area_acres * ACRE_HA * 10_000
        return self.area_m2

    @model_validator(mode="after")
    def _has_one_size(self) -> Self:
        """Refuse a size that is given in two ways."""
        return at_most_one(self, *SizeSettings.model_fields)


class Subplot(SizeSettings):
    """A nested plot on which the smaller trees were measured."""

    below_cm: PositiveFloat | None = None
    """Trees below this diameter, in centimetres, were measured on the subplot only."""
    below_in: PositiveFloat | None = None
    """That diameter in inches."""

    @property
    def limit_cm(self) -> float:
        """The diameter below which trees were measured on this subplot, in centimetres."""
        if self.below_in:
            return self.below_in * INCH_CM
        return self.below_cm or 0.0

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        """Require a size and one diameter limit."""
        if not (self.limit_cm and self.size_m2):
            raise ValueError("Give a limit and a size, as in { below_cm = 7.5, area_m2 = 40 }.")
        return at_most_one(self, "below_cm", "below_in")


class PlotSettings(SizeSettings, SheetSettings):
    """The section ``[plots]``: the plot sheet, and the design that all plots share."""

    file: Files
    """The [plot sheet](field.md#plot-sheet), or several."""
    crs: str | None = None
    """The file's CRS, overruling any that it carries."""
    date: DateText | None = None
    """The day, year or range of the field work, or a column that has each plot's. By default, a
    column such as `date` or `year` of either table."""
    group: str | None = None
    """A column of clusters, which are held out whole."""
    sample: Literal["purposive", "random"] = "purposive"
    """`random` adds a design-based check of the totals, and the estimate from the plots alone."""
    strata: str | None = None
    """A plot or stand column of the [strata](stands.md#the-design-based-check) in which the plots
    were drawn."""
    search_m: float = Field(default=10, ge=0, le=30)
    """How far [mapped stems](plots.md) may move a plot: 0 to 30 m."""
    baf_m2_ha: PositiveFloat | None = None
    """The prism's basal area factor, where the sheet gives none."""
    baf_ft2_ac: PositiveFloat | None = None
    """The prism's basal area factor in square feet per acre."""

    @property
    def prism_m2_ha(self) -> float | None:
        """The basal area factor in m²/ha, in whichever unit it was given, or None."""
        if self.baf_ft2_ac:
            return self.baf_ft2_ac * FOOT_M**2 / ACRE_HA
        return self.baf_m2_ha

    @model_validator(mode="after")
    def _has_one_factor(self) -> Self:
        """Refuse a prism factor that is given in both units."""
        return at_most_one(self, "baf_m2_ha", "baf_ft2_ac")


class TreeSettings(EquationSettings, SheetSettings):
    """The section ``[trees]``: the tree sheet, its codes, and the equations for its trees."""

    file: Files
    """The [tree sheet](field.md#tree-sheet), or several."""
    class_unit: Literal["cm", "mm", "in"] | None = None
    """For a sheet that counts trees by diameter class: the classes' unit, `cm`, `mm` or `in`."""
    groups: dict[str, list[Code]] = {}
    """Species groups, such as `softwood = ["PIAB", "ABAL"]`."""
    live: list[Code] = []
    """Status codes of live trees; `"*"` is any not listed as dead."""
    dead: list[Code] = []
    """Status codes of trees that are dead or gone."""
    cut: list[Code] = []
    """Status codes of trees that were cut, which [growth](growth.md) must not take for deaths."""
    subplots: list[Subplot] = []
    """[Nested plots](field.md#plot-designs) for small trees."""

    @model_validator(mode="after")
    def _has_no_repeats(self) -> Self:
        """Refuse a status that is both live and dead, and two subplots with the same limit."""
        refuse_repeats([*set(self.live), *set(self.dead)], "is listed as both live and dead")
        refuse_repeats([*set(self.live), *set(self.cut)], "is listed as both live and cut")
        limits = [f"{subplot.limit_cm:g} cm" for subplot in self.subplots]
        refuse_repeats(limits, "limits two subplots")
        return self


class StandSettings(Section):
    """The section ``[stands]``: the stand polygons and the forest mask."""

    file: ProjectPath | None = None
    """A file of stand polygons."""
    layer: Names | None = None
    """The layer or layers of the stands."""
    where: Where = {}
    """The features to use, as in `{ OWNER = [1, 5] }`."""
    crs: str | None = None
    """The file's CRS, overruling any that it carries."""
    id: Names = "stand_id"
    """The column, or columns, naming each stand."""
    group: str | None = None
    """A column that groups stands for totals, such as the owner."""
    mask: ProjectPath | None = None
    """A file of forest polygons. Nothing is predicted outside them."""
    mask_layer: Names | None = None
    """The mask's layer or layers."""
    mask_where: Where = {}
    """The mask's features. Without a `mask`, they come from `file`."""
    mask_crs: str | None = None
    """The mask's CRS, overruling any that it carries."""

    @model_validator(mode="before")
    @classmethod
    def _take_mask_from_stand_file(cls, given: Any) -> Any:
        """Let ``mask_where`` without a ``mask`` choose features of the stand file."""
        if isinstance(given, dict) and given.get("mask_where") and not given.get("mask"):
            fallbacks = {"mask": "file", "mask_layer": "layer", "mask_crs": "crs"}
            return given | {
                key: given.get(key) or given.get(fallback) for key, fallback in fallbacks.items()
            }
        return given

    @model_validator(mode="after")
    def _has_a_file(self) -> Self:
        """Require a stand file, unless the section gives only a mask."""
        is_only_a_mask = self.mask and not (self.group or self.where)
        if not (self.file or is_only_a_mask):
            raise ValueError("'file' is missing. Only a 'mask' can do without it.")
        return self
