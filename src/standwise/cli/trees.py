"""``standwise trees``."""

from pathlib import Path

from standwise.cli import options
from standwise.cli.metrics import Switch


def trees(
    lidar: options.Lidar,
    /,
    *,
    out: options.Out,
    crowns: Switch = False,
    results: Path | None = None,
    min_height: float = 5,
    reading: options.LidarOptions = options.DEFAULT_LIDAR_OPTIONS,
    rasters: options.CanopyOptions = options.DEFAULT_CANOPY_OPTIONS,
    ceiling: options.Ceiling = 120,
    computing: options.ComputeOptions = options.DEFAULT_COMPUTE_OPTIONS,
) -> None:
    """Find single trees: trees.gpkg, with each tree's top, height and crown area.

    Parameters
    ----------
    crowns
        Also write the outline of each crown.
    results
        The output folder of run or apply. It gives each tree its stand, diameter and amounts.
    min_height
        Leave out trees that are lower than this many metres.
    """
    from standwise.workflow.trees.command import find_trees

    find_trees(
        lidar,
        out,
        crowns=crowns,
        results=results,
        min_height_m=min_height,
        **reading.arguments(),
        **rasters.arguments(),
        ceiling_m=ceiling,
        compute=computing.compute(),
    )
