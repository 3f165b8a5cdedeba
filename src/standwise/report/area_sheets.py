"""Write the report of ``estimate``: a sheet to print for each area, in a page without scripts.

The evidence for the model stays in the report of the run, but its cautions are repeated here.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely
from matplotlib.ticker import MaxNLocator

from standwise.report import remarks, stand_sheets, stock_table, tables, terms
from standwise.report.content import Content
from standwise.report.maps import Canvas, CellMap, legend_for
from standwise.report.numbers import (
    MISSING,
    ShownAttribute,
    attributes_of,
    leading_attributes,
    number,
    percent,
)
from standwise.report.page import render
from standwise.report.sheet import MapSheet
from standwise.report.species_labels import with_species_labels
from standwise.report.stand_sheets import Distributions
from standwise.report.stand_table import hide_tree_means_of_bare_stands, stand_figures

MAX_AREA_SHEETS = 500
"""With more areas than this, the page has only their table."""
MAX_LISTED_AREAS = 5000
_MAP_HEIGHT_TO_WIDTH = 0.8
_MAP_MARGIN = 0.08
"""A map is wider than its area by this share on each side."""
_POOLED_COLOUR = "#b4bab5"


class Figure(NamedTuple):
    """An attribute's estimate in one area and its 90% interval, as texts."""

    label: str
    value: str
    unit: str
    interval: str


@dataclass(frozen=True)
class AreaMap:
    """A close-up of one area, with the first attribute in its cells."""

    sheet: MapSheet
    cells: CellMap
    size: tuple[float, float]
    """The width and height of the cells' image, in drawing units."""
    outline: str
    neighbours: str
    """The outlines of the other areas that are in view, as SVG path data."""


@dataclass(frozen=True)
class DiameterBars:
    """An area's stems by diameter class, stacked by species."""

    species: list[tuple[str, str]]
    """The label and the colour of each series."""
    stems: list[list[float]]
    """Classes by series."""
    edges: list[str]
    """The lower edge of each class."""
    ticks: list[float]
    """The labelled numbers of stems. The last is the top of the chart."""


@dataclass(frozen=True)
class AreaSheet:
    """All that one area's sheet shows."""

    name: str
    facts: dict[str, str]
    cautions: list[str]
    figures: list[Figure]
    """The area's figures. There are none if it is not mapped."""
    stock: list[list[str]]
    map: AreaMap | None
    diameters: DiameterBars | None


def write_area_report(
    path: Path, content: Content, of_all: Sequence[str], of_each: Sequence[list[str]]
) -> None:
    """Write the page. Of a single area, the sheet is all that it shows of the figures.

    ``of_all`` and ``of_each`` are further cautions on the land, of all areas and of each.
    """
    content = with_species_labels(hide_tree_means_of_bare_stands(content))
    assert content.stands is not None
    attributes = attributes_of(content)
    leading = leading_attributes(content, attributes)
    layout = stock_table.stock_layout(content, attributes)
    # The leading amounts are followed by all the tree means.
    headlined = [attribute for attribute in leading if attribute.has_total]
    headlined += [attribute for attribute in attributes if not attribute.has_total]
    has_sheets = len(content.stands) <= MAX_AREA_SHEETS
    on_species = [*remarks.stock_remarks(content), *remarks.diameter_remarks(content)]
    weak_species = [remark.text for remark in on_species if remark.is_warning]
    context = {
        "content": content,
        "today": date.today(),
        "feet": content.measures["height"].unit == "ft",
        "area_count": len(content.stands),
        "max_sheets": MAX_AREA_SHEETS,
        "model_cautions": remarks.model_cautions(content, attributes),
        "site_errors": remarks.amounts_with_site_errors(content, attributes),
        "land_cautions": of_all,
        "weak_species": weak_species,
        "layout": layout,
        "sheets": _sheets(content, headlined, layout, of_each) if has_sheets else [],
        "counted_trees": terms.counted_trees(content),
        "meanings": terms.meanings(content, attributes),
    }
    if len(content.stands) > 1:
        overall = content.overall
        context |= {
            "figures": _figures(headlined, (overall.loc[shown.name] for shown in headlined)),
            "stock_cells": stock_table.forest_stock(content, layout),
            "group_table": tables.group_table(content, leading),
            "area_table": _area_table(content, leading),
        }
    path.write_text(render("areas.html", context), encoding="utf-8")


def _sheets(
    content: Content,
    headlined: list[ShownAttribute],
    layout: stock_table.StockLayout,
    land_cautions: Sequence[list[str]],
) -> list[AreaSheet]:
    """Return the sheet of each area."""
    stands = content.stands
    assert stands is not None
    cautions, stocks = (
        stand_sheets.stand_cautions(stands),
        stock_table.stand_stocks(content, layout),
    )
    distributions = stand_sheets.distributions_of(content)
    figures = [stand_figures(content, attribute) for attribute in headlined]
    column_count = 2 + len(layout.species)
    sheets = []
    for position, (_, area) in enumerate(stands.iterrows()):
        is_mapped = area["mapped_pct"] > 0
        cells, rows = stocks[position].split("|"), (table.iloc[position] for table in figures)
        own_cautions = [text.replace("his stand", "his area") for text in cautions[position]]
        sheets.append(
            AreaSheet(
                name=str(area["stand_id"]),
                facts=_facts(content, area),
                cautions=[*own_cautions, *land_cautions[position]],
                figures=_figures(headlined, rows) if is_mapped else [],
                stock=[cells[at : at + column_count] for at in range(0, len(cells), column_count)],
                map=_area_map(content, position, headlined[0]) if is_mapped else None,
                diameters=_diameter_bars(distributions, position) if distributions else None,
            )
        )
    return sheets


