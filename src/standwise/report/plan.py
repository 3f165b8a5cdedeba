"""Write the page of a plan: where the plots are, and how much of the forest they represent."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.grid import Cells, Grid
from standwise.notes import Note
from standwise.planning.plots import MAX_REPRESENTED_DISTANCE, CellPool, PlotSample
from standwise.report.maps import Canvas, Legend, legend_for
from standwise.report.page import render
from standwise.report.sheet import MapSheet, sheet_for_cells
from standwise.sources.names import HEIGHT_METRICS, standard_name

_SAMPLED_CELLS_PER_PIXEL = 6
"""A pixel is wide enough to hold this many sampled cells on average, so that few are empty."""
_MAX_LABELS = 150
"""With more planned plots, their ids would hide the map."""
_PLACE, _FIRST_METRIC = slice(0, 2), 2
"""A row of a ``CellPool`` holds a cell's grid row and column, and then its metrics."""
_OUT_OF_REACH = Legend("Could not be chosen", [], ["#d4d7d3"])


@dataclass(frozen=True)
class PlanContent:
    """All that the page of a plan shows.

    ``forest`` holds cells of the whole forest, and ``eligible`` those where a plot could be placed.
    Each is a ``CellPool`` (see ``planning.plots``), which may keep only a sample of its cells.
    ``planned`` and ``existing`` are tables of plots, with their ``x`` and ``y``.
    """

    grid: Grid
    metrics: list[str]
    forest: CellPool
    eligible: CellPool
    sample: PlotSample
    planned: pd.DataFrame
    existing: pd.DataFrame
    seed: int
    notes: list[Note]


def write_plan(path: Path, content: PlanContent) -> None:
    """Write one HTML file that needs no network."""
    forest, eligible = content.forest.cells, content.eligible.cells
    # For a large forest, these arrays hold only a sample of the cells. A pixel is then ``step``
    # cells wide, so that the map has no holes.
    cells_per_sampled_cell = content.forest.seen / len(forest)
    step = 1
    if cells_per_sampled_cell > 1:
        step = math.ceil(math.sqrt(_SAMPLED_CELLS_PER_PIXEL * cells_per_sampled_cell))
    forest_pixels, eligible_pixels = forest[:, _PLACE] // step, eligible[:, _PLACE] // step
    distinct_pixels = pd.DataFrame(forest_pixels).drop_duplicates().to_numpy()
    sheet = sheet_for_cells(_coarse_cells(content.grid, distinct_pixels, step))
    forest_canvas = Canvas(sheet, _coarse_cells(content.grid, forest_pixels, step))
    eligible_canvas = Canvas(sheet, _coarse_cells(content.grid, eligible_pixels, step))

    # The whole forest is painted grey, and the eligible cells over it by their first metric.
    first_metric = np.nan_to_num(eligible[:, _FIRST_METRIC]).astype(float)
    name = content.metrics[0]
    title = f"Canopy height ({name})" if standard_name(name) in HEIGHT_METRICS else name
    context = {
        "content": content,
        "sheet": sheet,
        "size": forest_canvas.size,
        "rest": forest_canvas.paint(_OUT_OF_REACH, np.zeros(len(forest))),
        "map": eligible_canvas.paint(legend_for(title, first_metric), first_metric),
        "planned": _plot_marks(sheet, content.planned.set_index("plot_id")),
        "existing": _plot_marks(sheet, content.existing),
        "has_labels": len(content.planned) <= _MAX_LABELS,
        "cell_ha": content.grid.cell_area_m2 / 10_000,
        "alike": MAX_REPRESENTED_DISTANCE,
    }
    path.write_text(render("plan.html", context), encoding="utf-8")


def _coarse_cells(grid: Grid, places: NDArray, step: int) -> Cells:
    """Return the cells at these rows and columns of a grid with cells ``step`` times as wide."""
    west, _, _, north = grid.bounds
    coarse = replace(grid, cell_m=grid.cell_m * step, west=0, north=0, origin=(west, north))
    return Cells(coarse, *places.T.astype(np.int64))


def _plot_marks(sheet: MapSheet, plots: pd.DataFrame) -> list[tuple[str, int, int]]:
    """Return the id, x and y of each plot that lies on the sheet."""
    x, y = plots[["x", "y"]].to_numpy(float).T
    on_sheet = pd.DataFrame(sheet.place(x, y), plots.index).dropna()
    return list(on_sheet.round().astype(int).itertuples(name=None))
