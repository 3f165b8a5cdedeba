"""Which of a file's worksheets or layers hold the sheet. None with records is lost in silence."""

import re
from contextlib import suppress
from dataclasses import replace

import pandas as pd

from standwise.errors import InputError
from standwise.io.sheets.cells import sheet_below_header
from standwise.io.sheets.conventions import DATABASE_TABLES, FVS_TREES
from standwise.io.sheets.diameters import has_diameters, holds_trees
from standwise.io.sheets.fvs_keys import is_design_table, with_own_key
from standwise.io.sheets.headers import HeaderRow, find_header
from standwise.io.sheets.ids import plot_named, with_tree_plot_ids
from standwise.io.sheets.joining import has_other_columns
from standwise.io.sheets.layout import SheetLayout
from standwise.io.sheets.names import name_key, toml_text, unaccented_key
from standwise.io.sheets.sheet import Sheet, SheetFile
from standwise.io.sheets.status import is_live, status_quantity
from standwise.io.sheets.tables import read_tables
from standwise.notes import Findings, listing

_SUPERSEDED = re.compile(r"old|backup|copy|previous|original|example|template|^(trees?)?\d{4}$")


def choose_tables(
    source: SheetFile, layout: SheetLayout, plots: Sheet | None, findings: Findings
) -> list[Sheet]:
    """The tables of one file that the user names, or else those that must be meant."""
    tables = read_tables(source, layout.max_rows, DATABASE_TABLES.get(layout.section, ()))
    if not tables:
        raise InputError(f"{source.path} holds no table. Export it again.")
    headers = [find_header(table, layout, source) for table in tables]
    if not source.part:
        headers = _fitting(headers, layout, plots)
    remarks, sheets = {}, []
    for header in headers:
        part = header.table.part if len(tables) > 1 or source.part else None
        name = source.path.name + (f" ({part})" if part else "")
        remarks[name] = Findings()
        sheet = sheet_below_header(header, name, replace(source, part=part), layout, remarks[name])
        sheet = with_own_key(sheet)
        is_one_of_many = len(headers) > 1 or source.further
        sheets.append(_with_title(sheet, plots) if is_one_of_many else sheet)
    if len(sheets) > 1 and not source.part:
        sheets = _meant(sheets, plots, findings)
    if isinstance(source.part, str) and layout.section == "trees" and plots:
        _check_other_worksheets(sheets[0], plots, findings)
    for sheet in sheets:
        findings.errors += remarks[sheet.name].errors
        findings.notes += remarks[sheet.name].notes
    return sheets


def _fitting(headers: list[HeaderRow], layout: SheetLayout, plots: Sheet | None) -> list[HeaderRow]:
    """The tables that have the layout's columns, or else the one that comes nearest."""
    if layout.section == "trees":
        fitting = [h for h in headers if "dbh_cm" in h.matches]
        fitting = fitting or [h for h in headers if has_diameters(h.names)]
        without_ids = [h.table.part or "" for h in fitting if "plot_id" not in h.matches]
        if not any(plot_named(title, plots) for title in without_ids):
            fitting = [h for h in fitting if "plot_id" in h.matches] or fitting
        if fitting and (
            layout.convention(fitting[0].names) is FVS_TREES
            or name_key(fitting[0].table.part or "") == "fvstreeinit"
        ):
            others = [h for h in headers if not any(h is found for found in fitting)]
            for title in ("standinit", "plotinit"):
                fitting += [h for h in others if title in name_key(h.table.part or "")][:1]
    elif layout.section == "plots":
        fitting = [h for h in headers if "plot_id" in h.matches]
        fitting = [h for h in fitting if not holds_trees(h.names)] or fitting
    else:
        fitting = [h for h in headers if h.table.has_polygons]
    return fitting or [max(headers, key=lambda header: (len(header.matches), len(header.names)))]


def _with_title(sheet: Sheet, plots: Sheet | None) -> Sheet:
    """Trees with the plot, or the death, that only the name of their table tells."""
    is_trees = "dbh_cm" in sheet.columns or has_diameters(sheet.cells.columns)
    if sheet.layout.section != "trees" or not is_trees:
        return sheet
    title, told = sheet.source.title, {}
    if "plot_id" not in sheet.columns:
        told["plot_id"] = plot_named(title, plots) or title
    if _is_of_dead(sheet) and status_quantity(sheet) is None:
        told["status"] = "dead"
    for quantity, value in told.items():
        sheet = replace(sheet, cells=sheet.cells.assign(**{quantity: value}))
        sheet = sheet.with_quantity(quantity, quantity)
    return sheet


def _is_of_dead(sheet: Sheet) -> bool:
    words = re.findall(r"[^\W\d_]{3,}", sheet.source.title)
    return {is_live(word) for word in words} - {None} == {False}


