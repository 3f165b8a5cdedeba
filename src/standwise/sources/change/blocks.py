"""Compare the two flights in one block of cells. Workers run this.

A block has three canopies. ``earlier`` and ``later`` are those of the flights, made comparable.
``uncut`` is the later one as it would be without the partial cuts (``lidar.change.growth``).

A *piece* is the saved arrays of one block (``io.workspace``). A *patch* is the part of one
disturbance that lies in one block. What the pixels show is summed in *squares* of a few metres, so
that it can be divided at the boundaries of stands and plots, and not only at those of cells.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from rasterio.features import shapes
from rasterio.transform import Affine
from scipy import ndimage

from standwise.grid import Cells, Grid
from standwise.io.checkpoints import Arrays, as_arrays, digest
from standwise.io.workspace import Piece, Workspace
from standwise.lidar.change.disturbances import CLEARCUT, KIND_NAMES, PARTIAL, classify
from standwise.lidar.change.growth import bulk, uncut_canopy
from standwise.lidar.change.pairing import Raster
from standwise.lidar.change.tops import FollowedTops
from standwise.sources.canopy.blocks import CanopyJob, measure_block
from standwise.sources.canopy.plots import measure_canopy_plots
from standwise.sources.canopy.tiles import window_over
from standwise.sources.change.flights import FlightPair, on_whole_squares
from standwise.sources.clouds.cache_keys import code_version
from standwise.sources.clouds.tasks import check_worker, pixel_grid
from standwise.sources.columns import plot_outlines

MARGIN_M = 80.0
"""Land further than this from a block has no bearing on its tops and disturbances."""
SQUARE_M = 4.0
CANOPIES = ("earlier", "later", "uncut")
TOP_SUMS = ("weight", "lost_weight", "opened_weight")
SUMS = (*TOP_SUMS, "earlier_bulk", "uncut_bulk")


@dataclass(frozen=True)
class _Canopy:
    """The ``CanopyPixels`` of one window, in memory."""

    grid: Grid
    heights: Raster

    def heights_and_ground(self, window: Grid) -> tuple[Raster, None]:
        """Return the heights in a window, which may reach beyond the grid, and no terrain."""
        heights = np.full(window.shape, np.nan, np.float32)
        if common := window.intersection(self.grid):
            heights[window.slices(common)] = self.heights[self.grid.slices(common)]
        return heights, None


def surroundings(block: Grid, plots: pd.DataFrame, pixels: Grid) -> Grid:
    """Return the pixels that bear on a block of cells and on the plots whose centres are in it."""
    land = [shapely.box(*block.bounds), *plot_outlines(plots, block.unit_m)]
    window = window_over(pixels, shapely.total_bounds(land)).padded(int(MARGIN_M / pixels.cell_m))
    return on_whole_squares(window, _square_pixels(pixels))


def _square_pixels(pixels: Grid) -> int:
    return max(1, round(SQUARE_M / pixels.cell_m))


def compare_block(
    job: CanopyJob,
    workspace: Workspace,
    version: str,
    pair: FlightPair,
    block: Grid,
    plots: pd.DataFrame,
) -> Piece:
    """Return the piece of a block, and make it unless the workspace has it.

    Its arrays are:

    - ``cells``, which numbers the cells that both flights cover, row after row;
    - one for each of the ``CANOPIES``, which is metrics by those cells;
    - the table ``square``, which ``_squares`` describes, with each square's ``cell`` (a position in
      ``cells``) and its ``patch`` or -1;
    - for each canopy, a table such as ``plots_later`` with the plots' metrics;
    - the table ``plots``, which ``_of_plots`` describes.

    Its facts list the ``patches``, each as its kind and its outline in hexadecimal WKB.
    """
    check_worker(version, workspace.folder)
    flights = [
        (flight.surface.fingerprint, flight.shift_m, flight.rise_m)
        for flight in (pair.earlier, pair.later)
    ]
    places = shapely.to_wkb(plot_outlines(plots, block.unit_m), hex=True).tolist()
    key = digest(
        repr(
            (code_version(), job, flights, pair.pixel_m, pair.years, pair.are_alike, block, places)
        )
    )
    return workspace.piece(f"comparison-{key}", lambda: _compare(job, pair, block, plots))


def _compare(
    job: CanopyJob, pair: FlightPair, block: Grid, plots: pd.DataFrame
) -> tuple[Arrays, dict]:
    window = surroundings(block, plots, pair.pixels)
    earlier, later = pair.canopies(window)
    tops = FollowedTops.follow(earlier, later, window.cell_m)
    kinds = classify(earlier, later, tops, window.cell_m, pair.years)
    uncut = uncut_canopy(earlier, later, tops, kinds == PARTIAL, window.cell_m)
    canopies = {
        name: _Canopy(window, heights)
        for name, heights in zip(CANOPIES, (earlier, later, uncut), strict=True)
    }

    # All canopies have data in the same pixels, and so in the same cells.
    arrays: Arrays = {}
    for name, canopy in canopies.items():
        if name == "uncut" and uncut is later:
            arrays[name] = arrays["later"]
        else:
            measured, _ = measure_block(job, canopy, block)
            arrays |= {"cells": measured["cells"], name: measured["values"]}
    cells = arrays["cells"]

    own_pixels = pixel_grid(block, window.cell_m)
    labels, patches = _patches(kinds[window.slices(own_pixels)], own_pixels)
    squares = _squares(window, tops, kinds, canopies, of_envelope=not pair.are_alike)
    tables = {
        "square": _own_squares(squares, block, cells, labels, own_pixels),
        "plots": _of_plots(squares, plot_outlines(plots, block.unit_m)),
    }
    for name, canopy in canopies.items():
        metrics = measure_canopy_plots(canopy, plots, job.names, job.options, shows_progress=False)
        tables[f"plots_{name}"] = metrics.assign(status=metrics["status"] == "ok")
    return arrays | as_arrays(tables), {"patches": patches}


def _patches(kinds: NDArray[np.uint8], pixels: Grid) -> tuple[NDArray, list[tuple[int, str]]]:
    """Return each pixel's patch or -1, and each patch's kind and outline."""
    labels = np.full(kinds.shape, -1, np.int32)
    kind_of_patch: list[int] = []
    for kind in KIND_NAMES:
        of_kind, count = ndimage.label(kinds == kind)
        labels[of_kind > 0] = of_kind[of_kind > 0] - 1 + len(kind_of_patch)
        kind_of_patch += [kind] * count
    outlines = {}
    # The outlines are in whole pixels of the CRS, so that those of two blocks meet exactly.
    in_pixels = Affine(1, 0, pixels.west, 0, -1, pixels.north)
    for shape, patch in shapes(labels, labels >= 0, transform=in_pixels):
        outlines[int(patch)] = shapely.geometry.shape(shape).wkb_hex
    return labels, [(kind, outlines[patch]) for patch, kind in enumerate(kind_of_patch)]


def _squares(
    window: Grid,
    tops: FollowedTops,
    kinds: NDArray,
    canopies: Mapping[str, _Canopy],
    of_envelope: bool,
) -> pd.DataFrame:
    """Return a row for each square of a window that has any canopy.

    ``kind`` is the worst disturbance in it, and ``x`` and ``y`` give a pixel of that kind. The
    other columns are the ``TOP_SUMS`` of its tops, and its ``earlier_bulk`` and ``uncut_bulk``. The
    last two are zero in a clearcut, whose loss is no part of the growth.
    """
    side = _square_pixels(window)

    def by_square(raster: NDArray) -> NDArray:
        """Return squares, row after row, by their pixels."""
        split = raster.reshape(window.rows // side, side, window.columns // side, side)
        return split.swapaxes(1, 2).reshape(-1, side**2)

    # Among the pixels of the worst kind, a square is placed at the one that is nearest its middle.
    off_middle = np.hypot(*(np.indices((side, side)).reshape(2, -1) - (side - 1) / 2))
    pixel = (by_square(kinds) * np.float32(side) - off_middle.astype(np.float32)).argmax(axis=1)
    row, column = np.divmod(np.arange(len(pixel)), window.columns // side)
    row, column = row * side + pixel // side, column * side + pixel % side
    x, y = window.centres(row, column)
    squares = pd.DataFrame({"x": x, "y": y, "kind": kinds[row, column]})
    square_of_top = tops.row // side * (window.columns // side) + tops.column // side
    for name in TOP_SUMS:
        squares[name] = np.bincount(square_of_top, getattr(tops, name), len(squares))
    for name in ("earlier", "uncut"):
        of_pixels = bulk(canopies[name].heights, window.cell_m, of_envelope)
        squares[f"{name}_bulk"] = by_square(of_pixels).sum(axis=1) * (squares["kind"] != CLEARCUT)
    return squares[squares[list(SUMS)].any(axis=1)].astype(dict.fromkeys(SUMS, np.float32))


def _own_squares(
    squares: pd.DataFrame, block: Grid, cells: NDArray, labels: NDArray, own_pixels: Grid
) -> pd.DataFrame:
    """Return the squares in the block's cells with data, with their ``cell`` and ``patch``."""
    pixels = Cells(own_pixels, *own_pixels.locate(squares["x"], squares["y"]))
    squares, pixels = squares[pixels.within_grid()], pixels.take(pixels.within_grid())
    row, column = block.locate(squares["x"], squares["y"])
    numbers = row.clip(0, block.rows - 1) * block.columns + column.clip(0, block.columns - 1)
    cell = pd.Index(cells).get_indexer(numbers).astype(np.int32)
    return squares.assign(cell=cell, patch=labels[pixels.row, pixels.column])[cell >= 0]


