"""Prepare the figures that a reader gets by pointing at a map of cells.

A *square* is what one reading describes. It is a single cell, unless the page would then grow too
large. In that case it is a block of cells, and its reading is their mean.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from standwise.report.content import Content
from standwise.report.maps import Canvas, CellMapImages, cell_margins
from standwise.report.numbers import ShownAttribute
from standwise.report.packing import pack

MAX_FIGURES = 2_000_000
"""The most values and margins that the page holds. Each takes up to two bytes of it."""
_MAX_DIGITS = 5
"""A cell's value has no more significant digits than this."""
_NO_VALUE = -(2**31)


@dataclass(frozen=True)
class AttributeReadings:
    """One attribute's value and margin in each square, as packed multiples of ``step``."""

    unit: str
    decimals: int
    step: float
    values: str
    margins: str


@dataclass(frozen=True)
class CellReadings:
    """The readings of all attributes, as ``cell_readings.js`` takes them."""

    columns: int
    rows: int
    size: tuple[float, float]
    """The width and height of all the squares together, in the drawing units of the maps."""
    cells_across: int
    """The side of a square, in cells."""
    gaps: str
    """For each square that has cells, row by row, its packed distance from the one before."""
    attributes: list[AttributeReadings]
    no_value: int = _NO_VALUE
    """The packed number that marks a missing value."""


def cell_readings(
    content: Content, attributes: list[ShownAttribute], maps: CellMapImages
) -> CellReadings:
    """Return the readings for these maps, on the smallest squares that keep the page small."""
    coarsening = 1
    while True:
        canvas = Canvas(maps.sheet, content.cells, coarsening)
        squares = np.flatnonzero(np.bincount(canvas.pixel))
        if 2 * len(attributes) * len(squares) <= MAX_FIGURES:
            break
        coarsening += 1
    readings = []
    for attribute in attributes:
        values = canvas.means(content.maps[attribute.name].to_numpy(dtype=float))[squares]
        margins = canvas.means(cell_margins(content, attribute))[squares]
        readings.append(_attribute_readings(attribute, values, margins))
    return CellReadings(
        columns=canvas.columns,
        rows=canvas.rows,
        size=canvas.size,
        cells_across=canvas.cells_per_pixel,
        gaps=pack(np.diff(squares, prepend=0)),
        attributes=readings,
    )


def _attribute_readings(
    attribute: ShownAttribute, values: NDArray[np.float64], margins: NDArray[np.float64]
) -> AttributeReadings:
    """Return values and margins that are rounded as everywhere else in the report, and packed."""
    figures = np.stack([values, margins])
    is_known = np.isfinite(figures)
    whole_digits = math.floor(math.log10(np.abs(figures[is_known]).max(initial=1))) + 1
    decimals = min(attribute.decimals, _MAX_DIGITS - whole_digits)
    step = 10.0**-decimals
    packed_values, packed_margins = map(
        pack, np.where(is_known, np.rint(figures / step), _NO_VALUE)
    )
    return AttributeReadings(attribute.unit, max(decimals, 0), step, packed_values, packed_margins)
