"""``standwise plan``: choose where to put the field plots.

The lidar is read block by block into two pools, each a bounded random sample of cells: one of the
whole forest, and one of the eligible cells, where a plot may lie. ``planning/plots.py`` then draws
the plots from the eligible cells by the local pivotal method.
"""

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
from standwise.io.files import Paths, as_paths
from standwise.io.las.classes import Classes
from standwise.io.outputs import write_points, write_tables
from standwise.io.sheets.columns import PLOTS
from standwise.io.sheets.conventions import NEON_PLOTS
from standwise.io.sheets.lines import read_lines
from standwise.io.sheets.neon_design import QUADRANT_M2, QUADRANTS, subplot_square
from standwise.io.sheets.placement import Target
from standwise.io.sheets.plots import plots_of
from standwise.io.sheets.programme_design import apply_programme_design
from standwise.io.sheets.records import read_sheet
from standwise.io.sheets.sheet import SheetFile
from standwise.io.staging import staged
from standwise.notes import Findings, Note, listing
from standwise.planning.cover import centres_within
from standwise.planning.lattice import Lattices
from standwise.planning.plots import CellPool, PlotSample, place_plots, pool_size
from standwise.planning.room import Room
from standwise.progress import track
from standwise.report.plan import PlanContent, write_plan
from standwise.sources.columns import plot_outlines
from standwise.sources.opening import LidarRequest, open_source
from standwise.sources.source import Lidar
from standwise.workflow.inputs.planning import area_files, choose_metrics, read_area
from standwise.workflow.results import Results

DEFAULT_REACH_M = 200.0
DEFAULT_PLOT_AREA_M2 = 400.0
MAX_PLOTS = 50_000
MAX_DISTANCES_M = {"radius": 100, "spacing": 100_000}
MIN_POOL_CELLS = 400_000
"""The pools have room for at least this many cells, from which the plan's map is drawn."""
CANDIDATES_PER_PLOT = 20
MAX_CANDIDATES = 4_000_000
"""The eligible pool grows to give each plot its candidates, up to this many cells."""
RESULT_FILES = ("planned_plots.csv", "planned_plots.gpkg", "planned_plots.gpx", "plan.html")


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
    """Place new field plots as a probability sample, and write ``planned_plots.*``.

    Parameters
    ----------
    lidar
        Point clouds or rasters of metrics: files, folders or patterns.
    out
        The folder for the results.
    plots
        The number of new plots.
    stands, mask
        Polygon files. Every plot lies wholly within both.
    stands_where, mask_where
        The features to use of those files, as in ``{"OWNER": [1, 5]}``. Without a ``mask``,
        ``mask_where`` makes one from features of ``stands``.
    existing
        A sheet of plots that are there already. New plots favour the forest that those lack.
    roads, reach_m
        A file of lines. Plots lie off them, but within ``reach_m`` metres: 200 by default.
    radius_m
        The radius of the new plots. By default, that of the existing ones, or of 400 m² or a cell.
    spacing_m
        The least distance between centres. By default it is twice the radius, so that no two
        plots overlap.
    seed
        The same seed and inputs give the same plan.
    metrics
        The metrics to spread the plots over. By default, those of height and cover.
    bands
        Names for the bands of rasters that have none, in order.
    cell_m
        The size of the cells in metres, for point clouds.
    crs
        The CRS of files that record none.
    heights, ground, classes
        How point clouds are read, as in ``[lidar]``.
    compute
        Where the work runs. By default, on all the cores of this machine.

    Returns
    -------
    Results
        Its tables are ``planned_plots``, and ``represented``, which says for several numbers of
        plots how much of the forest is like one of them.
    """
    _check_request(plots, roads, reach_m, seed)
    _check_distances(radius=radius_m, spacing=spacing_m)
    findings, out, rng = Findings(), Path(out), np.random.default_rng(seed)
    request = LidarRequest(
        paths=as_paths(lidar),
        output=out,
        compute=compute or Compute(),
        crs=crs,
        heights=heights,
        ground=ground,
        classes=classes,
        bands=bands or None,
    )
    source = open_source(request)
    names = choose_metrics(source, metrics)
    target = source.info.target.of_command(crs)
    reach_m = reach_m or DEFAULT_REACH_M
    area = read_area(area_files(stands, stands_where, mask, mask_where), target, findings)
    road_lines = read_lines(Path(roads), target, findings) if roads else np.empty(0, object)
    reach = shapely.buffer(road_lines, reach_m / source.info.unit_m) if roads else None
    old = _read_existing(existing, target, findings)
    findings.raise_errors()
    inputs = [Path(path) for path in (stands, mask, existing, roads) if path]
    with staged(out, "plan", inputs, RESULT_FILES) as folder:
        source = source.measured(cell_m, only=names)
        grid = source.grid
        radius_m = _usual_radius_m(old, grid) if radius_m is None else radius_m
        spacing_m = 2 * radius_m if spacing_m is None else spacing_m
        spacing_cells = min(spacing_m / grid.cell_m, np.hypot(*grid.shape))
        room = _room(area, road_lines, old, radius_m, spacing_m, grid.unit_m)

        # Each lattice gets only its share of the pool, and must still offer a choice.
        lattice_count = Lattices.with_spacing(spacing_cells).count
        candidates = min(CANDIDATES_PER_PLOT * plots * lattice_count, MAX_CANDIDATES)
        size = max(MIN_POOL_CELLS, pool_size(plots))
        forest, eligible = CellPool(size, rng), CellPool(max(size, candidates), rng)
        old_cells, in_reach = _fill_pools(source, names, area, reach, room, old, forest, eligible)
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

        sample = place_plots(forest, eligible, old_cells.to_numpy(), plots, rng, spacing_cells)
        planned = _plot_table(sample, grid, taken_ids=set(old.index))

        findings.notes += _unreached_notes(grid, area, forest, in_reach, reach_m)
        cramped_cells = in_reach - eligible.seen * (1 - sample.passed_over)
        findings.notes += _cramped_notes(grid, cramped_cells, forest.seen, radius_m, spacing_m)
        off_lidar = old.index.difference(old_cells.index)
        if len(off_lidar):
            findings.note(
                "These existing plots are not on the lidar, and do not count: "
                f"{listing(off_lidar)}."
            )
        notes = [*source.info.notes, *findings.notes]
        write_tables(folder, {"planned_plots": planned})
        write_points(folder / "planned_plots", planned, grid.crs)
        content = PlanContent(grid, names, forest, eligible, sample, planned, old, seed, notes)
        write_plan(folder / "plan.html", content)
    represented = sample.represented.rename_axis("plots").reset_index(name="represented_pct")
    tables = {"planned_plots": planned, "represented": represented}
    return Results(out, tables, tuple(map(str, notes)))


