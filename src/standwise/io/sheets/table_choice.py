"""Choose which of a file's worksheets, database tables or layers make up a sheet.

If the user names none, the tables that have the expected columns are the candidates. One of them is
the *main* table. Each of the others is added if it continues the main table, is passed over with a
note if it is plainly something else, and is otherwise a *rival*, about which the user is asked. So
a table that holds records is never lost in silence.
"""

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
from standwise.io.sheets.names import name_key, toml_text, unaccented_key, words_of
from standwise.io.sheets.sheet import Sheet, SheetFile
from standwise.io.sheets.status import is_live, status_quantity
from standwise.io.sheets.tables import read_tables
from standwise.notes import Findings, listing

MIN_SHARE_OF_COPIED_ROWS = 0.9
"""A table is a copy or an extract if the main table has this share of its rows."""
MIN_SHARE_OF_SUMMARISED_PLOTS = 0.8
"""A table is a summary if it has exactly one row for each of this share of the plots."""

_COPY_TITLE = re.compile(r"\b(trees?|data)?(backup|copy|example|template)s?(trees?|data)?\d*\b")
"""Matches the words of a title such as "Copy of Trees" or "treesbackup2"."""
_OLD_TITLE = re.compile(
    r"\b(trees?|data)?(old|older|previous|original) ?"
    r"($|\d|(trees?|data|version|list|sheet|year|visit)\d*\b)"
)
"""Matches "Trees (old)" and "Old data", but not "Old growth", which describes the forest."""
_YEAR_TITLE = re.compile(r"(trees?)?\d{4}")
"""Matches the key of a title such as "2019" or "Trees 2019"."""


def choose_tables(
    source: SheetFile, layout: SheetLayout, plots: Sheet | None, findings: Findings
) -> list[Sheet]:
    """Read the tables of one file that the user names, or else those that must be meant.

    ``source.part`` is the user's ``sheet`` or ``layer`` setting: one name, several, or None.
    """
    user_named_tables = bool(source.part)
    user_named_one_table = isinstance(source.part, str)
    tables = read_tables(source, layout.max_rows, DATABASE_TABLES.get(layout.section, ()))
    if not tables:
        raise InputError(f"{source.path} holds no table. Export it again.")
    headers = [find_header(table, layout, source) for table in tables]
    if not user_named_tables:
        headers = _candidate_tables(headers, layout, plots)
    name_needs_title = len(tables) > 1 or user_named_tables
    # ``source.further`` lists the other files of the same sheet.
    is_one_of_many = len(headers) > 1 or source.further
    # Findings are kept apart at first, so that those of tables that are not used can be dropped.
    findings_by_table, sheets = {}, []
    for header in headers:
        part = header.table.part if name_needs_title else None
        name = source.path.name + (f" ({part})" if part else "")
        table_findings = findings_by_table[name] = Findings()
        sheet = sheet_below_header(header, name, replace(source, part=part), layout, table_findings)
        sheet = with_own_key(sheet)
        sheets.append(_with_columns_from_title(sheet, plots) if is_one_of_many else sheet)
    if len(sheets) > 1 and not user_named_tables:
        sheets = _choose_among_candidates(sheets, plots, findings)
    if user_named_one_table and layout.section == "trees" and plots:
        _check_other_worksheets(sheets[0], plots, findings)
    for sheet in sheets:
        findings.errors += findings_by_table[sheet.name].errors
        findings.notes += findings_by_table[sheet.name].notes
    return sheets


def _candidate_tables(
    headers: list[HeaderRow], layout: SheetLayout, plots: Sheet | None
) -> list[HeaderRow]:
    """Return the tables that have the layout's columns, or else the one that comes nearest."""
    if layout.section == "trees":
        candidates = _candidate_tree_tables(headers, layout, plots)
    elif layout.section == "plots":
        with_ids = [header for header in headers if "plot_id" in header.matches]
        candidates = [header for header in with_ids if not holds_trees(header.names)] or with_ids
    else:
        candidates = [header for header in headers if header.table.has_polygons]
    return candidates or [max(headers, key=lambda header: (len(header.matches), len(header.names)))]


