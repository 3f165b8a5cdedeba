"""The page of a plan: where the plots are, and how much of the forest they represent."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.grid import Cells, Grid
from standwise.planning.plots import ALIKE, CellPool, PlotSample
from standwise.report.maps import Canvas, Legend, legend_for
from standwise.report.page import render
from standwise.report.sheet import MapSheet, sheet_for_cells
from standwise.sources.names import HEIGHTS, our_name

_CELLS_IN_PIXEL = 6
_MOST_LABELS = 150
_OUT_OF_REACH = Legend("Could not be chosen", [], ["#d4d7d3"])


@dataclass(frozen=True)
class PlanContent:
    grid: Grid
    metrics: list[str]
    forest: CellPool
    eligible: CellPool
    sample: PlotSample
    planned: pd.DataFrame
    existing: pd.DataFrame
    seed: int
    notes: list[str]


def write_plan(path: Path, content: PlanContent) -> None:
    """Write one HTML file that needs no network."""
    forest, eligible = content.forest.cells, content.eligible.cells
    # Of a large forest there is only a sample of cells, so a pixel must hold several.
    thinned = content.forest.seen / len(forest)
    step = math.ceil(math.sqrt(_CELLS_IN_PIXEL * thinned)) if thinned > 1 else 1
    pixels = pd.DataFrame(forest[:, :2] // step).drop_duplicates().to_numpy()
    sheet = sheet_for_cells(_coarse(content.grid, pixels, step))
    below, above = (
        Canvas(sheet, _coarse(content.grid, cells[:, :2] // step, step))
        for cells in (forest, eligible)
    )
    shown = np.nan_to_num(eligible[:, 2]).astype(float)
    name = content.metrics[0]
    title = f"Canopy height ({name})" if our_name(name) in HEIGHTS else name
    context = {
        "content": content,
        "sheet": sheet,
        "size": below.size,
        "rest": below.paint(_OUT_OF_REACH, np.zeros(len(forest))),
        "map": above.paint(legend_for(title, shown), shown),
        "planned": _marks(sheet, content.planned.set_index("plot_id")),
        "existing": _marks(sheet, content.existing),
        "has_labels": len(content.planned) <= _MOST_LABELS,
        "cell_ha": content.grid.cell_area_m2 / 10_000,
        "alike": ALIKE,
    }
    path.write_text(render("plan.html", context), encoding="utf-8")


def _coarse(grid: Grid, places: NDArray, step: int) -> Cells:
    west, _, _, north = grid.bounds
    coarse = replace(grid, cell_m=grid.cell_m * step, west=0, north=0, origin=(west, north))
    return Cells(coarse, *places.T.astype(np.int64))


def _marks(sheet: MapSheet, plots: pd.DataFrame) -> list[tuple[str, int, int]]:
    placed = pd.DataFrame(sheet.place(*plots[["x", "y"]].to_numpy(float).T), plots.index)
    return list(placed.dropna().round().astype(int).itertuples(name=None))
