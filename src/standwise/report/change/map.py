"""Draw the map of change, with the outlines of the disturbances."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely
from matplotlib import colormaps
from matplotlib.colors import to_hex

from standwise.report.content import ChangeContent
from standwise.report.intervals import signed
from standwise.report.maps import (
    MAX_OUTLINES,
    Canvas,
    CellMap,
    CellMapImages,
    Legend,
    label_circles,
)
from standwise.report.numbers import ShownAttribute

LISTED_DISTURBANCES = 10
"""So many of the largest disturbances are listed in a table, and numbered on the map."""
_RUNGS_BELOW_STOCK = (0, 1, 2, 3, 5)
"""The legend's breaks, as steps down the series 500, 200, 100, 50 and so on from the mean stock."""
_SHADE_RANGE = (0.04, 0.96)
_MAX_LABEL_LETTERS = 4
"""If any label of the legend is longer, only every second one fits."""
_OUTLINE_TOLERANCE = 25
"""Outlines lose the steps of their pixels that are smaller than this many drawing units."""


class Kind(NamedTuple):
    """How one kind of disturbance is named and outlined."""

    label: str
    colour: str
    is_dashed: bool


KINDS = {
    "clearcut": Kind("Clearcut", "#d0107a", is_dashed=False),
    "partial": Kind("Partial cut", "#3a2a9c", is_dashed=True),
}


@dataclass(frozen=True)
class DivergingLegend(Legend):
    """A legend whose breaks lie in pairs about zero."""

    @property
    def labels(self) -> list[str]:
        """The signed label of each break. Every second pair is blank if they would not all fit."""
        labels = [
            signed(value, max(-math.floor(math.log10(abs(value))), 0)) for value in self.breaks
        ]
        is_crowded = max(map(len, labels)) > _MAX_LABEL_LETTERS
        return [
            "" if is_crowded and min(place, len(labels) - 1 - place) % 2 else label
            for place, label in enumerate(labels)
        ]


@dataclass(frozen=True)
class ChangeMap:
    """The map of one amount's change, on the sheet of the report's other maps of cells."""

    cells: CellMap
    outlines: list[tuple[Kind, str]]
    """Each kind of disturbance that is drawn, with its outlines as one SVG path."""
    outlined_count: int
    numbers: list[tuple[int, int, int]]
    """The number of each listed disturbance, with its x and y on the sheet."""


def change_legend(change: ChangeContent, amount: ShownAttribute) -> DivergingLegend:
    """Return the legend of an amount's change: brown for a loss, and blue-green for a gain.

    Its classes widen away from zero, so that a few years' growth shows beside a clearcut. They
    follow the mean stock and not the changes, so that a forest which has not changed stays pale.
    """
    stock = change.overall.loc[amount.name, ["earlier", "later"]].astype(float).abs().max()
    stock = stock if stock > 0 else 1.0
    power = math.floor(math.log10(stock))
    rungs = [float(f"{digit}e{power - down}") for down in range(4) for digit in (5, 2, 1)]
    rungs = [rung for rung in rungs if rung <= stock]
    gains = [rungs[step] for step in reversed(_RUNGS_BELOW_STOCK)]
    breaks = [*(-gain for gain in reversed(gains)), *gains]
    shades = colormaps["BrBG"](np.linspace(*_SHADE_RANGE, len(breaks) + 1))
    title = f"Change in {amount.in_sentence}" + (f" ({amount.unit})" if amount.unit else "")
    return DivergingLegend(title, breaks, [to_hex(shade) for shade in shades])


def draw_change_map(
    change: ChangeContent, amount: ShownAttribute, cell_maps: CellMapImages
) -> ChangeMap:
    """Draw an amount's change, and the largest disturbances."""
    sheet, drawn = cell_maps.sheet, change.disturbances[:MAX_OUTLINES]
    values = change.maps[amount.name].to_numpy(float)
    polygons = shapely.simplify(drawn.geometry.to_numpy(), _OUTLINE_TOLERANCE / sheet.scale)
    outlines = [
        (kind, "".join(sheet.paths(polygons[is_of_kind])))
        for name, kind in KINDS.items()
        if (is_of_kind := (drawn["kind"] == name).to_numpy()).any()
    ]
    circles = label_circles(polygons[:LISTED_DISTURBANCES], sheet)
    return ChangeMap(
        cells=Canvas(sheet, change.cells).paint(change_legend(change, amount), values),
        outlines=outlines,
        outlined_count=len(drawn),
        numbers=[
            (number, circle[0], circle[1])
            for number, circle in zip(drawn["disturbance_id"], circles, strict=False)
            if circle
        ],
    )
