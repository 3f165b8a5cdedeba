"""Plot ids: made of several columns, and matched between sheets."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import pandas as pd

from standwise.io.sheets.names import find_name, unaccented_key
from standwise.io.sheets.numerals import read_number, without_zero_decimals
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings, counted

STAND_WORDS = (
    "stand|compartment|cpt|cmpt|peuplement|bestand|abteilung|rodal|talhao|kuvio|avdelning|vak"
)
_PARENT = re.compile(
    f"({STAND_WORDS}|cluster|tract|trakt|grappe|conglomerado|block|bloc|bloco|site|forest|foret"
    "|farm|fazenda|unit|transect|line|stratum)(id|no|nr|num|number|name|code)?"
)
_MONTH = "jan|feb|fev|mar|mrz|apr|avr|abr|may|mai|jun|jul|aug|ago|sep|oct|okt|nov|dec|dez|dic|ene"
_DATE = re.compile(
    rf"\d{{4}}-\d\d-\d\d.*|\d\d?[/.]\d\d?[/.]\d{{4}}|\d\d?\W+({_MONTH})\w*(\W+\d+)?|({_MONTH})\W+\d+",
    re.IGNORECASE,
)


def as_spelled_in(ids: pd.Series, known: Collection[str]) -> pd.Series:
    """Each id as the known ones have it, in their case and with their ".0"; or else missing."""
    exact = set(known)
    folded = pd.Series(list(exact), index=[_folded(name) for name in exact], dtype=str)
    alike = folded[~folded.index.duplicated(keep=False)].to_dict()
    spelled = {name: name if name in exact else alike.get(_folded(name)) for name in ids.unique()}
    return ids.map(spelled).astype(str)


def _folded(name: str) -> str:
    return re.sub(r"[ _/-]+", "-", without_zero_decimals(name).casefold())


def plot_values_for_trees(trees: Sheet, plots: Sheet, values: pd.Series) -> pd.Series:
    """Values of the plot sheet's rows, for each row of the tree sheet."""
    by_plot = dict(zip(plots.text("plot_id"), values, strict=True))
    return as_spelled_in(trees.text("plot_id"), by_plot).map(by_plot)


def plot_named(title: str, plots: Sheet | None) -> str | None:
    """The plot after which a worksheet or file is named, as in "P7", "Plot P7" or "trees_P7"."""
    if plots is None:
        return None
    without_word = re.sub(r"^([^\W\d_]{4,}[\W_]*)+", "", title)
    found = as_spelled_in(pd.Series([title, without_word]), plots.text("plot_id").unique())
    return next(iter(found.dropna()), None)


def joined_ids(sheet: Sheet, headers: Sequence[str]) -> pd.Series:
    """Several columns as one id, such as ``North-7``; empty where they all are."""
    first, *others = (
        cells.map({cell: without_zero_decimals(cell) for cell in cells.unique()}).astype(str)
        for cells in (sheet.cells[header] for header in headers)
    )
    return first.str.cat(others, sep="-").str.strip("-").rename("-".join(headers))


def with_id_of(sheet: Sheet, headers: Sequence[str]) -> Sheet:
    """The sheet with its plots known by these columns."""
    if len(headers) == 1:
        return replace(sheet, id_parts=()).with_quantity("plot_id", headers[0])
    ids = joined_ids(sheet, headers)
    sheet = replace(sheet, cells=sheet.cells.assign(**{ids.name: ids}), id_parts=tuple(headers))
    return sheet.with_quantity("plot_id", ids.name)


def with_plot_ids(sheet: Sheet, findings: Findings) -> Sheet:
    """Where plot numbers start again in each stand or cluster, that is part of the id."""
    declared = [column.header for column in sheet.declared.get("plot_id", [])]
    if len(declared) > 1:
        return with_id_of(sheet, declared)
    if "plot_id" not in sheet.columns or sheet.text("plot_id").duplicated(keep=False).mean() < 0.3:
        return sheet
    headers = [sheet.columns["plot_id"].header]
    for parent in reversed(_parents(sheet)):
        distinct = joined_ids(sheet, [parent, *headers]).nunique()
        if distinct > sheet.cells.groupby(headers).ngroups:
            headers.insert(0, parent)
    if len(headers) > 1:
        findings.note(f"{sheet.name}: a plot is known by {' and '.join(headers)} together.")
    return with_id_of(sheet, headers)


