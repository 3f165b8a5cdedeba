"""Lidar from a list of paths, whichever kind it is."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from standwise.execution import Compute
from standwise.io.files import Paths, as_paths
from standwise.io.las.catalog import open_lidar
from standwise.io.metric_rasters import SUFFIXES, open_rasters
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
    """Rasters if all the paths end as rasters do. ``reading`` goes to ``open_lidar``."""
    paths = as_paths(paths)
    if all(path.suffix.lower() in SUFFIXES for path in paths):
        return Rasters(open_rasters(paths, crs, bands))
    catalog = open_lidar(paths, crs, **reading)
    return Clouds(catalog, options or MetricOptions(), cache_folder(out) / "inventory", compute)
