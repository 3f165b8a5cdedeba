"""``standwise plan``: choose where to put the field plots.

The lidar is read block by block into two pools, each a bounded random sample of cells: one of the
whole forest, and one of the eligible cells, where a plot may lie. ``planning/plots.py`` then draws
the plots from the eligible cells by the local pivotal method.

*Old* plots are those that exist already. A cell is *in reach* if it is near enough to a road, and
*cramped* if it is in reach but a whole plot does not fit there.

A *lattice* is a subset of the cells that all lie at least the spacing apart. A pool's ``seen``
counts all the cells that it was offered, whether it kept them or not.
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
from standwise.io.files import Paths, as_locations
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
from standwise.io.within import within_files
from standwise.notes import Findings, Note, listing
from standwise.planning.cover import centres_within
from standwise.planning.lattice import Lattices
from standwise.planning.plots import POSITION, CellPool, PlotSample, place_plots, pool_size
from standwise.planning.room import Room
from standwise.progress import track
from standwise.report.plan import PlanContent, write_plan
from standwise.sources.columns import plot_outlines
from standwise.sources.opening import LidarRequest, open_source
from standwise.sources.source import Lidar
from standwise.workflow.inputs.planning import (
    area_files,
    choose_metrics,
    cut_to_lidar,
    read_area,
    stand_settings,
    within_or_stands,
)
from standwise.workflow.results import Results

DEFAULT_REACH_M = 200.0
"""By default, plots lie within this distance of a road, if roads are given."""
DEFAULT_PLOT_AREA_M2 = 400.0
MAX_PLOTS = 50_000
MAX_DISTANCES_M = {"radius": 100, "spacing": 100_000}
"""The largest plot radius and the largest spacing that may be asked for."""
MIN_POOL_CELLS = 400_000
"""The pools have room for at least this many cells, from which the plan's map is drawn."""
CANDIDATES_PER_PLOT = 20
"""The eligible pool is sized to offer this many cells for each plot, on every lattice."""
MAX_CANDIDATES = 4_000_000
"""The eligible pool grows to give each plot its candidates, up to this many cells."""
CELL_COUNT_TOLERANCE = 0.01
"""An area that is found by counting the centres of cells is only good to about this share."""
DEGREE_DECIMALS = 7
"""Longitudes and latitudes are written to about a centimetre."""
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
    canopy: bool = False,
    canopy_unit: str | None = None,
    within: str | Path | None = None,
    compute: Compute | None = None,
) -> Results:
    """Place new field plots as a probability sample, and write ``planned_plots.*``.

    Parameters
    ----------
    lidar
        Point clouds, canopy rasters or rasters of metrics: files, folders or patterns. Clouds may
        be at addresses.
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
        The size of the cells in metres. Rasters of metrics keep their own.
    crs
        The CRS of files that record none. Clouds in degrees or Web Mercator are reprojected to it.
    heights, ground, classes
        How point clouds are read, as in ``[lidar]``.
    canopy
        Whether ``lidar`` is rasters of canopy height, or with terrain rasters as ``ground``, of
        the surface's elevation.
    canopy_unit
        The unit of those rasters' values, such as ``cm`` or ``ft``, if they do not record it.
    within
        A polygon file, ``stands`` or ``all``: the land whose lidar is read. By default, remote
        lidar is limited to the stands or the mask, and local lidar is read whole.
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

    # 1. Read the lidar's headers, the polygons, the roads and the old plots, all in one CRS.
    areas = stand_settings(stands, "stand_id", None, stands_where, mask, mask_where)
    request = LidarRequest(
        paths=as_locations(lidar),
        output=out,
        compute=compute or Compute(),
        crs=crs,
        heights=heights,
        ground=ground,
        classes=classes,
        within=within_or_stands(within, crs, areas),
        bands=bands or None,
        canopy=canopy,
        canopy_unit=canopy_unit,
    )
    source = open_source(request)
    metric_names = choose_metrics(source, metrics)
    target = source.info.target.of_command(crs)
    reach_m = reach_m or DEFAULT_REACH_M
    area = cut_to_lidar(read_area(area_files(areas), target, findings), source)
    road_lines = read_lines(Path(roads), target, findings) if roads else np.empty(0, object)
    reach = shapely.buffer(road_lines, reach_m / source.info.unit_m) if roads else None
    old = _read_existing(existing, target, findings)
    findings.raise_errors()
    inputs = [Path(path) for path in (stands, mask, existing, roads) if path]
    inputs += within_files(within)
    with staged(out, "plan", inputs, RESULT_FILES) as folder:
        # 2. Measure the cells, and work out where a plot fits.
        source = source.measured(cell_m, only=metric_names)
        grid = source.grid
        radius_m = _usual_radius_m(old, grid) if radius_m is None else radius_m
        spacing_m = 2 * radius_m if spacing_m is None else spacing_m
        # A spacing beyond the grid's diagonal would change nothing, but make many more lattices.
        spacing_cells = min(spacing_m / grid.cell_m, np.hypot(*grid.shape))
        room = _room(area, road_lines, old, radius_m, spacing_m, grid.unit_m)

        # 3. Fill the pools. All plots will come from one lattice of well-spaced cells (see
        # planning/lattice.py), whose share of the pool must still offer each plot its candidates.
        lattice_count = Lattices.with_spacing(spacing_cells).count
        candidates = min(CANDIDATES_PER_PLOT * plots * lattice_count, MAX_CANDIDATES)
        size = max(MIN_POOL_CELLS, pool_size(plots))
        forest, eligible = CellPool(size, rng), CellPool(max(size, candidates), rng)
        old_cells, cells_in_reach = _fill_pools(
            source, metric_names, area, reach, room, old, forest, eligible
        )
        if not cells_in_reach:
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

        # 4. Draw the plots.
        sample = place_plots(forest, eligible, old_cells.to_numpy(), plots, rng, spacing_cells)
        planned = _plot_table(sample, grid, taken_ids=set(old.index))

        # 5. Say which land had no chance of a plot, and write the results.
        findings.notes += _unreached_notes(grid, area, forest, cells_in_reach, reach_m)
        cells_with_a_chance = eligible.seen * (1 - sample.passed_over)
        cramped_cells = cells_in_reach - cells_with_a_chance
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
        content = PlanContent(
            grid, metric_names, forest, eligible, sample, planned, old, seed, notes
        )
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

    For example, a new plot of 10 m radius must lie 25 m from the centre of an old plot of 15 m
    radius, even if the spacing is 20 m.
    """
    old = old.dropna(subset=["x", "y"])
    centres = shapely.points(old[["x", "y"]].to_numpy(float))
    distances_m = np.full(len(old), spacing_m)
    forbids_overlaps = radius_m > 0 and spacing_m >= 2 * radius_m
    if len(old) and forbids_overlaps:
        # From a point, the Hausdorff distance is that to the farthest corner of the outline.
        extents_m = shapely.hausdorff_distance(centres, plot_outlines(old, unit_m)) * unit_m
        distances_m = np.maximum(distances_m, radius_m + extents_m)
    return Room.of(area, roads, centres, distances_m, radius_m, unit_m)