def _candidate_tree_tables(
    headers: list[HeaderRow], layout: SheetLayout, plots: Sheet | None
) -> list[HeaderRow]:
    """Return the tables that have diameters, followed by FVS's tables of the sampling design."""
    with_diameters = [header for header in headers if "dbh_cm" in header.matches]
    if not with_diameters:
        with_diameters = [header for header in headers if has_diameters(header.names)]
    if not with_diameters:
        return []
    candidates = _prefer_tables_with_plot_ids(with_diameters, plots)
    first = candidates[0]
    if layout.convention(first.names) is FVS_TREES or name_key(_title(first)) == "fvstreeinit":
        others = [header for header in headers if all(header is not used for used in candidates)]
        return candidates + _fvs_design_tables(others)
    return candidates


def _title(header: HeaderRow) -> str:
    """Return the name of the worksheet, database table or layer, or empty text if it has none."""
    return header.table.part or ""


def _prefer_tables_with_plot_ids(headers: list[HeaderRow], plots: Sheet | None) -> list[HeaderRow]:
    """Return the tables that have a column of plot ids, or all tables if none has.

    All are also kept if a table without that column is named after a plot, such as "Plot 7".
    """
    with_ids = [header for header in headers if "plot_id" in header.matches]
    without_ids = [header for header in headers if "plot_id" not in header.matches]
    if any(plot_named(_title(header), plots) for header in without_ids):
        return headers
    return with_ids or headers


def _fvs_design_tables(headers: list[HeaderRow]) -> list[HeaderRow]:
    """Return the first of FVS's tables of stands and the first of its tables of plots, if any."""
    found = []
    for design_title in ("standinit", "plotinit"):
        matching = [header for header in headers if design_title in name_key(_title(header))]
        found += matching[:1]
    return found


def _with_columns_from_title(sheet: Sheet, plots: Sheet | None) -> Sheet:
    """Add a plot id or a status to trees that have it only in the name of their table.

    Examples are a worksheet named "Plot 7", and one named "Dead trees".
    """
    has_trees = "dbh_cm" in sheet.columns or has_diameters(sheet.cells.columns)
    if sheet.layout.section != "trees" or not has_trees:
        return sheet
    title, new_columns = sheet.source.title, {}
    if "plot_id" not in sheet.columns:
        new_columns["plot_id"] = plot_named(title, plots) or title
    if _title_says_dead(sheet) and status_quantity(sheet) is None:
        new_columns["status"] = "dead"
    for quantity, value in new_columns.items():
        sheet = replace(sheet, cells=sheet.cells.assign(**{quantity: value}))
        sheet = sheet.with_quantity(quantity, header=quantity)
    return sheet


def _title_says_dead(sheet: Sheet) -> bool:
    """Return whether a table's name has a word for dead, and none for live."""
    meanings = {is_live(word) for word in re.findall(r"[^\W\d_]{3,}", sheet.source.title)}
    return False in meanings and True not in meanings


def _choose_among_candidates(
    sheets: list[Sheet], plots: Sheet | None, findings: Findings
) -> list[Sheet]:
    """Return the main table and those that add rows or columns to it, or ask about rivals.

    The main table is the one named after the section, such as "Trees", or else the first.
    """
    sheets = [sheet for sheet in sheets if len(sheet.cells)] or sheets[:1]
    section = sheets[0].layout.section
    named = [
        sheet for sheet in sheets if name_key(sheet.source.title).rstrip("s") == section.rstrip("s")
    ]
    main = named[0] if named else sheets[0]
    others = [sheet for sheet in sheets if sheet is not main]
    if section == "trees":
        added, rivals = _sort_tree_tables(main, others, plots, is_main_named=bool(named))
    else:
        added, rivals = _sort_other_tables(main, others, is_main_named=bool(named))
    if rivals:
        raise InputError(_ask_which_table([main, *added, *rivals]))
    used_names = {sheet.name for sheet in (main, *added)}
    unused_titles = [
        other.source.title
        for other in others
        if other.name not in used_names and other.geometry is None
    ]
    if unused_titles:
        findings.advise(f"{main.name} holds the {section}. Not read: {listing(unused_titles)}.")
    return [main, *added]