def _check_request(plots: int, roads: object, reach_m: float | None, seed: int) -> None:
    """Refuse a number of plots, a reach or a seed that cannot serve."""
    if not 1 <= plots <= MAX_PLOTS:
        raise InputError(f"{plots:,} plots were asked for, but it must be 1 to {MAX_PLOTS:,}.")
    if reach_m is not None and not (roads and 0 < reach_m < np.inf):
        raise InputError(
            f"The reach is {reach_m:g} m. It must be above 0, and needs a file of roads."
        )
    if seed < 0:
        raise InputError(f"The seed is {seed}, but it must not be negative.")


def _check_distances(**distances_m: float | None) -> None:
    """Refuse any of the named distances that is negative or beyond its limit."""
    for name, distance in distances_m.items():
        if distance is not None and not 0 <= distance <= MAX_DISTANCES_M[name]:
            raise InputError(
                f"The {name} is {distance:g} m, but it must be 0 to {MAX_DISTANCES_M[name]:,} m."
            )


def _read_existing(path: str | Path | None, target: Target, findings: Findings) -> pd.DataFrame:
    """Read each plot's ``x``, ``y``, ``area_m2`` and ``outline``. The sheet needs no sizes.

    The plots of FIA and NEON get the outlines of their programme's design.
    """
    columns = ["x", "y", "area_m2", "outline"]
    if path is None:
        return pd.DataFrame(columns=columns, dtype=float)
    sheet = read_sheet(SheetFile(Path(path)), PLOTS, findings)
    # A plot whose exact outline is unknown must not be left out, as new plots have to keep off it.
    design = apply_programme_design(sheet, None, findings, needs_outlines=False)
    footprints = design.footprints
    if footprints is not None and sheet.convention is NEON_PLOTS:
        # Where the sheet does not say which quadrants were sampled, keep off all four.
        all_quadrants = subplot_square(min(QUADRANTS), len(QUADRANTS) * QUADRANT_M2)
        outlines = [outline or all_quadrants for outline in footprints["outline"]]
        footprints = footprints.assign(outline=outlines)
    plot_sheet = plots_of(design.plots, target, findings, DEFAULT_PLOT_AREA_M2, footprints)
    return plot_sheet.plots[columns]


def _usual_radius_m(old: pd.DataFrame, grid: Grid) -> float:
    """Return the existing plots' radius, or else that of the usual plot or of a larger cell."""
    area_m2 = old["area_m2"].median() if len(old) else max(DEFAULT_PLOT_AREA_M2, grid.cell_area_m2)
    return float(np.sqrt(area_m2 / np.pi))


def _room(
    area: shapely.Geometry | None,
    roads: NDArray,
    old: pd.DataFrame,
    radius_m: float,
    spacing_m: float,
    unit_m: float,
) -> Room:
    """Return the rules for where a whole plot fits.

    New plots keep off the whole of each old one, unless the spacing allows overlaps.
    """
    old = old.dropna(subset=["x", "y"])
    centres = shapely.points(old[["x", "y"]].to_numpy(float))
    distances_m = np.full(len(old), spacing_m)
    if len(old) and spacing_m >= 2 * radius_m > 0:
        extents_m = shapely.hausdorff_distance(centres, plot_outlines(old, unit_m)) * unit_m
        distances_m = np.maximum(distances_m, radius_m + extents_m)
    return Room.of(area, roads, centres, distances_m, radius_m, unit_m)


