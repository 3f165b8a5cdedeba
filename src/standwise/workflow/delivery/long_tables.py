"""The tables with many rows for each stand, which are made and written a batch at a time."""

import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from standwise.attributes import ATTRIBUTES
from standwise.inventory.estimates import Estimates
from standwise.io.outputs import append_table
from standwise.report.stand_sheets import MOST_SHEETS
from standwise.units import ACRE_HA
from standwise.workflow.delivery.tables import Tables, area_names
from standwise.workflow.presentation import Presentation

Batches = Callable[[], Iterator[pd.DataFrame]]

HELD_ROWS = 100_000
STOCK_AREAS_AT_ONCE = 500
LEVELS = ("all", "group", "stand")
US_TREE_COLUMNS = {
    "dbh_cm": ("dbh_in", "dbh"),
    "height_m": ("height_ft", "height"),
    "trees_per_ha": ("trees_per_acre", "stems"),
}


def long_tables(estimates: Estimates, shown: Presentation) -> tuple[Tables, dict[str, Batches]]:
    """Those that are short enough to hold, or that the stands' sheets need; and the others."""
    held: Tables = {}
    streamed: dict[str, Batches] = {}
    if estimates.lists is None:
        return held, streamed
    has_sheets = (estimates.areas["kind"] == "stand").sum() <= MOST_SHEETS
    makers = {"stand_tables": _stand_tables, "stock": _stock, "tree_lists": _tree_lists}
    if estimates.stock is None:
        del makers["stock"]
    for name, maker in makers.items():
        limit, parts = math.inf if has_sheets and name != "tree_lists" else HELD_ROWS, []
        for part in maker(estimates, shown):
            parts.append(part)
            if sum(map(len, parts)) > limit:
                streamed[name] = partial(maker, estimates, shown)
                break
        else:
            held[name] = pd.concat(parts, ignore_index=True)
    return held, streamed


def write_batches(path: Path, batches: Batches) -> None:
    for table in batches():
        append_table(path, table, list(table))


def _stand_tables(estimates: Estimates, shown: Presentation) -> Iterator[pd.DataFrame]:
    assert estimates.lists is not None
    for table in estimates.lists.batches("stand_tables"):
        amounts = list(table.columns[3:])
        table[amounts] = shown.convert(table[amounts])
        table["dbh_class"] = (table["dbh_class"] * shown.measures["dbh"].factor).round(6)
        yield table


def _stock(estimates: Estimates, shown: Presentation) -> Iterator[pd.DataFrame]:
    """The whole first, then the groups and then the stands, of those that are mapped."""
    stock, areas = estimates.stock, estimates.areas
    assert stock is not None
    areas = pd.concat([areas[(areas["kind"] == it) & (areas["cells"] > 0)] for it in LEVELS])
    names, levels = pd.Categorical(area_names(areas)), pd.Categorical(areas["kind"])
    measures = [shown.measure(name) for name in stock.names]
    factors, per_ha = np.transpose([(it.factor, it.areas_per_ha) for it in measures])
    for start in range(0, len(areas), STOCK_AREAS_AT_ONCE):
        rows = areas.index[start : start + STOCK_AREAS_AT_ONCE]
        mean = estimates.stock_of(rows.to_numpy())
        se = stock.errors(mean, estimates.se.loc[rows])
        table = stock.rows(mean * factors, se * factors, shown.measures["dbh"].factor)
        area = start + table.pop("area").to_numpy()
        to_total = areas["mapped_ha"].to_numpy()[area] * per_ha[table["attribute"].cat.codes]
        table.insert(0, "area", names.take(area))
        table.insert(1, "level", levels.take(area))
        yield table.assign(total=table["mean"] * to_total, total_se=table["mean_se"] * to_total)


def _tree_lists(estimates: Estimates, shown: Presentation) -> Iterator[pd.DataFrame]:
    assert estimates.lists is not None
    for table in estimates.lists.batches("tree_lists"):
        yield _in_us_units(table, shown) if shown.units == "us" else table


def _in_us_units(lists: pd.DataFrame, shown: Presentation) -> pd.DataFrame:
    changes = {old: (new, shown.measures[of].factor) for old, (new, of) in US_TREE_COLUMNS.items()}
    for one in (ATTRIBUTES | shown.attributes).values():
        if (old := one.per_tree or "") in lists and old not in changes:
            new = re.sub("_t$", "_tons", re.sub("_m3$", "_ft3", old))
            changes[old] = new, one.measure("us").factor / ACRE_HA
    lists = lists.assign(**{old: lists[old] * factor for old, (_, factor) in changes.items()})
    return lists.rename(columns={old: new for old, (new, _) in changes.items()})
