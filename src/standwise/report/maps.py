"""The report's maps: stands as vector paths, cells as small indexed images."""

import base64
import io
import math
from dataclasses import dataclass

import numpy as np
import shapely
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from PIL import Image, ImageColor

from standwise.estimation.diagnostics import MIN_STAND_MAPPED_PCT, margin_90
from standwise.grid import Cells
from standwise.report.content import Content
from standwise.report.numbers import ShownAttribute, number
from standwise.report.sheet import WIDTH, MapSheet, sheet_for_cells, sheet_for_polygons

_MOST_PIXELS = 700
_MOST_OUTLINES = 600
_MOST_LEGEND_LETTERS = 36
_NO_DATA = 15
_LABEL_TOLERANCE = 20


@dataclass(frozen=True)
class Legend:
    """Colour classes; ``breaks`` lie between them, so the first and last are open-ended."""

    title: str
    breaks: list[float]
    colours: list[str]

    @property
    def labels(self) -> list[str]:
        decimals = max((len(f"{b:.8f}".rstrip("0").split(".")[1]) for b in self.breaks), default=0)
        labels = [number(value, decimals) for value in self.breaks]
        is_crowded = len(labels) * max(map(len, labels), default=0) > _MOST_LEGEND_LETTERS
        return ["" if is_crowded and place % 2 else text for place, text in enumerate(labels)]

    def classify(self, values: NDArray) -> NDArray[np.int64]:
        """The class of each value, or -1 where it is missing."""
        return np.where(np.isnan(values), -1, np.digitize(values, self.breaks, right=True))


@dataclass(frozen=True)
class CellMap:
    legend: Legend
    image: str


@dataclass(frozen=True)
class CellMaps:
    """Maps that share one sheet, on which each image is ``size`` drawing units wide and high."""

    sheet: MapSheet
    size: tuple[float, float]
    cells_per_pixel: int
    outlines: str
    plots: list[list[int]]
    values: dict[str, CellMap]
    margins: dict[str, CellMap]
    extrapolation: CellMap | None


@dataclass(frozen=True)
class StandMap:
    sheet: MapSheet
    paths: list[str]
    partly_mapped: str
    """One path over all the stands that are only partly mapped."""
    circles: list[list[int]]
    """The x, y and radius of the largest circle in each stand, for its name; empty if not drawn."""
    legends: list[Legend]
    classes: list[list[int]]
    """For each attribute, the class of each stand."""


def legend_for(title: str, values: NDArray, colormap: str = "YlGn") -> Legend:
    """Up to ten round classes over the values, ignoring the most extreme."""
    known = values[np.isfinite(values)]
    low, high = np.percentile(known, [1, 99]) if known.size else (0, 0)
    if high - low <= 0.02 * abs(high):
        low, high = low - (0.2 * abs(low)), high + (0.2 * abs(high) or 1)
    breaks = MaxNLocator(9, steps=[1, 2, 2.5, 5, 10], min_n_ticks=4).tick_values(low, high)[1:-1]
    shades = colormaps[colormap](np.linspace(0.12, 0.88, len(breaks) + 1))
    return Legend(title, [float(b) for b in breaks], [to_hex(shade) for shade in shades])


def draw_stand_map(content: Content, attributes: list[ShownAttribute]) -> StandMap:
    """The stands, framed on those that are mapped unless they make a fair part of them all."""
    stands = content.stands
    assert stands is not None
    outlines, mapped_pct = stands.geometry.to_numpy(), stands["mapped_pct"].to_numpy()
    mapped = mapped_pct > 0
    is_a_corner = 0 < stands["area"][mapped].sum() < 0.1 * stands["area"].sum()
    shown = outlines[mapped] if is_a_corner else outlines
    sheet = sheet_for_polygons(shown, content.cells.grid.unit_m)
    paths = sheet.paths(outlines)
    partly = "".join(paths[i] for i in np.flatnonzero(mapped & (mapped_pct < MIN_STAND_MAPPED_PCT)))
    values = [stands[attribute.name].to_numpy(dtype=float) for attribute in attributes]
    legends = [legend_for(a.heading, v) for a, v in zip(attributes, values, strict=True)]
    classes = [legend.classify(v).tolist() for legend, v in zip(legends, values, strict=True)]
    return StandMap(sheet, paths, partly, _circles(outlines, sheet), legends, classes)