def _of_plots(squares: pd.DataFrame, outlines: NDArray) -> pd.DataFrame:
    """Return the ``unit_sums`` of the squares in each outline."""
    plot, square = points_within(outlines, squares["x"].to_numpy(), squares["y"].to_numpy())
    return unit_sums(squares.iloc[square], plot, len(outlines))


def points_within(outlines: NDArray, x: NDArray, y: NDArray) -> tuple[NDArray, NDArray]:
    """Return the positions of the outline and of the point, for each point in each outline."""
    order = np.argsort(-y, kind="stable")
    _, souths, _, norths = shapely.bounds(outlines).T
    starts, stops = np.searchsorted(-y[order], [-norths, -souths])
    inside = [order[:0]]
    for outline, start, stop in zip(outlines, starts, stops, strict=True):
        near = order[start:stop]
        inside.append(near[shapely.contains_xy(outline, x[near], y[near])])
    return np.repeat(np.arange(-1, len(outlines)), list(map(len, inside))), np.concatenate(inside)


def unit_sums(squares: pd.DataFrame, unit: NDArray, unit_count: int) -> pd.DataFrame:
    """Return what the squares of each plot or cell show together. ``unit`` numbers those.

    The columns are the ``weight`` of all tops, the ``partial`` and the ``clearcut`` share of that
    which was lost, the share that stood ``in_partial`` cuts, and the two canopies' bulk.
    """
    sums = {name: np.bincount(unit, squares[name], unit_count) for name in SUMS}

    def share(column: str, kind: int) -> NDArray:
        of_kind = np.bincount(unit, squares[column] * (squares["kind"] == kind), unit_count)
        return (of_kind / np.where(sums["weight"] > 0, sums["weight"], np.inf)).clip(0, 1)

    shares = {name: share("lost_weight", kind) for kind, name in KIND_NAMES.items()}
    table = pd.DataFrame(sums).drop(columns=["lost_weight", "opened_weight"])
    return table.assign(**shares, in_partial=share("weight", PARTIAL))
