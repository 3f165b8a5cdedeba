"""Metrics of plots, from only the files that they need."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import REACH, STRAY_REACH, TICKS
from standwise.errors import InputError
from standwise.execution import Compute, WorkerPool
from standwise.io.cache_claims import claiming
from standwise.io.las.catalog import MAX_COORDINATE_M, Catalog
from standwise.lidar.metrics import MetricOptions, compute_metrics, fields_for, find_metric
from standwise.notes import Findings
from standwise.returns import Returns
from standwise.sources.clouds.job import RETURNS_PER_WORKER, Excerpts
from standwise.sources.clouds.notes import CLASSIFYING, review
from standwise.sources.clouds.reader import PlotReader, files_around, files_within

if TYPE_CHECKING:
    import pandas as pd

    from standwise.lidar.plots import Outline

DEFAULT_OPTIONS, DEFAULT_COMPUTE = MetricOptions(), Compute()
MAX_PLOT_M = 1000
BYTES_PER_HELD_RETURN = 40
DOUBTED_REACH = 1000 * TICKS
"""Within this distance of a plot that lacks returns, a file's header is not taken on trust."""


def measure_plots(
    catalog: Catalog,
    plots: "pd.DataFrame",
    names: Sequence[str],
    options: MetricOptions = DEFAULT_OPTIONS,
    compute: Compute = DEFAULT_COMPUTE,
    cache: Path | None = None,
    findings: Findings | None = None,
) -> "pd.DataFrame":
    """A row for every plot: its ``status`` and, where that is ``ok``, its metrics.

    ``plots`` is indexed by plot id. It has ``x`` and ``y`` in the catalog's CRS, ``area_m2``, and
    optionally ``outline``, a polygon that replaces the circle.
    ``findings`` is told what was dropped or lacking.
    """
    for name in names:
        find_metric(name, options)
    returns, status = plot_returns(
        catalog, plots, fields_for(names), compute, cache, findings=findings
    )
    return plot_table(returns, status, names, options)


def plot_table(
    returns: Returns, status: "pd.Series", names: Sequence[str], options: MetricOptions
) -> "pd.DataFrame":
    """The table of ``measure_plots``, from the result of ``plot_returns``."""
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
    """A unit of returns for each plot, empty unless the plot's status is ``ok``.

    ``least_covered`` is the share of a plot that must be scanned for that, if not the usual one.
    """
    import pandas as pd

    from standwise.lidar.plots import join_units

    outlines, excerpts = plan_excerpts(catalog, plots, cache)
    if least_covered is not None:
        outlines = [replace(outline, min_covered_share=least_covered) for outline in outlines]
    reader = PlotReader(catalog, excerpts, cache is not None or "intensity" in fields)
    with claiming(excerpts.folder, (file.path for file in catalog.files)) as checkpoints:
        units = _cut_plots(reader, outlines, fields, compute)
        checkpoints.update(reader.checkpoints())
    returns, states, tallies = zip(*units, strict=True)
    status = pd.Series(states, plots.index.rename("plot_id"), name="status")
    # Only files with returns for the plots are reported, so a cache does not change the notes.
    near = set().union(*(reader.files_meeting(outline.box.padded(REACH)) for outline in outlines))
    used = {file: reader.tallies[file] for file in near}
    (findings or Findings()).note(*review(catalog, used, sum(tallies, Counter())))
    return join_units(returns), status