def _meant(sheets: list[Sheet], plots: Sheet | None, findings: Findings) -> list[Sheet]:
    """The main table, and those that continue it or add columns to it. Rivals are asked about."""
    sheets = [sheet for sheet in sheets if len(sheet.cells)] or sheets[:1]
    section = sheets[0].layout.section
    named = [
        sheet for sheet in sheets if name_key(sheet.source.title).rstrip("s") == section.rstrip("s")
    ]
    main = named[0] if named else sheets[0]
    others = [sheet for sheet in sheets if sheet is not main]
    if section == "trees":
        kept, rivals = _more_trees(main, others, plots, is_named=bool(named))
    else:
        is_kml = main.source.path.suffix.lower() in (".kml", ".kmz")
        # The folders of a KML file come as layers.
        kept = others if is_kml and not named else [s for s in others if _extends(main, s)]
        rivals = [] if named else [s for s in others if not any(s is own for own in kept)]
    if rivals:
        raise InputError(_choice([main, *kept, *rivals]))
    used = {sheet.name for sheet in (main, *kept)}
    if unused := [s.source.title for s in others if s.name not in used and s.geometry is None]:
        findings.advise(f"{main.name} holds the {section}. Not read: {listing(unused)}.")
    return [main, *kept]


def _extends(main: Sheet, other: Sheet) -> bool:
    """Whether a table has more columns for the same plots, or is "Plots (2)" with more plots."""
    ids, more = set(main.text("plot_id")), other.text("plot_id")
    if "plot_id" not in main.columns or other.geometry is not None:
        return False
    if ids.isdisjoint(more):
        return (
            len({re.sub(r"(?<!\d)\d\d?$", "", name_key(s.source.title)) for s in (main, other)})
            == 1
        )
    is_same_id = name_key(main.columns["plot_id"].header) == name_key(
        other.columns["plot_id"].header
    )
    return is_same_id and more.is_unique and has_other_columns(main, other)


def _more_trees(
    main: Sheet, others: list[Sheet], plots: Sheet | None, is_named: bool
) -> tuple[list[Sheet], list[Sheet]]:
    """The tables that go on where the main one ends, and those that may repeat its trees."""
    kept, rivals = [], []
    ids = _plot_ids(main, plots)
    seen, known = set(ids), set(plots.text("plot_id")) if plots else None
    for other in others:
        if re.search("standinit|plotinit", name_key(other.source.title)):
            kept += [other] if is_design_table(other) else []
            continue
        before, ids = ids, _plot_ids(other, plots)
        shared = seen.intersection(ids)
        # A long list may break off in the middle of a plot.
        is_split = shared == {*before[-1:]} == {ids.iloc[0]} and len(seen | set(ids)) > 1
        if is_named and (_is_superseded(main, other, shared) or (known and not known & {*ids})):
            continue
        if not shared or (is_split and not _is_copy(main, other)):
            kept.append(other)
            seen.update(ids)
        else:
            rivals.append(other)
    return kept, rivals


def _plot_ids(sheet: Sheet, plots: Sheet | None) -> pd.Series:
    return with_tree_plot_ids(sheet, plots, Findings()).text("plot_id")


def _is_superseded(main: Sheet, other: Sheet, shared: set[str]) -> bool:
    """Of the same plots: an earlier state, an extract, the dead trees, or a row for each."""
    ids = other.text("plot_id")
    is_summary = len(shared) == len(ids) >= 0.8 * main.text("plot_id").nunique() > 1
    is_apart = bool(_SUPERSEDED.search(unaccented_key(other.source.title))) or _is_of_dead(other)
    return bool(shared) and (is_apart or is_summary or _is_copy(main, other))


def _is_copy(main: Sheet, other: Sheet) -> bool:
    signs = ("plot_id", "tree_id", "species", "dbh_cm", "status")
    both = [name for name in signs if name in main.columns and name in other.columns]
    if "dbh_cm" not in both:
        return False
    ours, theirs = (pd.MultiIndex.from_arrays(list(map(s.text, both))) for s in (main, other))
    return bool(theirs.isin(ours).mean() >= 0.9)


def _choice(sheets: list[Sheet]) -> str:
    first, titles = sheets[0], [sheet.source.title for sheet in sheets]
    setting = "sheet" if first.geometry is None else "layer"
    setting = f"mask_{setting}" if first.layout.section == "mask" else setting
    return (
        f"{first.source.path} has several tables that could be the {first.layout.section}: "
        f"{listing(titles)}. Name one in the project file, as in {setting} = "
        f"{toml_text(titles[0])}, or all that belong together, as in {setting} = "
        f"[{', '.join(map(toml_text, titles))}]."
    )


def _check_other_worksheets(chosen: Sheet, plots: Sheet, findings: Findings) -> None:
    """Plots whose trees are on another worksheet than the one named would count as empty."""
    lacking = set(plots.text("plot_id")) - set(_plot_ids(chosen, plots))
    source, elsewhere = replace(chosen.source, part=None), []
    with suppress(InputError):
        for table in read_tables(source, chosen.layout.max_rows) if lacking else []:
            header = find_header(table, chosen.layout, source)
            if "dbh_cm" in header.matches and table.part != chosen.source.part:
                part = replace(source, part=table.part)
                other = sheet_below_header(header, "", part, chosen.layout, Findings())
                ids = set(_plot_ids(_with_title(other, plots), plots))
                # Another visit to the same plots may well have found trees where none are now.
                if len(ids & lacking) > len(ids) / 2:
                    elsewhere.append(other.source.title)
    if elsewhere:
        titles = ", ".join(map(toml_text, [chosen.source.title, *elsewhere]))
        findings.errors.append(
            f"{chosen.name} has no trees for plots that have them on {listing(elsewhere)}. Set "
            f"sheet = [{titles}] in [trees], or list only the first if those plots are empty."
        )