def draw_cell_maps(content: Content, attributes: list[ShownAttribute]) -> CellMaps | None:
    """Each attribute, its margin of error and the extrapolation, framed on the counted cells."""
    cells, table = content.cells, content.maps
    if not len(cells):
        return None
    counted = content.counted
    if counted is None or not counted.any():
        counted = np.ones(len(cells), dtype=bool)
    sheet = sheet_for_cells(cells.take(counted))
    canvas = Canvas(sheet, cells)
    values, margins = {}, {}
    for attribute in attributes:
        mean = table[attribute.name].to_numpy(dtype=float)
        values[attribute.name] = canvas.paint(legend_for(attribute.heading, mean[counted]), mean)
        margin = margin_90(table[f"{attribute.name}_se"].to_numpy(dtype=float))
        title = f"90% margin of error (± {attribute.unit})".replace(" (± )", "")
        margins[attribute.name] = canvas.paint(legend_for(title, margin[counted], "BuPu"), margin)
    extrapolation = None
    if "applicability" in table and table["applicability"].notna().any():
        legend = Legend("Distance from the plots", [1, 2], ["#d5e5d0", "#eaa85c", "#a8382c"])
        distance = np.where(counted, table["applicability"].to_numpy(dtype=float), np.nan)
        extrapolation = canvas.paint(legend, canvas.one_per_pixel(distance))
    outlines, plots = _outlines(content, sheet), _plot_marks(content, sheet)
    return CellMaps(
        sheet, canvas.size, canvas.cells_per_pixel, outlines, plots, values, margins, extrapolation
    )


class Canvas:
    """The pixel of each cell on a sheet. On a large one, a pixel is the mean of its cells."""

    def __init__(self, sheet: MapSheet, cells: Cells) -> None:
        cell = cells.grid.cell * sheet.scale
        self.cells_per_pixel = math.ceil(WIDTH / cell / _MOST_PIXELS)
        pixel = cell * self.cells_per_pixel
        self.columns = math.ceil(WIDTH / pixel)
        self.rows = math.ceil(sheet.height * sheet.scale / pixel)
        self.size = (round(self.columns * pixel, 1), round(self.rows * pixel, 1))
        placed = sheet.place(*cells.grid.centres(cells.row, cells.column))
        self.shown = ~np.isnan(placed[:, 0])
        column, row = (placed[self.shown] // pixel).astype(int).T
        self.pixel = row * self.columns + column

    def one_per_pixel(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """The rest as missing. This keeps the share of scattered extremes, which a mean hides."""
        known = ~np.isnan(values[self.shown])
        _, first = np.unique(self.pixel[known], return_index=True)
        cells, kept = np.flatnonzero(self.shown)[known][first], np.full(len(values), np.nan)
        kept[cells] = values[cells]
        return kept

    def paint(self, legend: Legend, values: NDArray[np.float64]) -> CellMap:
        known = ~np.isnan(values[self.shown])
        pixel, count = self.pixel[known], self.rows * self.columns
        cells = np.bincount(pixel, minlength=count)
        total = np.bincount(pixel, values[self.shown][known], minlength=count)
        classes = np.where(cells > 0, legend.classify(total / np.maximum(cells, 1)), _NO_DATA)
        image = Image.fromarray(classes.astype(np.uint8).reshape(self.rows, self.columns))
        palette = legend.colours + ["#ffffff"] * (_NO_DATA + 1 - len(legend.colours))
        image.putpalette([level for colour in palette for level in ImageColor.getrgb(colour)])
        buffer = io.BytesIO()
        image.save(buffer, "PNG", transparency=_NO_DATA)
        return CellMap(legend, data_uri("image/png", buffer.getvalue()))


def data_uri(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def _outlines(content: Content, sheet: MapSheet) -> str:
    """Stand boundaries, unless there are so many that they would hide the map."""
    if content.stands is None:
        return ""
    outlines = content.stands.geometry.to_numpy()
    in_view = np.unique(shapely.STRtree(outlines).query(shapely.box(*sheet.frames.T))[1])
    return "".join(sheet.paths(outlines[in_view])) if len(in_view) <= _MOST_OUTLINES else ""


def _circles(outlines: NDArray[np.object_], sheet: MapSheet) -> list[list[int]]:
    tolerance = _LABEL_TOLERANCE / sheet.scale
    radii = shapely.maximum_inscribed_circle(shapely.simplify(outlines, tolerance), tolerance)
    centres = sheet.place(*shapely.get_coordinates(shapely.get_point(radii, 0)).T)
    circles = np.column_stack([centres, shapely.length(radii) * sheet.scale]).tolist()
    return [[] if math.isnan(circle[0]) else list(map(round, circle)) for circle in circles]


def _plot_marks(content: Content, sheet: MapSheet) -> list[list[int]]:
    x, y = content.used_plots.reindex(columns=["x", "y"]).to_numpy(dtype=float).T
    placed = sheet.place(x, y)
    return np.rint(placed[~np.isnan(placed[:, 0])]).astype(int).tolist()
