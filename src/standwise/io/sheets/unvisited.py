"""Plots without trees that were not measured, and so must not count as empty ground."""

import re
from collections.abc import Collection

import pandas as pd

from standwise.io.sheets.ids import as_spelled_in
from standwise.io.sheets.names import toml_text, unaccented_key
from standwise.io.sheets.numerals import MISSING, without_zero_decimals
from standwise.io.sheets.repeats import is_visit
from standwise.io.sheets.selection import LATEST, selecting_columns, where_setting
from standwise.io.sheets.sheet import Sheet
from standwise.io.sheets.status import NO_WORDS, YES_WORDS
from standwise.io.sheets.visits import plots_visited_with, visit_columns
from standwise.notes import listing

MOST_ACCESS_CODES = 6

_DONE = (
    "visit|measur|sampl|survey|cruis|mesur|invent|aufgenommen|gemessen|medid|reach|assess|besucht"
    "|muestread|amostrad|rilevat|misurat|mitattu|bezocht|gemeten"
)
_ACCESS = (
    "ac+es+|zugang|begehbar|erreichbar|toegank|bereikbaar|tillgang|tilgjeng|tilgaeng|atkom|dostep"
    "|dostup|pristup|saavutetta|доступ"
)
_NOT_DONE = re.compile(
    rf"(plot)?((not|non|un|nicht|nao|no|ej|ei|niet|ikke)({_DONE}|{_ACCESS})|(in|on|o|u|nie|ne|не)"
    rf"({_ACCESS})|(sin|sem|kein|pasd)({_ACCESS})|(access|entry)(denied|refused)|deniedaccess).*"
)
_DONE_NAME = re.compile(rf"(is|was)?({_DONE})(ed|ee?|o|a)?|accessible")
_ACCESS_NAME = re.compile(
    r"(?!.*(dist|time|road|route|km|minut|date|by$|stand|owner|protect|gps|gnss))"
    rf"(.*({_ACCESS}|nonrespon|nonsampl|notsampl|skipped|denied|refus|hazard).*"
    rf"|(plot|is|was|not|un|non)?({_DONE})(ed|ee?|o|a)?(cd|code|flag)"
    rf"|(not|un|non)({_DONE})(ed|ee?|o|a)?"
    rf"|(plot|field|aufnahme|punkt|({_DONE})\w*?)?(status|statut|estado|etat)"
    r"(cd|code|placette|parcela)?)"
)
_TREELESS = re.compile(
    r".*(clear|cut|fell|harvest|empty|treeless|notree|stocked|nonforest|open|regen|young|burn"
    r"|kahl|blosse|leer|coupe|vide|vaci|vazi).*"
)


def ask_about_unvisited(trees: Sheet, plots: Sheet, empty: Collection[str]) -> list[str]:
    """Ask about those of the plots without trees that either sheet shows were not measured."""
    if not len(empty):
        return []
    return (
        _of_other_visits(trees, plots, empty)
        or ask_about_marked(plots, empty)
        or _said_in_words(trees, as_spelled_in(trees.text("plot_id"), empty))
    )


def ask_about_marked(plots: Sheet, empty: Collection[str]) -> list[str]:
    """Ask about those of the plots without trees that the plot sheet marks as not measured."""
    ids = plots.text("plot_id")
    return _said_in_words(plots, ids.where(ids.isin(empty))) or _coded(plots, ids.isin(empty))


def _of_other_visits(sheet: Sheet, plot_sheet: Sheet, empty: Collection[str]) -> list[str]:
    if sheet.left_out is None:
        return []
    rows = pd.concat([sheet.cells, sheet.left_out])
    plots = rows[sheet.columns["plot_id"].header]
    for name, header in zip(sheet.source.where, selecting_columns(sheet), strict=True):
        is_of_visits = header == sheet.text("visit").name or is_visit(rows[header])
        if not is_of_visits or sheet.source.where[name] == LATEST:
            continue
        is_chosen = rows[header].isin(sheet.cells[header])
        doubtful = set(empty) - plots_visited_with(sheet, header, plot_sheet)
        lacking = as_spelled_in(plots[~plots.isin(plots[is_chosen])], doubtful).dropna().unique()
        if len(lacking):
            return [
                f"{sheet.name}: {listing(lacking)} would count as empty ground, having trees only "
                f"for another {header}. Set {where_setting(header, LATEST)} in [trees] to take "
                "each plot's last visit, or list them as exclude_plots in [model]. Mark a plot "
                "that was found empty by a row with only its id and visit."
            ]
    return []


def _exclusion(ids: pd.Series) -> str:
    return f"exclude_plots = [{', '.join(map(toml_text, ids.unique()))}] in [model]"


def _said_in_words(sheet: Sheet, empty_ids: pd.Series) -> list[str]:
    """Ask about a remark or a flag. ``empty_ids`` is missing on the rows of plots with trees."""
    for header in sheet.cells.columns.difference(selecting_columns(sheet)):
        words = (
            sheet.cells.loc[empty_ids.notna(), header]
            .map(without_zero_decimals)
            .map(unaccented_key)
            .astype(str)
        )
        is_flag = _DONE_NAME.fullmatch(unaccented_key(header))
        marked = words.str.fullmatch(_NOT_DONE) | (words.isin(NO_WORDS) & bool(is_flag))
        if marked.any():
            return sheet.row_messages(
                marked,
                header,
                "says that a plot without trees was not measured, but it would count as empty "
                f"ground. Remove the row, or set {_exclusion(empty_ids[marked.index[marked]])}.",
            )
    return []


def _coded(sheet: Sheet, is_empty: pd.Series) -> list[str]:
    """Ask about a code of access, or the lack of a visit's date, that only empty plots have."""
    if sheet.convention or is_empty.all():
        return []
    dates, selecting = visit_columns(sheet, like=[]), selecting_columns(sheet)
    for header in (header for header in sheet.unread if header not in selecting):
        codes, name = sheet.cells[header].map(without_zero_decimals), unaccented_key(header)
        words, measured = codes.map(unaccented_key), codes[~is_empty].unique().tolist()
        is_flag = _DONE_NAME.fullmatch(name)
        if (is_flag or _ACCESS_NAME.fullmatch(name)) and len(measured) <= MOST_ACCESS_CODES:
            marked = is_empty & ~words.isin(words[~is_empty]) & ~words.str.fullmatch(_TREELESS)
            marked &= ~(words.isin(YES_WORDS - {"1"}) & bool(is_flag))
            kept = codes[~marked].unique().tolist()
            cure = (
                f"If it was not measured, set {where_setting(header, kept)} in [plots]; if it was "
                "found empty, add its code to that list."
            )
        elif header in dates:
            is_blank = codes.str.lower().isin(MISSING)
            marked = is_blank & is_empty & (not is_blank[~is_empty].any())
            cure = (
                f"If it was not measured, set {_exclusion(sheet.text('plot_id')[marked])}; if it "
                "was found empty, fill in its visit."
            )
        else:
            continue
        if marked.any():
            return sheet.row_messages(
                marked,
                header,
                "may say that a plot without trees was not visited, as no plot with trees has that "
                f"value. It would count as empty ground. {cure}",
            )
    return []
