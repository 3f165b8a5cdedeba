"""The kinds of lidar, and the choice among them. This is the only code that tells them apart.

Lidar comes as point clouds, as rasters of canopy height, or as rasters of ready-made metrics.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path

import shapely

from standwise.dates import DateRange
from standwise.errors import InputError
from standwise.execution import Compute
from standwise.io.files import CLOUD_SUFFIXES, RASTER_SUFFIXES, Paths, find_files
from standwise.io.las.catalog import CEILING_M
from standwise.io.las.classes import Classes
from standwise.io.las.opening import open_lidar
from standwise.io.metric_rasters import open_rasters
from standwise.io.remote.address import Location
from standwise.io.staging import cache_folder
from standwise.io.within import WithinSetting, land_on
from standwise.lidar.metrics import MetricOptions
from standwise.sources.canopy.metrics import canopy_metrics
from standwise.sources.canopy.mosaic import open_canopy
from standwise.sources.canopy.source import CanopyRasters
from standwise.sources.canopy.tiles import CanopyTile, as_canopy_tile
from standwise.sources.clouds.job import Surfaces
from standwise.sources.clouds.source import Clouds, cloud_metrics
from standwise.sources.rasters import Rasters
from standwise.sources.source import CANOPY_RASTERS, METRIC_RASTERS, POINT_CLOUDS, Lidar


@dataclass(frozen=True)
class LidarRequest:
    """The lidar to open, and how to read it. Each kind of lidar takes the fields that it needs.

    Fields without a docstring are the settings of ``[lidar]``, or the project's ``crs``.
    """

    paths: Sequence[Location]
    output: Path
    """The folder of the results, in which checkpoints are kept."""
    compute: Compute = field(default_factory=Compute)
    key: str | None = None
    """The key of ``[lidar]`` that lists the paths. It is None if they come from a command."""
    crs: str | None = None
    heights: str = "elevation"
    ground: Paths = "auto"
    classes: Classes | None = None
    ceiling_m: float = CEILING_M
    within: WithinSetting = None
    rim_cells: int = 0
    """So many cells are needed around those that touch the land of ``within``."""
    bands: Sequence[str] | None = ()
    """Names for bands that have none. With None, such bands are numbered."""
    canopy: bool = False
    """Whether the paths of a command are canopy rasters, which no file says of itself."""
    canopy_unit: str | None = None
    min_pixel_m: float | None = None
    """Canopy rasters with finer pixels are read in pixels of this size."""
    options: MetricOptions | None = None
    """How metrics are to be computed. With None, the defaults serve."""
    surfaces: Surfaces = field(default_factory=Surfaces)
    """The terrain and canopy height rasters to write."""
    metric_set: str = "core"
    """The metrics to write, besides those that the model needs."""
    cover: str | None = None
    """The metric of canopy cover, if its name does not tell."""
    expects_own_metrics: bool = False
    """Whether any ready-made metrics are taken to be a ``metrics.tif`` from Standwise."""
    is_compared: bool = False
    """Whether the lidar will be compared with another flight, and so must give its surface."""
    cache_name: str = "inventory"
    """The folder of its checkpoints, within the cache."""
    dates: DateRange | None = None
    """When the user says that the lidar was flown, which overrules its files."""


@dataclass(frozen=True)
class LidarKind:
    """A row of ``LIDAR_KINDS``."""

    key: str
    """The key of ``[lidar]`` under which a project lists such files."""
    recognises: Callable[[Path], bool]
    """Returns whether a file, folder or pattern is of this kind."""
    open: Callable[[LidarRequest], Lidar]
    usual_metrics: Callable[[MetricOptions], tuple[str, ...]] | None = None
    """Returns the metrics that such lidar gives. It is None if only its files can tell."""


def open_source(request: LidarRequest) -> Lidar:
    """Open the lidar, whichever kind it is."""
    return _kind_of(request).open(request)


def usual_metrics(request: LidarRequest) -> tuple[str, ...] | None:
    """Return the metrics that the lidar would give, if they are known without opening it."""
    find_metrics = _kind_of(request).usual_metrics
    return find_metrics(request.options or MetricOptions()) if find_metrics else None


def likely_canopy_tiles(paths: Sequence[Location]) -> list[CanopyTile]:
    """Return the tiles that some paths stand for, if every file could be a canopy raster."""
    try:
        files = find_files(paths, (*CLOUD_SUFFIXES, *RASTER_SUFFIXES), "lidar", nested=True)
    except InputError:
        return []
    tiles = list(filter(None, takewhile(bool, map(as_canopy_tile, files))))
    return tiles if len(tiles) == len(files) else []


def _kind_of(request: LidarRequest) -> LidarKind:
    """Return the last kind that recognises all the paths.

    If no kind does, the first is returned, so that it can say what is wrong with them.
    """
    # A project's key names the kind. Paths from a command have no key, and may be of any kind.
    key = "canopy" if request.canopy else request.key
    kinds = [kind for kind in LIDAR_KINDS.values() if key in (None, kind.key)]
    local = [path for path in request.paths if isinstance(path, Path)]
    if len(local) < len(request.paths):
        return kinds[0]  # Only point clouds are read from addresses.
    recognising = (kind for kind in reversed(kinds) if all(map(kind.recognises, local)))
    return next(recognising, kinds[0])


def _open_clouds(request: LidarRequest) -> Clouds:
    catalog = open_lidar(
        request.paths,
        request.crs,
        request.heights,
        request.ceiling_m,
        ground=request.ground,
        classes=request.classes,
        within=request.within,
    )
    return Clouds(
        replace(catalog, rim_cells=request.rim_cells),
        options=request.options or MetricOptions(),
        cache=cache_folder(request.output) / request.cache_name,
        compute=request.compute,
        surfaces=request.surfaces,
        keeps_pulses=request.is_compared,
        metric_set=request.metric_set,
        stated_dates=request.dates,
    )


def _open_canopy_rasters(request: LidarRequest) -> CanopyRasters:
    mosaic = open_canopy(
        request.paths,
        request.crs,
        request.heights,
        request.ceiling_m,
        ground=request.ground,
        unit=request.canopy_unit,
        min_pixel_m=request.min_pixel_m,
    )
    return CanopyRasters(
        mosaic,
        options=request.options or MetricOptions(),
        cache=cache_folder(request.output) / request.cache_name,
        compute=request.compute,
        metric_set=request.metric_set,
        stated_dates=request.dates,
        land=land_on(request.within, request.crs, mosaic.crs, mosaic.footprint),
        rim_cells=request.rim_cells,
    )


def _open_metric_rasters(request: LidarRequest) -> Rasters:
    rasters = open_rasters(request.paths, request.crs, request.bands)
    grid = rasters.grid
    return Rasters(
        rasters,
        cover=request.cover,
        are_own_metrics=request.expects_own_metrics,
        stated_dates=request.dates,
        land=land_on(request.within, request.crs, grid.crs, shapely.box(*grid.bounds)),
        rim_cells=request.rim_cells,
    )


def _holds_only_rasters(path: Path) -> bool:
    """Return whether a path is a raster, or a folder with rasters and no point clouds."""
    files = path.rglob("*") if path.is_dir() else [path]
    suffixes = {file.suffix.lower() for file in files}
    return suffixes.isdisjoint(CLOUD_SUFFIXES) and not suffixes.isdisjoint(RASTER_SUFFIXES)


LIDAR_KINDS = {
    POINT_CLOUDS: LidarKind("files", lambda path: True, _open_clouds, cloud_metrics),
    CANOPY_RASTERS: LidarKind("canopy", lambda path: False, _open_canopy_rasters, canopy_metrics),
    METRIC_RASTERS: LidarKind("rasters", _holds_only_rasters, _open_metric_rasters),
}
"""The kinds of lidar, from the most general to the most particular."""