def _sort_other_tables(
    main: Sheet, others: list[Sheet], is_main_named: bool
) -> tuple[list[Sheet], list[Sheet]]:
    """Return the tables of plots or polygons that extend the main one, and its rivals.

    A main table that is named after the section, such as "Plots", has no rivals.
    """
    if main.source.path.suffix.lower() in (".kml", ".kmz") and not is_main_named:
        # The folders of a KML file come as layers, and all of them belong together.
        return others, []
    added, rivals = [], []
    for other in others:
        if _extends_plots(main, other):
            added.append(other)
        elif not is_main_named:
            rivals.append(other)
    return added, rivals


def _extends_plots(main: Sheet, other: Sheet) -> bool:
    """Return whether a table has more columns for the same plots, or more plots.

    A table of other plots counts only if its name differs by a number, as "Plots (2)" does.
    """
    if "plot_id" not in main.columns or other.geometry is not None:
        return False
    other_ids = other.text("plot_id")
    if set(main.text("plot_id")).isdisjoint(other_ids):
        return _unnumbered_title(main) == _unnumbered_title(other)
    main_header, other_header = main.columns["plot_id"].header, other.columns["plot_id"].header
    has_same_id = name_key(main_header) == name_key(other_header)
    return has_same_id and other_ids.is_unique and has_other_columns(main, other)


def _unnumbered_title(sheet: Sheet) -> str:
    """Return the key of a table's name without a final number of one or two digits."""
    return re.sub(r"(?<!\d)\d\d?$", "", name_key(sheet.source.title))


def _sort_tree_tables(
    main: Sheet, others: list[Sheet], plots: Sheet | None, is_main_named: bool
) -> tuple[list[Sheet], list[Sheet]]:
    """Return the tables that continue the main one, and the rivals that may repeat its trees.

    If the main table is named "Trees", old versions of it and tables of unknown plots are in
    neither list.

    A table continues the main one if it has only new plots, or takes up a list that broke off. So
    after plots 1 to 5, a table of plots 6 to 9 or 5 to 9 is added, and one of 3 to 9 is a rival.
    """
    added, rivals = [], []
    previous_ids = _plot_ids(main, plots)
    seen_plots = set(previous_ids)
    known_plots = set(plots.text("plot_id")) if plots else set()
    for other in others:
        # FVS's tables of the sampling design add columns, and are never rivals.
        if re.search("standinit|plotinit", name_key(other.source.title)):
            if is_design_table(other):
                added.append(other)
            continue
        ids = _plot_ids(other, plots)
        shared_plots = seen_plots.intersection(ids)
        has_only_unknown_plots = bool(known_plots) and known_plots.isdisjoint(ids)
        if is_main_named and (_is_superseded(main, other, shared_plots) or has_only_unknown_plots):
            pass  # The caller notes that the table was not read.
        elif not shared_plots or (
            _resumes_list(previous_ids, ids, seen_plots) and not _is_copy(main, other)
        ):
            added.append(other)
            seen_plots.update(ids)
        else:
            rivals.append(other)
        previous_ids = ids
    return added, rivals


def _resumes_list(previous_ids: pd.Series, ids: pd.Series, seen_plots: set[str]) -> bool:
    """Return whether a table goes on with a list that broke off in the middle of a plot.

    The table then starts with the previous table's last plot, and repeats no other plot.
    """
    first_plot = {ids.iloc[0]}
    starts_with_last_plot = set(previous_ids.tail(1)) == first_plot
    repeats_no_other_plot = seen_plots.intersection(ids) == first_plot
    # Two tables of one and the same plot are more likely two versions of it.
    has_several_plots = len(seen_plots.union(ids)) > 1
    return starts_with_last_plot and repeats_no_other_plot and has_several_plots


def _plot_ids(sheet: Sheet, plots: Sheet | None) -> pd.Series:
    """Return the plot id of each row of a tree table, without making any notes."""
    return with_tree_plot_ids(sheet, plots, Findings()).text("plot_id")


