"""Make the tables of what the plots estimate by themselves.

Beside a map, that is a comparison with the map's means. If nothing is mapped, it is a *cruise*.
"""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from standwise.field.stock import ALL, OTHER
from standwise.report.content import Content
from standwise.report.intervals import interval_texts, with_intervals
from standwise.report.numbers import MISSING, ShownAttribute, number, size_in_words
from standwise.report.tables import Table


@dataclass(frozen=True)
class PlotTables:
    """The tables that a report has of the plots' own estimates. Any of them may be absent."""

    comparison: Table | None = None
    worth: str = ""
    """A sentence on how many plots the lidar is worth."""
    cruise: Table | None = None
    groups: Table | None = None
    stock: dict[str, Table] = field(default_factory=dict)
    """A table of species by size for each leading amount, by its heading."""


def tables_of(
    content: Content, attributes: list[ShownAttribute], leading: list[ShownAttribute]
) -> PlotTables:
    """Return the tables of a cruise, or those of a random sample beside the map."""
    if (cruise := content.cruise) is not None:
        is_whole = cruise.totals["area"] == ALL
        return PlotTables(
            cruise=_cruise_table(cruise.totals[is_whole], attributes),
            groups=_cruise_table(cruise.totals[~is_whole], leading),
            stock={} if cruise.stock is None else _stock_tables(content, cruise.stock, leading),
        )
    if "plots_mean" not in content.totals or content.totals["plots_mean"].isna().all():
        return PlotTables()
    return PlotTables(_comparison(content.totals, attributes, leading), _worth(content, leading))


def _rows(
    totals: pd.DataFrame, attributes: list[ShownAttribute], column: str
) -> list[tuple[str, ShownAttribute, Any]]:
    """Return each row that has a value in a column, with its attribute and its area's name.

    The name is given only with an area's first row.
    """
    rows = []
    for area, table in totals.dropna(subset=column).groupby("area", sort=False):
        by_name, label = table.set_index("attribute"), "Whole forest" if area == ALL else str(area)
        for attribute in attributes:
            if attribute.name in by_name.index:
                rows.append((label, attribute, by_name.loc[attribute.name]))
                label = ""
    return rows


def _comparison(
    totals: pd.DataFrame, attributes: list[ShownAttribute], leading: list[ShownAttribute]
) -> Table:
    """Return the plots' means beside the map's: all for the forest, and a few for each group."""
    is_whole = totals["area"] == ALL
    figures = _rows(totals[is_whole], attributes, "plots_mean")
    figures += _rows(totals[~is_whole], leading[:1], "plots_mean")
    header = ["Area", "Attribute", "Map's mean", "Corrected mean", "Plots alone", "Plots"]
    rows = [
        [
            area,
            attribute.heading,
            *attribute.mean_texts(row),
            attribute.text(row["assisted_mean"]),
            *interval_texts(row, "plots_mean", attribute.decimals),
            number(row["plots"], 0),
            number(row["lidar_worth_plots"], 0),
        ]
        for area, attribute, row in figures
    ]
    return Table([*header, "With lidar, worth"], rows, word_columns=2)


def _worth(content: Content, leading: list[ShownAttribute]) -> str:
    """Return a sentence on how many plots the lidar is worth for the first amount."""
    whole = content.totals[content.totals["area"] == ALL]
    for _, attribute, row in _rows(whole, leading, "lidar_worth_plots")[:1]:
        plots, worth = number(row["plots"], 0), row["lidar_worth_plots"]
        if worth <= row["plots"]:
            return f"For {attribute.in_sentence}, the lidar adds no precision to the {plots} plots."
        return (
            f"For {attribute.in_sentence}, the {plots} plots with the lidar are as precise as "
            f"about {number(float(f'{worth:.2g}'), 0)} plots without it."
        )
    return ""


def _cruise_table(totals: pd.DataFrame, attributes: list[ShownAttribute]) -> Table:
    """Return each attribute's mean and interval, and its total where the area is known."""
    has_totals, has_groups = totals["total"].notna().any(), (totals["area"] != ALL).any()
    header, rows = ["Group", "Attribute", "Plots", "Mean"], []
    for area, attribute, row in _rows(totals, attributes, "mean"):
        texts = [area, attribute.heading, number(row["plots"], 0), *attribute.mean_texts(row)]
        if has_totals and attribute.has_total:
            texts += [*attribute.total_texts(row), attribute.measure.total_unit or ""]
        elif has_totals:
            texts += ["", ""]
        rows.append(texts)
    header += ["Total", "Unit"] if has_totals else []
    if has_groups:
        return Table(header, rows, word_columns=2)
    return Table(header[1:], [row[1:] for row in rows])


def _entry(mean: float, low: float, high: float, attribute: ShownAttribute) -> str:
    """Format a mean with its interval. One that would round to a single digit gets another."""
    decimals = attribute.decimals + int(mean < 10 ** (1 - attribute.decimals))
    (text,) = with_intervals(mean, low, high, decimals)
    return text


def _stock_tables(
    content: Content, stock: pd.DataFrame, leading: list[ShownAttribute]
) -> dict[str, Table]:
    """Return the whole forest's means by species and size, for each leading amount."""
    stock, dbh_unit, tables = stock[stock["level"] == ALL], content.measures["dbh"].unit, {}
    labels = content.species_labels | {ALL: "All species", OTHER: "Other species"}
    sizes = stock.loc[stock["species"] == ALL, "size"].unique()
    header = [size_in_words(size, dbh_unit).capitalize() for size in sizes[:-1]]
    for attribute in leading:
        entries = stock[stock["attribute"] == attribute.name]
        texts = {
            (row.species, row.size): _entry(row.mean, row.mean_low, row.mean_high, attribute)
            for row in entries.itertuples()
        }
        rows = [
            [labels.get(species, species), *(texts.get((species, size), MISSING) for size in sizes)]
            for species in entries["species"].unique()
        ]
        if entries["mean"].any():
            tables[attribute.heading] = Table(["Species", *header, "All sizes"], rows)
    return tables