def _facts(content: Content, area: pd.Series) -> dict[str, str]:
    """Return the labelled particulars at the top of an area's sheet."""
    facts = {
        "Area": f"{number(area['area'])} {content.measures['area'].unit}",
        "Group": area.get("group"),
        "Leading species": area.get("leading_species"),
        "Mapped": percent(area["mapped_pct"]),
        "Unlike the plots": percent(area["extrapolated_pct"]),
    }
    return {label: text for label, text in facts.items() if text and text != MISSING}


def _figures(attributes: list[ShownAttribute], rows: Iterable[pd.Series]) -> list[Figure]:
    """Format the total of each amount, or each tree mean, from a row of ``mean`` and ``total``."""
    figures = []
    for attribute, row in zip(attributes, rows, strict=True):
        kind, unit, decimals = "mean", attribute.unit, attribute.decimals
        if attribute.has_total:
            kind, unit = "total", attribute.measure.total_unit or ""
            decimals = int(attribute.total_decimals(row["total"]))
        value, low, high = (number(row[kind + end], decimals) for end in ("", "_low", "_high"))
        interval = MISSING if MISSING in (value, low) else f"{low} to {high}"
        figures.append(Figure(attribute.label, value, unit, interval))
    return figures


def _area_table(content: Content, leading: list[ShownAttribute]) -> tables.Table:
    """Return a row for each area, with its leading totals and their margins."""
    assert content.stands is not None
    areas = content.stands[:MAX_LISTED_AREAS]
    columns = {
        "Name": areas["stand_id"].astype(str).tolist(),
        f"Area ({content.measures['area'].unit})": [number(size) for size in areas["area"]],
        "Mapped": [percent(share) for share in areas["mapped_pct"]],
    }
    for amount in (attribute for attribute in leading if attribute.has_total):
        figures = stand_figures(content, amount)[:MAX_LISTED_AREAS]
        columns[amount.total_heading] = amount.total_texts(figures)
    return tables.Table(list(columns), [list(row) for row in zip(*columns.values(), strict=True)])


def _area_map(content: Content, position: int, attribute: ShownAttribute) -> AreaMap:
    """Draw the cells of one area, in a frame whose edges are those of cells."""
    assert content.stands is not None and content.counted is not None
    outlines, cells, grid = content.stands.geometry.to_numpy(), content.cells, content.cells.grid
    west, south, east, north = shapely.bounds(outlines[position])
    width = max(east - west, (north - south) / _MAP_HEIGHT_TO_WIDTH) * (1 + 2 * _MAP_MARGIN)
    columns = math.ceil(width / grid.cell) + 2
    rows = math.ceil(width * _MAP_HEIGHT_TO_WIDTH / grid.cell) + 2
    row, column = grid.locate((west + east) / 2, (south + north) / 2)
    frame = grid.window(int(row) - rows // 2, int(column) - columns // 2, rows, columns)
    sheet = MapSheet(
        frames=np.array([frame.bounds]),
        offsets=np.zeros((1, 2)),
        width=columns * grid.cell,
        height=rows * grid.cell,
        unit_m=grid.unit_m,
    )
    in_view = cells.on(frame).within_grid() & content.counted
    cells, values = cells.take(in_view), content.maps[attribute.name].to_numpy(float)[in_view]
    is_inside = shapely.intersects_xy(outlines[position], *grid.centres(cells.row, cells.column))
    legend = legend_for(attribute.heading, values[is_inside] if is_inside.any() else values)
    canvas, paths = Canvas(sheet, cells), sheet.paths(outlines)
    outline = paths.pop(position)
    return AreaMap(sheet, canvas.paint(legend, values), canvas.size, outline, "".join(paths))


def _diameter_bars(distributions: Distributions, position: int) -> DiameterBars | None:
    """Return the chart of one area, or None if it has no stems."""
    series = distributions.stands[position]
    stems = np.zeros((distributions.classes, len(series)))
    species = []
    for column, (code, share, first, counts) in enumerate(series):
        stems[first : first + len(counts), column] = counts
        has_colour = 0 <= code < len(distributions.colours)
        name = distributions.species[code] if code >= 0 else "Other species"
        colour = distributions.colours[code] if has_colour else _POOLED_COLOUR
        species.append((f"{name} {share}", colour))
    filled = np.flatnonzero(stems.any(axis=1))
    if not len(filled):
        return None
    classes = np.arange(filled[0], filled[-1] + 1)
    edges = distributions.start + classes * distributions.class_width
    labels = [f"{round(edge, 3):zg}" for edge in edges]
    ticks = MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(0, stems.sum(axis=1).max())
    return DiameterBars(species, stems[classes].tolist(), labels, list(map(float, ticks)))