def _cut_plots(
    reader: PlotReader, outlines: list["Outline"], fields: Collection[str], compute: Compute
) -> list[tuple[Returns, str, Counter[str]]]:
    """Return each plot's returns, status and tally, reading the files that the cache lacks."""
    from standwise.lidar.plots import OFF_LIDAR, PARTLY_COVERED

    catalog, excerpts = reader.catalog, reader.excerpts
    unread = reader.take_cached()
    needed = unread & files_around(catalog, excerpts.boxes, excerpts.to_classify)
    _check_memory(catalog, excerpts.boxes, compute)
    useful = sum(catalog.files[file].count for file in needed) // RETURNS_PER_WORKER
    with WorkerPool(compute if unread else DEFAULT_COMPUTE, useful) as workers:
        reader.read(workers, needed, "Reading the plots' lidar")
        misplaced = reader.with_wrong_bounds(workers, unread - needed)
        reader.read(workers, misplaced, "Reading files whose header bounds are wrong", False)
        units = [reader.cut(outline, fields) for outline in outlines]
        short = [
            index
            for index, (_, state, _) in enumerate(units)
            if state in (OFF_LIDAR, PARTLY_COVERED)
        ]
        boxes = np.array([outlines[index].box for index in short], np.int64)
        doubted = (unread - needed - misplaced) & files_within(catalog, boxes, DOUBTED_REACH)
        reader.read(workers, doubted, "Looking further for plots that lack returns", False)
        if any(reader.tallies[file]["out_of_bounds"] for file in doubted & set(reader.tallies)):
            units = [reader.cut(outline, fields) for outline in outlines]
        raw = [
            index
            for index, (_, _, tally) in enumerate(units)
            if excerpts.to_classify or any(tally[name] for name in CLASSIFYING)
        ]
        if reader.widen(workers, [outlines[index].box for index in raw]):
            for index in raw:
                units[index] = reader.cut(outlines[index], fields)
    return units


def plan_excerpts(
    catalog: Catalog, plots: "pd.DataFrame", cache: Path | None
) -> tuple[list["Outline"], Excerpts]:
    if not len(plots):
        raise InputError("There are no plots to measure.")
    polygons = plots["outline"] if "outline" in plots else [None] * len(plots)
    rows = zip(plots.index, plots["x"], plots["y"], plots["area_m2"], polygons, strict=True)
    outlines = [_outline(*row, catalog.unit_m) for row in rows]
    folder = None if cache is None else Path(cache).absolute() / "plots"
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
    boxes = np.unique(np.array([outline.box for outline in outlines], np.int64), axis=0)
    return outlines, Excerpts(boxes, folder, catalog.ground not in ("auto", "delivered"))


def _outline(
    name: str, x: float, y: float, area_m2: float, polygon: object, unit_m: float
) -> "Outline":
    from standwise.lidar.plots import Outline

    if not (max(abs(x), abs(y)) * unit_m < MAX_COORDINATE_M and np.isfinite(x + y)):
        raise InputError(f"Plot {name} is at X {x}, Y {y}. Give it coordinates in the lidar's CRS.")
    east, north = round(x * unit_m * TICKS), round(y * unit_m * TICKS)
    local = None
    if hasattr(polygon, "bounds"):
        import shapely

        # On the returns' lattice, so that rounding cannot put one on an edge outside it.
        ticks = shapely.transform(polygon, lambda points: np.rint(points * unit_m * TICKS))
        local = shapely.transform(ticks, lambda points: points - (east, north))
        area_m2 = local.area / TICKS**2
    if not 0 < area_m2 < np.inf:
        raise InputError(f"Plot {name} has the area {area_m2}. Give it radius_m or area_m2.")
    outline = Outline(east, -north, area_m2, local)
    left, top, right, bottom = outline.box
    if (across_m := max(right - left, bottom - top) // TICKS) > MAX_PLOT_M:
        raise InputError(
            f"Plot {name} is {across_m:,} m across, but a plot may be {MAX_PLOT_M:,} m at most. "
            "Check its size; for large areas, measure cells instead."
        )
    return outline


def _check_memory(catalog: Catalog, boxes: NDArray[np.int64], compute: Compute) -> None:
    """The plots' returns are held together, so judge their number from the files' densities."""
    expected, boxes = 0.0, boxes + np.array([-1, -1, 1, 1]) * STRAY_REACH
    for file in catalog.files:
        left, top, right, bottom = file.box
        width = np.minimum(boxes[:, 2], right) - np.maximum(boxes[:, 0], left)
        height = np.minimum(boxes[:, 3], bottom) - np.maximum(boxes[:, 1], top)
        shared = (width.clip(0).astype(float) * height.clip(0)).sum()
        expected += file.count * shared / ((right - left) * (bottom - top))
    needed_gb = expected * BYTES_PER_HELD_RETURN / 1e9
    if needed_gb > compute.budget_gb():
        raise InputError(
            f"The plots and their rims hold about {expected:,.0f} returns, which take "
            f"{needed_gb:.1f} GB, and the budget is {compute.budget_gb():.1f} GB. "
            "Measure fewer at a time, or raise --memory."
        )