def _fill_pools(
    lidar: Lidar,
    metric_names: list[str],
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
    old_cell_numbers = _cell_numbers_of_plots(old, grid)
    old_cells, cells_in_reach = [], 0
    # Whether a plot fits depends on the cells around it, so each block is read with a margin.
    margin = room.margin(grid.cell_m)
    for block, read in track(list(lidar.blocks(metric_names, margin)), "Reading the metrics"):
        cells_with_margin, metrics = read()
        # ``on`` counts the same cells from the corner of another window of the grid.
        plot_fits = room.holds(cells_with_margin.on(block.padded(margin)))
        is_in_block = cells_with_margin.on(block).within_grid()
        cells = cells_with_margin.take(is_in_block).on(grid)
        plot_fits, metrics = plot_fits[is_in_block], metrics[is_in_block]
        records = np.column_stack([cells.row, cells.column, metrics]).astype(np.float32)

        # A block's cells come row by row, so their numbers rise and can be searched.
        cell_numbers = cells.row * grid.columns + cells.column
        old_here = old_cell_numbers[old_cell_numbers.isin(cell_numbers)]
        positions = np.searchsorted(cell_numbers, old_here)
        old_cells.append(pd.DataFrame(records[positions], index=old_here.index))

        is_forest = centres_within(area_tree, cells)
        is_in_reach = is_forest & centres_within(reach_tree, cells)
        forest.add(records[is_forest])
        eligible.add(records[is_in_reach & plot_fits])
        cells_in_reach += int(is_in_reach.sum())
    if not forest.seen:
        raise InputError(
            "No cell with lidar lies within the stands and the mask. Check that they cover the "
            "same land as the lidar."
        )
    return pd.concat(old_cells), cells_in_reach


def _cell_numbers_of_plots(plots: pd.DataFrame, grid: Grid) -> pd.Series:
    """Return the number of each plot's cell, counting the grid's cells row by row.

    A plot to the east or west of the grid is left out, as it would get the number of a cell in
    another row. One to the north or south gets a number that no cell has.
    """
    row, column = grid.locate(plots["x"], plots["y"])
    numbers = pd.Series(row * grid.columns + column, plots.index)
    return numbers[(column >= 0) & (column < grid.columns)]


def _plot_table(sample: PlotSample, grid: Grid, taken_ids: set[str]) -> pd.DataFrame:
    """Return the table of ``planned_plots.csv``, with ids that no existing plot has."""
    row, column = sample.cells[:, POSITION].T
    x, y = grid.centres(row, column)
    points = gpd.GeoSeries.from_xy(x, y, crs=grid.crs)
    longitude = latitude = np.nan
    is_on_earth = points.crs and points.crs.geodetic_crs  # A local grid has no longitudes.
    if is_on_earth:
        degrees = points.to_crs(LONGITUDE_LATITUDE).get_coordinates().round(DEGREE_DECIMALS)
        longitude, latitude = degrees.to_numpy().T
    ids = (f"P{number:03}" for number in count(1))
    free_ids = (plot_id for plot_id in ids if plot_id not in taken_ids)
    columns = {"plot_id": list(islice(free_ids, len(x))), "x": x, "y": y}
    return pd.DataFrame(columns).assign(
        longitude=longitude, latitude=latitude, probability=sample.probability
    )


def _unreached_notes(
    grid: Grid, area: shapely.Geometry | None, forest: CellPool, cells_in_reach: int, reach_m: float
) -> list[Note]:
    """Return notes on the land that is too far from a road, or that has no lidar."""
    cell_ha, notes = grid.cell_area_m2 / 10_000, []
    far_cells = forest.seen - cells_in_reach
    if far_cells:
        fact = (
            f"{far_cells * cell_ha:,.1f} ha ({far_cells / forest.seen:.0%} of the forest) is more "
            f"than {reach_m:g} m from a road and could not be chosen. The plots are no sample "
            "of it."
        )
        notes.append(Note(fact))
    unscanned_cells = 0 if area is None else area.area / grid.cell**2 - forest.seen
    if unscanned_cells > CELL_COUNT_TOLERANCE * forest.seen:
        hectares = unscanned_cells * cell_ha
        notes.append(Note(f"{hectares:,.1f} ha of the area has no lidar and could not be chosen."))
    return notes


def _cramped_notes(
    grid: Grid, cramped_cells: float, forest_cells: int, radius_m: float, spacing_m: float
) -> list[Note]:
    """Return a note on the cells where no whole plot fits, if there are any."""
    if not cramped_cells:
        return []
    hectares = cramped_cells * grid.cell_area_m2 / 10_000
    fact = (
        f"{hectares:,.1f} ha ({cramped_cells / forest_cells:.0%} of the forest) "
        f"is too near the forest's edge, a road or an existing plot for plots of {radius_m:.1f} m "
        f"radius and {spacing_m:,.1f} m apart, and could not be chosen. The plots are no sample of "
        "it."
    )
    return [Note(fact)]
