"""Draw the report's maps: stands as SVG paths, and cells as small PNG images.

A *sheet* is the area of a map's drawing, and positions on it are in *drawing units* from its top
left. ``sheet.py`` describes it.
"""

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

_MAX_PIXELS_ACROSS = 700
MAX_OUTLINES = 600
"""More outlines than this would hide a map of cells."""
_MAX_LEGEND_LETTERS = 36
"""The number of characters that fit along a legend."""
_LEGEND_PERCENTILES = (1, 99)
"""A legend spans these percentiles of the values, so that a few extremes do not flatten it."""
_MIN_RELATIVE_SPAN = 0.02
"""Values are nearly constant if their span is at most this share of its upper end."""
_WIDENING = 0.2
"""The legend of nearly constant values is widened by this share: 100 gives 80 to 120."""
_SHADE_RANGE = (0.12, 0.88)
"""The part of a colour map that is used. Its ends are too pale and too dark."""
_EXTRAPOLATION_BREAKS = (1, 2)
"""A cell is like the plots up to an applicability of 1, and wholly unlike them from 2."""
_NO_DATA = 15
"""The transparent entry of an image's palette."""
_LABEL_TOLERANCE = 20
"""How precisely a stand's name is placed, in drawing units."""
_MIN_MAPPED_SHARE = 0.1
"""If less of the stands' area is in mapped stands, the map is framed on those alone."""


@dataclass(frozen=True)
class Legend:
    """A map's colour classes. ``breaks`` lie between them, so the outer two are open-ended."""

    title: str
    breaks: list[float]
    colours: list[str]

    @property
    def labels(self) -> list[str]:
        """The label of each break. Every second one is blank if they would not all fit."""
        # All labels get the decimals that the most exact one needs.
        fractions = [f"{value:.8f}".rstrip("0").partition(".")[2] for value in self.breaks]
        decimals = max(map(len, fractions), default=0)
        labels = [number(value, decimals) for value in self.breaks]
        is_crowded = len(labels) * max(map(len, labels), default=0) > _MAX_LEGEND_LETTERS
        return ["" if is_crowded and place % 2 else text for place, text in enumerate(labels)]

    def classify(self, values: NDArray) -> NDArray[np.int64]:
        """Return the class of each value, or -1 where the value is missing."""
        return np.where(np.isnan(values), -1, np.digitize(values, self.breaks, right=True))


@dataclass(frozen=True)
class CellMap:
    """A map of one value on the cells: its legend, and its image as a data URI."""

    legend: Legend
    image: str


@dataclass(frozen=True)
class CellMapImages:
    """Maps that share one sheet, on which each image is ``size`` drawing units wide and high."""

    sheet: MapSheet
    size: tuple[float, float]
    cells_per_pixel: int
    outlines: str
    """The stand boundaries as one SVG path. It is empty if none are drawn."""
    plots: list[list[int]]
    """The x and y of each field plot on the sheet."""
    values: dict[str, CellMap]
    """The map of each attribute's predictions."""
    margins: dict[str, CellMap]
    """The map of each attribute's 90% margins."""
    extrapolation: CellMap | None


@dataclass(frozen=True)
class StandMap:
    """The map of the stands: an SVG path for each stand, and a legend for each attribute."""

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
    """Return a legend of up to ten classes with round breaks, ignoring the most extreme values."""
    known = values[np.isfinite(values)]
    low, high = np.percentile(known, _LEGEND_PERCENTILES) if known.size else (0, 0)
    is_nearly_constant = high - low <= _MIN_RELATIVE_SPAN * abs(high)
    if is_nearly_constant:
        low -= _WIDENING * abs(low)
        high += _WIDENING * abs(high) if high != 0 else 1
    ticks = MaxNLocator(9, steps=[1, 2, 2.5, 5, 10], min_n_ticks=4).tick_values(low, high)
    breaks = ticks[1:-1]  # the outer two classes are open-ended
    shades = colormaps[colormap](np.linspace(*_SHADE_RANGE, len(breaks) + 1))
    return Legend(title, [float(value) for value in breaks], [to_hex(shade) for shade in shades])


def draw_stand_map(content: Content, attributes: list[ShownAttribute]) -> StandMap:
    """Draw the stands. If only a small part of them is mapped, the map shows that part."""
    stands = content.stands
    assert stands is not None
    outlines, mapped_pct = stands.geometry.to_numpy(), stands["mapped_pct"].to_numpy()
    is_mapped = mapped_pct > 0
    little_is_mapped = (
        0 < stands["area"][is_mapped].sum() < _MIN_MAPPED_SHARE * stands["area"].sum()
    )
    framed = outlines[is_mapped] if little_is_mapped else outlines
    sheet = sheet_for_polygons(framed, content.cells.grid.unit_m)
    paths = sheet.paths(outlines)
    partly_mapped = np.flatnonzero(is_mapped & (mapped_pct < MIN_STAND_MAPPED_PCT))
    legends, classes = [], []
    for attribute in attributes:
        values = stands[attribute.name].to_numpy(dtype=float)
        legend = legend_for(attribute.heading, values)
        legends.append(legend)
        classes.append(legend.classify(values).tolist())
    return StandMap(
        sheet=sheet,
        paths=paths,
        partly_mapped="".join(paths[stand] for stand in partly_mapped),
        circles=label_circles(outlines, sheet),
        legends=legends,
        classes=classes,
    )


