"""Lidar from a list of paths, whichever kind it is."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from standwise.execution import Compute
from standwise.io.files import CLOUD_SUFFIXES, RASTER_SUFFIXES, Paths, as_paths
from standwise.io.las.catalog import open_lidar
from standwise.io.metric_rasters import open_rasters
from standwise.io.staging import cache_folder
from standwise.lidar.metrics import MetricOptions
from standwise.sources.clouds.source import Clouds
from standwise.sources.rasters import Rasters


def open_source(
    paths: Paths,
    out: Path,
    compute: Compute,
    crs: str | None = None,
    bands: Sequence[str] | None = (),
    options: MetricOptions | None = None,
    **reading: Any,
) -> Clouds | Rasters:
    """Rasters if the paths name nothing else. ``reading`` goes to ``open_lidar``."""
    paths = as_paths(paths)
    if all(map(_names_rasters, paths)):
        return Rasters(open_rasters(paths, crs, bands))
    catalog = open_lidar(paths, crs, **reading)
    return Clouds(catalog, options or MetricOptions(), cache_folder(out) / "inventory", compute)


def _names_rasters(path: Path) -> bool:
    files = path.rglob("*") if path.is_dir() else [path]
    suffixes = {file.suffix.lower() for file in files}
    return suffixes.isdisjoint(CLOUD_SUFFIXES) and not suffixes.isdisjoint(RASTER_SUFFIXES)
