"""``standwise metrics``: compute the metrics of lidar, for every cell or for plots.

A *metric* is a summary of the returns over a plot or a cell, such as a height percentile. A
*catalog* is the list of the point cloud files, with their headers and the way to read them.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from standwise.errors import InputError
from standwise.execution import Compute
from standwise.io.files import Paths
from standwise.io.las.catalog import CEILING_M, Catalog
from standwise.io.las.classes import Classes
from standwise.io.las.opening import open_lidar
from standwise.io.staging import cache_folder, staged
from standwise.io.within import land_on
from standwise.lidar.metrics import MetricOptions, find_metric, metric_names
from standwise.notes import Findings
from standwise.progress import announce, tell_notes
from standwise.sources.clouds.cells import MeasuredCells, measure_cells
from standwise.sources.clouds.job import Surfaces
from standwise.sources.clouds.plots import measure_plots, plot_returns

if TYPE_CHECKING:
    import pandas as pd
    import shapely

    from standwise.sources.canopy.cells import CanopyCells
    from standwise.sources.canopy.mosaic import CanopyMosaic

__all__ = ["measure_cells", "measure_lidar", "measure_plots", "open_lidar", "plot_returns"]


def measure_lidar(
    lidar: Paths,
    out: str | Path,
    *,
    plots: str | Path | None = None,
    cell_m: float = 20,
    metrics: str | Sequence[str] = "core",
    crs: str | None = None,
    heights: str = "elevation",
    ground: Paths = "auto",
    classes: Classes | None = None,
    canopy: bool = False,
    canopy_unit: str | None = None,
    ceiling_m: float = CEILING_M,
    options: MetricOptions | None = None,
    surfaces: Surfaces | None = None,
    within: str | Path | None = None,
    compute: Compute | None = None,
) -> "MeasuredCells | CanopyCells | pd.DataFrame":
    """Compute the metrics of point clouds or canopy rasters, for every cell or for some plots.

    Parameters
    ----------
    lidar
        Point clouds or canopy rasters: files, folders or patterns. Clouds may be at addresses.
    out
        The folder for ``metrics.tif``, or with ``plots``, for ``plot_metrics.csv``.
    plots
        A sheet or layer of plots, to be measured in place of the cells.
    cell_m
        The size of the cells in metres.
    metrics
        The name of a set of metrics, such as ``core`` or ``all``, or a list of metrics.
    crs
        The CRS of files that record none. Clouds in degrees or Web Mercator are reprojected to it.
    heights, ground, classes
        How point clouds are read, as in ``[lidar]``.
    canopy
        Whether ``lidar`` is rasters of canopy height, or with terrain rasters as ``ground``, of
        the surface's elevation.
    canopy_unit
        The unit of those rasters' values, such as ``cm`` or ``ft``, if they do not record it.
    ceiling_m
        Returns that are higher than this above the ground are dropped as noise.
    options
        The cutoffs, strata and other choices by which metrics are computed.
    surfaces
        The terrain and canopy height rasters to write along with the cells.
    within
        A polygon file, to whose land the cells are limited. Plots are measured wherever they lie.
    compute
        Where the work runs. By default, on all the cores of this machine.

    Returns
    -------
    MeasuredCells or pandas.DataFrame
        What was written: the cells, or the table of plots.
    """
    options, surfaces = options or MetricOptions(), surfaces or Surfaces()
    names = metric_names(metrics, options) if isinstance(metrics, str) else tuple(metrics)
    if plots is not None and surfaces.names:
        raise InputError(
            "Terrain and canopy-height rasters are made along with cells, not plots. Run the "
            "command once with --plots and once without."
        )
    out, compute = Path(out), compute or Compute()
    if canopy:
        from standwise.sources.canopy.mosaic import open_canopy

        if surfaces.names:
            raise InputError("Terrain and canopy-height rasters are made only from point clouds.")
        mosaic = open_canopy(lidar, crs, heights, ceiling_m, ground=ground, unit=canopy_unit)
        tell_notes(mosaic.notes)
        names = _canopy_names(mosaic, names, options, is_set=isinstance(metrics, str))
        if plots is not None:
            return _write_canopy_plots(mosaic, Path(plots), crs, out, names, options)
        land = land_on(within, crs, mosaic.crs, mosaic.footprint)
        return _write_canopy_cells(mosaic, cell_m, out, names, options, compute, land)
    catalog = open_lidar(
        lidar, crs, heights, ceiling_m, ground=ground, classes=classes, within=within
    )
    tell_notes(catalog.notes)
    if plots is not None:
        placed, findings = plots_on(catalog, plots, crs), Findings()
        measure = partial(measure_plots, catalog, placed, names, options, compute, None, findings)
        return _write_plots(measure, findings, Path(plots), out, options)
    replaces = [f"{name}.tif" for name in ("metrics", *surfaces.names)]
    with staged(out, "metrics", replaces=replaces) as folder:
        cache = cache_folder(out) / "metrics"
        cells = measure_cells(catalog, cell_m, names, options, cache, compute, surfaces=surfaces)
        cells.write(folder / "metrics.tif")
        written = [folder / "metrics.tif", *cells.write_surfaces(folder)]
    tell_notes(cells.notes)
    announce(f"Wrote {', '.join(str(out / path.name) for path in written)}")
    return cells


def plots_on(catalog: Catalog, path: str | Path, crs: str | None = None) -> "pd.DataFrame":
    """Read plots into the lidar's CRS. ``crs`` is that of their file, if it records none."""
    from standwise.io.las.points import headers_hold
    from standwise.io.sheets.plots import read_plots

    survey = read_plots(
        path,
        crs,
        to_crs=catalog.crs,
        footprint=catalog.footprint,
        # If the plots seem to miss the lidar, this tells whether the headers' bounds are true.
        headers_hold=lambda: headers_hold(catalog.files),
    )
    tell_notes(survey.notes)
    return survey.plots


