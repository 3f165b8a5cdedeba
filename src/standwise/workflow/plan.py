"""``standwise plan``: where to put the field plots."""

from collections.abc import Mapping, Sequence
from itertools import count, islice
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.execution import Compute
from standwise.grid import Grid
from standwise.io.crs import LONGITUDE_LATITUDE
from standwise.io.files import Paths
from standwise.io.las.classes import Classes
from standwise.io.outputs import write_points, write_tables
from standwise.io.sheets.columns import PLOTS
from standwise.io.sheets.lines import read_lines
from standwise.io.sheets.placement import Target
from standwise.io.sheets.plots import plots_of
from standwise.io.sheets.records import read_sheet
from standwise.io.sheets.sheet import SheetFile
from standwise.io.staging import staged
from standwise.notes import Findings, listing
from standwise.planning.cover import centres_within
from standwise.planning.lattice import Lattices
from standwise.planning.plots import CellPool, PlotSample, place_plots, pool_size
from standwise.planning.room import Room
from standwise.progress import track
from standwise.report.plan import PlanContent, write_plan
from standwise.sources.columns import plot_outlines
from standwise.sources.source import Lidar
from standwise.workflow.inputs.planning import area_files, open_forest, read_area
from standwise.workflow.results import Results

REACH_M = 200.0
MAX_PLOTS = 50_000
MAX_DISTANCES_M = {"radius": 100, "spacing": 100_000}
MAPPED_CELLS = 400_000
PLOT_AREA_M2 = 400.0
CHOICES, MAX_POOL = 20, 4_000_000
"""The cells to choose from for each plot, and the most that are held for that."""
FILES = ("planned_plots.csv", "planned_plots.gpkg", "planned_plots.gpx", "plan.html")


def plan(
    lidar: Paths,
    out: str | Path,
    plots: int,
    *,
    stands: str | Path | None = None,
    stands_where: Mapping[str, Any] | None = None,
    mask: str | Path | None = None,
    mask_where: Mapping[str, Any] | None = None,
    existing: str | Path | None = None,
    roads: str | Path | None = None,
    reach_m: float | None = None,
    radius_m: float | None = None,
    spacing_m: float | None = None,
    seed: int = 0,
    metrics: Sequence[str] = (),
    bands: Sequence[str] = (),
    cell_m: float = 20,
    crs: str | None = None,
    heights: str = "elevation",
    ground: Paths = "auto",
    classes: Classes | None = None,
    compute: Compute | None = None,
) -> Results:
    """Place new plots on point clouds or metric rasters, and write ``planned_plots.*`` to ``out``.

    They lie wholly within the ``stands`` and the ``mask``, off the ``roads`` but within ``reach_m``
    of them, and favour the kinds of forest that the ``existing`` plots lack. Their centres are at
    least ``spacing_m`` apart, by default twice ``radius_m``, so that no two plots overlap.
    ``stands_where``, ``mask_where`` and ``bands`` are as for ``apply``.
    """
    _check_request(plots, roads, reach_m, seed)
    _check_distances(radius=radius_m, spacing=spacing_m)
    findings, out, rng = Findings(), Path(out), np.random.default_rng(seed)
    reading = {"crs": crs, "heights": heights, "ground": ground, "classes": classes}
    source, names = open_forest(lidar, out, metrics, compute, bands, **reading)
    target = source.info.target.of_command(crs)
    reach_m = reach_m or REACH_M
    area = read_area(area_files(stands, stands_where, mask, mask_where), target, findings)
    road_lines = read_lines(Path(roads), target, findings) if roads else np.empty(0, object)
    reach = shapely.buffer(road_lines, reach_m / source.info.unit_m) if roads else None
    old = _read_existing(existing, target, findings)
    findings.raise_errors()
    inputs = [Path(path) for path in (stands, mask, existing, roads) if path]
    with staged(out, "plan", inputs, FILES) as folder:
        source = source.measured(cell_m, only=names)
        grid = source.grid
        radius_m = _usual_radius_m(old, grid) if radius_m is None else radius_m
        spacing_m = 2 * radius_m if spacing_m is None else spacing_m
        spacing = min(spacing_m / grid.cell_m, np.hypot(*grid.shape))
        room = _room(area, road_lines, old, radius_m, spacing_m, grid.unit_m)
        # Each lattice gets only its share of the pool, and must still offer a choice.
        wanted = min(CHOICES * plots * Lattices.with_spacing(spacing).count, MAX_POOL)
        size = max(MAPPED_CELLS, pool_size(plots))
        forest, eligible = CellPool(size, rng), CellPool(max(size, wanted), rng)
        taken, in_reach = _gather(source, names, area, reach, room, old, forest, eligible)
        if not in_reach:
            raise InputError(
                f"None of the forest is within {reach_m:g} m of a road in {roads}. Allow a longer "
                "reach, or check the roads."
            )
        if not eligible.seen:
            raise InputError(
                f"Nowhere is there room for a plot of {radius_m:.3g} m radius inside the forest, "
                "clear of roads and existing plots. Give a smaller --radius or --spacing, or allow "
                "more land."
            )
        sample = place_plots(forest, eligible, taken.to_numpy(), plots, rng, spacing)
        planned = _table(sample, source.grid, set(old.index))
        notes = list(map(str, [*source.info.notes, *findings.notes]))
        notes += _left_out(grid, area, forest, in_reach, reach_m)
        cramped = in_reach - eligible.seen * (1 - sample.passed_over)
        notes += _without_room(grid, cramped, forest.seen, radius_m, spacing_m)
        if len(off := old.index.difference(taken.index)):
            notes.append(
                f"These existing plots are not on the lidar, and do not count: {listing(off)}."
            )
        write_tables(folder, {"planned_plots": planned})
        write_points(folder / "planned_plots", planned, source.grid.crs)
        content = PlanContent(
            source.grid, names, forest, eligible, sample, planned, old, seed, notes
        )
        write_plan(folder / "plan.html", content)
    represented = sample.represented.rename_axis("plots").reset_index(name="represented_pct")
    return Results(out, {"planned_plots": planned, "represented": represented}, tuple(notes))


