"""``standwise metrics``."""

from typing import Annotated, Literal

from cyclopts import Parameter

from standwise.cli import options
from standwise.errors import InputError

Switch = Annotated[bool, Parameter(negative="", show_default=False)]


def metrics(
    lidar: options.Lidar,
    /,
    *,
    out: options.Out,
    plots: options.Plots = None,
    cell: options.Cell = 20,
    set: Literal["core", "all"] = "core",
    reading: options.LidarOptions = options.DEFAULT_LIDAR_OPTIONS,
    rasters: options.CanopyOptions = options.DEFAULT_CANOPY_OPTIONS,
    cutoff: options.Cutoff = 1.5,
    cover_cutoff: float | None = None,
    strata: str | None = None,
    dark_intensity: float | None = None,
    ceiling: options.Ceiling = 120,
    terrain: Switch = False,
    canopy_height: Switch = False,
    pixel: float = 1,
    computing: options.ComputeOptions = options.DEFAULT_COMPUTE_OPTIONS,
) -> None:
    """Measure lidar: metrics.tif for every cell, or plot_metrics.csv for plots.

    Parameters
    ----------
    set
        The metrics to compute.
    cover_cutoff
        Returns above this height count as cover. Default: the cutoff.
    strata
        The heights that divide the strata. Default: 0.15,1.37,5,10,20,30.
    dark_intensity
        Adds no_foliage to the set all: the share of canopy first returns darker than this.
    terrain
        Also write terrain.tif, the elevation of the ground.
    canopy_height
        Also write canopy_height.tif, the highest return in each pixel.
    pixel
        The pixel size of those two rasters, in metres.
    """
    from standwise.lidar.metrics.options import FUSION_STRATA_M, MetricOptions
    from standwise.workflow.measure import Surfaces, measure_lidar

    strata_m = FUSION_STRATA_M if strata is None else _parse_strata(strata)
    measure_lidar(
        lidar,
        out,
        plots=plots,
        cell_m=cell,
        metrics=set,
        **reading.arguments(),
        **rasters.arguments(),
        ceiling_m=ceiling,
        options=MetricOptions(cutoff, cover_cutoff, strata_m, dark_intensity),
        surfaces=Surfaces(terrain, canopy_height, pixel),
        compute=computing.compute(),
    )


def _parse_strata(text: str) -> tuple[float, ...]:
    """Return the heights in the text of ``--strata``, in metres."""
    try:
        return tuple(float(part) for part in text.split(","))
    except ValueError as error:
        raise InputError(
            f"--strata is '{text}', but it must be heights with commas between, such as 2,5,10."
        ) from error