def _is_superseded(main: Sheet, other: Sheet, shared_plots: set[str]) -> bool:
    """Return whether another table of the main table's plots can safely be passed over.

    It can if it is an old version, a list of the dead trees, a summary with a row for each plot,
    or a copy.
    """
    if not shared_plots:
        return False
    is_summary = _is_summary(main, other, shared_plots)
    is_old = _title_says_superseded(other.source.title)
    return is_old or _title_says_dead(other) or is_summary or _is_copy(main, other)


def _is_summary(main: Sheet, other: Sheet, shared_plots: set[str]) -> bool:
    """Return whether another table has exactly one row for most of the main table's plots."""
    min_plots = MIN_SHARE_OF_SUMMARISED_PLOTS * main.text("plot_id").nunique()
    if min_plots <= 1:
        return False  # With a single plot, one row could as well be one more tree.
    has_one_row_per_plot = len(other.cells) == len(shared_plots)
    return has_one_row_per_plot and len(shared_plots) >= min_plots


def _title_says_superseded(title: str) -> bool:
    """Return whether a table's name marks it as a copy, an old version or one year's list."""
    phrase = " ".join(words_of(title))
    is_year = _YEAR_TITLE.fullmatch(unaccented_key(title))
    return bool(_COPY_TITLE.search(phrase) or _OLD_TITLE.search(phrase) or is_year)


def _is_copy(main: Sheet, other: Sheet) -> bool:
    """Return whether nearly all the trees of another table are also in the main one."""
    identifying = ("plot_id", "tree_id", "species", "dbh_cm", "status")
    shared = [name for name in identifying if name in main.columns and name in other.columns]
    if "dbh_cm" not in shared:
        return False
    main_rows = pd.MultiIndex.from_arrays([main.text(name) for name in shared])
    other_rows = pd.MultiIndex.from_arrays([other.text(name) for name in shared])
    return bool(other_rows.isin(main_rows).mean() >= MIN_SHARE_OF_COPIED_ROWS)


def _ask_which_table(sheets: list[Sheet]) -> str:
    """Return the message that asks the user to name one of these tables, or several."""
    first, titles = sheets[0], [sheet.source.title for sheet in sheets]
    setting = "sheet" if first.geometry is None else "layer"
    setting = f"mask_{setting}" if first.layout.section == "mask" else setting
    problem = (
        f"{first.source.path} has several tables that could be the {first.layout.section}: "
        f"{listing(titles)}."
    )
    if first.layout.section == "areas":
        return f"{problem} Name one, as in --layer {toml_text(titles[0])}."
    return (
        f"{problem} Name one in the project file, as in {setting} = "
        f"{toml_text(titles[0])}, or all that belong together, as in {setting} = "
        f"[{', '.join(map(toml_text, titles))}]."
    )


def _check_other_worksheets(chosen: Sheet, plots: Sheet, findings: Findings) -> None:
    """Refuse a named worksheet if the trees of some plots are on another one.

    Those plots would otherwise count as empty.
    """
    treeless_plots = set(plots.text("plot_id")) - set(_plot_ids(chosen, plots))
    if not treeless_plots:
        return
    source, layout = replace(chosen.source, part=None), chosen.layout
    other_titles = []
    with suppress(InputError):
        for table in read_tables(source, layout.max_rows):
            header = find_header(table, layout, source)
            if "dbh_cm" not in header.matches or table.part == chosen.source.part:
                continue
            table_source = replace(source, part=table.part)
            other = sheet_below_header(header, "", table_source, layout, Findings())
            ids = set(_plot_ids(_with_columns_from_title(other, plots), plots))
            # Another visit to the same plots may well have found trees where none are now. So a
            # table counts only if most of its plots are among those without trees.
            if len(ids & treeless_plots) > len(ids) / 2:
                other_titles.append(other.source.title)
    if other_titles:
        titles = ", ".join(map(toml_text, [chosen.source.title, *other_titles]))
        findings.errors.append(
            f"{chosen.name} has no trees for plots that have them on {listing(other_titles)}. Set "
            f"sheet = [{titles}] in [trees], or list only the first if those plots are empty."
        )