def _check_request(plots: int, roads: object, reach_m: float | None, seed: int) -> None:
    if not 1 <= plots <= MAX_PLOTS:
        raise InputError(f"{plots:,} plots were asked for, but it must be 1 to {MAX_PLOTS:,}.")
    if reach_m is not None and not (roads and 0 < reach_m < np.inf):
        raise InputError(
            f"The reach is {reach_m:g} m. It must be above 0, and needs a file of roads."
        )
    if seed < 0:
        raise InputError(f"The seed is {seed}, but it must not be negative.")


def _check_distances(**distances_m: float | None) -> None:
    for name, distance in distances_m.items():
        if distance is not None and not 0 <= distance <= MAX_DISTANCES_M[name]:
            raise InputError(
                f"The {name} is {distance:g} m, but it must be 0 to {MAX_DISTANCES_M[name]:,} m."
            )


def _read_existing(path: str | Path | None, target: Target, findings: Findings) -> pd.DataFrame:
    """Read each plot's ``x``, ``y``, ``area_m2`` and ``outline``. The sheet needs no sizes."""
    columns = ["x", "y", "area_m2", "outline"]
    if path is None:
        return pd.DataFrame(columns=columns, dtype=float)
    sheet = read_sheet(SheetFile(Path(path)), PLOTS, findings)
    return plots_of(sheet, target, findings, default_area_m2=PLOT_AREA_M2).plots[columns]


def _usual_radius_m(old: pd.DataFrame, grid: Grid) -> float:
    """Return the existing plots' radius, or else that of the usual plot or of a larger cell."""
    area_m2 = old["area_m2"].median() if len(old) else max(PLOT_AREA_M2, grid.cell_area_m2)
    return float(np.sqrt(area_m2 / np.pi))


def _room(
    area: shapely.Geometry | None,
    roads: NDArray,
    old: pd.DataFrame,
    radius_m: float,
    spacing_m: float,
    unit_m: float,
) -> Room:
    """New plots keep off the whole of each old one, unless the spacing asks for overlaps."""
    old = old.dropna(subset=["x", "y"])
    centres = shapely.points(old[["x", "y"]].to_numpy(float))
    distances_m = np.full(len(old), spacing_m)
    if len(old) and spacing_m >= 2 * radius_m > 0:
        extents_m = shapely.hausdorff_distance(centres, plot_outlines(old, unit_m)) * unit_m
        distances_m = np.maximum(distances_m, radius_m + extents_m)
    return Room.of(area, roads, centres, distances_m, radius_m, unit_m)


