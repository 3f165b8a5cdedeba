"""``standwise plan``: where to put the field plots."""

from collections.abc import Sequence
from itertools import count, islice
from pathlib import Path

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
from standwise.planning.plots import CellPool, PlotSample, place_plots, pool_size
from standwise.report.plan import PlanContent, write_plan
from standwise.sources.source import Lidar
from standwise.workflow.inputs.planning import blocks_of, open_forest, read_area
from standwise.workflow.results import Results

REACH_M = 200.0
MAX_PLOTS = 50_000
MAPPED_CELLS = 400_000
FILES = ("planned_plots.csv", "planned_plots.gpkg", "planned_plots.gpx", "plan.html")


def plan(
    lidar: Paths,
    out: str | Path,
    plots: int,
    *,
    stands: str | Path | None = None,
    mask: str | Path | None = None,
    existing: str | Path | None = None,
    roads: str | Path | None = None,
    reach_m: float | None = None,
    seed: int = 0,
    metrics: Sequence[str] = (),
    cell_m: float = 20,
    crs: str | None = None,
    heights: str = "elevation",
    ground: Paths = "auto",
    classes: Classes | None = None,
    compute: Compute | None = None,
) -> Results:
    """Place new plots on point clouds or metric rasters, and write ``planned_plots.*`` to ``out``.

    They lie within the ``stands`` and the ``mask`` and within ``reach_m`` of ``roads``, and favour
    the kinds of forest that the ``existing`` plots lack.
    """
    _check_request(plots, roads, reach_m, seed)
    findings, out, rng = Findings(), Path(out), np.random.default_rng(seed)
    reading = {"crs": crs, "heights": heights, "ground": ground, "classes": classes}
    source, names = open_forest(lidar, out, metrics, compute, **reading)
    target = source.target.of_command(crs)
    reach_m = reach_m or REACH_M
    area = read_area([stands, mask], target, findings)
    reach = None
    if roads:
        reach = shapely.buffer(read_lines(Path(roads), target, findings), reach_m / source.unit_m)
    old = _read_existing(existing, target, findings)
    findings.raise_errors()
    inputs = [Path(path) for path in (stands, mask, existing, roads) if path]
    with staged(out, "plan", inputs, FILES) as folder:
        source = source.measured(cell_m)
        forest, eligible = (CellPool(max(MAPPED_CELLS, pool_size(plots)), rng) for _ in range(2))
        taken = _gather(source, names, area, reach, old, forest, eligible)
        if not eligible.seen:
            raise InputError(
                f"None of the forest is within {reach_m:g} m of a road in {roads}. Allow a longer "
                "reach, or check the roads."
            )
        sample = place_plots(forest, eligible, taken.to_numpy(), plots, rng)
        planned = _table(sample, source.grid, set(old.index))
        notes = [*source.notes, *map(str, findings.notes)]
        notes += _left_out(source.grid, area, forest, eligible, reach_m)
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


def _read_existing(path: str | Path | None, target: Target, findings: Findings) -> pd.DataFrame:
    """The ``x`` and ``y`` of each plot. They need no size."""
    if path is None:
        return pd.DataFrame({"x": [], "y": []})
    sheet = read_sheet(SheetFile(Path(path)), PLOTS, findings)
    return plots_of(sheet, target, findings, default_area_m2=400).plots[["x", "y"]]


def _gather(
    lidar: Lidar,
    names: list[str],
    area: shapely.Geometry | None,
    reach: NDArray | None,
    old: pd.DataFrame,
    forest: CellPool,
    eligible: CellPool,
) -> pd.DataFrame:
    """Fill the pools, and return the cells of the old plots, by plot."""
    grid = lidar.grid
    within = None if area is None else shapely.STRtree(shapely.get_parts(area))
    near = None if reach is None else shapely.STRtree(reach)
    places = pd.DataFrame(dict(enumerate(grid.locate(old["x"], old["y"]))), old.index)
    keys, found = (places[0] * grid.columns + places[1])[places[1].between(0, grid.columns - 1)], []
    for cells, metrics in blocks_of(lidar, names):
        rows = np.column_stack([cells.row, cells.column, metrics]).astype(np.float32)
        at = keys[keys.isin(own := cells.row * grid.columns + cells.column)]
        found.append(pd.DataFrame(rows[np.searchsorted(own, at)], at.index))
        inside = centres_within(within, cells)
        forest.add(rows[inside])
        eligible.add(rows[inside & centres_within(near, cells)])
    if not forest.seen:
        raise InputError(
            "No cell with lidar lies within the stands and the mask. Check that they cover the "
            "same land as the lidar."
        )
    return pd.concat(found)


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
    grid: Grid, area: shapely.Geometry | None, forest: CellPool, eligible: CellPool, reach_m: float
) -> list[str]:
    cell_ha, notes = grid.cell_area_m2 / 10_000, []
    if far := forest.seen - eligible.seen:
        notes.append(
            f"{far * cell_ha:,.1f} ha ({far / forest.seen:.0%} of the forest) is more than "
            f"{reach_m:g} m from a road and could not be chosen. The plots are no sample of it."
        )
    # Counting cells by their centres is only good to about a per cent.
    if area is not None and (bare := area.area / grid.cell**2 - forest.seen) > forest.seen / 100:
        notes.append(f"{bare * cell_ha:,.1f} ha of the area has no lidar and could not be chosen.")
    return notes
