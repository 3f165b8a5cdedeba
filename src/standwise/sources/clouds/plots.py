"""Measure the metrics of plots, decoding only the files that they need.

An *excerpt* is the part of a file that lies around the plots, which is kept in the cache. A *tally*
counts what happened to the returns, and becomes the notes. Boxes and outlines are in *ticks* of 0.1
mm, with y pointing south. A file is referred to by its position in the catalog.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import OUTLIER_REACH, REACH, TICKS
from standwise.errors import InputError
from standwise.execution import Compute, WorkerPool
from standwise.io.cache_claims import claiming
from standwise.io.las.catalog import MAX_COORDINATE_M, Catalog
from standwise.io.las.selection import opened_for
from standwise.lidar.metrics import MetricOptions, compute_metrics, fields_for, find_metric
from standwise.notes import Findings
from standwise.returns import Returns
from standwise.sources.clouds.job import RETURNS_PER_WORKER, Excerpts
from standwise.sources.clouds.notes import classifier_returns, review_tallies
from standwise.sources.clouds.reader import (
    ClippedPlot,
    PlotReader,
    area_around,
    files_around,
    files_within,
)

if TYPE_CHECKING:
    import pandas as pd

    from standwise.lidar.plots import Outline

DEFAULT_OPTIONS, DEFAULT_COMPUTE = MetricOptions(), Compute()
MAX_PLOT_WIDTH_M = 1000
BYTES_PER_HELD_RETURN = 40
"""The memory that one return around the plots takes while the plots are measured."""
SEARCH_REACH = 1000 * TICKS
"""Files this near a plot that lacks returns are decoded too, in case their headers are wrong."""


def measure_plots(
    catalog: Catalog,
    plots: "pd.DataFrame",
    names: Sequence[str],
    options: MetricOptions = DEFAULT_OPTIONS,
    compute: Compute = DEFAULT_COMPUTE,
    cache: Path | None = None,
    findings: Findings | None = None,
) -> "pd.DataFrame":
    """Measure lidar metrics on plots.

    Parameters
    ----------
    catalog
        The lidar, from ``open_lidar``.
    plots
        A table indexed by plot id. It has ``x`` and ``y`` in the catalog's CRS, and ``area_m2``.
        It may have ``outline``, a polygon that replaces the circle.
    names
        The metrics to compute.
    options
        The cutoffs and other settings of the metrics.
    compute
        Where the work runs.
    cache
        A folder in which the returns around the plots are kept for later calls.
    findings
        If given, it receives notes on what was dropped or lacking in the lidar.

    Returns
    -------
    pandas.DataFrame
        A row for every plot, with its ``status`` and its metrics. The metrics are missing unless
        the status is ``ok``.
    """
    for name in names:
        find_metric(name, options)  # This refuses an unknown name before any work is done.
    returns, status = plot_returns(
        catalog, plots, fields_for(names), compute, cache, findings=findings
    )
    return plot_table(returns, status, names, options)


def plot_table(
    returns: Returns, status: "pd.Series", names: Sequence[str], options: MetricOptions
) -> "pd.DataFrame":
    """Return the table of ``measure_plots``, given the result of ``plot_returns``."""
    import pandas as pd

    names = list(dict.fromkeys(names))
    table = pd.DataFrame(compute_metrics(returns, names, options), status.index, names)
    table.insert(0, "status", status)
    return table


def plot_returns(
    catalog: Catalog,
    plots: "pd.DataFrame",
    fields: Collection[str] = (),
    compute: Compute = DEFAULT_COMPUTE,
    cache: Path | None = None,
    least_covered: float | None = None,
    findings: Findings | None = None,
) -> tuple[Returns, "pd.Series"]:
    """Return the lidar returns within each plot, with their heights above the ground.

    Parameters
    ----------
    catalog, plots, compute, cache, findings
        As for ``measure_plots``.
    fields
        The optional fields of ``Returns`` to fill, such as ``intensity``, ``x`` and ``y``.
    least_covered
        The share of a plot that must be scanned for its status to be ``ok``, in place of the
        usual share.

    Returns
    -------
    returns : Returns
        The returns of the plots, in the order of the table. A plot has none unless it is ``ok``.
    status : pandas.Series
        For each plot: ``ok``, ``off the lidar``, ``partly covered`` or ``no ground``.
    """
    import pandas as pd

    from standwise.lidar.plots import join_units

    outlines, excerpts = plan_excerpts(catalog, plots, cache)
    if least_covered is not None:
        outlines = [replace(outline, min_covered_share=least_covered) for outline in outlines]
    # Cached excerpts always have the intensity, because a later call may ask for it.
    with_intensity = cache is not None or "intensity" in fields
    reader = PlotReader(with_plots(catalog, excerpts), excerpts, with_intensity)
    with claiming(excerpts.folder, (file.path for file in catalog.files)) as checkpoints:
        clipped = _read_and_clip(reader, outlines, fields, compute)
        checkpoints.update(reader.checkpoints())
    returns, statuses, tallies = zip(*clipped, strict=True)
    status = pd.Series(statuses, plots.index.rename("plot_id"), name="status")

    # Only files with returns for the plots are reported, so a cache does not change the notes.
    used_files: set[int] = set()
    for outline in outlines:
        used_files |= reader.files_meeting(outline.box.padded(REACH))
    file_tallies = {file: reader.tallies[file] for file in used_files}
    notes = review_tallies(reader.catalog, file_tallies, sum(tallies, Counter()))
    if findings is not None:
        findings.notes += notes
    return join_units(returns), status


def with_plots(catalog: Catalog, excerpts: Excerpts) -> Catalog:
    """Return the catalog with the files near the plots opened, and the plots as its last area."""
    area = area_around(excerpts.boxes, excerpts.to_classify)
    opened = opened_for(catalog, excerpts.boxes)
    return replace(opened, earlier_areas=(*catalog.earlier_areas, area))


def _read_and_clip(
    reader: PlotReader, outlines: list["Outline"], fields: Collection[str], compute: Compute
) -> list[ClippedPlot]:
    """Read the files that the plots need and the cache lacks, and clip every plot.

    A file's header gives its bounds, which may be wrong. So three sets of uncached files are read:

    - ``needed``: their headers put them near a plot.
    - ``misplaced``: a sample of their returns lies outside their header's bounds.
    - ``searched``: the rest that lie within ``SEARCH_REACH`` of a plot that still lacks returns.

    The bounds of remote files and of an octree's nodes are trusted, so those are only ever needed.
    """
    from standwise.lidar.plots import OFF_LIDAR, PARTLY_COVERED

    catalog, excerpts = reader.catalog, reader.excerpt_spec
    uncached = reader.load_cached()
    needed = uncached & files_around(catalog, excerpts.boxes, excerpts.to_classify)
    doubted = {file for file in uncached - needed if not catalog.files[file].is_trusted}
    _check_memory(catalog, excerpts.boxes, compute)
    useful_workers = sum(catalog.files[file].count for file in needed) // RETURNS_PER_WORKER
    # If the cache has every file, there is no work for which to connect to a cluster.
    with WorkerPool(compute if needed or doubted else DEFAULT_COMPUTE, useful_workers) as workers:
        # Read the files that their headers put near the plots, and any whose headers are wrong.
        reader.read(workers, needed, "Reading the plots' lidar")
        misplaced = reader.files_with_wrong_bounds(workers, doubted)
        title = "Reading files whose header bounds are wrong"
        reader.read(workers, misplaced, title, skip_damaged=True)
        clipped = [reader.clip(outline, fields) for outline in outlines]

        # A sample can miss a wrong header, so search the files around the plots that lack returns.
        uncovered_boxes = [
            outline.box
            for outline, plot in zip(outlines, clipped, strict=True)
            if plot.status in (OFF_LIDAR, PARTLY_COVERED)
        ]
        nearby = files_within(catalog, np.array(uncovered_boxes, np.int64), SEARCH_REACH)
        searched = (doubted - misplaced) & nearby
        title = "Looking further for plots that lack returns"
        reader.read(workers, searched, title, skip_damaged=True)
        # Only a file with returns outside its header's bounds can have added any to the plots.
        if any(reader.tallies[file]["out_of_bounds"] for file in searched & set(reader.tallies)):
            clipped = [reader.clip(outline, fields) for outline in outlines]

        # Where the ground has to be classified, the plots need wider surroundings.
        to_classify = [
            index
            for index, plot in enumerate(clipped)
            if excerpts.to_classify or classifier_returns(plot.tally)
        ]
        if reader.read_for_classifying(workers, [outlines[index].box for index in to_classify]):
            for index in to_classify:
                clipped[index] = reader.clip(outlines[index], fields)
    return clipped


def plan_excerpts(
    catalog: Catalog, plots: "pd.DataFrame", cache: Path | None
) -> tuple[list["Outline"], Excerpts]:
    """Return the outline of each plot, and which returns to set aside for the plots."""
    if not len(plots):
        raise InputError("There are no plots to measure.")
    polygons = plots["outline"] if "outline" in plots else [None] * len(plots)
    rows = zip(plots.index, plots["x"], plots["y"], plots["area_m2"], polygons, strict=True)
    outlines = [
        _plot_outline(plot_id, x, y, area_m2, polygon, catalog.unit_m)
        for plot_id, x, y, area_m2, polygon in rows
    ]
    folder = None if cache is None else Path(cache).absolute() / "plots"
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
    boxes = np.unique(np.array([outline.box for outline in outlines], np.int64), axis=0)
    # Ground is always classified if that is asked for, and may be to check terrain rasters.
    to_classify = catalog.ground not in ("auto", "delivered")
    return outlines, Excerpts(boxes, folder, to_classify)


def _plot_outline(
    plot_id: str, x: float, y: float, area_m2: float, polygon: object, unit_m: float
) -> "Outline":
    """Return a plot's outline in ticks. It is a circle, unless ``polygon`` is a geometry."""
    from standwise.lidar.plots import Outline

    if not (max(abs(x), abs(y)) * unit_m < MAX_COORDINATE_M and np.isfinite(x + y)):
        raise InputError(
            f"Plot {plot_id} is at X {x}, Y {y}. Give it coordinates in the lidar's CRS."
        )
    east, north = round(x * unit_m * TICKS), round(y * unit_m * TICKS)
    centred_polygon = None
    if hasattr(polygon, "bounds"):  # A plot without a polygon has None or NaN.
        import shapely

        # The corners are rounded as the returns are, so that a return on an edge stays inside.
        in_ticks = shapely.transform(polygon, lambda points: np.rint(points * unit_m * TICKS))
        centred_polygon = shapely.transform(in_ticks, lambda points: points - (east, north))
        area_m2 = centred_polygon.area / TICKS**2
    if not 0 < area_m2 < np.inf:
        raise InputError(f"Plot {plot_id} has the area {area_m2}. Give it radius_m or area_m2.")
    outline = Outline(east, -north, area_m2, centred_polygon)
    left, top, right, bottom = outline.box
    width_m = max(right - left, bottom - top) // TICKS
    if width_m > MAX_PLOT_WIDTH_M:
        raise InputError(
            f"Plot {plot_id} is {width_m:,} m across, but a plot may be {MAX_PLOT_WIDTH_M:,} m at "
            "most. Check its size; for large areas, measure cells instead."
        )
    return outline


def _check_memory(catalog: Catalog, boxes: NDArray[np.int64], compute: Compute) -> None:
    """Refuse plots whose returns would not all fit in memory together.

    Their number is estimated from the mean density of each file.
    """
    lefts, tops, rights, bottoms = (boxes + np.array([-1, -1, 1, 1]) * OUTLIER_REACH).T
    expected_returns = 0.0
    for file in catalog.files:
        left, top, right, bottom = file.box
        widths = np.minimum(rights, right) - np.maximum(lefts, left)
        heights = np.minimum(bottoms, bottom) - np.maximum(tops, top)
        overlap_area = (widths.clip(0).astype(float) * heights.clip(0)).sum()
        expected_returns += file.count * overlap_area / ((right - left) * (bottom - top))
    needed_gb = expected_returns * BYTES_PER_HELD_RETURN / 1e9
    if needed_gb > compute.budget_gb():
        raise InputError(
            f"The plots and their rims hold about {expected_returns:,.0f} returns, which take "
            f"{needed_gb:.1f} GB, and the budget is {compute.budget_gb():.1f} GB. "
            "Measure fewer at a time, or raise --memory."
        )