def id_columns(sheet: Sheet) -> list[str]:
    """Return the headers that name plots or trees, or may be a part of their names."""
    own = [sheet.columns[name] for name in ("plot_id", "tree_id") if name in sheet.columns]
    own += sheet.declared.get("plot_id", [])
    return [*(column.header for column in own), *_parents(sheet)]


def _parents(sheet: Sheet) -> list[str]:
    return [header for header in sheet.unread if _PARENT.fullmatch(unaccented_key(header))]


def with_tree_plot_ids(sheet: Sheet, plots: Sheet | None, findings: Findings) -> Sheet:
    """The trees with the column, or columns, by which most of the plots are found."""
    declared = [column.header for column in sheet.declared.get("plot_id", [])]
    if len(declared) > 1:
        return with_id_of(sheet, declared)
    if plots is None or "plot_id" not in sheet.columns:
        return sheet
    own = sheet.columns["plot_id"].header
    same = [
        own if unaccented_key(own) == unaccented_key(h) else find_name(h, sheet.cells)
        for h in plots.id_parts
    ]
    choices: list[list[str | None]] = [[own], same, [*same[:-1], own]]
    choices += [[parent, own] for parent in _parents(sheet)]
    if sheet.convention and not declared:
        choices += [[find_name(name, sheet.cells)] for name in sheet.convention.plot_ids]
    known = [*plots.text("plot_id"), *unused_plots(plots)]

    def found(headers: list[str]) -> int:
        distinct = replace(sheet, cells=sheet.cells[headers].drop_duplicates())
        return as_spelled_in(with_id_of(distinct, headers).text("plot_id"), known).nunique()

    usable = [list(filter(None, choice)) for choice in choices if choice and all(choice)]
    usable = [headers for headers in usable if len(set(headers)) == len(headers)]
    best = max(usable, key=found) if len(usable) > 1 else [own]
    if best != [own]:
        findings.advise(f"{sheet.name}: a tree's plot is read from {' and '.join(best)}.")
    return with_id_of(sheet, best)


def unused_plots(sheet: Sheet) -> set[str]:
    """The plots of which every row was left out."""
    if sheet.left_out is None:
        return set()
    return set(sheet.left_out[sheet.columns["plot_id"].header]) - set(sheet.text("plot_id"))


def without_unused_plots(sheet: Sheet, plots: Sheet | None, findings: Findings) -> Sheet:
    """The trees, less those of plots that the plot sheet has but leaves out."""
    if plots is None or not (unused := unused_plots(plots)):
        return sheet
    gone = as_spelled_in(sheet.text("plot_id"), [*unused, *plots.text("plot_id")]).isin(unused)
    if gone.any():
        findings.advise(f"{sheet.name}: {counted(gone.sum(), 'row')} left out with their plots.")
    return sheet.keep_rows(~gone)


def explain_unknown_ids(unknown: Collection[str], known: Collection[str]) -> str:
    """Why ids may not be among the known ones, as a sentence after a space; or nothing."""
    for name in [*unknown, *known]:
        if _DATE.fullmatch(name):
            return (
                f" A spreadsheet has turned an id into the date '{name}'. Format that column as "
                "text, and enter the ids again."
            )
        if re.fullmatch(r"\d[.,]\d+E\+?\d+", name, re.IGNORECASE):
            return (
                f" A spreadsheet has rounded a long id to '{name}'. Use the file as it was "
                "before it was saved there."
            )
    by_value = {read_number(name, "."): name for name in known}
    for name in unknown:
        if not math.isnan(value := read_number(name, ".")) and value in by_value:
            return f" Ids are text, so '{name}' is not '{by_value[value]}'."
    return ""
