"""Plots without trees that were not measured, and so must not count as empty ground."""

import re
from collections.abc import Collection

import pandas as pd

from standwise.io.sheets.ids import as_spelled_in
from standwise.io.sheets.names import plain, toml_text
from standwise.io.sheets.repeats import is_visit
from standwise.io.sheets.selection import LATEST, selecting_columns, where_line
from standwise.io.sheets.sheet import Sheet
from standwise.io.sheets.status import NO_WORDS
from standwise.notes import listing

_DONE = "visit|measur|sampl|survey|cruis|mesur|invent|aufgenommen|gemessen|medid"
_NOT_DONE = re.compile(
    rf"(not|non|un|nicht|nao|no)({_DONE}).*|inaccessible|noaccess|accessdenied|unzuganglich"
)
_DONE_NAME = re.compile(rf"(is|was)?({_DONE})(ed|ee?|o|a)?|accessible")


def ask_about_unvisited(trees: Sheet, plots: Sheet, empty: Collection[str]) -> list[str]:
    """Questions on those of the empty plots that either sheet shows were not measured."""
    return _of_other_visits(trees, empty) or _marked(plots, empty)


def _of_other_visits(sheet: Sheet, empty: Collection[str]) -> list[str]:
    if sheet.left_out is None:
        return []
    rows = pd.concat([sheet.cells, sheet.left_out])
    plots = rows[sheet.columns["plot_id"].header]
    for name, header in zip(sheet.source.where, selecting_columns(sheet), strict=True):
        is_chosen = rows[header].isin(sheet.cells[header])
        lacking = as_spelled_in(plots[~plots.isin(plots[is_chosen])], empty).dropna().unique()
        is_of_visits = header == sheet.text("visit").name or is_visit(rows[header])
        if len(lacking) and is_of_visits and sheet.source.where[name] != LATEST:
            return [
                f"{sheet.name}: {listing(lacking)} would count as empty ground, having trees only "
                f"for another {header}. Set {where_line(header, LATEST)} in [trees] to take each "
                "plot's last visit, or list them as exclude_plots in [model]. Mark a plot that "
                "was found empty by a row with only its id and visit."
            ]
    return []


def _marked(sheet: Sheet, empty: Collection[str]) -> list[str]:
    ids = sheet.text("plot_id")
    for header in sheet.cells.columns.difference(selecting_columns(sheet)):
        words = sheet.cells.loc[ids.isin(empty), header].map(plain).astype(str)
        is_flag = _DONE_NAME.fullmatch(plain(header))
        marked = words.isin(NO_WORDS) if is_flag else words.str.fullmatch(_NOT_DONE)
        if marked.any():
            names = ", ".join(map(toml_text, ids[marked.index[marked]]))
            return sheet.about(
                marked,
                header,
                "says that a plot without trees was not measured, but it would count as empty "
                f"ground. Remove the row, or set exclude_plots = [{names}] in [model].",
            )
    return []