def _gather(
    lidar: Lidar,
    names: list[str],
    area: shapely.Geometry | None,
    reach: NDArray | None,
    room: Room,
    old: pd.DataFrame,
    forest: CellPool,
    eligible: CellPool,
) -> tuple[pd.DataFrame, int]:
    """Fill the pools. Return the old plots' cells, and the count of forest cells within reach."""
    grid, in_reach = lidar.grid, 0
    within = None if area is None else shapely.STRtree(shapely.get_parts(area))
    near = None if reach is None else shapely.STRtree(reach)
    places = pd.DataFrame(dict(enumerate(grid.locate(old["x"], old["y"]))), old.index)
    keys, found = (places[0] * grid.columns + places[1])[places[1].between(0, grid.columns - 1)], []
    margin = room.margin(grid.cell_m)
    for block, read in track(list(lidar.blocks(names, margin)), "Reading the metrics"):
        padded, metrics = read()
        is_own = padded.on(block).within_grid()
        fits = room.holds(padded.on(block.padded(margin)))[is_own]
        cells = padded.take(is_own).on(grid)
        rows = np.column_stack([cells.row, cells.column, metrics[is_own]]).astype(np.float32)
        at = keys[keys.isin(own := cells.row * grid.columns + cells.column)]
        found.append(pd.DataFrame(rows[np.searchsorted(own, at)], at.index))
        inside = centres_within(within, cells)
        is_near = inside & centres_within(near, cells)
        forest.add(rows[inside])
        eligible.add(rows[is_near & fits])
        in_reach += int(is_near.sum())
    if not forest.seen:
        raise InputError(
            "No cell with lidar lies within the stands and the mask. Check that they cover the "
            "same land as the lidar."
        )
    return pd.concat(found), in_reach


def _table(sample: PlotSample, grid: Grid, taken: set[str]) -> pd.DataFrame:
    x, y = grid.centres(*sample.cells[:, :2].T)
    points = gpd.GeoSeries.from_xy(x, y, crs=grid.crs)
    longitude = latitude = np.nan
    if points.crs and points.crs.geodetic_crs:
        longitude, latitude = (
            points.to_crs(LONGITUDE_LATITUDE).get_coordinates().round(7).to_numpy().T
        )
    free = (name for number in count(1) if (name := f"P{number:03}") not in taken)
    columns = {"plot_id": list(islice(free, len(x))), "x": x, "y": y}
    return pd.DataFrame(columns).assign(
        longitude=longitude, latitude=latitude, probability=sample.probability
    )


def _left_out(
    grid: Grid, area: shapely.Geometry | None, forest: CellPool, in_reach: int, reach_m: float
) -> list[str]:
    cell_ha, notes = grid.cell_area_m2 / 10_000, []
    if far := forest.seen - in_reach:
        notes.append(
            f"{far * cell_ha:,.1f} ha ({far / forest.seen:.0%} of the forest) is more than "
            f"{reach_m:g} m from a road and could not be chosen. The plots are no sample of it."
        )
    # Counting cells by their centres is only good to about a per cent.
    if area is not None and (bare := area.area / grid.cell**2 - forest.seen) > forest.seen / 100:
        notes.append(f"{bare * cell_ha:,.1f} ha of the area has no lidar and could not be chosen.")
    return notes


def _without_room(
    grid: Grid, cells: float, forest_cells: int, radius_m: float, spacing_m: float
) -> list[str]:
    if not cells:
        return []
    return [
        f"{cells * grid.cell_area_m2 / 10_000:,.1f} ha ({cells / forest_cells:.0%} of the forest) "
        f"is too near the forest's edge, a road or an existing plot for plots of {radius_m:.1f} m "
        f"radius and {spacing_m:,.1f} m apart, and could not be chosen. The plots are no sample of "
        "it."
    ]