def _canopy_names(
    mosaic: "CanopyMosaic", names: Sequence[str], options: MetricOptions, is_set: bool
) -> tuple[str, ...]:
    """Return the metrics of a set that canopy rasters give. Refuse a named one that they lack."""
    from standwise.sources.canopy.metrics import absence_error

    errors = {}
    for name in names:
        errors[name] = absence_error(name, options, mosaic.pixel_m, mosaic.terrain is not None)
        if not errors[name]:
            find_metric(name, options)  # This refuses an unknown name before any work is done.
    if all(errors.values()) or (any(errors.values()) and not is_set):
        raise InputError(next(filter(None, errors.values()), "No metrics were asked for."))
    return tuple(name for name in errors if not errors[name])


def _write_canopy_cells(
    mosaic: "CanopyMosaic",
    cell_m: float,
    out: Path,
    names: Sequence[str],
    options: MetricOptions,
    compute: Compute,
    land: "shapely.Geometry | None",
) -> "CanopyCells":
    """Measure the cells of canopy rasters, and write ``metrics.tif``."""
    from standwise.sources.canopy.cells import measure_canopy_cells

    with staged(out, "metrics", [tile.path for tile in mosaic.tiles], ["metrics.tif"]) as folder:
        cache = cache_folder(out) / "metrics"
        cells = measure_canopy_cells(mosaic, cell_m, names, options, cache, compute, land)
        cells.write(folder / "metrics.tif")
    tell_notes(cells.notes)
    announce(f"Wrote {out / 'metrics.tif'}")
    return cells


def _write_canopy_plots(
    mosaic: "CanopyMosaic",
    sheet: Path,
    crs: str | None,
    out: Path,
    names: Sequence[str],
    options: MetricOptions,
) -> "pd.DataFrame":
    """Measure the plots of a sheet on canopy rasters, and write ``plot_metrics.csv``."""
    from standwise.io.sheets.plots import read_plots
    from standwise.sources.canopy.plots import measure_canopy_plots

    survey = read_plots(sheet, crs, to_crs=mosaic.crs, footprint=mosaic.footprint)
    tell_notes(survey.notes)
    measure = partial(measure_canopy_plots, mosaic, survey.plots, names, options)
    return _write_plots(measure, Findings(), sheet, out, options)


def _write_plots(
    measure: Callable[[], "pd.DataFrame"],
    findings: Findings,
    sheet: Path,
    out: Path,
    options: MetricOptions,
) -> "pd.DataFrame":
    """Measure the plots, write ``plot_metrics.csv``, and return its table.

    ``findings`` are those to which ``measure`` adds its notes.
    """
    from standwise.io.outputs import write_tables

    with staged(out, "plot-metrics", [sheet], ["plot_metrics.csv"]) as folder:
        table = measure()
        names = table.columns.drop("status")
        # Metrics that are counts are written as whole numbers, even where some plots lack them.
        counts = {name: "Int64" for name in names if find_metric(name, options).is_count}
        write_tables(folder, {"plot_metrics": table.astype(counts).reset_index()})
    unused = table["status"][table["status"] != "ok"].value_counts()
    tell_notes(findings.notes)
    tell_notes([f"Plots with the status '{status}': {count}." for status, count in unused.items()])
    announce(f"Wrote {out / 'plot_metrics.csv'}")
    return table