def _fill_pools(
    lidar: Lidar,
    names: list[str],
    area: shapely.Geometry | None,
    reach: NDArray | None,
    room: Room,
    old: pd.DataFrame,
    forest: CellPool,
    eligible: CellPool,
) -> tuple[pd.DataFrame, int]:
    """Add every cell of the area to ``forest``, and those where a plot may lie to ``eligible``.

    A cell is stored as its row, its column and its metrics. Return the cells in which the old
    plots lie, by plot id, and the number of forest cells within reach of a road.
    """
    grid = lidar.grid
    area_tree = None if area is None else shapely.STRtree(shapely.get_parts(area))
    reach_tree = None if reach is None else shapely.STRtree(reach)
    # Cells are numbered row by row, to find those of the old plots.
    old_row, old_column = (pd.Series(axis, old.index) for axis in grid.locate(old["x"], old["y"]))
    old_numbers = (old_row * grid.columns + old_column)[old_column.between(0, grid.columns - 1)]
    old_cells, in_reach = [], 0
    margin = room.margin(grid.cell_m)
    for block, read in track(list(lidar.blocks(names, margin)), "Reading the metrics"):
        padded, metrics = read()
        is_in_block = padded.on(block).within_grid()
        plot_fits = room.holds(padded.on(block.padded(margin)))[is_in_block]
        cells = padded.take(is_in_block).on(grid)
        rows = np.column_stack([cells.row, cells.column, metrics[is_in_block]]).astype(np.float32)
        numbers = cells.row * grid.columns + cells.column
        old_here = old_numbers[old_numbers.isin(numbers)]
        old_cells.append(pd.DataFrame(rows[np.searchsorted(numbers, old_here)], old_here.index))
        is_forest = centres_within(area_tree, cells)
        is_in_reach = is_forest & centres_within(reach_tree, cells)
        forest.add(rows[is_forest])
        eligible.add(rows[is_in_reach & plot_fits])
        in_reach += int(is_in_reach.sum())
    if not forest.seen:
        raise InputError(
            "No cell with lidar lies within the stands and the mask. Check that they cover the "
            "same land as the lidar."
        )
    return pd.concat(old_cells), in_reach


def _plot_table(sample: PlotSample, grid: Grid, taken_ids: set[str]) -> pd.DataFrame:
    """Return the table of ``planned_plots.csv``, with ids that no existing plot has."""
    row, column = sample.cells[:, :2].T
    x, y = grid.centres(row, column)
    points = gpd.GeoSeries.from_xy(x, y, crs=grid.crs)
    longitude = latitude = np.nan
    if points.crs and points.crs.geodetic_crs:
        degrees = points.to_crs(LONGITUDE_LATITUDE).get_coordinates().round(7)
        longitude, latitude = degrees.to_numpy().T
    ids = (f"P{number:03}" for number in count(1))
    free_ids = (plot_id for plot_id in ids if plot_id not in taken_ids)
    columns = {"plot_id": list(islice(free_ids, len(x))), "x": x, "y": y}
    return pd.DataFrame(columns).assign(
        longitude=longitude, latitude=latitude, probability=sample.probability
    )


def _unreached_notes(
    grid: Grid, area: shapely.Geometry | None, forest: CellPool, in_reach: int, reach_m: float
) -> list[Note]:
    """Return notes on the land that is too far from a road, or that has no lidar."""
    cell_ha, notes = grid.cell_area_m2 / 10_000, []
    far_cells = forest.seen - in_reach
    if far_cells:
        fact = (
            f"{far_cells * cell_ha:,.1f} ha ({far_cells / forest.seen:.0%} of the forest) is more "
            f"than {reach_m:g} m from a road and could not be chosen. The plots are no sample "
            "of it."
        )
        notes.append(Note(fact))
    unscanned_cells = 0 if area is None else area.area / grid.cell**2 - forest.seen
    # Counting cells by their centres is only good to about a per cent.
    if unscanned_cells > forest.seen / 100:
        hectares = unscanned_cells * cell_ha
        notes.append(Note(f"{hectares:,.1f} ha of the area has no lidar and could not be chosen."))
    return notes


def _cramped_notes(
    grid: Grid, cells: float, forest_cells: int, radius_m: float, spacing_m: float
) -> list[Note]:
    """Return a note on the cells where no whole plot fits, if there are any."""
    if not cells:
        return []
    fact = (
        f"{cells * grid.cell_area_m2 / 10_000:,.1f} ha ({cells / forest_cells:.0%} of the forest) "
        f"is too near the forest's edge, a road or an existing plot for plots of {radius_m:.1f} m "
        f"radius and {spacing_m:,.1f} m apart, and could not be chosen. The plots are no sample of "
        "it."
    )
    return [Note(fact)]
