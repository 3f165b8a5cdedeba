"""The ``[lidar]`` section."""

from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, model_validator

from standwise.dates import DateRange
from standwise.io.las.catalog import CEILING_M, check_ground
from standwise.io.las.classes import check_classes
from standwise.project.dates import StatedDate, stated_dates
from standwise.project.section import ProjectLocation, ProjectPath, Section

if TYPE_CHECKING:
    from standwise.lidar.metrics import MetricOptions

_as_list = BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
Paths = Annotated[list[ProjectPath], _as_list]
"""A list of paths, which may be written as a single path."""
Locations = Annotated[list[ProjectLocation], _as_list]
"""The same, for paths and addresses."""


class LidarSettings(Section):
    """Where the lidar is, how it is read, and which metrics are computed from it."""

    files: Locations = []
    """LAS or LAZ files, folders, patterns or [addresses](remote.md). Sub-folders count."""
    within: Annotated[
        Literal["stands", "all"] | ProjectPath | None, Field(union_mode="left_to_right")
    ] = None
    """[The land to read](remote.md): a polygon file, `all`, or `stands` (the default if remote)."""
    canopy: Paths = []
    """Instead of files, [rasters of canopy height](canopy.md)."""
    canopy_unit: Literal["m", "dm", "cm", "mm", "ft"] | None = None
    """The unit of those rasters' values, if they record none or a wrong one."""
    rasters: Paths = []
    """Instead of files, [metrics made elsewhere](rasters.md)."""
    bands: list[str] = []
    """Names for the rasters' bands, in order, if the files have none."""
    date: StatedDate | None = None
    """The day, year or range of the flight. By default it comes from the GPS times."""
    heights: Literal["elevation", "above-ground"] = "elevation"
    """What Z holds."""
    ground: Annotated[
        Literal["auto", "delivered", "classify"] | ProjectPath, Field(union_mode="left_to_right")
    ] = "auto"
    """`auto` classifies missing or wrong ground. Or `delivered`, `classify`, or terrain rasters."""
    classes: dict[Literal["ground", "open", "ignore"], list[int]] = {}
    """Replaces the default [class numbers](lidar.md), as in `{ ground = [2], ignore = [7] }`."""
    cell: float | None = Field(None, ge=1, le=500)
    """Cell size in metres. By default it gives the median plot's area, to the half metre."""
    set: Literal["core", "all"] = "core"
    """The metrics to write, besides the model's."""
    cutoff: NonNegativeFloat = 1.5
    """Height statistics use returns above so many metres."""
    cover_cutoff: NonNegativeFloat | None = None
    """The same for cover. By default `cutoff`."""
    strata: list[NonNegativeFloat] | None = None
    """Heights that divide the returns into strata. By default 0.15, 1.37, 5, 10, 20 and 30 m."""
    dark_intensity: NonNegativeFloat | None = None
    """Adds the metric `no_foliage`: the share of the canopy's first returns darker than this."""
    families: tuple[str, str] | None = None
    """The two distributions of [canopy layers](layers.md)."""
    ceiling: PositiveFloat = CEILING_M
    """Returns over this many metres above the ground are noise."""
    terrain: bool = False
    """Also write `terrain.tif`, the elevation of the ground."""
    canopy_height: bool = False
    """Also write `canopy_height.tif`, each pixel's highest return."""
    pixel: float = Field(1.0, ge=0.25, le=5)
    """The pixel size of `terrain.tif` and `canopy_height.tif`, in metres."""

    @model_validator(mode="after")
    def _check_consistent(self) -> Self:
        """Refuse settings that contradict each other."""
        if sum(map(bool, (self.files, self.canopy, self.rasters))) != 1:
            raise ValueError("Give either 'files' or 'rasters' or 'canopy'.")
        if not self.files and (self.terrain or self.canopy_height):
            raise ValueError(f"'terrain' and 'canopy_height' need lidar 'files', not '{self.key}'.")
        if self.canopy_unit and not self.canopy:
            raise ValueError(f"'canopy_unit' is for 'canopy' rasters, not for '{self.key}'.")
        if self.terrain and self.heights != "elevation":
            raise ValueError("'terrain' needs elevations, but heights is \"above-ground\".")
        check_ground(self.ground, self.heights)
        check_classes(self.classes)
        if self.strata is not None or self.families is not None:
            self.options()  # This raises an error if the strata or families are unusable.
        return self

    @property
    def key(self) -> str:
        """The key that lists the paths of the lidar."""
        return next((key for key in ("canopy", "rasters") if getattr(self, key)), "files")

    @property
    def dates(self) -> DateRange | None:
        """The days that ``date`` gives, if it is set."""
        return stated_dates(self.date) if self.date else None

    def options(self) -> "MetricOptions":
        """Return the options for computing metrics that these settings give."""
        from standwise.lidar.metrics.options import FUSION_STRATA_M, MetricOptions

        families = None
        if self.families is not None:
            from standwise.lidar.layers import find_pair

            families = find_pair(self.families, compiled=True).names
        strata = FUSION_STRATA_M if self.strata is None else tuple(self.strata)
        return MetricOptions(self.cutoff, self.cover_cutoff, strata, self.dark_intensity, families)
