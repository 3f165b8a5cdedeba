"""The tables with many rows for each stand: stand tables, the stock table and tree lists.

They are made a batch of stands at a time. One that is too long to hold in memory is *streamed*:
its batches are made again as they are written.
"""

import math
import re
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from standwise.attributes import ATTRIBUTES
from standwise.estimation.area_arrays import AreaArrays
from standwise.estimation.estimates import Estimates
from standwise.estimation.margins import stock_tables
from standwise.estimation.stand_lists import StandLists
from standwise.estimation.stock import Stock, StockTables
from standwise.io.outputs import append_table
from standwise.report.stand_sheets import MAX_SHEETS
from standwise.units import ACRE_HA
from standwise.workflow.presentation import FIGURE_ENDINGS, Presentation
from standwise.workflow.publish.tables import Tables, area_names

Batches = Callable[[], Iterator[pd.DataFrame]]
"""Yields the batches of a table anew, each time that it is called."""

MAX_ROWS_IN_MEMORY = 100_000
"""A table with more rows is streamed, unless the report's sheets for stands need it."""
STOCK_AREAS_PER_BATCH = 500
LEVELS = ("all", "group", "stand")
"""The kinds of area, in the order in which the stock table lists them."""
US_TREE_COLUMNS = {
    "dbh_cm": ("dbh_in", "dbh"),
    "height_m": ("height_ft", "height"),
    "trees_per_ha": ("trees_per_acre", "stems"),
}
"""The US name of each column of a tree list, and the measure that converts it."""


def long_tables(
    estimates: Estimates, presentation: Presentation
) -> tuple[Tables, dict[str, Batches]]:
    """Return the tables that are held in memory, and those that are streamed.

    If the report has a sheet for each stand, the two tables that the sheets need are always held.
    """
    in_memory: Tables = {}
    streamed: dict[str, Batches] = {}
    if estimates.lists is None:
        return in_memory, streamed
    has_sheets = (estimates.areas["kind"] == "stand").sum() <= MAX_SHEETS
    # A streamed table's maker is sent to a worker, so it is given no more than it needs.
    makers: dict[str, Batches] = {
        "stand_tables": partial(_stand_tables, estimates.lists, presentation)
    }
    if estimates.stock is not None:
        makers["stock"] = partial(
            _stock, estimates.stock, estimates.areas, estimates.margins, presentation
        )
    makers["tree_lists"] = partial(_tree_lists, estimates.lists, presentation)
    for name, make_batches in makers.items():
        is_needed_by_sheets = has_sheets and name != "tree_lists"
        limit = math.inf if is_needed_by_sheets else MAX_ROWS_IN_MEMORY
        batches = []
        for batch in make_batches():
            batches.append(batch)
            if sum(map(len, batches)) > limit:
                streamed[name] = make_batches
                break
        else:  # All the batches together stayed within the limit.
            in_memory[name] = pd.concat(batches, ignore_index=True)
    return in_memory, streamed


def write_batches(path: Path, batches: Batches) -> None:
    """Write a streamed table as a CSV file."""
    for table in batches():
        append_table(path, table, list(table))


def _stand_tables(lists: StandLists, presentation: Presentation) -> Iterator[pd.DataFrame]:
    """Yield the amounts by stand, species and diameter class, in the delivered units."""
    for table in lists.batches("stand_tables"):
        amounts = list(table.columns.drop(["stand_id", "species", "dbh_class"]))
        table[amounts] = presentation.convert(table[amounts])
        # Rounding undoes the error of the conversion, so that 12 inches is not 11.999999999.
        table["dbh_class"] = (table["dbh_class"] * presentation.measures["dbh"].factor).round(6)
        yield table


def _stock(
    stock: Stock, areas: pd.DataFrame, margins: AreaArrays, presentation: Presentation
) -> Iterator[pd.DataFrame]:
    """Yield the stock table of the mapped areas: the whole first, then groups, then stands."""
    mapped = areas[areas["cells"] > 0]
    areas = pd.concat([mapped[mapped["kind"] == level] for level in LEVELS])
    names, levels = pd.Categorical(area_names(areas)), pd.Categorical(areas["kind"])
    measures = [presentation.measure(name) for name in stock.names]
    factors = np.array([measure.factor for measure in measures])
    areas_per_ha = np.array([measure.areas_per_ha for measure in measures])
    for start in range(0, len(areas), STOCK_AREAS_PER_BATCH):
        batch = areas.index[start : start + STOCK_AREAS_PER_BATCH]
        figures = (figure * factors for figure in stock_tables(margins, batch.to_numpy()))
        table = stock.rows(StockTables(*figures), presentation.measures["dbh"].factor)
        # Each row has the position of its area in the batch, and that of its attribute in
        # ``stock.names`` as the code of a category.
        area_of_row = start + table.pop("area").to_numpy()
        attribute_of_row = table["attribute"].cat.codes
        to_total = areas["mapped_ha"].to_numpy()[area_of_row] * areas_per_ha[attribute_of_row]
        table.insert(0, "area", names.take(area_of_row))
        table.insert(1, "level", levels.take(area_of_row))
        totals = {f"total{end}": table[f"mean{end}"] * to_total for end in FIGURE_ENDINGS}
        yield table.assign(**totals)


def _tree_lists(lists: StandLists, presentation: Presentation) -> Iterator[pd.DataFrame]:
    """Yield the stands' tree lists, in the delivered units."""
    for table in lists.batches("tree_lists"):
        yield _in_us_units(table, presentation) if presentation.units == "us" else table


def _in_us_units(trees: pd.DataFrame, presentation: Presentation) -> pd.DataFrame:
    """Convert and rename the columns of a tree list."""
    names, factors = us_tree_columns(trees.columns, presentation)
    converted = {column: trees[column] * factor for column, factor in factors.items()}
    return trees.assign(**converted).rename(columns=names)


def us_tree_columns(
    columns: Collection[str], presentation: Presentation
) -> tuple[dict[str, str], dict[str, float]]:
    """Return the US names of those columns of a table of trees that have one, and their factors."""
    names, factors = {}, {}
    for column, (us_name, measure) in US_TREE_COLUMNS.items():
        if column in columns:
            names[column], factors[column] = us_name, presentation.measures[measure].factor
    for attribute in (ATTRIBUTES | presentation.attributes).values():
        column = attribute.per_tree or ""
        if column in columns and column not in names:
            names[column] = re.sub("_t$", "_tons", re.sub("_m3$", "_ft3", column))
            # The attribute's factor also turns hectares into acres, which one tree does not need.
            factors[column] = attribute.measure("us").factor / ACRE_HA
    return names, factors