def draw_cell_maps(content: Content, attributes: list[ShownAttribute]) -> CellMapImages | None:
    """Draw maps of each attribute, of its margin of error, and of extrapolation.

    They are framed on the cells that count in the totals. Return None if there are no cells.
    """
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
        margin = cell_margins(content, attribute)
        title = "90% margin of error" + (f" (± {attribute.unit})" if attribute.unit else "")
        margins[attribute.name] = canvas.paint(legend_for(title, margin[counted], "BuPu"), margin)
    extrapolation = None
    if "applicability" in table and table["applicability"].notna().any():
        colours = ["#d5e5d0", "#eaa85c", "#a8382c"]
        legend = Legend("Distance from the plots", list(_EXTRAPOLATION_BREAKS), colours)
        distance = np.where(counted, table["applicability"].to_numpy(dtype=float), np.nan)
        extrapolation = canvas.paint(legend, canvas.sample_one_per_pixel(distance))
    outlines, plots = _outlines(content, sheet), _plot_marks(content, sheet)
    return CellMapImages(
        sheet, canvas.size, canvas.cells_per_pixel, outlines, plots, values, margins, extrapolation
    )


def cell_margins(content: Content, attribute: ShownAttribute) -> NDArray[np.float64]:
    """Return the 90% margin of an attribute in each cell."""
    return margin_90(content.maps[f"{attribute.name}_se"].to_numpy(dtype=float))


class Canvas:
    """An image over a sheet, on which values of the cells can be painted.

    On a large map a pixel covers ``cells_per_pixel`` cells each way, and shows their mean.
    ``shown`` says which cells lie on the sheet, and ``pixel`` holds the flat pixel index of each of
    those.
    """

    def __init__(self, sheet: MapSheet, cells: Cells, coarsening: int = 1) -> None:
        """Lay the pixels over the sheet, each ``coarsening`` times as wide as it need be."""
        cell_side = cells.grid.cell * sheet.scale  # in drawing units
        self.cells_per_pixel = coarsening * math.ceil(WIDTH / cell_side / _MAX_PIXELS_ACROSS)
        pixel_side = cell_side * self.cells_per_pixel
        self.columns = math.ceil(WIDTH / pixel_side)
        self.rows = math.ceil(sheet.height * sheet.scale / pixel_side)
        self.size = (round(self.columns * pixel_side, 1), round(self.rows * pixel_side, 1))
        placed = sheet.place(*cells.grid.centres(cells.row, cells.column))
        self.shown = ~np.isnan(placed[:, 0])
        column, row = (placed[self.shown] // pixel_side).astype(int).T
        self.pixel = row * self.columns + column

    def sample_one_per_pixel(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the values with all but one cell of each pixel set to missing.

        Such a sample keeps the share of scattered extremes, which a mean would hide.
        """
        known = ~np.isnan(values[self.shown])
        _, first_in_pixel = np.unique(self.pixel[known], return_index=True)
        known_cells = np.flatnonzero(self.shown)[known]
        sampled_cells = known_cells[first_in_pixel]
        sample = np.full(len(values), np.nan)
        sample[sampled_cells] = values[sampled_cells]
        return sample

    def means(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the mean of the cells' values in each pixel, or NaN where there are none."""
        known = ~np.isnan(values[self.shown])
        pixel, pixel_count = self.pixel[known], self.rows * self.columns
        cell_counts = np.bincount(pixel, minlength=pixel_count)
        sums = np.bincount(pixel, values[self.shown][known], minlength=pixel_count)
        return sums / np.where(cell_counts > 0, cell_counts, np.nan)

    def paint(self, legend: Legend, values: NDArray[np.float64]) -> CellMap:
        """Return a map of one value for each cell, in the colours of the legend."""
        means = self.means(values)
        classes = np.where(np.isnan(means), _NO_DATA, legend.classify(means))
        image = Image.fromarray(classes.astype(np.uint8).reshape(self.rows, self.columns))
        palette = legend.colours + ["#ffffff"] * (_NO_DATA + 1 - len(legend.colours))
        image.putpalette([level for colour in palette for level in ImageColor.getrgb(colour)])
        buffer = io.BytesIO()
        image.save(buffer, "PNG", transparency=_NO_DATA)
        return CellMap(legend, data_uri("image/png", buffer.getvalue()))


def data_uri(media_type: str, data: bytes) -> str:
    """Return a URI that embeds a file's bytes in the page."""
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _outlines(content: Content, sheet: MapSheet) -> str:
    """Return the stand boundaries as an SVG path, or nothing if they would hide the map."""
    if content.stands is None:
        return ""
    outlines = content.stands.geometry.to_numpy()
    _, in_frames = shapely.STRtree(outlines).query(shapely.box(*sheet.frames.T))
    in_view = np.unique(in_frames)
    return "".join(sheet.paths(outlines[in_view])) if len(in_view) <= MAX_OUTLINES else ""


def label_circles(outlines: NDArray[np.object_], sheet: MapSheet) -> list[list[int]]:
    """Return the x, y and radius of the largest circle in each outline, or [] off the sheet."""
    tolerance = _LABEL_TOLERANCE / sheet.scale
    # Each circle comes as a line from its centre to its edge.
    radii = shapely.maximum_inscribed_circle(shapely.simplify(outlines, tolerance), tolerance)
    centres = sheet.place(*shapely.get_coordinates(shapely.get_point(radii, 0)).T)
    circles = np.column_stack([centres, shapely.length(radii) * sheet.scale]).tolist()
    return [[] if math.isnan(circle[0]) else list(map(round, circle)) for circle in circles]


def _plot_marks(content: Content, sheet: MapSheet) -> list[list[int]]:
    """Return the x and y of each used plot that lies on the sheet."""
    x, y = content.used_plots.reindex(columns=["x", "y"]).to_numpy(dtype=float).T
    placed = sheet.place(x, y)
    return np.rint(placed[~np.isnan(placed[:, 0])]).astype(int).tolist()
